"""What counts as small, in the unit of each state and input, from the task and the readings."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from task_explore.records import Array
from task_explore.task.task import Task

Mask = NDArray[np.bool_]

WINDOW = 20  # steps over which evidence is summed
MEMORY = 500  # steps over which a variance is averaged
SAMPLES = 64  # steps from which noise is judged


def dead_band(task: Task) -> Array:
    """(n_u,): how far from trim an input may be and still move nothing, as under stiction.

    It is a quarter of the way to the input's limit, or the amplitude of exploration if less.
    """
    room = np.abs(task.input_bounds - task.trim_input).max(axis=0)
    return np.minimum(room / 4, task.input_scale * np.sqrt(task.power / len(task.inputs)))


class Step(NamedTuple):
    """From one reading to the next. Arrays are (n_x,), but for the input."""

    reading: Array
    change: Array
    expected: Array  # the change by `known` and the model; 0 where neither speaks
    stiction: Array  # how much of that an input inside the dead band could make
    sent: Array | None  # (n_u,), or None if the robot was not following our inputs


class MeanSquare:
    """A running mean of squares for each state, which forgets over `MEMORY` steps."""

    def __init__(self, size: int) -> None:
        self.value, self._count = np.zeros(size), np.zeros(size)

    @property
    def root(self) -> Array:
        """The root mean square."""
        return np.sqrt(self.value)

    def add(self, sample: Array, where: Mask | bool = True) -> None:
        """Take in the marked entries."""
        self._count = np.minimum(self._count + where, MEMORY)
        self.value += where * (sample**2 - self.value) / np.maximum(self._count, 1)

    def assume(self, value: Array, where: Mask) -> None:
        """Begin again from an estimate that is worth twenty samples."""
        self.value, self._count = (
            np.where(where, value, self.value),
            np.where(where, 20, self._count),
        )


class Scales:
    """Each state's size, resolution and noise, as learned from the readings that were believed."""

    def __init__(self, task: Task) -> None:
        self.known = np.isin(task.states, task.known_states)
        self._span = task.state_bounds[1] - task.state_bounds[0]
        self.lowest, self.highest = task.start_state, task.start_state
        self.size = np.minimum(self._span, 4.0)
        # The least change seen. Until there is one, the coarsest encoder that would be of use.
        self.resolution = np.where(np.isfinite(self._span), self._span / 40, 1.0)
        self.innovation = MeanSquare(len(task.states))
        self.chance_of_repeat = np.ones(len(task.states))  # by noise; 1 if it may lie still
        self.grid = self.resolution.copy()  # the least gap between any two recent readings
        self.at_rest = np.zeros(len(task.states))  # the mean square change under steady inputs
        self.error_at_rest = np.full(len(task.states), np.inf)  # the innovation's size under them
        self._calm: deque[Step] = deque(maxlen=SAMPLES)  # steps under unchanging inputs
        self._recent: deque[Step] = deque(maxlen=SAMPLES)
        self._count = 0

    @property
    def least_move(self) -> Array:
        """A movement that each state's sensor is sure to show."""
        return 2 * self.resolution + 1e-4 * self.size

    def add(self, step: Step, calm: bool) -> None:
        """A repeat says nothing of the noise: an encoder at rest is exact until it moves."""
        moved = step.change != 0
        if step.sent is not None:  # before the start, readings have the robot's own origin
            self.lowest = np.minimum(self.lowest, step.reading)
            self.highest = np.maximum(self.highest, step.reading)
            self.size = np.minimum(self._span, 4 * np.maximum(self.highest - self.lowest, 1.0))
        np.minimum(self.resolution, np.abs(step.change), out=self.resolution, where=moved)
        self.innovation.add(step.change - step.expected, moved)
        self._recent.append(step)
        if calm:
            self._calm.append(step)
        self._count += 1
        if self._count % 8 == 0:
            grid, chance = self._judge(self._recent)
            self.grid = np.minimum(self.grid, grid)
            # An input can shake a learned state just as noise does, but hardly its integral.
            chance = np.where(self.known, chance, 1.0)
            if calm:
                changes = np.array([(step.change, step.expected) for step in self._calm])
                self.at_rest = np.square(changes[:, 0]).mean(axis=0)
                self.error_at_rest = np.sqrt(np.square(changes[:, 0] - changes[:, 1]).mean(axis=0))
                chance = np.minimum(chance, self._judge(self._calm)[1])
            self.chance_of_repeat = np.minimum(self.chance_of_repeat, chance)

    def _judge(self, steps: deque[Step]) -> tuple[Array, Array]:
        """The grid that the readings lie on, and the chance of a repeat where they are noise."""
        changes = np.array([step.change for step in steps])
        gaps = np.diff(np.sort([step.reading for step in steps], axis=0), axis=0)
        apart = gaps > 1e-9 * self.size  # two sums of the same counts may differ by rounding
        grid = gaps.min(axis=0, where=apart, initial=1e100)
        if len(steps) < 16:
            return grid, np.ones(len(grid))
        chance = np.maximum(grid / (np.abs(changes).mean(axis=0) + 1e-100), 1 - apart.mean(axis=0))
        # White noise reverses two changes of three, and motion hardly any.
        noisy = (changes[1:] * changes[:-1] < 0).mean(axis=0) > 0.45
        return grid, np.where(noisy & (chance < 0.05), chance, 1.0)
