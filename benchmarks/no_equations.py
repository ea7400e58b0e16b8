"""Robot time to a swing-up, for each explorer, with no features and no control law given.

After each episode the served policy is tried on the true system. Those tries are not learned from.
"""

import re
import time
from functools import cache

import numpy as np
from scipy.ndimage import map_coordinates

from task_explore.errors import DataError
from task_explore.learner import Learner
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import load_task, parse_task
from task_explore.trials.run import episode_cost, serve

EXPLORERS = ("task_driven", "greedy", "d_optimal", "random")
STARTS, STEPS = 20, 200  # of Pendulum-v1, on which a policy is scored


class Timed:
    """A model's policy, given the states that it measures. It notes its calls' processor time."""

    def __init__(self, model, task, times):
        self.policy, self.dynamics, self.times = model.policy(), model.dynamics, times
        self.measured = np.isin(task.states, model.task.states)

    def __call__(self, x, *arguments, **options):
        began = time.thread_time()
        u = self.policy(x[..., self.measured], *arguments, **options)
        self.times.append(time.thread_time() - began)
        return u


def balances(task, world, model, times):
    """Whether, in the last of 6 s, the pole is within 0.2 rad of upright and the cart 0.3 m."""
    with make_plant(task, world, 5000) as plant:
        (episode,) = serve(task, [plant], Timed(model, task, times), 120)
    x, _, theta, _ = episode.states[-20:].T
    return bool(np.cos(theta).min() > np.cos(0.2) and np.abs(x).max() < 0.3)


def near_the_best(task, world, model, times):
    """Whether the mean cost is within 10% of dynamic programming's, from the same starts."""
    with make_plant(task, world, 5000) as plant:
        policy = Timed(model, task, times)
        episodes = [serve(task, [plant], policy, STEPS)[0] for _ in range(STARTS)]
    best = _interpolated(_best_costs(), *np.transpose([each.states[0] for each in episodes]))
    return np.mean([episode_cost(task, each) for each in episodes]) < 1.1 * best.mean()


@cache
def _best_costs():
    """Pendulum-v1's least cost over an episode, by value iteration on a grid."""
    theta = np.linspace(-np.pi, np.pi, 241)[:, None, None]
    omega, torque = np.linspace(-8, 8, 161)[:, None], np.linspace(-2, 2, 9)
    cost = theta**2 + 0.1 * omega**2 + 0.001 * torque**2
    omega = np.clip(omega + 0.05 * (15 * np.sin(theta) + 3 * torque), -8, 8)
    values = np.zeros(cost.shape[:2])
    for _ in range(STEPS // 2):  # by then every swing is over
        values = (cost + _interpolated(values, theta + 0.05 * omega, omega)).min(axis=2)
    return values - values.min()


def _interpolated(values, theta, omega):
    places = (theta + np.pi) % (2 * np.pi) / (2 * np.pi) * 240, (omega + 8) * 10
    return map_coordinates(values, places, order=1, mode="nearest")


def positions_only(task):
    """The task without its velocities, which its cost takes as rates."""
    text = re.sub(r", (v|omega)(: \[.*\])?(?=[],}])", "", task.source)
    return parse_task(text.replace("v**", "rate(x)**").replace("omega**", "rate(theta)**"))


def explore(learner, plant, measured):
    x = plant.reset(learner.episodes)[measured]
    for _ in range(learner.task.horizon):
        u = learner.act(x)
        learner.observe(x, u, x := plant.step(u)[measured])
    learner.end_episode()


def campaign(task, world, solved, checkpoints, seeds, explorers=EXPLORERS, velocities=True):
    """`checkpoints` count episodes."""
    told = task if velocities else positions_only(task)
    seconds = task.horizon * task.dt * np.array(checkpoints)
    print(
        f"{task.name}, {told.states}: runs of {len(seeds)} that succeed after {seconds.tolist()} s"
    )
    for explorer in explorers:
        began, table, times = time.process_time(), [], []
        for seed in seeds:
            with make_plant(task, world, seed) as plant:
                learner, row = Learner(told, explorer, seed=seed), []
                for episodes in checkpoints:
                    while learner.episodes < episodes:
                        explore(learner, plant, np.isin(task.states, told.states))
                    try:
                        row.append(solved(task, world, learner.model(), times))
                    except DataError:  # the world overflowed
                        row.append(False)
            table.append(row)
        print(
            f"  {explorer:12} {np.sum(table, axis=0)}; "
            f"{(time.process_time() - began) / len(seeds):.1f} s of processor a run"
            + (f"; steps {1e3 * np.quantile(times, [0.5, 0.99]).round(5)} ms" if times else ""),
            flush=True,
        )


def cartpole(seeds, explorers=EXPLORERS, checkpoints=(1, 2, 3), noise=0.0, velocities=True):
    task = load_task("cartpole")
    text = f"{load_world(task).source}sensor_noise: {{std: {noise}}}"
    world = parse_world(task, text, "cartpole")
    campaign(task, world, balances, checkpoints, seeds, explorers, velocities)


def pendulum(seeds, explorers=EXPLORERS, checkpoints=(1, 2), velocities=True):
    task = load_task("pendulum")
    world = load_world(task, "gym:Pendulum-v1")
    campaign(task, world, near_the_best, checkpoints, seeds, explorers, velocities)


def main(quick: bool = False) -> None:
    seeds = range(1000, 1001 if quick else 1050)
    cartpole(seeds)
    cartpole(seeds, EXPLORERS[:1], noise=0.01)
    cartpole(seeds, EXPLORERS[:1], (3, 6), noise=0.003, velocities=False)
    pendulum(seeds)
    pendulum(seeds, EXPLORERS[:1], (2, 8), velocities=False)
