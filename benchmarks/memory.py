"""Plants with states that no sensor shows, and logs of closed loops with a slow disturbance.

The plants are linear, so the LQR that sees the true full state is the yardstick.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import expm, solve_discrete_are

from task_explore.estimation.estimator import Estimator
from task_explore.learner import Learner
from task_explore.records import Array, Episode
from task_explore.task.task import Task, parse_task

FIRST_SEED = 1000  # lower ones were used in tuning
EPISODES, SCORED = 8, 64

CART = """
{dt: 0.05, horizon: 40, states: [p, v], inputs: [force], start: {p: 1}, known: {p: p + dt*v},
 features: [p, v, force, 1], cost: p**2 + 0.1*v**2 + 0.01*force**2, power: 4, serve: stationary,
 limits: {force: [-10, 10], p: [-2, 2]}, fallback: {force: -2*p - 3*v}}
"""
POSITION = """
{dt: 0.05, horizon: 40, states: [p], inputs: [force], start: {p: 1}, features: [p, force, 1],
 cost: p**2 + 0.1*rate(p)**2 + 0.01*force**2, power: 4, serve: stationary,
 limits: {force: [-10, 10], p: [-2, 2]}, fallback: {force: -2*p - 3*rate(p)}}
"""
JOINT = """
{dt: 0.01, horizon: 150, states: [q, w], inputs: [torque], start: {q: 0.5}, known: {q: q + dt*w},
 features: [q, w, torque, 1], cost: q**2 + 0.01*w**2 + 0.002*torque**2, power: 9, serve: stationary,
 limits: {torque: [-15, 15], q: [-2, 2]}, fallback: {torque: -2*q - 0.5*w}}
"""


class Plant(NamedTuple):
    """s' = a s + b u + noise. The first states are measured, and the first two are in the cost."""

    task: str
    a: Array
    b: Array
    start: list[float]
    noise: list[float]  # standard deviations
    sensors: list[float]
    weights: tuple[float, float, float]  # of position, speed and input

    def episode(self, law, count: int, rng: np.random.Generator, observe=None) -> float:
        """The mean cost of `count` episodes abreast. `law` gets the true and measured states."""
        s, cost, n = np.tile(self.start, (count, 1)), 0.0, len(self.sensors)
        x = s[:, :n] + self.sensors * rng.standard_normal((count, n))
        for _ in range(parse_task(self.task).horizon):
            u = np.reshape(law(s, x), (count, 1))
            cost += (np.c_[s[:, :2], u] ** 2 @ self.weights).mean()
            s = s @ self.a.T + u * self.b + self.noise * rng.standard_normal(s.shape)
            x, before = s[:, :n] + self.sensors * rng.standard_normal((count, n)), x
            if observe:
                observe(before[0], u[0], x[0])
        return cost

    def best_cost(self, seed: int) -> float:
        """That of the LQR that sees the true full state, inside the input limits."""
        q, r = np.diag(np.pad(self.weights[:2], (0, len(self.a) - 2))), self.weights[2]
        value = solve_discrete_are(self.a, self.b[:, None], q, [[r]])
        gain = -self.b @ value @ self.a / (r + self.b @ value @ self.b)
        limit = parse_task(self.task).limit_input
        return self.episode(
            lambda s, _: limit(s @ gain[:, None]), SCORED, np.random.default_rng(seed)
        )


def _lagging(lag: float) -> Plant:
    kept = np.exp(-0.05 / lag)
    a = np.array([[1, 0.05, 0], [0, 0.99, 0.05 * kept], [0, 0, kept]])
    b = (1 - kept) * np.array([0, 0.05, 1])
    return Plant(CART, a, b, [1, 0, 0], [0, 0.005, 0], [0.001, 0.001], (1, 0.1, 0.01))


def _flexible() -> Plant:
    """A motor turns a load through a spring: (load, its speed, motor, its speed, torque)."""
    flow = np.zeros((5, 5))
    flow[[0, 2], [1, 3]] = 1
    flow[1], flow[3] = np.array([-60, 0, 60, 0, 0]) / 0.25, np.array([60, 0, -60, -0.2, 1]) / 0.05
    step = expm(0.01 * flow)[:4]
    noise, sensors = [0, 0.002, 0, 0.002], [1e-4, 2e-3]
    return Plant(JOINT, step[:, :4], step[:, 4], [0.5, 0, 0.5, 0], noise, sensors, (1, 0.01, 0.002))


