"""The monitors inside the state machine, on simulated carts: faults, and what is none."""

import re

import numpy as np
import pytest

from task_explore.analyst import Analyst
from task_explore.records import Episode
from task_explore.runtime.monitor.readings import ReadingMonitor
from task_explore.task.task import load_task
from tests.runtime.rig import Cart, Frozen, Gain, Offset, Rig, Thinned, cart_task

NO_KNOWN = ("known: {p: p + dt*v}\n", "")
NO_LIMIT = (", p: [-2, 2]", "")
SENSORS = {
    "noisy": {},
    "exact": {"noise": 0.0, "gusts": 0.0},
    "encoder": {"noise": 0.0, "encoder": 0.001},
}


@pytest.fixture(scope="module")
def model():
    task, cart, rng = cart_task(), Cart(), np.random.default_rng(0)
    inputs = rng.normal(0, 2, (200, 1))
    states = np.array([cart.step([0.0]), *map(cart.step, inputs)])
    analyst = Analyst(task, "least_squares")
    analyst.add(Episode(states[:-1], inputs, states[1:]))
    return analyst.model(final=True)


def homing(cart, *changes):
    """With no model, and the fallback in charge."""
    rig = Rig(cart_task(*changes), cart).start()
    rig.machine.halt("paused", "asked")
    return rig


def serving(model, cart):
    rig = Rig(model.task, cart, model=model).start()
    assert rig.run_to("serve")
    return rig


def steps_to_stop(rig, fault, most=200):
    rig.fault, struck = fault, rig.steps
    assert rig.run_to("stopped", most)
    assert rig.commands[-1][2] and rig.machine.failed
    return rig.steps - struck


@pytest.mark.parametrize("sensors", SENSORS)
@pytest.mark.parametrize("states", [[0, 1], [0]])
def test_frozen_readings_stop_a_moving_robot_within_five_steps_with_no_model(sensors, states):
    rig = homing(Cart(p=1.8, **SENSORS[sensors]))
    rig.run(6)
    assert steps_to_stop(rig, Frozen(states)) <= 1 + 5
    assert "is frozen" in rig.machine.reason


@pytest.mark.parametrize("sensors", SENSORS)
def test_a_frozen_speed_is_found_in_the_first_episode(sensors):
    """A count of speed does repeat, so on an encoder the position has to belie it first."""
    rig = Rig(cart_task(*NO_LIMIT), Cart(**SENSORS[sensors])).start()
    rig.run(100, lambda: rig.machine.step > 20 and abs(rig.robot.v) > 0.1)
    assert steps_to_stop(rig, Frozen([1])) <= 1 + (40 if sensors == "encoder" else 5)
    assert "sensor" in rig.machine.reason


def test_a_noisy_sensor_that_freezes_at_rest_is_found_as_soon():
    rig = homing(Cart(gusts=0.0))
    assert steps_to_stop(rig, Frozen()) <= 1 + 5


def test_an_encoder_that_is_frozen_from_the_start_is_found_by_its_silence():
    rig = homing(Cart(p=1.5, gusts=0.0, **SENSORS["encoder"]))
    rig.fault = Frozen()
    rig.fault.values = np.array([1.5, 0.0])
    assert steps_to_stop(rig, rig.fault) <= 15
    assert "no effect" in rig.machine.reason


@pytest.mark.parametrize("step", [12, 30, 38, 39])
def test_no_frozen_step_is_learned_from_even_at_the_end_of_an_episode(step):
    rig = Rig(cart_task(*NO_LIMIT), Cart()).start()
    rig.run(100, lambda: rig.machine.step == step)
    struck = rig.steps
    steps_to_stop(rig, Frozen())
    rig.run(5)
    assert len(rig.episodes) == 1
    assert max(rig.learned_steps, default=0) <= struck
    assert step < 30 or len(rig.learned_steps) > 10


@pytest.mark.parametrize("by", [[1.8, 0], [0.3, 6], [0, -3]])
@pytest.mark.parametrize("steps", [1, 2])
def test_a_glitch_is_skipped_and_only_it_is_lost(by, steps):
    rig = Rig(cart_task(*NO_LIMIT), Cart()).start()
    rig.run(100, lambda: rig.machine.step == 25)
    rig.fault, struck, before = Offset(by, steps), rig.steps, rig.commands[-1][1]
    rig.run(1)
    assert rig.commands[-1][1] == before
    assert rig.run(60, lambda: rig.episodes) and not rig.machine.failed
    assert {struck, struck + 1, struck + steps, struck + 6} & rig.learned_steps == {
        struck,
        struck + 6,
    }


def test_a_glitch_between_two_steps_is_not_interpolated_into_one():
    rig = Rig(cart_task(*NO_LIMIT), Cart()).start()
    rig.run(100, lambda: rig.machine.step == 25)
    state_at, tainted = rig.clock.state_at, (rig.steps + 1) * 0.05
    rig.clock.state_at = lambda time, now: state_at(time, now) + 0.9 * (abs(time - tainted) < 0.01)
    rig.run(60, lambda: rig.episodes)
    assert np.isnan(rig.episodes[0].states[-20:, 0]).sum() == 2


