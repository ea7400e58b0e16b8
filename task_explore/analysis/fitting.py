"""From cleaned episodes to a model, checked on steps that it has not seen."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from task_explore.analysis import refinement
from task_explore.analysis.commands import longer_delay
from task_explore.analysis.excitation import excitations
from task_explore.analysis.preparation import Prepared
from task_explore.analysis.residuals import residual_checks
from task_explore.analysis.response import Response, responses
from task_explore.analysis.steps import joined, whole
from task_explore.analysis.validation import Validation, excerpt, folds, pooled, validated
from task_explore.analysis.verdict import Checks, Verdict, judge
from task_explore.analyst import Analyst, assess
from task_explore.estimation.estimator import Estimator
from task_explore.logs.tally import Adjustment
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, Episode

if TYPE_CHECKING:
    from task_explore.model import Model
    from task_explore.task.task import Task

# Correlated residuals bias a one-step fit, so refinement need only predict about as well. In a
# closed loop it has a bias of its own, and must bring the held-out error down.
BETTER, AS_GOOD = 0.95, 1.05


class Method(NamedTuple):
    """How to estimate."""

    estimator: str | None = None
    seed: int = 0
    prior: Model | None = None
    refine: bool | None = None  # None: where that predicts held-out steps better


class Fit(NamedTuple):
    """A model and all that is known of its worth."""

    model: Model
    verdict: Verdict
    checks: Checks
    responses: list[Response]
    steps: Episode  # the logs, or stretches of long ones


class Estimate(NamedTuple):
    """All that a fit needs of the logs themselves, which may be large."""

    dynamics: Dynamics
    checks: Checks
    steps: Episode
    episodes: int  # that the steps would fill
    reach: Array  # (2, n_x): the lowest and the highest states
    replayed: Model | None  # the model of the run that recorded the logs


def fit(task: Task, data: Prepared, method: Method, other: Prepared | None = None) -> Fit:
    """Fit `data`. `other` logs are only predicted."""
    return conclude(task, estimate(task, data, method, other), data.adjustments, method)


def estimate(task: Task, data: Prepared, method: Method, other: Prepared | None) -> Estimate:
    """The dynamics and their checks. A run's own recording is refined only on request."""
    replayed = None
    if data.settings is not None and not method.refine:
        analyst = Analyst(task, method.estimator, method.seed, method.prior)
        for episode in data.episodes:
            analyst.add(episode)
        replayed = analyst.model(final=True)
    dynamics = replayed.dynamics if replayed else _one_step(task, data.episodes, method)
    steps = excerpt(task, joined(task, data.episodes))
    residuals = residual_checks(task, dynamics, steps)
    # White residuals mean that the estimator's assumptions hold, and then nothing beats it.
    is_white = all(each.is_noise for each in residuals)
    wanted = not (replayed or is_white) if method.refine is None else method.refine
    smooth = refinement.rings(task, dynamics, steps)
    closed_loop = any(each.closed_loop for each in excitations(task, steps, dynamics.delay))
    trial = _cross_validated(task, steps, method, wanted and refinement.can_refine(task), smooth)
    refine = trial.refined is not None and bool(
        method.refine or trial.share < (BETTER if closed_loop else AS_GOOD)
    )
    if refine:
        dynamics = refinement.refined(task, dynamics, steps, smooth)
        dynamics = refinement.widened(task, dynamics, steps, smooth)
        residuals = residual_checks(task, dynamics, steps)
    elif trial.refined is not None:
        # Two sound ways to fit disagree by this much, and the log cannot say which is right.
        doubt = trial.change[:, :, None] * trial.change[:, None, :]
        dynamics = replace(dynamics, covariance=dynamics.covariance + doubt)
    checks = Checks(
        trial.refined if refine and trial.refined else trial.plain,
        validated(task, dynamics, joined(task, other.episodes)) if other else None,
        residuals,
        excitations(task, steps, dynamics.delay),
        longer_delay(task, steps),
        refine,
    )
    seen = [each.states[whole(each)] for each in data.episodes]
    ends = [end(states, axis=0) for states in seen if len(states) for end in (np.min, np.max)]
    if method.prior and method.prior.reach is not None:
        ends += list(method.prior.reach)
    episodes = math.ceil(sum(map(len, seen)) / task.horizon)
    reach = np.array([np.min(ends, axis=0), np.max(ends, axis=0)])
    return Estimate(dynamics, checks, steps, episodes, reach, replayed)


def conclude(task: Task, found: Estimate, adjustments: list[Adjustment], method: Method) -> Fit:
    """The policy, the Hessian and the verdict."""
    dynamics, checks, steps, episodes, reach, replayed = found
    model = replayed or replace(assess(task, dynamics, method.seed, episodes), reach=reach)
    verdict = judge(model, checks, adjustments, has_prior=method.prior is not None)
    if verdict.doubts and not replayed:
        model = replace(model, notes=[verdict.headline, *verdict.doubts, *model.notes])
    shifts = [each.value or 0.0 for each in adjustments if each.kind == "shift"]
    shift = float(np.mean(shifts)) if shifts else 0.0
    return Fit(model, verdict, checks, responses(task, dynamics, steps, shift), steps)


def _one_step(task: Task, episodes: list[Episode], method: Method) -> Dynamics:
    prior = method.prior.dynamics if method.prior else None
    estimator = Estimator(task, method.estimator, method.seed, prior)
    for episode in episodes:
        estimator.add(episode)
    return estimator.fit()


class _Trial(NamedTuple):
    """The one-step fit and its refinement, on held-out steps."""

    plain: Validation
    refined: Validation | None
    share: float  # the refined error over the plain
    change: Array  # (n_learned, n_phi): what refinement does to A


def _cross_validated(
    task: Task, steps: Episode, method: Method, refine: bool, smooth: bool
) -> _Trial:
    plain, refined, changes = [], [], []
    errors = np.zeros((2, len(task.learned_states)))
    for training, testing in folds(steps):
        dynamics = _one_step(task, [training], method)
        plain.append(validated(task, dynamics, testing))
        if refine:
            better = refinement.refined(task, dynamics, training, smooth)
            refined.append(validated(task, better, testing))
            changes.append(better.matrix - dynamics.matrix)
            usable = whole(testing, dynamics.delay) & whole(testing, better.delay)
            windows = refinement.Windows(task, testing, usable, 2000, smooth)
            errors += [windows.errors(dynamics), windows.errors(better)]
    if not refine:
        return _Trial(pooled(plain), None, 1.0, np.zeros_like(task.identity))
    share = float(np.exp(np.log(errors[1] / errors[0]).mean() / 2))
    return _Trial(pooled(plain), pooled(refined), share, np.median(changes, axis=0))
