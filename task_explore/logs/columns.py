"""The columns of tables to a task's signals, as its `log` block says."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from task_explore.errors import DataError, shorten
from task_explore.logs.cleaning import Mask
from task_explore.logs.series import Series, end_to_end, read_series
from task_explore.logs.sources import open_tables
from task_explore.logs.streams import (
    Signals,
    Stream,
    fresh_samples,
    period_of,
    unwrapped,
    values_at,
)
from task_explore.logs.table import Heading, Table, find, matches
from task_explore.logs.tally import Tally
from task_explore.logs.timeline import Timeline
from task_explore.records import Array, is_number
from task_explore.task.expressions import ExpressionError
from task_explore.task.fields import Item, path_text
from task_explore.task.formulas import parse_formulas
from task_explore.task.log import ANGLE_UNITS, UNITS, Column, LogSpec, Signal
from task_explore.task.task import Task

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*\b(?!\s*\()")
_CONSTANTS = ("pi", "dt")
_REMEDY = "name the right one under `columns` in the task's log block, or add the file that has it"


def task_tables(task: Task, path: Path, tally: Tally) -> list[Table]:
    """The tables of a file that may hold something of the task's."""
    spec = task.log or LogSpec()
    columns = _needed_columns(spec, [*task.states, *task.inputs]).values()
    return open_tables(path, [each.column for each in (*spec.time, *columns)], spec.decimal, tally)


def joined(task: Task, files: Sequence[Table]) -> list[list[Table]]:
    """The logs that files make. Those that lack a column are joined, by folder if that will do."""

    def lacks(tables: list[Table]) -> bool:
        return not all(matches(tables, each.column) for each in _columns(task, tables).values())

    whole = [[table] for table in files if not lacks([table])]
    parts = sorted((t for t in files if [t] not in whole), key=lambda table: table.path.parent)
    folders = [[*own] for _, own in groupby(parts, key=lambda table: table.path.parent)]
    return whole + ([parts] if any(map(lacks, folders)) else folders)


def read_columns(task: Task, tables: Sequence[Table], tally: Tally) -> Signals:
    """The states and commands in some tables."""
    spec, columns = task.log or LogSpec(), _columns(task, tables)
    places = {name: find(tables, each.column, _REMEDY) for name, each in columns.items()}
    in_turn = sorted(places, key=lambda name: name not in task.states)
    wanted = dict.fromkeys(place for name in in_turn for place in places[name])
    timelines = {index: Timeline(tables[index], spec.time, task.dt) for index, _ in wanted}
    series = read_series(timelines, wanted, task.dt, (task.max_delay_steps + 3) * task.dt, tally)
    named = _Named(task, tally)
    for name, column in columns.items():
        index, place = places[name][0]
        heading, files = tables[index].headings[place], [tables[i].name for i, _ in places[name]]
        if not (parts := [series[each] for each in places[name] if each in series]):
            raise DataError(
                f"{tables[index].path}: the column '{shorten(heading.text)}' has no numbers"
            )
        named.add_column(name, column, heading, end_to_end(parts, column.column, files))
    paths = {timeline.table.path for timeline in timelines.values()}
    tally.add("joined", len(paths) * (len(paths) > 1), "files were joined by their times")
    if len(paths) > 1:
        _check_overlap(named.series, tally)
    for name, source in spec.rates.items():
        named.add_rate(name, source)
    for name, signal in spec.signals.items():
        named.add_signal(name, signal)
    states = named.streams(task.states, sensed=True)
    for stream in states if spec.keep else ():
        unwanted = ~named.is_positive(spec.keep or "", "keep", stream.times)
        text = f"rows fail the task's `keep` rule, {shorten(spec.keep)} > 0, and are left out"
        tally.add("not_kept", unwanted.sum(), text)
        stream.values[unwanted] = np.nan
    return Signals(states, named.streams(task.inputs, sensed=False))


def _check_overlap(series: dict[str, Series], tally: Tally) -> None:
    first = min(series, key=lambda name: series[name].times[-1])
    last = max(series, key=lambda name: series[name].times[0])
    if series[first].times[-1] < series[last].times[0]:
        raise DataError(
            f"{tally.log}: {last} begins {series[last].times[0] - series[first].times[0]:.3f} s "
            f"after {first}, which has ended by then. If the files have different clocks, add the "
            "difference to one, as in log: {time: [{column: clock, offset: 12.5}, other_clock]}"
        )


def _columns(task: Task, tables: Sequence[Table]) -> dict[str, Column]:
    """Each column to read. A name that heads none may be a field of the robot's, from a bag."""
    spec, names = task.log or LogSpec(), [*task.states, *task.inputs]
    columns = _needed_columns(spec, names)
    for name, column in _exported_fields(task):
        is_free = name in columns.keys() - spec.columns and not matches(
            tables, columns[name].column
        )
        if is_free and matches(tables, column.column):
            columns[name] = column
    needed = _needed_columns(spec, [name for name in names if name not in task.passive_states])
    return {
        name: each
        for name, each in columns.items()
        if name in needed or matches(tables, each.column)
    }


