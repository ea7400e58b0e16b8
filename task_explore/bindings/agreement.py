"""Whether a robot's reported rates agree with the way that its pose changes."""

from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from task_explore.records import Array

WINDOW = 0.4  # s; long beside sensor noise and a filter's lag, short beside a manoeuvre
SMALLEST_MOVE = 0.01  # over a window, in m or rad
TOLERANCE = 0.25  # of the movement, as root mean squares


class Agreement(NamedTuple):
    """How the integral of a rate compares with a quantity's change, over short windows."""

    error: float  # relative to the larger of the two
    scale: float | None  # the factor by which the rate is off, if that explains the error

    @property
    def holds(self) -> bool:
        return self.error < TOLERANCE


def agreement(times: Array, values: Array, rates: Array) -> Agreement | None:
    """`values` and `rates` are (n, k). None if nothing moved by more than its noise."""
    usable = np.isfinite(values + rates).all(axis=1)
    times, values, rates = times[usable], values[usable], rates[usable]
    if len(times) < 10 or times[-1] - times[0] < 2 * WINDOW:
        return None
    window = max(1, round(WINDOW * len(times) / (times[-1] - times[0])))
    integral = cumulative_trapezoid(rates, times, axis=0, initial=0)
    moved, claimed = values[window:] - values[:-window], integral[window:] - integral[:-window]
    # Second differences of white noise have six times its variance.
    noise = _size(np.diff(values, 2, axis=0)) / np.sqrt(6)
    size = max(_size(moved), _size(claimed))
    if size < max(SMALLEST_MOVE, 10 * noise):
        return None
    scale = float(np.sum(moved * claimed) / max(np.sum(moved**2), np.finfo(float).tiny))
    explained = _size(claimed - scale * moved) < TOLERANCE * _size(claimed)
    return Agreement(_size(moved - claimed) / size, scale if explained else None)


def direction(measured: Array, expected: Array, dt: float) -> bool | None:
    """Whether two signals (n,) point the same way, by their cosine. None if that is unclear.

    What was expected in the first window is mostly the first measurement, so that is left out.
    """
    pair = np.column_stack([measured, expected])[round(WINDOW / dt) :]
    if len(pair) * dt < WINDOW or not np.isfinite(pair).all():
        return None
    sizes = np.sqrt(np.mean(pair**2, axis=0))
    if sizes.min() < max(SMALLEST_MOVE / WINDOW, 0.1 * sizes.max()):
        return None
    cosine = np.mean(pair.prod(axis=1)) / sizes.prod()
    return bool(cosine > 0) if abs(cosine) > 0.7 else None


def _size(rows: Array) -> float:
    return float(np.sqrt(np.mean(np.sum(rows**2, axis=1))))
