"""Affine LQR, finite-horizon and stationary.

The state is extended to y = (x, 1), and z = (y, u). Then y' = F z, the step cost is z' C z,
and u = K y.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.linalg.lapack import dgesv

from task_explore.records import Array
from task_explore.task.definition import TaskDefinition
from task_explore.task.quadratic import QuadraticCost, affine_basis, quadratic_cost
from task_explore.task.ranges import start_covariance
from task_explore.task.task import Task

# Only a discount gives a gain where a drifting state cannot be steered, or costs nothing.
_DISCOUNTS = (1.0, 1 - 1e-6, 1 - 1e-3, 0.99, 0.9, 0.5, 1e-2, 1e-6)
_LONGEST_PREVIEW = 1_000


class Riccati(NamedTuple):
    gains: Array  # (steps, n_u, n_y)
    next_values: Array  # (steps, n_y, n_y): the cost to go from the following step


class Stationary(NamedTuple):
    """u = feedback x + offset + sum_j preview[j] l(t + j dt), l being the cost's linear term."""

    feedback: Array  # (n_u, n_x)
    offset: Array  # (n_u,)
    preview: Array  # (n_ahead, n_u, n_x + n_u)
    gain: Array  # (n_u, n_y), for the task's own goal, and the reference held at `time`
    value: Array  # (n_y, n_y): the cost to go, up to a constant
    discount: float
    unstable_state: int | None  # the state that grows most, if the closed loop is unstable


def extended_order(task: TaskDefinition) -> list[int]:
    """The indices that turn (x, u, 1) into (x, 1, u)."""
    n_x, n_u = len(task.states), len(task.inputs)
    return [*range(n_x), n_x + n_u, *range(n_x, n_x + n_u)]


def transition(task: Task, matrix: Array) -> Array:
    """F (n_y, n_z) for the model A."""
    rows = task.basis_matrix(matrix) @ affine_basis(task)[:, extended_order(task)]
    rows[[name in task.passive_states for name in task.states]] = 0.0  # they need no control
    return np.vstack([rows, np.eye(1, rows.shape[1], len(task.states))])


def step_costs(cost: QuadraticCost, goal: Array | None = None, steps: int | None = None) -> Array:
    """C (steps, n_z, n_z) at each step of an episode, or of a run of `steps`."""
    task, order = cost.task, extended_order(cost.task)
    context = task.context(np.arange(steps or task.horizon) * task.dt, goal)
    return cost.matrices(context)[:, order][:, :, order]


def closing(gains: Array) -> Array:
    """Z (..., n_z, n_y), with z = Z y under u = K y."""
    n_y = gains.shape[-1]
    return np.concatenate([np.broadcast_to(np.eye(n_y), (*gains.shape[:-2], n_y, n_y)), gains], -2)


def finite_horizon(dynamics: Array, costs: Array, terminal: Array | float = 0.0) -> Riccati:
    """The backward Riccati recursion, from the cost to go `terminal` (n_y, n_y)."""
    n_y, n_z = dynamics.shape
    gains = np.zeros((len(costs) + 1, n_z - n_y, n_y))
    values = np.zeros((len(costs) + 1, n_y, n_y))
    values[-1] = terminal
    with np.errstate(all="ignore"):
        for step in reversed(range(len(costs))):
            q = costs[step] + dynamics.T @ values[step + 1] @ dynamics
            *_, gain, singular = dgesv(q[n_y:, n_y:], -q[n_y:, :n_y])
            value = q[:n_y, :n_y] + q[:n_y, n_y:] @ gain
            if singular or not np.abs(value).max() < 1e200:
                # An unstable state that no input reaches: earlier steps keep the last gain.
                gains[: step + 1], values[: step + 1] = gains[step + 1], values[step + 1]
                break
            gains[step], values[step] = gain, (value + value.T) / 2
    return Riccati(gains[:-1], values[1:])


def stationary(
    cost: QuadraticCost, dynamics: Array, time: float = 0.0, goal: Array | None = None
) -> Stationary:
    """The policy with the least of this cost per step in the long run."""
    return regulator(dynamics, cost.weights, cost.linear(cost.task.context(time, goal)), cost.moves)


