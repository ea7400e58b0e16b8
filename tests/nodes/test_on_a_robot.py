"""The graph against the stand-in robot, as real processes on the wall clock.

A busy machine delays everything, so these tests count commands; benchmarks/graph.py times them.
"""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import WrenchStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from visualization_msgs.msg import MarkerArray

import task_explore as te
from task_explore.logs.recorded import read_episodes
from task_explore.nodes.base import LISTEN, PLAIN_EXECUTOR, latched
from task_explore.runtime.vectors import get_stamp

TASK = Path(__file__).with_name("stand_in.yaml")


def launch(lab, *options, terminal=None):
    lab.stand_in()
    lab.terminal = terminal
    lab.watch()
    commands = lab.listen(WrenchStamped, "/puck/push")
    return lab.command("launch", TASK, "--robot", "--grace", 2, *options), commands


def is_safe(command):
    return (command.wrench.force.x, command.wrench.force.y) == (0, 0.001)


def after(commands, nanoseconds):
    return [command for command in commands if get_stamp(command) > nanoseconds]


def test_a_robot_that_shares_no_code_is_learned_and_then_follows_a_goal(lab):
    lab.fresh = True  # an import in the control loop would show only in a new interpreter
    graph, commands = launch(lab, "--episodes", 3, "--out", "run")
    poses = lab.listen(Odometry, "/puck/pose", LISTEN)
    markers = lab.listen(MarkerArray, "/task_explore/markers")
    diagnostics = lab.listen(DiagnosticArray, "/diagnostics")
    faults = lab.node.create_publisher(String, "/puck/fault", 1)
    verdicts = lab.listen(String, "/task_explore/model/verdict", latched())
    goal = lab.node.create_publisher(JointState, "/task_explore/goal", 10)
    lab.until(lambda: "silent until started" in str(lab.status.get("supervisor")))
    lab.idle(0.3)
    assert commands == []

    lab.begin()
    lab.until(lambda: lab.phase() == "serve")
    origin = np.array(json.loads(lab.status["supervisor"]["origin"])[:2])
    assert origin == pytest.approx([3, 1], abs=0.5)
    goal.publish(JointState(name=["gx"], position=[50.0]))
    lab.until(lambda: "goal refused: it would take x outside its limits" in graph.output)
    goal.publish(JointState(name=["gx"], position=[0.8]))
    lab.idle(0.01)  # the second part comes while the first is being checked
    goal.publish(JointState(name=["gy"], position=[-0.5]))

    def distance():
        position = poses[-1].pose.pose.position
        return np.hypot(*([position.x, position.y] - origin - [0.8, -0.5]))

    lab.until(lambda: distance() < 0.05)
    assert lab.status["estimator"]["trial"] == "passed"
    arrived = len(commands)  # a wind against a braking robot would look like a dead motor
    lab.until(lambda: len(commands) > arrived + 25)
    faults.publish(String(data="wind"))
    lab.until(lambda: "'vx' is pushed by" in lab.status["controller"]["alarm"])
    lab.until(lambda: distance() < 0.03)
    graph.interrupt()
    assert graph.finish() == 130
    lab.until(lambda: is_safe(commands[-1]))

    model = te.load_model(lab.folder / "run")
    gains = model.matrix[:, 2:]  # dt / mass, less a little drag
    assert gains == pytest.approx(0.122 * np.eye(2), abs=0.025)
    summary = json.loads((lab.folder / "run/summary.json").read_text())
    assert (summary["episodes"], summary["backend"]) == (3, "robot")
    assert summary["trial_time"] > 0 and verdicts[-1].data == summary["verdict"]
    assert "is pushed by" in (lab.folder / "run/report.html").read_text()
    drawn = {m.ns: m for array in markers for m in array.markers if m.points}
    assert set(drawn) == {"limits", "plan", "path"}
    assert drawn["limits"].header.frame_id == "table"
    assert max(point.x for point in drawn["limits"].points) == pytest.approx(origin[0] + 2)
    names = {status.name for status in diagnostics[-1].status}
    assert names == {"supervisor", "explorer", "estimator", "controller", "recorder"}