@pytest.mark.parametrize("changes", [(), NO_KNOWN, NO_LIMIT, NO_KNOWN + NO_LIMIT])
@pytest.mark.parametrize("sensors", SENSORS)
def test_a_lasting_jump_stops_the_robot_before_it_is_acted_on(changes, sensors):
    rig = homing(Cart(p=0.5, **SENSORS[sensors]), *changes)
    rig.run(30)
    assert steps_to_stop(rig, Offset([8, 0])) == 3
    assert re.search(r"'p' jumped by \+(8|7.9)", rig.machine.reason)
    assert max(abs(u[0]) for _, u, _ in rig.commands[-5:]) < 0.5


def test_a_jump_during_an_outage_is_found_too():
    monitor = ReadingMonitor(cart_task())
    for x in [np.zeros(2)] * 10 + [None] * 30:
        assert not monitor.check(x, np.zeros(1)).alarm
    verdicts = [monitor.check(np.array([8.0, 0.0]), np.zeros(1)) for _ in range(3)]
    assert not any(verdict.usable for verdict in verdicts) and "jumped" in verdicts[-1].alarm


def test_a_push_is_no_jump_and_is_learned_from():
    rig = Rig(cart_task(*NO_LIMIT), Cart()).start()
    rig.run(100, lambda: rig.machine.step == 25)
    rig.robot.v += 2.0
    pushed = rig.steps + 1
    assert rig.run(60, lambda: rig.episodes) and not rig.machine.failed
    assert pushed in rig.learned_steps


@pytest.mark.parametrize("sensors", SENSORS)
@pytest.mark.parametrize("p", [0.05, -1.0, 1.3])
def test_a_fallback_on_a_reversed_motor_gives_way_before_the_limit(sensors, p):
    rig = homing(Cart(p=p, **SENSORS[sensors]), "[-5, 5]", "[-3, 3]")
    steps_to_stop(rig, Gain(motor=-1.0))
    assert abs(rig.robot.p) < 2
    assert "sign of 'force' is reversed" in rig.machine.reason


def test_a_fallback_that_saturates_gently_gives_way_at_the_limit():
    rig = homing(Cart(p=0.5), "-2*p - 3*v", "-0.3*tanh(2*p + 3*v)")
    steps_to_stop(rig, Gain(motor=-1.0))
    assert abs(rig.robot.p) < 2


def test_a_fallback_that_swings_ever_wider_gives_way():
    rig = homing(Cart(p=1.95, delay=2), "-2*p - 3*v", "-3*p")
    assert rig.run_to("stopped", 1000)
    assert "does not keep 'p' inside" in rig.machine.reason


def test_a_fallback_that_leaves_the_robot_outside_gives_way():
    rig = homing(Cart(p=2.2, stiction=1.0), "-2*p - 3*v", "-0.2*p")
    assert rig.run_to("stopped", 50)
    assert "does not keep 'p' inside" in rig.machine.reason


def test_a_reversed_speed_contradicts_the_known_equation():
    rig = homing(Cart(p=1.0), "-2*p - 3*v", "-p")
    steps_to_stop(rig, Gain(sensor=[1, -1]), 25)
    assert "contradict `known.p`" in rig.machine.reason


@pytest.mark.parametrize(("gain", "words"), [(0.0, "no effect on 'v'"), (-1.0, "against the comm")])
def test_a_model_tells_dropped_commands_from_reversed_ones(model, gain, words):
    rig = serving(model, Cart())
    rig.run(20)
    rig.goal = {"target": 1.0}
    assert steps_to_stop(rig, Gain(motor=gain)) <= 8
    assert words in rig.machine.reason


@pytest.mark.parametrize("share", [0.3, 0.5])
def test_a_rate_that_falls_stops_the_run(share):
    rig = homing(Cart())
    assert steps_to_stop(rig, Thinned(share)) <= 8 / share + 2
    assert "has fallen" in rig.machine.reason and "has fallen" in rig.clock.objection(
        rig.steps / 20
    )


