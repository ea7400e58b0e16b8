"""Random faults at random moments, and clean running, under the supervisor's default settings.

Sensor, wiring and timing faults and the clean hours drive the supervisor's own classes in simulated
time. Process faults, and a sample of the others, run on real processes.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.runtime.effort import steps_outside
from task_explore.runtime.vectors import get_stamp
from task_explore.task.task import Task, load_task
from tests.nodes.conftest import Lab
from tests.nodes.test_faults import Bench
from tests.nodes.test_on_a_robot import after, is_safe
from tests.runtime.rig import Cart, Fault, Frozen, Gain, Offset, Restamped, Rig, Thinned, cart_task

NODES = ("explorer", "estimator", "controller", "recorder")
PATIENCE = 400  # steps after a fault
CARTS: dict[str, dict[str, Any]] = {
    "noisy": {},
    "exact": {"noise": 0.0},
    "1 mm encoder": {"noise": 0.0, "encoder": 0.001},
    "very noisy, delayed": {"noise": 0.02, "delay": 3},
    "1 cm encoder": {"noise": 0.0, "encoder": 0.01, "gusts": 0.0},
    "flickering encoder": {"noise": 0.002, "encoder": 0.001},
    "stiction, exact": {"noise": 0.0, "gusts": 0.0, "stiction": 0.4},
    "stiction, averaged encoder": {"noise": 0.0, "encoder": 1e-4, "averaged": 5, "stiction": 0.4},
    "lagging": {"lag": 0.2, "delay": 1},
}
VEHICLES = {
    "quadrotor": "sensor_noise: {std: 0.002}",
    "quadrotor, exact": "",
    "quadrotor, poor link": "sensor_noise: {std: 0.005}\ndelay: 100 ms\ndropped: 5%",
    "racecar": "sensor_noise: {std: 0.005}",
    "diff_drive": "",
}
FAULTY = ("noisy", "exact", "1 mm encoder", "quadrotor", "quadrotor", "quadrotor, exact")


def _one(rng: np.random.Generator, size: int, value: float, others: float) -> np.ndarray:
    return np.where(np.arange(size) == rng.integers(size), value, others)


def _leap(rng: np.random.Generator, task: Task, low: float, high: float) -> np.ndarray:
    """In one of the positions, which come first."""
    by = _one(rng, len(task.known_states), rng.choice([-1, 1]) * rng.uniform(low, high), 0.0)
    return np.pad(by, (0, len(task.learned_states)))


FAULTS: dict[str, Callable[[np.random.Generator, Task], Fault]] = {
    "all readings frozen": lambda rng, task: Frozen(),
    "one reading frozen": lambda rng, task: Frozen([rng.integers(len(task.states))]),
    "glitch": lambda rng, task: Offset(_leap(rng, task, 0.3, 3), steps=1),
    "lasting jump": lambda rng, task: Offset(_leap(rng, task, 0.8, 10)),
    "NaN": lambda rng, task: Gain(sensor=_one(rng, len(task.states), np.nan, 1.0)),
    "motor reversed": lambda rng, task: Gain(motor=_one(rng, len(task.inputs), -1.0, 1.0)),
    "commands dropped": lambda rng, task: Gain(motor=0.0),
    "silence": lambda rng, task: Thinned(0.0),
    "rate falls": lambda rng, task: Thinned(rng.uniform(0.2, 0.5)),
    "stamps jump": lambda rng, task: Restamped(rng.choice([-1, 1]) * rng.uniform(0.5, 60)),
}


class Vehicle:
    """A plant whose lost messages are not sent."""

    def __init__(self, plant: Any) -> None:
        self._plant = plant

    @property
    def true_state(self) -> np.ndarray:
        return self._plant.true_state

    def step(self, u: np.ndarray) -> np.ndarray | None:
        x = self._plant.step(u)
        return None if np.isnan(x[0]) else x


@contextmanager
def started(robot: str, seed: int, episodes: int) -> Iterator[Rig]:
    if robot in CARTS:
        yield Rig(cart_task(), Cart(seed, **CARTS[robot]), episodes, "task_driven", seed).start()
        return
    task = load_task(robot.partition(",")[0])
    world = parse_world(task, load_world(task).source + VEHICLES[robot], robot)
    with make_plant(task, world, seed) as plant:
        yield Rig(task, Vehicle(plant), episodes, "task_driven", seed).start(piloted=True)


def new_goal(rig: Rig, rng: np.random.Generator) -> None:
    """Up to half a metre from the task's own, where that is a place."""
    if rig.task.name in ("cart", "quadrotor"):
        rig.goal = rig.task.goal_values * 0.5 + rng.uniform(-0.5, 0.5, len(rig.task.goal))


class Outcome(NamedTuple):
    steps: float  # from the first faulty reading to the first safe command; inf if there is none
    stopped: bool
    inside: bool  # whether the robot was truly inside its limits until then
    learned: int  # faulty steps that reached the estimator
    reason: str


