"""The first episode's dither, on a quick loop."""

import numpy as np

from task_explore.learner import Learner
from task_explore.task.task import parse_task

TASK = """
dt: 0.02
horizon: 200
states: [p, v]
inputs: [u]
features: [p, v, u, 1]
cost: p**2 + u**2
power: 100
limits: {p: [-1, 1], u: [-10, 10]}
fallback: {u: -20*p - 5*v}
"""


def first_inputs(text, state_at):
    learner = Learner(parse_task(text))
    return np.array([learner.act(state_at(step))[0] for step in range(200)])


def test_a_held_dither_does_not_add_up_under_a_rate_limit():
    inputs = first_inputs(TASK.replace("0.02", "0.01") + "rate_limits: {u: 50}", lambda _: [0, 0])
    # Its amplitude is 1.25, and unwinding its sums adds up to as much again.
    assert 0.5 < np.abs(inputs).max() < 3


def test_a_dither_that_has_saturated_the_fallback_stays_smaller():
    inputs = first_inputs(TASK, lambda step: [0.55 * (80 <= step < 84), 0.0])
    assert inputs[160:].std() < 0.7 * inputs[40:80].std()
