"""The signals in a log, whatever the task."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from task_explore.bindings.messages import field_names
from task_explore.errors import DataError
from task_explore.logs.clocks import Clock, common_times
from task_explore.logs.sources import open_tables, storage_files
from task_explore.logs.streams import fresh_samples, period_of
from task_explore.logs.tally import Tally
from task_explore.logs.timeline import Timeline
from task_explore.records import Array, is_number
from task_explore.task.log import UNITS, Column

TABLE = "table"
LONGEST_LIST = 16  # longer ones are pictures, scans and covariances, not signals
_BULKY = ("Image", "PointCloud", "LaserScan", "OccupancyGrid", "Marker", "Path", "TFMessage")
_UNLISTED = ("header", "stamp", "timestamp", "layout")

_Batches = list[tuple[Array, Array]]  # times received above stamps, (2, n); and one field, (n,)


class Signal(NamedTuple):
    """One column or message field."""

    name: str  # as a task file writes it
    low: float
    high: float
    middle: float  # the median
    reach: float  # from the median to most values; spikes hardly change it
    period: float  # s from one new sample to the next; infinite if not known
    counts: bool  # it runs as a clock or a counter does
    held: float  # the share of samples that repeat the one before


class Source(NamedTuple):
    """A topic, or a whole table."""

    name: str
    type: str  # TABLE for a table
    samples: int
    period: float  # s, of its fastest signal
    signals: list[Signal]
    remark: str = ""
    clock: Column | None = None  # a CSV file's time


def survey(
    paths: Sequence[Path],
    tally: Tally,
    definitions: Sequence[Path] = (),
    time: str | None = None,
    unit: str | None = None,
) -> list[Source]:
    """Every topic of a bag, or every table of some files, whose `time` and `unit` may be given."""
    if storage_files(paths[0]):
        return _topics(paths[0], tally, definitions)
    tables = [
        table
        for path in paths
        for table in open_tables(path, [time] if time else None, None, tally)
    ]
    sources: dict[int, Source] = {}
    likely: dict[str, str | None] = {}
    for table in sorted(tables, key=lambda table: -table.path.stat().st_size):
        try:
            given = (
                [Column(column=time)] if time and (table.matches(time) or not tables[1:]) else []
            )
            timeline = Timeline(table, given, None)
            heading = timeline.heading.text
            if unit and table.clock is None:
                timeline = Timeline(table, [Column(column=heading, unit=unit)], None)
            sources[id(table)] = _table(
                timeline, likely.get(heading), Tally() if tables[1:] else tally
            )
            likely.setdefault(heading, timeline.unit)
        except DataError as error:
            if len(tables) == 1:
                raise
            remark = str(error).removeprefix(str(table.path)).lstrip(": ")
            sources[id(table)] = Source(table.name, TABLE, 0, np.inf, [], remark)
    return [sources[id(table)] for table in tables]


def _signal(name: str, times: Array, values: Array) -> Iterator[Signal]:
    times, values = times[is_number(values)], values[is_number(values)]
    if not len(values):
        return
    low, lower, middle, upper, high = np.quantile(values, [0, 0.02, 0.5, 0.98, 1]).tolist()
    steps = np.diff(values)
    period = period_of(times[fresh_samples(values[:, None], name, Tally())])
    held = float(np.mean(steps == 0)) if len(steps) else 1.0
    reach = max(upper - middle, middle - lower) or high - low
    yield Signal(name, low, high, middle, reach, period, _counts(times, values), held)


def _counts(times: Array, values: Array) -> bool:
    """Whether a signal keeps rising by one whole number, or in proportion to the time."""
    steps = np.diff(values)
    if len(steps) < 10 or not (steps > 0).any() or not np.ptp(times):
        return False
    usual = np.median(steps[steps > 0])
    # A counter may wrap, and may be logged faster than it counts.
    if usual == round(usual) and np.mean(steps[steps != 0] == usual) > 0.9:
        return True
    return bool(np.mean(steps >= 0) > 0.98 and np.corrcoef(times, values)[0, 1] > 0.99999)


def _table(timeline: Timeline, likely: str | None, tally: Tally) -> Source:
    table, signals, fastest = timeline.table, {}, np.empty(0)
    columns = [i for i, h in enumerate(table.headings) if h.text and i != timeline.column]
    for clock, values in timeline.samples(columns, 1.0, tally, columns, likely):
        (times,) = common_times([clock], np.inf, Tally())
        fastest = max(fastest, times, key=len)
        for column, numbers in values.items():
            text, bare, unit = table.headings[column]
            # As `fit` will read it: a unit that the heading itself shows is the task's business.
            signals[column] = [
                *_signal(text, times, numbers * UNITS[unit if unit and text == bare else "m"])
            ]
    found = [signal for column in sorted(signals) for signal in signals[column]]
    time = Column(column=timeline.heading.text).model_copy(update={"unit": timeline.unit})
    return Source(
        table.name,
        TABLE,
        len(fastest),
        period_of(fastest),
        found,
        clock=time if table.clock is None else None,
    )


def _topics(path: Path, tally: Tally, definitions: Sequence[Path]) -> list[Source]:
    from task_explore.logs.bags import open_bag

    with open_bag(path, tally, definitions) as bag:
        remarks = {
            topic.name: "not decoded"
            if any(word in topic.type for word in _BULKY)
            else bag.lack(topic)
            for topic in bag.topics
        }
        fields: dict[str, dict[str, _Batches]] = {name: {} for name in remarks}
        for topic, received, batch in bag.read([name for name in remarks if not remarks[name]]):
            time: Any = getattr(getattr(batch.columns, "header", None), "stamp", None)
            stamps = time.sec + 1e-9 * time.nanosec if hasattr(time, "nanosec") else 0.0
            clock = np.array(np.broadcast_arrays(np.array(received) * 1e-9, stamps))
            for name, values in _leaves(batch.columns, ""):
                fields[topic].setdefault(name, []).append((clock, values))
    return [_topic(each, fields[each.name], remarks[each.name]) for each in bag.topics]


def _topic(about: tuple[str, str, int], fields: dict[str, _Batches], remark: str) -> Source:
    signals: list[Signal] = []
    known: dict[tuple[int, ...], tuple[np.ndarray, Array]] = {}  # for fields of the same batches
    for name, batches in fields.items():
        clocks, values = zip(*batches, strict=True)
        if (key := tuple(map(id, clocks))) not in known:
            received, stamps = np.hstack(clocks)
            order = np.argsort(received, kind="stable")
            clock = Clock(name, received[order], stamps[order] if stamps.any() else None)
            known[key] = order, np.sort(common_times([clock], np.inf, Tally())[0])
        order, times = known[key]
        signals += _signal(name, times, np.concatenate(values).astype(np.float64)[order])
    period = min((period_of(times) for _, times in known.values()), default=np.inf)
    return Source(*about, period, signals, remark)


def _leaves(message: Any, path: str) -> Iterator[tuple[str, Array]]:
    """Each number of a batch of messages, under its path."""
    labels = getattr(message, "name", None) or getattr(message, "joint_names", None)
    for field in field_names(message):
        value, name = getattr(message, field), f"{path}.{field}".lstrip(".")
        if field in _UNLISTED or field.endswith("covariance"):
            continue
        if not isinstance(value, np.ndarray):
            yield from _leaves(value, name)
        elif value.ndim == 1:
            yield name, value
        elif len(value) <= LONGEST_LIST:
            keys = labels if isinstance(labels, list) and len(labels) == len(value) else None
            for key, entry in zip(keys or range(len(value)), value, strict=True):
                yield f"{name}[{key!r}]", entry
