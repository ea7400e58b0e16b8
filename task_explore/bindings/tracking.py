"""A robot's state, kept up to date from its messages."""

import math
from typing import Any

import numpy as np

from task_explore.bindings.codecs import state_bindings
from task_explore.bindings.rotations import unwrapped
from task_explore.records import Array
from task_explore.task.robot import RobotSpec
from task_explore.task.task import Task


def from_origin(task: Task, states: Array, origin: Array) -> Array:
    """Measured states (..., n_x) as the task sees them, if the robot was started at `origin`."""
    return _OriginRule(task)(states, origin, task.start_state)


def as_measured(task: Task, states: Array, origin: Array) -> Array:
    """The inverse of `from_origin`."""
    return _OriginRule(task)(states, task.start_state, origin)


class _OriginRule:
    """The rigid motion of the `origin` states that takes one place to another."""

    def __init__(self, task: Task) -> None:
        robot = task.robot or RobotSpec()
        self.shifted = [task.states.index(name) for name in robot.origin]
        self._turned = [task.states.index(name) for name in robot.turned_states() or ()]

    def __call__(self, states: Array, here: Array, there: Array) -> Array:
        states = states.copy()
        states[..., self.shifted] -= here[self.shifted]
        if self._turned:
            x, y, heading = self._turned
            turn = np.exp(1j * (there[heading] - here[heading]))
            point = (states[..., x] + 1j * states[..., y]) * turn
            states[..., x], states[..., y] = point.real, point.imag
        states[..., self.shifted] += there[self.shifted]
        return states


class StateTracker:
    """Joins the state sources, unwraps the task's `angles` and applies the `origin`."""

    def __init__(self, task: Task) -> None:
        self.sources = state_bindings(task)
        self._start = np.array(task.start_state)
        self._angles = [task.states.index(name) for name in task.angles]
        self._moved = _OriginRule(task)
        self._origin: Array | None = None
        self._jump_counts: dict[int, Any] = {}
        self._measured = [math.nan] * len(task.states)
        self.restart()

    @property
    def state(self) -> Array:
        """The latest state, NaN where no source has spoken yet."""
        state = np.array(self._measured)
        return state if self._origin is None else self._moved(state, self._origin, self._start)

    def update(self, source: int, message: Any) -> bool:
        """Take in a message of `sources[source]`. False if the robot says its estimate jumped."""
        binding = self.sources[source]
        for index, value in zip(binding.indices, binding.read(message), strict=True):
            if index in self._near and math.isfinite(value):
                value = self._near[index] = unwrapped(value, self._near[index])
            self._measured[index] = value
        count = binding.jump_count(message)
        steady = self._jump_counts.get(source, count) == count
        self._jump_counts[source] = count
        return bool(steady)

    def restart(self) -> None:
        """The robot was put back: count each angle's whole turns from `start` again."""
        home = self._start.copy()
        if self._origin is not None:
            home[self._moved.shifted] = self._origin[self._moved.shifted]
        self._near = {index: float(home[index]) for index in self._angles}
        for index, near in self._near.items():
            self._measured[index] = unwrapped(self._measured[index], near)

    def take_origin(self) -> None:
        """From now on, the `origin` states equal `start` at the place of the latest state."""
        self._origin = np.array(self._measured)
