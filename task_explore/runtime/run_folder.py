"""The folder of a `run` or a `launch`: opening it, resuming it, and adding to it."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from task_explore.acceptance import Acceptance, Flight
from task_explore.errors import UsageError, not_one_of
from task_explore.estimation.estimator import Estimator
from task_explore.exploration.explorers import EXPLORERS
from task_explore.files import EPISODES, FLIGHTS, MODEL, PRIOR
from task_explore.learner import Learner
from task_explore.model import Model, load_model
from task_explore.plants.world import World, load_world
from task_explore.records import Episode
from task_explore.runtime.adapted import read_changes
from task_explore.runtime.history import Effort, Point, Status
from task_explore.runtime.journal import (
    append_episode,
    append_flight,
    read_flights,
    read_journal,
    recover_journal,
)
from task_explore.runtime.options import Options
from task_explore.runtime.results import Results, Settings, read_settings
from task_explore.runtime.saved import load_prior
from task_explore.task.task import Task

DEFAULT_EPISODES = 50
DEFAULT_EPISODES_WITH_TARGET = 1000


def open_run(command: str, task: Task, options: Options) -> Results:
    """Check the options, and create the folder, or recover it for `RunFolder.replay`."""
    if options.explorer not in ("", *EXPLORERS):
        raise UsageError(f"the explorer {not_one_of(options.explorer, EXPLORERS)}")
    if options.target_excess != Options.target_excess and not 0 < options.target_excess < math.inf:
        raise UsageError(f"the target excess is {options.target_excess}: give a cost above 0")
    out = Path(options.out) if options.out else None
    if not options.resume:
        prior = load_prior(Path(options.prior), task) if options.prior else None
        return Results.create(out, task.name, _settings(command, task, options, None), prior)
    with ExitStack() as stack:
        results = stack.enter_context(Results.resume(out, task, command))
        kept = results.folder / PRIOR
        prior = load_prior(kept, task) if kept.exists() else None
        if options.prior and not (prior and prior.to_json() == load_model(options.prior).to_json()):
            raise UsageError("a resumed run keeps the prior that it began with: drop --prior")
        settings = _settings(command, task, options, results.settings)
        recover_journal(results.folder, task, prior, from_bag=command == "launch")
        results.save_settings(settings)
        stack.pop_all()
    return results


def _settings(command: str, task: Task, options: Options, earlier: Settings | None) -> Settings:
    """An option that is left out keeps the resumed run's value, or else takes its default."""
    given = {key: value for key, value in asdict(options).items() if value != getattr(Options, key)}
    world = None
    if options.robot:
        given["backend"] = "robot"
    else:
        kept = earlier.load_world(task) if earlier and not options.world else None
        world = kept or load_world(task, given.get("world"), given.get("backend"))
        given = {"backend": world.backend, **given, "namespace": None}
    chosen: dict[str, Any] = earlier.model_dump(exclude_none=True) if earlier else {}
    for key in ("backend", "explorer", "estimator", "seed", "namespace"):
        if given.get(key) is not None and chosen.setdefault(key, given[key]) != given[key]:
            raise UsageError(
                f"the run to resume has the {key} {chosen[key]}: keep to it, or start a new run "
                "with its model.json as the prior"
            )
    if earlier and world and world.source != earlier.world:
        raise UsageError("the run to resume had another world: leave --world out to keep to it")
    rule = {key: given[key] for key in ("episodes", "target_excess") if key in given}
    if not rule.items() <= chosen.items() or "episodes" not in chosen:
        most = DEFAULT_EPISODES_WITH_TARGET if rule else DEFAULT_EPISODES
        chosen |= {"episodes": most, "target_excess": None} | rule
    chosen.setdefault("explorer", "task_driven")
    estimator = Estimator(task, chosen.get("estimator")).method
    chosen.update(command=command, task=task.source, estimator=estimator)
    return Settings(**chosen).simulating(world)


