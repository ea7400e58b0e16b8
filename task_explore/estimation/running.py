"""The running regression: the episodes so far, under the delay and the noise that suit them."""

from collections.abc import Iterator

import numpy as np

from task_explore.estimation.data import CHUNK, DataSet, Rows, Steps, chunks
from task_explore.estimation.delay import search_delay
from task_explore.estimation.instruments import Instrumented
from task_explore.estimation.linear import or_else
from task_explore.estimation.noise import SampleFit, SensorNoise, find_sensor_noise
from task_explore.estimation.outliers import Outlier, covered, glitches, surprises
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
CONTEXT = 40  # earlier steps for each feature, against which a new episode's outliers are judged


class RunningRegression:
    """The structure (delay, kind of noise, outliers) and the sums that follow from it.

    `add` alone sets when the structure is chosen, and `_information` catches up with it.
    """

    def __init__(self, task: Task, prior: Dynamics | None, robust: bool) -> None:
        self.task, self._robust = task, robust
        self._data, self._sums = DataSet.of(task), LeastSquares(task)
        self._usual = task.delay if task.delay is not None else prior.delay if prior else 0
        self._noise_expected = prior is not None and bool(prior.sensor_noise.any())
        self._delay = self._usual
        self._sensor: SensorNoise | None = None
        self.outliers: list[Outlier] = []  # the glitches that the last fit left out
        self._reach: Array = np.zeros((0, len(task.states)))
        self._fit: SampleFit | None = None  # on which the structure was chosen
        self._episodes: list[Steps] = []
        self._recent: Steps = np.zeros(0, dtype=np.intp)  # the last steps that were summed
        self._count = self._count_at_choice = 0
        self._chosen_after = self._summed = 0  # episodes
        self._scores: list[Array] = []

    @property
    def data(self) -> DataSet:
        """The episodes so far, less `outliers`."""
        data, outliers = self._data, self.outliers
        return data.only(~covered(outliers, np.arange(len(data.states)))) if outliers else data

    def reach(self, earlier: Array | None = None) -> Array | None:
        """(2, n_x): the lowest and the highest states of the last fit and of an `earlier` reach."""
        seen = self._reach if earlier is None else np.vstack([self._reach, earlier])
        return np.array([seen.min(axis=0), seen.max(axis=0)]) if len(seen) else None

    def add(self, episode: Episode) -> None:
        """Keep a copy of the episode, or raise `DataError` and keep nothing of it."""
        steps = self._data.append(episode, self._usual)
        if len(steps):
            self._episodes.append(steps)
            self._count += len(steps)
            if self._count >= GROWTH * self._count_at_choice:
                self._count_at_choice, self._chosen_after = self._count, len(self._episodes)

    def _information(self) -> Information:
        """Brings the structure and the sums up to date too."""
        if self._summed < self._chosen_after:
            self._start_over(np.concatenate(self._episodes[: self._chosen_after]))
            self._summed = self._chosen_after
        for steps in self._episodes[self._summed :]:
            for rows in self._rows(steps):
                if surprises(self._fit, rows):
                    rows = self._data.rows(self._without_outliers(rows.steps), self._delay)
                self._sum(rows)
            self._summed += 1
        found = self._sums.information()
        if not (self._scores and found.table.size):
            return found
        variance = or_else(np.diag(found.residual)[self._sums.learned, None, None], np.inf)
        whitening = found.whitening * np.sqrt(self._sums.count / variance)
        samples = [scores @ whitening for scores in self._scores]
        free = np.isnan(self.task.known_matrix)
        return found._replace(table=widen(found.table, samples, free))

    def _start_over(self, steps: Steps) -> None:
        self.outliers, self._recent, self._reach = [], steps[:0], self._reach[:0]
        self._delay, fit, _ = search_delay(self._data, steps, self._usual)
        steps = self._without_outliers(steps)
        if self.outliers:
            self._delay, fit, _ = search_delay(self._data, steps, self._usual)
        self._fit, self._sensor = fit, find_sensor_noise(fit, self._noise_expected) if fit else None
        if self._sensor and self._sensor.noisy.any():
            self._sums = Instrumented(self.task, self._sensor, self._delay)
        else:
            self._sums = LeastSquares(self.task)
        for rows in self._rows(steps):
            self._sum(rows)
        counts = [BLOCKS, LONG_BLOCKS] if fit and fit.drifts() else [BLOCKS] if self._sensor else []
        sizes = sorted({min(max(len(steps) // count + 1, 10), CHUNK) for count in counts})
        self._scores = [block_scores(self._sums, self._rows(steps), size) for size in sizes]

    def _without_outliers(self, steps: Steps) -> Steps:
        found = glitches(self._data, steps, self._recent, self._delay) if self._robust else []
        self.outliers += found
        return steps[~covered(found, steps)] if found else steps

    def _rows(self, steps: Steps) -> Iterator[Rows]:
        return (self._data.rows(chunk, self._delay) for chunk in chunks(steps))

    def _sum(self, rows: Rows) -> None:
        self._sums.add(rows)
        self._recent = np.concatenate([self._recent, rows.steps])[-CONTEXT * self._sums.n_phi :]
        seen = np.concatenate([self._reach, rows.states, self._data.next_states[rows.steps]])
        self._reach = np.array([seen.min(axis=0), seen.max(axis=0)]) if len(seen) else seen
