import numpy as np
import pytest

from task_explore.analyst import Analyst
from task_explore.errors import DataError
from task_explore.exploration.bound import episodes_needed, lower_bound
from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import load_task, parse_task
from task_explore.trials.run import Trial
from task_explore.trials.scoring import Scorer

PAIR = """
dt: 0.1
horizon: 20
states: [x, y]
inputs: [u]
features: [x, y, u]
cost: x**2 + y**2 + u**2
power: 1
"""
PD = "policy: {parameters: {k: 0.1}, inputs: {u: -k*x}}"


def learn(task, world, episodes, explorer="task_driven", estimator=None):
    with Trial(task, world, explorer, estimator, seed=3) as trial:
        played = [trial.episode()[0] for _ in range(episodes)]
        return trial.learner.model(), played


def learn_pair(policy, y_next):
    task = parse_task(PAIR + policy)
    text = f"dynamics: {{x: 0.9*x + u, y: {y_next}}}\nnoise: {{std: 0.1}}"
    return learn(task, parse_world(task, text, "world"), 12)[0]


@pytest.mark.parametrize("policy", ["", PD])
def test_a_state_that_no_input_reaches_is_named(policy):
    model = learn_pair(policy, "1.2*y")
    assert not model.stabilising
    assert "No stabilising policy was found: 'y'" in " ".join(model.notes)
    assert episodes_needed(model, model.predicted_excess / 2) is None


@pytest.mark.parametrize("policy", ["", PD])
def test_a_stable_system_draws_no_note(policy):
    model = learn_pair(policy, "0.8*y")
    assert model.stabilising
    assert not model.notes


def test_a_feature_out_of_the_budgets_reach_is_named():
    task = parse_task(load_task("bumps").source.replace("power: 5", "power: 1"))
    model = learn(task, load_world(task, "bumps"), 4)[0]
    assert model.verdict == "uninformative"
    assert "do not excite 'b9'," in model.judgement.doubts[0]


def test_a_default_range_widens_to_reach_the_best_gain():
    plain, scaled = (learn_pair(law, "0.8*y") for law in (PD, PD.replace("-k*x", "-0.01*k*x")))
    assert scaled.parameters == pytest.approx(100 * plain.parameters, rel=0.1)
    assert scaled.predicted_excess > 0
    assert not scaled.notes


@pytest.mark.parametrize("name", ["drone", "bumps"])
def test_the_model_depends_on_the_episodes_and_not_on_when_it_was_asked_for(name):
    task = load_task(name)
    asked, silent = Analyst(task, seed=1), Analyst(task, seed=1)
    for episode in learn(task, load_world(task), 5)[1]:
        asked.model(final=asked.episodes == 3)
        asked.add(episode)
        silent.add(episode)
    assert asked.model().to_json() == silent.model().to_json()


def test_a_prior_of_another_system_is_refused():
    with pytest.raises(DataError, match="the prior model has states"):
        Analyst(load_task("drone"), prior=learn_pair("", "0.8*y"))


def test_the_drone_comes_close_to_its_lower_bound():
    task = load_task("drone")
    scorer = Scorer(task, world := load_world(task))
    model = learn(task, world, 20, estimator="least_squares")[0]
    assert 20 * scorer.score(model).design_value < 1.15 * lower_bound(scorer.reference).value


def test_the_bump_that_matters_is_found_where_random_inputs_miss_it():
    task = load_task("bumps")
    scorer = Scorer(task, world := load_world(task))
    aimed, blind = (learn(task, world, 25, name)[0] for name in ("task_driven", "random"))
    assert scorer.excess(aimed) < 0.3
    assert scorer.excess(blind) > 3
    assert np.diag(aimed.dynamics.gram)[2:].argmax() == 8
