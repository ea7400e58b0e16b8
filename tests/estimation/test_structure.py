import numpy as np
import pytest
from numpy.testing import assert_allclose

from task_explore.estimation.noise import whiten
from task_explore.records import Episode
from task_explore.task.task import parse_task

FEEDBACK = [[1.0, 1.5]]
HARD = {"smooth": True, "feedback": FEEDBACK, "sensor": 0.03, "lost": 0.05}


@pytest.mark.parametrize("delay", [0, 1, 2, 5])
@pytest.mark.parametrize("world", [{}, {"noise": 0.0, "smooth": True}, HARD])
def test_the_delay_is_found(rig, delay, world):
    for seed in range(3):
        dynamics = rig.fit(rig.episodes(seed, delay=delay, **world))
        assert dynamics.delay == delay
        assert_allclose(dynamics.matrix, rig.truth, atol=0.02)


@pytest.mark.parametrize(
    "world",
    [
        {"excitation": 0.01},
        {"excitation": 0.0, "feedback": FEEDBACK},
        {"excitation": 0.0, "feedback": FEEDBACK, "sensor": 0.03},
        {"excitation": 0.05, "feedback": FEEDBACK, "sensor": 0.03, "smooth": True},
        {"excitation": 0.1, "colour": 0.9, "smooth": True},
    ],
)
def test_weak_data_do_not_invent_a_delay(rig, world):
    assert [rig.fit(rig.episodes(seed, **world)).delay for seed in range(15)] == [0] * 15


def test_a_stated_delay_is_used_and_the_search_has_its_limit(rig):
    episodes = rig.episodes(0, delay=4, smooth=True)
    assert rig.fit(episodes, task=rig.task("delay: 1")).delay == 1
    assert rig.fit(episodes, task=rig.task("max_delay: 0.1\nmemory: off")).delay == 2


def test_a_delay_takes_inputs_from_leading_rows_but_not_from_another_episode(rig):
    episodes, task = rig.episodes(0, count=4, noise=0.0, delay=3), rig.task("delay: 3")
    before = np.full((3, 2), np.nan)
    led = [Episode(np.r_[before, x], np.r_[[[0]] * 3, u], np.r_[before, y]) for x, u, y in episodes]
    for data, transitions in (episodes, 4 * 47), (led, 4 * 50):
        dynamics = rig.fit(data, task=task)
        assert dynamics.transitions == transitions
        assert_allclose(dynamics.matrix, rig.truth, atol=1e-9)


def test_the_delay_is_found_in_the_one_lively_minute_of_a_long_log(rig):
    idle = rig.episodes(0, count=100, steps=1000, excitation=0.0)
    lively = rig.episodes(1, count=1, steps=300, delay=3)
    parts = zip(*idle[:70], *lively, *idle[70:], strict=True)
    assert rig.fit([Episode(*map(np.concatenate, parts))]).delay == 3


@pytest.mark.parametrize(
    "world",
    [
        {},
        {"noise": 0.0},
        {"feedback": [[2.0, 3.0]]},
        {"feedback": [[2.0, 3.0]], "smooth": True, "lost": 0.05},
        {"feedback": FEEDBACK, "smooth": True, "delay": 2},
    ],
)
def test_sensor_noise_does_not_bias_the_model(rig, world):
    episodes = rig.episodes(0, count=200, sensor=0.05, **world)
    dynamics = rig.fit(episodes)
    error = np.abs(dynamics.matrix - rig.truth).max()
    assert error < 0.15 * np.abs(rig.plain_fit(episodes)[0] - rig.truth).max()
    assert np.abs(rig.scores(dynamics)).max() < 3.5
    assert_allclose(np.sqrt(dynamics.sensor_noise), 0.05, rtol=0.05)
    assert np.sqrt(np.diag(dynamics.noise)).max() < 0.017


def test_only_the_noisy_sensor_is_blamed(rig):
    task = rig.task("known: {x0: x0 + 0.05*x1}")
    dynamics = rig.fit(rig.episodes(0, count=100, sensor=np.array([0, 0.03])), task=task)
    assert_allclose(np.sqrt(dynamics.sensor_noise), [0, 0.03], atol=0.003)
    assert_allclose(dynamics.matrix, rig.truth[1:], atol=0.004)


