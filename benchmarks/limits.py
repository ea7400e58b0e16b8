"""Exploration inside limits, on task files of the kind that users write, and on awkward ones.

Limits are checked on the true state at every step. Trials are short and many, because the first
episodes of each are the dangerous ones. Design values use one task weight for all explorers: that
of a model learned on another seed.
"""

import time
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import yaml

from task_explore.exploration.explorers import EXPLORERS
from task_explore.learner import Learner
from task_explore.model import Model, design_value
from task_explore.plants.make import make_plant
from task_explore.plants.world import World, parse_world
from task_explore.records import Array
from task_explore.runtime.effort import steps_outside
from task_explore.task.task import Task, parse_task

FIRST_SEED = 1000
EPISODES = 20

CART = {
    "name": "cart",
    "dt": 0.05,
    "horizon": 40,
    "states": ["p", "v"],
    "inputs": ["force"],
    "start": {"p": 1.0},
    "features": ["p", "v", "force", 1],
    "known": {"p": "p + dt*v"},
    "cost": "p**2 + 0.1*v**2 + 0.01*force**2",
    "policy": "lqr",
    "power": 4,
    "limits": {"force": [-5, 5], "p": [-2, 2]},
    "fallback": {"force": "-2*p - 3*v"},
}
PD = {"parameters": {"kp": 1.0, "kd": 1.0}, "inputs": {"force": "-kp*p - kd*v"}}
DRAG = {"features": ["p", "v", "force", "v*abs(v)", 1], "policy": PD}
WITH_DRAG = "force - 0.4*v*abs(v) + 0.1"
NOISY_SENSORS = {"sensor_noise": {"std": {"p": 0.03, "v": 0.1}}}


@dataclass(frozen=True, eq=False)
class Case:
    """The cart with some keys changed (None removes one), and its true acceleration."""

    keys: dict = field(default_factory=dict)
    acceleration: str = "force - 0.2*v + 0.1"
    noise: float = 0.02  # of the speed, each step
    world: dict = field(default_factory=dict)
    scatter: float = 0.0  # the start's position is uniform within this
    prior: str | None = None  # the acceleration of the cart that the prior model was learned on


def _limits(**changed: list | None) -> dict:
    return {"limits": {name: pair for name, pair in (CART["limits"] | changed).items() if pair}}


def _fallback(law: str | None) -> dict:
    return {"fallback": law and {"force": law}}


def _nominal(gain: float) -> dict:
    return {"nominal": {"dynamics": {"v": f"v + dt*({gain})*force"}, "uncertainty": 0.1}}


CASES = {
    "cart": Case(),
    "no fallback": Case(_fallback(None)),
    "drag": Case(DRAG, WITH_DRAG),
    "no fallback, drag": Case(DRAG | _fallback(None), WITH_DRAG),
    "no fallback, strong": Case(_fallback(None), "8*force + 0.4"),
    "no fallback, delay": Case(_fallback(None), "2*force", world={"delay": "3 steps"}),
    "no fallback, drift": Case(_fallback(None), "force + 0.8"),
    "no fallback, rate": Case(_fallback(None) | {"rate_limits": {"force": 10}}, "2*force"),
    "no fallback, noisy": Case(_fallback(None), world=NOISY_SENSORS),
    "no fallback, speed": Case(_fallback(None) | _limits(v=[-1, 1])),
    "no fallback, side": Case(_fallback(None) | _limits(p=[0, "inf"])),
    "weak fallback": Case(_fallback("-0.1*p - 0.3*v"), "force - 0.05*v"),
    "ringing fallback": Case(_fallback("-4*p - 0.3*v")),
    "off-centre fallback": Case(_fallback("2.6 - 2*p - 3*v")),
    "strong input": Case(_fallback("-0.02*p - 0.03*v"), "100*force"),
    "weak input": Case({}, "0.05*force - 0.2*v", noise=0.005),
    "huge budget": Case({"power": 10_000} | _limits(force=None)),
    "pendulum": Case(
        {"start": {"p": 0.05}, "features": ["sin(p)", "v", "force"], "policy": PD}
        | _limits(p=[-0.5, 0.5], force=[-8, 8])
        | _fallback("-30*p - 8*v"),
        "10*sin(p) + force",
    ),
    "gravity": Case(
        {"trim": {"force": 9.8}}
        | _limits(p=[0, 2.5], force=[0, 20])
        | _fallback("9.8 + 6*(1 - p) - 4*v"),
        "force/1.15 - 9.8",
    ),
    "one-sided": Case(_limits(p=[-0.5, "inf"])),
    "start near a limit": Case({"start": {"p": 1.97}}),
    "start on a limit": Case({"start": {"p": 2}}, noise=0.001),
    "speed limit": Case(_limits(v=[-0.8, 0.8])),
    "rate limit": Case({"rate_limits": {"force": 6}}),
    "delay": Case(world={"delay": "4 steps"}),
    "sensor noise": Case(world=NOISY_SENSORS),
    "loud noise": Case(noise=0.15),
    "no noise": Case(noise=1e-9),
    "missing features": Case({}, "2*tanh(force/2) + 0.25*p**3 - 0.3*tanh(20*v)", noise=0.002),
    "stiff spring": Case(
        {"features": ["p", "v", "force", "p**3"], "policy": PD, "power": 16}
        | _limits(force=[-10, 10], p=[-1.5, 1.5]),
        "force - 20*p**3 - 1.5*v",
    ),
    "random start": Case({"start": {"p": 0}}, scatter=1.8),
    "bad units": Case(
        {"start": {"p": 1e-4}, "scale": {"force": 1e3}, "cost": "1e8*p**2 + 1e-8*force**2"}
        | _limits(p=[-2e-4, 2e-4], force=[-5e3, 5e3])
        | _fallback("-2e7*p - 3e7*v"),
        "1e-7*force - 0.2*v",
        noise=2e-6,
    ),
    "wrong nominal": Case(_nominal(0.2), "4*force"),
    "reversed nominal": Case(_nominal(-1) | _fallback(None), "2*force"),
    "wrong prior": Case({}, "4*force + 1", prior="0.5*force - v"),
    "short horizon": Case({"horizon": 4, "dt": 0.25}, noise=0.04),
    "fast clock": Case({"horizon": 200, "dt": 0.005}, noise=0.006),
}