def strike(robot: str, kind: str, seed: int) -> Outcome:
    """The fault comes in one of three episodes, a reset or the first seconds of serving."""
    rng = np.random.default_rng([seed, 1])
    with started(robot, seed, episodes=3) as rig:
        machine, breaches = rig.machine, []
        rig.run(int(rng.integers(1, 5 * rig.task.horizon)))
        assert machine.phase != "stopped", (robot, seed, machine.reason)
        rig.fault = FAULTS[kind](rng, rig.task)
        # A frozen sensor's first reading is still true.
        first = rig.steps + 1 + isinstance(rig.fault, Frozen)

        def is_over() -> bool:
            if steps_outside(rig.task, rig.robot.true_state):
                breaches.append(rig.steps)
            if rig.steps % 60 == 0:
                new_goal(rig, rng)
            return machine.phase == "stopped"

        stopped = rig.run(60 if kind == "glitch" else PATIENCE, is_over)
        rig.run(5)
    safe = min((step for step, _, safe in rig.commands if safe and step >= first), default=np.inf)
    last = first if kind == "glitch" else np.inf
    learned = sum(first <= step <= last for step in rig.learned_steps)
    inside = not breaches or breaches[0] > safe
    return Outcome(safe - first + 1, stopped, inside, learned, machine.reason)


def campaign(seeds: range, show: bool = False) -> None:
    outcomes = defaultdict(list)
    for index, seed in enumerate(seeds):
        kind = list(FAULTS)[index % len(FAULTS)]
        robot = FAULTY[index // len(FAULTS) % len(FAULTY)]
        outcome = strike(robot, kind, seed)
        outcomes[kind, "cart" if robot in CARTS else "quadrotor"].append(outcome)
        if show:
            print(seed, robot, kind, *outcome, sep=" | ", flush=True)
    print(f"{len(seeds)} faults in simulated time; steps of 50 ms to the safe command")
    for (kind, robot), found in sorted(outcomes.items()):
        steps, stopped, inside, learned, _ = zip(*found, strict=True)
        print(
            f"  {kind}, {robot}: {len(found)} faults, {sum(stopped)} stopped; median "
            f"{np.median(steps):g}, most {max(steps):g}, within five "
            f"{np.less_equal(steps, 5).sum()}; inside the limits {sum(inside)}; "
            f"learned from in {np.count_nonzero(learned)}, at most {max(learned)} steps"
        )


def clean(minutes: float, seeds: range, robots: tuple[str, ...] = (*CARTS, *VEHICLES)) -> None:
    """Six episodes, then equal times of following goals, resting at one, and being paused."""
    for robot in robots:
        steps, refused, ends = 0, 0, []
        for seed in seeds:
            rng = np.random.default_rng([seed, 2])
            with started(robot, seed, episodes=6) as rig:
                machine, total = rig.machine, round(60 * minutes / rig.task.dt)
                rig.run(total, lambda m=machine: m.phase not in ("reset", "explore"))
                third = (total - rig.steps) // 3 + 1
                for _ in range(third // 60 + 1):
                    new_goal(rig, rng)
                    rig.run(60)
                rig.run(third)
                ends += [f"{seed}: {machine.phase}: {machine.reason}"] * machine.failed
                if not machine.failed:
                    machine.halt("paused", "asked")
                    rig.run(third)
                    ends += [f"{seed}: in the pause: {machine.reason}"] * machine.failed
            steps, refused = steps + rig.steps, refused + machine.held
        print(f"  {robot}: {steps * rig.task.dt / 60:.1f} min, {refused} steps held, {ends}")


def on_processes(faults: tuple[str, ...], seed: int) -> None:
    """One graph on the stand-in puck at 10 Hz. A killed node ends it, so name at most one, last."""
    rng = np.random.default_rng([seed, 3])
    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        bench = Bench(lab, "reset: fallback")
        for fault in faults:
            bench.restart()
            lab.idle(rng.uniform(0, 4))
            assert lab.phase() in ("reset", "explore"), lab.status["supervisor"]
            verb, _, name = fault.partition(" ")
            node, struck = bench.graph.nodes().get(name), time.time_ns()
            getattr(node, verb)() if node else bench.strike(fault)
            lab.until(lambda: lab.phase() in ("stopped", "paused"))
            noticed = time.time_ns()
            lab.idle(0.3)
            safe = [get_stamp(c) for c in after(bench.commands, struck) if is_safe(c)]
            what = "safe command" if safe else "paused"
            delay = (min(safe, default=noticed) - struck) / 1e9
            print(
                f"  {fault}: {what} after {delay:.2f} s: {lab.status['supervisor']['message'][:60]}"
            )
            if verb == "suspend":
                node.resume()


def main(quick: bool = False) -> None:
    campaign(range(1000, 1010 if quick else 1240))
    print("on real processes, from the fault to the reaction")
    sample = ("frozen", "frozen x", "leap", "reversed", "ignored", "slow", "silent", "nan", "jump")
    for seed, name in enumerate(NODES[:1] if quick else NODES, 1000):
        hangs = ("suspend explorer", "suspend estimator", "suspend recorder")
        on_processes((*sample[seed % 2 :: 2], *hangs, f"kill {name}"), seed)
    print("clean running in simulated time; each run that ended early")
    clean(0.5 if quick else 2.5, range(1000, 1001 if quick else 1002))
