"""What people ask of the supervisor, by service or by keyboard, and when it refuses."""

import os
import select
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from std_srvs.srv import Trigger

from task_explore.nodes.base import WARN, GraphNode
from task_explore.nodes.diagnostics import Diagnostics
from task_explore.nodes.link import RobotLink
from task_explore.runtime.node_monitor import NodeMonitor
from task_explore.runtime.state_source import LiveSource, LockStepSource
from task_explore.runtime.supervision import ACTIVE, DRIVING, PAUSED, SILENT, STOPPED, Supervision


@dataclass
class Services:
    """Each service returns why it refuses, if it does."""

    node: GraphNode
    machine: Supervision
    nodes: NodeMonitor
    states: LiveSource | LockStepSource
    link: RobotLink
    diagnostics: Diagnostics
    now: Callable[[], float]
    started: bool = False
    exploring: bool = True
    time_stands: bool = False  # in lock-step

    def __post_init__(self) -> None:
        self._options = self.node.options
        services = (self.start, self.pause, self.stop, self.release, self.serve)
        self._by_name = {service.__name__: service for service in services}
        for name, service in self._by_name.items():
            self.node.create_service(Trigger, name, partial(self._on_call, service))

    def start(self) -> str:
        machine = self.machine
        if self.time_stands:
            self.time_stands = False
            return ""
        if machine.phase in ACTIVE and not machine.wants_placing:
            return "it is running already"
        if objection := self.objection():
            return objection
        if not self.started:
            machine.episode = int(self.nodes["episodes"] or 0)
            machine.flights = int(self.nodes["flights"] or 0)
            for topic in self.link.shared_topics():
                self.diagnostics.say(f"another node publishes on {topic}: keep it silent", WARN)
            if isinstance(self.states, LiveSource):
                machine.monitor.holds[:] = self.states.fix_rates()
                if self._options.robot:
                    self.states.take_origin()
        elif machine.reset.by_hand:
            self.states.put_back()
        self.started = True
        machine.start()
        self.clear()
        return ""

    def pause(self) -> str:
        if self._options.lockstep:
            return self.stop()
        if self.machine.phase in SILENT:
            # The safe command may be a place to hover at, which would launch a landed drone.
            if objection := self.link.objection() or self.states.misplacement():
                return objection
            self.machine.stand_by()
        self.machine.halt(PAUSED, "asked to pause")
        return ""

    def stop(self) -> str:
        if self._options.lockstep:
            self.time_stands = True
        else:
            self.machine.halt(STOPPED, "asked to stop")
        return ""

    def release(self) -> str:
        if self._options.lockstep:
            return self.stop()
        self.machine.release()
        self.link.release()
        return ""

    def serve(self) -> str:
        if not self.started or self._options.dry_run:
            return "this is a dry run" if self.started else "call start first"
        self.exploring = False
        self.machine.end_exploration()
        self.clear()
        return ""

    def objection(self) -> str:
        """Why `start` would be refused."""
        machine, lack = self.machine, self.link.without_control()
        driven = machine.phase in DRIVING and not machine.reset.by_hand
        return (
            self.nodes.objection()
            or self.link.objection()
            or self.states.objection(self.now())
            or ("" if driven else self.states.misplacement())
            or (machine.monitor.frozen if self._options.robot else "")
            or (lack and f"we do not have control: {lack}. Call pause, then hand the robot over")
        )

    def clear(self) -> None:
        """Tell the state machine what the other nodes are ready for."""
        machine = self.machine
        machine.cleared = self.nodes.cleared(machine.episode, self.exploring, machine.flights)

    def read_keyboard(self) -> None:
        """Any word but a service's stops, so that a hasty second Enter cannot start the robot."""
        word = _typed_word()
        if word is not None and (refusal := self._by_name.get(word, self.stop)()):
            self.diagnostics.say(f"cannot {word}: {refusal}", WARN)

    def _on_call(self, service: Callable[[], str], _: Any, response: Any) -> Any:
        refusal = service()
        response.success, response.message = not refusal, refusal or self.machine.phase
        return response


def _typed_word() -> str | None:
    """A line from the terminal, if one is waiting. Reading in the background would suspend us."""
    with suppress(OSError):
        if select.select([0], [], [], 0)[0] and os.tcgetpgrp(0) == os.getpgrp():
            return os.read(0, 4096).decode(errors="replace").strip().lower()
    return None
