"""The search for the input delay: a likelihood-ratio test of one regression for each candidate."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import DataSet, Steps
from task_explore.estimation.linear import or_else
from task_explore.estimation.noise import DECISIVE, SURE, SampleFit
from task_explore.records import Array
from task_explore.task.task import Task

CLEARLY = 0.2  # the fall in the log of the residual variances that settles a question
WINDOW = 250  # rows: long data are sampled in stretches of this length
# Of that sample: its rows; its rows over all candidates; its rows times columns squared.
MOST_ROWS, MOST_COMPARED, MOST_WORK = 30_000, 400_000, 4e7


class Delay(NamedTuple):
    steps: int
    fit: SampleFit | None = None  # at that delay; None if the data are too few to test
    gain: float = 0.0  # the fall in the log of the residual variances, from the usual delay
    compared: tuple[int, ...] = ()  # the delays that the rows of `fit` allow


def allowed_delays(task: Task) -> range:
    return range(task.delay or 0, task.max_delay_steps + 1)


def search_delay(
    data: DataSet, steps: Steps, usual: int | None = None, candidates: range | None = None
) -> Delay:
    """The delay stays `usual`, by default the shortest, unless `steps` clearly refute it."""
    task, candidates = data.task, candidates or allowed_delays(data.task)
    usual = candidates[0] if usual is None else usual
    steps, delays = _comparable(data, steps, usual, candidates)
    steps = _liveliest(data, steps, len(delays))
    spare = len(steps) - len(task.feature_names)
    if spare < 10:
        return Delay(usual)

    @lru_cache(maxsize=4)  # each holds a copy of the sample
    def fit(delay: int) -> SampleFit:
        return SampleFit(task, data.rows(steps, delay))

    likelihoods = {
        delay: -0.5 * spare * np.log(fit(delay).variance)
        for delay in delays
        if len(fit(delay).rows.steps) == len(steps)  # else a feature is not finite
    }
    if usual not in likelihoods:
        return Delay(usual)

    def likeliest() -> int:
        return max(likelihoods, key=lambda delay: likelihoods[delay].sum())

    best = fit(likeliest())
    if len(likelihoods) > 1 and best.serial_scores.min() < -SURE / 2:
        # Under feedback, earlier inputs tell of earlier measurements, and so pose as a delay.
        for delay, likelihood in likelihoods.items():
            likelihood += fit(delay).sensor_gain * best.inexact
    delay = likeliest()
    gains = likelihoods[delay] - likelihoods[usual]
    if delay == usual or not _is_decisive(fit(delay), fit(usual), gains):
        return Delay(usual, fit(usual), 0.0, tuple(likelihoods))
    return Delay(delay, fit(delay), 2 * gains.sum() / spare, tuple(likelihoods))


def _comparable(
    data: DataSet, steps: Steps, usual: int, candidates: range
) -> tuple[Steps, list[int]]:
    """The steps whose inputs are known at every delay, and the delays that leave enough of them."""
    history = data.known_history(steps, min(usual, candidates[0]))
    # In short episodes, long delays would leave too few steps to compare any on.
    affordable = np.sort(history)[3 * len(steps) // 4] if len(steps) else -1
    delays = sorted({usual, *(each for each in candidates if max(each, usual) <= affordable)})
    return steps[history >= delays[-1]], delays


def _liveliest(data: DataSet, steps: Steps, fits: int) -> Steps:
    """As many stretches as time allows: those in which the inputs change the most."""
    columns = len(data.task.feature_names) + len(data.task.states)
    most = min(MOST_ROWS, MOST_COMPARED / fits, MOST_WORK / columns**2)
    windows = int(max(most, 10 * columns)) // WINDOW + 1
    if len(steps) <= windows * WINDOW:
        return steps
    changes = np.nan_to_num(np.abs(data.inputs[steps] - data.inputs[steps - 1]))
    activity = changes @ (1 / or_else(changes.sum(axis=0)))
    activity = np.add.reduceat(activity, np.arange(0, len(steps), WINDOW))
    chosen = np.zeros(len(activity), dtype=bool)
    chosen[np.argsort(-activity, kind="stable")[:windows]] = True
    return steps[np.repeat(chosen, WINDOW)[: len(steps)]]


def _is_decisive(fit: SampleFit, usual: SampleFit, gains: Array) -> bool:
    """Whether the states' `gains` in log likelihood over the usual delay are beyond chance."""
    # Correlated residuals hold fewer independent observations than they have rows.
    pairs = max(fit.rows.follows.sum(), 1)
    own, difference = (
        fit.lagged(values, values).sum(axis=0) / pairs / or_else(np.mean(values**2, axis=0))
        for values in (fit.residuals, usual.residuals - fit.residuals)
    )
    shared = np.clip(own * difference, 0.0, 0.99)
    # Refitting k coefficients to noise moves the log likelihood by about sqrt(k).
    moved = np.count_nonzero((fit.rows.features != usual.rows.features).any(axis=0))
    return bool(
        gains @ ((1 - shared) / (1 + shared)) > DECISIVE + 3 * np.sqrt(moved * fit.learned.sum())
    )
