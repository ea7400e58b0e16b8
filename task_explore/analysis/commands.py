"""What the logged commands did to the robot: timeouts, saturation and lags shorter than a step.

A log does not say. Each reading of the commands is tried, and taken only where the states then
follow clearly better.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from task_explore.bindings.hardware import safe_input
from task_explore.estimation.data import DataSet, Mask, Steps, complete, spread
from task_explore.estimation.delay import CLEARLY, search_delay
from task_explore.estimation.linear import unexplained
from task_explore.logs.alignment import inputs_over
from task_explore.logs.cleaning import GAP_PERIODS
from task_explore.logs.reading import Log
from task_explore.logs.tally import Tally
from task_explore.records import Array
from task_explore.task.task import Task

TIMEOUTS = (0.1, 0.2, 0.25, 0.5, 1.0, 2.0)  # s, as robots' drivers set them
MOST_SILENT = 0.25  # of the steps; fewer are left out, which needs no guess
STILL = 0.05  # of the range that the states reach later
_MOST_CELLS = 60_000


class Misfit:
    """The log of the one-step residual variances, summed, for any version of the acting inputs."""

    def __init__(self, data: DataSet) -> None:
        self._features, n_phi = data.features, len(data.task.feature_names)
        self.delay = search_delay(data, np.flatnonzero(data.whole())).steps
        lags = max(self.delay - 1, 0), self.delay, self.delay + 1
        usable = np.all([data.whole(lag) for lag in lags], axis=0)
        steps = spread(np.flatnonzero(usable), max(_MOST_CELLS // n_phi, 10 * n_phi))
        self.enough = len(steps) >= 10 + 5 * n_phi
        self.sooner, self.acting, self.later = (data.sent(steps, lag) for lag in lags)
        self._states = data.states[steps]
        self._targets = data.next_states[steps][:, data.task.learned_rows]

    def __call__(self, acting: Array) -> float:
        if not self.enough:
            return math.inf
        left = unexplained(self._targets, self._features(self._states, acting))
        return float(np.log(left.var(axis=0) + 1e-12 * self._targets.var(axis=0) + 1e-300).sum())


def from_rest(task: Task, log: Log) -> Log:
    """The log with the resting command where none was logged and the robot stood still.

    That is before the first command, and before each of a series of tests from rest. A lone
    stretch may begin near rest by chance.
    """
    distance = np.abs(log.states - task.start_state)[:, task.learned_rows]
    known, lead = complete(distance), task.max_delay_steps + 1
    rows = np.flatnonzero(known)
    firsts = rows[np.diff(rows, prepend=-1) > lead]
    pauses = np.isin(np.arange(len(known)), firsts[:, None] - np.arange(1, lead + 1))

    def is_still(among: Mask | Steps) -> bool:
        moved, reached = np.quantile(distance[among], 0.9, 0), np.quantile(distance[rows], 0.99, 0)
        return bool(np.linalg.norm(moved) < STILL * np.linalg.norm(reached))

    streams = []
    for stream in log.signals.commands:
        early = log.times < stream.times[0]
        resting = early & ((early & known).sum() >= 10 and is_still(early & known))
        if len(firsts) > 1 and is_still(firsts):
            latest = stream.times[np.searchsorted(stream.times, log.times, side="right") - 1]
            resting |= pauses & (early | (log.times - latest > GAP_PERIODS * task.dt))
        text = f"steps with no {stream.source} count as rest: the robot stood still"
        log.tally.add("at_rest", (resting & known).sum() or resting.sum(), text)
        places = np.searchsorted(stream.times, log.times[resting])
        times = np.insert(stream.times, places, log.times[resting])
        values = np.insert(stream.values, places, safe_input(task)[stream.indices], axis=0)
        streams.append(stream._replace(times=times, values=values))
    return log._replace(signals=log.signals._replace(commands=streams))


def chosen_timeout(data: DataSet, log: Log) -> float | None:
    """How long the robot held a command when no next one came; None if it need not be known."""
    begun = max(stream.times[0] for stream in log.signals.commands)
    silent = data.whole() & ~data.whole(0) & (log.times >= begun)
    if silent.sum() <= MOST_SILENT * data.whole().sum():
        return None
    scores = {}
    for timeout in (math.inf, *TIMEOUTS):
        inputs = inputs_over(data.task, log.signals, log.times, timeout)
        misfit = Misfit(replace(data, inputs=inputs))
        scores[timeout] = misfit(misfit.acting)
    best = min(scores, key=scores.__getitem__)
    if scores[best] < scores[math.inf] - CLEARLY / 4:
        text = f"steps had no fresh command; the robot moves as if it drops one after {best:g} s"
        log.tally.add("command_timeout", silent.sum(), text, best)
        return best
    text = "steps had no fresh command; the robot moves as if it holds the last one"
    log.tally.add("command_held", silent.sum(), text)
    return math.inf


def chosen_shift(data: DataSet, misfit: Misfit, tally: Tally) -> float:
    """The part of the delay (s) that whole steps cannot express: at most half a step."""
    parts, now = np.r_[-10, -5:6, 10] / 10, misfit.acting
    scores = {
        part: misfit(now + abs(part) * ((misfit.later if part > 0 else misfit.sooner) - now))
        for part in parts[parts >= -misfit.delay]
    }
    best = min(scores, key=scores.__getitem__)
    # A whole step is a delay that the task rules out, which the verdict must see.
    if abs(best) == 1 or not scores[best] < scores[0] - CLEARLY:
        return 0.0
    shift = float(best) * data.task.dt
    text = f"steps had their commands shifted by {shift:+.3g} s, the delay's part within a step"
    tally.add("shift", data.whole().sum(), text, shift)
    return shift


def saturation(data: DataSet, misfit: Misfit, tally: Tally) -> Array:
    """The bounds (2, n_u) beyond which a larger command did no more; infinite where none shows."""
    task, acting = data.task, misfit.acting
    bounds = np.array([[-math.inf], [math.inf]]).repeat(len(task.inputs), axis=1)
    if not misfit.enough:
        return bounds

    for index, name in enumerate(task.inputs):
        sent, stated = acting[:, index], task.input_bounds[:, index]
        score = partial(_clipped_misfit, misfit, np.clip(acting, *bounds), index)
        found = _best_bounds(score, sent)
        free, at_stated, at_found = score(-math.inf, math.inf), score(*stated), score(*found)
        outside = np.mean(np.clip(sent, *stated) != sent)
        if outside and at_stated < min(free - CLEARLY / 10, at_found + CLEARLY):
            bounds[:, index], kind, why = stated, "saturation", "the task's limits"
        elif at_found < free - CLEARLY and _is_corner(score, sent, *found):
            bounds[:, index], kind, why = found, "unstated_saturation", "where the response ends"
        else:
            if outside > 0.1 and at_stated < free + CLEARLY / 10:
                text = f"commands of {name} exceed the task's limits, and were taken as they are"
                tally.add("beyond_limits", outside * data.whole().sum(), text)
            continue
        low, high = bounds[:, index]
        beyond = (data.inputs[:, index] < low) | (data.inputs[:, index] > high)
        text = f"commands of {name} saturate and were clipped to [{low:.3g}, {high:.3g}], {why}"
        tally.add(kind, beyond.sum(), text)
    return bounds


def _clipped_misfit(
    misfit: Misfit, acting: Array, index: int, low: float, high: float, beyond: float = 0.0
) -> float:
    """Outside its bounds, the input keeps the share `beyond` of its effect."""
    sent, clipped = acting[:, index], acting.copy()
    clipped[:, index] = beyond * sent + (1 - beyond) * np.clip(sent, low, high)
    return misfit(clipped)


def _best_bounds(score: Callable[..., float], sent: Array) -> list[float]:
    """Each end in turn, twice, by Brent's method."""
    ends = {"low": -math.inf, "high": math.inf}
    middle = np.clip(0, *np.quantile(sent, [0.25, 0.75]))
    for end, extreme, far in [("high", sent.max(), math.inf), ("low", sent.min(), -math.inf)] * 2:
        best = minimize_scalar(
            lambda share, end, reach: score(**ends | {end: middle + share * reach}),
            bounds=(0, 1),
            args=(end, extreme - middle),
            options={"xatol": 0.002},
        )
        helps = best.fun < score(**ends | {end: far}) - CLEARLY / 10
        ends[end] = middle + best.x * (extreme - middle) if helps else far
    return list(ends.values())


def _is_corner(score: Callable[..., float], sent: Array, low: float, high: float) -> bool:
    """Whether a corner fits better than a bend, which is for a feature to describe."""
    inside, width = sent[(sent > low) & (sent < high)], np.ptp(np.clip(sent, low, high))
    # Clipping a command that only switches between two levels merely rescales it.
    if len(inside) < 10 or np.ptp(np.quantile(inside, [0.03, 0.97])) < 0.2 * width:
        return False
    return score(low, high) < min(score(low, high, 0.15), score(low, high, -0.15))
