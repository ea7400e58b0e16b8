"""An estimator's fit, cross-validated, refined where that predicts better, and checked."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from task_explore.estimation import multistep
from task_explore.estimation.data import DataSet
from task_explore.estimation.delay import CLEARLY, allowed_delays, search_delay
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.excitation import Excitation, excitations
from task_explore.estimation.residuals import Residuals, residual_checks
from task_explore.estimation.validation import Validation, excerpt, folds, pooled, validated
from task_explore.models.dynamics import Dynamics

# Correlated residuals bias a one-step fit, so refinement need only predict about as well. In a
# closed loop it has a bias of its own, and must bring the held-out error down.
BETTER, AS_GOOD = 0.95, 1.05


class Checks(NamedTuple):
    """What was measured of a fit."""

    data: DataSet  # on which: all, or stretches of long data
    held_out: Validation
    other_logs: Validation | None
    residuals: list[Residuals]
    inputs: list[Excitation]
    longer_delay: int | None  # steps; one that the task rules out, and that fits clearly better
    refined: bool


def checked_fit(
    estimator: Estimator, refine: bool | None = None, other: DataSet | None = None
) -> tuple[Dynamics, Checks]:
    """With `refine` None, the held-out errors decide. `other` data are only predicted."""
    dynamics, data = estimator.fit(), excerpt(estimator.data)
    if refine is None and all(each.is_noise for each in residual_checks(data, dynamics)):
        refine = False  # the estimator's assumptions hold, and then nothing beats it
    fits = [(estimator.fit_to(training), training, testing) for training, testing in folds(data)]
    held_out = [validated(testing, fit) for fit, _, testing in fits]
    if refine is not False and dynamics.matrix.size <= multistep.MOST_UNKNOWNS:
        smooth, refined, changes, errors = multistep.rings(data, dynamics), [], [], []
        for fit, training, testing in fits:
            better = multistep.refined(training, fit, smooth)
            refined.append(validated(testing, better))
            changes.append(better.matrix - fit.matrix)
            usable = testing.whole(fit.delay) & testing.whole(better.delay)
            windows = multistep.Windows(testing, usable, smooth, 2000)
            errors.append([windows.errors(better), windows.errors(fit)])
        ratio = np.exp(np.log(np.divide(*np.sum(errors, axis=0))).mean() / 2)
        closed_loop = any(each.closed_loop for each in excitations(data, dynamics.delay))
        if refine := bool(refine or ratio < (BETTER if closed_loop else AS_GOOD)):
            dynamics, held_out = multistep.refined(data, dynamics, smooth), refined
            dynamics = multistep.with_sandwich_covariance(data, dynamics, smooth)
        else:
            # Two sound ways to fit disagree by this much, and the data cannot say which is right.
            change = np.median(changes, axis=0)
            doubt = change[:, :, None] * change[:, None, :]
            dynamics = replace(dynamics, covariance=dynamics.covariance + doubt)
    else:
        refine = False
    return dynamics, Checks(
        data,
        pooled(held_out),
        other and validated(other, dynamics),
        residual_checks(data, dynamics),
        excitations(data, dynamics.delay),
        _longer_delay(data, dynamics.delay),
        refine,
    )


def _longer_delay(data: DataSet, usual: int) -> int | None:
    task = data.task
    longest = min(max(3 * task.max_delay_steps, round(2 / task.dt), 10), 200)
    found = search_delay(data, np.flatnonzero(data.whole()), usual, range(longest))
    return found.steps if found.gain > CLEARLY and found.steps not in allowed_delays(task) else None
