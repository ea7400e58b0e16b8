"""The expected cost of an episode under a policy."""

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
from task_explore.task.task import Task


def expected_cost(
    task: Task, dynamics: Dynamics, policy: Policy, seed: int = 0, rollouts: int = 1024
) -> float:
    """On `dynamics`, in the features of `task`, for the policy as the task serves it."""
    rng = np.random.default_rng(seed)
    quick = policy.quick_cost(task, dynamics, rng, rollouts)
    return sampled_cost(task, dynamics, policy, rng, rollouts) if quick is None else quick


def sampled_cost(
    task: Task, dynamics: Dynamics, policy: Policy, rng: np.random.Generator, rollouts: int
) -> float:
    """The Monte Carlo mean over `sampled_episodes`; infinite if one diverges."""
    path = sampled_episodes(task, dynamics, policy, rng, rollouts)
    if (path.states[:-1] == FARTHEST).any():
        return np.inf
    return float(step_costs(task, path).sum(axis=0).mean())


def sampled_episodes(
    task: Task, dynamics: Dynamics, policy: Policy, rng: np.random.Generator, rollouts: int
) -> Trajectory:
    """Episodes of the policy as the task serves it, in antithetic pairs."""

    def law(x: Array, step: int, sent: list[Array]) -> Array:
        counted = None if task.serve == "stationary" else step
        return policy(x, counted, time=step * task.dt, history=sent[-1 - policy.dynamics.delay :])

    pairs = max(rollouts // 2, 1)
    noise = partial(antithetic_noise, rng=rng, steps=task.horizon, pairs=pairs)
    return rollout(
        task,
        partial(predict, task, dynamics),
        np.tile(task.start_state, (2 * pairs, 1)),
        law,
        delay=dynamics.delay,
        noise=noise(dynamics.noise),
        sensor_noise=noise(np.diag(dynamics.sensor_noise)) if dynamics.sensor_noise.any() else None,
    )
