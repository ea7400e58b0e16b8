"""Signals as they were logged, each on its own times, and the faults of sensors and loggers."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from task_explore.bindings.twists import Finding
from task_explore.logs.cleaning import Mask, is_gap, is_repeat
from task_explore.logs.tally import Tally
from task_explore.records import Array, is_number


class Stream(NamedTuple):
    """Some states, or some inputs, that were sampled together."""

    source: str  # the topic or the columns, for messages
    indices: list[int]  # into the task's states or inputs
    times: Array  # (n,) s, rising
    values: Array  # (n, len(indices)); NaN where a sample is not to be used
    timeout: float | None = None  # s after which the robot drops a command


class Signals(NamedTuple):
    """One log's states and inputs, on one clock."""

    states: list[Stream]
    commands: list[Stream]
    conflicts: Sequence[Finding] = ()  # within its messages


def period_of(times: Array) -> float:
    """The usual time from one sample to the next, lost ones apart; infinite with under two."""
    intervals = np.diff(times)
    if not (intervals > 0).any():
        return math.inf
    # Messages that arrive in bursts have a short median, but the right mean.
    longest = max(1.5 * np.median(intervals), 1.2 * np.quantile(intervals, 0.6))
    rough = float(intervals[intervals <= longest].mean()) or float(intervals.mean())
    beats = np.round(intervals / rough)
    # A late message makes a long interval and then a short one: count both.
    return float(intervals[beats <= 3].sum() / max(beats[beats <= 3].sum(), 1)) or rough


def values_at(times: Array, values: Array, wanted: Array, bridge: float = 0.0) -> Array:
    """`values` (n, k) interpolated at `wanted`; NaN in gaps that are longer than `bridge`."""
    if len(times) < 2:
        return np.full((len(wanted), values.shape[1]), np.nan)
    period = period_of(times)
    before = np.clip(np.searchsorted(times, wanted, side="right") - 1, 0, len(times) - 2)
    interval = times[before + 1] - times[before]
    share = (wanted - times[before]) / interval
    found = values[before + (share > 0.5)]
    between = np.minimum(np.abs(share), np.abs(share - 1)) * interval > 1e-3 * period
    lost = (is_gap(interval, period) & (interval > bridge)) | (share < 0) | (share > 1)
    first, second = values[before[between]], values[before[between] + 1]
    found[between] = first + share[between, None] * (second - first)
    found[between & lost] = np.nan
    return found


def in_order(stream: Stream, tally: Tally) -> Stream:
    """Sorted by time, with one sample for each time and NaN for what is no number."""
    times, values = stream.times, stream.values
    late = times < np.maximum.accumulate(times)
    if late.any():
        tally.add("out_of_order", late.sum(), f"late samples of {stream.source} were sorted in")
        order = np.argsort(times, kind="stable")
        times, values = times[order], values[order]
    repeat = is_repeat(times[1:], times[:-1])
    if repeat.any():
        text = f"samples of {stream.source} repeat the time of another and are left out"
        tally.add("repeat", repeat.sum(), text)
        times, values = times[np.r_[~repeat, True]], values[np.r_[~repeat, True]]
    usable = is_number(values)
    if not usable.all():
        text = f"samples of {stream.source} are NaN or infinite and are left out"
        tally.add("not_a_number", (~usable).any(axis=1).sum(), text)
        values = np.where(usable, values, np.nan)
    return stream._replace(times=times, values=values)


def unwrapped(angle: Array, name: str, tally: Tally) -> Array:
    """The angle without its wraps. One that spans more than a turn has none."""
    known = np.isfinite(angle)
    if not known.any() or np.ptp(np.quantile(angle[known], [0.01, 0.99])) > 1.01 * math.tau:
        return angle
    turns = np.round(np.diff(angle[known]) / math.tau)
    tally.add("wrap", np.count_nonzero(turns), f"wraps of the angle {name} were undone")
    angle = angle.copy()
    angle[known] -= math.tau * np.r_[0.0, np.cumsum(turns)]
    return angle


