"""Plants that a task file describes badly: Gymnasium's pendulum, a short rail and a KUKA arm."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world
from task_explore.records import Array
from task_explore.task.task import Task, load_task, parse_task

PENDULUM = """
{dt: 0.05, horizon: 200, states: [th, w], inputs: [u], angles: [th], start: {th: pi}, power: 3,
 features: [th, w, sin(th), cos(th), u, 1], limits: {u: [-2, 2]},
 cost: wrap(th)**2 + 0.1*w**2 + 0.001*u**2,
 policy: {parameters: {a: 5, b: 1, c: 1, d: 0.1},
  inputs: {u: -a*sin(th) - b*w - c*w*cos(th) - d*w**3}}}
"""
SWING_UP = """limits: {force: [-10, 10], x: [-0.9, 0.9]}
fallback: {force: -8*x - 6*v}
define:
  upright: (1 + tanh(20*(cos(theta) - 0.8)))/2
  energy: omega**2/50 + cos(theta) - 1
policy:
  parameters: {a: 30, b: 6, c: 2, d: 4, pump: 3, hold: 2}
  inputs:
    force: upright*(a*sin(theta) + b*omega + c*x + d*v)
      + (1 - upright)*(pump*energy*(omega*cos(theta) + 0.1) - hold*(x + v))
"""
POSE = [0.3, 0.5, -0.3, -0.8, 0.2, 0.5, 0.0]
TORQUES = [20, 20, 10, 10, 2, 1, 0.05]  # in proportion to the joints' inertias


class Rig(NamedTuple):
    task: Task
    reset: Callable[[], Array]
    step: Callable[[Array], Array]


def pendulum(seed: int) -> Rig:
    """From hanging, with a policy of four gains."""
    import gymnasium

    env, rng = gymnasium.make("Pendulum-v1").unwrapped, np.random.default_rng(seed)

    def reset() -> Array:
        env.state = np.array([np.pi, 0.0]) + 0.05 * rng.standard_normal(2)
        return env.state

    def step(u: Array) -> Array:
        env.step(u)
        return np.array(env.state, dtype=float)

    return Rig(parse_task(PENDULUM), reset, step)


def rail(seed: int) -> Rig:
    """The cart-pole with the right features and a swing-up law, on a rail that is short for it."""
    task = parse_task(load_task("cartpole").source.replace("limits: {force: [-10, 10]}", SWING_UP))
    plant = make_plant(task, load_world(task, "cartpole"), seed)
    return Rig(task, plant.reset, plant.step)


def kuka(seed: int) -> Rig:
    """Seven joints under torque and gravity, with linear features and `lqr`."""
    import pybullet
    import pybullet_data
    from pybullet_utils.bullet_client import BulletClient

    q, w, u = ([f"{letter}{joint}" for joint in range(7)] for letter in "qwu")
    cost = " + ".join(
        f"10*q{j}**2 + 0.1*w{j}**2 + 0.01*(u{j}/{size})**2" for j, size in enumerate(TORQUES)
    )
    task = parse_task(
        f"dt: 0.02\nhorizon: 100\nstates: {q + w}\ninputs: {u}\nfeatures: {[*q, *w, *u, 1]}\n"
        f"start: {dict(zip(q, POSE, strict=True))}\nscale: {dict(zip(u, TORQUES, strict=True))}\n"
        f"power: 7\npolicy: lqr\ncost: {cost}"
    )
    world, joints = BulletClient(pybullet.DIRECT), range(7)
    world.setGravity(0, 0, -9.81)
    world.setTimeStep(0.005)
    arm = world.loadURDF(f"{pybullet_data.getDataPath()}/kuka_iiwa/model.urdf", useFixedBase=True)
    world.setJointMotorControlArray(arm, joints, pybullet.VELOCITY_CONTROL, forces=[0] * 7)
    rng = np.random.default_rng(seed)

    def read() -> Array:
        states = np.array([each[:2] for each in world.getJointStates(arm, joints)])
        return states.T.ravel() + 1e-4 * rng.standard_normal(14)

    def reset() -> Array:
        for joint, angle in enumerate(POSE):
            world.resetJointState(arm, joint, angle, 0.0)
        return read()

    def step(torques: Array) -> Array:
        for _ in range(4):
            world.setJointMotorControlArray(arm, joints, pybullet.TORQUE_CONTROL, forces=torques)
            world.stepSimulation()
        return read()

    return Rig(task, reset, step)
