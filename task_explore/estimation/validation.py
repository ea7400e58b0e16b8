"""Prediction errors on steps that the fit has not seen, beside those of holding the last value."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import DataSet, Mask, Rows, Steps, spread
from task_explore.estimation.linear import column_norms, or_else
from task_explore.estimation.verdict import PredictionError
from task_explore.models.dynamics import Dynamics, covariance_root, next_state
from task_explore.models.rollout import Trajectory, rollout
from task_explore.records import LARGEST_VALUE, Array, Episode
from task_explore.task.task import Task

HORIZONS = (1, 10, 50)
FOLDS = 4
_STRETCHES = 24  # that stand for long data
_SHORT, _STARTS = 3000, (100, 1500)  # steps; and the windows predicted in short and in long data


class Validation(NamedTuple):
    """Root mean square errors, one row for each of `HORIZONS`; NaN where no window is so long."""

    windows: Array  # (3,)
    model: Array  # (3, n_x)
    hold_last: Array  # (3, n_x)
    by_chance: Array  # (3, n_x): the model's, if its one-step errors were independent

    def table(self, task: Task) -> list[PredictionError]:
        """For the states that matter to the task."""
        errors = np.minimum([self.model, self.hold_last], LARGEST_VALUE)
        return [
            PredictionError(
                state=task.states[row],
                steps=steps,
                seconds=round(steps * task.dt, 9),
                windows=int(windows),
                model=errors[0, index, row] if windows else None,
                hold_last=errors[1, index, row] if windows else None,
            )
            for row in measured_rows(task)
            for index, (steps, windows) in enumerate(zip(HORIZONS, self.windows, strict=True))
        ]


class Whitened(NamedTuple):
    """One row of A as a regression: `root @ z` is a change of that row, and `design @ z` of its
    predictions. The precision of z is `design' design + diag(prior)`, over the noise variance."""

    root: Array  # (n_phi, n_phi)
    design: Array  # (n, n_phi), with orthogonal columns no longer than 1
    prior: Array  # (n_phi,): what is known from elsewhere than these rows


def measured_rows(task: Task) -> list[int]:
    """The states that bear on the task, less the copies that make up a memory."""
    return [row for row, name in enumerate(task.measured) if name not in task.passive_states]


def one_step_errors(task: Task, matrix: Array, rows: Rows) -> Array:
    """(n, n_x): the residuals, of the `known` equations too."""
    errors = rows.targets.copy()
    errors[:, task.learned_rows] -= rows.features @ matrix.T
    return errors


def whitened(features: Array, covariance: Array, errors: Array) -> Whitened:
    """From a row's posterior covariance alone, so that it serves for any estimator and prior."""
    root = covariance_root(covariance) / or_else(np.sqrt(np.mean(errors**2)), np.inf)
    design = features @ root
    shares, axes = np.linalg.eigh(design.T @ design)
    axes /= np.sqrt(np.maximum(shares, 1.0))
    # Where the data dominate, what is left of the precision is only the noise level's error.
    return Whitened(root @ axes, design @ axes, np.where(shares < 0.5, 1 - shares, 0.0))


