"""A task with affine dynamics and a quadratic cost, as matrices over z = (x, u, 1)."""

from functools import lru_cache

import numpy as np

from task_explore.errors import shorten
from task_explore.records import Array
from task_explore.task.definition import TaskDefinition
from task_explore.task.expressions import degree, gradient
from task_explore.task.formulas import Formulas

# Slopes are compared this far apart, so that no set point drowns the difference in rounding.
_FAR = 2.0**100
MAX_HESSIAN_WORK = 1e12  # entries of A squared, times states, inputs and steps: minutes
_REMEDY = "or write a policy: mpc, or `parameters` and `inputs`"


def is_affine(task: TaskDefinition) -> bool:
    """Whether the dynamics are affine, apart from those of passive states."""
    passive = np.isin(task.known_states, task.passive_states)
    return bool(task.feature_map.affine.all() and (task.known_next.affine | passive).all())


@lru_cache(maxsize=32)
def affine_basis(task: TaskDefinition) -> Array:
    """(n_basis, n_z): the basis of an affine task is this matrix times z. Features come first."""
    n_x, count = len(task.states), len(task.states) + len(task.inputs)
    corners = np.eye(count + 1, count)
    values = task.basis(corners[:, :n_x], corners[:, n_x:])
    values[:-1] -= values[-1]
    return np.nan_to_num(np.ascontiguousarray(values.T))


class QuadraticCost:
    """The step cost as z' C z. Time and goal move only the last row and column of C."""

    def __init__(self, task: TaskDefinition) -> None:
        self.task = task
        point = task.state_symbols + task.input_symbols
        derivatives = gradient(task.cost_formula.expressions[0], point)
        self._gradient = Formulas(derivatives, point, task.context_symbols)
        self._origin = np.zeros(len(task.states) + len(task.inputs))
        slopes = self.slope_change(np.eye(len(self._origin)), task.context())
        self.weights = (slopes + slopes.T) / 2  # the quadratic part, over (x, u)
        self.moves = task.timed_cost

    def slope_change(self, direction: Array, context: Array) -> Array:
        """The quadratic part at `context`, times `direction` (..., n_x + n_u)."""
        with np.errstate(all="ignore"):
            return (self._gradient(_FAR * direction, context) / 2 - self.linear(context)) / _FAR

    def linear(self, context: Array) -> Array:
        """(..., n_x + n_u): the last column of C, less its corner."""
        return self.adjusted(self._gradient(self._origin, context) / 2)

    def adjusted(self, linear: Array) -> Array:
        """This cost's `linear` from that of the task's own cost. The map is affine."""
        return linear

    def matrices(self, context: Array) -> Array:
        """(steps, n_z, n_z), for a context of (steps, 1 + n_goal)."""
        n_x, size = len(self.task.states), len(self._origin) + 1
        full = np.empty((len(context), size, size))
        full[:, :-1, :-1] = self.weights
        full[:, -1, :-1] = full[:, :-1, -1] = self.linear(context)
        full[:, -1, -1] = self.task.step_cost(
            self._origin[:n_x], self._origin[n_x:], context[:, 0], context[0, 1:]
        )
        return full


@lru_cache(maxsize=32)
def quadratic_cost(task: TaskDefinition) -> QuadraticCost:
    """The cost of an `lqr` task."""
    return QuadraticCost(task)


def check_lqr(task: TaskDefinition) -> None:
    """Refuse what the Riccati recursion cannot solve."""
    variables = task.state_symbols + task.input_symbols
    keys = [("features", name) for name in task.features]
    keys += [(f"known.{name}", task.known[name]) for name in task.known_states]
    passive = [f"known.{name}" for name in task.passive_states]
    for (key, text), affine in zip(keys, task.basis.affine, strict=True):
        if not affine and key not in passive:
            raise task.error(
                key,
                f"'{shorten(text)}' is not affine, as `policy: lqr` needs: remove it, {_REMEDY}",
            )
    if degree(task.cost_formula.expressions[0], variables) > 2:
        raise task.error("cost", f"is not quadratic, as `policy: lqr` needs: make it so, {_REMEDY}")
    cost = quadratic_cost(task)
    rng = np.random.default_rng(0)
    episode = task.context(np.arange(task.horizon) * task.dt)
    if not all(np.isfinite(part).all() for part in (cost.weights, cost.linear(episode))):
        raise task.error("cost", "is not finite at every step: guard log, sqrt and division")
    others = task.context() * 1.5 + rng.uniform(0.5, 1.5, (4, 1 + len(task.goal)))
    direction = rng.uniform(0.5, 1.5, len(variables))
    change = cost.slope_change(direction, np.vstack([episode, others])) - cost.weights @ direction
    if (np.abs(change) > 1e-7 * np.abs(cost.weights).sum(axis=1) + 1e-20).any():
        raise task.error(
            "cost",
            "has weights that change with t or the goal; with `policy: lqr` these may only move "
            f"set points: fix the weights, {_REMEDY}",
        )
    if (falling := falling_direction(cost.weights, -1e-7)) is not None:
        name = (task.states + task.inputs)[falling]
        raise task.error(
            "cost", f"is not convex in {name}, as `policy: lqr` needs: check its signs, {_REMEDY}"
        )
    n_x = len(task.states)
    if (falling := falling_direction(cost.weights[n_x:, n_x:], 1e-9)) is not None:
        name = task.inputs[falling]
        raise task.error(
            "cost", f"must be strictly convex in the inputs for `policy: lqr`: add 0.001*{name}**2"
        )


def check_lqr_size(task: TaskDefinition) -> None:
    """Refuse a Hessian that would take minutes."""
    stepwise = task.serve == "finite_horizon"
    work = task.identity.size**2 * len(task.inputs) * len(task.states) * task.horizon
    if stepwise and work > MAX_HESSIAN_WORK:
        raise task.error(
            "horizon",
            "is too long for the Hessian of a finite-horizon `lqr` of this size: shorten it, "
            "move states to `known`, or write `serve: stationary`",
        )


def falling_direction(weights: Array, least: float) -> int | None:
    """The main variable of a direction whose curvature, on a unit diagonal, is below `least`."""
    spread = np.sqrt(np.abs(np.diag(weights)) + 1e-300)
    values, vectors = np.linalg.eigh(np.clip(weights / np.outer(spread, spread), -2, 2))
    return int(np.abs(vectors[:, 0]).argmax()) if values[0] < least else None
