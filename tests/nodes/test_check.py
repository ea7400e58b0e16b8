"""`task-explore check` against a robot made of plain rclpy publishers and subscribers."""

import math
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import rclpy
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from typer.testing import CliRunner

from task_explore.cli import build_app
from task_explore.errors import UsageError
from task_explore.nodes.check import check_robot
from task_explore.task.task import load_task

TASK = Path(__file__).parents[2] / "examples/robots/turtlebot_twist.yaml"


@pytest.fixture(autouse=True)
def own_domain(lab, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", lab.environment["ROS_DOMAIN_ID"])


@contextmanager
def circling_robot(command=Twist, qos=10, turn_scale=1.0, ahead=0.0, rival=False):
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("base", namespace="/bot", context=context)
    odometry = node.create_publisher(Odometry, "odom", qos_profile_sensor_data)
    commands, stop = [], threading.Event()
    node.create_subscription(command, "cmd_vel", commands.append, qos)
    if rival:
        node.create_publisher(command, "cmd_vel", 10)

    def publish():
        now = node.get_clock().now().nanoseconds
        message, yaw = Odometry(), 3 * now / 1e9 % math.tau
        message.header.stamp = Time(nanoseconds=now + int(ahead * 1e9)).to_msg()
        pose, twist = message.pose.pose, message.twist.twist
        pose.position.x, pose.position.y = 0.2 * math.sin(yaw), -0.2 * math.cos(yaw)
        pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
        twist.linear.x, twist.angular.z = 0.6, 3 * turn_scale
        odometry.publish(message)

    def spin():
        while not stop.is_set():
            executor.spin_once(timeout_sec=0.05)

    node.create_timer(0.01, publish)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield commands
    finally:
        stop.set()
        thread.join()
        node.destroy_node()
        rclpy.shutdown(context=context)


def check(*options, task=TASK):
    result = CliRunner().invoke(build_app(), ["check", str(task), "--seconds", "1.5", *options])
    return result.exit_code, result.output


def test_a_sound_robot_passes_and_gets_no_command():
    with circling_robot() as commands:
        status, output = check("--namespace", "bot", "--wait", "30")
    assert status == 0, output
    assert "/bot/odom: nav_msgs/msg/Odometry (best effort, volatile) from base" in output
    assert "twist.linear agrees with the position, in the body frame" in output
    assert "known.yaw agrees" in output
    assert not commands


def test_each_trap_is_named_with_its_remedy():
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    with circling_robot(qos=latched, turn_scale=-math.degrees(1), ahead=30, rival=True):
        status, output = check("--namespace", "/bot", "--wait", "30")
    assert status == 1
    for part in ("-pi/180", "ahead of this clock", "would get no command", "also commanded by"):
        assert part in output


def test_wrong_types_fields_and_namespaces(tmp_path):
    misspelt = tmp_path / "task.yaml"
    misspelt.write_text(TASK.read_text().replace("twist.linear.x", "twist.linaer.x"))
    with circling_robot(command=TwistStamped):
        _, mistyped = check("--namespace", "bot", "--wait", "30", task=misspelt)
        _, misplaced = check("--wait", "3")
    assert "set `type: geometry_msgs/msg/TwistStamped`" in mistyped
    assert "did you mean 'linear'" in mistyped
    assert "add --namespace /bot" in misplaced


def test_no_robot_at_all():
    status, output = check("--wait", "0", task="drone")
    assert status == 1
    assert "safe_command is required" in output
    assert "ROS_DOMAIN_ID" in output


def test_a_wrong_namespace_is_refused():
    with pytest.raises(UsageError, match="letters, digits"):
        check_robot(load_task(TASK), namespace="my bot")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("safe_command: {v_cmd: 0,", "safe_command: {v_cmd: 30,", "is 30, outside its limits"),
        ("  v_cmd: [-0.22, 0.22]\n", "", "is required on a robot"),
        ("  safe_command", "    safe: {linear.x: 30}\n  safe_command", "arrive as v_cmd = 30"),
    ],
)
def test_what_could_send_too_much_fails_the_check_and_starts_no_node(lab, old, new, words):
    task = lab.folder / "task.yaml"
    task.write_text(TASK.read_text().replace(old, new))
    launch = lab.command("launch", task, "--robot")
    with circling_robot():
        status, output = check("--namespace", "bot", "--wait", "30", "--seconds", "0.5", task=task)
    assert status == 1 and words in output
    assert launch.finish() == 2 and words in launch.output
    assert not (lab.folder / "runs").exists()
