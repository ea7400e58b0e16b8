"""A table's columns to a task's signals, as its `log` block says."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from task_explore.errors import DataError, shorten
from task_explore.logs.cleaning import Mask
from task_explore.logs.streams import (
    Signals,
    Stream,
    fresh_samples,
    period_of,
    unwrapped,
    values_at,
)
from task_explore.logs.table import Table
from task_explore.logs.tally import Tally
from task_explore.logs.timeline import EPISODE, TIME_HEADINGS, in_time_order, seconds, time_column
from task_explore.records import Array, is_number
from task_explore.task.expressions import ExpressionError
from task_explore.task.formulas import parse_formulas
from task_explore.task.log import ANGLE_UNITS, UNITS, Column, LogSpec, Signal
from task_explore.task.task import Task

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*\b(?!\s*\()")
_CONSTANTS = ("pi", "dt")
_REMEDY = "name the right one under `columns` in the task's log block"


def read_columns(task: Task, path: Path, tally: Tally) -> Signals:
    """The states and commands in a CSV file."""
    spec = task.log or LogSpec()
    columns = _needed_columns(spec, [*task.states, *task.inputs])
    clocks = [spec.time.column] if spec.time else list(TIME_HEADINGS)
    table = Table(path, [*clocks, *(each.column for each in columns.values())], spec.decimal)
    absent = {name for name in task.passive_states if not table.matches(name)}
    columns = _needed_columns(spec, [n for n in (*task.states, *task.inputs) if n not in absent])
    places = {name: table.find(each.column, _REMEDY) for name, each in columns.items()}
    clock, episode = time_column(table, spec.time), table.matches(EPISODE)[:1]
    read = table.read([clock, *episode, *places.values()], tally, lenient=episode)
    times, read = in_time_order(
        seconds(table, clock, read[clock], spec.time, task.dt, tally),
        read[episode[0]] if episode else None,
        {place: read[place] for place in places.values()},
        (task.max_delay_steps + 3) * task.dt,
        tally,
    )
    named = _Named(task, times, tally)
    for name, column in columns.items():
        named.add_column(name, column, table, places[name], read[places[name]])
    for name, source in spec.rates.items():
        named.add_rate(name, source)
    for name, signal in spec.signals.items():
        named.add_signal(name, signal)
    states = named.streams(task.states, sensed=True)
    if spec.keep:
        unwanted = ~named.is_positive(spec.keep, "keep")
        text = f"rows fail the task's `keep` rule, {shorten(spec.keep)} > 0, and are left out"
        tally.add("not_kept", unwanted.sum(), text)
        for stream in states:
            stream.values[unwanted[np.searchsorted(times, stream.times)]] = np.nan
    return Signals(states, named.streams(task.inputs, sensed=False))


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
    """Named signals over the table's rows; NaN in the rows where one has no sample."""

    def __init__(self, task: Task, times: Array, tally: Tally) -> None:
        self._task, self._times, self._tally = task, times, tally
        self.values: dict[str, Array] = {}

    def add_column(self, name: str, column: Column, table: Table, place: int, read: Array) -> None:
        heading, unit = table.headings[place], column.unit
        empty = np.isnan(read).sum()
        if empty == len(read):
            raise DataError(f"{table.path}: the column '{shorten(heading.text)}' has no numbers")
        self._tally.add("not_a_number", empty, f"cells under {heading.text} hold no number")
        # A heading's unit counts unless the task deals with the unit itself, or knows of it.
        named_with_unit = heading.text != heading.bare and "(" in column.column.replace("[", "(")
        if unit is None and column.scale == 1 and not named_with_unit:
            unit = heading.unit
            text = f"the column {heading.text} was converted from {unit} to SI units"
            self._tally.add("unit", UNITS.get(unit or "", 1) != 1, text)
        factor = UNITS.get(unit or "", 1.0)
        values = read if factor == 1 else read * factor
        if column.unit in ANGLE_UNITS:
            values = unwrapped(values, name, self._tally)
        is_plain = (column.scale, column.offset) == (1, 0)
        self.values[name] = values if is_plain else values * column.scale + column.offset

    def add_rate(self, name: str, source: str) -> None:
        """Central differences over one step, or over two samples where those are further apart."""
        values = self.values[source]
        if source in self._task.angles:
            values = unwrapped(values, source, self._tally)
        rows = self._fresh_rows(values, source)
        times, samples = self._times[rows], values[rows, None]
        half = max(self._task.dt / 2, period_of(times))
        before, after = (values_at(times, samples, times + way * half) for way in (-1, 1))
        self.values[name] = np.full(len(values), np.nan)
        self.values[name][rows] = (after - before)[:, 0] / (2 * half)

    def add_signal(self, name: str, signal: Signal) -> None:
        key = f"signals.{name}"
        values = self.evaluated(signal.average, key, hold=name in self._task.inputs)
        if signal.over:
            counts = np.isfinite(values)
            if signal.where:
                counts &= self.is_positive(signal.where, key)
            sums = np.cumsum([np.r_[0, np.where(counts, values, 0)], np.r_[0, counts]], axis=1)
            first = np.searchsorted(self._times, self._times - signal.over, side="right")
            total, count = sums[:, 1:] - sums[:, first]
            values = np.where(
                np.isfinite(values) & (count > 0), total / np.maximum(count, 1), values
            )
        self.values[name] = values

    def is_positive(self, text: str, key: str) -> Mask:
        return _held(self.evaluated(text, key, hold=True)) > 0

    def evaluated(self, text: str, key: str, hold: bool) -> Array:
        """An expression in the rows of its fastest part. The others are held or interpolated."""
        names = [name for name in dict.fromkeys(_NAME.findall(text)) if name in self.values]
        try:
            function = parse_formulas([text], names, self._task.dt)
        except ExpressionError as error:
            raise self._task.error(f"log.{key}", error) from None
        known = [np.isfinite(self.values[name]) for name in names]
        rows = max(known, key=np.sum, default=np.ones(len(self._times), dtype=bool))
        parts = np.empty((rows.sum(), len(names)))
        for index, (name, own) in enumerate(zip(names, known, strict=True)):
            values = self.values[name]
            if hold or own[rows].all():
                parts[:, index] = _held(values)[rows]
            else:
                between = values_at(self._times[own], values[own, None], self._times[rows])
                parts[:, index] = between[:, 0]
        result = np.full(len(rows), np.nan)
        result[rows] = function(parts)[:, 0]
        return np.where(is_number(result), result, np.nan)

    def streams(self, names: Sequence[str], sensed: bool) -> list[Stream]:
        """One stream for each group of `names` that has its samples in the same rows."""
        groups: dict[bytes, tuple[np.ndarray, list[int]]] = {}
        for index, name in enumerate(names):
            if (values := self.values.get(name)) is None:
                continue
            rows = self._fresh_rows(values, name) if sensed else np.flatnonzero(np.isfinite(values))
            if not len(rows):
                raise DataError(f"{self._tally.log}: {name} has no value in any row")
            groups.setdefault(rows.tobytes(), (rows, []))[1].append(index)
        return [
            Stream(
                ", ".join(names[index] for index in indices),
                indices,
                self._times[rows],
                np.column_stack([self.values[names[index]][rows] for index in indices]),
            )
            for rows, indices in groups.values()
        ]

    def _fresh_rows(self, values: Array, name: str) -> np.ndarray:
        rows = np.flatnonzero(np.isfinite(values))
        return rows[fresh_samples(values[rows, None], name, self._tally)]


def _held(values: Array) -> Array:
    """Each NaN replaced by the last number before it."""
    return values[np.maximum.accumulate(np.where(np.isfinite(values), np.arange(len(values)), 0))]
