"""`te.Controller` on robots that change, and on sensors that fail."""

import time
from dataclasses import replace
from threading import Event

import numpy as np
import pytest

import task_explore as te
from task_explore.adaptation import adapter
from tests.adaptation.robots import CART, HOIST, PD, Robot, explore, learned, serve, swaying

CART_ROBOT, HOIST_ROBOT = Robot(CART, noise=0.003), Robot(HOIST, gravity=9.8)


@pytest.fixture(scope="module")
def cart():
    return learned(CART_ROBOT)


@pytest.fixture(scope="module")
def hoist():
    return learned(HOIST_ROBOT)


@pytest.fixture(autouse=True)
def _simulated(monkeypatch):
    """However busy the machine, these loops outrun the clock."""
    monkeypatch.setattr(adapter, "monotonic", lambda: 0.0)


def changed(model, robot, change, seconds=10, goal=lambda _: None):
    """The controller, and the rows from the change on."""
    controller, robot = te.Controller(model), replace(robot)
    _, x = serve(controller.act, robot, 2, goal)
    assert controller.alarm is None
    vars(robot).update(change)
    return controller, serve(
        controller.act, robot, seconds, goal, x, 2, lambda: bool(controller.alarm)
    )[0]


def test_with_no_change_it_is_the_policy(cart):
    controller = te.Controller(cart)
    rows = [
        serve(law, replace(CART_ROBOT), 30, swaying)[0] for law in (controller.act, cart.policy())
    ]
    assert rows[0] == pytest.approx(rows[1])
    assert not controller.events and controller.model is cart


@pytest.mark.parametrize("text", [HOIST, HOIST + PD], ids=["lqr", "parametric"])
def test_a_doubled_mass_is_named_cancelled_and_learned(text):
    robot = Robot(text, gravity=9.8)
    controller, rows = changed(learned(robot), robot, {"mass": 2.0}, 5)
    assert rows[25, 2] and np.abs(rows[150:, 0]).max() < 0.01
    assert "the effect of 'force' is 0.5" in controller.alarm.replace("0.49", "0.5")
    assert controller.model.matrix[0, 2:] == pytest.approx([0.01, -0.196], rel=0.05)
    restarted = te.Controller(te.Model.from_json(controller.model.to_json()))
    assert abs(serve(restarted.act, replace(robot, mass=2.0), 4)[0][-50:, 0]).max() < 0.01
    assert restarted.alarm is None


def test_a_fallback_that_no_longer_carries_the_load_does_not_hold_the_new_policy_back():
    robot = Robot(HOIST.replace("limits: {", "limits: {p: [-0.4, 0.4], "), gravity=9.8)
    controller, rows = changed(model := learned(robot), robot, {"mass": 1.7}, 5)
    assert controller.model is not model and np.abs(rows[150:, 0]).max() < 0.01


def test_a_wind_changes_only_the_constant_and_nothing_drifts_afterwards(hoist):
    controller, rows = changed(hoist, HOIST_ROBOT, {"wind": 1.5}, 40)
    assert controller.model.matrix[0, :3].tolist() == hoist.matrix[0, :3].tolist()
    assert controller.model.matrix[0, 3] - hoist.matrix[0, 3] == pytest.approx(0.03, rel=0.05)
    assert controller.alarm is None and abs(rows[-500:, 0].mean()) < 0.002


def test_a_wind_is_cancelled_where_no_feature_can_hold_it(cart):
    controller, rows = changed(cart, CART_ROBOT, {"wind": 1.5})
    assert "'v' is pushed by 1." in controller.alarm
    assert np.abs(rows[60:, 0]).max() < 0.03  # the fixed policy rests 0.15 away


def test_a_lagging_robot_keeps_its_memory_through_a_change():
    robot = Robot(CART, lag=0.3, gusts=0.02)
    model = learned(robot)
    controller, _ = changed(model, robot, {"motor": 0.5}, 10, swaying)
    assert controller.model.memory == model.memory > 0
    push = np.ones((20, 1))
    ratio = controller.model.simulate([0, 0], push)[-1] / model.simulate([0, 0], push)[-1]
    assert ratio == pytest.approx(0.5, abs=0.06)


