"""Logs with a known truth and one planted fault each: the model is right, and the fault named."""

import numpy as np
import pytest

import task_explore as te
from benchmarks._synthetic_logs import (
    GAINS,
    TIME_CONSTANTS,
    Drive,
    commands,
    drive,
    records,
    write_bag,
    write_csv,
)
from task_explore.analysis.fitting import Method, fit
from task_explore.analysis.preparation import prepare

COUNT = 1200
SENT = commands(COUNT, 6)
RUN = drive(SENT)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def fitted(tmp_path):
    """Checks the model, and gives the adjustments by kind."""

    def fitted(log, delay=0.1, verdict="informative", lag_within=0.015):
        is_table = isinstance(log, Drive)
        path = (
            write_csv(tmp_path / "log.csv", log) if is_table else write_bag(tmp_path / "bag", log)
        )
        task = te.load_task("diff_drive")
        data = prepare(task, [path])
        result = fit(task, data, Method())
        np.testing.assert_allclose([each.gain for each in result.responses], GAINS, rtol=0.03)
        lags = [each.lag for each in result.responses]
        np.testing.assert_allclose(lags, TIME_CONSTANTS + delay, atol=lag_within)
        assert result.model.verdict == verdict, result.model.judgement.doubts
        return {each.kind: each for each in data.adjustments if each.kind != "wrap"}

    return fitted


def altered(rows, column, values):
    states = RUN.states.copy()
    states[rows, column] = values
    return RUN._replace(states=states)


def test_a_clean_log_is_left_alone(fitted):
    assert fitted(RUN) == {}


def test_spikes_large_and_small_alone_and_in_bursts(fitted):
    rows, sizes = [0, 100, 300, 500, 501, 502, 900], [90, -125, 2.5, 60, 60, 60, 1e9]
    found = fitted(altered(rows, 4, sizes))
    assert sum(found[kind].amount for kind in ("spike", "jump") if kind in found) == 5
    assert found["spike"].value == 1e9


def test_a_jump_of_the_pose(fitted):
    assert fitted(altered(slice(600, None), 0, RUN.states[600:, 0] + 3))["jump"].amount == 1


def test_a_frozen_sensor(fitted):
    found = fitted(altered(slice(400, 460), slice(None), RUN.states[399]))
    assert found["repeat"].amount == 60


def test_a_saturated_sensor(fitted):
    found = fitted(altered(slice(None), 4, RUN.states[:, 4].clip(max=0.6)))
    assert found["saturation"].value == 0.6


def test_lost_messages_and_a_long_gap(fitted, rng):
    lost = [m for m in records(RUN) if rng.random() > 0.05 and not 20 < m[0] < 25]
    assert fitted(lost)["gap"].amount > 30


def test_sensor_noise(fitted, rng):
    noise = rng.normal(size=(COUNT, 2)) * [0.01, 0.08]
    assert (
        fitted(altered(slice(None), slice(3, 5), RUN.states[:, 3:] + noise), lag_within=0.03) == {}
    )


@pytest.mark.parametrize("offset", [0.774, -0.3, -1.7e9 + 12])
def test_a_clock_offset(fitted, rng, offset):
    log = records(RUN, RUN.times + offset, latency=rng.exponential(0.003, COUNT))
    assert fitted(log)["clock_offset"].value == pytest.approx(offset, abs=0.005)


@pytest.mark.parametrize("jump", [-4.0, 0.6, 3600.0])
def test_a_clock_that_jumps(fitted, jump):
    found = fitted(records(RUN, RUN.times + jump * (RUN.times > 30)))
    assert found["clock_jump"].value == pytest.approx(jump, abs=0.06)


def test_simulated_time_that_runs_slower_than_the_recorder(fitted):
    assert "clock_offset" in fitted((1.6 * t, topic, m) for t, topic, m in records(RUN))


def test_stamps_that_nobody_set(fitted):
    assert "no_stamp" in fitted(records(RUN, 0 * RUN.times))


