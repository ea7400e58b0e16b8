"""The `transition` topic: one JointState for each row of an episode.

Its named positions are `#episode`, `#row`, `#last`, the states, the inputs and `next.<state>`.
"""

from typing import Any, NamedTuple

import numpy as np

from task_explore.errors import DataError
from task_explore.records import Array, Episode
from task_explore.task.task import Task

TRANSITION_TOPIC = "transition"
_COUNTERS = ["#episode", "#row", "#last"]
_NEXT = "next."


class Transition(NamedTuple):
    """Row `row` of episode `episode`, both counted from 0."""

    episode: int
    row: int
    last: bool
    state: Array
    input: Array
    next_state: Array


def transition_names(task: Task) -> list[str]:
    """The names that a task's transitions carry."""
    return [*_COUNTERS, *task.states, *task.inputs, *(_NEXT + name for name in task.states)]


def transition_values(transition: Transition) -> Array:
    """The positions that go with `transition_names`."""
    return np.concatenate([transition[:3], *transition[3:]], dtype=np.float64)


def episode_transitions(index: int, episode: Episode) -> list[Transition]:
    """The rows of a whole episode."""
    last = len(episode.states) - 1
    return [
        Transition(index, row, row == last, *vectors)
        for row, vectors in enumerate(zip(*episode, strict=True))
    ]


class TransitionWriter:
    """Fills rclpy JointState messages."""

    def __init__(self, task: Task) -> None:
        self._names = transition_names(task)

    def write(self, message: Any, transition: Transition, stamp: int = 0) -> Any:
        """`stamp` is in nanoseconds."""
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp, 10**9)
        if message.name != self._names:
            message.name = self._names
        message.position = transition_values(transition).tolist()
        return message


class EpisodeCollector:
    """Gathers transitions into episodes. One that lacks a row never comes out."""

    def __init__(self) -> None:
        self._index = -1
        self._rows: list[Any] = []

    def add(self, message: Any) -> tuple[int, Episode] | None:
        """The episode and its index, if this rclpy or rosbags message completes one."""
        values = np.array(message.position)
        if message.name[:3] != _COUNTERS or len(message.name) != len(values):
            raise DataError(f"a message on '{TRANSITION_TOPIC}' is not a task_explore transition")
        index, row, last = values[:3]
        if row == 0:
            self._index, self._rows = int(index), []
        if (index, row) != (self._index, len(self._rows)):
            return None
        self._rows.append(values[3:])
        if not last:
            return None
        table, self._rows = np.array(self._rows), []
        n_x = sum(name.startswith(_NEXT) for name in message.name)
        parts = np.split(table, [n_x, table.shape[1] - n_x], axis=1)
        return self._index, Episode(*(part.copy() for part in parts))
