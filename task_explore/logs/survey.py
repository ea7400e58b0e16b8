"""The signals in a log, whatever the task."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from task_explore.bindings.messages import field_names
from task_explore.errors import DataError
from task_explore.logs.sources import storage_files
from task_explore.logs.streams import period_of
from task_explore.logs.table import Table
from task_explore.logs.tally import Tally
from task_explore.logs.timeline import TIME_HEADINGS, seconds, time_column
from task_explore.records import Array, is_number

LONGEST_LIST = 16  # longer ones are pictures, scans and covariances, not signals
_BULKY = ("Image", "PointCloud", "LaserScan", "OccupancyGrid", "Marker", "Path", "TFMessage")
_UNLISTED = ("header", "stamp", "timestamp", "layout")


class Signal(NamedTuple):
    """One column or message field."""

    name: str  # as a task file writes it
    low: float
    high: float
    middle: float  # the median
    reach: float  # from the median to most values; spikes hardly change it


class Source(NamedTuple):
    """A topic, or a whole table."""

    name: str  # the topic, or the table's column of time if it has a clear one
    type: str  # "table" for a table
    samples: int
    period: float  # s; infinite if not known
    signals: list[Signal]
    remark: str = ""


def survey(path: Path, tally: Tally, definitions: Sequence[Path] = ()) -> list[Source]:
    """Every topic of a bag, or the one table of a CSV file."""
    return _topics(path, tally, definitions) if storage_files(path) else [_table(path, tally)]


def _signal(name: str, values: Array) -> Iterator[Signal]:
    values = values[is_number(values)]
    if len(values):
        low, lower, middle, upper, high = np.quantile(values, [0, 0.02, 0.5, 0.98, 1]).tolist()
        yield Signal(name, low, high, middle, max(upper - middle, middle - lower) or high - low)


def _table(path: Path, tally: Tally) -> Source:
    table = Table(path, TIME_HEADINGS)
    columns = [index for index, heading in enumerate(table.headings) if heading.text]
    values = table.read(columns, tally, lenient=columns)
    try:
        candidates = [time_column(table, None)]
    except DataError:
        candidates = [index for index in columns if "time" in table.headings[index].text.lower()]
    name, period = "", np.inf
    if candidates:
        clock = max(candidates, key=lambda index: (np.diff(values[index]) > 0).sum())
        times = seconds(table, clock, values[clock], None, 1.0, tally)
        name, period = table.headings[clock].text, period_of(times[is_number(times)])
    signals = [each for i in columns for each in _signal(table.headings[i].text, values[i])]
    return Source(name, "table", len(values[columns[0]]), period, signals)


def _topics(path: Path, tally: Tally, definitions: Sequence[Path]) -> list[Source]:
    from task_explore.logs.bags import open_bag

    with open_bag(path, tally, definitions) as bag:
        remarks = {
            topic.name: "not decoded"
            if any(word in topic.type for word in _BULKY)
            else bag.lack(topic)
            for topic in bag.topics
        }
        times: dict[str, list[Array]] = {name: [np.empty(0)] for name in remarks}
        fields: dict[str, dict[str, list[Array]]] = {name: {} for name in remarks}
        for topic, received, batch in bag.read([name for name in remarks if not remarks[name]]):
            times[topic].append(np.array(received) * 1e-9)
            for name, values in _leaves(batch.columns, ""):
                fields[topic].setdefault(name, []).append(values.astype(np.float64))
        return [
            Source(
                *topic,
                period_of(np.sort(np.concatenate(times[topic.name]))),
                [
                    signal
                    for name, parts in fields[topic.name].items()
                    for signal in _signal(name, np.concatenate(parts))
                ],
                remarks[topic.name],
            )
            for topic in bag.topics
        ]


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
