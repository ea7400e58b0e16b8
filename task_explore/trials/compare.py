"""Run a comparison, keeping each trial on disk as it finishes so that none is run twice."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from task_explore.errors import DataError, UsageError
from task_explore.exploration.bound import lower_bound
from task_explore.files import TRIALS
from task_explore.plants.world import World, load_world
from task_explore.runtime.results import Results, Settings, read_record, write_record
from task_explore.task.task import Task
from task_explore.trials.comparison import Comparison, Job, Mark, Outcome, Plan, run_job
from task_explore.trials.scoring import Scorer
from task_explore.trials.workers import cores, on_cluster, on_cores

PLAN = "plan.json"


def compare(
    task: Task,
    world: World,
    plan: Plan,
    *,
    folder: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    show: Callable[[Comparison], None] = lambda comparison: None,
) -> Comparison:
    """Run the plan's trials on `workers` cores (all by default), or on a Dask cluster.

    `folder`, from `open_comparison`, holds finished trials. `show` gets the comparison at the
    start and after each trial. The result depends on neither the workers nor interruptions.
    """
    finished = dict(_stored(folder, plan)) if folder else {}
    scorer = Scorer(task, world)
    scorer.best_cost  # noqa: B018 - computed here once, and sent to the workers
    comparison = Comparison(plan, scorer, lower_bound(scorer.reference), finished)
    show(comparison)
    function = partial(run_job, scorer, plan.checkpoints)
    left = [job for job in plan.jobs if job not in finished]
    if scheduler is None or not left:
        outcomes = on_cores(function, left, workers or cores())
    else:
        outcomes = on_cluster(function, left, scheduler)
    with closing(outcomes):
        for outcome in outcomes:
            if folder:
                _store(folder, outcome)
            finished[outcome.job] = outcome
            show(comparison)
    return comparison


@contextmanager
def open_comparison(
    task: Task, world: str | None, out: Path | None, resume: bool, **choices: Any
) -> Iterator[tuple[Path, World, Plan]]:
    """Take a folder for a new comparison, or an earlier one's. `choices` are fields of `Plan`."""
    choices = {key: value for key, value in choices.items() if value is not None}
    if resume:
        results = Results.resume(out, task, "compare")
    else:
        plan, simulated = Plan(**choices), load_world(task, world)
        settings = Settings(command="compare", backend=simulated.backend, task=task.source)
        results = Results.create(out, f"{task.name}-compare", settings.simulating(simulated))
    with results:
        folder = results.folder
        if resume:
            simulated, plan = _resumed(results, task, world, choices)
        write_record(folder / PLAN, "plan", asdict(plan))
        try:
            yield folder, simulated, plan
        finally:
            if not resume and not (folder / TRIALS).exists():
                (folder / PLAN).unlink()


def _resumed(
    results: Results, task: Task, world: str | None, choices: dict[str, Any]
) -> tuple[World, Plan]:
    settings, earlier = results.settings, read_record(results.folder / PLAN, "plan", Plan)
    plan = replace(earlier, **choices)
    changes = {
        "task file": settings.task != task.source,
        "world": world is not None and load_world(task, world).source != settings.world,
        "list of checkpoints": plan.checkpoints != earlier.checkpoints,
    }
    for what in (what for what, changed in changes.items() if changed):
        raise UsageError(
            f"the trials in {results.folder} were made with another {what}, and would not "
            "compare with new ones: go back to that, or give another --out without --resume"
        )
    return settings.load_world(task) or load_world(task), plan


def _path(folder: Path, job: Job) -> Path:
    return folder / TRIALS / f"{job.explorer}-{job.estimator}-{job.seed}.json"


def _store(folder: Path, outcome: Outcome) -> None:
    (folder / TRIALS).mkdir(exist_ok=True)
    body = {"marks": [mark._asdict() for mark in outcome.marks], "failure": outcome.failure}
    write_record(_path(folder, outcome.job), "trial", body)


def _stored(folder: Path, plan: Plan) -> Iterator[tuple[Job, Outcome]]:
    for job in plan.jobs:
        if not (path := _path(folder, job)).exists():
            continue
        stored = read_record(path, "trial", dict)
        try:
            marks = [
                Mark._make(math.inf if mark[key] is None else +mark[key] for key in Mark._fields)
                for mark in stored["marks"]
            ]
            outcome = Outcome(job, marks, str(stored["failure"]))
        except (KeyError, TypeError):
            marks = []
        if tuple(mark.episodes for mark in marks) != plan.checkpoints:
            raise DataError(f"{path}: is damaged: delete it, and its trial will run again")
        yield job, outcome
