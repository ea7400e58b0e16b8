"""The supervisor node: the only publisher of the robot's command. It decides by `Supervision`."""

import math
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

from sensor_msgs.msg import JointState
from std_msgs.msg import UInt32

from task_explore.acceptance import Ending
from task_explore.bindings.hardware import check_hardware
from task_explore.bindings.transitions import TransitionWriter, episode_transitions
from task_explore.errors import DataError, TaskExploreError
from task_explore.model import Model, load_model
from task_explore.nodes.base import GraphNode, run, status_values
from task_explore.nodes.diagnostics import Diagnostics
from task_explore.nodes.link import RobotLink
from task_explore.nodes.services import Services
from task_explore.records import Array, Episode
from task_explore.runtime import topics
from task_explore.runtime.history import Effort
from task_explore.runtime.node_monitor import HUNG, NodeMonitor
from task_explore.runtime.processes import CLOCK_PRIORITY
from task_explore.runtime.state_source import LiveSource, LockStepSource
from task_explore.runtime.step_clock import JUMP, PATIENCE
from task_explore.runtime.supervision import (
    ACTIVE,
    DRIVING,
    IDLE,
    RESET,
    SERVE,
    SILENT,
    STOPPED,
    Supervision,
)
from task_explore.runtime.vectors import (
    Request,
    RequestCodec,
    get_stamp,
    pick,
    read_named,
    write_named,
)
from task_explore.task.task import load_task

CHORES = 0.05  # s between looks at discovery and the keyboard
LINGER = 1.0  # s of safe commands before a failed simulation ends