def test_a_glitch_a_knock_and_more_noise_are_no_change(cart):
    controller, robot = te.Controller(cart), replace(CART_ROBOT)
    _, x = serve(controller.act, robot, 3)
    rows, x = serve(controller.act, robot, 3, x=x + np.array([0.3, 6.0]))
    assert np.abs(rows[:, 0]).max() < 0.02
    robot.v += 0.5
    _, x = serve(controller.act, robot, 3, x=x)
    robot.noise *= 5
    serve(controller.act, robot, 10, x=x)
    assert not controller.events


def test_a_frozen_sensor_gets_the_safe_command_and_teaches_nothing(cart):
    controller, robot = te.Controller(cart), replace(CART_ROBOT)
    _, x = serve(controller.act, robot, 4, swaying)
    for step in range(60):
        u = controller.act([robot.p, x[1]], swaying(4 + step / 20))
        robot.step(u)
    assert "'v' is frozen" in controller.alarm
    assert u == 0 and controller.model is cart


def test_a_dead_motor_is_not_wound_up_or_learned(cart):
    controller, robot = te.Controller(cart), replace(CART_ROBOT)
    _, x = serve(controller.act, robot, 4, swaying)
    robot.motor, robot.v = 0.0, 0.0
    _, x = serve(controller.act, robot, 8, swaying, x, 4)
    assert controller.alarm and controller.model is cart
    assert controller.act(x, swaying(12)) == pytest.approx(cart.policy()(x, goal=swaying(12)))


def test_probing_stays_in_its_budget_finds_what_rest_hides_and_ends():
    robot = Robot(CART + "probing: 0.25", noise=0.003)
    model = learned(robot)
    controller, rows = changed(model, robot, {"mass": 2.0, "wind": 0.3}, 12)
    assert controller.model.matrix[0, 2] == pytest.approx(0.025, rel=0.2)
    assert rows[-40:, 1].mean() < 0.01 * 0.25 / 2 and rows[:, 1].max() < 0.05


def test_adapt_false_keeps_the_model_and_still_cancels_the_offset():
    robot = Robot(HOIST + "adapt: false", gravity=9.8)
    controller, rows = changed(model := learned(robot), robot, {"motor": 0.7}, 5)
    assert controller.model is model and "'force'" in controller.alarm
    assert np.abs(rows[150:, 0]).max() < 0.01


def test_a_loop_on_the_clock_does_not_wait_for_a_fit(hoist, monkeypatch):
    release, clock = Event(), iter(np.arange(0, 1e3, 0.02))
    monkeypatch.setattr(adapter, "propose", lambda *_: release.wait(60) and adapter.Proposal())
    monkeypatch.setattr(adapter, "monotonic", lambda: next(clock))
    began = time.monotonic()
    controller, rows = changed(hoist, HOIST_ROBOT, {"mass": 2.0}, 4)
    release.set()
    assert time.monotonic() - began < 50 and controller.model is hoist
    assert np.abs(rows[150:, 0]).max() < 0.01


def test_bad_input_is_refused(cart):
    with pytest.raises(te.DataError, match="v = nan"):
        te.Controller(cart).act([0, np.nan])
    with pytest.raises(te.TaskExploreError, match="target"):
        te.Controller(cart).act([0, 0], {"targt": 1})
    with pytest.raises(te.TaskExploreError, match="never served"):
        te.Controller(te.Learner(cart.task).model())


def test_a_learner_that_is_carried_on_forgets_what_has_changed():
    learner = explore(te.Learner(HOIST_ROBOT.task, "random"), replace(HOIST_ROBOT), 5)
    assert learner.changes == []
    explore(learner, replace(HOIST_ROBOT, mass=1.5, seed=1), 2)
    assert learner.model().matrix[0, 2:] == pytest.approx([0.02 / 1.5, -0.196], rel=0.03)
    assert len(learner.changes) == 1 and "'force'" in learner.changes[0]
