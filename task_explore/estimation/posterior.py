"""From square-root information to an estimate of A, also where the data say nothing."""

from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import Mask
from task_explore.records import Array

# Both in the units of `solve`, in which 1 lets a typical feature value produce the whole state.
UNDETERMINED = 3.0  # a direction with a larger standard error is not estimated
IGNORANCE = 30.0  # the standard error reported where there is no evidence at all
SIGNIFICANT = 5.0  # standard errors from the centre at which a direction is estimated regardless


class Posterior(NamedTuple):
    mean: Array  # (n_learned, n_phi)
    covariance: Array  # (n_learned, n_phi, n_phi)
    determined: Mask  # (n_learned, n_phi)
    margin: Array | None = None  # the part of `covariance` that is only caution

    def scores(self, centre: Array) -> tuple[Array, Array]:
        """Each entry's distance from `centre` in standard errors, and those errors (1 if fixed)."""
        errors = np.sqrt(self.covariance.diagonal(axis1=1, axis2=2))
        errors[errors == 0] = 1.0
        return (self.mean - centre) / errors, errors


def misfit(table: Array, matrix: Array) -> Array:
    """What `matrix` leaves of the targets of an information table: (n_learned, m)."""
    return table[..., -1] - np.einsum("imj,ij->im", table[..., :-1], matrix)


def solve(table: Array, centre: Array, units: Array) -> Posterior:
    """Truncated SVD of equations with unit errors; undetermined directions stay at `centre`.

    `units` (n_learned, n_phi) is each state's size over each feature's. Zero fixes an entry.
    """
    rows, equations, width = table.shape
    if equations < width - 1:
        table = np.concatenate([table, np.zeros((rows, width - 1 - equations, width))], axis=1)
    left, strength, right = np.linalg.svd(table[..., :-1] * units[:, None], full_matrices=False)
    scores = np.einsum("imk,im->ik", left, misfit(table, centre))
    above_rounding = strength > 1e-14 * strength[:, :1]
    estimated = above_rounding & ((strength > 1 / UNDETERMINED) | (np.abs(scores) > SIGNIFICANT))
    least = np.where(estimated, 0.0, 1 / IGNORANCE)
    spread = right / np.maximum(strength * above_rounding, least)[..., None]
    root = spread * units[:, None]
    return Posterior(
        mean=centre + np.einsum("ik,ikj->ij", scores * estimated, root),
        covariance=root.swapaxes(1, 2) @ root,
        determined=np.einsum("ik,ikj->ij", 1.0 - estimated, spread**2) < 0.1,
    )