_RIGID = np.array([[1, 0.05], [0, 0.99]]), np.array([0, 0.05]), [1, 0], [0, 0.005]
PLANTS = {
    "a lag of 0.5 s": _lagging(0.5),
    "a flexible joint": _flexible(),
    "position alone": Plant(POSITION, *_RIGID, [0.001], (1, 0.1, 0.01)),
    "nothing hidden": Plant(CART, *_RIGID, [0.001, 0.001], (1, 0.1, 0.01)),
}


def learned(plant: Plant, seed: int, task: Task | None = None) -> Learner:
    """After all the episodes."""
    learner, rng = Learner(task or parse_task(plant.task), seed=seed), np.random.default_rng(seed)
    for _ in range(EPISODES):
        plant.episode(lambda _, x: learner.act(x[0]), 1, rng, learner.observe)
        learner.end_episode()
    return learner


def cost_ratio(plant: Plant, learner: Learner, seed: int) -> float:
    """The served policy's cost over that of the full-state LQR, on the same noise."""
    policy = learner.policy()
    cost = plant.episode(lambda _, x: policy(x), SCORED, np.random.default_rng(seed))
    return cost / plant.best_cost(seed)


LOGGED = "{dt: 0.02, horizon: 100, states: [p, v], inputs: [force], known: {p: p + dt*v},\n"
LOGGED += " features: [p, v, force, 1], cost: p**2 + 0.1*v**2 + 0.01*force**2, power: 1}"


def closed_loop_log(seed: int, steps: int = 6000, **given: float) -> tuple[Episode, Array]:
    """A cart under PD control and an unmeasured force that wanders; and its true row of A."""
    rng = np.random.default_rng(seed)
    ranges = {"gain": (0.5, 2), "damping": (0.3, 3), "kp": (3, 12), "kd": (2, 6), "slow": (0.5, 6)}
    ranges |= {"push": (0.15, 0.8), "dither": (0.05, 0.8), "sensor": (0.001, 0.015)}
    drawn = {name: np.exp(rng.uniform(*np.log(span))) for name, span in ranges.items()} | given
    gain, damping, kp, kd, slow, push, dither, sensor = drawn.values()
    kept, p, v, d, rows = np.exp(-0.02 / slow), 0.0, 0.0, push * rng.normal(), []
    for draws in rng.standard_normal((steps + 1, 4)).tolist():
        seen = p + 0.1 * sensor * draws[0], v + sensor * draws[1]
        rows.append([*seen, force := dither * draws[2] - kp * seen[0] - kd * seen[1]])
        p, v = p + 0.02 * v, v + 0.02 * (gain * force + d - damping * v)
        d = kept * d + push * (1 - kept**2) ** 0.5 * draws[3]
    log, truth = np.array(rows), np.array([0, 1 - 0.02 * damping, 0.02 * gain, 0])
    return Episode(log[:-1, :2], log[:-1, 2:], log[1:, :2]), truth


def closed_loop_scores(seed: int, method: str | None = None, **given: float) -> tuple[Array, int]:
    """The errors of A in standard errors, and the delay that was found."""
    episode, truth = closed_loop_log(seed, **given)
    estimator = Estimator(parse_task(LOGGED), method)
    estimator.add(episode)
    found = estimator.fit()
    return (found.matrix[0] - truth) / np.sqrt(found.covariance[0].diagonal()), found.delay


def main(quick: bool = False) -> None:
    """The cost after 8 episodes, with memory and without; then the intervals' coverage."""
    seeds = range(FIRST_SEED, FIRST_SEED + (3 if quick else 20))
    for name, plant in PLANTS.items():
        off = [] if "rate" in plant.task else [plant.task.replace("{dt", "{memory: 0, dt")]
        for text in (plant.task, *off):
            learners = [learned(plant, seed, parse_task(text)) for seed in seeds]
            ratios = [cost_ratio(plant, *each) for each in zip(learners, seeds, strict=True)]
            memory = np.median([learner.model().memory for learner in learners])
            print(
                f"{name:18} median memory {memory:4.1f}: cost over the full-state LQR's: median "
                f"{np.median(ratios):.3f}, worst {max(ratios):.3f}",
                flush=True,
            )
    seeds = range(FIRST_SEED, FIRST_SEED + (10 if quick else 200))
    scores, delays = zip(*map(closed_loop_scores, seeds), strict=True)
    covered = ", ".join(f"{share:.0%}" for share in np.mean(np.abs(scores) < 1.645, axis=0))
    print(
        f"closed loops: 90% intervals cover p, v, force, 1 in {covered}; "
        f"{np.count_nonzero(delays)} false delays"
    )
