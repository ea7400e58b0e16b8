"""The plant apart from coloured noise, in a closed loop: refined instrumental variables.

Under feedback a slow disturbance moves the inputs and the states together, so no past of theirs is
a valid instrument. The inputs' innovations are: the part of each input that no measurement or
earlier input predicts. The regression is first whitened by a model that predicts each residual from
the earlier residuals of all the states, and the two steps are repeated.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import chdtri

from task_explore.estimation.data import Mask, Rows
from task_explore.estimation.excitation import MIRROR
from task_explore.estimation.linear import (
    ROUNDING,
    column_norms,
    or_else,
    reduce_rows,
    span,
    unexplained,
)
from task_explore.estimation.noise import SURE, SampleFit
from task_explore.estimation.regression import Information, LeastSquares
from task_explore.records import Array
from task_explore.task.task import Task

POLES = (0.0, 0.3, 0.6, 0.8, 0.9, 0.96, 0.99)  # of the running averages that stand for the past
CHANCE = 1e-4  # that a test refutes what is true
# Where the innovations say nothing, the whitened regression itself counts as so many rows.
OWN_ROWS = 20
MOST_COLUMNS = 200
# Instruments count only beyond this many times the strength of shams, and else for this share.
WEAK, LEAST = 3.0, 0.07
_SETTLING, _ROUNDS, _SHAMS = 3, 6, 3


class Solution(NamedTuple):
    matrix: Array  # (n_phi, n_x)
    tables: Array  # (n_learned, n_phi, n_phi + 1), with unit errors
    refuted: bool  # whether the response to the innovations is beyond any A: Sargan's test


class Prewhitened(LeastSquares):
    """Keeps the QR factor of [features, targets], their averages, and the instruments."""

    def __init__(self, task: Task, feedback: Array, start: Array) -> None:
        """`feedback` predicts the inputs from `_causes`; `start` is a first solution."""
        super().__init__(task)
        self._feedback, self._start, self._rows = feedback, start, 0
        self._identity = task.identity
        self._width = (1 + len(POLES)) * len(self.factor)
        self._joint = np.zeros(
            (self._width + 1 + (1 + _SHAMS) * (1 + len(POLES)) * len(task.inputs),) * 2
        )

    def add(self, rows: Rows) -> None:
        super().add(rows)
        kept = _settled(rows)
        fresh = (rows.inputs - _causes(rows) @ self._feedback) * kept[:, None]
        parts = [rows.table, _averages(rows.table, rows), np.ones((len(kept), 1))]
        signs = np.random.default_rng(self.count).choice([-1.0, 1.0], (_SHAMS, *fresh.shape))
        for each in (fresh, *fresh * signs):
            parts += [each, _averages(each, rows)]
        self._joint = reduce_rows(self._joint, np.hstack(parts)[kept])
        self._rows += int(kept.sum())

    def information(self) -> Information:
        matrix, tables, _ = self.solved()
        found = self._complete(tables, np.zeros((1, self.n_phi, 0)), matrix)
        deviations = np.sqrt(found.residual.diagonal()[self.learned])
        return found._replace(table=tables * deviations[:, None, None])

    def solved(self) -> Solution:
        matrix, rows = self._start.copy(), np.flatnonzero(self.learned)
        blocks = self._joint[:, : self._width].reshape(len(self._joint), 1 + len(POLES), -1)
        features, targets = blocks[..., : self.n_phi], blocks[..., self.n_phi :]
        constant, moves = self._joint[:, self._width, None], span(self.features).whitening
        real, *shams = np.hsplit(self._joint[:, self._width + 1 :], 1 + _SHAMS)
        instruments, level = span(np.hstack([constant, real])).basis, span(constant).basis
        sham = np.hstack([span(each - level @ (level.T @ each)).basis for each in shams])
        for _ in range(_ROUNDS):
            residuals = targets - features @ matrix
            past, weighing = span(residuals[:, 1:].reshape(len(blocks), -1))
            tables, misfit = [], 0.0
            for row in rows:
                weights = weighing @ (past.T @ residuals[:, 0, row])
                errors = residuals[:, 0, row] - past @ (past.T @ residuals[:, 0, row])
                own = weights.reshape(len(POLES), -1)[:, row]
                whitened = np.column_stack([features[:, 0] - own @ features[:, 1:], errors])
                whitened /= or_else(np.sqrt(errors @ errors / (self._rows - past.shape[1])))
                valid = instruments.T @ whitened
                table = reduce_rows(valid, np.sqrt(OWN_ROWS / self._rows) * whitened)[:-1]
                step = moves @ np.linalg.lstsq(table[:, :-1] @ moves, table[:, -1], rcond=None)[0]
                misfit += np.sum(np.square(valid[:, -1] - valid[:, :-1] @ step))
                table[:, -1] += table[:, :-1] @ matrix[:, row]
                matrix[:, row] += step
                tables.append((table, sham.T @ whitened[:, :-1]))
        refuted = misfit > chdtri(len(rows) * instruments.shape[1], CHANCE)
        changes = matrix[:, rows].T - self._identity
        discounted = [
            self._discounted(*each, change) for each, change in zip(tables, changes, strict=True)
        ]
        matrix[:, rows] += np.transpose([shift for _, shift in discounted])
        return Solution(matrix, np.array([table for table, _ in discounted]), bool(refuted))

    def _discounted(self, table: Array, sham: Array, change: Array) -> tuple[Array, Array]:
        """The equations, weakened where instruments with random signs would seem nearly as strong.

        Weak instruments leave the bias of least squares, and standard errors that hide it. So the
        solution is also shifted along those directions, towards the least `change` in one step.
        """
        moves, sizes = span(self.features).whitening, column_norms(self.features)
        inverse = moves @ np.linalg.pinv(table[:, :-1] @ moves)
        shares, directions = np.linalg.eigh((sham @ inverse).T @ (sham @ inverse) / _SHAMS)
        weak = (inverse @ directions)[:, WEAK * shares > 1 - LEAST]
        shift = -weak @ np.linalg.lstsq(weak * sizes[:, None], change * sizes, rcond=None)[0]
        table = np.column_stack([table[:, :-1], table[:, -1] + table[:, :-1] @ shift])
        return np.maximum(1 - WEAK * shares, LEAST)[:, None] * directions.T @ table, shift


def coloured_loop(fit: SampleFit) -> tuple[Array, Array] | None:
    """The arguments of `Prewhitened`, if the rows show feedback and noise that persists."""
    rows, kept = fit.rows, _settled(fit.rows)
    columns = (1 + len(POLES)) * rows.table.shape[1]
    if columns > MOST_COLUMNS or kept.sum() < max(4 * columns, 0.7 * len(kept)):
        return None
    if not (_feeds_back(rows, kept) and persists(fit)):
        return None
    causes, inputs = _causes(rows)[kept], rows.inputs[kept]
    basis, whitening = span(causes)
    feedback = whitening @ (basis.T @ inputs)
    if ((inputs - causes @ feedback).var(axis=0) <= MIRROR * rows.inputs.var(axis=0)).all():
        return None  # what is left of a smooth input is the predictor's error, and no innovation
    sums = Prewhitened(fit.task, feedback, fit.solution)
    sums.add(rows)
    solution = sums.solved()
    # With no innovations to speak of, these instruments show nothing at all.
    driven = fit.task.feature_map.uses[:, len(fit.learned) :].any(axis=1)
    effects = solution.matrix.T[fit.learned] * driven
    spreads = np.linalg.norm(np.linalg.pinv(solution.tables[..., :-1]), axis=2)
    shown = (np.abs(effects) > SURE * spreads).any()
    return (feedback, solution.matrix) if shown and not solution.refuted else None


def _feeds_back(rows: Rows, kept: Mask) -> bool:
    """Granger's test: whether the states' surprises tell of the inputs, beyond their own past."""
    causes, inputs = _causes(rows), rows.inputs[kept]
    past, own = causes[:, : -rows.states.shape[1]], causes[kept, : 1 + len(POLES) * len(inputs.T)]
    surprises = np.zeros(rows.states.shape)
    surprises[kept] = unexplained(rows.states[kept], past[kept])
    news = np.hstack([surprises, _averages(surprises, rows)])[kept]
    alone, helped = (column_norms(unexplained(inputs, by)) for by in (own, np.hstack([own, news])))
    gains = 2 * len(inputs) * np.log(or_else(alone) / or_else(helped, or_else(alone)))
    return bool(
        gains[alone > ROUNDING * column_norms(inputs)].max(initial=0) > chdtri(len(news.T), CHANCE)
    )


def persists(fit: SampleFit) -> bool:
    """Hansen's test of white noise, of the process and the sensors, by two-step GMM.

    Such noise leaves a residual uncorrelated with all that was known a step before.
    """
    rows = fit.rows
    seen = np.hstack([rows.states, rows.inputs])
    known = np.column_stack([_averages(seen, rows), np.ones(len(seen))]) * rows.follows[:, None]
    instruments, features = span(known).basis, fit.basis
    slopes, misfit = instruments.T @ features, 0.0
    states = np.flatnonzero(fit.learned & fit.inexact & fit.residuals.any(axis=0))
    changes = np.diff(instruments, axis=0, prepend=0, append=0)
    roughness, rotation = np.linalg.eigh(changes.T @ changes)
    for residual in fit.residuals.T[states]:
        step = np.zeros(features.shape[1])
        for _ in range(2):
            rest = residual - features @ step
            # As in `Instrumented`: the moments' covariance, for this lag-one correlation.
            shared = np.clip(fit.lagged(rest, rest).sum() / (rest @ rest), -0.499, 0.0)
            weighing = (rotation / np.sqrt(np.mean(rest**2) * (1 + shared * (2 - roughness)))).T
            moments = weighing @ (instruments.T @ residual)
            step = np.linalg.lstsq(weighing @ slopes, moments, rcond=None)[0]
        misfit += np.sum(np.square(moments - weighing @ slopes @ step))
    return bool(len(states) and misfit > chdtri(len(states) * instruments.shape[1], CHANCE))


def _causes(rows: Rows) -> Array:
    """All that a linear controller could act on, the inputs' own past first."""
    past = _averages(rows.inputs, rows), _averages(rows.states, rows)
    return np.column_stack([np.ones(len(rows.steps)), *past, rows.states])


def _settled(rows: Rows) -> Mask:
    """Which rows have enough steps before them to be predicted."""
    return rows.steps - np.roll(rows.steps, _SETTLING) == _SETTLING


def _averages(values: Array, rows: Rows) -> Array:
    return _running_averages(np.ascontiguousarray(values), rows.follows, np.array(POLES))


@njit(cache=True)
def _running_averages(values: Array, follows: Mask, poles: Array) -> Array:
    """(rows, poles * columns): exponentially weighted means of the earlier rows, since any gap."""
    width = values.shape[1]
    means, weights = np.zeros((len(values), len(poles) * width)), np.zeros(len(poles))
    for t in range(1, len(values)):
        for k in range(len(poles)):
            weights[k] = 1 + poles[k] * weights[k] if follows[t] else 0.0
            for j in range(width if follows[t] else 0):
                last = means[t - 1, k * width + j]
                means[t, k * width + j] = last + (values[t - 1, j] - last) / weights[k]
    return means
