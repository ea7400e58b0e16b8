"""The running regression: the episodes so far, under the delay and the noise that suit them."""

import numpy as np

from task_explore.estimation.data import CHUNK, DataSet, Steps, chunks
from task_explore.estimation.delay import search_delay
from task_explore.estimation.instruments import Instrumented
from task_explore.estimation.linear import or_else
from task_explore.estimation.noise import SensorNoise, find_sensor_noise
from task_explore.estimation.outliers import ACCIDENTS, Outlier, covered, find_outliers, looks_clean
from task_explore.estimation.regression import Information, LeastSquares
from task_explore.estimation.sandwich import block_scores, widen
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, Episode
from task_explore.task.task import Task

# The structure is chosen anew whenever the data have grown by this factor, so all the choices
# together cost a fixed multiple of the last.
GROWTH = 1.5
# Residuals that are not white have their effect measured over this many blocks of the data;
# those that drift, over a few long ones as well.
BLOCKS, LONG_BLOCKS = 24, 6
CONTEXT = 15  # earlier steps for each column, against which a new episode's outliers are judged


class RunningRegression:
    """`add` alone sets when the structure is chosen, and `information` catches up with it."""

    def __init__(self, task: Task, prior: Dynamics | None, robust: bool) -> None:
        self.data, self.sums = DataSet.of(task), LeastSquares(task)
        self._usual = task.delay if task.delay is not None else prior.delay if prior else 0
        self.delay = self._usual
        self.sensor: SensorNoise | None = None
        self.outliers: list[Outlier] = []
        self._robust = robust
        self._recent: Steps = np.zeros(0, dtype=np.intp)  # the last sound steps
        self._noise_expected = prior is not None and bool(prior.sensor_noise.any())
        self._episodes: list[Steps] = []
        self._count = self._count_at_choice = 0
        self._choice_due: int | None = None  # after this many episodes
        self._summed = 0  # episodes
        self._scores: list[Array] = []

    def add(self, episode: Episode) -> None:
        steps = self.data.append(episode, self._usual)
        if len(steps):
            self._episodes.append(steps)
            self._count += len(steps)
            if self._count >= GROWTH * self._count_at_choice:
                self._count_at_choice, self._choice_due = self._count, len(self._episodes)

    def information(self) -> Information:
        """Brings `delay`, `sensor`, `outliers` and `sums` up to date too."""
        if self._choice_due is not None:
            self._start_over(np.concatenate(self._episodes[: self._choice_due]))
            self._summed, self._choice_due = self._choice_due, None
        for steps in self._episodes[self._summed :]:
            self._sum(self._sound(steps, self._recent))
            self._summed += 1
        found = self.sums.information()
        if not (self._scores and found.table.size):
            return found
        variance = or_else(np.diag(found.residual)[self.sums.learned, None, None], np.inf)
        whitening = found.whitening * np.sqrt(self.sums.count / variance)
        samples = [scores @ whitening for scores in self._scores]
        free = np.isnan(self.data.task.known_matrix)
        return found._replace(table=widen(found.table, samples, free))

    def _start_over(self, steps: Steps) -> None:
        data, task = self.data, self.data.task
        self.outliers, self._recent = [], steps[:0]
        self.delay, fit, _ = search_delay(data, steps, self._usual)
        steps = self._sound(steps, self._recent)
        if self.outliers:
            self.delay, fit, _ = search_delay(data, steps, self._usual)
        self.sensor = find_sensor_noise(fit, self._noise_expected) if fit else None
        if self.sensor and self.sensor.noisy.any():
            self.sums = Instrumented(task, self.sensor, self.delay)
        else:
            self.sums = LeastSquares(task)
        self._sum(steps)
        counts = [BLOCKS, LONG_BLOCKS] if fit and fit.drifts() else [BLOCKS] if self.sensor else []
        self._scores = [
            block_scores(self.sums, (data.rows(block, self.delay) for block in chunks(steps, size)))
            for size in sorted({min(CHUNK, max(len(steps) // count + 1, 10)) for count in counts})
        ]

    def _sound(self, steps: Steps, earlier: Steps) -> Steps:
        """`steps` less their outliers, as judged with the help of `earlier` ones."""
        both = np.concatenate([earlier, steps])
        if not self._robust or looks_clean(self.data, both, self.delay):
            return steps
        found = [each for each in find_outliers(self.data, both) if each.first >= steps[0]]
        if len(found) > max(ACCIDENTS * len(both), 2):
            return steps  # they are how this robot behaves, so the noise must count them
        self.outliers += found
        return steps[~covered(found, steps)]

    def _sum(self, steps: Steps) -> None:
        self._recent = np.concatenate([self._recent, steps])[-CONTEXT * len(self.sums.factor) :]
        for chunk in chunks(steps):
            self.sums.add(self.data.rows(chunk, self.delay))
