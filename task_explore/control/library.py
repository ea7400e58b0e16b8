"""A trajectory library: the best plans that a multi-start search finds, from the task's starts.

It is searched for once for each model, and stored with it. While serving, it gives a robot in any
state a warm start in the right valley, for little work.
"""

from typing import NamedTuple

import numpy as np

from task_explore.control.soft_limits import soft_limits
from task_explore.control.trajectories import Optimiser, Plan, stage_work, state_size
from task_explore.records import Array
from task_explore.task.ranges import draw_goals, draw_starts
from task_explore.task.task import Task

SHORTEST, LONGEST = 20, 400  # steps of look-ahead
_SECONDS = 1.0  # roughly, for the search at full effort
_MOST_PLANS = 24
_PROBES = 3  # starts on which the look-ahead and the price are chosen
_SETTLED = 0.01  # of a plan's cost above its end's: what is left once it has arrived
_WORTH = 0.1  # of the spread of step costs: by this a longer plan must end better


class Library(NamedTuple):
    price: float  # of passing a state limit's margin; also the spread of the step cost
    late: float  # the step cost at which plans end
    goals: Array  # (plans, n_goal)
    paths: Array  # (plans, stages, n_z)

    def to_vector(self) -> Array:
        head = [*self.paths.shape[:2], self.price, self.late]
        return np.concatenate([head, self.goals.ravel(), self.paths.ravel()])

    @classmethod
    def from_vector(cls, task: Task, vector: Array) -> "Library | None":
        """None if it is no library of this task's."""
        if len(vector) < 4 or not (vector[0] >= 1 and 2 <= vector[1] <= LONGEST + 1):
            return None
        plans, stages, n_z = int(vector[0]), int(vector[1]), state_size(task) + len(task.inputs)
        goals, paths = np.split(vector[4:], [min(plans * len(task.goal), len(vector))])
        if len(paths) != plans * stages * n_z or vector[2] < 0:
            return None
        return cls(
            vector[2], vector[3], goals.reshape(plans, -1), paths.reshape(plans, stages, n_z)
        )


def search(task: Task, matrix: Array, rng: np.random.Generator, effort: float) -> Library:
    """The look-ahead and the price of limits are chosen first, on a few of the starts."""
    longest = int(np.clip(task.dt / 16 / stage_work(task), SHORTEST, LONGEST))
    steps = min(max(task.horizon, 2 * SHORTEST), longest, 100)
    starts, goals = _cases(task, rng, int(np.clip(_MOST_PLANS * np.sqrt(effort), 6, _MOST_PLANS)))

    def solved(steps: int, price: float, known: list[Plan], count: int, share: float) -> list[Plan]:
        optimiser = Optimiser(task, matrix, steps, price)
        count = min(count, len(starts))
        iterations = share * max(effort, 0.1) * _SECONDS / (count * steps * stage_work(task))
        paths = [_resized(plan.path, steps) for plan in known]
        found: list[Plan] = []
        for start, goal in zip(starts[:count], goals, strict=False):
            optimiser.aim(task.context(0.0, goal))
            found.append(_multi_start(optimiser, start, paths, rng, iterations))
            paths.append(found[-1].path)
        return found

    plans = solved(steps, 0.0, [], _PROBES, 0.15)
    spread = price = _spread(task, plans, starts, goals, rng)
    limited = bool(np.isfinite(soft_limits(task)[:2]).any() or task.rate_limits)
    if limited:
        plans = solved(steps, price, plans, _PROBES, 0.15)
    # A rough search takes it that plans which have come down and settled can get no lower.
    settled = effort < 1 and np.median(
        [_settles(task, *case) for case in zip(plans, goals, strict=False)]
    )
    while steps < longest and not settled:
        longer = solved(min(2 * steps, longest), price, plans, _PROBES, 0.15)
        gain = max(old.late - new.late for old, new in zip(plans, longer, strict=True))
        if not gain > _WORTH * spread:
            break
        plans, steps = longer, min(2 * steps, longest)
    for _ in range(4 * limited):
        if not any(_breaches(task, plan) for plan in plans):
            break
        price *= 4
        plans = solved(steps, price, plans, _PROBES, 0.05)
    plans = solved(steps, price, plans, len(starts), 0.7)
    if not task.timed_cost:
        needed = max(_arrival(task, plan, goal) for plan, goal in zip(plans, goals, strict=True))
        steps = min(max(int(1.5 * needed), 2 * SHORTEST), steps)
    ends = [plan.late for plan in plans if plan.late < np.inf]
    paths = np.array([_resized(plan.path, steps) for plan in plans])
    return Library(price, float(np.quantile(ends or [0.0], 0.25)), goals, paths)