def test_noise_on_a_state_that_no_feature_uses_leaves_least_squares_alone(rig):
    rig.truth[1, 0] = 0.0
    task = rig.task("known: {x0: x0 + 0.05*x1}")
    task = parse_task(task.source.replace("features: ['x0', ", "features: ["))
    episodes = rig.episodes(0, sensor=np.array([0.05, 0]))
    dynamics = rig.fit(episodes, task=task)
    x, u, following = map(np.concatenate, zip(*episodes, strict=True))
    expected = np.linalg.lstsq(np.c_[x[:, 1], u, np.ones(len(u))], following[:, 1], rcond=None)[0]
    assert_allclose(dynamics.matrix[0], expected)
    assert_allclose(np.sqrt(dynamics.sensor_noise), [0.05, 0], atol=0.005)


def test_sensor_noise_on_a_state_that_alternates_in_sign(rig):
    rig.truth[1, 1] = -0.8
    episodes = rig.episodes(0, count=100, sensor=np.array([0, 0.1]))
    assert rig.plain_fit(episodes)[0][1, 1] > -0.65
    assert rig.fit(episodes).matrix[1, 1] == pytest.approx(-0.8, abs=0.03)


@pytest.mark.parametrize("world", [{}, HARD])
def test_ninety_percent_intervals_cover_nine_in_ten(rig, world):
    scores = [rig.scores(rig.fit(rig.episodes(seed, **world))) for seed in range(60)]
    assert 0.85 < np.mean(np.abs(scores) < 1.645) < 0.96


def test_intervals_match_the_scatter_when_residuals_are_correlated(rig):
    logs = [rig.episodes(seed, steps=100, colour=0.9, smooth=True) for seed in range(30)]
    fits = [rig.fit(log) for log in logs]
    scatter = np.std([fit.matrix for fit in fits], axis=0)
    ratio = np.mean([rig.errors(fit) for fit in fits], axis=0) / scatter
    assert ratio.min() > 0.85 and ratio.max() < 2
    assert_allclose(fits[0].matrix, rig.plain_fit(logs[0])[0], atol=1e-10)
    as_if_white = np.sqrt(np.diag(fits[0].noise) * np.linalg.inv(fits[0].gram)[3, 3])
    assert (as_if_white < 0.4 * scatter[:, 3]).all()


def test_wider_intervals_do_not_move_a_fit_with_known_entries(rig):
    episodes = rig.episodes(0, colour=0.9, smooth=True)
    dynamics = rig.fit(episodes, task=rig.task("delay: 0\nknown_entries: {x1: {x0: 0}}"))
    matrix, features, residuals = rig.plain_fit(episodes)
    following = features @ matrix[1] + residuals[:, 1]
    expected = np.linalg.lstsq(features[:, 1:], following, rcond=None)[0]
    assert_allclose(dynamics.matrix[1, 1:], expected)


def test_a_slow_drift_under_white_noise_widens_the_intervals(rig):
    (episode,) = rig.episodes(0, count=1, steps=3000, noise=0.0)
    rng = np.random.default_rng(0)
    noise = 0.01 * rng.standard_normal((3000, 2))
    drift = 0.003 * np.sin(np.arange(3000) / 200)[:, None]
    steady, drifting = (
        rig.fit([episode._replace(next_states=episode.next_states + added)])
        for added in (noise, noise + drift)
    )
    assert (rig.errors(drifting)[:, 3] > 1.5 * rig.errors(steady)[:, 3]).all()


def test_whitening_is_the_inverse_cholesky_factor():
    follows = np.array([False, True, True, False, True, True, True])
    neighbours = -0.7 * np.diag(follows[1:], 1)
    covariance = (1 + 0.7**2) * np.eye(7) + neighbours + neighbours.T
    white, log_determinant = whiten(np.eye(7), follows, 0.7)
    assert_allclose(white, np.linalg.inv(np.linalg.cholesky(covariance)), atol=1e-12)
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])
