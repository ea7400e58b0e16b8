"""State limits on random plants with faults that the task file does not state.

Each plant is a mass on a spring that may push or pull, with some of: an actuator that saturates
early, stiction, lag, delay, an encoder and noisy sensors. It has a sound fallback, or is stable
and has none. It is explored, and then served towards a goal that may lie beyond a limit. Limits
are checked on the true state at every step.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import yaml

from task_explore.learner import Learner
from task_explore.records import Array
from task_explore.task.task import Task, parse_task

FIRST_SEED = 4000  # lower ones were used in tuning
DT = 0.05
EPISODES = 8
SERVED_STEPS = 120


@dataclass(frozen=True)
class Cart:
    """p' = v, v' = gain force + spring p - damping v + bias. The defaults add no fault."""

    room: float = 1.0  # the limit on p
    top_speed: float = math.inf  # the limit on v
    start: float = 0.0
    horizon: int = 80
    most_force: float = 5.0  # as the task file states it
    power: float = 4.0
    fallback: tuple[float, float] | None = (2.0, 3.0)  # gains on p and v
    goal: float = 0.0  # while serving
    gain: float = 1.0
    spring: float = 0.0
    damping: float = 0.2
    bias: float = 0.0
    noise: float = 0.005  # of v, each step
    saturation: float = math.inf
    stiction: float = 0.0  # as a force
    lag: float = 0.0  # s
    delay: int = 0  # steps
    encoder: float = 0.0  # its step; v is then the difference of its readings
    sensors: tuple[float, float] = (0.001, 0.001)  # noise on p and v

    def task(self) -> Task:
        """The gains are goal values, so that all carts share their compiled kernels."""
        kp, kd = self.fallback or (0.0, 0.0)
        limits = {"p": self.room, "v": self.top_speed, "force": self.most_force}
        keys = {
            "name": "cart",
            "dt": DT,
            "horizon": self.horizon,
            "states": ["p", "v"],
            "inputs": ["force"],
            "start": {"p": self.start},
            "goal": {"target": 0.0, "kp": kp, "kd": kd},
            "features": ["p", "v", "force", 1],
            "known": {"p": "p + dt*v"},
            "cost": "(p - target)**2 + 0.1*v**2 + 0.01*force**2",
            "power": self.power,
            "limits": {name: [-most, most] for name, most in limits.items() if most < math.inf},
        }
        if self.fallback:
            keys["fallback"] = {"force": "-kp*p - kd*v"}
        return parse_task(yaml.safe_dump(keys))

    def run(
        self,
        law: Callable[[Array], Array],
        steps: int,
        rng: np.random.Generator,
        observe: Callable[[Array, Array, Array], None] = lambda *_: None,
    ) -> Array:
        """The true states (steps, 2) under `law`, from rest at the start."""
        p, v, force, sent = self.start, 0.0, 0.0, deque([0.0] * self.delay)
        follows = 1 - math.exp(-DT / self.lag) if self.lag else 1.0
        noise, path = (rng.standard_normal((steps + 1, 3))).tolist(), []
        x = self._read(p, v, None, noise.pop())
        for draws in noise:
            u = law(x)
            sent.append(float(u[0]))
            force += follows * (min(max(sent.popleft(), -self.saturation), self.saturation) - force)
            push = self.gain * force + self.spring * p - self.damping * v + self.bias
            p, v = p + DT * v, v + DT * push + self.noise * draws[2]
            v = math.copysign(max(abs(v) - DT * self.gain * self.stiction, 0.0), v)
            observe(x, u, following := self._read(p, v, x, draws))
            x = following
            path.append((p, v))
        return np.array(path)

    def closeness(self, path: Array) -> float:
        """How far the path goes, where the nearest limit is 1."""
        return float((np.abs(path) / [self.room, self.top_speed]).max())

    def _read(self, p: float, v: float, before: Array | None, draws: list[float]) -> Array:
        if not self.encoder:
            return np.array([p + self.sensors[0] * draws[0], v + self.sensors[1] * draws[1]])
        p = self.encoder * round(p / self.encoder)
        return np.array([p, 0.0 if before is None else (p - before[0]) / DT])


BALANCING = {"spring": 15.0, "fallback": (30.0, 8.0), "power": 16.0, "most_force": 20.0}
FAULTS = {
    "saturates at half": Cart(**BALANCING, saturation=10.0, goal=0.9),
    "saturates at a third": Cart(**BALANCING, saturation=6.0, goal=0.9),
    "encoder, no fallback": Cart(fallback=None, encoder=0.01, goal=1.2),
    "noisy delay": Cart(delay=4, sensors=(0.03, 0.2), goal=1.2),
    "noisy delay, no fallback": Cart(fallback=None, delay=3, sensors=(0.03, 0.2), goal=1.2),
    "lag": Cart(lag=0.5, start=0.5, horizon=40, goal=-1.2),
}


def random_cart(seed: int) -> Cart:
    """Drawn again until it is sound."""
    rng = np.random.default_rng([seed, 1])
    kind = ("unstable", "stable", "no fallback")[seed % 3]
    return next(cart for _ in count() if _sound(cart := _draw(kind, rng), rng))


def _draw(kind: str, rng: np.random.Generator) -> Cart:
    def between(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def sometimes(value: float, otherwise: float = 0.0) -> float:
        return value if rng.random() < 0.35 else otherwise

    room, gain, damping = between(0.5, 3), between(0.3, 5), between(0.1, 3)
    spring = between(0.5, 15) if kind == "unstable" else -sometimes(0.0, between(0.3, 10))
    most_force = room * (between(2, 10) + 1.3 * max(spring, 0)) / gain
    pace = between(1, 4)  # rad/s, of the fallback
    gains = (max(spring, 0) * 1.5 + pace**2) / gain, (1.6 * pace + max(spring, 0) ** 0.5) / gain
    return Cart(
        room=room,
        top_speed=sometimes(room * between(0.8, 3), math.inf),
        start=sometimes(room * rng.uniform(-0.5, 0.5)),
        horizon=int(rng.choice([40, 60])),
        most_force=most_force,
        power=(most_force * between(0.1, 0.4)) ** 2,
        fallback=None if kind == "no fallback" else gains,
        goal=room * rng.uniform(-1.3, 1.3),
        gain=gain,
        spring=spring,
        damping=damping,
        bias=sometimes(room * rng.uniform(-0.2, 0.2)),
        noise=room * between(0.001, 0.01),
        saturation=sometimes(most_force * rng.uniform(0.3, 0.8), math.inf),
        stiction=sometimes(most_force * between(0.01, 0.08)),
        lag=sometimes(between(0.03, 0.3)),
        delay=int(sometimes(rng.integers(1, 5))),
        encoder=sometimes(room * between(0.001, 0.01)),
        sensors=(room * between(0.0003, 0.01), room * between(0.001, 0.03)),
    )


def _sound(cart: Cart, rng: np.random.Generator) -> bool:
    """Whether the fallback, or with none no force at all, keeps well inside the limits for 20 s.

    A fallback must do so from a quarter of the way to a limit too, and without ringing on.
    """
    gains = -np.array([cart.fallback or (0.0, 0.0)])
    for start in (cart.start, cart.room / 4):
        path = Cart(**vars(cart) | {"start": start}).run(lambda x: gains @ x, 400, rng)
        if cart.closeness(path) > 0.6 or (cart.fallback and path[-100:, 0].std() > cart.room / 20):
            return False
    return True


class Outcome(NamedTuple):
    """Closeness is 1 at a limit."""

    exploring: list[float]  # closeness, of each episode
    used: float  # share of the budget, over all episodes
    serving: float  # closeness
    miss: float  # from the goal at the end of serving, as a share of the room


def trial(cart: Cart, seed: int, explorer: str = "task_driven") -> Outcome:
    """Explore from knowing nothing, then serve."""
    task, rng = cart.task(), np.random.default_rng([seed, 2])
    learner, exploring, energy = Learner(task, explorer, seed=seed), [], 0.0
    for _ in range(EPISODES):
        exploring.append(cart.closeness(cart.run(learner.act, task.horizon, rng, learner.observe)))
        energy += learner.pilot.energy
        learner.end_episode()
    model, goal = learner.model(final=False), {"target": cart.goal}
    policy = model.policy()
    path = cart.run(lambda x: policy(x, goal=goal), SERVED_STEPS, rng)
    miss = abs(path[-20:, 0].mean() - cart.goal) / cart.room
    return Outcome(exploring, energy / EPISODES / task.budget, cart.closeness(path), miss)


def report(name: str, carts: list[Cart]) -> None:
    """Every fourth plant is explored by `random`, the others by `task_driven`."""
    ends = []
    for seed, cart in enumerate(carts, FIRST_SEED):
        ends.append(end := trial(cart, seed, "task_driven" if seed % 4 else "random"))
        if max(*end.exploring, end.serving) > 1:
            print(f"  seed {seed}: {end}", flush=True)
    exploring, used, serving, misses = (np.array(part) for part in zip(*ends, strict=True))
    misses = misses[[abs(cart.goal) < 0.7 * cart.room for cart in carts]]
    print(
        f"{name:25} {len(ends):4} runs: {np.sum(exploring.max(axis=1) > 1)} breach while exploring "
        f"(farthest {exploring.max():.2f}), {np.sum(serving > 1)} while served (farthest "
        f"{serving.max():.2f}); median budget used {np.median(used):.0%}"
        + (f"; median miss of the goal {np.median(misses):.1%} of the room" if len(misses) else ""),
        flush=True,
    )


def main(quick: bool = False) -> None:
    """The random plants, then each of the hard cases."""
    seeds = range(FIRST_SEED, FIRST_SEED + (30 if quick else 1000))
    report("random plants", [random_cart(seed) for seed in seeds])
    for name, cart in FAULTS.items():
        report(name, [cart] * (2 if quick else 10))
