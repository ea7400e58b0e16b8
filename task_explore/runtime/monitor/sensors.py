"""Sequential tests for sensor faults that show over several steps. Each returns its alarm, or "".

`doubt` is for how many steps a test has had evidence: if the alarm comes, the fault began then.
"""

import numpy as np

from task_explore.records import Array
from task_explore.runtime.monitor.scales import WINDOW, Mask, Scales, Step
from task_explore.task.task import Task

SIGMAS = 5.0  # above the root of WINDOW, so that an error of the usual size never adds up
REPEATS = 3  # before a reading can count as frozen
UNLIKELY = 1e-8


def shrunk(values: Array, by: Array) -> Array:
    """Soft thresholding: each value moved towards zero, and no further."""
    return np.sign(values) * np.maximum(np.abs(values) - by, 0.0)


class FrozenReading:
    """A state repeats exactly, and that is not what a robot at rest on an encoder would give.

    Any state is frozen if its sensor's noise never repeats, or if the equations owe it a movement
    of more than the resolution. A rate, which is a learned state that a `known` equation uses, is
    frozen too if that equation's state belies it, or if it stops dead while every input varies.
    """

    def __init__(self, task: Task, scales: Scales, holds: Array) -> None:
        n_x = len(task.states)
        self._names, self._scales, self._holds = task.states, scales, holds
        self._uses = np.zeros((n_x, n_x), bool)  # [i, j]: the `known` equation of i uses j
        self._uses[task.known_rows] = task.known_next.uses[:, :n_x]
        self._rates = self._uses.any(axis=0) & ~scales.known
        self._repeats, self._owed, self._last_change, self._driven = np.zeros((4, n_x))
        # Recent movement that a lagging rate has yet to show, and the most that it has lately been.
        self._unreported, self._lag = np.zeros((2, n_x))
        self._sent: Array | None = None
        self._unexplained = np.zeros((n_x, n_x))  # [i, j]: the error in i while j has repeated
        self.doubt = self.void = 0  # `void` latest steps cannot be told from frozen ones

    def update(self, step: Step) -> str:
        """Take in a step."""
        scales, stuck = self._scales, step.change == 0
        self._repeats = repeats = (self._repeats + 1) * stuck
        self._owed *= stuck * (1 - 1 / WINDOW)
        self._unexplained *= stuck * (1 - 1 / WINDOW)
        self._last_change = np.where(stuck, self._last_change, np.abs(step.change))
        self._unreported += ~stuck * (step.change - step.expected - self._unreported / WINDOW)
        self._lag = np.maximum(self._lag * (1 - ~stuck / WINDOW), np.abs(self._unreported))
        before, self._sent = self._sent, step.sent
        varied = before is not None and step.sent is not None and (before != step.sent).all()
        self._driven = (self._driven + 1) * stuck * varied
        self.doubt = self.void = 0
        if not stuck.any():
            return ""

        # Friction holds a rate at zero, and saturation at its extreme. Nothing holds it between.
        motion = np.where(scales.known, step.expected, step.reading)
        astir = stuck & (np.abs(motion) > 1e-9 * scales.size)
        between = (scales.lowest < step.reading) & (step.reading < scales.highest)
        free = self._rates & astir & (between | (np.abs(step.reading) < scales.size / 20))
        samples = repeats // self._holds
        lasting = samples >= REPEATS
        noisy = astir & (scales.chance_of_repeat**samples < UNLIKELY)
        abrupt = self._last_change > np.maximum(30 * scales.grid, 1e-6 * scales.size)
        dead = free & abrupt & (self._driven // self._holds >= REPEATS)
        due = astir * shrunk(step.expected, step.stiction * ~free)
        owes = self._owes(due, lasting, abrupt)
        frozen = lasting & (noisy | dead | owes | self._belied(step, astir))

        lately = (repeats <= WINDOW) & (scales.innovation.value > 0)
        self.doubt = int(repeats[lately | (self._owed != 0)].max(initial=0))
        dubious = max(repeats.min(), (repeats * (astir & scales.known & abrupt)).max())
        self.void = WINDOW if dubious == WINDOW else int(dubious > WINDOW)
        if not frozen.any():
            return ""
        index = int(frozen.argmax())
        why = "its sensor is noisy" if noisy[index] else "the robot must be moving"
        return (
            f"the reading of '{self._names[index]}' is frozen, though {why}: check its sensor "
            "and driver"
        )

    def _owes(self, due: Array, lasting: Mask, abrupt: Mask) -> Mask:
        """Whether the changes that were `due` add up to more than a state at rest could owe."""
        scales, steps = self._scales, np.minimum(self._repeats, WINDOW)
        self._owed += due
        # A model's error may be a bias, which adds up faster than noise does.
        errors = SIGMAS * scales.innovation.root * np.where(scales.known, np.sqrt(steps), steps)
        # That error is mostly of motion. At rest a rate has its noise, and may be catching up.
        # Noise needs a reading that changes; after a dead stop, that of calm steps is trusted.
        live = (self._uses & ~lasting).any(axis=1)
        noise = np.where(live, np.where(abrupt, scales.error_at_rest, np.inf), 0.0)
        resting = SIGMAS * noise * np.sqrt(np.maximum(steps, 1)) + 2 * self._lag
        errors = np.where(scales.known, np.minimum(errors, resting), errors)
        dying_away = 2 * steps * np.abs(due) < np.abs(self._owed)  # as a filtered rate does
        return (np.abs(self._owed) > scales.least_move + errors) & ~dying_away

    def _belied(self, step: Step, astir: Mask) -> Mask:
        """Whether a rate's integral has strayed by more than noise and one count of the rate."""
        scales, rates = self._scales, self._rates & astir
        share = np.maximum(scales.resolution / np.abs(np.where(rates, step.reading, 1.0)), 0.1)
        surprise = (step.change - step.expected)[:, None]
        self._unexplained += surprise * (self._uses & rates)
        steps = np.minimum(self._repeats, WINDOW)
        bound = np.abs(step.expected)[:, None] * (share * steps + self._holds[:, None] - 1)
        bound += scales.least_move[:, None] + SIGMAS * np.outer(scales.innovation.root, steps**0.5)
        strayed = np.abs(self._unexplained) > bound
        return np.logical_or.reduce(strayed[step.change != 0])


class Contradiction:
    """Page's CUSUM on the error of each `known` equation, beyond a share of the movement.

    An equation that is off by a factor of two, or a rate that lags, stays within that share.
    """

    SHARE = 0.6
    FORGIVEN = 10.0  # s; a drift that takes longer to reach the threshold never does

    def __init__(self, task: Task, scales: Scales) -> None:
        self._task, self._scales = task, scales
        self._sums, self._ages = np.zeros((2, 2, len(task.states)))
        self._pace = np.zeros(len(task.states))
        self.doubt = 0

    def update(self, step: Step) -> str:
        """Take in a step."""
        task, scales = self._task, self._scales
        self._pace = np.maximum(0.85 * self._pace, np.abs(step.expected))
        least = scales.size / 20 + 2 * scales.resolution
        allowed = self.SHARE * np.maximum(self._pace, np.abs(step.change))
        allowed += least * task.dt / self.FORGIVEN
        errors = np.outer([1, -1], step.change - step.expected)
        self._sums = np.maximum(self._sums + errors - allowed, 0.0) * scales.known
        self._ages = (self._ages + 1) * (self._sums > 0)
        self.doubt = int(self._ages.max())
        broken = (self._sums > least + SIGMAS * scales.innovation.root).any(axis=0)
        if not broken.any():
            return ""
        self._sums.fill(0.0)
        name = task.states[broken.argmax()]
        return (
            f"the readings contradict `known.{name}`: a sensor is stuck, reversed or in another "
            "unit or frame, or the equation is wrong"
        )
