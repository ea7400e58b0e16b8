"""iLQR's local problem and its backward pass, in the notation of `ilqr.py`."""

from typing import Any, NamedTuple

import numpy as np

from task_explore.control.dense import convexify, eliminate
from task_explore.records import Array
from task_explore.task.kernels import call, compiled

# Rows of Problem.inputs and of Problem.states.
LOWEST, HIGHEST, MAX_CHANGE, AMPLITUDE, RATE_STIFFNESS = range(5)
SOFT_LOW, SOFT_HIGH, STIFFNESS, PERIOD, SPAN = range(5)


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
