"""Sequential tests of whether the robot answers its commands, in the manner of `sensors.py`."""

import numpy as np

from task_explore.records import Array
from task_explore.runtime.monitor.scales import WINDOW, MeanSquare, Scales, Step, dead_band
from task_explore.task.task import Task

NO_EFFECT = "a mux or a driver drops them, the motors are off or blocked, or the sensor is stuck"


class LostEffect:
    """Page's CUSUM on the share of the inputs' modelled effect that the readings show.

    Both are band-passed, so that neither a steady load nor an error in the delay counts. A state
    is judged only once the model has been seen to predict it, and not just after a disturbance,
    which feedback cancels so that its inputs seem to do nothing.
    """

    SLOW, FAST = 1 / WINDOW, 0.4  # the gains of the two first-order filters
    LEAST_SHARE, THRESHOLD, PROOF = 0.3, 2.5, 4

    def __init__(self, task: Task) -> None:
        n_x = len(task.states)
        self._task, self._noise = task, MeanSquare(n_x)
        self._proof, self._friction = np.zeros((2, n_x))
        self.restart()

    def use(self, variance: Array, proven: bool) -> None:
        """A new model has come, whose one-step errors have this `variance` (n_x,)."""
        self._noise.assume(variance / 2, variance >= 0)  # the band-pass removes more than half
        self._friction = 4 * np.sqrt(variance)  # any more would have shown in those errors
        self._proof += proven * self.PROOF

    def restart(self) -> None:
        """Forget the recent steps, and keep what was learned."""
        self.usual = self._task.trim_input  # the mean of the recent inputs
        self._bias, self._sums, self._ages, self._disturbed = np.zeros((4, len(self._proof)))
        self._filtered = np.zeros((3, len(self._proof)))
        self.doubt = 0

    def update(self, step: Step, acting: Array, effects: Array, steps: int) -> str:
        """`effects` (2, n_x) are those of `acting` against `usual`, and against trim.

        `steps` is how many have passed since the reading before.
        """
        self.usual = self.usual + self.SLOW * (acting - self.usual)
        surprise = (step.change - step.expected) / steps - self._bias
        self._bias += self.SLOW * surprise
        self._filtered += self.FAST * (np.vstack([surprise, effects]) - self._filtered)
        error, effect, push = self._filtered
        noise = 4 * self._noise.root + 1e-100
        # What is left at the likeliest share, 1, 0 or -1, so that a fault cannot pass for noise.
        unexplained = np.abs(error + np.outer([0, 1, 2], effect)).min(axis=0)
        self._noise.add(unexplained)
        disturbed = unexplained > noise + np.abs(effect) / 2
        self._disturbed = np.where(disturbed, 2 * WINDOW, self._disturbed - 1)

        visible = np.abs(effect) > noise
        share = 1 + error / np.where(visible, effect, np.inf)
        self._proof += visible & (np.abs(share - 1) < 0.5)
        resting = (step.change == 0) | (np.abs(step.reading) < noise)
        least = np.where(resting, step.stiction, np.minimum(step.stiction, self._friction))
        strength = np.minimum(np.abs(effect), np.abs(push)) / (least + 1e-100)
        judged = visible & (strength > 1) & (self._proof >= self.PROOF) & (self._disturbed <= 0)
        weight = np.minimum(np.minimum(strength, np.abs(effect) / noise - 1), 1.5)
        missing = np.clip(2 * (self.LEAST_SHARE - share), 0.0, 0.6) * weight
        evidence = judged * missing - (visible & (share > 0.5)) - 0.01
        self._sums = np.maximum(self._sums + evidence, 0.0)
        self._ages = (self._ages + 1) * (self._sums > 0)
        self.doubt = int(self._ages.max())
        if self._sums.max() < self.THRESHOLD:
            return ""
        index = int(self._sums.argmax())
        self._sums.fill(0.0)
        name = self._task.states[index]
        if share[index] < -0.5:
            return f"'{name}' moves against the commands: a motor or a sensor is likely reversed"
        return f"the commands have no effect on '{name}': {NO_EFFECT}"


class NoResponse:
    """Inputs go beyond the dead band, and no learned state does more than it does at rest.

    It is a ratio test on the mean square change, and needs no model.
    """

    def __init__(self, task: Task, scales: Scales) -> None:
        self._task, self._scales, self._band = task, scales, dead_band(task)
        self._patience = max(WINDOW, task.horizon // 4) + task.max_delay_steps
        self._place: Array | None = None  # where the robot has stayed
        self._held_by = task.trim_input  # the input as it came there, which may carry a load
        self._before = self._smoothed = task.trim_input
        self._squares = np.zeros(len(task.states))
        self._reach_at_start = self._reach(task.start_state, task.trim_input)
        self._pushes = 0.0
        self._since_push = self._samples = self.doubt = 0

    def update(self, step: Step) -> str:
        """Take in a step."""
        task = self._task
        if step.sent is None:
            self._place, self.doubt = None, 0
            self._before = self._smoothed = task.trim_input
            return ""
        if self._responds(step):
            self._place, self._held_by, self._pushes = step.reading, self._before, 0.0
        push = self._push(step.reading, step.sent)
        if not self._pushes:
            self._squares, self._samples, self.doubt = np.zeros(len(task.states)), 0, 0
            if not push:
                return ""
            self._place = step.reading
        self._pushes, self.doubt = max(self._pushes + (push or -0.02), 0.0), self.doubt + 1
        self._since_push = 0 if push else self._since_push + 1
        if self._since_push <= task.max_delay_steps:
            self._squares, self._samples = self._squares + step.change**2, self._samples + 1
        if self._pushes < self._patience or self.doubt < 2 * task.max_delay_steps:
            return ""
        self._pushes = 0.0
        return f"the commands have no effect: {NO_EFFECT}"

    @property
    def _is_quiet(self) -> bool:
        scales = self._scales
        return bool((scales.at_rest < (scales.size / 400) ** 2)[self._task.learned_rows].all())

    def _responds(self, step: Step) -> bool:
        if self._place is None:
            return True
        drift = np.sqrt(self._scales.at_rest * self.doubt) * self._is_quiet
        moved = np.abs(step.reading - self._place) > self._scales.size / 100 + 4 * drift
        shaken = self._squares > (1.7 * self._samples + 10) * self._scales.at_rest
        return bool((moved | shaken)[self._task.learned_rows].any())

    def _push(self, x: Array, sent: Array) -> float:
        """In dead bands, up to three. A brief push counts once, unless noise could hide it."""
        self._smoothed = self._smoothed + (sent - self._smoothed) / 3
        inputs, swing = np.array([self._smoothed, sent]), np.abs(sent - self._before)
        away = np.minimum(np.abs(inputs - self._task.trim_input), np.abs(inputs - self._held_by))
        sizes, self._before = np.vstack([away, swing]) / self._band, sent
        if sizes.max() <= 1:
            return 0.0
        # Steering does nothing at a standstill, and the features say so.
        steady, *brief = (sizes * (self._reach(x, sent) >= self._reach_at_start / 2)).max(axis=1)
        return min(steady, 3.0) if steady > 1 else float(max(brief) > 1 and self._is_quiet)

    def _reach(self, x: Array, u: Array) -> Array:
        """(n_u,): how strongly each input enters the features."""
        return np.abs(self._task.feature_map.jacobian(x, u)[:, len(x) :]).sum(axis=0)
