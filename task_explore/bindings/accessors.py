"""Readers and writers of numbers, attitudes, vectors and times, prepared once for a message."""

from collections.abc import Callable, Sequence
from typing import Any

from task_explore.bindings.messages import (
    Getter,
    as_field_type,
    field_names,
    getter,
    is_list,
    resolved,
    setter,
)
from task_explore.bindings.rotations import quaternion, rotated
from task_explore.errors import DataError
from task_explore.task.fields import AXES, EULER_ANGLES, FieldPath, Item, Term, path_text

Writer = Callable[[Sequence[float]], None]


def has_field(message: Any, path: FieldPath) -> bool:
    """Whether the path leads anywhere in this message."""
    try:
        resolved(message, path)
    except DataError:
        return False
    return True


def number_path(message: Any, path: FieldPath) -> FieldPath:
    """`resolved`, for a path that must end at a number."""
    path = resolved(message, path)
    present = getter(path)(message)
    try:
        as_field_type(present)
    except DataError as error:
        raise DataError(f"{path_text(path)} {error}") from None
    return path


def vector_paths(path: FieldPath) -> tuple[FieldPath, ...]:
    """Where x, y and z are."""
    return tuple((*path, axis) for axis in AXES)


def quaternion_paths(message: Any, path: FieldPath) -> tuple[FieldPath, ...] | None:
    """Where w, x, y and z are, if `path` is a quaternion. An array has w first, as in PX4."""
    value = getter(resolved(message, path))(message)
    if is_list(value):
        return tuple((*path, Item(index)) for index in range(4)) if len(value) == 4 else None
    return tuple((*path, part) for part in "wxyz") if "w" in field_names(value) else None


def quaternion_of_angle(message: Any, path: FieldPath) -> tuple[FieldPath, ...] | None:
    """The quaternion's paths, if `path` ends in an angle that the message has no field for."""
    is_angle = path[-1] in EULER_ANGLES and not has_field(message, path)
    return quaternion_paths(message, path[:-1]) if is_angle else None


def _group_reader(message: Any, paths: tuple[FieldPath, ...]) -> Getter:
    readers = [getter(number_path(message, path)) for path in paths]
    return lambda message: [float(read(message)) for read in readers]


def field_value(index: int, field: Term) -> Callable[[Sequence[float]], float]:
    """What gives a field's number from the whole vector."""
    scale, offset = field.scale, field.offset
    return lambda vector: (vector[index] - offset) / scale


def number_writer(message: Any, path: FieldPath, value: Getter) -> Writer:
    """Writes one number, as the field's own type."""
    store, convert = setter(message, path), as_field_type(getter(path)(message))
    return lambda vector: store(convert(value(vector)))


def angle_writer(message: Any, paths: tuple[FieldPath, ...], parts: dict[str, Getter]) -> Writer:
    """Writes a quaternion from some of roll, pitch and yaw; the others are 0."""
    stores = [setter(message, path) for path in paths]

    def write(vector: Sequence[float]) -> None:
        q = quaternion(**{angle: value(vector) for angle, value in parts.items()})
        for store, number in zip(stores, q, strict=True):
            store(number)

    return write


def vector_writer(
    message: Any,
    path: FieldPath,
    orientation: tuple[FieldPath, ...],
    rotation: str,
    parts: dict[str, Getter],
) -> Writer:
    """Writes a vector from some of its components, turned by the message's orientation."""
    stores = [setter(message, component) for component in vector_paths(path)]
    attitude = _group_reader(message, orientation)
    if not any(attitude(message)):
        setter(message, orientation[0])(1.0)

    def write(vector: Sequence[float]) -> None:
        x, y, z = (parts[axis](vector) if axis in parts else 0.0 for axis in AXES)
        turned = rotated(attitude(message), (x, y, z), inverse=rotation == "world")
        for store, number in zip(stores, turned, strict=True):
            store(number)

    return write


def stamp_unit(message: Any, path: FieldPath) -> int | None:
    """Nanoseconds per count: whole numbers are microseconds, others seconds. None for a Time."""
    value = getter(path)(message)
    if hasattr(value, "nanosec"):
        return None
    return 1000 if as_field_type(getter(number_path(message, path))(message)) is round else 10**9


def stamp_reader(message: Any, path: FieldPath | None) -> Getter:
    """Reads a time in nanoseconds; None without a path."""
    if path is None:
        return lambda message: None
    read, unit = getter(path), stamp_unit(message, path)
    if unit is None:
        return lambda message: (time := read(message)).sec * 10**9 + time.nanosec
    return lambda message: round(read(message) * unit)


def stamp_writer(message: Any, path: FieldPath | None) -> Callable[[int], None] | None:
    """Writes a time given in nanoseconds."""
    if path is None:
        return None
    time, store, unit = getter(path)(message), setter(message, path), stamp_unit(message, path)

    def write(stamp: int) -> None:
        if unit is None:
            time.sec, time.nanosec = divmod(stamp, 10**9)
        else:
            store(stamp // unit if unit == 1000 else stamp / unit)

    return write
