"""Starts and goals, drawn from a task's ranges."""

import numpy as np

from task_explore.records import Array
from task_explore.task.definition import TaskDefinition


def draw_starts(task: TaskDefinition, rng: np.random.Generator, count: int) -> Array:
    """(count, n_x). With no range, nothing is taken from `rng`."""
    return task.start_state + _latin(rng, count, task.start_spread)


def draw_goals(task: TaskDefinition, rng: np.random.Generator, count: int) -> Array:
    """(count, n_goal), likewise."""
    return task.goal_values + _latin(rng, count, task.goal_spread)


def typical_goals(task: TaskDefinition, count: int = 8) -> Array:
    """(count, n_goal): always the same ones, in opposite pairs. With no range, just the goal."""
    offsets = _latin(np.random.default_rng(0), count // 2, task.goal_spread)
    if not offsets.any():
        return task.goal_values[None]
    # With the range's own variance, the mean of a quadratic in each goal is exact.
    size = np.sqrt(3 * np.mean(offsets**2, axis=0)) + 1e-300
    offsets *= np.abs(task.goal_spread).sum(axis=1) / size
    return task.goal_values + np.vstack([offsets, -offsets])


def start_covariance(task: TaskDefinition) -> Array:
    """(n_x, n_x)."""
    return task.start_spread @ task.start_spread.T / 3


def distance_from_starts(task: TaskDefinition, x: Array) -> Array:
    """How far each state is outside its range of starts. An angle's whole turns do not count."""
    offset = x - task.start_state
    offset = np.where(
        np.isin(task.states, task.angles), (offset + np.pi) % (2 * np.pi) - np.pi, offset
    )
    return np.maximum(np.abs(offset) - np.abs(task.start_spread).sum(axis=1), 0.0)


def _latin(rng: np.random.Generator, count: int, spread: Array) -> Array:
    """A Latin hypercube sample: each range is covered evenly, even by a few draws."""
    if not spread.size:
        return np.zeros((count, len(spread)))
    strata = rng.permuted(np.tile(np.arange(count), (spread.shape[1], 1)), axis=1)
    return (spread @ (2 * (strata + rng.random(strata.shape)) / count - 1)).T
