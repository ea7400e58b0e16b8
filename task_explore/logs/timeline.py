"""The time of each sample of a table: which column, in which unit, and in what order."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from task_explore.errors import DataError, shorten
from task_explore.logs.clocks import Clock
from task_explore.logs.streams import period_of
from task_explore.logs.table import Cells, Table, find, folded
from task_explore.logs.tally import Tally
from task_explore.records import Array
from task_explore.task.log import TIME_UNITS, Column

# Usual headings, the likeliest first.
TIME_HEADINGS = (
    *("t", "time", "__time", "timestamp", "time_stamp", "stamp", "elapsed", "datetime"),
    *(f"{name}_{unit}" for name in ("t", "time", "timestamp") for unit in TIME_UNITS),
    *("timeus", "timems", "time_boot_ms", "seconds", "secs", "sec", "millis", "ms", "micros"),
)
STEP, EPISODE = "step", "episode"
STEP_SECONDS = 0.1  # until a task says
PERIODS = 0.8e-3, 2.0  # s between a robot's samples; its clock's unit must allow for one of these
SLOWEST_PERIOD = 600.0  # s, of a slow process whose log counts seconds from 0 or from 1970
_DATES = 1e9, 4e9  # s since 1970
_BEFORE_UNIT = "(^|time|stamp|[_.])"
_UNIT_WORDS = {
    "ms": r"ms|msecs?|millis(econds)?",
    "us": r"[uµμ]s|usecs?|micros(econds)?",
    "ns": r"ns|nsecs?|nanos(ec|econds)?",
    "s": r"s|secs?|seconds",
    "min": r"min",
}
_TIMELIKE = re.compile(r"time|stamp(\.secs?)?$")
_STAMP = re.compile(r"(.*?)header\.stamp(\.secs?)?")


class Samples(NamedTuple):
    """Columns of a table that have their numbers in the same rows."""

    clock: Clock  # named by a heading; s, rising
    values: dict[int, Array]


class Timeline:
    """A table's column of time. `given` are the task's choices, and `dt` its step if it has one."""

    def __init__(self, table: Table, given: Sequence[Column], dt: float | None) -> None:
        self.table, self._dt = table, dt
        self._given = next((each for each in given if table.matches(each.column)), None)
        self.column = self._choose(given)
        self.heading = table.headings[self.column]
        self.unit: str | None = None  # once read, unless the column counts steps or is scaled
        self.restarts = False

    def samples(
        self,
        columns: Sequence[int],
        pause: float,
        tally: Tally,
        lenient: Collection[int] = (),
        likely: str | None = None,
    ) -> Iterator[Samples]:
        """Where the clock starts again or a new episode begins, `pause` seconds are put in.

        The `likely` unit settles a doubt between several.
        """
        table, episode = self.table, self.table.matches(EPISODE)[:1]
        stamps = {column: self._stamp_column(column) for column in columns}
        clocks = {self.column, *filter(None, stamps.values())}
        parts = {clock: self._nanoseconds_column(clock) for clock in clocks}
        optional = [*episode, *clocks - {self.column}, *filter(None, parts.values())]
        cells = table.read([self.column, *optional, *columns], tally, [*optional, *lenient])
        count = max((each.rows[-1] + 1 for each in cells.values() if len(each.rows)), default=0)

        def dense(column: int) -> Array:
            found = np.full(count, np.nan)
            found[cells[column].rows] = cells[column].values
            return found + 1e-9 * dense(part) if (part := parts.get(column)) else found

        groups = _alike({column: cells[column] for column in columns})
        logged = dense(self.column)
        tally.add("no_time", np.isnan(logged).sum(), "rows have no time and are left out")
        if (timed := np.isfinite(logged).sum()) < 2:
            raise DataError(f"{table.path} has {timed} rows with a time: there is nothing to fit")
        fastest = max((rows for rows, _ in groups), key=len, default=cells[self.column].rows)
        logged = self._seconds(logged, fastest, likely, tally)
        steps = np.diff(logged[fastest])
        way = slice(None, None, -1 if (steps < 0).sum() > 9 * (steps > 0).sum() else 1)
        tally.add("out_of_order", timed * (way.step < 0), "rows in reverse order were turned round")
        times = np.empty(count)
        episodes = dense(episode[0])[way] if episode else None
        # Rows that are grouped by signal go back in time too, though no signal does.
        goes_back = bool(_restarts(logged[fastest][way]).any())
        times[way] = self._parted(logged[way], episodes, goes_back, pause)
        for rows, own in groups:
            order = np.flatnonzero(np.isfinite(times[rows]))[way]
            late = times[rows[order]] < np.maximum.accumulate(times[rows[order]])
            tally.add("out_of_order", late.sum(), "rows were out of order and were sorted by time")
            order = order[np.argsort(times[rows[order]], kind="stable")]
            for stamp in dict.fromkeys(stamps[column] for column in own):
                alike = [column for column in own if stamps[column] == stamp]
                received, name = times[rows[order]], table.headings[alike[0]].text
                stamped = dense(stamp)[rows[order]] if stamp and not self.restarts else None
                clock = Clock(name, received, _stamp_seconds(stamped, received))
                yield Samples(clock, {column: cells[column].values[order] for column in alike})

    def _choose(self, given: Sequence[Column]) -> int:
        table = self.table
        if table.clock is not None:
            return table.clock
        if given:
            remedy = "correct `time` in the task's log block, or list one for each file"
            return find([table], (self._given or given[0]).column, remedy)[0][1]
        named = [h.text for h in table.headings if _TIMELIKE.search(folded(h.text))]
        for name in (*TIME_HEADINGS, *(named if len(named) == 1 else ()), STEP):
            if table.matches(name):
                return find([table], name, "")[0][1]
        if named and self._dt is None:  # a draft shows its choice: the clock that runs best
            columns = [table.matches(name)[0] for name in named]
            cells = table.read(columns, Tally(), columns)
            return max(columns, key=lambda column: (np.diff(cells[column].values) > 0).sum())
        present = ", ".join(named or [heading.text for heading in table.headings if heading.text])
        raise DataError(
            f"{table.path}: cannot tell which column is the time, of {shorten(present, 400)}: "
            + ("name it in the task file, as in log: {time: clock}" if self._dt else "give --time")
        )

    def _stamp_column(self, column: int) -> int | None:
        """The stamp of the message that a column is from, in a table that a bag was exported to."""
        own = folded(self.table.headings[column].text)
        for index in self._stamps:
            topic = _STAMP.sub(r"\1", folded(self.table.headings[index].text))
            if topic and own.startswith(topic) and index != self.column:
                return index
        return None

    @cached_property
    def _stamps(self) -> list[int]:
        return [i for i, h in enumerate(self.table.headings) if _STAMP.fullmatch(folded(h.text))]

    def _nanoseconds_column(self, column: int) -> int | None:
        """The rest of a time that comes in two parts."""
        own = folded(self.table.headings[column].text)
        names = {re.sub(r"secs?$", end, own) for end in ("nanosec", "nsec", "nsecs")} - {own}
        return next((i for i, h in enumerate(self.table.headings) if folded(h.text) in names), None)

    def _seconds(self, logged: Array, rows: np.ndarray, likely: str | None, tally: Tally) -> Array:
        given, name = self._given or Column(column=""), folded(self.heading.text)
        if given.unit not in (None, *TIME_UNITS):
            raise DataError(f"log.time: '{given.unit}' is no unit of time: use s, ms, us or ns")
        if given.unit is None and given.scale != 1:
            return logged * given.scale + given.offset
        if given.unit is None and folded(self.heading.bare) == STEP:
            return logged * (self._dt or STEP_SECONDS) + given.offset
        worded = (u for u, end in _UNIT_WORDS.items() if re.search(f"{_BEFORE_UNIT}({end})$", name))
        stated = self.heading.unit if self.heading.unit in TIME_UNITS else next(worded, None)
        self.unit = given.unit or stated
        if self.unit is None:
            self.unit = self._told_unit(logged[rows][np.isfinite(logged[rows])], likely)
            text = f"the column {self.heading.text} was taken to be in {self.unit}"
            tally.add("unit", self.unit != "s", text)
        return logged * TIME_UNITS[self.unit] * given.scale + given.offset

    def _told_unit(self, times: Array, likely: str | None) -> str:
        """The one unit in which these times are dates, or steps of the task, or a robot's rate."""
        intervals = np.diff(np.sort(times))
        if not intervals.any():
            return "s"
        # The mean suits a clock that is coarse, and the usual interval one with pauses.
        mean = intervals[intervals <= 3 * np.quantile(intervals[intervals > 0], 0.99)].mean()
        usual = period_of(times)
        units = {unit: TIME_UNITS[unit] for unit in ("s", "ms", "us", "ns")}
        for unit, factor in units.items():
            period, is_date = mean * factor, _DATES[0] < np.median(times) * factor < _DATES[1]
            is_step = self._dt and any(abs(p * factor / self._dt - 1) < 0.05 for p in (mean, usual))
            if (is_date or is_step) and 1e-5 < period < SLOWEST_PERIOD:
                return unit
        if mean < 0.9 or (self._dt and mean < min(5 * self._dt, SLOWEST_PERIOD)):
            return "s"
        fitting = [
            unit for unit, factor in units.items() if PERIODS[0] < mean * factor <= PERIODS[1]
        ]
        if mean < SLOWEST_PERIOD and abs(times.min()) <= 2 * mean:
            fitting = [*dict.fromkeys(["s", *fitting])]
        if likely in fitting or (len(fitting) == 1 and fitting != ["s"]):
            return likely if likely in fitting else fitting[0]
        block = f"log: {{time: {{column: '{shorten(self.heading.text)}', unit: ms}}}}"
        raise DataError(
            f"{self.table.path}: '{shorten(self.heading.text)}' has a sample each {mean:.4g}, "
            f"which could be in {' or '.join(fitting if len(fitting) > 1 else units)}: state its "
            f"unit, as in {block if self._dt else '--time-unit ms'}"
        )

    def _parted(
        self, logged: Array, episodes: Array | None, goes_back: bool, pause: float
    ) -> Array:
        """The times, with each stretch after the one before it."""
        rows = np.flatnonzero(np.isfinite(logged))
        times = logged[rows]
        breaks = _restarts(times) & goes_back
        if episodes is not None:
            breaks |= np.nan_to_num(np.diff(episodes[rows])) != 0
        self.restarts = bool(breaks.any())
        if self.restarts:
            firsts = np.r_[0, np.flatnonzero(breaks) + 1]
            starts, ends = np.minimum.reduceat(times, firsts), np.maximum.reduceat(times, firsts)
            spans = ends - starts + pause + 3 * min(period_of(times), 1e3 * pause)
            stretch = np.r_[0, np.cumsum(breaks)]
            logged = logged.copy()
            logged[rows] = times - starts[stretch] + (np.cumsum(spans) - spans)[stretch]
        return logged