@dataclass
class Outcome:
    """Totals over a trial."""

    model: Model
    breaches: int = 0  # steps with a state or an input outside its limits
    overdrawn: int = 0  # episodes over the budget
    used: list[float] = field(default_factory=list)  # each episode's share of the budget
    recovery: list[float] = field(default_factory=list)  # the fallback's energy, likewise
    closest: float = np.inf  # to a limit, as a share of the way from the middle
    seconds: list[float] = field(default_factory=list)  # of each `act`


@cache
def setting(case: Case) -> tuple[Task, World]:
    """The case's task file and world file."""
    task = parse_task(yaml.safe_dump({k: v for k, v in (CART | case.keys).items() if v}))
    world = {
        "dynamics": {"v": f"v + dt*({case.acceleration})"},
        "noise": {"std": {"v": case.noise}},
    }
    return task, parse_world(task, yaml.safe_dump(world | case.world), "world")


@cache
def reference(case: Case) -> Model:
    """A model of the case, learned on a seed of its own."""
    return trial(case, "task_driven", FIRST_SEED - 1).model


def trial(case: Case, explorer: str, seed: int, episodes: int = EPISODES) -> Outcome:
    """One learner, from knowing nothing."""
    task, world = setting(case)
    prior = case.prior and reference(replace(case, acceleration=case.prior, prior=None))
    learner, rng = Learner(task, explorer, seed=seed, prior=prior), np.random.default_rng(seed)
    outcome, plant = Outcome(learner.model(final=False)), make_plant(task, world, seed)
    for _ in range(episodes):
        x, u, states = plant.reset(), task.trim_input, []
        if case.scatter:
            x = plant._body.place(x + rng.uniform(-1, 1) * np.array([case.scatter, 0]))
        for _ in range(task.horizon):
            started, previous = time.thread_time(), u
            u = learner.act(x)
            outcome.seconds.append(time.thread_time() - started)
            outcome.breaches += not np.array_equal(u, task.limit_input(u, previous))
            learner.observe(x, u, following := plant.step(u))
            x = following
            states.append(plant.true_state)
        outcome.breaches += steps_outside(task, np.array(states))
        outcome.closest = min(outcome.closest, _closest(task, np.array(states)))
        outcome.overdrawn += learner.pilot.energy > task.budget
        outcome.used.append(learner.pilot.energy / task.budget)
        outcome.recovery.append(learner.pilot.recovery_energy / task.budget)
        learner.end_episode()
    outcome.model = learner.model(final=False)
    return outcome


def _closest(task: Task, states: Array) -> float:
    low, high = task.state_bounds
    width = np.where(np.isfinite(high - low), (high - low) / 2, 1.0)
    return float((np.minimum(states - low, high - states) / width).min())


def report(name: str, explorers: tuple[str, ...], seeds: range) -> None:
    """A line for each explorer."""
    case = CASES[name]
    for explorer in explorers:
        ends = [trial(case, explorer, seed) for seed in seeds]
        weight = reference(case).task_weight
        value = np.mean([design_value(weight, end.model.dynamics.gram) for end in ends])
        print(
            f"{name:20} {explorer:11} {len(ends) * EPISODES:4} episodes: "
            f"{sum(end.breaches for end in ends)} outside, "
            f"{sum(end.overdrawn for end in ends)} over budget, "
            f"closest {min(end.closest for end in ends):.2f}, "
            f"used {np.mean([end.used for end in ends]):4.0%}, "
            f"fallback {np.mean([end.recovery for end in ends]):4.0%}, "
            f"design value {value:.3g}, "
            f"act p99 {1e3 * np.percentile([end.seconds for end in ends], 99):.2f} ms",
            flush=True,
        )


def main(quick: bool = False) -> None:
    """1,000 episodes of each explorer on the first two cases, and 100 of two on the others."""
    for index, name in enumerate(CASES):
        explorers, trials = (EXPLORERS, 50) if index < 2 else (("task_driven", "random"), 5)
        report(name, explorers, range(FIRST_SEED, FIRST_SEED + (1 if quick else trials)))
