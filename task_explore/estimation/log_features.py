"""Which automatic features a log gets: the one-step search's, a free run's, or none.

The first are the most exact where the library holds the truth. Where it does not, as on most real
robots, they match noise and fast effects, and a simpler model predicts better many steps ahead.
"""

from dataclasses import replace

import numpy as np

from task_explore.estimation.discovery import free_run
from task_explore.estimation.discovery.free_run import SHORTEST, SHOWN, OutputError
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.fitted import Fitted
from task_explore.estimation.linear import or_else
from task_explore.estimation.validation import excerpt, folds

_STRETCH = 3000  # steps: of the excerpts that stand for a long log
_FAVOUR = 0.2  # of the log mean square error: the one-step search is the most exact in a tie


def for_logs(estimator: Estimator, refine: bool | None) -> Fitted:
    """The fit whose error on held-out steps is least, with a price on each term."""
    searched = estimator.fitted(final=True)
    data, delay = excerpt(estimator.data, _STRETCH), searched.dynamics.delay
    if refine is False or not estimator.task.automatic or data.whole(delay).sum() < 4 * SHORTEST:
        return searched
    fits, horizons = [searched], [SHORTEST]
    if searched.data.task is not estimator.task:
        fits.append(Fitted(estimator.data, estimator.fit(), estimator.fit_to))
    if free_run.affordable(data, delay):
        found = OutputError(data, delay)
        whole, horizons = replace(searched.data, task=found.task), found.horizons
        if found.terms:
            fits.append(Fitted(whole, found.dynamics(whole), found.refit, refined=True))

    def score(fitted: Fitted) -> float:
        errors = []
        for train, test in folds(replace(data, task=fitted.data.task)):
            matrix = fitted.refit(train).matrix
            errors += [free_run.windows(test, delay, ahead).errors(matrix) for ahead in horizons]
        # Held-out stretches of a log that repeats itself flatter a large model.
        terms = _complexity(fitted, len(estimator.task.features))
        price = SHOWN * terms / free_run.independent_errors(data.task)
        return float(np.log(errors).mean()) + price - _FAVOUR * (fitted is searched)

    return min(fits, key=score) if len(fits) > 1 else searched


def _complexity(fitted: Fitted, given: int) -> float:
    """How many added terms a state has on average. One that grows as a power k counts k times."""
    data, dynamics = fitted.data, fitted.dynamics
    rows = data.sample(dynamics.delay, 100)
    near, far = (np.abs(data.features(by * rows.states, by * rows.inputs)) for by in (1e2, 1e3))
    powers = np.log10(or_else(far.max(axis=0)) / or_else(near.max(axis=0))).clip(1)
    shown = dynamics.matrix**2 > SHOWN * dynamics.covariance.diagonal(axis1=1, axis2=2)
    return float((shown * powers)[:, given:].sum(axis=1).mean())
