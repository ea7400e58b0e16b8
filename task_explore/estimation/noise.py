"""What the residuals of a least-squares fit tell of the noise: white, from sensors, or drifting.

Sensor noise makes a residual a moving average, e(t) - c e(t-1). A missing feature or a slow
disturbance makes it persist.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from task_explore.estimation.data import Mask, Rows
from task_explore.estimation.linear import ROUNDING, column_norms, or_else
from task_explore.estimation.regression import LeastSquares
from task_explore.models.dynamics import linearise
from task_explore.records import Array
from task_explore.task.task import Task

# The moving average's coefficient c is summed over this grid.
COEFFICIENTS = np.array([0, 5, 10, 17, 25, 35, 45, 55, 65, 73, 80, 86, 91, 95, 98]) / 100
_FEW_COEFFICIENTS = np.array([0.0, 0.4, 0.75, 0.93])
DECISIVE = 8.0  # log likelihood ratio that it takes to leave a simpler structure
SURE, LIKELY = 3.7, 1.5  # standard errors of a residual's lag-one correlation


@njit(cache=True, error_model="numpy")
def whiten(table: Array, follows: Mask, c: float) -> tuple[Array, float]:
    """Exact whitening of columns that move as e(t) - c e(t-1), restarted at every gap.

    Also returns the log determinant of their covariance.
    """
    white = np.empty(table.shape)
    log_determinant, variance = 0.0, 1.0
    for t in range(len(table)):
        carry = c / np.sqrt(variance) if follows[t] else 0.0
        variance = 1 + c**2 - carry**2
        log_determinant += np.log(variance)
        scale = 1 / np.sqrt(variance)
        for j in range(table.shape[1]):
            white[t, j] = scale * (table[t, j] + (carry * white[t - 1, j] if follows[t] else 0.0))
    return white, log_determinant


class SampleFit:
    """Least squares on rows that are kept, so that the residuals can be tested."""

    def __init__(self, task: Task, rows: Rows) -> None:
        sums = LeastSquares(task)
        sums.add(rows)
        self.task, self.rows, self.learned = task, rows, sums.learned
        _, (self._whitening,), self.solution, residual, freedom = sums.information()
        self._freedom = np.maximum(np.where(self.learned, freedom, sums.count), 1)
        self._variance = or_else(np.diag(residual), 1e-80)
        self.rounding = rounding = (ROUNDING * column_norms(rows.states)) ** 2 / max(sums.count, 1)
        self.inexact = self._variance > rounding  # else any pattern means nothing
        self.variance = self._variance + rounding  # (n_x,)

    def misses(self, rows: Rows) -> Array:
        return rows.targets - rows.features @ self.solution

    @cached_property
    def residuals(self) -> Array:
        return self.misses(self.rows)

    @cached_property
    def basis(self) -> Array:
        """The features, made orthonormal."""
        return self.rows.features @ self._whitening

    @cached_property
    def serial_scores(self) -> Array:
        """Each residual's lag-one correlation in standard errors, which spikes cannot inflate."""
        # Fitting smooth features takes this much correlation out of white noise.
        fitted = self.lagged(self.basis, self.basis).sum() * self.learned
        return self._scores(self.residuals, fitted)

    def drifts(self) -> bool:
        """Whether a residual follows the last one, or the average of the last twenty or so."""
        average = whiten(self.residuals, self.rows.follows, 0.95)[0]
        scores = np.maximum(self.serial_scores, self._scores(average, 0.0))
        return bool(scores[self.learned].max() > SURE)

    def _scores(self, past: Array, bias: Array | float) -> Array:
        products = self.lagged(self.residuals, past) / self._variance
        return (products.sum(axis=0) + bias) / np.maximum(column_norms(products), 1) * self.inexact

    def lagged(self, values: Array, past: Array) -> Array:
        """Each row of `values` times the row of `past` before it, where no gap parts them."""
        return (values[1:] * past[:-1])[self.rows.follows[1:]]

    @cached_property
    def sensor_gain(self) -> Array:
        """(n_x,): roughly what allowing for sensor noise adds to each state's log likelihood."""
        gains, flips = self.moving_average_gains(_FEW_COEFFICIENTS), self.learned.copy()
        flips[flips] = np.sum(self.solution.T[flips] * self.task.identity, axis=1) < 0
        if flips.any():
            gains = np.where(flips, self.moving_average_gains(-_FEW_COEFFICIENTS), gains)
        return gains.max(axis=0) * self.inexact

    def moving_average_gains(self, coefficients: Sequence[float] | Array) -> Array:
        """(coefficients, n_x): each state's restricted log likelihood, less that of white noise."""
        rank, follows = self.basis.shape[1], self.rows.follows
        table = np.hstack([self.basis, self.residuals / or_else(column_norms(self.residuals))])
        gains = []
        for c in coefficients:
            white, log_determinant = whiten(table, follows, c)
            gram = white.T @ white
            root = np.linalg.cholesky(gram[:rank, :rank])
            explained = column_norms(np.linalg.solve(root, gram[:rank, rank:])) ** 2
            squares = or_else(np.diag(gram)[rank:] - explained * self.learned)
            spent = np.log(np.diag(root)).sum() * self.learned
            gains.append(-0.5 * (self._freedom * np.log(squares) + log_determinant) - spent)
        return np.array(gains)


