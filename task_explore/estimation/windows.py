"""Stretches of data that are predicted from their first state and their inputs alone."""

import numpy as np

from task_explore.estimation.data import DataSet, Mask, Steps
from task_explore.estimation.linear import ROUNDING, or_else
from task_explore.estimation.validation import run_lengths
from task_explore.models.rollout import FARTHEST
from task_explore.records import Array
from task_explore.task.kernels import Slopes, call, compiled, kernels

_BATCH = 2_000_000  # sensitivities that are held at once


class Windows:
    """Up to `ahead` of the `usable` steps from each of `starts`, under inputs that act so late.

    `smooth` takes from the first states any noise that flips at each step, which a model would
    otherwise ring in order to predict.
    """

    def __init__(
        self, data: DataSet, usable: Mask, delay: int, starts: Steps, ahead: int, smooth: bool
    ) -> None:
        self._task = task = data.task
        self._first = data.states[starts]
        around = data.states[starts - 1] + data.next_states[starts]
        follows = usable[starts - 1] & (starts > 0) & smooth
        self._first[follows] = (self._first / 2 + around / 4)[follows]
        steps = starts[:, None] + np.arange(ahead)
        self._acting = np.nan_to_num(data.sent(steps, delay))
        self._lengths = np.minimum(run_lengths(usable)[starts], ahead)
        # Later steps count more: the first ones mostly repeat the noise of the starting state.
        weights = np.arange(1.0, ahead + 1) * (np.arange(ahead) < self._lengths[:, None])
        self._weights = weights / max(weights.sum(), 1.0)
        logged = data.next_states[:, task.learned_rows].take(steps, axis=0, mode="clip")
        self._logged = np.nan_to_num(logged)
        sizes = np.abs(self._first[:, task.learned_rows]).max(axis=0, initial=0.0)
        self._least = (ROUNDING * or_else(sizes)) ** 2

    def _misses(self, matrix: Array, some: slice, sensitivities: Array) -> Array:
        task, states = self._task, np.zeros(self._logged[some].shape)
        _simulate(
            kernels(task).basis_with_slopes,
            np.ascontiguousarray(matrix),
            np.r_[task.learned_rows, task.known_rows],
            self._first[some],
            self._acting[some],
            self._lengths[some],
            states,
            sensitivities,
        )
        return states - self._logged[some]

    def errors(self, matrix: Array) -> Array:
        """The mean square error of each learned state."""
        misses = self._misses(matrix, slice(None), np.empty((0, 0, 0, 0)))
        return self._least + np.tensordot(self._weights, misses**2)

    def gauss_newton(self, matrix: Array) -> tuple[Array, Array]:
        """For half the sum of the logs of `errors`, over the n entries of A, row by row.

        Gives the curvature (n, n), and each window's part of the gradient (windows, n).
        """
        (count, ahead, learned), size = self._logged.shape, matrix.size
        scales = np.sqrt(self._weights[..., None] / self.errors(matrix))
        curvature, scores = np.zeros((size, size)), np.zeros((count, size))
        batch = _BATCH // (ahead * learned * size) + 1
        for some in (slice(first, first + batch) for first in range(0, count, batch)):
            slopes = np.zeros((*scales[some].shape, size))
            misses = self._misses(matrix, some, slopes) * scales[some]
            slopes *= scales[some][..., None]
            curvature += slopes.reshape(-1, size).T @ slopes.reshape(-1, size)
            scores[some] = np.einsum("wsi,wsin->wn", misses, slopes)
        return curvature, scores


@compiled
def _simulate(
    kernel: Slopes,
    matrix: Array,
    order: Steps,
    first: Array,
    acting: Array,
    lengths: Steps,
    states: Array,
    sensitivities: Array,
) -> None:
    """The learned `states` (windows, steps, n_learned), and their forward sensitivities to A.

    `order` lists the learned states, then the known ones. `sensitivities` may have no entries.
    """
    (learned, n_phi), n_x, size = matrix.shape, len(order), sensitivities.shape[3]
    n_basis = n_phi + n_x - learned
    point, basis = np.empty(n_x + acting.shape[2]), np.empty(n_basis + len(kernel.rows))
    jacobian, pair = np.empty((n_x, n_x)), np.empty((2, n_x, size))
    for window in range(len(first)):
        for i in range(n_x):
            point[i] = first[window, i]
        pair.fill(0.0)
        for step in range(lengths[window]):
            for i in range(acting.shape[2]):
                point[n_x + i] = acting[window, step, i]
            call(kernel.address, 1, point, basis, basis)
            for i in range(n_x):
                value = 0.0 if i < learned else basis[n_phi + i - learned]
                for j in range(n_phi if i < learned else 0):
                    value += matrix[i, j] * basis[j]
                point[order[i]] = value if abs(value) < FARTHEST else FARTHEST
            for i in range(learned):
                states[window, step, i] = point[order[i]]
            if not size:
                continue
            jacobian.fill(0.0)
            for k in range(len(kernel.rows)):
                row, column, slope = kernel.rows[k], kernel.columns[k], basis[n_basis + k]
                if column < n_x and abs(slope) < np.inf:
                    if row >= n_phi:
                        jacobian[order[learned + row - n_phi], column] = slope
                    for i in range(learned if row < n_phi else 0):
                        jacobian[order[i], column] += matrix[i, row] * slope
            before, after = pair[step % 2], pair[1 - step % 2]
            after.fill(0.0)
            for i in range(n_x):
                for j in range(n_x):
                    slope = jacobian[i, j]
                    if slope != 0.0:
                        for entry in range(size):
                            after[i, entry] += slope * before[j, entry]
            for i in range(learned):
                row = order[i]
                for j in range(n_phi):
                    after[row, i * n_phi + j] += basis[j]
                for entry in range(size):
                    if not abs(after[row, entry]) < 1e30:
                        after[row, entry] = 0.0
                    sensitivities[window, step, i, entry] = after[row, entry]
