"""MPC against independent mathematics: Riccati, a general solver, and measured excess cost."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.optimize import minimize

import task_explore as te
from task_explore.analyst import assess
from task_explore.control.costs import sampled_cost, sampled_episodes
from task_explore.control.dense import convexify
from task_explore.control.design import controller_design
from task_explore.control.trajectories import Optimiser
from task_explore.models.dynamics import predict
from task_explore.plants.world import parse_world
from task_explore.trials.scoring import true_dynamics

CART = """
dt: 0.05
horizon: 40
states: [p, v]
inputs: [force]
start: {p: 1}
goal: {g: 0}
features: [p, v, force, 1]
cost: (p - g)**2 + 0.1*v**2 + 0.01*force**2
power: 4
serve: stationary
"""
CART_WORLD = "dynamics: {p: p + dt*v, v: v + dt*(force - 0.2*v - 1)}\nnoise: {std: {v: 0.02}}"
PENDULUM = """
dt: 0.05
horizon: 50
states: [theta, omega]
inputs: [torque]
angles: [theta]
start: {theta: pi}
features: [theta, omega, sin(theta), torque]
cost: 1 - cos(theta) + 0.02*omega**2 + 0.01*torque**2
power: 4
limits: {torque: [-2, 2]}
"""
PENDULUM_WORLD = """
define: {w: omega + dt*(15*sin(theta) + 3*torque)}
dynamics: {theta: theta + dt*w, omega: w}
noise: {std: {omega: 0.01}}
"""
MPC = "policy: mpc\n"


def rng():
    return np.random.default_rng(0)


@cache
def known(text, world=CART_WORLD, delay=0):
    task = te.Task(text, "task")
    dynamics = replace(true_dynamics(task, parse_world(task, world, "world")), delay=delay)
    return assess(task, dynamics, episodes=64, final=False)


def served(model, steps, start=None, policy=None, sensor=lambda x: x, **options):
    policy, task = policy or model.law(), model.task
    states = [task.start_state if start is None else np.array(start, float)]
    sent = [task.trim_input] * model.delay
    for step in range(steps):
        sent.append(policy(sensor(states[-1]), time=step * task.dt, **options))
        states.append(predict(task, model.dynamics, states[-1], sent[step]))
    return np.array(states), np.array(sent[model.delay :])


def test_policy_left_out_is_lqr_where_that_applies():
    designs = [te.Task(text, "task").design for text in (CART, CART + MPC, PENDULUM)]
    assert designs == ["lqr", "mpc", "mpc"]


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("weight", ["0.01", "30"], ids=["quick", "slower than its look-ahead"])
def test_it_is_lqr_on_a_linear_problem_and_rests_where_lqr_does(weight, delay):
    text = CART.replace("0.01", weight)
    mpc, lqr = (served(known(text + law, delay=delay), 300, goal={"g": 2}) for law in (MPC, ""))
    assert mpc[0] == pytest.approx(lqr[0], abs=0.02)
    assert mpc[0][-1] == pytest.approx(lqr[0][-1], abs=0.01)


def test_it_follows_a_moving_reference_as_lqr_does():
    text = CART.replace("p - g", "p - sin(2*t)")
    mpc, lqr = (served(known(text + law), 100)[0] for law in (MPC, ""))
    assert mpc == pytest.approx(lqr, abs=0.01)


def test_limited_plans_match_a_general_solver():
    text = """{dt: 0.1, horizon: 20, states: [a, b], inputs: [u, w], features: [a, b, sin(a), u, w],
    cost: a**4 + (a - b)**2 + 0.1*(u + 0.8*w)**2 + 0.02*w**2, power: 1, start: {a: 1.5, b: -1},
    limits: {u: [-1, 0.5], w: [-0.3, 1]}, rate_limits: {u: 3}}"""
    model = known(text, "dynamics: {a: a + dt*(sin(a) + 2*u + b), b: b + dt*(w - u)}")
    task, optimiser = model.task, Optimiser(model.task, model.matrix, 12, price=1e3)
    s = optimiser.state(task.start_state, task.trim_input)
    plan = optimiser.improved(optimiser.open_loop(np.append(s, [0, 0])), s, 100)

    def cost(inputs):
        inputs = inputs.reshape(12, 2)
        return task.step_cost(model.simulate(task.start_state, inputs)[:-1], inputs).sum()

    def slack(inputs):
        changes = np.diff(inputs[::2], prepend=0)
        return np.append(0.3 - changes, 0.3 + changes)

    limits = {"bounds": [(-1, 0.5), (-0.3, 1)] * 12, "constraints": {"type": "ineq", "fun": slack}}
    best = minimize(cost, np.zeros(24), method="SLSQP", **limits)
    inputs = plan.path[:-1, -2:].ravel()
    assert slack(inputs).min() > -1e-3
    assert cost(inputs) == pytest.approx(plan.cost, rel=1e-3) == pytest.approx(best.fun, rel=2e-3)


def test_it_swings_up_from_an_exact_equilibrium_and_after_a_knock():
    model = known(PENDULUM, PENDULUM_WORLD)
    policy = model.law()
    for start in ([np.pi, 0], [-3 * np.pi, 0], [2, -4]):
        states, inputs = served(model, 120, start, policy)
        assert np.abs(np.sin(states[-20:, 0] / 2)).max() < 1e-3
        assert np.abs(inputs).max() <= 2


def test_it_looks_beyond_an_episode_that_is_too_short_for_the_swing():
    model = known(PENDULUM.replace("50", "10").replace("-2, 2", "-1, 1"), PENDULUM_WORLD)
    assert np.cos(served(model, 200)[0][-20:, 0]).min() > 0.999


def test_a_wrapped_angle_changes_nothing():
    model = known(PENDULUM, PENDULUM_WORLD)
    plain = served(model, 80, [3, 0])[1]
    wrapped = served(model, 80, [3, 0], sensor=lambda x: [np.angle(np.exp(1j * x[0])), x[1]])[1]
    assert wrapped == pytest.approx(plain, abs=0.02)


def test_it_keeps_state_and_rate_limits_by_itself():
    model = known(CART + MPC + "limits: {v: [-0.8, 0.8]}\nrate_limits: {force: 20}")
    states, inputs = served(model, 150, goal={"g": 4})
    assert 0.7 < np.abs(states[:, 1]).max() < 0.8
    assert np.abs(np.diff(inputs[:, 0], prepend=0)).max() == pytest.approx(1)
    assert states[-1, 0] == pytest.approx(4, abs=1e-3)


def test_a_stored_model_serves_the_very_same_inputs_and_step_0_starts_afresh():
    model = known(PENDULUM, PENDULUM_WORLD)
    stored, policy = te.Model.from_json(model.to_json()), model.law()
    assert (served(stored, 60)[1] == served(model, 60, policy=policy)[1]).all()
    assert policy([2, 1], 0) == model.law()([2, 1]) == deepcopy(policy)([2, 1])
    assert model.law()(np.zeros((0, 2))).shape == (0, 1)
    with pytest.raises(te.DataError, match="parameters are not those of its policy"):
        te.Model.from_json(replace(model, parameters=model.parameters[:-1]).to_json())


def test_a_batch_is_served_as_its_robots_would_be_alone():
    model = known(PENDULUM, PENDULUM_WORLD)
    states = rng().uniform(-0.3, 0.3, (2, 3, 2))
    alone = [[model.law()(x) for x in row] for row in states]
    assert model.law()(states) == pytest.approx(np.array(alone))
    task, policy = model.task, model.law()
    shared, single = (sampled_cost(task, model.dynamics, policy, rng(), n) for n in (32, 2))
    assert shared == pytest.approx(single, rel=0.02)


def test_where_the_model_overflows_it_answers_from_the_last_good_plan():
    model = known(PENDULUM, PENDULUM_WORLD)
    policy = model.law()
    policy([np.pi, 0])
    planned = policy.plan().path[1:4, -1].tolist()
    assert [policy([0, 1e90])[0] for _ in planned] == planned


@pytest.mark.parametrize("delay", [0, 3])
def test_the_hessian_is_that_of_lqr_on_a_linear_problem(delay):
    model, exact = (known(CART + law, delay=delay) for law in (MPC, ""))
    root = controller_design(model.task).hessian_root(model.dynamics, model.parameters, rng(), 1)
    assert np.linalg.norm(root @ root.T - exact.hessian) < 0.1 * np.linalg.norm(exact.hessian)


def test_the_hessian_predicts_the_measured_excess_of_a_swing_up():
    text = PENDULUM.replace("-2, 2", "-4, 4").replace("0.01*t", "0.05*t").replace("pi}", "2.8}")
    model = known(text, PENDULUM_WORLD)
    task, design = model.task, controller_design(model.task)
    root = design.hessian_root(model.dynamics, model.parameters, rng(), 1)
    errors = rng().normal(size=(6, 2, 4)) * [[0, 3e-4, 3e-4, 2e-4], [0, 3e-3, 1e-2, 3e-3]]

    def cost(error):
        believed = replace(model.dynamics, matrix=model.matrix + error)
        return sampled_cost(
            task, model.dynamics, design.policy(believed, model.parameters), rng(), 2
        )

    measured = np.mean([cost(e) + cost(-e) for e in errors]) / 2 - cost(0)
    predicted = np.square(errors.reshape(6, -1) @ root).sum(axis=1).mean() / 2
    assert predicted == pytest.approx(measured, rel=0.35)


def test_convexifying_ignores_units_and_keeps_what_is_convex():
    root, units = rng().normal(size=(4, 2)), np.outer(*[10.0 ** np.arange(-6, 6, 3)] * 2)
    convex, saddle = root @ root.T, root @ root.T - np.eye(4)
    results = [convex.copy(), saddle.copy(), saddle * units]
    for matrix in results:
        convexify(matrix, np.empty((4, 4)))
    assert results[0] == pytest.approx(convex, abs=1e-9)
    assert np.linalg.eigvalsh(results[1]).min() > -1e-9
    assert results[2] / units == pytest.approx(results[1])


RANGES = CART.replace("{p: 1}", "{p: [-1, 3], v: [-2, 2]}").replace("{g: 0}", "{g: [-3, 1]}")
PD = "policy: {parameters: {kp: 1, kd: 1}, inputs: {force: -kp*(p - g) - kd*v + 1}}\n"


@pytest.mark.parametrize("law", ["", PD, MPC], ids=["lqr", "parametric", "mpc"])
def test_the_expected_cost_averages_over_the_ranges(law):
    model, draws = known(RANGES + law), rng()
    nodes, weights = np.polynomial.legendre.leggauss(2)
    costs = []
    for goal in 2 * nodes[:, None] - 1:
        path = sampled_episodes(model.task, model.dynamics, model.law(), draws, 200, goal)
        assert np.ptp(path.states[0], axis=0) == pytest.approx([4, 4], abs=0.05)
        costs.append(model.task.step_cost(path.states[:-1], path.inputs, goal=goal).sum(0).mean())
    assert model.expected_cost == pytest.approx(weights @ costs / 2, rel=0.1)


@pytest.mark.parametrize("law", ["", PD, MPC], ids=["lqr", "parametric", "mpc"])
def test_the_hessian_sees_the_ranges(law):
    """In the middle of both the robot is at its goal, and little would matter."""
    text = CART.replace("{p: 1}", "{p: 0}")
    ranged = (text.replace(f"{{{name}: 0}}", f"{{{name}: [-3, 3]}}") for name in "pg")
    middle, *others = (known(each + law).hessian[5, 5] for each in (text, *ranged))
    assert min(others) > 20 * middle


def test_with_memory_it_filters_sensor_noise_and_nothing_else():
    text = """{dt: 0.05, horizon: 40, states: [p], inputs: [u], features: [p, u], policy: mpc,
    start: {p: 1}, cost: p**2 + 0.01*rate(p)**2 + 0.0001*u**2, power: 4}"""
    task, plain = te.Task(text, "task").lifted(1), known(CART + MPC).dynamics
    z = rng().normal(size=(20, 4))  # p, its past, the past input and the input
    matrix = np.linalg.lstsq(task.phi.at(z), z @ [2, -1, 0, 0.0025])[0][None]
    noise, covariance = np.diag([6e-6, 0, 0]), np.zeros((1, matrix.size, matrix.size))
    dynamics = replace(plain, matrix=matrix, noise=noise, covariance=covariance)
    dynamics = replace(dynamics, sensor_noise=np.zeros(3))

    def inputs(filters, sensor):
        policy = controller_design(task).policy(dynamics, np.zeros(0))
        policy.filters, true, seen, sent = filters, [1.0, 1.0], [1.0], [0.0]
        for error in sensor * rng().normal(size=150):
            seen.append(true[-1] + error)
            sent.append(policy([seen[-1], seen[-2], sent[-1]])[0])
            true.append(2 * true[-1] - true[-2] + 0.0025 * sent[-1])
        return np.array(sent)

    assert inputs(True, 0) == pytest.approx(inputs(False, 0), abs=1e-6)
    assert inputs(True, 1e-3)[50:].std() < 0.6 * inputs(False, 1e-3)[50:].std()
