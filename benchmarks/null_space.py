"""The model-free learner: DeepSea beside tuned baselines, linear tasks, regret, and diagnosis.

Baselines are tuned for each size on seeds below 1000. Every figure is from seeds 1000 up.
"""

import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import task_explore as te
from benchmarks._null_space_baselines import LsviUcb, Rlsvi
from task_explore.control import lqr
from task_explore.null_space.diagnosis import AssumptionWarning
from task_explore.null_space.problems import FEATURE_MAPS, FiniteProblem, deep_sea
from task_explore.null_space.tasks import TaskAgent, TaskEnvironment
from task_explore.null_space.training import play_episode
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world
from task_explore.reports.plots import panels, render
from task_explore.task.quadratic import quadratic_cost

EXAMPLES = Path(__file__).parents[1] / "examples/null_space"
PLOT = Path("runs/null-space-regret.png")
STREAK = 50
RIDGES, SCALES = (1e-2, 1e-5, 1e-8), (0.03, 0.3, 3.0)
BASELINES = {
    "RLSVI": [partial(Rlsvi, ridge=r, scale=s) for r, s in product(RIDGES, SCALES)],
    "LSVI-UCB": [
        partial(LsviUcb, ridge=r, scale=s, ceiling=c)
        for r, s, c in product(RIDGES, SCALES, (1.0, np.inf))
    ],
}


def regrets(make_agent, problem, seed):
    """Each episode's expected regret, without end."""
    agent, q = make_agent(problem.features, problem.horizon, seed), problem.optimal_q()
    gaps = q.max(axis=2, keepdims=True) - q
    while True:
        played = play_episode(agent, problem)
        yield gaps[range(len(q)), played.states, played.actions].sum()


def deep_sea_episodes(make_agent, size, seed, feature_map="one_hot"):
    """Episodes before STREAK optimal ones in a row, or about 12 `size` at most."""
    run, played, last = regrets(make_agent, deep_sea(size, seed, feature_map), seed), 0, 0
    while played - last < STREAK and last < 12 * size:
        played += 1
        last = played if next(run) > 0 else last
    return last


def deep_sea_table(sizes, seeds):
    print(f"DeepSea, {len(seeds)} seeds: median (worst) episodes, and CPU seconds a seed")
    for size in sizes:
        rows = [(f"null-space, {name}", te.NullSpaceAgent, name) for name in FEATURE_MAPS]
        rows.append(("null-space, unguided", partial(te.NullSpaceAgent, guided=False), "rotated"))
        for name, grid in BASELINES.items():
            best = min(grid, key=lambda a: sum(deep_sea_episodes(a, size, s) for s in range(3)))
            rows.append((f"{name} {best.keywords}", best, "one_hot"))
        for name, make_agent, feature_map in rows:
            start = time.process_time()
            counts = [deep_sea_episodes(make_agent, size, seed, feature_map) for seed in seeds]
            seconds = (time.process_time() - start) / len(seeds)
            print(
                f"  N={size}  {np.median(counts):5.1f} ({max(counts):3})  {seconds:.2f} s  {name}"
            )


def riccati_cost(task, world):
    """The best cost on the true dynamics, for a task that has no `known` states."""
    n_x, size = len(task.states), len(task.states) + len(task.inputs)
    x, u = np.hsplit(np.eye(size + 1, size), [n_x])
    matrix = np.linalg.lstsq(task.phi(x, u), world.next_state(x, u), rcond=None)[0].T
    gains = lqr.finite_horizon(
        lqr.transition(task, matrix), lqr.step_costs(quadratic_cost(task))
    ).gains
    return lqr.episode_cost(task, matrix, np.zeros((n_x, n_x)), gains)


