from dataclasses import replace

import numpy as np
import pytest
import torch

from task_explore.control import lqr, lqr_hessian
from task_explore.control.costs import sampled_cost
from task_explore.control.design import controller_design
from task_explore.estimation.estimator import Estimator
from task_explore.task.task import parse_task

TEXT = """
dt: 0.1
horizon: 15
states: [p, v, a]
inputs: [u, w]
start: {p: 1, v: -2}
features: [p, v + a, a, 2*u, w, 1]
power: 1
"""
COST = "(p - 3)**2 + 0.5*(v + u - 1)**2 + 0.2*u**2 + w**2 + 0.4*p*w + 2*v + 0.1*a**2"
MATRIX = np.array(
    [[1, 0.3, -0.3, 0, 0.1, 0], [0.1, 0.8, -0.5, 0.2, 0, -0.4], [0, 0.1, 0.5, 0.1, 0.4, 0.2]]
)
NOISE = np.array([[0.1, 0.02, 0], [0.02, 0.2, 0], [0, 0, 0.05]])


def fitted(task, matrix, delay=0):
    return replace(Estimator(task).fit(), matrix=matrix, noise=NOISE, delay=delay)


def policy_for(task, matrix, delay=0):
    return controller_design(task).policy(fitted(task, matrix, delay), np.zeros(0))


def hessian_root(task, matrix, delay=0):
    design, rng = controller_design(task), np.random.default_rng(0)
    return design.hessian_root(fitted(task, matrix, delay), np.zeros(0), rng, 1.0)


def true_cost(task, truth, believed):
    """Of the policy for `believed` on `truth`; a stationary one pays its cost to go at the end."""
    if task.serve == "finite_horizon":
        return lqr.episode_cost(task, truth, NOISE, policy_for(task, believed).gains)

    def gains_of(matrix, steps):
        policy, corners = policy_for(task, matrix), np.eye(4, 3)
        inputs = np.array([policy(corners, time=step * task.dt).T for step in steps])
        inputs[..., :3] -= inputs[..., 3:]
        return inputs

    # After the episode, the right policy takes over for long enough to settle.
    gains = [gains_of(believed, range(task.horizon)), gains_of(truth, range(task.horizon, 120))]
    longer = parse_task(task.source.replace("horizon: 15", "horizon: 120"))
    return lqr.episode_cost(longer, truth, NOISE, np.vstack(gains))


@pytest.mark.parametrize("serve", ["finite_horizon", "stationary"])
@pytest.mark.parametrize("known", ["", "{p: p + 0.3*v + 0.1*w}"])
@pytest.mark.parametrize("cost", [COST, COST.replace("- 3", "- 9*sin(3*t)")])
def test_the_hessian_agrees_with_finite_differences(serve, known, cost):
    task = parse_task(f"{TEXT}cost: {cost}\nserve: {serve}\nknown: {known}")
    truth = MATRIX[task.learned_rows]
    root, best = hessian_root(task, truth), true_cost(task, truth, truth)
    for direction in np.random.default_rng(0).normal(size=(3, *truth.shape)):
        ends = [true_cost(task, truth, truth + step * direction) for step in (1e-4, -1e-4)]
        curvature = (sum(ends) - 2 * best) / 1e-8
        assert np.square(direction.ravel() @ root).sum() == pytest.approx(curvature, rel=1e-3)


@pytest.mark.parametrize("serve", ["finite_horizon", "stationary"])
def test_neither_blocks_nor_the_callers_torch_mode_change_it(monkeypatch, serve):
    task = parse_task(f"{TEXT}cost: {COST.replace('- 3', '- t')}\nserve: {serve}")
    whole = hessian_root(task, MATRIX)
    monkeypatch.setattr(lqr_hessian, "_MOVES_AT_ONCE", 5)
    monkeypatch.setattr(lqr_hessian, "_VALUES_AT_ONCE", 500)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            blocked = hessian_root(task, MATRIX)
        np.testing.assert_allclose(blocked @ blocked.T, whole @ whole.T, 1e-8, 1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("serve", ["finite_horizon", "stationary"])
@pytest.mark.parametrize("size", [0, 30, 1e20])
def test_a_wild_early_model_gives_a_finite_hessian(serve, size):
    task = parse_task(f"{TEXT}cost: {COST}\nserve: {serve}")
    root = hessian_root(task, size * MATRIX * [1, 1, 1, 0, 0, 1])
    assert len(root) == MATRIX.size
    assert np.isfinite(root).all()


def sampled_curvature(task, direction, delay=0, step=1e-3):
    costs = [
        sampled_cost(
            task,
            fitted(task, MATRIX, delay),
            policy_for(task, MATRIX + size * direction, delay),
            np.random.default_rng(1),
            4000,
        )
        for size in (step, -step, 0)
    ]
    return (costs[0] + costs[1] - 2 * costs[2]) / step**2


@pytest.mark.parametrize("serve, delay", [("finite_horizon", 1), ("stationary", 3)])
def test_the_hessian_counts_the_errors_of_the_delays_predictor(serve, delay):
    text = TEXT.replace("horizon: 15", "horizon: 150")
    task = parse_task(f"{text}cost: (p - 3)**2 + v**2 + a**2 + 0.2*u**2 + w**2\nserve: {serve}")
    root, undelayed = hessian_root(task, MATRIX, delay), hessian_root(task, MATRIX)
    for direction in np.random.default_rng(0).normal(size=(3, *MATRIX.shape)):
        curvature = sampled_curvature(task, direction, delay)
        assert np.square(direction.ravel() @ root).sum() == pytest.approx(curvature, rel=0.15)
        assert np.square(direction.ravel() @ undelayed).sum() != pytest.approx(curvature, rel=0.3)


def test_an_input_that_stays_at_its_limit_weighs_nothing():
    text = f"{TEXT}cost: p**2 + v**2 + a**2 + (u - 500)**2 + (w - 500)**2\n"
    assert hessian_root(parse_task(text), MATRIX).any()
    assert not hessian_root(parse_task(text + "limits: {u: [-1, 1], w: [-1, 1]}"), MATRIX).any()