def _cases(task: Task, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
    """Starts and goals. A robot can be knocked round, so some have their free angles anywhere."""
    free = np.isin(task.states, task.angles) & np.isinf(task.state_bounds).all(axis=0)
    if not (task.start_spread.size or task.goal_spread.size):
        count = count // 2 if free.any() else 1
    starts, goals = draw_starts(task, rng, count), draw_goals(task, rng, count)
    # The starts that cost most come first, since the hardest ones set the look-ahead.
    order = np.argsort(-task.cost_formula(starts, task.trim_input, np.insert(goals, 0, 0, 1))[:, 0])
    starts, goals = starts[order], goals[order]
    ranged = task.start_spread[free].any(axis=1)
    turned = slice(count - count // 3 if task.start_spread.size else 1, count * (not ranged.all()))
    starts[turned] += free * rng.uniform(-np.pi, np.pi, (len(starts[turned]), 1))
    return starts, goals


def _multi_start(
    optimiser: Optimiser, x: Array, known: list[Array], rng: np.random.Generator, iterations: float
) -> Plan:
    """From staying put, from `known` paths, and from random waves of input."""
    task, steps = optimiser.task, optimiser.steps
    s = optimiser.state(x, task.trim_input)
    still = optimiser.open_loop(np.concatenate([s, task.trim_input]))
    count = int(np.clip(iterations / 24, 2, 40))
    waves = []
    for _ in range(3 * count):
        shape = 2, 1, len(task.inputs)
        angle = np.linspace(0, 2 * np.pi, steps + 1)[:, None] * rng.uniform(0, 2, shape) ** 2
        wave = np.sin(angle + rng.uniform(0, 2 * np.pi, shape)) * 2 * rng.random((2, 1, 1)) ** 2
        waves.append(still.copy())
        waves[-1].path[:, len(s) :] += optimiser.amplitude * wave.sum(axis=0)
    waves.sort(key=lambda plan: optimiser.improved(plan, s, 0).score)
    reused = [_joined(optimiser, path, s) for path in known[:_PROBES] + known[_PROBES:][-5:]]
    reused.sort(key=lambda plan: optimiser.improved(plan, s, 0).score)
    plans = [optimiser.held(still, 0), *reused[:3], *waves[: 2 * count : 2]]
    rounds = [(len(plans), 10, 0), (count // 3 + 1, 25, 0), (1, 40, 0)]
    best = optimiser.best(plans, s, rounds)
    ended = optimiser.improved(best.copy(), s, 20, 8 * steps)
    return ended if ended.cost < np.inf else best


def _joined(optimiser: Optimiser, path: Array, s: Array) -> Plan:
    """The plan that follows `path` from its stage that is nearest to `s`."""
    plan = optimiser.held(optimiser.open_loop(path), 0)
    nearest = optimiser.distances(path, s, np.ptp(path, axis=0)[optimiser.first : len(s)] + 1e-9)
    return optimiser.moved(plan, s, int(nearest.argmin()))


def _resized(path: Array, steps: int) -> Array:
    return path[np.minimum(np.arange(steps + 1), len(path) - 1)]


def _step_costs(task: Task, path: Array, goal: Array) -> Array:
    x, u = np.split(path[:, -len(task.states) - len(task.inputs) :], [len(task.states)], axis=1)
    return np.nan_to_num(task.step_cost(x, u, task.dt * np.arange(len(path)), goal))


def _spread(
    task: Task, plans: list[Plan], starts: Array, goals: Array, rng: np.random.Generator
) -> float:
    """How far the step cost varies: along the plans, or within the limits and the budget."""
    low, high, room = soft_limits(task)
    sizes = np.append(
        room * np.isfinite([low, high]).any(axis=0), task.input_scale * task.power**0.5
    )
    nearby = np.append(starts[0], task.trim_input) + sizes * rng.uniform(-1, 1, (16, len(sizes)))
    spreads = [np.ptp(_step_costs(task, p.path, g)) for p, g in zip(plans, goals, strict=False)]
    return float(min(max(*spreads, _step_costs(task, nearby, goals[0]).std()), 1e50))


def _breaches(task: Task, plan: Plan) -> bool:
    """Whether it uses more than half of a margin."""
    x, soft = (
        plan.path[:, -len(task.states) - len(task.inputs) : -len(task.inputs)],
        soft_limits(task),
    )
    low, high = (soft[:2] + task.state_bounds) / 2
    return bool(((x < np.minimum(low, x[0])) | (x > np.maximum(high, x[0]))).any())


def _settles(task: Task, plan: Plan, goal: Array) -> bool:
    costs = _step_costs(task, plan.path, goal)
    return bool(plan.late - costs.min() < _WORTH * (costs[0] - plan.late))


def _arrival(task: Task, plan: Plan, goal: Array) -> int:
    """The step after which little of the plan's cost is left."""
    costs = _step_costs(task, plan.path, goal)
    left = np.abs(costs - costs[-1])[::-1].cumsum()
    return int(np.sum(left > _SETTLED * left[-1]))
