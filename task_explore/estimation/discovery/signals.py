"""The signals that automatic features are functions of, and where a model of them may be used."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from task_explore.estimation.data import Rows
from task_explore.estimation.discovery import factors
from task_explore.estimation.discovery.factors import Signal
from task_explore.estimation.linear import or_else, unexplained
from task_explore.records import Array
from task_explore.task.formulas import Formulas
from task_explore.task.task import Task

_PROBES, _STRETCH = 400, 1.5


def formulas_of(task: Task, texts: Sequence[str]) -> Formulas:
    """These expressions, as a function of points (state, input)."""
    parsed = [task.expression(text, "features") for text in texts]
    return Formulas(parsed, task.feature_map.variables)


def find_signals(task: Task, rows: Rows, midway: bool) -> tuple[Formulas, list[Signal]]:
    """The states and inputs that vary. With memory, also the rates that no sensor gives."""
    measured, points = task.measured, np.hstack([rows.states, rows.inputs])
    names, usual = measured + task.inputs, dict(zip(task.inputs, task.trim_input, strict=True))
    if task.memory:
        rates = [f"rate({name})" for name in measured]
        values = formulas_of(task, rates)(points)
        left = unexplained(values, formulas_of(task, names)(points)).var(axis=0)
        hidden = [rates[index] for index in np.flatnonzero(left > 0.1 * values.var(axis=0))]
        # A rate is a mean over the last step, so the input of that step acts as this one's does.
        usual |= {f"past({name}, 1)": usual[name] for name in task.inputs if hidden}
        names = measured + hidden + list(usual)
    signals = [
        factors.describe(name, values, name in task.angles, usual.get(name))
        for name, values in zip(names, formulas_of(task, names)(points).T, strict=True)
        if np.ptp(values) > 1e-9 * np.abs(values).max()
    ]
    if midway:
        values = formulas_of(task, [signal.name for signal in signals])(points)
        changes = rows.targets - rows.states
        changes[:, task.known_rows] += task.known_next(rows.states, rows.inputs)
        signals = [
            _ahead(signal, changes[:, measured.index(signal.name)], signals, values)
            if signal.is_angle
            else signal
            for signal in signals
        ]
    return formulas_of(task, [signal.name for signal in signals]), signals


def _ahead(angle: Signal, changes: Array, signals: list[Signal], values: Array) -> Signal:
    """The angle half a step on, if its changes are in proportion to some signal."""
    slopes = changes @ values / np.sum(values**2, axis=0)
    left = np.sum((changes[:, None] - slopes * values) ** 2, axis=0)
    best = left.argmin()
    if not left[best] < 0.3 * changes @ changes or signals[best].is_angle:
        return angle
    lead = f"{'+' if slopes[best] > 0 else '-'} {abs(slopes[best]) / 2:.2g}*{signals[best].name}"
    return angle._replace(name=f"{angle.name} {lead}")


def probe_points(task: Task, points: Array) -> Array:
    """The data, spread wider, in new combinations, and on the way to where the cost is least."""
    rng, measured = np.random.default_rng(0), task.measured
    n_x, n_z, middle = len(measured), len(task.states), points.mean(axis=0)
    stride, way = n_x + len(task.inputs), rng.random(_PROBES) * (np.arange(_PROBES) % 2)
    probes = np.empty((_PROBES, points.shape[1]))
    groups = [[i, *range(n_x + i, n_z, stride)] for i in range(n_x)]
    groups += [task.input_columns(i) for i in range(len(task.inputs))]
    for group in groups:  # a variable, with its past
        drawn = points[rng.integers(len(points), size=_PROBES)][:, group]
        probes[:, group] = middle[group] + _STRETCH * (drawn - middle[group])
    beyond = _target(task, points[:, :n_x])
    for name, group, distance in zip(measured, groups, beyond, strict=False):
        turn = rng.uniform(-np.pi, np.pi, _PROBES) * (way > 0)
        probes[:, group] += (turn if name in task.angles else way * distance)[:, None]
    probes[:, n_z:] = np.clip(probes[:, n_z:], *task.input_bounds)
    return probes


def _target(task: Task, states: Array) -> Array:
    """How far beyond these measured states the cost is least, within the limits."""
    middle, spread = states.mean(axis=0), or_else(states.std(axis=0))

    def cost(z: Array) -> float:
        return float(task.step_cost(task.at_rest(middle + spread * z), task.trim_input))

    unit = abs(cost(np.ones(len(middle))) - cost(np.zeros(len(middle)))) or 1.0
    with np.errstate(all="ignore"):
        z = minimize(lambda z: cost(z) / unit, np.zeros(len(middle)), options={"maxiter": 20}).x
    best = np.clip(
        middle + spread * np.nan_to_num(z).clip(-30, 30), *task.state_bounds[:, : len(z)]
    )
    return best - np.clip(best, states.min(axis=0), states.max(axis=0))
