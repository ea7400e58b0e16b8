"""Quaternions (w, x, y, z) on plain floats: per message, NumPy would cost ten times as much."""

import math
from collections.abc import Sequence

Quaternion = tuple[float, float, float, float]
Vector = tuple[float, float, float]


def euler_angle(q: Sequence[float], angle: str) -> float:
    """Roll, pitch or yaw (about the fixed x, y and z axes, in that order); NaN if q is zero."""
    w, x, y, z = q
    norm = w * w + x * x + y * y + z * z
    if not 0 < norm < math.inf:
        return math.nan
    if angle == "roll":
        return math.atan2(2 * (w * x + y * z), w * w - x * x - y * y + z * z)
    if angle == "pitch":
        return math.asin(max(-1.0, min(1.0, 2 * (w * y - x * z) / norm)))
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


def quaternion(roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0) -> Quaternion:
    """The inverse of `euler_angle`."""
    if not math.isfinite(roll + pitch + yaw):
        return (math.nan,) * 4
    cr, cp, cy = math.cos(roll / 2), math.cos(pitch / 2), math.cos(yaw / 2)
    sr, sp, sy = math.sin(roll / 2), math.sin(pitch / 2), math.sin(yaw / 2)
    return (
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    )


def rotated(q: Sequence[float], vector: Sequence[float], inverse: bool = False) -> Vector:
    """A body-frame vector in the world frame, or the inverse; NaN if q is zero."""
    w, x, y, z = q
    norm = w * w + x * x + y * y + z * z
    if not 0 < norm < math.inf:
        return (math.nan,) * 3
    w = -w if inverse else w
    a, b, c = vector
    i, j, k = 2 * (y * c - z * b) / norm, 2 * (z * a - x * c) / norm, 2 * (x * b - y * a) / norm
    return a + w * i + y * k - z * j, b + w * j + z * i - x * k, c + w * k + x * j - y * i


def unwrapped(angle: float, near: float) -> float:
    """`angle` plus the whole turns that bring it closest to `near`."""
    turns = (near - angle) / math.tau
    return angle + math.tau * round(turns) if math.isfinite(turns) else angle
