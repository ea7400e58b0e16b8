"""dm_control's cartpole-swingup and reacher-easy, with no features and no control law given.

The policy is scored by the suite's own reward, on episodes that are not learned from. Needs
`pip install dm_control`.
"""

import importlib.util
import os
import time

import numpy as np

from task_explore import Learner, Task

CARTPOLE = """
dt: 0.05
horizon: 50
states: [x, theta, v, omega]
inputs: [force]
angles: [theta]
start: {theta: pi}
cost: wrap(theta)**2 + x**2 + 0.01*v**2 + 0.01*omega**2 + 0.1*force**2
power: 0.3
limits: {force: [-1, 1]}
"""
REACHER = """
dt: 0.02
horizon: 50
states: [a, b, da, db]
inputs: [shoulder, wrist]
angles: [a, b]
start: {a: [-pi, pi], b: [-2.7, 2.7]}
goal: {gx: [-0.15, 0.15], gy: [-0.15, 0.15]}
cost: >-
  100*((0.12*(cos(a) + cos(a + b)) - gx)**2 + (0.12*(sin(a) + sin(a + b)) - gy)**2)
  + 0.001*(da**2 + db**2) + 0.01*(shoulder**2 + wrist**2) + 10*max(abs(b) - 2.6, 0)**2
power: 1
limits: {shoulder: [-1, 1], wrist: [-1, 1]}
"""
TASKS = {("cartpole", "swingup"): CARTPOLE, ("reacher", "easy"): REACHER}


class Robot:
    """One of the suite's tasks, whose action is held for the task's `dt`."""

    def __init__(self, name, task, seed):
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        self.suite = suite.load(*name, task_kwargs={"random": seed})
        self.repeats = round(task.dt / self.suite.control_timestep())

    def reset(self):
        self.suite.reset()
        self.reward = 0.0
        return self.suite.physics.get_state()

    def step(self, u):
        self.reward += sum(self.suite.step(u).reward for _ in range(self.repeats))
        return self.suite.physics.get_state()


def score(name, task, model, episodes):
    robot, rewards = Robot(name, task, 5000), []
    for _ in range(episodes):
        x, policy = robot.reset(), model.policy()
        goal = robot.suite.physics.named.data.geom_xpos["target"][:2].copy() if task.goal else None
        for step in range(1000 // robot.repeats):
            x = robot.step(policy(x, step, goal))
        rewards.append(robot.reward)
    return np.mean(rewards)


def run(name, seed, marks, explorer="task_driven", episodes=5):
    """The mean reward after each of `marks` seconds of robot time."""
    task, began = Task(TASKS[name], "-".join(name)), time.process_time()
    learner, robot, rewards = Learner(task, explorer, seed=seed), Robot(name, task, seed), []
    for mark in marks:
        while learner.episodes * task.horizon * task.dt < mark - 1e-9:
            x = robot.reset()
            for _ in range(task.horizon):
                u = learner.act(x)
                learner.observe(x, u, x := robot.step(u))
            learner.end_episode()
        model = learner.model()
        rewards.append(round(score(name, task, model, episodes)))
    print(
        f"{task.origin}, {explorer}, seed {seed}: {rewards} after {marks} s; {model.verdict}, "
        f"{len(model.full.task.features)} features, memory {model.memory}; "
        f"{time.process_time() - began:.0f} s of processor",
        flush=True,
    )
    return model


def main(quick: bool = False) -> None:
    if not importlib.util.find_spec("dm_control"):
        print("Skipped: dm_control is not installed.")
        return
    for name in TASKS:
        for explorer in ["task_driven", "greedy", "d_optimal", "random"][: 1 if quick else None]:
            for seed in range(1000, 1001 if quick else 1005):
                run(name, seed, [5] if quick else [5, 10, 30], explorer)
