"""Any log to the steps of a task."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from task_explore.bindings.agreement import stretches
from task_explore.bindings.tracking import from_origin
from task_explore.logs.alignment import inputs_over, states_at, step_times
from task_explore.logs.columns import read_columns, task_tables
from task_explore.logs.consistency import check_consistency
from task_explore.logs.sources import storage_files
from task_explore.logs.streams import Signals, fresh_samples, sound_states
from task_explore.logs.table import Table
from task_explore.logs.tally import Tally
from task_explore.records import Array
from task_explore.task.task import Task


class Log(NamedTuple):
    """A log's states at the task's steps. How its commands act is left to be seen."""

    times: Array  # (steps,) s, at which each step begins
    states: Array  # (steps, n_x); NaN where not known
    signals: Signals  # the commands alone
    tally: Tally


def read_log(
    task: Task, log: Path | list[Table], tally: Tally, definitions: Sequence[Path] = ()
) -> Log:
    """Read a bag, another file, or tables to join. `definitions` are folders with .msg files."""
    is_bag = isinstance(log, Path) and bool(storage_files(log))
    if isinstance(log, Path) and is_bag:
        states, commands, conflicts = _bag_signals(task, log, tally, definitions)
    else:
        tables = task_tables(task, log, tally) if isinstance(log, Path) else log
        states, commands, conflicts = read_columns(task, tables, tally)
    timeout = task.log.command_timeout if task.log else None
    signals = Signals(
        [
            sound_states(stream, task.states, task.angles, task.automatic, tally)
            for stream in states
        ],
        [stream._replace(timeout=timeout or stream.timeout) for stream in commands],
    )
    times = step_times(task, signals, tally)
    values = states_at(task, signals, times, tally)
    rows = stretches(len(times))
    sample = np.hstack([values[rows], inputs_over(task, signals, times[rows])])
    logged = [*(task.states[index] for each in states for index in each.indices), *task.inputs]
    named = dict(zip([*task.states, *task.inputs], sample.T, strict=True))
    check_consistency(task, times[rows], {n: named[n] for n in logged}, conflicts, is_bag, tally)
    if is_bag and task.robot and task.robot.origin and np.isfinite(values).any():
        values = from_origin(task, values, values[np.isfinite(values[:, 0]).argmax()])
    return Log(times, values, signals._replace(states=[]), tally)


def _bag_signals(task: Task, path: Path, tally: Tally, folders: Sequence[Path]) -> Signals:
    from task_explore.logs.bags import open_bag
    from task_explore.logs.topics import read_topics

    with open_bag(path, tally, folders) as bag:
        signals = read_topics(task, bag, tally)
    for index, stream in enumerate(signals.states):
        fresh = fresh_samples(stream.values, stream.source, tally)
        signals.states[index] = stream._replace(
            times=stream.times[fresh], values=stream.values[fresh]
        )
    return signals
