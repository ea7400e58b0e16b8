"""What estimation finds: `x_next = A phi(x, u) + w`, with the uncertainty of A."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from task_explore.records import Array
from task_explore.task.task import Task


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A fitted model. Every array and number is finite."""

    matrix: Array  # (n_learned, n_phi): A, one row for each learned state
    covariance: Array  # (n_learned, n_phi, n_phi) of each row; zero at known entries
    noise: Array  # (n_x, n_x): covariance of w, over all states
    gram: Array  # (n_phi, n_phi): sum of phi phi', a prior model's included; may be singular
    delay: int  # steps from sending an input to its acting
    transitions: int  # how many were fitted, a prior model's included
    sensor_noise: Array  # (n_x,): variance of each state's measurement error
    excited: NDArray[np.bool_]  # (n_phi,): whether the data tell this feature from the others
    margin: Array | None = None  # the part of `covariance` that is caution, not expected error


def next_state(task: Task, matrix: Array, x: Array, u: Array) -> Array:
    """The expected next state (..., n_x), where `u` (..., n_u) is the input that acts now.

    `matrix` is one A, or a stack (..., n_learned, n_phi) with one for each state of the batch.
    """
    basis, n_phi = task.basis(x, u), matrix.shape[-1]
    features = basis[..., :n_phi]
    learned = features @ matrix.T if matrix.ndim == 2 else (matrix @ features[..., None])[..., 0]
    following = np.empty((*learned.shape[:-1], len(task.states)))
    following[..., task.learned_rows] = learned
    following[..., task.known_rows] = basis[..., n_phi:]
    return following


def predict(task: Task, dynamics: Dynamics, x: Array, u: Array) -> Array:
    """`next_state` on the fitted model."""
    return next_state(task, dynamics.matrix, x, u)


def linearise(task: Task, matrix: Array, x: Array, u: Array) -> Array:
    """The Jacobian (..., n_x, n_x + n_u) of `next_state`. An undefined slope counts as 0."""
    slopes = np.nan_to_num(task.basis.jacobian(x, u), posinf=0.0, neginf=0.0)
    return task.basis_matrix(matrix) @ slopes


def with_delay(slopes: Array, delay: int) -> Array:
    """[A, B] over (x, the inputs under way, the input sent now), from that of x' = A x + B u.

    The oldest input comes first, and is the one that acts.
    """
    n_x, n_u = len(slopes), slopes.shape[1] - len(slopes)
    size = n_x + delay * n_u
    joint = np.eye(size, size + n_u, k=n_u)  # each waiting input moves up one place
    joint[:n_x] = np.pad(slopes, ((0, 0), (0, delay * n_u)))
    return joint


def covariance_root(covariance: Array) -> Array:
    """R with R R' = covariance (..., n, n), which may be singular or badly scaled."""
    deviation = np.sqrt(np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 0.0))
    scale = np.where(deviation > 0, deviation, 1.0)
    values, vectors = np.linalg.eigh(covariance / scale[..., :, None] / scale[..., None, :])
    # The symmetric root is unique, so draws do not hang on the signs of eigenvectors.
    root = (vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]) @ vectors.swapaxes(-1, -2)
    return deviation[..., :, None] * root


def draw(dynamics: Dynamics, rng: np.random.Generator, count: int) -> Array:
    """`count` plausible matrices (count, n_learned, n_phi), each row drawn independently."""
    normal = rng.standard_normal((count, *dynamics.matrix.shape))
    return dynamics.matrix + np.einsum("ijk,cik->cij", covariance_root(dynamics.covariance), normal)


def plausible_matrices(dynamics: Dynamics, rng: np.random.Generator, pairs: int) -> Array:
    """(2 pairs, n_learned, n_phi): draws of A, each followed by its opposite.

    Features that the data do not excite have no meaningful spread, and stay as they are.
    """
    errors = (draw(dynamics, rng, pairs) - dynamics.matrix) * dynamics.excited
    return dynamics.matrix + np.stack([errors, -errors], axis=1).reshape(-1, *errors.shape[1:])
