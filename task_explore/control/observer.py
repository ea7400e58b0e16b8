"""An adaptive extended Kalman filter on a lifted state.

A short memory takes rates as plain differences, and a firm policy then chatters on sensor noise.
That noise shows itself: it makes each one-step residual of the model undo the last. Its variance
is estimated from their correlation (Mehra, 1970), so with white residuals nothing is filtered.
"""

import numpy as np

from task_explore.control.trajectories import Optimiser
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

_FORGETTING = 0.05  # a step, of the correlation
_MOST_SHARE = 0.8  # of a residual's variance that is put down to the sensor
_SURPRISE = 6.0  # standard deviations: beyond them the measurement is taken as it is


class Observer:
    """For `count` robots. One whose past is not the last state that it gave starts afresh."""

    def __init__(self, task: Task, dynamics: Dynamics, count: int) -> None:
        self._task, n, n_x = task, len(task.measured), len(task.states)
        self._model = Optimiser(task, dynamics.matrix, 2 * count - 1)
        self._variance = np.diag(dynamics.noise)[:n] + 1e-300
        self._turn = 2 * np.pi * np.isin(task.states, task.angles)
        # Where each measured state is now, and at each earlier step.
        earlier = n + (n + len(task.inputs)) * np.arange(task.memory)
        self._lags = np.arange(n)[:, None] + np.append(0, earlier)
        self._last, self._change = np.full((count, n_x), np.nan), np.zeros((count, n_x))
        self._covariance = np.zeros((count, n_x, n_x))
        self._residual, self._correlation = np.zeros((2, count, n))

    def __call__(self, states: Array) -> Array:
        """The estimates for these lifted states (count, n_x)."""
        n, count = len(self._variance), len(states)
        acting = np.tile(states[:, 2 * n : 2 * n + len(self._task.inputs)], (2, 1))
        points = np.hstack([np.vstack([self._last, self._last + self._change]), acting])
        following, slopes = self._model.stepped(points)
        plain, miss = self._wrapped(states - following.reshape(2, count, -1))
        slopes, deviation = slopes[count:], np.sqrt(self._variance)
        moved = self._wrapped(states - np.roll(self._last, n, axis=1))[:, n : 2 * n]
        sound = (np.abs(miss[:, :n]) < _SURPRISE * deviation) & (np.abs(moved) < deviation / 1e3)
        sound = sound.all(axis=1, keepdims=True)

        residual = np.where(sound, np.clip(plain[:, :n] / deviation, -3, 3), 0.0)
        self._correlation += _FORGETTING * (residual * self._residual - self._correlation)
        # Noise of variance 1 on a state gives its residuals this variance and covariance.
        weights = slopes[:, np.arange(n)[:, None], self._lags]
        gain = 1 + np.square(weights).sum(axis=2)
        undoing = weights[..., 0] - (weights[..., 1:] * weights[..., :-1]).sum(axis=2)
        share = np.clip(-self._correlation * gain / np.maximum(undoing, 0.1), 0, _MOST_SHARE)
        share *= undoing > 0.1

        covariance, diagonal = slopes @ self._covariance @ slopes.swapaxes(1, 2), np.arange(n)
        covariance[:, diagonal, diagonal] += (1 - share) * self._variance
        spread = covariance[:, :n, :n] + (share / gain * self._variance)[..., None] * np.eye(n)
        # A wild model's doubt can swamp the noise, and leave the spread singular.
        size = np.sqrt(np.abs(spread[:, diagonal, diagonal]) + 1e-300)[..., None]
        scaled = np.nan_to_num(spread / size / size.swapaxes(1, 2), posinf=0.0, neginf=0.0)
        kalman = (np.linalg.pinv(scaled, 1e-10, True) @ (covariance[:, :n] / size) / size).swapaxes(
            1, 2
        )
        sound &= np.isfinite(kalman).all(axis=(1, 2))[:, None]
        self._change = np.where(sound, (kalman @ miss[:, :n, None])[..., 0] - miss, 0.0)
        self._covariance = np.where(sound[..., None], covariance - kalman @ covariance[:, :n], 0.0)
        self._last, self._residual = states.copy(), residual
        return states + self._change

    def _wrapped(self, offsets: Array) -> Array:
        return offsets - self._turn * np.rint(offsets / (2 * np.pi))
