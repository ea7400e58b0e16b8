"""The processor time of LQR's model-task Hessian, and of one call of its policy."""

import resource
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import count
from timeit import repeat

import numpy as np

from task_explore.control.design import controller_design
from task_explore.estimation.estimator import Estimator
from task_explore.models.dynamics import Dynamics
from task_explore.task.task import Task, parse_task

NONE = np.zeros(0)  # parameters


def random_system(
    n_x: int, n_u: int, horizon: int, serve: str, reference: str = "0"
) -> tuple[Task, Dynamics]:
    """A dense system near the edge of stability, whose first state follows `reference`."""
    states, inputs = [f"x{i}" for i in range(n_x)], [f"u{i}" for i in range(n_u)]
    cost = " + ".join(f"{name}**2" for name in [f"(x0 - {reference})", *states[1:], *inputs])
    task = parse_task(
        f"dt: 0.1\nhorizon: {horizon}\nstates: {states}\ninputs: {inputs}\npower: 1\n"
        f"features: {[*states, *inputs, '1']}\ncost: {cost}\nserve: {serve}"
    )
    matrix = 0.98 * task.identity + np.random.default_rng(1000).normal(0, 0.03, task.identity.shape)
    return task, replace(Estimator(task).fit(), matrix=matrix, noise=0.1 * np.eye(n_x))


def seconds(call: Callable[[], object], calls: int, rounds: int) -> list[float]:
    return [t / calls for t in repeat(call, timer=time.process_time, number=calls, repeat=rounds)]


def main(quick: bool = False) -> None:
    import_module("torch")  # loading it is no part of these figures
    print("Hessian (states, inputs, horizon): first call, best call, peak memory of the process")
    for size, rounds in [((6, 3, 50), 20), ((12, 4, 100), 3), ((24, 8, 200), 1)][: 3 - quick]:
        for serve in ("finite_horizon", "stationary"):
            task, model = random_system(*size, serve)
            times = seconds(
                partial(
                    controller_design(task).hessian_root, model, NONE, np.random.default_rng(0), 1
                ),
                1,
                rounds,
            )
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(
                f"  {size} {serve}: {times[0] * 1e3:.1f} ms, {min(times) * 1e3:.1f} ms, {peak} MB"
            )

    print("A stationary policy call, 6 states and 3 inputs")
    x, clock = np.ones(6), count(step=0.1)
    for delay, reference in [(0, "0"), (2, "0"), (0, "sin(t)")]:
        task, model = random_system(6, 3, 50, "stationary", reference)
        policy = controller_design(task).policy(replace(model, delay=delay), NONE)
        best = min(seconds(lambda policy=policy: policy(x, time=next(clock)), 1000, 3))
        print(f"  delay {delay}, reference {reference}: {best * 1e6:.0f} us")


if __name__ == "__main__":
    main()
