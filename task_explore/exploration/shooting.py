"""The planner's compiled core: single shooting, by projected gradient descent with an adjoint.

A plan holds budget units, (u - trim) / scale. Its row s acts at step s, so with a delay of d
the first d rows were sent before the episode, and the input sent at step t is row t + d.
"""

from typing import NamedTuple

import numpy as np

from task_explore.control.dense import copy_rows
from task_explore.exploration.objectives import TASK_COST, criterion
from task_explore.records import Array
from task_explore.task.kernels import call, compiled

# Rows of Problem.inputs and of Problem.states.
TRIM, SCALE, LOWEST, HIGHEST, MAX_CHANGE = range(5)
SOFT_LOW, SOFT_HIGH, STIFFNESS, FENCE_LOW, FENCE_HIGH, HOME, TOLERANCE = range(7)

_LEAD = 0.15  # of the horizon: the last motion is taken to carry on for so long
_HOMING = 0.08  # the share of an episode's worth that the drive home takes, per log(distance^2)


class Problem(NamedTuple):
    basis_kernel: int
    pullback_kernel: int
    cost_kernel: int
    kind: int
    delay: int
    dt: float
    baseline: float  # the objective if the episode added nothing
    weight: Array  # (n_phi, n_phi)
    matrix: Array  # (n_x, n_basis)
    inputs: Array  # (5, n_u); limits in budget units
    states: Array  # (7, n_x): soft limits, a fence for diverging rollouts, and where to end
    jitter: Array  # (n_x, lanes): noise samples over which features are averaged
    context: Array  # (1 + n_goal,)


class _Scratch(NamedTuple):
    points: Array  # (horizon, n_z, lanes)
    features: Array  # (horizon * lanes, n_phi)
    pulls: Array  # (horizon, n_z + 1): the gradient of each step's own cost, then that cost
    basis: Array  # (n_basis, lanes)
    path: Array  # (horizon + 1, n_x)
    pushes: Array  # (horizon + 1, n_x): the penalty's gradient in the path
    gram: Array
    slope: Array  # of the objective in the Gram matrix


@compiled
def _penalty(limits: Array, path: Array, step: int, slopes: Array) -> float:
    """For passing a soft limit, and for ending on course for one or far from a driven reset.

    `path` (horizon + 1, n_x) holds the states from row `step`. The gradient goes to `slopes`.
    """
    last, penalty, distance = len(path) - 1, 0.0, 1.0
    for i in range(path.shape[1]):
        distance += ((path[last, i] - limits[HOME, i]) / limits[TOLERANCE, i]) ** 2
    for i in range(path.shape[1]):
        for now in range(step, last):
            slopes[now, i] = 0.0
        away = (path[last, i] - limits[HOME, i]) / limits[TOLERANCE, i] ** 2
        slopes[last, i] = 2 * _HOMING * away / distance
        if limits[STIFFNESS, i] == 0:
            continue
        # One row past the end stands for the last motion, carried on.
        for row in range(step + 1, last + 2):
            now, lead = min(row, last), _LEAD * last if row > last else 0.0
            value = path[now, i] + lead * (path[now, i] - path[now - 1, i])
            beyond = value - min(max(value, limits[SOFT_LOW, i]), limits[SOFT_HIGH, i])
            penalty += limits[STIFFNESS, i] * beyond**2
            slopes[now - 1, i] -= 2 * limits[STIFFNESS, i] * beyond * lead
            slopes[now, i] += 2 * limits[STIFFNESS, i] * beyond * (1 + lead)
    return penalty + _HOMING * np.log(distance)


