"""A robot's state, kept up to date from its messages."""

import math
from typing import Any

import numpy as np

from task_explore.bindings.codecs import Binding, state_bindings
from task_explore.bindings.rotations import unwrapped
from task_explore.errors import DataError
from task_explore.records import Array
from task_explore.task.fields import path_text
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


class Incomplete(DataError):
    """Some of a topic's fields have not come since its last sample."""


class Rounds:
    """Gathers a topic's fields, which may come in separate messages, into whole samples.

    A sample is whole once every field has come again. So the slowest field sets the rate, and one
    that stops makes the topic stale.
    """

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._values: dict[int, float] = {}
        self._stamps: dict[int, int] = {}

    def add(self, message: Any) -> list[float]:
        """The values of the binding's names. Raises `Incomplete` until they are all there."""
        binding, places = self._binding, range(len(self._binding.names))
        part = binding.read_part(message)
        self._values |= part
        if 0 < len(part) < len(places):
            stamp = binding.stamp(message) or 0
            period = stamp - self._stamps.get(min(part), stamp)
            silence = stamp - max(self._stamps.values(), default=stamp)
            self._stamps |= dict.fromkeys(part, stamp)
            # After a silence a new round begins: what came before it is a whole period older.
            if len(self._values) == len(places) and silence > 0.6 * period > 0:
                self._values = part
        if len(self._values) < len(places):
            if len(self._stamps) < len(places) and not part:
                binding.read(message)  # says which names the message has instead
            lacking = (path_text(binding.fields[i].path) for i in places if i not in self._values)
            raise Incomplete(f"no new message on {binding.topic} has {', '.join(lacking)}")
        values, self._values = self._values, {}
        return [values[place] for place in places]


class StateTracker:
    """Joins the state sources, unwraps the task's `angles` and applies the `origin`."""

    def __init__(self, task: Task) -> None:
        self.sources = state_bindings(task)
        self._rounds = [Rounds(binding) for binding in self.sources]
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
        """Take in a message of `sources[source]`. False if the robot says its estimate jumped.

        Raises a DataError, and changes nothing, unless the message completes a sample.
        """
        binding = self.sources[source]
        for index, value in zip(binding.indices, self._rounds[source].add(message), strict=True):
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
