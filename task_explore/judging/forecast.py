"""What a policy will cost on the plants that fit the data, by a residual bootstrap.

A plant is the model plus a draw of its error model, driven by stretches of held-out innovations.
Each is compared with the model itself on the same stretches, so few rollouts are needed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from task_explore.control.costs import affordable
from task_explore.control.policy import Policy
from task_explore.estimation.error_model import DRIFT, ErrorModel, Recent
from task_explore.estimation.linear import or_else
from task_explore.models.memory import lagged
from task_explore.models.rollout import (
    FARTHEST,
    Law,
    Trajectory,
    antithetic_noise,
    rollout,
    step_costs,
)
from task_explore.records import LARGEST_VALUE, Array
from task_explore.task.ranges import draw_starts, typical_goals

LONG = 4  # horizons, in which a policy that fails must show it
# Among the plants: the model; the model under the measured noise; the likeliest. Drawn ones follow.
MODEL, NOISY, LIKELIEST = -2, -1, 0
_BLOCKS = 12  # of the innovations, whose scatter is the doubt in their size


class _Effort(NamedTuple):
    pairs: int  # of opposite plants
    shared: int  # starts and noise sequences, on which the plants are compared
    episodes: int  # on which the likeliest plant is compared with the model, if the two differ


_FULL, _SPARING = _Effort(12, 8, 128), _Effort(4, 4, 24)  # for a policy that is slow to run


class Measured(NamedTuple):
    """All that the data show of the model's error."""

    errors: ErrorModel
    opening: Array  # (n_x,): the deviation of an episode's first error
    glitches: Array  # (count, n_measured): the errors of readings that were left out
    steps: int  # in which those came


class Outing(NamedTuple):
    """Some episodes on the model itself."""

    path: Trajectory
    sensor_noise: Array
    goal: Array


class Forecast(NamedTuple):
    """Changes of the mean episode cost, as shares of the model's own."""

    bias: float  # on the likeliest plant
    structural: float  # the part of that which is not due to its noise
    changes: Array  # (plants,): on each plausible one
    diverging: float  # the share of them that the policy fails to hold in the long run
    outings: list[Outing]  # one for each goal that was tried


class _Lanes(NamedTuple):
    """Episodes that run abreast."""

    plants: NDArray[np.intp]
    sequences: NDArray[np.intp]  # of noise: each odd one is the opposite of the one before
    steps: int
    goal: Array


@np.errstate(all="ignore")
def forecast(law: Policy, measured: Measured, rng: np.random.Generator) -> Forecast:
    """For `law` as its task serves it."""
    task, errors, goals = law.task, measured.errors, typical_goals(law.task, 2)
    pairs, shared, count = _FULL if affordable(law, 1024) == 1024 else _SPARING
    count = count if errors.findings or task.memory or len(measured.glitches) else shared
    weights, totals, outings = errors.draw(rng, pairs), 0.0, []
    plants = np.repeat(np.arange(MODEL, len(weights)), [count] * 3 + [shared] * 2 * pairs)
    sequences = np.r_[:count, :count, :count, np.tile(range(shared), 2 * pairs)]
    for goal in goals:
        lanes = _Lanes(plants, sequences, task.horizon, goal)
        path, sensed, costs = _episodes(law, measured, weights, lanes, rng)
        totals += costs.sum(axis=0)
        shown = Trajectory(*(part[:, :shared] for part in path))
        outings.append(Outing(shown, sensed[:, :shared], goal))
    own, noisy, likeliest, drawn = np.split(np.asarray(totals), count * np.arange(1, 4))
    scale, centre = or_else(abs(own.mean())), likeliest[:shared].mean()
    bias, structural = (likeliest.mean() - np.mean([own, noisy], axis=1)) / scale
    spread = (drawn.reshape(-1, shared).mean(axis=1) - centre) / or_else(abs(centre))
    diverging = np.mean(drawn >= LARGEST_VALUE)
    # On the model alone, the policy's validation has seen to the long run.
    if (errors.findings or task.memory) and diverging < 0.5:
        each = np.arange(len(weights))
        lanes = _Lanes(each, each, LONG * task.horizon, goals[0])
        diverging = _diverges(_episodes(law, measured, weights, lanes, rng)[2]).mean()
    changes = bias + spread * abs(likeliest.mean()) / scale
    return Forecast(
        float(bias), float(structural) * bool(errors.findings), changes, float(diverging), outings
    )


def served(law: Policy, goal: Array, steps: int) -> Law:
    """`law` for a rollout of so many steps."""
    endless = law.task.serve == "stationary" or steps > law.task.horizon

    def act(x: Array, step: int, sent: list[Array]) -> Array:
        recent, time = sent[-1 - law.dynamics.delay :], step * law.task.dt
        return law(x, None if endless else step, goal, time=time, history=recent)

    return act


def _diverges(costs: Array) -> Array:
    """For step costs (steps, episodes): whether the last horizon's dwarf the first one's."""
    first, *_, last = np.split(costs - costs.min(), LONG)
    early = np.maximum(first.max(axis=0), np.median(first.max(axis=0)))
    return np.asarray((last.mean(axis=0) > 10 * early) | (costs[-1] >= LARGEST_VALUE))


