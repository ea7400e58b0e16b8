"""Glitches must not move a `Learner`'s model, and real events must still count."""

from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import task_explore as te
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.validation import held_out
from task_explore.records import Episode
from task_explore.task.task import parse_task

CART = parse_task("""
{name: cart, dt: 0.05, horizon: 40, states: [p, v], inputs: [force], features: [p, v, force, 1],
 known: {p: p + dt*v}, start: {p: 1}, cost: p**2 + 0.1*v**2 + 0.01*force**2, power: 4}
""")


def cart_episodes(seed, glitch=None, amplitudes=(2.0,) * 8, encoder=None, felt=None):
    """`glitch` is the episode and the sample at which the state is off by 0.3 m and 6 m/s.

    `felt` gives the force on the cart, from its position and the force that was sent.
    """
    rng, episodes = np.random.default_rng(seed), []
    for index, amplitude in enumerate(amplitudes):
        forces, states = amplitude * rng.normal(size=(40, 1)), [np.array([1.0, 0.0])]
        for (force,) in forces:
            p, v = states[-1]
            force = felt(p, force) if felt else force
            states.append(np.array([p + 0.05 * v, 0.99 * v + 0.05 * force + 0.005 * rng.normal()]))
        seen = np.array(states) + 0.001 * rng.normal(size=(41, 2))
        if encoder:
            seen[:, 0] = encoder * np.round(seen[:, 0] / encoder)
            seen[:, 1] = np.diff(seen[:, 0], prepend=seen[0, 0]) / 0.05
        if glitch and index == glitch[0]:
            seen[glitch[1]] += [0.3, 6.0]
        episodes.append(Episode(seen[:-1], forces, seen[1:]))
    return episodes


def estimator_of(task, episodes, eager=False):
    estimator = Estimator(task)
    for episode in episodes:
        estimator.add(episode)
        if eager:
            estimator.fit()
    estimator.fit()
    return estimator


@pytest.mark.parametrize("glitch", [(0, 20), (3, 0), (4, 17), (5, 40), (6, 9), (7, 30)])
def test_one_sample_of_320_does_not_move_a_learners_model(glitch):
    models = []
    for episodes in cart_episodes(0), cart_episodes(0, glitch):
        learner = te.Learner(CART, explorer="random")
        for episode in episodes:
            learner.add_episode(episode)
        models.append(learner.model())
    clean, model = models
    assert model.matrix[0, 1] == pytest.approx(0.99, abs=0.003)
    assert (np.abs(model.matrix - clean.matrix) < clean.standard_errors).all()
    assert_allclose(model.standard_errors, clean.standard_errors, rtol=0.2)
    assert_allclose(model.reach, clean.reach, atol=0.1)
    assert "Outliers were left out" in " ".join(model.notes)
    assert 317 <= model.dynamics.transitions < 320


def test_held_out_checks_run_on_an_estimators_own_data_without_the_glitch():
    estimator = estimator_of(CART, cart_episodes(0, (4, 17)))
    errors = held_out(estimator.data, estimator.fit())
    assert errors.windows[0] == 318
    assert errors.model[0, 1] == pytest.approx(0.005, rel=0.15)


def test_what_is_left_out_does_not_depend_on_when_a_fit_is_asked_for():
    episodes = cart_episodes(1, (6, 9))
    eager, lazy = (estimator_of(CART, episodes, eager) for eager in (True, False))
    assert len(eager.outliers) == 1 and eager.outliers == lazy.outliers
    assert_equal(asdict(eager.fit()), asdict(lazy.fit()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"amplitudes": (0.01, 0.01, 0.1, 5, 50)},
        {"amplitudes": (0.02,) * 4, "encoder": 0.02},
        {"felt": lambda p, force: np.clip(force, -4, 4)},
        {"felt": lambda p, force: force - 80 * max(p - 1.5, 0)},
    ],
    ids=["steady", "ever bolder", "rare encoder ticks", "a saturation", "a wall"],
)
def test_sound_data_are_all_kept(options):
    for seed in range(10):
        assert not estimator_of(CART, cart_episodes(seed, **options)).outliers


def test_glitches_too_common_to_be_accidents_count_as_noise():
    episodes = cart_episodes(0)
    for episode in episodes:
        episode.states[5::10, 1] += 3.0
    estimator = estimator_of(CART, episodes)
    assert not estimator.outliers and estimator.fit().transitions == 320


@pytest.mark.parametrize("hit", [50, 150, 295])
def test_the_one_hit_on_a_bump_counts_and_a_glitch_beside_it_does_not(hit):
    task, rng = te.load_task("bumps"), np.random.default_rng(0)
    truth, states, inputs = np.array([0.8, 1.0, *[-3.0] * 10]), [np.zeros(1)], []
    for step in range(300):
        inputs.append(0.1 * rng.normal(size=1) if step != hit else 10 - 0.8 * states[-1])
        states.append(task.phi(states[-1], inputs[-1]) @ truth + 0.002 * rng.normal(size=1))
    states, inputs = np.array(states), np.array(inputs)
    touched = task.phi(states[hit + 1], inputs[hit + 1])[2:].argmax() + 2
    states[105] += 3
    parts = (np.split(part, 30) for part in (states[:-1], inputs, states[1:]))
    estimator = estimator_of(task, map(Episode, *parts))
    assert len(estimator.outliers) == 1 and estimator.fit().transitions == 298
    assert_allclose(estimator.fit().matrix[0, [0, 1, touched]], [0.8, 1.0, -3.0], atol=0.03)
