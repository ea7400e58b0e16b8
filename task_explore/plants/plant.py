"""A simulated robot behind `reset` and `step`: a body, a link to it, and its sensors."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from task_explore.errors import DataError
from task_explore.plants.link import Link
from task_explore.plants.world import World
from task_explore.records import Array
from task_explore.task.ranges import draw_starts
from task_explore.task.task import Task

# Keeps the world's random numbers apart from a learner's that has the same seed.
_STREAM = int.from_bytes(b"world", "big")


class Body(Protocol):
    """True dynamics. `noise` turns independent standard normal numbers into a disturbance."""

    noise: Array

    def place(self, state: Array, seed: int) -> Array: ...
    def advance(self, u: Array, disturbance: Array) -> Array: ...
    def become(self, world: World) -> None: ...
    def close(self) -> None: ...


class Plant:
    """Made by `make_plant`. Chance depends on the seed and the episode alone, never on inputs."""

    true_state: Array  # for scoring: a learner gets only what `reset` and `step` return

    def __init__(self, task: Task, world: World, body: Body, seed: int) -> None:
        self._task, self._world, self._body, self._seed = task, world, body, seed
        self._shape = (len(task.inputs),)
        self._restart(0)
        self._episode = -1

    def reset(self, episode: int | None = None) -> Array:
        """Teleport to a start, and begin `episode` (by default the next; the first is 0)."""
        self._restart(self._episode + 1 if episode is None else episode)
        return self._measure()

    def step(self, u: ArrayLike) -> Array:
        """Send `u` and wait one step. The state is all NaN when its message is lost."""
        u = np.asarray(u, dtype=np.float64)
        if u.shape != self._shape:
            raise DataError(f"the input has shape {u.shape}: give {', '.join(self._task.inputs)}")
        while self._changes and self._changes[0][0] <= self._steps:
            self._body.become(self._changes.pop(0)[1])
        self._steps += 1
        if self._link:
            u = self._link.send(u)
        self.true_state = self._body.advance(u, next(self._disturbances))
        measured = self._measure()
        if self._world.dropped and self._losses.random() < self._world.dropped:
            measured.fill(np.nan)
        return measured

    def close(self) -> None:
        """Free the simulator."""
        self._body.close()

    def __enter__(self) -> "Plant":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _restart(self, episode: int) -> None:
        task, world, self._episode = self._task, self._world, episode

        def stream(number: int) -> np.random.Generator:
            return np.random.default_rng([self._seed, _STREAM, episode, number])

        self._changes, self._steps = list(world.changes), 0
        if world.changes:
            self._body.become(world)
        self._disturbances = _gaussian(stream(0), self._body.noise)
        self._errors = self._link = None
        if world.sensor_noise.any():
            self._errors = _gaussian(stream(1), np.diag(np.sqrt(world.sensor_noise)))
        if world.delay or world.jitter or world.dropped:
            delay, jitter = world.delay / task.dt, world.jitter / task.dt
            self._link = Link(task.trim_input, delay, jitter, world.dropped, stream(2))
            self._losses = stream(3)
        rng = stream(4)
        self.true_state = self._body.place(draw_starts(task, rng, 1)[0], int(rng.integers(2**31)))

    def _measure(self) -> Array:
        if self._errors is None:
            return self.true_state.copy()
        return self.true_state + next(self._errors)


def _gaussian(rng: np.random.Generator, factor: Array) -> Iterator[Array]:
    while True:
        yield from rng.standard_normal((64, len(factor))) @ factor.T
