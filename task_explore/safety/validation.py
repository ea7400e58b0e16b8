"""The check of a policy before it is served: rollouts on the models that the data allow."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from task_explore.model import Model
from task_explore.models.dynamics import covariance_root, draw
from task_explore.records import Array
from task_explore.task.robot import ResetSpec

Policy = Callable[..., Array]

ROLLOUTS = 40
HORIZONS = 4  # of a policy that serves without end
MOST_DIVERGING, MOST_BREACHING = 0.1, 0.5  # shares of the rollouts
ALARM = 4.0  # times the cost that rollouts reach, counted from their lowest


class Verdict(NamedTuple):
    """No objection means fit to serve. A step cost above `alarm` is then not expected."""

    objection: str = ""
    alarm: float = math.inf


def vet(model: Model, start: Array, goal: Mapping[str, float] | None, endless: bool) -> Verdict:
    """Judge the model's policy from about `start`."""
    task = model.task
    if not model.stabilising:
        return Verdict("the model has no stabilising policy")
    with np.errstate(all="ignore"):
        states, costs = _rollouts(model, start, goal, endless)
        sound = np.isfinite(costs).all(axis=0)
        lowest = costs[:, sound].min(initial=math.inf)
        early = costs[: len(costs) // 2 + 1].max(axis=0) - lowest
        late = costs[-max(len(costs) // 4, 1) :].mean(axis=0) - lowest
        diverging = ~sound | (endless & (late > 10 * early))
    if diverging.mean() > MOST_DIVERGING:
        return Verdict(
            f"it is unstable on {diverging.mean():.0%} of the models that fit the data: "
            "explore for more episodes"
        )
    low, high = task.state_bounds
    breaching = ((states < low) | (states > high)).any(axis=0).mean(axis=0)
    if breaching.max() > MOST_BREACHING:
        name = task.states[int(breaching.argmax())]
        return Verdict(
            f"it would take {name} outside its limits: weigh it more, or set a nearer goal"
        )
    peak = np.quantile(costs[:, ~diverging].max(axis=0), 0.9)
    return Verdict(alarm=float(lowest + ALARM * (peak - lowest)))


def _rollouts(
    model: Model, start: Array, goal: Mapping[str, float] | None, endless: bool
) -> tuple[Array, Array]:
    """States (steps, ROLLOUTS, n_x) and step costs (steps, ROLLOUTS); NaN after an overflow."""
    task, dynamics, policy = model.task, model.dynamics, model.policy()
    rng = np.random.default_rng(0)
    matrices = task.basis_matrix(draw(dynamics, rng, ROLLOUTS))
    noise = covariance_root(dynamics.noise)
    # Even a quiet robot that starts at its goal is somewhat off it.
    spread = np.array((task.robot.reset if task.robot else ResetSpec()).tolerances(task.states))
    spread = np.where(np.isfinite(spread), spread, 0.0)
    x = np.clip(start + spread * rng.uniform(-1, 1, (ROLLOUTS, len(start))), *task.state_bounds)
    u = np.tile(task.trim_input, (ROLLOUTS, 1))
    under_way = deque([u] * dynamics.delay)
    states, costs, lost = [], [], np.zeros(ROLLOUTS, dtype=bool)
    for step in range(task.horizon * (HORIZONS if endless else 1)):
        lost |= ~(np.abs(x) < 1e30).all(axis=1)
        x[lost] = start
        history = list(under_way)
        wanted = policy(x, None if endless else step, goal, time=step * task.dt, history=history)
        u = task.limit_input(wanted, u)
        states.append(x)
        costs.append(np.where(lost, np.nan, task.step_cost(x, u, step * task.dt, goal)))
        under_way.append(u)
        acting = under_way.popleft()
        basis = [task.phi(x, acting), *([task.known_next(x, acting)] if task.known else [])]
        x = np.einsum("rij,rj->ri", matrices, np.hstack(basis))
        x += rng.standard_normal(x.shape) @ noise.T
    return np.array(states), np.array(costs)
