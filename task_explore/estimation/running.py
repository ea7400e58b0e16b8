"""The running regression: the episodes so far, under the delay and the noise that suit them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from task_explore.estimation.coloured import Prewhitened, coloured_loop
from task_explore.estimation.data import CHUNK, DataSet, Rows, Steps, chunks
from task_explore.estimation.delay import Delay, search_delay
from task_explore.estimation.discovery.choice import Choice, choose
from task_explore.estimation.instruments import Instrumented
from task_explore.estimation.linear import or_else
from task_explore.estimation.memory import Memory, search_memory
from task_explore.estimation.noise import SampleFit, SensorNoise, find_sensor_noise
from task_explore.estimation.outliers import Glitch, covered, glitches, surprises
from task_explore.estimation.regression import Information, LeastSquares
from task_explore.estimation.sandwich import block_scores, widen
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, Episode
from task_explore.task.task import Task

# The structure is chosen anew whenever the data have grown by this factor, so all the choices
# together cost a fixed multiple of the last.
GROWTH, AUTOMATIC_GROWTH = 1.5, 1.25
# Residuals that are not white have their effect measured over this many blocks of the data;
# those that drift, over a few long ones as well.
BLOCKS, LONG_BLOCKS = 24, 6
CONTEXT = 40  # earlier steps for each feature, against which a new episode's outliers are judged


class RunningRegression(ABC):
    """The structure (delay, memory, features, noise, outliers) and the sums that follow from it.

    `add` alone sets when the structure is chosen, and `_catch_up` chooses it.
    """

    def __init__(
        self, task: Task, prior: Dynamics | None, robust: bool, given: Memory | None, plain: bool
    ) -> None:
        self.task, self._robust, self._given, self._plain = task, robust, given, plain
        self._data, self._sums = DataSet.of(task), LeastSquares(task)
        self._usual = task.delay if task.delay is not None else prior.delay if prior else 0
        self._usual = given.delay if given else self._usual
        self._delays = range(self._usual, self._usual + 1) if given else None
        self._plain_delay = self._usual  # the best with no memory
        self._memory = max(given.steps if given else 0, task.uses_rates)
        self._noise_expected = prior is not None and bool(prior.sensor_noise.any())
        self._delay = self._usual
        self._choice: Choice | None = None  # of automatic features
        self._sensor: SensorNoise | None = None
        self.outliers: list[Glitch] = []  # the glitches that the last fit left out
        self._reach: Array = np.zeros((0, len(task.states)))
        self._fit: SampleFit | None = None  # on which the structure was chosen
        self._episodes: list[Steps] = []
        self._kept: list[Steps] = []  # the steps summed since the structure was chosen, in parts
        self._recent: Steps = np.zeros(0, dtype=np.intp)  # the last steps that were summed
        self._count = self._count_at_choice = 0
        self._chosen_after = self._summed = 0  # episodes
        self._scores: list[Array] = []
        self._disputed = False  # whether automatic features leave the memory nothing to explain
        self._trying = False  # a structure, on the episodes that it was chosen for

    @property
    def data(self) -> DataSet:
        """The episodes so far, less `outliers`."""
        data, outliers = self._data, self.outliers
        if self._trying:
            return data.only(np.isin(np.arange(len(data.states)), self._kept[0]))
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
            growth = AUTOMATIC_GROWTH if self.task.automatic else GROWTH
            if self._count >= growth * self._count_at_choice:
                self._count_at_choice, self._chosen_after = self._count, len(self._episodes)

    @property
    def restructures(self) -> bool:
        """Whether the last episode is one after which the structure is chosen anew."""
        return self._chosen_after == len(self._episodes)

    @property
    def needs_memory(self) -> bool:
        """Whether the task's rates, a prior model or coloured noise fix that there is one."""
        return bool(self.task.uses_rates or self._given or isinstance(self._sums, Prewhitened))

    @abstractmethod
    def _memory_helps(self) -> bool:
        """Many steps ahead. One step ahead it helps even where it only echoes a missing term."""

    def _catch_up(self) -> None:
        """Bring the structure and the sums up to date."""
        if self._trying:
            return
        if self._summed < self._chosen_after:
            steps = np.concatenate(self._episodes[: self._chosen_after])
            self._start_over(steps, remembers=True)
            if self._memory and not self.needs_memory:
                self._trying = True
                helps, self._trying = self._memory_helps(), False
                self._memory *= helps
                if not helps and self._delay != self._plain_delay:
                    self._start_over(steps, remembers=False)
            self._summed = self._chosen_after
        for steps in self._episodes[self._summed :]:
            kept = []
            for rows in self._rows(steps):
                if surprises(self._fit, rows):
                    rows = self._data.rows(self._without_outliers(rows.steps), self._delay)
                self._sum(rows)
                kept.append(rows.steps)
            self._kept.append(np.concatenate(kept))
            self._summed += 1

    def _information(self) -> Information:
        self._catch_up()
        found = self._sums.information()
        if not (self._scores and found.table.size):
            return found
        variance = or_else(np.diag(found.residual)[self._sums.learned, None, None], np.inf)
        whitening = found.whitening * np.sqrt(self._sums.count / variance)
        samples = [scores @ whitening for scores in self._scores]
        free = np.isnan(self.task.known_matrix)
        return found._replace(table=widen(found.table, samples, free))

    def _start_over(self, steps: Steps, remembers: bool) -> None:
        self.outliers, self._recent, self._reach = [], steps[:0], self._reach[:0]
        found = search_delay(self._data, steps, self._usual, self._delays)
        self._delay = found.steps
        steps = self._without_outliers(steps)
        if self.outliers:
            found = search_delay(self._data, steps, self._usual, self._delays)
        self._delay, self._fit, self._kept = found.steps, found.fit, [steps]
        start = None if self._plain else self._choose_structure(steps, found, remembers)
        fit = self._fit
        self._sensor = find_sensor_noise(fit, self._noise_expected) if fit else None
        if start is not None:
            self._sums = Prewhitened(self.task, *start)
        elif self._sensor and self._sensor.noisy.any() and not self.task.memory:
            self._sums = Instrumented(self.task, self._sensor, self._delay)
        else:
            self._sums = LeastSquares(self.task)
        for rows in self._rows(steps):
            self._sum(rows)
        counts = [BLOCKS, LONG_BLOCKS] if fit and fit.drifts() else [BLOCKS] if self._sensor else []
        counts *= start is None
        sizes = sorted({min(max(len(steps) // count + 1, 10), CHUNK) for count in counts})
        self._scores = [block_scores(self._sums, self._rows(steps), size) for size in sizes]

    def _choose_structure(
        self, steps: Steps, found: Delay, remembers: bool
    ) -> tuple[Array, Array] | None:
        """Set the features, the memory and their delay. Give any `coloured_loop`."""
        data, plain, start = self._data, found.fit, None
        if self.task.automatic:
            data = data.only(np.isin(np.arange(len(data.states)), steps))
            self._choice = choose(data, self._delay)
        if self.task.memory or plain is None:
            return None

        def fit(delay: int, most: int | None = None) -> SampleFit:
            return SampleFit(self.task, self._data.rows(plain.rows.steps[:most], delay))

        memory = search_memory(data, steps, found, self._usual) if remembers else None
        self._disputed = False
        if self._choice and self._choice.nonlinear:
            # Terms that the affine model lacks would pose as a delay or as memory, and so would
            # a hidden state as such terms.
            data = replace(data, task=self._choice.task)
            found = search_delay(data, steps, self._usual, self._delays)
            beyond = memory and search_memory(data, steps, found, self._usual)
            self._disputed = not (beyond and beyond.steps)
            memory = memory if self._disputed else beyond
        elif memory:
            start = coloured_loop(fit(memory.delay, 2 * CHUNK))
        self._plain_delay = delay = found.steps
        # Under feedback, even a slight effect that is left out biases the rest.
        needed = (memory.longest if start else memory.steps) if memory else 0
        if memory and (needed or start):
            delay = memory.delay
        if not self._given:
            self._memory = max(needed, self.task.uses_rates)
        if delay != self._delay:
            self._delay, self._fit = delay, fit(delay)
        return start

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
