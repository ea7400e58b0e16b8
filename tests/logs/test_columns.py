import numpy as np
import pytest

import task_explore as te
from task_explore.logs.alignment import inputs_over
from task_explore.logs.reading import read_log
from task_explore.logs.tally import Tally
from task_explore.task.task import parse_task

TASK = """
{name: cart, dt: 0.1, horizon: 20, states: [v], inputs: [u], features: [v, u], power: 1,
 cost: v**2 + u**2, policy: lqr, log: %s}
"""
TIMES = 0.1 * np.arange(60)
SPEED, PUSH = np.sin(TIMES) + TIMES, np.cos(3 * TIMES)


@pytest.fixture
def read(tmp_path):
    def read(columns, block="{}"):
        rows = zip(*columns.values(), strict=True)
        lines = [",".join(columns), *(",".join(map(str, row)).replace("nan", "") for row in rows)]
        (path := tmp_path / "log.csv").write_text("\n".join(lines))
        task = parse_task(TASK % block)
        log = read_log(task, path, Tally(str(path)))
        known = ~np.isnan(log.states[:, 0])
        inputs = inputs_over(task, log.signals, log.times)
        return log.states[known, 0], inputs[known, 0], {e.kind: e.amount for e in log.tally.found}

    return read


@pytest.mark.parametrize(
    ("heading", "times", "block"),
    [
        ("Time", TIMES + 1.7e9, "{}"),
        ("time_ms", TIMES * 1e3, "{}"),
        ("t (us)", TIMES * 1e6, "{}"),
        ("t", TIMES * 1e3, "{}"),
        ("%time", TIMES * 1e9 + 1.7e18, "{}"),
        ("step", np.arange(60), "{}"),
        ("vicon time", TIMES, "{}"),
        ("tick", np.arange(60) * 4, "{time: {column: Tick, scale: 0.025}}"),
        ("time", [f"2024-05-01 12:00:{t:06.3f}" for t in TIMES], "{}"),
    ],
)
def test_time_in_any_unit(read, heading, times, block):
    states, inputs, _ = read({heading: times, "V": SPEED, "u": PUSH}, block)
    np.testing.assert_array_equal([states, inputs], [SPEED, PUSH])


def test_units_and_expressions(read):
    columns = {
        "t": TIMES,
        "Wheel speed": 3.6 * SPEED,
        "pwm": 500 * PUSH + 1500,
        "armed": TIMES // 3,
    }
    block = """{columns: {v: {column: wheel_speed, unit: km/h}},
               signals: {u: armed*(pwm - 1500)/500}}"""
    np.testing.assert_allclose(read(columns, block)[:2], [SPEED, PUSH * (TIMES // 3)], atol=1e-12)


def test_a_unit_in_a_heading_is_converted_and_counted(read):
    states, _, found = read({"t": TIMES, "v [mm/s]": 1e3 * SPEED, "u": PUSH})
    np.testing.assert_allclose(states, SPEED)
    assert found == {"unit": 1}


def test_a_rate_from_a_wrapping_heading_in_degrees(read):
    times = 0.01 * np.arange(600)
    heading = (np.degrees(times**2) + 180) % 360 - 180
    block = "{columns: {yaw: {column: heading, unit: deg}}, rates: {v: yaw}}"
    states, _, found = read({"t": times, "heading": heading, "u": 0 * times}, block)
    np.testing.assert_allclose(states, 2 * TIMES[:-1] + 0.1, atol=1e-9)
    assert found["wrap"] == 6


def test_rows_that_each_hold_one_topic(read):
    gaps = np.full(60, np.nan)
    order = np.argsort(np.r_[TIMES, TIMES], kind="stable")
    columns = {"t": np.r_[TIMES, TIMES], "v": np.r_[SPEED, gaps], "u": np.r_[gaps, PUSH]}
    states, inputs, found = read({name: values[order] for name, values in columns.items()})
    np.testing.assert_array_equal([states, inputs], [SPEED, PUSH])
    assert not found


def test_a_slow_sensor_filled_into_a_fast_table(read):
    times = 0.02 * np.arange(300)
    states, _, found = read({"t": times, "v": SPEED.repeat(5), "u": PUSH.repeat(5)})
    np.testing.assert_array_equal(states, SPEED)
    assert found["repeat"] == 240


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (np.arange(60)[::-1], "out_of_order"),
        (np.r_[0:20, 22, 20, 21, 23:60], "out_of_order"),
        (np.random.default_rng(0).permutation(60), "out_of_order"),
        (np.r_[0:30, 29:60], "repeat"),
    ],
)
def test_rows_out_of_order_or_repeated(read, rows, kind):
    states, inputs, found = read({"t": TIMES[rows], "v": SPEED[rows], "u": PUSH[rows]})
    np.testing.assert_array_equal([states, inputs], [SPEED, PUSH])
    assert list(found) == [kind]


@pytest.mark.parametrize(
    "clock", [{"t": np.tile(TIMES[:20], 3)}, {"t": TIMES, "episode": np.arange(60) // 20}]
)
def test_episodes_stay_apart(read, clock):
    states, inputs, found = read({**clock, "v": SPEED, "u": PUSH})
    np.testing.assert_allclose([states, inputs], [SPEED, PUSH], rtol=1e-12)
    assert found == {"gap": 2}


def test_an_average_looks_only_back_and_only_where_it_is_told(read):
    block = "{signals: {u: {average: raw, over: 0.25, where: t - 0.95}}}"
    _, inputs, _ = read({"t": TIMES, "v": SPEED, "raw": PUSH}, block)
    np.testing.assert_allclose(inputs[10:12], [PUSH[10], PUSH[10:12].mean()])
    np.testing.assert_allclose(inputs[12:], np.convolve(PUSH[10:], np.ones(3) / 3, "valid"))


def test_the_keep_rule(read):
    states, _, found = read({"t": TIMES, "v": SPEED, "u": PUSH, "z": TIMES}, "{keep: z - 0.95}")
    np.testing.assert_array_equal(states, SPEED[10:])
    assert found == {"not_kept": 10}


@pytest.mark.parametrize(
    ("columns", "block", "cause"),
    [
        ({"clock": TIMES}, "{}", "which column is the time, of v, u, clock"),
        ({"t": TIMES * 77}, "{}", "a sample each 7.7, which could be in s or ms"),
        ({"t (s)": TIMES * 77}, "{}", "a sample each 7.7 s"),
        ({"t": 0 * TIMES}, "{}", "under two samples"),
        ({"t": TIMES}, "{signals: {u: 2*pwm}}", "'pwm' is not one of v, u, t"),
        ({"t": TIMES}, "{signals: {u: 2*}}", "log.signals.u: .* bad syntax"),
        ({"t": TIMES}, "{columns: {v: {column: v, unit: furlong}}}", "'furlong' is not one of"),
        ({"t": TIMES, "v": TIMES * np.nan}, "{}", "'v' has no numbers"),
    ],
)
def test_a_refusal_names_the_cause(read, columns, block, cause):
    with pytest.raises(te.TaskExploreError, match=cause):
        read({"v": SPEED, "u": PUSH} | columns, block)
