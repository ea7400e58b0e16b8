"""The filter around a served policy, its parts, and the validation."""

import json
import pickle
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from benchmarks.random_plants import Cart
from task_explore.learner import Learner
from task_explore.model import Model
from task_explore.models.dynamics import next_state
from task_explore.models.rollout import rollout
from task_explore.records import Episode
from task_explore.safety.authority import input_reach
from task_explore.safety.constraints import Constraints
from task_explore.safety.prediction import LANES, MODEL_ERROR, sample_models, violation
from task_explore.task.task import parse_task

CART = Cart(room=2.0, start=1.0, horizon=40)
SLOW = replace(CART, top_speed=0.8)
FAR = {"target": 3.0}


@cache
def learned(cart):
    learner, rng = Learner(cart.task()), np.random.default_rng(0)
    for _ in range(8):
        cart.run(learner.act, cart.horizon, rng, learner.observe)
        learner.end_episode()
    return learner.model()


def served(cart, policy, goal=None, steps=150):
    return cart.run(lambda x: policy(x, goal=goal), steps, np.random.default_rng(1))


@pytest.mark.parametrize("cart", [SLOW, replace(SLOW, delay=2), replace(SLOW, fallback=None)])
def test_a_speed_limit_holds_on_the_way_to_a_far_goal(cart):
    model, goal = learned(cart), {"target": -1.0}
    assert cart.closeness(served(cart, model.law(), goal)) > 1.2
    path = served(cart, model.policy(), goal)
    assert 0.7 < cart.closeness(path) < 1
    assert path[-1, 0] == pytest.approx(-1, abs=0.05)
    assert model.validate(goal=goal, endless=True).objection == ""


@pytest.mark.parametrize("stored", ["now", "without input_reach", "without any reach"])
def test_a_stored_policy_stops_short_of_a_goal_beyond_the_limit(stored):
    document = json.loads(learned(CART).to_json())
    if stored != "now":
        document["input_reach"] = None  # as a file of version 1 is read
    if stored == "without any reach":
        document["reach"] = None
    path = served(CART, Model.from_json(json.dumps(document)).policy(), FAR)
    assert 1.5 < path[-1, 0] <= path[:, 0].max() < 2


def test_far_from_the_limits_the_policy_is_its_law():
    model = learned(CART)
    law, policy = model.law(), pickle.loads(pickle.dumps(model.policy()))
    np.testing.assert_array_equal(served(CART, policy), served(CART, law))
    assert policy.describe() == law.describe()
    np.testing.assert_array_equal(policy.gains, law.gains)
    np.testing.assert_array_equal(policy.stationary_gain, law.stationary_gain)
    for x in [[1, 0]] * 10 + [[-1, 0.5], [0.3, -1], [1, 0]]:  # calls that are no robot's steps
        assert policy(x) == law(x)


def test_a_batch_gets_what_each_of_its_states_would():
    model = learned(replace(SLOW, delay=2))
    states = np.random.default_rng(0).uniform([-2, -0.8], [2, 0.8], (5, 4, 2))
    batch = model.policy()(states, goal=FAR)
    single = [model.policy()(x, goal=FAR) for x in states.reshape(-1, 2)]
    np.testing.assert_allclose(batch.reshape(-1, 1), single)
    assert model.policy()(np.zeros((0, 2))).shape == (0, 1)
    assert 0 < np.mean(batch != model.law()(states, goal=FAR)) < 1


def test_a_robot_that_belies_its_model_is_handed_to_the_fallback():
    model = learned(CART)
    damped = replace(model, dynamics=replace(model.dynamics, matrix=np.array([[0, 0.2, 0.05, 0]])))
    assert CART.closeness(served(CART, damped.policy(), {"target": -3.0})) < 1


