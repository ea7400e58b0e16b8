"""The policies that are served: state in, input out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sized
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from task_explore.control import lqr
from task_explore.errors import DataError, UsageError
from task_explore.models.dynamics import Dynamics, predict
from task_explore.records import Array, checked_vectors
from task_explore.task.quadratic import quadratic_cost
from task_explore.task.task import Goal, Task


class Policy(ABC):
    """The best policy of the task's class for a model."""

    def __init__(self, task: Task, dynamics: Dynamics) -> None:
        self.task, self.dynamics = task, dynamics
        self._sent: list[Array] = []

    def __call__(
        self,
        x: ArrayLike,
        step: int | None = None,
        goal: Goal = None,
        *,
        time: float = 0.0,
        history: ArrayLike | None = None,
    ) -> Array:
        """The input (..., n_u) for the state (..., n_x), inside the input limits.

        With `step`, the policy is the one for that step of an episode; without, it is
        stationary, and `time` (s) drives a moving reference. With a delay it acts on the state
        predicted for when the input will arrive: `history` gives the last inputs sent, oldest
        first; without it the policy uses its own last outputs, and starts afresh at step 0.
        """
        task, delay = self.task, self.dynamics.delay
        state = checked_vectors(x, task.states, "the state", batch=True)
        if step is not None and not (step >= 0 and step % 1 == 0):
            raise UsageError(f"step is {step}: count from 0, or leave it out for a steady policy")
        if not math.isfinite(time):
            raise DataError(f"time is {time}: give the seconds since the reference began")
        pending = self._pending(state, step, history)
        for waiting in pending:
            state = self._advance(state, waiting)
        if step is not None:
            time, step = step * task.dt, int(step) + delay
        context = task.context(time + delay * task.dt, goal)
        u = task.limit_input(self._law(state, step, context))
        if not np.isfinite(u).all():
            u = self._beside(state, step, context, u)
        self._sent = [*pending, u.copy()][1:]
        return u

    def _pending(self, state: Array, step: int | None, history: ArrayLike | None) -> list[Array]:
        task, delay = self.task, self.dynamics.delay
        if not delay:
            return []
        if history is not None:
            sent = list(checked_history(task, history, batch=True)[-delay:])
        elif step == 0 or (self._sent and self._sent[-1].shape[:-1] != state.shape[:-1]):
            sent = []
        else:
            sent = self._sent
        return ([task.trim_input] * delay + sent)[-delay:]

    def _advance(self, x: Array, u: Array) -> Array:
        with np.errstate(all="ignore"):
            return predict(self.task, self.dynamics, x, u)

    def _beside(self, state: Array, step: int | None, context: Array, u: Array) -> Array:
        """Where the law is 0/0, as atan(y/x) is at the origin, its value just beside."""
        nudged = state + 1e-12 * (1 + np.abs(state))
        u = np.where(np.isfinite(u), u, self.task.limit_input(self._law(nudged, step, context)))
        if not np.isfinite(u).all():
            key = "cost" if self.task.is_lqr else "policy.inputs"
            raise DataError(f"the policy has no finite input at this state and time: check {key}")
        return u

    @abstractmethod
    def _law(self, x: Array, step: int | None, context: Array) -> Array: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The numbers that define the policy, as plain lists and floats."""


class LqrPolicy(Policy):
    """u = K (x, 1)."""

    def __init__(self, task: Task, dynamics: Dynamics) -> None:
        super().__init__(task, dynamics)
        self._transition = lqr.transition(task, dynamics.matrix)
        self._cost = quadratic_cost(task)
        # Each for the latest goal only.
        self._episode_gains: dict[bytes, Array] = {}
        self._offsets: dict[bytes, Array] = {}

    @cached_property
    def stationary(self) -> lqr.Stationary:
        return lqr.stationary(self.task, self._transition)

    @property
    def stationary_gain(self) -> Array:
        """(n_u, n_x + 1), for the task's own goal."""
        return self.stationary.gain

    @property
    def gains(self) -> Array:
        """(horizon, n_u, n_x + 1), for the task's own goal."""
        return self._gains(self.task.goal_values)

    def _gains(self, goal: Array) -> Array:
        key = goal.tobytes()
        if key not in self._episode_gains:
            costs = lqr.step_costs(self.task, goal)
            self._episode_gains = {key: lqr.finite_horizon(self._transition, costs).gains}
        return self._episode_gains[key]

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        task = self.task
        if step is not None:
            if step - self.dynamics.delay >= task.horizon:
                raise UsageError(
                    f"step is past the horizon of {task.horizon}: leave it out for the "
                    "stationary policy, which runs for ever"
                )
            gain = self._gains(context[1:])[min(step, task.horizon - 1)]
            return x @ gain[:, :-1].T + gain[:, -1]
        return x @ self.stationary.feedback.T + self._offset(context)

    def _offset(self, context: Array) -> Array:
        key = (context if self._cost.moves else context[1:]).tobytes()
        if key not in self._offsets:
            preview = self.stationary.preview
            ahead = np.tile(context, (len(preview), 1))
            ahead[:, 0] += self.task.dt * np.arange(len(ahead))
            pull = np.einsum("juz,jz->u", preview, self._cost.linear(ahead))
            self._offsets = {key: self.stationary.offset + pull}
        return self._offsets[key]

    def _advance(self, x: Array, u: Array) -> Array:
        # Passive states come out as 0, and have no gain.
        n_x, rows = x.shape[-1], self._transition[:-1].T
        return x @ rows[:n_x] + rows[n_x] + u @ rows[n_x + 1 :]

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "lqr",
            "columns": [*self.task.states, "1"],
            "stationary_gain": self.stationary_gain.tolist(),
            "gains": self.gains.tolist(),
        }


class ParametricPolicy(Policy):
    """The task file's own law, at given parameters."""

    def __init__(self, task: Task, dynamics: Dynamics, parameters: Array) -> None:
        super().__init__(task, dynamics)
        self.parameters = parameters

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        return self.task.policy_law(x, context, self.parameters)

    def describe(self) -> dict[str, Any]:
        values = dict(zip(self.task.parameters, self.parameters.tolist(), strict=True))
        return {"kind": "parametric", "parameters": values, "inputs": dict(self.task.policy.inputs)}


def checked_history(task: Task, history: ArrayLike | None, batch: bool = False) -> Array:
    """Earlier inputs (n, n_u), or (n, ..., n_u) in a batch, oldest first; there may be none."""
    if history is None or (isinstance(history, Sized) and not len(history)):
        return np.zeros((0, len(task.inputs)))
    sent = np.atleast_2d(checked_vectors(history, task.inputs, "the history", batch=True))
    if sent.ndim > 2 and not batch:
        raise DataError(f"the history has shape {sent.shape}: give one row for each step")
    return sent
