"""Control-limited iLQR (Tassa, Mansard and Todorov, 2014), compiled.

A stage is z = (s, u). The state s is x, after the input sent before if rates are limited. A *plan*
is (stages, 1 + n_u, n_z): at each stage z, then the rows [K, k] of the law u + k + K ds. State
limits are quadratic penalties, and so are rate limits after the first stage.

The last stage stands for all later time. Its linear-quadratic problem, with no limits, is iterated
towards the infinite horizon and gives the terminal cost. So a plan at rest is at the optimal steady
state, however short it is. That cost is the *tail*, (n_s + 2, n_s): its Hessian, its gradient, and
the state that they are taken at.
"""

from typing import Any, NamedTuple

import numpy as np

from task_explore.control.dense import convexify, copy_rows, eliminate
from task_explore.models.rollout import FARTHEST
from task_explore.records import Array
from task_explore.task.kernels import call, compiled

# Rows of Problem.inputs and of Problem.states.
LOWEST, HIGHEST, MAX_CHANGE, AMPLITUDE, RATE_STIFFNESS = range(5)
SOFT_LOW, SOFT_HIGH, STIFFNESS, PERIOD, SPAN = range(5)

_LEAST_DAMPING, _MOST_DAMPING = 1e-9, 1e3
_TOLERANCE = 1e-4  # of what a plan costs above its cheapest stage


class Problem(NamedTuple):
    basis_kernel: int
    slopes_kernel: int
    cost_kernel: int
    curvature_kernel: int
    discount: float  # within the tail: it bounds the cost of what no input can change
    matrix: Array  # (n_x, n_basis)
    extents: Any  # (n_x, 2): the columns between which each row of it is not zero
    entries: Any  # (2, count): the basis term and the variable of each slope
    costed: Any  # the entries of (x, u) that the cost uses
    inputs: Array  # (5, n_u)
    states: Array  # (5, n_x)


class Work(NamedTuple):
    """Scratch, which after a backward pass holds the local problem and its solution."""

    trial: Array  # (stages, n_z)
    points: Array  # (n_x + n_u, stages)
    context: Array  # (1 + n_goal, stages)
    costs: Array  # (stages,)
    slopes: Array  # (n_basis + count, stages)
    jacobians: Array  # (n_s, n_z, stages)
    derivatives: Array  # (rows of the curvature kernel, stages)
    quadratics: Array  # (stages, n_z + 1, n_z): the stage cost's Hessian, then its gradient
    values: Array  # (stages, n_s + 1, n_s): the same of the cost to go
    form: Array  # (n_z + 1, n_z): the same of Q, at the first stage
    held: Array  # (n_u,): -1 or 1 for an input that a limit holds, at the first stage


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
def linearise(problem: Problem, work: Work, plan: Array) -> None:
    """The Jacobians and the convex quadratic costs along a plan, which need not obey the model."""
    matrix, limits, entries, costed = (
        problem.matrix,
        problem.states,
        problem.entries,
        problem.costed,
    )
    points, slopes, jacobians, found = work.points, work.slopes, work.jacobians, work.derivatives
    (n_x, n_basis), (n_s, n_z, stages) = matrix.shape, jacobians.shape
    first, quadratics = n_s - n_x, work.quadratics
    for j in range(len(points)):
        for t in range(stages):
            points[j, t] = plan[t, 0, first + j]
    call(problem.slopes_kernel, stages, points, points, slopes)
    call(problem.curvature_kernel, stages, points, work.context, found)
    jacobians.fill(0.0)
    for i in range(first):
        for t in range(stages):
            jacobians[i, n_s + i, t] = 1.0
    for k in range(entries.shape[1]):
        for i in range(n_x):
            weight, column = matrix[i, entries[0, k]], first + entries[1, k]
            for t in range(stages if weight else 0):
                slope = slopes[n_basis + k, t]
                jacobians[first + i, column, t] += weight * slope if abs(slope) < 1e100 else 0.0
    hessian, factor = np.empty((len(costed), len(costed))), np.empty((len(costed), len(costed)))
    quadratics.fill(0.0)
    for t in range(stages):
        row = 0
        for i in range(len(costed)):
            for j in range(-1, i + 1):
                value = found[row, t] if abs(found[row, t]) < 1e100 else 0.0
                row += 1
                if j < 0:
                    quadratics[t, n_z, first + costed[i]] = value
                else:
                    hessian[i, j] = hessian[j, i] = value
        convexify(hessian, factor)
        for i in range(len(costed)):
            for j in range(len(costed)):
                quadratics[t, first + costed[i], first + costed[j]] = hessian[i, j]
    for t in range(1, stages - 1):
        for i in range(first):
            change, most = plan[t, 0, n_s + i] - plan[t, 0, i], problem.inputs[MAX_CHANGE, i]
            if abs(change) > most:
                weight = 2 * problem.inputs[RATE_STIFFNESS, i]
                for j, sign in ((i, -1.0), (n_s + i, 1.0)):
                    quadratics[t, j, j] += weight
                    quadratics[t, j, n_s + 2 * i - j] -= weight
                    quadratics[t, n_z, j] += sign * weight * (change - np.sign(change) * most)
        for i in range(n_x):
            inside = min(max(points[i, t], limits[SOFT_LOW, i]), limits[SOFT_HIGH, i])
            if points[i, t] != inside:
                quadratics[t, first + i, first + i] += 2 * limits[STIFFNESS, i]
                quadratics[t, n_z, first + i] += 2 * limits[STIFFNESS, i] * (points[i, t] - inside)


