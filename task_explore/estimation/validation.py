"""Prediction errors on steps that the fit has not seen, beside those of holding the last value."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import DataSet, Mask, Steps, spread
from task_explore.models.dynamics import Dynamics, next_state
from task_explore.models.rollout import Trajectory, rollout
from task_explore.records import Array, Episode

HORIZONS = (1, 10, 50)
FOLDS = 4
_STRETCHES, _STRETCH = 24, 1000  # that stand for long data, and the steps in each
_MOST_STARTS = 4000


class Validation(NamedTuple):
    """Sums over the windows that were predicted, one row for each of `HORIZONS`."""

    windows: Array  # (3,)
    model_squares: Array  # (3, n_x)
    hold_squares: Array  # (3, n_x)

    @property
    def model(self) -> Array:
        """Root mean square errors; NaN where no stretch of the data is long enough."""
        return self._root_mean(self.model_squares)

    @property
    def hold_last(self) -> Array:
        return self._root_mean(self.hold_squares)

    def _root_mean(self, squares: Array) -> Array:
        return np.sqrt(squares / np.where(self.windows > 0, self.windows, np.nan)[:, None])


def run_lengths(usable: Mask) -> Steps:
    """How many usable rows follow on from each, itself included."""
    rows = np.arange(len(usable))
    return np.minimum.accumulate(np.where(usable, len(usable), rows)[::-1])[::-1] - rows


def predicted(
    data: DataSet, dynamics: Dynamics, starts: Steps, length: int, first: Array | None = None
) -> Trajectory:
    """The model run on the recorded inputs, from the states at `starts` or else from `first`.

    Past a start's run length the values mean nothing.
    """
    acting = data.sent(starts + np.arange(length)[:, None], dynamics.delay)
    advance = partial(next_state, data.task, dynamics.matrix)
    first = data.states[starts] if first is None else first
    return rollout(data.task, advance, first, np.nan_to_num(acting))


def validated(data: DataSet, dynamics: Dynamics) -> Validation:
    """The errors of predicting `data` from a recorded state and the recorded inputs."""
    lengths, ahead = run_lengths(data.whole(dynamics.delay)), np.array(HORIZONS)[:, None]
    starts = spread(np.flatnonzero(lengths), _MOST_STARTS)
    states = predicted(data, dynamics, starts, max(HORIZONS)).states
    alive = lengths[starts] >= ahead
    recorded = data.next_states.take(starts + ahead - 1, axis=0, mode="clip")
    errors = np.array([states[list(HORIZONS)] - recorded, states[0] - recorded])
    return Validation(alive.sum(axis=1), *np.sum(errors**2, axis=2, where=alive[..., None]))


def pooled(parts: list[Validation]) -> Validation:
    """Several validations as one."""
    return Validation(*(np.sum(sums, axis=0) for sums in zip(*parts, strict=True)))


def excerpt(data: DataSet) -> DataSet:
    """Stretches from all along long data: the checks on a fit need no more than these."""
    blocks = np.unique(np.flatnonzero(data.whole(0)) // _STRETCH)
    if len(data.states) <= _STRETCHES * _STRETCH or not len(blocks):
        return data
    chosen = blocks[np.unique(np.linspace(0, len(blocks) - 1, _STRETCHES).astype(int))] * _STRETCH
    stretches = (Episode(*(part[at : at + _STRETCH] for part in data.episode)) for at in chosen)
    return DataSet.of(data.task, stretches)


def folds(data: DataSet) -> Iterator[tuple[DataSet, DataSet]]:
    """Blocked cross-validation: the steps to fit, and every fourth stretch to judge on."""
    usable = data.whole(0)
    count = usable.sum()
    rounds = int(np.clip(count // (FOLDS * 2 * max(HORIZONS)), 1, 3))
    fold = (np.cumsum(usable) - 1) * FOLDS * rounds // max(count, 1) % FOLDS
    for index in range(FOLDS):
        yield data.only(fold != index), data.only(fold == index)