class RunFolder:
    """An opened run. Give it each episode and then the model, and it keeps both on disk."""

    def __init__(self, folder: Path, task: Task) -> None:
        self.folder, self.task = folder, task
        self.settings = read_settings(folder)
        self.prior = load_model(folder / PRIOR) if (folder / PRIOR).exists() else None
        self.episodes: list[Episode] = []
        self.efforts: list[Effort] = []
        self.flights: list[tuple[Flight, Effort]] = []  # of the policies' trials
        self.curve: dict[int, Point] = {}  # by the number of episodes
        self.served: Episode | None = None  # an episode of the learned policy
        self.served_cost = math.nan
        self.steps_outside_since = 0  # of the limits, after the last episode

    @cached_property
    def world(self) -> World | None:
        """None on a robot."""
        return self.settings.load_world(self.task)

    def replay(
        self, learner: Learner | Acceptance, show: Callable[[Point], None] = lambda point: None
    ) -> None:
        """Resume: teach a new learner the journal. Its state depends on that and the seed alone."""
        acceptance = learner.acceptance if isinstance(learner, Learner) else learner
        learn = learner.add_episode if isinstance(learner, Learner) else learner.analyst.add
        self.flights = list(read_flights(self.folder / FLIGHTS))

        def restore_flights() -> None:
            for flight, _ in self.flights:
                if flight.after == len(self.episodes):
                    acceptance.restore(flight)

        restore_flights()
        for episode, effort in read_journal(self.folder / EPISODES):
            self.episodes.append(episode)
            self.efforts.append(effort)
            learn(episode)
            restore_flights()
            show(self.note_model(learner.model(final=False)))

    def add_flight(self, flight: Flight, effort: Effort) -> None:
        """Return once the flight is on the disk."""
        append_flight(self.folder / FLIGHTS, self.task, flight, effort)
        self.flights.append((flight, effort))

    def trial_summary(self) -> dict[str, Any]:
        """The keys of summary.json that tell of the trials, and of what changed in service."""
        return {
            "changes": [change.model_dump() for change in read_changes(self.folder)],
            "trial_time": sum(f.steps * self.task.dt + e.reset_time for f, e in self.flights),
            "trials": [
                {"episodes": flight.after, "passed": flight.trial.passed, **flight.trial._asdict()}
                for flight, _ in self.flights
                if flight.trial
            ],
        }

    def status(self, acceptance: Acceptance, wanted: int) -> Status | None:
        """How exploration has ended, with at most `wanted` episodes; None while it goes on."""
        if not acceptance.wants_exploration and self._reached(acceptance):
            return "finished" if acceptance.failed else "target reached"
        return "finished" if acceptance.analyst.episodes >= wanted else None

    def add_episode(self, episode: Episode, effort: Effort) -> None:
        """Return once the episode is on the disk."""
        append_episode(self.folder / EPISODES, self.task, episode, effort)
        self.episodes.append(episode)
        self.efforts.append(effort)

    def add_model(self, model: Model, last: bool = False) -> Point:
        """Replace model.json, and extend the learning curve."""
        model.save(self.folder / MODEL)
        return self.note_model(model, last)

    def note_model(self, model: Model, last: bool = False) -> Point:
        """Extend the learning curve."""
        point = Point(model.episodes, model.predicted_excess, model.design_value)
        self.curve[model.episodes] = point._replace(true_excess=self.true_excess(model, last))
        return point

    def true_excess(self, model: Model, last: bool) -> float:
        """Unknown here. A simulation can measure it."""
        return math.nan

    def _reached(self, acceptance: Acceptance) -> bool:
        """Whether the target is met. The quick model says when to look; the thorough one decides.

        A low prediction means nothing on a model that is uninformative.
        """
        target = self.settings.target_excess
        return target is not None and all(
            model.stabilising
            and model.verdict != "uninformative"
            and model.predicted_excess <= target
            for model in map(acceptance.analyst.model, (False, True))
        )
