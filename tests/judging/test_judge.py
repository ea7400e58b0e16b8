"""The verdict on a `Learner`'s model, against what its policy really costs."""

from dataclasses import replace

import numpy as np
import pytest

import task_explore as te
from task_explore.estimation.data import DataSet
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.validation import folds, held_out
from task_explore.records import Episode
from task_explore.task.task import parse_task

CART = """
{name: cart, dt: 0.05, horizon: 40, states: [p, v], inputs: [force], features: [p, v, force, 1],
 known: {p: p + dt*v}, start: {p: 1}, cost: p**2 + 0.1*v**2 + 0.01*force**2, power: 4}
"""
TASK = parse_task(CART)
FORGETFUL = parse_task(CART.replace("power: 4", "power: 4, memory: 0, delay: 0"))


def played(law, rng, count, push=lambda p, v, u: u, lag=0.0, speed=1.0, late=0.0):
    """States (41, count, 2) and inputs (40, count, 1)."""
    x, force, states, inputs = np.tile([1.0, 0.0], (count, 1)), 0.0, [], []
    for step in range(40):
        states.append(x)
        inputs.append(law(x, step))
        p, v = x.T
        force = lag * force + (1 - lag) * inputs[-1][:, 0]
        change = 0.05 * (push(p, v, force) - 0.2 * v) + 0.005 * rng.normal(size=count)
        x = np.column_stack([p + 0.05 * (speed * v + late * change), v + change])
    return np.array([*states, x]), np.array(inputs)


def explored(size=3.0, gains=(2, 1), glitch=0.0, glitches=1, **plant):
    rng = np.random.default_rng(0)

    def law(x, step):
        return size * rng.normal(size=(8, 1)) - x @ np.c_[gains].T

    states, inputs = played(law, rng, 8, **plant)
    for index in range(glitches):
        states[7 + 9 * (index // 8), (index + 3) % 8, 1] += glitch
    return [Episode(states[:-1, k], inputs[:, k], states[1:, k]) for k in range(8)]


def learned(episodes, task=TASK, final=True):
    learner = te.Learner(task, explorer="random")
    for episode in episodes:
        learner.add_episode(episode)
    return learner.model(final)


def real_cost(model, **plant):
    states, inputs = played(model.policy(), np.random.default_rng(1), 64, **plant)
    return model.task.step_cost(states[:-1], inputs).sum(axis=0).mean()


def test_a_sound_model_is_informative_and_keeps_its_verdict_when_saved():
    model = learned(explored())
    assert (model.verdict, model.notes, model.judgement.added_excess) == ("informative", [], 0)
    low, high = model.judgement.cost_range
    assert 0.9 * model.expected_cost < low < real_cost(model) < high < 1.1 * model.expected_cost
    assert te.Model.from_json(model.to_json()).judgement == model.judgement


def test_a_model_that_was_not_checked_is_not_informative():
    assert learned(explored(), final=False).verdict == "doubtful"


def test_an_unstable_plant_is_not_blamed_for_predictions_that_drift():
    model = learned(explored(gains=(30, 8), push=lambda p, v, u: u + 15 * p))
    assert "predicted worse" not in " ".join(model.notes)
    assert model.verdict == "informative"


def test_a_lag_that_the_model_cannot_hold_is_counted_in_its_costs():
    model = learned(explored(size=6, lag=0.8), FORGETFUL)
    real = real_cost(model, lag=0.8)
    assert model.verdict != "informative"
    assert "allow `memory`" in " ".join(model.notes)
    assert abs(model.expected_cost - real) < abs(model.nominal_cost - real) / 2
    assert model.predicted_excess > 2 * model.sampling_excess


def test_a_missing_term_is_named_as_a_feature_and_counted():
    def push(p, v, u):
        return u - 10 * v * np.abs(v)

    model = learned(explored(size=6, push=push), FORGETFUL)
    assert model.verdict == "doubtful"
    assert "add v*abs(v) to `features`" in model.notes[0]
    assert model.expected_cost == pytest.approx(real_cost(model, push=push), rel=0.03)


def test_a_missing_term_is_named_where_memory_hides_most_of_it():
    model = learned(explored(gains=(1, 0.2), push=lambda p, v, u: u - 4 * np.sin(2 * p)))
    assert model.memory and model.verdict == "doubtful"
    assert "to `features`" in " ".join(model.notes)


def test_a_policy_that_counts_on_untried_inputs_is_doubted():
    model = learned(explored(size=0.3, gains=(0.5, 0.5)))
    assert model.verdict == "doubtful"
    assert "The policy takes force to -" in model.notes[0]
    assert real_cost(model, push=lambda p, v, u: u.clip(-1.5, 1.5)) > 1.3 * model.expected_cost


@pytest.mark.parametrize("speed", [-1.0, 0.5, 3.0])
def test_a_wrong_known_equation_is_named(speed):
    model = learned(explored(gains=(0, 1), speed=speed), FORGETFUL)
    assert model.verdict != "informative"
    assert "The data contradict `known.p`" in " ".join(model.notes)


def test_a_known_equation_may_differ_from_the_truth_by_its_integration_rule():
    model = learned(explored(size=6, gains=(60, 12), late=1.0), FORGETFUL)
    assert "contradict" not in " ".join(model.notes)
    assert learned(explored(late=1.0)).predicted_excess < 0.02 * model.expected_cost


def test_one_glitch_draws_a_remark_and_many_a_doubt():
    once, often = (learned(explored(glitch=6.0, glitches=count)) for count in (1, 24))
    assert once.verdict == "informative"
    assert "left out of the fit (1 in v)" in once.notes[0]
    assert often.verdict != "informative"
    assert "most in v, are too many to be accidents" in " ".join(often.notes)


def test_more_power_is_not_advised_where_the_fallback_outspends_it():
    fenced = "power: 0.003, limits: {p: [-2, 2]}, fallback: {force: -2*p - 3*v}"
    task = parse_task(CART.replace("power: 4", fenced))
    judgement = learned(explored(size=0.3, gains=(0.5, 0.5)), task).judgement
    notes = " ".join(judgement.notes)
    assert "times the exploration budget" in notes
    assert "explore for longer" in notes
    assert "more `power`" not in notes and "raise `power`" not in notes


def test_held_out_errors_are_those_of_least_squares_fitted_again():
    data = DataSet.of(TASK, explored()[:1])

    def fit(part):
        estimator = Estimator(FORGETFUL, "least_squares", robust=False)
        estimator.add(part.episode)
        return estimator.fit()

    errors = []
    for train, test in folds(data):
        rows = test.sample(0)
        errors += list(rows.targets[:, 1] - rows.features @ fit(train).matrix[0])
    whole = fit(data)
    found = held_out(data, whole).model[0, 1]
    assert found == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.01)
    assert (
        found > 1.02 * held_out(data, replace(whole, covariance=0 * whole.covariance)).model[0, 1]
    )
