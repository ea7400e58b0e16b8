"""Rules on samples that live topics and recorded logs share: gaps and repeats."""

import numpy as np
from numpy.typing import NDArray

from task_explore.records import Array

Mask = NDArray[np.bool_]

GAP_PERIODS = 1.6  # one lost message makes 2; jitter seldom makes more than 1.5


def is_gap(interval: Array | float, period: float) -> Mask:
    """Whether samples `interval` apart have lost one between them, if they come each `period`."""
    return np.asarray(interval > GAP_PERIODS * period)


def is_repeat(stamp: Array | float, previous: Array | float) -> Mask:
    """Whether a sample is no newer than the one before it."""
    return np.asarray(stamp <= previous)
