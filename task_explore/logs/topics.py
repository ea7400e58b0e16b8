"""A bag's topics to a task's signals, through the same bindings as live topics."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from task_explore.bindings.agreement import stretches
from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.control import ControlSignal, control_signals
from task_explore.bindings.twists import rate_findings, witness
from task_explore.errors import DataError, shorten
from task_explore.logs.bags import Bag
from task_explore.logs.batches import Batch
from task_explore.logs.cleaning import Mask
from task_explore.logs.clocks import Clock, common_times
from task_explore.logs.recorded import RUN_TOPIC, stored_names
from task_explore.logs.streams import Signals, Stream, in_order
from task_explore.logs.tally import Tally
from task_explore.records import Array
from task_explore.task.fields import path_text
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
        kind = next(each.type for each in bag.topics if each.name == topics[0])
        readers.append(
            _Reader(binding, topics[0], witness(binding, kind) if binding in sources else None)
        )
        by_topic |= dict.fromkeys(topics, readers[-1])
    for topic, received, batch in bag.read(by_topic):
        by_topic[topic].add(received, batch)
    parts = [part for reader in readers for part in reader.parts(bag, tally)]
    sensed = [part for part in parts if part.binding in sources]
    origin = min(int(part.received[0]) for part in parts)
    times = common_times([part.clock(origin) for part in parts], task.dt, tally)
    kept: list[Mask | slice] = [slice(None)] * len(parts)
    for signal in control_signals(task):
        kept[: len(sensed)] = _in_control(signal, bag, sensed, tally)
    streams, conflicts = [], []
    for part, own, rows in zip(parts, times, kept, strict=True):
        binding, count = part.binding, len(part.indices)
        values = part.values[rows, :count].copy()
        streams.append(
            in_order(Stream(part.topic, part.indices, own[rows], values, binding.timeout), tally)
        )
        if part.values.shape[1] > count:
            some = np.argsort(own, kind="stable")[stretches(len(own))]
            found = rate_findings(
                task, binding, own[some], part.values[some, count:], part.topic, True
            )
            conflicts += [finding for finding in found if finding.level == "problem"]
    return Signals(streams[: len(sensed)], streams[len(sensed) :], conflicts)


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
    signal: ControlSignal, bag: Bag, readers: list["_Part"], tally: Tally
) -> list[Mask]:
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


class _Part(NamedTuple):
    """Those fields of a topic that come in the same messages."""

    binding: Binding
    topic: str
    indices: list[int]
    received: np.ndarray  # (n,) ns, rising
    stamps: np.ndarray  # (n,) ns; 0 if there are none
    values: Array  # (n, len(indices)), and then what the topic's witness read

    def clock(self, origin: int) -> Clock:
        stamps = (self.stamps - origin) * 1e-9 if self.stamps.any() else None
        return Clock(self.topic, (self.received - origin) * 1e-9, stamps)


class _Reader:
    """Gathers one topic's batches. Several publishers may share it, each with its own joints."""

    def __init__(self, binding: Binding, topic: str, witnessing: Binding | None) -> None:
        self._binding, self._topic, self._witness = binding, topic, witnessing
        self._batches: list[tuple[dict[int, Array], tuple[np.ndarray, ...]]] = []
        self._refusals: dict[str, int] = {}

    def add(self, received: list[int], batch: Batch) -> None:
        binding, count = self._binding, len(received)
        try:
            with np.errstate(all="ignore"):
                columns = binding.read_batch(batch.sample, batch.columns)
            if not columns:
                binding.read(batch.sample)  # says what it lacks
            stamps = binding.stamp_batch(batch.sample, batch.columns)
            jumps = binding.jump_count(batch.columns)
        except DataError as error:
            self._refusals[str(error)] = self._refusals.get(str(error), 0) + count
            return
        if self._witness:
            witnessed = self._witness.read_batch(batch.sample, batch.columns)
            columns |= {len(binding.names) + place: each for place, each in witnessed.items()}
        none = np.zeros(count, dtype=np.int64)
        extras = (none if each is None else each.astype(np.int64) for each in (stamps, jumps))
        self._batches.append((columns, (np.array(received), *extras)))

    def parts(self, bag: Bag, tally: Tally) -> Iterator[_Part]:
        binding, topic, batches, self._batches = self._binding, self._topic, self._batches, []
        groups: dict[tuple[int, ...], list[int]] = {}
        for place, field in enumerate(binding.fields):
            having = tuple(index for index, (columns, _) in enumerate(batches) if place in columns)
            if not having:
                lack = (
                    f"no message on {topic} has {path_text(field.path)}: see `task-explore inspect`"
                )
                damage = f"no message on {topic} can be decoded: it is damaged"
                raise DataError(
                    f"{bag.path}: {lack if batches else next(iter(self._refusals), damage)}"
                )
            groups.setdefault(having, []).append(place)
        text = f"messages on {topic} have none of the fields that the task names and are left out"
        tally.add("unreadable", sum(self._refusals.values()), text)
        witnessed = range(
            len(binding.names),
            len(binding.names) + len(self._witness.names if self._witness else ()),
        )
        for having, places in groups.items():
            columns, clocks = zip(*(batches[index] for index in having), strict=True)
            received, stamps, jumps = map(np.concatenate, zip(*clocks, strict=True))
            order = np.argsort(received, kind="stable")
            values = np.empty((len(order), len(places) + len(witnessed)))
            for column, place in enumerate((*places, *witnessed)):
                pieces = [
                    each[place] if place in each else np.full(len(times), np.nan)
                    for each, (times, *_) in zip(columns, clocks, strict=True)
                ]
                values[:, column] = np.concatenate(pieces)[order]
            jumped = np.flatnonzero(np.diff(jumps[order])) + 1
            tally.add("jump", len(jumped), f"resets of the estimate on {topic} are left out")
            values[jumped] = np.nan
            names = ", ".join(binding.names[place] for place in places)
            label = f"{topic} ({names})" if len(groups) > 1 else topic
            indices = [binding.indices[place] for place in places]
            yield _Part(binding, label, indices, received[order], stamps[order], values)
