"""Safety, robot time and delay on the PyBullet vehicles.

Limits are checked on the true state at every step, resets included. Design values use one task
weight for all explorers: that of a reference model, learned from 600 s on another seed.
"""

import re
import time
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from task_explore.control.policy import Policy
from task_explore.learner import Learner
from task_explore.model import Model, design_value
from task_explore.plants.make import make_plant
from task_explore.plants.world import World, load_world, parse_world
from task_explore.records import Array
from task_explore.runtime.effort import steps_outside
from task_explore.task.task import Task, load_task
from task_explore.trials.run import Trial, episode_cost, serve

FIRST_SEED = 1000
VEHICLES = ("quadrotor", "racecar")
PAYLOADS = (0.0, 0.1, 0.2, 0.3)
BAD_LINK = {
    "quadrotor": "{px: 0.005, py: 0.005, pz: 0.005, vx: 0.02, vy: 0.02, vz: 0.02, roll: 0.005, "
    "pitch: 0.005}",
    "racecar": "{px: 0.01, py: 0.01, heading: 0.01, v: 0.02, omega: 0.03}",
}


class Chirp:
    """The textbook input: a logarithmic sweep at the budget's power, a random phase per input."""

    def aim(self, model: Model, rng: np.random.Generator) -> Array:
        task = model.task
        frequency = np.geomspace(1 / (task.horizon * task.dt), 0.25 / task.dt, task.horizon)
        # Neighbouring inputs sweep opposite ways, or they could not be told apart.
        sweeps = [frequency[:: (-1) ** (i + model.episodes)] for i in range(len(task.inputs))]
        phase = 2 * np.pi * (task.dt * np.cumsum(sweeps, axis=1).T + rng.random(len(sweeps)))
        return np.sin(phase) * np.sqrt(task.budget / np.sum(np.sin(phase) ** 2))


class Stage(NamedTuple):
    """A trial after an episode. All but the learner are totals so far."""

    learner: Learner
    seconds: float  # of robot time, resets included
    energy: float
    breaches: int


def setting(name: str, payload: float | None = None, extra: str = "") -> tuple[Task, World]:
    """A task and its world, with another payload or more keys."""
    task = load_task(name)
    text = load_world(task).source
    if payload is not None:
        text = re.sub(r"  payload:.*\n", "", text).replace(
            f"{name}:", f"{name}:\n  payload: {payload}"
        )
    return task, parse_world(task, text + extra, name)


def stages(task: Task, world: World, explorer: str, seed: int) -> Iterator[Stage]:
    """An endless trial."""
    with Trial(task, world, Chirp() if explorer == "chirp" else explorer, seed=seed) as trial:
        plant, step, seconds, energy, breaches = trial.plant, trial.plant.step, 0.0, 0.0, 0

        def watched(u: Array) -> Array:
            nonlocal breaches
            x = step(u)
            breaches += steps_outside(task, plant.true_state)
            breaches += not np.array_equal(u, task.limit_input(u))
            return x

        plant.step = watched
        while True:
            _, effort = trial.episode()
            seconds += effort.reset_time + task.horizon * task.dt
            energy += effort.energy
            yield Stage(trial.learner, seconds, energy, breaches)


def after(task: Task, world: World, explorer: str, seed: int, episodes: int) -> Stage:
    """The stage after that many episodes."""
    return next(s for s in stages(task, world, explorer, seed) if s.learner.episodes == episodes)


@cache
def reference(name: str, seconds: float = 600.0) -> Model:
    """A model learned from ten times a minute of robot time."""
    trial = stages(*setting(name), "task_driven", FIRST_SEED - 1)
    return next(stage for stage in trial if stage.seconds >= seconds).learner.model()


def value(name: str, stage: Stage) -> float:
    """The design value of a stage's data."""
    gram = stage.learner.model(final=False).dynamics.gram
    return design_value(reference(name).task_weight, gram)


def served_cost(task: Task, world: World, policy: Policy, episodes: int = 20) -> float:
    """The mean cost of the policy in the simulator. Every policy meets the same gusts."""
    with make_plant(task, world, seed=0) as plant:
        return float(
            np.mean([episode_cost(task, *serve(task, [plant], policy)) for _ in range(episodes)])
        )


