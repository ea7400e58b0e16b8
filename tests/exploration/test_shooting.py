from functools import partial

import numpy as np
import pytest

from task_explore.exploration import objectives, shooting
from task_explore.models.dynamics import next_state
from task_explore.models.rollout import rollout
from task_explore.task.kernels import kernels
from task_explore.task.task import parse_task

TASK = """
name: cart
dt: 0.05
horizon: 12
states: [p, v]
inputs: [force]
start: {p: 1.0}
features: [p, v, force, v*abs(v), 1]
known: {p: p + dt*v}
cost: p**2 + 0.1*v**2 + 0.01*force**2
policy: {parameters: {kp: 1.0, kd: 1.0}, inputs: {force: -kp*p - kd*v}}
power: 4
"""
MATRIX = np.array([[-0.1, 0.95, 0.3, -0.05, 0.01]])
GRAM = np.eye(5) + 0.1
KINDS = (objectives.WEIGHTED_A, objectives.D_OPTIMAL, objectives.LINEAR, objectives.TASK_COST)
NO_CANDIDATES = np.empty((0, 12, 1))


def make_problem(kind, walled=False, lanes=1, delay=0, matrix=MATRIX, box=np.inf, rate=np.inf):
    task, rng = parse_task(TASK), np.random.default_rng(0)
    weight = rng.standard_normal((5, 5))
    weight = weight + weight.T
    wall, stiffness, tolerance = (0.2, 3.0, 0.5) if walled else (np.inf, 0.0, np.inf)
    states = [-wall, wall, stiffness, -1e3, 1e3, 0.1, tolerance]
    by_cost = kind == objectives.TASK_COST
    return shooting.Problem(
        kernels(task).basis,
        kernels(task).basis_pullback,
        kernels(task).cost_with_gradient,
        kind,
        delay,
        task.dt,
        0.0 if by_cost else objectives.criterion(kind, GRAM.copy(), weight, np.empty((5, 5))),
        weight,
        task.basis_matrix(matrix),
        np.array([[0.2], [1.5], [-box], [box], [rate]]),
        np.repeat(np.array(states)[:, None], 2, axis=1),
        0.1 * rng.standard_normal((2, lanes)) * (lanes > 1),
        task.context(),
    )


def improve(problem, plan, energy, iterations, step=0, step_size=0.3):
    x = np.array([1.0, 0.3])
    return shooting.improve(
        problem, x, step, plan, GRAM, energy, NO_CANDIDATES, iterations, step_size
    )[0]


@pytest.mark.parametrize("walled", [False, True])
@pytest.mark.parametrize(
    ("kind", "lanes", "delay"), [*((kind, 1, 0) for kind in KINDS), (KINDS[0], 4, 2)]
)
def test_a_short_step_follows_the_finite_difference_gradient(kind, lanes, delay, walled):
    problem, step, energy = make_problem(kind, walled, lanes, delay), 3, 1e4
    plan = np.random.default_rng(1).standard_normal((12 + delay, 1))
    expected = np.zeros_like(plan)
    for row in range(step + delay, len(plan)):
        nudge = 1e-5 * np.eye(len(plan))[row][:, None]
        higher, lower = (improve(problem, plan + s * nudge, energy, 0, step) for s in (1, -1))
        expected[row] = (higher - lower) / 2e-5
    moved = plan.copy()
    improve(problem, moved, energy, 1, step, step_size=1e-6)
    direction = (plan - moved) / (1e-6 * np.sqrt(energy))
    np.testing.assert_allclose(direction, expected / np.linalg.norm(expected), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_plans_get_better_inside_the_energy_and_the_input_limits(kind):
    problem = make_problem(kind, box=1.2, rate=0.5)
    plan = 5 * np.random.default_rng(2).standard_normal((12, 1))
    first = improve(problem, plan, 6.0, 0)
    assert improve(problem, plan, 6.0, 30) < first
    assert np.sum(plan**2) <= 6.0 + 1e-9
    assert np.abs(plan).max() <= 1.2
    assert np.abs(np.diff(plan, axis=0, prepend=0)).max() <= 0.5 + 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_overflows_leaves_a_finite_plan(kind):
    problem = make_problem(kind, matrix=np.array([[0.0, 1.0, 1.0, 1e200, 0.0]]))
    plan = np.ones((12, 1))
    improve(problem, plan, 48.0, 20)
    assert np.sum(plan**2) <= 48.0 + 1e-9


@pytest.mark.parametrize("delay", [0, 2])
def test_a_plan_is_scored_on_the_reference_rollout(delay):
    problem, task = make_problem(objectives.LINEAR, delay=delay), parse_task(TASK)
    plan = np.random.default_rng(3).standard_normal((12 + delay, 1))
    sent, advance = 0.2 + 1.5 * plan, partial(next_state, task, MATRIX)
    path = rollout(
        task, advance, np.array([1.0, 0.3]), sent[delay:], delay=delay, history=sent[:delay]
    )
    features = task.phi(path.states[:-1], path.acting)
    gain = np.sum(features @ problem.weight * features)
    assert improve(problem, plan, 1e4, 0) == pytest.approx(
        np.sign(gain) * np.log(abs(gain) * 1e100), abs=1e-9
    )
