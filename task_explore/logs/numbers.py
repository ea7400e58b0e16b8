"""Cells of a CSV file to numbers, as programs and spreadsheets of any country write them."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from task_explore.records import Array

_WORDS = {
    **dict.fromkeys(("", "-", "--", "na", "n/a", "#n/a", "null", "none", "?"), math.nan),
    **dict.fromkeys(("true", "yes", "on"), 1.0),
    **dict.fromkeys(("false", "no", "off"), 0.0),
}
_TIDY = str.maketrans({"\u2212": "-", "\uff0e": ".", **dict.fromkeys(" \u00a0\u202f\u2009'\u2019")})
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
# A mark that cannot be one between thousands: not three digits after it, or a zero before it.
_DECIMAL = {
    mark: re.compile(
        rf"\d[{mark}](\d{{1,2}}|\d{{4,}})(?![\d.,])|(?<![\d.,])0[{mark}]\d|[{other}]\d{{3}}[{mark}]"
    )
    for mark, other in (",.", ".,")
}
# The date is left out: logs are short, and a time that runs backwards starts a new stretch.
_CLOCK = re.compile(r"(?:\S+[T ]+)?(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?) ?(?:Z|UTC|[-+]\d\d:?\d\d)?")


class AmbiguousNumber(ValueError):
    """A number such as 1,234 in a file that does not show which mark is the decimal one."""


class Numbers:
    """Reads columns of cells. The decimal mark is given, or learned from the cells."""

    def __init__(self, decimal: str | None) -> None:
        self._stated = decimal is not None
        self.decimal = decimal

    def learn(self, cells: Iterable[str]) -> None:
        """Settle the decimal mark, if these cells show it."""
        if self.decimal is None:
            text = "\n".join(cells)
            shown = {mark: len(pattern.findall(text)) for mark, pattern in _DECIMAL.items()}
            self.decimal = max(".,", key=shown.__getitem__) if any(shown.values()) else None

    def column(self, cells: Sequence[str]) -> tuple[Array, list[int]]:
        """The values, NaN where a cell is empty or unreadable; and where the unreadable are."""
        plain: Sequence[str] = cells
        if self.decimal == ",":
            text = "\0".join(cells)
            plain = ["."] if "." in text else text.replace(",", ".").split("\0")
        try:
            plain = [cell or "nan" for cell in plain] if "" in plain else plain
            return np.fromiter(map(float, plain), np.float64, len(plain)), []
        except ValueError:
            values = [self.cell(cell) for cell in cells]
        unreadable = [index for index, value in enumerate(values) if value is None]
        return np.array(values, dtype=np.float64), unreadable

    def cell(self, text: str) -> float | None:
        """One value: NaN if the cell is empty, None if it is no number."""
        text = text.strip()
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if ":" in text and (clock := _CLOCK.fullmatch(text)):
            return (
                3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
            )
        text, mark = text.translate(_TIDY), self.decimal or "."
        if _GROUPED[mark].fullmatch(text):
            could_be_decimal = text.count(",") + text.count(".") == 1
            if could_be_decimal and not self._stated and self.decimal != ".":
                raise AmbiguousNumber(text)
            text = text.replace("," if mark == "." else ".", "")
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return None
