"""What differs between two task files: whether data and models of one still hold for the other."""

from collections.abc import Iterator
from typing import NamedTuple

from task_explore.task.fields import Term
from task_explore.task.reading import read_document
from task_explore.task.robot import VectorTopic
from task_explore.task.schema import TaskFile
from task_explore.task.task import Task


class Rebinding(NamedTuple):
    """A change to the `robot` block, in words."""

    text: str
    changes_meaning: bool  # for certain; another topic name, say, may carry the same signal


def changed_keys(before: Task, after: Task) -> list[str]:
    """The top-level keys whose values differ. Comments and layout do not count."""
    old, new = _values(before), _values(after)
    return [key for key in new if new[key] != old[key]]


def _values(task: Task) -> dict[str, object]:
    written = read_document(task.source, task.origin, TaskFile)
    return dict(written) | {"serve": task.serve, "policy": task.policy}


def rebindings(before: Task, after: Task) -> list[Rebinding]:
    """How states are read and inputs sent differently. Binding a signal at first is no change."""
    old, new = dict(_links(before)), dict(_links(after))
    topics = {spec.topic for spec, _ in old.values()}
    found = []
    for name in (name for name in new if name in old):
        (was, field), (now, new_field) = old[name], new[name]
        frames = {getattr(spec, "orientation", None) for spec in (was, now)}
        if not _same_field(field, new_field) or (field.rotation and len(frames) > 1):
            found.append(Rebinding(f"'{name}' has another field, sign, scale or frame", True))
        elif was.topic != now.topic:
            found.append(
                Rebinding(f"'{name}' is on {now.topic}, not {was.topic}", now.topic in topics)
            )
        elif was.fixed_fields() != now.fixed_fields():
            found.append(Rebinding(f"{now.topic} has other constants", False))
    origins = {frozenset(task.robot.origin) for task in (before, after) if task.robot}
    if old and new and len(origins) > 1:
        found.append(Rebinding("`origin` names other states", False))
    return list(dict.fromkeys(found))


def _links(task: Task) -> Iterator[tuple[str, tuple[VectorTopic, Term]]]:
    for spec in (*task.robot.state, *task.robot.command) if task.robot else ():
        for link in spec.links():
            yield link.name, (spec, link.field)


def _same_field(first: Term, second: Term) -> bool:
    """`linear.x` and `twist.linear.x` are one field, in a plain message and in a stamped one."""
    shared = min(len(first.path), len(second.path))
    return first._replace(path=first.path[-shared:]) == second._replace(path=second.path[-shared:])
