import numpy as np
import pytest

import task_explore as te
from task_explore.plants.world import parse_world
from task_explore.trials.run import Trial

TEXT = """
dt: 0.1
horizon: 20
states: [x, y]
inputs: [u]
known: {y: y + dt*x}
features: [x, u, FEATURE]
cost: x**2 + u**2
power: 1
policy: {parameters: {k: 1}, inputs: {u: -k*x}}
"""


def make(feature):
    return te.Task(TEXT.replace("FEATURE", f'"{feature}"'), "task")


@pytest.mark.parametrize(
    "feature",
    ["max(x, 0)", "max(x - 5, 0)", "max(x, 0)*max(u - 1, 0)", "max(abs(x) - 9, 0)", "tanh(x)"],
)
def test_a_ramp_is_not_a_local_feature(feature):
    assert not make(feature).feature_map.local_peaks.any()


@pytest.mark.parametrize("feature", ["max(1 - 100*(x - 3)**2, 0)", "u*exp(-50*(x - 4)**2)"])
def test_a_bump_is_local_and_not_smooth(feature):
    features = make(feature).feature_map
    assert (features.local_peaks > 0).tolist() == [False, False, True]
    assert not features.smooth


def test_a_map_says_which_variables_each_feature_uses():
    features = make("sin(y)*u").feature_map
    assert features.uses.astype(int).tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 1]]
    assert features.affine.tolist() == [True, True, False]


def test_a_task_is_learned_in_a_map_that_its_file_does_not_name():
    task = make("1")
    other = task.with_features(["x", "u", "sin(y)"])
    assert (task.features[2], task.passive_states, other.passive_states) == ("1", ["y"], [])
    world = parse_world(task, "dynamics: {x: 0.8*x + u - 0.5*sin(y)}\nnoise: {std: {x: 0.01}}", "w")
    with Trial(other, world, "random") as trial:
        trial.episode()
        trial.episode()
        model = trial.learner.model(final=False)
    assert model.matrix == pytest.approx(np.array([[0.8, 1, -0.5]]), abs=0.05)
    assert te.Model.from_json(model.to_json()).predict([1, 2], [3]) == pytest.approx(
        model.predict([1, 2], [3])
    )
