"""The supervisor's own classes against simulated robots, in simulated time and with no ROS.

The step clock, the state machine, the monitor, the pilot and the analyst are the product's.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np

from task_explore.analyst import Analyst
from task_explore.exploration.pilot import Pilot
from task_explore.runtime.options import Options
from task_explore.runtime.step_clock import Source, StepClock
from task_explore.runtime.supervision import Supervision
from task_explore.task.task import parse_task

CART = """
name: cart
dt: 0.05
horizon: 40
states: [p, v]
inputs: [force]
features: [p, v, force, 1]
known: {p: p + dt*v}
goal: {target: 0}
cost: (p - target)**2 + 0.1*v**2 + 0.01*force**2
power: 4
limits: {force: [-5, 5], p: [-2, 2]}
fallback: {force: -2*p - 3*v}
robot:
  safe_command: {force: 0}
  reset: {mode: fallback, tolerance: 0.25, timeout: 20}
"""


def cart_task(*changes):
    """`CART`, with each pair of texts replaced."""
    text = CART
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return parse_task(text)


@dataclass
class Cart:
    """A unit mass, integrated in five parts a step."""

    seed: int = 0
    noise: float = 0.001  # of both sensors
    gusts: float = 0.005  # on the speed, a step
    encoder: float = 0.0  # m a count; the speed is then the difference of counts
    averaged: int = 1  # samples in the reported speed
    stiction: float = 0.0  # N; sliding friction is 0.7 of it
    lag: float = 0.0  # s
    delay: int = 0  # steps
    load: float = 0.0  # N
    spring: float = 0.0  # N/m, away from the middle
    strongest: float = np.inf  # N
    p: float = 0.0
    v: float = 0.0

    def __post_init__(self):
        self._rng, self._force = np.random.default_rng(self.seed), 0.0
        self._pending = deque([0.0] * self.delay)
        self._speeds = deque(maxlen=self.averaged)
        self._count = round(self.p / self.encoder) if self.encoder else 0

    @property
    def true_state(self):
        return np.array([self.p, self.v])

    def step(self, u):
        self._pending.append(min(max(u[0], -self.strongest), self.strongest))
        asked, gust = self._pending.popleft(), self.gusts * self._rng.normal() / 0.05
        for _ in range(5):
            self._force += (asked - self._force) * min(0.01 / (self.lag or 0.01), 1)
            push = self._force + gust + self.load + self.spring * self.p - 0.2 * self.v
            if self.v == 0 and abs(push) <= self.stiction:
                continue
            v = self.v + 0.01 * (push - 0.7 * self.stiction * np.sign(self.v or push))
            self.v = 0.0 if self.stiction and v * self.v < 0 else v
            self.p += 0.01 * self.v
        p, v = self.true_state + self.noise * self._rng.normal(size=2)
        if self.encoder:
            before, self._count = self._count, round(p / self.encoder)
            p, v = self._count * self.encoder, (self._count - before) * self.encoder / 0.05
        self._speeds.append(v)
        return np.array([p, np.mean(self._speeds)])


class Fault:
    """No fault. `sensor` returns None for a message that is not sent."""

    def motor(self, u):
        return u

    def sensor(self, x):
        return x

    def stamp(self, time):
        return time


class Frozen(Fault):
    def __init__(self, states=slice(None)):
        self.states, self.values = states, None

    def sensor(self, x):
        self.values = x[self.states].copy() if self.values is None else self.values
        x[self.states] = self.values
        return x


class Offset(Fault):
    def __init__(self, by, steps=np.inf):
        self.by, self.steps = np.array(by), steps

    def sensor(self, x):
        self.steps -= 1
        return x + self.by * (self.steps >= 0)


class Gain(Fault):
    def __init__(self, motor=1.0, sensor=1.0):
        self.motor, self.sensor = partial(np.multiply, motor), partial(np.multiply, sensor)


class Thinned(Fault):
    """Only this share of the messages is sent."""

    def __init__(self, share):
        self.share, self._credit = share, 0.0

    def sensor(self, x):
        self._credit = self._credit % 1 + self.share
        return x if self._credit >= 1 else None


class Restamped(Fault):
    def __init__(self, by):
        self.stamp = partial(np.add, by)


class Rig:
    """The port of a `Supervision`, and the nodes round it. It serves after `episodes`."""

    def __init__(self, task, robot, episodes=np.inf, explorer="random", seed=0, model=None):
        self.task, self.robot, self.fault, self._wanted = task, robot, Fault(), episodes
        self.machine = Supervision(task, Options(robot=True), self)
        self._source = Source("odom", range(len(task.states)), None, task.dt)
        self.clock = StepClock([self._source], task.dt)
        self.analyst, self._pilot = Analyst(task, seed=seed), Pilot(task, explorer, seed)
        self.steps, self.episodes, self.efforts = 0, [], []
        self.commands = []  # the step, the input, and whether it is the safe command
        self.learned_steps = set()  # those whose readings are in a transition
        self.goal, self._u, self._request = None, task.trim_input, None
        if model:
            self.machine.monitor.use(model, proven=True)
        self._prepare(model)

    def command(self, u, safe):
        self._u = u
        self.commands.append((self.steps, u, safe))

    def ask(self, request):
        self._request = request

    def episode_done(self, episode, effort):
        self.efforts.append(effort)

    def start(self, piloted=False):
        """After two seconds, in which a pilot may hold the robot as the fallback would."""
        for _ in range(40):
            if piloted:
                self._u = self.task.limit_input(self.task.fallback_input(self.robot.true_state))
            self._step()
        self.machine.monitor.holds[:] = self.clock.fix_rates()
        self.machine.start()
        return self

    def run(self, steps, until=lambda: False):
        """True if `until` came true first."""
        return any(self._step() or until() for _ in range(steps))

    def run_to(self, phase, steps=2000):
        return self.run(steps, lambda: self.machine.phase == phase)

    def _prepare(self, model=None):
        if model or self.analyst.episodes >= self._wanted:
            self._policy = (model or self.analyst.model(final=True)).policy()
            self.machine.cleared = "serve"
        else:
            self._pilot.begin(self.analyst.model())
            self.machine.cleared = "explore"

    def _step(self):
        machine, dt = self.machine, self.task.dt
        x = self.robot.step(self.fault.motor(self._u))
        x = None if x is None else self.fault.sensor(x)
        self.steps += 1
        now = self.steps * dt
        if x is not None:
            jump = self._source.hear(now, self.fault.stamp(now), x)
            if fault := "the stamps jumped" if jump else self._source.slowed:
                machine.distrust(fault)
        tick = self.clock.tick(now) or self.clock.tick(now := now + 0.6 * dt)
        if tick is None:
            return
        machine.tick(tick)
        if machine.asking:
            self._answer(self._request)
        for row in machine.buffer.settle(partial(self.clock.state_at, now=now)):
            self._note(row)

    def _answer(self, request):
        pilot = self._pilot
        if request.phase == "serve":
            self.machine.answer(self._policy(request.state, goal=self.goal))
            return
        if not request.step:
            self._began, self._lead = self.steps, len(request.history)
            pilot.follow(request.history)
        for u in request.history[len(request.history) - request.step + pilot.step :]:
            pilot.coast(u)
        self.machine.answer(pilot.act(request.state), pilot.recovering)

    def _note(self, row):
        if not row.last:
            return
        episode = self.machine.buffer.unrecorded[row.episode]
        self.episodes.append(episode)
        whole = np.isfinite(episode.states[self._lead :, 0])
        steps = self._began + np.flatnonzero(whole)
        self.learned_steps |= {*steps.tolist(), *(steps + 1).tolist()}
        self.analyst.add(episode)
        if self.machine.phase != "stopped":
            self.machine.monitor.use(self.analyst.model())
        self._prepare()
