"""The running regression: the episodes so far, under the delay and the noise that suit them."""

from collections.abc import Iterator

import numpy as np

from task_explore.estimation.data import CHUNK, DataSet, Rows, Steps, chunks
from task_explore.estimation.delay import search_delay
from task_explore.estimation.instruments import Instrumented
from task_explore.estimation.linear import or_else
from task_explore.estimation.noise import SampleFit, SensorNoise, find_sensor_noise
from task_explore.estimation.outliers import (
    ACCIDENTS,
    Outlier,
    covered,
    find_outliers,
    looks_clean,
    surprises,
)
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
    """The structure (delay, kind of noise, outliers) and the sums that follow from it.

    `add` alone sets when the structure is chosen, and `information` catches up with it.
    """

    def __init__(self, task: Task, prior: Dynamics | None, robust: bool) -> None:
        self.data, self.sums, self._robust = DataSet.of(task), LeastSquares(task), robust
        self._usual = task.delay if task.delay is not None else prior.delay if prior else 0
        self._noise_expected = prior is not None and bool(prior.sensor_noise.any())
        self.delay = self._usual
        self.sensor: SensorNoise | None = None
        self.outliers: list[Outlier] = []
        self.reach: Array = np.zeros((0, len(task.states)))  # the lowest and the highest states
        self._fit: SampleFit | None = None  # on which the structure was chosen
        self._episodes: list[Steps] = []
        self._recent: Steps = np.zeros(0, dtype=np.intp)  # the last steps that were summed
        self._count = self._count_at_choice = 0
        self._chosen_after = self._summed = 0  # episodes
        self._scores: list[Array] = []

    def add(self, episode: Episode) -> None:
        steps = self.data.append(episode, self._usual)
        if len(steps):
            self._episodes.append(steps)
            self._count += len(steps)
            if self._count >= GROWTH * self._count_at_choice:
                self._count_at_choice, self._chosen_after = self._count, len(self._episodes)

    def information(self) -> Information:
        """Brings the structure and the sums up to date too."""
        if self._summed < self._chosen_after:
            self._start_over(np.concatenate(self._episodes[: self._chosen_after]))
            self._summed = self._chosen_after
        for steps in self._episodes[self._summed :]:
            if any(surprises(self._fit, rows) for rows in self._rows(steps)):
                steps = self._without_outliers(steps)
            self._sum(steps)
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
        task = self.data.task
        self.outliers, self._recent, self.reach = [], steps[:0], self.reach[:0]
        self.delay, fit, _ = search_delay(self.data, steps, self._usual)
        steps = self._without_outliers(steps)
        if self.outliers:
            self.delay, fit, _ = search_delay(self.data, steps, self._usual)
        self._fit, self.sensor = fit, fit and find_sensor_noise(fit, self._noise_expected)
        if self.sensor and self.sensor.noisy.any():
            self.sums = Instrumented(task, self.sensor, self.delay)
        else:
            self.sums = LeastSquares(task)
        self._sum(steps)
        counts = [BLOCKS, LONG_BLOCKS] if fit and fit.drifts() else [BLOCKS] if self.sensor else []
        sizes = sorted({min(max(len(steps) // count + 1, 10), CHUNK) for count in counts})
        self._scores = [block_scores(self.sums, self._rows(steps), size) for size in sizes]

    def _without_outliers(self, steps: Steps) -> Steps:
        both = np.concatenate([self._recent, steps])
        if not self._robust or looks_clean(self.data, both, self.delay):
            return steps
        found = [each for each in find_outliers(self.data, both) if each.first >= steps[0]]
        if len(found) > max(ACCIDENTS * len(both), 2):
            return steps  # they are how this robot behaves, so the noise must count them
        self.outliers += found
        return steps[~covered(found, steps)]

    def _rows(self, steps: Steps) -> Iterator[Rows]:
        return (self.data.rows(chunk, self.delay) for chunk in chunks(steps))

    def _sum(self, steps: Steps) -> None:
        self._recent = np.concatenate([self._recent, steps])[-CONTEXT * len(self.sums.factor) :]
        for chunk in chunks(steps):
            self.sums.add(self.data.rows(chunk, self.delay))
            seen = np.vstack([self.reach, self.data.states[chunk], self.data.next_states[chunk]])
            self.reach = np.array([seen.min(axis=0), seen.max(axis=0)])
