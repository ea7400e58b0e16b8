"""Control authority: how much of each input the robot has been seen to deliver."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import huber

from task_explore.models.dynamics import Dynamics, predict
from task_explore.models.memory import lagged
from task_explore.records import Array, Episode, is_number
from task_explore.task.task import Task

_EXTREMES = 64  # steps that judge each side of each input: those that asked for most
_LEVELS = np.linspace(0, 1, 21)[:, None]  # of the way from the usual input to the largest
_LAGS = 6  # steps beyond the delay, at which an effect is looked for
_OUTLIER = 6.0  # standard deviations: a sensor's glitch must not decide
_CHI_SQUARE = 1.0  # one standard deviation: the sampled models cover the doubt in its gain


@np.errstate(all="ignore")
def input_reach(task: Task, dynamics: Dynamics, episodes: Sequence[Episode]) -> Array | None:
    """(2, 2, n_u): the lowest and highest inputs that were sent, then those that were delivered.

    An actuator may saturate before its stated limit. Delivered is the earliest saturation that
    the data cannot rule out, by a likelihood-ratio test of the model with its input clipped.
    None without data, or without state limits, where nothing counts on it.
    """
    if not (episodes and task.has_state_limits):
        return None
    states, inputs, following = (np.concatenate(part) for part in zip(*episodes, strict=True))
    acting = lagged(inputs, dynamics.delay)
    whole = is_number(np.hstack([states, acting, following])).all(axis=1)
    if not whole.any():
        return None
    x, u, following = states[whole], acting[whole], following[whole]
    variance = dynamics.noise.diagonal() + 2 * dynamics.sensor_noise + 1e-300
    reach, point = np.tile(np.median(u, axis=0), (2, 2, 1)), np.hstack([x, u])

    def predicted(points: Array) -> Array:
        return predict(task, dynamics, *np.split(points, [len(task.states)], axis=-1))

    for i, trim in enumerate(task.trim_input):
        own = np.isin(np.arange(point.shape[1]), task.input_columns(i))  # with memory, several
        if task.memory:
            acts = _has_effect(task, dynamics, own)
        else:
            without = predicted(np.where(own, trim, point))
            effect = predicted(point) - without
            row = np.argmax(np.square(effect).sum(axis=0) / variance)
            # Where the effect depends on the state, as a steering angle's does, keep that part.
            slope = np.nan_to_num(effect[:, row] / (u[:, i] - trim), posinf=0.0, neginf=0.0)
            lags = range(min(dynamics.delay + _LAGS, len(x) // 4) + 1)
            pushes = [
                slope * np.nan_to_num(lagged(inputs[:, i], lag)[whole] - trim) for lag in lags
            ]
            response = (following - without)[:, row]
            sound = np.square(response - effect[:, row]) < _OUTLIER**2 * variance[row]
            acts = _sign_holds(np.transpose(pushes)[sound], x[sound], response[sound])
        for side, sign in enumerate((-1, 1)):
            asked = np.maximum(sign * (point - reach[0, side, i]), 0.0) * own
            rows = np.argsort(asked.max(axis=1))[-_EXTREMES:]
            levels = _LEVELS * asked.max()
            clipped = point[rows] - sign * np.maximum(asked[rows] - levels[..., None], 0.0)
            errors = (following[rows] - predicted(clipped)) / np.sqrt(variance)
            misfit = 2 * huber(_OUTLIER, errors[..., : len(task.measured)]).sum(axis=(1, 2))
            earliest = np.argmax(misfit <= misfit.min() + _CHI_SQUARE) if acts else 0
            reach[:, side, i] += sign * levels[[-1, earliest], 0]
        if acts:
            reach[..., i] = np.clip(
                reach[..., i], [-np.inf, trim], [trim, np.inf]
            )  # trim is inside
    return reach


def _has_effect(task: Task, dynamics: Dynamics, variables: NDArray[np.bool_]) -> bool:
    """Wald's test on the features of these variables. With memory, noise does not bias them."""
    among = task.feature_map.uses[:, variables].any(axis=1)
    weights, covariance = dynamics.matrix[:, among], dynamics.covariance[:, among][..., among]
    scale = np.sqrt(covariance.diagonal(axis1=1, axis2=2)) + 1e-300
    inverse = np.linalg.pinv(covariance / scale[..., None] / scale[:, None], hermitian=True)
    squares = np.einsum("ij,ijk,ik->i", weights / scale, inverse, weights / scale)
    needed = significance(dynamics.transitions - len(task.features)) + np.sqrt(among.sum())
    return bool(squares.max() > needed**2)


def _sign_holds(pushes: Array, states: Array, response: Array) -> bool:
    """Whether the strongest lag of an impulse response is significant, and has the model's sign.

    With noisy sensors and a delay that it has missed, a fit is often sure of the wrong sign.
    `pushes` (steps, lags) are the model's effects of the input sent so many steps before.
    """
    table = np.column_stack([pushes, states, np.ones(len(states))])
    freedom = len(table) - table.shape[1]
    if freedom < 2 or not (is_number(table).all() and is_number(response).all()):
        return False
    table /= np.linalg.norm(table, axis=0) + 1e-300
    inverse = np.linalg.pinv(table.T @ table, hermitian=True)
    weights = inverse @ (table.T @ response)
    variance = np.square(response - table @ weights).sum() / freedom
    scores = np.nan_to_num(weights / np.sqrt(variance * inverse.diagonal()))[: pushes.shape[1]]
    return bool(scores.max() > max(significance(freedom), -scores.min()))


def significance(freedom: int) -> float:
    """Standard errors that establish an effect: 3, and more on few degrees of freedom."""
    return 3 + 12 / max(freedom, 1)
