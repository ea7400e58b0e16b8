"""The supervisor's decisions, as a state machine with no ROS in it.

    idle -> reset <-> explore        any phase -> paused (the fallback holds the robot)
            reset  -> serve          any phase -> stopped (the safe command flows)

`start` leads from idle, paused and stopped to reset.
"""

from typing import Protocol

import numpy as np

from task_explore.plants.homing import Homing, reset_mode
from task_explore.records import Array, Episode
from task_explore.runtime.history import Effort
from task_explore.runtime.options import Options
from task_explore.runtime.step_clock import Tick
from task_explore.runtime.transition_buffer import Ledger
from task_explore.runtime.vectors import Request
from task_explore.task.task import Task

IDLE, RESET, EXPLORE, SERVE = "idle", "reset", "explore", "serve"
PAUSED, STOPPED = "paused", "stopped"
ACTIVE = (RESET, EXPLORE, SERVE)
LOCKSTEP_GRACE = 1000  # lost states in a row; only a world that has overflowed loses so many
_ASKED = {EXPLORE: "explorer", SERVE: "controller"}


class Port(Protocol):
    """What the state machine does to the world."""

    def command(self, u: Array, safe: bool) -> None: ...
    def ask(self, request: Request) -> None: ...
    def teleport(self, episode: int) -> None: ...
    def episode_done(self, episode: int, effort: Effort) -> None: ...
    def served(self, episode: Episode) -> None: ...


def safe_input(task: Task) -> Array:
    """The declared safe command. A simulation that has none uses the trim."""
    declared = task.robot.safe_command if task.robot else None
    return task.trim_input if declared is None else np.array([declared[n] for n in task.inputs])


def check_hardware(task: Task) -> None:
    """Refuse a task that lacks what a real machine needs."""
    if task.robot is None or task.robot.safe_command is None:
        example = ", ".join(f"{name}: ..." for name in task.inputs)
        raise task.error(
            "robot.safe_command",
            f"is required on a robot: write {{{example}}}, the inputs that are safe with no state",
        )


def breach(task: Task, x: Array) -> str:
    """Which limit the state breaks, if any."""
    low, high = task.state_bounds
    for index in np.flatnonzero((x < low) | (x > high)):
        limits = f"[{low[index]:g}, {high[index]:g}]"
        return f"{task.states[index]} = {x[index]:.4g} is outside its limits {limits}"
    return ""


