"""The supervisor's end of the robot's own topics: states in, commands out."""

from collections.abc import Callable
from functools import partial
from typing import Any

from task_explore.bindings.codecs import Binding, command_bindings
from task_explore.bindings.control import ControlSignal
from task_explore.bindings.hardware import check_message, safe_input
from task_explore.bindings.messages import message_class
from task_explore.errors import TaskExploreError
from task_explore.nodes.base import LISTEN, SEND, GraphNode, latched
from task_explore.records import Array
from task_explore.task.task import Task

LOCKSTEP_DEPTH = 10


def discover_type(node: GraphNode, topic: str, command: bool = False) -> str | None:
    """The type that the robot publishes on a state topic, or listens for on a command topic."""
    ends = listeners(node, topic) if command else node.get_publishers_info_by_topic(topic)
    kinds = {end.topic_type for end in ends}
    return kinds.pop() if len(kinds) == 1 else None


def listeners(node: GraphNode, topic: str) -> list[Any]:
    """The subscriptions to a topic that could be the robot's."""
    return [
        end
        for end in node.get_subscriptions_info_by_topic(topic)
        if (end.node_namespace, end.node_name) != (node.get_namespace(), "recorder")
        and not end.node_name.startswith("_ros2cli")
    ]


class RobotLink:
    """Call `connect` until `objection` is empty: types that the task leaves out are discovered."""

    def __init__(
        self,
        node: GraphNode,
        task: Task,
        sources: list[Binding],
        on_state: Callable[[int, Any], None],
    ) -> None:
        self._node, self._on_state = node, on_state
        self._sources, self._commands = sources, command_bindings(task)
        self._task = task
        # No pilot shares a simulation, and a dry run sends nothing that could win control.
        shared = task.robot and node.options.robot and not node.options.dry_run
        spec = task.robot.control if task.robot and shared else None
        self._control = ControlSignal(spec) if spec else None
        ends = (*sources, *self._commands, *([self._control] if self._control else []))
        self._waiting: dict[Binding | ControlSignal, str] = dict.fromkeys(ends, "")
        self._outlets: list[tuple[Binding, Any, Any]] = []

    def connect(self) -> None:
        """Make the publishers and subscriptions whose types are known by now."""
        node = self._node
        lockstep = latched(LOCKSTEP_DEPTH) if node.options.lockstep else None
        for binding in list(self._waiting):
            topic, command = node.robot_topic(binding.topic), binding in self._commands
            name = binding.type or discover_type(node, topic, command)
            if name is None:
                self._waiting[binding] = f"{topic} is missing, or has several types"
                continue
            try:
                kind = message_class(name)
                binding.check(kind)
                if isinstance(binding, Binding) and command and node.options.robot:
                    check_message(self._task, binding, kind)
            except TaskExploreError as error:
                if not node.options.robot:
                    raise
                self._waiting[binding] = str(error)
                continue
            del self._waiting[binding]
            if isinstance(binding, ControlSignal):
                node.create_subscription(kind, topic, self._on_control, LISTEN)
            elif command:
                if node.options.dry_run:
                    topic = f"dry_run/{binding.topic.lstrip('/')}"
                publisher = node.create_publisher(kind, topic, lockstep or SEND)
                self._outlets.append((binding, publisher, kind()))
            else:
                hear = partial(self._on_state, self._sources.index(binding))
                node.create_subscription(kind, topic, hear, lockstep or LISTEN)

    def objection(self) -> str:
        """Why commands would not reach the robot, if they would not."""
        if self._waiting:
            return next(iter(self._waiting.values())) or "the robot's topics are not known yet"
        for _, publisher, message in () if self._node.options.dry_run else self._outlets:
            kinds = {end.topic_type for end in listeners(self._node, publisher.topic_name)}
            if not any(kind.endswith(f"/{type(message).__name__}") for kind in kinds):
                return f"nothing listens for {type(message).__name__} on {publisher.topic_name}"
        return ""

    def rivals(self) -> list[str]:
        """The command topics that another node publishes on too."""
        topics = (publisher.topic_name for _, publisher, _ in self._outlets)
        return [topic for topic in topics if self._node.count_publishers(topic) > 1]

    def without_control(self) -> str:
        """Why the stack does not take our commands now; empty if it does, or never says."""
        return self._control.objection(self._now()) if self._control else ""

    def send(self, u: Array, stamp: int, safe: bool) -> None:
        """Publish on every command topic and heartbeat.

        Without control, only what the stack needs in order to grant it, and as the safe command.
        """
        asking = bool(self.without_control())
        if asking:
            u, safe = safe_input(self._task), True
        for binding, publisher, message in self._outlets:
            if not asking or binding.without_control:
                publisher.publish(binding.write(message, u, stamp, safe))

    def _on_control(self, message: Any) -> None:
        assert self._control
        self._control.hear(message, self._now())

    def _now(self) -> float:
        return float(self._node.get_clock().now().nanoseconds / 1e9)
