import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from scipy.optimize import minimize

from task_explore.control import lqr
from task_explore.task.quadratic import quadratic_cost
from task_explore.task.task import parse_task

TEXT = """
dt: 0.1
horizon: 12
states: [p, v]
inputs: [u, w]
start: {p: 1, v: -2}
goal: {g: 3}
features: [1, w, p + v, v, 2*u]
power: 1
"""
MATRIX = np.array([[0.1, 0.02, 1.05, -0.95, 0.0], [-0.5, -0.1, 0.1, 0.8, 0.15]])
A, B = np.array([[1.05, 0.1], [0.1, 0.9]]), np.array([[0.0, 0.02], [0.3, -0.1]])
DRIFT = MATRIX[:, 0]
CROSS = "(p - g)**2 + 0.5*(v + u - 1)**2 + 0.2*u**2 + w**2 + 0.3*u*w + 0.4*p*w + 2*v - w + 7"


def make(cost):
    return parse_task(f"{TEXT}cost: {cost}")


def step(x, u):
    return A @ x + B @ u + DRIFT


@pytest.mark.parametrize("cost", [CROSS, CROSS.replace("- g", "- g*sin(4*t)")])
def test_finite_horizon_gains_reach_the_best_open_loop_cost(cost):
    task = make(cost)

    def rollout(law):
        x, total = task.start_state, 0.0
        for index in range(task.horizon):
            u = law(index, x)
            x, total = step(x, u), total + task.step_cost(x, u, index * task.dt)
        return total

    best = minimize(lambda plan: rollout(lambda i, _: plan[2 * i : 2 * i + 2]), np.zeros(24)).fun
    gains = lqr.finite_horizon(
        lqr.transition(task, MATRIX), lqr.step_costs(quadratic_cost(task))
    ).gains
    assert rollout(lambda i, x: gains[i] @ [*x, 1]) == pytest.approx(best, rel=1e-8)
    assert lqr.episode_cost(task, MATRIX, np.zeros((2, 2)), gains) == pytest.approx(best, rel=1e-8)


def test_stationary_feedback_is_scipys_and_the_limit_of_long_horizons():
    task = make(CROSS)
    q, r = np.diag([1, 0.5]), np.array([[0.7, 0.15], [0.15, 1]])
    cross = np.array([[0, 0.2], [0.5, 0]])
    value = solve_discrete_are(A, B, q, r, s=cross)
    expected = -np.linalg.solve(r + B.T @ value @ B, B.T @ value @ A + cross.T)
    dynamics = lqr.transition(task, MATRIX)
    solution = lqr.stationary(quadratic_cost(task), dynamics)
    np.testing.assert_allclose(solution.feedback, expected, 1e-9)
    long = lqr.finite_horizon(dynamics, lqr.step_costs(quadratic_cost(task), steps=500))
    np.testing.assert_allclose(solution.gain, long.gains[0], 1e-9)
    np.testing.assert_allclose(solution.value[:2], long.next_values[0, :2], 1e-9)
    assert (solution.discount, solution.unstable_state) == (1, None)


def test_the_stationary_policy_settles_at_the_cheapest_equilibrium():
    task = make(CROSS)
    gain, x = (
        lqr.stationary(quadratic_cost(task), lqr.transition(task, MATRIX)).gain,
        task.start_state,
    )
    for _ in range(500):
        x = step(x, gain @ [*x, 1])

    def equilibrium(u):
        return np.linalg.solve(np.eye(2) - A, B @ u + DRIFT)

    cheapest = minimize(lambda u: task.step_cost(equilibrium(u), u), np.zeros(2)).x
    np.testing.assert_allclose(x, equilibrium(cheapest), atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("growth", "unstable"), [(0.5, None), (1, None), (1.5, 0), (1e30, 0)])
def test_a_state_that_no_input_reaches_leaves_the_others_controlled(growth, unstable):
    task = make("p**2 + v**2 + u**2 + w**2")
    dynamics = np.array([[growth, 0, 0.1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 1, 0, 0]])
    solution = lqr.stationary(quadratic_cost(task), dynamics)
    assert solution.unstable_state == unstable
    assert np.isfinite(solution.gain).all()
    assert np.isfinite(
        lqr.finite_horizon(dynamics, lqr.step_costs(quadratic_cost(task))).gains
    ).all()
    if growth <= 1:
        assert solution.feedback[0, 1] == pytest.approx((1 - 5**0.5) / 2, rel=1e-4)


def test_weights_survive_a_far_set_point():
    weights = lqr.step_costs(quadratic_cost(make("0.3*(p - 1e17)**2 + u**2 + w**2")))[0]
    assert weights[0, :3] == pytest.approx([0.3, 0, -0.3e17])
