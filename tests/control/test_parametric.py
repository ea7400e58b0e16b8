"""The search and the Hessian for parametric policies, against LQR and against brute force."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from task_explore.analyst import assess
from task_explore.control import parametric_hessian
from task_explore.control.designs.parametric import ParametricPolicy
from task_explore.control.parametric_hessian import parametric_hessian_root
from task_explore.control.rollouts import Rollouts, model_errors
from task_explore.control.search import best_parameters
from task_explore.control.torch_rollouts import cost_gradients
from task_explore.models.dynamics import next_state
from task_explore.models.rollout import rollout, step_costs
from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import load_task, parse_task
from task_explore.trials.scoring import true_dynamics

# With two steps only the first input matters, so the class holds LQR and its Hessian is known.
AFFINE = """
dt: 1
horizon: 2
states: [x]
inputs: [u]
start: {x: 2}
features: [x, u, 1]
cost: (x - 1)**2 + 0.5*u**2
power: 1
"""
SPRING = """
dt: 0.1
horizon: 20
states: [p, v]
inputs: [u]
start: {p: 1}
known: {p: p + 0.1*v}
features: [p, v, u, p**3]
cost: p**2 + 0.1*v**2 + 0.05*u**2
power: 1
limits: {u: [-3, 3]}
policy: {parameters: {kp: 1, kd: 1}, inputs: {u: -kp*p - kd*v}}
"""


def truth(task, world):
    return true_dynamics(task, parse_world(task, world, "world"))


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.fixture(scope="module")
def spring():
    task = parse_task(SPRING)
    world = "dynamics: {p: p + 0.1*v, v: 0.98*v + 0.2*u - 0.1*p**3}\nnoise: {std: {v: 0.1}}"
    dynamics = truth(task, world)
    return task, dynamics, best_parameters(task, dynamics, rng(), 0.2)


@pytest.fixture(scope="module")
def car():
    task = load_task("car")
    return task, true_dynamics(task, load_world(task))


@pytest.mark.parametrize("delay, sensor_noise", [(0, 0), (0, 0.01), (1, 0), (3, 0.01)])
def test_compiled_rollouts_match_the_reference(spring, delay, sensor_noise):
    task = parse_task(
        SPRING.replace("-kp*p", "sin(9*t) - kp*p").replace("cost: ", "cost: t*u + ")
        + "rate_limits: {u: 15}"
    )
    dynamics = replace(
        spring[1],
        covariance=1e-4 * np.eye(4)[None],
        delay=delay,
        sensor_noise=np.full(2, sensor_noise),
    )
    errors, policy = (
        model_errors(task, dynamics, rng(), 1),
        ParametricPolicy(task, dynamics, 3 * spring[2]),
    )
    rollouts = Rollouts(task, dynamics, rng(), 16, errors=errors)
    path = rollout(
        task,
        partial(next_state, task, dynamics.matrix + errors[0, 1:, :4].transpose(2, 0, 1)),
        np.tile(task.start_state, (16, 1)),
        lambda x, step, sent: policy(x, step, history=sent),
        delay=delay,
        noise=rollouts.noise[0].swapaxes(1, 2),
        sensor_noise=rollouts.sensor_noise[0].swapaxes(1, 2) if sensor_noise else None,
    )
    assert np.abs(errors).max() > 0.01
    assert np.abs(path.inputs).max() == 3
    assert rollouts.costs(policy.parameters)[0] == pytest.approx(step_costs(task, path).sum(axis=0))
    assert rollouts.visited(policy.parameters)[1] == pytest.approx(path.acting.swapaxes(0, 1))


@pytest.mark.parametrize("delay", [0, 2])
def test_pytorch_gradients_match_differences_of_the_compiled_rollouts(spring, delay):
    task, dynamics, parameters = spring
    dynamics = replace(dynamics, delay=delay, sensor_noise=np.full(2, 1e-3 * delay))
    rollouts, k = Rollouts(task, dynamics, rng(), 16), 1.3 * parameters
    in_k, in_a = cost_gradients(rollouts, k[None])
    steps, moves = 1e-6 * np.eye(2), 1e-6 * np.eye(4)[:, None]
    assert in_k[0] == pytest.approx(
        (rollouts.mean_costs(k + steps) - rollouts.mean_costs(k - steps)) / 2e-6, rel=1e-4
    )
    ends = (rollouts.costs(k, dynamics.matrix + sign * moves).mean(axis=1) for sign in (1, -1))
    assert in_a[0] == pytest.approx(np.subtract(*ends) / 2e-6, rel=1e-4)


@pytest.mark.parametrize("rough", [False, True])
def test_a_class_that_holds_lqr_gives_its_policy_and_its_hessian(rough, monkeypatch):
    monkeypatch.setattr(parametric_hessian, "_is_rough", lambda task: rough)
    lqr = parse_task(AFFINE)
    task = parse_task(AFFINE + "policy: {parameters: {k: 0}, inputs: {u: k*(1 - t)}}")
    dynamics = truth(lqr, "dynamics: {x: 0.9*x + 0.5*u + 0.3}\nnoise: {std: 0.2}")
    exact, found = assess(lqr, dynamics), assess(task, dynamics)
    assert found.policy()([2.0], 0) == pytest.approx(exact.policy()([2.0], 0), rel=1e-3)
    assert found.hessian == pytest.approx(exact.hessian, rel=0.05, abs=0.01)


@pytest.mark.parametrize("rough", [False, True])
def test_the_hessian_predicts_the_cost_of_a_wrong_model(spring, rough, monkeypatch):
    monkeypatch.setattr(parametric_hessian, "_is_rough", lambda task: rough)
    task, dynamics, parameters = spring
    root = parametric_hessian_root(task, dynamics, parameters, rng(), 0.5)
    judge = Rollouts(task, dynamics, rng(1), 20_000)
    error = np.array([[0.02, -0.03, 0.0, 0.02]])
    wrong = [replace(dynamics, matrix=dynamics.matrix + sign * error) for sign in (1, -1)]
    costs = judge.mean_costs(
        np.array([parameters, *(best_parameters(task, d, rng(), 0.3) for d in wrong)])
    )
    assert costs[1:].mean() - costs[0] == pytest.approx(np.sum((error @ root) ** 2) / 2, rel=0.3)


def test_differences_agree_with_pytorch_where_the_policy_makes_features_collinear(monkeypatch):
    task = parse_task(SPRING.replace("limits: {u: [-3, 3]}", ""))
    dynamics = truth(task, "dynamics: {p: p + 0.1*v, v: v + 0.2*u}\nnoise: {std: {v: 0.1}}")
    arguments = task, dynamics, best_parameters(task, dynamics, rng(), 0.2)
    smooth = parametric_hessian_root(*arguments, rng(), 0.5)
    monkeypatch.setattr(parametric_hessian, "_is_rough", lambda task: True)
    rough = parametric_hessian_root(*arguments, rng(), 0.5)
    assert np.square(rough).sum(axis=1) == pytest.approx(np.square(smooth).sum(axis=1), rel=0.15)


def test_the_search_finds_the_cars_global_optimum(car):
    task, dynamics = car
    found = [best_parameters(task, dynamics, rng(seed), 1.5) for seed in range(2)]
    judge = Rollouts(task, dynamics, rng(9), 20_000)
    best_known, *costs = judge.mean_costs(np.array([[1.56, 2.89, 8.0, 0.93], *found]))
    assert max(costs) < 1.002 * best_known


@pytest.mark.parametrize(
    "cost, best",
    [
        ("min((a - 1)**2 + 1, 3*(a + 7)**2) + b**2", [-7, 0, 0.5, 0.5]),
        (
            "0.1*((a - 4)**2 + (b + 3)**2) + 2 - cos(6*(a - 4)) - cos(6*(b + 3))",
            [4, -3, 0.5, 0.5],
        ),
    ],
)
def test_the_search_leaves_a_near_valley_for_a_far_deeper_one(cost, best):
    task = parse_task(
        "dt: 0.1\nhorizon: 20\nstates: [a, b]\ninputs: [u, v]\nfeatures: [a, b, u, v]\npower: 4\n"
        "policy: {parameters: {p: 1, q: 0, k: 0, m: 0}, inputs: {u: p - k*a, v: q - m*b}}\n"
        f"cost: {cost}"
    )
    dynamics = truth(task, "dynamics: {a: 0.5*a + u, b: 0.5*b + v}\nnoise: {std: 0.05}")
    found = [best_parameters(task, dynamics, rng(seed), 1.5) for seed in range(3)]
    judge = Rollouts(task, dynamics, rng(9), 4_000)
    least, *costs = judge.mean_costs(np.array([best, *found]))
    assert max(costs) < 1.01 * least


def test_the_hessian_holds_where_the_policy_jumps():
    """A relay's cost is flat along every path, so all of its curvature is in the jumps."""
    task = parse_task(
        "dt: 1\nhorizon: 3\nstates: [x]\ninputs: [u]\nfeatures: [x, u, 1]\ncost: x**2\npower: 1\n"
        "policy: {parameters: {k: {start: 0, min: -3, max: 3}}, inputs: {u: -t*sign(x - k)}}"
    )
    dynamics = truth(task, "dynamics: {x: x + u}\nnoise: {std: 1}")
    arguments = task, dynamics, np.zeros(1)
    sampled = [np.sum(parametric_hessian_root(*arguments, rng(s), 1.0)[2] ** 2) for s in range(8)]
    # A drift c moves the best threshold to -c, which costs 2 pdf(0) c^2 when there is none.
    assert np.mean(sampled) == pytest.approx(4 / np.sqrt(2 * np.pi), rel=0.2)
    assert min(sampled) > 0.5


def test_the_outer_product_has_rank_one_and_lies_along_the_curvature(spring):
    task, dynamics, parameters = spring
    other = parse_task(SPRING.replace("policy: {", "policy: {hessian: outer_product, "))
    arguments = dynamics, parameters
    gradient = parametric_hessian_root(other, *arguments, rng(), 0.3)
    span = np.linalg.qr(parametric_hessian_root(task, *arguments, rng(), 0.3))[0]
    assert gradient.shape == (4, 1)
    assert np.linalg.norm(span.T @ gradient) > 0.9 * np.linalg.norm(gradient) > 0


def test_parameters_that_never_act_keep_their_values_and_weigh_nothing():
    task = load_task("bumps")
    model = assess(task, true_dynamics(task, load_world(task)), final=False)
    assert not model.parameters[[1, 2, 3]].any()
    assert model.parameters[[0, 9, 11]] == pytest.approx([-0.8, 3, 10], rel=0.05)
    assert np.diag(model.task_weight)[2:].argmax() == task.features.index("b9") - 2
    assert not np.diag(model.task_weight)[2:5].any()
