"""Logs to the episodes that the estimator takes."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from task_explore.analysis.commands import chosen_shift, chosen_timeout, from_rest, saturation
from task_explore.analysis.screening import screened
from task_explore.analysis.steps import whole
from task_explore.errors import DataError
from task_explore.logs.alignment import inputs_over
from task_explore.logs.reading import Log, read_log
from task_explore.logs.sources import find_logs, storage_files
from task_explore.logs.tally import Adjustment, Tally
from task_explore.records import Episode
from task_explore.runtime.journal import read_journal
from task_explore.runtime.results import EPISODES, PRIOR, read_settings
from task_explore.task.task import parse_task

if TYPE_CHECKING:
    from task_explore.task.task import Task

_AS_RECORDED = "episodes of a run were taken as they were recorded"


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
    for path in logs:
        tally = Tally(str(path), found)
        if recorded := _recorded(task, path, tally):
            episodes += recorded[0]
            settings.append(recorded[1])
        else:
            episodes.append(
                _cleaned(task, from_rest(task, read_log(task, path, tally, definitions)))
            )
    if not any(whole(episode, task.delay or 0).any() for episode in episodes):
        causes = "; ".join(f"{each.amount} {each.text}" for each in found[:8])
        raise DataError(
            f"{', '.join(map(str, logs))}: no step has a state, a command and the next state, so "
            f"there is nothing to fit: do states and commands overlap in time? {causes}".strip()
        )
    return Prepared(logs, episodes, found, settings[0] if len(settings) == len(logs) else None)


def _recorded(task: Task, path: Path, tally: Tally) -> tuple[list[Episode], dict[str, Any]] | None:
    """The episodes and settings that a run recorded, if they are steps of this task."""
    if path.name == EPISODES:
        return _journal(task, path, tally)
    if not storage_files(path):
        return None
    from task_explore.logs.recorded import read_episodes, read_run
    from task_explore.logs.repair import is_torn

    run = read_run(path)
    if run is None:
        return None
    ran = task if run.task == task.source else parse_task(run.task, str(path))
    if _layout(ran) != _layout(task):
        return None
    episodes = read_episodes(path)
    if not episodes:
        raise DataError(f"{path}: its run did not finish an episode, so there is nothing to fit")
    tally.add("truncated", is_torn(path), "the bag is cut short: its finished episodes were read")
    tally.add("recording", len(episodes), _AS_RECORDED)
    same_model = ran.feature_names == task.feature_names
    return episodes, run.settings | ({} if same_model else {"prior": None})


def _journal(task: Task, path: Path, tally: Tally) -> tuple[list[Episode], dict[str, Any]]:
    settings, prior = read_settings(path.parent), path.with_name(PRIOR)
    ran = parse_task(settings.task, str(path))
    if _layout(ran) != _layout(task):
        raise DataError(f"{path}: its run had another dt, other states or other inputs")
    with TemporaryDirectory() as scratch:
        # Recovery cuts off a torn last line, which a run that is still going may be writing.
        episodes = [each for each, _ in read_journal(Path(shutil.copy(path, scratch)))]
    tally.add("recording", len(episodes), _AS_RECORDED)
    usable = prior.exists() and ran.feature_names == task.feature_names
    return episodes, settings.model_dump() | {"prior": prior.read_text() if usable else None}


def _layout(task: Task) -> tuple[float, list[str], list[str]]:
    return task.dt, task.states, task.inputs


def _cleaned(task: Task, log: Log) -> Episode:
    # Spikes hide what the commands did, and misread commands look like spikes: screen twice.
    draft = Tally(log.tally.log)
    inputs = inputs_over(task, log.signals, log.times)
    first = steps = screened(task, log.states, inputs, draft)
    timeout = chosen_timeout(task, log, steps)
    if timeout is not None:
        steps = steps._replace(inputs=inputs_over(task, log.signals, log.times, timeout))
    bounds = saturation(task, steps, log.tally)
    if np.isfinite(bounds).any():
        steps = steps._replace(inputs=np.clip(steps.inputs, *bounds))
    if shift := chosen_shift(task, steps, log.tally):
        for stream in log.signals.commands:
            np.clip(stream.values, *bounds[:, stream.indices], out=stream.values)
        steps = steps._replace(inputs=inputs_over(task, log.signals, log.times, timeout, shift))
    if steps is first:
        log.tally.found += draft.found
    else:
        steps = screened(task, log.states, steps.inputs, log.tally)
    text = "steps are left out because no command is known to have been in force"
    log.tally.add("no_command", (whole(steps) & ~whole(steps, 0)).sum(), text)
    return steps
