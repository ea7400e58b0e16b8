"""RotorPy's Hummingbird on a figure of eight in wind, learned in one flight with no features given.

It needs `pip install rotorpy`. The yardstick is RotorPy's own SE3 controller on the same path.
"""

import time
from collections.abc import Callable

import numpy as np
from rotorpy.controllers.quadrotor_control import SE3Control
from rotorpy.vehicles.hummingbird_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor

import task_explore as te
from task_explore.records import Array

FIRST_SEED = 1000  # lower ones were used in tuning
DT, EPISODES, SERVED, SETTLING = 0.02, 7, 12.0, 4.0
SENSORS = np.repeat([0.001, 0.01], 3)  # m and m/s: motion capture

TASK = """
dt: 0.02
horizon: 210
states: [px, py, pz, vx, vy, vz]
inputs: [ax, ay, az]
cost: >-
  (px - 2*sin(1.5*t))**2 + (py - 0.8*sin(3*t))**2 + pz**2
  + 0.02*((vx - 3*cos(1.5*t))**2 + (vy - 2.4*cos(3*t))**2 + vz**2)
  + 0.0002*(ax**2 + ay**2 + (az - 9.81)**2)
serve: stationary
power: 40
trim: {az: 9.81}
limits: {px: [-5, 5], py: [-5, 5], pz: [-3, 3], ax: [-14, 14], ay: [-14, 14], az: [4, 18]}
fallback: {ax: -4*px - 3*vx, ay: -4*py - 3*vy, az: 9.81 - 6*pz - 4*vz}
"""


class Drone:
    """In a wind of (4, 2, 0) m/s, from hover at the origin."""

    def __init__(self, seed: int, command: str = "cmd_acc") -> None:
        self._vehicle = Multirotor(quad_params, control_abstraction=command)
        self._rng = np.random.default_rng(seed)
        np.random.seed(seed)  # noqa: NPY002 (RotorPy draws its motor noise from there)
        hover = np.sqrt(quad_params["mass"] * 9.81 / 4 / quad_params["k_eta"])
        self.state = {name: np.zeros(3) for name in "xvw"}
        self.state |= {"q": np.eye(4)[3], "rotor_speeds": np.full(4, hover)}

    def read(self) -> Array:
        return np.r_[self.state["x"], self.state["v"]] + SENSORS * self._rng.standard_normal(6)

    def step(self, control: dict[str, Array]) -> None:
        self.state["wind"] = np.array([4.0, 2.0, 0.0])
        self.state = self._vehicle.step(self.state, control, DT)


def path(t: float, order: int = 0) -> Array:
    """The reference, or a derivative of it."""
    rates = np.array([1.5, 3.0, 0.0])
    return np.array([2.0, 0.8, 0.0]) * rates**order * np.sin(rates * t + order * np.pi / 2)


def tracking_error(drone: Drone, law: Callable[[float], dict[str, Array]]) -> float:
    """Root mean square, after the first seconds."""
    squares = []
    for t in np.arange(0, SERVED, DT):
        squares += [np.sum((drone.state["x"] - path(t)) ** 2)] * bool(t >= SETTLING)
        drone.step(law(t))
    return float(np.sqrt(np.mean(squares)))


def se3_error() -> float:
    drone, controller = Drone(0, "cmd_motor_speeds"), SE3Control(quad_params)

    def law(t: float) -> dict[str, Array]:
        flat = {f"x_{'d' * order}ot": path(t, order) for order in range(1, 5)}
        return controller.update(t, drone.state, flat | {"x": path(t), "yaw": 0, "yaw_dot": 0})

    return tracking_error(drone, law)


def learned(seed: int, text: str = TASK, explorer: str = "task_driven") -> te.Model:
    """From one unbroken flight: each episode begins where the last one ended."""
    task, drone = te.Task(text, "rotorpy"), Drone(seed)
    learner, x = te.Learner(task, explorer, seed=seed), drone.read()
    for _ in range(EPISODES):
        sent = []
        for _ in range(task.horizon):
            sent.append(learner.act(x))
            drone.step({"cmd_acc": sent[-1]})
            learner.observe(x, sent[-1], x := drone.read())
        learner.end_episode(history=sent[-20:])
    return learner.model()


def served_error(model: te.Model, seed: int) -> float:
    drone, policy = Drone(seed), model.policy()
    return tracking_error(drone, lambda t: {"cmd_acc": policy(drone.read(), time=t)})


def main(quick: bool = False) -> None:
    """One line for each seed."""
    print(f"RotorPy's SE3 controller: {se3_error():.3f} m")
    for seed in range(FIRST_SEED, FIRST_SEED + (2 if quick else 20)):
        began, model = time.process_time(), learned(seed)
        print(
            f"seed {seed}: {served_error(model, seed):.3f} m, {model.verdict}, memory "
            f"{model.memory}, {model.full.task.design}, {time.process_time() - began:.0f} s of CPU",
            flush=True,
        )
