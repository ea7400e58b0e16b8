"""The multi-step prediction-error method: A fitted to the error many steps ahead.

On a real robot the features are never the whole truth. A one-step fit then spends its freedom on
whatever changes fastest, noise included, and can predict worse than holding the last value.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize

from task_explore.estimation.data import DataSet, Mask, spread
from task_explore.estimation.linear import or_else
from task_explore.estimation.windows import Windows
from task_explore.models.dynamics import Dynamics, covariance_root, linearise
from task_explore.records import Array

AHEAD = 20  # steps
MOST_UNKNOWNS = 400  # the cost grows with their square
PRIOR_WEIGHT = 1e-4  # of the one-step fit: an entry may go 100 of its standard errors
_MOST_WORK = 3e7  # multiplications for each step ahead


def windows(data: DataSet, usable: Mask, delay: int, smooth: bool) -> Windows:
    """As many stretches of `AHEAD` steps as time allows."""
    task = data.task
    affordable = np.clip(_MOST_WORK // (len(task.states) * task.identity.size**2), 200, 1500)
    starts = spread(np.flatnonzero(usable), int(affordable))
    return Windows(data, usable, delay, starts, AHEAD, smooth)


def rings(data: DataSet, dynamics: Dynamics) -> bool:
    """Whether some motion of the model flips its sign at each step, which a mechanism's cannot."""
    _, x, u, *_ = data.sample(dynamics.delay, 100)
    slopes = linearise(data.task, dynamics.matrix, x, u)[..., : x.shape[1]]
    return bool(len(x) and np.linalg.eigvals(slopes.mean(axis=0)).real.min() < -0.1)


def refined(data: DataSet, one_step: Dynamics, smooth: bool) -> Dynamics:
    """The model that predicts best up to `AHEAD` steps ahead, starting from the one-step fit."""
    task, usable = data.task, data.whole(one_step.delay)
    if not usable.any():
        return one_step
    weight = PRIOR_WEIGHT / max(usable.sum() / AHEAD, 1.0)
    problem = _Problem(windows(data, usable, one_step.delay, smooth), one_step, weight)
    # An unstable start is far from every minimum; standing still never is.
    still = np.where(np.isnan(task.known_matrix), task.identity, task.known_matrix)
    starts = [replace(one_step, matrix=still), *[one_step] * (not smooth)]
    return problem.minimised(min(starts, key=problem.loss))


def _root(dynamics: Dynamics) -> Array:
    """R such that the entries of A vary as R z for a standard normal z. Known ones do not."""
    return block_diag(*covariance_root(dynamics.covariance))


class _Problem:
    """The windows' errors, and a weak prior in units of the one-step fit's uncertainty."""

    def __init__(self, windows: Windows, one_step: Dynamics, weight: float) -> None:
        self._windows, self._centre, self._weight = windows, one_step.matrix, weight
        self._root = _root(one_step)
        sizes = or_else(np.linalg.norm(self._root, axis=1))
        self._inverse = np.linalg.pinv(self._root / sizes[:, None], rcond=1e-9) / sizes

    def loss(self, dynamics: Dynamics) -> float:
        offset = self._inverse @ (dynamics.matrix - self._centre).ravel()
        return (
            np.log(self._windows.errors(dynamics.matrix)).sum() + self._weight * offset @ offset
        ) / 2

    def minimised(self, start: Dynamics) -> Dynamics:
        """By Gauss-Newton with Powell's dogleg, each unknown scaled by its first curvature."""
        moves = self._root.reshape(*start.matrix.shape, -1)

        def model(z: Array) -> Dynamics:
            return replace(start, matrix=start.matrix + moves @ z)

        @lru_cache(maxsize=1)
        def derivatives(*z: float) -> tuple[Array, Array]:
            dynamics = model(np.array(z))
            curvature, scores = self._windows.gauss_newton(dynamics.matrix)
            offset = self._inverse @ (dynamics.matrix - self._centre).ravel()
            return (
                scores.sum(axis=0) @ self._root + self._weight * offset,
                self._root.T @ curvature @ self._root + self._weight * np.eye(len(z)),
            )

        origin = np.zeros(len(self._root))
        scale = np.maximum(np.diag(derivatives(*origin)[1]), self._weight) ** -0.5
        damping = 1e-7 * np.eye(len(origin))  # or rounding could leave the curvature indefinite
        tolerance = 0.005 * np.sqrt(len(start.matrix))
        found = minimize(
            lambda y: self.loss(model(scale * y)),
            origin,
            method="dogleg",
            jac=lambda y: scale * derivatives(*scale * y)[0],
            hess=lambda y: np.outer(scale, scale) * derivatives(*scale * y)[1] + damping,
            options={"maxiter": 15, "gtol": tolerance, "initial_trust_radius": 4.0},
        )
        return model(scale * found.x)


def with_sandwich_covariance(data: DataSet, dynamics: Dynamics, smooth: bool) -> Dynamics:
    """A refined fit's covariance: that for independent errors, plus a clustered sandwich."""
    usable = data.whole(dynamics.delay)
    if not usable.any():
        return dynamics
    curvature, scores = windows(data, usable, dynamics.delay, smooth).gauss_newton(dynamics.matrix)
    count, root = len(scores), _root(dynamics)
    stretches = np.clip(count // (3 * AHEAD), 4, 30)
    firsts = np.unique(np.linspace(0, count, stretches, endpoint=False).astype(int))
    scores = np.add.reduceat(scores - scores.mean(axis=0), firsts) @ root
    information = count * root.T @ curvature @ root
    if not np.isfinite(information).all():
        return dynamics
    values, vectors = np.linalg.eigh(information)
    values, directions = np.maximum(values, 0.0), root @ vectors
    moves = (directions / (values + PRIOR_WEIGHT)) @ (count * scores @ vectors).T
    moves *= np.sqrt(len(firsts) / max(len(firsts) - 3, 1))
    parts = np.hstack([directions / np.sqrt(values + 1), moves]).reshape(*dynamics.matrix.shape, -1)
    return replace(dynamics, covariance=parts @ parts.swapaxes(1, 2), margin=None)
