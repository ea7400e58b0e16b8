"""Control-limited iLQR (Tassa, Mansard and Todorov, 2014), compiled.

A stage is z = (s, u). The state s is x, after the input sent before if rates are limited. A *plan*
is (stages, 1 + n_u, n_z): at each stage z, then the rows [K, k] of the law u + k + K ds. State
limits are quadratic penalties, and so are rate limits after the first stage.

The last stage stands for all later time. Its linear-quadratic problem, with no limits, is iterated
towards the infinite horizon and gives the terminal cost. So a plan at rest is at the optimal steady
state, however short it is. That cost is the *tail*, (n_s + 2, n_s): its Hessian, its gradient, and
the state that they are taken at.
"""

import numpy as np

from task_explore.control.dense import copy_rows
from task_explore.control.riccati import (
    HIGHEST,
    LOWEST,
    MAX_CHANGE,
    PERIOD,
    RATE_STIFFNESS,
    SOFT_HIGH,
    SOFT_LOW,
    SPAN,
    STIFFNESS,
    Problem,
    Work,
    backward,
    linearise,
)
from task_explore.models.rollout import FARTHEST
from task_explore.records import Array
from task_explore.task.kernels import call, compiled

_LEAST_DAMPING, _MOST_DAMPING = 1e-9, 1e3
_TOLERANCE = 1e-4  # of what a plan costs above its cheapest stage


@compiled
def _roll(problem: Problem, work: Work, plan: Array, s: Array, share: float) -> float:
    """Follow the plan's law from `s`, with a share of its step. Fills `trial` and `costs`."""
    matrix, limits, bounds, path = problem.matrix, problem.states, problem.inputs, work.trial
    extents, points, costs = problem.extents, work.points, work.costs
    n_x, n_s, n_u = len(matrix), len(s), bounds.shape[1]
    first, point, basis = n_s - n_x, np.empty(n_x + n_u), np.empty(matrix.shape[1])
    for j in range(n_s):
        path[0, j] = s[j]
    for t in range(len(path)):
        for i in range(n_u):
            u = plan[t, 0, n_s + i] + share * plan[t, 1 + i, n_s]
            for j in range(n_s):
                u += plan[t, 1 + i, j] * (path[t, j] - plan[t, 0, j])
            if first and not t:
                change = bounds[MAX_CHANGE, i]
                u = min(max(u, path[t, i] - change), path[t, i] + change)
            path[t, n_s + i] = min(max(u, bounds[LOWEST, i]), bounds[HIGHEST, i])
        for j in range(n_x + n_u):
            points[j, t] = point[j] = path[t, first + j]
            if not abs(point[j]) < FARTHEST:
                return np.inf
        if t + 1 < len(path):
            call(problem.basis_kernel, 1, point, point, basis)
            for i in range(first):
                path[t + 1, i] = point[n_x + i]
            for i in range(n_x):
                value = 0.0
                for j in range(extents[i, 0], extents[i, 1]):
                    value += matrix[i, j] * basis[j]
                path[t + 1, first + i] = value
    call(problem.cost_kernel, len(path), points, work.context, costs)
    for i in range(n_x):
        for t in range(1, len(path) - 1 if limits[STIFFNESS, i] else 0):
            inside = min(max(points[i, t], limits[SOFT_LOW, i]), limits[SOFT_HIGH, i])
            costs[t] += limits[STIFFNESS, i] * (points[i, t] - inside) ** 2
    total = 0.0
    for t in range(len(path) - 1):
        for i in range(first):
            beyond = max(abs(path[t, n_s + i] - path[t, i]) - bounds[MAX_CHANGE, i], 0.0)
            costs[t] += bounds[RATE_STIFFNESS, i] * beyond**2
        total += costs[t]
    return total if abs(total + costs[-1]) < np.inf else np.inf