class Supervisor(GraphNode):
    """The port of the state machine, and its clock."""

    parameters = (
        *("task", "out", "model", "nodes", "robot", "real_time", "keep_serving"),
        *("dry_run", "use_sim_time", "grace", "keyboard", "priority"),
    )

    def __init__(self) -> None:
        super().__init__("supervisor")
        self._task = task = load_task(self.options.task)
        if self.options.robot:
            check_hardware(task)
        self._lockstep = self.options.lockstep
        self._machine = Supervision(task, self.options, self)
        self._nodes = NodeMonitor(self.options.nodes.split())
        self._states = LockStepSource(task) if self._lockstep else LiveSource(task)
        self._link = RobotLink(self, task, self._states.bindings, self._on_state)
        self._codec, self._rows = RequestCodec(task.states, task.inputs), TransitionWriter(task)
        self._request, self._row = JointState(), JointState()
        self._diagnostics = Diagnostics(self, self._machine, task)
        self._unready = "starting"
        self._stamp = self._asked = 0
        self._overdue = self._ends = math.inf
        self._next_chores = self._next_look = self._next_tick = 0.0
        self._clock_offset = time.time() - time.monotonic()
        self._settling = 0
        self._reader = ThreadPoolExecutor(1)
        self._reading: Future[Model] | None = None
        sys.setswitchinterval(2e-4)

        self._state, self._transition, self._trial, self._effort = map(
            self.publisher, (topics.STATE, topics.TRANSITION, topics.TRIAL, topics.EFFORT)
        )
        self.subscribe(topics.INPUT, self._on_input)
        self.subscribe(topics.STATUS, self._on_status)
        self.subscribe(topics.RECORDED, self._on_recorded)
        if not self.options.robot:
            self._teleport, self._served = map(self.publisher, (topics.TELEPORT, topics.SERVED))
        if isinstance(self._states, LockStepSource):
            self.subscribe(topics.UNROUNDED, self._states.hear_unrounded)
        elif self.options.model:
            with suppress(TaskExploreError):  # a model-free policy, or the controller will say why
                self._machine.monitor.use(load_model(self.options.model), proven=True)
        else:
            self.subscribe(topics.MODEL, self._on_model)
        if not self._lockstep:
            self.subscribe(topics.ADAPTED, self._on_model)
        if self.options.real_time:
            self.subscribe(topics.TELEPORTED, self._on_teleported)
        self._operator = Services(
            self, self._machine, self._nodes, self._states, self._link, self._diagnostics, self._now
        )
        self._prioritised = self.prioritise(CLOCK_PRIORITY)

    # The port of the state machine.

    def command(self, u: Array, safe: bool) -> None:
        self._link.send(u, self._stamp if self._lockstep else self._ros_time(), safe)

    def ask(self, request: Request) -> None:
        self._asked, self._overdue = self._stamp, self._now() + PATIENCE * self._task.dt
        self._state.publish(self._codec.write(self._request, request, self._stamp))

    def teleport(self, episode: int) -> None:
        self._teleport.publish(UInt32(data=episode))
        if self._lockstep:
            self._states.put_back()
            self._machine.placed()

    def episode_done(self, episode: int, effort: Effort) -> None:
        values = {"#episode": episode, **effort._asdict()}
        self._effort.publish(write_named(JointState(), values, self._stamp))

    def flight_done(self, flight: int, effort: Effort, steps: int, ending: Ending) -> None:
        values = {"#flight": flight, "#steps": steps, "#ending": get_args(Ending).index(ending)}
        self._effort.publish(write_named(JointState(), values | effort._asdict(), self._stamp))

    def served(self, episode: Episode) -> None:
        for row in episode_transitions(0, episode):
            self._served.publish(self._rows.write(self._row, row, self._stamp))

    # Events.

    def _on_state(self, source: int, message: Any) -> None:
        fault = self._states.hear(source, message, self._now())
        if fault:
            self._machine.distrust(fault)

    def _on_model(self, message: Any) -> None:
        self._reading = self._reader.submit(self._read_model, message.data)

    def _read_model(self, text: str) -> Model:
        """Runs on a thread: new features take long to parse, and to evaluate for the first time."""
        model = Model.from_json(text, self._task)
        model.predict(self._task.start_state, self._task.trim_input)
        return model

    def _on_recorded(self, count: Any) -> None:
        self._nodes.recorded = count.data
        self._machine.buffer.recorded(count.data)

    def _on_input(self, message: Any) -> None:
        if self._machine.asking and get_stamp(message) == self._asked:
            try:
                values = read_named(message)
                if "#refused" in values:
                    self._machine.retreat("the controller has no policy that behaves", blamed=True)
                else:
                    u = pick(values, self._task.inputs, "the input")
                    self._machine.answer(u, recovering=bool(values.get("#recovering")))
            except DataError:
                self._machine.answer(None)

    def _on_status(self, message: Any) -> None:
        for status in message.status:
            self._diagnostics.hear(status)
            self._nodes.hear(status.name, status_values(status))
        self._operator.clear()

    def _on_teleported(self, _: Any) -> None:
        self._settling = 2  # a state from before the teleport may still be on its way

    def poll(self) -> float:
        machine, now = self._machine, self._now()
        if machine.phase in DRIVING and (reason := self._link.without_control()):
            machine.distrust(f"control was taken: {reason}", failed=False)
        if not self._lockstep and now >= self._overdue:
            machine.give_up()
        if machine.frozen and (machine.cleared or machine.phase not in ACTIVE):
            machine.decide()
        waits = machine.phase not in ACTIVE or self._operator.time_stands or now < self._next_tick
        if not (self._lockstep and waits):
            self._step(now)
        if machine.asking and not self._lockstep:
            return min(self._overdue, self._states.deadline) - self._now()
        self._publish_rows(now)
        if time.monotonic() >= self._next_chores:
            self._next_chores = time.monotonic() + CHORES
            self._chores()
        self._diagnostics.update(
            self._unready if machine.phase == IDLE else "",
            self._nodes.awaited(machine.episode, machine.flights) if self._is_waiting else "",
            exploring=self._operator.exploring,
            real_time_priority=self._prioritised,
            frame=self._states.frame,
            origin=list(self._states.origin),
        )
        wake = self._next_tick if now < self._next_tick else self._states.deadline
        return min(wake - self._now(), CHORES)

    def _step(self, now: float) -> None:
        tick = self._states.tick(now)
        if tick is None:
            return
        self._stamp = round(tick.time * 1e9) if self._lockstep else self._ros_time()
        if self._lockstep and self._machine.phase == SERVE and self.options.keep_serving:
            self._next_tick = now + self._task.dt  # no end is in sight, so do not race to it
        if self._settling:
            self._settling -= 1
            self._states.put_back()
            if not self._settling:
                self._machine.placed()
        self._machine.tick(tick)
        if not self._lockstep:
            self._watch()  # while the answer is on its way

    def _watch(self) -> None:
        for name in self._nodes.dead():
            self._machine.halt(STOPPED, f"the {name} has died", failed=True)
            self._diagnostics.mourn(name)
        offset, self._clock_offset = self._clock_offset, time.time() - time.monotonic()
        if abs(self._clock_offset - offset) > JUMP and not self._lockstep:
            self._machine.halt(STOPPED, "this computer's clock jumped", failed=True)

    def _publish_rows(self, now: float) -> None:
        buffer = self._machine.buffer
        for row in buffer.settle(partial(self._states.state_at, now=now)):
            if not self.options.dry_run:
                topic = self._trial if buffer.trial else self._transition
                topic.publish(self._rows.write(self._row, row, self._stamp))

    def _chores(self) -> None:
        machine, services = self._machine, self._operator
        self._watch()
        if self._reading and self._reading.done():
            machine.monitor.use(self._reading.result())
            self._reading = None
        if not services.started:
            self._link.connect()
        if machine.phase == IDLE:
            self._unready = services.objection() if self.options.robot else services.start()
        if machine.phase in ACTIVE and self._nodes.refusal:
            machine.retreat(f"nothing to serve: {self._nodes.refusal}")
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 1.0
            self._look_for_hangs()
        if self.options.keyboard:
            services.read_keyboard()
        if not self.options.robot and (machine.failed or machine.finished):
            linger = LINGER if machine.failed and not self._lockstep else 0.0
            self._ends = min(self._ends, time.monotonic() + linger)
            if time.monotonic() >= self._ends:
                self.exit_status = int(machine.failed and not self._nodes.refusal)

    @property
    def _is_waiting(self) -> bool:
        return self._machine.phase == RESET and self._machine.cleared is None

    def _look_for_hangs(self) -> None:
        self._nodes.look()
        hung = self._nodes.hung()
        self._diagnostics.mark_hung(hung)
        if hung and self._is_waiting:
            self._machine.retreat(f"the {hung[0]} hangs: it has not run for {HUNG} s")

    def _now(self) -> float:
        return self._ros_time() / 1e9 if self.options.use_sim_time else time.monotonic()

    def _ros_time(self) -> int:
        return int(self.get_clock().now().nanoseconds)

    def close(self) -> None:
        machine = self._machine
        if not self._lockstep:
            machine.halt(STOPPED, "shutting down")
            self._publish_rows(math.inf)
            for _ in range(0 if machine.phase in SILENT else 3):  # the robot may listen best-effort
                time.sleep(min(self._task.dt, 0.05))
                self.command(machine.safe_input, safe=True)
            self._link.release()
        if "recorder" in self.options.nodes.split() and self.options.out:
            self._rescue()
        self._diagnostics.close()

    def _rescue(self) -> None:
        """Store the finished episodes that the recorder has not confirmed."""
        unrecorded = self._machine.buffer.unrecorded
        if unrecorded or "recorder" in self._nodes.dead():
            from task_explore.logs.recording import rescue
            from task_explore.runtime.results import BAG

            with suppress(OSError):
                rescue(Path(self.options.out, BAG), self._task, unrecorded, self.get_namespace())


def main() -> None:
    run(Supervisor)


if __name__ == "__main__":
    main()
