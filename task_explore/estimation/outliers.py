"""Outlier rejection: the spikes and jumps that no feature explains, at any delay.

Iteratively trimmed least squares on studentised residuals. A step is judged against a regression
on the other steps, and is given the benefit of that regression's uncertainty. So the only hit on
a narrow feature is kept however large it is: no other step can contradict it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from task_explore.estimation.data import CHUNK, DataSet, Mask, Rows, Steps, complete, spread
from task_explore.estimation.delay import allowed_delays, search_delay
from task_explore.estimation.linear import column_norms, or_else
from task_explore.estimation.noise import SampleFit
from task_explore.records import Array

DEVIATIONS = 7.0  # of the noise; a Gaussian goes that far once in 4e11 samples
SUSPECT = 5.0  # deviations in a plain fit, below which there is nothing to look for
# A miss below this share of the steps that the features explain nearby is the model's fault.
SHARE_OF_MOTION = 0.3
WIDE_SHARE = 2.0  # the same where a command is unknown, or a position meets a jittery clock
LONGEST_SPIKE = 3  # steps in a row that may look sound while the state is still away
ACCIDENTS = 0.03  # outliers for each step, beyond which a sensor or the features are at fault
_NEIGHBOURS = 25
_MOST_COLUMNS, _MOST_LAGS, _MOST_CELLS = 200, 12, 1_000_000
_ROUNDS = 12


class Outlier(NamedTuple):
    """The steps from `first`, which leaves, to `last`, which comes back; one step for a jump."""

    first: int
    last: int
    state: int  # the worst


class Glitch(NamedTuple):
    """An outlier that a sensor made."""

    first: int
    last: int
    state: int
    errors: tuple[float, ...]  # of each state's reading, at the farthest


class _Judgement(NamedTuple):
    unexplained: Mask  # (n,)
    odd: Mask  # (n,): far beyond the noise, though perhaps explained
    misses: Array  # (n, n_x) in units of what is tolerated


def surprises(fit: SampleFit | None, rows: Rows) -> bool:
    """The quickest test: whether an earlier fit, if there is one, misses any of the new rows."""
    return not fit or (fit.misses(rows) ** 2 > SUSPECT**2 * fit.variance).any().item()


def glitches(data: DataSet, steps: Steps, context: Steps, delay: int) -> list[Glitch]:
    """The outliers among `steps` that a sensor made, judged with the earlier `context` too.

    Their state comes back, or leaps where the data begin or end. Other outliers may be a wall or a
    saturation, and many are how this robot behaves: the noise and the safety filter must see both.
    """
    both = np.concatenate([context, steps])
    found = [] if _looks_clean(data, both, delay) else find_outliers(data, both)
    if not 0 < len(found) <= max(ACCIDENTS * len(both), 2):
        return []
    sound = both[~covered(found, both)]
    largest_change = np.abs(data.next_states[sound] - data.states[sound]).max(axis=0, initial=0.0)

    def is_glitch(first: int, last: int, state: int) -> bool:
        away = np.abs(data.next_states[first : last + 1, state] - data.states[first, state])
        at_an_end = first == last and (first - 1 not in both or last + 1 not in both)
        return away[-1] < away.max() / 2 or (at_an_end and away[0] > 2 * largest_change[state])

    def errors(first: int, last: int, state: int) -> tuple[float, ...]:
        away = data.next_states[first : last + 1] - data.states[first]
        return tuple(away[np.abs(away[:, state]).argmax()].tolist())

    new = [each for each in found if each.first not in context and is_glitch(*each)]
    return [Glitch(*each, errors(*each)) for each in new]


def _looks_clean(data: DataSet, steps: Steps, delay: int) -> bool:
    """A quick test, on the studentised residuals of plain least squares, to spare the search."""
    for block in np.array_split(steps, len(steps) // CHUNK + 1):
        rows = data.rows(block, delay)
        if len(rows.steps) >= 2 * rows.table.shape[1] + 10:
            fit = SampleFit(data.task, rows)
            doubt = np.maximum(1 - column_norms(fit.basis.T) ** 2, 1e-6)
            sizes = np.abs(fit.residuals[:, fit.inexact]) / np.sqrt(doubt)[:, None]
            ordered = np.sort(sizes, axis=0)
            if (ordered[-1] > SUSPECT * ordered[3 * len(sizes) // 4] / 1.15).any():
                return False
    return True


def find_outliers(data: DataSet, steps: Steps) -> list[Outlier]:
    """Those among `steps`, in order. Long data are judged a block at a time."""
    if len(steps) <= 10:
        return []
    task, moved = data.task, np.asarray(data.input_use.any(axis=0))
    width = len(moved) + 2 * len(task.states)
    room = (min(_MOST_COLUMNS, len(steps) // 4) - width) // max(moved.sum(), 1)
    lags = _lags(data, steps, int(np.clip(room, 1, _MOST_LAGS)))
    blocks = math.ceil(len(steps) * (width + len(lags) * moved.sum()) / _MOST_CELLS)
    found: list[Outlier] = []
    for block in np.array_split(steps, max(min(blocks, len(steps) // CHUNK), 1)):
        states, sent = data.states[block], [data.sent(block, lag) for lag in lags]
        shares = np.full(states.shape, SHARE_OF_MOTION)
        shares[:, task.known_rows] = shares[~complete(np.hstack(sent))] = WIDE_SHARE
        sent = [_filled(inputs, task.trim_input) for inputs in sent]
        columns = [states, np.nan_to_num(task.known_next(states, sent[0]))]
        columns.append(data.features(states, sent[0]))
        columns += [data.features(states, inputs)[:, moved] for inputs in sent[1:]]
        table = np.hstack([*columns, np.ones((len(block), 1))])
        table[:, :-1] -= np.median(table[:: 1 + len(block) // 100, :-1], axis=0)
        found += _excursions(block, _trimmed(table, states, data.next_states[block], shares))
    return found


def covered(outliers: Sequence[Outlier | Glitch], steps: Steps) -> Mask:
    """Which of `steps` belong to an outlier."""
    return np.isin(steps, [at for each in outliers for at in range(each.first, each.last + 1)])


def _lags(data: DataSet, steps: Steps, most: int) -> list[int]:
    """The delays that might explain a step: all, or those nearest to the best for calm steps."""
    allowed = allowed_delays(data.task)
    lags = list(range(max(allowed[0] - 1, 0), allowed[-1] + 2))
    if len(lags) <= most:
        return lags
    steps = spread(steps, 10_000)
    best = search_delay(data, steps[_calm(data.states[steps], data.next_states[steps])]).steps
    return sorted(lags, key=lambda lag: abs(lag - best - 0.1))[:most]


def _filled(sent: Array, trim: Array) -> Array:
    """With the last known input in place of each unknown one."""
    known = np.flatnonzero(complete(sent))
    if not len(known):
        return np.broadcast_to(trim, sent.shape)
    return sent[known[np.maximum(np.searchsorted(known, np.arange(len(sent)), "right") - 1, 0)]]


def _noise(misses: Array) -> Array:
    """A robust deviation for each entry: that of all the steps, or of a rougher stretch of them."""
    sizes = np.abs(misses)
    near = [median_filter(column, min(_NEIGHBOURS, len(column))) for column in sizes.T]
    return np.maximum(np.quantile(sizes, 0.75, axis=0) / 1.15, np.transpose(near) / 0.675)


def _calm(states: Array, following: Array) -> Mask:
    """Steps that need no model to look ordinary."""
    changes = following - states
    smooth = (np.abs(changes) <= DEVIATIONS * _noise(changes)).all(axis=1)
    return smooth & _near(states, *np.quantile(states, [0.02, 0.98], axis=0))


def _near(states: Array, low: Array, high: Array) -> Mask:
    """Within the bounds' own width of them."""
    return np.asarray(((states >= 2 * low - high) & (states <= 2 * high - low)).all(axis=1))


