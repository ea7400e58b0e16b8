"""A policy on a lifted state, called with the measured one."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from task_explore.control.policy import Policy, checked_history
from task_explore.errors import DataError
from task_explore.models.dynamics import Dynamics
from task_explore.models.memory import Past
from task_explore.records import Array, checked_vectors
from task_explore.task.task import Goal, Task


class RememberingPolicy(Policy):
    """Call it once a step. It has the attributes of the `lifted` policy.

    It starts from rest when it is new, at step 0, when `time` goes back, and for another batch.
    """

    def __init__(self, task: Task, dynamics: Dynamics, lifted: Policy) -> None:
        super().__init__(task, dynamics)
        self.lifted, self._time = lifted, 0.0
        self.past = Past(lifted.task, dynamics.delay)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "lifted"), name)

    def __call__(
        self,
        x: ArrayLike,
        step: int | None = None,
        goal: Goal = None,
        *,
        time: float = 0.0,
        history: ArrayLike | None = None,
    ) -> Array:
        """The input (..., n_u). A `history` corrects as many of its own last outputs as it has."""
        task, delay, seen = self.task, self.dynamics.delay, self.past.states
        state = checked_vectors(x, task.states, "the state", batch=True)
        if step == 0 or time < self._time or (seen and seen[-1].shape != state.shape):
            self.past, self._sent = Past(self.lifted.task, delay), []
        self._time, count = time, delay + self.lifted.task.memory
        given = list(checked_history(task, history, batch=True))
        known = [task.trim_input] * count + self._sent[: max(len(self._sent) - len(given), 0)]
        shape = (*state.shape[:-1], len(task.inputs))
        sent = [np.broadcast_to(u, shape) for u in (known + given)[-count:]]
        u = self.lifted(self.past.lift(state, sent), step, goal, time=time, history=sent)
        self._sent = [*sent[1:], task.limit_input(u, sent[-1])]
        return u

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        return self.lifted._law(self.lifted.task.at_rest(x), step, context)

    def describe(self) -> dict[str, Any]:
        return self.lifted.describe()


def checked_past(task: Task, states: ArrayLike | None) -> Array:
    """Earlier states (n, n_x), oldest first; there may be none."""
    if states is None or not np.size(states):
        return np.zeros((0, len(task.states)))
    past = np.atleast_2d(checked_vectors(states, task.states, "the past states", batch=True))
    if past.ndim > 2:
        raise DataError(f"the past states have shape {past.shape}: give one row for each step")
    return past
