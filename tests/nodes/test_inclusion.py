"""What a launch file takes from its parent, where no `ros2 launch` is needed to tell."""

import pytest
import rclpy

from task_explore.errors import UsageError
from task_explore.nodes.inclusion import file_parameters, joined_namespace, remap_arguments
from task_explore.runtime.options import Options

NAMES = ("task", "dry_run", "episodes")


@pytest.mark.parametrize(
    ("pushed", "given", "joined"),
    [
        ("", "", ""),
        ("/r1", "", "/r1"),
        ("/", "r1", "/r1"),
        ("/fleet", "r1", "/fleet/r1"),
        ("/fleet/r1", "r1", "/fleet/r1"),
        ("/r1/arm", "/r1", "/r1/arm"),
        ("/rr1", "r1", "/rr1/r1"),
        ("/fleet", "/r1", "/r1"),
    ],
)
def test_namespaces_join(pushed, given, joined):
    assert joined_namespace(pushed, given) == joined


@pytest.mark.parametrize(
    ("robot", "rule", "name", "resolved"),
    [
        (True, ("cmd_vel", "mux/in"), "/r1/cmd_vel", "/r1/mux/in"),
        (True, ("/cmd_vel", "mux/in"), "/cmd_vel", "/r1/mux/in"),
        (True, ("probe:rostopic://cmd_vel", "/in"), "/r1/cmd_vel", "/in"),
        (True, ("task_explore/goal", "target"), "goal", "/r1/target"),
        (True, ("input", "/mux/in"), "input", "/r1/task_explore/input"),
        (False, ("cmd_vel", "/cmd_vel"), "/sim/cmd_vel", "/sim/cmd_vel"),
    ],
)
def test_rules_act_as_in_the_robots_namespace(lab, robot, rule, name, resolved):
    options = Options(robot=robot, namespace="/r1" if robot else "/sim")
    node = rclpy.create_node(
        "probe",
        context=lab.node.context,
        namespace=f"{options.namespace}/task_explore",
        cli_args=["--ros-args", *remap_arguments([rule], options)],
    )
    assert node.resolve_topic_name(name) == resolved
    node.destroy_node()


def test_a_rule_that_would_move_the_nodes_is_refused():
    with pytest.raises(UsageError, match="use `namespace`"):
        remap_arguments([("__ns", "/r2")], Options(robot=True))


def parameters(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    return file_parameters(str(tmp_path / "params.yaml"), "/r1", NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "task_explore: {ros__parameters: {episodes: 3}}",
        "/**: {ros__parameters: {episodes: 3, wheel_radius: 0.1}}",
        "/**/supervisor: {ros__parameters: {episodes: 3}}",
        "r1: {task_explore: {'*': {ros__parameters: {episodes: 3}}}}",
        "/r1/task_explore/estimator: {ros__parameters: {episodes: 3}}\n"
        "/r2/task_explore/estimator: {ros__parameters: {episodes: 9}}\n"
        "amcl: {ros__parameters: {task: other}}",
    ],
)
def test_a_parameters_file_gives_what_is_meant_for_our_nodes(tmp_path, text):
    assert parameters(tmp_path, text) == {"episodes": "3"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("/**: {ros__parameters: {dryrun: true}}", "did you mean 'dry_run'"),
        ("task_explore: {ros__parameters: {episods: 3}}", "did you mean 'episodes'"),
        ("task_explore: {dry_run: true}", "ros__parameters"),
        ("task_explore: {ros__parameters: {task: [a, b]}}", "one value"),
        ("task_explore: {", "cannot read"),
    ],
)
def test_a_wrong_parameters_file_is_refused(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        parameters(tmp_path, text)
