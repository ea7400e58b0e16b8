"""The least excess cost that any explorer can leave, and the episodes that a target needs."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from task_explore.control import lqr
from task_explore.errors import UsageError
from task_explore.exploration.affine_design import AffineSystem, best_design
from task_explore.exploration.objectives import WEIGHTED_A, Aim, task_driven_weight
from task_explore.exploration.pilot import Pilot
from task_explore.model import Model, design_value
from task_explore.models.dynamics import covariance_root, predict, with_delay
from task_explore.models.rollout import FARTHEST, rollout
from task_explore.records import LARGEST_VALUE, Array, random_stream
from task_explore.task.quadratic import affine_basis, is_affine
from task_explore.task.ranges import draw_starts, start_covariance

TOLERANCE = 1e-3  # how far a certified bound may lie below the true minimum
MOST_EPISODES = 10**9
_FORECAST_TOLERANCE = 0.02
_BOUND_STEPS, _FORECAST_STEPS = 2_000, 400  # simulated to find a design, in 4 to 100 episodes


@dataclass(frozen=True, eq=False)
class Bound:
    """After n episodes the mean design value is at least `value / n`, if `certified`.

    Otherwise that is what the best design found reaches, and a better one may exist. Either
    holds for least squares with no prior knowledge, and takes the model to be the truth.
    """

    value: float
    certified: bool
    gram: Array  # (n_phi, n_phi): the mean Gram matrix of an episode of the best design

    @property
    def label(self) -> str:
        """What to call it."""
        return "certified lower bound" if self.certified else "best design found"

    def after(self, episodes: int) -> float:
        """The bound on the design value after so many episodes."""
        return self.value / episodes if episodes else math.inf


def lower_bound(model: Model) -> Bound:
    """Certified where the features and the known next states are affine; else the best found."""
    model = model.full
    weight = model.task_weight
    return _certified(model, weight, TOLERANCE) or _found(model, weight, _BOUND_STEPS)


def episodes_needed(model: Model, target_excess: float) -> int | None:
    """How many more `task_driven` episodes bring `model.predicted_excess` down to the target.

    None if no number will, or if the model cannot tell yet.
    """
    if not target_excess > 0:
        raise UsageError(f"the target excess cost is {target_excess}: give a positive number")
    if not (model.dynamics.transitions and model.stabilising):
        return None
    if model.predicted_excess <= target_excess:
        return 0
    # No number of episodes removes the model's systematic error.
    reducible = target_excess - (model.predicted_excess - model.sampling_excess)
    if reducible <= 0:
        return None
    model = model.full
    root = task_driven_weight(model)
    weight = root @ root.T
    # The certificate ignores limits, so with those it would promise too much.
    limited = model.task.limits or model.task.rate_limits
    exact = None if limited else _certified(model, weight, _FORECAST_TOLERANCE)
    parts, rates = _learning_rates(model, (exact or _found(model, weight, _FORECAST_STEPS)).gram)
    wanted = parts.sum() * reducible / model.sampling_excess
    more = bisect_left(
        range(MOST_EPISODES), True, 1, key=lambda n: np.sum(parts / (1 + n * rates)) <= wanted
    )
    return more if more < MOST_EPISODES else None


def _learning_rates(model: Model, gram: Array) -> tuple[Array, Array]:
    """Parts of the predicted excess, which n episodes of `gram` divide by 1 + n rate.

    A row of covariance C = R R' becomes R (I + n R' gram R / var)^-1 R'.
    """
    dynamics, root = model.dynamics, covariance_root(model.dynamics.covariance)
    variance = (np.diag(dynamics.noise) + dynamics.sensor_noise)[model.task.learned_rows]
    gains, axes = np.linalg.eigh(root.swapaxes(1, 2) @ gram @ root)
    directions = (root @ axes).swapaxes(1, 2)
    known = np.broadcast_to(variance[:, None], gains.shape)
    if model.task.nominal is None:
        # Certainty beyond least squares' comes from sparsity, and grows with the data as well.
        known = np.minimum(
            known, np.sum(directions @ dynamics.gram * directions, axis=2) + 1e-6 * known
        )
    parts = np.square(directions @ model.row_roots).sum(axis=2)
    return parts, np.maximum(gains, 0.0) / (known + 1e-100)


def affine_system(model: Model) -> AffineSystem:
    """An affine model over (x, 1, inputs under way, input), with inputs in budget units."""
    task = model.task
    n_x, n_u = len(task.states), len(task.inputs)
    n_s = n_x + 1 + model.delay * n_u
    # From that vector to (x, 1, u), where u is the input that acts now: the oldest one.
    acting = np.eye(n_x + 1 + n_u, n_s + n_u)
    acting[n_x + 1 :] *= task.input_scale[:, None]
    acting[n_x + 1 :, n_x] = task.trim_input
    transition = with_delay(
        lqr.transition(task, model.matrix) @ acting[:, : n_x + 1 + n_u], model.delay
    )
    return AffineSystem(
        transition,
        affine_basis(task)[: len(task.features), lqr.extended_order(task)] @ acting,
        np.pad(model.dynamics.noise, (0, n_s - n_x)),
        np.concatenate([task.start_state, np.eye(n_s - n_x)[0]]),
        task.horizon,
        task.budget,
        np.pad(start_covariance(task), (0, n_s - n_x)),
    )


def _certified(model: Model, weight: Array, tolerance: float) -> Bound | None:
    if not is_affine(model.task):
        return None
    with np.errstate(all="ignore"):
        design = best_design(affine_system(model), weight / 2, tolerance)
    return design and Bound(design.lower, True, design.gram)


class _FixedAim:
    def __init__(self, aim: Aim) -> None:
        self._aim = aim

    def aim(self, model: Model, rng: np.random.Generator) -> Aim:
        return self._aim


def _found(model: Model, weight: Array, steps: int) -> Bound:
    """The planner's design over simulated episodes of the model, inside the task's limits."""
    task, dynamics = model.task, model.dynamics
    count = min(max(steps // task.horizon, 4), 100)
    pilot = Pilot(task, _FixedAim(Aim(WEIGHTED_A, covariance_root(weight))))
    # What was collected already counts as one episode: it only keeps the first plans sensible.
    usual = dynamics.gram * task.horizon / max(dynamics.transitions, task.horizon)
    total = np.zeros_like(usual)
    seasoned = max(dynamics.transitions, 10 * task.horizon)  # past the pilot's gentle start
    for index in range(count):
        so_far = replace(dynamics, gram=usual + total, transitions=seasoned)
        pilot.begin(replace(model, dynamics=so_far, episodes=index + 1))
        total += _simulated_gram(model, pilot, random_stream(0, "bound", index))
    designs = [total / count, usual] if model.episodes else [total / count]
    best = min(designs, key=lambda gram: design_value(weight, gram))
    return Bound(design_value(weight, best), False, best)


def _simulated_gram(model: Model, pilot: Pilot, rng: np.random.Generator) -> Array:
    task = model.task

    def law(x: Array, step: int, sent: list[Array]) -> Array:
        return sent[-1] if FARTHEST in x else pilot.act(x[: len(task.measured)])

    advance = partial(predict, task, model.dynamics)
    noise = rng.standard_normal((task.horizon, len(task.states)))
    noise = noise @ covariance_root(model.dynamics.noise).T
    path = rollout(task, advance, draw_starts(task, rng, 1)[0], law, delay=model.delay, noise=noise)
    features = task.phi(path.states[:-1], path.acting)[(path.states[:-1] != FARTHEST).all(axis=1)]
    features = features[(np.abs(features) < LARGEST_VALUE).all(axis=1)]
    return features.T @ features
