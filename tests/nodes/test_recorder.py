"""The recorder as a process of its own, fed over DDS."""

import signal
import sys

import numpy as np
from geometry_msgs.msg import TwistStamped
from rosbags.highlevel import AnyReader
from sensor_msgs.msg import JointState
from std_msgs.msg import UInt32

from task_explore.bindings.transitions import TransitionWriter, episode_transitions
from task_explore.logs.recorded import read_episodes, read_run
from task_explore.logs.repair import is_torn, mcap_files, salvaged_messages
from task_explore.nodes.base import latched
from task_explore.records import Episode
from task_explore.task.task import load_task

RNG = np.random.default_rng(0)
EPISODES = [Episode(*(RNG.normal(size=(50, size)) for size in (6, 3, 6))) for _ in range(3)]


def start_recorder(lab, name):
    """The process, and a function that sends rows and waits for a count of episodes."""
    namespace, writer = f"/sim_{name}/task_explore", TransitionWriter(load_task("drone"))
    counts = lab.listen(UInt32, f"{namespace}/recorded", latched())
    publisher = lab.node.create_publisher(JointState, f"{namespace}/transition", latched(1000))
    arguments = ["-r", f"__ns:={namespace}", "-p", "task:=drone", "-p", f"out:={lab.folder}"]

    def send(rows, expected):
        for row in rows:
            publisher.publish(writer.write(JointState(), row))
        lab.until(lambda: counts and counts[-1].data == expected)

    module = "task_explore.nodes.recorder"
    return lab.start(sys.executable, "-m", module, "--ros-args", *arguments), send


def test_confirmed_episodes_survive_a_kill_and_the_next_recorder_carries_on(lab):
    rows = [episode_transitions(index, episode) for index, episode in enumerate(EPISODES)]
    bag = lab.folder / "bag"
    process, send = start_recorder(lab, "first")
    send(rows[0] + rows[1] + rows[2][:20], expected=2)
    process.kill()
    assert process.finish() == -signal.SIGKILL
    assert is_torn(bag)
    np.testing.assert_equal(read_episodes(bag), EPISODES[:2])

    process, send = start_recorder(lab, "second")
    send([], expected=2)
    send(rows[2], expected=3)
    process.interrupt()
    process.interrupt()
    assert process.finish() == 0
    np.testing.assert_equal(read_episodes(bag), EPISODES)
    assert read_run(bag).task == load_task("drone").source
    with AnyReader([bag]) as reader:
        assert reader.topics["/sim_first/task_explore/transition"].msgcount >= 100
        assert reader.topics["/sim_second/task_explore/transition"].msgcount == 50
        for connection, _, data in reader.messages():
            reader.deserialize(data, connection.msgtype)


def test_a_replayed_simulation_would_publish_nothing_outside_its_namespace(lab):
    arguments = ["-r", "__ns:=/sim_a/task_explore", "-p", "task:=diff_drive", "-p", "out:=."]
    publisher = lab.node.create_publisher(TwistStamped, "/sim_a/cmd_vel", latched())
    lab.listen(TwistStamped, "/sim_a/cmd_vel")  # as the simulator does, which gives the type
    publisher.publish(TwistStamped())
    recorder = lab.start(
        sys.executable, "-m", "task_explore.nodes.recorder", "--ros-args", *arguments
    )

    def stored():
        lab.idle(0.1)
        files = mcap_files(lab.folder / "bag")
        return {channel.topic for file in files for _, channel, _ in salvaged_messages(file)}

    lab.until(lambda: any("cmd_vel" in name for name in stored()))
    recorder.interrupt()
    assert recorder.finish() == 0
    assert stored() == {"/task_explore/run", "/sim_a/cmd_vel", "/sim_a/task_explore/status"}
