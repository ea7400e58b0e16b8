"""The records that every part shares, and the check on vectors that come from outside.

Shapes use n_x states, n_u inputs, n_phi features and n_learned learned states.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from task_explore.errors import DataError, UsageError

Array = NDArray[np.float64]

# Squares and products of values beyond this overflow the sums that estimation keeps.
LARGEST_VALUE = 1e100


class Episode(NamedTuple):
    """Consecutive control steps, one a row, `dt` apart.

    NaN marks what is not known: a lost or rejected state, or an input that nobody recorded.
    A row with NaN states still tells which input was sent, which a delay needs; so the inputs
    sent before an episode are leading rows of that kind.
    """

    states: Array  # (steps, n_x)
    inputs: Array  # (steps, n_u), as sent at that step, after limits
    next_states: Array  # (steps, n_x)


def is_number(values: Array) -> NDArray[np.bool_]:
    """Whether each value is one that sums can take: not NaN, infinite or absurdly large."""
    return np.abs(values) < LARGEST_VALUE


def checked_vectors(values: ArrayLike, names: list[str], what: str, batch: bool = False) -> Array:
    """A finite float copy of `values`, with one entry per name on its last axis."""
    try:
        # A tensor's own __array__ takes no `copy`, which np.array would pass.
        array = np.asarray(values, dtype=np.float64).copy()
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{what} must be numbers, one for each of {', '.join(names)}") from None
    if (array.shape[-1:] if batch else array.shape) != (len(names),):
        shape = f"(..., {len(names)})" if batch else f"({len(names)},)"
        raise DataError(f"{what} has shape {array.shape}, not {shape}: give {', '.join(names)}")
    # One vector is checked at every step, and plain floats are several times quicker.
    small = array.ndim == 1 and math.hypot(*array.tolist()) < LARGEST_VALUE
    if not (small or is_number(array).all()):
        place = tuple(np.argwhere(~is_number(array))[0])
        raise DataError(
            f"{what} has {names[place[-1]]} = {array[place]}: give finite numbers, below "
            f"{LARGEST_VALUE:g}"
        )
    return array


def checked_seed(seed: int) -> int:
    """`seed`, if it can seed a generator."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"the seed is {seed!r}: give a whole number, 0 or more")
    return seed


def random_stream(seed: int, purpose: str, index: int) -> np.random.Generator:
    """Randomness for one purpose and one episode, so that a resumed run draws the same."""
    return np.random.default_rng([checked_seed(seed), zlib.crc32(purpose.encode()), index])
