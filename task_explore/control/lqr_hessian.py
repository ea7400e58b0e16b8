"""The model-task Hessian of LQR, in the notation of `lqr.py`.

An error e in A changes the input at step h by du = dK y + K dy, where y is the state predicted for
when the input acts, and dy that prediction's error. Then e' Hs e = 2 sum_h E[du' S_h du], with S_h
the curvature of the cost to go in u, over the inputs that are not at a limit (Gauss-Newton). With
no delay and no saturation the mean is exact, from second moments; otherwise it is over rollouts.
PyTorch differentiates one Riccati step, for many steps at once, and the chain rule carries dP back.

A stationary policy is charged its own cost to go at the episode's end: that is the cost for which
it is optimal.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from task_explore.control import lqr
from task_explore.models.dynamics import Dynamics, covariance_root, predict
from task_explore.models.rollout import FARTHEST, antithetic_noise, rollout
from task_explore.records import Array
from task_explore.task.quadratic import QuadraticCost, affine_basis
from task_explore.task.ranges import draw_starts, typical_goals
from task_explore.task.task import Task

# Blocks of steps and of entries of A that stay in the processor's cache.
_VALUES_AT_ONCE, _MOVES_AT_ONCE = 250_000, 64
_ROLLOUTS, _POOLED = 64, 1024  # episodes; and the most of their steps that one gain is judged on


class _Visits(NamedTuple):
    """Where each gain is used. A mean of a square over the visits is its sum over the columns."""

    points: Array  # (steps, n_y, columns): y
    free: Array  # (steps, n_u, columns): whether the input is inside its limits
    features: Array  # (steps, delay, n_phi, columns): phi along the prediction


def lqr_hessian_root(
    task: Task, cost: QuadraticCost, fitted: Dynamics, rng: np.random.Generator
) -> Array:
    """(n_learned * n_phi, rank): Hs is this times its transpose, for the policy that is served."""
    goals = typical_goals(task, 4)
    hessian = np.mean([_hessian(task, cost, fitted, rng, goal) for goal in goals], axis=0)
    return pivoted_root(hessian) if np.isfinite(hessian).all() else hessian[:, :0]


def _hessian(
    task: Task, cost: QuadraticCost, fitted: Dynamics, rng: np.random.Generator, goal: Array
) -> Array:
    matrix, endless = fitted.matrix, task.serve == "stationary"
    n_x, n_u = len(task.states), len(task.inputs)
    dynamics, n_y = lqr.transition(task, matrix), n_x + 1
    gains, values, discount = _served_gains(cost, dynamics, goal)
    visits = _visits(task, fitted, dynamics, gains, rng)
    if not (np.abs(visits.points).max(initial=0) < 1e50 and np.abs(values).max() < 1e100):
        return np.full((matrix.size, matrix.size), np.nan)
    # How an error in each row of A, made at each step of the prediction, moves y.
    carried = np.empty((fitted.delay, n_y, len(matrix)))
    for step in reversed(range(fitted.delay)):
        later = carried[step + 1 : step + 2]
        carried[step] = (
            dynamics[:, :n_y] @ later[0] if len(later) else np.eye(n_y)[:, task.learned_rows]
        )
    dynamics, moves, joined = (
        np.sqrt(discount) * dynamics,
        np.sqrt(discount) * _moves(task),
        lqr.closing(gains),
    )
    closed, steering = dynamics @ joined, dynamics[:, n_y:]
    curvatures = (cost.weights[n_x:, n_x:] + steering.T @ values @ steering)[: len(visits.points)]
    roots = covariance_root(curvatures).swapaxes(1, 2)
    inverse = np.linalg.pinv(roots)
    # dK = -S^-1 T for the input rows T of the step's derivative.
    left = -inverse @ inverse.swapaxes(1, 2)

    # The moves lie on the middle axis, so that a product on either side is one matrix product.
    groups = np.array_split(moves, -(-len(moves) // _MOVES_AT_ONCE))
    value_changes = [np.zeros((n_y, len(group), n_y)) for group in groups]
    block = max(1, _VALUES_AT_ONCE // groups[0].size)
    hessian = np.zeros((matrix.size, matrix.size))
    for end in range(len(values), 0, -block):
        steps, shifts = slice(max(end - block, 0), end), []
        derivatives = _step_derivatives(dynamics, groups, values[steps], joined[steps])
        for changes, value_change in zip(derivatives, value_changes, strict=True):
            for step, change in zip(range(end - 1, -1, -1), changes[::-1], strict=False):
                if endless and step == len(values) - 1:
                    value_change[:] = _settled(_left(joined[step].T, change), closed[step])
                change += _left(dynamics.T, _right(value_change, closed[step]))
                value_change[:] = _left(joined[step].T, change)
            count, width = len(left[steps]), changes.shape[2]
            rows = left[steps] @ changes[:count, n_y:].reshape(count, n_u, width * n_y)
            rows = rows.reshape(count, n_u * width, n_y) @ visits.points[steps]
            shifts.append(rows.reshape(count, n_u, width, rows.shape[-1]))
        du = np.concatenate(shifts, axis=2)
        if fitted.delay:
            pulls = gains[steps][:count, None] @ carried
            du += np.einsum(
                "skui,skjc->suijc", pulls, visits.features[steps], optimize=True
            ).reshape(du.shape)
        du *= visits.free[steps, :, None]
        weighted = roots[steps] @ du.reshape(count, n_u, matrix.size * du.shape[-1])
        flat = weighted.reshape(-1, *du.shape[2:]).swapaxes(0, 1).reshape(matrix.size, -1)
        hessian += flat @ flat.T
    return 2 * hessian


def _moves(task: Task) -> Array:
    """(n_learned * n_phi, n_y, n_z): how F moves with each entry of A."""
    n_learned, n_phi = task.identity.shape
    features = affine_basis(task)[:n_phi, lqr.extended_order(task)]
    moves = np.zeros((n_learned, n_phi, len(task.states) + 1, features.shape[1]))
    moves[np.arange(n_learned), :, task.learned_rows] = features
    return moves.reshape(-1, *moves.shape[2:])


def _served_gains(cost: QuadraticCost, dynamics: Array, goal: Array) -> tuple[Array, Array, float]:
    """K and the next step's P, step by step, and the discount. A stationary last step repeats."""
    task = cost.task
    if task.serve != "stationary":
        return *lqr.finite_horizon(dynamics, lqr.step_costs(cost, goal)), 1.0
    held = lqr.stationary(cost, dynamics, 0.0, goal)
    if not cost.moves:
        return held.gain[None], held.value[None], held.discount
    # The reference moves for as far past the episode as the policy looks ahead, then holds.
    steps = task.horizon + len(held.preview)
    held = lqr.stationary(cost, dynamics, steps * task.dt, goal)
    costs = lqr.step_costs(cost, goal, steps)
    gains, values = lqr.finite_horizon(np.sqrt(held.discount) * dynamics, costs, held.value)
    return np.vstack([gains, [held.gain]]), np.vstack([values, [held.value]]), held.discount


