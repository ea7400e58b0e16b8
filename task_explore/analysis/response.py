"""Steady gains and lags: the model in the terms that people know their robots by."""

from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import DataSet
from task_explore.models.dynamics import Dynamics, draw, linearise
from task_explore.records import Array

SLOWEST = 0.99  # a state that keeps more of itself each step does not settle within a log
_DRAWS = 200


class Response(NamedTuple):
    """How a state settles after a small step of the input that moves it most."""

    state: str
    input: str
    gain: float  # the steady change of the state for each unit of the input
    gain_interval: tuple[float, float]  # 90%
    lag: float  # s: the mean time of the response, the delay included


def responses(data: DataSet, dynamics: Dynamics, shift: float) -> list[Response]:
    """With the slopes averaged over the log. A model that does not settle has none.

    `shift` (s) is the part of the delay that was taken out of the log before the fit.
    """
    task, (_, x, u, *_) = data.task, data.sample(dynamics.delay, 100)
    if not len(x):
        return []
    learned = task.learned_rows
    moving = [index for index, name in enumerate(task.states) if name not in task.passive_states]
    places = [moving.index(int(row)) for row in learned]

    def slopes(matrix: Array) -> tuple[Array, Array]:
        """I - F and G, where a small change moves as x_next = F x + G u."""
        jacobian = linearise(task, matrix, x, u).mean(axis=0)[moving]
        return np.eye(len(moving)) - jacobian[:, moving], jacobian[:, len(task.states) :]

    leak, driven = slopes(dynamics.matrix)
    if np.abs(1 - np.linalg.eigvals(leak)).max() > SLOWEST:
        return []
    gains = np.linalg.solve(leak, driven)
    gains, moments = gains[places], np.linalg.solve(leak, gains)[places]
    matrices = draw(dynamics, np.random.default_rng(0), _DRAWS)
    drawn = [np.linalg.lstsq(*slopes(matrix), rcond=None)[0][places] for matrix in matrices]
    low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
    centres = moments / np.where(gains == 0, np.inf, gains)
    effects = np.abs(gains) * u.std(axis=0) * (low * high > 0)
    effects[np.abs(centres) > 1e6] = 0.0  # the response dies away: its gain is rounding error
    return [
        Response(
            task.learned_states[row],
            task.inputs[column],
            float(gains[row, column]),
            (float(low[row, column]), float(high[row, column])),
            # An input held over a step acts, on average, half a step before the next state.
            float(shift + task.dt * (dynamics.delay + centres[row, column] - 0.5)),
        )
        for row, column in enumerate(effects.argmax(axis=1))
        if effects[row, column] > 0
    ]