class Supervision:
    """Call `tick` at each control step, and then `answer` or `give_up` if `asking`.

    Once started, every tick ends in exactly one command, or in lock-step in a teleport or a wait.
    """

    def __init__(self, task: Task, options: Options, port: Port) -> None:
        self._task, self._options, self._port = task, options, port
        self.ledger = Ledger(task)
        self.phase, self.reason, self.failed = IDLE, "", False
        self.episode = self.step = 0
        self.cleared: str | None = None  # explore or serve, once the other nodes are ready for it
        self.asking = self.frozen = False
        self.finished = False  # a simulation has served its closing episode
        self.held = self.safe = 0  # steps that repeated the last input, or sent the safe command
        self._mode = reset_mode(task, simulated=not options.robot)
        self._teleports = not options.robot  # to the first episode, whatever the mode
        self.by_hand = self._mode == "manual" and options.robot
        self._endless = options.robot or options.keep_serving
        self.safe_input = safe_input(task)
        self._tick = Tick(0.0, None)
        self._homing: Homing | None = None
        self._placing = self._placed = self._recovering = False
        self._bad_steps = self._answered = 0
        self._effort = dict.fromkeys(Effort._fields, 0.0)
        self._served: list[tuple[Array, Array]] = []

    def start(self) -> None:
        """Begin, or carry on. After a reset by hand, this says that the robot is in place."""
        if self.phase not in ACTIVE:
            self._enter(RESET)
        self._placed = self.by_hand
        self._bad_steps = 0

    def stand_by(self) -> None:
        """Send the safe command before the start, as a flight controller wants before Offboard."""
        self._enter(STOPPED)
        self.reason = "standing by"

    def halt(self, phase: str, reason: str, failed: bool = False) -> None:
        """Go to paused or stopped. The safe command goes out at once."""
        if self.phase == IDLE or (self.phase == STOPPED and (self.failed or not failed)):
            return
        if phase == PAUSED and self.phase not in ACTIVE:
            return
        if self.asking or phase == STOPPED:
            self._send(self.safe_input, safe=True, noted=self.asking)
        self._enter(phase, ended_at=None)
        self.reason, self.failed = reason, failed

    def end_exploration(self) -> None:
        """Cut the present episode short, keeping what it has."""
        if self.phase == EXPLORE:
            self.give_up()
            self._enter(RESET, ended_at=None)

    def placed(self) -> None:
        """The simulator has put the robot at the start."""
        self._placing, self._placed = False, True

    @property
    def wants_placing(self) -> bool:
        """Whether a person has to put the robot back, and then call `start`."""
        return self.phase == RESET and self.by_hand and not self._placed

    def tick(self, tick: Tick) -> None:
        """Decide on one control step."""
        self.give_up()
        self._bridge(tick.skipped)
        self._tick = tick
        if self.phase == EXPLORE and self.step >= self._task.horizon:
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
        self.frozen = self._options.lockstep and self.phase == RESET and self.cleared is None
        if self.frozen:
            return
        if self.phase == RESET and self._reset(x):
            return
        if self.phase in _ASKED and x is not None and not self._options.lockstep:
            self._guard_limits(x)
        if self.phase in _ASKED and x is not None:
            self.asking = True
            unseen = self.step - self._answered + 1 if self.phase == EXPLORE else 0
            history = self.ledger.history(max(task.max_delay_steps, unseen, 1))
            self._port.ask(Request(self.phase, x, self.episode, self.step, history))
            return
        if self.phase == IDLE:
            pass
        elif self.phase == STOPPED:
            self._send(self.safe_input, safe=True)
        elif x is None:
            self._cope(self._tick.problem or "state messages are being lost", self._tick.problem)
        elif task.fallback and self._mode != "manual":
            self._fall_back(x)
        else:
            self._bad_steps = 0
            self._send(self.safe_input, safe=True)
        if x is not None:
            self._port.ask(Request(self.phase, x, self.episode, 0, self.ledger.history(0)))

    def answer(self, u: Array | None, recovering: bool = False) -> None:
        """The explorer's or the controller's input for this step; None if it was not usable."""
        if not self.asking:
            return
        if u is None:
            self._cope(f"the {_ASKED[self.phase]} sent an input that is not finite", "urgent")
            return
        self._bad_steps, self._answered = 0, self.step
        self._send(self._limited(u), recovering=recovering)

    def give_up(self) -> None:
        """The answer is overdue."""
        if self.asking:
            self._cope(f"the {_ASKED[self.phase]} does not answer in time")

    def _reset(self, x: Array | None) -> bool:
        """Move on if the robot is in place and the others are ready. True if the tick is spent."""
        if self.cleared is None:
            return False
        if self._teleports and not (self._placed or self._placing):
            self._placing = True
            self.ledger.forget()
            self._port.teleport(self.episode)
            return self._options.lockstep
        if self._placing:
            return False
        home = self._mode == "none" or self._placed or self._options.dry_run
        if self._homing and not home:
            home = self._homing.arrived(np.full(len(self._task.states), np.nan) if x is None else x)
            if not home and self._homing.timed_out:
                self.halt(PAUSED, self._homing.failure(), failed=True)
        if home and x is not None:
            self._enter(self.cleared)
        return False

    def _guard_limits(self, x: Array) -> None:
        if reason := breach(self._task, x):
            self.retreat(reason)

    def retreat(self, reason: str) -> None:
        """A fault that leaves the state known: the fallback takes over, if there is one."""
        trusted = self._task.fallback and self._mode != "manual"
        if self.asking and trusted and self._tick.state is not None:
            self._fall_back(self._tick.state)
        self.halt(PAUSED if trusted else STOPPED, reason, failed=True)

    def _fall_back(self, x: Array) -> None:
        u = self._task.fallback_input(x)
        if np.isfinite(u).all():
            self._bad_steps = 0
            self._send(self._limited(u), recovering=True)
        else:
            self._cope("the fallback gives an input that is not finite", "urgent")

    def _limited(self, u: Array) -> Array:
        previous = self.ledger.previous
        return self._task.limit_input(u, self._task.trim_input if previous is None else previous)

    def _affordable(self, u: Array) -> bool:
        spent = self._effort["energy"] + self._task.energy(u)
        return self.phase != EXPLORE or spent <= self._task.budget

    def _cope(self, reason: str, urgent: str = "") -> None:
        """One bad step repeats the last input, more get the safe command, and many stop the run."""
        self._bad_steps += 1
        previous = self.ledger.previous
        if not urgent and previous is not None and (self._bad_steps == 1 or self._options.lockstep):
            self.held += 1
            u = previous if self._affordable(previous) else self._limited(self._task.trim_input)
            self._send(u, recovering=self._recovering or not self._affordable(u))
        else:
            self.safe += self.phase in ACTIVE
            self._send(self.safe_input, safe=True)
        grace = LOCKSTEP_GRACE if self._options.lockstep else self._options.grace / self._task.dt
        if self._bad_steps > max(grace, 1):
            self.halt(STOPPED, reason, failed=True)

    def _bridge(self, skipped: int) -> None:
        """Account for steps in which this process did not run, and the robot kept its input."""
        previous = self.ledger.previous
        if skipped > max(self._options.grace / self._task.dt, 1):
            self.halt(STOPPED, "the clock jumped, or the supervisor was held up", failed=True)
        elif previous is not None:
            self._tick = Tick(self._tick.time, None)
            for _ in range(skipped):
                if self.phase != EXPLORE or self.step < self._task.horizon:
                    self._note(None, previous, recovering=False)

    def _send(
        self, u: Array, safe: bool = False, recovering: bool = False, noted: bool = True
    ) -> None:
        self._port.command(u, safe)
        self.asking = False
        if noted:
            self._note(self._tick.time, u, recovering or safe)

    def _note(self, time: float | None, u: Array, recovering: bool) -> None:
        self.ledger.apply(time, u)
        self._recovering = recovering
        if self.phase == EXPLORE:
            self._effort["recovery_energy" if recovering else "energy"] += self._task.energy(u)
        elif self.phase == RESET:
            self._effort["reset_energy"] += self._task.energy(u)
            self._effort["reset_time"] += self._task.dt
        elif self.phase == SERVE and not self._endless:
            x = self._tick.state
            self._served.append((self._served[-1][0] if x is None else x, u))
        self.step += self.phase in _ASKED

    def _enter(self, phase: str, ended_at: float | None = None) -> None:
        if self.phase == EXPLORE:
            self.ledger.end(ended_at)
            if self.step and not self._options.dry_run:
                self._port.episode_done(self.episode, Effort(**self._effort))
                self.episode += 1
                self.cleared = None
            self._effort = dict.fromkeys(Effort._fields, 0.0)
        self.phase, self.reason, self.failed = phase, "", False
        self.step = self._answered = 0
        self._placing = self._placed = False
        self._homing = Homing(self._task) if phase == RESET and self._mode == "fallback" else None
        if phase in _ASKED:
            self._teleports &= self._mode == "manual"
            self._served = []
        if phase == EXPLORE:
            self.ledger.begin(self.episode)
