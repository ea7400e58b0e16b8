"""Whether a task that parses also makes sense."""

import numpy as np
import sympy

from task_explore.errors import shorten
from task_explore.records import Array, is_number
from task_explore.task.definition import TaskDefinition
from task_explore.task.designs import named_design


def check_task(task: TaskDefinition) -> None:
    """Raise a TaskError for the first thing that cannot work."""
    if not task.learned_states:
        raise task.error("known", "lists every state, so nothing is left to learn: remove one")
    _check_limits(task)
    if not (task.memory or task.chosen_features):
        _check_features(task)
    if task.uses_rates and not task.max_memory:
        raise task.error("memory", "is off, but rate(...) needs the step before: remove the key")
    if task.uses_rates:
        pass  # the cost and the policy are whole only in the lifted task, which is checked too
    elif task.parameters:
        _check_policy(task)
    else:
        task.design = task.policy = named_design(task, task.policy)
    if task.robot is not None and not task.memory:
        try:
            task.robot.check_names(task.states, task.inputs)
        except ValueError as error:
            raise task.error("robot", str(error).removeprefix("robot.")) from None


def _check_limits(task: TaskDefinition) -> None:
    for name, (low, high) in task.limits.items():
        if not low < high:
            raise task.error(f"limits.{name}", "must be [lowest, highest], in that order")
        key = "start" if name in task.states else "trim"
        middle = getattr(task, key).get(name, 0.0)
        half = (
            task.start_spread[task.states.index(name)].sum() * (1 - 1e-12) if key == "start" else 0
        )
        for value in (middle - half, middle + half):
            if not low <= value <= high:
                raise task.error(
                    f"{key}.{name}",
                    f"{value:g} is outside its limits [{low:g}, {high:g}]: set it inside",
                )


def _check_policy(task: TaskDefinition) -> None:
    for name in task.inputs:
        if name not in task.policy.inputs:
            raise task.error("policy.inputs", f"has no expression for '{name}': add one")
    uses = task.policy_law.uses[:, -len(task.parameters) :]
    for name, by_input in zip(task.parameters, uses.T, strict=True):
        if not by_input.any():
            raise task.error(f"policy.parameters.{name}", "is in no policy input: use or remove it")


def _check_features(task: TaskDefinition) -> None:
    names = [f"'{shorten(name)}'" for name in task.features]
    earlier: dict[sympy.Expr, int] = {}
    for index, expression in enumerate(task.phi.expressions):
        if expression == 0:
            raise task.error("features", f"{names[index]} is always zero: remove it")
        if (first := earlier.setdefault(expression.as_coeff_Mul()[1], index)) < index:
            same = expression == task.phi.expressions[first]
            relation = "a duplicate of" if same else "collinear with"
            raise task.error("features", f"{names[index]} is {relation} {names[first]}: remove one")
    values = task.phi.probes[1]
    if len(values) <= len(names):
        raise task.error(
            "features",
            "are not finite at most states near `start`: guard log, sqrt and division, or move it",
        )
    # Features that differ only in a narrow or far place need a closer look to be told apart.
    if _dependence(values) and (found := _dependence(np.vstack([values, _close_probe(task)]))):
        others = shorten(", ".join(names[other] for other in found[:-1]), 200)
        raise task.error(
            "features",
            f"{names[found[-1]]} is collinear with {others}, so no data can tell them apart: "
            "remove one",
        )


def _close_probe(task: TaskDefinition) -> Array:
    """The features at points of every size, and beside every number that they mention."""
    rng = np.random.default_rng(0)
    shape = 10_000, len(task.states) + len(task.inputs)
    numbers = set().union(*(feature.atoms(sympy.Number) for feature in task.phi.expressions))
    marks = np.array([1.0, *sorted(float(number) for number in numbers if number != 0)])
    beside = rng.choice(marks, shape) * (1 + rng.normal(0, 10 ** rng.uniform(-8, 0, shape)))
    anywhere = 10 ** (rng.uniform(-12, 12, (shape[0], 1)) + rng.uniform(-1, 0, shape))
    points = np.vstack([beside, anywhere]) * rng.choice([-1, 1], (2 * shape[0], shape[1]))
    features = task.phi.at(points)
    return features[is_number(features).all(axis=1)]


def _dependence(values: Array) -> list[int]:
    """The first column that is a combination of earlier ones, after those; empty if none is."""
    # A feature that few probes reach could look like another by chance.
    seen = np.flatnonzero((np.abs(values) > 1e-12).sum(axis=0) >= 5)
    values = values[:, seen] / np.median(np.abs(values[:, seen]) + 1e-3, axis=0)
    values /= np.abs(values).max(axis=1, keepdims=True, initial=1e-300)
    triangle = np.asarray(np.linalg.qr(values / np.linalg.norm(values, axis=0), mode="r"))
    for index in np.flatnonzero(np.abs(np.diag(triangle)) < 1e-11):
        weights = np.linalg.solve(triangle[:index, :index], triangle[:index, index])
        return [*seen[:index][np.abs(weights) > 1e-7], seen[index]]
    return []
