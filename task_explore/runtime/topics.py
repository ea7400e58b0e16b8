"""The topics between the nodes, and where a robot's topics sit beside them.

The nodes live in `<namespace>/task_explore`, and the robot's topics in `<namespace>`.
"""

from typing import NamedTuple

from task_explore.errors import UsageError

HOME = "task_explore"
SIMULATIONS = "/sim"  # every simulation's namespace is this, or this and `_name`

_VECTOR = "sensor_msgs/msg/JointState"
_MATRIX = "std_msgs/msg/Float64MultiArray"


class Topic(NamedTuple):
    """A reliable topic that keeps its last `depth` messages for whoever joins late."""

    name: str
    type: str
    depth: int = 1


STATE = Topic("state", _VECTOR, 10)
INPUT = Topic("input", _VECTOR, 10)
# Deep enough for the longest episode, so that a node that is busy loses no row.
TRANSITION = Topic("transition", _VECTOR, 5000)
EFFORT = Topic("effort", _VECTOR, 10)
SERVED = TRANSITION._replace(name="served")  # a simulation's closing episode
TRIAL = TRANSITION._replace(name="trial")  # the flights of a policy's trial
GOAL = Topic("goal", _VECTOR)
RECORDED = Topic("recorded", "std_msgs/msg/UInt32")
MODEL = Topic("model", "std_msgs/msg/String")
MATRIX = Topic("model/matrix", _MATRIX)
HESSIAN = Topic("model/hessian", _MATRIX)
PREDICTED_EXCESS = Topic("model/predicted_excess", "std_msgs/msg/Float64")
VERDICT = Topic("model/verdict", "std_msgs/msg/String")
ADAPTED = Topic("model/adapted", "std_msgs/msg/String")  # each one that takes over in service
STATUS = Topic("status", "diagnostic_msgs/msg/DiagnosticArray", 20)
MARKERS = Topic("markers", "visualization_msgs/msg/MarkerArray")
TELEPORT = Topic("teleport", "std_msgs/msg/UInt32")  # to the start of this episode
UNROUNDED = Topic("unrounded", _VECTOR, 10)  # in lock-step: the state that the messages carry
TELEPORTED = Topic("teleported", "std_msgs/msg/UInt32")

# What a bag holds beside the robot's own topics. The controller's status has each goal: a second
# subscriber there would let `ros2 topic pub --once` finish before the controller is found.
RECORDED_TOPICS = (
    *(STATE, INPUT, TRANSITION, EFFORT, SERVED, TRIAL, STATUS),
    *(MODEL, MATRIX, HESSIAN, PREDICTED_EXCESS, VERDICT, ADAPTED),
)


def robot_topic(topic: str, node_namespace: str, simulated: bool) -> str:
    """The full name of a topic in a task file. A simulation confines absolute names too."""
    root = node_namespace.rstrip("/").removesuffix(f"/{HOME}")
    if not simulated:
        return topic if topic.startswith("/") else f"{root}/{topic}"
    if root != SIMULATIONS and not root.startswith(f"{SIMULATIONS}_"):
        raise UsageError(
            f"a simulated node in the namespace '{node_namespace}' could reach a real robot: "
            f"add `--ros-args -r __ns:={SIMULATIONS}/{HOME}`"
        )
    return f"{root}/{topic.lstrip('/')}"
