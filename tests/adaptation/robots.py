"""Robots that can change, integrated in continuous time, with their task files."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

import task_explore as te

CART = """
dt: 0.05
horizon: 60
states: [p, v]
inputs: [force]
features: [p, v, force]
known: {p: p + dt*v}
goal: {target: 0}
cost: (p - target)**2 + 0.1*v**2 + 0.01*force**2
power: 4
serve: stationary
limits: {force: [-10, 10]}
fallback: {force: -4*p - 3*v}
"""
HOIST = """
dt: 0.02
horizon: 100
states: [p, v]
inputs: [force]
features: [p, v, force, 1]
known: {p: p + dt*v}
goal: {target: 0}
cost: 10*(p - target)**2 + 0.5*v**2 + 0.002*(force - 9.8)**2
power: 9
trim: {force: 9.8}
serve: stationary
limits: {force: [0, 35]}
fallback: {force: 9.8 - 40*p - 10*v}
"""
PD = """
policy:
  parameters: {kp: {start: 20, min: 0, max: 100}, kd: {start: 5, min: 0, max: 30}}
  inputs: {force: 9.8 + kp*(target - p) - kd*v}
"""
JOINT = HOIST.replace("force, 1]", "force, sin(p), cos(p), 1]").replace("[p, v, f", "[v, f")


@dataclass
class Robot:
    """A mass on a line. Its weight is `gravity` times its mass, less as a joint would turn."""

    text: str
    gravity: float = 0.0
    turns: bool = False
    mass: float = 1.0
    motor: float = 1.0
    wind: float = 0.0  # N
    gusts: float = 0.1  # N, the standard deviation
    gust_time: float = 0.0  # s for which a gust lasts
    friction: float = 0.0  # N
    noise: float = 0.0  # of the speed's sensor, and ten times that of the position's
    lag: float = 0.0  # s
    delay: int = 0  # steps
    seed: int = 0

    def __post_init__(self):
        self.task, self._rng = task_of(self.text), np.random.default_rng(self.seed)
        self.place()

    def place(self):
        self.p = self.v = self._gust = 0.0
        self._force = self.task.trim_input[0]
        self._pending = deque([self._force] * self.delay)
        return np.zeros(2)

    def step(self, u):
        dt, (gust, p_error, v_error) = self.task.dt, self._rng.normal(size=3).tolist()
        kept = np.exp(-dt / self.gust_time) if self.gust_time else 0.0
        self._gust = kept * self._gust + np.sqrt(1 - kept**2) * self.gusts * gust
        self._pending.append(float(u[0]))
        asked, h = self._pending.popleft(), dt / 4
        for _ in range(4):
            self._force += (asked - self._force) * min(h / (self.lag or h), 1)
            drag = 0.2 * self.v + self.friction * np.tanh(self.v / 0.05)
            push = self.motor * self._force + self.wind + self._gust - drag
            self.p += h * self.v
            self.v += h * (push / self.mass - self.gravity * np.cos(self.p * self.turns))
        return np.array([self.p + self.noise * p_error / 10, self.v + self.noise * v_error])


@cache
def task_of(text):
    return te.Task(text, "robot")


def explore(learner, robot, episodes):
    """Each episode begins at rest."""
    for _ in range(episodes):
        x = robot.place()
        for _ in range(robot.task.horizon):
            u = learner.act(x)
            learner.observe(x, u, x := robot.step(u))
        learner.end_episode()
    return learner


def learned(robot, episodes=6, explorer="random"):
    learner = te.Learner(robot.task, explorer, seed=robot.seed)
    return explore(learner, replace(robot, seed=robot.seed + 10**6), episodes).model()


def swaying(seconds):
    """A goal that keeps the robot in motion."""
    return {"target": 0.4 * np.sin(2 * seconds) + 0.2 * (seconds % 6 > 3)}


def serve(law, robot, seconds, goal=lambda _: None, x=None, began=0.0, each=lambda: None):
    """Rows of the true position, the cost, and what `each` returns; and the last reading."""
    task, rows = robot.task, []
    x = robot.place() if x is None else x
    for now in began + task.dt * np.arange(round(seconds / task.dt)):
        aim = goal(now)
        u = law(x, goal=aim)
        rows.append((robot.p, float(task.step_cost([robot.p, robot.v], u, 0.0, aim)), each() or 0))
        x = robot.step(u)
    return np.array(rows, dtype=float), x