def _alike(cells: dict[int, Cells]) -> list[tuple[np.ndarray, list[int]]]:
    groups: list[tuple[np.ndarray, list[int]]] = []
    for column, (rows, _) in cells.items():
        same = next((own for other, own in groups if np.array_equal(rows, other)), None)
        if same is not None:
            same.append(column)
        elif len(rows):
            groups.append((rows, [column]))
    return groups


def _stamp_seconds(stamps: Array | None, received: Array) -> Array | None:
    """In the unit that makes them run about as fast as the time column."""
    if stamps is None or len(stamps) < 2 or not np.ptp(stamps) > 0 or not np.ptp(received):
        return None
    spans = [np.ptp(np.quantile(each, [0.25, 0.75])) for each in (stamps, received)]
    return stamps / 1e3 ** round(np.log10(spans[0] / spans[1]) / 3) if all(spans) else None


def _restarts(times: Array) -> np.ndarray:
    """Steps back in time that last, unlike those of a row that is merely out of place."""
    back = np.diff(times) < 0
    if back.sum() > 0.35 * len(back):  # sorted by another column
        return np.zeros_like(back)
    padded = np.pad(times, 2, mode="edge")
    for row in np.flatnonzero(back):
        back[row] = sorted(padded[row + 3 : row + 6])[1] < sorted(padded[row : row + 3])[1]
    return back
