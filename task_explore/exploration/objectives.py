"""What a planner can pursue, as functions of the Gram matrix G at the episode's end."""

from typing import NamedTuple

import numpy as np

from task_explore.model import Model, design_value, planning_gram, weighted_sum
from task_explore.models.dynamics import covariance_root
from task_explore.records import Array
from task_explore.task.kernels import compiled
from task_explore.task.task import Task

WEIGHTED_A = 0  # tr(M G^-1), with `weight` a root of M
D_OPTIMAL = 1  # -log det G
LINEAR = 2  # tr(W G): the step cost phi' W phi, with `weight` as W
TASK_COST = 3  # the task's own cost

_TESTING_SHARE = 0.1
_CURIOSITY = 0.2


class Aim(NamedTuple):
    """What an explorer wants of the next episode."""

    kind: int
    weight: Array | None = None  # (n_phi, n_phi)
    matrix: Array | None = None  # the A to plan on; the model's by default
    samples: int = 0  # if given, each step takes the best of so many sampled plans, and no gradient


def random_inputs(task: Task, rng: np.random.Generator) -> Array:
    """Gaussian inputs that use the whole budget, in budget units."""
    inputs = rng.standard_normal((task.horizon, len(task.inputs)))
    return inputs * np.sqrt(task.budget / np.sum(inputs**2))


def pink_multisine(task: Task, rng: np.random.Generator) -> Array:
    """Like `random_inputs`, but with the same power in each octave, and random phases.

    White noise hardly moves a slow system, and so shows nothing of its non-linearities.
    """
    cycles = np.arange(task.horizon // 2 + 1)[:, None]
    sizes = (cycles >= min(2, task.horizon // 4)) / np.sqrt(cycles + 1)
    phases = rng.uniform(0, 2 * np.pi, (len(cycles), len(task.inputs)))
    inputs = np.fft.irfft(sizes * np.exp(1j * phases), task.horizon, axis=0)
    return inputs * np.sqrt(task.budget / np.sum(inputs**2))


def task_driven_weight(model: Model) -> Array:
    """An M for which tr(M G^-1) falls as the model's predicted excess cost does.

    A row of covariance C learns C phi phi' C / var from a step, where least squares would learn
    var G^-1 phi phi' G^-1. Weighing the Hessian by G C / var turns one into the other, so the
    planner follows any posterior: known entries, nominal dynamics, or entries believed zero.
    """
    dynamics, gram = model.dynamics, planning_gram(model.task, model.dynamics.gram)
    variance = (np.diag(dynamics.noise) + dynamics.sensor_noise)[model.task.learned_rows] + 1e-300
    scale = np.sqrt(np.diag(gram))
    relative = dynamics.covariance / variance[:, None, None] * np.outer(scale, scale)
    added = np.diag(gram - dynamics.gram) / scale**2
    with np.errstate(all="ignore"):
        try:
            damped = np.linalg.solve(np.eye(len(gram)) + relative * added, relative)
        except np.linalg.LinAlgError:
            damped = relative
        rows = (gram / scale) @ damped @ (model.row_roots / scale[:, None])
        believed = weighted_sum(model.noise_correlation, rows * np.sqrt(variance)[:, None, None])

    # Plain least squares keeps testing what the posterior believes. The last part covers what a
    # wrong early Hessian leaves out, and fades.
    curiosity = _CURIOSITY * model.task.horizon / (model.task.horizon + dynamics.transitions)
    weight = 2 * curiosity * gram / len(gram)
    for share, part in ((1.0, believed), (_TESTING_SHARE, model.task_weight)):
        if np.isfinite(part).all() and (value := design_value(part, gram)) > 0:
            weight = weight + share * part / value
    return covariance_root(weight)


def smallest_eigenvalue_weight(model: Model) -> Array:
    """A root of an M that weighs the least excited directions far above the rest."""
    values, vectors = np.linalg.eigh(planning_gram(model.task, model.dynamics.gram))
    values = np.maximum(values, 1e-15 * values[-1])
    return vectors * (values[0] / values)


@compiled
def criterion(kind: int, gram: Array, weight: Array, slope: Array) -> float:
    """The objective at `gram`, which is overwritten. Its gradient there goes to `slope`."""
    n = len(gram)
    if kind == LINEAR:
        total = 0.0
        for i in range(n):
            for j in range(n):
                slope[i, j] = weight[i, j]
                total += weight[i, j] * gram[i, j]
        return total

    # G = L L', with L written over G, and L^-T in `inverse`.
    inverse = np.zeros((n, n))
    log_determinant = 0.0
    for i in range(n):
        floor = 1e-14 * gram[i, i]
        for j in range(i + 1):
            rest = gram[i, j]
            for k in range(j):
                rest -= gram[i, k] * gram[j, k]
            gram[i, j] = rest * inverse[j, j] if j < i else np.sqrt(max(rest, floor))
        inverse[i, i] = 1 / gram[i, i]
        for j in range(i):
            rest = 0.0
            for k in range(j, i):
                rest -= gram[i, k] * inverse[j, k]
            inverse[j, i] = rest * inverse[i, i]
    total, root = 0.0, inverse
    if kind == D_OPTIMAL:
        for i in range(n):
            log_determinant += 2 * np.log(gram[i, i])
        total = -log_determinant
    else:
        np.dot(inverse.T, weight, gram)
        for i in range(n):
            for j in range(n):
                total += gram[i, j] ** 2
        root = np.dot(inverse, gram)
    np.dot(root, root.T, slope)
    for i in range(n):
        for j in range(n):
            slope[i, j] = -slope[i, j]
    return total
