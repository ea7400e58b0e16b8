"""The episode loop, on robots that are put back, driven back, or left where they are."""

import re
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest

import task_explore as te
from task_explore.bindings.hardware import safe_input
from task_explore.errors import TaskError
from task_explore.plants.make import make_plant
from task_explore.plants.world import load_world, parse_world
from task_explore.runtime.effort import steps_outside
from task_explore.task.task import load_task, parse_task
from task_explore.trials.run import Trial, episode_cost, serve

DRONE = te.load_task("drone")
FALLBACK = "fallback: {ax: -4*px - 4*vx, ay: -4*py - 4*vy, az: 9.8 - 4*pz - 4*vz}"
QUIET = load_world(DRONE).source.replace("variance: 0.1", "std: 0.003")


def drone_trial(reset, link="", limits=""):
    task = parse_task(
        DRONE.source.replace("robot:\n", f"{limits}{FALLBACK}\nrobot:\n  reset: {reset}\n")
    )
    return Trial(task, parse_world(task, QUIET + link, "world"), "random")


def test_a_trial_is_the_documented_loop():
    world, learner = load_world(DRONE), te.Learner(DRONE, seed=4)
    robot = make_plant(DRONE, world, seed=4)
    with Trial(DRONE, world, seed=4) as trial:
        for _ in range(3):
            x = robot.reset()
            for _ in range(DRONE.horizon):
                u = learner.act(x)
                learner.observe(x, u, x := robot.step(u))
            learner.end_episode()
            episode, effort = trial.episode()
            assert effort.energy == pytest.approx(np.sum(episode.inputs**2))
    np.testing.assert_array_equal(trial.learner.model().matrix, learner.model().matrix)


def test_the_fallback_drives_home_and_its_energy_is_kept_apart():
    trial = drone_trial("{mode: fallback, tolerance: 0.05}")
    _, (episode, effort) = trial.episode(), trial.episode()
    assert 0 < np.abs(episode.states[-DRONE.horizon]).max() <= 0.05
    assert effort.reset_time > 2 and effort.reset_energy > DRONE.budget >= effort.energy


def test_with_no_reset_the_robot_carries_on_and_late_inputs_are_accounted_for():
    trial = drone_trial("none", "delay: 2 steps")
    episodes = [trial.episode()[0] for _ in range(3)]
    for before, after in pairwise(episodes):
        np.testing.assert_array_equal(after.states[-DRONE.horizon], before.next_states[-1])
        np.testing.assert_array_equal(after.inputs[: -DRONE.horizon][-2:], before.inputs[-2:])
    assert trial.learner.model().delay == 2


def test_a_reset_that_times_out_keeps_the_episode_and_then_says_why():
    trial = drone_trial("{mode: fallback, timeout: 0.5}")
    trial.episode()
    assert trial.learner.episodes == 1
    with pytest.raises(TaskError, match=r"did not bring the robot.*'[pv]z' is"):
        trial.episode()


def test_lost_states_hold_the_input_inside_the_budget_and_join_no_transition():
    trial = drone_trial("manual", "dropped: 15%")
    for _ in range(4):
        episode, effort = trial.episode()
        assert 0 < np.isnan(episode.states[:, 0]).sum() < DRONE.horizon == len(episode.inputs)
        assert effort.energy <= DRONE.budget
        moved = episode.next_states[:, :3] - episode.states[:, :3] - 0.1 * episode.states[:, 3:]
        assert np.nanmax(np.abs(moved)) < 0.02


def test_served_episodes_cost_what_the_model_expects():
    world = load_world(DRONE)
    with Trial(DRONE, world) as trial:
        for _ in range(10):
            trial.episode()
    plants = [make_plant(DRONE, world, seed) for seed in range(300)]
    served = serve(DRONE, plants, trial.learner.policy())
    assert np.mean([episode_cost(DRONE, e) for e in served]) == pytest.approx(1704.1, rel=0.04)


@pytest.mark.parametrize("name", ["quadrotor", "racecar"])
def test_a_vehicle_is_learned_inside_its_limits_over_a_bad_link(name):
    task = te.load_task(name)
    link = "delay: 100 ms\ndropped: 5%\nsensor_noise: {std: 0.005}"
    world = parse_world(task, load_world(task).source + link, name)
    with Trial(task, world, seed=1) as trial:
        for _ in range(7):
            assert steps_outside(task, trial.episode()[0].next_states) == 0
        model = trial.learner.model(final=False)
        (served,) = serve(task, [trial.plant], model.policy(), steps=400)
    assert abs(model.delay - 2) <= 1
    costs = task.step_cost(served.states, served.inputs)
    assert costs[-200:].mean() < 0.15 * costs[0]


def test_the_manuals_examples_work():
    manual = (Path(__file__).parents[2] / "docs/simulation.md").read_text()
    world, gym, program = re.findall(r"```(?:yaml|python)\n(.*?)```", manual, re.DOTALL)
    cart = "dt: 0.05\nhorizon: 9\nstates: [p, v]\ninputs: [force]\nfeatures: [p, v, force]\n"
    assert (
        parse_world(parse_task(cart + "cost: p**2 + force**2\npower: 1"), world, "w").delay == 0.1
    )
    assert parse_world(load_task("pendulum"), gym, "w").backend == "gymnasium"
    names = {}
    exec(program, names)
    assert names["model"].episodes == 5


def test_a_run_bridges_lost_states_as_the_supervisor_does():
    trial = drone_trial("manual", "dropped: 40%")
    step, log = trial.plant.step, []
    trial.plant.step = lambda u: log.append((u, step(u))) or log[-1][1]
    trial.episode()
    inputs, states = map(np.array, zip(*log, strict=True))
    lost = np.isnan(states[:, 0])
    first, later = (np.flatnonzero(lost[1:-1] & (lost[:-2] == way)) + 2 for way in (False, True))
    assert len(later) and (inputs[later] == safe_input(trial.task)).all()
    assert (inputs[first[0]] == inputs[first[0] - 1]).all()


def test_steps_outside_the_limits_are_counted_in_the_reset_too():
    trial = drone_trial("{mode: fallback, tolerance: 0.05}", limits="limits: {px: [-50, 50]}\n")
    step, steps = trial.plant.step, count(-DRONE.horizon)
    trial.plant.step = lambda u: step(u) + 60 * (next(steps) in (0, 1))
    episode, effort = trial.episode()
    assert (steps_outside(trial.task, episode.next_states), effort.steps_outside) == (0, 2)
