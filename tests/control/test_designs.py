"""What every controller design must do, on a cart."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

import task_explore as te
from task_explore.analyst import assess
from task_explore.control.costs import sampled_cost, sampled_episodes
from task_explore.control.design import controller_design
from task_explore.plants.world import parse_world
from task_explore.trials.scoring import true_dynamics

CART = """
dt: 0.05
horizon: 60
states: [p, v]
inputs: [force]
start: {p: 1}
goal: {g: 0}
known: {p: p + dt*v}
features: [p, v, force, 1]
cost: (p - g)**2 + 0.1*v**2 + 0.01*force**2
power: 4
"""
PD = "policy: {parameters: {kp: 1, kd: 1}, inputs: {force: -kp*(p - g) - kd*v}}\n"
every_design = pytest.mark.parametrize("law", ["", PD], ids=["lqr", "parametric"])


def cart(text, delay=0, push=0):
    task = te.Task(text, "cart")
    world = f"dynamics: {{v: v + dt*(force + {push}*p - 0.2*v)}}\nnoise: {{std: {{v: 0.005}}}}"
    return task, replace(true_dynamics(task, parse_world(task, world, "world")), delay=delay)


def rng():
    return np.random.default_rng(0)


@every_design
def test_the_law_itself_keeps_a_state_limit_and_its_set_point(law):
    free, limited = (assess(*cart(CART + law + more)) for more in ("", "limits: {v: [-0.8, 0.8]}"))
    fastest = [
        np.abs(
            sampled_episodes(model.task, model.dynamics, model.law(), rng(), 64).states[..., 1]
        ).max()
        for model in (free, limited)
    ]
    assert fastest[0] > 1.2
    assert 0.6 < fastest[1] < 0.8
    assert limited.law()([3, 0], goal={"g": 3}) == pytest.approx([0], abs=1e-6)
    assert te.Model.from_json(limited.to_json()).law()([1, 0]) == limited.law()([1, 0])


@every_design
def test_a_limit_that_is_never_met_changes_nothing(law):
    free, limited = (assess(*cart(CART + law + more)) for more in ("", "limits: {v: [-9, 9]}"))
    assert limited.law()([1, 0]) == pytest.approx(free.law()([1, 0]), rel=0.01)


def test_the_search_finds_the_best_gains_for_a_delayed_plant():
    task, dynamics = cart(CART + PD, delay=2, push=8)
    design = controller_design(task)

    def cost(parameters):
        return sampled_cost(task, dynamics, design.policy(dynamics, parameters), rng(), 32)

    best = minimize(cost, [15, 5], method="Nelder-Mead", options={"xatol": 0.1, "fatol": 0.01})
    assert cost(design.optimise(dynamics, rng(), 1.0)) < 1.005 * best.fun


@every_design
def test_a_delay_that_the_models_doubt_makes_dangerous_is_not_stabilising(law):
    task, dynamics = cart(CART + law, push=8)
    doubtful = replace(dynamics, covariance=np.diag([0.08, 0, 0, 0])[None] ** 2)
    design = controller_design(task)
    parameters = design.optimise(dynamics, rng(), 0.2)
    assert design.runaway_state(doubtful, parameters, rng()) is None
    assert design.runaway_state(replace(doubtful, delay=25), parameters, rng()) is not None
