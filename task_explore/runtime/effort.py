"""Shared by simulated runs and the supervisor: the rule for a lost state, and the effort."""

import numpy as np

from task_explore.bindings.hardware import safe_input
from task_explore.records import Array
from task_explore.runtime.history import Effort
from task_explore.task.task import Task


def input_without_state(task: Task, previous: Array, in_a_row: Array | int) -> Array:
    """The first step with no state repeats the input, and each further one gets the safe command.

    `previous` is (..., n_u), and `in_a_row` (..., 1) or a number counts this step too.
    """
    return np.where(in_a_row == 1, previous, safe_input(task))


def steps_outside(task: Task, states: Array) -> int:
    """How many of `states` (..., n_x) break a limit. Lost ones do not count."""
    low, high = task.state_bounds
    return int(((states < low) | (states > high)).any(axis=-1).sum())


class LastState:
    """The state a step ago, which `rate` needs. Across lost states it is interpolated."""

    def __init__(self) -> None:
        self._last: Array | None = None
        self._steps = 0

    def before(self, x: Array | None, skipped: int = 0) -> Array | None:
        """Call this once a step; `x` is None if it was lost."""
        self._steps += 1 + skipped
        if x is None:
            return None
        last, steps, self._last, self._steps = self._last, self._steps, x, 0
        return last if last is None or steps == 1 else x + (last - x) / steps


class EffortMeter:
    """Adds up an `Effort`, from one episode's end to the next one's."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._sums = dict.fromkeys(Effort._fields, 0.0)
        self._recovering = False
        self.outside = self.outside_in_all = 0  # steps outside the limits

    def see(self, x: Array) -> None:
        """Count a measured state."""
        if self._task.has_state_limits and steps_outside(self._task, x):
            self.outside += 1
            self.outside_in_all += 1

    def explore(self, u: Array, recovering: bool) -> None:
        """Count an input of an episode. The budget does not bind those of recovery."""
        self._sums["recovery_energy" if recovering else "energy"] += self._task.energy(u)
        self._recovering = recovering

    def reset(self, u: Array) -> None:
        """Count an input between episodes."""
        self._sums["reset_energy"] += self._task.energy(u)
        self._sums["reset_time"] += self._task.dt

    def bridge(self, previous: Array, in_a_row: int, exploring: bool) -> tuple[Array, bool]:
        """`input_without_state`, and whether it is recovery. A repeat must fit the budget."""
        task = self._task
        u = input_without_state(task, previous, in_a_row)
        if in_a_row > 1 or not exploring:
            return u, True
        if self._recovering or self._sums["energy"] + task.energy(u) <= task.budget:
            return u, self._recovering
        return task.limit_input(task.trim_input, previous), True

    def take(self) -> Effort:
        """The sums so far. They begin again."""
        effort = Effort(**self._sums | {"steps_outside": self.outside})
        self._sums, self.outside = dict.fromkeys(Effort._fields, 0.0), 0
        return effort
