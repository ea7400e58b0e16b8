"""Getting back to the start between episodes. Simulated runs and the supervisor share the rule."""

from collections import deque
from typing import Literal

import numpy as np

from task_explore.records import Array
from task_explore.task.ranges import distance_from_starts
from task_explore.task.robot import ResetSpec
from task_explore.task.task import Task

ResetMode = Literal["fallback", "manual", "none"]

# A robot that only swings through the start is not home.
SETTLING_TIME = 0.15  # s
RESTING_TIME = 1.0  # s within the tolerances of one place, which bounds the speed that is left


def reset_spec(task: Task) -> ResetSpec:
    """The task's `robot.reset`, or the defaults."""
    return task.robot.reset if task.robot else ResetSpec()


def reset_mode(task: Task, simulated: bool) -> ResetMode:
    """As the task says. In simulation, `manual` is a teleport, and so is saying nothing."""
    robot = task.robot
    if robot is not None and robot.reset.mode is not None:
        return robot.reset.mode
    stated = robot is not None and "reset" in robot.model_fields_set
    return "fallback" if task.fallback and (stated or not simulated) else "manual"


class Homing:
    """One drive back to the start: call `arrived` once a step, until it or `timed_out` is true."""

    def __init__(self, task: Task) -> None:
        spec = reset_spec(task)
        self._task, self._timeout = task, spec.timeout
        self._tolerances = np.array(spec.tolerances(task.states))
        self._steps = self._inside = 0
        self._distance = np.full(len(task.states), np.inf)

    def arrived(self, x: Array) -> bool:
        """Whether the robot has now stayed within the tolerances. NaN is a lost state."""
        self._steps += 1
        if np.isnan(x).any():
            return False
        self._distance = distance_from_starts(self._task, x)
        self._inside = self._inside + 1 if (self._distance <= self._tolerances).all() else 0
        return self._inside * self._task.dt >= SETTLING_TIME - 1e-9

    @property
    def timed_out(self) -> bool:
        """Whether the task's reset timeout has passed."""
        return self._steps * self._task.dt > self._timeout

    def failure(self) -> str:
        """What kept the robot from arriving, and the ways out."""
        worst = int(np.argmax(np.minimum(self._distance, 1e300) / self._tolerances))
        return (
            f"the fallback did not bring the robot to rest at `start` in {self._timeout:g} s: "
            f"'{self._task.states[worst]}' is {self._distance[worst]:.3g} away, and its tolerance "
            f"is {self._tolerances[worst]:g}. Mend `fallback`, check that commands reach the "
            "motors with the right sign, or under robot.reset raise "
            "`tolerance` or `timeout`, or list the state in `free`"
        )


class Braking:
    """Before a reset by hand the fallback brings the robot to rest, wherever that is."""

    def __init__(self, task: Task) -> None:
        spec = reset_spec(task)
        self._tolerances = np.array(spec.tolerances(task.states))
        self._recent: deque[Array] = deque(maxlen=max(round(RESTING_TIME / task.dt), 2))
        self._steps_left = spec.timeout / task.dt

    def is_over(self, x: Array) -> bool:
        """Call this once a step. True when the robot rests, or the reset's timeout has passed."""
        self._recent.append(x)
        self._steps_left -= 1
        full = len(self._recent) == self._recent.maxlen
        resting = full and (np.ptp(self._recent, axis=0) <= self._tolerances).all()
        return bool(resting) or self._steps_left < 0
