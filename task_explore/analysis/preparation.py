"""Logs to the episodes that the estimator takes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from task_explore.analysis import commands
from task_explore.errors import DataError, shorten
from task_explore.estimation.data import DataSet, chunks
from task_explore.estimation.outliers import Outlier, covered, find_outliers
from task_explore.files import EPISODES, PRIOR
from task_explore.logs.alignment import inputs_over
from task_explore.logs.columns import joined, task_tables
from task_explore.logs.reading import Log, read_log
from task_explore.logs.recorded import read_episodes, read_run
from task_explore.logs.repair import is_torn
from task_explore.logs.sources import AUTOPILOTS, find_logs, storage_files
from task_explore.logs.tally import Adjustment, Tally
from task_explore.records import Episode, is_number
from task_explore.runtime.journal import read_journal
from task_explore.runtime.results import read_settings
from task_explore.task.changes import rebindings
from task_explore.task.task import Task, parse_task


class Prepared(NamedTuple):
    """What some logs hold for a task."""

    logs: list[Path]
    episodes: list[Episode]  # one for each log, or a run's own
    adjustments: list[Adjustment]
    settings: dict[str, Any] | None  # of the first run, if every log is the recording of one


def prepare(task: Task, paths: Sequence[Path], definitions: Sequence[Path] = ()) -> Prepared:
    """Read, align and clean. A run's own bag gives its episodes exactly as they were learned."""
    logs = find_logs(paths)
    episodes, settings = [], []
    found: list[Adjustment] = []
    waiting = []  # CSV files, which may have to be joined
    for path in logs:
        tally = Tally(str(path), found)
        if recorded := _recorded(task, path, tally):
            episodes += recorded[0]
            settings.append(recorded[1])
        elif storage_files(path) or path.suffix.lower() in AUTOPILOTS:
            episodes.append(_cleaned(task, read_log(task, path, tally, definitions)))
        else:
            waiting += task_tables(task, path, tally)
    for tables in joined(task, waiting):
        others = shorten("".join(f" + {table.path.name}" for table in tables[1:]), 200)
        tally = Tally(f"{tables[0].path}{others}", found)
        episodes.append(_cleaned(task, read_log(task, tables, tally)))
    if not any(DataSet(task, *each).whole(task.delay or 0).any() for each in episodes):
        causes = "; ".join(f"{each.amount} {each.text}" for each in found[:8])
        raise DataError(
            f"{', '.join(map(str, logs))}: no step has a state, a command and the next state, so "
            f"there is nothing to fit: do states and commands overlap in time? {causes}".strip()
        )
    return Prepared(logs, episodes, found, settings[0] if len(settings) == len(logs) else None)


def _recorded(task: Task, path: Path, tally: Tally) -> tuple[list[Episode], dict[str, Any]] | None:
    """The episodes and settings that a run recorded, if they are steps of this task."""
    if is_journal := path.name == EPISODES:
        prior, stored = path.with_name(PRIOR), read_settings(path.parent)
        settings = stored.model_dump() | {"prior": prior.read_text() if prior.exists() else None}
        source = stored.task
    elif storage_files(path) and (run := read_run(path)):
        source, settings = run.task, run.settings
    else:
        return None
    ran = task if source == task.source else parse_task(source, str(path))
    same = (ran.dt, ran.states, ran.inputs) == (task.dt, task.states, task.inputs)
    if not same or any(change.changes_meaning for change in rebindings(ran, task)):
        if is_journal:
            raise DataError(f"{path}: its run had another dt, or other states, inputs or bindings")
        return None  # the bag's own topics are read instead
    episodes = [each for each, _ in read_journal(path)] if is_journal else read_episodes(path)
    if not episodes:
        raise DataError(f"{path}: its run did not finish an episode, so there is nothing to fit")
    torn = not is_journal and is_torn(path)
    tally.add("truncated", torn, "the bag is cut short: its finished episodes were read")
    tally.add("recording", len(episodes), "episodes of a run were taken as they were recorded")
    return episodes, settings | ({} if ran.feature_names == task.feature_names else {"prior": None})


def _cleaned(task: Task, log: Log) -> Episode:
    """Spikes hide what the commands did, and misread commands look like spikes: look twice."""
    log = commands.from_rest(task, log)
    tally, inputs = log.tally, inputs_over(task, log.signals, log.times)
    states = np.vstack([log.states, np.full_like(log.states[:1], np.nan)])
    raw = DataSet(task, states[:-1], inputs, states[1:])
    data, outliers = _without_outliers(raw, tally)
    if (timeout := commands.chosen_timeout(data, log)) is not None:
        data.inputs = inputs_over(task, log.signals, log.times, timeout)
    misfit = commands.Misfit(data)
    bounds = commands.saturation(data, misfit, tally)
    if np.isfinite(bounds).any():
        data.inputs = np.clip(data.inputs, *bounds)
        misfit = commands.Misfit(data)
    if shift := commands.chosen_shift(data, misfit, tally):
        for stream in log.signals.commands:
            np.clip(stream.values, *bounds[:, stream.indices], out=stream.values)
        data.inputs = inputs_over(task, log.signals, log.times, timeout, shift)
    if data.inputs is not inputs:
        data, outliers = _without_outliers(replace(raw, inputs=data.inputs), tally)
    _count(raw, outliers, tally)
    text = "steps are left out because no command is known to have been in force"
    tally.add("no_command", (data.whole() & ~data.whole(0)).sum(), text)
    return data.episode


def _without_outliers(raw: DataSet, tally: Tally) -> tuple[DataSet, list[Outlier]]:
    kept, sent = raw.whole(), raw.whole(0)
    for chunk in chunks(np.flatnonzero(sent)):
        kept[chunk] = is_number(raw.task.basis(raw.states[chunk], raw.inputs[chunk])).all(axis=1)
    text = "steps at which a feature has no finite value are left out"
    tally.add("undefined", (sent & ~kept).sum(), text)
    steps = np.flatnonzero(kept)
    outliers = find_outliers(raw, steps)
    kept[steps] = ~covered(outliers, steps)
    return raw.only(kept), outliers


def _count(raw: DataSet, outliers: list[Outlier], tally: Tally) -> None:
    for index, name in enumerate(raw.task.states):
        values, own = raw.next_states[:, index], [(a, b) for a, b, at in outliers if at == index]
        if spikes := [max(values[first:last], key=abs) for first, last in own if first < last]:
            largest = max(spikes, key=abs)
            text = f"spikes in {name} (up to {largest:.4g}) that no feature explains are left out"
            tally.add("spike", len(spikes), text, float(largest))
        if sizes := [abs(values[a] - raw.states[a, index]) for a, b in own if a == b]:
            text = f"jumps of {name} (up to {max(sizes):.4g}) that no feature explains are left out"
            if abs(np.median(sizes) / math.tau - 1) < 0.1 and name not in raw.task.angles:
                text += f": if {name} is an angle, list it under `angles`"
            tally.add("jump", len(sizes), text, float(max(sizes)))
