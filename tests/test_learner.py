import re
from pathlib import Path

import numpy as np
import pytest

import task_explore as te
from task_explore.control import lqr
from task_explore.errors import UsageError
from task_explore.task.quadratic import quadratic_cost
from task_explore.task.task import parse_task

TASK = te.load_task("drone")
TRUTH = np.eye(6, 10) + 0.1 * np.eye(6, 10, 3)
TRUTH[5, 9] = -0.98


def step(x, u, rng):
    return TRUTH @ [*x, *u, 1] + rng.normal(0, 0.1**0.5, 6)


def fly(learner, rng, steps=TASK.horizon, between=lambda x, u: None):
    x = TASK.start_state
    for _ in range(steps):
        u = learner.act(x)
        between(x, u)
        learner.observe(x, u, x := step(x, u, rng))
    return x


def trained(episodes=2, seed=0, **options):
    learner, rng = (
        te.Learner(TASK, "task_driven", "least_squares", seed),
        np.random.default_rng(seed),
    )
    for _ in range(episodes):
        fly(learner, rng, **options)
        learner.end_episode()
    return learner


def test_refused_data_changes_nothing_and_the_learner_carries_on():
    learner, rng = trained(0), np.random.default_rng(0)

    def misbehave(x, u):
        wrong_states = [
            x * np.nan,
            x + np.inf,
            x + 1e200,
            x[:5],
            x[None],
            None,
            "abc",
            [10**400] * 6,
        ]
        for wrong in [*wrong_states, [[1], [2, 3]], dict.fromkeys(TASK.states, 0)]:
            for call, *arguments in [
                (learner.act, wrong),
                (learner.observe, wrong, u, x),
                (learner.observe, x, wrong, x),
                (learner.observe, x, u, wrong),
                (learner.miss, wrong),
            ]:
                with pytest.raises(te.DataError):
                    call(*arguments)
        with pytest.raises(te.DataError, match="the history"):
            learner.end_episode(np.zeros((2, 2, 3)))

    for _ in range(2):
        fly(learner, rng, 8, between=misbehave)
        learner.end_episode()
    assert learner.model().to_json() == trained(steps=8).model().to_json()


@pytest.mark.parametrize(
    "episode",
    [
        te.Episode(np.zeros((5, 6)), np.zeros((4, 3)), np.zeros((5, 6))),
        te.Episode(np.zeros((5, 6)), np.zeros((5, 3)), np.full((5, 6), np.inf)),
        te.Episode(np.zeros(6), np.zeros(3), np.zeros(6)),
        (np.zeros((5, 6)), np.zeros((5, 3))),
        None,
    ],
)
def test_a_refused_episode_leaves_the_model_as_it_was(episode):
    learner = trained()
    with pytest.raises(te.DataError):
        learner.add_episode(episode)
    assert learner.model().to_json() == trained().model().to_json()


def test_an_episode_with_a_feature_that_is_not_finite_is_dropped_and_the_next_begins():
    task = parse_task(
        "{dt: 1, horizon: 5, states: [x], inputs: [u], features: [sqrt(x), u], cost: x**2, "
        "start: {x: 4}, power: 1, policy: {parameters: {k: 1}, inputs: {u: k*x}}}"
    )
    learner = te.Learner(task, "random")
    learner.observe([-1], learner.act([-1]), [1])
    with pytest.raises(te.DataError, match=r"sqrt\(x\)"):
        learner.end_episode()
    assert (learner.episodes, learner.pilot.step) == (0, 0)
    assert np.isfinite(learner.act([4])).all()


def test_an_act_that_is_never_observed_is_a_gap():
    learner, rng = trained(0), np.random.default_rng(0)
    x = fly(learner, rng, 10)
    lost = learner.act(x)
    fly(learner, rng, 10)
    episode = learner.end_episode()
    assert np.flatnonzero(np.isnan(episode.states[:, 0])).tolist() == [10]
    assert (episode.inputs[10] == lost).all()
    assert learner.model().dynamics.transitions == 20


def test_forgetting_observe_altogether_is_named():
    learner = trained(1)
    learner.act(TASK.start_state)
    with pytest.raises(UsageError, match="call observe"):
        learner.end_episode()
    assert (learner.episodes, learner.pilot.step) == (1, 0)


def test_an_empty_episode_does_not_count():
    learner, rng = trained(0), np.random.default_rng(0)
    for _ in range(2):
        assert learner.end_episode().states.shape == (0, 6)
        fly(learner, rng)
        learner.end_episode()
    assert learner.model().to_json() == trained().model().to_json()


