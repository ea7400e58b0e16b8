"""Streams at any rates to the task's steps: states at the start of each, inputs held over it."""

import math

import numpy as np
from numpy.typing import NDArray

from task_explore.bindings.hardware import safe_input
from task_explore.errors import DataError
from task_explore.logs.cleaning import GAP_PERIODS, is_gap
from task_explore.logs.streams import Signals, Stream, period_of, values_at
from task_explore.logs.tally import Tally
from task_explore.records import Array
from task_explore.task.task import Task

SLOWEST = 5.5  # steps between samples of a state, beyond which interpolation is invention
MOST_STEPS = 50_000_000
SHORTEST_TIMEOUT = 0.1  # s; no robot drops a command sooner


def step_times(task: Task, signals: Signals, tally: Tally) -> Array:
    """When each step begins. A long gap keeps only the steps whose inputs act after it."""
    slowest = max(signals.states, key=lambda stream: period_of(stream.times))
    times, period, dt = slowest.times, period_of(slowest.times), task.dt
    if len(times) < 2:
        raise DataError(f"{tally.log}: {slowest.source} has under two samples: nothing to fit")
    if period > SLOWEST * dt:
        raise DataError(
            f"{tally.log}: {slowest.source} has a sample each {period:.4g} s, and the task's dt "
            f"is {dt:g} s: raise dt to match, or state the unit of time (log: time: {{unit: ms}})"
        )
    if len(times) * period / dt > MOST_STEPS:
        raise DataError(f"{tally.log} has over {MOST_STEPS} steps: fit a part of it")
    if period > 1.25 * dt:
        text = (
            f"samples of {slowest.source} come {period:.3g} s apart, slower than dt: interpolated"
        )
        tally.add("slow", len(times), text, period)
    changes = np.concatenate(
        [s.times[1:][(s.values[1:] != s.values[:-1]).any(axis=1)] for s in signals.commands]
    )
    longest = task.max_delay_steps + math.ceil(GAP_PERIODS * period / dt) + 2
    each = max(round(dt / period), 1)
    ticks = np.maximum(np.round(np.diff(times) / period), 1)
    jitter = np.abs(np.diff(times) - period)[ticks == 1]
    if abs(each * period / dt - 1) < 0.02 and len(jitter) and np.median(jitter) < 0.2 * dt:
        # The samples themselves serve as steps: interpolating would blur noise and dynamics.
        ticks = np.r_[0, np.cumsum(np.minimum(ticks, longest * each + ticks % each))].astype(int)
        nearest = np.searchsorted(times + period / 2, changes).clip(max=len(times) - 1)
        phase = int(np.bincount(ticks[nearest] % each, minlength=1).argmax())
        return _times_of(
            np.arange(phase - longest * each, ticks[-1] + 1, each), ticks, times, period
        )
    start = float(np.angle(np.exp(1j * math.tau * changes / dt).sum())) * dt / math.tau
    steps = np.floor((times - start) / dt)
    ticks = np.r_[0, np.cumsum(np.minimum(np.diff(steps), longest))].astype(int)
    return _times_of(np.arange(-longest, ticks[-1] + 1), ticks, start + dt * steps, dt)


def _times_of(
    wanted: NDArray[np.int_], ticks: NDArray[np.int_], times: Array, period: float
) -> Array:
    """The time of each wanted tick, counted back from the next sample."""
    following = np.searchsorted(ticks, wanted)
    return times[following] - (ticks[following] - wanted) * period


