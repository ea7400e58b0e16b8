"""Listens to a robot, and says whether a task file fits it. It sends no command."""

import os
import time
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from typing import Any

import rclpy
from rclpy.exceptions import InvalidNamespaceException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, LivelinessPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.validate_namespace import validate_namespace

from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.control import ControlSignal, control_signals, release_request
from task_explore.bindings.findings import (
    Finding,
    Heard,
    control_findings,
    direction_findings,
    state_findings,
    task_findings,
    timing_findings,
    twist_findings,
    whole_samples,
)
from task_explore.bindings.messages import message_class
from task_explore.errors import TaskExploreError, UsageError, shorten
from task_explore.nodes.base import LISTEN
from task_explore.nodes.link import CHECK_NODE, listeners, other_supervisors
from task_explore.nodes.message_types import Endpoint, checked_class
from task_explore.runtime.topics import robot_topic
from task_explore.task.robot import ServiceCall
from task_explore.task.task import Task

_EVERY_NODE_HAS = ("/rosout", "/parameter_events")


def check_robot(
    task: Task,
    seconds: float = 5.0,
    wait: float = 6.0,
    namespace: str = "",
    use_sim_time: bool = False,
) -> list[Finding]:
    """Wait up to `wait` seconds for the task's topics to appear, then listen for `seconds`."""
    namespace = f"/{namespace.strip('/')}"
    try:
        validate_namespace(namespace)
    except InvalidNamespaceException:
        raise UsageError(
            f"the namespace '{shorten(namespace)}' must be letters, digits, _ and /"
        ) from None
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = _Listener(task, context, namespace, use_sim_time)
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(node)
        deadline = time.monotonic() + wait
        while not node.connected() and time.monotonic() < deadline:
            executor.spin_once(timeout_sec=0.05)
        deadline = time.monotonic() + (seconds if node.heard else 0)
        while time.monotonic() < deadline:
            executor.spin_once(timeout_sec=0.05)
        findings = list(dict.fromkeys([*task_findings(task), *node.findings()]))
        node.destroy_node()
        return findings
    finally:
        rclpy.shutdown(context=context)


