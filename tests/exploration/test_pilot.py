import numpy as np
import pytest

from task_explore import analyst
from task_explore.errors import UsageError
from task_explore.exploration.explorers import EXPLORERS
from task_explore.exploration.pilot import Pilot
from task_explore.learner import Learner
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.task.task import builtin_tasks, load_task, parse_task

HOVER = """
name: hover
dt: 0.05
horizon: 25
states: [p, v]
inputs: [force]
features: [p, v, force, 1]
known: {p: p + dt*v}
cost: p**2 + 0.1*v**2 + 0.01*force**2
policy: lqr
power: 2
trim: {force: 9.8}
scale: {force: 0.5}
"""
WORLD = "dynamics: {v: v + dt*(force - 9.7)}\nnoise: {std: {v: 0.01}}\n"
FENCE = "limits: {p: [-0.4, 0.4]}\nfallback: {force: 9.8 - 6*p - 4*v}\n"


def explore(learner, world, episodes):
    """Each episode's record, after checking what every explorer must keep to."""
    task, records = learner.task, []
    with make_plant(task, world, seed=1) as plant:
        for _ in range(episodes):
            x, previous, counted = plant.reset(learner.episodes), task.trim_input, 0.0
            for _ in range(task.horizon):
                u = learner.act(x)
                assert np.isfinite(u).all()
                np.testing.assert_array_equal(u, task.limit_input(u, previous))
                counted += 0.0 if learner.pilot.recovering else task.energy(u)
                learner.observe(x, u, following := plant.step(u))
                x, previous = following, u
                low, high = task.state_bounds
                assert ((low <= plant.true_state) & (plant.true_state <= high)).all()
            assert 0 < counted <= task.budget
            assert learner.pilot.energy == pytest.approx(counted)
            records.append(learner.end_episode())
    return records


@pytest.mark.parametrize("explorer", EXPLORERS)
@pytest.mark.parametrize("name", builtin_tasks())
def test_every_explorer_keeps_the_contract_on_every_built_in_task(name, explorer, monkeypatch):
    monkeypatch.setattr(analyst, "_INTERIM_EFFORT", 0.002)  # the policy is beside the point
    task = load_task(name)
    explore(Learner(task, explorer), load_world(task), 4)


@pytest.mark.parametrize("explorer", EXPLORERS)
@pytest.mark.parametrize(
    "keys", ["", "limits: {force: [9.5, 11]}", "rate_limits: {force: 2}", "delay: 3"]
)
def test_with_no_state_limits_all_that_is_sent_fits_the_budget(keys, explorer):
    task = parse_task(HOVER + keys)
    for record in explore(Learner(task, explorer), parse_world(task, WORLD, "world"), 4):
        assert task.energy(record.inputs) <= task.budget


@pytest.mark.parametrize("keys", [FENCE, FENCE.partition("fallback")[0]])
def test_a_resumed_run_equals_an_unbroken_one(keys):
    task = parse_task(HOVER + keys + "rate_limits: {force: 20}")
    world = parse_world(task, WORLD, "world")
    records, resumed = explore(Learner(task), world, 4), Learner(task)
    for record in records[:3]:
        resumed.add_episode(record)
    np.testing.assert_array_equal(explore(resumed, world, 1)[0].inputs, records[3].inputs)


class Script:
    def __init__(self, value):
        self.value = value

    def aim(self, model, rng):
        return np.full((model.task.horizon, 1), self.value)


def begun(explorer, keys="", history=None):
    task = parse_task(HOVER + keys)
    pilot = Pilot(task, explorer)
    pilot.begin(Learner(task).model(final=False), history)
    return pilot


@pytest.mark.parametrize("keys", ["", "rate_limits: {force: 2}", FENCE])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9])
def test_an_explorer_of_ones_own_cannot_break_the_budget(value, keys):
    pilot = begun(Script(value), keys)
    assert np.isfinite([pilot.act(np.zeros(2)) for _ in range(25)]).all()
    assert pilot.energy <= pilot.task.budget


def test_amended_and_coasted_inputs_count():
    pilot = begun(Script(1.0))
    pilot.act(np.zeros(2))
    pilot.amend([10.8])
    pilot.coast([11.3])
    assert (pilot.step, pilot.energy) == (2, pytest.approx(2**2 + 3**2))


def test_easing_off_from_a_reset_is_not_charged_beyond_the_budget():
    pilot = begun("random", "rate_limits: {force: 2}", history=[[13.0]])
    sent = [pilot.act(np.zeros(2))[0] for _ in range(25)]
    assert sent[:2] == pytest.approx([12.9, 12.8])
    assert pilot.energy <= pilot.task.budget < pilot.recovery_energy


def test_steps_outside_an_episode_are_refused():
    with pytest.raises(UsageError, match="call begin"):
        Pilot(parse_task(HOVER)).act(np.zeros(2))
    pilot = begun("random")
    with pytest.raises(UsageError, match="call act"):
        pilot.amend([9.8])
    for _ in range(25):
        pilot.act(np.zeros(2))
    with pytest.raises(UsageError, match="end the episode"):
        pilot.act(np.zeros(2))
