"""Linear algebra on tall tables that are kept as small triangular factors."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf

from task_explore.records import Array

# With columns of unit length, a singular value below this is rounding error.
RANK_TOLERANCE = 1e-12
# The least noise assumed, relative to a state's size.
ROUNDING = 1e-10
# Smaller magnitudes count as zero: their reciprocal squares would overflow a covariance.
SMALLEST_VALUE = 1e-40


def reduce_rows(*tables: Array) -> Array:
    """A square R with R'R equal to the sum of the tables' T'T. Least squares needs no more."""
    width = tables[0].shape[1]
    packed = dgeqrf(np.concatenate([np.zeros((width, width)), *tables]))[0]
    # Reflecting onto the leading zero rows leaves nothing below their diagonal.
    return packed[:width].copy()


def column_norms(table: Array) -> Array:
    return np.sqrt(np.einsum("...ij,...ij->...j", table, table))


def or_else(sizes: Array, default: Array | float = 1.0) -> Array:
    """`sizes`, with `default` in place of those too small to divide by."""
    return np.where(sizes > SMALLEST_VALUE, sizes, default)


class Span(NamedTuple):
    """The space that a table's columns span, whatever their units."""

    basis: Array  # (rows, rank), orthonormal
    whitening: Array  # (columns, rank): table @ whitening = basis


def span(table: Array, sizes: Array | None = None) -> Span:
    """`sizes` are the columns' lengths before any subtraction that may have left only rounding."""
    sizes = or_else(column_norms(table) if sizes is None else sizes, np.inf)
    left, values, right = np.linalg.svd(table / sizes, full_matrices=False)
    rank = np.count_nonzero(values > RANK_TOLERANCE)
    return Span(left[:, :rank], right[:rank].T / values[:rank] / sizes[:, None])


def unexplained(values: Array, by: Array) -> Array:
    """What is left of `values` after least squares on the columns of `by` and a constant."""
    basis = span(np.column_stack([by, np.ones(len(by))])).basis
    return values - basis @ (basis.T @ values)
