"""State limits as a penalty, by which a design chooses a law that the safety filter leaves be."""

from functools import lru_cache

import numpy as np

from task_explore.records import Array
from task_explore.task.task import Task

MARGIN = 0.05  # of a state's room
_PRICE = 50.0  # times the cost, for passing the margin by the whole room


@lru_cache(maxsize=32)
def soft_limits(task: Task) -> Array:
    """(3, n_x): the lowest and the highest value that is free, and the room that scales a breach.

    A passive state is left to the safety filter: a law can keep it fenced only by standing still.
    """
    (low, high), start = task.state_bounds, task.start_state
    passive = np.isin(task.states, task.passive_states)
    low, high = np.where(passive, -np.inf, low), np.where(passive, np.inf, high)
    room = np.where(np.isfinite(high - low), (high - low) / 2, np.fmin(high - start, start - low))
    room = np.where(np.isfinite(room) & (room > 0), room, 1.0)
    half = np.abs(task.start_spread).sum(axis=1)
    free = (
        np.minimum(low + MARGIN * room, start - half),
        np.maximum(high - MARGIN * room, start + half),
    )
    return np.array([*free, room])


def penalised(costs: Array, breaches: Array) -> Array:
    """The mean over the last axis of episodes' costs, raised by their worst breaches."""
    mean = costs.mean(axis=-1)
    return mean + _PRICE * np.abs(mean) * breaches.mean(axis=-1)