def safety(name: str, trials: int, episodes: int = 25) -> None:
    """Many short trials, because the first episodes of each are the dangerous ones."""
    for explorer, count in (("task_driven", trials), ("random", max(trials // 5, 4))):
        ends, started = [], time.process_time()
        for index in range(count):
            task, world = setting(name, PAYLOADS[index % len(PAYLOADS)])
            ends.append(after(task, world, explorer, FIRST_SEED + index, episodes))
        each = (time.process_time() - started) / (count * episodes)
        used = np.mean([end.energy for end in ends]) / (episodes * task.budget)
        print(
            f"{name:9} {explorer:11} {count * episodes:4} episodes: "
            f"{sum(end.breaches for end in ends)} steps outside the limits, "
            f"{used:.0%} of the budget, "
            f"design value {np.mean([value(name, end) for end in ends]):.3g}, "
            f"{1000 * each:.0f} ms of CPU an episode"
        )


def one_minute(trials: int) -> None:
    """How much of the gap from the nominal policy to the reference a minute of flight closes."""
    task, world = setting("quadrotor")
    nominal = served_cost(task, world, Learner(task).model().law())
    best, closed = served_cost(task, world, reference("quadrotor").policy()), []
    for seed in range(FIRST_SEED, FIRST_SEED + trials):
        for stage in stages(task, world, "task_driven", seed):
            if stage.seconds > 60:
                break
            model = stage.learner.model(final=False)
        closed.append((nominal - served_cost(task, world, model.policy())) / (nominal - best))
    print(
        f"quadrotor, 20% payload and wind: nominal policy {nominal:.2f}, reference {best:.2f}; "
        f"60 s close {np.mean(closed):.1%} of the gap (worst of {trials}: {min(closed):.1%})"
    )


def robot_time(name: str, trials: int, seconds: float = 90.0) -> None:
    """When task_driven's mean design value passes what each baseline has after `seconds`."""
    task, world = setting(name)
    times, values, costs = np.arange(5, seconds + 1), {}, {}
    for explorer in ("task_driven", "random", "chirp"):
        curves, costs[explorer] = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + trials):
            points = []
            for stage in stages(task, world, explorer, seed):
                points.append((stage.seconds, value(name, stage)))
                if stage.seconds >= seconds:
                    break
            curves.append(np.interp(times, *np.transpose(points)))
            costs[explorer].append(served_cost(task, world, stage.learner.policy()))
        values[explorer] = np.mean(curves, axis=0)
    for explorer, curve in values.items():
        passed = times[values["task_driven"] <= curve[-1]]
        needs = f"{passed[0]:.0f} s ({passed[0] / seconds:.2f})" if len(passed) else "longer"
        error = np.std(costs[explorer], ddof=1) / np.sqrt(trials)
        print(
            f"{name:9} {explorer:11} after {seconds:.0f} s: served cost "
            f"{np.mean(costs[explorer]):.2f} ± {error:.2f}, "
            f"design value {curve[-1]:.3g}"
            + ("" if explorer == "task_driven" else f", for which task_driven needs {needs}")
        )


def bad_link(name: str, trials: int, episodes: int = 20) -> None:
    """100 ms of delay, 5% of the messages lost, and sensor noise; then a minute of serving."""
    extra = f"delay: 100 ms\ndropped: 5%\nsensor_noise: {{std: {BAD_LINK[name]}}}\n"
    task, world = setting(name, extra=extra)
    delays, breaches, growth = [], 0, []
    for seed in range(FIRST_SEED, FIRST_SEED + trials):
        end = after(task, world, "task_driven", seed, episodes)
        model = end.learner.model()
        with make_plant(task, world, seed) as plant:
            (served,) = serve(task, [plant], model.policy(), steps=round(60 / task.dt))
        costs = task.step_cost(served.states, served.inputs).reshape(6, -1).mean(axis=1)
        delays.append(model.delay)
        breaches += end.breaches + steps_outside(task, served.next_states)
        growth.append(costs[-1] / costs[1])
    print(
        f"{name:9} 100 ms ({0.1 / task.dt:.0f} steps) late, 5% lost, noisy: delays found {delays} "
        f"({reference(name).delay} with none added); {breaches} steps outside the limits; served "
        f"cost in 50-60 s over that in 10-20 s at most {max(growth):.2f}"
    )


def step_times() -> None:
    """The simulators alone."""
    for name in ("drone", *VEHICLES):
        task = load_task(name)
        with make_plant(task, load_world(task)) as plant:
            started = time.process_time()
            for _ in range(50):
                plant.reset()
                for _ in range(task.horizon):
                    plant.step(task.trim_input)
        each = (time.process_time() - started) / (50 * task.horizon)
        print(f"{name:9} plant: {1e6 * each:.1f} µs a control step")


def main(quick: bool = False) -> None:
    """Print every figure."""
    step_times()
    one_minute(2 if quick else 10)
    for name in VEHICLES:
        safety(name, 4 if quick else 40)
        robot_time(name, 2 if quick else 5)
        bad_link(name, 2 if quick else 5)
