"""Residual correlation tests: whether what the model misses is mere noise, as it assumes."""

from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import DataSet
from task_explore.estimation.linear import column_norms, or_else, unexplained
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

LAGS = 20
NEGLIGIBLE = 0.1  # a correlation that no amount of data makes worth a mention


class Residuals(NamedTuple):
    """One-step residuals of one learned state."""

    state: str
    deviation: float
    share: float  # of the state's change in a step
    autocorrelation: list[float]  # at lags 1 to LAGS
    memory: float  # the largest of those, less lag 1 where sensor noise accounts for it
    suspect: str  # the term outside the features that they follow most closely
    correlation: float  # with that term
    threshold: float  # what chance alone stays below

    @property
    def is_noise(self) -> bool:
        return max(abs(self.memory), abs(self.correlation)) <= self.threshold


def residual_checks(data: DataSet, dynamics: Dynamics) -> list[Residuals]:
    """Correlations of the residuals with their own past, earlier inputs and missing terms."""
    task, learned = data.task, data.task.learned_rows
    rows, present, acting, values, targets = data.sample(dynamics.delay)
    misses = targets[:, learned] - values @ dynamics.matrix.T
    # What is left of a noise-free log is rounding, whose pattern means nothing.
    sizes = column_norms(misses)
    exact = sizes <= 1e-5 * column_norms(targets[:, learned])
    units = np.where(exact, 0.0, misses / or_else(sizes))
    padded = np.zeros((len(data.states) + LAGS, len(learned)))
    padded[rows] = units
    memory = np.array([(units * padded[rows + lag]).sum(axis=0) for lag in range(1, LAGS + 1)])

    noisy = bool(dynamics.sensor_noise.any())
    # Sensor noise is in both a state and its residual, but not in the state before.
    before = data.states[rows - int(noisy)]
    states = np.where(data.whole()[rows - 1, None] & (rows > 0)[:, None], before, present)
    terms = _terms(task, states, acting)
    for lag in range(int(noisy), dynamics.delay + 4):
        sent = data.sent(rows, lag)
        for name, column in zip(task.inputs, np.where(np.isnan(sent), acting, sent).T, strict=True):
            terms[f"{name} as sent {lag} steps before"] = column
    table = np.column_stack(list(terms.values()))
    left = unexplained(table, data.features(states, acting))
    new = column_norms(left) > 1e-6 * column_norms(table)
    left = np.where(new, left / or_else(column_norms(left)), 0.0)
    correlations = left.T @ units
    if "1" not in task.feature_names:
        terms["a constant"] = np.ones(len(rows))
        correlations = np.vstack([correlations, units.sum(axis=0) / np.sqrt(max(len(rows), 1))])

    changes = or_else(column_norms((targets - present)[:, learned]))
    threshold = max(NEGLIGIBLE, 4.5 / np.sqrt(max(len(rows), 1)))
    return [
        Residuals(
            name,
            float(sizes[index] / np.sqrt(max(len(rows), 1))),
            float(sizes[index] / changes[index]),
            memory[:, index].tolist(),
            float(max(memory[int(noisy) :, index], key=abs)),
            list(terms)[np.abs(correlations[:, index]).argmax()],
            float(max(correlations[:, index], key=abs)),
            float(threshold),
        )
        for index, name in enumerate(task.learned_states)
    ]


def _terms(task: Task, states: Array, inputs: Array) -> dict[str, Array]:
    """The terms that models most often lack."""
    # A known state such as a position wanders, and so follows any slow residual by chance.
    signals = dict(zip(task.learned_states, states[:, task.learned_rows].T, strict=True))
    signals |= dict(zip(task.inputs, inputs.T, strict=True))
    terms = dict(signals)
    for name, values in signals.items():
        terms |= {f"{name}**2": values**2, f"{name}*abs({name})": values * np.abs(values)}
    names = list(signals) if len(signals) <= 8 else []
    for index, first in enumerate(names):
        terms |= {f"{first}*{other}": signals[first] * signals[other] for other in names[:index]}
    return terms
