"""Policy validation: Monte Carlo rollouts of a policy on models drawn from the posterior."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from task_explore.control.policy import Policy
from task_explore.models.dynamics import draw, next_state
from task_explore.models.rollout import FARTHEST, Trajectory, antithetic_noise, rollout, step_costs
from task_explore.records import Array
from task_explore.safety.constraints import Constraints
from task_explore.safety.policy import FilteredPolicy
from task_explore.task.ranges import draw_starts
from task_explore.task.robot import ResetSpec
from task_explore.task.task import Goal

ROLLOUTS = 40
FILTERED = 10  # of them are run again behind the filter: those that come nearest to a limit
HORIZONS = 4  # of a policy that serves without end
MOST_DIVERGING = 0.1  # share of the rollouts
ALARM = 4.0  # times the cost that rollouts reach, counted from their lowest
BLOCKED = "the model cannot show that the limits can be kept, so the safety filter holds it back"


class Validation(NamedTuple):
    """No objection means fit to serve. A step cost above `alarm` is then not expected."""

    objection: str = ""
    alarm: float = math.inf


def validate(policy: Policy, start: Array | None, goal: Goal, endless: bool) -> Validation:
    """From about `start`, the plain law must settle inside the limits, and the policy keep them."""
    task, (low, high) = policy.task, policy.task.state_bounds
    law = policy.law if isinstance(policy, FilteredPolicy) else policy
    path, costs = _rollouts(law, start, goal, endless)
    late = max(len(costs) // 4, 1)
    sound = np.isfinite(costs).all(axis=0) & (path.states < FARTHEST).all(axis=(0, 2))
    lowest = costs[:, sound].min(initial=math.inf)
    with np.errstate(all="ignore"):
        early = costs[: len(costs) // 2 + 1].max(axis=0) - lowest
        diverging = ~sound | (endless & (costs[-late:].mean(axis=0) - lowest > 10 * early))
    if diverging.mean() > MOST_DIVERGING:
        return Validation(
            f"it is unstable on {diverging.mean():.0%} of the models that fit the data: "
            "explore for more episodes"
        )
    ends = np.median(path.states[-late:], axis=(0, 1))
    for name in np.compress((ends < low) | (ends > high), task.states):
        return Validation(
            f"it would take {name} outside its limits for good: weigh it more, or set a nearer goal"
        )
    peak = np.quantile(costs[:, ~diverging].max(axis=0), 0.9)
    firmer = "give a firmer `fallback`, or widen the limits"
    if isinstance(policy, FilteredPolicy):
        closeness = Constraints(task, None, None).closeness(path.states).max(axis=(0, 2))
        path, filtered = _rollouts(policy, start, goal, endless, closeness.argsort()[-FILTERED:])
        peak = max(peak, filtered.max())
        if policy.blocked(np.median(path.states[-1], axis=0)):
            return Validation(f"{BLOCKED}: explore for more episodes, check `features`, {firmer}")
    outside = ((path.states[1:] < low) | (path.states[1:] > high)).any(axis=0)
    if outside.any():
        return Validation(
            f"it could take {task.states[outside.sum(axis=0).argmax()]} outside its limits, in "
            f"spite of the safety filter: explore for more episodes, {firmer}"
        )
    return Validation(alarm=float(lowest + ALARM * (peak - lowest)))


def _rollouts(
    policy: Policy,
    start: Array | None,
    goal: Goal,
    endless: bool,
    chosen: Any = slice(None),
) -> tuple[Trajectory, Array]:
    """The `chosen` rollouts, and their step costs (steps, count). Every call draws the same."""
    task, dynamics = policy.task, policy.dynamics
    rng, steps = np.random.default_rng(0), task.horizon * (HORIZONS if endless else 1)
    start = draw_starts(task, rng, ROLLOUTS) if start is None else np.tile(start, (ROLLOUTS, 1))
    # Even a quiet robot that starts at its goal is somewhat off it; less so next to a limit.
    spread = np.array((task.robot.reset if task.robot else ResetSpec()).tolerances(task.states))
    constraints = Constraints(task, None, None)
    spread = np.minimum(np.nan_to_num(spread, posinf=0.0), constraints.size / 4)
    spread = spread * np.maximum(1 - constraints.closeness(start).max(1, keepdims=True), 0.0) ** 2

    def law(x: Array, step: int, sent: list[Array]) -> Array:
        recent = sent[-1 - dynamics.delay :]
        return policy(x, None if endless else step, goal, time=step * task.dt, history=recent)

    noise, sensor_noise = (
        antithetic_noise(covariance, rng, steps, ROLLOUTS // 2)[:, chosen]
        for covariance in (dynamics.noise, np.diag(dynamics.sensor_noise))
    )
    advance = partial(next_state, task, draw(dynamics, rng, ROLLOUTS)[chosen])
    starts = (start + spread * rng.uniform(-1, 1, start.shape))[chosen]
    starts = task.at_rest(starts[:, : len(task.measured)])
    path = rollout(
        task,
        advance,
        starts,
        law,
        steps,
        delay=dynamics.delay,
        noise=noise,
        sensor_noise=sensor_noise,
    )
    with np.errstate(all="ignore"):
        return path, step_costs(task, path, task.context(0.0, goal)[1:])
