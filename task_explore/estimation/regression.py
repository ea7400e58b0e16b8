"""Recursive least squares in square-root information form."""

from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import Rows
from task_explore.estimation.linear import reduce_rows, span
from task_explore.records import Array
from task_explore.task.task import Task


class Information(NamedTuple):
    """Square-root information on each row `a` of A: `table[:, :-1] @ a = table[:, -1] + error`.

    The errors are `whitening' sum(instruments * residual)` over the transitions. They are taken to
    be independent, with the variance of that state's one-step residual.
    """

    table: Array  # (n_learned, rank, n_phi + 1)
    whitening: Array  # (n_learned or 1, n_instruments, rank)
    solution: Array  # (n_phi, n_x): one solution of the tables; zero for known states
    residual: Array  # (n_x, n_x): covariance of the one-step residuals
    freedom: int  # degrees of freedom behind `residual`


class LeastSquares:
    """The QR factor of [features, targets], which takes any number of rows in constant memory."""

    def __init__(self, task: Task) -> None:
        self.n_phi = n_phi = len(task.feature_names)
        self.learned = np.array([name not in task.known for name in task.states])
        self.count = 0
        self.factor = np.zeros((n_phi + len(task.states),) * 2)
        self.peaks = np.zeros(n_phi)  # the largest magnitude of each feature

    @property
    def features(self) -> Array:
        return self.factor[:, : self.n_phi]

    @property
    def targets(self) -> Array:
        return self.factor[:, self.n_phi :]

    def instruments(self, rows: Rows) -> Array:
        """Columns with which the residuals are uncorrelated."""
        return rows.features

    def add(self, rows: Rows) -> None:
        self.count += len(rows.steps)
        self.factor = reduce_rows(self.factor, rows.table)
        self.peaks = np.maximum(self.peaks, np.abs(rows.features).max(axis=0, initial=0.0))

    def information(self) -> Information:
        basis, whitening = span(self.features)
        projected = basis.T @ self.factor
        solution = whitening @ projected[:, self.n_phi :] * self.learned
        return self._complete(self._tables(projected), whitening[None], solution)

    def _tables(self, projected: Array) -> Array:
        """Equations in [features, targets] as one table for each learned state."""
        tables = np.empty((np.count_nonzero(self.learned), len(projected), self.n_phi + 1))
        tables[..., :-1] = projected[:, : self.n_phi]
        tables[..., -1] = projected[:, self.n_phi :].T[self.learned]
        return tables

    def _complete(self, table: Array, whitening: Array, solution: Array) -> Information:
        freedom = self.count - table.shape[1]
        counts = np.maximum(np.where(self.learned, freedom, self.count), 1)
        residuals = (self.targets - self.features @ solution) / np.sqrt(counts)
        return Information(table, whitening, solution, residuals.T @ residuals, freedom)
