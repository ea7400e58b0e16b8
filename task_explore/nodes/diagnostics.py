"""Between the supervisor and people: its status and log, and diagnostics."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus

from task_explore.nodes.base import ERROR, OK, SEND, WARN, GraphNode
from task_explore.reports.terminal import printable
from task_explore.runtime.supervision import (
    ACTIVE,
    BASELINE,
    EXPLORE,
    FLIGHTS,
    IDLE,
    RELEASED,
    RESET,
    SERVE,
    Supervision,
)
from task_explore.task.task import Task

PERIOD = 1.0  # s between diagnostics
STARTING = 5.0  # s for which an objection stands before it is worth a line in the log
LONG_WAIT = 30.0  # s between lines about a node that is awaited


class Diagnostics:
    """A status at each change, and diagnostics once a second."""

    def __init__(self, node: GraphNode, machine: Supervision, task: Task) -> None:
        self._node, self._machine = node, machine
        topic = node.robot_topic("/diagnostics")
        self._publisher = node.create_publisher(DiagnosticArray, topic, SEND)
        self._statuses: dict[str, Any] = {}
        self._news: tuple[object, ...] = ()
        self._logged, self._bereaved = "", False
        self._since = self._next = 0.0
        self._hung: list[str] = []
        self._awaited, self._awaited_since, self._reminders = "", 0.0, 0
        options = node.options
        self._how = f"call {node.get_namespace()}/start"
        if options.keyboard:
            self._how = "type start and Enter (Enter alone stops the robot)"
        spans = zip(task.states, task.start_state, np.abs(task.start_spread).sum(1), strict=True)
        ranges = [f"{name} {x - by:g} to {x + by:g}" for name, x, by in spans if by]
        self._starts = f" (vary it: {', '.join(ranges)})" if ranges else ""
        self._printer = ThreadPoolExecutor(1)

    def hear(self, status: Any) -> None:
        """Note another node's status."""
        self._statuses[status.name] = status

    def mourn(self, name: str) -> None:
        """Note that a node has died."""
        self._statuses[name].level, self._statuses[name].message = ERROR, "has died"
        self._bereaved = True

    def mark_hung(self, names: list[str]) -> None:
        """Note which nodes hang now."""
        if not self._bereaved:
            for name in set(names).difference(self._hung):
                self.say(f"the {name} hangs", WARN)
            self._hung = names

    def update(self, objection: str, awaited: str, **values: object) -> None:
        """`objection` is why an idle supervisor cannot start, and `awaited` the node to act next.

        `values` go into the status.
        """
        machine, now = self._machine, time.monotonic()
        text = machine.reason or self._waiting(awaited, now)
        if machine.phase == IDLE:
            text = objection or f"ready, and silent until started: {self._how}"
        elif machine.phase == RELEASED:
            text = f"silent until started: {self._how}"
        elif machine.wants_placing and machine.reset.braking:
            text = "the fallback is braking: keep clear"
        elif machine.wants_placing and machine.cleared:
            text = f"put the robot at the start{self._starts}, then {self._how}"
        elif machine.phase == EXPLORE:
            text = f"episode {machine.episode + 1}"
        elif machine.phase in FLIGHTS:
            law = "fallback" if machine.phase == BASELINE else "policy"
            text = f"the {law} flies an episode, to judge the policy by"
        elif machine.phase == SERVE:
            text = "the policy has passed its check"
        news = (machine.phase, text, *values.values())
        if news != self._news or now >= self._next:
            self._statuses["supervisor"] = self._node.report(
                text or machine.phase,
                ERROR if machine.failed else OK if machine.phase in ACTIVE else WARN,
                phase=machine.phase,
                episode=machine.episode,
                held_steps=machine.held,
                safe_steps=machine.safe,
                steps_outside_limits=machine.effort.outside_in_all,
                outside_since_episode=machine.effort.outside,
                **values,
            )
        if news != self._news:
            self._news, self._since = news, now
        if not objection or now - self._since > STARTING:
            self._log(f"{machine.phase}: {text}" if text else machine.phase)
        if now >= self._next:
            self._next = now + PERIOD
            hung = {n: DiagnosticStatus(level=ERROR, name=n, message="hangs") for n in self._hung}
            array = DiagnosticArray(status=list((self._statuses | hung).values()))
            array.header.stamp = self._node.get_clock().now().to_msg()
            self._publisher.publish(array)

    def _waiting(self, awaited: str, now: float) -> str:
        """A node that computes for ever does not hang by the kernel's count, so name it."""
        if awaited != self._awaited:
            self._awaited, self._awaited_since, self._reminders = awaited, now, 0
        waited = now - self._awaited_since
        if awaited and waited > LONG_WAIT * (self._reminders + 1):
            self._reminders += 1
            self.say(f"has waited {waited:.0f} s for the {awaited}", WARN)
        return f"waiting for the {awaited}" if awaited and waited > STARTING else ""

    def _log(self, line: str) -> None:
        if line == self._logged:
            return
        self._logged, machine, robot = line, self._machine, self._node.options.robot
        if machine.failed:
            remedy = f"Once that is mended, {self._how}"
            if self._bereaved:
                remedy = "Make the robot safe, press Ctrl-C, and launch again with resume"
            self.say(f"{line}. {remedy}" if robot else line, ERROR)
        elif robot or machine.phase not in (IDLE, RESET, EXPLORE):
            self.say(line, OK)

    def say(self, line: str, level: bytes) -> None:
        """Log a line. A thread prints it, since a stalled terminal must not hold up commands."""
        line, logger = printable(line), self._node.get_logger()
        # rclpy ties each line of code to one severity.
        if level == ERROR:
            logger.error(line)
        elif level == WARN:
            logger.warning(line)
        else:
            logger.info(line)
        self._printer.submit(os.write, 2, f"{line}\n".encode())

    def close(self) -> None:
        """Finish printing."""
        self._printer.shutdown()
