"""What has changed: the few physical changes of A that explain the errors since an alarm.

The candidates are a steady push on a state, a factor on one input's effect or on all, a factor on a
state's whole response, and a change of a single entry. Stepwise selection by marginal likelihood
keeps those that the data demand, and the rest of A stays as it was. The regression is two-stage
least squares on the features of the step before, since under feedback the present ones share the
errors' sensor noise: a robot that sits still then teaches nothing but the push.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from task_explore.adaptation.detection import error_variance, typical_change
from task_explore.estimation.data import DataSet, Mask
from task_explore.models.dynamics import Dynamics, covariance_root, linearise
from task_explore.records import Array, Episode
from task_explore.task.task import Task

LEAST_STEPS = 10
ENTRIES = 24  # of each row that may change by themselves: those that move the state most
# The log Bayes factor that each kind must earn. The more there are of a kind, the more it takes.
_PUSH, _INPUT, _SHARED, _ENTRY = 3.0, 4.0, 5.0, 8.0
_SLIGHT = 0.2  # of an input's largest share in any state's motion
_GLITCH, _EXOGENOUS = 6.0, 4.0  # standard deviations


class Cause(NamedTuple):
    """A direction in which A may have moved, by a standard normal multiple."""

    direction: Array  # (n_learned, n_phi + 1); the last column is a constant's
    threshold: float
    text: str  # with a place for `start + unit * multiple`
    start: float = 0.0
    unit: float = 1.0
    inputs: tuple[int, ...] = ()  # those whose effect it scales


class Change(NamedTuple):
    """The model after a change."""

    dynamics: Dynamics
    push: Array  # (n_learned,): what no constant feature could take in, a step
    findings: list[str]
    gains: Array  # (n_u,): the factor on each input's effect
    doubts: Array  # (count, n_learned, n_phi): independent ways in which A may yet have changed
    evidence: float  # the log Bayes factor against no change
    misfit: float  # the mean square of the errors that remain, in the old model's noise
    current: bool  # whether it holds for the later steps as for the earlier ones


def explain(task: Task, dynamics: Dynamics, episode: Episode) -> Change | None:
    """The likeliest change since `dynamics` was right. None if too few steps can be used."""
    variance = (
        error_variance(task, dynamics) + (1e-3 * typical_change(task, dynamics)) ** 2 + 1e-200
    )
    found = _regression(task, dynamics, episode, variance)
    if found is None:
        return None
    features, fitted, errors = found
    causes = list(_causes(task, dynamics, np.sqrt(np.square(errors).mean(axis=0) + variance)))
    directions = np.array([cause.direction for cause in causes])
    thresholds = np.array([cause.threshold for cause in causes])
    gram, moments = fitted.T @ fitted, errors.T @ fitted

    left = errors - fitted @ np.linalg.lstsq(fitted, errors, rcond=None)[0]
    for _ in range(3):  # the noise, and the change, each given the other
        weighted = directions / _long_run_variance(left, variance)[:, None]
        curvature = np.tensordot(weighted @ gram, directions, ((1, 2), (1, 2)))
        curvature += np.eye(len(causes))
        slope = np.tensordot(weighted, moments, 2)
        chosen, evidence = _stepwise(curvature, slope, thresholds)
        spread = np.linalg.inv(curvature[np.ix_(chosen, chosen)])
        multiples = spread @ slope[chosen]
        moved = np.tensordot(multiples, directions[chosen], 1)
        left = errors - features @ moved.T

    constant = _constant(task)
    folded = directions[..., :-1] + directions[..., -1:] * constant
    rows, squares = task.learned_rows, np.square(left).mean(axis=0)
    grown = np.zeros(len(task.states))
    grown[rows] = np.maximum(squares - variance * (1 + 3 * np.sqrt(2 / len(left))), 0.0)
    changed = replace(
        dynamics,
        matrix=dynamics.matrix + np.tensordot(multiples, folded[chosen], 1),
        covariance=dynamics.covariance
        + np.einsum("kl,kij,lim->ijm", spread, folded[chosen], folded[chosen], optimize=True),
        noise=dynamics.noise + np.diag(grown),
    )
    findings, gains = [], np.ones(len(task.inputs))
    for index, multiple in zip(chosen, multiples, strict=True):
        gains[list(causes[index].inputs)] += multiple
    for index, multiple in zip(chosen, multiples, strict=True):
        cause = causes[index]
        value = (
            gains[cause.inputs[0]]
            if len(cause.inputs) == 1
            else cause.start + cause.unit * multiple
        )
        findings.append(cause.text.replace("{}", f"{value:.3g}"))
    late = left[-len(left) // 3 :]
    return Change(
        changed,
        moved[:, -1] * (not constant.any()),
        findings,
        gains,
        np.tensordot(covariance_root(np.linalg.inv(curvature)).T, folded, 1),
        evidence,
        float((squares / variance).max()),
        bool((late.mean(axis=0) ** 2 < np.maximum(squares / 4, 16 * variance / len(late))).all()),
    )


def _regression(
    task: Task, dynamics: Dynamics, episode: Episode, variance: Array
) -> tuple[Array, Array, Array] | None:
    """The features with a constant, those as the step before predicts them, and the errors."""
    rows = DataSet.of(task, [episode]).sample(dynamics.delay)
    if len(rows.steps) <= LEAST_STEPS:
        return None
    errors = rows.targets[:, task.learned_rows] - rows.features @ dynamics.matrix.T
    spikes = np.abs(errors - median_filter(errors, (5, 1), mode="mirror"))
    usual = np.maximum(np.sqrt(variance), np.quantile(spikes, 0.8, axis=0))
    sound = (spikes < _GLITCH * usual).all(axis=1)
    kept = np.flatnonzero(rows.follows & sound & np.roll(sound, 1))
    if len(kept) < LEAST_STEPS:
        return None
    features = np.column_stack([rows.features, np.ones(len(errors))])
    now, before = features[kept], features[kept - 1]

    def predicted(instruments: Array) -> Array:
        scaled = instruments / (np.linalg.norm(instruments, axis=0) + 1e-300)
        return scaled @ np.linalg.lstsq(scaled, now, rcond=1e-9)[0]

    # An input that jumps by far more than noise could make it is its own instrument.
    jumps = (now - predicted(before)).std(axis=0)[:-1] * np.abs(dynamics.matrix)
    own = (jumps > _EXOGENOUS * np.sqrt(variance)[:, None]).any(axis=0)
    own &= input_features(task).any(axis=0)
    return now, predicted(np.hstack([before, now[:, :-1][:, own]])), errors[kept]


def _causes(task: Task, dynamics: Dynamics, errors: Array) -> Iterator[Cause]:
    """`errors` (n_learned,) is the size of what there is to explain."""
    terms = np.pad(dynamics.matrix - task.identity, ((0, 0), (0, 1)))
    names, (n_rows, width) = task.learned_states, terms.shape

    def entry(row: int, column: int, size: float) -> Array:
        return size * np.outer(np.arange(n_rows) == row, np.arange(width) == column)

    units = errors / task.dt / _inertia(task, dynamics)
    for row, name in enumerate(names):
        text = f"'{name}' is pushed by {{}} a second"
        yield Cause(entry(row, width - 1, errors[row]), _PUSH, text, 0.0, units[row])
    uses = np.pad(_driven(task, dynamics), ((0, 0), (0, 0), (0, 1)))
    factor = "is {} times what it was"
    for index, name in enumerate(task.inputs):
        text = f"the effect of '{name}' {factor}"
        yield Cause(terms * uses[index], _INPUT, text, 1.0, inputs=(index,))
    every = tuple(range(len(uses)))
    if len(every) > 1:
        text = f"the effect of the inputs as a whole {factor}"
        yield Cause(terms * uses.any(axis=0), _SHARED, text, 1.0, inputs=every)
    sizes = np.sqrt(dynamics.gram.diagonal() / max(dynamics.transitions, 1))
    single = (sizes > 0) & (_constant(task) == 0)
    for row, name in enumerate(names):
        shares = np.abs(terms[row, :-1]) * sizes
        absent = 0.1 * shares.max()  # how much a term that was not there may come to
        for column in np.argsort(np.where(single, -shares, 1.0))[: min(ENTRIES, single.sum())]:
            size, was = max(shares[column], absent) / sizes[column], dynamics.matrix[row, column]
            text = f"the weight of {task.features[column]} on '{name}' is {{}}, and was {was:.3g}"
            yield Cause(entry(row, column, size), _ENTRY, text, was, size)


def _driven(task: Task, dynamics: Dynamics) -> Mask:
    """(n_u, n_learned, n_phi): each input's entries, in the rows that it really drives.

    Its slight weights elsewhere are mostly errors of the fit, and shrinking those is no evidence.
    """
    uses = input_features(task)[:, None]
    terms = uses * (dynamics.matrix - task.identity)
    squares = np.einsum("uij,jk,uik->ui", terms, dynamics.gram, terms, optimize=True)
    shares = squares / (typical_change(task, dynamics) ** 2 + 1e-200)
    return uses & (shares >= _SLIGHT**2 * shares.max(axis=1, keepdims=True))[..., None]


def _inertia(task: Task, dynamics: Dynamics) -> Array:
    """(n_learned,): the push that keeps each state changing by 1 a step, given its own past."""
    slopes = linearise(task, dynamics.matrix, task.start_state, task.trim_input)
    lags, rows = np.arange(1, task.memory + 1), task.learned_rows[:, None]
    columns = rows + len(task.measured) + (lags - 1) * (len(task.measured) + len(task.inputs))
    return np.maximum(1 + slopes[rows, columns] @ lags, 0.01)


def input_features(task: Task) -> Mask:
    """(n_u, n_phi): whether each feature uses each input, now or in the past."""
    columns = map(task.input_columns, range(len(task.inputs)))
    return np.array([task.feature_map.uses[:, each].any(axis=1) for each in columns])


def _constant(task: Task) -> Array:
    """(n_phi,): the row that writes 1 in the features; zero if none of them is constant."""
    row, values = np.zeros(len(task.features)), task.phi(task.start_state, task.trim_input)
    for column in np.flatnonzero(~task.feature_map.uses.any(axis=1) & (values != 0))[:1]:
        row[column] = 1 / values[column]
    return row


def _long_run_variance(residuals: Array, least: Array) -> Array:
    """Of each column, as a first-order autoregression, so that a slow misfit is not evidence."""
    squares = np.square(residuals).mean(axis=0)
    lagged = np.mean(residuals[1:] * residuals[:-1], axis=0) / np.maximum(squares, least)
    correlation = np.clip(lagged, 0.0, 0.9)
    return np.maximum(squares, least) * (1 + correlation) / (1 - correlation)


def _stepwise(curvature: Array, slope: Array, thresholds: Array) -> tuple[list[int], float]:
    """Add, drop or exchange one cause at a time, while the marginal likelihood grows."""

    def extended(base: list[int]) -> tuple[float, list[int]]:
        """The best of `base`, and of `base` with one more, by Schur complements."""
        block = curvature[np.ix_(base, base)]
        solved = np.linalg.solve(block, np.column_stack([curvature[base], slope[base]]))
        value = (slope[base] @ solved[:, -1] - np.linalg.slogdet(block)[1]) / 2
        value -= thresholds[base].sum()
        rest = np.maximum(curvature.diagonal() - (curvature[base] * solved[:, :-1]).sum(axis=0), 1)
        gains = ((slope - solved[:, -1] @ curvature[base]) ** 2 / rest - np.log(rest)) / 2
        gains -= thresholds
        gains[base] = 0.0
        best = int(gains.argmax())
        return (value + gains[best], [*base, best]) if gains[best] > 0 else (value, base)

    evidence, chosen = 0.0, list[int]()
    for _ in range(2 * len(slope)):
        bases = [chosen, *([other for other in chosen if other != out] for out in chosen)]
        value, found = max(map(extended, bases))
        if value <= evidence + 1e-6 * (1 + evidence):
            break
        evidence, chosen = value, found
    return sorted(chosen), float(evidence)
