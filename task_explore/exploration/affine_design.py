"""The best design for affine dynamics, with a proof that nothing within the budget is better.

Over all feedback policies, min tr(M G^-1) is a semidefinite programme in the second moments of
(x, 1, u). Frank-Wolfe solves it here. With one multiplier on the energy, the linear step
max tr(W G) is a Riccati recursion, and any multiplier for which that stays finite gives a
ceiling s(W) on it. With M = R R', Cauchy-Schwarz then gives for every matrix B

    tr(M G^-1) >= tr(B' R)^2 / tr(B B' G) >= tr(B' R)^2 / s(B B').

So the bound holds wherever the iteration stops. Inputs are in the budget's units.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from task_explore.records import Array

MAX_ROUNDS = 400
LARGEST_CONDITION = 1e12  # of a Gram matrix with unit diagonal: beyond it, rounding decides


class AffineSystem(NamedTuple):
    """s_next = transition (s, u) + w, where the state s includes a constant 1."""

    transition: Array  # (n_s, n_s + n_u)
    features: Array  # (n_phi, n_s + n_u): phi = features (s, u)
    noise: Array  # (n_s, n_s)
    start: Array  # (n_s,)
    horizon: int
    budget: float  # on the expected sum of |u|^2
    spread: Array | float = 0.0  # (n_s, n_s): the covariance of the start


class AffineDesign(NamedTuple):
    """The minimum of tr(M G^-1) lies between `lower` and `reached`."""

    lower: float
    reached: float
    gram: Array  # the mean Gram matrix of the policy that gives `reached`


def random_gram(system: AffineSystem) -> Array:
    """The mean Gram matrix of independent inputs that spend the budget evenly."""
    n_s, size = system.transition.shape
    gains = np.zeros((system.horizon, size - n_s, size))
    dither = np.full(gains.shape[:2], system.budget / (system.horizon * (size - n_s)))
    start = np.outer(system.start, system.start) + system.spread
    moments = _moments(system.transition, system.noise, start, gains, dither)
    return system.features @ moments @ system.features.T


def best_design(system: AffineSystem, weight: Array, tolerance: float) -> AffineDesign | None:
    """Bracket the minimum to a relative `tolerance`; None if floating point cannot."""
    first = random_gram(system)
    size = np.sqrt(np.diag(first))
    if not (np.isfinite(first).all() and size.min() > 0):
        return None
    if np.linalg.cond(first / np.outer(size, size)) > LARGEST_CONDITION:
        return None
    # In coordinates where random inputs give G = I, the features' units play no part.
    colour = np.linalg.cholesky(first)
    whiten = solve_triangular(colour, np.eye(len(first)), lower=True)
    system = system._replace(features=whiten @ system.features)
    values, vectors = np.linalg.eigh(whiten @ weight @ whiten.T)
    if values[-1] <= 0:
        return AffineDesign(0.0, 0.0, first)
    matters = values > 1e-14 * values[-1]
    root = vectors[:, matters] * np.sqrt(values[matters] / values.sum())

    atoms, shares = np.eye(len(first))[None], np.ones(1)
    lower, best, price = 0.0, root, 1 / system.budget
    for _ in range(MAX_ROUNDS):
        gram = np.tensordot(shares, atoms, 1)
        probe = np.linalg.solve(gram, root)
        reached = float(np.vdot(probe, root))
        gap = 1 - lower / reached
        if gap <= tolerance:
            break
        # Leaning towards the best certificate so far stops the iteration from zigzagging.
        probe = (best + probe / reached) / 2
        atom, ceiling, price = _linear_step(system, probe @ probe.T, price, gap)
        if 1 / ceiling > lower:
            lower, best = 1 / ceiling, probe
        atoms, shares = _reweigh(np.concatenate([atoms, [atom]]), np.append(shares, 0.0), root)
    return AffineDesign(lower * values.sum(), reached * values.sum(), colour @ gram @ colour.T)


def _reweigh(atoms: Array, shares: Array, root: Array) -> tuple[Array, Array]:
    """One damped Newton step on the shares of the policies found so far."""
    factor = np.linalg.cholesky(np.tensordot(shares, atoms, 1))
    unfactor = np.linalg.inv(factor)
    half = unfactor @ root
    value = np.vdot(half, half)
    # To second order in G' - G the objective is |L^-1 G' G^-1 R - 1.5 L^-1 R|^2 + constant.
    columns = (unfactor @ atoms @ (unfactor.T @ half) - 1.5 * half).reshape(len(atoms), -1)
    # The point of a convex hull that is nearest 0, by non-negative least squares.
    matrix = np.vstack([columns.T / np.sqrt(value), np.ones(len(atoms))])
    target = np.append(np.zeros(columns.shape[1]), 1.0)
    newton = nnls(matrix, target, maxiter=30 * len(atoms))[0]
    newton /= newton.sum()
    for length in 0.5 ** np.arange(20):
        trial = shares + length * (newton - shares)
        trial[0] = max(trial[0], 1e-6)  # a trace of random input keeps G invertible
        trial /= trial.sum()
        if np.vdot(root, np.linalg.solve(np.tensordot(trial, atoms, 1), root)) < value:
            return atoms[trial > 0], trial[trial > 0]
    return atoms, shares


def _linear_step(
    system: AffineSystem, weight: Array, price: float, gap: float
) -> tuple[Array, float, float]:
    """The Gram matrix with the most tr(W G), a ceiling on that, and the price of energy."""
    transition, noise, n_s = system.transition, system.noise, len(system.start)
    reward = system.features.T @ weight @ system.features
    start = np.outer(system.start, system.start) + system.spread
    quiet = np.zeros((system.horizon, len(reward) - n_s))

    # The lowest price at which the best policy keeps to the budget: bracket it, then bisect.
    low, high, stride = 0.0, np.inf, 1 + gap
    for _ in range(200):
        total, gains, curvature = _riccati(transition, noise, start, reward, price, system.horizon)
        left = -1.0
        if total < np.inf:
            moments = _moments(transition, noise, start, gains, quiet)
            left = system.budget - moments.diagonal()[n_s:].sum()
        if left >= 0:
            high, kept = price, (total, gains, curvature, moments, left)
        else:
            low = price
        if high <= low * (1 + 0.05 * gap):
            break
        stride *= min(stride, 2.0)
        price = low * stride if high == np.inf else high / stride if low == 0 else (low + high) / 2
    total, gains, curvature, moments, left = kept

    # The energy that is left goes into a random kick, at the input where that is nearest to
    # paying its price. The feedback then carries the kick through the episode.
    kick = quiet.copy()
    kick.flat[curvature.argmin()] = 1.0
    response = _moments(transition, 0 * noise, 0 * start, gains, kick)
    moments = moments + left / response.diagonal()[n_s:].sum() * response
    return system.features @ moments @ system.features.T, total + high * system.budget, high


@njit(cache=True)
def _riccati(
    transition: Array, noise: Array, start: Array, reward: Array, price: float, horizon: int
) -> tuple[float, Array, Array]:
    """The most that a policy earns of z' reward z - price |u|^2, with z = (s, u); inf if no most.

    Inputs are eliminated one at a time, so each gain acts on s and on the inputs before it.
    """
    n_s, size = transition.shape
    gains = np.zeros((horizon, size - n_s, size))
    curvature = np.zeros((horizon, size - n_s))
    value, total = np.zeros((n_s, n_s)), 0.0
    for h in range(horizon - 1, -1, -1):
        form = np.dot(transition.T, np.dot(value, transition))
        for i in range(size):
            for j in range(size):
                form[i, j] += reward[i, j]
        for k in range(size - 1, n_s - 1, -1):
            curvature[h, k - n_s] = price - form[k, k]
            if not curvature[h, k - n_s] > 0:
                return np.inf, gains, curvature
            for i in range(k):
                gain = gains[h, k - n_s, i] = form[k, i] / curvature[h, k - n_s]
                for j in range(k):
                    form[i, j] += gain * form[k, j]
        for i in range(n_s):
            for j in range(n_s):
                value[i, j] = (form[i, j] + form[j, i]) / 2
                total += value[i, j] * (noise[i, j] if h else start[i, j])
    return total, gains, curvature


@njit(cache=True)
def _moments(transition: Array, noise: Array, start: Array, gains: Array, dither: Array) -> Array:
    """The sum of E z z' over an episode under `gains`, with noise of variance `dither` on u."""
    n_s, size = transition.shape
    total, moment = np.zeros((size, size)), np.zeros((size, size))
    for h in range(len(gains)):
        state = np.dot(np.dot(transition, moment), transition.T)
        for i in range(n_s):
            for j in range(n_s):
                moment[i, j] = state[i, j] + (noise[i, j] if h else start[i, j])
        for k in range(n_s, size):
            for i in range(k + 1):
                entry = dither[h, k - n_s] if i == k else 0.0
                for j in range(k):
                    entry += gains[h, k - n_s, j] * moment[i, j]
                moment[k, i] = moment[i, k] = entry
        for i in range(size):
            for j in range(size):
                total[i, j] += moment[i, j]
    return total
