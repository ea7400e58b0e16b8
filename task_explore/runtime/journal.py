"""Episodes on disk, one JSON line each, so that a crash loses none that had finished."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt

from task_explore.acceptance import Ending, Flight, Law, Trial
from task_explore.errors import DataError
from task_explore.files import (
    BAG,
    EPISODES,
    FLIGHTS,
    MODEL,
    dump_document,
    parse_document,
    write_atomically,
)
from task_explore.model import Model, load_model
from task_explore.records import Episode, is_number
from task_explore.runtime.history import Effort
from task_explore.task.task import Task

_VERSION = 1
_WAY_OUT = "restore the folder, or start a new run with its model.json as the prior"
_T = TypeVar("_T")


class _Details(BaseModel):
    """A `Flight` without its episode."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="strings")

    law: Law
    after: NonNegativeInt
    setup: int
    steps: NonNegativeInt
    ending: Ending
    trial: Trial | None
    wild: NonNegativeInt


def append_flight(path: Path, task: Task, flight: Flight, effort: Effort) -> None:
    """Add a flight of a trial, and return once it is on the disk."""
    details = _Details.model_validate(flight._asdict()).model_dump_json()
    append_episode(path, task, flight.episode, effort, **json.loads(details))


def append_episode(path: Path, task: Task, episode: Episode, effort: Effort, **more: Any) -> None:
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
        file.write(json.dumps(more | effort._asdict() | rows, allow_nan=False).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_journal(path: Path) -> Iterator[tuple[Episode, Effort]]:
    """The episodes stored so far. A last line that a crash left unfinished is not one."""
    return _read(path, lambda episode, _: episode)


def read_flights(path: Path) -> Iterator[tuple[Flight, Effort]]:
    """What `append_flight` has stored."""

    def flight(episode: Episode, stored: dict[str, Any]) -> Flight:
        return Flight(episode=episode, **dict(_Details.model_validate(stored)))

    return _read(path, flight)


def _read(path: Path, make: Callable[[Episode, dict[str, Any]], _T]) -> Iterator[tuple[_T, Effort]]:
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
                effort = Effort(*(float(stored.get(key, 0)) for key in Effort._fields))
                rows = np.nan_to_num(np.hstack(episode))
                if rows.ndim != 2 or not is_number(np.append(rows, effort)).all():
                    raise ValueError
                entry = make(episode, stored)
            except (ValueError, KeyError, TypeError, OverflowError):
                raise DataError(f"{path}: line {number} is damaged: {_WAY_OUT}") from None
            yield entry, effort


def recover_journal(folder: Path, task: Task, prior: Model | None, from_bag: bool) -> None:
    """Make the journal hold all the run's episodes, or refuse to resume and change nothing.

    A launch has each episode in its bag first, so the bag supplies what the journal lacks.
    """
    path = folder / EPISODES
    episodes = journalled = [episode for episode, _ in read_journal(path)]
    if from_bag:
        from task_explore.logs.recorded import read_episodes

        episodes = read_episodes(folder / BAG)
        if len(episodes) < len(journalled):
            raise DataError(
                f"{folder / BAG} holds {len(episodes)} of the run's {len(journalled)} episodes: "
                f"{_WAY_OUT}"
            )
        for first, second in zip(journalled, episodes, strict=False):
            if not np.array_equal(np.hstack(first), np.hstack(second), equal_nan=True):
                raise DataError(f"{path} differs from the bag: delete it, and it is rebuilt")
    _check_covers_model(folder, episodes, prior)
    for episode in episodes[len(journalled) :]:
        inputs = episode.inputs[np.isfinite(episode.states).all(axis=1)]
        append_episode(path, task, episode, Effort(energy=task.energy(inputs)))


def _check_covers_model(folder: Path, episodes: list[Episode], prior: Model | None) -> None:
    """Resuming rebuilds model.json, which must not lose by it."""
    if not (folder / MODEL).exists():
        return
    try:
        model = load_model(folder)
    except DataError as error:
        raise DataError(f"{error}. Or move it away, and resuming rebuilds it") from None
    flown = [flight.episode for flight, _ in read_flights(folder / FLIGHTS)]
    steps = sum(len(episode.inputs) for episode in episodes + flown)
    if model.episodes > len(episodes):
        lack = f"{model.episodes} episodes, and {EPISODES} holds {len(episodes)}"
    elif model.dynamics.transitions > steps + (prior.dynamics.transitions if prior else 0):
        lack = f"more steps than {EPISODES} and the run's prior.json hold"
    else:
        return
    raise DataError(f"{folder / MODEL} was learned from {lack}, so it is kept: {_WAY_OUT}")