@compiled
def _limited_law(form: Array, room: Array, held: Array, system: Array) -> bool:
    """Minimise Q over a step within `room`, by the active-set method; false if Q is not convex.

    `room` (3, n_u) is the lowest step, the highest, and scratch. The law [K, k] goes to the last
    columns of `system` (n_u, n_u + n_s + 1).
    """
    n_u, n_z = len(held), form.shape[1]
    n_s = n_z - n_u
    for i in range(n_u):
        slope, room[2, i] = form[n_z, n_s + i], 0.0
        held[i] = -1 if room[0, i] >= 0 < slope else 1 if room[1, i] <= 0 > slope else 0
    for _ in range(4 * n_u + 1):
        for i in range(n_u):
            for j in range(n_u):
                system[i, j] = form[n_s + i, n_s + j]
            for j in range(n_s):
                system[i, n_u + j] = 0.0 if held[i] else -form[n_s + i, j]
            system[i, n_z] = room[2, i] if held[i] else -form[n_z, n_s + i]
        if not eliminate(system, held):
            return False
        share, changed = 1.0, -1
        for i in range(n_u):
            inside = min(max(system[i, n_z], room[0, i]), room[1, i])
            if inside != system[i, n_z] and not held[i]:
                reached = (inside - room[2, i]) / (system[i, n_z] - room[2, i])
                if reached < share:
                    share, changed = reached, i
        for i in range(n_u):
            room[2, i] += share * (system[i, n_z] - room[2, i])
        if changed >= 0:
            held[changed] = 1 if system[changed, n_z] > room[1, changed] else -1
            continue
        for i in range(n_u):
            slope = form[n_z, n_s + i]
            for j in range(n_u):
                slope += form[n_s + i, n_s + j] * room[2, j]
            changed = i if held[i] * slope > 0 else changed
        if changed < 0:
            break
        held[changed] = 0
    return True


