"""The space between a task's state limits, in sizes that do not depend on units."""

from typing import NamedTuple

import numpy as np

from task_explore.model import Model
from task_explore.records import Array

_MARGIN = 0.03  # of a state's room, kept clear
_FIRST_MARGINS = 10  # kept clear on the first model; the number halves with each episode
_OUTWARDS = np.array([[-1.0], [1.0]])


class Walls(NamedTuple):
    """Soft limits for a plan, each (n_x,)."""

    low: Array
    high: Array
    size: Array  # how far beyond them is very far


class Room:
    """A limited state has a `middle`, and `size` from there to a limit. The others have no size."""

    def __init__(self, model: Model) -> None:
        start, self._bounds = model.task.start_state, model.task.state_bounds
        self._reach = model.reach
        # An early fit can be sure and wrong: it may take sensor noise for damping, or miss a delay.
        self._early_margins = _FIRST_MARGINS * 0.5 ** max(model.episodes - 1, 0)
        low, high = self._bounds
        self.limited = np.isfinite(self._bounds).any(axis=0)
        # With one limit, only the start and the data say how large things are.
        seen = 0.0 if model.reach is None else (model.reach[1] - model.reach[0]) / 4
        guess = np.maximum(np.minimum(start - low, high - start), seen)
        guess = np.where(guess > 0, guess, np.maximum(np.abs(start), 1.0))
        self.size = np.where(np.isfinite(high - low), (high - low) / 2, guess)
        step = np.where(self.limited, self.size, 0.0)
        self.middle = np.select([low > -np.inf, high < np.inf], [low + step, high - step], start)
        self.margin = _MARGIN * step

    def inside(self, margins: float) -> Array:
        """(2, n_x): the limits, less so many margins."""
        return self._bounds - margins * self.margin * _OUTWARDS

    def near_data(self, share: float) -> Array:
        """(2, n_x): the range of the data, widened by a share of the room, well inside limits."""
        low, high = self.inside(self._early_margins)
        if self._reach is None:
            return np.array([low, high])
        widened = np.clip(self._reach + share * self.size * _OUTWARDS, low, high)
        return np.where(np.isfinite(self._bounds), widened, self._bounds)

    def closeness(self, x: Array) -> Array:
        """Of each state: 0 in the middle of its room or on its open side, and 1 at a limit."""
        gap = np.minimum(x - self._bounds[0], self._bounds[1] - x)
        return np.maximum(1 - gap / np.where(self.limited, self.size, 1.0), 0.0)
