"""What the PyBullet vehicles share: a floor, a URDF and a fixed physics step."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import pybullet

from task_explore.errors import DataError, TaskError
from task_explore.plants.spec import VehicleSpec
from task_explore.plants.window import Window
from task_explore.plants.world import World
from task_explore.records import Array
from task_explore.task.task import Task

GRAVITY = 9.81  # m/s^2


class Vehicle(ABC):
    """A body in its own physics server, with its states and inputs in the task's order."""

    longest_tick: float  # s
    camera_distance: float  # m

    def __init__(self, task: Task, spec: VehicleSpec, urdf: Path, window: bool) -> None:
        self.client = pybullet.connect(pybullet.DIRECT)
        self._window: Window | None = None
        self.on = {"physicsClientId": self.client}
        self.noise = spec.disturbance * np.eye(3)
        self._ticks = math.ceil(task.dt / self.longest_tick - 1e-9)
        self.tick = task.dt / self._ticks
        self._task, self._names = task, spec.states
        self._states = [spec.states.index(name) for name in task.states]
        self._inputs = [spec.inputs.index(name) for name in task.inputs]
        self._input_count = len(spec.inputs)

        pybullet.setGravity(0, 0, -GRAVITY, **self.on)
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=self.tick,
            numSolverIterations=30,
            deterministicOverlappingPairs=1,
            **self.on,
        )
        plane = pybullet.createCollisionShape(pybullet.GEOM_PLANE, **self.on)
        self.floor = pybullet.createMultiBody(0, plane, **self.on)
        pybullet.changeDynamics(self.floor, -1, lateralFriction=1.0, **self.on)
        try:
            flags = pybullet.URDF_USE_INERTIA_FROM_FILE
            self.body = pybullet.loadURDF(str(urdf), flags=flags, **self.on)
        except pybullet.error:
            self.close()
            raise TaskError(f"{urdf}: PyBullet cannot read this URDF: check the file") from None
        links = range(-1, pybullet.getNumJoints(self.body, **self.on))
        masses = [pybullet.getDynamicsInfo(self.body, link, **self.on)[0] for link in links]
        self.empty_mass = sum(masses)
        self._base_mass, _, self.inertia = pybullet.getDynamicsInfo(self.body, -1, **self.on)[:3]
        self._load(spec.payload)
        if window:
            self._window = Window(urdf, self.camera_distance, task.dt)

    def become(self, world: World) -> None:
        """Take on this world's figures, in the middle of a flight."""
        assert world.vehicle
        self._spec: Any = world.vehicle
        self._load(world.vehicle.payload)

    def _load(self, payload: float) -> None:
        self.mass = self.empty_mass * (1 + payload)
        # A new mass alone would bring an inertia guessed from the shape; and the default
        # damping is a hidden drag.
        pybullet.changeDynamics(
            self.body,
            -1,
            mass=self._base_mass + self.mass - self.empty_mass,
            localInertiaDiagonal=self.inertia,
            linearDamping=0,
            angularDamping=0,
            **self.on,
        )

    def place(self, state: Array, seed: int = 0) -> Array:
        """Teleport. States that the task does not name are 0."""
        self._place(
            dict.fromkeys(self._names, 0.0)
            | dict(zip(self._task.states, state.tolist(), strict=True))
        )
        return self._state()

    def advance(self, u: Array, disturbance: Array) -> Array:
        """Hold the command and the disturbance (m/s^2, world frame) for one control step."""
        command = np.zeros(self._input_count)
        command[self._inputs] = u
        held, force = command.tolist(), (self.mass * disturbance).tolist()
        if not math.isfinite(sum(held)):
            raise DataError(f"the input {u} is not finite: give a number for each")
        for _ in range(self._ticks):
            self._actuate(held, force)
            pybullet.stepSimulation(self.client)
        if self._window:
            self._window.show(*pybullet.getBasePositionAndOrientation(self.body, self.client))
        state = self._state()
        if not math.isfinite(state.sum()):
            raise DataError("the vehicle's physics broke down: check the world's figures and URDF")
        return state

    def close(self) -> None:
        """End the physics server, and its window."""
        if self._window:
            self._window.close()
        if self.client >= 0:
            pybullet.disconnect(self.client)
        self.client, self._window = -1, None

    def _state(self) -> Array:
        signals = self._signals()
        return np.array([signals[index] for index in self._states])

    @abstractmethod
    def _place(self, state: dict[str, float]) -> None: ...

    @abstractmethod
    def _actuate(self, command: list[float], force: list[float]) -> None:
        """Set forces and motors for one tick: PyBullet forgets external forces after each."""

    @abstractmethod
    def _signals(self) -> tuple[float, ...]:
        """Every state that the vehicle has, in the order of its spec."""