def test_late_and_repeated_messages(fitted, rng):
    log = list(records(RUN, latency=0.12 * (rng.random(COUNT) < 0.03)))
    found = fitted(sorted(log + log[::50], key=lambda message: message[0]))
    assert {"out_of_order", "repeat"} <= set(found)


@pytest.mark.parametrize(("rate", "hold"), [(100, 10), (30, 3), (50, 5)])
def test_other_rates(fitted, rate, hold):
    run = drive(commands(60 * rate, 2 * hold), 1 / rate, delay=rate // 10)
    assert "resampled" in fitted(records(run, sent=range(0, 60 * rate, hold)))


def test_a_sensor_slower_than_the_task_is_a_doubt(fitted):
    slow = drive(commands(600, 5), 0.1, delay=1)
    assert "slow" in fitted(slow, verdict="doubtful", lag_within=0.04)


def test_a_delay_of_no_whole_number_of_steps(fitted):
    run = drive(commands(6000, 5), 0.01, delay=12)
    assert fitted(run, delay=0.12)["shift"].value == pytest.approx(0.02, abs=0.006)


def test_commands_sent_only_when_they_change(fitted):
    run = drive(commands(COUNT, 30))
    assert "command_held" in fitted(records(run, sent=range(0, COUNT, 30)))


def test_commands_that_time_out(fitted):
    sent = commands(COUNT, 30)
    run = drive(sent, acting=sent * (np.arange(COUNT) % 30 < 10)[:, None])
    assert fitted(records(run, sent=range(0, COUNT, 30)))["command_timeout"].value == 0.5


def test_a_robot_that_waits_for_its_first_command(fitted):
    run = drive(SENT * (RUN.times >= 5)[:, None])
    assert fitted(records(run, sent=range(100, COUNT)))["at_rest"].amount == 100


def test_a_robot_that_already_moves_before_the_first_recorded_command(fitted):
    assert list(fitted(records(RUN, sent=range(100, COUNT)))) == ["no_command"]


def test_a_pause_in_the_commands(fitted):
    heard = np.arange(COUNT) % 400 < 360
    run = drive(SENT, acting=SENT * heard[:, None])
    assert fitted(records(run, sent=np.flatnonzero(heard)))["no_command"].amount > 100


def test_commands_beyond_the_limits_of_a_robot_that_saturates(fitted):
    run = drive(2 * SENT, acting=np.clip(2 * SENT, [-0.22, -1.8], [0.22, 1.8]))
    assert "saturation" in fitted(run)


def test_commands_beyond_the_limits_of_a_robot_that_follows_them(fitted):
    assert fitted(drive(2 * SENT)) == {}


def test_one_size_of_command_beyond_the_limits_cannot_show_saturation(fitted):
    run = drive(np.sign(SENT) * [0.4, 1.0])
    assert list(fitted(run, verdict="doubtful")) == ["beyond_limits"]


def test_a_saturation_that_the_task_does_not_know_is_a_doubt(fitted):
    run = drive(SENT, acting=np.clip(SENT, [-1, -0.8], [1, 0.8]))
    assert "omega_cmd" in fitted(run, verdict="doubtful")["unstated_saturation"].text


def test_a_recorder_whose_clock_ticks(fitted):
    run = drive(commands(2400, 12), 0.025, delay=4)
    log = records(run, sent=range(0, 2400, 2))
    found = fitted((np.floor(10 * time + 1e-6) / 10, topic, m) for time, topic, m in log)
    assert set(found) == {"retimed", "resampled"}


def test_a_twist_that_contradicts_the_pose_is_never_informative(tmp_path):
    task = te.load_task("diff_drive")
    path = write_csv(tmp_path / "log.csv", altered(slice(None), 4, 0.8 * RUN.states[:, 4]))
    model = fit(task, prepare(task, [path]), Method()).model
    assert model.verdict == "uninformative"
    assert "omega: 1.25 * omega" in " ".join(model.notes)
