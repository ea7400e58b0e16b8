"""An MPC step against compiled fatrop, on the same model and horizon. Needs casadi and gcc.

Both start from the same plan and meet the same noise. fatrop is warm-started, has the terminal cost
at the goal that iLQR has, and is called through buffers, with a tolerance loosened to 1e-3.
"""

import os
import tempfile
import time

import numpy as np
import sympy

from task_explore.control.design import controller_design
from task_explore.control.library import Library
from task_explore.control.receding import MpcPolicy
from task_explore.models.dynamics import covariance_root, predict
from task_explore.plants.world import parse_world
from task_explore.task.task import Task
from task_explore.trials.scoring import true_dynamics

CARTPOLE = """
dt: 0.05
horizon: 60
states: [x, v, theta, omega]
inputs: [force]
angles: [theta]
start: {theta: START}
define:
  a: (4*(force - 0.1*v) + (0.6*omega**2 - 14.73*cos(theta))*sin(theta))/(4 - 1.5*cos(theta)**2)
  b: 2.5*(9.82*sin(theta) - a*cos(theta))
features: [x, v, theta, omega, a, b]
cost: 2 - 2*cos(theta) + x**2 + 0.01*v**2 + 0.01*omega**2 + 0.01*force**2
power: 50
limits: {force: [-10, 10]}
"""
CARTPOLE_WORLD = """
dynamics: {x: x + dt*(v + dt*a), v: v + dt*a, theta: theta + dt*(omega + dt*b), omega: omega + dt*b}
noise: {std: {v: 0.005, omega: 0.01}}
"""
QUADROTOR = """
dt: 0.05
horizon: 40
states: [x, y, z, vx, vy, vz, roll, pitch, yaw, p, q, r]
inputs: [a, b, c, d]
start: {x: 2, y: -1, z: -1, yaw: 0.5}
define:
  lift: 9.81 + a + b + c + d
  ax: lift*(cos(roll)*sin(pitch)*cos(yaw) + sin(roll)*sin(yaw))
  ay: lift*(cos(roll)*sin(pitch)*sin(yaw) - sin(roll)*cos(yaw))
  az: lift*cos(roll)*cos(pitch)
  turn: (q*sin(roll) + r*cos(roll))/cos(pitch)
  nod: q*cos(roll) - r*sin(roll)
features: [x, y, z, vx, vy, vz, roll, pitch, yaw, p, q, r, a, b, c, d, 1, ax, ay, az, turn, nod,
  turn*sin(pitch), q*r, p*r]
cost: >-
  x**2 + y**2 + z**2 + roll**2 + pitch**2 + yaw**2 + 0.1*(vx**2 + vy**2 + vz**2)
  + 0.05*(p**2 + q**2 + r**2 + a**2 + b**2 + c**2 + d**2)
power: 4
limits: {a: [-2, 2], b: [-2, 2], c: [-2, 2], d: [-2, 2]}
"""
QUADROTOR_WORLD = """
dynamics:
  {x: x + dt*vx, y: y + dt*vy, z: z + dt*vz, vx: vx + dt*ax, vy: vy + dt*ay,
   vz: vz + dt*(az - 9.81), roll: roll + dt*(p + turn*sin(pitch)), pitch: pitch + dt*nod,
   yaw: yaw + dt*turn, p: p + dt*(15*(b - d) - 0.8*q*r), q: q + dt*(15*(c - a) + 0.8*p*r),
   r: r + dt*(a - b + c - d)}
noise: {std: 0.002}
"""
CASES = {  # the task, the world, and the look-ahead if not the design's own
    "cart-pole, 0.6 rad off": (CARTPOLE.replace("START", "0.6"), CARTPOLE_WORLD, 20),
    "cart-pole swing-up": (CARTPOLE.replace("START", "pi"), CARTPOLE_WORLD, None),
    "quadrotor, 12 states, 4 inputs": (QUADROTOR, QUADROTOR_WORLD, None),
}


