"""Which controller design a task gets, and whether it suits that design."""

from contextlib import suppress

import numpy as np

from task_explore.errors import TaskError
from task_explore.task.definition import TaskDefinition
from task_explore.task.expressions import degree
from task_explore.task.quadratic import check_lqr, check_lqr_size, falling_direction, quadratic_cost


def named_design(task: TaskDefinition, name: str | None) -> str:
    """The design for `policy: name`, checked. With no name: `lqr` where it applies, else `mpc`."""
    if name == "lqr" or (name is None and _suits_lqr(task)):
        check_lqr_size(task)
        if name:
            check_lqr(task)
        return "lqr"
    _check_mpc(task)
    return "mpc"


def _suits_lqr(task: TaskDefinition) -> bool:
    with suppress(TaskError):
        check_lqr(task)
        return True
    return False


def _check_mpc(task: TaskDefinition) -> None:
    """Refuse a cost that has no minimum."""
    times, n_x = np.arange(task.horizon) * task.dt, len(task.states)
    if not np.isfinite(task.step_cost(task.start_state, task.trim_input, times)).all():
        raise task.error("cost", "is not finite at every step: guard log, sqrt and division")
    free = ~np.isfinite(np.hstack([task.state_bounds, task.input_bounds])).all(axis=0)
    priced = task.cost_formula.uses[0, n_x : len(free)]
    for name in np.compress(free[n_x:] & ~priced & np.isinf(task.max_change), task.inputs):
        raise task.error(
            "cost", f"lets {name} grow without bound: add 0.001*{name}**2, or give it `limits`"
        )
    if degree(task.cost_formula.expressions[0], task.state_symbols + task.input_symbols) <= 2:
        weights = np.nan_to_num(quadratic_cost(task).weights) * np.outer(free, free)
        if (falling := falling_direction(weights, -1e-7)) is not None:
            name = (task.states + task.inputs)[falling]
            raise task.error(
                "cost", f"is not convex in {name}, and so has no minimum: check its signs"
            )