def fresh_samples(values: Array, source: str, tally: Tally) -> Mask:
    """Which of `values` (n, k) are new, where a slow sensor is logged again and again."""
    changes = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]).any(axis=1)])
    runs = np.diff(changes)
    fresh = np.ones(len(values), dtype=bool)
    if len(runs) < 20 or runs.mean() < 1.2:
        return fresh
    usual = np.median(runs)
    # A coarse sensor also repeats itself, but at no steady beat.
    if np.mean(np.abs(runs - usual) <= max(1, 0.2 * usual)) < 0.5 or np.mean(runs == 1) > 0.1:
        return fresh
    rows = np.arange(len(values))
    run = np.searchsorted(changes, rows, side="right") - 1
    left = np.r_[changes[1:], len(values)][run] - rows
    age = rows - changes[run]
    fresh = (age == 0) | ((age % round(usual) == 0) & (2 * left > usual))
    text = f"samples of {source} only repeat a slower sensor's last reading and are left out"
    tally.add("repeat", (~fresh).sum(), text)
    return fresh


def sound_states(
    stream: Stream, names: Sequence[str], angles: Collection[str], stops: bool, tally: Tally
) -> Stream:
    """NaN where the sensor froze or was at the end of its range, and angles unwrapped.

    If the model can learn `stops`, such an end is kept: it may be the robot's, not the sensor's.
    """
    values, at_stop = stream.values.copy(), np.zeros(len(stream.values), dtype=bool)
    for column, index in enumerate(stream.indices):
        for level, pinned in _saturated(values[:, column]):
            at_stop |= pinned
            if stops:
                continue
            text = f"samples of {names[index]} sit at {level:g}, its sensor's limit: left out"
            tally.add("saturation", pinned.sum(), text, level)
            values[pinned, column] = np.nan
    frozen = _frozen(values) & ~at_stop
    tally.add("repeat", frozen.sum(), f"samples of {stream.source} are frozen and are left out")
    values[frozen] = np.nan
    for column, index in enumerate(stream.indices):
        if names[index] in angles:
            values[:, column] = unwrapped(values[:, column], names[index], tally)
    return stream._replace(values=values)


def _frozen(values: Array) -> Mask:
    """Exact repeats amid a signal that otherwise never repeats itself."""
    same = np.r_[False, (values[1:] == values[:-1]).all(axis=1)][: len(values)]
    begins = np.flatnonzero(same[2:] & ~same[1:-1]) + 2
    if not len(begins) or len(begins) > 0.1 * (~same).sum():
        return np.zeros(len(values), dtype=bool)
    # A robot that has stopped, or a noise-free signal that has settled, repeats itself too.
    steps = np.abs(np.diff(values, axis=0))
    usual = np.nan_to_num(steps[~same[1:]]).mean(axis=0)
    stopped = ((values[begins] == 0) & (usual > 0)).any(axis=1)
    settled = (steps[begins - 2] <= 0.01 * usual).all(axis=1)
    suspect = np.r_[False, ~(stopped | settled)]
    return same & suspect[np.searchsorted(begins, np.arange(len(values)), side="right")]


def _saturated(values: Array) -> list[tuple[float, Mask]]:
    """Extremes, other than zero, that a signal runs into at speed and then reads exactly."""
    known = values[np.isfinite(values)]
    found = []
    for level in {known.min(), known.max()} - {0.0} if len(known) > 20 else ():
        pinned = values == level
        others = known[known != level]
        if pinned.sum() < 5 or len(others) < 20:
            continue
        # A coarse sensor reads its neighbouring levels just as often.
        neighbours = np.sort(np.abs(others - level))[: pinned.sum()]
        arrivals = np.flatnonzero(pinned[1:] & ~pinned[:-1])
        approach = np.nan_to_num(np.abs(values[arrivals] - level))
        if (
            len(np.unique(neighbours)) >= max(5, 0.1 * len(neighbours))
            and 1 < len(arrivals) < 0.8 * pinned.sum()
            and np.median(approach) > 0.1 * np.median(np.abs(np.diff(others)))
        ):
            found.append((float(level), pinned))
    return found
