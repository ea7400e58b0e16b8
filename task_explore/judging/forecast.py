"""What a policy will cost on the plants that fit the data, by a residual bootstrap.

A plant is the model plus a draw of its error model, driven by stretches of held-out innovations.
Each is compared with the model itself on the same stretches, so few rollouts are needed.
"""

from typing import NamedTuple

import numpy as np

from task_explore.control.policy import Policy
from task_explore.estimation.error_model import DRIFT, ErrorModel, Recent
from task_explore.estimation.linear import or_else
from task_explore.models.dynamics import next_state
from task_explore.models.rollout import FARTHEST, Trajectory, antithetic_noise, rollout, step_costs
from task_explore.records import LARGEST_VALUE, Array

PAIRS = 12  # of opposite plants
SHARED = 8  # noise sequences, on which the plants are compared
EPISODES = 128  # on which an error model is compared with the model
LONG = 4  # horizons, in which a policy that fails must show it
_BLOCKS = 12  # of the innovations, whose scatter is the doubt in their size


class Forecast(NamedTuple):
    """Changes of the mean episode cost, as shares of the model's own."""

    bias: float  # on the likeliest plant
    changes: Array  # (2 PAIRS,): on each plausible one
    diverging: float  # the share of them that the policy fails to hold in the long run
    path: Trajectory  # some episodes on the model itself


@np.errstate(all="ignore")
def forecast(law: Policy, errors: ErrorModel, rng: np.random.Generator) -> Forecast:
    """For `law` as its task serves it."""
    task, weights = law.task, errors.draw(rng, PAIRS)
    count = EPISODES if errors.findings else SHARED
    plants = np.r_[
        np.full(count, -1), np.zeros(count, int), np.arange(1, len(weights)).repeat(SHARED)
    ]
    sequences = np.r_[:count, :count, np.tile(np.arange(SHARED), 2 * PAIRS)]
    endless = task.serve == "stationary"
    path, costs = _episodes(law, errors, weights, plants, sequences, task.horizon, endless, rng)
    own, likeliest, drawn = np.split(costs.sum(axis=0), [count, 2 * count])
    bias = (likeliest.mean() - own.mean()) / or_else(abs(own.mean()))
    shared = likeliest[:SHARED].mean()
    spread = (drawn.reshape(-1, SHARED).mean(axis=1) - shared) / or_else(abs(shared))
    changes = bias + spread * abs(likeliest.mean()) / or_else(abs(own.mean()))
    diverging = 0.0
    if errors.findings:  # on the model alone, the policy's validation has seen to that
        each = np.arange(len(weights))
        costs = _episodes(law, errors, weights, each, each, LONG * task.horizon, True, rng)[1]
        diverging = float(diverges(costs).mean())
    shown = Trajectory(*(part[:, :SHARED] for part in path))
    return Forecast(float(bias), changes, diverging, shown)


def diverges(costs: Array) -> Array:
    """For step costs (steps, episodes): whether the last quarter's dwarf the first quarter's."""
    quarter, lowest = max(len(costs) // LONG, 1), costs.min()
    early, late = costs[:quarter].max(axis=0) - lowest, costs[-quarter:].mean(axis=0) - lowest
    return np.asarray((late > 10 * early) | (costs[-1] >= LARGEST_VALUE))


def _episodes(
    law: Policy,
    errors: ErrorModel,
    weights: Array,
    plants: Array,
    sequences: Array,
    steps: int,
    endless: bool,
    rng: np.random.Generator,
) -> tuple[Trajectory, Array]:
    """An episode on each of `plants` (-1: the model), and the step costs as measured."""
    task, dynamics, terms = law.task, law.dynamics, errors.terms
    noise, sensed = _noise(law, errors, plants, sequences, steps, rng)
    start = np.tile(task.start_state, (len(plants), 1))
    weights = weights[plants] * (plants >= 0)[:, None, None]
    states, misses = [start] * terms.lags, [0 * start] * DRIFT
    inputs: list[list[Array]] = []

    def act(x: Array, step: int, sent: list[Array]) -> Array:
        inputs[:] = [sent]  # the rollout's own list, which gains this step's input
        recent = sent[-1 - dynamics.delay :]
        return law(x, None if endless else step, time=step * task.dt, history=recent)

    def advance(x: Array, u: Array) -> Array:
        values = task.phi(x, u)
        states.append(x)
        if errors.chosen:
            sent = inputs[0][: -2 - terms.lags - dynamics.delay : -1]
            past, missed = states[: -2 - terms.lags : -1], np.array(misses[: -1 - DRIFT : -1])
            recent = Recent(
                np.array(past), np.array(sent), missed[: terms.lags], missed.sum(axis=0)
            )
            values = np.hstack([values, terms(recent)[:, errors.chosen]])
        misses.append(np.einsum("nij,nj->ni", weights, values) + noise[len(misses) - DRIFT])
        return next_state(task, dynamics.matrix, x, u) + misses[-1]

    at_rest = [task.trim_input] * terms.lags
    path = rollout(
        task, advance, start, act, steps, delay=dynamics.delay, history=at_rest, sensor_noise=sensed
    )
    costs = step_costs(task, path._replace(states=path.states + sensed))
    lost = np.logical_or.accumulate((path.states[:-1] == FARTHEST).any(axis=2))
    return path, np.where(lost | ~(np.abs(costs) < LARGEST_VALUE), LARGEST_VALUE, costs)


def _noise(
    law: Policy,
    errors: ErrorModel,
    plants: Array,
    sequences: Array,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Process and sensor noise, (steps or one more, episodes, n_x), in antithetic pairs.

    The model gets the innovations at the size that it believes. A plant gets them as they were
    measured, sensor noise and all, in a size drawn by a Bayesian bootstrap over their blocks.
    """
    dynamics, innovations, pairs = law.dynamics, errors.innovations, sequences.max() // 2 + 1
    first = rng.permutation(np.linspace(0, len(innovations), pairs, endpoint=False).astype(int))
    places = first[sequences // 2] + np.arange(steps)[:, None]
    noise = innovations.take(places, axis=0, mode="wrap") * (-1.0) ** sequences[:, None]
    blocks = np.array_split(innovations**2, min(_BLOCKS, len(innovations)))
    squares = np.array([block.mean(axis=0) for block in blocks])
    measured = or_else(squares.mean(axis=0), np.inf)
    sizes = rng.dirichlet(np.ones(len(blocks)), plants.max() + 1) @ squares / measured
    sizes = np.where(plants[:, None] > 0, sizes[plants], 1.0)
    believed = (plants < 0) | (dynamics.sensor_noise.any() and not errors.findings)
    sizes[believed] *= dynamics.noise.diagonal() / measured
    sensed = antithetic_noise(np.diag(dynamics.sensor_noise), rng, steps + 1, pairs)
    return noise * np.sqrt(sizes), sensed[:, sequences] * believed[:, None]
