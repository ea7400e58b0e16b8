"""The step clock against scripted message arrivals."""

import numpy as np
import pytest
from sensor_msgs.msg import JointState

from task_explore.runtime.state_source import LockStepSource
from task_explore.runtime.step_clock import Source, StepClock
from task_explore.task.task import parse_task

DT = 0.02


def messages(rate, seconds, source=0, delay=0.001, jitter=0.0, offset=500.0, seed=0):
    """(arrival, source, stamp, value) of a signal that equals the time of its sampling."""
    rng = np.random.default_rng(seed)
    times = np.arange(0, seconds, 1 / rate)
    return [(t + delay + jitter * rng.random(), source, t + offset, t) for t in times]


def play(arrivals, until, sources=1):
    """Run the clock as the supervisor does. Gives it, its (now, tick) pairs and its jumps."""
    clock = StepClock([Source(f"topic{i}", [i], None, DT) for i in range(sources)], DT)
    pending, ticks, jumps, now = sorted(arrivals, reverse=True), [], [], 0.0
    while now < until:
        now = min(clock.deadline, pending[-1][0] if pending else until)
        if pending and now == pending[-1][0]:
            _, source, stamp, value = pending.pop()
            jumps.append(clock.sources[source].hear(now, stamp, np.array([value])))
        if tick := clock.tick(now):
            ticks.append((now, tick))
    return clock, ticks, [jump for jump in jumps if jump]


@pytest.mark.parametrize("rate", [50, 100, 250])
def test_steps_follow_messages_whose_rate_fits(rate):
    arrivals = messages(rate, 3, jitter=0.001)
    _, ticks, jumps = play(arrivals, 2.9)
    settled = [(now, tick) for now, tick in ticks if now > 1]
    assert {now for now, _ in settled} <= {arrival[0] for arrival in arrivals}
    assert np.diff([tick.state[0] for _, tick in settled]) == pytest.approx(DT)
    assert not jumps


def test_other_rates_step_on_the_clock_and_learn_from_interpolated_states():
    clock, ticks, _ = play(messages(73, 3), 2.9)
    settled = [(now, tick) for now, tick in ticks if 1 < now < 2.8]
    assert np.diff([now for now, _ in settled]) == pytest.approx(DT)
    assert all(tick.state is not None for _, tick in settled)
    states = [clock.state_at(tick.time, 2.9)[0] for _, tick in settled]
    assert np.diff(states) == pytest.approx(DT, abs=1e-4)


def test_a_lost_message_is_a_step_with_no_state_and_nothing_is_built_across_it():
    arrivals = messages(50, 2)
    del arrivals[60]
    clock, ticks, _ = play(arrivals, 1.9)
    lost = [tick for _, tick in ticks if tick.state is None]
    assert [tick.problem for tick in lost] == [""]
    assert np.isnan(clock.state_at(lost[0].time, 1.9)).all()
    assert np.diff([tick.time for _, tick in ticks]) == pytest.approx(DT, abs=1e-4)


@pytest.mark.parametrize("rate", [50, 61, 73, 100, 333])
@pytest.mark.parametrize("last", [1.0, 1.005, 1.011, 1.017])
def test_a_silent_topic_is_stale_within_three_steps(rate, last):
    arrivals = messages(rate, last)
    _, ticks, _ = play(arrivals, 1.5)
    first = next(now for now, tick in ticks if "stale" in tick.problem)
    assert 0 < first - arrivals[-1][0] <= 3 * DT


def test_a_driver_that_repeats_its_last_message_goes_stale():
    arrivals = [(a, s, min(stamp, 501.0), v) for a, s, stamp, v in messages(50, 2)]
    assert "stale" in play(arrivals, 1.9)[1][-1][1].problem


def test_old_states_that_arrive_steadily_are_stale():
    arrivals = [(a + 0.2 * (a > 1), s, stamp, v) for a, s, stamp, v in messages(50, 2)]
    _, ticks, _ = play(arrivals, 1.9)
    assert all("stale" in tick.problem for now, tick in ticks if now > 1.1)


@pytest.mark.parametrize("by", [-5.0, 5.0])
def test_a_clock_jump_is_reported_once_and_then_steps_go_on(by):
    arrivals = [(a, s, stamp + by * (a > 1), v) for a, s, stamp, v in messages(50, 2)]
    _, ticks, jumps = play(arrivals, 1.9)
    assert jumps == [pytest.approx(by, abs=0.01)]
    assert ticks[-1][1].state is not None


def test_messages_with_no_stamp_go_by_their_arrival():
    _, ticks, jumps = play([(a, s, 0.0, v) for a, s, _, v in messages(50, 2)], 1.9)
    assert all(tick.state is not None for _, tick in ticks)
    assert len(ticks) in (95, 96)
    assert not jumps


def test_nan_is_a_problem_at_once():
    arrivals = messages(50, 2)
    arrivals[60] = (*arrivals[60][:3], np.nan)
    _, ticks, _ = play(arrivals, 1.9)
    bad = [now for now, tick in ticks if "NaN" in tick.problem]
    assert bad == [pytest.approx(arrivals[60][0], abs=DT / 2 + 1e-4)]


def test_a_step_waits_for_a_second_topic_from_the_same_moment():
    _, ticks, _ = play(messages(50, 2) + messages(50, 2, source=1, delay=0.002), 1.9, sources=2)
    assert all(tick.state[0] == tick.state[1] for now, tick in ticks if now > 0.5)


def test_a_slow_second_topic_is_held_and_a_slow_first_one_is_refused():
    clock, ticks, _ = play(messages(50, 3) + messages(10, 3, source=1), 2.9, sources=2)
    assert all(tick.state is not None for now, tick in ticks if now > 1)
    assert clock.objection(2.9) == ""
    assert "comes at 10 Hz" in play(messages(10, 3), 2.9)[0].objection(2.9)


def test_steps_that_passed_while_the_process_stood_still_are_counted():
    clock, _, _ = play(messages(50, 1), 0.985)
    for t in np.arange(1.0, 1.09, DT):
        clock.sources[0].hear(1.085, t + 500, np.array([t]))
    tick = clock.tick(1.085)
    assert (tick.skipped, tick.state[0]) == (4, pytest.approx(1.08))


def test_lock_step_waits_for_every_source_and_takes_nan_as_lost():
    task = "states: [p, v], inputs: [u], features: [p, v, u], cost: p**2 + u**2, power: 1"
    source = LockStepSource(parse_task(f"{{dt: {DT}, horizon: 5, {task}}}"))
    whole, lost = (JointState(name=["p", "v"], position=[1.0, v]) for v in (2.0, np.nan))
    source.hear(0, whole, 0.0)
    assert source.tick(0.0) is None
    source.hear_unrounded(whole)
    assert source.tick(0.0).state.tolist() == [1, 2]
    source.hear_unrounded(lost)
    assert source.tick(0.0) is None
    source.hear(0, lost, 0.0)
    assert source.tick(0.0)[:2] == (DT, None)


def test_our_own_clock_going_back_is_one_step_that_says_so():
    clock, _, _ = play(messages(50, 2), 1.9)
    assert clock.tick(0.0) is None
    tick = clock.tick(0.011)
    assert tick.state is None
    assert tick.skipped > 1000
    assert clock.sources[0].hear(0.02, 0.02, np.zeros(1)) < 0
    assert clock.tick(0.02).state is not None
    assert clock.tick(0.021) is None
