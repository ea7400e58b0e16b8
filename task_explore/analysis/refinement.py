"""Fitting A to the error many steps ahead, and the uncertainty of that fit.

On a real robot the features are never the whole truth. A one-step fit then spends its freedom on
whatever changes fastest, noise included, and can predict worse than holding the last value.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from task_explore.analysis.commands import delays
from task_explore.analysis.steps import Rows, earlier, features, reach, rollout, spread, whole
from task_explore.estimation.linear import or_else
from task_explore.logs.cleaning import Mask
from task_explore.models.dynamics import Dynamics, covariance_root, predict
from task_explore.records import Array, Episode

if TYPE_CHECKING:
    from task_explore.task.task import Task

AHEAD = 20  # steps
MOST_UNKNOWNS = 400
# How far, in the one-step fit's standard errors, an entry may go before it is pulled back.
LEASH = 100.0
_MOST_WORK = 3e7  # multiplications for each step ahead


class _Normal(NamedTuple):
    """Gauss-Newton terms for the entries of A, row by row."""

    curvature: Array  # (n, n)
    scores: Array  # (windows, n): each window's part of the gradient


class Windows:
    """Stretches of a log that are predicted from their first state and their inputs alone.

    `smooth` takes from those states any noise that flips at each step, which a model would
    otherwise ring in order to predict.
    """

    def __init__(self, task: Task, steps: Episode, usable: Mask, most: int, smooth: bool) -> None:
        self.task, self.steps = task, steps
        lengths = reach(usable)
        self.starts = spread(np.flatnonzero(usable), most)
        self._rows = task.learned_rows
        self._first = steps.states[self.starts]
        around = earlier(steps.states, self.starts, 1) + steps.next_states[self.starts]
        follows = usable[self.starts - 1] & (self.starts > 0) & smooth
        self._first[follows] = (self._first / 2 + around / 4)[follows]
        # Later steps count more: the first ones mostly repeat the noise of the starting state.
        weights = np.arange(1.0, AHEAD + 1)[:, None] * (
            np.arange(AHEAD)[:, None] < lengths[self.starts]
        )
        self._weights = weights / max(weights.sum(), 1.0)
        self._least = (
            1e-24 * np.mean(steps.states[self.starts][:, self._rows] ** 2, axis=0) + 1e-300
        )

    def errors(self, dynamics: Dynamics) -> Array:
        """The mean square error of each learned state."""
        total = self._least.copy()
        path = rollout(self.task, dynamics, self.steps, self.starts, AHEAD, self._first)
        for weights, (rows, _, _, following) in zip(self._weights, path, strict=True):
            total += weights @ self._misses(rows, following) ** 2
        return total

    def normal(self, dynamics: Dynamics, errors: Array) -> _Normal:
        """For half the sum of the logs of `errors`, by carrying each state's sensitivity along."""
        task, (n_learned, n_phi) = self.task, dynamics.matrix.shape
        size = n_learned * n_phi
        sensitivity = np.zeros((len(self.starts), len(task.states), size))
        curvature, scores = np.zeros((size, size)), np.zeros((len(self.starts), size))
        path = rollout(task, dynamics, self.steps, self.starts, AHEAD, self._first)
        for weights, (rows, state, acting, following) in zip(self._weights, path, strict=True):
            sensitivity = jacobians(task, dynamics, state, acting)[0] @ sensitivity
            values = features(task, state, acting)
            for index, row in enumerate(self._rows):
                sensitivity[:, row, index * n_phi : (index + 1) * n_phi] += values
            np.clip(sensitivity, -1e60, 1e60, out=sensitivity)
            scale = np.sqrt(weights[:, None] / errors)
            weighted = sensitivity[:, self._rows] * scale[..., None]
            curvature += weighted.reshape(-1, size).T @ weighted.reshape(-1, size)
            scores += np.einsum("wij,wi->wj", weighted, self._misses(rows, following) * scale)
        return _Normal(curvature, scores)

    def _misses(self, rows: Rows, following: Array) -> Array:
        return np.nan_to_num(following - self.steps.next_states[rows])[:, self._rows]


def jacobians(
    task: Task, dynamics: Dynamics, x: Array, u: Array, inputs: bool = False
) -> tuple[Array, Array]:
    """The next state's slopes in x (..., n_x, n_x) and, if asked, in u (..., n_x, n_u)."""
    n_x = x.shape[-1]
    point = np.concatenate([x, u], axis=-1)[..., None, :]
    step = 1e-7 * (1 + np.abs(point))
    moves = np.eye(point.shape[-1] + 1, point.shape[-1], k=-1)[: None if inputs else n_x + 1]
    moved = point + step * moves
    with np.errstate(all="ignore"):
        following = predict(task, dynamics, moved[..., :n_x], moved[..., n_x:])
        slopes = (following[..., 1:, :] - following[..., :1, :]).swapaxes(-1, -2)
        slopes = np.nan_to_num(slopes / step[..., : len(moves) - 1], posinf=0.0, neginf=0.0)
    return slopes[..., :n_x], slopes[..., n_x:]


def rings(task: Task, dynamics: Dynamics, steps: Episode) -> bool:
    """Whether some motion of the model flips its sign at each step, which a mechanism's cannot."""
    rows = spread(np.flatnonzero(whole(steps, dynamics.delay)), 100)
    acting = earlier(steps.inputs, rows, dynamics.delay)
    slopes = jacobians(task, dynamics, steps.states[rows], acting)[0]
    return bool(len(rows) and np.linalg.eigvals(slopes.mean(axis=0)).real.min() < -0.1)


