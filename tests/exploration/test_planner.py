from dataclasses import replace

import numpy as np
import pytest

from task_explore.exploration.objectives import LINEAR, Aim
from task_explore.exploration.planner import Planner
from task_explore.learner import Learner
from task_explore.safety.constraints import SoftConstraints
from task_explore.task.task import parse_task

TASK = """
name: cart
dt: 0.05
horizon: 40
states: [p, v]
inputs: [force]
features: [p, v, force, 1]
known: {p: p + dt*v}
cost: p**2 + 0.1*v**2 + 0.01*force**2
policy: lqr
power: 4
fallback: {force: -2*p - 3*v}
"""
DRIVEN_RESET = "robot: {reset: {mode: fallback, tolerance: 0.02}}"
FAR = Aim(LINEAR, -np.diag([1.0, 0, 0, 0]))  # the sum of p^2, as large as can be
WALLS = SoftConstraints(
    np.array([-1, -np.inf]),
    np.array([1, np.inf]),
    np.array([1, np.inf]),
    np.array([[-np.inf], [np.inf]]),
)


def planned(aim=FAR, walls=None, text=TASK, pending=()):
    model = Learner(parse_task(text)).model(final=False)
    true = replace(model.dynamics, matrix=np.array([[0, 1, 0.05, 0]]), delay=len(pending))
    model, history = replace(model, dynamics=true), np.reshape(pending, (-1, 1)).astype(float)
    planner = Planner(model, aim, history, walls, np.random.default_rng(0))
    planner.prepare(np.zeros(2), 160.0)
    return planner.plan, model.simulate(np.zeros(2), planner.plan[len(pending) :][:40], history)


def test_a_quadratic_aim_reaches_the_leading_eigenvalue():
    steps = np.arange(40)
    response = 0.05**2 * np.maximum(steps[:, None] - steps - 1, 0)
    _, states = planned()
    best = 160 * np.linalg.norm(response, 2) ** 2
    assert np.sum(states[:40, 0] ** 2) == pytest.approx(best, rel=1e-3)


def test_the_plan_keeps_to_the_walls_and_does_not_end_in_a_dash():
    assert np.abs(planned()[1][:, 0]).max() > 3
    _, states = planned(walls=WALLS)
    assert 0.8 < np.abs(states[:, 0]).max() < 1.1
    assert abs(states[-1, 0] + 0.3 * states[-2, 1]) < 1.15


def test_a_driven_reset_draws_the_end_towards_the_start():
    aim = Aim(LINEAR, -np.diag([0, 0.1, 1.0, 0]))
    free, driven = (planned(aim, text=TASK + reset)[1][-1] for reset in ("", DRIVEN_RESET))
    assert np.linalg.norm(driven) < np.linalg.norm(free) / 2


def test_inputs_already_sent_stay_and_none_is_wasted_on_the_delay():
    plan, _ = planned(pending=(0.5, -1.0))
    assert plan[:2, 0].tolist() == [0.5, -1.0]
    assert not plan[40:].any()
    assert np.sum(plan[2:] ** 2) == pytest.approx(160, rel=1e-2)
