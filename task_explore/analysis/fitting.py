"""From cleaned episodes to a model, with its verdict."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from task_explore.analysis.log_doubts import reading_doubts
from task_explore.analysis.preparation import Prepared
from task_explore.analysis.response import Response, responses
from task_explore.analyst import Analyst, assess, estimator_for, with_memory, with_reach
from task_explore.estimation.checks import Checks, checked, refined_fit, with_best_delay
from task_explore.estimation.data import DataSet
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.fitted import Fitted, relative_error
from task_explore.estimation.log_features import for_logs
from task_explore.estimation.validation import excerpt
from task_explore.estimation.verdict import Doubt
from task_explore.judging.doubts import poor_prediction
from task_explore.judging.judge import judge
from task_explore.logs.tally import Adjustment
from task_explore.model import Model
from task_explore.models.dynamics import Dynamics
from task_explore.models.memory import lift
from task_explore.records import Array, Episode
from task_explore.task.task import Task

_CLEARLY_BETTER = 0.8  # times the error


class Method(NamedTuple):
    """How to estimate."""

    estimator: str | None = None
    seed: int = 0
    prior: Model | None = None
    refine: bool | None = None  # None: where that predicts held-out steps better


class Fit(NamedTuple):
    """A model and all that is known of its worth."""

    model: Model
    checks: Checks
    responses: list[Response]


class Estimate(NamedTuple):
    """All that a fit needs of the logs themselves, which may be large."""

    dynamics: Dynamics  # with any memory; of `checks.data.task`
    checks: Checks
    plain: tuple[DataSet, Dynamics]  # with no memory
    episodes: int  # that the steps would fill
    reach: Array | None  # (2, n_x): the lowest and the highest states
    replayed: Model | None  # the model of the run that recorded the logs


def fit(task: Task, data: Prepared, method: Method, other: Prepared | None = None) -> Fit:
    """Fit `data`. `other` logs are only predicted."""
    return conclude(task, estimate(task, data, method, other), data.adjustments, method)


def estimate(task: Task, data: Prepared, method: Method, other: Prepared | None) -> Estimate:
    """The dynamics and their checks. A run's own recording is refined only on request."""
    prior, replayed = method.prior, None
    recorded = data.settings is not None  # other logs lost their outliers as they were prepared
    estimator = estimator_for(task, method.estimator, method.seed, prior, robust=recorded)
    for episode in data.episodes:
        estimator.add(episode)
    if recorded and not method.refine:
        analyst = Analyst(task, method.estimator, method.seed, prior)
        for episode in data.episodes:
            analyst.add(episode)
        replayed = analyst.model(final=True)
    plain, full = _fits(estimator, False if replayed else method.refine, bool(replayed))
    dynamics = full.dynamics
    checks = checked(full, other and _as_data(full.data.task, other.episodes, dynamics.delay))
    episodes = math.ceil(estimator.data.whole().sum() / task.horizon)
    reach = estimator.reach(prior.reach if prior else None)
    return Estimate(
        dynamics, checks, (excerpt(plain.data), plain.dynamics), episodes, reach, replayed
    )


def _fits(estimator: Estimator, refine: bool | None, keep: bool) -> tuple[Fitted, Fitted]:
    """Without memory and with it. Unless told to `keep` it, memory must earn its place.

    It must clearly beat the model without it, even once that has been refined.
    """

    @cache
    def refined(each: Estimator) -> Fitted:
        return refined_fit(for_logs(each, refine), refine)

    full = None if estimator.full is estimator else for_logs(estimator.full, refine)
    if not (keep or estimator.needs_memory):
        rival = with_best_delay(refined(estimator.without_memory()))
        if full is None or relative_error(full, rival) > _CLEARLY_BETTER:
            return rival, rival
    return refined(estimator), refined_fit(full, refine) if full else refined(estimator)


def _as_data(task: Task, episodes: list[Episode], delay: int) -> DataSet:
    return DataSet.of(task, (lift(task, each, delay) if task.memory else each for each in episodes))


def conclude(task: Task, found: Estimate, adjustments: list[Adjustment], method: Method) -> Fit:
    """The policy, the Hessian and the verdict."""
    dynamics, checks, (plain_data, plain), episodes, reach, replayed = found
    doubts = [*reading_doubts(adjustments, dynamics.transitions), *_log_doubts(task, checks)]
    if replayed:
        model = replayed.with_doubts(*doubts)
    else:
        model = assess(checks.data.task, dynamics, method.seed, episodes)
        model = with_reach(model, checks.data, reach)
        model = judge(
            model, checks.data, method.seed, prior=method.prior, logged=True, doubts=doubts
        )
        if model.task.memory:
            model = with_memory(plain_data.task, plain, model)
    shift = float(np.mean([each.value or 0.0 for each in adjustments if each.kind == "shift"] or 0))
    return Fit(model, checks, responses(plain_data, plain, shift))


def _log_doubts(task: Task, checks: Checks) -> Iterator[Doubt]:
    if checks.other_logs:
        yield from poor_prediction(task, checks.other_logs, "the other logs")
    if checks.longer_delay is not None:
        key = "max_delay" if task.delay is None else "delay"
        yield Doubt(
            "doubtful",
            f"The states follow the commands best {checks.longer_delay * task.dt:.3g} s "
            f"later, which the task rules out: change its {key}, or check the log's clocks.",
            "structure",
        )
