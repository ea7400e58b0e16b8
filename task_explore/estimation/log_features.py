"""Which automatic features a log gets: the one-step search's, a free run's, or none.

The first are the most exact where the library holds the truth. Where it does not, as on most real
robots, they match noise and fast effects, and a simpler model predicts better many steps ahead.
"""

from dataclasses import replace

import numpy as np

from task_explore.estimation.data import DataSet
from task_explore.estimation.discovery import free_run
from task_explore.estimation.discovery.free_run import SHORTEST, SHOWN, OutputError
from task_explore.estimation.estimator import Estimator, Fitted
from task_explore.estimation.linear import or_else
from task_explore.estimation.validation import excerpt, folds
from task_explore.models.dynamics import Dynamics

_STRETCH = 3000  # steps: of the excerpts that stand for a long log
_MARGIN = 0.2  # of the log mean square error, by which the one-step search must be beaten


def for_logs(estimator: Estimator, refine: bool | None) -> Fitted:
    """The estimator's final fit, unless one in simpler features simulates held-out steps better."""
    searched = estimator.fitted(final=True)
    data, delay = excerpt(estimator.data, _STRETCH), searched.dynamics.delay
    if refine is False or not estimator.task.automatic or data.whole(delay).sum() < 4 * SHORTEST:
        return searched
    found = OutputError(data, delay) if free_run.affordable(data, delay) else None
    horizons = found.horizons if found else [SHORTEST]
    if found and found.terms:
        whole = replace(searched.data, task=found.task)
        rival = Fitted(whole, found.dynamics(whole), found.refit, refined=True)
    elif searched.data.task is estimator.task:
        return searched
    else:
        rival = Fitted(estimator.data, estimator.fit(), estimator.fit_to)

    def error(fitted: Fitted, dynamics: Dynamics, judged: DataSet) -> float:
        judged = replace(judged, task=fitted.data.task)
        errors = [free_run.windows(judged, delay, n).errors(dynamics.matrix) for n in horizons]
        return float(np.log(errors).mean())

    def held_out(fitted: Fitted) -> list[float]:
        task = fitted.data.task
        return [error(fitted, fitted.refit(replace(a, task=task)), b) for a, b in folds(data)]

    # Held-out stretches of a log that repeats itself flatter a large model, so terms have a price.
    given = len(estimator.task.features)
    spared = _complexity(searched, given) - _complexity(rival, given)
    needed = _MARGIN - SHOWN * spared / free_run.independent_errors(data.task)
    if error(searched, searched.dynamics, data) - error(rival, rival.dynamics, data) < needed:
        return searched
    gains = np.subtract(held_out(searched), held_out(rival))
    return rival if np.median(gains) > needed else searched


def _complexity(fitted: Fitted, given: int) -> float:
    """How many added terms a state has on average. One that grows as a power k counts k times."""
    data, dynamics = fitted.data, fitted.dynamics
    rows = data.sample(dynamics.delay, 100)
    near, far = (np.abs(data.features(by * rows.states, by * rows.inputs)) for by in (1e2, 1e3))
    powers = np.log10(or_else(far.max(axis=0)) / or_else(near.max(axis=0))).clip(1)
    shown = dynamics.matrix**2 > SHOWN * dynamics.covariance.diagonal(axis1=1, axis2=2)
    return float((shown * powers)[:, given:].sum(axis=1).mean())
