"""The plant apart from coloured noise: the prediction-error method with an ARARX noise model.

Under feedback a slow disturbance moves the inputs, and so biases least squares and instruments
alike. Here each residual is itself predicted, from the earlier residuals of all the states, and A
minimises what is left. That is consistent in a closed loop.
"""

import numpy as np
from numba import njit
from scipy.optimize import least_squares

from task_explore.estimation.data import Mask, Rows
from task_explore.estimation.linear import column_norms, or_else, reduce_rows, span
from task_explore.estimation.noise import DECISIVE, SampleFit
from task_explore.estimation.regression import Information, LeastSquares
from task_explore.records import Array
from task_explore.task.task import Task

POLES = (0.0, 0.35, 0.65, 0.85, 0.95)  # of the running averages that stand for the past
MOST_COLUMNS = 300
_SETTLING = 3  # steps after a gap, which have too little past to be predicted


class Prewhitened(LeastSquares):
    """Keeps the QR factor of [features, targets] beside their running averages."""

    def __init__(self, task: Task, start: Array) -> None:
        """`start` (n_phi, n_x) is a first guess at the solution."""
        super().__init__(task)
        self._joint = np.zeros(((1 + len(POLES)) * len(self.factor),) * 2)
        self._start, self.whitened = start, 0  # rows

    def add(self, rows: Rows) -> None:
        super().add(rows)
        follows = rows.follows
        before = np.roll(np.column_stack([rows.table, np.ones(len(follows))]), 1, axis=0)
        kept = settled(rows)
        sums = [_summed(before, follows, pole)[kept] for pole in POLES]
        averages = [part[:, :-1] / part[:, -1:] for part in sums]
        self._joint = reduce_rows(self._joint, np.hstack([rows.table[kept], *averages]))
        self.whitened += int(kept.sum())

    def information(self) -> Information:
        solution, tables, variances = self.solved()
        found = self._complete(tables, np.zeros((1, self.n_phi, 0)), solution)
        scale = np.sqrt(found.residual.diagonal()[self.learned] / or_else(variances))
        return found._replace(table=tables * scale[:, None, None])

    def solved(self, start: Array | None = None) -> tuple[Array, Array, Array]:
        """The solution, the equations on each row of A, and the variance of its innovations."""
        solution, rows = (
            (self._start if start is None else start).copy(),
            np.flatnonzero(self.learned),
        )
        for row in [*rows, *rows[:-1]]:
            solution[:, row] = self._minimised(solution, row)
        tables, variances = [], []
        for row in rows:
            errors, slopes, freedom = self._linearised(solution, row)
            equations = np.column_stack([slopes, errors + slopes @ solution[:, row]])
            tables.append(reduce_rows(equations)[:-1])
            variances.append(errors @ errors / freedom)
        return solution, np.array(tables), np.array(variances)

    def unrestricted(self) -> Array:
        """The innovations' variances if the past may act in any way, as a hidden state does."""
        targets = self.n_phi + np.flatnonzero(self.learned)
        basis = span(np.delete(self._joint, np.s_[self.n_phi : len(self.factor)], axis=1)).basis
        rest = self._joint[:, targets] - basis @ (basis.T @ self._joint[:, targets])
        return column_norms(rest) ** 2 / max(self.whitened - basis.shape[1], 1)

    def _minimised(self, solution: Array, row: int) -> Array:
        """Levenberg-Marquardt on one row of A, by variable projection."""
        moves, trial = span(self.features).whitening, solution.copy()

        def at(z: Array) -> tuple[Array, Array, int]:
            trial[:, row] = solution[:, row] + size * moves @ z
            return self._linearised(trial, row)

        size = float(or_else(np.linalg.norm(self._linearised(solution, row)[0])))
        found = least_squares(
            lambda z: at(z)[0] / size,
            np.zeros(moves.shape[1]),
            lambda z: -at(z)[1] @ moves,
            method="lm",
            x_scale="jac",
            ftol=0.01 / max(self.whitened, 1),
            max_nfev=40,
        )
        return solution[:, row] + size * moves @ found.x

    def _linearised(self, solution: Array, row: int) -> tuple[Array, Array, int]:
        """Under the best noise model: the innovations, the whitened features and their freedom."""
        blocks = self._joint.reshape(len(self._joint), 1 + len(POLES), -1)
        features, targets = blocks[..., : self.n_phi], blocks[..., self.n_phi :]
        residuals = targets - features @ solution
        basis, whitening = span(residuals[:, 1:].reshape(len(blocks), -1))
        weights = (whitening @ (basis.T @ residuals[:, 0, row])).reshape(len(POLES), -1)
        whitened = features[:, 0] - weights[:, row] @ features[:, 1:]
        errors, slopes = (
            part - basis @ (basis.T @ part) for part in (residuals[:, 0, row], whitened)
        )
        return errors, slopes, max(self.whitened - basis.shape[1] - self.n_phi, 1)


def settled(rows: Rows) -> Mask:
    """Which rows have enough steps before them."""
    return rows.steps - np.roll(rows.steps, _SETTLING) == _SETTLING


@njit(cache=True)
def _summed(values: Array, follows: Mask, pole: float) -> Array:
    """Exponentially weighted sums down the columns, which are zero where a gap ends."""
    sums = np.zeros(values.shape)
    for t in range(1, len(values)):
        for j in range(values.shape[1] if follows[t] else 0):
            sums[t, j] = values[t, j] + pole * sums[t - 1, j]
    return sums


def coloured_start(fit: SampleFit, plain: SampleFit) -> Array | None:
    """The solution on the rows of `fit`, if coloured noise is what its residuals show.

    It must explain them clearly better than sensor noise on `plain` does, and as well as a hidden
    state could.
    """
    task, learned, count = fit.task, fit.learned, np.count_nonzero(settled(fit.rows))
    columns = (1 + len(POLES)) * fit.rows.table.shape[1]
    if columns > MOST_COLUMNS or count < max(4 * columns, 0.7 * len(fit.rows.steps)):
        return None
    still = np.zeros_like(fit.solution)
    still[:, learned] = task.identity.T
    sums = Prewhitened(task, still)
    sums.add(fit.rows)
    solution, _, variances = min(
        sums.solved(), sums.solved(fit.solution), key=lambda s: s[2].prod()
    )
    telling, rounding = fit.inexact[learned], or_else(fit.rounding[learned], 1e-80)
    gain = np.log(plain.variance[learned] / (variances + rounding)) * len(fit.rows.steps) / 2
    gain -= plain.sensor_gain[learned]
    lost = np.log((variances + rounding) / (sums.unrestricted() + rounding)) * count / 2
    spare = telling.sum() * len(POLES) * sums.n_phi
    refuted = lost @ telling > DECISIVE + 2 * np.sqrt(spare)
    return solution if gain @ telling > DECISIVE and not refuted else None
