"""What the agent knows of a problem: the features of each state's actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from task_explore.errors import DataError, UsageError, shorten
from task_explore.null_space.design import Design, optimal_design
from task_explore.records import LARGEST_VALUE, Array

MAX_DIMENSION = 8192


class Features(ABC):
    """Features of (state, action) pairs, and maximisation over the actions of a state.

    Each state has a few *rows*, features that span those of all its actions. A linear value
    function is therefore known at a state once it is known on the rows.
    """

    design: Design
    finite = True  # whether the rows are all the actions there are

    @property
    def dimension(self) -> int:
        return self.design.transform.shape[1]

    @abstractmethod
    def key(self, state: Any) -> Hashable:
        """Equal for equal states. Refuses what is not a state."""

    @abstractmethod
    def raw_rows(self, state: Any) -> Array:
        """(n_rows, n_raw), in the user's coordinates."""

    def rows(self, state: Any) -> Array:
        """(n_rows, d), whitened."""
        return self.raw_rows(state) @ self.design.transform

    def feature(self, rows: Array, action: Any) -> Array:
        """The feature of `action` at the state that has these rows."""
        return rows[checked_index(action, len(rows), "action")]

    def row_action(self, row: int) -> Any:
        """The action whose feature is this row."""
        return row

    def state_values(self, row_values: Array) -> Array:
        """V of each state, from Q on its rows (n_states, n_rows)."""
        return row_values.max(axis=1)

    def best_action(self, row_values: Array, exploring: bool = False) -> Any:
        """The greedy action, from Q on one state's rows."""
        return int(row_values.argmax())


class TableFeatures(Features):
    """Finitely many states and actions, both numbered from 0."""

    def __init__(self, table: ArrayLike) -> None:
        self.table = checked_array(table, "features", "(n_states, n_actions, d)", (None,) * 3)
        check_dimension(self.table.shape[2])
        flat = self.table.reshape(-1, self.table.shape[2])
        self.design = optimal_design(flat)
        self.whitened = (flat @ self.design.transform).reshape(*self.table.shape[:2], -1)

    def key(self, state: Any) -> int:
        return checked_index(state, len(self.table), "state")

    def raw_rows(self, state: Any) -> Array:
        return self.table[self.key(state)]

    def rows(self, state: Any) -> Array:
        return self.whitened[self.key(state)]

    def extreme(self, parameter: Array) -> Array:
        """The feature, or its negative, with the largest product with `parameter`."""
        flat = self.whitened.reshape(-1, self.dimension)
        products = flat @ parameter
        best = np.abs(products).argmax()
        return flat[best] if products[best] >= 0 else -flat[best]


class FunctionFeatures(Features):
    """Any states, finitely many actions, and `function(state, action) -> (d,)`.

    The design is computed on the `samples`, typical states, which need not span the features.
    """

    def __init__(
        self, function: Callable[[Any, int], ArrayLike], n_actions: int, samples: Iterable[Any]
    ) -> None:
        self.function, self.n_actions = function, checked_count(n_actions, "n_actions")
        self._length: int | None = None
        rows = [self.raw_rows(state) for state in samples]
        if not rows:
            raise UsageError("samples is empty: give at least one typical state")
        self.design = optimal_design(np.concatenate(rows), spanning=False)

    def key(self, state: Any) -> Hashable:
        if isinstance(state, dict):
            return tuple((name, self.key(state[name])) for name in sorted(state))
        if isinstance(state, tuple | list):
            return tuple(map(self.key, state))
        return tuple(state.ravel().tolist()) if isinstance(state, np.ndarray) else state

    def raw_rows(self, state: Any) -> Array:
        rows = checked_array(
            [self.function(state, action) for action in range(self.n_actions)],
            f"the features of state {shorten(state)}",
            f"(n_actions, {self._length or 'd'})",
            (self.n_actions, self._length),
        )
        self._length = check_dimension(rows.shape[1])
        return rows


def check_dimension(dimension: int) -> int:
    if dimension > MAX_DIMENSION:
        raise UsageError(f"{dimension} features are too many: use at most {MAX_DIMENSION}")
    return dimension


def checked_array(values: Any, what: str, wanted: str, shape: tuple[int | None, ...]) -> Array:
    """A finite float copy of `values`. None in `shape` stands for any length from 1 up."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{what} must be numbers of shape {wanted}") from None
    sizes = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or not array.size or any(n not in (m, None) for m, n in sizes):
        raise DataError(f"{what} must have shape {wanted}, not {array.shape}")
    if not np.abs(array).max() < LARGEST_VALUE:
        bad = array[~(np.abs(array) < LARGEST_VALUE)].flat[0]
        raise DataError(f"{what} must be finite and below {LARGEST_VALUE:g}, not {bad}")
    return array


def checked_index(value: Any, count: int, what: str, first: int = 0) -> int:
    """`value` as one of `count` whole numbers from `first` up."""
    try:
        if first <= index(value) < first + count:
            return index(value)
    except TypeError:
        pass
    raise DataError(
        f"{what} must be a whole number from {first} to {first + count - 1}, "
        f"not {shorten(repr(value))}"
    )


def checked_count(value: Any, what: str, most: int = 100_000) -> int:
    return checked_index(value, most, what, first=1)
