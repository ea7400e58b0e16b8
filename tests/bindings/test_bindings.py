"""Bindings, the tracker and the rotations under them, on real rclpy and rosbags messages."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from geometry_msgs.msg import PoseArray, Twist, TwistStamped
from hypothesis import given, settings
from hypothesis import strategies as st
from nav_msgs.msg import Odometry
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Int16MultiArray
from trajectory_msgs.msg import JointTrajectory

from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.messages import message_class
from task_explore.bindings.tracking import StateTracker
from task_explore.errors import DataError, TaskError
from task_explore.task.robot import CommandTopic, StateSource
from task_explore.task.task import parse_task

POSE = {angle: f"pose.pose.orientation.{angle}" for angle in ("roll", "pitch", "yaw")}
ROVER = """
name: rover
dt: 0.1
horizon: 5
states: [x, y, yaw]
inputs: [u]
start: {x: 1}
angles: [yaw]
features: [x, y, yaw, u]
cost: x**2 + y**2 + yaw**2 + u**2
power: 1
policy: lqr
"""
ODOMETRY = """
robot:
  state:
    topic: odom
    fields: {x: pose.pose.position.x, y: pose.pose.position.y, yaw: pose.pose.orientation.yaw}
    jump_counter: child_frame_id
"""
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def source(fields, **keys):
    return Binding(StateSource(topic="in", fields=fields, **keys), list(fields))


def command(fields, inputs=("u",), **keys):
    return Binding(CommandTopic(topic="out", fields=fields, **keys), inputs)


@seeded
@given(st.lists(st.floats(-1.5, 1.5), min_size=6, max_size=6))
def test_attitude_and_frames_agree_with_scipy(numbers):
    angles, velocity = np.multiply(numbers[:3], [2, 1, 2]), numbers[3:]
    turn = Rotation.from_euler("xyz", angles)
    for frame, expected in (("world", turn.inv().apply(velocity)), ("body", turn.apply(velocity))):
        binding = source(POSE | {axis: f"{frame}(twist.twist.linear).{axis}" for axis in "xyz"})
        message = binding.write(Odometry(), [*angles, *velocity])
        q, linear = message.pose.pose.orientation, message.twist.twist.linear
        assert (Rotation.from_quat([q.x, q.y, q.z, q.w]) * turn.inv()).magnitude() < 1e-12
        assert [linear.x, linear.y, linear.z] == pytest.approx(expected, abs=1e-12)
        assert binding.read(message) == pytest.approx([*angles, *velocity], abs=1e-12)


def test_a_heading_of_many_turns_is_unwrapped_and_plain_fields_are_exact():
    tracker = StateTracker(parse_task(ROVER + ODOMETRY, "rover"))
    rng, message = np.random.default_rng(0), Odometry()
    for state in np.cumsum(rng.uniform(-2, 2, (3000, 3)), axis=0) * [1e3, 1e-3, 1]:
        tracker.update(0, tracker.sources[0].write(message, state))
        assert tracker.state[:2].tolist() == state[:2].tolist()
        assert tracker.state[2] == pytest.approx(state[2], abs=1e-12)
    assert abs(tracker.state[2]) > math.pi
    tracker.restart()
    assert abs(tracker.state[2]) <= math.pi


def test_a_zero_quaternion_is_no_heading_and_does_not_spoil_the_next():
    tracker = StateTracker(parse_task(ROVER + ODOMETRY, "rover"))
    for yaw in (2.0, 4.0):
        tracker.update(0, tracker.sources[0].write(Odometry(), [0, 0, yaw]))
    broken = Odometry()
    broken.pose.pose.orientation.w = 0.0
    tracker.update(0, broken)
    assert math.isnan(tracker.state[2])
    tracker.update(0, tracker.sources[0].write(Odometry(), [0, 0, 5.0]))
    assert tracker.state[2] == pytest.approx(5.0)


def test_the_origin_turns_the_plane_and_jumps_are_told():
    tracker = StateTracker(parse_task(ROVER + ODOMETRY + "  origin: [x, y, yaw]", "rover"))
    write = tracker.sources[0].write
    assert tracker.update(0, write(Odometry(), [5, 7, math.pi / 2]))
    tracker.take_origin()
    assert tracker.state == pytest.approx([1, 0, 0])
    assert not tracker.update(0, write(Odometry(child_frame_id="new"), [5, 9, 2]))
    assert tracker.state == pytest.approx([3, 0, 2 - math.pi / 2])  # 2 m straight ahead


def test_ned_arrays_and_microseconds_one_by_one_and_in_a_batch():
    store = get_typestore(Stores.EMPTY)
    text = "uint64 timestamp\nfloat32[3] position\nfloat32[4] q\nfloat32[3] velocity"
    store.register(get_types_from_msg(text, "autopilot/msg/State"))
    nose_east = np.array([1, 0, 0, 1], np.float32) / np.float32(math.sqrt(2))
    message = store.types["autopilot/msg/State"](
        7, np.array([1, 2, -3], np.float32), nose_east, np.array([4, 0, 0], np.float32)
    )
    fields = {axis: f"enu(position).{axis}" for axis in "xyz"}
    binding = source(fields | {"yaw": "enu(q).yaw", "east": "enu(world(velocity)).x"})
    assert binding.read(message) == pytest.approx([2, 1, 3, 0, 4], abs=1e-6)
    assert binding.stamp(message) == 7000

    names = ("timestamp", "position", "q", "velocity")
    batch = SimpleNamespace(**{name: np.stack([getattr(message, name)] * 2, -1) for name in names})
    columns = binding.read_batch(message, batch).values()
    assert np.column_stack([*columns]).tolist() == [binding.read(message)] * 2
    assert binding.stamp_batch(message, batch).tolist() == [7000, 7000]


@pytest.mark.parametrize("path", ["linear.x", "twist.linear.x"])
def test_one_path_serves_twist_and_twist_stamped(path):
    binding = command({path: "2*u + 1"})
    plain, stamped = binding.write(Twist(), [3]), binding.write(TwistStamped(), [3], 10**9 + 5)
    assert plain.linear.x == stamped.twist.linear.x == 7
    assert binding.read(plain) == binding.read(stamped) == [3]
    assert (binding.stamp(plain), binding.stamp(stamped)) == (None, 10**9 + 5)


def test_constants_and_a_safe_command_that_leaves_no_trace():
    binding = command(
        {"twist.linear.x": "u", "twist.linear.y": ".nan"},
        constants={"header.frame_id": "map"},
        safe={"twist.linear.x": "nan", "twist.angular.z": "2"},
    )
    message = TwistStamped()
    for safe in (False, True, False):
        twist = binding.write(message, [0.5], safe=safe).twist
        expected = [math.nan, math.nan, 2] if safe else [0.5, math.nan, 0]
        np.testing.assert_equal([twist.linear.x, twist.linear.y, twist.angular.z], expected)
        assert message.header.frame_id == "map"


def test_lists_grow_and_integers_round():
    assert list(command({"data[2]": "100*u"}).write(Int16MultiArray(), [0.126]).data) == [0, 0, 13]
    assert command({"poses[1].position.z": "u"}).write(PoseArray(), [2]).poses[1].position.z == 2
    binding = command({"points[0].velocities[0]": "u"}, constants={"joint_names[0]": "lift"})
    message = binding.write(JointTrajectory(), [2])
    assert (message.joint_names, list(message.points[0].velocities)) == (["lift"], [2])


def test_joints_are_found_by_name_in_every_message():
    binding = source({"angle": "position[elbow]", "rate": "velocity[elbow]"})
    for names, expected in ((["hand", "elbow"], [2, 4]), (["elbow", "hand"], [1, 3])):
        message = JointState(name=names, position=[1.0, 2.0], velocity=[3.0, 4.0])
        assert binding.read(message) == expected
    with pytest.raises(DataError, match="'elbow' is not one of gripper"):
        binding.read(JointState(name=["gripper"], position=[0.0]))
    with pytest.raises(DataError, match="velocity has 0 entries"):
        binding.read(JointState(name=["elbow"], position=[0.0]))


def test_a_task_with_no_robot_block_speaks_joint_states():
    task = parse_task(ROVER, "rover")
    ((states,), (inputs,)) = state_bindings(task), command_bindings(task)
    message = states.write(message_class(states.type)(), [1, 2, 9])
    assert (message.name, list(message.position)) == (["x", "y", "yaw"], [1, 2, 9])
    assert inputs.read(inputs.write(JointState(), [4])) == [4]


@pytest.mark.parametrize(
    ("binding", "kind", "message"),
    [
        (source({"p": "pose.pose.postion.x"}), Odometry, "topic 'in'.*did you mean 'position'"),
        (source({"p": "pose.pose.position"}), Odometry, "not a number.*x, y, z"),
        (source({"p": "pose.pose.position.yaw"}), Odometry, "'yaw' is not one of x, y, z"),
        (source({"p": "pose.covariance[36]"}), Odometry, "36 entries"),
        (source({"p": "axes"}), Joy, "choose an entry"),
        (source({"p": "header.frame_id"}), Joy, "not a number"),
        (source({"p": "world(linear).x"}), Twist, "need `orientation`"),
        (source({"p": "linear.x"}, jump_counter="resets"), Twist, "'resets' is not one of"),
        (command({"linear.x": "u"}, constants={"linear.y": "fast"}), Twist, "cannot be 'fast'"),
        (command({"linear.x": "u"}, safe={"linear.q": "0"}), Twist, "'q' is not one of"),
    ],
)
def test_a_field_that_does_not_fit_is_named(binding, kind, message):
    with pytest.raises(DataError, match=message):
        binding.check(kind)


def test_a_missing_type_is_named():
    with pytest.raises(TaskError, match="source the workspace that holds rover_msgs"):
        message_class("rover_msgs/msg/Drive")
