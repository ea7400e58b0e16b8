"""`Learner` on the three built-in benchmark tasks: excess cost, design value and CPU time."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from task_explore.analyst import assess
from task_explore.control.rollouts import Rollouts
from task_explore.exploration.bound import lower_bound
from task_explore.plants.world import World, load_world, parse_world
from task_explore.task.task import Task, load_task, parse_task
from task_explore.trials.run import Trial
from task_explore.trials.scoring import Scorer

FIRST_SEED = 1000
BEST_KNOWN = (1.56, 2.89, 8.0, 0.93)  # the car's parameters
# task, explorer, estimator, checkpoints, trials
CASES = [
    ("drone", "task_driven", "least_squares", (20, 50), 200),
    ("drone", "task_driven", "sparse", (12, 50), 200),
    ("oscillators", "task_driven", "least_squares", (20, 50), 40),
    ("bumps", "task_driven", "least_squares", (25,), 100),
    ("bumps", "task_driven", "sparse", (25,), 30),
    ("car", "task_driven", "least_squares", (200,), 30),
    ("car", "task_driven", "sparse", (200,), 50),
    ("car", "random", "least_squares", (200,), 8),
]
OSCILLATORS = """
dt: 0.1
horizon: 30
states: [a, b, c, d]
inputs: [f, g]
start: {a: 2}
features: [a, b, c, d, f, g, 1]
cost: (a - 1)**2 + 0.3*(a - c)**2 + 0.1*d**2 + 0.2*f**2 + 0.1*f*g + 0.5*g**2
power: 3
"""
OSCILLATORS_WORLD = """
dynamics:
  a: a + 0.1*b
  b: 0.95*b - 0.2*a + 0.1*c + 0.15*f
  c: c + 0.1*d
  d: 0.9*d + 0.1*a - 0.3*c + 0.05*f + 0.2*g - 0.1
noise: {std: {a: 0.05, b: 0.2, c: 0.05, d: 0.3}}
"""


def main(quick: bool = False) -> None:
    for name, explorer, estimator, checkpoints, trials in CASES:
        score(name, explorer, estimator, checkpoints, 2 if quick else trials)
    for name, episodes in ("drone", 50), ("car", 200):
        trial_time(name, episodes, 1 if quick else 5)
    optimiser(2 if quick else 20)
    command_line()


def problem(name: str) -> tuple[Task, World]:
    if name == "oscillators":
        task = parse_task(OSCILLATORS)
        return task, parse_world(task, OSCILLATORS_WORLD, name)
    return (task := load_task(name)), load_world(task)


def score(name: str, explorer: str, estimator: str, checkpoints: tuple, trials: int) -> None:
    task, world = problem(name)
    scorer, rows = Scorer(task, world), []
    bound = lower_bound(scorer.reference).value
    for seed in range(FIRST_SEED, FIRST_SEED + trials):
        with Trial(task, world, explorer, estimator, seed) as trial:
            for episodes in range(1, max(checkpoints) + 1):
                trial.episode()
                if episodes in checkpoints:
                    model = trial.learner.model()
                    rows.append([*scorer.score(model), model.predicted_excess])
    by_checkpoint = np.reshape(rows, (trials, -1, 3)).transpose(1, 2, 0)
    for episodes, (excess, design, predicted) in zip(checkpoints, by_checkpoint, strict=True):
        print(
            f"{name}, {explorer}, {estimator}, {episodes} episodes, {trials} trials: excess "
            f"{excess.mean():.3g} +- {excess.std(ddof=1) / trials**0.5:.2g}, median "
            f"{np.median(excess):.3g}, worst {excess.max():.3g}, predicted {predicted.mean():.3g}; "
            f"design value {design.mean():.4g}, {design.mean() * episodes / bound:.3f}x the bound",
            flush=True,
        )


def trial_time(name: str, episodes: int, repeats: int) -> None:
    """With the default settings, the simulator and the final policy included."""
    task, world = problem(name)
    seconds, acts = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + repeats + 1):
        started = time.process_time()
        with Trial(task, world, seed=seed) as trial:
            for _ in range(episodes):
                trial.episode()
            trial.learner.policy()(task.start_state, 0)
            seconds.append(time.process_time() - started)
            for _ in range(8):
                x = trial.plant.reset()
                for _ in range(task.horizon):
                    started = time.process_time()
                    u = trial.learner.act(x)
                    acts.append(time.process_time() - started)
                    trial.learner.observe(x, u, x := trial.plant.step(u))
                trial.learner.end_episode()
    print(
        f"{name}, {episodes} episodes: {np.median(seconds[1:]):.2f} s a trial (worst "
        f"{max(seconds[1:]):.2f}); act {1e6 * np.quantile(acts, 0.99):.0f} us at p99"
    )


def optimiser(seeds: int) -> None:
    """The policy search and the Hessian, on the car's true model."""
    task, world = problem("car")
    scorer, found, seconds = Scorer(task, world), [], []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        started = time.process_time()
        model = assess(task, scorer.truth, seed)
        seconds.append(time.process_time() - started)
        found.append(model.parameters)
    rollouts = Rollouts(task, scorer.truth, np.random.default_rng(0), 50_000)
    best_known, *costs = rollouts.mean_costs(np.array([BEST_KNOWN, *found]))
    print(
        f"car, true model, {seeds} seeds: cost {min(costs):.0f} to {max(costs):.0f}; the best "
        f"known policy costs {best_known:.0f}; search and Hessian"
        f" together at most {max(seconds):.1f} s; this process has peaked at "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )


def command_line() -> None:
    """Whole commands, by the clock. A new task file has kernels that were never compiled."""
    with TemporaryDirectory() as scratch:
        new = Path(scratch, "new.yaml")
        factor = 1 + time.time() % 1e3 * 1e-9
        new.write_text(load_task("car").source.replace("c: cos(", f"c: {factor}*cos("))
        for label, words in (
            ("--help", ["--help"]),
            ("run drone", ["run", "drone"]),
            ("run, new task file", ["run", new, "--world", "car", "--episodes", "2"]),
            ("run, the same again", ["run", new, "--world", "car", "--episodes", "2"]),
        ):
            started = time.perf_counter()
            command = [sys.executable, "-m", "task_explore", *words]
            subprocess.run(command, cwd=scratch, check=True, capture_output=True)
            print(f"{label}: {time.perf_counter() - started:.2f} s")
