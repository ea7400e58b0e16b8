"""Which logs the paths on a command line stand for."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from task_explore.errors import DataError
from task_explore.files import BAG, EPISODES
from task_explore.logs.autopilots import dataflash_tables, ulog_tables
from task_explore.logs.csv_files import csv_table
from task_explore.logs.table import Table, matches
from task_explore.logs.tally import Tally
from task_explore.logs.timeline import TIME_HEADINGS

_STORAGE = (".mcap", ".db3", ".bag", ".mcap.zstd", ".db3.zstd")
AUTOPILOTS = {".ulg": ulog_tables, ".bin": dataflash_tables}
_TABLES = (".csv", ".tsv", *AUTOPILOTS)
_UNREAD = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet: save it as CSV"),
    **dict.fromkeys(
        (".mat", ".npy", ".npz", ".h5", ".hdf5", ".parquet"), "arrays: save them as CSV"
    ),
    ".tlog": "a ground station's telemetry: give the autopilot's own .ulg or .bin file",
    ".tak": "a take of Motive's: export its tracking data as CSV, with the header",
    ".wpilog": "a WPILib data log: export it as CSV",
}


def storage_files(path: Path) -> list[Path]:
    """The files of a bag, in the order of recording; none if `path` is no bag."""
    files = _listed(path) if path.is_dir() else [path]
    return [
        file
        for file in files
        if file.name.lower().endswith(_STORAGE)
        and file.is_file()
        and not (file.suffix == ".zstd" and file.with_suffix("") in files)
    ]


def open_tables(
    path: Path, wanted: Collection[str] | None, decimal: str | None, tally: Tally
) -> list[Table]:
    """The tables of a file that is no bag. `wanted` are the headings to expect, if any are."""
    kind = path.suffix.lower()
    if kind in _UNREAD:
        raise DataError(f"{path} holds {_UNREAD[kind]}")
    if kind not in AUTOPILOTS:
        return [csv_table(path, [*TIME_HEADINGS, *(wanted or ())], decimal)]
    read = AUTOPILOTS[kind]
    topics = wanted and {re.split(r"[./\[]", name.lstrip("/"))[0].lower() for name in wanted}
    tables = read(path, topics, tally)
    if not tables or not all(matches(tables, name) for name in wanted or () if "." in name):
        tables = read(path, None, tally)  # so that the refusal can list them all
    if not tables:
        raise DataError(f"{path} holds no samples: there is nothing to fit")
    return tables


def find_logs(paths: Sequence[Path]) -> list[Path]:
    """Each bag or table once. A folder that is no bag stands for the logs in it."""
    logs: dict[Path, Path] = {}
    for given in paths:
        path = given.expanduser()
        if not path.exists():
            raise DataError(f"{path} does not exist: give a bag or a CSV file")
        found = _logs_in(path.parent if path.name == "metadata.yaml" else path)
        if not found:
            raise DataError(f"{path} holds no log: no {', '.join((*_STORAGE, *_TABLES))} file")
        logs |= {log.resolve(): log for log in found}
    return [log for real, log in logs.items() if not (storage_files(log) and real.parent in logs)]


def _logs_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = storage_files(path)
    if len({re.sub(r"_\d+(?=\.)", "", file.name) for file in files}) == 1:
        return [path]  # the parts of one recording
    if storage_files(path / BAG):
        return [path / BAG]
    if (path / EPISODES).is_file():
        return [path / EPISODES]  # the folder of a run with no ROS
    entries = _listed(path)
    return [each for each in entries if storage_files(each) or each.suffix.lower() in _TABLES]


def _listed(folder: Path) -> list[Path]:
    """What a folder shows, with name_10 after name_9."""
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    return sorted(entries, key=lambda entry: re.sub(r"\d+", lambda n: n[0].zfill(20), entry.name))