@compiled
def _evaluate(
    problem: Problem, work: _Scratch, x: Array, step: int, plan: Array, gram: Array
) -> tuple[float, float]:
    """The plan's score, and the objective's own weight in it.

    The score is about the logarithm of the objective, so the penalty on limits means the same
    in any units.
    """
    matrix, limits, jitter, basis = problem.matrix, problem.states, problem.jitter, work.basis
    points, features, pulls, path = work.points, work.features, work.pulls, work.path
    (n_x, lanes), n_phi, horizon = jitter.shape, len(gram), len(points)
    mean, objective = np.empty(len(basis)), 0.0
    for i in range(n_x):
        path[step, i] = x[i]
    for now in range(step, horizon):
        for lane in range(lanes):
            for i in range(n_x):
                points[now, i, lane] = path[now, i] + (jitter[i, lane] if now > step else 0.0)
            for i in range(plan.shape[1]):
                u = problem.inputs[TRIM, i] + problem.inputs[SCALE, i] * plan[now, i]
                points[now, n_x + i, lane] = u
        call(problem.basis_kernel, lanes, points[now], basis, basis)
        if problem.kind == TASK_COST:
            problem.context[0] = now * problem.dt
            call(problem.cost_kernel, 1, points[now], problem.context, pulls[now])
            objective += pulls[now, -1]
        for j in range(len(basis)):
            mean[j] = 0.0
        for lane in range(lanes):
            for j in range(len(basis)):
                mean[j] += basis[j, lane]
            for j in range(n_phi):
                features[now * lanes + lane, j] = basis[j, lane]
        for i in range(n_x):
            value = 0.0
            for j in range(len(basis)):
                value += matrix[i, j] * mean[j]
            path[now + 1, i] = min(max(value / lanes, limits[FENCE_LOW, i]), limits[FENCE_HIGH, i])
    penalty = _penalty(limits, path, step, work.pushes)
    if problem.kind != TASK_COST:
        ahead = features[step * lanes :]
        np.dot(ahead.T, ahead, work.gram)
        for i in range(n_phi):
            for j in range(n_phi):
                work.gram[i, j] = gram[i, j] + work.gram[i, j] / lanes
        objective = criterion(problem.kind, work.gram, problem.weight, work.slope)
    gain = objective - problem.baseline
    score = np.sign(gain) * np.log1p(abs(gain) * 1e100) + penalty
    return score if score == score else np.inf, 1 / (abs(gain) + 1e-100)


@compiled
def _gradient(problem: Problem, work: _Scratch, step: int, share: float, out: Array) -> float:
    """One adjoint pass over the last rollout. Writes the score's gradient; returns its norm."""
    matrix, limits, points, basis = problem.matrix, problem.states, work.points, work.basis
    (n_x, lanes), n_phi = problem.jitter.shape, len(work.gram)
    costate, carried = np.zeros(n_x), np.empty(len(basis))
    pulled = np.empty((points.shape[1], lanes))
    direct = np.dot(work.features[step * lanes :], work.slope)
    norm = 0.0
    for now in range(len(points) - 1, step - 1, -1):
        for j in range(len(basis)):
            carried[j] = 0.0
        for i in range(n_x):
            free = limits[FENCE_LOW, i] < work.path[now + 1, i] < limits[FENCE_HIGH, i]
            costate[i] = costate[i] + work.pushes[now + 1, i] if free else 0.0
            for j in range(len(basis)):
                carried[j] += costate[i] * matrix[i, j]
        for lane in range(lanes):
            for j in range(len(basis)):
                basis[j, lane] = carried[j]
            for j in range(n_phi):
                basis[j, lane] += 2 * share * direct[(now - step) * lanes + lane, j]
        call(problem.pullback_kernel, lanes, points[now], basis, pulled)
        for i in range(len(pulled)):
            total = 0.0
            for lane in range(lanes):
                total += pulled[i, lane]
            total = total / lanes + share * work.pulls[now, i]
            total = total if abs(total) < 1e150 else 0.0
            if i >= n_x:
                out[now, i - n_x] = total * problem.inputs[SCALE, i - n_x]
                norm += out[now, i - n_x] ** 2 if now >= step + problem.delay else 0.0
            else:
                costate[i] = total
    return np.sqrt(norm)