CLEAN = {
    "coarse encoder": ({"noise": 0.0, "encoder": 0.01}, ()),
    "flickering encoder": ({"noise": 0.002, "encoder": 0.001}, ()),
    "stiction": ({"noise": 0.0, "gusts": 0.0, "stiction": 1.0}, ()),
    "stiction and noise": ({"stiction": 1.0}, ()),
    "averaged speed": ({"noise": 0.0, "encoder": 1e-4, "averaged": 10, "stiction": 0.4}, ()),
    "delay and much noise": ({"noise": 0.05, "delay": 4}, ()),
    "lag": ({"lag": 0.5}, ()),
    "early saturation": ({"strongest": 1.5}, ()),
    "unstable": ({"spring": 15, "p": 0.0, "gusts": 0.0}, ("-2*p - 3*v", "-30*p - 8*v")),
    "a load": ({"load": 2.0, "p": -0.5, "v": -2.5}, ()),
    "equation twice too fast": ({}, ("p + dt*v", "p + 2*dt*v")),
    "equation twice too slow": ({}, ("p + dt*v", "p + 0.5*dt*v")),
    "no equation": ({"noise": 0.0, "encoder": 0.001, "stiction": 0.4}, NO_KNOWN + NO_LIMIT),
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_sound_fallback_on_an_odd_robot_or_a_rough_file_is_left_alone(name):
    robot, changes = CLEAN[name]
    rig, rng = homing(Cart(**{"p": 1.5} | robot), *changes), np.random.default_rng(0)
    for _ in range(3):
        rig.run(120)
        rig.robot.v += rng.choice([-1, 1]) * (0.2 if name == "unstable" else 1.0)
    assert (rig.machine.phase, rig.machine.reason) == ("paused", "asked")


@pytest.mark.parametrize(
    "robot",
    [
        {"stiction": 1.0, "noise": 0.0},
        {"lag": 0.1},
        {"strongest": 2.0},
        {"delay": 1},
        {"noise": 0.02},
    ],
    ids=str,
)
def test_a_model_that_is_partly_wrong_raises_no_alarm_while_goals_and_loads_change(model, robot):
    rig, rng = serving(model, Cart(**robot)), np.random.default_rng(0)
    for _ in range(6):
        rig.goal, rig.robot.load = {"target": rng.uniform(-0.5, 0.5)}, rng.uniform(-1, 1)
        rig.run(60)
    assert (rig.machine.phase, rig.machine.reason) == ("serve", "")


@pytest.mark.parametrize("load", [0.7, 3.0])
def test_a_load_that_the_policy_cancels_is_no_lost_command(model, load):
    rig = serving(model, Cart())
    rig.run(40)
    rig.robot.load = load
    assert not rig.run_to("stopped", 150)


@pytest.mark.parametrize("sensors", ["noisy", "exact"])
def test_commands_that_never_had_an_effect_are_noticed_while_exploring(sensors):
    rig = Rig(cart_task(), Cart(**SENSORS[sensors])).start()
    assert steps_to_stop(rig, Gain(motor=0.0), 400)
    assert "no effect" in rig.machine.reason


@pytest.mark.parametrize("seed", range(3))
def test_a_speed_that_is_still_catching_up_after_stiction_grips_is_no_fault(seed):
    cart = Cart(seed, noise=0.0, stiction=0.4, averaged=8)
    monitor, rng = ReadingMonitor(cart_task()), np.random.default_rng(seed)
    for u in np.repeat(rng.normal(0, 0.6, 150), rng.integers(1, 7, 150))[:, None]:
        assert not monitor.check(cart.step(u), u).alarm


def test_steering_at_a_standstill_is_no_lost_command():
    task, rng = load_task("racecar"), np.random.default_rng(0)
    monitor = ReadingMonitor(task)
    for step in range(200):
        x = np.array([2, 0, 1.5, 0.3 * (step == 50), 0]) + rng.normal(0, 0.005, 5)
        assert not monitor.check(x, np.array([0.0, -0.4 * (step > 60)])).alarm


def test_a_slow_sensor_and_an_angle_that_wraps_are_no_fault():
    monitor = ReadingMonitor(cart_task("known:", "angles: [p]\nknown:"), np.array([5.0, 1.0]))
    for step in range(200):
        angle = (0.05 * 2.0 * (step // 5 * 5) + np.pi) % (2 * np.pi) - np.pi
        assert monitor.check(np.array([angle, 2.0]), np.array([0.4])).usable


def test_the_fallback_brakes_before_a_reset_by_hand_and_steps_outside_are_counted():
    rig = Rig(cart_task("mode: fallback", "mode: manual"), Cart()).start()
    rig.run(100, lambda: rig.machine.step == 39)
    rig.robot.v = 1.5
    rig.run(400)
    assert rig.machine.wants_placing and rig.commands[-1][2]
    assert rig.machine.effort.outside_in_all == 0
    rig.robot.p = 2.5
    rig.run(10)
    rig.robot.p = rig.robot.v = 0.0
    rig.start(), rig.run(100)
    assert 7 <= rig.efforts[1].steps_outside <= 10


def test_a_released_robot_gets_nothing_whatever_happens_until_it_is_started():
    rig = Rig(cart_task(), Cart()).start()
    rig.run(100, lambda: rig.machine.step == 20)
    rig.machine.release()
    sent, rig.fault = len(rig.commands), Offset([8, 0], steps=20)
    rig.run(30)
    rig.machine.halt("stopped", "a node has died", failed=True)
    assert (len(rig.commands), rig.machine.phase, len(rig.episodes)) == (sent, "released", 1)
    assert rig.start().run_to("explore", 200)
