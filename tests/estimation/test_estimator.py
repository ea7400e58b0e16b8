from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

from task_explore.errors import DataError, UsageError
from task_explore.estimation.data import CHUNK
from task_explore.estimation.estimator import ESTIMATORS, Estimator
from task_explore.models.dynamics import draw, predict
from task_explore.records import Episode
from task_explore.task.task import parse_task

CURVED = """
name: curved
dt: 0.1
horizon: 20
power: 1
states: [p, v]
inputs: [u]
known: {p: p + 0.1*v}
features: [v, u, sqrt(p + 5), exp(v), 1]
cost: p**2 + u**2
policy: {parameters: {k: 1}, inputs: {u: -k*p}}
"""


@pytest.mark.parametrize("shape", [{"lost": 0.1}, {"count": 1, "steps": 2 * CHUNK + 7}])
def test_clean_data_give_plain_least_squares(rig, shape):
    episodes = rig.episodes(0, **shape)
    dynamics = rig.fit(episodes)
    matrix, features, residuals = rig.plain_fit(episodes)
    noise = residuals.T @ residuals / (len(features) - 4)
    gram = features.T @ features
    assert_allclose(dynamics.matrix, matrix, atol=1e-12)
    assert_allclose(dynamics.noise, noise, rtol=1e-8)
    assert_allclose(dynamics.gram, gram, rtol=1e-10)
    assert_allclose(dynamics.covariance, np.diag(noise)[:, None, None] * np.linalg.inv(gram), 1e-7)
    assert (dynamics.transitions, dynamics.delay) == (len(features), 0)
    assert dynamics.excited.all() and not dynamics.sensor_noise.any()


def test_noise_covers_known_states_and_prediction_uses_them(rig):
    mixing = np.array([[0.02, 0.0], [0.01, 0.01]])
    task = rig.task("known: {x0: x0 + 0.05*x1}")
    dynamics = rig.fit(rig.episodes(0, count=100, noise=mixing), task=task)
    assert_allclose(dynamics.noise, mixing @ mixing.T, rtol=0.08)
    following = predict(task, dynamics, np.array([[1.0, 2.0]] * 3), np.array([3.0]))
    assert_allclose(following, [rig.truth @ [1, 2, 3, 1]] * 3, atol=0.01)


def test_noise_free_data_are_fitted_exactly(rig, method):
    dynamics = rig.fit(rig.episodes(0, count=2, noise=0.0), method)
    assert_allclose(dynamics.matrix, rig.truth, atol=1e-9)
    assert rig.errors(dynamics).max() < 1e-8
    assert dynamics.delay == 0 and not dynamics.sensor_noise.any()


def test_with_no_data_states_stay_put_and_nothing_is_claimed(rig, method):
    nothing = Episode(np.full((3, 2), np.nan), np.zeros((3, 1)), np.full((3, 2), np.nan))
    dynamics = rig.fit([nothing, Episode(*(part[:0] for part in nothing))], method)
    assert_equal(dynamics.matrix, np.eye(2, 4))
    assert rig.errors(dynamics).min() > 1
    assert dynamics.transitions == 0 and not dynamics.excited.any()


def test_an_input_that_never_moves_is_named_and_spoils_nothing_else(rig, method):
    dynamics = rig.fit(rig.episodes(0, excitation=0.0), method)
    assert dynamics.excited.tolist() == [True, True, False, True]
    assert_allclose(dynamics.matrix[:, 2], 0, atol=1e-9)
    assert rig.errors(dynamics)[:, 2].min() > 0.5
    assert np.abs(rig.scores(dynamics)).max() < 4


@pytest.mark.parametrize("digits", [15, 5])
def test_an_input_that_mirrors_the_state_gives_no_confident_model(rig, method, digits):
    episodes = rig.episodes(0, excitation=0.0, feedback=[[2.0, 3.0]])
    episodes = [Episode(*(part.round(digits) for part in episode)) for episode in episodes]
    dynamics = rig.fit(episodes, method)
    assert dynamics.excited.tolist() == [False, False, False, True]
    assert np.abs(dynamics.matrix).max() < 1.5
    assert np.abs(rig.scores(dynamics)).max() < 4
    x, u, following = episodes[0]
    assert np.std(predict(rig.task(), dynamics, x, u) - following) < 0.012


def test_a_large_offset_costs_no_accuracy(rig):
    offset = np.array([1e6, 0.0])
    episodes = rig.episodes(0)
    shifted = rig.fit([Episode(x + offset, u, y + offset) for x, u, y in episodes])
    assert_allclose(shifted.matrix[:, :3], rig.fit(episodes).matrix[:, :3], atol=1e-6)


