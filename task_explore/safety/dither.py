"""Exploration that needs no model: a small, quick dither around the backup law."""

from collections import deque

import numpy as np

from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.safety.constraints import SMALL_INPUT, Constraints
from task_explore.task.task import Task

_FIRST_LEVEL = 0.002  # of the budget's amplitude
_BLIND_LEVEL = 0.4  # the most, on a robot that has not moved yet
_GROWTH = 1.5  # a step
_WATCHED = 6  # steps
_JOLT = 0.01  # of the way to a limit: the change of pace in one step at which growth stops


class Dither:
    """Random signs, whose level grows while the robot stays calm and inside the trust region.

    Their sum and the sum of that stay near zero, so that they leave even a free mass where it was.
    """

    def __init__(
        self, task: Task, constraints: Constraints, dynamics: Dynamics, rng: np.random.Generator
    ) -> None:
        self._constraints, self._rng, self._steps = constraints, rng, 0
        slower, self._level, self._highest = 1, _FIRST_LEVEL, _BLIND_LEVEL
        if constraints.input_reach is not None:
            # A dither that taught too little was too quick: an encoder, a lag or noise hid it.
            slower = min(1 + dynamics.transitions // 30, 1 + task.horizon // 12, 3)
            sent = (np.ptp(constraints.input_reach[0], axis=0) / constraints.amplitude).min()
            self._level = np.clip(sent / 3 / slower**2, _FIRST_LEVEL, SMALL_INPUT)
            self._highest = 1.0
        self._hold = slower * constraints.beat
        self._growth = _GROWTH ** (1 / (1 + dynamics.delay / self._hold / 2))
        # Keeping the sums near zero adds two fifths to the energy. The backup law keeps half of
        # any rate limit.
        self._amplitude = np.minimum(
            constraints.amplitude / np.sqrt(1.4 * len(task.inputs)),
            self._hold * task.max_change / 2 / self._highest,
        )
        self._sums = np.zeros((2, len(task.inputs)))
        self.leaving = False  # whether the robot is on course out of the trust region
        self._strained = True  # one that is so from the start is not the dither's doing
        self._noise = np.zeros(len(task.states))
        self._recent: deque[Array] = deque(maxlen=_WATCHED)

    def offset(self, x: Array, helpless: bool, strained: bool) -> Array:
        """What to add to the backup's input at state `x`.

        `helpless` says that there is no backup law yet, and only more dither can find one.
        `strained` says that the backup law is at an input limit, and has nothing in hand.
        """
        if self._steps % self._hold == 0:
            self._offset = self._next(x, helpless, strained)
        self._steps += 1
        return self._offset

    def _next(self, x: Array, helpless: bool, strained: bool) -> Array:
        recent, constraints = self._recent, self._constraints
        recent.append(x)
        unwinding = -0.5 * self._sums[0] - 0.1 * self._sums[1]
        self.leaving = leaving = bool(
            constraints.leaving(x, (x - recent[0]) / _WATCHED / self._hold)
        )
        calm = not (leaving or strained) or helpless
        if strained and not self._strained:  # what the dither did once, it would do again
            self._highest = max(min(self._highest, self._level / 2), SMALL_INPUT)
        self._strained = strained
        if len(recent) >= 3:
            jolt = np.abs(x - 2 * recent[-2] + recent[-3])
            if len(recent) < _WATCHED:  # these are too early to be more than noise
                self._noise = np.maximum(self._noise, jolt)
            gap = constraints.size * np.maximum(1 - constraints.closeness(x), 0.05)
            calm &= bool((jolt <= self._hold * _JOLT * gap + 2 * self._noise).all())
        # Adrift with no backup law, it is safer to learn fast.
        haste, highest = (2, 1.0) if leaving else (1, self._highest)
        level = self._level * self._growth ** (haste if calm else -1)
        self._level = min(max(level, _FIRST_LEVEL), highest)
        if leaving and not helpless:
            return unwinding
        signs = np.sign(self._rng.random(len(unwinding)) - 0.5)
        return self._level * self._amplitude * signs + unwinding

    def record(self, offset: Array) -> None:
        """Note how much of the offset was really sent, given the departure from the backup."""
        offset = np.clip(offset, np.minimum(self._offset, 0.0), np.maximum(self._offset, 0.0))
        self._sums[0] += offset / self._hold
        if self._steps % self._hold == 0:
            self._sums[1] += self._sums[0]

    def restart(self) -> None:
        """Other inputs came between: begin again from the first level."""
        self._level, self._sums[:], self._steps = _FIRST_LEVEL, 0.0, 0
        self._recent.clear()