def _exported_fields(task: Task) -> Iterator[tuple[str, Column]]:
    """The headings that PlotJuggler and `rostopic echo -p` give to the robot block's fields."""
    for spec in (*task.robot.state, *task.robot.command) if task.robot else ():
        for name, (path, scale, offset, rotation) in spec.links():
            texts = [] if rotation else [path_text(path), f"twist.{path_text(path)}"]
            if isinstance(path[-1], Item) and isinstance(path[-1].key, str):
                texts.append(f"{path[-1].key}.{path_text(path[:-1])}")
            for prefix in f"{spec.topic}.", f"{spec.topic}.field.", "field.":
                for text in texts:
                    yield name, Column(column=prefix + text, scale=scale, offset=offset)


def _needed_columns(spec: LogSpec, wanted: list[str]) -> dict[str, Column]:
    """The block's columns, and one for each name that is used before anything gives it."""
    columns = dict(spec.columns)
    given = {*columns, *_CONSTANTS}
    steps = [(name, [source]) for name, source in spec.rates.items()]
    steps += [
        (name, _NAME.findall(f"{s.average} + {s.where or 0}")) for name, s in spec.signals.items()
    ]
    steps.append(("", [*_NAME.findall(spec.keep or ""), *wanted]))
    for name, uses in steps:
        columns |= {use: Column(column=use) for use in uses if use not in given}
        given |= {name, *uses}
    return columns


class _Named:
    """Named signals, each at its own times."""

    def __init__(self, task: Task, tally: Tally) -> None:
        self._task, self._tally = task, tally
        self.series: dict[str, Series] = {}

    def add_column(self, name: str, column: Column, heading: Heading, read: Series) -> None:
        # A heading's unit counts unless the task deals with the unit itself, or knows of it.
        named_with_unit = heading.text != heading.bare and "(" in column.column.replace("[", "(")
        unit = column.unit
        if unit is None and column.scale == 1 and not named_with_unit:
            unit = heading.unit
            text = f"the column {heading.text} was converted from {unit} to SI units"
            self._tally.add("unit", UNITS.get(unit or "", 1) != 1, text)
        values = read.values * UNITS.get(unit or "", 1.0)
        if column.unit in ANGLE_UNITS:
            values = unwrapped(values, name, self._tally)
        self.series[name] = Series(read.times, values * column.scale + column.offset)

    def add_rate(self, name: str, source: str) -> None:
        """Central differences over one step, or over two samples where those are further apart."""
        times, values = self._fresh(source)
        if source in self._task.angles:
            values = unwrapped(values, source, self._tally)
        half = max(self._task.dt / 2, period_of(times))
        before, after = (values_at(times, values[:, None], times + way * half) for way in (-1, 1))
        self._add(name, times, (after - before)[:, 0] / (2 * half))

    def add_signal(self, name: str, signal: Signal) -> None:
        key = f"signals.{name}"
        times, values = self._evaluated(signal.average, key, hold=name in self._task.inputs)
        if signal.over:
            known = is_number(values)
            counts = known & (self.is_positive(signal.where, key, times) if signal.where else True)
            sums = np.cumsum([np.r_[0, np.where(counts, values, 0)], np.r_[0, counts]], axis=1)
            first = np.searchsorted(times, times - signal.over, side="right")
            total, count = sums[:, 1:] - sums[:, first]
            values = np.where(known & (count > 0), total / np.maximum(count, 1), values)
        self._add(name, times, values)

    def is_positive(self, text: str, key: str, times: Array) -> Mask:
        return self._evaluated(text, key, hold=True, times=times).values > 0

    def streams(self, names: Sequence[str], sensed: bool) -> list[Stream]:
        """One stream for each group of `names` that has its samples at the same times."""
        groups: dict[bytes, tuple[Array, dict[int, Array]]] = {}
        for index, name in enumerate(names):
            if name in self.series:
                times, values = self._fresh(name) if sensed else self.series[name]
                groups.setdefault(times.tobytes(), (times, {}))[1][index] = values
        return [
            Stream(
                ", ".join(names[i] for i in own), [*own], times, np.column_stack([*own.values()])
            )
            for times, own in groups.values()
        ]

    def _evaluated(self, text: str, key: str, hold: bool, times: Array | None = None) -> Series:
        """An expression at the times of its fastest part. The others are held or interpolated."""
        names = [name for name in dict.fromkeys(_NAME.findall(text)) if name in self.series]
        try:
            function = parse_formulas([text], names, self._task.dt)
        except ExpressionError as error:
            raise self._task.error(f"log.{key}", error) from None
        if times is None:
            times = max((self.series[name].times for name in names or self.series), key=len)
        parts = np.empty((len(times), len(names)))
        for index, (own, values) in enumerate(self.series[name] for name in names):
            if hold or own is times:
                parts[:, index] = np.r_[np.nan, values][np.searchsorted(own, times, side="right")]
            else:
                parts[:, index] = values_at(own, values[:, None], times)[:, 0]
        return Series(times, function(parts)[:, 0])

    def _add(self, name: str, times: Array, values: Array) -> None:
        known = is_number(values)
        if not known.any():
            raise DataError(f"{self._tally.log}: {name} has no value in any row")
        self.series[name] = Series(times if known.all() else times[known], values[known])

    def _fresh(self, name: str) -> Series:
        times, values = self.series[name]
        fresh = fresh_samples(values[:, None], name, self._tally)
        return Series(times, values) if fresh.all() else Series(times[fresh], values[fresh])
