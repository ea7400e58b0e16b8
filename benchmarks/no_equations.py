"""Robot time to a swing-up, for each explorer, with no features and no control law given.

After each episode the served policy is tried on the true system. Those tries are not learned from.
"""

import time
from functools import cache

import numpy as np
from scipy.ndimage import map_coordinates

from task_explore.errors import DataError
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import load_task
from task_explore.trials.run import Trial, episode_cost, serve

EXPLORERS = ("task_driven", "greedy", "d_optimal", "random")
STARTS, STEPS = 20, 200  # of Pendulum-v1, on which a policy is scored


class Timed:
    """A policy that notes the processor time of its calls."""

    def __init__(self, policy, times):
        self.policy, self.dynamics, self.times = policy, policy.dynamics, times

    def __call__(self, *arguments, **options):
        began = time.thread_time()
        u = self.policy(*arguments, **options)
        self.times.append(time.thread_time() - began)
        return u


def balances(task, world, model, times):
    """Whether, in the last of 6 s, the pole is within 0.2 rad of upright and the cart 0.3 m."""
    with make_plant(task, world, 5000) as plant:
        (episode,) = serve(task, [plant], Timed(model.policy(), times), 120)
    x, _, theta, _ = episode.states[-20:].T
    return bool(np.cos(theta).min() > np.cos(0.2) and np.abs(x).max() < 0.3)


def near_the_best(task, world, model, times):
    """Whether the mean cost is within 10% of dynamic programming's, from the same starts."""
    with make_plant(task, world, 5000) as plant:
        policy = Timed(model.policy(), times)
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


def campaign(task, world, solved, episodes, seeds, explorers=EXPLORERS):
    seconds = task.horizon * task.dt * np.arange(1, episodes + 1)
    print(f"{task.name}: runs of {len(seeds)} that succeed after {seconds.tolist()} s")
    for explorer in explorers:
        began, table, times = time.process_time(), [], []
        for seed in seeds:
            with Trial(task, world, explorer, seed=seed) as trial:
                row = []
                for _ in range(episodes):
                    trial.episode()
                    try:
                        row.append(solved(task, world, trial.learner.model(), times))
                    except DataError:  # the world overflowed
                        row.append(False)
            table.append(row)
        # The time after which a run never failed again; one more episode if its last try failed.
        needed = 1 + np.logical_or.accumulate(~np.array(table)[:, ::-1], axis=1).sum(axis=1)
        print(
            f"  {explorer:12} {np.sum(table, axis=0)}; mean time to stay solved "
            f"{needed.mean() * seconds[0]:.1f} s; "
            f"{(time.process_time() - began) / len(seeds):.1f} s of processor a run"
            + (f"; steps {1e3 * np.quantile(times, [0.5, 0.99]).round(5)} ms" if times else ""),
            flush=True,
        )


def cartpole(seeds, explorers=EXPLORERS, episodes=3, more=""):
    task = load_task("cartpole")
    world = parse_world(task, load_world(task).source + more, "cartpole")
    campaign(task, world, balances, episodes, seeds, explorers)


def pendulum(seeds, explorers=EXPLORERS, episodes=2):
    task = load_task("pendulum")
    campaign(task, load_world(task, "gym:Pendulum-v1"), near_the_best, episodes, seeds, explorers)


def main(quick: bool = False) -> None:
    seeds = range(1000, 1001 if quick else 1050)
    cartpole(seeds)
    cartpole(seeds, EXPLORERS[:1], more="sensor_noise: {std: 0.01}")
    pendulum(seeds)