def _episodes(
    law: Policy,
    measured: Measured,
    weights: Array,
    lanes: _Lanes,
    rng: np.random.Generator,
) -> tuple[Trajectory, Array, Array]:
    """The episodes, their sensor noise, and their step costs as measured, but for glitches."""
    task, delay, errors = law.task, law.dynamics.delay, measured.errors
    (noise, sensed), lags = _noise(law, measured, lanes, rng), errors.terms.lags
    start = draw_starts(task, rng, lanes.sequences.max() + 1)[lanes.sequences]
    weights = np.concatenate([weights, [0 * weights[0], errors.noise_weights]])[lanes.plants]
    states, misses = [start] * lags, [0 * start] * DRIFT
    model = task.basis_matrix(law.dynamics.matrix).T
    inputs: list[list[Array]] = []

    def act(x: Array, step: int, sent: list[Array]) -> Array:
        inputs[:] = [sent]  # the rollout's own list, which gains this step's input
        return served(law, lanes.goal, lanes.steps)(x, step, sent)

    def advance(x: Array, u: Array) -> Array:
        basis = task.basis(x, u)
        values = basis[:, : len(task.features)]
        states.append(x)
        if errors.chosen:
            past, missed = np.array(states[: -2 - lags : -1]), np.array(misses[: -1 - DRIFT : -1])
            sent = np.array(inputs[0][: -2 - lags - delay : -1])
            terms = errors.terms(Recent(past, sent, missed[:lags], missed.sum(axis=0)))
            values = np.hstack([values, terms[:, errors.chosen]])
        misses.append(np.einsum("nij,nj->ni", weights, values) + noise[len(misses) - DRIFT])
        return basis @ model + misses[-1]

    at_rest, misread = [task.trim_input] * lags, sensed + _glitches(law, measured, lanes, rng)
    path = rollout(
        task, advance, start, act, lanes.steps, delay=delay, history=at_rest, sensor_noise=misread
    )
    costs = step_costs(task, path._replace(states=path.states + sensed), lanes.goal)
    lost = np.logical_or.accumulate((path.states[:-1] == FARTHEST).any(axis=2))
    return path, sensed, np.where(lost | ~(np.abs(costs) < LARGEST_VALUE), LARGEST_VALUE, costs)


def _noise(
    law: Policy, measured: Measured, lanes: _Lanes, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Process and sensor noise, (steps or one more, episodes, n_x).

    The model gets the innovations at the size that it believes. A plant gets them as they were
    measured, sensor noise and all, in a size drawn by a Bayesian bootstrap over their blocks.
    """
    (plants, sequences, steps, _), dynamics, errors = lanes, law.dynamics, measured.errors
    innovations, pairs = errors.innovations, sequences.max() // 2 + 1
    first = rng.permutation(np.linspace(0, len(innovations), pairs, endpoint=False).astype(int))
    places = first[sequences // 2] + np.arange(steps)[:, None]
    noise = innovations.take(places, axis=0, mode="wrap") * (-1.0) ** sequences[:, None]
    blocks = np.array_split(innovations**2, min(_BLOCKS, len(innovations)))
    squares = np.array([block.mean(axis=0) for block in blocks])
    variance = or_else(squares.mean(axis=0), np.inf)
    sizes = rng.dirichlet(np.ones(len(blocks)), plants.max() + 1) @ squares / variance
    sizes = np.where(plants[:, None] > LIKELIEST, sizes[plants], 1.0)
    believed = (plants == MODEL) | (dynamics.sensor_noise.any() and not errors.findings)
    sizes[believed] *= dynamics.noise.diagonal() / variance
    noise[0, ~believed] *= np.maximum(measured.opening / np.sqrt(variance), 1.0)
    sensed = antithetic_noise(np.diag(dynamics.sensor_noise), rng, steps + 1, pairs)
    return noise * np.sqrt(sizes), sensed[:, sequences] * believed[:, None]


def _glitches(law: Policy, measured: Measured, lanes: _Lanes, rng: np.random.Generator) -> Array:
    """(steps + 1, episodes, n_x): those of the data at their own rate, remembered like readings."""
    task, found, (plants, sequences, steps, _) = law.task, measured.glitches, lanes
    wrong = np.zeros((sequences.max() + 1, steps + 1, len(task.measured)))
    if len(found):
        flat = wrong.reshape(-1, wrong.shape[2])
        places = np.arange(rng.random(), len(flat) * len(found) / measured.steps)
        picks = np.resize(np.vstack([found, -found]), (len(places), flat.shape[1]))
        flat[(places * measured.steps / len(found)).astype(int)] = picks
    wrong = wrong[sequences].swapaxes(0, 1) * (plants != MODEL)[:, None]
    signals = np.pad(wrong, ((0, 0), (0, 0), (0, len(task.inputs))))
    past = [np.nan_to_num(lagged(signals, lag)) for lag in range(1, task.memory + 1)]
    return np.concatenate([wrong, *past], axis=2)
