"""The message classes of a task's topics, checked against its bindings."""

from typing import Any

import numpy as np
from rclpy.serialization import deserialize_message, serialize_message

from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.control import ControlSignal, control_signals, release_request
from task_explore.bindings.hardware import safe_input
from task_explore.bindings.messages import message_class
from task_explore.errors import DataError, TaskExploreError
from task_explore.task.robot import CommandTopic
from task_explore.task.task import Task

Endpoint = Binding | ControlSignal

# Where the task leaves a type to be discovered, a simulation takes the first that has its fields.
_PLAIN = ("sensor_msgs/JointState", "std_msgs/Float64", "std_msgs/Float64MultiArray")
_STATES = (
    *("nav_msgs/Odometry", "sensor_msgs/Imu"),
    *("geometry_msgs/PoseStamped", "geometry_msgs/TwistStamped", *_PLAIN),
)
_COMMANDS = (
    *("geometry_msgs/TwistStamped", "geometry_msgs/AccelStamped"),
    *("geometry_msgs/Vector3Stamped", "geometry_msgs/WrenchStamped", *_PLAIN),
)


def endpoints(task: Task, simulated: bool = False) -> list[Endpoint]:
    """Every topic of the task. No pilot shares a simulation, so that has no control topic."""
    signals = [] if simulated else control_signals(task)
    return [*state_bindings(task), *command_bindings(task), *signals]


def is_command(endpoint: Endpoint) -> bool:
    """Whether the robot listens on it. Otherwise it publishes."""
    return isinstance(endpoint, Binding) and isinstance(endpoint.spec, CommandTopic)


def checked_class(task: Task, endpoint: Endpoint, name: str, hardware: bool = True) -> Any:
    """The class of the type `name`, if it has the fields and keeps hardware inside the limits."""
    kind = message_class(name)
    endpoint.check(kind)
    if hardware and isinstance(endpoint, Binding) and is_command(endpoint):
        check_message(task, endpoint, kind)
    return kind


def check_message(task: Task, binding: Binding, message_type: Any) -> None:
    """Raise DataError if a command topic's messages would carry an input outside its limits.

    The safe command and both limits go through the wire format, which shows a `safe` constant that
    overrides an input, and an integer field that wraps round. NaN means "not controlled".
    """
    low, high = task.input_bounds
    cases = {"lower limit": low, "upper limit": high, "safe command": safe_input(task)}
    for case, u in cases.items() if np.isfinite(high - low).all() else ():
        safe, where = case == "safe command", f"robot.command, topic '{binding.topic}'"
        try:
            data = serialize_message(binding.write(message_type(), u, safe=safe))
        except (AssertionError, OverflowError):
            raise DataError(f"{where}: the {case} does not fit its field: narrow it") from None
        for index, value in binding.read_each(deserialize_message(data, message_type)):
            least, most = (low[index], high[index]) if safe else (u[index], u[index])
            slack = (1e-6 if safe else 0.1) * (high[index] - low[index])  # integers round
            if value < least - slack or value > most + slack:
                raise DataError(
                    f"{where}: the {case} would arrive as {task.inputs[index]} = {value:g}, with "
                    f"limits [{low[index]:g}, {high[index]:g}]: mend `safe`, or the limits"
                )


def simulated_type(binding: Binding) -> Any:
    """The class of the messages on a simulated topic."""
    usual = _COMMANDS if is_command(binding) else _STATES
    for kind in map(message_class, [binding.type] if binding.type else usual):
        try:
            binding.check(kind)
        except DataError:
            if binding.type:
                raise
        else:
            return kind
    raise DataError(f"no usual message type has the fields of '{binding.topic}': give its `type`")


def check_types(task: Task, simulated: bool) -> None:
    """Refuse a type that is not installed, or that does not suit its binding."""
    try:
        for endpoint in endpoints(task, simulated):
            if simulated and isinstance(endpoint, Binding):
                simulated_type(endpoint)
            elif endpoint.type:
                checked_class(task, endpoint, endpoint.type)
        for call in task.robot.on_release if task.robot and not simulated else ():
            release_request(call)
    except TaskExploreError as error:
        raise task.error("robot", error) from None