class _Listener(Node):
    def __init__(self, task: Task, context: Any, namespace: str, use_sim_time: bool) -> None:
        super().__init__(
            CHECK_NODE,
            context=context,
            parameter_overrides=[Parameter("use_sim_time", value=use_sim_time)],
            start_parameter_services=False,
            enable_rosout=False,
        )
        self._task, self._sim_time = task, use_sim_time
        self._named = named = partial(robot_topic, node_namespace=namespace, simulated=False)
        self._sources = {named(binding.topic): binding for binding in state_bindings(task)}
        self._commands = {named(binding.topic): binding for binding in command_bindings(task)}
        signals = {named(signal.topic): signal for signal in control_signals(task)}
        self._needed: dict[str, Endpoint] = {**self._sources, **signals}
        # Whoever drives the robot meanwhile is heard here.
        self._driven = {
            named(getattr(binding.spec, "mux_output", None) or binding.topic): binding
            for binding in self._commands.values()
            if binding.indices
        }
        self._calls = task.robot.on_release if task.robot else []
        self.heard: dict[str, Heard] = {}
        self.create_timer(0.2, self.connected)  # teleoperation may start late

    def connected(self) -> bool:
        """Subscribes to the topics that have appeared. True once waiting cannot help."""
        needed = self._needed
        settled = sum(bool(self._heard(topic).times) for topic in needed)
        for topic, endpoint in (self._driven | needed).items():
            publishers = [] if topic in self.heard else self.get_publishers_info_by_topic(topic)
            if publishers and self._type_problem(topic, endpoint, publishers):
                settled += topic in needed
            elif publishers:
                self.heard[topic] = Heard([], [])
                kind = message_class(endpoint.type or publishers[0].topic_type)
                self.create_subscription(kind, topic, partial(self._store, topic), LISTEN)
        return (
            settled == len(needed)
            and all(listeners(self, topic) for topic in self._commands)
            and all(self._is_served(call) for call in self._calls)
        )

    def findings(self) -> Iterator[Finding]:
        """Topic by topic, and then the state as a whole."""
        if self._sim_time and not self.get_clock().now().nanoseconds:
            yield Finding("problem", "/clock", "no time was heard", "drop --use-sim-time")
            return
        usable: list[Heard] = []
        for topic, endpoint in self._needed.items():
            try:
                yield from self._source_findings(topic, endpoint, usable)
            except TaskExploreError as error:
                yield Finding("problem", topic, str(error), "mend the task's fields")
        if len(usable) == len(self._sources):
            yield from state_findings(self._task, usable)
            driven = {binding: self._heard(topic) for topic, binding in self._driven.items()}
            yield from direction_findings(self._task, usable, driven)
        for topic, binding in self._commands.items():
            yield from self._command_findings(topic, binding)
        yield from map(self._service_finding, self._calls)

    def _heard(self, topic: str) -> Heard:
        return self.heard.get(topic, Heard([], []))

    def _store(self, topic: str, message: Any) -> None:
        if now := self.get_clock().now().nanoseconds:
            self.heard[topic].times.append(now / 1e9)
            self.heard[topic].messages.append(message)

    def _source_findings(
        self, topic: str, binding: Endpoint, usable: list[Heard]
    ) -> Iterator[Finding]:
        publishers = self.get_publishers_info_by_topic(topic)
        if not publishers:
            yield Finding("problem", topic, "nobody publishes it", self._elsewhere(topic, binding))
            return
        if problem := self._type_problem(topic, binding, publishers):
            yield problem
            return
        yield Finding("ok", topic, _described(publishers, "from"))
        if len(publishers) > 1:
            remedy = "their messages would be mixed: give each a topic of its own"
            yield Finding("warning", topic, f"has {len(publishers)} publishers", remedy)
        heard = self._heard(topic)
        if len(heard.times) < (2 if isinstance(binding, Binding) else 1):
            remedy = "switch the sensor on; between machines, check the firewall and the RMW"
            yield Finding("problem", topic, "is advertised, but no messages flow", remedy)
            return
        if isinstance(binding, ControlSignal):
            yield from control_findings(binding, heard, topic)
            return
        whole_samples(binding, heard)  # refuses a field that no message has
        usable.append(heard)
        yield from timing_findings(self._task, binding, heard, topic)
        if type(heard.messages[0]).__name__ == "Odometry":
            yield from twist_findings(self._task, binding, heard, topic)

    def _command_findings(self, topic: str, binding: Binding) -> Iterator[Finding]:
        subscribers = listeners(self, topic)
        if not subscribers:
            yield Finding("problem", topic, "nobody listens to it", self._elsewhere(topic, binding))
            return
        if problem := self._type_problem(topic, binding, subscribers):
            yield problem
            return
        yield Finding("ok", topic, _described(subscribers, "to"))
        for subscriber in subscribers:
            if demands := _unmet_demands(subscriber.qos_profile):
                text = f"{subscriber.node_name} would get no command: it asks for {demands}"
                yield Finding("problem", topic, text, "give that subscription the default QoS")
        if namespaces := other_supervisors(self, topic):
            text = f"a supervisor in {namespaces[0]} has it"
            yield Finding("problem", topic, text, "end that run first")
        elif others := self.get_publishers_info_by_topic(topic):
            text = f"also commanded by {_nodes(others)}"
            remedy = (
                "the model would miss their inputs: keep them silent, or put a mux between. "
                "Never stop a dead man's switch"
            )
            yield Finding("warning", topic, text, remedy)

    def _is_served(self, call: ServiceCall) -> bool:
        kinds = dict(self.get_service_names_and_types()).get(self._named(call.service), ())
        return call.type in kinds

    def _service_finding(self, call: ServiceCall) -> Finding:
        name = self._named(call.service)
        try:
            release_request(call)
        except TaskExploreError as error:
            return Finding("problem", name, str(error))
        if not self._is_served(call):
            return Finding("problem", name, f"nobody serves {call.type}", "mend robot.on_release")
        return Finding("ok", name, f"{call.type}, to be called on release")

    def _type_problem(self, topic: str, binding: Endpoint, ends: list[Any]) -> Finding | None:
        kinds = sorted({end.topic_type for end in ends})
        if binding.type is None and len(kinds) > 1:
            return Finding("problem", topic, f"has the types {', '.join(kinds)}", "give its `type`")
        if binding.type not in (None, *kinds):
            text = f"is {', '.join(kinds)}, not {binding.type}"
            return Finding("problem", topic, text, f"set `type: {kinds[0]}`, or leave `type` out")
        try:
            checked_class(self._task, binding, binding.type or kinds[0])
        except TaskExploreError as error:
            return Finding("problem", topic, str(error))
        return None

    def _elsewhere(self, topic: str, binding: Endpoint) -> str:
        present = {
            name: kinds
            for name, kinds in self.get_topic_names_and_types()
            if name not in (*_EVERY_NODE_HAS, *self._sources, *self._commands)
        }
        if not present and not self.heard:
            domain = os.environ.get("ROS_DOMAIN_ID", "0")
            return (
                f"start the robot, and check ROS_DOMAIN_ID (here {domain}) and the discovery range"
            )
        if within := [name for name in present if name.endswith(topic)]:
            return f"there is {within[0]}: add --namespace {within[0].removesuffix(topic)}"
        likely = [name for name, kinds in present.items() if binding.type in kinds]
        likely = likely or get_close_matches(topic, present, n=5) or sorted(present)
        return f"set `topic`, perhaps to {', '.join(likely[:12])}" if likely else "start its driver"


def _unmet_demands(qos: QoSProfile) -> str:
    # rclpy's own test takes the "infinite" durations of a discovered profile for demands.
    demands = {
        "transient local": qos.durability == DurabilityPolicy.TRANSIENT_LOCAL,
        "a deadline": 0 < qos.deadline.nanoseconds < 10**18,
        "a liveliness lease": 0 < qos.liveliness_lease_duration.nanoseconds < 10**18,
        "manual liveliness": qos.liveliness == LivelinessPolicy.MANUAL_BY_TOPIC,
    }
    return " and ".join(demand for demand, made in demands.items() if made)


def _nodes(ends: list[Any]) -> str:
    return ", ".join(sorted({end.node_name for end in ends}))


def _described(ends: list[Any], direction: str) -> str:
    qos = ends[0].qos_profile
    policies = f"{qos.reliability.name}, {qos.durability.name}".lower().replace("_", " ")
    return f"{ends[0].topic_type} ({policies}) {direction} {_nodes(ends)}"
