"""Exploration that needs no model: small, quick wiggles around recovery."""

from collections import deque

import numpy as np

from task_explore.model import Model
from task_explore.records import Array
from task_explore.safety.room import Room

_FIRST_LEVEL = 0.002  # of the budget's amplitude
_GROWTH = 1.5  # a step
_WATCHED = 6  # steps
_JOLT = 0.01  # of the way to a limit: the change of pace in one step at which growth stops


class Dither:
    """One episode's wiggles. They grow while the robot stays calm, and stop if it heads outwards.

    Their sum and the sum of that stay near zero, so that they leave even a free mass where it was.
    """

    def __init__(
        self, model: Model, room: Room, amplitude: float, rng: np.random.Generator
    ) -> None:
        task = model.task
        self._room, self._highest = room, amplitude
        self._signs = rng.choice([-1.0, 1.0], (task.horizon, len(task.inputs)))
        self._signs *= task.input_scale * np.sqrt(task.power / len(task.inputs) / 1.4)
        self._sums = np.zeros((2, len(task.inputs)))
        self._noise = np.zeros(len(task.states))
        self._recent: deque[Array] = deque(maxlen=_WATCHED)
        # Steps count for more than episodes: a very short episode shows little.
        experience = min(model.episodes * min(task.horizon / 20, 1.0), 20.0)
        self._lowest = self._level = min(_FIRST_LEVEL * 5**experience, 0.1)
        self._growth = _GROWTH ** (1 / (1 + model.delay / 2))
        # A fallback may rest off the middle, and the robot must be explored there in the end.
        self._allowed = np.full(len(task.states), 0.9 - 0.4 / (1 + experience / 3))

    def offset(self, x: Array, step: int, helpless: bool) -> Array | None:
        """What to add to the recovery input at state `x`, if anything.

        `helpless` says that there is no recovery yet, and only more wiggling can find one.
        """
        closeness = self._room.closeness(x)
        if not self._recent:
            self._allowed = np.maximum(self._allowed, 0.25 + 0.75 * closeness)
        self._recent.append(x)
        if len(self._recent) < _WATCHED and closeness.max() > 0.9:
            return None  # first see whether recovery moves away from the limit
        unwinding = -0.5 * self._sums[0] - 0.1 * self._sums[1]
        heading = x + 2 * (x - self._recent[0])
        restless = bool((self._room.closeness(np.array([x, heading])) > self._allowed).any())
        if restless and not helpless:
            self._level = max(self._level / self._growth, self._lowest)
            return unwinding if unwinding.any() else None
        if len(self._recent) >= 3:
            jolt = np.abs(x - 2 * self._recent[-2] + self._recent[-3])
            if len(self._recent) < _WATCHED:  # these are too early to be more than noise
                self._noise = np.maximum(self._noise, jolt)
            bearable = _JOLT * self._room.size * np.maximum(1 - closeness, 0.05) + 2 * self._noise
            # Adrift with no recovery, it is safer to learn fast.
            haste, highest = (2, 1.0) if restless else (1, self._highest)
            self._level *= self._growth ** (haste if (jolt <= bearable).all() else -1)
            self._level = min(max(self._level, self._lowest), highest)
        return self._level * self._signs[step] + unwinding

    def record(self, offset: Array | None) -> None:
        """Note the offset that was sent. None is a step of real exploration: it starts afresh."""
        if offset is None:
            self._sums[:] = 0.0
        else:
            self._sums[0] += offset
            self._sums[1] += self._sums[0]
