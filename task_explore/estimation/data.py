"""The data set: episodes end to end, and the regression rows that a delay makes of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from task_explore.errors import DataError
from task_explore.records import LARGEST_VALUE, Array, Episode, is_number
from task_explore.task.task import Task

Steps = NDArray[np.intp]  # places in a data set, in rising order
Mask = NDArray[np.bool_]

CHUNK = 4096  # rows handled at once: bounds memory, and keeps the work inside the cache


class Rows(NamedTuple):
    """Transitions as a regression: `targets = features @ A' + noise`, with A = 0 in known rows."""

    steps: Steps  # (n,)
    states: Array  # (n, n_x)
    inputs: Array  # (n, n_u): those that act, sent `delay` steps earlier
    features: Array  # (n, n_phi)
    targets: Array  # (n, n_x): the next state, less its known expression where it has one

    @property
    def follows(self) -> Mask:
        """Whether each row comes one step after the row above it."""
        return np.diff(self.steps, prepend=-2) == 1

    @property
    def table(self) -> Array:
        return np.concatenate([self.features, self.targets], axis=1)


@dataclass
class DataSet:
    """One row a step, as in an `Episode`. Rows of NaN part the episodes and fill spare room."""

    task: Task
    states: Array
    inputs: Array
    next_states: Array
    _spare: int = 0  # rows at the end

    @classmethod
    def of(cls, task: Task, episodes: Iterable[Episode] = ()) -> "DataSet":
        states = np.empty((0, len(task.states)))
        data = cls(task, states, np.empty((0, len(task.inputs))), states)
        for episode in episodes:
            data.append(episode)
        return data

    @property
    def episode(self) -> Episode:
        return Episode(self.states, self.inputs, self.next_states)

    @property
    def input_use(self) -> Mask:
        """(n_u, n_phi): which features each input enters."""
        return self.task.feature_map.uses[:, len(self.task.states) :].T

    def append(self, episode: Episode, longest_delay: int = 0) -> Steps:
        """Copy an episode in, beyond any delay's reach of the last, and give its whole steps.

        One that is refused with a `DataError` leaves no trace.
        """
        new = DataSet(self.task, *_checked(self.task, episode))
        steps = np.flatnonzero(new.whole())
        for chunk in chunks(steps):
            new._check_expressions(chunk)
        start = len(self.states) - self._spare + max(longest_delay, self.task.max_delay_steps) + 1
        end = start + len(new.states)
        if end > len(self.states):
            room = max(end - len(self.states), len(self.states))
            self.states, self.inputs, self.next_states = (
                np.vstack([old, np.full((room, old.shape[1]), np.nan)]) for old in self.episode
            )
        for part, values in zip(self.episode, new.episode, strict=True):
            part[start:end] = values
        self._spare = len(self.states) - end
        return start + steps

    def whole(self, delay: int | None = None) -> Mask:
        """Which rows have both their states, and the input that acts after `delay`."""
        known = complete(self.states) & complete(self.next_states)
        if delay is not None:
            known &= np.r_[np.zeros(delay, dtype=bool), complete(self.inputs)][: len(known)]
        return known

    def only(self, kept: Mask) -> "DataSet":
        """The same steps, with no transition outside `kept`. Inputs stay, for the delay's sake."""
        return replace(self, next_states=np.where(kept[:, None], self.next_states, np.nan))

    def stretch(self, steps: Steps, lead: int) -> Episode:
        """The transitions at `steps` alone, after `lead` rows that tell only their inputs."""
        rows = np.arange(max(steps[0] - lead, 0), steps[-1] + 1) if len(steps) else steps
        kept = np.isin(rows, steps)[:, None]
        following = np.where(kept, self.next_states[rows], np.nan)
        return Episode(self.states[rows], self.inputs[rows], following)

    def known_history(self, steps: Steps, skipped: int = 0) -> Steps:
        """How far back from each of `steps` the inputs are known, bar the `skipped` latest."""
        unknown = np.r_[-1, np.flatnonzero(~complete(self.inputs))]
        last = np.searchsorted(unknown, steps - skipped, side="right").clip(1) - 1
        return steps - unknown[last] - 1

    def sent(self, steps: Steps, lag: int) -> Array:
        """The inputs `lag` steps before `steps`; NaN before the first."""
        found = self.inputs.take(steps - lag, axis=0, mode="clip")
        found[steps < lag] = np.nan
        return found

    def features(self, states: Array, inputs: Array) -> Array:
        """`phi`, with 0 where it has no value."""
        values = self.task.phi(states, inputs)
        return np.where(is_number(values), values, 0.0)

    def rows(self, steps: Steps, delay: int) -> Rows:
        """The transitions at `steps`, less those whose acting input is unknown."""
        rows, usable = self._evaluate(steps, delay)
        return rows if usable.all() else Rows._make(part[usable] for part in rows)

    def sample(self, delay: int, most: int | None = None) -> Rows:
        """All the transitions that are whole at this delay, or `most` from all along them."""
        steps = np.flatnonzero(self.whole(delay))
        return self.rows(spread(steps, most or len(steps)), delay)

    def _evaluate(self, steps: Steps, delay: int) -> tuple[Rows, Mask]:
        states, targets = self.states[steps], self.next_states[steps]
        inputs = self.sent(steps, delay)
        features = self.task.phi(states, inputs)
        if self.task.known_states:
            targets[:, self.task.known_rows] -= self.task.known_next(states, inputs)
        usable = is_number(np.concatenate([features, targets, inputs], axis=1)).all(axis=1)
        return Rows(steps, states, inputs, features, targets), np.asarray(usable)

    def _check_expressions(self, steps: Steps) -> None:
        rows, usable = self._evaluate(steps, 0)
        wrong = ~usable & complete(rows.inputs)
        if wrong.any():
            values = rows.table[wrong.argmax()]
            column = np.argmin(is_number(values))
            names = [f"the feature {name}" for name in self.task.feature_names]
            names += [f"the known next value of {name}" for name in self.task.states]
            raise DataError(
                f"{names[column]} is {values[column]} at step {steps[wrong.argmax()]} of "
                "the episode: check the data there, or keep the expression finite for them"
            )


def complete(values: Array) -> Mask:
    """Which rows have no NaN."""
    return np.asarray(~np.isnan(values).any(axis=1))


def chunks(steps: Steps) -> Iterator[Steps]:
    return (steps[start : start + CHUNK] for start in range(0, len(steps), CHUNK))


def spread(steps: Steps, most: int) -> Steps:
    """At most `most` of `steps`, from all along them and in step with no rhythm of the data."""
    if len(steps) <= most:
        return steps
    return steps[np.sort(np.random.default_rng(0).choice(len(steps), most, replace=False))]


def _checked(task: Task, episode: Episode) -> Episode:
    parts: list[Array] = []
    for field, values, names in zip(
        Episode._fields, episode, [task.states, task.inputs, task.states], strict=True
    ):
        try:
            part = np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError):
            raise DataError(f"the episode's {field} must be a table of numbers") from None
        if part.shape[1:] != (len(names),) or (parts and len(part) != len(parts[0])):
            raise DataError(
                f"the episode's {field} have shape {part.shape}: give one row for each step, "
                f"with {', '.join(names)}"
            )
        too_large = np.abs(part) >= LARGEST_VALUE
        if too_large.any():
            step, column = np.argwhere(too_large)[0]
            raise DataError(
                f"the episode's {field} have {names[column]} = {part[step, column]} at step "
                f"{step}: give finite numbers, or NaN for a lost value"
            )
        parts.append(part)
    return Episode(*parts)