def regulator(dynamics: Array, weights: Array, linear: Array, moves: bool = False) -> Stationary:
    """`stationary` for the cost s' weights s + 2 linear' s, with s = (x, u)."""
    feedback: Any
    n_x = len(dynamics) - 1
    q, cross, r = weights[:n_x, :n_x], weights[:n_x, n_x:], weights[n_x:, n_x:]
    a, drift, b = dynamics[:n_x, :n_x], dynamics[:n_x, n_x], dynamics[:n_x, n_x + 1 :]
    for discount in (*_DISCOUNTS, 0.0):
        root = np.sqrt(discount)
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError, ValueError):
            value = solve_discrete_are(root * a, root * b, q, r, s=cross) if discount else 0 * q
            curvature = r + discount * b.T @ value @ b
            feedback = -np.linalg.solve(curvature, cross.T + discount * b.T @ value @ a)
            closed = a + b @ feedback
            growth, modes = np.linalg.eig(closed)
            if root * np.abs(growth).max() < 1 - 1e-9:
                break

    # The cost to go has the linear term p = (I, K') l + discount closed' (P drift + p_next).
    carry = discount * closed.T
    settle = np.linalg.inv(np.eye(n_x) - carry)
    respond = -np.linalg.solve(curvature, discount * b.T)
    gather = closing(feedback).T
    preview = [-np.linalg.solve(curvature, np.eye(len(r), n_x + len(r), n_x))]
    ahead = np.eye(n_x)
    while moves and len(preview) < _LONGEST_PREVIEW and np.abs(ahead).max() > 1e-4:
        preview.append(respond @ ahead @ gather)
        ahead = ahead @ carry
    preview.append(respond @ ahead @ settle @ gather)  # the reference then holds still
    offset = respond @ settle @ value @ drift

    slope = settle @ (gather @ linear + carry @ value @ drift)
    worst = np.abs(growth).argmax()
    return Stationary(
        feedback,
        offset,
        np.array(preview),
        np.column_stack([feedback, offset + sum(preview) @ linear]),
        np.block([[value, slope[:, None]], [slope, np.zeros(1)]]),
        discount,
        int(np.abs(modes[:, worst]).argmax()) if abs(growth[worst]) > 1 + 1e-9 else None,
    )


class _Penalised(QuadraticCost):
    """The cost plus sum_i penalties_i (x_i - r_i)^2, with r the state at which plain LQR rests.

    So the set point stays where it was, for any goal.
    """

    def __init__(self, plain: QuadraticCost, dynamics: Array, penalties: Array) -> None:
        vars(self).update(vars(plain))
        n_x, held = len(penalties), stationary(plain, dynamics)
        a, drift, b = np.hsplit(dynamics[:n_x], [n_x, n_x + 1])
        pull = penalties[:, None] * np.linalg.pinv(np.eye(n_x) - a - b @ held.feedback)
        self._slope = pull @ b @ held.preview.sum(axis=0)
        self._offset = pull @ (drift[:, 0] + b @ held.offset)
        self.weights = plain.weights + np.diag(np.pad(penalties, (0, b.shape[1])))

    def adjusted(self, linear: Array) -> Array:
        linear = linear.copy()
        linear[..., : len(self._offset)] -= linear @ self._slope.T + self._offset
        return linear


def penalised_cost(task: Task, dynamics: Array, penalties: Array) -> QuadraticCost:
    """The task's cost, with any `penalties` (n_x,) on the states' distance from their rest."""
    plain = quadratic_cost(task)
    return _Penalised(plain, dynamics, penalties) if penalties.any() else plain


def second_moments(task: Task, closed_loops: Array, noise: Array) -> Array:
    """E[y y'] (steps, n_y, n_y) from the task's starts, under y' = closed_loops[step] y + w."""
    start = np.append(task.start_state, 1.0)
    moments = np.empty_like(closed_loops)
    moment, added = (
        np.outer(start, start) + np.pad(start_covariance(task), (0, 1)),
        np.pad(noise, (0, 1)),
    )
    with np.errstate(all="ignore"):
        for step, closed in enumerate(closed_loops):
            moments[step] = moment
            moment = closed @ moment @ closed.T + added
    return moments


def episode_cost(
    task: Task, matrix: Array, noise: Array, gains: Array, goal: Array | None = None
) -> float:
    """The exact expected cost of an episode under `gains` (horizon, n_u, n_y) on the model A."""
    joined = closing(gains)
    moments = second_moments(task, transition(task, matrix) @ joined, noise)
    costs = step_costs(quadratic_cost(task), goal)
    with np.errstate(all="ignore"):
        total = float(np.sum(costs * (joined @ moments @ joined.swapaxes(1, 2))))
    return total if np.isfinite(total) else np.inf
