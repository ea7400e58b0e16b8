"""The supervisor's end of the robot's own topics: states in, commands out."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node

from task_explore.bindings.codecs import Binding, command_bindings
from task_explore.bindings.control import ControlSignal, control_signals, release_request
from task_explore.bindings.hardware import safe_input
from task_explore.errors import TaskExploreError
from task_explore.nodes.base import LISTEN, SEND, GraphNode, latched
from task_explore.nodes.message_types import Endpoint, checked_class, is_command
from task_explore.records import Array
from task_explore.runtime.topics import HOME
from task_explore.task.task import Task

LOCKSTEP_DEPTH = 10
CHECK_NODE = "task_explore_check"
IN_FLIGHT = 0.1  # s by which a message has reached the robot's driver


def discover_type(node: GraphNode, endpoint: Endpoint) -> str | None:
    """The stated type; or else the one that the robot publishes, or listens for as a command."""
    if endpoint.type:
        return endpoint.type
    topic = node.robot_topic(endpoint.topic)
    find = partial(listeners, node) if is_command(endpoint) else node.get_publishers_info_by_topic
    kinds = {end.topic_type for end in find(topic)}
    return kinds.pop() if len(kinds) == 1 else None


def listeners(node: Node, topic: str) -> list[Any]:
    """The subscriptions to a topic that could be the robot's."""
    return [
        end
        for end in node.get_subscriptions_info_by_topic(topic)
        if not (_is_ours(end, "recorder") or end.node_name.startswith(("_ros2cli", CHECK_NODE)))
    ]


def other_supervisors(node: Node, topic: str) -> list[str]:
    """The namespaces of the other supervisors that publish on a topic."""
    publishers = node.get_publishers_info_by_topic(topic)
    found = [end.node_namespace for end in publishers if _is_ours(end, "supervisor")]
    if node.get_name() == "supervisor" and node.get_namespace() in found:
        found.remove(node.get_namespace())  # once: another machine's may have the same name
    return found


def _is_ours(end: Any, name: str) -> bool:
    return bool(end.node_name == name and end.node_namespace.endswith(f"/{HOME}"))


class RobotLink:
    """Call `connect` until `objection` is empty: types that the task leaves out are discovered."""

    def __init__(
        self,
        node: GraphNode,
        task: Task,
        sources: list[Binding],
        on_state: Callable[[int, Any], None],
    ) -> None:
        self._node, self._task, self._sources, self._on_state = node, task, sources, on_state
        # No pilot shares a simulation, and a dry run neither asks for control nor hands it back.
        live = node.options.robot and not node.options.dry_run
        self._signals = control_signals(task) if live else []
        endpoints: list[Endpoint] = [*sources, *command_bindings(task), *self._signals]
        self._waiting: dict[Endpoint, str] = dict.fromkeys(endpoints, "")
        self._outlets: list[tuple[Binding, Any, Any]] = []
        self._topics: list[str] = []  # of the outlets, before remapping
        self._calls = []
        for call in task.robot.on_release if task.robot and live else ():
            kind, request = release_request(call)
            self._calls.append((node.create_client(kind, node.robot_topic(call.service)), request))
        self._driving, self._safe = False, True  # at the last command

    def connect(self) -> None:
        """Make the publishers and subscriptions whose types are known by now."""
        node = self._node
        lockstep = latched(LOCKSTEP_DEPTH) if node.options.lockstep else None
        for endpoint in list(self._waiting):
            topic, name = node.robot_topic(endpoint.topic), discover_type(node, endpoint)
            if name is None:
                remapped = node.resolve_topic_name(topic)
                self._waiting[endpoint] = f"{remapped} is missing, or has several types"
                continue
            try:
                kind = checked_class(self._task, endpoint, name, hardware=node.options.robot)
            except TaskExploreError as error:
                if not node.options.robot:
                    raise
                self._waiting[endpoint] = str(error)
                continue
            del self._waiting[endpoint]
            if isinstance(endpoint, ControlSignal):
                node.create_subscription(kind, topic, partial(self._on_control, endpoint), LISTEN)
            elif not is_command(endpoint):
                hear = partial(self._on_state, self._sources.index(endpoint))
                node.create_subscription(kind, topic, hear, lockstep or LISTEN)
            else:
                topic = f"dry_run/{endpoint.topic.lstrip('/')}" if node.options.dry_run else topic
                publisher = node.create_publisher(kind, topic, lockstep or SEND)
                self._outlets.append((endpoint, publisher, kind()))
                self._topics.append(topic)

    def objection(self) -> str:
        """Why commands would not reach the robot, or not from us alone, if that is so."""
        if self._waiting:
            return next(iter(self._waiting.values())) or "the robot's topics are not known yet"
        if self._node.options.dry_run:
            return ""
        for topic, (_, publisher, message) in zip(self._topics, self._outlets, strict=True):
            kind, name = type(message).__name__, publisher.topic_name
            if not any(end.topic_type.endswith(f"/{kind}") for end in listeners(self._node, topic)):
                return f"nothing listens for {kind} on {name}"
            for namespace in other_supervisors(self._node, topic):
                return f"another supervisor, in {namespace}, has {name}: end that run first"
        for client, _ in self._calls:
            if not client.service_is_ready():
                return f"nothing serves {client.srv_name}, which robot.on_release needs"
        return ""

    def shared_topics(self) -> list[str]:
        """The command topics that another node publishes on too."""
        topics = (publisher.topic_name for _, publisher, _ in self._outlets)
        return [topic for topic in topics if self._node.count_publishers(topic) > 1]

    def without_control(self) -> str:
        """Why the stack does not take our commands now; empty if it does, or never says."""
        return "".join(signal.objection(self._now()) for signal in self._signals)

    def send(self, u: Array, stamp: int, safe: bool) -> None:
        """Publish on every command topic and heartbeat.

        Without control, only what the stack needs in order to grant it, and as the safe command.
        """
        self._driving = not self.without_control()
        if not self._driving:
            u, safe = safe_input(self._task), True
        self._safe = safe
        for binding, publisher, message in self._outlets:
            if self._driving or binding.without_control:
                publisher.publish(binding.write(message, u, stamp, safe))

    def release(self) -> None:
        """Commands cease. If the robot was ours, leave it safe and make the `on_release` calls.

        A stack may keep its last command for a second, or for ever.
        """
        if self._driving and not self._safe:
            self.send(safe_input(self._task), self._node.get_clock().now().nanoseconds, safe=True)
        if self._driving and self._calls:
            time.sleep(IN_FLIGHT)  # a set point that came after the calls would cancel them
            for client, request in self._calls:
                client.call_async(request)
            time.sleep(IN_FLIGHT)  # this process may be ending
        self._driving = False

    def _on_control(self, signal: ControlSignal, message: Any) -> None:
        signal.hear(message, self._now())

    def _now(self) -> float:
        return float(self._node.get_clock().now().nanoseconds / 1e9)
