"""Whether the policy's cost rests on what the model says beyond its data.

No residual can show a saturation, a wall or a bend out there. So the policy is also run on a rival
that fits the data just as well: one in which nothing has any further effect past their edge.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from task_explore.control.policy import Policy
from task_explore.estimation.data import Rows
from task_explore.estimation.linear import or_else
from task_explore.estimation.verdict import Doubt
from task_explore.judging.forecast import Outing, served
from task_explore.models.dynamics import next_state
from task_explore.models.rollout import Trajectory, rollout, step_costs
from task_explore.records import Array
from task_explore.task.task import Task

SLACK = 0.25  # of the data's range, on each side, over which a model with no known flaw is trusted
RELIANCE = 0.25  # the share by which the rival may change the cost


@np.errstate(all="ignore")
def extrapolation(
    law: Policy, rows: Rows, outing: Outing, flawed: bool, remedy: str
) -> Iterator[Doubt]:
    """The `outing` is replayed on the rival, with the same noise."""
    task, matrix, path = law.task, law.dynamics.matrix, outing.path
    seen = np.hstack([rows.states, rows.inputs])
    low, high = seen.min(axis=0), seen.max(axis=0)
    slack = np.where(_bounded(task, high - low), (high - low) * SLACK * (not flawed), np.inf)
    edges = np.array([low - slack, high + slack])
    visited = np.concatenate([path.states[:-1], path.acting], axis=2)
    outside = np.flatnonzero((visited != visited.clip(*edges)).any(axis=(0, 1))).tolist()
    if not outside:
        return
    plain = next_state(task, matrix, path.states[:-1], path.acting)
    rival = rollout(
        task,
        partial(_held, task, matrix, edges),
        path.states[0],
        served(law, outing.goal, task.horizon),
        delay=law.dynamics.delay,
        noise=path.states[1:] - plain,
        sensor_noise=outing.sensor_noise,
    )

    def cost(path: Trajectory) -> float:
        return float(step_costs(task, path, outing.goal).sum())

    def effect(column: int) -> float:
        alone = np.where(np.arange(len(low)) == column, edges, [[-np.inf], [np.inf]])
        change = _held(task, matrix, alone, path.states[:-1], path.acting) - plain
        return float(np.sum(change**2 / or_else(law.dynamics.noise.diagonal(), np.inf)))

    if abs(cost(rival) - cost(path)) <= RELIANCE * abs(cost(path)):
        return
    present = [at for at in outside if not len(task.measured) <= at < len(task.states)]
    at = max(present or outside, key=effect)
    farthest = max(visited[..., at].flat, key=lambda value: abs(2 * value - low[at] - high[at]))
    yield Doubt(
        "doubtful",
        f"The policy takes {(task.states + task.inputs)[at]} to {farthest:.3g}, the data reach "
        f"only from {low[at]:.3g} to {high[at]:.3g}, and its cost depends on what lies beyond: "
        f"{remedy}, or keep it inside with `limits`.",
        "extrapolation",
    )


def _bounded(task: Task, ranges: Array) -> Array:
    """For (x, u): whether the data have an edge. An angle that has made most of a turn has none."""
    uses, names = task.feature_map.uses, task.states + task.inputs
    periodic = np.isin(names, task.angles) | ~uses[task.feature_map.affine].any(axis=0)
    return np.asarray(uses.any(axis=0) & ~(periodic & (ranges * (1 + 2 * SLACK) > 2 * np.pi)))


def _held(task: Task, matrix: Array, edges: Array, x: Array, u: Array) -> Array:
    """The next state, with each learned change as it is at the nearest point inside `edges`."""
    inside = np.split(np.concatenate([x, u], axis=-1).clip(*edges), [x.shape[-1]], axis=-1)
    following = next_state(task, matrix, *inside) + x - inside[0]
    following[..., task.known_rows] = task.known_next(x, u)
    return following
