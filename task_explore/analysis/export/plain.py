"""A model and its policy as arrays and text, for JSON and NumPy files."""

from __future__ import annotations

from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from task_explore.analysis.export.law import finite, left_behind, lqr_tables, moves
from task_explore.analysis.export.systems import state_space
from task_explore.bindings.hardware import safe_input
from task_explore.control.designs.lqr import LqrPolicy
from task_explore.control.designs.parametric import ParametricPolicy
from task_explore.files import dump_document
from task_explore.task.printing import as_text

if TYPE_CHECKING:
    from task_explore.model import Model

VERSION = 1


def exported(model: Model) -> dict[str, Any]:
    """What the files hold; docs/export.md describes each entry."""
    full, task, space = model.full, model.full.task, state_space(model)
    x, u, context = task.states, task.inputs, ["t", *task.goal]
    entries = {
        "name": task.name,
        "verdict": model.verdict,
        "stabilising": model.stabilising,
        "notes": list(model.notes),
        "left_behind": left_behind(model),
        "dt": task.dt,
        "horizon": task.horizon,
        "delay": model.delay,
        "states": model.task.states,
        "inputs": u,
        "angles": model.task.angles,
        "start": model.task.start_state,
        "trim": task.trim_input,
        "safe_command": task.limit_input(safe_input(task)),
        "goal_names": list(task.goal),
        "goal": task.goal_values,
        "state_limits": finite(model.task.state_bounds),
        "input_limits": finite(task.input_bounds),
        "max_change": finite(task.max_change),
        "learned_states": model.learned_states,
        "features": model.feature_names,
        "define": [f"{name} = {text}" for name, text in task.define.items()],
        "matrix": model.matrix,
        "standard_errors": model.standard_errors,
        "noise": model.dynamics.noise,
        "memory": model.memory,
        "full_states": x,
        "phi": as_text(task.feature_map, x, u),
        "full_matrix": full.matrix,
        "known": _equations(task.known_states, as_text(task.known_next, x, u)),
        "cost": as_text(task.cost_formula, x, u, context)[0],
        "fallback": _equations(u, as_text(task.fallback_law, x, context)),
        "design": task.design,
        "serve": task.serve,
    }
    policy = full.law()
    if isinstance(policy, LqrPolicy):
        reference, tables = lqr_tables(policy)
        entries |= {"reference": as_text(reference, context), **tables._asdict()}
        if not moves(reference):  # or else no one gain is right
            entries["stationary_gain"] = policy.stationary_gain
    elif isinstance(policy, ParametricPolicy):
        names = list(task.parameters)
        entries |= {"parameter_names": names, "parameters": policy.parameters}
        entries["policy"] = _equations(u, as_text(task.policy_law, x, context, names))
    if space:
        entries |= {"A": space.A, "B": space.B, "offset": space.offset, "z": space.names}
    return entries


def _equations(names: list[str], texts: list[str]) -> list[str]:
    return [f"{name} = {text}" for name, text in zip(names, texts, strict=True)]


def as_json(entries: dict[str, Any]) -> str:
    """Arrays become nested lists."""
    plain = {key: np.asarray(value).tolist() for key, value in entries.items()}
    return dump_document("export", VERSION, plain, indent=2)


def as_npz(entries: dict[str, Any]) -> bytes:
    """An archive that `numpy.load` reads with no pickle."""
    content = BytesIO()
    np.savez(content, **{"version": VERSION, **entries})
    return content.getvalue()
