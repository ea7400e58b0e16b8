"""What has been seen at one step of the episode, or at every step when they are pooled."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from task_explore.null_space.regression import Regression
from task_explore.records import Array

TERMINAL = -1


class Stack:
    """An array that grows along its first axis in amortised constant time."""

    def __init__(self, dtype: type = float) -> None:
        self._buffer: Any = np.empty(0, dtype)
        self.array: Any = self._buffer

    def append(self, item: Any) -> None:
        size = len(self.array)
        if size == len(self._buffer):
            self._buffer = np.resize(self._buffer, (size + size // 2 + 1, *np.shape(item)))
        self._buffer[size] = item
        self.array = self._buffer[: size + 1]


class Frontier(NamedTuple):
    """The *open* rows of a layer's states: those outside the span of its transitions' features."""

    places: NDArray[np.int64]  # in the flattened (states, n_rows)
    rows: Array  # (open, d)
    outside: Array  # (open, d), their parts in the null space


class Layer:
    """The states met here, and the distinct transitions from them, each with its count."""

    def __init__(self, dimension: int, tolerance: float) -> None:
        self.regression = Regression(dimension, tolerance)
        self.states: dict[Hashable, int] = {}
        self.rows = Stack()  # (states, n_rows, d)
        self.features = Stack()  # (samples, d)
        self.successors = Stack(int)  # states of the next layer, or TERMINAL
        self.scales = Stack()  # what brings each feature's length down to 1 at most
        self.counts = Stack()
        self.rewards = Stack()  # means
        self.squares = Stack()  # of the rewards' deviations from their means
        self._samples: dict[Hashable, dict[int, int]] = {}  # (state, action) -> successor -> sample
        self._forget_frontier()

    def _forget_frontier(self) -> None:
        nothing = self.regression.basis[:0]
        self._frontier = Frontier(np.empty(0, int), nothing, nothing)
        self._frontier_at = (0, 0)  # the rank and the number of states that it is for

    def meet(self, key: Hashable, rows: Array) -> int:
        """The number of this state, which is stored if it is new."""
        if key not in self.states:
            self.states[key] = len(self.states)
            self.rows.append(rows)
        return self.states[key]

    def outcomes(self, pair: Hashable) -> list[int]:
        """The successors that this (state, action) has had."""
        return list(self._samples.get(pair, ()))

    def add(self, pair: Hashable, feature: Array, reward: float, successor: int) -> bool:
        """Store a transition. False if it only repeats an earlier one, reward included."""
        samples = self._samples.setdefault(pair, {})
        if new := successor not in samples:
            samples[successor] = len(self.counts.array)
            self.features.append(feature)
            self.successors.append(successor)
            for column in (self.counts, self.rewards, self.squares):
                column.append(0.0)
            # A state far outside the design must not drown the others in its rounding error.
            self.scales.append(1 / max(1.0, float(np.linalg.norm(feature))))
            rank = self.regression.rank
            self.regression.add(feature, self.scales.array[-1] ** 2)
            if rank < self.regression.rank == len(feature) < len(self.counts.array):
                self.regression.refactor(self.features.array)
        sample = samples[successor]
        self.counts.array[sample] += 1
        deviation = reward - self.rewards.array[sample]
        self.rewards.array[sample] += deviation / self.counts.array[sample]
        self.squares.array[sample] += deviation * (reward - self.rewards.array[sample])
        return new or bool(deviation)

    def frontier(self) -> Frontier:
        """The open rows, brought up to date with the directions and states added since."""
        regression, (places, rows, outside) = self.regression, self._frontier
        d, (rank, size) = regression.basis.shape[1], self._frontier_at
        if self._frontier_at != (regression.rank, len(self.states)):
            directions = regression.basis[: regression.rank - rank]
            outside = outside - (outside @ directions.T) @ directions
            new = self.rows.array[size:].reshape(-1, d)
            places = np.append(places, size * self.rows.array.shape[1] + np.arange(len(new)))
            rows, outside = np.vstack([rows, new]), np.vstack([outside, regression.null_part(new)])
            length, remainder = np.linalg.norm(rows, axis=1), np.linalg.norm(outside, axis=1)
            still = remainder > regression.tolerance * length
            self._frontier = Frontier(places[still], rows[still], outside[still])
            self._frontier_at = (regression.rank, len(self.states))
        return self._frontier

    def weigh_by_counts(self) -> None:
        """Repeats matter only where the fit is not exact, so they are left out until asked for."""
        self.regression.reweigh(self.features.array, self.counts.array)

    def loosen(self, tolerance: float) -> None:
        """Track the span again, with a wider tolerance."""
        self.regression = Regression(self.regression.basis.shape[1], tolerance)
        for feature, scale in zip(self.features.array, self.scales.array, strict=True):
            self.regression.add(feature, scale**2)
        self._forget_frontier()
