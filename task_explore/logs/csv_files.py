"""CSV files: the header among title rows, and the columns that are wanted."""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, pairwise
from operator import methodcaller
from pathlib import Path
from typing import TextIO

import numpy as np

from task_explore.errors import DataError, shorten
from task_explore.logs.cleaning import Mask
from task_explore.logs.numbers import AmbiguousNumber, Numbers
from task_explore.logs.table import Cells, Heading, Table, folded
from task_explore.logs.tally import Tally
from task_explore.task.log import UNITS, unit_name

HEADER_WITHIN = 200  # lines
LONGEST_LINE = 1_000_000  # characters
MOST_UNREADABLE = 0.02  # of the rows; a few garbled ones are dropped, more mean a misread file
MOST_NAMES = 10_000
_LABELS = (
    "name",
    "key",
    "signal",
    "topic",
    "field",
    "variable",
    "channel",
    "tag",
    "entry",
    "metric",
    "sensor",
    "parameter",
)
_VALUES = ("value", "val", "data", "reading")
_DELIMITERS = (",", ";", "\t", "|", " ")
_BLOCK = 1_000_000  # characters
_MOTIVE_TYPE = re.compile(r"(rigid body|bone|marker)( marker| constraint)?", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.+?) ?[(\[]([^()\[\]]*)[)\]]")


def csv_table(path: Path, wanted: Collection[str] = (), decimal: str | None = None) -> Table:
    """`wanted` are headings to expect, which tell the header from a title."""
    file = _File(path, wanted, decimal)
    names = [folded(heading.bare).strip("_") for heading in file.headings]
    labels = [index for index, name in enumerate(names) if name in _LABELS]
    values = [index for index, name in enumerate(names) if name in _VALUES]
    if labels and len(values) == 1 and not (file.has(wanted) & {*values}):
        return _pivoted(file, labels, values[0], names.index("unit") if "unit" in names else None)
    return Table(path, path.stem, file.headings, file.read)


def _pivoted(file: "_File", labels: list[int], value: int, unit: int | None) -> Table:
    """Rows of a name and a value, as a column for each name."""
    first, keyed = len(file.headings), [*labels, labels[0] if unit is None else unit]
    written: dict[tuple[str, ...], int] = defaultdict(lambda: len(written))
    keys = (
        zip(*(block[i::first] for i in keyed), strict=True) for block, _ in file.blocks([], Tally())
    )
    codes = np.fromiter(map(written.__getitem__, chain.from_iterable(keys)), np.intp)
    if len(written) > MOST_NAMES:
        raise DataError(f"{file.path} has rows of a name and a value, with over {MOST_NAMES} names")
    meant = [_heading("/".join(parts), unit_name(last) if unit else "") for *parts, last in written]
    names = {name: first + index for index, name in enumerate(dict.fromkeys(meant))}
    owners = np.array([names[name] for name in meant], dtype=np.intp)[codes]

    def read(columns: Sequence[int], tally: Tally, lenient: Collection[int]) -> dict[int, Cells]:
        strict = np.isin(owners, [each for each in columns if each not in lenient])
        plain = [each for each in columns if each < first]
        cells = file.read([value, *plain], tally, lenient, strict)
        rows, numbers = cells[value]
        for column in {*columns} - {*plain}:
            own = owners[rows] == column
            cells[column] = Cells(rows[own], numbers[own])
        return cells

    used = (*labels, value, unit)
    others = [Heading("", "") if i in used else each for i, each in enumerate(file.headings)]
    return Table(file.path, file.path.stem, [*others, *names], read)


