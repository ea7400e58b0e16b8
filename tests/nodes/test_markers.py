"""Markers lie where the robot is, in a frame that stands still."""

from pathlib import Path

import numpy as np
import pytest
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Imu

from task_explore.bindings.codecs import Binding, state_bindings
from task_explore.nodes.markers import Placement
from task_explore.task.robot import StateSource
from task_explore.task.task import load_task

ROBOTS = Path(__file__).parents[2] / "examples/robots"


@pytest.mark.parametrize(
    ("name", "header", "origin", "state", "frame", "point"),
    [
        ("px4", "", [10, 20, 3], [1, 0.5, 0.2], "odom", [11, 20.5, 3.2]),
        ("px4", "odom_ned", [10, 20, 3], [1, 0.5, 0.2], "odom_ned", [20.5, 11, -3.2]),
        ("mavros", "map", [10, 20, 3], [1, 0.5, 0.2], "map", [11, 20.5, 3.2]),
        ("crazyswarm2", "cf231", [0, 0, 1], [0.1, 0.2, 1.1], "world", [0.1, 0.2, 1.1]),
        # Started at the zero of its mirrored odometry, the car has gone 1 m ahead and 0.5 m left.
        ("f1tenth", "odom", [0, 0, 0], [1, 1, 0], "odom", [-1, 0.5, 0]),
    ],
)
def test_a_state_is_drawn_where_it_is(name, header, origin, state, frame, point):
    task = load_task(ROBOTS / f"{name}.yaml")
    placement, rest = Placement(task), [0.0] * (len(task.states) - 3)
    placement.header_frame, placement.origin = header, np.array([*origin, *rest])
    assert placement.frame == frame
    assert placement.points(np.array([[*state, *rest]]))[0] == pytest.approx(point)


def test_only_a_topic_with_positions_gives_the_frame():
    imu, odometry = Imu(), Odometry()
    imu.header.frame_id, odometry.header.frame_id = "imu_link", "map"
    turning = Binding(StateSource(topic="imu", fields={"w": "angular_velocity.z"}), ["w"])
    assert turning.frame(imu) == ""
    assert state_bindings(load_task(ROBOTS / "mavros.yaml"))[0].frame(odometry) == "map"
