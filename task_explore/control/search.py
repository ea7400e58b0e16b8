"""The best parameters of a policy for a model: differential evolution, then CMA-ES."""

from collections.abc import Callable

import numpy as np
from cmaes import CMA
from scipy.optimize import differential_evolution

from task_explore.control.rollouts import LANES, Rollouts, episode_work, model_errors
from task_explore.control.stability import LONG, RUNAWAY, growth
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

Cost = Callable[[Array], Array]  # of (cases, n_k) parameters, on common noise

_TOLL = 1e-5  # roughly the seconds that an optimiser itself spends on each candidate
_VALLEY = 0.15  # of a parameter's range: policies further apart than this count as different
_INSTABILITY = 0.5  # an unstable policy must beat a stable one by this share of its cost
_EDGE = 0.05  # of the way from a parameter's start to a default bound: nearer than this, it binds
_WIDENINGS, _WORTH = 8, 1e-4  # the most of them; and the share of the cost that each must gain


class Landscape:
    """The expected cost of parameters, over the noise and over the uncertainty of A."""

    def __init__(self, task: Task, dynamics: Dynamics, rng: np.random.Generator) -> None:
        self._task, self._dynamics, self.rng = task, dynamics, rng
        self.toll = _TOLL / episode_work(task, dynamics.delay)  # in episodes
        blocks = int(np.clip(5_000 // dynamics.matrix.size, 4, 32))
        self._errors = model_errors(task, dynamics, rng, blocks)

    def _rollouts(self, count: float, stretch: int) -> Rollouts:
        errors = self._errors[self.rng.permutation(len(self._errors))[: int(count) // LANES + 1]]
        steps = stretch * self._task.horizon
        return Rollouts(self._task, self._dynamics, self.rng, count, steps, errors)

    def growth(self, candidates: Array) -> Array:
        """`stability.growth` of each, in episodes long enough to show instability."""
        long = self._rollouts(2 * LANES, LONG)
        return np.array(
            [growth(self._task, long.visited(parameters)[0]) for parameters in candidates]
        )

    def estimate(self, count: float, stretch: int = 1) -> Cost:
        """A new sample, worth `count` episodes, of episodes `stretch` times the horizon long."""
        return self._rollouts(min(count / stretch, 8192), stretch).penalised_costs

    def ranked(self, candidates: Array, count: float) -> Array:
        """Best first. An unstable policy can win within one episode, so that counts against it."""
        costs = self.estimate(count / len(candidates))(candidates)
        unstable = (self.growth(candidates) > RUNAWAY).any(axis=2).mean(axis=1)
        return candidates[np.argsort(costs + _INSTABILITY * np.abs(costs) * unstable)]


def parameter_range(task: Task, parameters: Array) -> Array:
    """(2, n_k): the task's bounds, with each default one moved out until it does not bind."""
    box, start = task.parameter_bounds.copy(), task.start_parameters
    free = np.array([(given.min is None, given.max is None) for given in task.parameters.values()])
    outwards = np.array([[-1], [1]])
    while (binds := free.T & (outwards * (box - parameters) < _EDGE * np.abs(box - start))).any():
        box = np.where(binds, start + 4 * (box - start), box)
    return box


def best_parameters(
    task: Task, dynamics: Dynamics, rng: np.random.Generator, effort: float
) -> Array:
    """The parameters with the least expected cost. `effort` is roughly the seconds to spend.

    The expectation covers the uncertainty of A too, since a search on the estimate alone finds
    policies that exploit its errors. As that vanishes, this is the certainty-equivalent optimum.
    """
    box, start = task.parameter_bounds, task.start_parameters
    work = 1.2 * episode_work(task, dynamics.delay)
    episodes = min(effort / work, max(effort, 0.15) * 6e5 * len(start))
    landscape, found = Landscape(task, dynamics, rng), start[None]
    spread = 0.05 * np.minimum(box[1] - box[0], np.where(start, 4 * np.abs(start), np.inf))
    # Below some 300 trials a parameter, a global search only wastes the local one's share.
    if 0.45 * episodes > 300 * (LANES + landscape.toll) * len(start):
        found = np.vstack([found, _global_search(landscape, start, box, 0.45 * episodes)])
        episodes *= 0.55
        found = landscape.ranked(found, 0.03 * episodes)
    if episodes > 3_000 * (LANES + landscape.toll) * len(start):
        # The runner-up from another valley may be deeper once it too is refined.
        candidates = _niches(found, box[1] - box[0], 3)
        share = 0.3 * episodes / len(candidates)
        refined = [_local_search(landscape, k, spread, box, share) for k in candidates]
        found = landscape.ranked(np.array([found[0], *refined]), 0.03 * episodes)
        episodes *= 0.65
        spread /= 3
    best = _local_search(landscape, found[0], spread, box, 0.85 * episodes)
    best = landscape.ranked(np.array([best, found[0]]), 0.03 * episodes)[0]

    judge = landscape.estimate(0.02 * episodes / len(start))
    for _ in range(_WIDENINGS):
        if (box == (wider := parameter_range(task, best))).all():
            break
        box, spread = wider, np.maximum(spread, 0.2 * np.abs(best))
        further = _local_search(landscape, best, spread, box, 0.5 * episodes)
        before, after = judge(np.array([best, further]))
        if not after < before - _WORTH * abs(before):
            break
        best = further

    # A parameter that never acts, such as the gain on a bump never met, keeps the user's value.
    restored = np.where(np.eye(len(start), dtype=bool), start, best)
    return np.where(judge(restored) == judge(best), start, best)


def _scattered(
    centre: Array, low: Array, high: Array, rng: np.random.Generator, count: int, reach: float = 1.0
) -> Array:
    """Points at many distances from `centre`: stable gains are often a small part of the range."""
    alike, apart = rng.uniform(-1.5, 0.3, (count, 1)), rng.uniform(-2.5, 1.0, (count, len(low)))
    # In half, each parameter has its own distance, as a far set point with a near gain needs.
    exponents = np.where(np.arange(count)[:, None] % 2, alike, apart).clip(max=0)
    return centre + reach * 10**exponents * (rng.uniform(low, high, apart.shape) - centre)


def _niches(points: Array, span: Array, count: int) -> list[Array]:
    """The first of `points` in each of up to `count` valleys."""
    found: list[Array] = []
    while len(points) and len(found) < count:
        found.append(points[0])
        points = points[np.abs((points - points[0]) / span).max(axis=1) > _VALLEY]
    return found


def _global_search(landscape: Landscape, start: Array, box: Array, episodes: float) -> Array:
    """Differential evolution (Storn and Price, 1997) on separate islands: the best of each.

    Some islands span the whole range. They tend to agree on the broadest valley, so the others
    each start in a valley of their own, found by a quick look at many points.
    """
    (low, high), rng, toll, n_k = box, landscape.rng, landscape.toll, len(start)

    def evolve(cost: Cost, members: Array, generations: int) -> Array:
        return differential_evolution(
            lambda columns: cost(columns.T),
            box.T,
            strategy="randtobest1bin",
            maxiter=generations,
            tol=0,
            mutation=(0.4, 1),
            recombination=0.9,
            seed=rng,
            polish=False,
            init=members,
            updating="deferred",
            vectorized=True,
        ).x

    size = min(max(6 * n_k, 20), 60)
    generations = int(min(25 + 8 * n_k, 0.6 * episodes / (size * (LANES + toll))))
    islands = int(np.clip(0.6 * episodes / (generations * size * (1.5 * LANES + toll)), 1, 24))
    count = 0.6 * episodes / (generations * size * islands) - toll
    survey = _scattered(start, low, high, rng, int(min(0.15 * episodes / LANES, 50_000)))
    survey = survey[np.argsort(landscape.estimate(LANES)(survey))]
    niches = _niches(survey, high - low, 2 * islands // 3)
    best = []
    for island in range(islands):
        centre, reach = (niches[island], _VALLEY / 2) if island < len(niches) else (start, 1.0)
        members = np.vstack([centre, _scattered(centre, low, high, rng, size - 1, reach)])
        # Every other island judges longer episodes, where only stable policies do well.
        cost = landscape.estimate(count, 2 if (islands - island) % 2 else 1)
        best.append(evolve(cost, members, generations))
    # Then they meet, since each may have a different part of the policy right.
    members = np.vstack([best, survey[: 2 * size]])
    generations = int(min(4 * generations, 0.25 * episodes / (len(members) * (LANES + toll))))
    cost = landscape.estimate(0.25 * episodes / (len(members) * generations) - toll)
    return np.array([*best, evolve(cost, members, generations)])


def _local_search(
    landscape: Landscape, mean: Array, spread: Array, box: Array, episodes: float
) -> Array:
    """CMA-ES (Hansen and Ostermeier, 2001), from `mean` with the deviations `spread`.

    Each generation has new noise, and more of it than the last, so the end point is not tuned
    to one sample.
    """
    n_k, toll = len(mean), 2 * landscape.toll
    size = 2 * min(max(2 * n_k, 6), 16)
    generations = int(np.clip(episodes / (size * (LANES + toll)), 5, 50 + 10 * n_k))
    shares = np.geomspace(1, 8 if generations == 50 + 10 * n_k else 1, generations)
    strategy = CMA(
        np.zeros(n_k), 1.0, seed=int(landscape.rng.integers(2**32)), population_size=size
    )
    free, path = (box - mean) / spread, []
    for count in (episodes / size - generations * toll) * shares / shares.sum():
        steps = np.clip([strategy.ask() for _ in range(size)], *free)
        costs = landscape.estimate(count)(mean + spread * steps)
        strategy.tell(list(zip(steps, costs, strict=True)))
        path.append(mean + spread * strategy.mean)
    # Where noise rules, the mean of the last points beats each; where it does not, the last wins.
    ends = np.clip([path[-1], np.mean(path[-max(generations // 4, 1) :], axis=0)], *box)
    return ends[landscape.estimate(0.02 * episodes)(ends).argmin()]
