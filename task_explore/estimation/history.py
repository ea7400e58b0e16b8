"""The episodes so far, summed under the delay and the kind of noise that suit them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from task_explore.estimation.instruments import Instrumented
from task_explore.estimation.linear import or_else
from task_explore.estimation.regression import Evidence, LeastSquares
from task_explore.estimation.serial import block_scores, widen
from task_explore.estimation.structure import Structure, choose_structure
from task_explore.estimation.tape import CHUNK, Steps, Tape, chunks
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, Episode

if TYPE_CHECKING:
    from task_explore.task.task import Task

# The structure is chosen anew whenever the data have grown by this factor, so all the choices
# together cost a fixed multiple of the last.
GROWTH = 1.5
# Residuals that are not white have their effect measured over this many blocks of the data;
# those that drift, over a few long ones as well.
BLOCKS, LONG_BLOCKS = 24, 6


class History:
    """`add` alone sets when the structure is chosen, and `evidence` catches up with it."""

    def __init__(self, task: Task, prior: Dynamics | None) -> None:
        self._usual = task.delay if task.delay is not None else prior.delay if prior else 0
        self._noise_expected = prior is not None and bool(prior.sensor_noise.any())
        self._tape = Tape(task, max(self._usual, task.max_delay_steps))
        self._episodes: list[Steps] = []
        self._count = self._count_at_choice = 0
        self._choice_due: int | None = None  # after this many episodes
        self._summed = 0  # episodes
        self._scores: list[Array] = []
        self.structure = Structure(self._usual)
        self.sums = LeastSquares(len(task.feature_names), self._tape.learned)

    def add(self, episode: Episode) -> None:
        steps = self._tape.append(episode)
        if len(steps):
            self._episodes.append(steps)
            self._count += len(steps)
            if self._count >= GROWTH * self._count_at_choice:
                self._count_at_choice, self._choice_due = self._count, len(self._episodes)

    def evidence(self) -> Evidence:
        """Brings `structure` and `sums` up to date too."""
        if self._choice_due is not None:
            self._start_over(np.concatenate(self._episodes[: self._choice_due]))
            self._summed, self._choice_due = self._choice_due, None
        for steps in self._episodes[self._summed :]:
            self._sum(steps)
            self._summed += 1
        evidence = self.sums.evidence()
        if not (self._scores and evidence.table.size):
            return evidence
        variance = or_else(np.diag(evidence.residual)[self._tape.learned, None, None], np.inf)
        recipe = evidence.recipe * np.sqrt(self.sums.count / variance)
        samples = [scores @ recipe for scores in self._scores]
        free = np.isnan(self._tape.task.known_matrix)
        return evidence._replace(table=widen(evidence.table, samples, free))

    def _start_over(self, steps: Steps) -> None:
        tape, n_phi = self._tape, self.sums.n_phi
        self.structure = choose_structure(tape, steps, self._usual, self._noise_expected)
        delay, sensor, drifts = self.structure
        counts = [BLOCKS, LONG_BLOCKS] if drifts else []
        if sensor is not None:
            counts.append(BLOCKS)
        if sensor is not None and sensor.noisy.any():
            self.sums = Instrumented(tape.task, tape.learned, sensor, delay)
        else:
            self.sums = LeastSquares(n_phi, tape.learned)
        self._sum(steps)
        self._scores = [
            block_scores(self.sums, (tape.rows(block, delay) for block in chunks(steps, size)))
            for size in sorted({min(CHUNK, max(len(steps) // count + 1, 10)) for count in counts})
        ]

    def _sum(self, steps: Steps) -> None:
        for chunk in chunks(steps):
            self.sums.add(self._tape.rows(chunk, self.structure.delay))
