"""Fields of messages by path. Reading serves rclpy and rosbags objects alike; writing, rclpy's."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from task_explore.errors import DataError, TaskError, not_one_of, shorten
from task_explore.task.fields import AXES, FieldPath, Item, path_text

Getter = Callable[[Any], Any]
Setter = Callable[[Any], None]

JOINT_STATE = "sensor_msgs/msg/JointState"

# Where messages keep the names of a list's entries: beside the list, or in each entry.
_NAME_LISTS = ("name", "joint_names")
_ENTRY_NAMES = ("name", "child_frame_id")


class MissingEntry(DataError):
    """A list lacks an entry, which another message on the same topic may bring."""

    def __str__(self) -> str:
        # Worded only when shown: on a topic with split fields, most messages lack some.
        where, key, names, count = self.args
        if isinstance(key, str) and key not in names:
            return f"in {where}, the name {not_one_of(key, names)}"
        return f"{where} has {count} entries, and so none for [{key}]"


def message_class(name: str) -> Any:
    """The installed class of a type such as nav_msgs/msg/Odometry or std_srvs/srv/Trigger."""
    package, *_, kind = name.split("/")
    try:
        return getattr(import_module(f"{package}.{'srv' if '/srv/' in name else 'msg'}"), kind)
    except (ImportError, AttributeError):
        raise TaskError(
            f"the type {shorten(name)} is not installed: check its spelling, and source "
            f"the workspace that holds {shorten(package)}"
        ) from None


def field_names(message: Any) -> list[str]:
    """The fields of a message; none for a number or a list."""
    if dataclasses.is_dataclass(message):
        return [field.name for field in dataclasses.fields(message) if field.name[0].islower()]
    return list(getattr(message, "get_fields_and_field_types", dict)())


def is_list(value: Any) -> bool:
    """Whether a field's value is an array or a sequence."""
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def resolved(message: Any, path: FieldPath, grow: bool = False) -> FieldPath:
    """`path`, checked against a message, with x, y and z of an array turned into indices.

    With `grow`, lists get the entries that the path needs.
    """
    done: list[str | Item] = []
    owner, value = None, message
    for step in _stamped_or_not(message, path):
        where = path_text(tuple(done)) or _kind(message)
        if step in AXES and is_list(value):
            step = Item(AXES.index(step))
        if isinstance(step, Item):
            if not is_list(value):
                raise DataError(f"{where} is not a list, so it has no [{step.key}]")
            if grow:
                _grow(owner, str(done[-1]), step.key)
            index = _index(owner, value, step.key, where)
            owner, value = value, value[index]
        elif step in field_names(value):
            owner, value = value, getattr(value, step)
        elif is_list(value):
            raise DataError(f"{where} is a list: choose an entry, as in {where}[0]")
        else:
            raise DataError(f"in {where}, the field {not_one_of(step, field_names(value))}")
        done.append(step)
    return tuple(done)


def getter(path: FieldPath) -> Getter:
    """A fast reader of a resolved path."""
    last = max((i for i, step in enumerate(path) if isinstance(step, Item)), default=None)
    if last is None:
        return attrgetter(path_text(path)) if path else lambda message: message
    step, rest = path[last], getter(path[last + 1 :])
    assert isinstance(step, Item)
    if isinstance(step.key, int):
        entries, entry = getter(path[:last]), itemgetter(step.key)
        return lambda message: rest(entry(entries(message)))
    holder, name, key = getter(path[: last - 1]), str(path[last - 1]), step.key

    def by_name(message: Any) -> Any:
        owner = holder(message)
        entries = getattr(owner, name)
        return rest(entries[_index(owner, entries, key, name)])

    return by_name


def setter(message: Any, path: FieldPath) -> Setter:
    """A writer of one field of this very message, which gets any list entries that it needs."""
    path = resolved(message, path, grow=True)
    owner, step = getter(path[:-1])(message), path[-1]
    if isinstance(step, str):
        return lambda value: setattr(owner, step, value)
    index = _index(getter(path[:-2])(message), owner, step.key, path_text(path[:-1]))
    return lambda value: owner.__setitem__(index, value)


