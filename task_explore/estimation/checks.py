"""An estimator's fit, cross-validated, refined where that predicts better, and checked."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from task_explore.estimation import multistep
from task_explore.estimation.data import DataSet
from task_explore.estimation.delay import CLEARLY, allowed_delays, search_delay
from task_explore.estimation.excitation import Excitation, excitations
from task_explore.estimation.fitted import Fitted, error_ratio
from task_explore.estimation.residuals import Residuals, residual_checks
from task_explore.estimation.validation import Validation, excerpt, folds, validated

# Correlated residuals bias a one-step fit, so refinement need only predict about as well. In a
# closed loop it has a bias of its own, and must bring the held-out error down.
BETTER, AS_GOOD = 0.95, 1.05
_MOST_LIFTED = 600  # entries of A times states: shifting the past along makes refinement slow


class Checks(NamedTuple):
    """What was measured of a fit."""

    data: DataSet  # on which: all, or stretches of long data
    other_logs: Validation | None
    residuals: list[Residuals]
    inputs: list[Excitation]
    longer_delay: int | None  # steps; one that the task rules out, and that fits clearly better
    refined: bool


def checked(fitted: Fitted, other: DataSet | None = None) -> Checks:
    """`other` data are only predicted."""
    data, dynamics = excerpt(fitted.data), fitted.dynamics
    return Checks(
        data,
        validated(other, dynamics) if other else None,
        residual_checks(data, dynamics),
        excitations(data, dynamics.delay),
        None if data.task.memory else _longer_delay(data, dynamics.delay),
        fitted.refined,
    )


def refined_fit(fitted: Fitted, refine: bool | None) -> Fitted:
    """Fitted anew to the error many steps ahead. With `refine` None, held-out errors decide."""
    if fitted.refined:
        return fitted
    data, dynamics, forced = excerpt(fitted.data), fitted.dynamics, bool(refine)
    if refine is None:
        # Where the estimator's assumptions about the residuals hold, nothing beats it.
        white = all(each.is_noise for each in residual_checks(data, dynamics))
        refine = not (white or fitted.coloured)
    if data.task.memory and dynamics.matrix.size * len(data.task.states) > _MOST_LIFTED:
        refine = forced
    if not refine or dynamics.matrix.size > multistep.MOST_UNKNOWNS:
        return fitted
    smooth, errors, changes = multistep.rings(data, dynamics), [], []
    for train, test in folds(data):
        fit = fitted.refit(train)
        better = multistep.refined(train, fit, smooth)
        windows = multistep.windows(test, test.whole(fit.delay), fit.delay, smooth)
        errors.append([windows.errors(better.matrix), windows.errors(fit.matrix)])
        changes.append(better.matrix - fit.matrix)
    ratio = error_ratio(*np.sum(errors, axis=0))
    closed_loop = any(each.closed_loop for each in excitations(data, dynamics.delay))
    if forced or ratio < (BETTER if closed_loop else AS_GOOD):
        dynamics = multistep.refined(data, dynamics, smooth)
        dynamics = multistep.with_sandwich_covariance(data, dynamics, smooth)
        return fitted._replace(dynamics=dynamics, refined=True)
    # Two sound ways to fit disagree by this much, and the data cannot say which is right.
    change = np.median(changes, axis=0)
    doubt = change[:, :, None] * change[:, None, :]
    return fitted._replace(dynamics=replace(dynamics, covariance=dynamics.covariance + doubt))


def with_best_delay(fitted: Fitted) -> Fitted:
    """A one-step fit reads some of a lag as delay, so a refined one tries the delays nearby."""
    data, best = excerpt(fitted.data), fitted.dynamics
    if not fitted.refined or data.task.chosen_features:
        return fitted
    smooth = multistep.rings(data, best)
    for way in (-1, 1):
        while (delay := best.delay + way) in allowed_delays(data.task):
            moved = multistep.refined(data, replace(best, delay=delay), smooth)
            both = data.whole(delay) & data.whole(best.delay)
            errors = [
                multistep.windows(data, both, each.delay, smooth).errors(each.matrix)
                for each in (moved, best)
            ]
            if not error_ratio(*errors) < 1:
                break
            best = moved
    return fitted._replace(dynamics=best)


def _longer_delay(data: DataSet, usual: int) -> int | None:
    task = data.task
    longest = min(max(3 * task.max_delay_steps, round(2 / task.dt), 10), 200)
    found = search_delay(data, np.flatnonzero(data.whole()), usual, range(longest))
    return found.steps if found.gain > CLEARLY and found.steps not in allowed_delays(task) else None
