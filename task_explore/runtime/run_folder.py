"""The bookkeeping that `run` and `launch` share: from options to a folder, and what goes in it."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from task_explore.errors import DataError, UsageError, not_one_of
from task_explore.estimation.estimator import Estimator
from task_explore.exploration.explorers import EXPLORERS
from task_explore.model import Model, load_model
from task_explore.plants.world import World, load_world, parse_world
from task_explore.records import Episode
from task_explore.runtime.history import Effort, History, Point
from task_explore.runtime.journal import append_episode, recover_episodes
from task_explore.runtime.results import EPISODES, MODEL, PRIOR, Results, Settings, read_settings
from task_explore.task.task import Task
from task_explore.trials.summary import Status, reaches

if TYPE_CHECKING:
    from task_explore.trials.scoring import Scorer

DEFAULT_EPISODES = 50
DEFAULT_EPISODES_WITH_TARGET = 1000


class Choices(NamedTuple):
    """Options as given. None is the default, or what the resumed run had."""

    episodes: int | None = None
    explorer: str | None = None
    estimator: str | None = None
    seed: int | None = None
    target_excess: float | None = None
    world: str | Path | None = None
    backend: str | None = None  # analytic, pybullet or robot
    prior: Path | None = None


def open_run(command: str, task: Task, out: Path | None, resume: bool, given: Choices) -> Results:
    """Check the options, then claim the folder or take it up again, and store the settings."""
    if given.explorer not in (None, *EXPLORERS):
        raise UsageError(f"the explorer {not_one_of(given.explorer, EXPLORERS)}")
    if given.target_excess is not None and not 0 < given.target_excess < math.inf:
        raise UsageError(f"the target excess is {given.target_excess}: give a cost above 0")
    if given.backend == "robot" and given.world is not None:
        raise UsageError("a world is for simulation: leave it out on a robot")
    if not resume:
        prior = None if given.prior is None else load_model(given.prior)
        return Results.claim(out, task.name, _settings(command, task, given, None), prior)
    results = Results.resume(out, task, command)
    try:
        same = results.prior and given.prior and _same_model(results.prior, given.prior)
        if given.prior and not same:
            raise UsageError("a resumed run keeps the prior that it began with: drop --prior")
        results.save_settings(_settings(command, task, given, results.settings))
    except BaseException:
        results.close()
        raise
    return results


def _same_model(first: Path, second: Path) -> bool:
    return load_model(first).to_json() == load_model(second).to_json()


def _settings(command: str, task: Task, given: Choices, earlier: Settings | None) -> Settings:
    world = None
    if given.backend != "robot":
        kept = stored_world(task, earlier) if earlier and given.world is None else None
        world = kept or load_world(task, given.world, given.backend)
    backend = world.backend if world else "robot"
    if earlier and (earlier.backend != backend or given.backend not in (None, backend)):
        raise UsageError(
            f"the run to resume was on the backend {earlier.backend}: keep to it, or start a new "
            "run with its model.json as the prior"
        )
    if earlier and world and world.source != earlier.world:
        raise UsageError("the run to resume had another world: leave --world out to keep to it")
    chosen: dict[str, Any] = earlier.model_dump() if earlier else {"explorer": "task_driven"}
    for key in ("explorer", "estimator", "seed"):
        if (value := getattr(given, key)) is not None:
            if earlier and value != chosen[key]:
                raise UsageError(
                    f"the run to resume has the {key} {chosen[key]}: leave the option out, or "
                    "start a new run with its model.json as the prior"
                )
            chosen[key] = value
    chosen["episodes"], chosen["target_excess"] = _stopping_rule(given, earlier)
    chosen["estimator"] = Estimator(task, chosen.get("estimator")).method
    if world:
        chosen |= {"world": world.source, "world_origin": str(Path(world.origin).absolute())}
    chosen.update(command=command, backend=backend, task=task.source)
    return Settings(**chosen)


def _stopping_rule(given: Choices, earlier: Settings | None) -> tuple[int | None, float | None]:
    """A resumed run keeps its rule, unless the options state another."""
    rule = given.episodes, given.target_excess
    if earlier:
        kept = earlier.episodes, earlier.target_excess
        if all(new in (None, old) for new, old in zip(rule, kept, strict=True)):
            return kept
    if given.episodes is not None:
        return rule
    if given.target_excess is None:
        return DEFAULT_EPISODES, None
    return DEFAULT_EPISODES_WITH_TARGET, given.target_excess


def stored_world(task: Task, settings: Settings) -> World | None:
    """The world that a run simulates; None on a robot."""
    if settings.world is None:
        return None
    return parse_world(task, settings.world, settings.world_origin or "world")


class Logbook:
    """Feed it each episode and then the model; it keeps both on disk, and ends with the report."""

    def __init__(self, folder: Path, task: Task, score: bool = False) -> None:
        """The true excess cost is noted where it has a closed form, or if `score` asks for it."""
        self.folder, self.task, self.history = folder, task, History()
        self.settings = read_settings(folder)
        self.prior = load_model(folder / PRIOR) if (folder / PRIOR).exists() else None
        self._score = score

    @cached_property
    def world(self) -> World | None:
        """None on a robot."""
        return stored_world(self.task, self.settings)

    def earlier_episodes(self) -> Iterator[Episode]:
        """Those of the run that is resumed, each noted in the history as it comes."""
        for episode, effort in recover_episodes(self.folder / EPISODES):
            self.history.add_episode(episode, effort)
            yield episode

    def add_episode(self, episode: Episode, effort: Effort) -> None:
        """Return once the episode is on the disk."""
        append_episode(self.folder / EPISODES, self.task, episode, effort)
        self.history.add_episode(episode, effort)

    def add_model(self, model: Model, save: bool = True) -> Point:
        """Extend the learning curve, and replace model.json."""
        if save:
            model.save(self.folder / MODEL)
        due = not self._score or model.episodes.bit_count() == 1
        return self.history.add_model(model, self._true_excess(model) if due else math.nan)

    def reached(self, model: Model) -> bool:
        """Whether `model` meets the run's target, if it has one."""
        return reaches(model, self.settings.target_excess)

    def finish(self, model: Model, status: Status) -> dict[str, Any]:
        """Write the final model, the summary and the report; return the summary."""
        from task_explore.reports.run import write_results

        self.history.add_model(model, self._true_excess(model))
        return write_results(self.folder, model, self.history, self.settings, status)

    @cached_property
    def _scorer(self) -> "Scorer | None":
        from task_explore.trials.scoring import Scorer

        task, world = self.task, self.world
        if world is None:
            return None
        if self._score:
            return Scorer(task, world)
        unlimited = np.isinf(task.input_bounds).all() and not task.rate_limits
        scorer = Scorer(task, world) if task.is_lqr and unlimited and not world.delay else None
        return scorer if scorer and scorer.quick else None

    def _true_excess(self, model: Model) -> float:
        if self._scorer is None or not model.dynamics.transitions:
            return math.nan
        try:
            return self._scorer.excess(model)
        except DataError:  # no policy holds this world, and the model's notes say so
            self._scorer = None
            return math.nan
