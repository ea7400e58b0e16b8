"""What an export holds of the policy, and what it leaves behind."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from task_explore.control import lqr
from task_explore.control.designs.lqr import LqrPolicy
from task_explore.records import Array
from task_explore.task.formulas import Formulas
from task_explore.task.printing import reference_terms

if TYPE_CHECKING:
    from task_explore.model import Model

NO_LIMIT = 1e100  # JSON has no infinity, and a task's numbers are below this


class LqrTables(NamedTuple):
    """Both forms of an `lqr` policy, for any goal and time. docs/export.md has the equations."""

    feedback: Array  # (n_u, n_x)
    preview: Array  # (n_ahead, n_u, n_r): u = feedback x + sum_j preview[j] r(t + j dt, goal)
    gains: Array  # (horizon, n_u, n_x + 1), for the task's own goal
    # For another goal, the Riccati recursion's linear term is run again, on the change in r.
    reference_weights: Array  # (n_x + n_u, n_r): half the cost's slope at the origin, from r
    transition: Array  # (n_x, n_x + n_u): the model's slopes
    response: Array  # (horizon, n_u, n_u): minus the inverse curvature of the cost to go in u


def lqr_tables(policy: LqrPolicy) -> tuple[Formulas, LqrTables]:
    """The reference r(t, goal), and the numbers that go with it."""
    task, cost, steady = policy.task, policy.cost, policy.stationary
    n_x = len(task.states)
    reference, plain = reference_terms(task)
    constant = cost.adjusted(np.zeros(len(plain)))
    weights = (cost.adjusted(plain.T) - constant).T
    weights[:, -1] += constant
    preview = steady.preview @ weights
    preview[0, :, -1] += steady.offset
    if not moves(reference):
        preview = preview.sum(axis=0, keepdims=True)
    slopes = np.delete(policy.transition[:n_x], n_x, axis=1)
    episode = lqr.finite_horizon(policy.transition, lqr.step_costs(cost))
    driven = slopes[:, n_x:]
    curvature = cost.weights[n_x:, n_x:] + driven.T @ episode.next_values[:, :n_x, :n_x] @ driven
    # Rounding can make it singular where the inputs barely reach an unstable state.
    size = np.sqrt(np.abs(np.einsum("kii->ki", curvature)))
    scale = size[:, :, None] * size[:, None, :]
    response = -np.linalg.pinv(curvature / scale) / scale
    return reference, LqrTables(steady.feedback, preview, episode.gains, weights, slopes, response)


def moves(reference: Formulas) -> bool:
    """Whether the reference depends on the time."""
    return bool(reference.uses[:, 0].any())


def finite(limits: Array) -> Array:
    """Limits that every format can hold."""
    return np.clip(limits, -NO_LIMIT, NO_LIMIT)


def left_behind(model: Model) -> list[str]:
    """What the package does around a policy and an export does not, a sentence each."""
    task, design = model.task, model.full.task.design
    limited = [
        f"{name} in [{low:g}, {high:g}]"
        for name, (low, high) in task.limits.items()
        if name in task.states
    ]
    sentences = [
        "The safety filter and the fallback."
        + (f" Nothing here keeps the state limits: {', '.join(limited)}." if limited else ""),
        "The check of a policy before it is served, the monitor, the watchdogs and adaptation.",
        "The bindings: give states in the task's own units and frame, with any scale and origin "
        "applied" + (f", and with {', '.join(task.angles)} unwrapped." if task.angles else "."),
    ]
    if design not in ("lqr", "parametric"):
        reason = "needs an optimiser at each step: give the model to one of yours, through CasADi"
        sentences.insert(0, f"The policy. `{design}` {reason}.")
    return sentences
