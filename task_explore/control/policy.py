"""The policies that are served: state in, input out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from task_explore.errors import DataError, UsageError
from task_explore.models.dynamics import Dynamics, predict
from task_explore.records import Array, checked_vectors
from task_explore.task.task import Goal, Task


class Policy(ABC):
    """The best policy of the task's class for a model."""

    source_key = "cost"  # the task file's key that the law comes from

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
            raise DataError(
                f"the policy has no finite input at this state and time: check {self.source_key}"
            )
        return u

    def quick_cost(
        self, task: Task, dynamics: Dynamics, rng: np.random.Generator, rollouts: int
    ) -> float | None:
        """`costs.expected_cost` by a closed form or a compiled rollout, where there is one."""
        return None

    @abstractmethod
    def _law(self, x: Array, step: int | None, context: Array) -> Array: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The numbers that define the policy, as plain lists and floats."""


def checked_history(task: Task, history: ArrayLike | None, batch: bool = False) -> Array:
    """Earlier inputs (n, n_u), or (n, ..., n_u) in a batch, oldest first; there may be none."""
    if history is None or (isinstance(history, Sized) and not len(history)):
        return np.zeros((0, len(task.inputs)))
    sent = np.atleast_2d(checked_vectors(history, task.inputs, "the history", batch=True))
    if sent.ndim > 2 and not batch:
        raise DataError(f"the history has shape {sent.shape}: give one row for each step")
    return sent
