import shutil
import sqlite3
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import task_explore as te
from benchmarks._synthetic_logs import EPOCH, commands, drive, records, store, write_bag
from task_explore.logs.alignment import inputs_over
from task_explore.logs.batches import batches
from task_explore.logs.reading import read_log
from task_explore.logs.recording import Recording
from task_explore.logs.sources import find_logs
from task_explore.logs.tally import Tally
from task_explore.task.task import parse_task

RUN = drive(commands(200, 4))
WHEEL = "uint8 mode\nstring label\nfloat32[] speeds\nfloat64 push\n"
WHEEL_IDL = f"""{"=" * 80}
IDL: cart_msgs/msg/Wheel
module cart_msgs {{ module msg {{
  struct Wheel {{ uint8 mode; string label; sequence<float> speeds; double push; }};
}}; }};
"""
WHEEL_TASK = """
{name: wheel, dt: 0.05, horizon: 20, states: [w], inputs: [u], features: [w, u], power: 1,
 cost: w**2 + u**2, policy: lqr,
 robot: {state: {topic: wheel, fields: {w: "speeds[1]"}}, command: {topic: go, fields: {push: u}}}}
"""


def steps_of(path, task="diff_drive", definitions=()):
    task = te.load_task(task) if isinstance(task, str) else task
    log = read_log(task, path, Tally(str(path)), definitions)
    known = ~np.isnan(log.states).any(axis=1)
    return log.states[known], inputs_over(task, log.signals, log.times)[known], log.tally.found


def assert_is_the_run(path, count=200):
    states, inputs, found = steps_of(path)
    np.testing.assert_allclose(states[:, 3:], RUN.states[:count, 3:], atol=1e-12)
    np.testing.assert_allclose(states[:, 2], np.unwrap(RUN.states[:count, 2]), atol=1e-9)
    np.testing.assert_array_equal(inputs, RUN.commands[:count])
    return found


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        ("mcap", None),
        ("mcap", "storage"),
        ("mcap", "file"),
        ("sqlite3", None),
        ("sqlite3", "file"),
        ("sqlite3", "message"),
    ],
)
def test_every_rosbag2_as_a_folder_and_as_a_bare_file(tmp_path, storage, compression):
    bag = write_bag(tmp_path / "bag", records(RUN), storage, compression)
    assert_is_the_run(bag)
    (file,) = bag.glob("bag.*")
    assert_is_the_run(file.rename(tmp_path / f"50% #1?{file.name[3:]}"))


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_ros1(tmp_path, compression):
    assert_is_the_run(write_bag(tmp_path / "a.bag", records(RUN, ros1=True), "ros1", compression))


def test_a_split_bag_is_one_log(tmp_path):
    messages, folder = list(records(RUN)), tmp_path / "split"
    folder.mkdir()
    for number, part in (9, messages[:151]), (10, messages[151:]):
        written = write_bag(tmp_path / f"part_{number}", part)
        shutil.copy(next(written.glob("*.mcap")), folder / f"run_{number}.mcap")
    assert find_logs([folder, folder / "run_9.mcap", folder]) == [folder]
    assert_is_the_run(folder)


