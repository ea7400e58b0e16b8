"""A simulated run from its first episode, or from where it stopped, to its report."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any

from task_explore.errors import DataError, TaskExploreError
from task_explore.model import Model
from task_explore.runtime.history import Point, Status
from task_explore.runtime.run_folder import RunFolder
from task_explore.task.task import Task
from task_explore.trials.run import Trial, episode_cost, serve
from task_explore.trials.scoring import Scorer


class ScoredRun(RunFolder):
    """Notes the true excess cost where it has a closed form, or if `score` asks for it."""

    def __init__(self, folder: Path, task: Task, score: bool = False) -> None:
        super().__init__(folder, task)
        self._score = score

    def true_excess(self, model: Model, last: bool) -> float:
        due = last or not self._score or model.episodes.bit_count() == 1
        if due and model.dynamics.transitions and self._scorer:
            try:
                return self._scorer.excess(model)
            except DataError:  # no policy holds this world, and the model's notes say so
                self._scorer = None
        return math.nan

    @cached_property
    def _scorer(self) -> Scorer | None:
        scorer = self.world and Scorer(self.task, self.world)
        return scorer if scorer and (self._score or scorer.exact) else None


def simulate_run(
    run: RunFolder,
    window: bool,
    show: Callable[[Point], None],
    write_results: Callable[[RunFolder, Model, Status], dict[str, Any]],
) -> tuple[dict[str, Any], BaseException | None]:
    """The summary, and what cut the run short, if anything did. Finished episodes are kept."""
    settings = run.settings
    assert run.world and settings.explorer and settings.episodes  # as `open_run` leaves them
    options = settings.explorer, settings.estimator, settings.seed, run.prior, window
    with Trial(run.task, run.world, *options) as trial:
        learner = trial.learner
        run.replay(learner, show)
        failure: BaseException | None = None
        status: Status
        with deferred_interrupt() as interrupted:
            try:
                status = _explore(trial, run, settings.episodes, show, interrupted)
                failure = KeyboardInterrupt() if status == "interrupted" else None
            except TaskExploreError as error:
                if not run.episodes:
                    raise
                failure, status = error, "failed"
            if failure is None:
                _try_policy(trial, learner.model(), run)
            return write_results(run, learner.model(), status), failure


def _explore(
    trial: Trial, run: RunFolder, wanted: int, show: Callable[[Point], None], interrupted: Event
) -> Status:
    learner = trial.learner
    while not (status := run.status(learner.acceptance, wanted)) or learner.acceptance.due:
        if interrupted.is_set():
            return "interrupted"
        if status and (flight := trial.flight()):
            run.add_flight(*flight)
        else:
            run.add_episode(*trial.episode())
            show(run.add_model(learner.model(final=False)))
    return status


def _try_policy(trial: Trial, model: Model, run: RunFolder) -> None:
    refused = trial.learner.acceptance.failed and model.verdict == "uninformative"
    if model.stabilising and not refused:
        run.served_cost = math.inf
        with suppress(DataError):  # the world overflowed
            trial.plant.reset(model.episodes)  # the same noise, whether or not it was resumed
            (run.served,) = serve(trial.task, [trial.plant], model.policy())
            run.served_cost = episode_cost(trial.task, run.served)


@contextmanager
def deferred_interrupt() -> Iterator[Event]:
    """The first Ctrl-C or SIGTERM lets the episode end and the report be written; the next not."""
    interrupted, first = Event(), math.inf

    def note(*_: object) -> None:
        nonlocal first
        # `timeout` and launchers send one signal twice, to the process and to its group.
        if time.monotonic() > first + 0.5:
            raise KeyboardInterrupt
        first = min(first, time.monotonic())
        interrupted.set()

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
