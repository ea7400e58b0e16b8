"""What is refused before any node starts, and how options reach the nodes."""

from pathlib import Path

import pytest
import rclpy

from task_explore.errors import TaskExploreError
from task_explore.nodes.graph import environment, members
from task_explore.nodes.run_setup import prepared
from task_explore.runtime.options import Options, parse_options
from task_explore.runtime.topics import robot_topic

TASK = Path(__file__).with_name("stand_in.yaml")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "give a task file"),
        ({"task": "dorne"}, "did you mean 'drone'"),
        ({"task": "drone", "robot": "true"}, "safe_command: is required"),
        ({"task": "drone", "dry_run": "yes"}, "`dry_run` is for a robot"),
        ({"task": str(TASK), "robot": "true", "world": "w.yaml"}, "`world` is for simulation"),
        ({"task": str(TASK)}, "give --world"),
        ({"task": "drone", "backend": "robot"}, "no backend"),
        ({"task": "drone", "explorer": "randmo"}, "did you mean 'random'"),
        ({"task": "drone", "episodes": "many"}, "must be a whole number"),
        ({"task": "drone", "episodes": "0"}, "1 or more"),
        ({"task": "drone", "seed": "-1"}, "from 0"),
        ({"task": "drone", "grace": "nan"}, "from 0"),
        ({"task": "drone", "resume": "maybe"}, "true or false"),
        ({"task": "drone", "resume": "true"}, "needs --out"),
        ({"task": "drone", "namespace": "my robot"}, "letters, digits"),
        ({"task": "drone", "model": "missing.json"}, "no such file"),
        ({"task": "drone", "model": "m.json", "episodes": "3"}, "is for learning"),
    ],
)
def test_wrong_options_get_one_message_and_leave_nothing(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TaskExploreError, match=words), prepared(parse_options(arguments)):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_field_that_the_message_lacks_is_found_before_the_start(tmp_path):
    text = TASK.read_text().replace("topic: /puck/push", "topic: push\n    type: std_msgs/Float64")
    (tmp_path / "task.yaml").write_text(text)
    options = Options(task=str(tmp_path / "task.yaml"), robot=True)
    with pytest.raises(TaskExploreError, match=r"task\.yaml: robot: .*wrench"), prepared(options):
        pass


def test_a_result_and_a_robot_are_taken_by_one_run_only(tmp_path):
    options = Options(task=str(TASK), robot=True, namespace="taken", out=str(tmp_path / "a"))
    with prepared(options), pytest.raises(TaskExploreError, match="another run"), prepared(options):
        pass
    (tmp_path / "a/bag").mkdir(parents=True)
    with pytest.raises(TaskExploreError, match="never overwritten"), prepared(options):
        pass


@pytest.mark.parametrize("text", ["123", "true", "a: [b", "é \"x\" 'y' #z", "a:=b\\n", "- ~"])
def test_parameters_arrive_as_they_were_given(text, lab):
    options = Options(task=text, target_excess=1e-7, grace=2.0, seed=2**62, namespace="/sim")
    arguments = ["--ros-args", *members(options)[0].arguments]
    node = rclpy.create_node(
        "probe",
        context=lab.node.context,
        cli_args=arguments,
        automatically_declare_parameters_from_overrides=True,
    )
    for name in ("task", "target_excess", "grace", "seed"):
        assert repr(node.get_parameter(name).value) == repr(getattr(options, name))
    node.destroy_node()


def test_a_simulation_is_confined_to_its_namespace_and_this_machine():
    assert robot_topic("/cmd_vel", "/sim_2/task_explore", simulated=True) == "/sim_2/cmd_vel"
    assert robot_topic("/cmd_vel", "/r1/task_explore", simulated=False) == "/cmd_vel"
    assert robot_topic("cmd_vel", "/r1/task_explore", simulated=False) == "/r1/cmd_vel"
    assert environment(Options())["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
    assert "ROS_AUTOMATIC_DISCOVERY_RANGE" not in environment(Options(robot=True))
