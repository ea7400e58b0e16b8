"""A bag's topics to a task's signals, through the same bindings as live topics."""

import numpy as np
from numpy.typing import NDArray

from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.control import ControlSignal, control_signals
from task_explore.errors import DataError, shorten
from task_explore.logs.bags import Bag
from task_explore.logs.batches import Batch
from task_explore.logs.clocks import Clock, common_times
from task_explore.logs.recorded import RUN_TOPIC, stored_names
from task_explore.logs.streams import Signals, Stream, in_order
from task_explore.logs.tally import Tally
from task_explore.task.task import Task


def read_topics(task: Task, bag: Bag, tally: Tally) -> Signals:
    """The states and commands in a bag, on one clock."""
    sources = state_bindings(task)
    commands = [binding for binding in command_bindings(task) if binding.indices]
    other = task.robot and task.robot.logged_command
    if other and not _topics_of(commands[0].topic, bag, Tally("")):
        commands = [Binding(other, task.inputs)]
    bindings = [*sources, *commands]
    readers = []
    by_topic: dict[str, _Reader] = {}
    for binding in bindings:
        topics = _topics_of(binding.topic, bag, tally)
        if not topics:
            raise _missing(binding.topic, bag)
        readers.append(_Reader(binding, topics[0]))
        by_topic |= dict.fromkeys(topics, readers[-1])
    for topic, received, batch in bag.read(by_topic):
        by_topic[topic].add(received, batch)
    for reader in readers:
        reader.finish(bag, tally)
    origin = min(int(reader.received[0]) for reader in readers)
    times = common_times([reader.clock(origin) for reader in readers], tally)
    kept = [np.ones(len(own), dtype=bool) for own in times]
    for signal in control_signals(task):
        kept[: len(sources)] = _in_control(signal, bag, readers[: len(sources)], tally)
    streams = [
        Stream(each.topic, each.binding.indices, own[rows], each.values[rows], each.binding.timeout)
        for each, own, rows in zip(readers, times, kept, strict=True)
    ]
    streams = [in_order(stream, tally) for stream in streams]
    return Signals(streams[: len(sources)], streams[len(sources) :])


def _topics_of(name: str, bag: Bag, tally: Tally) -> list[str]:
    """The recorded topics that a task's `name` means: a relative one may be in a namespace.

    Only a run that was resumed under other names has several.
    """
    present = list(dict.fromkeys(topic.name for topic in bag.topics if topic.messages))
    stored = stored_names(bag.path, name) if any(t.name == RUN_TOPIC for t in bag.topics) else ()
    found = [each for each in present if each.lstrip("/") == name.lstrip("/") or each in stored]
    if found or name.startswith("/"):
        return found
    found = [topic for topic in present if topic.endswith(f"/{name}")]
    tally.add("namespace", len(found) == 1, f"the topic {name} was found as {''.join(found)}")
    if len(found) > 1:
        raise DataError(
            f"{bag.path}: the topic '{name}' could be {shorten(' or '.join(found), 400)}: "
            "name one in the task's robot block"
        )
    return found


def _missing(name: str, bag: Bag) -> DataError:
    topics = ", ".join(f"{t.name} ({t.type}, {t.messages})" for t in bag.topics) or "no topics"
    return DataError(
        f"{bag.path}: has no messages on the topic '{name}'; it holds {shorten(topics, 2000)}. "
        "Name the right one in the task's robot block: `task-explore inspect` drafts one"
    )


def _in_control(
    signal: ControlSignal, bag: Bag, readers: list["_Reader"], tally: Tally
) -> list[NDArray[np.bool_]]:
    """Each reader's samples from between two reports of control; all, if the bag has no report."""
    batches = bag.read(_topics_of(signal.topic, bag, tally), block_messages=1)
    reports = sorted((times[0], not signal.refusal(batch.sample)) for _, times, batch in batches)
    if not reports:
        return [np.ones(len(reader.received), dtype=bool) for reader in readers]
    times, granted = map(np.array, zip(*reports, strict=True))
    kept = []
    for reader in readers:
        last = np.searchsorted(times, reader.received, side="right") - 1
        fresh = (last >= 0) & (reader.received - times[last] <= signal.timeout * 1e9)
        kept.append(fresh & granted[last] & granted[np.minimum(last + 1, len(times) - 1)])
        if not kept[-1].any():
            raise DataError(
                f"{bag.path}: {signal.topic} never grants control, so the commands had no effect. "
                "If these commands are a pilot's own, take `control` out of the task"
            )
        text = f"samples of {reader.topic} from while the commands had no control are left out"
        tally.add("gap", (~kept[-1]).sum(), text)
    return kept


class _Reader:
    """Gathers one topic's batches."""

    def __init__(self, binding: Binding, topic: str) -> None:
        self.binding, self.topic = binding, topic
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
            cause = self._refusal or f"no message on {self.topic} can be decoded: it is damaged"
            raise DataError(f"{bag.path}: {cause}")
        text = f"messages on {self.topic} lack a field that the task names and are left out"
        tally.add("unreadable", self._refused, text)
        columns = [np.concatenate(part) for part in zip(*self._parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        self.received, self.values, self._stamps, jumps = (column[order] for column in columns)
        self._parts.clear()
        jumped = np.flatnonzero(np.diff(jumps)) + 1
        tally.add("jump", len(jumped), f"resets of the estimate on {self.topic} are left out")
        self.values[jumped] = np.nan

    def clock(self, origin: int) -> Clock:
        stamps = (self._stamps - origin) * 1e-9 if self._stamps.any() else None
        return Clock(self.topic, (self.received - origin) * 1e-9, stamps)