def set_constant(message: Any, path: FieldPath, text: str) -> None:
    """Store text from a task file as the field's own type. An array takes it in every entry."""
    path = resolved(message, path, grow=True)
    present = getter(path)(message)
    if isinstance(present, np.ndarray):
        for index in range(len(present)):
            set_constant(message, (*path, Item(index)), text)
        return
    try:
        setter(message, path)(constant(present, path, text))
    except (AssertionError, OverflowError):  # rclpy's and NumPy's checks of the range
        raise _misfit(present, path, text) from None


def constant(present: Any, path: FieldPath, text: str) -> Any:
    """Text from a task file as the type of the field at `path`, which now holds `present`."""
    if isinstance(present, str):
        return text
    word = text.strip().lower()
    try:
        if isinstance(present, bool | np.bool_):
            return {"true": True, "false": False, "1.0": True, "0.0": False}[
                word if word.isalpha() else repr(float(word))
            ]
        return as_field_type(present)(math.nan if word == ".nan" else float(word))
    except (KeyError, ValueError, OverflowError):
        raise _misfit(present, path, text) from None


def _misfit(present: Any, path: FieldPath, text: str) -> DataError:
    return DataError(
        f"{path_text(path)} is of type {type(present).__name__} and cannot be '{shorten(text)}'"
    )


def as_field_type(present: Any) -> Callable[[float], Any]:
    """What turns a float into the type of a field that now holds `present`."""
    if isinstance(present, bool | np.bool_):
        return lambda value: bool(value > 0.5)
    if isinstance(present, int | np.integer):
        return round
    if isinstance(present, float | np.floating):
        return float
    choices = f": go on to one of {', '.join(field_names(present))}" if field_names(present) else ""
    raise DataError(f"is not a number{': choose an entry' if is_list(present) else choices}")


def _kind(message: Any) -> str:
    return type(message).__name__.rpartition("__")[2]


def _stamped_or_not(message: Any, path: FieldPath) -> FieldPath:
    """Lets linear.x and twist.linear.x each serve both Twist and TwistStamped."""
    fields = field_names(message)
    if not path or path[0] in fields:
        return path
    if len(fields) == 2 and fields[0] == "header":
        return (fields[1], *path) if path[0] in field_names(getattr(message, fields[1])) else path
    return path[1:] if len(path) > 1 and path[0] == _kind(message).lower().rstrip("3") else path


def _entry_names(owner: Any, entries: Sequence[Any]) -> list[str]:
    for field in _NAME_LISTS:
        if is_list(getattr(owner, field, None)):
            return getattr(owner, field)
    for field in _ENTRY_NAMES:
        if len(entries) and hasattr(entries[0], field):
            return [getattr(entry, field) for entry in entries]
    return []


def _index(owner: Any, entries: Sequence[Any], key: int | str, where: str) -> int:
    names = _entry_names(owner, entries) if isinstance(key, str) else []
    index = key if isinstance(key, int) else names.index(key) if key in names else len(entries)
    if index >= len(entries):
        raise MissingEntry(where, key, names, len(entries))
    return index


def _grow(owner: Any, field: str, key: int | str) -> None:
    entries = getattr(owner, field)
    sequence = re.match(r"sequence<([\w/]+)", owner.get_fields_and_field_types()[field])
    if sequence is None:
        return
    kind = sequence[1]
    new = message_class(kind) if "/" in kind else {"string": str, "boolean": bool}.get(kind, int)
    if isinstance(key, str):
        names = _entry_names(owner, entries)
        if key not in names:
            if any(is_list(getattr(owner, field, None)) for field in _NAME_LISTS):
                names.append(key)
            elif label := next((field for field in _ENTRY_NAMES if hasattr(new(), field)), None):
                entries.append(new(**{label: key}))
                return
            else:
                return
        key = names.index(key)
    entries.extend(new() for _ in range(key + 1 - len(entries)))
