"""What `sparse` gains and costs, whether intervals hold, delay, noise, glitches and speed."""

import time
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter
from scipy.stats import ortho_group

from task_explore.analyst import assess
from task_explore.estimation.estimator import ESTIMATORS, Estimator
from task_explore.learner import Learner
from task_explore.models.dynamics import Dynamics
from task_explore.plants.world import World, load_world, parse_world
from task_explore.records import Array, Episode
from task_explore.task.task import Task, load_task, parse_task
from task_explore.trials.run import Trial
from task_explore.trials.scoring import Scorer

FIRST_SEED = 1000
# How many systems of each. Two runs on one system differ by chance, so a ratio near 1 needs many.
FAMILIES = {"dense": 60, "weakly coupled": 60, "rotated": 200, "badly scaled": 60}
UNITS = np.logspace(-3, 3, 6)  # of the badly scaled family's states
CART = """
{name: cart, dt: 0.05, horizon: 40, states: [p, v], inputs: [force], features: [p, v, force, 1],
 known: {p: p + dt*v}, start: {p: 1}, cost: p**2 + 0.1*v**2 + 0.01*force**2, power: 4,
 limits: {force: [-5, 5], p: [-2, 2]}, fallback: {force: -2*p - 3*v}}
"""


def main(quick: bool = False) -> None:
    print("Mean excess cost. `refit` is sparse on the data of the least_squares run.")
    for name, marks, trials in ("drone", (12, 50), 200), ("bumps", (25,), 20), ("car", (200,), 10):
        task = load_task(name)
        scorer = Scorer(task, load_world(task))
        compare(name, [scorer] * (2 if quick else trials), marks)
    for family, systems in FAMILIES.items():
        seeds = range(FIRST_SEED, FIRST_SEED + (2 if quick else systems))
        compare(family, [Scorer(*random_system(family, seed)) for seed in seeds], (12, 50))
    noisy_links(2 if quick else 20)
    glitches(2 if quick else 40)
    speed(quick)


def random_system(family: str, seed: int) -> tuple[Task, World]:
    """A system of the drone's size, with its cost, noise and budget."""
    rng, task = np.random.default_rng(seed), load_task("drone")
    truth = np.eye(6, 10) + 0.1 * np.eye(6, 10, 3)
    truth[5, 9] = -0.98
    units = np.ones(6)
    if family == "dense":
        truth = 0.3 * rng.standard_normal((6, 10))
        truth[:, :6] /= np.abs(np.linalg.eigvals(truth[:, :6])).max()
    elif family == "rotated":
        rotation = ortho_group.rvs(6, random_state=rng)
        truth = rotation @ np.c_[truth[:, :6] @ rotation.T, truth[:, 6:]]
    elif family == "weakly coupled":
        # From far below to well above the standard errors at 50 episodes.
        strength = 10 ** rng.uniform(-3, -1.7) * np.repeat([0.1, 0.3, 1.0], [3, 3, 4])
        truth += strength * rng.standard_normal((6, 10))
    else:
        units = UNITS
        extra = rng.standard_normal((6, 10)) * (rng.random((6, 10)) < 0.3)
        truth += extra * np.repeat([0.003, 0.01, 0.05], [3, 3, 4])
        truth *= units[:, None] / np.r_[units, np.ones(4)]
        squares = " + ".join(f"({x}/{unit})**2" for x, unit in zip(task.states, units, strict=True))
        task = _task(task.states, task.inputs, task.features, f"0.02*({squares})")
    rows = {
        state: " + ".join(f"({a})*{name}" for a, name in zip(row, task.features, strict=True))
        for state, row in zip(task.states, truth, strict=True)
    }
    variances = dict(zip(task.states, (0.1 * units**2).tolist(), strict=True))
    return task, parse_world(task, f"dynamics: {rows}\nnoise: {{variance: {variances}}}", family)


def compare(name: str, scorers: list[Scorer], marks: tuple[int, ...]) -> None:
    """One trial of each estimator in each scorer's world, with the default explorer."""
    results: dict[tuple[int, str], list[tuple[float, ...]]] = {}
    for seed, scorer in enumerate(scorers, FIRST_SEED):
        task, truth = scorer.task, scorer.truth
        for method in ESTIMATORS:
            refit = Estimator(task, "sparse", seed)
            with Trial(task, scorer.world, estimator=method, seed=seed) as trial:
                for count in range(1, marks[-1] + 1):
                    refit.add(trial.episode()[0])
                    models = {method: trial.learner.model()} if count in marks else {}
                    if "least_squares" in models:
                        models["refit"] = assess(task, refit.fit(), seed, count)
                    for label, model in models.items():
                        found = *scorer.score(model), _coverage(model.dynamics, truth.matrix)
                        results.setdefault((count, label), []).append(found)
    for (count, label), found in sorted(results.items()):
        excess, design, coverage = np.transpose(found)
        ratio = excess.mean() / np.mean(results[count, "least_squares"], axis=0)[0]
        print(
            f"{name:15} {count:3} episodes, {len(found):3} trials, {label:13} {excess.mean():8.4g} "
            f"+- {excess.std(ddof=1) / len(found) ** 0.5:.2g} (median {np.median(excess):.3g}, "
            f"worst {excess.max():.3g}), {ratio:.2f}x; design value {design.mean():.4g}; "
            f"90% intervals cover {coverage.mean():.1%}"
        )