class SensorNoise(NamedTuple):
    noisy: Mask  # (n_x,): states whose errors may bias the features
    correlation: Array  # (n_x,): what it makes of each residual's lag-one correlation
    points: tuple[Array, Array]  # some states and inputs of the data, to linearise at

    def split(self, task: Task, residual: Array, matrix: Array) -> tuple[Array, Array]:
        """Process noise Q and sensor variances R, from a residual covariance Q + R + F R F'."""
        jacobian = _typical_jacobian(task, matrix, self.points)
        slope, variance = np.diag(jacobian), np.diag(residual)
        share = np.abs(self.correlation) / or_else(np.abs(slope))
        sensor = variance * np.minimum(share, 1 / (1 + slope**2))
        process = residual - np.diag(sensor) - jacobian * sensor @ jacobian.T
        scale = np.outer(*[np.sqrt(variance)] * 2)
        values, vectors = np.linalg.eigh(process / scale)
        # A difference of estimates: it resolves no less than a hundredth of the residual.
        return vectors * np.maximum(values, 0.01) @ vectors.T * scale, sensor


def find_sensor_noise(fit: SampleFit, expected: bool) -> SensorNoise | None:
    """Sensor noise gives a residual a correlation whose sign is opposite to the state's slope."""
    task, scores, threshold = fit.task, fit.serial_scores, LIKELY if expected else SURE
    if np.abs(scores).max() < threshold:
        return None
    some = slice(None, None, len(fit.rows.steps) // 50 + 1)
    points = fit.rows.states[some].copy(), fit.rows.inputs[some].copy()
    slopes = np.diag(_typical_jacobian(task, fit.solution.T[fit.learned], points))
    # A state that forgets itself within a step passes on too little of its error to show.
    scores = scores * (np.abs(slopes) > 0.1)
    signs = np.where(slopes < 0, -1.0, 1.0)
    evident = scores * signs < -threshold
    if not evident.any():
        return None
    used = task.feature_map.uses[:, : len(task.states)].any(axis=0)
    noisy = used & (np.abs(scores) > LIKELY) & (used & evident).any()
    blamed = evident | noisy & (scores * signs < 0)
    gains = fit.moving_average_gains(COEFFICIENTS)
    if signs.min() < 0:
        gains = np.where(signs < 0, fit.moving_average_gains(-COEFFICIENTS), gains)
    weights = np.exp(gains - gains.max(axis=0))
    correlation = -signs * (COEFFICIENTS / (1 + COEFFICIENTS**2) @ weights) / weights.sum(axis=0)
    return SensorNoise(noisy, correlation * blamed, points)


def _typical_jacobian(task: Task, matrix: Array, points: tuple[Array, Array]) -> Array:
    """F = d x_next / d x: the median over the points, since a feature may be steep at some."""
    return np.median(linearise(task, matrix, *points), axis=0)[:, : len(task.states)]
