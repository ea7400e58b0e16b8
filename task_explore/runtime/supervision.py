"""The supervisor's decisions, as a state machine with no ROS in it.

    idle -> reset <-> explore        any phase -> paused (the fallback holds the robot)
            reset <-> baseline       any phase -> stopped (the safe command flows)
            reset <-> trial          any phase -> released (nothing is sent)
            reset  -> serve

A policy's trial is an episode of the fallback, the baseline, and then one of the policy.
`start` leads from idle, paused, stopped and released to reset.
"""

from typing import Protocol

import numpy as np

from task_explore.acceptance import Ending
from task_explore.adaptation.log import history_steps
from task_explore.bindings.hardware import safe_input
from task_explore.records import Array, Episode
from task_explore.runtime.effort import EffortMeter, LastState
from task_explore.runtime.history import Effort, flight_number
from task_explore.runtime.monitor.divergence import Divergence
from task_explore.runtime.monitor.quarantine import Quarantine
from task_explore.runtime.monitor.readings import ReadingMonitor
from task_explore.runtime.options import Options
from task_explore.runtime.reset import Reset
from task_explore.runtime.state_source import breach
from task_explore.runtime.step_clock import Tick
from task_explore.runtime.transition_buffer import TransitionBuffer
from task_explore.runtime.vectors import Request
from task_explore.task.task import Task

IDLE, RESET, EXPLORE, SERVE = "idle", "reset", "explore", "serve"
PAUSED, STOPPED, RELEASED = "paused", "stopped", "released"
BASELINE, TRIAL = "baseline", "trial"
FLIGHTS = (BASELINE, TRIAL)
EPISODIC = (EXPLORE, *FLIGHTS)
FLYING = (*EPISODIC, SERVE)
ACTIVE = (RESET, *FLYING)
DRIVING = (*ACTIVE, PAUSED)
SILENT = (IDLE, RELEASED)
LOCKSTEP_GRACE = 1000  # lost states in a row; only a world that has overflowed loses so many
_ASKED = {EXPLORE: "explorer", TRIAL: "controller", SERVE: "controller"}


class Port(Protocol):
    """What the state machine does to the world."""

    def command(self, u: Array, safe: bool) -> None: ...
    def ask(self, request: Request) -> None: ...
    def teleport(self, episode: int) -> None: ...
    def episode_done(self, episode: int, effort: Effort) -> None: ...
    def flight_done(self, flight: int, effort: Effort, steps: int, ending: Ending) -> None: ...
    def served(self, episode: Episode) -> None: ...


