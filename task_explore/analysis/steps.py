"""All the steps of all the logs as one long `Episode`, and predictions along it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from task_explore.estimation.linear import span
from task_explore.logs.cleaning import Mask
from task_explore.models.dynamics import Dynamics, predict
from task_explore.records import Array, Episode, is_number

if TYPE_CHECKING:
    from task_explore.task.task import Task

Rows = NDArray[np.intp]

DIVERGED = 1e12  # a prediction is held here once it runs away


def joined(task: Task, episodes: Sequence[Episode]) -> Episode:
    """Episodes end to end, with enough unknown rows between them that no delay reaches across."""
    if len(episodes) == 1:
        return episodes[0]
    gap = [np.full((task.max_delay_steps + 1, part.shape[1]), np.nan) for part in episodes[0]]
    parts = [part for episode in episodes for part in (episode, gap)]
    return Episode(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def earlier(values: Array, rows: Rows, lag: int) -> Array:
    """The values `lag` steps before `rows`; NaN before the first."""
    found = values.take(rows - lag, axis=0, mode="clip")
    found[rows < lag] = np.nan
    return found


def whole(steps: Episode, delay: int | None = None) -> Mask:
    """Which rows have both their states, and the input that acts after `delay`."""
    known = complete(steps.states) & complete(steps.next_states)
    if delay is not None:
        sent = complete(steps.inputs)
        known &= np.r_[np.zeros(delay, dtype=bool), sent][: len(sent)]
    return known


def complete(values: Array) -> Mask:
    """Which rows have no NaN."""
    return np.asarray(~np.isnan(values).any(axis=1))


def reach(usable: Mask) -> Rows:
    """How many usable rows follow on from each, itself included."""
    rows = np.arange(len(usable))
    return np.minimum.accumulate(np.where(usable, len(usable), rows)[::-1])[::-1] - rows


def spread(rows: Rows, most: int) -> Rows:
    """At most `most` of `rows`, from all along them and in step with no rhythm of the log."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def only(steps: Episode, kept: Mask) -> Episode:
    """The same steps, with no transition outside `kept`. Inputs stay, for the delay's sake."""
    return steps._replace(next_states=np.where(kept[:, None], steps.next_states, np.nan))


def rollout(
    task: Task,
    dynamics: Dynamics,
    steps: Episode,
    starts: Rows,
    length: int,
    first: Array | None = None,
) -> Iterator[tuple[Rows, Array, Array, Array]]:
    """Step by step from `starts`: the rows, the state, the acting input and the next state.

    `first` replaces the logged states at `starts`.
    Only the logged inputs are used on the way. Past a row's `reach` the values mean nothing.
    """
    state = steps.states[starts] if first is None else first
    for ahead in range(length):
        rows = np.minimum(starts + ahead, len(steps.states) - 1)
        acting = np.nan_to_num(earlier(steps.inputs, rows, dynamics.delay))
        with np.errstate(all="ignore"):
            following = predict(task, dynamics, state, acting)
        following = np.clip(np.nan_to_num(following, nan=DIVERGED), -DIVERGED, DIVERGED)
        yield rows, state, acting, following
        state = following


def features(task: Task, states: Array, inputs: Array) -> Array:
    """`phi`, with 0 where it has no value."""
    values = task.phi(states, inputs)
    return np.where(is_number(values), values, 0.0)


def depends_on_inputs(task: Task) -> Mask:
    """Which features (n_u, n_phi) each input enters."""
    symbols = [expression.free_symbols for expression in task.feature_expressions]
    return np.array([[each in used for used in symbols] for each in task.input_symbols])


def unexplained(values: Array, by: Array) -> Array:
    """What is left of `values` after least squares on the columns of `by` and a constant."""
    basis = span(np.column_stack([by, np.ones(len(by))])).basis
    return values - basis @ (basis.T @ values)