def linear_tasks(seeds):
    print(
        f"Linear tasks, {len(seeds)} seeds: first episode from which the cost is Riccati's to 1e-6"
    )
    integrator = te.load_task(EXAMPLES / "double_integrator.yaml")
    cases = [(integrator, EXAMPLES / "double_integrator_world.yaml"), (te.load_task("drone"), None)]
    for (task, path), pooled in product(cases, (False, True)):
        world, firsts, start = load_world(task, path).without_noise(), [], time.process_time()
        best = riccati_cost(task, world)
        for seed in seeds:
            agent, errors = TaskAgent(task, seed, pooled), [1.0]
            environment = TaskEnvironment(task, make_plant(task, world, seed))
            while max(errors[-5:]) > 1e-6 and len(errors) < agent.most_episodes:
                errors.append(abs(play_episode(agent, environment).reward / -best - 1))
            firsts.append(1 + np.flatnonzero(np.array(errors) > 1e-6)[-1])
        print(
            f"  {task.name}, {'pooled' if pooled else 'per step'}: median {np.median(firsts):g}, "
            f"worst {max(firsts)}, {(time.process_time() - start) / len(seeds):.2f} s a seed"
        )


def random_problem(seed, reward_noise):
    rng = np.random.default_rng([seed, 1])
    successors, rewards = rng.integers(6, size=(6, 3)), rng.random((6, 3))
    features = np.eye(18).reshape(6, 3, 18)
    return FiniteProblem(features, successors, rewards, 5, (0, 1), reward_noise, rng=rng)


def regret_plot(episodes, seeds):
    print(f"Mean regret, {len(seeds)} seeds; the exponent is over the last nine tenths of the run")
    families = {
        "DeepSea, N = 10, reward noise 0.1": partial(deep_sea, 10, reward_noise=0.1),
        "Random problems, reward noise 0.5": partial(random_problem, reward_noise=0.5),
    }
    t, tenth = np.arange(1, episodes + 1), episodes // 10
    with panels(2, height=3.4) as (figure, axes):
        for panel, (name, make_problem) in zip(axes, families.items(), strict=True):
            for label in ("known rewards", "noisy rewards"):
                total = np.zeros(episodes)
                for seed in seeds:
                    problem = make_problem(seed)
                    rewards = problem.rewards if label == "known rewards" else None
                    run = regrets(partial(te.NullSpaceAgent, rewards=rewards), problem, seed)
                    total += np.fromiter(run, float, episodes).cumsum() / len(seeds)
                print(
                    f"  {name}, {label}: {total[tenth - 1]:.1f} at {tenth}, {total[-1]:.1f} at "
                    f"{episodes}, exponent {np.log10(total[-1] / total[tenth - 1]):.2f}"
                )
                panel.loglog(t, total, label=label)
            root = total[tenth - 1] * np.sqrt(t[tenth:] / tenth)
            panel.loglog(t[tenth:], root, "--", color="grey", label="square root")
            panel.set(title=name, xlabel="episodes", ylabel="regret")
            panel.legend()
        PLOT.parent.mkdir(exist_ok=True)
        PLOT.write_bytes(render(figure, "png"))
    print(f"  plot: {PLOT}")


def diagnosis(sizes, seeds):
    print(f"DeepSea, {len(seeds)} seeds: the episode in which a slip of 0.1 is flagged")
    for size in sizes:
        flagged, false = [], 0
        for seed in seeds:
            problem = deep_sea(size, seed, slip=0.1)
            agent = te.NullSpaceAgent(problem.features, size, seed)
            while agent.diagnosis.deterministic and agent.episodes < 200:
                play_episode(agent, problem)
            flagged.append(agent.episodes)
            problem = deep_sea(size, seed, "ill_conditioned")
            agent = te.NullSpaceAgent(problem.features, size, seed)
            for _ in range(3 * size):
                play_episode(agent, problem)
            false += bool(agent.diagnosis.findings)
        print(
            f"  N={size}: median {np.median(flagged):g}, worst {max(flagged)}; clean runs: {false}"
        )


def main(quick: bool = False) -> None:
    sizes, seeds = ((10,), range(1000, 1003)) if quick else ((10, 20, 30), range(1000, 1020))
    deep_sea_table(sizes, seeds)
    linear_tasks(seeds[: 1 if quick else 10])
    regret_plot(500 if quick else 3000, seeds[: 2 if quick else 8])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AssumptionWarning)
        diagnosis(sizes, seeds)
