"""The rollout: the one definition of how an episode unfolds on a model.

At each step the law reads the state, through any sensor noise. Its input is held to the rate
limits and then to the input limits, and is sent. The input sent `delay` steps before acts, and
process noise is added. `compiled.py` and `control/torch_rollouts.py` are tested against this.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from task_explore.models.dynamics import covariance_root
from task_explore.records import Array
from task_explore.task.task import Task

FARTHEST = 1e12  # a diverging state stops here, so that worse policies still cost more

Step = Callable[[Array, Array], Array]  # the state and the input that acts, to the next state
Law = Callable[[Array, int, list[Array]], Array]  # the state, the step and all inputs sent before


class Trajectory(NamedTuple):
    states: Array  # (steps + 1, ..., n_x)
    inputs: Array  # (steps, ..., n_u), as sent
    acting: Array  # (steps, ..., n_u), as they acted


def rollout(
    task: Task,
    advance: Step,
    start: Array,
    law: Law | Array,
    steps: int | None = None,
    *,
    delay: int = 0,
    history: Sequence[Array] | Array = (),
    noise: Array | None = None,
    sensor_noise: Array | None = None,
    farthest: float = FARTHEST,
) -> Trajectory:
    """A batch of episodes from `start` (..., n_x), by default a horizon long.

    In place of a law, an array (steps, ..., n_u) gives inputs that are sent as they are.
    `history` holds the inputs sent before the start, oldest first; earlier ones are trim. Both
    noises are samples, (steps, ..., n_x). A law's undefined input repeats the last one.
    """
    steps = (steps or task.horizon) if callable(law) else len(law)
    shape = (*start.shape[:-1], len(task.inputs))
    sent = [np.broadcast_to(u, shape) for u in (*[task.trim_input] * (delay + 1), *history)]
    first, states = len(sent), [start]
    with np.errstate(all="ignore"):
        for step in range(steps):
            x = states[-1]
            if callable(law):
                u = law(x if sensor_noise is None else x + sensor_noise[step], step, sent)
                sent.append(task.limit_input(np.where(np.isnan(u), sent[-1], u), sent[-1]))
            else:
                sent.append(np.broadcast_to(law[step], shape))
            x = advance(x, sent[-1 - delay]) + (0.0 if noise is None else noise[step])
            states.append(np.where(np.abs(x) < farthest, x, farthest))
    inputs = np.array(sent)
    return Trajectory(np.array(states), inputs[first:], inputs[first - delay :][:steps])


def antithetic_noise(covariance: Array, rng: np.random.Generator, steps: int, pairs: int) -> Array:
    """Gaussian samples (steps, 2 pairs, n_x), each sequence followed by its opposite."""
    half = rng.standard_normal((steps, pairs, len(covariance))) @ covariance_root(covariance).T
    return np.stack([half, -half], axis=2).reshape(steps, 2 * pairs, -1)


def step_costs(task: Task, path: Trajectory, goal: Array | None = None) -> Array:
    """(steps, ...): the task's cost of each state with the input sent at it."""
    times = task.dt * np.arange(len(path.inputs)).reshape(-1, *[1] * (path.inputs.ndim - 2))
    before = np.concatenate([path.states[:1], path.states[:-2]]) if task.uses_rates else None
    return task.step_cost(path.states[:-1], path.inputs, times, goal, before)
