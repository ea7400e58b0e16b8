"""Messages to vectors and back, as a task's `robot` block says.

The supervisor reads states and writes commands; simulators do the opposite; `fit` reads both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from task_explore.bindings.accessors import (
    Writer,
    angle_writer,
    field_value,
    has_field,
    number_path,
    number_writer,
    quaternion_of_angle,
    quaternion_paths,
    stamp_reader,
    stamp_unit,
    stamp_writer,
    vector_paths,
    vector_writer,
)
from task_explore.bindings.messages import (
    JOINT_STATE,
    Getter,
    MissingEntry,
    getter,
    resolved,
    set_constant,
)
from task_explore.bindings.rotations import euler_angle, rotated
from task_explore.errors import DataError
from task_explore.records import Array
from task_explore.task.fields import (
    AXES,
    FieldPath,
    Term,
    parse_path,
)
from task_explore.task.robot import CommandTopic, StateSource
from task_explore.task.task import Task

_STAMPS = (("header", "stamp"), ("stamp",), ("timestamp",))
_ORIENTATIONS = (("pose", "pose", "orientation"), ("pose", "orientation"), ("orientation",), ("q",))

# The numbers to take from a message, and what makes one value of them if there are several.
Extraction = tuple[list[Getter], Callable[[Sequence[float]], float] | None]


def state_bindings(task: Task) -> list[Binding]:
    """One binding for each topic that carries states."""
    sources = task.robot.state if task.robot else []
    if not sources:
        fields = {name: f"position['{name}']" for name in task.states}
        sources = [StateSource(topic="joint_states", type=JOINT_STATE, fields=fields)]
    return [Binding(source, task.states) for source in sources]


def command_bindings(task: Task) -> list[Binding]:
    """One binding for each topic to publish at every step, heartbeats last."""
    commands, heartbeats = (task.robot.command, task.robot.heartbeat) if task.robot else ([], [])
    if not commands:
        fields = {f"position['{name}']": name for name in task.inputs}
        commands = [CommandTopic(topic="joint_commands", type=JOINT_STATE, fields=fields)]
    return [Binding(command, task.inputs) for command in (*commands, *heartbeats)]


class Binding:
    """One topic's fields, tied to entries `indices` of the state or input vector."""

    def __init__(self, spec: StateSource | CommandTopic, vector_names: Sequence[str]) -> None:
        self.spec = spec
        self.topic, self.type, self.timeout = spec.topic, spec.type, spec.timeout
        self.without_control = isinstance(spec, CommandTopic) and spec.without_control
        self._links = [(vector_names.index(name), field) for name, field in spec.links()]
        first = dict(reversed(self._links))  # an input in two fields is read from the first
        self.indices = sorted(first)
        self.names = [vector_names[index] for index in self.indices]
        self.fields = [first[index] for index in self.indices]
        self._readers: dict[type, list[Getter]] = {}
        self._part_readers: dict[tuple[type, int], Getter] = {}
        self._stamps: dict[type, Getter] = {}
        self._target: tuple[Any, bool] = (None, False)
        self._writers: list[Writer] = []
        self._write_stamp: Callable[[int], None] | None = None

    def read(self, message: Any) -> list[float]:
        """The values of `names`, with angles as wrapped as they came."""
        try:
            return [read(message) for read in self._readers[type(message)]]
        except (LookupError, DataError):
            with self._naming_the_topic():
                readers = [self._reader(message, field) for field in self.fields]
            self._readers[type(message)] = readers
            return [read(message) for read in readers]

    def read_part(self, message: Any) -> dict[int, float]:
        """The values that a message has, by place in `names`. Others may come in other messages."""
        found, readers = {}, self._part_readers
        for place, field in enumerate(self.fields):
            key = type(message), place
            try:
                if key not in readers:
                    readers[key] = self._reader(message, field)
                found[place] = readers[key](message)
            except (LookupError, MissingEntry):
                continue
            except DataError:
                self.read(message)  # names the topic
        return found

    def read_each(self, message: Any) -> list[tuple[int, float]]:
        """The vector's index and value for each plain field, so twice for an input in two."""
        return [
            (index, self._reader(message, field)(message))
            for index, field in self._links
            if not quaternion_of_angle(message, field.path)
        ]

    def read_batch(self, sample: Any, batch: Any) -> dict[int, Array]:
        """`read_part` of n messages shaped like `sample`.

        `batch` is one such message whose every number is an array (n,).
        """
        columns = {}
        for place in self.read_part(sample):
            field = self.fields[place]
            parts, combine = self._extraction(sample, field)
            numbers = np.column_stack([part(batch) for part in parts]).astype(np.float64)
            values = np.array([*map(combine, numbers.tolist())]) if combine else numbers[:, 0]
            columns[place] = values * field.scale + field.offset
        return columns

    def stamp_batch(self, sample: Any, batch: Any) -> NDArray[np.int64] | None:
        """`stamp` of a batch, as in `read_batch`."""
        with self._naming_the_topic():
            path = self._stamp_path(sample)
            if path is None:
                return None
            time, unit = getter(path)(batch), stamp_unit(sample, path)
        if unit is None:
            return time.sec.astype(np.int64) * 10**9 + time.nanosec
        return (time.astype(np.int64 if unit == 1000 else np.float64) * unit).astype(np.int64)

    def stamp(self, message: Any) -> int | None:
        """The message's own time in nanoseconds, if it has any."""
        if type(message) not in self._stamps:
            with self._naming_the_topic():
                self._stamps[type(message)] = stamp_reader(message, self._stamp_path(message))
        return self._stamps[type(message)](message)

    def write(
        self, message: Any, vector: Sequence[float] | Array, stamp: int = 0, safe: bool = False
    ) -> Any:
        """Fill an rclpy message from the whole vector. Filling the same one again is fastest."""
        if self._target[0] is not message or self._target[1] != safe:
            with self._naming_the_topic():
                self._prepare(message, safe)
        values = vector.tolist() if hasattr(vector, "tolist") else vector
        for write in self._writers:
            write(values)
        if self._write_stamp:
            self._write_stamp(stamp)
        return message

    def check(self, message_type: Any) -> None:
        """Raise DataError unless this rclpy class has every field that the task names."""
        zeros = [0.0] * (max(self.indices, default=0) + 1)
        self.write(message_type(), zeros, safe=True)
        message = self.write(message_type(), zeros)
        self.read(message)
        self.jump_count(message)

    def frame(self, message: Any) -> str:
        """The header's frame, if this topic has positions. An IMU's, say, rides on the robot."""
        placed = any(field.is_position for field in self.fields)
        return getattr(getattr(message, "header", None), "frame_id", "") if placed else ""

    def jump_count(self, message: Any) -> Any:
        """What changes whenever the robot's own estimate jumps; None if nothing does."""
        if not isinstance(self.spec, StateSource) or self.spec.jump_counter is None:
            return None
        with self._naming_the_topic():
            return getter(resolved(message, parse_path(self.spec.jump_counter)))(message)

    @contextmanager
    def _naming_the_topic(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            key = "state" if isinstance(self.spec, StateSource) else "command"
            raise DataError(f"robot.{key}, topic '{self.topic}': {error}") from None

    def _extraction(self, message: Any, field: Term) -> Extraction:
        combine: Callable[[Sequence[float]], float] | None = None
        if field.rotation:
            paths = (*self._orientation_paths(message), *vector_paths(field.path[:-1]))
            axis, inverse = AXES.index(field.path[-1]), field.rotation == "body"

            def combine(numbers: Sequence[float]) -> float:
                return rotated(numbers[:4], numbers[4:], inverse)[axis]

        elif attitude := quaternion_of_angle(message, field.path):
            paths, combine = attitude, partial(euler_angle, angle=str(field.path[-1]))
        else:
            paths = (field.path,)
        return [getter(number_path(message, path)) for path in paths], combine

    def _reader(self, message: Any, field: Term) -> Getter:
        (parts, combine), scale, offset = (
            self._extraction(message, field),
            field.scale,
            field.offset,
        )
        if combine is None:
            (part,) = parts
            return lambda message: float(part(message)) * scale + offset
        return lambda message: combine([float(part(message)) for part in parts]) * scale + offset

    def _prepare(self, message: Any, safe: bool) -> None:
        overrides = self.spec.safe if isinstance(self.spec, CommandTopic) else {}
        # A message that has carried the safe command must not keep any of it.
        for key in overrides if self._target[0] is message else ():
            top = str(resolved(message, parse_path(key))[0])
            setattr(message, top, getattr(type(message)(), top))
        for key, text in self.spec.fixed_fields().items():
            set_constant(message, parse_path(key), text)
        replaced = []
        for key, text in overrides.items() if safe else ():
            set_constant(message, parse_path(key), text)
            replaced.append(resolved(message, parse_path(key)))

        writers: list[Writer] = []
        angles: dict[tuple[FieldPath, ...], dict[str, Getter]] = {}
        vectors: dict[tuple[FieldPath, str], dict[str, Getter]] = {}
        for index, field in self._links:
            owner, part = field.path[:-1], str(field.path[-1])
            resolved(message, owner, grow=True)
            value = field_value(index, field)
            if field.rotation:
                vectors.setdefault((owner, field.rotation), {})[part] = value
            elif paths := quaternion_of_angle(message, field.path):
                angles.setdefault(paths, {})[part] = value
            else:
                path = number_path(message, resolved(message, field.path, grow=True))
                if not any(path[: len(prefix)] == prefix for prefix in replaced):
                    writers.append(number_writer(message, path, value))
        writers += [angle_writer(message, paths, parts) for paths, parts in angles.items()]
        for (owner, rotation), parts in vectors.items():
            attitude = self._orientation_paths(message)
            writers.append(vector_writer(message, owner, attitude, rotation, parts))
        self._write_stamp = stamp_writer(message, self._stamp_path(message))
        self._writers, self._target = writers, (message, safe)

    def _stamp_path(self, message: Any) -> FieldPath | None:
        if self.spec.stamp is None:
            return next(
                (resolved(message, path) for path in _STAMPS if has_field(message, path)), None
            )
        if self.spec.stamp.lower() == "none":
            return None
        return resolved(message, parse_path(self.spec.stamp))

    def _orientation_paths(self, message: Any) -> tuple[FieldPath, ...]:
        assert isinstance(self.spec, StateSource)
        given = self.spec.orientation
        for path in [resolved(message, parse_path(given))] if given else _ORIENTATIONS:
            if has_field(message, path) and (paths := quaternion_paths(message, path)):
                return paths
        raise DataError("world() and body() need `orientation`: name this message's quaternion")
