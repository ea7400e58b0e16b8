"""Change detection: a bank of EWMA control charts on the model's one-step errors."""

from typing import NamedTuple

import numpy as np

from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

WINDOWS = np.array([8.0, 32.0, 128.0])  # steps, of the charts
SIGMAS = 6.0  # ten hours at 50 Hz hold some millions of chances for a false alarm
CLIP = 4.0  # of a step's noise, so that it takes four steps to raise an alarm
ROUGHNESS = 0.07  # of the predicted motion, by which any model may be off
CALIBRATION = 1000  # steps over which the errors' correlation is measured

_GAINS = 1 / WINDOWS[:, None, None]
_WHITE = _GAINS / (2 - _GAINS)  # the charts' variances under white noise
_BANDS = _WHITE[:-1] + _WHITE[1:] - 2 / (WINDOWS[:-1] + WINDOWS[1:] - 1)[:, None, None]


class Shift(NamedTuple):
    """What a chart has found."""

    row: int  # among the learned states
    window: float  # of the chart, in steps
    age: int  # steps since it is sure to have been there
    steady: bool  # a bias; otherwise the error goes with the inputs' effect


def error_variance(task: Task, dynamics: Dynamics) -> Array:
    """(n_learned,): of a one-step prediction from a measured state."""
    return (dynamics.noise.diagonal() + 2 * dynamics.sensor_noise)[task.learned_rows]


def typical_change(task: Task, dynamics: Dynamics) -> Array:
    """(n_learned,): the root mean square of a step's change in the model's data."""
    terms = dynamics.matrix - task.identity
    squares = np.einsum("ij,jk,ik->i", terms, dynamics.gram, terms) / max(dynamics.transitions, 1)
    return np.sqrt(np.maximum(squares, 0.0))


class ChangeDetector:
    """One set of charts finds a bias, and one an error that follows the inputs' effect.

    An error counts only beyond what a sound model may have: a share of the motion, the
    posterior's doubt, and the part of its own noise that is not white, such as friction. It is
    measured in the present noise, so a sensor that grows noisier raises no alarm.
    """

    def __init__(self, task: Task, dynamics: Dynamics) -> None:
        self._floor = 0.01 * typical_change(task, dynamics) + 1e-100
        self._variance, self._covariance = error_variance(task, dynamics), dynamics.covariance
        n = len(self._variance)
        self._jitter, self._white = self._variance.copy(), self._variance.copy()
        self._motion, self._effect, self._usual, self._before = np.zeros((4, n))
        self._signs = np.ones((2, n))
        self._charts = np.zeros((len(WINDOWS), 2, n))
        self._ages = np.zeros(self._charts.shape, dtype=int)
        self._bands, self._steps = np.ones((len(WINDOWS) - 1, 2, n)), 0
        self._doubt = np.zeros(n)

    @property
    def noise(self) -> Array:
        """(n_learned,): the standard deviation of a step's error just now."""
        return np.sqrt(np.maximum(self._variance, self._jitter)) + 0.1 * self._floor

    def update(self, error: Array, motion: Array, effect: Array, features: Array) -> Shift | None:
        """Take in a step: its error, its predicted change, and the inputs' part in that."""
        jitter, self._before = np.square(error - self._before) / 2, error
        self._jitter += (jitter - self._jitter) / 10
        self._white += (np.minimum(jitter, 9 * self._variance) - self._white) / 100
        self._motion = np.maximum(0.8 * self._motion, np.abs(motion))
        if self._steps % 4 == 0:
            self._doubt = np.maximum(self._covariance @ features @ features, 0.0)
        systematic = np.maximum(self._variance - 1.5 * self._white, 0.0)
        allowed = np.square(ROUGHNESS * self._motion) + 4 * self._doubt + 9 * systematic
        allowed = np.sqrt(allowed + self._floor**2)
        excess = (error - np.minimum(np.maximum(error, -allowed), allowed)) / self.noise
        excess = np.minimum(np.maximum(excess, -CLIP), CLIP)
        self._charts += _GAINS * (self._signs * excess - self._charts)
        # The effect of earlier steps is an instrument: this step's shares the sensors' noise.
        self._effect += (effect - self._effect) / 2
        self._usual += (effect - self._usual) / 64
        self._signs[1] = np.sign(self._effect - self._usual)

        # Differences of the charts measure the errors' correlation, and are blind to a bias.
        self._steps += 1
        bands = np.minimum(np.square(self._charts[:-1] - self._charts[1:]) / _BANDS, 9.0)
        self._bands += (bands - self._bands) / min(self._steps + 100, CALIBRATION)
        spread = np.sqrt(_WHITE * np.maximum(self._bands.max(axis=0), 1.0))
        scores = np.abs(self._charts) / (SIGMAS * spread)
        self._ages = (self._ages + 1) * (scores > 0.5)
        if scores.max() <= 1:
            return None
        window, kind, row = found = np.unravel_index(scores.argmax(), scores.shape)
        shift = Shift(int(row), WINDOWS[window], int(self._ages[found]), not kind)
        self._charts.fill(0.0)
        return shift
