"""What is known before the data: typical sizes, nominal dynamics, known entries, earlier models."""

from typing import NamedTuple

import numpy as np

from task_explore.estimation.data import Mask
from task_explore.estimation.linear import column_norms, or_else
from task_explore.estimation.posterior import misfit
from task_explore.models.dynamics import Dynamics, covariance_root
from task_explore.records import LARGEST_VALUE, Array
from task_explore.task.task import Task

# A belief that the data contradict has its variance multiplied by the likeliest of these,
WIDENINGS = 4.0 ** np.arange(21)
# provided that this raises the log likelihood by so much.
CONTRADICTION = 6.0


class Sizes(NamedTuple):
    """Root mean squares."""

    features: Array  # (n_phi,)
    states: Array  # (n_x,)
    changes: Array  # (n_x,): of each state in one step


class Belief(NamedTuple):
    """Independent Gaussian rows: `a = mean + root @ z` for a standard normal `z`."""

    mean: Array  # (n_learned, n_phi)
    root: Array  # (n_learned, n_phi, n_phi)
    inverse_root: Array  # (n_learned, n_phi, n_phi); zero in rows with no belief


def _has_nominal(task: Task) -> Mask:
    stated = task.nominal.dynamics if task.nominal else {}
    return np.array([[name in stated] for name in task.learned_states])


def centre(task: Task) -> Array:
    """A before any data: known entries, else nominal ones, else every state stays as it is."""
    nominal = np.where(_has_nominal(task), np.nan_to_num(task.nominal_matrix), task.identity)
    return np.where(np.isnan(task.known_matrix), nominal, task.known_matrix)


def expected_sizes(task: Task) -> Sizes:
    """Sizes over the task's limits and budget. A state with no limits gets its start +- 1."""
    rng = np.random.default_rng(0)
    reach = task.input_scale * np.sqrt(3 * task.power / len(task.inputs))
    inputs = task.trim_input + reach * rng.uniform(-1, 1, (256, len(task.inputs)))
    nearby = task.start_state + np.array([[-1.0], [1.0]])
    low, high = np.where(np.isfinite(task.state_bounds), task.state_bounds, nearby)
    states = low + (high - low) * rng.random((256, len(task.states)))
    features = task.phi(states, np.clip(inputs, *task.input_bounds))
    features = np.where(np.abs(features) < LARGEST_VALUE, features, 0.0)
    sizes = or_else(column_norms(states) / 16)
    changes = np.zeros(len(sizes))
    changes[task.learned_rows] = column_norms(features @ (centre(task) - task.identity).T) / 16
    return Sizes(or_else(column_norms(features) / 16), sizes, or_else(changes, 0.1 * sizes))


def nominal_belief(task: Task, uncertainty: float, sizes: Sizes) -> Belief:
    """Each term of the nominal change `A - identity` is right to within `uncertainty`.

    A term that is left out may add as much of the state's typical change.
    """
    mean = centre(task)
    absent = sizes.changes[task.learned_rows, None] / sizes.features
    terms = np.abs(mean - task.identity)
    deviation = max(uncertainty, 1e-9) * np.where(terms > 1e-12 * absent, terms, absent)
    stated = _has_nominal(task) & np.isnan(task.known_matrix)
    diagonal = np.eye(mean.shape[1]) * stated[..., None]
    return Belief(mean, diagonal * deviation[..., None], diagonal / deviation[..., None])


def model_belief(task: Task, model: Dynamics) -> Belief:
    """An earlier model, counted as the data behind it.

    Its own sparsity prior is not evidence, and would otherwise be counted twice. So no
    direction is believed more firmly than least squares on its Gram matrix would have it.
    """
    norms = or_else(np.sqrt(model.gram.diagonal()))
    values, vectors = np.linalg.eigh(model.gram / np.outer(norms, norms))
    seen = values > 1e-11
    directions = vectors[:, seen] / np.sqrt(values[seen]) / norms[:, None]
    whiten = (vectors[:, seen] * np.sqrt(values[seen])).T * norms
    noise = model.noise.diagonal()[task.learned_rows, None, None] * np.eye(len(whiten))
    values, vectors = np.linalg.eigh(noise - whiten @ model.covariance @ whiten.T)
    lacking = directions @ vectors * np.sqrt(np.maximum(values, 0.0))[:, None]
    covariance = model.covariance + lacking @ lacking.swapaxes(1, 2)
    # The least that rounding leaves uncertain, which keeps the root invertible.
    variance = np.einsum("ijj->ij", covariance)
    variance += or_else(1e-13 * variance + (1e-12 * model.matrix) ** 2, 1e-40)
    root = covariance_root(covariance)
    return Belief(model.matrix, root, np.linalg.inv(root).astype(np.float64))


def with_belief(table: Array, belief: Belief) -> Array:
    """Square-root information extended by the belief, widened by empirical Bayes if refuted."""
    left, strength, _ = np.linalg.svd(table[..., :-1] @ belief.root, full_matrices=False)
    scores = np.einsum("imk,im->ik", left, misfit(table, belief.mean))
    variance = 1 + WIDENINGS[:, None, None] * strength**2
    likelihood = -0.5 * (scores**2 / variance + np.log(variance)).sum(axis=2)
    likelihood[0] += CONTRADICTION
    design = belief.inverse_root / np.sqrt(WIDENINGS[likelihood.argmax(axis=0), None, None])
    equations = np.concatenate([design, design @ belief.mean[..., None]], axis=2)
    return np.concatenate([table, equations], axis=1)
