from dataclasses import replace

import numpy as np
import pytest

from task_explore.control.costs import expected_cost, sampled_cost
from task_explore.control.design import controller_design
from task_explore.estimation.estimator import Estimator
from task_explore.task.task import parse_task

TEXT = """
dt: 0.1
horizon: 8
states: [x]
inputs: [u]
start: {x: 4}
features: [x, u, 1]
cost: (x - 1)**2 + 0.1*u**2
power: 1
"""
LAW = "policy: {parameters: {k: 1}, inputs: {u: -k*x}}\n"


def make(text, noise=0.0, delay=0, matrix=(1.1, 0.5, 0.2)):
    task = parse_task(text)
    given = {"matrix": np.array([matrix]), "noise": np.array([[noise]]), "delay": delay}
    dynamics = replace(Estimator(task).fit(), **given)
    return (
        task,
        dynamics,
        controller_design(task).policy(dynamics, np.full(len(task.parameters), 0.8)),
    )


@pytest.mark.parametrize("extra", ["", "serve: stationary", LAW])
def test_the_expected_cost_is_the_mean_of_sampled_episodes(extra):
    task, dynamics, policy = make(TEXT + extra, noise=2.0)
    sampled = sampled_cost(task, dynamics, policy, np.random.default_rng(1), 40_000)
    assert expected_cost(task, dynamics, policy, rollouts=8192) == pytest.approx(sampled, rel=0.02)


@pytest.mark.parametrize("law", ["", LAW])
@pytest.mark.parametrize(("delay", "believed_delay"), [(0, 0), (2, 2), (2, 0), (0, 1)])
def test_limits_rates_and_delay_count(law, delay, believed_delay):
    text = f"{TEXT}{law}limits: {{u: [-2, 2]}}\nrate_limits: {{u: 9}}"
    task, dynamics, _ = make(text, delay=delay)
    policy = make(text, delay=believed_delay)[2]
    x, sent, total = 4.0, [0.0] * 3, 0.0
    for step in range(8):
        wanted = policy([x], step, history=np.reshape(sent, (-1, 1)))[0]
        sent.append(np.clip(wanted, sent[-1] - 0.9, sent[-1] + 0.9))
        total += (x - 1) ** 2 + 0.1 * sent[-1] ** 2
        x = 1.1 * x + 0.5 * sent[-1 - delay] + 0.2
    assert expected_cost(task, dynamics, policy) == pytest.approx(total)


@pytest.mark.parametrize("extra", ["", "limits: {u: [-2, 2]}"])
def test_a_run_that_overflows_costs_infinity(extra):
    task, _, policy = make(TEXT + extra)
    assert expected_cost(task, make(TEXT + extra, matrix=(1e60, 0, 0))[1], policy) == np.inf