def test_a_torn_bag_gives_what_is_whole_and_stays_as_it_is(tmp_path):
    run = drive(commands(4000, 4))
    (file,) = write_bag(tmp_path / "bag", records(run)).glob("*.mcap")
    torn = file.read_bytes()[: file.stat().st_size * 2 // 3]
    file.write_bytes(torn)
    states, _, found = steps_of(file.parent)
    assert 1000 < len(states) < 3000
    np.testing.assert_allclose(states[:, 3:], run.states[: len(states), 3:], atol=1e-12)
    assert "truncated" in [each.kind for each in found]
    assert file.read_bytes() == torn


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.bag", "a.db3.zstd"])
@pytest.mark.parametrize("content", [b"", b"not a bag at all" * 99], ids=["empty", "junk"])
def test_what_is_no_bag_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(te.DataError, match="cannot be read"):
        steps_of(tmp_path / name)


def test_other_topics_are_not_decoded(tmp_path):
    pictures = [(0.0, "/camera", ("sensor_msgs/msg/Image", b"no decoder would take this"))]
    found = assert_is_the_run(write_bag(tmp_path / "bag", [*pictures, *records(RUN)]))
    assert "unreadable" not in [each.kind for each in found]


def test_a_damaged_message_is_counted(tmp_path):
    junk = (11.0, "/odom", ("nav_msgs/msg/Odometry", b"\0\1\0\0 cut"))
    found = assert_is_the_run(write_bag(tmp_path / "bag", [*records(RUN), junk]))
    assert ("unreadable", 1) in [(each.kind, each.amount) for each in found]


def test_topics_in_a_namespace_and_missing_ones(tmp_path):
    def renamed(*robots):
        return [(t, robot + topic, m) for t, topic, m in records(RUN) for robot in robots]

    assert_is_the_run(write_bag(tmp_path / "one", renamed("/tb1")))
    with pytest.raises(te.DataError, match="could be /tb1/odom or /tb2/odom"):
        steps_of(write_bag(tmp_path / "two", renamed("/tb1", "/tb2")))
    with pytest.raises(
        te.DataError, match=r"'cmd_vel'; it holds /odom \(nav_msgs/msg/Odometry, 200"
    ):
        steps_of(write_bag(tmp_path / "mute", records(RUN, sent=[])))


def test_a_bag_without_the_command_topic_gives_the_logged_command(tmp_path):
    other = "  logged_command: {topic: joy_vel, fields: {linear.x: v_cmd, angular.z: omega_cmd}}\n"
    task = parse_task(te.load_task("diff_drive").source.replace("robot:\n", "robot:\n" + other))
    piloted = [(t, topic.replace("cmd_vel", "joy_vel"), m) for t, topic, m in records(RUN)]
    own = write_bag(tmp_path / "own", records(RUN))
    for bag in own, write_bag(tmp_path / "piloted", piloted):
        np.testing.assert_array_equal(steps_of(bag, task)[1], steps_of(own)[1])


def test_a_custom_type_from_the_bag_or_from_its_msg_file(tmp_path):
    types, task = get_typestore(Stores.EMPTY), parse_task(WHEEL_TASK)
    types.register(get_types_from_msg(WHEEL, "cart_msgs/msg/Wheel"))
    wheel = types.types["cart_msgs/msg/Wheel"]
    messages = [
        (0.05 * k, topic, wheel(1, "x" * (k % 7), np.arange(2 + k % 3, dtype="f4") * k, -k))
        for k in range(30)
        for topic in ("/wheel", "/go")
    ]
    bag = write_bag(tmp_path / "bag", messages, "sqlite3", types=types)
    expected = [[[k] for k in range(30)], [[-k] for k in range(30)]]
    assert [part.tolist() for part in steps_of(bag, task)[:2]] == expected

    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        change = "UPDATE message_definitions SET encoding='ros2idl', encoded_message_definition=?"
        database.execute(change, [WHEEL_IDL])
    assert [part.tolist() for part in steps_of(bag, task)[:2]] == expected

    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        database.execute("DELETE FROM message_definitions")  # as Humble records
    with pytest.raises(te.DataError, match=r"Wheel\.msg as --messages"):
        steps_of(bag, task)
    (tmp_path / "Wheel.msg").write_text(WHEEL)
    assert [part.tolist() for part in steps_of(bag, task, [tmp_path])[:2]] == expected


@pytest.mark.parametrize("little_endian", [True, False])
def test_batches_agree_with_the_library_on_messages_of_mixed_layouts(little_endian):
    types, kind, rng = store(), "sensor_msgs/msg/JointState", np.random.default_rng(0)
    time, header = (
        types.types[f"{n}"] for n in ("builtin_interfaces/msg/Time", "std_msgs/msg/Header")
    )
    messages = []
    for index in range(80):
        names = rng.permutation(["hip", "toe", "elbow"])[: rng.integers(4)].tolist()
        numbers = [rng.normal(size=len(names) * rng.integers(2)) for _ in range(3)]
        messages.append(
            types.types[kind](header(time(index, 0), "f" * rng.integers(2)), names, *numbers)
        )
    raw = [bytes(types.serialize_cdr(each, kind, little_endian=little_endian)) for each in messages]
    seen = []
    for batch in batches(raw, kind, types, ros1=False):
        for place, row in enumerate(batch.rows):
            seen.append(batch.columns.header.stamp.sec[place])
            assert batch.columns.name == messages[row].name
            assert batch.columns.effort[:, place].tolist() == messages[row].effort.tolist()
    assert sorted(seen) == list(range(80))


def test_a_run_is_read_whole_whatever_its_topics_were_called_each_time(tmp_path):
    task, rows = te.load_task("diff_drive"), list(records(RUN))
    old = {"/odom": "/odom", "/cmd_vel": "/cmd_vel"}  # release 0.1.0 stored no map of names
    remapped = {"/odom": "/r1/odom", "/cmd_vel": "/r1/mux/in"}
    simulated = {"/odom": "/sim_2/odom", "/cmd_vel": "/sim_2/cmd_vel"}
    for part, names in enumerate((old, remapped, simulated)):
        with Recording(tmp_path, task, {}, None if names is old else names) as recording:
            for seconds, topic, message in rows[150 * part : 150 * (part + 1)]:
                recording.add_topic(names[topic], message.__msgtype__)
                data = store().serialize_cdr(message, message.__msgtype__)
                with mock.patch("time.time_ns", return_value=round((EPOCH + seconds) * 1e9)):
                    recording.write(names[topic], data)
    assert len(steps_of(tmp_path)[0]) == 200


def test_steps_without_control_are_left_out(tmp_path):
    control = "robot:\n  control: {topic: mode, equals: {data: OFFBOARD}}"
    task = parse_task(te.load_task("diff_drive").source.replace("robot:", control))

    def bag(name, modes):
        text = store().types["std_msgs/msg/String"]
        reports = [(second - 0.01, "/mode", text(mode)) for second, mode in enumerate(modes)]
        return write_bag(tmp_path / name, sorted([*records(RUN), *reports], key=lambda row: row[0]))

    modes = ["OFFBOARD"] * 4 + ["AUTO.RTL"] * 3 + ["OFFBOARD"] * 4
    states, _, found = steps_of(bag("taken", modes), task)
    ours = np.r_[0:60, 140:200]  # control may have been lost at any time after its last report
    np.testing.assert_allclose(states[:, 3:], RUN.states[ours, 3:], atol=1e-12)
    assert any("no control" in each.text and each.amount == 80 for each in found)
    assert len(steps_of(bag("unreported", []), task)[0]) == 200
    with pytest.raises(te.DataError, match="never grants control"):
        steps_of(bag("never", ["POSCTL"] * 10), task)