def test_the_expected_cost_is_that_of_the_filtered_policy():
    model = learned(replace(SLOW, start=1.5))
    eager = replace(model, task=parse_task(model.task.source.replace("target: 0.0", "target: -1")))
    plain = replace(
        eager, task=parse_task(eager.task.source.replace("  v:\n  - -0.8\n  - 0.8\n", ""))
    )
    policy, costs, rng = eager.policy(), [], np.random.default_rng(2)
    for _ in range(10):
        steps = iter(range(40))
        replace(SLOW, start=1.5).run(
            lambda x, steps=steps: policy(x, next(steps)),
            40,
            rng,
            lambda x, u, _: costs.append(eager.task.step_cost(x, u)),
        )
    assert eager.nominal_cost == pytest.approx(sum(costs) / 10, rel=0.03)
    assert eager.nominal_cost > 1.1 * plain.nominal_cost


def test_validation_objects_to_any_breach():
    model = learned(CART)
    assert model.validate().objection == ""
    assert "take p outside" in model.validate(goal=FAR, endless=True).objection
    assert "in spite of the safety filter" in model.validate(np.array([1.5, 3.0])).objection
    shaken = replace(model, dynamics=replace(model.dynamics, noise=np.diag([0.12**2, 0.0])))
    assert "holds it back" in shaken.validate(endless=True).objection


@pytest.mark.parametrize("saturation", [1.5, 3.0, np.inf])
def test_authority_ends_where_the_actuator_saturates(saturation):
    model, rng, rows = learned(CART), np.random.default_rng(0), []
    cart = replace(CART, saturation=saturation)
    cart.run(lambda _: rng.uniform(-4, 4, 1), 200, rng, lambda *row: rows.append(row))
    episode = Episode(*map(np.array, zip(*rows, strict=True)))
    largest = episode.inputs.argmax()
    episode.next_states[largest] = episode.states[largest + 1] = [0.3, -60]  # a glitch
    sent, delivered = input_reach(model.task, model.dynamics, [episode])[..., 0]
    assert sent == pytest.approx([-4, 4], abs=0.1)
    assert delivered == pytest.approx(np.clip(sent, -saturation, saturation), abs=0.25)


@pytest.mark.parametrize("delay", [0, 3])
def test_the_compiled_check_agrees_with_the_reference_rollout(delay):
    model, rng = learned(SLOW), np.random.default_rng(0)
    task = parse_task(model.task.source + "rate_limits: {force: 30}\n")
    dynamics = replace(model.dynamics, delay=delay, sensor_noise=np.array([1e-4, 1e-3]))
    constraints = Constraints(task, model.reach, np.array([[[-4.0], [4.0]], [[-1.5], [2.0]]]))
    models = sample_models(task, dynamics, constraints, rng)._replace(least_steps=60, most_steps=60)
    models.gain[:] = [-0.5, 0.2, 0.1]
    x, queue = np.array([1.7, 0.7]), rng.uniform(-0.7, 0.7, (delay + 1, 1))
    process, sensors = models.noise[:, :60].swapaxes(2, 3)

    def backup(x, step, sent):
        u = task.fallback_input(x) + x @ models.gain[:, :2].T + models.gain[:, 2]
        return np.clip(u, *constraints.authority) if step else np.tile(queue[-1], (LANES, 1))

    matrices = models.matrices.transpose(2, 0, 1)[:, task.learned_rows, :4]
    advance, noises = (
        partial(next_state, task, matrices),
        {"noise": process, "sensor_noise": sensors},
    )
    states = rollout(
        task, advance, x + sensors[0], backup, 60, delay=delay, history=queue[:-1], **noises
    ).states[1:]
    mean, spread = states.mean(axis=1), models.deviations * states.std(axis=1, ddof=1)
    error = spread + MODEL_ERROR * np.abs(mean - x)
    (low, high), (least, most) = constraints.bounds, constraints.trusted_states
    above = np.maximum(mean + error - high, mean - np.maximum(most, x))
    below = np.maximum(low - mean + error, np.minimum(least, x) - mean)
    expected = np.square(np.maximum([above, below], 0) / constraints.size).sum(axis=(0, 1))
    by_state = np.empty(2)
    assert violation(models, x, 0.0, queue, np.inf, by_state) == pytest.approx(expected.sum())
    assert by_state == pytest.approx(expected)
    assert expected[0] > 0
