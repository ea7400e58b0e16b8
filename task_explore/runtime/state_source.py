"""From the robot's messages to control steps, on a running clock or in lock-step."""

import math
from collections import deque
from typing import Any

import numpy as np

from task_explore.bindings.tracking import StateTracker
from task_explore.records import Array, is_number
from task_explore.runtime.step_clock import Source, StepClock, Tick
from task_explore.task.task import Task

ROUNDING = 1e-6  # allows for fields of single precision


def breach(task: Task, x: Array) -> str:
    """Which limit the state breaks, if any."""
    low, high = task.state_bounds
    for index in np.flatnonzero((x < low) | (x > high)):
        limits = f"[{low[index]:g}, {high[index]:g}]"
        return f"{task.states[index]} = {x[index]:.4g} is outside its limits {limits}"
    return ""


class LockStepSource:
    """The simulator sends one round of messages for each command. NaN ones are lost.

    A quaternion gives back an angle only to rounding, and a planner amplifies that until the model
    differs from that of `run`. So each round also has the plain state, to undo the rounding.
    """

    deadline, frame, origin = math.inf, "", ()

    def __init__(self, task: Task) -> None:
        self._tracker = StateTracker(task)
        self.bindings = self._tracker.sources
        self._counts, self._dt = [0] * (len(self.bindings) + 1), task.dt
        self._unrounded = task.start_state
        self._states: deque[tuple[float, Array]] = deque(maxlen=2)
        self._tick: Tick | None = None

    def hear(self, source: int, message: Any, now: float) -> str:
        """Take in a message."""
        self._tracker.update(source, message)
        self._count(source)
        return ""

    def hear_unrounded(self, message: Any) -> None:
        """Take in the round's plain state."""
        self._unrounded = np.array(message.position)
        self._count(len(self.bindings))

    def _count(self, source: int) -> None:
        self._counts[source] += 1
        if min(self._counts) < max(self._counts):
            return
        state, plain = self._tracker.state, self._unrounded
        with np.errstate(invalid="ignore"):
            state = np.where(np.abs(state - plain) <= ROUNDING * (1 + np.abs(plain)), plain, state)
        time, usable = (self._counts[0] - 1) * self._dt, is_number(state).all()
        self._states.append((time, np.where(usable, state, np.nan)))
        self._tick = Tick(time, state if usable else None)

    def state_at(self, time: float, now: float) -> Array | None:
        """The state of one of the last two steps."""
        return next(state for then, state in self._states if then == time)

    def tick(self, now: float) -> Tick | None:
        """The step that is due, if any."""
        tick, self._tick = self._tick, None
        return tick

    def objection(self, now: float) -> str:
        """Nothing: the first state waits for the supervisor."""
        return ""

    def misplacement(self) -> str:
        """Nothing: a simulation begins at the start."""
        return ""

    def put_back(self) -> None:
        """The next state is at the start."""
        self._tracker.restart()


class LiveSource:
    """A robot, or a simulator that does not wait."""

    def __init__(self, task: Task) -> None:
        self._tracker = StateTracker(task)
        self.bindings = self._tracker.sources
        self._task = task
        sources = [Source(b.topic, b.indices, b.timeout, task.dt) for b in self.bindings]
        self._clock = StepClock(sources, task.dt)
        self.state_at, self.tick = self._clock.state_at, self._clock.tick
        self.fix_rates = self._clock.fix_rates
        self._unreadable = self.frame = ""
        self.origin: list[float] = []  # the robot's own state where it was started

    @property
    def deadline(self) -> float:
        """When to call `tick` at the latest."""
        return self._clock.deadline

    def hear(self, source: int, message: Any, now: float) -> str:
        """Take in a message. Returns the fault that it shows, if any."""
        binding, topic = self.bindings[source], self._clock.sources[source]
        try:
            steady, stamp = self._tracker.update(source, message), binding.stamp(message)
            values: Array = self._tracker.state[binding.indices]
        except (ArithmeticError, ValueError) as error:
            # No news, as when another driver's joints share the topic.
            self._unreadable = str(error)
            return ""
        self.frame = self.frame or binding.frame(message)
        jump = topic.hear(now, None if stamp is None else stamp / 1e9, values)
        if not steady:
            return f"the robot's estimate on {binding.topic} jumped"
        if jump:
            return (
                f"the stamps on {binding.topic} jumped by {jump:+.3g} s against this node's clock "
                "(a simulated robot needs use_sim_time)"
            )
        return topic.slowed

    def objection(self, now: float) -> str:
        """Why the robot should not be started, if it should not."""
        objection = self._clock.objection(now)
        return (self._clock.problem(now) and self._unreadable) or objection

    def misplacement(self) -> str:
        """Which limit the robot is known to be outside, if any."""
        if not self._task.robot:
            return ""
        # The fallback would drive a robot home from anywhere, even from another frame's zero.
        taken = np.isin(self._task.states, [] if self.origin else self._task.robot.origin)
        outside = breach(self._task, np.where(taken, self._task.start_state, self._tracker.state))
        remedy = "launch again" if self.origin else "list the state in robot.origin"
        return outside and f"{outside}: move the robot inside, or {remedy}"

    def take_origin(self) -> None:
        """The robot stands at the start."""
        self.origin = self._tracker.state.tolist()
        self._tracker.take_origin()
        self.put_back()

    def put_back(self) -> None:
        """The robot was moved to the start, by hand or by a teleport."""
        self._tracker.restart()
        self._clock.restart(self._tracker.state)