class Supervision:
    """Call `tick` at each control step, and then `answer` or `give_up` if `asking`.

    Unless silent, every tick ends in a command, or in lock-step in a teleport or a wait. Lock-step
    has no faults of hardware to look for, and so no monitor.
    """

    def __init__(self, task: Task, options: Options, port: Port) -> None:
        self._task, self._options, self._port = task, options, port
        self._live = not options.lockstep
        self.monitor, self._divergence = ReadingMonitor(task), Divergence(task)
        control = task.robot.control if task.robot and options.robot else None
        self._quarantine = Quarantine(task, self.monitor, control.timeout if control else 0.0)
        self.buffer = TransitionBuffer(task, self._quarantine if self._live else None)
        self.effort = EffortMeter(task)
        self.phase, self.reason, self.failed = IDLE, "", False
        self.episode = self.step = 0
        self.flights = 0  # of trials, since the last episode
        self.cleared: str | None = None  # the next phase, once the other nodes are ready for it
        self.asking = self.frozen = False
        self.finished = False  # a simulation has served its closing episode
        self.held = self.safe = 0  # steps that repeated the last input, or sent the safe command
        self.reset = Reset(task, options)
        self._endless = options.robot or options.keep_serving
        self.safe_input = safe_input(task)
        self._tick = Tick(0.0, None)
        self._past = LastState()
        self._before: Array | None = None  # the state a step ago, for a fallback that uses `rate`
        self._followed: Array | None = None  # the last input, if the robot should be following it
        self._bad_steps = self._answered = 0
        self._aborted = False
        self._served: list[tuple[Array, Array]] = []

    def start(self) -> None:
        """Begin, or carry on. After a reset by hand, this says that the robot is in place."""
        if self.phase not in DRIVING or self.reset.by_hand:
            self._begin_anew()
        if self.phase not in ACTIVE:
            self._enter(RESET)
        self.reset.placed = self.reset.by_hand
        self._bad_steps = 0

    def stand_by(self) -> None:
        """Send the safe command before the start, as a flight controller wants before Offboard."""
        self._enter(STOPPED)
        self.reason = "standing by"

    def halt(self, phase: str, reason: str, failed: bool = False) -> None:
        """Go to paused or stopped. The safe command goes out at once."""
        if self.phase in SILENT or (self.phase == STOPPED and (self.failed or not failed)):
            return
        if phase == PAUSED and self.phase not in ACTIVE:
            return
        if self.asking or phase == STOPPED:
            self._send(self.safe_input, safe=True, noted=self.asking)
        self._enter(phase)
        self.reason, self.failed = reason, failed

    def distrust(self, reason: str, failed: bool = True) -> None:
        """Stop, and learn nothing from the latest steps: they were not what they seemed."""
        if self.phase in DRIVING:
            self._quarantine.condemn()
            self.halt(STOPPED, reason, failed)

    def retreat(self, reason: str, blamed: bool = False) -> None:
        """A fault that leaves the state known: the fallback takes over, if there is one.

        If the law that was flying is `blamed`, a trial has failed.
        """
        self._aborted = blamed and self.step > 0
        if self.asking and self._task.fallback and self._tick.state is not None:
            self._fall_back(self._tick.state)
        self.halt(PAUSED if self._task.fallback else STOPPED, reason, failed=True)

    def release(self) -> None:
        """Fall silent, so that a pilot or an autopilot has the robot."""
        if self.phase != IDLE:
            self.asking, self._followed = False, None
            self._enter(RELEASED)
            self.buffer.forget()

    def end_exploration(self) -> None:
        """Cut the present episode short, keeping what it has."""
        if self.phase == EXPLORE:
            self.give_up()
            self._enter(RESET)

    def placed(self) -> None:
        """The simulator has put the robot at the start."""
        self.reset.placing, self.reset.placed = False, True
        self._begin_anew()

    @property
    def wants_placing(self) -> bool:
        """Whether a person has to put the robot back, and then call `start`."""
        return self.phase == RESET and self.reset.by_hand and not self.reset.placed

    def tick(self, tick: Tick) -> None:
        """Decide on one control step."""
        self.give_up()
        self._bridge(tick.skipped)
        self._tick = self._checked(tick) if self._live else tick
        self._before = self._past.before(self._tick.state, tick.skipped)
        if self._tick.state is not None and self.phase not in SILENT and not self.reset.placing:
            self.effort.see(self._tick.state)
        if self.phase in EPISODIC and self.step >= self._task.horizon:
            self._enter(RESET, ended_at=tick.time)
            if self._options.dry_run:
                self.halt(STOPPED, "the dry run has played its episode")
        elif self.phase == SERVE and self.step >= self._task.horizon and not self._endless:
            states, inputs = map(np.array, zip(*self._served, strict=True))
            following = np.vstack([states[1:], states[-1] if tick.state is None else tick.state])
            self._port.served(Episode(states, inputs, following))
            self.finished = True
            self.halt(STOPPED, "the learned policy has served an episode")
        self.decide()

    def decide(self) -> None:
        """Act on the present tick. In lock-step, call this again for as long as `frozen`."""
        x, task = self._tick.state, self._task
        self.frozen = not self._live and self.phase == RESET and self.cleared is None
        if self.frozen or (self.phase == RESET and self._reset(x)):
            return
        if self.phase in FLYING and x is not None and self._live and (reason := breach(task, x)):
            self.retreat(reason, blamed=True)
        if self.phase in _ASKED and x is not None:
            self.asking = True
            unseen = self.step - self._answered + 1 if self.phase == EXPLORE else 0
            history = self.buffer.history(
                max(task.max_delay_steps, unseen) if unseen else history_steps(task)
            )
            self._port.ask(Request(self.phase, x, self.episode, self.step, history))
            return
        if x is not None:
            self.reset.see(x)
        if self.phase in SILENT:
            pass
        elif self.phase == STOPPED or self._is_let_go:
            self._send(self.safe_input, safe=True)
        elif x is None:
            self._cope(self._tick.problem or "state messages are being lost", self._tick.problem)
        elif task.fallback:
            self._fall_back(x)
        else:
            self._bad_steps = 0
            self._send(self.safe_input, safe=True)
        if x is not None:
            self._port.ask(Request(self.phase, x, self.episode, 0, self.buffer.history(0)))

    def answer(self, u: Array | None, recovering: bool = False) -> None:
        """The explorer's or the controller's input for this step; None if it was not usable."""
        if not self.asking:
            return
        if u is None:
            self._cope(f"the {_ASKED[self.phase]} sent an input that is not finite", "urgent")
            return
        self._answered = self.step
        self._drive(u, recovering)

    def give_up(self) -> None:
        """The answer is overdue."""
        if self.asking:
            self._cope(f"the {_ASKED[self.phase]} does not answer in time")

    @property
    def _is_let_go(self) -> bool:
        return self.phase in (RESET, PAUSED) and self.reset.lets_go

    def _checked(self, tick: Tick) -> Tick:
        """The tick, without a reading that the monitor refuses."""
        exploring = self.phase in EPISODIC
        verdict = self._quarantine.check(tick.time, tick.state, self._followed, exploring)
        if verdict.alarm and not (self._is_let_go or self.reset.placing):
            self.distrust(verdict.alarm)
        return tick if verdict.usable else tick._replace(state=None)

    def _begin_anew(self) -> None:
        self._past, self._before = LastState(), None
        if self._live:
            self._quarantine.close()
            self.monitor.restart()
            self._divergence.restart()

    def _reset(self, x: Array | None) -> bool:
        """Move on if the robot is in place and the others are ready. True if the tick is spent."""
        if self.cleared is None:
            return False
        if self.reset.wants_teleport:
            self.reset.placing, self.reset.braking = True, None
            self.buffer.forget()
            number = flight_number(self.episode, self.flights)
            self._port.teleport(number if self.cleared in FLIGHTS else self.episode)
            return not self._live
        if self.reset.is_done(x):
            if x is not None and self.buffer.settled:
                self._enter(self.cleared)
        elif failure := self.reset.failure:
            self.halt(STOPPED, failure, failed=True)
        return False

    def _fall_back(self, x: Array) -> None:
        u = self._task.fallback_input(x, before=self._before)
        if np.isfinite(u).all():
            self._drive(u, recovering=True)
        else:
            self._cope("the fallback gives an input that is not finite", "urgent")

    def _drive(self, u: Array, recovering: bool) -> None:
        x, u = self._tick.state, self._task.limit_input(u, self.buffer.previous)
        self._bad_steps = 0
        self._send(u, recovering=recovering)
        judged = self._followed is not None and self._task.fallback
        if judged and x is not None and (alarm := self._divergence.update(x, u, self._before)):
            self.distrust(alarm)

    def _cope(self, reason: str, urgent: str = "") -> None:
        """One bad step repeats the last input, more get the safe command, and many stop the run."""
        self._bad_steps += 1
        in_a_row = self._bad_steps + bool(urgent)
        u, recovering = self.effort.bridge(self.buffer.previous, in_a_row, self.phase == EXPLORE)
        self.held += in_a_row == 1
        self.safe += in_a_row > 1 and self.phase in ACTIVE
        self._send(u, safe=in_a_row > 1, recovering=recovering)
        grace = self._options.grace / self._task.dt if self._live else LOCKSTEP_GRACE
        if self._bad_steps > max(grace, 1):
            self.halt(STOPPED, reason, failed=True)

    def _bridge(self, skipped: int) -> None:
        """Account for steps in which this process did not run, and the robot kept its input."""
        if skipped > max(self._options.grace / self._task.dt, 1):
            self.halt(STOPPED, "the clock jumped, or the supervisor was held up", failed=True)
            self._begin_anew()
            return
        for _ in range(skipped):
            self._tick = self._checked(Tick(self._tick.time + self._task.dt, None))
            if self.phase not in SILENT and (
                self.phase not in EPISODIC or self.step < self._task.horizon
            ):
                self._note(None, self.buffer.previous, recovering=False)

    def _send(
        self, u: Array, safe: bool = False, recovering: bool = False, noted: bool = True
    ) -> None:
        self._port.command(u, safe)
        self.asking = False
        # A stack may brake on the safe command, whatever its numbers are.
        self._followed = None if safe or self._options.dry_run or not self._live else u
        if noted:
            self._note(self._tick.time, u, recovering or safe)

    def _note(self, time: float | None, u: Array, recovering: bool) -> None:
        self.buffer.apply(time, u)
        if self.phase in EPISODIC:
            self.effort.explore(u, recovering or self.phase != EXPLORE)
        elif self.phase == RESET:
            self.effort.reset(u)
        elif self.phase == SERVE and not self._endless:
            x = self._tick.state
            self._served.append((self._served[-1][0] if x is None else x, u))
        self.step += self.phase in FLYING

    def _enter(self, phase: str, ended_at: float | None = None) -> None:
        if self.phase == EXPLORE:
            self.buffer.end(ended_at)
            if self.step and not self._options.dry_run:
                self._port.episode_done(self.episode, self.effort.take())
                self.episode, self.flights, self.cleared = self.episode + 1, 0, None
        elif self.phase in FLIGHTS:
            self.buffer.end(ended_at)
            if self.step:
                cut: Ending = "aborted" if self._aborted else "interrupted"
                ending = cut if ended_at is None else "whole"
                self._port.flight_done(self.flights, self.effort.take(), self.step, ending)
                self.flights, self.cleared = self.flights + 1, None
        self._aborted = False
        if phase not in DRIVING:
            self._quarantine.close()
        if phase not in (RESET, PAUSED):
            self.reset.braking = None
        elif self.phase in FLYING:
            self.reset.brake()
        self.phase, self.reason, self.failed = phase, "", False
        self.step = self._answered = 0
        self.reset.begin()
        if phase in FLYING:
            self.reset.leave()
            self._served = []
        if phase in EPISODIC:
            self.buffer.begin(self.episode if phase == EXPLORE else self.flights, phase != EXPLORE)
