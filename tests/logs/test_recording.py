"""Recording, repair and reading back. rosbags and mcap's own reader judge the format."""

import resource
import shutil
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import yaml
from mcap.reader import make_reader
from mcap.writer import Writer
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from sensor_msgs.msg import JointState

from task_explore.bindings.messages import JOINT_STATE
from task_explore.bindings.transitions import (
    EpisodeCollector,
    TransitionWriter,
    episode_transitions,
)
from task_explore.errors import DataError, UsageError
from task_explore.logs import recording
from task_explore.logs.recorded import read_episodes, read_run, standard_types
from task_explore.logs.recording import Recording, message_definition, rescue
from task_explore.logs.repair import is_torn, repair, repaired_copy, salvaged_messages
from task_explore.records import Episode
from task_explore.task.task import load_task

TOPIC = "/task_explore/transition"


@pytest.fixture(scope="module")
def task():
    return load_task("drone")


def episode(seed):
    rng = np.random.default_rng(seed)
    states, inputs, following = (rng.normal(size=(4, size)) for size in (6, 3, 6))
    states[0] = following[0] = np.nan
    return Episode(states, inputs, following)


def messages(task, index):
    rows = episode_transitions(index, episode(index))
    return [TransitionWriter(task).write(JointState(), row) for row in rows]


def record(bag, task, index, rows=None):
    bag.add_topic(TOPIC, JOINT_STATE, latched=True)
    for message in messages(task, index)[:rows]:
        values, store = np.array(message.position), standard_types()
        twin = store.types[JOINT_STATE](
            message.header, message.name, values, values[:0], values[:0]
        )
        bag.write(TOPIC, bytes(store.serialize_cdr(twin, JOINT_STATE)))
    bag.sync()


def assert_holds(bag, count):
    np.testing.assert_equal(read_episodes(bag), [episode(index) for index in range(count)])


def transitions_seen_by_rosbags(path):
    with AnyReader([path]) as reader:
        decoded = [
            (c.topic, reader.deserialize(data, c.msgtype)) for c, _, data in reader.messages()
        ]
        assert len(decoded) == reader.message_count
    return sum(topic == TOPIC for topic, _ in decoded)


