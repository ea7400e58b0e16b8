"""The message classes of a task's topics, where no robot is there to ask."""

from typing import Any

from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.messages import message_class
from task_explore.errors import DataError, TaskExploreError
from task_explore.task.robot import StateSource
from task_explore.task.task import Task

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


def simulated_type(binding: Binding) -> Any:
    """The class of the messages on a simulated topic."""
    if binding.type:
        binding.check(message_class(binding.type))
        return message_class(binding.type)
    for kind in map(message_class, _STATES if isinstance(binding.spec, StateSource) else _COMMANDS):
        try:
            binding.check(kind)
        except DataError:
            continue
        return kind
    raise DataError(f"no usual message type has the fields of '{binding.topic}': give its `type`")


def check_types(task: Task, simulated: bool) -> None:
    """Refuse a type that is not installed, or a field that it lacks."""
    try:
        for binding in (*state_bindings(task), *command_bindings(task)):
            if simulated or binding.type:
                simulated_type(binding)
    except TaskExploreError as error:
        raise task.error("robot", error) from None
