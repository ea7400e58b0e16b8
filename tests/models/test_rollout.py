from functools import partial

import numpy as np
import pytest

from task_explore.models.dynamics import linearise, next_state, with_delay
from task_explore.models.rollout import FARTHEST, rollout
from task_explore.task.task import parse_task

TEXT = """
dt: 0.5
horizon: 5
states: [p, v]
inputs: [u]
known: {p: p + dt*sin(v)}
features: [v, u, p*abs(p)*u]
cost: p**2
power: 1
trim: {u: 0.5}
limits: {u: [-3, 2]}
rate_limits: {u: 2}
policy: {parameters: {k: 1}, inputs: {u: k}}
"""
TASK = parse_task(TEXT)
INTEGRATE = partial(next_state, TASK, np.array([[1.0, 1.0, 0.0]]))


def test_inputs_are_limited_then_sent_and_act_after_the_delay():
    wanted = [9.0, 9.0, -9.0, np.nan, -9.0]
    path = rollout(
        TASK,
        INTEGRATE,
        np.zeros(2),
        lambda x, step, sent: np.array([wanted[step]]),
        delay=2,
        history=[np.array([0.25])],
    )
    assert path.inputs[:, 0].tolist() == [1.25, 2, 1, 1, 0]
    assert path.acting[:, 0].tolist() == [0.5, 0.25, 1.25, 2, 1]
    assert path.states[:, 1].tolist() == [0, 0.5, 0.75, 2, 4, 5]


def test_given_inputs_are_sent_as_they_are_and_divergence_stops():
    path = rollout(TASK, INTEGRATE, np.zeros(2), np.array([[7.0], [1e300], [0.0]]))
    assert path.states[:, 1].tolist() == [0, 7, FARTHEST, FARTHEST]


def test_the_linearisation_agrees_with_differences():
    rng = np.random.default_rng(0)
    matrix, points = rng.normal(size=(1, 3)), rng.normal(size=(4, 3))

    def step(z):
        return next_state(TASK, matrix, z[:, :2], z[:, 2:])

    slopes = [(step(points + move) - step(points - move)) / 2e-6 for move in 1e-6 * np.eye(3)]
    exact = linearise(TASK, matrix, points[:, :2], points[:, 2:])
    assert exact == pytest.approx(np.moveaxis(slopes, 0, -1), abs=1e-7)


def test_a_delay_as_memory_gives_the_delayed_rollout():
    rng = np.random.default_rng(0)
    slopes, inputs = rng.normal(size=(2, 3)), rng.normal(size=(6, 1))
    path = rollout(TASK, lambda x, u: slopes @ np.r_[x, u], np.ones(2), inputs, delay=3)
    joint, z = with_delay(slopes, 3), np.array([1, 1, 0.5, 0.5, 0.5])
    for u in inputs:
        z = joint @ np.r_[z, u]
    assert z[:2] == pytest.approx(path.states[-1])
