"""Logs that contradict their task or themselves: the fault is named, and its remedy mends it."""

import re

import numpy as np
import pytest
from scipy.signal import lfilter

import task_explore as te
from benchmarks._synthetic_logs import commands, drive, records, store, write_bag, write_csv
from task_explore.bindings.agreement import agreement
from task_explore.logs.reading import read_log
from task_explore.logs.tally import Tally
from task_explore.task.task import parse_task

RUN = drive(commands(800, 12))
X, Y, YAW, V, OMEGA = RUN.states.T
SOURCE = te.load_task("diff_drive").source
SPEEDS = """
{dt: 0.05, horizon: 20, states: [v, omega], inputs: [a, b], features: [v, omega, a, b], power: 1,
 cost: v**2 + omega**2 + a**2 + b**2, robot: {
  state: {topic: odom, fields: {v: twist.twist.linear.x, omega: twist.twist.angular.z}},
  command: {topic: cmd_vel, fields: {linear.x: a, angular.z: b}}}}
"""
PLANAR = """
{dt: 0.05, horizon: 20, states: [x, y, yaw, v, omega], inputs: [v_cmd, omega_cmd], angles: [yaw],
 known: {x: x + dt*v, y: y + dt*omega}, features: [v, omega, v_cmd, omega_cmd], power: 1,
 cost: v**2 + omega**2 + v_cmd**2 + omega_cmd**2}
"""


def run(**columns):
    sound = {"x": X, "y": Y, "yaw": YAW, "v": V, "omega": OMEGA}
    return RUN._replace(states=np.column_stack([*(sound | columns).values()]))


def faults(source, path):
    found = read_log(parse_task(source), path, Tally(str(path))).tally.found
    return [each.text for each in found if each.kind in ("contradiction", "disagreement")]


def mended(source, texts):
    """The task file after doing as the messages say."""
    for old, line, new in re.findall(r"`([^`]+)` \(line (\d+)\) to `([^`]+)`", " ".join(texts)):
        assert old in source.splitlines()[int(line) - 1]
        source = source.replace(old, new)
    added = ", ".join(re.findall(r"add `signals: \{(.*?)\}`", " ".join(texts)))
    if added and source.rstrip().endswith("}") and source.lstrip().startswith("{"):
        return f"{source.rstrip()[:-1]}, log: {{signals: {{{added}}}}}}}"
    return f"{source}\nlog: {{signals: {{{added}}}}}" if added else source


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"v": -V}, "as if v had the wrong sign: add `signals: {v: -1 * v}`"),
        ({"v": 3.6 * V}, "3.6 times the logged change of x"),
        ({"v": 1.15 * V}, "1.15 times"),
        ({"omega": OMEGA * 30 / np.pi}, "omega: pi/30 * omega"),
        ({"x": 1e3 * X, "y": 1e3 * Y}, "x: 0.001 * x"),
        ({"yaw": np.degrees(YAW)}, "yaw: pi/180 * yaw"),
        ({"yaw": -YAW}, "yaw: -1 * yaw"),
        ({"y": -Y}, "y: -1 * y"),
        ({"yaw": YAW + np.pi / 2}, "yaw: yaw - pi/2"),
        ({"x": Y, "y": X}, "x: logged_y, y: logged_x"),
    ],
)
def test_a_table_is_held_against_the_known_equations(tmp_path, columns, said):
    path = write_csv(tmp_path / "log.csv", run(**columns))
    (text,) = faults(SOURCE, path)
    assert said in text
    assert not faults(mended(SOURCE, [text]), path)


def test_a_velocity_in_the_body_frame(tmp_path):
    path = write_csv(tmp_path / "log.csv", run(omega=0 * V))
    (text,) = faults(PLANAR, path)
    assert "v and omega were in another frame" in text
    assert not faults(mended(PLANAR, [text]), path)


@pytest.mark.parametrize("source", [SOURCE, SPEEDS], ids=["known", "itself"])
def test_a_twist_in_other_units_than_its_pose(tmp_path, source):
    path = write_bag(tmp_path / "bag", records(run(v=1e-9 * V, omega=-np.degrees(OMEGA))))
    texts = faults(source, path)
    assert "`omega: -pi/180 * twist.twist.angular.z`" in " ".join(texts)
    assert "`v: 1e+09 * twist.twist.linear.x`" in " ".join(texts)
    assert not faults(mended(source, texts), path)


@pytest.mark.parametrize("source", [SOURCE, SPEEDS], ids=["known", "itself"])
def test_a_twist_in_the_world_frame(tmp_path, source):
    log = list(records(run(v=V * np.cos(YAW))))
    odometry = (message for _, topic, message in log if topic == "/odom")
    for message, sideways in zip(odometry, V * np.sin(YAW), strict=True):
        message.twist.twist.linear.y = sideways
    (text,) = faults(source, path := write_bag(tmp_path / "bag", log))
    assert "`v: body(twist.twist.linear).x`" in text
    assert not faults(mended(source, [text]), path)


def test_a_joints_speed_against_its_position(tmp_path):
    source = SPEEDS.replace("twist.twist.linear.x", '"velocity[a]"').replace("odom", "joints")
    source = source.replace("twist.twist.angular.z", '"velocity[b]"')
    log = [each for each in records(RUN) if each[1] == "/cmd_vel"]
    header = next(message.header for _, topic, message in records(RUN) if topic == "/odom")
    joints = store().types["sensor_msgs/msg/JointState"]
    rows = np.column_stack([0.05 * np.cumsum(V), YAW, V, 2 * OMEGA])
    for time, row in zip(RUN.times, rows, strict=True):
        log.append((time, "/joints", joints(header, ["a", "b"], row[:2], row[2:], row[:0])))
    (text,) = faults(source, path := write_bag(tmp_path / "bag", sorted(log, key=lambda r: r[0])))
    assert "velocity[b] is 2 times the rate of change of position[b]" in text
    assert not faults(mended(source, [text]), path)


def test_a_disagreement_with_no_usual_cause_is_still_told(tmp_path):
    (text,) = faults(SOURCE, write_csv(tmp_path / "log.csv", run(omega=np.roll(OMEGA, 300))))
    assert "known.yaw misses the logged change of yaw" in text


@pytest.mark.parametrize(
    "columns",
    [
        {"v": lfilter([0.25], [1, -0.75], V), "omega": np.roll(OMEGA, 2)},  # filters lag
        {"v": 1.04 * V, "yaw": YAW + 0.04},  # slip, and a marker that is askew
        {"x": X.round(2), "y": Y + np.random.default_rng(0).normal(0, 0.01, len(Y))},
        {"x": X[::4].repeat(4), "y": Y[::4].repeat(4)},
        {"x": X + 5 * (RUN.times > 20), "v": np.where(RUN.times % 8 == 0, 1e6, V)},
    ],
)
def test_ordinary_sensors_contradict_nothing(tmp_path, columns):
    assert not faults(SOURCE, write_csv(tmp_path / "log.csv", run(**columns)))


@pytest.mark.parametrize("dt", [0.002, 0.02, 0.1])
def test_process_noise_under_feedback_contradicts_nothing(dt):
    pushes = np.random.default_rng(0).normal(size=(3000, 1))
    place = lfilter([0, 1], [1, -0.9], pushes, axis=0)
    found = agreement(dt * np.arange(3000), place, -0.1 * place / dt)
    assert found is None or not found.is_gross
