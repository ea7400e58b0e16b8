"""The expected cost of an episode under a policy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from task_explore.control import lqr
from task_explore.control.policy import LqrPolicy, ParametricPolicy, Policy
from task_explore.models.dynamics import Dynamics, covariance_root, predict
from task_explore.records import Array
from task_explore.task.quadratic import quadratic_cost
from task_explore.task.task import Task


def expected_cost(
    task: Task, dynamics: Dynamics, policy: Policy, seed: int = 0, rollouts: int = 1024
) -> float:
    """On `dynamics`, for the policy as the task serves it. Exact for LQR with no delay or limit."""
    rng = np.random.default_rng(seed)
    undelayed = not (dynamics.delay or policy.dynamics.delay)
    endless = task.serve == "stationary"
    if undelayed and isinstance(policy, ParametricPolicy):
        from task_explore.control.rollouts import Rollouts

        episodes = Rollouts(task, dynamics.matrix, dynamics.noise, rng, rollouts)
        return float(episodes.mean_costs(policy.parameters)[0])
    unlimited = np.isinf(task.input_bounds).all() and not task.rate_limits
    moves = task.is_lqr and quadratic_cost(task).moves
    if undelayed and unlimited and isinstance(policy, LqrPolicy) and not (endless and moves):
        gains = np.tile(policy.stationary_gain, (task.horizon, 1, 1)) if endless else policy.gains
        return lqr.episode_cost(task, dynamics.matrix, dynamics.noise, gains)

    advance = partial(predict, task, dynamics)
    return sampled_cost(task, policy, advance, dynamics.noise, dynamics.delay, rng, rollouts)


def sampled_cost(
    task: Task,
    policy: Policy,
    advance: Callable[[Array, Array], Array],
    noise: Array,
    delay: int,
    rng: np.random.Generator,
    rollouts: int,
    sensor_noise: Array | float = 0.0,
) -> float:
    """The mean cost of episodes on x' = advance(x, u) + w, in antithetic pairs."""
    root = covariance_root(noise)
    x = np.tile(task.start_state, (2 * max(rollouts // 2, 1), 1))
    sent = [np.tile(task.trim_input, (len(x), 1))] * (1 + max(delay, policy.dynamics.delay))
    total = 0.0
    for step in range(task.horizon):
        if not np.abs(x).max() < 1e50:
            return np.inf
        half = rng.standard_normal((2, len(x) // 2, x.shape[1]))
        process, sensor = np.concatenate([half, -half], axis=1)
        seen, time = x + np.sqrt(sensor_noise) * sensor, step * task.dt
        counted = None if task.serve == "stationary" else step
        u = policy(seen, counted, time=time, history=sent[-1 - policy.dynamics.delay :])
        sent.append(task.limit_input(u, sent[-1]))
        total += float(task.step_cost(x, sent[-1], time).mean())
        x = advance(x, sent[-1 - delay]) + process @ root.T
    return total