def can_refine(task: Task) -> bool:
    """Whether the task is small enough for the cost, which grows with the square of its size."""
    return task.identity.size <= MOST_UNKNOWNS


def training_windows(task: Task, steps: Episode, delay: int, smooth: bool) -> Windows:
    """As many as time allows, all of which can be predicted at delays near `delay`."""
    usable = whole(steps, delay)
    for other in _neighbours(task, delay):
        both = usable & whole(steps, other)
        usable = both if 2 * both.sum() >= usable.sum() else usable
    most = _MOST_WORK / (len(task.states) * task.identity.size**2)
    return Windows(task, steps, usable, int(np.clip(most, 200, 1500)), smooth)


def refined(task: Task, dynamics: Dynamics, steps: Episode, smooth: bool) -> Dynamics:
    """`dynamics` with the matrix and the delay that predict best up to `AHEAD` steps ahead."""
    windows = training_windows(task, steps, dynamics.delay, smooth)
    if not len(windows.starts):
        return dynamics
    evidence = max(whole(steps, dynamics.delay).sum() / AHEAD, 1.0)
    search = _Search(windows, dynamics, 1 / (evidence * LEASH**2))
    # An unstable start is far from every minimum; standing still never is.
    still = np.where(np.isnan(task.known_matrix), task.identity, task.known_matrix)
    starts = [replace(dynamics, matrix=still), *[dynamics] * (not smooth)]
    best = search.descend(min(starts, key=search.loss))
    for way in (-1, 1):
        while best[1].delay + way in _neighbours(task, dynamics.delay):
            trial = search.descend(replace(best[1], delay=best[1].delay + way), iterations=2)
            if trial[0] >= best[0]:
                break
            best = search.descend(trial[1])
    return best[1]


def _neighbours(task: Task, delay: int) -> list[int]:
    return [other for other in delays(task) if abs(other - delay) <= 4]


def _root(dynamics: Dynamics) -> Array:
    """R such that the entries of A vary as R z for a standard normal z. Known ones do not."""
    return block_diag(*covariance_root(dynamics.covariance))


class _Search:
    """Levenberg-Marquardt, in units of the one-step fit's uncertainty."""

    def __init__(self, windows: Windows, anchor: Dynamics, pull: float) -> None:
        self._windows, self._anchor, self._pull = windows, anchor, pull
        self._root = _root(anchor)
        sizes = or_else(np.linalg.norm(self._root, axis=1))
        self._inverse = np.linalg.pinv(self._root / sizes[:, None], rcond=1e-9) / sizes

    def _offset(self, dynamics: Dynamics) -> Array:
        return self._inverse @ (dynamics.matrix - self._anchor.matrix).ravel()

    def loss(self, dynamics: Dynamics) -> float:
        offset = self._offset(dynamics)
        return float(np.log(self._windows.errors(dynamics)).sum() + self._pull * offset @ offset)

    def descend(self, dynamics: Dynamics, iterations: int = 12) -> tuple[float, Dynamics]:
        loss, damping = self.loss(dynamics), 1e-4
        for _ in range(iterations):
            normal = self._windows.normal(dynamics, self._windows.errors(dynamics))
            curvature = self._root.T @ normal.curvature @ self._root
            gradient = self._root.T @ normal.scores.sum(axis=0) + self._pull * self._offset(
                dynamics
            )
            if not np.isfinite(curvature).all():
                break
            before = loss
            while loss == before and damping < 1e4:
                ridge = np.diag(self._pull + damping * np.diag(curvature))
                change = self._root @ np.linalg.solve(curvature + ridge, -gradient)
                trial = replace(
                    dynamics, matrix=dynamics.matrix + change.reshape(dynamics.matrix.shape)
                )
                if (trial_loss := self.loss(trial)) < loss:
                    loss, dynamics, damping = trial_loss, trial, damping / 10
                else:
                    damping *= 10
            if before - loss < 1e-3 * len(dynamics.matrix):
                break
        return loss, dynamics


def widened(task: Task, dynamics: Dynamics, steps: Episode, smooth: bool) -> Dynamics:
    """With the covariance of a refined fit.

    That for independent errors is joined by the scatter of the fit between stretches of the log
    (a clustered sandwich estimate).
    """
    windows = training_windows(task, steps, dynamics.delay, smooth)
    count, root = len(windows.starts), _root(dynamics)
    if not count:
        return dynamics
    normal = windows.normal(dynamics, windows.errors(dynamics))
    stretches = np.clip(count // (3 * AHEAD), 4, 30)
    firsts = np.unique(np.linspace(0, count, stretches, endpoint=False).astype(int))
    scores = np.add.reduceat(normal.scores - normal.scores.mean(axis=0), firsts) @ root
    information = count * root.T @ normal.curvature @ root
    if not np.isfinite(information).all():
        return dynamics
    values, vectors = np.linalg.eigh(information)
    values, directions = np.maximum(values, 0.0), root @ vectors
    moves = (directions / (values + LEASH**-2)) @ (count * scores @ vectors).T
    moves *= np.sqrt(len(firsts) / max(len(firsts) - 3, 1))
    parts = np.hstack([directions / np.sqrt(values + 1), moves]).reshape(*dynamics.matrix.shape, -1)
    return replace(dynamics, covariance=parts @ parts.swapaxes(1, 2))