@compiled
def improve(
    problem: Problem, work: Work, plan: Array, tail: Array, s: Array, iterations: int, backups: int
) -> tuple[float, float, bool]:
    """Start `plan` from `s` and improve it in place. A plan that diverges is left as it is.

    Returns its cost without the tail, the mean cost of a stage in its last quarter, and whether
    a line search was cut very short.
    """
    path, costs, last, n_s = work.trial, work.costs, len(plan) - 1, len(s)
    total, late, spread, fall, damping, share = np.inf, np.inf, 0.0, np.inf, _LEAST_DAMPING, 0.0
    jammed, saved = False, np.empty((len(plan), plan.shape[1] * plan.shape[2]))
    for iteration in range(iterations + 1):
        if iteration:
            if share:
                linearise(problem, work, plan)
            copy_rows(plan.reshape(saved.shape), saved)
            fall = backward(problem, work, plan, tail, backups, damping)
            backups = 0
            if fall != fall:
                copy_rows(saved, plan.reshape(saved.shape))
                tail.fill(0.0)
        share, gained = 1.0 if iteration else 0.0, -np.inf
        for _ in range(0 if fall != fall else 7 if iteration else 1):
            tried = _roll(problem, work, plan, s, share)
            gained = total - tried
            for i in range(n_s if iteration else 0):
                slope = tail[n_s, i]
                for j in range(n_s):
                    slope += tail[i, j] * (path[last, j] - plan[last, 0, j]) / 2
                gained -= slope * (path[last, i] - plan[last, 0, i])
            if gained > 0 or fall <= _TOLERANCE * spread:
                break
            share *= 0.4
        if gained > 0:
            total, late, lowest = tried, 0.0, costs[0]
            for t in range(last + 1):
                lowest = min(lowest, costs[t])
                late += costs[t] / (last // 4 + 1) if t >= last - last // 4 else 0.0
                for j in range(path.shape[1]):
                    plan[t, 0, j] = path[t, j]
            spread = total - last * lowest + 1e-9 * abs(total)
        # Where the quadratic model has proved exact, its minimum is the true one.
        exact = share == 1 and damping == _LEAST_DAMPING and abs(gained - fall) < 0.003 * fall
        if total == np.inf or exact or fall <= _TOLERANCE * spread or damping > _MOST_DAMPING:
            break
        if iteration and not (gained > 0 and share > 0.1):
            jammed, damping = True, max(8 * damping, 0.03)
        elif share == 1:
            damping = damping / 4 if damping > 0.01 else _LEAST_DAMPING
        share = 1.0 if gained > 0 else 0.0
    return total, late, jammed


@compiled
def follow(
    limits: Array, plans: Array, tails: Array, states: Array, steps: int, inputs: Array
) -> Array:
    """Move each plan on by `steps`, and by whole turns towards its state (count, n_s).

    Writes the inputs of the plans' laws. Returns how far each state is off its plan, in spans.
    """
    (count, stages, rows, n_z), n_s = plans.shape, states.shape[1]
    first, astray = n_s - limits.shape[1], np.zeros(count)
    for robot in range(count):
        for t in range(stages):
            later = min(t + steps, stages - 1)
            for i in range(rows):
                for j in range(n_z):
                    plans[robot, t, i, j] = plans[robot, later, i, j]
        for i in range(rows - 1):
            inputs[robot, i] = plans[robot, 0, 0, n_s + i]
        for j in range(n_s):
            off = states[robot, j] - plans[robot, 0, 0, j]
            if j >= first:
                period = limits[PERIOD, j - first]
                turns = period * np.rint(off / period) if period else 0.0
                off -= turns
                tails[robot, n_s + 1, j] += turns
                for t in range(stages):
                    plans[robot, t, 0, j] += turns
                astray[robot] = max(astray[robot], abs(off) / limits[SPAN, j - first])
            for i in range(rows - 1):
                inputs[robot, i] += plans[robot, 0, 1 + i, j] * off
    return astray
