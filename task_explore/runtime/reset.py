"""How the supervisor gets the robot to the start: by the fallback, by hand, or by a teleport."""

import numpy as np

from task_explore.plants.homing import Braking, Homing, reset_mode
from task_explore.records import Array
from task_explore.runtime.options import Options
from task_explore.task.task import Task


class Reset:
    """The progress of the present reset."""

    def __init__(self, task: Task, options: Options) -> None:
        self._task, self._dry_run = task, options.dry_run
        self._mode = reset_mode(task, simulated=not options.robot)
        self.by_hand = self._mode == "manual" and options.robot
        self._teleports = not options.robot  # to the first episode, whatever the mode
        self._homing: Homing | None = None
        self.braking: Braking | None = None
        self.placing = self.placed = False

    @property
    def lets_go(self) -> bool:
        """Whether the robot waits to be put back, so that it may be moved in any way."""
        return self._mode == "manual" and not self.braking

    @property
    def wants_teleport(self) -> bool:
        """Whether the simulator has yet to be asked for one."""
        return self._teleports and not (self.placed or self.placing)

    @property
    def failure(self) -> str:
        """Why the fallback has not brought the robot home, once its time is up."""
        return self._homing.failure() if self._homing and self._homing.timed_out else ""

    def begin(self) -> None:
        """The robot is not known to be at the start."""
        self.placing = self.placed = False
        self._homing = Homing(self._task) if self._mode == "fallback" else None

    def leave(self) -> None:
        """An episode takes the robot from the start."""
        self._teleports &= self._mode == "manual"

    def brake(self) -> None:
        """The robot may be moving. If it is to be put back, the fallback stops it first."""
        if self._mode == "manual" and self._task.fallback:
            self.braking = Braking(self._task)

    def see(self, x: Array) -> None:
        """Take in the state of a step between episodes."""
        if self.braking and self.braking.is_over(x):
            self.braking = None

    def is_done(self, x: Array | None) -> bool:
        """Call this once a step, while the other nodes are ready."""
        if self.placing:
            return False
        if self._mode == "none" or self.placed or self._dry_run:
            return True
        lost = np.full(len(self._task.states), np.nan)
        return self._homing is not None and self._homing.arrived(lost if x is None else x)
