"""Residual correlation tests: whether what the model misses is mere noise, as it assumes."""

from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import DataSet
from task_explore.estimation.error_model import LEAST_STEPS, OWN_PAST, ErrorModel
from task_explore.estimation.linear import column_norms, or_else
from task_explore.models.dynamics import Dynamics

LAGS = 20
NEGLIGIBLE = 0.1  # a correlation that no amount of data makes worth a mention


class Residuals(NamedTuple):
    """One-step residuals of one learned state."""

    state: str
    deviation: float
    share: float  # of the state's change in a step
    autocorrelation: list[float]  # at lags 1 to LAGS
    memory: float  # the largest of those, less lag 1 where sensor noise accounts for it
    suspect: str  # the error model's chief term, other than their own past; or none
    correlation: float  # with that term, in size
    threshold: float  # what chance alone stays below

    @property
    def is_noise(self) -> bool:
        return max(abs(self.memory), abs(self.correlation)) <= self.threshold


def residual_checks(data: DataSet, dynamics: Dynamics) -> list[Residuals]:
    """Correlations of the residuals with their own past, and with the error model's terms."""
    task, learned = data.task, data.task.learned_rows
    rows, present, _, values, targets = data.sample(dynamics.delay)
    misses = targets[:, learned] - values @ dynamics.matrix.T
    # What is left of a noise-free log is rounding, whose pattern means nothing.
    sizes = column_norms(misses)
    exact = sizes <= 1e-5 * column_norms(targets[:, learned])
    units = np.where(exact, 0.0, misses / or_else(sizes))
    padded = np.zeros((len(data.states) + LAGS, len(learned)))
    padded[rows] = units
    memory = np.array([(units * padded[rows + lag]).sum(axis=0) for lag in range(1, LAGS + 1)])

    noisy = bool(dynamics.sensor_noise.any())
    found = ErrorModel(data, dynamics).findings if len(rows) >= LEAST_STEPS else []
    # Sensor noise makes a residual follow earlier steps too.
    found = [each for each in found if each.is_present or not (noisy or each.term == OWN_PAST)]
    chief = {each.row: each for each in sorted(found, key=lambda each: each.share)}
    chief = {row: each for row, each in chief.items() if row in learned[~exact]}
    shares = sizes / or_else(column_norms((targets - present)[:, learned]))
    threshold = max(NEGLIGIBLE, 4.5 / np.sqrt(max(len(rows), 1)))
    return [
        Residuals(
            task.states[row],
            float(sizes[index] / np.sqrt(max(len(rows), 1))),
            float(shares[index]),
            memory[:, index].tolist(),
            float(max(memory[int(noisy) :, index], key=abs)),
            chief[row].term if row in chief else "",
            float(min(chief[row].share / or_else(shares)[index], 1.0)) if row in chief else 0.0,
            float(threshold),
        )
        for index, row in enumerate(learned.tolist())
    ]
