"""From a world to a plant. PyBullet is loaded only for a vehicle."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from task_explore.errors import UsageError
from task_explore.plants.analytic import Equations
from task_explore.plants.gym import Environment
from task_explore.plants.plant import Body, Plant
from task_explore.plants.spec import QuadrotorSpec
from task_explore.plants.world import World
from task_explore.task.task import Task


def make_plant(task: Task, world: World, seed: int = 0, window: bool = False) -> Plant:
    """A simulated robot, at the task's start. `window` shows a PyBullet vehicle in real time."""
    return Plant(task, world, _body(task, world, window), seed)


def _body(task: Task, world: World, window: bool) -> Body:
    if world.vehicle is None or world.urdf is None:
        if window:
            raise UsageError("only the PyBullet vehicles have a window: drop --window")
        if world.environment:
            return Environment(task, world.environment, world.origin)
        return Equations(task, world)
    try:
        with _quiet():
            from task_explore.plants.quadrotor import Quadrotor
            from task_explore.plants.racecar import Racecar
    except ModuleNotFoundError as error:
        raise UsageError(f"{world.origin} needs {error.name}: pip install {error.name}") from None
    if isinstance(world.vehicle, QuadrotorSpec):
        return Quadrotor(task, world.vehicle, world.urdf, window)
    return Racecar(task, world.vehicle, world.urdf, window)


@contextmanager
def _quiet() -> Iterator[None]:
    """On import, PyBullet's C code prints its build time through the progress bar."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
