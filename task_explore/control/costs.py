"""The expected cost of an episode under a policy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from task_explore.control.policy import Policy
from task_explore.models.dynamics import Dynamics, predict
from task_explore.models.rollout import (
    FARTHEST,
    Trajectory,
    antithetic_noise,
    rollout,
    step_costs,
)
from task_explore.records import Array
from task_explore.task.ranges import draw_starts, typical_goals
from task_explore.task.task import Task


def expected_cost(
    task: Task, dynamics: Dynamics, policy: Policy, seed: int = 0, rollouts: int = 1024
) -> float:
    """On `dynamics`, in the features of `task`, for the policy as the task serves it."""
    rng = np.random.default_rng(seed)
    quick = policy.quick_cost(task, dynamics, rng, rollouts)
    if quick is not None:
        return quick
    return sampled_cost(task, dynamics, policy, rng, affordable(policy, rollouts))


def affordable(policy: Policy, rollouts: int) -> int:
    """`rollouts`, or fewer for a policy that says so. Those that wrap another pass its word on."""
    return getattr(policy, "affordable", int)(rollouts)


def sampled_cost(
    task: Task, dynamics: Dynamics, policy: Policy, rng: np.random.Generator, rollouts: int
) -> float:
    """The Monte Carlo mean over `sampled_episodes` and typical goals; infinite if one diverges."""
    goals, total = typical_goals(task), 0.0
    for goal in goals:
        path = sampled_episodes(task, dynamics, policy, rng, rollouts // len(goals), goal)
        if (path.states[:-1] == FARTHEST).any():
            return np.inf
        total += step_costs(task, path, goal).sum(axis=0).mean()
    return float(total / len(goals))


def sampled_episodes(
    task: Task,
    dynamics: Dynamics,
    policy: Policy,
    rng: np.random.Generator,
    rollouts: int,
    goal: Array | None = None,
    watch: Callable[[int], None] = lambda step: None,
) -> Trajectory:
    """Episodes of the policy as the task serves it, from the task's starts, in antithetic pairs.

    `watch` is called after each of the policy's steps.
    """

    def law(x: Array, step: int, sent: list[Array]) -> Array:
        counted = None if task.serve == "stationary" else step
        recent = sent[-1 - policy.dynamics.delay :]
        u = policy(x, counted, goal, time=step * task.dt, history=recent)
        watch(step)
        return u

    pairs = max(rollouts // 2, 1)
    noise = partial(antithetic_noise, rng=rng, steps=task.horizon, pairs=pairs)
    return rollout(
        task,
        partial(predict, task, dynamics),
        draw_starts(task, rng, 2 * pairs),
        law,
        delay=dynamics.delay,
        noise=noise(dynamics.noise),
        sensor_noise=noise(np.diag(dynamics.sensor_noise)) if dynamics.sensor_noise.any() else None,
    )