@pytest.mark.parametrize("sensor", [0.0, 0.03])
def test_units_do_not_matter(rig, method, sensor):
    episodes = rig.episodes(1, sensor=sensor, delay=1)
    x_unit, u_unit = np.array([1e-6, 1e5]), 1e3
    scaled = rig.fit([Episode(x * x_unit, u * u_unit, y * x_unit) for x, u, y in episodes], method)
    plain = rig.fit(episodes, method)
    factor = x_unit[:, None] / [*x_unit, u_unit, 1]
    assert_allclose(scaled.matrix / factor, plain.matrix, atol=1e-8)
    assert_allclose(rig.errors(scaled) / factor, rig.errors(plain), rtol=1e-5)


@pytest.mark.parametrize("sensor", [0.0, 0.03])
def test_the_model_does_not_depend_on_when_it_is_asked_for(rig, method, sensor):
    episodes = rig.episodes(2, count=14, sensor=sensor, delay=2, lost=0.05)
    eager = Estimator(rig.task(), method)
    for episode in episodes:
        eager.fit()
        eager.add(episode)
    assert_equal(asdict(eager.fit()), asdict(rig.fit(episodes, method)))


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (0, np.zeros((9, 3)), r"states have shape \(9, 3\).*p, v"),
        (1, np.zeros(9), "inputs have shape"),
        (2, np.zeros((8, 2)), "next_states have shape"),
        (1, [["fast"]] * 9, "table of numbers"),
        (1, np.full((9, 1), np.inf), "u = inf at step 0"),
        (2, np.full((9, 2), 1e200), r"p = 1e\+200"),
        (0, np.full((9, 2), -6.0), r"feature sqrt\(p \+ 5\) is nan"),
        (0, np.full((9, 2), 800.0), r"feature exp\(v\) is inf"),
    ],
)
def test_a_bad_episode_is_refused_and_leaves_no_trace(rig, part, value, message):
    task, episodes = parse_task(CURVED), rig.episodes(0, count=3, steps=9)
    estimator = Estimator(task, "sparse")
    estimator.add(episodes[0])
    with pytest.raises(DataError, match=message):
        estimator.add(episodes[1]._replace(**{Episode._fields[part]: value}))
    estimator.add(episodes[2])
    assert_equal(asdict(estimator.fit()), asdict(rig.fit(episodes[::2], "sparse", task)))


def test_the_caller_may_reuse_its_arrays(rig):
    (episode,) = rig.episodes(0, count=1)
    expected = rig.fit([episode])
    estimator = Estimator(rig.task(), "least_squares")
    estimator.add(episode)
    episode.states[:] = 0
    assert_equal(estimator.fit().matrix, expected.matrix)


def test_a_misspelt_method_lists_the_valid_ones(rig):
    with pytest.raises(UsageError, match="least_squares, sparse"):
        Estimator(rig.task(), "spars")


def test_draws_have_the_stated_covariance_and_respect_known_entries(rig):
    dynamics = rig.fit(rig.episodes(0), task=rig.task("known_entries: {x1: {u0: 0.1}}"))
    draws = draw(dynamics, np.random.default_rng(0), 20_000)
    assert (draws[:, 1, 2] == 0.1).all()
    scale = np.outer(*[rig.errors(dynamics)[0]] * 2)
    assert_allclose(np.cov(draws[:, 0].T) / scale, dynamics.covariance[0] / scale, atol=0.04)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extra", ["", "nominal: {dynamics: {x1: 0.9*x1 + 0.1*u0}}"])
def test_any_accepted_data_give_a_finite_model(rig, extra):
    task = rig.task(extra)
    sizes = st.lists(st.sampled_from([0.0, 1e-90, 1e-9, 1.0, 1e9, 1e90]), min_size=3, max_size=3)

    @settings(max_examples=150, deadline=None, derandomize=True, database=None)
    @given(
        st.sampled_from(ESTIMATORS),
        st.sampled_from([1, 3, 6, 20, 200]),
        sizes,
        st.fixed_dictionaries(
            {
                "seed": st.integers(0, 9),
                "noise": st.sampled_from([0.0, 0.01]),
                "sensor": st.sampled_from([0.0, 0.1]),
                "colour": st.sampled_from([0.0, 0.95]),
                "lost": st.sampled_from([0.0, 0.3, 0.9]),
                "excitation": st.sampled_from([0.0, 1.0]),
            }
        ),
    )
    def check(method, steps, units, world):
        episodes = [
            Episode(x * units[:2], u * units[2], y * units[:2])
            for x, u, y in rig.episodes(count=2, steps=steps, **world)
        ]
        first = rig.fit(episodes, method, task)
        for dynamics in first, rig.fit(episodes[:1], method, task, prior=first):
            assert all(
                np.isfinite(value).all() for value in asdict(dynamics).values() if value is not None
            )
            assert (np.einsum("ijj->ij", dynamics.covariance) >= 0).all()
            assert (np.diag(dynamics.noise) > 0).all()

    check()
