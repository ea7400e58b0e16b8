"""The supervisor's state machine, driven step by step with no ROS."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from task_explore.runtime.node_monitor import NodeMonitor
from task_explore.runtime.options import Options
from task_explore.runtime.step_clock import Tick
from task_explore.runtime.supervision import Supervision
from task_explore.task.task import parse_task

TASK = """
name: cart
dt: 0.05
horizon: 6
states: [p, v]
inputs: [force]
features: [p, v, force]
cost: p**2 + v**2 + force**2
power: 1
delay: 2
limits: {force: [-5, 5], p: [-2, 2]}
rate_limits: {force: 40}
fallback: {force: -2*p - 3*v}
robot:
  safe_command: {force: -0.25}
  reset: {mode: MODE, timeout: 1}
"""
SAFE = (-0.25, True)


class Rig:
    """A state machine, with lists for its port."""

    def __init__(self, mode="none", **options):
        self.task = parse_task(TASK.replace("MODE", mode))
        self.machine = Supervision(self.task, Options(**{"robot": True} | options), self)
        self.commands, self.requests, self.efforts, self.rows, self.states = [], [], [], [], {}
        self.time = 0.0

    def command(self, u, safe):
        self.commands.append((pytest.approx(u[0]), safe))

    def ask(self, request):
        self.requests.append(request)

    def episode_done(self, episode, effort):
        self.efforts.append(effort)

    def flight_done(self, flight, effort, steps, ending):
        self.efforts.append((flight, steps, ending))

    def start(self, cleared="explore"):
        self.machine.start()
        self.machine.cleared = cleared
        return self

    def step(self, p=0.0, answer=None, problem="", skipped=0):
        self.time += 1 + skipped
        state = None if p is None else np.array([p, 0.0])
        self.states[self.time] = np.full(2, np.nan) if state is None else state
        self.machine.tick(Tick(self.time, state, problem, skipped))
        if answer is not None:
            self.machine.answer(np.array([answer]) if np.isfinite(answer) else None)
        self.machine.give_up()
        self.rows += self.machine.buffer.settle(self.states.get)
        return self.commands[-1] if self.commands else None

    def settle(self):
        """Let the monitor see the steps that follow, so that it lets the earlier ones go."""
        for step in range(20):
            self.step(np.nan_to_num(self.states[self.time][0]) + 1e-3 * (-1) ** step, answer=0.0)


def test_nothing_is_sent_before_the_start_whatever_happens():
    rig = Rig()
    rig.machine.cleared = "explore"
    rig.step(answer=1.0)
    rig.step(None, problem="stale")
    rig.machine.halt("stopped", "a node died", failed=True)
    rig.step(skipped=100)
    assert rig.commands == []
    assert rig.machine.phase == "idle"


def test_an_episode_records_the_inputs_as_limited_and_those_before_it():
    rig = Rig().start(cleared=None)
    rig.step(0.5), rig.step(0.25), rig.step(0.0)
    rig.machine.cleared = "explore"
    for step in range(7):
        rig.step(0.1 * step, answer=9.0)
    rig.settle()
    assert [row.input[0] for row in rig.rows] == pytest.approx([-0.5, 0, 2, 4, 5, 5, 5, 5])
    assert np.isnan([row.state for row in rig.rows[:2]]).all()
    assert [row.next_state[0] for row in rig.rows[2:]] == pytest.approx(np.arange(1, 7) / 10)
    assert [row.last for row in rig.rows] == [False] * 7 + [True]
    assert rig.efforts == [pytest.approx((120, 0, 1.25, 0.15, 0))]
    assert list(rig.machine.buffer.unrecorded) == [0]


def test_the_fallback_keeps_commands_flowing_while_the_estimator_thinks():
    rig = Rig("fallback").start(cleared=None)
    assert [rig.step(0.25) for _ in range(100)] == [(-0.5, False)] * 100
    assert rig.machine.phase == "reset"


def test_one_lost_state_repeats_the_input_and_the_next_is_safe():
    rig = Rig().start()
    rig.step(answer=1.0)
    assert [rig.step(None), rig.step(None)] == [(1.0, False), SAFE]
    assert rig.step(answer=0.5) == (0.5, False)
    assert rig.requests[-1].history[:, 0].tolist() == [1.0, 1.0, -0.25]


def test_a_repeated_input_never_breaks_the_budget():
    rig = Rig().start()
    rig.step(answer=2.0)
    assert rig.step(None) == (0.0, False)


def test_a_stale_state_is_safe_at_once_and_stops_the_run_if_it_lasts():
    rig = Rig().start()
    rig.step(answer=1.0)
    assert {rig.step(None, problem="stale") == SAFE for _ in range(12)} == {True}
    assert (rig.machine.phase, rig.machine.reason, rig.machine.failed) == ("stopped", "stale", True)
    assert rig.step(answer=1.0) == SAFE


@pytest.mark.parametrize(("phase", "node"), [("explore", "explorer"), ("serve", "controller")])
def test_a_node_that_does_not_answer(phase, node):
    rig = Rig(grace=0.2).start(phase)
    rig.step(answer=1.0)
    assert [rig.step() for _ in range(5)] == [(1.0, False), *[SAFE] * 4]
    assert rig.machine.phase == "stopped"
    assert node in rig.machine.reason


def test_an_input_that_is_nan_is_never_sent():
    rig = Rig().start()
    assert rig.step(answer=np.nan) == SAFE


def test_a_state_outside_its_limits_ends_exploring_and_the_fallback_recovers():
    rig = Rig().start()
    rig.step(1.95, answer=-2.0)
    assert rig.step(2.1, answer=5.0) == (-4.0, False)
    assert (rig.machine.phase, rig.machine.failed) == ("paused", True)
    assert "p = 2.1" in rig.machine.reason


def test_a_stop_is_immediate_and_the_short_episode_is_kept():
    rig = Rig().start()
    rig.step(0.1, answer=1.0), rig.step(0.2, answer=1.0)
    rig.machine.halt("stopped", "asked")
    assert rig.commands[-1] == SAFE
    rig.step()
    assert [row.last for row in rig.rows] == [False, True]
    assert rig.rows[0].next_state[0] == 0.2
    assert np.isnan(rig.rows[-1].next_state).all()
    rig.start().step(answer=1.0)
    assert (rig.requests[-1].episode, rig.requests[-1].step) == (1, 0)


def test_exploring_waits_until_the_fallback_has_brought_the_robot_home():
    rig = Rig("fallback").start()
    phases = []
    for p in (0.5, 0.05, 0.5, 0.05, 0.05, 0.05):
        rig.step(p, answer=0.0)
        phases.append(rig.machine.phase)
    assert phases == ["reset"] * 5 + ["explore"]


def test_a_reset_that_never_arrives_stops_and_names_the_state():
    rig = Rig("fallback").start()
    for _ in range(25):
        rig.step(0.25)
    assert (rig.machine.phase, rig.commands[-1]) == ("stopped", SAFE)
    assert "'p' is 0.25 away" in rig.machine.reason


def test_a_robot_that_is_put_back_by_hand_is_braked_and_then_still_until_each_start():
    rig = Rig("manual").start()
    for _ in range(7):
        rig.step(answer=1.0)
    rig.machine.cleared = "explore"
    assert [rig.step(0.1) for _ in range(18)] == [(-0.2, False)] * 18
    assert [rig.step(p) for p in (0.1, *[3.0] * 5)] == [SAFE] * 6
    assert rig.machine.wants_placing
    assert rig.start().step(answer=1.0) == (1.0, False)


def test_no_transition_is_built_across_steps_that_the_supervisor_missed():
    rig = Rig().start()
    rig.step(0.1, answer=1.0)
    rig.step(0.4, answer=0.5, skipped=2)
    rig.step(0.5, answer=0.5)
    rig.settle()
    whole = [np.isfinite([row.state, row.next_state]).all() for row in rig.rows[:4]]
    assert whole == [False, False, False, True]
    assert [row.input[0] for row in rig.rows[:4]] == [1.0, 1.0, 1.0, 0.5]
    assert rig.step(skipped=50) == SAFE
    assert "clock jumped" in rig.machine.reason


def test_a_dry_run_plays_one_episode_and_counts_none():
    rig = Rig("fallback", dry_run=True).start()
    for _ in range(7):
        rig.step(1.0, answer=1.0)
    assert (rig.machine.phase, rig.machine.episode, rig.efforts) == ("stopped", 0, [])


EVENTS = st.sampled_from(["lost", "stale", "late", "nan", "pause", "stop", "start", "clear", "end"])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.sampled_from(["none", "fallback", "manual"]),
    st.lists(EVENTS | st.floats(-2.5, 2.5), max_size=60),
)
def test_whatever_happens_each_step_has_a_command_in_limits_and_episodes_are_whole(mode, events):
    rig = Rig(mode).start()
    for event in [*events, "stop"]:
        before = len(rig.commands)
        if event in ("pause", "stop"):
            rig.machine.halt({"pause": "paused", "stop": "stopped"}[event], event)
        elif event in ("start", "clear"):
            rig.start() if event == "start" else setattr(rig.machine, "cleared", "explore")
        elif event == "end":
            rig.machine.end_exploration()
        if event in ("lost", "stale"):
            rig.step(None, problem="stale" * (event == "stale"))
        elif event in ("late", "nan"):
            rig.step(answer=np.nan if event == "nan" else None)
        else:
            rig.step(event if isinstance(event, float) else 0.0, answer=100.0)
        assert len(rig.commands) > before
    rig.settle()
    assert all(abs(command.expected) <= 5 for command, _ in rig.commands)
    assert list(rig.machine.buffer.unrecorded) == list(range(rig.machine.episode))
    assert len(rig.efforts) == rig.machine.episode


def test_flights_are_no_episodes_and_say_how_they_ended():
    rig = Rig().start("baseline")
    assert rig.step(0.5, answer=9.0) == (-1.0, False)  # the fallback's, and nobody is asked
    rig.settle()
    for ending in ("pause", "breach"):
        rig.start("trial")
        assert rig.step(0.5, answer=0.5) == (0.5, False)
        rig.machine.halt("paused", "asked") if ending == "pause" else rig.step(0.5, answer=0.5)
        rig.machine.retreat("outside", blamed=True)
        rig.settle()
    assert rig.efforts == [(0, 6, "whole"), (1, 1, "interrupted"), (2, 2, "aborted")]
    assert (rig.machine.episode, rig.machine.buffer.unrecorded) == (0, {})


def test_nothing_is_served_until_the_estimator_has_judged_every_flight():
    nodes = NodeMonitor(["estimator", "controller"])
    nodes.hear("controller", {"considered": "abc", "refusal": ""})
    for flights, (due, phase) in enumerate(
        [("fallback", "baseline"), ("policy", "trial"), ("", "serve")]
    ):
        assert nodes.cleared(3, True, flights) is None or not flights
        status = {"episodes": "3", "final": "abc", "flights": str(flights), "due": due}
        nodes.hear("estimator", status)
        assert nodes.cleared(3, True, flights) == phase
