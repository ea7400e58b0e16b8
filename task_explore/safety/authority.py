"""Control authority: how much of each input the robot has been seen to deliver."""

from collections.abc import Sequence

import numpy as np

from task_explore.models.dynamics import Dynamics, predict
from task_explore.records import Array, Episode, is_number
from task_explore.task.task import Task

_EXTREMES = 64  # steps that judge each side of each input: those that asked for most
_LEVELS = np.linspace(0, 1, 21)[:, None]  # of the largest input sent
_CHI_SQUARE = 4.0  # two standard deviations


def input_reach(task: Task, dynamics: Dynamics, episodes: Sequence[Episode]) -> Array | None:
    """(2, 2, n_u): the lowest and highest inputs that were sent, then those that were delivered.

    An actuator may saturate before its stated limit. Delivered is the earliest saturation that
    the data cannot rule out, by a likelihood-ratio test of the model with its input clipped.
    None without data, or without state limits, where nothing counts on it.
    """
    if not (episodes and np.isfinite(task.state_bounds).any()):
        return None
    states, inputs, following = (np.concatenate(part) for part in zip(*episodes, strict=True))
    late = dynamics.delay
    table = states[late:], inputs[: max(len(inputs) - late, 0)], following[late:]
    whole = is_number(np.hstack(table)).all(axis=1)
    if not whole.any():
        return None
    x, u, following = (part[whole] for part in table)
    variance = dynamics.noise.diagonal() + 2 * dynamics.sensor_noise + 1e-300
    reach = np.tile(task.trim_input, (2, 2, 1))
    for i, trim in enumerate(task.trim_input):
        for side, sign in enumerate((-1, 1)):
            asked = np.maximum(sign * (u[:, i] - trim), 0.0)
            rows = np.argsort(asked)[-_EXTREMES:]
            levels = _LEVELS * asked.max()
            clipped = np.tile(u[rows], (len(levels), 1, 1))
            clipped[..., i] -= sign * np.maximum(asked[rows] - levels, 0.0)
            with np.errstate(all="ignore"):
                at = np.tile(x[rows], (len(levels), 1, 1))
                errors = following[rows] - predict(task, dynamics, at, clipped)
                misfit = (errors**2 / variance).sum(axis=(1, 2))
            earliest = np.argmax(misfit <= misfit.min() + _CHI_SQUARE)
            reach[:, side, i] += sign * levels[[-1, earliest], 0]
    return reach