def test_bad_states_get_the_safe_command_and_the_run_can_start_again(lab):
    lab.environment |= {PLAIN_EXECUTOR: "1", "ROS_PYTHON_CHECK_FIELDS": "1"}  # as on Humble
    graph, commands = launch(lab, "--episodes", 1000, "--grace", 1)
    poses = lab.listen(Odometry, "/puck/pose", LISTEN)
    faults = lab.node.create_publisher(String, "/puck/fault", 1)
    for fault, words in (("silent", "is stale"), ("nan", "is NaN"), ("jump", "jumped by +60")):
        lab.begin()
        lab.until(lambda: lab.phase() == "explore" and commands and not is_safe(commands[-1]))
        faults.publish(String(data=fault))
        lab.until(lambda: lab.phase() == "stopped")
        assert words in lab.status["supervisor"]["message"]
        lab.idle(0.4)
        good = [pose for pose in poses if np.isfinite(pose.twist.twist.linear.y)]
        last_good = max(stamp for stamp in map(get_stamp, good) if stamp < time.time_ns())
        lab.until(lambda last_good=last_good: len(after(commands, last_good)) >= 6)
        assert all(map(is_safe, after(commands, last_good)[3:]))
        faults.publish(String(data="none"))
        lab.idle(0.2)

    lab.begin()
    assert lab.call("pause").message == "paused"
    lab.until(lambda: not is_safe(commands[-1]))
    assert lab.call("stop").message == "stopped"
    stopped = time.time_ns()
    lab.until(lambda: len(after(commands, stopped)) >= 3)
    assert all(map(is_safe, after(commands, stopped)))
    assert "Traceback" not in graph.output


@pytest.mark.parametrize("name", ["explorer", "estimator", "controller", "recorder", "supervisor"])
def test_a_killed_node_leaves_the_robot_safe_and_loses_no_episode(lab, name):
    graph, commands = launch(lab, "--episodes", 1000, "--out", "run")
    transitions = lab.listen(JointState, "/task_explore/transition")
    lab.begin()
    victim = graph.nodes()[name]
    lab.until(
        lambda: int(lab.status.get("estimator", {}).get("episodes", 0)) and lab.phase() == "explore"
    )
    victim.kill()
    lab.until(lambda: not victim.is_running() or victim.status() == "zombie")
    killed = time.time_ns()
    if name == "supervisor":
        assert graph.finish() == 1
        lab.idle(0.1)
        assert after(commands, killed) == []
    else:
        lab.until(lambda: len(after(commands, killed)) >= 6)
        assert all(map(is_safe, after(commands, killed)[2:]))
        assert lab.call("start").message.startswith(f"the {name} has died")
        os.kill(graph.pid, signal.SIGTERM)
        assert graph.finish() == 1
    finished = sum(row.position[2] for row in transitions)
    assert len(read_episodes(lab.folder / "run/bag")) >= max(finished, 1)
    assert te.load_model(lab.folder / "run").episodes >= 1


def test_a_dry_run_sends_nothing_to_the_robot_and_leaves_no_result(lab):
    keyboard, terminal = os.openpty()
    graph, commands = launch(lab, "--dry-run", "--out", "run", terminal=terminal)
    pretended = lab.listen(WrenchStamped, "/task_explore/dry_run/puck/push")
    lab.until(lambda: "type start" in str(lab.status.get("supervisor")))
    os.write(keyboard, b"start\n")
    lab.until(lambda: lab.phase() == "explore")
    os.write(keyboard, b"\n\n")
    lab.until(lambda: lab.status["supervisor"]["message"] == "asked to stop")
    lab.idle(0.3)
    assert lab.phase() == "stopped"
    os.write(keyboard, b"Start\n")
    lab.until(lambda: "dry run has played" in lab.status["supervisor"]["message"])
    assert lab.node.count_publishers("/puck/push") == 0
    graph.interrupt()
    assert graph.finish() == 130
    assert any(not is_safe(command) for command in pretended)
    assert commands == []
    assert not (lab.folder / "run").exists()
    os.close(keyboard), os.close(terminal)
