"""What every node shares: parameters, topics, its status, and a `main` that ends cleanly."""

import errno
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.exceptions import InvalidParameterTypeException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from task_explore.bindings.messages import message_class
from task_explore.errors import TaskExploreError, UsageError
from task_explore.runtime.options import DESCRIPTIONS, Options
from task_explore.runtime.processes import STOP_SIGNALS, follow_parent, machine, set_priority
from task_explore.runtime.topics import STATUS, Topic, robot_topic

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
PLAIN_EXECUTOR = "TASK_EXPLORE_PLAIN_EXECUTOR"
LONGEST_WAIT = 0.1  # s; a signal is noticed within this

# Listening best-effort and sending reliably, both volatile, matches every robot stack.
LISTEN = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
SEND = QoSProfile(depth=1)


def latched(depth: int = 1) -> QoSProfile:
    """Reliable, and kept for late joiners, so that nothing is lost to discovery."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class GraphNode(Node):
    """A node of the graph. It declares the `parameters` that it uses, and finds them in `options`.

    Its first `report` tells the supervisor that it is ready.
    """

    parameters: ClassVar[tuple[str, ...]] = ()
    changeable: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.exit_status: int | None = None  # set it to end the process
        self.options = replace(Options(), **{key: self._declared(key) for key in self.parameters})
        self._identity = {"pid": os.getpid(), "machine": machine()}
        self._status_out = self.publisher(STATUS._replace(depth=1))

    def _declared(self, name: str) -> Any:
        default = getattr(Options, name)
        if self.has_parameter(name):
            return self.get_parameter(name).value
        fixed = name not in self.changeable
        descriptor = ParameterDescriptor(description=DESCRIPTIONS[name], read_only=fixed)
        try:
            return self.declare_parameter(name, default, descriptor).value
        except InvalidParameterTypeException:
            raise UsageError(f"the parameter {name} must be a {type(default).__name__}") from None

    def publisher(self, topic: Topic) -> Any:
        """A publisher on one of the graph's topics."""
        return self.create_publisher(message_class(topic.type), topic.name, latched(topic.depth))

    def subscribe(
        self, topic: Topic, callback: Callable[[Any], None], qos: Any = None, raw: bool = False
    ) -> Any:
        """Listen to one of the graph's topics. People's own publishers need `qos=LISTEN`."""
        qos = qos or latched(topic.depth)
        return self.create_subscription(
            message_class(topic.type), topic.name, callback, qos, raw=raw
        )

    def robot_topic(self, topic: str) -> str:
        """The full name of a topic in the task file. Needs the parameter `robot`."""
        return robot_topic(topic, self.get_namespace(), simulated=not self.options.robot)

    def report(self, message: str, level: bytes = OK, **values: object) -> Any:
        """Publish this node's status, and return it."""
        pairs = [KeyValue(key=k, value=str(v)) for k, v in (values | self._identity).items()]
        status = DiagnosticStatus(
            level=level, name=self.get_name(), message=message, hardware_id="task_explore"
        )
        status.values = pairs
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._status_out.publish(array)
        return status

    def prioritise(self, priority: int) -> bool:
        """On a running clock, go ahead of ordinary processes. Needs the parameter `priority`."""
        return self.options.priority and not self.options.lockstep and set_priority(priority)

    def poll(self) -> float:
        """Called after every callback. Returns the seconds after which to call it at the latest."""
        return LONGEST_WAIT

    def drain(self) -> None:
        """Handle the messages that the other nodes sent as they ended."""
        end = time.monotonic() + 1.0
        while (began := time.monotonic()) < end:
            self.executor.spin_once(timeout_sec=0.05)
            if time.monotonic() - began >= 0.05:
                return

    def close(self) -> None:
        """Called once when the node ends for whatever reason. It can still publish."""


def status_values(status: Any) -> dict[str, str]:
    """The values of a DiagnosticStatus."""
    return {pair.key: pair.value for pair in status.values}


def _executor() -> Any:
    """The events executor takes a third of the time for each message. Humble lacks it."""
    if os.environ.get(PLAIN_EXECUTOR) or not find_spec("rclpy.experimental"):
        return SingleThreadedExecutor()
    from rclpy.experimental import EventsExecutor

    return EventsExecutor()


def run(make: Callable[[], GraphNode], on_orphaned: int = signal.SIGTERM) -> None:
    """The `main` of a node. Signals only ask it to stop, so a second one cuts nothing short."""
    signalled: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: signalled.append(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)  # launchers block them until now
    follow_parent(on_orphaned)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = make()
        executor = _executor()
        executor.add_node(node)
        gc.freeze()  # a full collection over the libraries' objects would take several steps
        try:
            while not signalled:
                wait = node.poll()
                if node.exit_status is not None:
                    break
                executor.spin_once(timeout_sec=min(max(wait, 0.0), LONGEST_WAIT))
        finally:
            node.close()
        status = node.exit_status or 0
        node.destroy_node()
    except (TaskExploreError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = ": make room for the folder `out`, then resume the run" if full else ""
        print(f"error: {error}{remedy}", file=sys.stderr)
        status = 2
    rclpy.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    # Python's own exit restores the default signal handlers, and then takes its time.
    os._exit(status)
