"""The residual monitor: whether the robot still moves as the model says."""

import numpy as np
from numpy.typing import NDArray

from task_explore.models.dynamics import Dynamics, predict
from task_explore.records import Array
from task_explore.task.task import Task

_MEMORY = 0.75  # of the running means, a step


class ResidualMonitor:
    """Running means of the model's one-step errors, for one robot or a batch (..., n_x)."""

    def __init__(self, task: Task, dynamics: Dynamics) -> None:
        self._task, self._dynamics = task, dynamics
        self._noise = np.sqrt(dynamics.noise.diagonal() + dynamics.sensor_noise)
        self._means = np.zeros((4, len(task.states)))  # error, change, and the size of each

    def observe(self, before: Array, acting: Array, x: Array) -> None:
        """Take in a real step. One with a lost state does not count."""
        with np.errstate(all="ignore"):
            step = np.array([x - predict(self._task, self._dynamics, before, acting), x - before])
        if np.isfinite(step).all():
            latest = np.moveaxis(np.concatenate([step, np.abs(step)]), 0, -2)
            self._means = _MEMORY * self._means + (1 - _MEMORY) * latest

    @property
    def disturbance(self) -> Array:
        """How much further the errors lean than noise explains."""
        errors = self._means[..., 0, :]
        return errors - np.minimum(np.maximum(errors, -self._noise), self._noise)

    @property
    def pace(self) -> Array:
        """The state's change in a step."""
        return self._means[..., 1, :]

    @property
    def refuted(self) -> NDArray[np.bool_]:
        """(...): whether the errors, beyond noise, exceed those of assuming no motion."""
        errors, changes = self._means[..., 2, :], self._means[..., 3, :]
        return np.asarray((errors - self._noise > changes).any(axis=-1))