def test_observe_alone_learns_from_inputs_of_your_own_for_any_length():
    learner, rng, x = trained(0), np.random.default_rng(0), TASK.start_state
    for u in rng.normal(0, 10, (4 * TASK.horizon, 3)):
        learner.observe(x, u, x := step(x, u, rng))
    learner.end_episode()
    model = learner.model()
    assert model.dynamics.transitions == 200
    assert (np.abs(model.matrix - TRUTH) < 5 * model.standard_errors).all()


def test_acting_past_the_horizon_is_refused_and_the_episode_kept():
    learner = trained(0)
    x = fly(learner, np.random.default_rng(0))
    with pytest.raises(UsageError, match="end the episode"):
        learner.act(x)
    episode = learner.end_episode()
    assert len(episode.inputs) == TASK.horizon
    assert 0.9 * TASK.budget < np.square(episode.inputs).sum() <= TASK.budget


def test_the_budget_counts_the_input_really_sent():
    learner, x = trained(0), TASK.start_state
    learner.act(x)
    learner.observe(x, [20, 0, 0], x)
    fly(learner, np.random.default_rng(0), TASK.horizon - 1)
    assert 400 < np.square(learner.end_episode().inputs).sum() <= TASK.budget


@pytest.mark.parametrize("episodes", [0, 1, 3])
def test_with_next_to_no_data_the_model_is_finite_and_says_so(episodes):
    learner = trained(episodes, steps=1)
    assert np.isfinite(learner.policy()(np.ones(6))).all()
    assert "do not excite" in " ".join(learner.model().notes)


def test_buffers_that_the_caller_reuses_are_copied():
    learner, rng, x = trained(0), np.random.default_rng(0), np.zeros(6)
    for _ in range(2):
        x[:] = 0
        for _ in range(TASK.horizon):
            u = learner.act(x)
            following = step(x, u, rng)
            learner.observe(x, u, following)
            x[:], u[:], following[:] = following, 9, 9
        learner.end_episode().states[:] = 9
    assert learner.model().to_json() == trained().model().to_json()


def test_replaying_episodes_resumes_exactly_and_asking_for_models_disturbs_nothing():
    learner, resumed, rng = trained(0), trained(0), np.random.default_rng(0)
    for _ in range(3):
        fly(learner, rng, between=lambda x, u: learner.model())
        resumed.add_episode(learner.end_episode())
    assert resumed.model().to_json() == learner.model().to_json()
    assert (resumed.act(np.ones(6)) == learner.act(np.ones(6))).all()
    with pytest.raises(UsageError, match="in progress"):
        resumed.add_episode(trained(0).end_episode())


def test_a_saved_model_is_a_prior_for_the_same_system_only(tmp_path):
    model = trained().model()
    model.save(tmp_path / "model.json")
    np.testing.assert_allclose(
        te.Learner(TASK, "random", "least_squares", prior=tmp_path).model().matrix,
        model.matrix,
        atol=1e-3,
    )
    with pytest.raises(te.DataError, match="the prior model has states"):
        te.Learner("diff_drive", prior=model)


@pytest.mark.parametrize("option", [{"explorer": "randon"}, {"estimator": "ls"}, {"seed": -1}])
def test_a_wrong_option_is_refused_at_once(option):
    with pytest.raises(UsageError, match=r"not one of|whole number"):
        te.Learner(TASK, **option)


def test_the_predicted_excess_is_the_measured_mean():
    def cost(matrix):
        gains = lqr.finite_horizon(
            lqr.transition(TASK, matrix), lqr.step_costs(quadratic_cost(TASK))
        ).gains
        return lqr.episode_cost(TASK, TRUTH, 0.1 * np.eye(6), gains)

    assert cost(TRUTH) == pytest.approx(1704.135, abs=1e-3)
    rng, measured, predicted = np.random.default_rng(0), [], []
    for _ in range(120):
        inputs, states = rng.normal(0, 2, (50, 32, 3)), np.zeros((51, 32, 6))
        for index, u in enumerate(inputs):
            mean = np.hstack([states[index], u, np.ones((32, 1))]) @ TRUTH.T
            states[index + 1] = mean + rng.normal(0, 0.1**0.5, mean.shape)
        learner = te.Learner(TASK, "random", "least_squares")
        parts = states[:-1], inputs, states[1:]
        learner.add_episode([np.vstack(part.swapaxes(0, 1)) for part in parts])
        measured.append(cost(learner.model().matrix) - cost(TRUTH))
        predicted.append(learner.model().predicted_excess)
    assert np.mean(predicted) == pytest.approx(np.mean(measured), rel=0.2)


def test_the_first_example_of_the_manual_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], names := {})
    np.testing.assert_allclose(te.load_model("model.json").matrix, TRUTH, atol=0.15)
    assert names["u"][2] > 5