class _File:
    """One CSV file, whose dialect is told from its first lines."""

    def __init__(self, path: Path, wanted: Collection[str], decimal: str | None) -> None:
        self.path = path
        self._numbers = Numbers(decimal)
        with self._open() as file:
            lines = [line for _ in range(HEADER_WITHIN) if (line := file.readline(LONGEST_LINE))]
        self._refuse_non_text(lines)
        if motive := _motive_header(lines):
            self._delimiter, self._first_row, self.headings = motive
            return
        names = {folded(name) for name in wanted}
        layouts = [layout for mark in _DELIMITERS for layout in _layouts(lines, mark, names)]
        if not layouts:
            raise DataError(
                f"{path}: found no header in its first {HEADER_WITHIN} lines: a CSV log needs a "
                "row that names the columns, above a row of numbers for each time"
            )
        _, self._delimiter, self._first_row, cells = max(layouts, key=lambda layout: layout[0])
        below = next(_rows(lines[self._first_row :], self._delimiter), [])
        units = [unit_name(cell.strip(" ()[]")) for cell in below] + [""] * len(cells)
        if any(unit in UNITS for unit in units) and not any(map(_is_number, below)):
            self._first_row += 1
        self.headings = [_heading(cell, unit) for cell, unit in zip(cells, units, strict=False)]

    def has(self, names: Collection[str]) -> set[int]:
        """The columns that any of `names` heads."""
        wanted = {folded(name) for name in names}
        return {i for i, h in enumerate(self.headings) if {folded(h.text), folded(h.bare)} & wanted}

    def read(
        self,
        columns: Sequence[int],
        tally: Tally,
        lenient: Collection[int],
        strict: Mask | None = None,
    ) -> dict[int, Cells]:
        """As `Table.read`. Text is also allowed outside the `strict` rows, if those are given."""
        parts = {column: [Cells.of(np.empty(0))] for column in columns}
        faults: list[tuple[int, str]] = []
        total = 0
        for block, lines in self.blocks(faults, tally):
            cells = {column: block[column :: len(self.headings)] for column in parts}
            self._numbers.learn(chain.from_iterable(cells.values()))
            for column, part in parts.items():
                name = shorten(self.headings[column].text)
                try:
                    values, unreadable = self._numbers.column(cells[column])
                except AmbiguousNumber as error:
                    line = next(
                        n for n, c in zip(lines, cells[column], strict=True) if error.args[0] in c
                    )
                    raise DataError(
                        f"{self.path}, line {line}: '{error}' under '{name}' could have thousands "
                        """or decimals: add decimal: "." or decimal: "," to the task's log block"""
                    ) from None
                found = Cells.of(values)
                part.append(found._replace(rows=found.rows + total))
                unreadable = [i for i in unreadable if strict is None or strict[total + i]]
                for index in unreadable if column not in lenient else ():
                    value = shorten(cells[column][index])
                    faults.append((lines[index], f"'{value}' under '{name}' is not a number"))
            total += len(lines)
        if faults:
            line, fault = min(faults)
            count = len({line for line, _ in faults})
            if count > max(3, MOST_UNREADABLE * total):
                raise DataError(
                    f"{self.path}, line {line}: {fault}, and {count - 1} more rows have such "
                    "faults: give each row one plain number for each heading"
                )
            tally.add("unreadable", count, f"rows had cells left out; line {line}: {fault}")
        return {c: Cells(*map(np.concatenate, zip(*parts.pop(c), strict=True))) for c in [*parts]}

    def blocks(
        self, faults: list[tuple[int, str]], tally: Tally
    ) -> Iterator[tuple[list[str], Sequence[int]]]:
        """The cells of some thousand rows end to end, and those rows' line numbers."""
        width, mark, first = len(self.headings), self._delimiter, self._first_row + 1
        with self._open() as file:
            for _ in range(self._first_row):
                file.readline()
            while text := file.read(_BLOCK):
                text += file.readline(LONGEST_LINE)
                while text.count('"') % 2 and len(text) < 2 * _BLOCK and (more := file.read(4096)):
                    text += more + file.readline(LONGEST_LINE)  # a cell may span lines
                lines = text.removesuffix("\n").split("\n")
                is_plain = {*map(methodcaller("count", mark), lines)} == {width - 1}
                if is_plain and mark != " " and "#" not in text and mark * (width - 1) not in lines:
                    cells = mark.join(lines).replace('"', "").split(mark)
                    yield cells, range(first, first + len(lines))
                else:
                    yield self._ragged(lines, first, len(text) < _BLOCK, faults, tally)
                first += len(lines)

    def _ragged(
        self, lines: list[str], first: int, ends: bool, faults: list[tuple[int, str]], tally: Tally
    ) -> tuple[list[str], list[int]]:
        """A block with comments, quoted separators, or rows of other widths."""
        width, rows = len(self.headings), {}
        try:
            for line, row in enumerate(_rows(lines, self._delimiter), first):
                if len(row) > width and "".join(row[width:]).strip() and row[0][:1] != "#":
                    faults.append((line, f"{len(row)} cells stand under {width} headings"))
                elif any(row) and not row[0].startswith("#"):
                    rows[line] = row
        except csv.Error as error:
            raise DataError(f"{self.path}: {error}: is a quotation mark left open?") from None
        if ends and [len(row) < width for row in [*rows.values()][-2:]] in ([False, True], [True]):
            tally.add("truncated", 1, f"line {rows.popitem()[0]} is cut short and is left out")
        return [cell for row in rows.values() for cell in (row + [""] * width)[:width]], [*rows]

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _refuse_non_text(self, lines: list[str]) -> None:
        if not "".join(lines).strip():
            raise DataError(f"{self.path} is empty: there is nothing to fit")
        if any("\0" in line for line in lines[:3]):
            raise DataError(
                f"{self.path} is not UTF-8 text: save a table as CSV UTF-8, and give other logs as "
                "a bag's folder or an .mcap, .db3, .bag, .ulg or .bin file"
            )
        if lines[0].startswith("FMT,"):
            raise DataError(f"{self.path} is ArduPilot's log as text: give the .bin file instead")
        if lines[0].lstrip().startswith(('{"', "[{", "{\n", "[\n")):
            raise DataError(f"{self.path} is JSON: save it as CSV, with a column for each signal")
        if max(map(len, lines)) >= LONGEST_LINE:
            raise DataError(f"{self.path} has a line of over {LONGEST_LINE} characters: not a log")


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        return (line.lstrip("#% ").split() if line[:1] == "%" else line.split() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?[.,]?\d[\d.,: eE+-]*", cell.strip()))


def _layouts(
    lines: list[str], delimiter: str, wanted: set[str]
) -> Iterator[tuple[tuple[int, ...], str, int, list[str]]]:
    """Each line that could be the header: its score, the delimiter, the next line, its cells."""
    try:
        rows = [next(_rows([line.lstrip("#% ")], delimiter), []) for line in lines]
    except csv.Error:
        return
    widths = [len(row) for row in rows if any(map(_is_number, row))]
    usual = max(set(widths), key=widths.count, default=0)
    for line, row in enumerate(rows):
        names = [cell for cell in row if cell.strip() and not _is_number(cell)]
        if len(names) > 1 and 2 * len(names) > len([cell for cell in row if cell.strip()]):
            headings = [_heading(name, "") for name in names]
            known = sum(bool({folded(h.text), folded(h.bare)} & wanted) for h in headings)
            fits = usual > 1 and len(names) - 1 <= usual <= len(row) + 1
            yield (fits, known, len(row) == usual, len(names)), delimiter, line + 1, row


def _motive_header(lines: list[str]) -> tuple[str, int, list[Heading]] | None:
    """OptiTrack Motive's: settings, then rows of types, names, IDs, quantities and axes."""
    starts = (re.match(r'"?Frame"? *([,;\t]) *"?Time', line, re.IGNORECASE) for line in lines)
    last, delimiter = next(((n, start[1]) for n, start in enumerate(starts) if start), (0, ","))
    rows = [[c.strip() for c in next(_rows([line], delimiter), [])] for line in lines[: last + 1]]
    typed = (n for n, row in enumerate(rows) if _MOTIVE_TYPE.fullmatch("".join(row[2:3])))
    *above, axes = [*filter(any, rows[next(typed, last) :])] or [[]]
    if len(above) < 3:
        return None
    stated = dict(pairwise(cell.lower() for row in rows for cell in row))
    units = {
        "position": unit_name(stated.get("length units", "m")),
        "rotation": "" if stated.get("rotation type", "quaternion") == "quaternion" else "deg",
    }
    headings = [_heading(cell, "") for cell in axes[:2]]
    for kind, name, quantity, axis in [*zip(*above[:2], above[-1], axes, strict=False)][2:]:
        # A marker's solved place has the name of its measured one.
        solved = kind if kind.lower().endswith((" marker", "constraint")) else ""
        text = ".".join(filter(None, (name, solved, quantity, axis)))
        headings.append(_heading(text, units.get(quantity.lower(), "")))
    return delimiter, last + 1, headings


def _heading(cell: str, unit_below: str) -> Heading:
    text = " ".join(cell.split())
    parts = _WITH_UNIT.fullmatch(text)
    if parts and not parts[2].isdigit():
        unit = unit_name(parts[2])
        return Heading(text, parts[1], unit if unit in UNITS else None)
    return Heading(text, text, unit_below if unit_below in UNITS else None)