def states_at(task: Task, signals: Signals, times: Array, tally: Tally) -> Array:
    """The state (steps, n_x) as each step begins; NaN throughout where any part is missing."""
    states = np.full((len(times), len(task.states)), np.nan)
    for stream in signals.states:
        states[:, stream.indices] = values_at(stream.times, stream.values, times, bridge=task.dt)
        intervals, period = np.diff(stream.times), period_of(stream.times)
        gaps = intervals[is_gap(intervals, period) & (intervals > task.dt)]
        text = f"gaps or restarts in {stream.source}; no transition spans one"
        tally.add("gap", len(gaps), text, float(gaps.sum()))
        if abs(period / task.dt - 1) > 0.02:
            text = f"samples of {stream.source} at {1 / period:.3g} Hz were resampled to dt"
            tally.add("resampled", len(stream.times), text, period)
    for name in task.passive_states:
        if np.isnan(states[:, task.states.index(name)]).all():
            tally.add("absent", 1, f"{name} is not in the log, and the model does not need it")
            states[:, task.states.index(name)] = 0.0
    states[np.isnan(states).any(axis=1)] = np.nan
    return states


def inputs_over(
    task: Task, signals: Signals, times: Array, timeout: float | None = None, shift: float = 0.0
) -> Array:
    """The mean command (steps, n_u) in force over each step, had each come `shift` s later.

    A command holds until the next. If the next is overdue, the robot rests after the stream's
    own timeout, or else after `timeout`. With neither, what it did is unknown: NaN.
    """
    ends = np.r_[times[1:], math.inf]
    ends = np.where(ends - times < GAP_PERIODS * task.dt, ends, times + task.dt)
    rest = safe_input(task)
    inputs = np.empty((len(times), len(task.inputs)))
    for stream in signals.commands:
        edges, values = _in_force(stream, rest[stream.indices], timeout, task.dt)
        inputs[:, stream.indices] = _means(edges, values, times - shift, ends - shift)
    inputs[np.isnan(inputs).any(axis=1)] = np.nan
    return inputs


def _in_force(stream: Stream, rest: Array, timeout: float | None, dt: float) -> tuple[Array, Array]:
    """Times at which the command changes, and its value from each on."""
    times, values = stream.times, stream.values
    silence = np.diff(times, append=math.inf)
    timeout = stream.timeout or timeout
    if timeout is None:
        period = min(period_of(times), max(dt, SHORTEST_TIMEOUT))
        unchanged = np.r_[(values[1:] == values[:-1]).all(axis=1), False]
        harmless = unchanged & (silence <= 3.5 * period)
        overdue = is_gap(silence, max(period, dt / 2)) & ~harmless
        timeout, rest = max(period, dt / 2), np.full_like(rest, np.nan)
    else:
        overdue = silence > timeout
    after = np.flatnonzero(overdue)
    edges = np.insert(times, after + 1, times[after] + timeout)
    return edges, np.insert(values, after + 1, rest, axis=0)


def _means(edges: Array, values: Array, starts: Array, ends: Array) -> Array:
    """The mean of a stepwise signal over each interval; NaN where a quarter of it is unknown."""
    slack = 1e-4 * (ends - starts)
    first = np.searchsorted(edges, starts + slack, side="right") - 1
    last = np.searchsorted(edges, ends - slack, side="right") - 1
    known = np.isfinite(values).all(axis=1, keepdims=True)
    heights = np.hstack([known, np.where(known, values, 0.0)])
    areas = np.cumsum(heights[:-1] * np.diff(edges)[:, None], axis=0)
    areas = np.vstack([np.zeros(heights.shape[1]), areas])

    def area_until(times: Array, index: NDArray[np.intp]) -> Array:
        area = areas[index] + heights[index] * (times - edges[index])[:, None]
        return np.where(index[:, None] < 0, 0.0, area)

    area = area_until(ends, last) - area_until(starts, first)
    covered = np.where(area[:, 0] > 0.75 * (ends - starts), area[:, 0], np.nan)
    means = area[:, 1:] / covered[:, None]
    # Sums round: a command that does not change over the step is taken as it is.
    changes = np.r_[0, np.cumsum((values[1:] != values[:-1]).any(axis=1))]
    steady = (first >= 0) & (changes[first] == changes[last])
    means[steady] = values[first[steady]]
    return means
