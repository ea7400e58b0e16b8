"""Whether a robot's reported rates agree with the way that its pose changes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import median_filter

from task_explore.records import Array, is_number

WINDOW = 0.4  # s; long beside sensor noise, short beside a manoeuvre
LONGEST_LAG = 0.25  # s by which a filter may delay a rate or a pose
SMALLEST_MOVE = 0.01  # over a window, in m or rad
TOLERANCE = 0.25  # of the movement, as root mean squares
SCALE_TOLERANCE = 0.07  # wheels slip, and their radii are off, by a few percent
_STRETCHES, _STRETCH = 12, 2000


class Agreement(NamedTuple):
    """How the integral of a rate compares with a quantity's change, over short windows."""

    error: float  # relative to `size`
    scale: float | None  # the factor by which the rate is off, if it clearly is by one
    size: float  # the larger of the two, as root mean squares

    @property
    def holds(self) -> bool:
        return self.error < TOLERANCE and self.scale is None

    @property
    def is_gross(self) -> bool:
        """Whether neither slip nor an estimator's corrections could be the cause."""
        return self.error > 2 * TOLERANCE or self.scale is not None


def stretches(count: int) -> NDArray[np.intp]:
    """Enough of a log's rows to judge it by, in stretches from all of it."""
    if count <= _STRETCHES * _STRETCH:
        return np.arange(count)
    firsts = np.linspace(0, count - _STRETCH, _STRETCHES, dtype=np.intp)
    return (firsts[:, None] + np.arange(_STRETCH)).ravel()


def agreement(times: Array, values: Array, rates: Array) -> Agreement | None:
    """`values` and `rates` are (n, k). None if nothing moved by more than its noise."""
    usable = (is_number(values) & is_number(rates)).all(axis=1)
    times, values, rates = times[usable], values[usable], rates[usable]
    if len(times) < 10 or (period := float(np.median(np.diff(times)))) <= 0:
        return None
    steps, window = np.diff(values, axis=0), max(round(WINDOW / period), 2)
    spikes = _isolated(rates)
    broken = _isolated(steps) | spikes[1:] | spikes[:-1] | (np.diff(times) > 3.5 * period)
    steps[broken], rates[spikes] = 0.0, 0.0
    integral = cumulative_trapezoid(rates, times, axis=0, initial=0)
    breaks = np.r_[0, np.cumsum(broken)]
    # Rough values or rates add up to a random walk, at most.
    rough = max(_size(np.diff(each, axis=0)) for each in (steps, period * rates))
    for width in (window, 4 * window):
        first = np.flatnonzero(breaks[width:] == breaks[:-width])
        if len(first) < 2 * width:
            break
        moved, claimed, gained = (a[first + width] - a[first] for a in (values, integral, rates))
        found = _compared(moved, claimed, gained, LONGEST_LAG + period, len(first) / width)
        noise = 0.0 if found.scale else 2.5 * rough * np.sqrt(width / 2)
        if found.size * np.sqrt(window / width) > SMALLEST_MOVE and found.size > noise:
            return found
    return None


def _compared(moved: Array, claimed: Array, gained: Array, lag: float, count: float) -> Agreement:
    """An errors-in-variables fit: the scale lies between the slopes of the two regressions.

    A rate that lags adds its own change, `gained`, times that lag. `count` windows are distinct.
    """
    size = max(_size(moved), _size(claimed))
    if not (_size(moved) and _size(claimed)):
        return Agreement(1.0, None, size)
    columns = np.column_stack([claimed.ravel(), gained.ravel()]) / _size(claimed)
    own, lagged = np.linalg.lstsq(columns, moved.ravel(), rcond=None)[0]
    lag = min(lag, 0.75 * _size(claimed) / (_size(gained) or np.inf))  # a correction, no more
    claimed = claimed + np.clip(lagged / (own or np.inf), -lag, lag) * gained
    ratio = _size(claimed) / _size(moved)
    cosine = np.mean(np.sum(moved * claimed, axis=1)) / (_size(moved) * _size(claimed))
    left = np.sqrt(max(1 - cosine**2, 0.0))
    margin = SCALE_TOLERANCE + left**2 / 2 + 3 * left / np.sqrt(count)
    is_scaled = left < 1.4 * TOLERANCE and (cosine < 0 or abs(np.log(ratio)) > margin)
    scale = float(np.sign(cosine) * ratio) if is_scaled else None
    return Agreement(_size(moved - claimed) / size, scale, size)


def _isolated(rows: Array) -> NDArray[np.bool_]:
    """Spikes and jumps: rows far larger than their neighbours, and than most others."""
    sizes = np.linalg.norm(rows, axis=1)
    usual = np.quantile(sizes[sizes > 0], 0.9) if sizes.any() else 0.0
    return sizes > 8 * np.maximum(median_filter(sizes, 9, mode="mirror"), usual)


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
