"""What a comparison consists of: its plan, one trial's outcome, and statistics over trials."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from task_explore.errors import TaskExploreError, UsageError, not_one_of
from task_explore.estimation.estimator import DEFAULT_ESTIMATOR, ESTIMATORS
from task_explore.exploration.bound import Bound
from task_explore.exploration.explorers import EXPLORERS
from task_explore.trials.run import Trial
from task_explore.trials.scoring import Scorer
from task_explore.trials.summary import episode_steps_outside

MAX_TRIALS, MAX_EPISODES, MAX_CHECKPOINTS, MAX_SEED = 10_000, 100_000, 200, 10**9


class Job(NamedTuple):
    """One trial."""

    explorer: str
    estimator: str
    seed: int


@dataclass(frozen=True)
class Plan:
    """Each explorer with each estimator, on the seeds from `seed` up, scored at `checkpoints`."""

    explorers: Sequence[str] = ("task_driven", "dynamic_oed", "uniform", "random")
    estimators: Sequence[str] = (DEFAULT_ESTIMATOR,)
    checkpoints: Sequence[int] = (10, 20, 35, 50)  # episodes, warm-up counted
    trials: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        for key, valid in (("explorers", EXPLORERS), ("estimators", ESTIMATORS)):
            given = getattr(self, key)
            names = tuple(dict.fromkeys([given] if isinstance(given, str) else given))
            for name in [name for name in names or [""] if name not in valid]:
                raise UsageError(f"the {key[:-1]} {not_one_of(name, valid)}")
            object.__setattr__(self, key, names)
        object.__setattr__(self, "checkpoints", tuple(sorted(set(self.checkpoints))))
        _check_count("the number of checkpoints", len(self.checkpoints), 1, MAX_CHECKPOINTS)
        for episodes in self.checkpoints:
            _check_count("the number of episodes", episodes, 1, MAX_EPISODES)
        _check_count("the number of trials", self.trials, 1, MAX_TRIALS)
        _check_count("the seed", self.seed, 0, MAX_SEED)

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that an interrupted comparison is still a fair one."""
        seeds = range(self.seed, self.seed + self.trials)
        pairs = list(product(self.explorers, self.estimators))
        return [Job(*pair, seed) for seed in seeds for pair in pairs]


def _check_count(what: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise UsageError(f"{what} is {value}: give a whole number from {low} to {high:,}")


class Mark(NamedTuple):
    """One trial at one checkpoint. The costs are infinite once the trial has failed."""

    episodes: int
    excess: float
    design_value: float  # under the true task weight
    predicted_excess: float  # the learner's own forecast
    robot_time: float  # s so far, resets included
    steps_outside_limits: int  # so far, as measured


class Outcome(NamedTuple):
    """A finished trial."""

    job: Job
    marks: list[Mark]
    failure: str = ""  # what ended it early


def run_job(scorer: Scorer, checkpoints: Sequence[int], job: Job) -> Outcome:
    """The trial that `task-explore run` makes with this explorer, estimator and seed."""
    task, marks, failure = scorer.task, [], ""
    resets, outside = 0.0, 0
    with Trial(task, scorer.world, *job) as trial:
        for episodes in checkpoints:
            costs = math.inf, math.inf, math.inf
            try:
                while not failure and trial.learner.episodes < episodes:
                    episode, effort = trial.episode()
                    resets += effort.reset_time
                    outside += episode_steps_outside(task, episode, effort)
                if not failure:
                    model = trial.learner.model()
                    costs = *scorer.score(model), model.predicted_excess
            except TaskExploreError as error:
                failure = str(error)
            time = resets + trial.learner.episodes * task.horizon * task.dt
            marks.append(Mark(episodes, *costs, time, outside))
    return Outcome(job, marks, failure)


class Row(NamedTuple):
    """The excess cost of one explorer with one estimator at one checkpoint, over the trials."""

    explorer: str
    estimator: str
    episodes: int
    trials: int
    mean: float
    standard_error: float
    median: float
    worst: float
    failed: int  # trials whose excess is infinite; they count in every figure
    design_value: float  # the mean
    bound: float  # on the design value
    predicted_excess: float  # the mean
    robot_time: float  # the mean
    steps_outside_limits: int  # in all


@dataclass(frozen=True)
class Comparison:
    """The trials finished so far."""

    plan: Plan
    scorer: Scorer
    bound: Bound
    finished: dict[Job, Outcome]

    @property
    def outcomes(self) -> list[Outcome]:
        """In the plan's order, whichever finished first."""
        return [self.finished[job] for job in self.plan.jobs if job in self.finished]

    @property
    def complete(self) -> bool:
        """Whether every trial of the plan has finished."""
        return len(self.finished) == len(self.plan.jobs)

    def marks(self, explorer: str, estimator: str) -> list[list[Mark]]:
        """Of each trial, at each checkpoint."""
        return [found.marks for found in self.outcomes if found.job[:2] == (explorer, estimator)]

    def rows(self, episodes: int | None = None) -> list[Row]:
        """The table, for one checkpoint or for all."""
        return [
            self._row(explorer, estimator, marks)
            for estimator, explorer in product(self.plan.estimators, self.plan.explorers)
            for marks in zip(*self.marks(explorer, estimator), strict=True)
            if episodes in (None, marks[0].episodes)
        ]

    def _row(self, explorer: str, estimator: str, marks: Iterable[Mark]) -> Row:
        episodes, excess, design, predicted, time, outside = np.array(list(marks), dtype=float).T
        failed = int(np.isinf(excess).sum())
        spread = math.nan if failed or len(excess) < 2 else excess.std(ddof=1)
        return Row(
            explorer,
            estimator,
            int(episodes[0]),
            len(excess),
            float(excess.mean()),
            float(spread / math.sqrt(len(excess))),
            float(np.median(excess)),
            float(excess.max()),
            failed,
            float(design.mean()),
            self.bound.after(int(episodes[0])),
            float(predicted.mean()),
            float(time.mean()),
            int(outside.sum()),
        )
