"""Prediction errors on steps that the fit has not seen, beside those of holding the last value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from task_explore.analysis.steps import joined, only, reach, rollout, spread, whole
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, Episode

if TYPE_CHECKING:
    from task_explore.task.task import Task

HORIZONS = (1, 10, 50)
FOLDS = 4
_MOST_STEPS = 24_000
_MOST_STARTS = 4000


class Validation(NamedTuple):
    """Sums over the windows that were predicted, one row for each of `HORIZONS`."""

    windows: Array  # (3,)
    model_squares: Array  # (3, n_x)
    hold_squares: Array  # (3, n_x)

    @property
    def model(self) -> Array:
        """Root mean square errors; NaN where no stretch of the log is long enough."""
        return self._root_mean(self.model_squares)

    @property
    def hold_last(self) -> Array:
        return self._root_mean(self.hold_squares)

    def _root_mean(self, squares: Array) -> Array:
        return np.sqrt(squares / np.where(self.windows > 0, self.windows, np.nan)[:, None])


def validated(task: Task, dynamics: Dynamics, steps: Episode) -> Validation:
    """The errors of predicting `steps` from a logged state and the logged inputs."""
    lengths = reach(whole(steps, dynamics.delay))
    starts = spread(np.flatnonzero(lengths), _MOST_STARTS)
    result = Validation(np.zeros(len(HORIZONS)), *np.zeros((2, len(HORIZONS), len(task.states))))
    path = rollout(task, dynamics, steps, starts, min(max(HORIZONS), lengths.max()))
    for ahead, (rows, _, _, predicted) in enumerate(path, 1):
        if ahead in HORIZONS:
            index, alive = HORIZONS.index(ahead), lengths[starts] >= ahead
            logged = steps.next_states[rows[alive]]
            result.windows[index] = alive.sum()
            result.model_squares[index] = ((predicted[alive] - logged) ** 2).sum(axis=0)
            result.hold_squares[index] = ((steps.states[starts[alive]] - logged) ** 2).sum(axis=0)
    return result


def pooled(parts: list[Validation]) -> Validation:
    """Several validations as one."""
    return Validation(*(np.sum(sums, axis=0) for sums in zip(*parts, strict=True)))


def excerpt(task: Task, steps: Episode) -> Episode:
    """A long log's stretches from all along it: the checks on a fit need no more than these."""
    if len(steps.states) <= _MOST_STEPS:
        return steps
    size = _MOST_STEPS // 24
    blocks = np.unique(np.flatnonzero(whole(steps, 0)) // size)
    chosen = blocks[np.unique(np.linspace(0, len(blocks) - 1, 24).astype(int))] * size
    return joined(task, [Episode(*(part[at : at + size] for part in steps)) for at in chosen])


def folds(steps: Episode) -> Iterator[tuple[Episode, Episode]]:
    """The steps to fit and the steps to judge on: every fourth stretch of the log, in turn."""
    usable = whole(steps, 0)
    count = usable.sum()
    rounds = int(np.clip(count // (FOLDS * 2 * max(HORIZONS)), 1, 3))
    fold = (np.cumsum(usable) - 1) * FOLDS * rounds // max(count, 1) % FOLDS
    for index in range(FOLDS):
        yield only(steps, fold != index), only(steps, fold == index)
