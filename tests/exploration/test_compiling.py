"""A robot cannot wait for the compiler, so no control step may be the first to call a kernel."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
import numpy as np
from numba.core.dispatcher import Dispatcher
import task_explore as te

task = te.Task(
    "{dt: 0.05, horizon: 40, states: [p, v], inputs: [u], known: {p: p + dt*v}, "
    "features: [v, u, 1], cost: p**2 + u**2, power: 4, "
    "limits: {p: [-1, 1], u: [-5, 5]}" + sys.argv[1] + "}",
    "cart",
)
loads, load = [], Dispatcher.compile
Dispatcher.compile = lambda self, sig: loads.append(self.__name__) or load(self, sig)
learner, rng, late = te.Learner(task), np.random.default_rng(0), []
for _ in range(4):
    x = task.start_state
    loads.clear()
    for _ in range(task.horizon):
        u = learner.act(x)
        learner.observe(x, u, x := x + 0.05 * np.array([x[1], u[0] + 0.3]) + rng.normal(0, 1e-3, 2))
    late += loads
    learner.end_episode()
print(late)
"""


@pytest.mark.parametrize("fallback", ["", ", fallback: {u: -2*p - 3*v}"])
def test_no_kernel_is_compiled_or_loaded_during_an_episode(fallback):
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM, fallback], capture_output=True, text=True
    )
    assert ended.stdout.strip() == "[]", ended.stderr
