"""Small dense matrices in compiled code, where a call into LAPACK would cost more than the work."""

import numpy as np

from task_explore.records import Array
from task_explore.task.kernels import compiled


@compiled
def copy_rows(source: Array, out: Array) -> None:
    """`out[:] = source` for matrices, which as a slice takes Numba seconds to compile."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            out[i, j] = source[i, j]


@compiled
def convexify(matrix: Array, factor: Array) -> None:
    """Make a symmetric matrix positive semidefinite, whatever its units; one that is stays as is.

    Falling curvature is turned round, and a modified Cholesky factorisation (Gill and Murray)
    raises the diagonal as far as is then needed. `factor` is scratch.
    """
    n, coupled = len(matrix), False
    for i in range(n):
        matrix[i, i] = abs(matrix[i, i])
        for j in range(i):
            if matrix[i, j] != 0.0:
                most, coupled = np.sqrt(matrix[i, i] * matrix[j, j]), True
                matrix[i, j] = matrix[j, i] = min(max(matrix[i, j], -most), most)
    for j in range(n if coupled else 0):
        pivot = 1e-12 * matrix[j, j] + 1e-300
        for i in range(j, n):
            rest = matrix[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = rest
            pivot = max(pivot, abs(rest) if i == j else rest * rest / (matrix[i, i] + 1e-300))
        matrix[j, j] += pivot - factor[j, j]
        for i in range(j, n):
            factor[i, j] /= np.sqrt(pivot)


@compiled
def eliminate(system: Array, held: Array) -> bool:
    """Solve [H, B] in place for H^-1 B, by Gauss-Jordan; false unless H is positive definite.

    An unknown that is `held` (not zero) has the value that its row of B states.
    """
    n, width = system.shape
    for j in range(n):
        if held[j]:
            for k in range(n):
                system[j, k] = 1.0 if k == j else 0.0
    for j in range(n):
        if not system[j, j] > 0:
            return False
        inverse = 1 / system[j, j]
        for k in range(width):
            system[j, k] *= inverse
        for i in range(n):
            share = system[i, j]
            if i != j and share != 0.0:
                for k in range(width):
                    system[i, k] -= share * system[j, k]
    return True