def _trimmed(table: Array, states: Array, following: Array, shares: Array) -> _Judgement:
    # Begin with the calm steps: one spike has the leverage to bend a regression to itself.
    kept = _calm(states, following)
    judgement = _Judgement(np.zeros_like(kept), ~kept, following - states)
    for _ in range(_ROUNDS if kept.sum() > 5 else 0):
        judgement = _against(kept, table, states, following, shares)
        sound = ~judgement.unexplained
        sound[1:] &= ~(judgement.unexplained[:-1] & judgement.odd[1:])
        if (sound == kept).all() or sound.sum() <= 5:
            break
        kept = sound
    return judgement


def _against(
    kept: Mask, table: Array, states: Array, following: Array, shares: Array
) -> _Judgement:
    changes, sound = following - states, table[kept]
    gram = sound.T @ sound
    sizes = or_else(np.sqrt(np.diag(gram)), or_else(column_norms(table)))
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    whitening = vectors / np.sqrt(np.maximum(values, 1e-13 * values[-1])) / sizes[:, None]
    table = table @ whitening
    leverage = np.einsum("ij,ij->i", table, table)
    explained = table @ (whitening.T @ (sound.T @ changes[kept]))
    misses = changes - explained

    # A wild state is unlike all the others too, but has not earned the benefit of the doubt.
    reached = np.array([following[kept].min(axis=0), following[kept].max(axis=0)])
    credible = _near(states, *reached) | kept
    doubt = np.where(kept, np.maximum(1 - leverage, 1e-6), 1 + leverage * credible)
    scaled = misses / np.sqrt(doubt)[:, None]
    noise = DEVIATIONS * _noise(scaled) + 1e-9 * np.abs(reached).max(axis=0)
    motion = np.abs(explained) * (credible & (leverage <= 1 + 1e-6))[:, None]
    motion = np.maximum(
        maximum_filter1d(motion, _NEIGHBOURS, axis=0), np.quantile(motion, 0.95, axis=0)
    )
    tolerated = or_else(np.maximum(noise, shares * motion))
    unique = credible & (leverage > 1e6)
    # A state that merely fails to move as predicted has not leapt; nor has an encoder that ticks.
    tick = np.abs(changes).min(axis=0, where=changes != 0, initial=np.inf)
    leaps = (np.abs(changes) > np.maximum(np.abs(misses) / 2, 2.5 * tick)) | ~credible[:, None]
    unexplained = ((np.abs(scaled) > tolerated) & leaps).any(axis=1) & ~unique
    return _Judgement(unexplained, (np.abs(misses) > noise).any(axis=1), scaled / tolerated)


def _excursions(steps: Steps, judgement: _Judgement) -> Iterator[Outlier]:
    end, odd = -1, np.flatnonzero(judgement.odd | judgement.unexplained)
    for first in np.flatnonzero(judgement.unexplained).tolist():
        if first > end:
            end = first
            for later in odd[np.searchsorted(odd, first, side="right") :]:
                if steps[later] - steps[end] > min(LONGEST_SPIKE, later - end):
                    break
                end = later
            worst = np.abs(judgement.misses[first : max(end, first + 1)]).max(axis=0).argmax()
            yield Outlier(int(steps[first]), int(steps[end]), int(worst))
