"""Exploring for MPC, on a pendulum."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import task_explore as te
from task_explore.analyst import assess
from task_explore.exploration.bound import lower_bound
from task_explore.exploration.explorers import EXPLORERS
from task_explore.exploration.guide import Guide
from task_explore.exploration.pilot import Pilot
from task_explore.plants.world import load_world
from task_explore.trials.scoring import true_dynamics

TASK = te.Task(
    te.load_task("pendulum").source.replace("50", "80")
    + "features: [theta, omega, sin(theta), torque]",
    "pendulum",
)
TRUTH = true_dynamics(TASK, load_world(TASK, "pendulum"))


@cache
def rough(gain=1.0):
    """A model that takes the motor for `gain` times as strong, and knows that it may be wrong."""
    doubts = np.array([np.diag([0, 0, 0, 0.005]), np.diag([0, 0, 0, 0.1])]) ** 2
    matrix = TRUTH.matrix * [1, 1, 1, gain]
    dynamics = replace(TRUTH, matrix=matrix, covariance=doubts, gram=np.eye(4), transitions=80)
    return assess(TASK, dynamics, episodes=1, final=False)


def explored(explorer, model, start):
    pilot, states = Pilot(TASK, explorer), [np.array(start, float)]
    pilot.begin(model)
    for _ in range(TASK.horizon):
        states.append(rough().predict(states[-1], pilot.act(states[-1])))
    assert pilot.energy <= TASK.budget
    return np.array(states)


@pytest.mark.parametrize("start", [[np.pi, 0], [-1, 0.5]])
def test_greedy_swings_up_from_the_real_start_on_a_model_that_it_mends_as_it_goes(start):
    assert np.cos(explored("greedy", rough(-1.0), start)[-10:-5, 0]).min() > 0.95


@pytest.mark.parametrize("explorer", EXPLORERS)
def test_every_explorer_moves_the_robot_within_the_budget(explorer):
    assert np.ptp(explored(explorer, rough(), [np.pi, 0])[:, 1]) > 1


def test_the_refit_is_the_bayesian_posterior():
    rng, covariance = np.random.default_rng(0), np.array([np.eye(4)] * 2)
    model = replace(
        rough(0.5), dynamics=replace(rough(0.5).dynamics, noise=np.eye(2), covariance=covariance)
    )
    guide, x, u = Guide(model, None), rng.normal(size=(9, 2)), rng.normal(size=(9, 1))
    following, features = rough().predict(x, u), TASK.phi(x, u)
    for step in zip(x, u, following, strict=True):
        guide.learn(*step)
    change = np.linalg.solve(
        np.eye(4) + features.T @ features, features.T @ (following - model.predict(x, u))
    )
    assert guide.matrix == pytest.approx(model.matrix + change.T)


def test_the_bound_is_a_best_found_design(monkeypatch):
    monkeypatch.setattr("task_explore.exploration.bound._BOUND_STEPS", 0)
    bound = lower_bound(rough())
    assert not bound.certified
    assert 0 < bound.value < rough().design_value
