"""A model and its gains for other programs: JSON, NumPy and python-control."""

from __future__ import annotations

from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from task_explore.errors import UsageError
from task_explore.files import dump_document
from task_explore.models.dynamics import with_delay
from task_explore.records import Array
from task_explore.task.quadratic import is_affine

if TYPE_CHECKING:
    from task_explore.model import Model

VERSION = 1


class StateSpace(NamedTuple):
    """z_next = A z + B u + offset, for the input u that is sent now.

    z holds the states that the model needs, then the inputs that are still on their way, the
    oldest first.
    """

    A: Array
    B: Array
    offset: Array
    names: list[str]  # of z


def state_space(model: Model) -> StateSpace | None:
    """The model as matrices; None if it is not linear."""
    task = model.task
    if not is_affine(task):
        return None
    curved = not task.known_next.affine.all()
    kept = [
        i for i, name in enumerate(task.states) if not curved or name not in task.passive_states
    ]
    n_x, n_u, n = len(task.states), len(task.inputs), len(kept)
    points = np.eye(n_x + n_u + 1, n_x + n_u)
    following = model.predict(points[:, :n_x], points[:, n_x:])[:, kept]
    slopes = (following[:-1] - following[-1]).T
    size = n + model.delay * n_u
    joint = with_delay(np.hstack([slopes[:, kept], slopes[:, n_x:]]), model.delay)
    waiting = [f"{name}_{lag}_before" for lag in range(model.delay, 0, -1) for name in task.inputs]
    offset = np.r_[following[-1], np.zeros(size - n)]
    return StateSpace(
        joint[:, :size], joint[:, size:], offset, [task.states[i] for i in kept] + waiting
    )


def to_control(model: Model) -> Any:
    """A discrete python-control system, delay included, whose outputs are the states.

    If the model has a constant term, the system has a last input `one`, which must be held at 1.
    """
    space = state_space(model)
    if space is None:
        raise UsageError(f"the model of {model.task.name} is not linear: use model.simulate")
    try:
        import control
    except ImportError:
        raise UsageError("python-control is not installed: pip install control") from None
    inputs, driven = list(model.task.inputs), space.B
    if space.offset.any():
        inputs, driven = [*inputs, "one"], np.column_stack([driven, space.offset])
    outputs = space.names[: len(space.names) - model.delay * len(model.task.inputs)]
    names = {"inputs": inputs, "outputs": outputs, "states": space.names}
    return control.ss(space.A, driven, np.eye(len(outputs), len(driven)), 0, model.task.dt, **names)


def exported(model: Model) -> dict[str, Any]:
    """What the files hold; docs/logs.md describes each entry."""
    task, space = model.task, state_space(model)
    entries = {
        "dt": task.dt,
        "delay": model.delay,
        "states": task.states,
        "inputs": task.inputs,
        "learned_states": model.learned_states,
        "features": model.feature_names,
        "matrix": model.matrix,
        "standard_errors": model.standard_errors,
        "noise": model.dynamics.noise,
        "notes": list(model.notes),
        **_policy_entries(model),
    }
    if space:
        entries |= {"A": space.A, "B": space.B, "offset": space.offset, "z": space.names}
    return entries


def _policy_entries(model: Model) -> dict[str, Any]:
    policy = model.policy().describe()
    if "parameters" not in policy:
        return {key: np.array(policy[key]) for key in ("stationary_gain", "gains")}
    return {
        "parameter_names": list(policy["parameters"]),
        "parameters": np.array(list(policy["parameters"].values())),
        "policy": [f"{name} = {text}" for name, text in policy["inputs"].items()],
    }


def as_json(entries: dict[str, Any]) -> str:
    """Arrays become nested lists."""
    plain = {key: np.asarray(value).tolist() for key, value in entries.items()}
    return dump_document("export", VERSION, plain, indent=2)


def as_npz(entries: dict[str, Any]) -> bytes:
    """An archive that `numpy.load` reads with no pickle."""
    content = BytesIO()
    np.savez(content, **{"version": VERSION, **entries})
    return content.getvalue()
