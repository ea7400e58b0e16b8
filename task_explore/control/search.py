"""The best parameters of a policy for a model: a global search, then a local one."""

from collections.abc import Callable

import numpy as np

from task_explore.control.rollouts import LANES, Rollouts, episode_work, model_errors
from task_explore.control.stability import LONG, RUNAWAY, runaway_state
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array
from task_explore.task.task import Task

Cost = Callable[[Array], Array]  # of (cases, n_k) parameters, on common noise
Estimate = Callable[..., Cost]  # a new Cost on so many episodes, each stretched so many times

_VALLEY = 0.15  # of a parameter's range: policies further apart than this count as different
_INSTABILITY = 0.5  # an unstable policy must beat a stable one by this share of its cost


class _Landscape:
    """The expected cost of parameters, over the noise and over the uncertainty of A."""

    def __init__(self, task: Task, dynamics: Dynamics, rng: np.random.Generator) -> None:
        self._task, self._dynamics, self._rng = task, dynamics, rng
        blocks = int(np.clip(5_000 // dynamics.matrix.size, 4, 32))
        self._errors = model_errors(task, dynamics, rng, blocks)

    def _rollouts(self, count: float, stretch: int) -> Rollouts:
        task, dynamics, rng = self._task, self._dynamics, self._rng
        errors = self._errors[rng.permutation(len(self._errors))[: int(count) // LANES + 1]]
        steps = stretch * task.horizon
        return Rollouts(task, dynamics.matrix, dynamics.noise, rng, count, steps, errors)

    def long_rollouts(self) -> Rollouts:
        """Episodes long enough to show instability."""
        return self._rollouts(2 * LANES, LONG)

    def estimate(self, count: float, stretch: int = 1) -> Cost:
        """A new sample, worth `count` episodes, of episodes `stretch` times the horizon long."""
        return self._rollouts(min(count / stretch, 8192), stretch).mean_costs

    def ranked(self, candidates: Array, count: float) -> Array:
        """Best first. An unstable policy can win within one episode, so that counts against it."""
        costs = self.estimate(count / len(candidates))(candidates)
        long = self.long_rollouts()
        unstable = np.array([(long.growth(k) > RUNAWAY).any(axis=1).mean() for k in candidates])
        return candidates[np.argsort(costs + _INSTABILITY * np.abs(costs) * unstable)]


def parametric_runaway_state(
    task: Task, dynamics: Dynamics, parameters: Array, rng: np.random.Generator
) -> int | None:
    """The state that the policy fails to hold, if any."""
    return runaway_state(_Landscape(task, dynamics, rng).long_rollouts().growth(parameters))


def best_parameters(
    task: Task,
    dynamics: Dynamics,
    rng: np.random.Generator,
    effort: float,
    guide: Dynamics | None = None,
) -> Array:
    """The parameters with the least expected cost. `effort` is roughly the seconds to spend.

    The expectation covers the uncertainty of A too; as that vanishes, this is the
    certainty-equivalent optimum. A global search finds valleys that exist only through a model's
    errors, so a more cautious `guide` may choose the valley in which the local search starts.
    """
    low, high = task.parameter_bounds
    start = task.start_parameters
    episodes = min(effort / episode_work(task) / 1.2, max(effort, 0.15) * 4e5 * len(start))
    near = _Landscape(task, dynamics, rng)
    wide = near if guide is None else _Landscape(task, guide, rng)

    found = start[None]
    spread = np.diag(0.05 * np.minimum(high - low, np.where(start, 4 * np.abs(start), np.inf)))
    # Below some 300 trials a parameter, a global search only wastes the local one's share.
    if 0.45 * episodes > 300 * LANES * len(start):
        found = np.vstack([found, _evolve(wide.estimate, start, low, high, rng, 0.45 * episodes)])
        episodes *= 0.55
        found = wide.ranked(found, 0.03 * episodes)
    if episodes > 3_000 * LANES * len(start):
        # The runner-up from another valley may be deeper once it too is refined.
        rivals = _niches(found, high - low, 3)
        share = 0.3 * episodes / len(rivals)
        refined = [_refine(wide.estimate, k, spread, low, high, rng, share) for k in rivals]
        found = wide.ranked(np.array([found[0], *refined]), 0.03 * episodes)
        episodes *= 0.65
        spread /= 3
        low, high = np.clip(found[0] + np.outer([-_VALLEY, _VALLEY], high - low), low, high)
    best = _refine(near.estimate, found[0], spread, low, high, rng, 0.85 * episodes)
    best = near.ranked(np.array([best, found[0]]), 0.03 * episodes)[0]

    # A parameter that never acts, such as the gain on a bump never met, keeps the user's value.
    judge = near.estimate(0.02 * episodes / len(start))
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


def _evolve(
    estimate: Estimate,
    start: Array,
    low: Array,
    high: Array,
    rng: np.random.Generator,
    episodes: float,
) -> Array:
    """Differential evolution on separate islands: the best of each.

    Some islands span the whole range. They tend to agree on the broadest valley, so the others
    each start in a valley of their own, found by a quick look at many points.
    """
    n_k = len(low)
    size = min(max(6 * n_k, 20), 60)
    generations = int(min(25 + 8 * n_k, 0.6 * episodes / (size * LANES)))
    islands = int(np.clip(0.6 * episodes / (generations * size * 1.5 * LANES), 1, 24))
    count = 0.6 * episodes / (generations * size * islands)
    survey = _scattered(start, low, high, rng, int(min(0.15 * episodes / LANES, 50_000)))
    survey = survey[np.argsort(estimate(LANES)(survey))]
    niches = _niches(survey, high - low, 2 * islands // 3)
    best = []
    for island in range(islands):
        centre, reach = (niches[island], _VALLEY / 2) if island < len(niches) else (start, 1.0)
        members = np.vstack([centre, _scattered(centre, low, high, rng, size - 1, reach)])
        # Every other island judges longer episodes, where only stable policies do well.
        cost = estimate(count, 2 if (islands - island) % 2 else 1)
        best.append(_island(cost, members, low, high, rng, generations))
    # Then they meet, since each may have a different part of the policy right.
    members = np.vstack([best, survey[: 2 * size]])
    generations = int(min(4 * generations, 0.25 * episodes / (len(members) * LANES)))
    cost = estimate(0.25 * episodes / (len(members) * generations))
    return np.array([*best, _island(cost, members, low, high, rng, generations)])


def _island(
    cost: Cost, members: Array, low: Array, high: Array, rng: np.random.Generator, generations: int
) -> Array:
    size, costs = len(members), cost(members)
    for _ in range(generations):
        leaders = members[np.argsort(costs)[rng.integers(size // 4, size=size)]]
        first, second = members[rng.integers(size, size=(2, size))]
        mutants = members + rng.uniform(0.4, 1, (size, 1)) * (leaders - members + first - second)
        # Some trials change a few parameters, for separate parts; most, all, for narrow valleys.
        changed = rng.random(members.shape) < rng.choice([0.3, 0.9, 0.9], (size, 1))
        trials = np.where(changed, mutants, members)
        trials = np.clip(trials, (low + members) / 2, (high + members) / 2)
        trial_costs = cost(trials)
        better = trial_costs <= costs
        members[better], costs[better] = trials[better], trial_costs[better]
    return members[costs.argmin()]


def _refine(
    estimate: Estimate,
    mean: Array,
    spread: Array,
    low: Array,
    high: Array,
    rng: np.random.Generator,
    episodes: float,
) -> Array:
    """Exponential natural evolution strategies (Glasmachers et al., 2010), mirrored.

    Each generation has new noise, and more of it than the last, so the end point is not tuned
    to one sample.
    """
    n_k = len(mean)
    pairs = min(max(2 * n_k, 6), 16)
    generations = int(np.clip(episodes / (2 * pairs * LANES), 5, 50 + 10 * n_k))
    shares = np.geomspace(1, 8 if generations == 50 + 10 * n_k else 1, generations)
    utility = np.maximum(np.log(pairs + 1) - np.log(np.arange(1, 2 * pairs + 1)), 0)
    utility = utility / utility.sum() - 1 / (2 * pairs)
    rate = min(0.6, 1.2 * (3 + np.log(n_k)) / n_k**1.5 + 0.1)
    path = []
    for count in episodes / (2 * pairs) * shares / shares.sum():
        steps = rng.standard_normal((pairs, n_k))
        steps = np.vstack([steps, -steps])
        trials = np.clip(mean + steps @ spread.T, low, high)
        steps = steps[np.argsort(estimate(count)(trials), kind="stable")]
        mean = np.clip(mean + spread @ (utility @ steps), low, high)
        growth, axes = np.linalg.eigh((steps.T * utility) @ steps)
        spread = spread @ (axes * np.exp(rate / 2 * growth)) @ axes.T
        spread *= np.minimum(1, 0.25 * (high - low) / np.linalg.norm(spread, axis=1))[:, None]
        path.append(mean)
    # Where noise rules, the mean of the last points beats each; where it does not, the last wins.
    ends = np.array([mean, np.mean(path[-max(generations // 4, 1) :], axis=0)])
    return ends[estimate(0.02 * episodes)(ends).argmin()]
