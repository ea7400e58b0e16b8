"""A policy that keeps the state limits."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from task_explore.control.costs import expected_cost, sampled_cost
from task_explore.control.policy import Policy, checked_history
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, checked_vectors
from task_explore.safety.constraints import Constraints
from task_explore.safety.filter import Mode, SafetyFilter
from task_explore.safety.monitor import ResidualMonitor
from task_explore.safety.prediction import refused
from task_explore.task.task import Goal, Task

_GROWTH = 0.75  # of the way from the states seen to a limit: no refit follows, so further at once
_PAIRED = 16  # episodes
_JUMP = 0.25  # of a state's room: calls further apart are not steps of one robot


class FilteredPolicy(Policy):
    """A `law` behind the safety filter. It is called like the law, and has its attributes."""

    def __init__(self, law: Policy, reach: Array | None, input_reach: Array | None) -> None:
        super().__init__(law.task, law.dynamics)
        self.law, self._constraints = law, Constraints(law.task, reach, input_reach, _GROWTH)
        self._inputs = self._constraints.trusted_inputs()
        if input_reach is not None and not (self._constraints.effective.any() or law.task.fallback):
            # Nothing is known to undo what an input does, and the model cannot say what that is.
            self._inputs = np.tile(law.task.trim_input, (2, 1))
        self._before: Array | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "law"), name)

    @cached_property
    def filter(self) -> SafetyFilter:
        """It draws the same models each time, so that one model has one policy."""
        task, dynamics = self.task, self.dynamics
        at_rest, rng = [task.trim_input] * (dynamics.delay + 1), np.random.default_rng(0)
        return SafetyFilter(task, dynamics, self._constraints, task.start_state, at_rest, rng)

    def __call__(
        self,
        x: ArrayLike,
        step: int | None = None,
        goal: Goal = None,
        *,
        time: float = 0.0,
        history: ArrayLike | None = None,
    ) -> Array:
        """The law's input (..., n_u), or the nearest after which the limits can still be kept."""
        task, check = self.task, self.filter
        states = checked_vectors(x, task.states, "the state", batch=True)
        sent = self._recent((*states.shape[:-1], len(task.inputs)), step, history)
        u = self.law(states, step, goal, time=time, history=sent)
        u = np.ascontiguousarray(np.minimum(np.maximum(u, self._inputs[0]), self._inputs[1]))
        time = float(time if step is None else step * task.dt)
        # The caller applies the rate limits, so the check is of what will then be sent.
        queues = np.stack([*sent, task.limit_input(u, sent[-1])], axis=-2)
        queues = queues.reshape(-1, *queues.shape[-2:])
        astray = self._astray(states, step, sent[0]).ravel()
        states, inputs = states.reshape(-1, states.shape[-1]), u.reshape(-1, u.shape[-1])
        doubtful = refused(check.models, states, time, queues[:, 1:].copy())
        for row in np.flatnonzero(astray | doubtful):
            *before, wanted = queues[row]
            if astray[row]:
                inputs[row] = check.backup(states[row], time, before[-1])
            elif (found := check(states[row], time, before, wanted))[1] is not Mode.PASS:
                inputs[row] = found[0]
        self._sent = [*sent[1:], task.limit_input(u, sent[-1])]
        return u

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        return self.law._law(x, step, context)

    def describe(self) -> dict[str, Any]:
        return self.law.describe()

    def blocked(self, x: Array) -> bool:
        """Whether the model so doubts the backup law at `x` that the filter lets nothing pass."""
        check = self.filter
        u = check.backup(x, 0.0, self.task.trim_input)
        return check.violation(x, 0.0, [u] * (check.dynamics.delay + 1), u) > check.doubt

    def quick_cost(
        self, task: Task, dynamics: Dynamics, rng: np.random.Generator, rollouts: int
    ) -> float:
        """The law's expected cost, and what the filter adds to it on a few paired episodes."""
        seed = int(rng.integers(2**32))
        plain, filtered = (
            sampled_cost(task, dynamics, policy, np.random.default_rng(seed), _PAIRED)
            for policy in (self.law, self)
        )
        if not np.isfinite(plain):
            return filtered
        return expected_cost(task, dynamics, self.law, rollouts=rollouts) + filtered - plain

    def _astray(self, x: Array, step: int | None, acting: Array) -> NDArray[np.bool_]:
        """(...): whether the robot belies the model, and is on course out of the trust region."""
        before, self._before = self._before, x
        if (
            step == 0
            or before is None
            or before.shape != x.shape
            or (np.abs(x - before) > _JUMP * self._constraints.size).any()
        ):
            self._monitor = ResidualMonitor(self.task, self.dynamics)
            return np.zeros(x.shape[:-1], dtype=bool)
        self._monitor.observe(before, acting, x)
        return np.asarray(self._monitor.refuted & self._constraints.leaving(x, self._monitor.pace))

    def _recent(
        self, shape: tuple[int, ...], step: int | None, history: ArrayLike | None
    ) -> list[Array]:
        """The last delay + 1 inputs sent, each of this shape."""
        task, count = self.task, self.dynamics.delay + 1
        if history is not None:
            sent = list(checked_history(task, history, batch=True)[-count:])
        else:
            sent = self._sent if step != 0 and self._sent and self._sent[-1].shape == shape else []
        return [np.broadcast_to(u, shape) for u in ([task.trim_input] * count + sent)[-count:]]
