"""How much of the past the data call for: a regularised ARX model, chosen by marginal likelihood.

Beside the features stand the earlier changes of `task.remembered`. Their weights have a Gaussian
prior that fades with the lag, and whose size is set for each state by empirical Bayes.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from task_explore.estimation.coloured import persists
from task_explore.estimation.data import DataSet, Steps, spread
from task_explore.estimation.delay import CLEARLY, Delay
from task_explore.estimation.linear import ROUNDING, column_norms, or_else, reduce_rows, span
from task_explore.estimation.noise import DECISIVE, SURE
from task_explore.records import Array, is_number
from task_explore.task.task import Task

LENGTHS = (1, 2, 3, 5, 8, 12)  # earlier steps; each length is a task with its own kernels
FADING = 0.8  # of the prior's standard deviation, a step
MOST_FEATURES, MOST_STATES, MOST_ENTRIES = 128, 96, 600  # of a lifted task
_SIZES = np.r_[0.0, 3.0 ** np.arange(2, 34)]  # of the prior's variance, over that of the noise
_SCOUTING, _MOST_ROWS, _ROWS_A_FEATURE = 3, 3000, 4


class Memory(NamedTuple):
    steps: int  # that tell enough to be worth their parameters
    delay: int
    longest: int = 0  # the steps that the data show any effect of


class Evidence(NamedTuple):
    gain: Array  # (n_learned,): log marginal likelihood, over that with no past
    deviations: Array  # (n_learned, n_past): the prior's, over the noise's
    variance: Array  # (n_learned,): of the residuals with no past


def evidence(task: Task, table: Array, lags: Steps, count: int, least: Array) -> Evidence:
    """`table` is [features, learned targets], or a factor of it, for `count` transitions.

    `lags` (n_phi,) says how far back each feature reaches. Residuals below `least` are rounding.
    """
    features, targets = np.hsplit(table, [len(lags)])
    past, now = features[:, lags > 0], span(features[:, lags == 0]).basis
    scale = FADING ** (lags[lags > 0] - 1) / or_else(column_norms(past), np.inf)
    past, targets = (part - now @ (now.T @ part) for part in (past * scale, targets))
    left, strength, _ = np.linalg.svd(past, full_matrices=False)
    along, freedom = left.T @ targets, max(count - now.shape[1], 1)
    rest = column_norms(targets - left @ along) ** 2 + freedom * or_else(least, 1e-40) ** 2
    widening = 1 + _SIZES[:, None] * strength**2
    squares = rest + (1 / widening) @ along**2
    gains = -(freedom * np.log(squares / squares[0]) + np.log(widening).sum(axis=1)[:, None]) / 2
    sizes = np.maximum(_SIZES[gains.argmax(axis=0)], 1.0)
    return Evidence(gains.max(axis=0), np.sqrt(sizes)[:, None] * scale, squares[0] / freedom)


def fading_prior(task: Task, factor: Array, count: int) -> Array:
    """The prior of a lifted task, as equations (n_learned, n_past, n_phi + 1) with unit errors."""
    n_phi, lags = len(task.features), task.feature_lags
    table = factor[:, [*range(n_phi), *(n_phi + task.learned_rows)]]
    least = ROUNDING * column_norms(table[:, n_phi:]) / np.sqrt(max(count, 1))
    deviations = evidence(task, table, lags, count, least).deviations
    # A change that never happened has no size, and no effect.
    return np.eye(n_phi + 1)[:-1][lags > 0] / or_else(deviations, 1e-6)[..., None]


def search_memory(data: DataSet, steps: Steps, found: Delay, usual: int) -> Memory | None:
    """The memory and the delay for `steps`, or None if the past adds nothing to what was `found`.

    Sensor noise alone calls for no memory: the instruments deal with it on fewer parameters.
    """
    task, (plain, fit, _, delays) = data.task, found
    if fit is None:
        return None
    runs = _runs(data, steps, fit.rows.steps, max(delays))
    lengths = [length for length in LENGTHS if _affordable(task, length, runs)]
    if not (lengths and fit.inexact[task.learned_rows].any()):
        return None
    least = ROUNDING * np.abs(fit.rows.states[:, task.learned_rows]).max(axis=0)

    @cache
    def factor(delay: int, longest: int) -> tuple[Array, int]:
        table = _table(data, spread(fit.rows.steps[runs >= longest], _MOST_ROWS), delay, longest)
        return reduce_rows(np.where(is_number(table), table, 0.0)), len(table)

    def score(length: int, delay: int, longest: int) -> float:
        """The log evidence on the rows that the `longest` memory leaves."""
        (table, count), n_phi, width = factor(delay, longest), len(task.features), len(signals)
        lags = np.repeat(np.arange(length + 1), [n_phi, *[width] * length])
        found = evidence(
            task, np.delete(table, np.s_[len(lags) : -len(least)], 1), lags, count, least
        )
        return float((found.gain - (count - n_phi) / 2 * np.log(found.variance)).sum())

    # The test has no power where the features are nearly as many as its instruments.
    testable = len(task.features) <= 3 * (len(task.states) + len(task.inputs))
    if testable and fit.serial_scores.min() < -SURE and not persists(fit):
        return None
    signals, short = task.remembered, max(each for each in lengths if each <= _SCOUTING)
    scouted = max(score(short, delay, short) for delay in {plain, usual})
    if scouted - score(0, plain, short) < DECISIVE / 2:
        return None
    delay = max(sorted(delays), key=lambda d: score(short, d, short) + DECISIVE * (d == usual))
    # Under feedback a later input also tells of earlier noise, so a delay must beat a long memory.
    longest = lengths[-1]
    if delay != usual and score(longest, delay, longest) < score(longest, usual, longest):
        delay = usual
    scores = np.array([score(length, delay, longest) for length in lengths])
    slack = max(DECISIVE, CLEARLY * factor(delay, longest)[1] / 2) / 2
    length, longest = (
        min(lengths[np.argmax(scores >= scores.max() - each)], task.max_memory)
        for each in (slack, DECISIVE / 2)
    )

    count, gain = factor(delay, length)[1], score(length, delay, length) - score(0, plain, length)
    gain -= fit.sensor_gain[task.learned_rows].sum() * count / len(fit.rows.steps)
    return Memory(length if gain > max(DECISIVE, CLEARLY * count / 2) else 0, delay, longest)


def _runs(data: DataSet, steps: Steps, rows: Steps, delay: int) -> Steps:
    """For each of `rows`, how many of `steps` lead up to it with their inputs known."""
    firsts = steps[np.diff(steps, prepend=-2) > 1]
    sent = data.known_history(rows) - delay
    return np.minimum(rows - firsts[np.searchsorted(firsts, rows, side="right") - 1], sent)


def _affordable(task: Task, length: int, runs: Steps) -> bool:
    """Whether the data have enough steps with such a past, and the lifted task is of use."""
    n_phi, count = len(task.features) + length * len(task.remembered), np.sum(runs >= length)
    n_z = len(task.states) + length * (len(task.states) + len(task.inputs))
    small = n_phi <= MOST_FEATURES and n_z <= MOST_STATES
    small &= n_phi * len(task.learned_rows) <= MOST_ENTRIES
    return bool(small and count >= max(_ROWS_A_FEATURE * n_phi, 0.7 * len(runs)))


def _table(data: DataSet, steps: Steps, delay: int, length: int) -> Array:
    """[features, the signals' changes from the latest on, learned targets]."""
    task, at = data.task, steps - np.arange(length + 1)[:, None]
    states, acting = data.states[at], data.inputs[at - delay]
    changes = -np.diff(task.remembered(states, acting), axis=0)
    targets = data.next_states[steps][:, task.learned_rows]
    return np.hstack([task.phi(states[0], acting[0]), *changes, targets])
