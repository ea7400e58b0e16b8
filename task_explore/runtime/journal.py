"""Episodes on disk, one JSON line each, so that a crash loses none that had finished."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from task_explore.errors import DataError
from task_explore.files import dump_document, parse_document, write_atomically
from task_explore.records import Episode
from task_explore.runtime.history import Effort
from task_explore.task.task import Task

_VERSION = 1


def append_episode(path: Path, task: Task, episode: Episode, effort: Effort) -> None:
    """Add an episode, and return once it is on the disk."""
    if not path.exists():
        header = {"dt": task.dt, "states": task.states, "inputs": task.inputs}
        write_atomically(path, dump_document("episodes", _VERSION, header))
    rows = {
        name: np.where(np.isnan(values), np.array(None), values).tolist()
        for name, values in episode._asdict().items()
    }
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        if file.read(1) != b"\n":  # a crash left the last line unfinished
            file.seek(0)
            file.seek(file.truncate(sum(len(line) for line in file if line.endswith(b"\n"))))
        file.write(json.dumps(effort._asdict() | rows, allow_nan=False).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def recover_episodes(path: Path) -> Iterator[tuple[Episode, Effort]]:
    """The episodes stored so far. A last line that a crash left unfinished is not one."""
    if not path.exists():
        return
    with path.open("rb") as file:
        parse_document(file.readline(), "episodes", _VERSION, path)
        for number, line in enumerate(file, start=2):
            if not line.endswith(b"\n"):
                return
            try:
                stored = json.loads(line)
                episode = Episode(*(np.array(stored[key], dtype=float) for key in Episode._fields))
                effort = Effort(*(float(stored[key]) for key in Effort._fields))
            except (ValueError, KeyError, TypeError):
                raise DataError(
                    f"{path}: line {number} is damaged: delete it to resume without that episode"
                ) from None
            yield episode, effort
