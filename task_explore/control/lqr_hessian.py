"""The model-task Hessian of LQR, in the notation of `lqr.py`.

Hs = 2 sum_h tr(dK_h' S_h dK_h X_h), where dK_h is the derivative of a gain in A, S_h the
curvature of the cost to go in u, and X_h the closed loop's second moment. PyTorch differentiates
one Riccati step, for many steps at once; the chain rule then carries dP backwards.

A stationary policy is charged its own cost to go at the episode's end: that is the cost for which
it is optimal.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from task_explore.control import lqr
from task_explore.models.dynamics import covariance_root
from task_explore.records import Array
from task_explore.task.quadratic import affine_basis, quadratic_cost
from task_explore.task.task import Task

# Blocks of steps and of entries of A that stay in the processor's cache.
_VALUES_AT_ONCE, _MOVES_AT_ONCE = 250_000, 64


class _Loop(NamedTuple):
    """The served policy, step by step. Under a stationary one, the last step repeats for ever."""

    joined: Array  # (steps, n_z, n_y): Z
    next_values: Array  # (steps, n_y, n_y): P
    moments: Array  # (counted, n_y, n_y): X, for the leading steps that lie in the episode
    discount: float = 1.0


def lqr_hessian_root(task: Task, matrix: Array, noise: Array) -> Array:
    """(n_learned * n_phi, rank): Hs is this times its transpose, for the policy that is served."""
    dynamics = lqr.transition(task, matrix)
    endless = task.serve == "stationary"
    joined, values, moments, discount = (_endless if endless else _episodic)(task, dynamics, noise)
    if not (np.abs(moments).max() < 1e100 and np.abs(values).max() < 1e100):
        return np.zeros((matrix.size, 0))
    dynamics, moves = np.sqrt(discount) * dynamics, np.sqrt(discount) * _moves(task)
    n_x, n_y, n_u = len(task.states), len(dynamics), len(task.inputs)
    closed, steering = dynamics @ joined, dynamics[:, n_y:]
    curvatures = quadratic_cost(task).weights[n_x:, n_x:] + steering.T @ values @ steering
    # dK' S dK = T' S^-1 T for the input rows T of the step's derivative.
    left = np.linalg.pinv(covariance_root(curvatures[: len(moments)]))
    right = covariance_root(moments)

    # The moves lie on the middle axis, so that a product on either side is one matrix product.
    groups = np.array_split(moves, -(-len(moves) // _MOVES_AT_ONCE))
    value_changes = [np.zeros((n_y, len(group), n_y)) for group in groups]
    block = max(1, _VALUES_AT_ONCE // groups[0].size)
    hessian = np.zeros((matrix.size, matrix.size))
    for end in range(len(values), 0, -block):
        steps, weighted = slice(max(end - block, 0), end), []
        derivatives = _step_derivatives(dynamics, groups, values[steps], joined[steps])
        for changes, value_change in zip(derivatives, value_changes, strict=True):
            for step, change in zip(range(end - 1, -1, -1), changes[::-1], strict=False):
                if endless and step == len(values) - 1:
                    value_change[:] = _settled(_left(joined[step].T, change), closed[step])
                change += _left(dynamics.T, _right(value_change, closed[step]))
                value_change[:] = _left(joined[step].T, change)
            count, width = len(left[steps]), changes.shape[2]
            rows = left[steps] @ changes[:count, n_y:].reshape(count, n_u, width * n_y)
            rows = rows.reshape(count, n_u * width, n_y) @ right[steps]
            weighted.append(rows.reshape(-1, width, n_y).swapaxes(0, 1))
        flat = np.concatenate(weighted).reshape(matrix.size, -1)
        hessian += flat @ flat.T
    return _root(2 * hessian) if np.isfinite(hessian).all() else hessian[:, :0]


def _moves(task: Task) -> Array:
    """(n_learned * n_phi, n_y, n_z): how F moves with each entry of A."""
    n_learned, n_phi = task.identity.shape
    features = affine_basis(task)[:n_phi, lqr.extended_order(task)]
    moves = np.zeros((n_learned, n_phi, len(task.states) + 1, features.shape[1]))
    moves[np.arange(n_learned), :, task.learned_rows] = features
    return moves.reshape(-1, *moves.shape[2:])


def _episodic(task: Task, dynamics: Array, noise: Array) -> _Loop:
    gains, values = lqr.finite_horizon(dynamics, lqr.step_costs(task))
    joined = lqr.closing(gains)
    return _Loop(joined, values, lqr.second_moments(task, dynamics @ joined, noise))


def _endless(task: Task, dynamics: Array, noise: Array) -> _Loop:
    held = lqr.stationary(task, dynamics)
    if not quadratic_cost(task).moves:
        joined = lqr.closing(held.gain[None])
        moments = lqr.second_moments(task, np.repeat(dynamics @ joined, task.horizon, 0), noise)
        return _Loop(joined, held.value[None], moments.sum(axis=0, keepdims=True), held.discount)
    # The reference moves for as far past the episode as the policy looks ahead, then holds.
    steps = task.horizon + len(held.preview)
    held = lqr.stationary(task, dynamics, steps * task.dt)
    costs = lqr.step_costs(task, steps=steps)
    gains, values = lqr.finite_horizon(np.sqrt(held.discount) * dynamics, costs, held.value)
    joined = lqr.closing(np.vstack([gains, [held.gain]]))
    moments = lqr.second_moments(task, dynamics @ joined[: task.horizon], noise)
    return _Loop(joined, np.vstack([values, [held.value]]), moments, held.discount)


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


def _root(hessian: Array) -> Array:
    """(n, rank), by pivoted Cholesky on a unit diagonal, so that units do not set the rank."""
    scale = np.sqrt(np.diag(hessian) + 1e-300)
    factor, order, rank, _ = dpstrf(hessian / scale / scale[:, None], lower=True)
    return scale[:, None] * np.tril(factor)[np.argsort(order), :rank]
