import numpy as np
import pytest

from task_explore.logs.clocks import Clock, common_times
from task_explore.logs.tally import Tally

STAMPS = 0.05 * np.arange(600)


def test_topics_in_uneven_simulated_time_keep_their_stamps():
    waits = np.random.default_rng(0).exponential(0.01, (600, 2))
    received = 1e3 + np.cumsum(waits).reshape(600, 2)
    clocks = [Clock("odom", received[:, 0], STAMPS), Clock("cmd", received[:, 1], STAMPS)]
    np.testing.assert_array_equal(common_times(clocks, 0.05, Tally()), [STAMPS, STAMPS])


def test_two_machines_clocks_are_put_together():
    clocks = [Clock("odom", STAMPS, STAMPS + 0.06), Clock("cmd", STAMPS, STAMPS - 2)]
    states, commands = common_times(clocks, 0.05, tally := Tally())
    np.testing.assert_allclose(states, commands, atol=1e-9)
    np.testing.assert_allclose([each.value for each in tally.found], [0.06, -2])


def ticking(times, tick):
    return np.floor(times / tick + 1e-9) * tick


def in_bursts(times, flushes):
    burst = np.searchsorted(flushes, times)
    return flushes[burst] + 2e-5 * (np.arange(len(times)) - np.searchsorted(burst, burst))


FLUSHES = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.3, 400))
RECORDERS = {
    "ticks": lambda times: ticking(times, 0.1),
    "slow ticks": lambda times: ticking(times, 0.5),
    "steady bursts": lambda times: in_bursts(times, 0.2003 * np.arange(300)),
    "uneven bursts": lambda times: in_bursts(times, FLUSHES),
    "stalls": lambda times: np.where(times % 2 < 0.3, times - times % 2 * 0.999 + 0.2997, times),
}


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_coarse_or_bursty_recorder_keeps_the_topics_together(recorder, stamped):
    sensed, sent = np.arange(0.003, 50, 0.0249), np.arange(0.011, 50, 0.0497)
    logged = RECORDERS[recorder]
    clocks = [
        Clock("odom", logged(sensed), sensed if stamped else None),
        Clock("cmd", logged(sent), None),
    ]
    states, commands = common_times(clocks, 0.05, tally := Tally())
    common = np.median(states - sensed)
    assert np.quantile(np.abs(states - sensed - common), 0.9) < 0.015
    assert np.quantile(np.abs(commands - sent - common), 0.9) < 0.025
    assert {each.kind for each in tally.found} == {"retimed"}


@pytest.mark.parametrize("tick", [0.2, 0.04])
def test_coarse_stamps_are_spaced_too(tick):
    (times,) = common_times([Clock("odom", STAMPS, ticking(STAMPS, tick))], 0.05, Tally())
    np.testing.assert_allclose(times, STAMPS, atol=2e-3)


@pytest.mark.parametrize(
    "sent", [np.sort(np.random.default_rng(0).uniform(0, 30, 90)), STAMPS[::10]]
)
def test_timing_that_cannot_be_recovered_is_told(sent):
    clocks = [Clock("odom", ticking(STAMPS, 0.5), STAMPS), Clock("cmd", ticking(sent, 0.5), None)]
    common_times(clocks, 0.05, tally := Tally())
    assert "cannot be recovered" in {each.kind: each.text for each in tally.found}["timing"]
