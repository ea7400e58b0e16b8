"""Plants with hidden states, from the data to the served policy."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import task_explore as te
from benchmarks.memory import (
    CART,
    LOGGED,
    PLANTS,
    POSITION,
    closed_loop_log,
    closed_loop_scores,
    cost_ratio,
    learned,
)
from task_explore.analysis.fitting import Method, fit
from task_explore.analysis.preparation import prepare
from task_explore.errors import TaskError
from task_explore.estimation.estimator import Estimator
from task_explore.model import Model
from task_explore.models.dynamics import predict
from task_explore.models.memory import Past, lift
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world
from task_explore.task.task import parse_task

LAG = "a lag of 0.5 s"


@cache
def learner(name):
    return learned(PLANTS[name], seed=0)


def recorded(plant, seed, steps=40):
    rng, rows = np.random.default_rng(seed), []
    plant.episode(lambda *_: rng.normal(0, 2), 1, rng, lambda *row: rows.append(row))
    return te.Episode(*map(np.array, zip(*rows[:steps], strict=True)))


@pytest.mark.parametrize("name", PLANTS)
def test_the_policy_comes_near_the_one_that_sees_the_full_state(name):
    model = learner(name).model()
    assert (model.memory > 0, model.delay) == (name != "nothing hidden", 0)
    assert cost_ratio(PLANTS[name], learner(name), 0) < 1.05
    assert model.verdict == "informative"
    assert model.expected_cost == pytest.approx(PLANTS[name].best_cost(0), rel=0.1)
    assert model.matrix.shape == (1, len(parse_task(PLANTS[name].task).features))


@pytest.mark.parametrize(("key", "steps"), [("off", 0), ("1", 1)])
def test_the_task_file_caps_the_memory(key, steps):
    estimator = Estimator(parse_task(CART.replace("{dt", f"{{memory: {key}, dt")))
    for seed in range(8):
        estimator.add(recorded(PLANTS[LAG], seed))
    assert estimator.full.task.memory == steps


def test_the_model_does_not_depend_on_when_it_was_asked_for():
    eager, lazy = (Estimator(parse_task(CART)) for _ in range(2))
    for seed in range(7):
        for estimator in (eager, lazy):
            estimator.add(recorded(PLANTS[LAG], seed))
        eager.full.fit()
    assert lazy.full.task.memory
    assert_array_equal(eager.full.fit().matrix, lazy.full.fit().matrix)


def test_a_simulation_goes_on_from_the_past_that_it_is_given():
    model, inputs = learner(LAG).model(), np.random.default_rng(0).normal(1, 2, (30, 1))
    whole = model.simulate([0.2, 0.0], inputs)
    assert_allclose(model.simulate(whole[12], inputs[12:], inputs[:12], whole[:12]), whole[12:])
    assert np.abs(model.simulate(whole[12], inputs[12:]) - whole[12:]).max() > 0.1
    plant, s = PLANTS[LAG], np.array([0.2, 0.0, 0.0])
    for u in inputs:
        s = plant.a @ s + plant.b * u
    assert_allclose(whole[-1], s[:2], rtol=0.15)


def test_a_stored_model_serves_the_same_inputs_and_step_zero_starts_afresh():
    model = learner(LAG).model()
    stored, states = Model.from_json(model.to_json()), recorded(PLANTS[LAG], 0, 10).states
    policy = model.policy()
    first, again, reloaded = (
        [each(x, step) for step, x in enumerate(states)]
        for each in (policy, policy, stored.policy())
    )
    assert_array_equal(first, again)
    assert_array_equal(first, reloaded)
    assert abs(model.policy()(states[-1], 9) - first[-1]) > 1e-3


def test_a_prior_model_brings_its_memory():
    model = learner(LAG).model()
    carried_on = te.Learner(model.task, prior=model, seed=1)
    carried_on.add_episode(recorded(PLANTS[LAG], 0, 15))
    assert carried_on.model().memory == model.memory
    assert cost_ratio(PLANTS[LAG], carried_on, 0) < 1.05


@pytest.mark.parametrize("delay", [0, 2])
def test_lifting_an_episode_and_lifting_step_by_step_agree(delay):
    task, episode = parse_task(CART).lifted(3), recorded(PLANTS[LAG], 0)
    whole, past = lift(task, episode, delay), Past(task, delay)
    stepwise = np.array([past.lift(x, episode.inputs[:t]) for t, x in enumerate(episode.states)])
    assert_array_equal(stepwise[3 + delay :], whole.states[3 + delay :])
    assert np.isnan(whole.states[: 3 + delay]).any(axis=1).all()
    shifted = predict(task, Estimator(task).fit(), whole.states[9], episode.inputs[9 - delay])
    assert_array_equal(shifted[2:], whole.next_states[9, 2:])


def test_a_lost_state_is_interpolated():
    past = Past(parse_task(POSITION).lifted(1), 0)
    past.lift(np.array([1.0]), [])
    past.miss()
    assert past.lift(np.array([2.0]), [])[:2].tolist() == [2.0, 1.5]


def test_a_rate_is_the_change_since_the_step_before():
    task = parse_task(POSITION)
    assert task.fallback_input([1.0]) == pytest.approx(-2)
    assert task.fallback_input([1.0], before=[0.9]) == pytest.approx(-2 - 3 * 2)
    assert task.step_cost([1.0], [0.0], before=[0.9]) == pytest.approx(1 + 0.1 * 4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[p, force, 1]", "[p, rate(p), force]", r"features: cannot use 'rate\(p\)' here"),
        ("0.1*rate(p)", "0.1*rate(force)", r"cost: 'rate\(force\)' needs a past"),
        ("0.1*rate(p)", "0.1*rate(rate(p))", "cost: .* needs a past"),
        ("{dt", "{memory: off, dt", "memory: is off, but rate"),
        ("{dt", "{memory: 99, dt", "memory: .*12"),
    ],
)
def test_a_past_that_is_not_kept_is_refused(old, new, message):
    with pytest.raises(TaskError, match=message):
        parse_task(POSITION.replace(old, new))


def test_intervals_hold_in_a_closed_loop_with_a_slow_disturbance():
    scores, delays = zip(*map(closed_loop_scores, range(12)), strict=True)
    assert np.mean(np.abs(scores) < 1.645) > 0.85 and not any(delays)


@pytest.mark.parametrize(("dither", "sensor"), [(0.05, 0.002), (0.5, 0.01)])
def test_a_closed_loop_log_gives_the_plant_apart_from_the_noise(tmp_path, dither, sensor):
    given = {"gain": 1, "damping": 1, "kp": 8, "kd": 4, "slow": 3, "push": 0.5}
    episode, truth = closed_loop_log(1, dither=dither, sensor=sensor, **given)
    table = np.c_[0.02 * np.arange(6000), episode.states, episode.inputs]
    np.savetxt(tmp_path / "log.csv", table, "%.6f", ",", header="t,p,v,force")
    task = parse_task(LOGGED)
    model = fit(task, prepare(task, [tmp_path / "log.csv"]), Method()).model
    assert model.delay == 0 and model.matrix[0, 2] == pytest.approx(0.02, rel=0.1)
    assert (np.abs(model.matrix[0] - truth) < 2 * model.standard_errors[0]).all()


def test_a_model_with_memory_can_be_the_world(tmp_path):
    model, inputs = learner(LAG).model(), np.random.default_rng(0).normal(0, 2, (20, 1))
    model.save(tmp_path / "model.json")
    world = load_world(model.task, tmp_path / "model.json").without_noise()
    with make_plant(model.task, world) as plant:
        states = [plant.step(u) for u in inputs]
    assert_allclose(states, model.simulate(model.task.start_state, inputs)[1:], atol=1e-9)