class Fatrop:
    def __init__(self, policy, rest, curvature):
        import casadi

        task, self.steps = policy.task, policy.optimiser.steps
        self.n_x, self.n_z = len(task.states), len(task.states) + len(task.inputs)
        library = [{"sin": casadi.sin, "cos": casadi.cos}]
        basis, cost = (
            sympy.lambdify(task.basis.variables, formulas.expressions, library)
            for formulas in (task.basis, task.cost_formula)
        )
        matrix = casadi.sparsify(casadi.DM(task.basis_matrix(policy.dynamics.matrix)))
        w = casadi.SX.sym("w", self.steps * self.n_z + self.n_x)
        start, total, gaps = casadi.SX.sym("start", self.n_x), 0, []
        for first in range(0, self.steps * self.n_z, self.n_z):
            z, following = casadi.vertsplit(w[first : first + self.n_z]), first + self.n_z
            gaps.append(w[following : following + self.n_x] - matrix @ casadi.vertcat(*basis(*z)))
            gaps += [w[: self.n_x] - start] * (not first)
            total += cost(*z)[0]
        total += casadi.bilin(curvature, w[-self.n_x :] - rest) / 2
        gaps = casadi.vertcat(*gaps)
        options = {
            "structure_detection": "auto",
            "equality": [True] * gaps.numel(),
            "print_time": False,
            "fatrop": {"print_level": 0, "tol": 1e-3, "mu_init": 1e-3},
            "jit": True,
            "jit_options": {"flags": ["-O1", "-march=native"]},
        }
        problem = {"x": w, "p": start, "f": total, "g": gaps}
        self.solver = casadi.nlpsol("mpc", "fatrop", problem, options)
        stage = np.hstack([task.state_bounds, task.input_bounds])
        low, high = np.tile(stage, self.steps + 1)[:, : w.numel()]
        self.guess, self.start, self.found = (
            np.zeros(w.numel()),
            np.zeros(self.n_x),
            np.zeros(w.numel()),
        )
        self.given = self.guess, self.start, low.copy(), high.copy(), *np.zeros((2, gaps.numel()))
        self.buffer, self.solve = self.solver.buffer()
        for index, array in enumerate(self.given):
            self.buffer.set_arg(index, memoryview(array))
        self.buffer.set_res(0, memoryview(self.found))

    def __call__(self, x, step):
        self.start[:] = self.guess[: self.n_x] = x
        self.solve()
        self.guess[: -self.n_z], self.guess[-self.n_z :] = (
            self.found[self.n_z :],
            self.found[-self.n_z :],
        )
        return self.found[self.n_x : self.n_z].copy()


def episode(policy, task, dynamics, seed):
    """Its cost, and the processor time of each step after the first."""
    rng, x, total, times = np.random.default_rng(seed), task.start_state, 0.0, []
    for step in range(task.horizon):
        began = time.thread_time()
        u = policy(x, step)
        times.append(time.thread_time() - began)
        total += task.step_cost(x, u)
        noise = covariance_root(dynamics.noise) @ rng.standard_normal(len(x))
        x = predict(task, dynamics, x, u) + noise
    return total, times[1:]


def main(quick: bool = False) -> None:
    os.chdir(tempfile.gettempdir())  # CasADi compiles in the current folder
    for name, (text, world, steps) in list(CASES.items())[: 1 if quick else None]:
        task = Task(text, name)
        dynamics = true_dynamics(task, parse_world(task, world, name))
        found = controller_design(task).optimise(dynamics, np.random.default_rng(1000), 1.0)
        library = Library.from_vector(task, found)
        policy = MpcPolicy(
            task, dynamics, library._replace(paths=library.paths[:, : steps and steps + 1])
        )
        policy(task.start_state, 0)
        opening = policy.plan().path.ravel()[: -len(task.inputs)].copy()
        episode(policy, task, dynamics, 0)
        rest = 2 * np.pi * np.rint(policy.plan().path[-1, : len(task.states)] / (2 * np.pi))
        rival = Fatrop(policy, rest, policy.plan().tail[:-2])
        print(f"{name}, {rival.steps} stages")
        for label, controller in (("iLQR", policy), ("fatrop", rival)):
            results = []
            for seed in range(1000, 1002 if quick else 1010):
                rival.guess[:] = opening
                results.append(episode(controller, task, dynamics, seed))
            costs, times = (np.array(part) for part in zip(*results, strict=True))
            median, tail = 1e3 * np.quantile(times, [0.5, 0.99])
            print(
                f"  {label:7} cost {costs.mean():8.3f}; a step: mean {1e3 * times.mean():.3f} ms, "
                f"median {median:.3f}, 99th percentile {tail:.3f}"
            )
