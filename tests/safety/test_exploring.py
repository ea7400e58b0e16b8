from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import yaml

from benchmarks import limits
from task_explore.exploration.explorers import EXPLORERS
from task_explore.exploration.pilot import limit_notes
from task_explore.learner import Learner
from task_explore.model import design_value
from task_explore.safety.prediction import violation
from task_explore.task.task import parse_task

# The fallback's gains are goal values, so that every variant shares the compiled kernels.
CART = limits.CART | {
    "goal": {"kp": 2, "kd": 3},
    "fallback": {"force": "-kp*p - kd*v"},
}


class Run(NamedTuple):
    learner: Learner
    states: np.ndarray  # (episodes, horizon, 2), true
    used: np.ndarray  # (episodes,) shares of the budget

    def inside(self):
        low, high = self.learner.task.state_bounds
        return bool(((low <= self.states) & (self.states <= high)).all())


def free_mass(p, v, force):
    return force - 0.2 * v + 0.1


def run(explorer="random", episodes=6, seed=0, truth=free_mass, **given):
    noise, sensor = given.pop("noise", 0.02), given.pop("sensor", 0.0)
    late, prior = given.pop("late", 0), given.pop("prior", None)
    task = parse_task(yaml.safe_dump({key: v for key, v in (CART | given).items() if v}))
    learner, rng = Learner(task, explorer, seed=seed, prior=prior), np.random.default_rng(seed)
    states, used = [], []
    for _ in range(episodes):
        (p, v), sent = task.start_state, [0.0] * late
        x = task.start_state + sensor * rng.standard_normal(2)
        for _ in range(task.horizon):
            sent.append((u := learner.act(x))[0])
            p, v = p + task.dt * v, v + task.dt * truth(p, v, sent[-1 - late])
            v += noise * rng.standard_normal()
            learner.observe(x, u, following := np.array([p, v]) + sensor * rng.standard_normal(2))
            x = following
            states.append((p, v))
        used.append(learner.pilot.energy / task.budget)
        learner.end_episode()
    return Run(learner, np.reshape(states, (episodes, -1, 2)), np.array(used))


class Ram:
    """Pushes towards the upper limit with the whole budget."""

    def aim(self, model, rng):
        return np.full((model.task.horizon, 1), np.sqrt(model.task.power))


@pytest.mark.parametrize("fallback", [CART["fallback"], None])
@pytest.mark.parametrize("explorer", EXPLORERS)
def test_every_explorer_keeps_the_limits_and_the_budget(explorer, fallback):
    result = run(explorer, episodes=8, fallback=fallback)
    assert result.inside()
    assert result.used.max() <= 1


AWKWARD = {
    "plain": {},
    "weak fallback": {"goal": {"kp": 0.1, "kd": 0.3}, "noise": 0.005},
    "ringing fallback": {"goal": {"kp": 4, "kd": 0.3}},
    "strong input": {"goal": {"kp": 0.02, "kd": 0.03}, "truth": lambda p, v, force: 100 * force},
    "huge budget": {"power": 1e6, "limits": {"p": [-2, 2]}},
    "unstable": {
        "start": {"p": 0.05},
        "goal": {"kp": 30, "kd": 8},
        "limits": {"p": [-0.5, 0.5], "force": [-8, 8]},
        "truth": lambda p, v, force: 10 * np.sin(p) + force,
    },
    "one-sided": {"limits": {"p": ["-inf", 1.5]}},
    "start on a limit": {"start": {"p": 2}, "noise": 1e-3},
    "speed limit": {"limits": {"p": [-2, 2], "v": [-0.9, 0.9]}},
    "rate limit": {"rate_limits": {"force": 6}},
    "delay": {"late": 4},
    "hidden delay": {"late": 2, "horizon": 10, "power": 600, "limits": {"p": [-1, 1.3]}},
    "sensor noise": {"sensor": 0.05},
    "no noise": {"noise": 0.0},
    "missing features": {
        "truth": lambda p, v, f: f - 0.3 * np.sign(v) + 0.2 * p**3,
        "noise": 0.002,
    },
    "wrong nominal": {
        "nominal": {"dynamics": {"v": "v + 0.2*dt*force"}, "uncertainty": 0.1},
        "truth": lambda p, v, force: 4 * force,
    },
    "short horizon": {"horizon": 4, "dt": 0.25},
    "no fallback": {"fallback": None},
    "no fallback, strong": {"fallback": None, "truth": lambda p, v, force: 8 * force + 0.4},
    "no fallback, drift": {"fallback": None, "truth": lambda p, v, force: force + 0.6},
    "no fallback, delay": {"fallback": None, "late": 3},
    "no fallback, reversed nominal": {
        "fallback": None,
        "nominal": {"dynamics": {"v": "v - dt*force"}, "uncertainty": 0.1},
    },
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_tasks_stay_inside_under_a_planner_and_a_ram(name):
    for seed, explorer in enumerate(("task_driven", Ram())):
        result = run(explorer, seed=seed, **AWKWARD[name])
        assert result.inside()
        assert 0 < result.used.max() <= 1


def test_the_ram_leaves_the_room_unless_it_is_a_limit_and_else_comes_close():
    assert run(Ram(), 1, limits=None).states[..., 0].max() > 3
    assert 1.7 < run(Ram()).states[..., 0].max() < 2


def test_a_prior_model_of_another_robot_is_not_trusted():
    prior = run(truth=lambda p, v, force: 0.3 * force - v).learner.model()
    assert run(Ram(), prior=prior, truth=lambda p, v, force: 6 * force + 1).inside()


def test_exploration_starts_gently_then_uses_its_budget_and_beats_random():
    planned, random = (run(explorer, 12) for explorer in ("task_driven", "random"))
    assert planned.used[0] < 0.5
    assert planned.used.mean() > 0.75
    model = planned.learner.model()
    rival = design_value(model.task_weight, random.learner.model().dynamics.gram)
    assert model.design_value < rival / 2
    assert limit_notes(model) == []


def test_a_fallback_that_outspends_the_budget_is_still_dithered():
    model = run(power=0.01, noise=1e-4, goal={"kp": 4, "kd": 1}).learner.model()
    assert model.matrix[0, 2] == pytest.approx(0.05, rel=0.05)
    assert model.dynamics.excited.all()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"power": 1e6, "limits": {"p": [-2, 2]}}, "lower `power`"),
        ({"goal": {"kp": -0.5, "kd": 1}}, "make `fallback` firmer"),
    ],
)
def test_the_model_says_why_exploration_is_held_back(changes, cause):
    notes = run("task_driven", **changes).learner.model().notes
    (note,) = (note for note in notes if note.startswith("Exploration is held back"))
    assert "'p'" in note
    assert cause in note


@pytest.mark.parametrize("fallback", [CART["fallback"], None])
def test_a_model_that_overflows_gives_finite_inputs(fallback):
    learner = run(fallback=fallback, episodes=3).learner
    model, pilot = learner.model(final=False), learner.pilot
    wild = replace(model.dynamics, matrix=np.array([[1e30, 1e30, 1.0, 0.0]]))
    pilot.begin(replace(model, dynamics=wild))
    sent = [pilot.act(np.array([1.0, 0.1])) for _ in range(40)]
    assert np.abs(sent).max() <= 5


def test_nothing_is_left_to_compile_in_the_middle_of_an_episode():
    run(fallback=None, episodes=2, late=1)
    assert len(violation.signatures) == 1
