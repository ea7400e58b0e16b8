import itertools

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, ortho_group

from task_explore.estimation import sparse
from task_explore.estimation.posterior import Posterior
from task_explore.records import Episode
from task_explore.task.task import parse_task


def loss_ratio(rig, systems, **world):
    """Mean squared error of `sparse` over that of least squares, in least squares' own metric."""
    losses = np.zeros(2)
    for seed, truth in enumerate(systems):
        rig.truth = truth
        episodes = rig.episodes(seed, count=10, **world)
        plain = rig.fit(episodes)
        for which, dynamics in enumerate([rig.fit(episodes, "sparse"), plain]):
            error = dynamics.matrix - truth
            losses[which] += np.trace(np.linalg.solve(plain.noise, error @ plain.gram @ error.T))
    return losses[0] / losses[1]


def test_the_sampler_agrees_with_summing_over_every_assignment(monkeypatch):
    weights = np.array([0.5, 0.1, 0.1, 0.1, 0.2])
    monkeypatch.setattr(sparse, "PSEUDO_COUNTS", 1e9 * weights)
    monkeypatch.setattr(sparse, "MARGIN", 0.0)
    monkeypatch.setattr(sparse, "SWEEPS", 40_000)
    estimate = np.array([2.5, -1.0, 0.4])
    covariance = np.array([[1.0, -0.8, 0.3], [-0.8, 1.0, 0.0], [0.3, 0.0, 1.0]])

    total, mean, square = 0.0, np.zeros(3), np.zeros((3, 3))
    for first, second in itertools.product(range(5), repeat=2):
        prior = np.diag([sparse.WIDTHS[first] ** 2, sparse.WIDTHS[second] ** 2, 1e6])
        chance = multivariate_normal(cov=covariance + prior).pdf(estimate)
        chance *= weights[first] * weights[second]
        gain = prior @ np.linalg.inv(covariance + prior)
        total += chance
        mean += chance * gain @ estimate
        square += chance * (gain @ covariance + np.outer(gain @ estimate, gain @ estimate))
    mean /= total

    result = sparse.shrink(
        Posterior(estimate[None], covariance[None], np.ones((1, 3), dtype=bool)),
        np.zeros((1, 3)),
        np.array([[True, True, False]]),
        np.eye(1),
        sparse.random_numbers(0, (1, 3)),
    )
    assert_allclose(result.mean[0], mean, atol=0.03)
    assert_allclose(result.covariance[0], square / total - np.outer(mean, mean), atol=0.04)


def test_a_sparse_system_is_learned_much_better(sparse_rig):
    assert loss_ratio(sparse_rig, [sparse_rig.truth] * 10, noise=0.1) < 0.25


def test_dense_and_weakly_coupled_systems_are_not_harmed(sparse_rig):
    rng, base = np.random.default_rng(0), sparse_rig.truth
    dense = [
        np.c_[0.9 * ortho_group.rvs(6, random_state=rng), rng.random((6, 4))] for _ in range(9)
    ]
    weak = [base + 0.005 * rng.standard_normal(base.shape) for _ in range(9)]
    assert 0.95 < loss_ratio(sparse_rig, dense, noise=0.1) < 1.05
    assert loss_ratio(sparse_rig, weak, noise=0.1) < 1.05


def test_states_that_share_their_noise_are_not_harmed(sparse_rig):
    rng, base = np.random.default_rng(0), sparse_rig.truth
    mixing = ortho_group.rvs(6, random_state=rng) * np.logspace(-4, -1, 6)
    weak = [base + 0.003 * rng.standard_normal(base.shape) for _ in range(9)]
    assert loss_ratio(sparse_rig, weak, noise=mixing) < 1.05


def test_intervals_cover_weak_couplings(sparse_rig):
    rng, base, scores = np.random.default_rng(0), sparse_rig.truth, []
    for seed in range(30):
        sparse_rig.truth = base + 0.004 * rng.standard_normal(base.shape)
        episodes = sparse_rig.episodes(seed, count=10, noise=0.1)
        scores.append(sparse_rig.scores(sparse_rig.fit(episodes, "sparse")))
    assert 0.85 < np.mean(np.abs(scores) < 1.645) < 0.95


def test_an_input_too_gentle_to_show_is_not_declared_harmless(sparse_rig):
    episodes = sparse_rig.episodes(0, count=4, noise=0.1, excitation=[1, 1, 0.02])
    shrunk, plain = (
        sparse_rig.errors(sparse_rig.fit(episodes, method))
        for method in ("sparse", "least_squares")
    )
    assert (shrunk[:, 8] > 0.9 * plain[:, 8]).all()
    assert np.median(shrunk[:, 7] / plain[:, 7]) < 0.6


def test_a_feature_that_was_only_grazed_keeps_its_uncertainty(rig):
    task = parse_task(
        "name: wall\ndt: 1\nhorizon: 10\npower: 1\nstates: [x]\ninputs: [u]\ncost: x**2\n"
        "features: [x, u, 1, sin(x), cos(x), x*u, 'max(x - 3, 0)']\n"
        "policy: {parameters: {k: 1}, inputs: {u: -k*x}}"
    )
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-3, 3, (2, 300, 1))
    x[100] = 3.01
    episode = Episode(x, u, x + u - 10 * np.maximum(x - 3, 0) + 0.3 * rng.standard_normal(x.shape))
    shrunk, plain = (
        rig.errors(rig.fit([episode], m, task))[0] for m in ("sparse", "least_squares")
    )
    assert shrunk[-1] > 0.95 * plain[-1] > 10
    assert np.median(shrunk[2:6] / plain[2:6]) < 0.8
