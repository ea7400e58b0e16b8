import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import task_explore as te
from task_explore.model import check_same_system, design_value
from task_explore.task.task import parse_task

# Written by release 0.1.0. Every later release must open it: never write it again.
STORED = Path(__file__).parent / "data/model_format_1.json"
DOCUMENT = json.loads(STORED.read_text())
LAW = "policy: {parameters: {k: 1}, inputs: {force: -k*p}}\n"


@pytest.fixture
def model():
    return te.load_model(STORED)


def test_a_format_1_file_opens_and_serves_what_it_did(model):
    assert (model.learned_states, model.feature_names) == (["v"], ["v", "force", "1"])
    assert (model.task.name, model.episodes, model.delay) == ("slider", 4, 2)
    np.testing.assert_allclose(model.matrix, [[0.89931977, 0.1993099, -0.09845517]], atol=1e-8)
    assert model.policy()([1, 0]) == pytest.approx([-2.26620037])
    assert model.policy()([1, 0], 0) == pytest.approx([-2.1964918])
    assert model.predicted_excess == pytest.approx(1.0812952e-4)


@pytest.mark.parametrize("parametric", [False, True])
def test_saving_and_loading_is_exact(model, tmp_path, parametric):
    awkward = np.array([[1 / 3, 5e-324, -1.7e99]])
    model = replace(model, dynamics=replace(model.dynamics, matrix=awkward), notes=["θ is 'odd'"])
    if parametric:
        task, root = parse_task(model.task.source + LAW), np.zeros((3, 0))
        model = replace(model, task=task, parameters=np.array([0.1]), hessian_root=root, reach=None)
    model.save(tmp_path / "model.json")
    loaded = te.load_model(tmp_path)
    assert loaded.task.source == model.task.source
    for ours, theirs in ((model, loaded), (model.dynamics, loaded.dynamics)):
        for name in {part.name for part in fields(ours)} - {"task", "dynamics"}:
            np.testing.assert_equal(getattr(theirs, name), getattr(ours, name))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_is_the_same_model(model, tmp_path, encoding):
    text = json.dumps(DOCUMENT | {"version": 1.0, "delay": 2.0}, indent=2, sort_keys=True).replace(
        "\n", "\r\n"
    )
    (tmp_path / "model.json").write_bytes(text.encode(encoding))
    assert te.load_model(tmp_path).to_json() == model.to_json()


@pytest.mark.parametrize("key", DOCUMENT)
def test_damage_to_any_entry_is_named(key):
    damaged = [{name: entry for name, entry in DOCUMENT.items() if name != key}]
    wrong = ["text", -1, 0.5, {}, None, [[1], [2, 3]], [10**400], [float("nan")] * 2]
    harmless = {"notes": wrong[5:], "reach": [None]}.get(key, [])
    damaged += [DOCUMENT | {key: value} for value in wrong if value not in harmless]
    for document in damaged:
        with pytest.raises(te.TaskExploreError, match=rf"^m\.json: .*({key}|not a model file)"):
            te.Model.from_json(json.dumps(document), origin="m.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "upgrade task_explore"),
        ({"delay": 10**12}, "delay is out of range"),
        ({"sensor_noise": [-1, 0]}, "negative variance"),
        ({"task": DOCUMENT["task"].replace("[v, force", "[force, v")}, "feature_names are not"),
    ],
)
def test_a_file_that_would_mislead_is_refused(change, message):
    with pytest.raises(te.DataError, match=message):
        te.Model.from_json(json.dumps(DOCUMENT | change))


def test_a_missing_or_cut_file_is_refused(tmp_path):
    with pytest.raises(te.DataError, match="no such file"):
        te.load_model(tmp_path)
    (tmp_path / "model.json").write_text(STORED.read_text()[:500])
    with pytest.raises(te.DataError, match="damaged"):
        te.load_model(tmp_path)


def test_another_task_may_take_a_model_only_if_a_means_the_same(model):
    source = model.task.source
    check_same_system(parse_task(source + "limits: {force: [-1, 1]}"), model.task, "it")
    for other, message in [
        (source.replace("dt: 0.1", "dt: 0.2"), "dt = 0.1"),
        (source.replace("[v, force", "[force, v"), "features"),
    ]:
        with pytest.raises(te.DataError, match=message):
            check_same_system(parse_task(other), model.task, "it")


@pytest.mark.parametrize(
    ("history", "pending"), [(None, [0.5, 0.5]), ([[7]], [0.5, 7]), ([[6], [7], [8]], [7, 8])]
)
def test_simulate_delays_inputs_and_assumes_trim_before_the_start(model, history, pending):
    states = [[1.0, 2.0]]
    for force in [*pending, 1, 2]:
        p, v = states[-1]
        states.append([p + 0.1 * v, model.matrix[0] @ [v, force, 1]])
    np.testing.assert_allclose(model.simulate([1, 2], [[1], [2], [3], [4]], history), states)


def test_wrong_shapes_are_refused(model):
    for call, *arguments in [
        (model.simulate, [1, 2], [1]),
        (model.simulate, [1], [[1]]),
        (model.simulate, [1, 2], [[np.nan]]),
        (model.predict, [1, 2, 3], [1]),
    ]:
        with pytest.raises(te.DataError):
            call(*arguments)


def test_excess_and_design_value_are_their_kronecker_formulas():
    rng, model = np.random.default_rng(0), te.Learner("drone", "random").model(final=False)
    gram, noise = (root @ root.T for root in (rng.normal(size=(n, 2 * n)) for n in (10, 6)))
    covariance = np.diag(noise)[:, None, None] * np.linalg.inv(gram)
    dynamics = replace(model.dynamics, gram=gram, noise=noise, covariance=covariance)
    model = replace(model, dynamics=dynamics, hessian_root=rng.normal(size=(60, 7)))
    errors = np.kron(noise, np.linalg.inv(gram))
    expected = np.trace(model.hessian @ errors) / 2
    assert (model.predicted_excess, model.design_value) == pytest.approx((expected, expected))
    shares = np.diag(model.hessian) * np.diag(errors)
    np.testing.assert_allclose(model.importance.ravel(), shares / shares.sum())


def test_an_unseen_feature_makes_the_design_value_infinite_only_if_it_matters():
    assert design_value(np.diag([6.0, 0]), np.diag([3.0, 0])) == pytest.approx(1)
    assert design_value(np.diag([6.0, 1]), np.diag([3.0, 0])) == np.inf