def fold_of(count: int) -> Steps:
    """For blocked cross-validation: each of `count` steps' fold, in a few long stretches."""
    rounds = int(np.clip(count // (FOLDS * 2 * max(HORIZONS)), 1, 3))
    return np.arange(count) * FOLDS * rounds // max(count, 1) % FOLDS


def jackknife(design: Array, prior: Array, errors: Array) -> Array:
    """(FOLDS, columns): how a regression's weights move when a fold is left out of it.

    It is one Newton step, so exact for least squares. `prior` is a precision matrix.
    """
    fold = fold_of(len(design))
    parts = [(design[fold == index], errors[fold == index]) for index in range(FOLDS)]
    grams, scores = np.array([x.T @ x for x, _ in parts]), np.array([e @ x for x, e in parts])
    whole = grams.sum(axis=0) + prior
    # The margin bounds the move where one fold alone excites a direction.
    others = 1.001 * whole + 1e-9 * np.eye(len(whole)) - grams
    return -np.linalg.solve(others, (scores - scores.mean(axis=0))[..., None])[..., 0]


def held_out(data: DataSet, dynamics: Dynamics) -> Validation:
    """Blocked cross-validation: each fold is predicted by the model without it."""
    task, rows = data.task, data.sample(dynamics.delay)
    errors = one_step_errors(task, dynamics.matrix, rows)
    matrices = np.tile(dynamics.matrix, (FOLDS, 1, 1))
    for index, row in enumerate(task.learned_rows if len(errors) else ()):
        root, design, prior = whitened(rows.features, dynamics.covariance[index], errors[:, row])
        matrices[:, index] += jackknife(design, np.diag(prior), errors[:, row]) @ root.T
    return _validated(data, dynamics.delay, rows, matrices, _STARTS[len(errors) > _SHORT])


def validated(data: DataSet, dynamics: Dynamics) -> Validation:
    """On other data than the model was fitted to."""
    rows = data.sample(dynamics.delay)
    return _validated(
        data, dynamics.delay, rows, np.tile(dynamics.matrix, (FOLDS, 1, 1)), _STARTS[1]
    )


@np.errstate(all="ignore")
def _validated(data: DataSet, delay: int, rows: Rows, matrices: Array, most: int) -> Validation:
    """From a recorded state and the recorded inputs, with one of `matrices` for each fold."""
    task, steps, fold = data.task, rows.steps, fold_of(len(rows.steps))
    errors = rows.targets.copy()
    errors[:, task.learned_rows] -= (rows.features @ matrices.swapaxes(1, 2))[
        fold, np.arange(len(fold))
    ]
    usable = np.zeros(len(data.states), dtype=bool)
    usable[steps] = True
    lengths = run_lengths(usable)[steps]
    chosen = [spread(np.flatnonzero(lengths >= ahead), most) for ahead in HORIZONS[1:]]
    found = [(errors, data.next_states[steps] - rows.states, errors)]
    for ahead, picks in zip(HORIZONS[1:], chosen, strict=True):
        if not len(picks):
            found.append((errors[:0],) * 3)
            continue
        starts, noise = steps[picks], np.zeros((ahead, 2, len(picks), len(task.states)))
        noise[:, 1] = np.random.default_rng(0).choice(errors, (ahead, len(picks)))
        acting = data.sent(starts + np.arange(ahead)[:, None], delay)[:, None]
        advance = partial(next_state, task, matrices[fold[picks]])
        first, recorded = data.states[starts], data.next_states[starts + ahead - 1]
        plain, noisy = rollout(task, advance, np.array([first] * 2), acting, noise=noise).states[-1]
        found.append((plain - recorded, first - recorded, noisy - plain))
    sizes = np.array([[column_norms(part) / np.sqrt(len(part)) for part in each] for each in found])
    return Validation(np.array([len(each[0]) for each in found]), *sizes.swapaxes(0, 1))


def run_lengths(usable: Mask) -> Steps:
    """How many usable rows follow on from each, itself included."""
    rows = np.arange(len(usable))
    return np.minimum.accumulate(np.where(usable, len(usable), rows)[::-1])[::-1] - rows


def predicted(data: DataSet, dynamics: Dynamics, starts: Steps, length: int) -> Trajectory:
    """The model run on the recorded inputs, from the states at `starts`.

    Past a start's run length the values mean nothing.
    """
    acting = data.sent(starts + np.arange(length)[:, None], dynamics.delay)
    advance = partial(next_state, data.task, dynamics.matrix)
    return rollout(data.task, advance, data.states[starts], np.nan_to_num(acting))


def excerpt(data: DataSet, most: int = 24_000) -> DataSet:
    """Stretches from all along long data: the checks on a fit need no more than these."""
    whole, stretch = np.flatnonzero(data.whole(0)), most // _STRETCHES
    if len(whole) <= most:
        return data
    blocks = np.unique(whole // stretch)
    chosen = blocks[np.unique(np.linspace(0, len(blocks) - 1, _STRETCHES).astype(int))] * stretch
    stretches = (Episode(*(part[at : at + stretch] for part in data.episode)) for at in chosen)
    return DataSet.of(data.task, stretches)


def folds(data: DataSet) -> Iterator[tuple[DataSet, DataSet]]:
    """The steps to fit and the steps to judge on, for each fold."""
    usable, fold = data.whole(0), np.full(len(data.states), -1)
    fold[usable] = fold_of(usable.sum())
    for index in range(FOLDS):
        yield data.only(fold != index), data.only(fold == index)
