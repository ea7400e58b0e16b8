"""Logs as the field's tools write them: each gives the signals that were logged, and a draft."""

import sys
from pathlib import Path

import numpy as np
import pytest

import task_explore as te
from benchmarks._synthetic_logs import (
    LAYOUTS,
    commands,
    drive,
    write_dataflash,
    write_layout,
    write_ulog,
)
from task_explore.analysis.draft import draft
from task_explore.analysis.preparation import prepare
from task_explore.logs.sources import find_logs
from task_explore.logs.survey import survey
from task_explore.logs.tally import Tally
from task_explore.task.task import parse_task

RUN = drive(commands(300, 6))
TIMES, V, U = RUN.times, RUN.states[:, 3], RUN.commands[:, 0]
EXAMPLES = Path(__file__).parents[2] / "examples/logs"
CART = """{dt: 0.05, horizon: 20, states: [v], inputs: [u], features: [v, u], power: 1,
           cost: v**2 + u**2, log: %s}"""


def base(block):
    return parse_task(f"{te.load_task('diff_drive').source}\nlog: {block}")


def steps(task, *paths):
    """Each whole step's state and input."""
    rows = np.vstack([np.hstack(each) for each in prepare(task, paths).episodes])
    return rows[np.isfinite(rows).all(axis=1), : -len(task.states)]


def write(path, **columns):
    path.parent.mkdir(exist_ok=True)
    table = np.column_stack([*columns.values()])
    np.savetxt(path, table, "%.16g", ",", header=",".join(columns), comments="")
    return path


def drafted(*paths, **options):
    return parse_task(draft("robot", survey(find_logs(paths), Tally(), **options), (), ()))


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "motive"])
def test_each_layout_gives_the_logged_signals_and_a_draft_of_them(tmp_path, layout):
    log = write_layout(tmp_path / "log", layout, RUN)
    expected = np.hstack([RUN.states[:, 3:], RUN.commands])[:-1]
    np.testing.assert_allclose(steps(base(LAYOUTS[layout]), log)[:, 3:], expected, atol=1e-4)
    task = drafted(log)
    assert task.dt == 0.05
    np.testing.assert_allclose(steps(task, log), expected, atol=1e-4)


def test_motive_is_converted_and_joined_to_the_commands(tmp_path):
    log = write_layout(tmp_path / "log", "motive", RUN)
    found, states = steps(base(LAYOUTS["motive"]), log), RUN.states[1:-2]
    np.testing.assert_allclose(found[:, :2], states[:, :2], atol=1e-6)
    np.testing.assert_allclose(found[:, 2], np.unwrap(states[:, 2]), atol=1e-6)
    assert np.isclose(found[:, 5:], RUN.commands[1:-2], atol=1e-6).mean() > 0.8  # less a shift
    assert drafted(log).states == ["base_position_x", "base_position_y"]


def test_names_and_values_that_are_grouped_by_name_with_units(tmp_path):
    rows = [f"{t:.2f},v,{1e3 * v},mm/s" for t, v in zip(TIMES, V, strict=True)] + ["0,mode,auto,"]
    rows += [f"{t:.2f},u,{u}," for t, u in zip(TIMES, U, strict=True)]
    (tmp_path / "log.csv").write_text("\n".join(["time,signal,value,unit", *rows]))
    np.testing.assert_allclose(steps(parse_task(CART % "{}"), tmp_path), np.c_[V, U][:-1])


def test_topic_files_are_joined_by_folder_and_told_apart_by_name(tmp_path):
    for run, sign in ("a", 1), ("b", -1):
        write(tmp_path / run / "log_speed_0.csv", timestamp=9e6 + 1e6 * TIMES, x=sign * V)
        write(tmp_path / run / "log_speed_setpoint_0.csv", timestamp=9e6 + 1e6 * TIMES, x=sign * U)
        write(tmp_path / run / "log_battery_0.csv", timestamp=[1e6, 2e6], volts=[12, 11])
    task = parse_task(CART % "{columns: {v: speed.x, u: speed_setpoint.x}}")
    expected = np.c_[V, U][:-1]
    np.testing.assert_allclose(steps(task, tmp_path / "a", tmp_path / "b"), [*expected, *-expected])
    with pytest.raises(te.DataError, match=r"say which, as in 'log_speed_0\.x'"):
        steps(parse_task(CART % "{columns: {v: x, u: volts}}"), tmp_path / "a")


def test_files_on_different_clocks_are_refused_until_the_offset_is_given(tmp_path):
    write(tmp_path / "seen.csv", t=TIMES, v=V)
    write(tmp_path / "sent.csv", clock=TIMES + 500, u=U)
    with pytest.raises(te.DataError, match=r"u begins 500\.000 s after v"):
        steps(parse_task(CART % "{time: [t, clock]}"), tmp_path)
    task = parse_task(CART % "{time: [{column: t, offset: 500}, clock]}")
    np.testing.assert_allclose(steps(task, tmp_path), np.c_[V, U][:-1])


