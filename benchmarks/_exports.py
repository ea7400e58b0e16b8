"""Seeded random models, and their exported files in use."""

import ctypes
import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import casadi
import numpy as np
import yaml

import task_explore as te
from task_explore.analysis.export import exported, to_c
from task_explore.analysis.export.plain import as_json
from task_explore.analysis.export.systems import casadi_file
from task_explore.models.dynamics import Dynamics

GCC = ["gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]
MANUAL = (Path(__file__).parents[1] / "docs/export.md").read_text("utf-8")
# Each is something else to C, to the exported source or to a task file's language.
NAMES = ["double", "x", "out", "u", "sin", "θ", "µ", "NAN", "int", "context", "shared0", "x1", "E"]
CURVES = [
    *("sin({a})*cos({b})", "tanh({a} - {b})", "{a}*abs({a})", "sign({a})", "wrap(3*{a})"),
    *("atan2({a}, 2 + cos({b}))", "clip({a}, -0.3, 0.2)", "max({a}, {b}, 0.1)", "min({a}, 0)"),
    *("exp(-{a}**2)", "log(1 + {a}**2)", "sqrt(1 + {b}**2)", "{a}/(2 + {b}**2)**3", "atan({a})"),
    *("asin(0.9*tanh({a}))", "acos(0.5*cos({b}))", "tan(cos({a}))", "sinh(cos({a}))/cosh({b})"),
    *("(1 + {a}**2)**-0.3", "2**cos({a})", "1/sqrt(2 + {a}**2)", "-{a}/(3 + cos({b}))/cosh({a})"),
]
SET_POINTS = ["0", "0.4", "aim", "aim*pace", "sin(t)", "aim*cos(pace*t) + 0.2", "min(t, 0.5) - aim"]


def manual_code(language, containing):
    (code,) = [c for c in re.findall(f"```{language}\n(.*?)```", MANUAL, re.S) if containing in c]
    return code


READER = {}
exec(manual_code("python", "class Exported"), READER)


def model_on(task, matrix, delay=0, parameters=()):
    (rows, width), n_x = matrix.shape, len(task.states)
    covariance, noise = np.zeros((rows, width, width)), 1e-4 * np.eye(n_x)
    dynamics = Dynamics(
        matrix, covariance, noise, np.eye(width), delay, 100, np.zeros(n_x), np.ones(width, bool)
    )
    return te.Model(task, dynamics, 1, np.array(parameters), np.zeros((matrix.size, 0)), True, [])


@cache
def random_model(seed):
    """`lqr` for an even seed, and a parametric policy for an odd one."""
    rng, linear = np.random.default_rng(seed), seed % 2 == 0
    n_x, n_u = rng.integers(2, 5), rng.integers(1, 3)
    names = rng.permutation(NAMES).tolist()
    states, inputs = names[:n_x], names[n_x : n_x + n_u]

    def curves(count, among):
        pairs = (rng.permutation(among)[:2] for _ in range(count))
        chosen = rng.choice(CURVES, count, replace=False)
        return [each.format(a=a, b=b) for each, (a, b) in zip(chosen, pairs, strict=True)]

    def some(names):
        return [name for name in names if rng.random() < 0.5]

    aims = SET_POINTS[: rng.choice([2, 4, 7, 7])]
    errors = [f"({name} - ({rng.choice(aims)}))" for name in states + inputs]
    file = {
        "dt": float(rng.choice([0.05, 0.1, 1])),
        "horizon": 25,
        "power": 1,
        "states": states,
        "inputs": inputs,
        "goal": {"aim": 0.5, "pace": 1.3} if len(aims) > 2 else {},
        "define": {"mix": f"0.3*{errors[0]} - 0.2*{errors[-1]}", "half": f"{states[-1]}/2"},
        "features": [*states[:-1], "half", *inputs, "1"],
        "known": {name: f"0.9*{name} + 0.1*half + 0.01" for name in some(states[:-1])},
        "cost": " + ".join(["mix**2", *(f"{rng.uniform(0.1, 2)}*{e}**2" for e in errors)]),
        "trim": dict.fromkeys(some(inputs), 0.1),
        "limits": {name: [-0.4, rng.choice([0.5, None])] for name in some(inputs)},
        "rate_limits": dict.fromkeys(some(inputs), 0.8),
        "policy": "lqr",
    }
    parameters = rng.uniform(0, 3, n_x) * (rng.random() < 0.4)  # as state limits would add
    if linear and rng.random() < 0.5:
        file["known"]["pose"] = f"pose + {curves(1, states)[0]}"
        file["states"], parameters = ["pose", *states], np.r_[0, parameters]
    if not linear:
        file["features"] += curves(5, states + inputs)
        file["known"] = {name: f"{text} + 0.01*cos(half)" for name, text in file["known"].items()}
        laws = [f"-kp*{errors[1]} + kd*({curve}) + half/9" for curve in curves(n_u, [*states, "t"])]
        file["policy"] = {
            "parameters": {"kp": 1, "kd": 1},
            "inputs": dict(zip(inputs, laws, strict=True)),
        }
        parameters = rng.uniform(0, 0.5, 2)
    memory = int(rng.choice([0, 0, 1, 3]))
    if memory and linear:
        file["cost"] += f" + (dt*rate({states[0]}) - ({aims[-1]}))**2"
    elif memory:
        file["policy"]["inputs"][inputs[0]] += f" - kd*dt*rate({states[0]})"
    task = te.Task(yaml.safe_dump(file), f"random {seed}")
    matrix = 0.8 * task.identity + 0.1 * rng.normal(size=task.identity.shape)
    delay = int(rng.choice([0, 0, 1, 3]))
    if not memory:
        return model_on(task, matrix, delay, parameters)
    lifted = task.lifted(memory)
    added = (
        0.1 * file["dt"] * rng.normal(size=(len(matrix), len(lifted.features) - len(task.features)))
    )
    if linear:
        parameters = np.pad(parameters, (0, len(lifted.states) - len(parameters)))
    full = model_on(lifted, np.hstack([matrix, added / memory]), delay, parameters)
    return replace(model_on(task, matrix, delay), lifted=full)


def python_policy(model, finite_horizon=False):
    """act(x, goal) as the manual says to serve a law: with its rate limits and its history."""
    task, law, sent = model.task, model.law(), []

    def act(x, goal=None):
        step = len(sent)
        u = law(x, step if finite_horizon else None, goal, time=step * task.dt, history=sent)
        sent.append(task.limit_input(u, sent[-1] if sent else task.trim_input))
        return sent[-1]

    return act


def closed_loop(model, act, seed):
    """The full states and the inputs of a disturbed episode in which the goal changes twice."""
    task, n, rng = model.full.task, len(model.task.states), np.random.default_rng(seed)
    x, sent, rows = task.at_rest(rng.normal(size=n)), [task.trim_input] * model.delay, []
    goals = [None, *rng.normal(size=(2, len(task.goal)))]
    for step in range(task.horizon):
        sent.append(act(x[:n], goals[3 * step // task.horizon]))
        rows.append([*x, *sent[-1]])
        x = model.full.predict(x, sent[step])
        x[:n] += 0.05 * rng.normal(size=n)
    return np.array(rows)


def assert_close(found, expected):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def reader(model, folder):
    """The manual's reader, which sees only the file."""
    (folder / "export.json").write_text(as_json(exported(model)))
    return READER["Exported"](folder / "export.json")


def casadi_states(model, folder, path):
    """The measured states that a `closed_loop`'s inputs lead to, by CasADi and by `simulate`."""
    n = len(model.task.states)
    start, inputs = path[0, :n], path[:, len(model.full.task.states) :]
    (folder / "model.casadi").write_bytes(casadi_file(model))
    step = casadi.Function.load(str(folder / "model.casadi"))
    z = [*model.full.task.at_rest(start), *list(model.task.trim_input) * model.delay]
    return step.mapaccum(len(inputs))(z, inputs.T).full().T[:, :n], model.simulate(start, inputs)[
        1:
    ]


def pointer(values):
    return None if values is None else np.ascontiguousarray(values, float).ctypes


class Compiled:
    def __init__(self, model, folder, level="-O1"):
        self.task, self.files = model.task, to_c(model)
        for name, text in self.files.items():
            (folder / name).write_text(text, "utf-8")
        command = [*GCC, level, "-shared", "-fPIC", "model.c", "-lm", "-o", "model.so"]
        subprocess.run(command, cwd=folder, check=True)
        self.library, self.controller = ctypes.CDLL(str(folder / "model.so")), np.full(999, np.nan)

    def step(self, x, u):
        following = np.empty(len(x))
        self.library.model_step(pointer(x), pointer(u), pointer(following))
        return following

    def reset(self, held=None):
        self.library.model_reset(pointer(self.controller), pointer(held))

    def call(self, x, goal=None, finite_horizon=False):
        u = np.empty(len(self.task.inputs))
        policy = self.library["model_episode_policy" if finite_horizon else "model_policy"]
        return policy(pointer(self.controller), pointer(x), pointer(goal), pointer(u)), u

    def policy(self, finite_horizon=False):
        self.reset()

        def act(x, goal=None):
            status, u = self.call(x, goal, finite_horizon)
            assert status == 0
            return u

        return act
