"""PX4's ULog and ArduPilot's DataFlash logs, through pyulog and pymavlink: a table for each topic.

A column is headed `TOPIC.FIELD`, or `TOPIC[INSTANCE].FIELD`, and holds what the library gives.
"""

import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from task_explore.errors import DataError, shorten
from task_explore.logs.table import Cells, Heading, Table
from task_explore.logs.tally import Tally

_DATAFLASH = b"\xa3\x95\x80"  # the header of the message that defines the others


def ulog_tables(path: Path, topics: Collection[str] | None, tally: Tally) -> list[Table]:
    """The `topics` of a ULog file, named in lower case; all of them for None."""
    with _library("pyulog", "px4", path) as pyulog, path.open("rb") as file:
        log = pyulog.ULog(file, None if topics is None else [*topics])
    tally.add("truncated", log.file_corruption, "the file is damaged: what is whole was read")
    return [
        _table(path, each.name, each.multi_id, each.data, "timestamp", "us")
        for each in log.data_list
        if "timestamp" in each.data
    ]


def dataflash_tables(path: Path, topics: Collection[str] | None, tally: Tally) -> list[Table]:
    """As `ulog_tables`. pymavlink finds and describes the messages; NumPy takes their numbers."""
    tables: list[Table] = []
    with _library("pymavlink.DFReader", "ardupilot", path) as library:
        with path.open("rb") as file:
            if _DATAFLASH not in file.read(4096):
                raise ValueError("it does not begin as an ArduPilot log does")

        class Reader(library.DFReader_binary):  # type: ignore[name-defined]
            def init_clock(self) -> None:
                """The date is not needed, and without GPS the search for it parses everything."""

        with Reader(str(path)) as log:
            for kind, layout in log.formats.items():
                if log.counts[kind] and (topics is None or layout.name.lower() in topics):
                    tables += _instances(path, log, layout, library.FORMAT_TO_STRUCT, tally)
    return tables


def _instances(path: Path, log: Any, layout: Any, codes: Any, tally: Tally) -> Iterator[Table]:
    # Before TimeUS, a GPS message's TimeMS was the time of the week, and T that since boot.
    clocks = ["TimeUS", *["T"] * layout.name.startswith("GPS"), "TimeMS"]
    clock = next((name for name in clocks if name in layout.columns), None)
    kinds = [re.sub(r"(\d+)s", r"S\1", f"<{codes[code][0]}") for code in layout.format]
    if clock is None or len(kinds) != len({*layout.columns}):
        return
    record = np.dtype([*zip(layout.columns, kinds, strict=True)])
    starts = np.array(log.offsets[layout.type]) + len(_DATAFLASH)
    whole = starts + record.itemsize <= log.data_len
    tally.add("truncated", not whole.all(), "the file is cut short: what is whole was read")
    bodies = sliding_window_view(np.frombuffer(log.data_map, np.uint8), record.itemsize)
    rows = np.ascontiguousarray(bodies[starts[whole]]).view(record)[:, 0]
    del bodies  # the file cannot be closed while an array points into it
    owners = rows[layout.instance_field] if layout.instance_field else np.zeros(len(rows), int)
    for owner in np.unique(owners).tolist():
        own = rows[owners == owner]
        fields = {
            name: own[name] if factor is None else own[name] * factor
            for name, factor in zip(layout.columns, layout.msg_mults, strict=True)
            if name != layout.instance_field
        }
        instance = owner.decode(errors="replace") if isinstance(owner, bytes) else owner
        yield _table(
            path, layout.name, instance, fields, clock, "us" if clock == "TimeUS" else "ms"
        )


def _table(
    path: Path,
    topic: str,
    instance: object,
    fields: Mapping[str, np.ndarray],
    clock: str,
    unit: str,
) -> Table:
    name = f"{topic}[{instance}]" if instance else topic
    keys = [
        key for key, values in fields.items() if values.dtype.kind != "S" and "_padding" not in key
    ]
    headings = [Heading(f"{name}.{k}", f"{name}.{k}", unit if k == clock else None) for k in keys]

    def read(columns: Sequence[int], *_: object) -> dict[int, Cells]:
        with np.errstate(invalid="ignore"):  # signalling NaNs
            return {each: Cells.of(fields[keys[each]].astype(np.float64)) for each in columns}

    return Table(path, name, headings, read, keys.index(clock))


@contextmanager
def _library(module: str, extra: str, path: Path) -> Iterator[Any]:
    """The module, silenced, with its errors as ours."""
    try:
        library = import_module(module)
    except ImportError:
        raise DataError(
            f'{path} needs {module.partition(".")[0]}: pip install "task_explore[{extra}]"'
        ) from None
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield library
    except Exception as error:  # neither library has one kind of error for a bad file
        raise DataError(f"{path} cannot be read: {shorten(error, 200)}") from None
