"""Tables of samples, whatever their file's format, and finding a column among several of them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from task_explore.errors import DataError, not_one_of, shorten
from task_explore.logs.tally import Tally
from task_explore.records import Array, is_number


class Heading(NamedTuple):
    """A column's heading, and the unit that the file states for it."""

    text: str
    bare: str  # without the unit
    unit: str | None = None


class Cells(NamedTuple):
    """The numbers of one column, and the rows that they stand in."""

    rows: NDArray[np.intp]
    values: Array

    @classmethod
    def of(cls, column: Array) -> "Cells":
        rows = np.flatnonzero(is_number(column))
        return cls(rows, column[rows])


class Table(NamedTuple):
    """A CSV file, or one topic of an autopilot's log."""

    path: Path
    name: str  # the file's stem, or the topic
    headings: list[Heading]
    # Some columns' numbers. Text is a fault, except in the columns that are given last.
    read: Callable[[Sequence[int], Tally, Collection[int]], dict[int, Cells]]
    clock: int | None = None  # the column of time, where the format says

    def matches(self, name: str) -> list[int]:
        """The columns that `name` may mean."""
        return [column for _, column in matches([self], name)]


Place = tuple[int, int]  # a table's index, and a column's


def folded(heading: str) -> str:
    """A heading without what people vary: letter case, spaces, hyphens and a comment sign."""
    words = "_".join(re.split(r"[\s_-]+", heading.strip().lstrip("#%/ ").casefold()))
    return words.replace("/", ".").replace("[0].", ".")  # a topic's first instance needs no index


def matches(tables: Sequence[Table], name: str) -> list[Place]:
    """The columns that `name` may mean, by the strictest reading that finds any."""
    wanted = folded(name)

    def readings() -> Iterator[Callable[[Table, Heading], bool]]:
        yield lambda _, heading: heading.text == name
        yield lambda _, heading: heading.bare == name
        yield lambda _, heading: folded(heading.text) == wanted
        yield lambda _, heading: folded(heading.bare) == wanted
        if "." in wanted:
            yield lambda _, heading: folded(heading.bare).endswith(f".{wanted}")  # a namespace
            yield lambda table, heading: any(
                wanted.endswith(f".{own}") and _names_file(wanted[: -len(own) - 1], table)
                for own in (folded(heading.text), folded(heading.bare))
            )

    for same in readings():
        if found := [
            (index, column)
            for index, table in enumerate(tables)
            for column, heading in enumerate(table.headings)
            if same(table, heading)
        ]:
            return found
    return []


def find(tables: Sequence[Table], name: str, remedy: str) -> list[Place]:
    """The column that `name` means, in each table that has it."""
    found = matches(tables, name)
    if not found:
        present = dict.fromkeys(h.text for table in tables for h in table.headings if h.text)
        files = shorten(", ".join(dict.fromkeys(str(table.path) for table in tables)), 400)
        raise DataError(f"{files}: the column {not_one_of(name, present)}: {remedy}")
    for (index, first), (other, second) in pairwise(found):
        if index == other:
            table = tables[index]
            one, two = (shorten(table.headings[each].text) for each in (first, second))
            way_out = "rename one" if one == two else f"write '{one}' or '{two}'"
            raise DataError(
                f"{table.path}: columns {first + 1} and {second + 1} are both headed "
                f"'{shorten(name)}': {way_out}"
            )
    return found


def _names_file(topic: str, table: Table) -> bool:
    """Exporters put the topic last in a file's name, and ulog2csv adds the instance."""
    topic, stem = (text.replace(".", "_") for text in (topic, folded(table.name)))
    return f"_{stem}".endswith((f"_{topic}", f"_{topic}_0"))