@contextmanager
def no_room_beyond(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_split_bag_is_rosbag2_and_holds_task_settings_and_episodes(tmp_path, task, monkeypatch):
    monkeypatch.setattr(recording, "SPLIT_BYTES", 2000)
    with Recording(tmp_path, task, {"seed": 3}) as bag:
        for index in range(4):
            record(bag, task, index)
    assert_holds(tmp_path, 4)
    assert read_run(tmp_path) == (task.source, {"seed": 3})
    assert not is_torn(tmp_path)
    assert transitions_seen_by_rosbags(tmp_path) == 16

    stored = yaml.safe_load((tmp_path / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert len(stored["files"]) > 1
    assert {*stored["relative_file_paths"], "metadata.yaml"} == {p.name for p in tmp_path.iterdir()}
    assert sum(file["message_count"] for file in stored["files"]) == stored["message_count"]
    assert (stored["version"], stored["storage_identifier"]) == (8, "mcap")
    with (tmp_path / "bag_0.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "ros2"
        assert len(list(reader.iter_messages())) == stored["files"][0]["message_count"]


def test_a_long_service_keeps_its_latest_files_and_every_episode(tmp_path, task, monkeypatch):
    monkeypatch.setattr(recording, "SPLIT_BYTES", 2000)
    monkeypatch.setattr(recording, "SPARE_FILES", 2)
    with Recording(tmp_path, task, {}) as bag:
        record(bag, task, 0)
        bag.add_topic("/task_explore/state", "sensor_msgs/msg/JointState")
        for _ in range(10):
            bag.write("/task_explore/state", bytes(2001))
            bag.sync()
    assert_holds(tmp_path, 1)
    assert len(list(tmp_path.glob("*.mcap"))) <= 5 and not is_torn(tmp_path)


@pytest.mark.parametrize("filler", [b"", bytes(300)], ids=["killed", "power cut"])
def test_a_cut_anywhere_keeps_every_synced_episode(tmp_path, task, filler):
    synced = []
    with Recording(tmp_path / "whole", task, {}) as bag:
        for index in range(3):
            record(bag, task, index)
            synced.append((bag.bag / "bag_0.mcap").stat().st_size)
    data = (bag.bag / "bag_0.mcap").read_bytes()
    for cut in {*range(0, len(data), 197), 3, len(data) - 1, *synced}:
        torn = tmp_path / str(cut)
        torn.mkdir()
        (torn / "bag_0.mcap").write_bytes(data[:cut] + filler)
        count = len(read_episodes(torn))
        assert count >= sum(size <= cut for size in synced)
        assert is_torn(torn)
        repair(torn)
        assert_holds(torn, count)
        if count:
            assert transitions_seen_by_rosbags(torn) == 4 * count


def test_resuming_repairs_and_drops_only_the_unfinished_episode(tmp_path, task):
    with Recording(tmp_path / "live", task, {"episodes": 2}) as bag:
        record(bag, task, 0)
        record(bag, task, 1, rows=2)
        crashed = shutil.copytree(bag.bag, tmp_path / "crashed")
    before = (crashed / "bag_0.mcap").read_bytes()
    assert transitions_seen_by_rosbags(repaired_copy(crashed, tmp_path)) == 6
    assert (crashed / "bag_0.mcap").read_bytes() == before

    with Recording(crashed, task, {"episodes": 5}) as bag:
        record(bag, task, 1)
        assert is_torn(crashed)  # stale metadata would hide the new file
    assert_holds(crashed, 2)
    assert read_run(crashed).settings == {"episodes": 5}
    assert transitions_seen_by_rosbags(crashed) == 10


def test_a_full_disk_is_told_and_costs_no_episode(tmp_path, task):
    with Recording(tmp_path, task, {"seed": 1}) as bag:
        record(bag, task, 0)
        size = (tmp_path / "bag_0.mcap").stat().st_size
        with no_room_beyond(size + 100), pytest.raises(OSError, match="make room"):
            record(bag, task, 1)
        assert [path.name for path in tmp_path.iterdir()] == ["bag_0.mcap"]  # the reserve is freed
    with no_room_beyond(100), pytest.raises(OSError, match="too large"):
        repair(tmp_path)
    assert_holds(tmp_path, 1)

    rescue(tmp_path, task, {0: episode(0), 1: episode(1)})
    assert_holds(tmp_path, 2)
    assert read_run(tmp_path).settings == {"seed": 1}
    assert transitions_seen_by_rosbags(tmp_path) == 12


def test_one_writer_at_a_time_but_a_rescue_needs_no_turn(tmp_path, task):
    with Recording(tmp_path, task, {}) as bag:
        with pytest.raises(UsageError, match="being recorded"):
            Recording(tmp_path, task, {})
        rescue(tmp_path, task, {1: episode(1)})
        record(bag, task, 0)
    assert_holds(tmp_path, 2)
    assert transitions_seen_by_rosbags(tmp_path) == 8


def test_a_damaged_chunk_is_reported_and_later_ones_are_kept(tmp_path, task, caplog):
    with Recording(tmp_path, task, {}) as bag:
        record(bag, task, 0)
        place = (tmp_path / "bag_0.mcap").stat().st_size + 200
        record(bag, task, 1)
        record(bag, task, 2)
    data = bytearray((tmp_path / "bag_0.mcap").read_bytes())
    data[place] ^= 0xFF
    (tmp_path / "bag_0.mcap").write_bytes(data)
    np.testing.assert_equal(read_episodes(tmp_path), [episode(0), episode(2)])
    assert "damaged bytes" in caplog.text


def test_a_cut_off_message_of_another_recorder_is_dropped(tmp_path):
    path = tmp_path / "other.mcap"
    with path.open("wb") as file:
        writer = Writer(file, use_chunking=False)
        writer.start("ros2")
        channel = writer.register_channel("/a", "cdr", writer.register_schema("b", "ros2msg", b""))
        for data in (b"first", b"second"):
            writer.add_message(channel, 1, data, 1)
        file.truncate(file.tell() - 1)
    assert [message.data for *_, message in salvaged_messages(path)] == [b"first"]
    assert read_run(path) is None
    path.write_text("time,x\n0,1\n")
    with pytest.raises(DataError, match="not an MCAP file"):
        read_episodes(path)


def test_a_newer_recording_is_refused_and_left_alone(tmp_path, task, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(recording, "RUN_VERSION", 2)
        Recording(tmp_path, task, {}).close()
    with pytest.raises(DataError, match="upgrade"):
        read_episodes(tmp_path)
    with pytest.raises(DataError, match="upgrade"):
        Recording(tmp_path, task, {})
    assert not is_torn(tmp_path)


def test_an_episode_that_lacks_a_row_never_comes_out(task):
    collector, (first, _, *rest) = EpisodeCollector(), messages(task, 0)
    assert not any(map(collector.add, [first, *rest]))
    assert [*map(collector.add, messages(task, 1))][-1][0] == 1


@pytest.mark.parametrize(
    "kind",
    [
        "nav_msgs/msg/Odometry",
        "shape_msgs/msg/SolidPrimitive",
        "diagnostic_msgs/msg/DiagnosticArray",
        "std_msgs/msg/Float64MultiArray",
        "sensor_msgs/msg/Imu",
        "std_msgs/msg/Bool",
    ],
)
def test_stored_definitions_hash_as_the_published_ones_do(kind):
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg(message_definition(kind), kind))
    assert store.hash_rihs01(kind) == get_typestore(Stores.ROS2_JAZZY).hash_rihs01(kind)