@compiled
def _project(
    limits: Array, source: Array, first: int, energy: float, fill: bool, out: Array
) -> None:
    """Scale and clip the rows from `first` into the limits and the energy; `fill` uses it all."""
    factor = 1.0
    for attempt in range(5):
        used, clipped = 0.0, False
        for i in range(out.shape[1]):
            last = out[first - 1, i] if first else 0.0
            for row in range(first, len(out)):
                wanted = factor * source[row, i]
                last = min(max(wanted, last - limits[MAX_CHANGE, i]), last + limits[MAX_CHANGE, i])
                out[row, i] = last = min(max(last, limits[LOWEST, i]), limits[HIGHEST, i])
                used += last * last
                clipped |= last != wanted
        ratio = np.sqrt(energy / used) if used > 0 else 1.0
        if ratio >= 1 and attempt == 0 and not fill:
            return
        if ratio < 1 and (attempt == 4 or not clipped):
            for row in range(first, len(out)):
                for i in range(out.shape[1]):
                    out[row, i] *= ratio
            return
        if ratio < 1.001 and ratio >= 1:
            return
        factor *= min(ratio, 1e3)


@compiled
def improve(
    problem: Problem,
    x: Array,
    step: int,
    plan: Array,
    gram: Array,
    energy: float,
    candidates: Array,
    iterations: int,
    step_size: float,
) -> tuple[float, float]:
    """Improve `plan` in place from state `x` at `step`; return its score and the next step size.

    It takes the best of `plan` and `candidates` (n, rows, n_u), then projected gradient steps whose
    length, `step_size`, is a share of the root of the energy.
    """
    (n_x, lanes), n_phi, n_u = problem.jitter.shape, len(gram), plan.shape[1]
    horizon, first = len(plan) - problem.delay, step + problem.delay
    work = _Scratch(
        np.empty((horizon, n_x + n_u, lanes)),
        np.empty((horizon * lanes, n_phi)),
        np.zeros((horizon, n_x + n_u + 1)),
        np.empty((problem.matrix.shape[1], lanes)),
        np.empty((horizon + 1, n_x)),
        np.empty((horizon + 1, n_x)),
        np.empty((n_phi, n_phi)),
        np.zeros((n_phi, n_phi)),
    )
    trial, moved, gradient = plan.copy(), plan.copy(), np.zeros(plan.shape)
    best, norm = np.inf, 0.0
    # The plan itself comes last, so its rollout is usually the one that the gradient needs.
    for index in range(len(candidates) + 1 + iterations):
        searching = index <= len(candidates)
        if not searching:
            if not norm > 0:
                break
            length = step_size * np.sqrt(energy) / norm
            for row in range(first, len(plan)):
                for i in range(n_u):
                    moved[row, i] = plan[row, i] - length * gradient[row, i]
        source = candidates[index] if index < len(candidates) else moved
        _project(problem.inputs, source, first, energy, index < len(candidates), trial)
        score, share = _evaluate(problem, work, x, step, trial, gram)
        better = score < best or index == 0
        if better:
            best = score
            copy_rows(trial, plan)
        if not searching:
            step_size = min(step_size * 1.6, 4.0) if better else max(step_size * 0.35, 1e-4)
        if index < len(candidates) or index == len(candidates) + iterations:
            continue
        if searching and not better:
            score, share = _evaluate(problem, work, x, step, plan, gram)
        if better or searching:
            norm = _gradient(problem, work, step, share, gradient)
    return best, step_size


@compiled
def add_step(problem: Problem, x: Array, acting: Array, gram: Array) -> None:
    """Add a real step's features to `gram`; `acting` is its row of the plan."""
    point, basis = np.empty(len(x) + len(acting)), np.empty(problem.matrix.shape[1])
    for i in range(len(x)):
        point[i] = x[i]
    for i in range(len(acting)):
        point[len(x) + i] = problem.inputs[TRIM, i] + problem.inputs[SCALE, i] * acting[i]
    call(problem.basis_kernel, 1, point, basis, basis)
    for i in range(len(gram)):
        if not abs(basis[i]) < 1e100:
            return
    for i in range(len(gram)):
        for j in range(len(gram)):
            gram[i, j] += basis[i] * basis[j]