def noisy_links(trials: int) -> None:
    """The drone with sensor noise as strong as its process noise, and 5% of states lost."""
    task = load_task("drone")
    clean = load_world(task)
    truth = Scorer(task, clean).truth.matrix
    for delay in 0, 1, 3:
        world = replace(clean, sensor_noise=np.diag(clean.noise), delay=delay * task.dt)
        fits = []
        for seed in range(FIRST_SEED, FIRST_SEED + trials):
            estimator = Estimator(task, "least_squares", seed)
            with Trial(task, world, seed=seed) as trial:
                for count in range(30):
                    x, u, following = trial.episode()[0]
                    lost = np.random.default_rng([seed, count]).random((len(x) + 1, 1)) < 0.05
                    gaps = np.where(lost, np.nan, 0.0)
                    estimator.add(Episode(x + gaps[:-1], u, following + gaps[1:]))
            fits.append(estimator.fit())
        print(
            f"noisy drone, 30 episodes, delay {delay}: found exactly in "
            f"{sum(fit.delay == delay for fit in fits)} of {trials} trials, worst miss "
            f"{max(abs(fit.delay - delay) for fit in fits)} steps; sensor variance "
            f"{np.mean([fit.sensor_noise for fit in fits]):.3f} of 0.1; 90% intervals cover "
            f"{np.mean([_coverage(fit, truth) for fit in fits]):.1%}"
        )


def glitches(trials: int) -> None:
    """A `Learner` on a cart, where one random sample of 320 is off in p (m) and v (m/s)."""
    for size in (0.0, 0.0), (0.03, 0.6), (0.3, 6.0):
        errors, left_out = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + trials):
            rng, learner = np.random.default_rng(seed), Learner(parse_task(CART), seed=seed)
            sensor = 0.001 * rng.standard_normal((8, 41, 2))
            sensor[rng.integers(8), rng.integers(41)] += size
            for noise in sensor:
                x = np.array([1.0, 0.0])
                for now, later in pairwise(noise):
                    seen, u = x + now, learner.act(x + now)
                    x = x + np.array([0.05 * x[1], rng.normal(0.05 * u[0] - 0.01 * x[1], 0.005)])
                    learner.observe(seen, u, x + later)
                learner.end_episode()
            dynamics = learner.model(final=False).dynamics
            errors.append(abs(dynamics.matrix[0, 1] - 0.99))
            left_out.append(dynamics.transitions < 320)
        print(
            f"cart with a glitch of {size}: v's weight is off by {np.median(errors):.4f} in the "
            f"median, {max(errors):.4f} at worst; steps left out in {sum(left_out)} of {trials}"
        )


def speed(quick: bool) -> None:
    """Processor time of `add` and `fit` with the default estimator."""
    states, inputs = [f"x{i}" for i in range(24)], [f"u{i}" for i in range(8)]
    curved = [f"{function}({x})" for function in ("sin", "cos", "tanh") for x in states]
    large = _task(states, inputs, [*states, *inputs, "1", *curved[:67]], "x0**2", 0.02, 200)
    small = _task(states[:6], inputs[:3], [*states[:6], *inputs[:3], "1"], "x0**2", 0.01, 100)
    cases = [
        ("drone's size, 50 episodes", load_task("drone"), 50, 50),
        ("24 states, 100 features, 20 episodes", large, 20, 200),
        ("an hour at 100 Hz", small, 1, 360_000),
        ("ten hours at 100 Hz", small, 1, 3_600_000),
    ]
    for name, task, count, steps in cases[: 1 if quick else None]:
        for sensor in 0.0, 0.1:
            episodes = [_lagging(task, steps, sensor, seed) for seed in range(count)]
            tracemalloc.start()
            _update_times(task, episodes)  # which also loads the compiled code
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            times = _update_times(task, episodes)
            print(
                f"{name}, sensor noise {sensor}: {1e3 * np.mean(times):.2f} ms an update, "
                f"{1e3 * max(times):.2f} ms at worst, {peak / 1e6:.1f} MB at the peak"
            )


def _update_times(task: Task, episodes: list[Episode]) -> list[float]:
    estimator, times = Estimator(task), []
    for episode in episodes:
        start = time.process_time()
        estimator.add(episode)
        estimator.fit()
        times.append(time.process_time() - start)
    return times


def _lagging(task: Task, steps: int, sensor: float, seed: int) -> Episode:
    """Each state is a first-order lag on one input."""
    rng, n_x = np.random.default_rng(FIRST_SEED + seed), len(task.states)
    inputs = lfilter([0.5], [1, -0.85], rng.standard_normal((steps + 1, len(task.inputs))), axis=0)
    pushes = 0.2 * inputs[:, np.arange(n_x) % len(task.inputs)]
    states = lfilter([0, 1], [1, -0.95], rng.normal(pushes, 0.1), axis=0)
    states = rng.normal(states, sensor)
    return Episode(states[:-1], inputs[:-1], states[1:])


def _task(
    states: list[str],
    inputs: list[str],
    features: list[str],
    state_cost: str,
    dt: float = 0.1,
    horizon: int = 50,
) -> Task:
    affine = len(features) == len(states) + len(inputs) + 1
    policy = "lqr" if affine else {"parameters": {"k": 0}, "inputs": dict.fromkeys(inputs, "k")}
    return parse_task(
        f"name: benchmark\ndt: {dt}\nhorizon: {horizon}\npower: 10\nstates: {states}\n"
        f"inputs: {inputs}\nfeatures: {features}\npolicy: {policy}\n"
        f"cost: {state_cost} + 0.2*{' + '.join(f'{u}**2' for u in inputs)}"
    )


def _coverage(dynamics: Dynamics, truth: Array) -> float:
    errors = np.sqrt(np.einsum("ijj->ij", dynamics.covariance))
    return float(np.mean(np.abs(dynamics.matrix - truth) < 1.645 * errors))


if __name__ == "__main__":
    main()
