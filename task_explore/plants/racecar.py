"""A PyBullet car that takes a speed and a steering angle. Its tyres grip by contact friction."""

import math
from pathlib import Path

import pybullet

from task_explore.bindings.rotations import unwrapped
from task_explore.errors import TaskError
from task_explore.plants.bullet import Vehicle
from task_explore.plants.spec import RacecarSpec
from task_explore.plants.world import World
from task_explore.task.task import Task

_REAR = ("rear_left_axle", "rear_right_axle")
_FRONT = ("front_left_axle", "front_right_axle")
_STEERING = ("left_steering", "right_steering")


class Racecar(Vehicle):
    """A rate-limited steering servo, and a lagging speed loop with limited torque."""

    longest_tick = 0.01
    camera_distance = 2.5

    def __init__(self, task: Task, spec: RacecarSpec, urdf: Path, window: bool) -> None:
        super().__init__(task, spec, urdf, window)
        self._spec = spec
        count = pybullet.getNumJoints(self.body, **self.on)
        described = [pybullet.getJointInfo(self.body, joint, **self.on) for joint in range(count)]
        joints = {info[1].decode(): info[0] for info in described}
        if missing := [name for name in (*_REAR, *_FRONT, *_STEERING) if name not in joints]:
            self.close()
            raise TaskError(f"{urdf}: add the joints {', '.join(missing)}, as in sim/racecar.urdf")
        self._rear, self._front, self._steering = (
            [joints[name] for name in names] for names in (_REAR, _FRONT, _STEERING)
        )
        # Joint origins and the base's pose are both given from the centre of mass.
        rear, front = described[self._rear[0]][14], described[self._steering[0]][14]
        self._axle = (rear[0], 0.0, rear[2])
        self._wheelbase, self._half_track = front[0] - rear[0], rear[1]
        self._radius = pybullet.getCollisionShapeData(self.body, self._rear[0], **self.on)[0][3][0]
        self._grip()
        # Every joint starts with a motor that brakes it.
        pybullet.setJointMotorControlArray(
            self.body, self._front, pybullet.VELOCITY_CONTROL, forces=(0, 0), **self.on
        )
        self._response = 1 - math.exp(-self.tick / spec.speed_lag)
        self._speed = self._angle = self._heading = 0.0

    def become(self, world: World) -> None:
        super().become(world)
        self._grip()

    def _grip(self) -> None:
        for wheel in self._rear + self._front:
            pybullet.changeDynamics(
                self.body, wheel, lateralFriction=self._spec.friction, **self.on
            )

    def _place(self, state: dict[str, float]) -> None:
        px, py, self._heading, self._speed, side, omega, self._angle = state.values()
        if self._speed and not self._angle:
            self._angle = math.atan(omega * self._wheelbase / self._speed)
        attitude = pybullet.getQuaternionFromEuler((0, 0, self._heading))
        x, y, z = pybullet.rotateVector(attitude, self._axle)
        velocity = pybullet.rotateVector(attitude, (self._speed, side - omega * self._axle[0], 0))
        centre = (px - x, py - y, self._radius - z)
        pybullet.resetBasePositionAndOrientation(self.body, centre, attitude, self.client)
        pybullet.resetBaseVelocity(self.body, velocity, (0, 0, omega), self.client)
        angles, spins = self._wheels()
        for joint, spin in zip(self._rear + self._front, spins * 2, strict=True):
            pybullet.resetJointState(self.body, joint, 0, spin, self.client)
        for joint, angle in zip(self._steering, angles, strict=True):
            pybullet.resetJointState(self.body, joint, angle, 0, self.client)

    def _wheels(self) -> tuple[list[float], list[float]]:
        """Left and right steering angles and rear wheel spins, all about one centre of turn."""
        curvature = math.tan(self._angle) / self._wheelbase
        ratios = (1 - curvature * self._half_track, 1 + curvature * self._half_track)
        angles = [math.atan2(curvature * self._wheelbase, ratio) for ratio in ratios]
        return angles, [self._speed * ratio / self._radius for ratio in ratios]

    def _actuate(self, command: list[float], force: list[float]) -> None:
        spec, (speed, steer) = self._spec, command
        self._speed += self._response * (spec.speed_gain * speed - self._speed)
        wanted = spec.steering_gain * steer + spec.steering_offset
        wanted, reach = (
            min(max(wanted, -spec.max_steering), spec.max_steering),
            spec.steering_rate * self.tick,
        )
        self._angle += min(max(wanted - self._angle, -reach), reach)
        angles, spins = self._wheels()
        pybullet.setJointMotorControlArray(
            self.body,
            self._steering,
            pybullet.POSITION_CONTROL,
            targetPositions=angles,
            positionGains=(1, 1),
            **self.on,
        )
        pybullet.setJointMotorControlArray(
            self.body,
            self._rear,
            pybullet.VELOCITY_CONTROL,
            targetVelocities=spins,
            forces=(spec.motor_torque,) * 2,
            **self.on,
        )
        centre = pybullet.getBasePositionAndOrientation(self.body, self.client)[0]
        pybullet.applyExternalForce(self.body, -1, force, centre, pybullet.WORLD_FRAME, self.client)

    def _signals(self) -> tuple[float, ...]:
        centre, attitude = pybullet.getBasePositionAndOrientation(self.body, self.client)
        (vx, vy, _), (_, _, omega) = pybullet.getBaseVelocity(self.body, self.client)
        x, y, _ = pybullet.rotateVector(attitude, self._axle)
        heading = self._heading = unwrapped(
            pybullet.getEulerFromQuaternion(attitude)[2], self._heading
        )
        cos, sin = math.cos(heading), math.sin(heading)
        forward, side = cos * vx + sin * vy, cos * vy - sin * vx + omega * self._axle[0]
        return centre[0] + x, centre[1] + y, heading, forward, side, omega, self._angle
