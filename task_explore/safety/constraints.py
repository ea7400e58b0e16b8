"""State constraints, and the trust region that the data leave inside them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from task_explore.records import Array
from task_explore.task.task import Task

MARGIN = 0.03  # of a state's room, always kept clear
STATE_GROWTH = 0.5  # of the way from the states seen to a limit
INPUT_GROWTH = 2.0  # times the inputs sent
RESERVE = 0.1  # of the inputs seen to be delivered: a backup law does not count on it
SMALL_INPUT = 0.1  # of the budget's amplitude

_BEAT = 0.05  # s: about the quickest that a mechanism follows
_COASTING = 15  # beats
_OUTWARDS = np.array([[-1.0], [1.0]])


class SoftConstraints(NamedTuple):
    """Where a plan should stay, so that the safety filter seldom has to step in."""

    low: Array  # (n_x,)
    high: Array  # (n_x,)
    size: Array  # (n_x,): how far beyond them is very far; infinite for a free state
    inputs: Array  # (2, n_u): the lowest and the highest, inside the task's own limits


class Constraints:
    """The limits in sizes that do not depend on units, and how far the data reach within them.

    A limited state has a `middle`, and its room is the `size` from there to a limit. `reach` and
    `input_reach` are those of a `Model`. Ranges are (2, n): the lowest, then the highest.
    """

    def __init__(
        self,
        task: Task,
        reach: Array | None,
        input_reach: Array | None,
        growth: float = STATE_GROWTH,
    ) -> None:
        start, (low, high) = task.start_state, task.state_bounds
        self._task, self.input_reach = task, input_reach
        self.beat = max(min(round(_BEAT / task.dt), task.horizon // 40), 1)  # in steps
        self.reach = np.array([start, start]) if reach is None else reach
        self.limited = np.isfinite(task.state_bounds).any(axis=0)
        # With one limit, only the start and the data say how large things are.
        guess = np.maximum(np.minimum(start - low, high - start), np.ptp(self.reach, axis=0) / 4)
        guess = np.where(guess > 0, guess, np.maximum(np.abs(start), 1.0))
        self.size = np.where(np.isfinite(high - low), (high - low) / 2, guess)
        self._room = room = np.where(self.limited, self.size, 0.0)
        self.middle = np.select([low > -np.inf, high < np.inf], [low + room, high - room], start)
        self.bounds = task.state_bounds - MARGIN * room * _OUTWARDS
        self._seen = np.clip(hull(self.reach, self.middle), *self.bounds)
        self.trusted_states = self._grown(growth)
        self.amplitude = task.input_scale * np.sqrt(task.power)  # of the budget, in one input
        # The inputs that a backup law may count on. With no record, they are those of the budget.
        budget = task.trim_input + self.amplitude * _OUTWARDS
        shown = task.limit_input(budget if input_reach is None else input_reach[1])
        self.authority = shown - RESERVE * np.ptp(shown, axis=0) / 2 * _OUTWARDS
        self.effective = np.ptp(self.authority, axis=0) > 0  # of each input

    def leaving(self, x: Array, pace: Array) -> NDArray[np.bool_]:
        """(...): whether a state is on course out of the trust region, by no model but its pace."""
        heading, (low, high) = x + _COASTING * self.beat * pace, self.trusted_states
        return ((heading < np.minimum(low, x)) | (heading > np.maximum(high, x))).any(axis=-1)

    def trusted_inputs(self) -> Array:
        """A multiple of the inputs sent. One that has shown no effect may be small at least."""
        task = self._task
        if self.input_reach is None:
            return task.input_bounds
        sent = np.abs(self.input_reach[0] - task.trim_input).max(axis=0)
        size = np.maximum(INPUT_GROWTH * sent, SMALL_INPUT * self.amplitude * ~self.effective)
        return task.limit_input(task.trim_input + size * _OUTWARDS)

    def steerable(self) -> bool:
        """Whether some input has been seen to deliver a fair part of what was asked of it."""
        if self.input_reach is None:
            return False
        sent, delivered = np.ptp(self.input_reach, axis=1)
        return bool((delivered > np.minimum(sent, 2 * self.amplitude) / 4).any())

    def soft(self, noise: Array) -> SoftConstraints:
        """Somewhat inside the trust region, and clear of the limits by `noise` (n_x,) or more."""
        clear = 2 * MARGIN * self._room + np.minimum(noise, 10 * MARGIN * self._room)
        trusted = self._grown(0.75 * STATE_GROWTH)
        low, high = np.clip(trusted, *(self.bounds - clear * _OUTWARDS))
        return SoftConstraints(low, high, self.size, self.trusted_inputs())

    def closeness(self, x: Array) -> Array:
        """Of each state: 0 in the middle of its room or on its open side, and 1 at a limit."""
        low, high = self._task.state_bounds
        gap = np.minimum(x - low, high - x)
        return np.maximum(1 - gap / np.where(self.limited, self.size, 1.0), 0.0)

    def _grown(self, share: float) -> Array:
        return self._seen + share * (self.bounds - self._seen)


def hull(*points: Array) -> Array:
    """(2, n): the range of all these points, each (n,) or (count, n). NaN does not count."""
    stacked = np.vstack(points)
    return np.array([np.fmin.reduce(stacked), np.fmax.reduce(stacked)])
