"""The keys of a world file. Wherever a bare number could be misread, its unit is required."""

import re
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from task_explore.errors import shorten
from task_explore.task.reading import Number
from task_explore.task.section import Section, check_format

FORMAT = 1
_SECONDS = {"s": 1.0, "sec": 1.0, "second": 1.0, "seconds": 1.0, "ms": 1e-3}


class Duration(NamedTuple):
    """A time as it was written: one of the two is 0."""

    seconds: float = 0.0
    steps: float = 0.0


def _duration(given: Any) -> Duration:
    match = re.fullmatch(r"(\d*\.?\d+(?:e-?\d\d?)?)\s*([a-z]*)", str(given).strip().lower()[:40])
    if match and match[2] in ("step", "steps"):
        return Duration(steps=float(match[1]))
    if match and (match[2] in _SECONDS or float(match[1]) == 0):
        return Duration(seconds=float(match[1]) * _SECONDS.get(match[2], 0.0))
    raise ValueError(
        f"'{shorten(given)}' is not a time with its unit: write 0.1 s, 100 ms or 2 steps"
    )


def _fraction(given: Any) -> Any:
    match = re.fullmatch(r"(-?\d*\.?\d+)\s*%", str(given).strip()[:40])
    return float(match[1]) / 100 if match else given


def _per_state(given: Any) -> Any:
    return given if isinstance(given, dict) else {EVERY_STATE: given}


EVERY_STATE = "(every state)"
Time = Annotated[Duration, BeforeValidator(_duration)]
Fraction = Annotated[float, BeforeValidator(_fraction)]
PerState = Annotated[
    dict[str, Annotated[Number, Field(ge=0, lt=1e50)]], BeforeValidator(_per_state)
]


class Spread(Section):
    """Independent Gaussian noise: one number for every state, or a number by state."""

    std: PerState = Field(default_factory=dict)
    variance: PerState = Field(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _says_which(cls, given: Any, handler: Any) -> Any:
        if given in ("0", "0.0"):
            return handler({})
        if isinstance(given, dict) and {str(key).lower() for key in given} <= {"std", "variance"}:
            if len(given) > 1:
                raise ValueError("give std or variance, not both")
            return handler(given)
        raise ValueError(
            "say whether this is a standard deviation or a variance: write {std: 0.1} or "
            "{variance: 0.01}, or by state {std: {STATE: 0.1}}"
        )


class VehicleSpec(Section):
    """What the PyBullet vehicles have in common."""

    states: ClassVar[tuple[str, ...]]  # a task picks from these, by name
    inputs: ClassVar[tuple[str, ...]]

    urdf: str | None = None  # relative to the world file
    payload: Annotated[Fraction, Field(ge=-0.5, le=3)] = 0.0  # of the vehicle's own mass
    disturbance: Annotated[float, Field(ge=0, le=50)] = 0.0  # m/s^2, std; new at every step


class QuadrotorSpec(VehicleSpec):
    """Four rotors in an X under an onboard attitude loop. World frame, z up; body rates."""

    states = (
        *("px", "py", "pz", "vx", "vy", "vz"),
        *("roll", "pitch", "yaw", "roll_rate", "pitch_rate", "yaw_rate"),
    )
    inputs = ("ax", "ay", "az")

    wind: tuple[float, float, float] = (0.0, 0.0, 0.0)  # m/s
    drag: NonNegativeFloat = 0.3  # 1/s: deceleration of the empty vehicle per air speed
    arm: PositiveFloat = 0.028  # m, from the centre to each rotor along x and along y
    thrust_to_weight: PositiveFloat = 2.25  # of the empty vehicle, all rotors at full speed
    thrust_gain: NonNegativeFloat = 1.0  # thrust delivered per thrust asked
    torque_per_thrust: PositiveFloat = 0.006  # m
    rotor_lag: PositiveFloat = 0.02  # s
    attitude_bandwidth: PositiveFloat = 15.0  # rad/s
    max_tilt: Annotated[float, Field(gt=0, lt=1.5)] = 0.6  # rad


class RacecarSpec(VehicleSpec):
    """Ackermann steering and driven rear wheels. States are those of the rear axle's middle."""

    states = ("px", "py", "heading", "v", "v_side", "omega", "steering_angle")
    inputs = ("speed", "steer")

    friction: PositiveFloat = 1.05  # the tyres slip where they would need more
    speed_gain: float = 1.0  # wheel speed reached per speed asked
    speed_lag: PositiveFloat = 0.2  # s
    motor_torque: PositiveFloat = 0.5  # N m, at each rear wheel
    steering_gain: float = 1.0
    steering_offset: float = 0.0  # rad
    steering_rate: PositiveFloat = 3.2  # rad/s
    max_steering: Annotated[float, Field(gt=0, lt=1)] = 0.42  # rad


class GymSpec(Section):
    """A Gymnasium environment, and the task's states in its observation `obs0`, `obs1`, ..."""

    id: str = Field(max_length=200)
    states: dict[str, str] = Field(default_factory=dict)


def _named(given: Any) -> Any:
    return {"id": given} if isinstance(given, str) else given


class ChangeSpec(Section):
    """New values, from `at` on, for what the world file has under the same keys."""

    at: Time
    define: dict[str, str] = Field(default_factory=dict)
    quadrotor: QuadrotorSpec | None = None
    racecar: RacecarSpec | None = None


class WorldSpec(Section):
    """A world file, before it is checked against a task."""

    format: int = FORMAT
    define: dict[str, str] = Field(default_factory=dict)
    dynamics: dict[str, str] | None = None
    noise: Spread | None = None
    quadrotor: QuadrotorSpec | None = None
    racecar: RacecarSpec | None = None
    gymnasium: Annotated[GymSpec | None, BeforeValidator(_named)] = None
    sensor_noise: Spread | None = None
    delay: Time = Duration()
    jitter: Time = Duration()
    dropped: Annotated[Fraction, Field(ge=0, le=0.9)] = 0.0
    changes: list[ChangeSpec] = Field(default_factory=list, max_length=100)

    @model_validator(mode="wrap")
    @classmethod
    def _version_first(cls, given: Any, handler: Any) -> Any:
        check_format(given, "world", FORMAT)
        # A vehicle's key with nothing under it is that vehicle, with its defaults.
        bare = [key for key in ("quadrotor", "racecar") if given.get(key, {}) is None]
        return handler(given | {key: {} for key in bare})
