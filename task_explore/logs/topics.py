"""A bag's topics to a task's signals, through the same bindings as live topics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.errors import DataError, shorten
from task_explore.logs.bags import Bag
from task_explore.logs.batches import Batch
from task_explore.logs.clocks import Clock, common_times
from task_explore.logs.streams import Signals, Stream, in_order
from task_explore.logs.tally import Tally

if TYPE_CHECKING:
    from task_explore.task.task import Task


def read_topics(task: Task, bag: Bag, tally: Tally) -> Signals:
    """The states and commands in a bag, on one clock."""
    sources = state_bindings(task)
    bindings = [*sources, *(binding for binding in command_bindings(task) if binding.indices)]
    readers = {}
    for binding in bindings:
        topic = _topic_of(binding.topic, bag, tally)
        readers[topic] = _Reader(binding, topic)
    for topic, received, batch in bag.read(readers):
        readers[topic].add(received, batch)
    for reader in readers.values():
        reader.finish(bag, tally)
    origin = min(int(reader.received[0]) for reader in readers.values())
    times = common_times([reader.clock(origin) for reader in readers.values()], tally)
    streams = [
        in_order(Stream(topic, each.binding.indices, own, each.values, each.binding.timeout), tally)
        for (topic, each), own in zip(readers.items(), times, strict=True)
    ]
    return Signals(streams[: len(sources)], streams[len(sources) :])


def _topic_of(name: str, bag: Bag, tally: Tally) -> str:
    """The recorded topic that a task's `name` means: a relative one may be in a namespace."""
    present = list(dict.fromkeys(topic.name for topic in bag.topics if topic.messages))
    found = [topic for topic in present if topic.lstrip("/") == name.lstrip("/")]
    if not found and not name.startswith("/"):
        found = [topic for topic in present if topic.endswith(f"/{name}")]
        tally.add("namespace", len(found) == 1, f"the topic {name} was found as {''.join(found)}")
    if len(found) > 1:
        raise DataError(
            f"{bag.path}: the topic '{name}' could be {shorten(' or '.join(found), 400)}: "
            "name one in the task's robot block"
        )
    if not found:
        topics = ", ".join(f"{t.name} ({t.type}, {t.messages})" for t in bag.topics) or "no topics"
        raise DataError(
            f"{bag.path}: has no messages on the topic '{name}'; it holds {shorten(topics, 2000)}. "
            "Name the right one in the task's robot block: `task-explore inspect` drafts one"
        )
    return found[0]


class _Reader:
    """Gathers one topic's batches."""

    def __init__(self, binding: Binding, topic: str) -> None:
        self.binding, self._topic = binding, topic
        self._parts: list[tuple[np.ndarray, ...]] = []
        self._refusal: DataError | None = None
        self._refused = 0

    def add(self, received: list[int], batch: Batch) -> None:
        try:
            with np.errstate(all="ignore"):
                values = self.binding.read_batch(batch.sample, batch.columns)
            stamps = self.binding.stamp_batch(batch.sample, batch.columns)
            jumps = self.binding.jump_count(batch.columns)
        except DataError as error:
            # Several publishers may share a topic, each with its own joints or frames.
            self._refusal, self._refused = error, self._refused + len(received)
            return
        none = np.zeros(len(received), dtype=np.int64)
        extras = (none if each is None else each.astype(np.int64) for each in (stamps, jumps))
        self._parts.append((np.array(received), values, *extras))

    def finish(self, bag: Bag, tally: Tally) -> None:
        if not self._parts:
            cause = self._refusal or f"no message on {self._topic} can be decoded: it is damaged"
            raise DataError(f"{bag.path}: {cause}")
        text = f"messages on {self._topic} lack a field that the task names and are left out"
        tally.add("unreadable", self._refused, text)
        columns = [np.concatenate(part) for part in zip(*self._parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        self.received, self.values, self._stamps, jumps = (column[order] for column in columns)
        self._parts.clear()
        jumped = np.flatnonzero(np.diff(jumps)) + 1
        tally.add("jump", len(jumped), f"resets of the estimate on {self._topic} are left out")
        self.values[jumped] = np.nan

    def clock(self, origin: int) -> Clock:
        stamps = (self._stamps - origin) * 1e-9 if self._stamps.any() else None
        return Clock(self._topic, (self.received - origin) * 1e-9, stamps)