@pytest.mark.parametrize(
    "clock",
    [
        {"timestamp": 31e6 + 1e6 * TIMES},
        {"timestamp": 1.7e9 + 1e6 * TIMES},  # half an hour after boot, and no date
        {"time": 8e11 + 1e9 * TIMES},
        {"time": 5231 + 1e3 * TIMES},
        {"time": 1.7e12 + 1e3 * TIMES},
        {"time_boot_ms": 1e3 * TIMES},
        {"time_usec": 1e6 * TIMES},
        {"Time (microseconds)": 1e6 * TIMES},
        {"sec": 1.7e9 + np.arange(300) // 20, "nanosec": np.arange(300) % 20 * 5e7},
        {"t": np.arange(300) // 20},  # whole seconds
    ],
    ids=lambda clock: next(iter(clock)),
)
def test_time_is_in_the_right_unit_and_no_clock_or_counter_is_a_state(tmp_path, clock):
    count = np.arange(300)
    others = {"n": count, "packet": count % 256, "gps": 4e5 + TIMES, "lap": count // 10}
    task = drafted(write(tmp_path / "log.csv", **clock, **others, v=V, u=U))
    assert (task.dt, task.states, task.inputs) == (0.05, ["v"], ["u"])
    for each in task, parse_task(CART % "{}"):
        np.testing.assert_allclose(steps(each, tmp_path), np.c_[V, U][:-1], atol=1e-3)


def test_a_unit_that_cannot_be_told_is_asked_for(tmp_path):
    path = write(tmp_path / "log.csv", time=20 * np.arange(300), v=V, u=U)
    with pytest.raises(te.DataError, match=r"could be in s or ms: .* --time-unit"):
        drafted(path)
    assert [drafted(path, unit=unit).dt for unit in ("s", "ms")] == [20, 0.02]


def test_of_several_clocks_the_draft_takes_the_finest_and_lists_an_angle(tmp_path):
    clocks = {"gps time": TIMES // 1, "vicon time": TIMES}
    task = drafted(write(tmp_path / "log.csv", **clocks, yaw=(3 * TIMES + V) % 6.283, u=U))
    assert (task.log.time[0].column, task.angles) == ("vicon time", ["yaw"])


def test_dt_is_that_of_the_sensor_and_not_of_the_logger(tmp_path):
    path = write(tmp_path / "log.csv", t=0.01 * np.arange(1500), v=V.repeat(5), u=U.repeat(5))
    assert drafted(path).dt == 0.05


def test_the_example_tasks_read_their_autopilots_logs(tmp_path):
    run = drive(commands(400, 10), 0.02)
    rates, sent = (each[:, [0, 1, 0]] * [1, 1, -1] for each in (run.states[:, 3:], run.commands))
    topics = {
        "vehicle_angular_velocity": {"xyz": rates},
        "vehicle_rates_setpoint": dict(zip(("roll", "pitch", "yaw"), sent.T, strict=True)),
        "vehicle_land_detected": {"landed": run.times < 1},
    }
    found = steps(
        te.load_task(EXAMPLES / "px4.yaml"), write_ulog(tmp_path / "a.ulg", topics, run.times)
    )
    np.testing.assert_allclose(found, np.c_[rates, sent][50:-1], atol=1e-5)

    names = "R", "P", "Y", "RDes", "PDes", "YDes"
    fields = dict(zip(names, np.degrees(np.c_[rates, sent]).T, strict=True))
    path = write_dataflash(
        tmp_path / "a.bin", {"RATE": fields | {"AOut": run.times >= 1}}, run.times
    )
    np.testing.assert_allclose(
        steps(te.load_task(EXAMPLES / "ardupilot.yaml"), path), found, atol=1e-5
    )


@pytest.mark.parametrize("layout", ["px4", "ardupilot"])
def test_an_autopilots_log_that_is_cut_short_or_lacks_its_library(tmp_path, monkeypatch, layout):
    path, task = write_layout(tmp_path / "log", layout, RUN), base(LAYOUTS[layout])
    path.write_bytes(path.read_bytes()[:-2001])
    assert 200 < len(steps(task, path)) < 290
    monkeypatch.setitem(sys.modules, "pyulog" if layout == "px4" else "pymavlink.DFReader", None)
    with pytest.raises(te.DataError, match=rf"pip install .task_explore\[{layout}\]"):
        steps(task, path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ulg", "text, and no log at all", "cannot be read"),
        ("a.bin", "firmware", "does not begin as an ArduPilot log"),
        ("a.log", "FMT, 128, 89, FMT, BBnNZ, Type,Length\n", "give the .bin file"),
        ("a.xlsx", "PK", "a spreadsheet"),
        ("a.txt", '{"t": 0, "v": 1, "u": 2}\n', "is JSON"),
        ("a.csv", "t,0,1,2\nv,1,2,3\nu,4,5,6\n", "a row of numbers for each time"),
        ("a.csv", "t,name,value\n" + "0,u,1\n0,v ,(2)\n0,v,3\n" * 9, "line 3: '.2.' under 'value'"),
        ("a.csv", "t,name,value\n0,speed,1\n1,speed,2\n", "'v' is not one of t, speed"),
    ],
)
def test_any_other_layout_is_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(te.DataError, match=cause):
        steps(parse_task(CART % "{}"), tmp_path / name)
