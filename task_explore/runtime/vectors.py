"""Requests and answers in standard messages.

A JointState carries named numbers. Names that start with `#` are not signals, and `u[-1]` is the
input `u` as it was applied one step ago.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from task_explore.errors import DataError
from task_explore.records import Array, checked_vectors


class Request(NamedTuple):
    """A state that wants an input. People who use the controller alone give only the state."""

    phase: str
    state: Array
    episode: int | None = None
    step: int | None = None
    history: Array | None = None  # (steps, n_u), the last inputs applied, oldest first


def get_stamp(message: Any) -> int:
    """In nanoseconds."""
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def write_named(message: Any, values: Mapping[str, float], stamp: int = 0) -> Any:
    """Fill a JointState. `stamp` is in nanoseconds."""
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp, 10**9)
    if message.name != list(values):
        message.name = list(values)
    message.position = [float(value) for value in values.values()]
    return message


def read_named(message: Any) -> dict[str, float]:
    """The names and positions of a JointState."""
    if len(message.name) != len(message.position):
        raise DataError(
            f"a JointState has {len(message.name)} names and {len(message.position)} positions: "
            "give one position for each name"
        )
    return dict(zip(message.name, message.position, strict=True))


def pick(values: Mapping[str, float], names: Sequence[str], what: str) -> Array:
    """The finite vector of these names."""
    missing = [name for name in names if name not in values]
    if missing:
        raise DataError(f"{what} lacks {', '.join(missing)}: name each of {', '.join(names)}")
    return checked_vectors([values[name] for name in names], list(names), what)


class RequestCodec:
    """The `state` topic. The frame id is the phase, and the answer repeats the stamp."""

    def __init__(self, states: Sequence[str], inputs: Sequence[str]) -> None:
        self._states, self._inputs = list(states), list(inputs)
        self._head = [*states, "#episode", "#step"]

    def write(self, message: Any, request: Request, stamp: int) -> Any:
        """Fill a JointState with a whole request."""
        assert request.history is not None
        counters = request.episode or 0, request.step or 0
        values = dict(zip(self._head, [*request.state, *counters], strict=True))
        for ago, u in enumerate(request.history, -len(request.history)):
            values.update(zip((f"{name}[{ago}]" for name in self._inputs), u, strict=True))
        message.header.frame_id = request.phase
        return write_named(message, values, stamp)

    def read(self, message: Any) -> Request:
        """What the supervisor wrote, or any JointState that names the states."""
        phase, n_x = message.header.frame_id, len(self._states)
        if message.name[: n_x + 2] == self._head and len(message.name) == len(message.position):
            values = np.array(message.position)
            history = values[n_x + 2 :].reshape(-1, len(self._inputs))
            return Request(phase, values[:n_x], int(values[n_x]), int(values[n_x + 1]), history)
        return Request(phase, pick(read_named(message), self._states, "the state"))
