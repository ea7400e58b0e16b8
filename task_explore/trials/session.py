"""A simulated run from its first episode, or from where it stopped, to its report."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any

from task_explore.errors import DataError, TaskExploreError
from task_explore.model import Model
from task_explore.runtime.history import Point
from task_explore.runtime.run_folder import Logbook
from task_explore.trials.run import Trial, episode_cost, serve
from task_explore.trials.summary import Status


def simulate_run(
    logbook: Logbook, window: bool, show: Callable[[Point], None]
) -> tuple[dict[str, Any], BaseException | None]:
    """The summary, and what cut the run short, if anything did. Finished episodes are kept."""
    task, settings, world = logbook.task, logbook.settings, logbook.world
    assert world and settings.explorer and settings.episodes is not None
    options = settings.explorer, settings.estimator, settings.seed, logbook.prior, window
    with Trial(task, world, *options) as trial:
        learner = trial.learner
        for episode in logbook.earlier_episodes():
            learner.add_episode(episode)
            show(logbook.add_model(learner.model(final=False), save=False))

        def reached() -> bool:
            """The quick model says when to look; the thorough one decides."""
            return logbook.reached(learner.model(final=False)) and logbook.reached(learner.model())

        failure: BaseException | None = None
        status: Status = "finished"
        with deferred_interrupt() as interrupted:
            try:
                while not (reached() or learner.episodes >= settings.episodes):
                    if interrupted.is_set():
                        failure, status = KeyboardInterrupt(), "interrupted"
                        break
                    logbook.add_episode(*trial.episode())
                    show(logbook.add_model(learner.model(final=False)))
            except TaskExploreError as error:
                if not logbook.history.episodes:
                    raise
                failure, status = error, "failed"
            if failure is None:
                status = "target reached" if reached() else status
                _try_policy(trial, learner.model(), logbook)
            return logbook.finish(learner.model(), status), failure


def _try_policy(trial: Trial, model: Model, logbook: Logbook) -> None:
    history = logbook.history
    if model.stabilising:
        history.served_cost = math.inf
        with suppress(DataError):  # the world overflowed
            trial.plant.reset(model.episodes)  # the same noise, whether or not it was resumed
            (history.served,) = serve(trial.task, [trial.plant], model.policy())
            history.served_cost = episode_cost(trial.task, history.served)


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