@compiled
def backward(
    problem: Problem, work: Work, plan: Array, tail: Array, backups: int, damping: float
) -> float:
    """The Riccati pass, after so many `backups` of the tail. It writes the plan's laws.

    Returns the fall in cost that a full step promises, or NaN.
    """
    bounds, matrix, jacobians, values = problem.inputs, problem.matrix, work.jacobians, work.values
    quadratics, form, held = work.quadratics, work.form, work.held
    (n_s, n_z, stages), n_u = jacobians.shape, len(held)
    last, first, fall = stages - 1, n_s - len(matrix), 0.0
    room, system = np.zeros((3, n_u)), np.empty((n_u, n_z + 1))
    product, drift, slope = np.empty((n_z, n_s)), np.empty(n_s), np.empty(n_s)
    for i in range(n_s):
        drift[i] = (plan[last, 0, n_s + i] if i < first else 0.0) - plan[last, 0, i]
        for j in range(matrix.shape[1] if i >= first else 0):
            drift[i] += matrix[i - first, j] * work.slopes[j, last]
        values[last, n_s, i] = tail[n_s, i]
        for j in range(n_s):
            values[last, i, j] = tail[i, j]
            values[last, n_s, i] += tail[i, j] * (plan[last, 0, j] - tail[n_s + 1, j])
    for turn in range(last + backups - 1, -1, -1):
        t, later, endless = min(turn, last), min(turn + 1, last), turn >= last
        weight = problem.discount if endless else 1.0
        for i in range(n_z + 1):
            for j in range(n_z):
                form[i, j] = quadratics[t, i, j]
        for k in range(n_s):
            slope[k] = values[later, n_s, k]
            for j in range(n_s if endless else 0):
                slope[k] += values[later, k, j] * drift[j]
        # Zeros are skipped, so a row that only shifts the past costs next to nothing.
        product.fill(0.0)
        for k in range(n_s):
            for i in range(n_z):
                entry = weight * jacobians[k, i, t]
                if entry != 0.0:
                    form[n_z, i] += entry * slope[k]
                    for j in range(n_s):
                        product[i, j] += entry * values[later, k, j]
        for k in range(n_s):
            for i in range(n_z):
                entry = jacobians[k, i, t]
                if entry != 0.0:
                    for j in range(i + 1):
                        form[i, j] += entry * product[j, k]
        for i in range(n_z):
            for j in range(i):
                form[j, i] = form[i, j]
        for i in range(n_u):
            pull = abs(form[n_z, n_s + i]) / bounds[AMPLITUDE, i]
            form[n_s + i, n_s + i] += damping * (form[n_s + i, n_s + i] + pull) + 1e-200
            u, before = plan[t, 0, n_s + i], plan[t, 0, i] if first else 0.0
            change = np.inf if t else bounds[MAX_CHANGE, i]
            low, high = before - change, before + change
            room[0, i] = -np.inf if endless else min(max(low, bounds[LOWEST, i]) - u, 0.0)
            room[1, i] = np.inf if endless else max(min(high, bounds[HIGHEST, i]) - u, 0.0)
        if not _limited_law(form, room, held, system):
            return np.nan
        # V = Z' Q Z for Z = (I, K). Index n_s stands for the gradient and for the step k.
        for j in range(n_s + 1):
            row = j if j < n_s else n_z
            for k in range(n_s):
                values[t, j, k] = form[row, k]
            for i in range(n_u):
                gain = plan[t, 1 + i, j] = system[i, n_u + j]
                rest = form[row, n_s + i]
                for k in range(n_u):
                    rest += form[n_s + i, n_s + k] * system[k, n_u + j]
                for k in range(n_s):
                    values[t, j, k] += gain * form[n_s + i, k] + rest * system[i, n_u + k]
                if j == n_s and not endless:
                    fall -= gain * (rest + form[n_z, n_s + i]) / 2
        for j in range(n_s):
            for k in range(j):
                values[t, k, j] = values[t, j, k]
    if not abs(fall) < np.inf:
        return np.nan
    for i in range(n_s):
        tail[n_s + 1, i] = plan[last, 0, i]
        for j in range(n_s + 1):
            tail[j, i] = values[last, j, i]
    return fall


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