def _visits(
    task: Task, fitted: Dynamics, dynamics: Array, gains: Array, rng: np.random.Generator
) -> _Visits:
    """For the leading gains that an episode uses."""
    limited = task.rate_limits or np.isfinite(task.input_bounds).any()
    if fitted.delay or limited:
        sampled = _sampled_visits(task, fitted, gains, rng)
        if fitted.delay or not sampled.free.all():
            return sampled
    used = gains[np.minimum(np.arange(task.horizon), len(gains) - 1)]
    moments = lqr.second_moments(task, dynamics @ lqr.closing(used), fitted.noise)
    moments = moments.sum(axis=0, keepdims=True) if len(gains) == 1 else moments
    points = covariance_root(moments) if np.isfinite(moments).all() else moments
    return _Visits(points, np.ones((len(points), 1, 1)), np.zeros(0))


def _sampled_visits(
    task: Task, fitted: Dynamics, gains: Array, rng: np.random.Generator
) -> _Visits:
    advance, delay, seen = partial(predict, task, fitted), fitted.delay, []

    def law(x: Array, step: int, sent: list[Array]) -> Array:
        ahead = rollout(task, advance, x, np.array(sent[-1 - delay :])[1:])
        y = np.insert(ahead.states[-1], x.shape[-1], 1.0, axis=-1)
        u = y @ gains[min(step + delay, len(gains) - 1)].T
        free = (u == task.limit_input(u, sent[-1])) & (y != FARTHEST).all(axis=1, keepdims=True)
        seen.append((y, free, task.phi(ahead.states[:-1], ahead.acting)))
        return u

    noise = antithetic_noise(fitted.noise, rng, task.horizon, _ROLLOUTS // 2)
    rollout(task, advance, draw_starts(task, rng, _ROLLOUTS), law, delay=delay, noise=noise)
    parts, share = [np.array(part).swapaxes(-1, -2) for part in zip(*seen, strict=True)], _ROLLOUTS
    if len(gains) == 1:  # one gain serves every step, so the steps become more columns
        share = int(np.clip(_POOLED // task.horizon, 2, _ROLLOUTS))
        parts = [np.concatenate(part[..., :share], axis=-1)[None] for part in parts]
    else:  # the input sent at a step uses the gain of the step at which it acts
        parts = [
            np.concatenate([np.zeros((delay, *part.shape[1:])), part])[: len(gains)]
            for part in parts
        ]
    return _Visits(parts[0] / np.sqrt(share), parts[1], parts[2] / np.sqrt(share))


def _step_derivatives(
    dynamics: Array, groups: list[Array], values: Array, joined: Array
) -> Iterator[Array]:
    """For each group, (steps, n_z, moves, n_y): the derivative of F' P F Z along its moves of F.

    Its input rows give the gain's derivative, and Z' times it the value's. P and Z are held:
    the gain is optimal, so its own change has no first-order effect on the value.
    """
    import torch

    # The gradient of a pullback in its weights is the directional derivative. All groups share
    # one graph, and PyTorch's forward mode, which is slow to load, is not needed.
    with torch.inference_mode(False), torch.enable_grad():
        f = torch.tensor(dynamics).repeat(len(groups[0]), 1, 1).requires_grad_()
        closed = torch.einsum("mxz,szw->sxmw", f, torch.tensor(joined))
        to_go = torch.einsum("syx,sxmw->symw", torch.tensor(values), closed)
        step = torch.einsum("myz,symw->szmw", f, to_go)
        weights = torch.zeros(step.shape, dtype=torch.float64, requires_grad=True)
        (pulled,) = torch.autograd.grad((step * weights).sum(), f, create_graph=True)
        slopes = [(pulled[: len(group)] * torch.from_numpy(group)).sum() for group in groups]
    for group, slope in zip(groups, slopes, strict=True):
        (pushed,) = torch.autograd.grad(slope, weights, retain_graph=True)
        yield np.ascontiguousarray(pushed.numpy()[:, :, : len(group)])


def _left(matrix: Array, stack: Array) -> Array:
    return (matrix @ stack.reshape(len(stack), -1)).reshape(-1, *stack.shape[1:])


def _right(stack: Array, matrix: Array) -> Array:
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(stack.shape)


def _settled(source: Array, closed: Array) -> Array:
    """sum_k closed'^k source closed^k, by squaring. The constant's entry affects no gain."""
    for _ in range(30):
        source = source + _left(closed.T, _right(source, closed))
        source[-1, :, -1] = 0.0
        closed = closed @ closed
        if np.abs(closed[:-1, :-1]).max() < 1e-9:
            break
    return source


def pivoted_root(hessian: Array) -> Array:
    """(n, rank), by pivoted Cholesky on a unit diagonal, so that units do not set the rank."""
    scale = np.sqrt(np.diag(hessian) + 1e-300)
    factor, order, rank, _ = dpstrf(hessian / scale / scale[:, None], lower=True)
    return scale[:, None] * np.tril(factor)[np.argsort(order), :rank]
