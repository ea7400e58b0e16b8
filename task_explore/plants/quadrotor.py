"""A PyBullet quadrotor whose autopilot takes world-frame acceleration set points.

Zero acceleration is hover as the autopilot understands it: it knows the empty vehicle's mass,
and nothing of payload, drag or wind. It holds the heading at zero.
"""

import math
from pathlib import Path

import pybullet

from task_explore.bindings.rotations import unwrapped
from task_explore.plants.bullet import GRAVITY, Vehicle
from task_explore.plants.spec import QuadrotorSpec
from task_explore.task.task import Task

_DAMPING = 0.85  # of the attitude loop
_YAW_BANDWIDTH = 5.0  # rad/s


class Quadrotor(Vehicle):
    """Rotors are numbered front left, rear left, rear right, front right."""

    longest_tick = 0.005
    camera_distance = 0.8

    def __init__(self, task: Task, spec: QuadrotorSpec, urdf: Path, window: bool) -> None:
        super().__init__(task, spec, urdf, window)
        self._spec = spec
        self._full_thrust = spec.thrust_to_weight * self.empty_mass * GRAVITY / 4
        self._response = 1 - math.exp(-self.tick / spec.rotor_lag)
        self._thrusts, self._yaw = [0.0] * 4, 0.0

    def _place(self, state: dict[str, float]) -> None:
        px, py, pz, vx, vy, vz, roll, pitch, self._yaw, *rates = state.values()
        attitude = pybullet.getQuaternionFromEuler((roll, pitch, self._yaw))
        spin = pybullet.rotateVector(attitude, rates)
        pybullet.resetBasePositionAndOrientation(self.body, (px, py, pz), attitude, self.client)
        pybullet.resetBaseVelocity(self.body, (vx, vy, vz), spin, self.client)
        self._thrusts = [min(self.empty_mass * GRAVITY / 4, self._full_thrust)] * 4

    def _actuate(self, command: list[float], force: list[float]) -> None:
        spec = self._spec
        position, attitude = pybullet.getBasePositionAndOrientation(self.body, self.client)
        velocity, spin = pybullet.getBaseVelocity(self.body, self.client)
        r = pybullet.getMatrixFromQuaternion(attitude)
        self._thrusts = [
            thrust + self._response * (min(max(wanted, 0.0), self._full_thrust) - thrust)
            for thrust, wanted in zip(self._thrusts, self._autopilot(command, r, spin), strict=True)
        ]
        a, b, c, d = (spec.thrust_gain * thrust for thrust in self._thrusts)
        lift, drag = a + b + c + d, spec.drag * self.empty_mass
        total = [
            lift * r[3 * i + 2] + drag * (spec.wind[i] - velocity[i]) + force[i] for i in (0, 1, 2)
        ]
        moments = (
            spec.arm * (a + b - c - d),
            spec.arm * (b + c - a - d),
            spec.torque_per_thrust * (a - b + c - d),
        )
        # World frame throughout: releases of PyBullet differ on a base's own frame.
        torque = pybullet.rotateVector(attitude, moments)
        pybullet.applyExternalForce(
            self.body, -1, total, position, pybullet.WORLD_FRAME, self.client
        )
        pybullet.applyExternalTorque(self.body, -1, torque, pybullet.WORLD_FRAME, self.client)

    def _autopilot(
        self, command: list[float], r: tuple[float, ...], spin: tuple[float, ...]
    ) -> tuple[float, ...]:
        """The thrust asked of each rotor, given the rotation matrix `r` (row by row)."""
        spec = self._spec
        x, y, up = command[0], command[1], max(command[2] + GRAVITY, 0.1 * GRAVITY)
        excess = math.hypot(x, y) / (up * math.tan(spec.max_tilt))
        if excess > 1:
            x, y = x / excess, y / excess
        # Height first: the thrust gives the vertical part asked for, whatever the tilt is.
        share = self.empty_mass * up / max(r[8], 0.5) / 4
        wanted_x, wanted_y, _ = _in_body(r, (x, y, up))
        size = math.hypot(x, y, up)
        errors = (-wanted_y / size, wanted_x / size, -math.atan2(r[3], r[0]))
        bandwidths = (spec.attitude_bandwidth, spec.attitude_bandwidth, _YAW_BANDWIDTH)
        levers = (spec.arm, spec.arm, spec.torque_per_thrust)
        roll, pitch, yaw = (
            inertia * bandwidth * (bandwidth * error - 2 * _DAMPING * rate) / (4 * lever)
            for inertia, bandwidth, error, rate, lever in zip(
                self.inertia, bandwidths, errors, _in_body(r, spin), levers, strict=True
            )
        )
        return (
            share + roll - pitch + yaw,
            share + roll + pitch - yaw,
            share - roll + pitch + yaw,
            share - roll - pitch - yaw,
        )

    def _signals(self) -> tuple[float, ...]:
        position, attitude = pybullet.getBasePositionAndOrientation(self.body, self.client)
        velocity, spin = pybullet.getBaseVelocity(self.body, self.client)
        roll, pitch, yaw = pybullet.getEulerFromQuaternion(attitude)
        self._yaw = unwrapped(yaw, self._yaw)
        rates = _in_body(pybullet.getMatrixFromQuaternion(attitude), spin)
        return (*position, *velocity, roll, pitch, self._yaw, *rates)


def _in_body(r: tuple[float, ...], vector: tuple[float, ...]) -> tuple[float, float, float]:
    x, y, z = vector
    return (
        r[0] * x + r[3] * y + r[6] * z,
        r[1] * x + r[4] * y + r[7] * z,
        r[2] * x + r[5] * y + r[8] * z,
    )
