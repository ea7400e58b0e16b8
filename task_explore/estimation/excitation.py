"""What the data show of each input: whether it varies, has an effect, or only mirrors the state."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import DataSet, complete
from task_explore.estimation.linear import column_norms, reduce_rows, span
from task_explore.estimation.validation import measured_rows
from task_explore.records import Array

MEASURABLE = 25.0  # the least gain in log likelihood, doubled, that is not chance: five deviations
MIRROR = 1e-3  # the share of an input's variance that must be its own
PLAIN = 1e-4  # the share that must be news after its own past
FEEDBACK = 0.2  # the share of an input's surprises that the state explains in a closed loop


class Excitation(NamedTuple):
    """One input."""

    input: str
    deviation: float
    own_share: float  # of its variance, that the state at the same step does not explain
    closed_loop: bool  # whether it reacts to the state
    measurable: bool  # whether its changes have an effect that nothing else explains
    is_plain: bool  # whether it is much like one sine wave, which looks the same at any delay

    @property
    def is_feedback(self) -> bool:
        return self.closed_loop or self.own_share < MIRROR


def excitations(data: DataSet, delay: int) -> list[Excitation]:
    """All of `each_excitation`."""
    return list(each_excitation(data, delay))


def each_excitation(data: DataSet, delay: int) -> Iterator[Excitation]:
    """One for each input whose effect has to be learned, by likelihood-ratio tests."""
    task, enters = data.task, data.input_use
    rows, states, acting, values, targets = data.only(data.whole(0)).sample(delay)
    if len(rows) < 3:
        return
    targets = targets[:, task.learned_rows]
    floor = 1e-14 * (targets**2).sum(axis=0) + 1e-300
    misfit = _squares(targets, values) + floor
    of_the_state = ~enters.any(axis=0) & (task.feature_lags == 0)
    context = np.hstack([states[:, measured_rows(task)], values[:, of_the_state]])
    past = np.hstack([np.nan_to_num(data.sent(rows, lag)) for lag in (1, 2, 3)])
    spacing = max(round(0.1 / task.dt), 1)
    spaced = np.stack([data.sent(rows, lag * spacing) for lag in range(3)], axis=2)
    for index, name in enumerate(task.inputs):
        if not np.isnan(task.known_matrix[:, enters[index]]).any():
            continue
        sent = data.inputs[rows, index]
        deviation = sent.std() if sent.std() > 1e-9 * np.abs(sent).max() else 0.0
        steady, n_x = np.hstack([states, acting]), len(task.states)
        steady[:, task.input_columns(index)] = acting[:, index].mean()
        gained = (_squares(targets, data.features(*np.hsplit(steady, [n_x]))) + floor) / misfit
        evidence = max(len(rows) - len(values.T) - 1, 0) * np.log(gained.max())
        reacts = _squares(sent, np.hstack([past, context])) < (1 - FEEDBACK) * _squares(sent, past)
        yield (
            Excitation(
                name,
                float(deviation),
                float(_squares(sent, context) / (len(rows) * deviation**2)) if deviation else 0.0,
                bool(deviation and reacts and len(rows) > 10 * len(context.T)),
                bool(deviation and evidence > MEASURABLE + 2 * enters[index].sum()),
                _is_plain(spaced[:, index]),
            )
        )


def _is_plain(table: Array) -> bool:
    """Whether the two earlier values in each row all but fix the first."""
    table = table[complete(table)]
    if len(table) < 10:
        return False
    return bool(_squares(table[:, 0], table[:, 1:]) < PLAIN * len(table) * table[:, 0].var())


def _squares(values: Array, by: Array) -> Array:
    """What least squares on `by` and a constant leaves of the sum of squares of `values`."""
    factor = reduce_rows(np.column_stack([by, np.ones(len(by)), values]))
    basis, left = span(factor[:, : by.shape[1] + 1]).basis, factor[:, by.shape[1] + 1 :]
    return (column_norms(left - basis @ (basis.T @ left)) ** 2).reshape(values.shape[1:])
