"""Block-jackknife sandwich covariance, valid when the residuals are correlated in time."""

from collections.abc import Iterable

import numpy as np

from task_explore.estimation.data import Mask, Rows
from task_explore.estimation.linear import reduce_rows, span
from task_explore.estimation.regression import LeastSquares
from task_explore.records import Array


def block_scores(sums: LeastSquares, chunks: Iterable[Rows], size: int) -> Array:
    """(n_learned, k, n_instruments): a factor of the scatter of `sum(instruments * residual)`.

    It is measured over blocks of `size` rows, so it holds for any correlation shorter than that
    and for noise of changing strength. A fit hides a block's own error; the residuals are
    therefore those of a fit without that block. The chunks are those that were summed, since an
    instrument has a memory that starts anew in each.
    """
    solution = sums.information().solution
    whitening = span(sums.features).whitening
    scores = []
    for rows in chunks:
        misses = (rows.targets - rows.features @ solution)[:, sums.learned]
        parts = misses, rows.features @ whitening, sums.instruments(rows)
        for start in range(0, len(misses) or 1, size):
            residuals, basis, instruments = (part[start : start + size] for part in parts)
            # The margin above 1 bounds the correction where one block alone excites a direction.
            others = 1.05 * np.eye(basis.shape[1]) - basis.T @ basis
            residuals += basis @ np.linalg.solve(others, basis.T @ residuals)
            scores.append(residuals.T @ instruments)
    by_state = np.stack(scores, axis=1) / np.sqrt(max(sums.count, 1))
    if by_state.shape[1] <= by_state.shape[2]:
        return by_state
    return np.stack([reduce_rows(table) for table in by_state])


def widen(table: Array, samples: list[Array], free: Mask) -> Array:
    """The same solution, with errors no smaller than any sample (n_learned, k, m) of them shows."""
    # Known entries leave spare equations, and weighting those would move the solution.
    scaling = np.zeros((len(table), table.shape[1], table.shape[1]))
    for row, (equations, unknown) in enumerate(zip(table[..., :-1], free, strict=True)):
        needed = span(equations * unknown).basis.T
        scaling[row, : len(needed)] = needed
    for errors in samples:
        scaled = errors @ scaling.swapaxes(1, 2)
        _, sizes, directions = np.linalg.svd(scaled, full_matrices=False)
        loss = 1 - 1 / np.maximum(sizes, 1.0)
        scaling = scaling - directions.swapaxes(1, 2) @ (loss[..., None] * (directions @ scaling))
    return scaling @ table
