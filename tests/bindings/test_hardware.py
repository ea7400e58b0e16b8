"""What is refused before commands may reach a robot, and the field that grants control."""

import pytest
from diagnostic_msgs.msg import KeyValue
from geometry_msgs.msg import TwistStamped
from sensor_msgs.msg import Joy
from std_msgs.msg import Bool, Float32, Int8, Int8MultiArray

from task_explore.bindings.codecs import command_bindings
from task_explore.bindings.control import ControlSignal
from task_explore.bindings.findings import task_findings
from task_explore.bindings.hardware import check_hardware
from task_explore.errors import DataError, TaskError
from task_explore.nodes.message_types import check_message
from task_explore.task.robot import ControlTopic
from task_explore.task.task import parse_task


def cart(limits="{force: [-3, 3]}", safe="{force: 0}", command="fields: {x: force}", topic="push"):
    return parse_task(f"""
        dt: 0.1
        horizon: 10
        states: [v]
        inputs: [force]
        features: [v, force]
        cost: v**2 + force**2
        power: 1
        limits: {limits}
        robot:
          command: {{topic: {topic}, {command}}}
          safe_command: {safe}
    """)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"safe": "{force: 30}"}, r"safe_command.force: is 30, outside its limits \[-3, 3\]"),
        ({"safe": "{force: -3.01}"}, "outside its limits"),
        ({"limits": "{v: [-1, 1]}"}, "limits.force: is required"),
        ({"limits": "{force: [-3, .inf]}"}, "limits.force: is required"),
    ],
)
def test_an_unsafe_task_opens_but_reaches_no_robot(changes, words):
    task = cart(**changes)
    for supervised in (True, False):
        with pytest.raises(TaskError, match=words):
            check_hardware(task, supervised)
    assert "problem" in [finding.level for finding in task_findings(task)]


def test_the_known_traps_of_a_stack_are_named():
    with pytest.raises(TaskError, match=r"robot\.control: is required, since PX4"):
        check_hardware(cart(topic="/fmu/in/trajectory_setpoint"))
    for topic, words in ("cf1/cmd_velocity_world", "thrust"), ("m/setpoint_accel/accel", "brake"):
        assert any(words in finding.text for finding in task_findings(cart(topic=topic)))


def test_only_a_supervisor_needs_a_safe_command():
    check_hardware(cart(safe=""), supervised=False)
    with pytest.raises(TaskError, match="safe_command: is required"):
        check_hardware(cart(safe=""))


@pytest.mark.parametrize(
    ("command", "kind", "words"),
    [
        ("fields: {linear.x: force}, safe: {twist.linear.x: 30}", TwistStamped, "force = 30"),
        ("fields: {linear.x: 10*force}, safe: {linear.x: 40}", TwistStamped, "force = 4,"),
        ("fields: {linear.x: force, linear.y: force}, safe: {linear.y: 9}", TwistStamped, "= 9"),
        ("fields: {data: 100*force}", Int8, "lower limit"),
        ("fields: {'data[0]': 100*force}", Int8MultiArray, "lower limit"),
        ("fields: {data: 1e39*force}", Float32, "lower limit"),
    ],
)
def test_no_message_carries_an_input_outside_its_limits(command, kind, words):
    task = cart(command=command)
    with pytest.raises(DataError, match=words):
        check_message(task, *command_bindings(task), kind)


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("fields: {linear.x: 10*force}, safe: {linear.x: -20}", TwistStamped),
        ("fields: {linear.x: force}, safe: {linear.x: nan, linear.y: 50}", TwistStamped),
        ("fields: {data: 1.5*force}", Int8),
        ("fields: {data: 0.1*force}", Float32),
    ],
)
def test_sound_messages_pass(command, kind):
    task = cart(command=command)
    assert check_message(task, *command_bindings(task), kind) is None


def signal(**equals):
    return ControlSignal(ControlTopic(topic="mode", equals=equals, timeout=1))


@pytest.mark.parametrize(
    ("equals", "yes", "no"),
    [
        ({"data": "true"}, Bool(data=True), Bool()),
        ({"value": "OFFBOARD"}, KeyValue(value="OFFBOARD"), KeyValue(value="AUTO.LAND")),
        ({"buttons[1]": "1", "buttons[0]": "0"}, Joy(buttons=[0, 1]), Joy(buttons=[1, 1])),
        ({"buttons[1]": "0"}, Joy(buttons=[0, 0]), Joy()),
    ],
)
def test_control_needs_a_fresh_yes(equals, yes, no):
    control = signal(**equals)
    control.check(type(yes))
    assert "silent" in control.objection(0.0)
    control.hear(yes, 5.0)
    assert control.objection(5.9) == ""
    assert "silent" in control.objection(6.1)
    control.hear(no, 7.0)
    assert "mode" in control.objection(7.0)


@pytest.mark.parametrize(("equals", "words"), [({"dta": "1"}, "'data'"), ({"data": "on"}, "bool")])
def test_a_control_field_that_can_never_say_yes_is_refused(equals, words):
    with pytest.raises(DataError, match=words):
        signal(**equals).check(Bool)
