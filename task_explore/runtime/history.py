"""What a run notes of each episode, for its summary and its report."""

import math
from typing import Literal, NamedTuple

Status = Literal["finished", "target reached", "interrupted", "failed"]


class Effort(NamedTuple):
    """What an episode took. Energies are sums of ((u - trim) / scale)^2."""

    energy: float = 0.0  # of exploration, which the budget bounds
    recovery_energy: float = 0.0  # of the fallback, where it took over near a limit
    reset_energy: float = 0.0  # of driving back to the start, before the episode
    reset_time: float = 0.0  # s
    steps_outside: float = 0.0  # of the limits, since the episode before: resets and pauses too


class Point(NamedTuple):
    """A point of the learning curve."""

    episodes: int
    predicted_excess: float
    design_value: float
    true_excess: float = math.nan  # known only in simulation


def flight_number(episodes: int, flown: int) -> int:
    """Picks a simulator's noise for a trial, apart from that of every episode of exploration."""
    return episodes + 100_000 * (flown + 1)
