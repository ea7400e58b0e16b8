from dataclasses import replace

import numpy as np
import pytest

from task_explore.control import lqr
from task_explore.control.design import controller_design
from task_explore.errors import DataError, UsageError
from task_explore.estimation.estimator import Estimator
from task_explore.models.dynamics import predict
from task_explore.task.task import parse_task

TEXT = """
dt: 0.1
horizon: 30
states: [p, v]
inputs: [u]
goal: {g: 1}
known: {p: p + dt*v}
features: [v, u, 1]
cost: (p - g)**2 + 0.1*v**2 + 0.01*u**2
power: 1
"""
LAW = "policy: {parameters: {k: 1}, inputs: {u: k*(g - p) - 3*v + 2}}\n"


def make(text=TEXT, delay=0):
    task = parse_task(text)
    dynamics = replace(Estimator(task).fit(), matrix=np.array([[1, 0.1, -0.2]]), delay=delay)
    return controller_design(task).policy(dynamics, np.full(len(task.parameters), 4.0))


def fly(policy, steps, call):
    """The states, on a system that is the policy's own model."""
    states, sent = [np.array([-1.0, 0.5])], [np.zeros(1)] * policy.dynamics.delay
    for step in range(steps):
        sent.append(call(states[-1], step, sent))
        states.append(predict(policy.task, policy.dynamics, states[-1], sent[step]))
    return np.array(states)


@pytest.mark.parametrize("step", [None, 3])
@pytest.mark.parametrize("text", [TEXT, TEXT + LAW])
def test_a_goal_given_while_serving_acts_as_one_in_the_file(text, step):
    policy, other, x = make(text), make(text.replace("g: 1", "g: -4")), [0.3, 0.2]
    before = policy(x, step)
    np.testing.assert_allclose(policy(x, step, {"g": -4}), other(x, step))
    np.testing.assert_allclose(policy(x, step, [-4]), other(x, step))
    assert policy(x, step) == before != other(x, step)


def test_batches_gains_and_single_states_agree():
    policy, x = make(), np.random.default_rng(0).normal(size=(3, 4, 2))
    described, extended = policy.describe(), np.insert(x, 2, 1, axis=-1)
    np.testing.assert_allclose(policy(x), extended @ np.transpose(described["stationary_gain"]))
    np.testing.assert_allclose(policy(x, 7), extended @ np.transpose(described["gains"][7]))
    np.testing.assert_allclose(policy(x[1, 2]), policy(x)[1, 2])


def test_the_stationary_policy_previews_a_moving_reference():
    policy = make(TEXT.replace("- g", "- g*sin(2*t)"))
    dynamics = lqr.transition(policy.task, policy.dynamics.matrix)
    gains = lqr.finite_horizon(dynamics, lqr.step_costs(policy.cost, steps=400)).gains
    for step in (0, 5, 100):
        expected = gains[step] @ [0.3, 0.2, 1]
        np.testing.assert_allclose(policy([0.3, 0.2], time=step / 10), expected, atol=1e-3)


@pytest.mark.parametrize("text", [TEXT, TEXT + LAW, TEXT.replace("- g", "- sin(2*t)")])
@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("remembers", [False, True])
def test_once_its_inputs_arrive_a_delayed_policy_acts_as_if_undelayed(text, counted, remembers):
    delayed, prompt = make(text, delay=3), make(text)

    def call(policy, x, step, history=None):
        return policy(x, step if counted else None, time=step / 10, history=history)

    states = fly(delayed, 25, lambda x, i, sent: call(delayed, x, i, None if remembers else sent))
    for step in range(3, 25):
        following = predict(
            prompt.task, prompt.dynamics, states[step], call(prompt, states[step], step)
        )
        np.testing.assert_allclose(states[step + 1], following, atol=1e-9)


def test_step_zero_forgets_the_last_episode():
    policy = make(delay=2)
    first, second = (fly(policy, 10, lambda x, step, _: policy(x, step)) for _ in range(2))
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("text", [TEXT, TEXT + LAW])
def test_inputs_stay_inside_their_limits(text):
    assert make(text + "limits: {u: [-1, 3]}")([[1e6, 0], [-1e6, 0]]).tolist() == [[-1], [3]]


def test_a_law_that_is_undefined_at_a_point_is_taken_beside_it():
    law = "policy: {parameters: {k: 1}, inputs: {u: k*atan(v/p) + sqrt(p + 1)}}"
    assert make(TEXT + law)([0, 0]) == pytest.approx(np.pi + 1)
    with pytest.raises(DataError, match="no finite input"):
        make(TEXT + law)([-2, 0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": [np.nan, 0]}, DataError, "p = nan"),
        ({"x": [1, 2, 3]}, DataError, r"shape \(3,\)"),
        ({"step": -1}, UsageError, "count from 0"),
        ({"step": 0.5}, UsageError, "count from 0"),
        ({"step": np.nan}, UsageError, "count from 0"),
        ({"step": 30}, UsageError, "past the horizon"),
        ({"goal": {"g": np.inf}}, DataError, "g = inf"),
        ({"time": np.nan}, DataError, "time is nan"),
        ({"history": [[1], [2, 3]]}, DataError, "the history"),
    ],
)
def test_a_refused_call_changes_nothing(arguments, error, message):
    policy, twin = make(delay=2), make(delay=2)
    policy([1, 2]), twin([1, 2])
    with pytest.raises(error, match=message):
        policy(**{"x": [0, 0]} | arguments)
    assert policy([3, 4]) == twin([3, 4])
