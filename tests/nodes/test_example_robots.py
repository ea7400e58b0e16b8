"""Each file of examples/robots against a stand-in for its stack, over DDS, takeover included.

A supervisor with no other node stays in `reset`, where the file's fallback closes the loop.
"""

import sys

import numpy as np
import pytest

from task_explore.nodes.check import check_robot
from task_explore.task.task import parse_task
from tests.nodes.stacks.bench import EXAMPLES, Bench, build_interfaces

AUTOPILOTS = ("px4", "mavros")
BASES = ("turtlebot_twist", "turtlebot_twist_stamped", "ros2_control")


@pytest.fixture(scope="module")
def interfaces(tmp_path_factory):
    return build_interfaces(tmp_path_factory.mktemp("interfaces"))


@pytest.fixture
def robot(name, lab, interfaces, monkeypatch):
    monkeypatch.syspath_prepend(interfaces)
    monkeypatch.setenv("ROS_DOMAIN_ID", lab.environment["ROS_DOMAIN_ID"])
    return Bench(lab, name, interfaces)


def checked(robot, edit=lambda text: text, seconds=1.2):
    """The problems that `check` finds, and all that it says. It must send nothing."""
    findings = check_robot(parse_task(edit(robot.task.read_text())), seconds, wait=30)
    robot.wait(0.05)
    assert robot["commands"] == 0
    # A busy machine slows the stand-in itself.
    problems = [
        each.text for each in findings if each.level == "problem" and " Hz" not in each.text
    ]
    return problems, "\n".join(each.text for each in findings)


def supervise(robot):
    options = {"task": robot.task, "robot": "true", "nodes": "' '", "grace": 30.0}
    arguments = [word for item in options.items() for word in ("-p", "{}:={}".format(*item))]
    command = (sys.executable, "-m", "task_explore.nodes.supervisor", "--ros-args")
    process = robot.lab.start(*command, "-r", "__ns:=/task_explore", *arguments)
    robot.lab.until(robot.lab.phase)
    return process


def drive_until(robot, condition):
    robot.lab.begin()
    robot.lab.until(lambda: robot.lab.phase() == "reset")
    robot.lab.until(lambda: condition() or robot.lab.phase() != "reset")
    assert condition(), robot.lab.status["supervisor"]["message"]


def assert_steady(robot, count):
    robot.wait(0.2)
    before = robot[count]
    robot.wait(0.3)
    assert robot[count] == before


def test_every_file_has_a_stand_in():
    names = {*AUTOPILOTS, *BASES, "crazyswarm2", "f1tenth"}
    assert names == {path.stem for path in EXAMPLES.glob("*.yaml")}


@pytest.mark.parametrize("name", AUTOPILOTS)
def test_a_multicopter_yields_to_its_pilot_and_brakes(robot, lab):
    robot.pilot("drive")
    problems, said = checked(robot)
    assert problems == []
    assert "known.px agrees" in said
    assert "does not grant control now" in said
    robot.pilot("grant")
    supervise(robot)
    assert not robot["offboard"]
    assert not lab.call("start").success
    lab.until(lambda: lab.call("pause").success)
    drive_until(robot, lambda: True)
    home = robot["position"]
    assert robot["fights"] == 0

    robot.pilot("drive")
    lab.until(lambda: lab.phase() == "stopped")
    assert_steady(robot, "fights")
    lab.until(lambda: robot.distance(home) > 0.6)
    robot.pilot("grant")
    lab.until(lambda: robot["offboard"] and robot.speed < 0.05)
    assert lab.phase() == "stopped"

    away = robot["position"] - home
    drive_until(robot, lambda: robot.speed > 0.2)
    assert -away @ robot["velocity"] > 0.9 * np.linalg.norm(away) * robot.speed
    lab.call("stop")
    lab.until(lambda: robot.speed < 0.06)
    assert robot["offboard"]
    assert lab.call("release").success
    assert_steady(robot, "commands")


@pytest.mark.parametrize("name", ["crazyswarm2"])
@pytest.mark.parametrize("ending", ["release", "interrupt"])
def test_a_default_crazyflie_keeps_its_thrust_and_lands(robot, lab, ending):
    if ending == "release":
        problems, said = checked(robot, seconds=0.5)
        assert problems == []
        assert "crazyflie_interfaces/srv/Land, to be called on release" in said
    supervisor = supervise(robot)
    drive_until(robot, lambda: robot.distance([0, 0, 1]) < 0.03)
    if ending == "release":
        lab.call("release")
    else:
        supervisor.interrupt()
    lab.until(lambda: robot["position"][2] < 0.7)
    if ending == "release":
        assert not lab.call("pause").success  # the safe command would lift it again
        commands = robot["commands"]
        supervisor.interrupt()
    assert supervisor.finish() == 0
    robot.wait(0.1)
    assert ending == "interrupt" or robot["commands"] == commands
    assert not robot["fell"]


@pytest.mark.parametrize("name", ["f1tenth"])
def test_an_f1tenth_car_goes_forwards_only_while_the_switch_is_held(robot, lab):
    robot.pilot("drive")
    problems, said = checked(robot)
    assert problems == []
    assert "v follows the commands" in said
    assert "omega follows the commands" in said
    problems, _ = checked(
        robot, lambda text: text.replace(": -pose", ": pose").replace("-tw", "tw")
    )
    assert [text.split(",")[0] for text in problems] == [
        f"{name} runs against the commands" for name in ("v", "omega")
    ]
    robot.pilot("hold")
    supervise(robot)
    assert not lab.call("start").success

    for action in ("hold", "unplug"):
        robot.pilot("grant")
        yaw = robot["yaw"]
        drive_until(robot, lambda: robot.speed > 0.75 and robot["yaw"] > yaw + 0.15)  # noqa: B023
        assert robot["velocity"][:2] @ [np.cos(robot["yaw"]), np.sin(robot["yaw"])] > 0.7
        robot.pilot(action)
        lab.until(lambda: lab.phase() == "stopped" and robot.speed < 0.02)
    assert not robot["timed_out"]
    robot.pilot("hold")
    task = parse_task(robot.task.read_text())
    taken = ("problem", "/drive", "a supervisor in /task_explore has it")
    # `check` waits to discover the robot, and on a busy machine may find the supervisor too late.
    lab.until(lambda: taken in [each[:3] for each in check_robot(task, seconds=0.5, wait=30)])


@pytest.mark.parametrize("name", BASES)
def test_a_base_is_released_to_teleoperation_and_then_finds_home(robot, lab):
    robot.pilot("drive")
    problems, said = checked(robot)
    assert problems == []
    assert "twist.angular agrees" in said
    robot.pilot("hold")
    supervise(robot)
    drive_until(robot, lambda: True)
    home = robot["position"]
    lab.call("release")
    robot.pilot("drive")
    assert_steady(robot, "commands")
    lab.until(lambda: robot.distance(home) > 0.15)
    robot.pilot("hold")
    drive_until(robot, lambda: robot.distance(home) < 0.1)
    lab.call("release")  # on the move: a TurtleBot would keep that speed
    lab.until(lambda: robot.speed < 0.002)
