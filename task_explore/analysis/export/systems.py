"""A model as a system whose state includes memory and delay: for python-control and CasADi."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from task_explore.errors import UsageError
from task_explore.models.dynamics import with_delay
from task_explore.records import Array
from task_explore.task.printing import as_graph
from task_explore.task.quadratic import is_affine

if TYPE_CHECKING:
    from task_explore.model import Model


class StateSpace(NamedTuple):
    """z_next = A z + B u + offset, for the input u that is sent now.

    z holds the states that the model needs, with any past, then the inputs that are still on
    their way, the oldest first.
    """

    A: Array
    B: Array
    offset: Array
    names: list[str]  # of z


def state_space(model: Model) -> StateSpace | None:
    """The model as matrices; None if it is not linear."""
    task = model.full.task
    if not is_affine(task):
        return None
    curved = not task.known_next.affine.all()
    kept = [
        i for i, name in enumerate(task.states) if not curved or name not in task.passive_states
    ]
    n_x, n_u, n = len(task.states), len(task.inputs), len(kept)
    points = np.eye(n_x + n_u + 1, n_x + n_u)
    following = model.full.predict(points[:, :n_x], points[:, n_x:])[:, kept]
    slopes = (following[:-1] - following[-1]).T
    size = n + model.delay * n_u
    joint = with_delay(np.hstack([slopes[:, kept], slopes[:, n_x:]]), model.delay)
    offset = np.r_[following[-1], np.zeros(size - n)]
    names = [task.states[i] for i in kept] + _waiting(model)
    return StateSpace(joint[:, :size], joint[:, size:], offset, names)


def _waiting(model: Model) -> list[str]:
    lags = range(model.delay, 0, -1)
    return [f"{name}_{lag}_before" for lag in lags for name in model.task.inputs]


def to_control(model: Model) -> Any:
    """A discrete python-control system, delay included, whose outputs are the states.

    If the model has a constant term, the system has a last input `one`, which must be held at 1.
    """
    space = state_space(model)
    if space is None:
        raise UsageError(f"the model of {model.task.name} is not linear: use to_casadi")
    try:
        import control
    except ImportError:
        raise UsageError("python-control is not installed: pip install control") from None
    inputs, driven = list(model.task.inputs), space.B
    if space.offset.any():
        inputs, driven = [*inputs, "one"], np.column_stack([driven, space.offset])
    outputs = [name for name in model.task.states if name in space.names]
    names = {"inputs": inputs, "outputs": outputs, "states": space.names}
    return control.ss(space.A, driven, np.eye(len(outputs), len(driven)), 0, model.task.dt, **names)


def to_casadi(model: Model) -> Any:
    """The CasADi function z_next = step(z, u), for the input u that is sent now.

    z holds the states and any past, then the inputs that are still on their way, the oldest first.
    """
    try:
        import casadi
    except ImportError:
        raise UsageError("CasADi is not installed: pip install casadi") from None

    def library(name: str) -> Any:
        return getattr(casadi, f"f{name}" if name in ("abs", "min", "max") else name)

    task = model.full.task
    z = [casadi.SX.sym(name) for name in task.states + _waiting(model)]
    u = [casadi.SX.sym(name) for name in task.inputs]
    basis = as_graph(task.basis, library, (z + u)[: len(task.states) + len(u)])
    # Zeros that are structural keep an optimiser's Jacobians sparse.
    matrix = casadi.sparsify(casadi.DM(task.basis_matrix(model.full.matrix)))
    following = casadi.vertcat(matrix @ casadi.vertcat(*basis), *(z + u)[len(task.states + u) :])
    arguments = [casadi.vertcat(*z), casadi.vertcat(*u)]
    return casadi.Function("step", arguments, [casadi.densify(following)], ["z", "u"], ["z_next"])


def casadi_file(model: Model) -> bytes:
    """What `casadi.Function.load` reads."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.casadi")
        to_casadi(model).save(str(path))
        return path.read_bytes()
