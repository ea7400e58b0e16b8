"""A body that follows a world's next-state expressions, on plain floats for speed."""

import math

import numpy as np

from task_explore.errors import DataError
from task_explore.models.dynamics import covariance_root
from task_explore.plants.world import World
from task_explore.records import LARGEST_VALUE, Array
from task_explore.task.task import Task


class Equations:
    """x_next = f(x, u) + w."""

    def __init__(self, task: Task, world: World) -> None:
        self._task, self._world = world.lifted or task, world
        self._next = world.next_state.on_floats
        self._state = self._task.start_state
        self.noise = covariance_root(world.noise)

    def place(self, state: Array, seed: int = 0) -> Array:
        """Teleport."""
        self._state = self._task.at_rest(state)
        return self._state[: len(state)]

    def advance(self, u: Array, disturbance: Array) -> Array:
        """One step."""
        try:
            values = self._next(*self._state.tolist(), *u.tolist())
            sound = math.hypot(*values) < LARGEST_VALUE
        except (ArithmeticError, ValueError, TypeError):  # TypeError: a complex power
            sound = False
        if not sound:
            names, at = self._task.states + self._task.inputs, (*self._state, *u)
            where = ", ".join(
                f"{name} = {value:.3g}" for name, value in zip(names, at, strict=True)
            )
            raise DataError(
                f"{self._world.origin}: the next state overflows or is undefined at {where}: "
                "check `dynamics`, or keep the robot in range with `limits` and a `fallback`"
            )
        self._state = np.array(values)
        measured = self._state[: len(disturbance)]
        measured += disturbance
        return measured

    def become(self, world: World) -> None:
        """Follow these equations from now on."""
        self._next = world.next_state.on_floats

    def close(self) -> None:
        """Nothing is held."""
