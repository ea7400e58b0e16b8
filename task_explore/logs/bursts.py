"""Times that come in bunches, from a clock that ticks slowly or a link that delivers in bursts.

A burst only delays its samples, so their true times follow the lower envelope of the logged ones:
the latest steady beat that none of them precedes. A clock that ticks is the mirror image, since
its readings are only ever early.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

from task_explore.logs.streams import period_of
from task_explore.records import Array

PAUSE = 1.5  # s; a longer silence is a gap in the log
_CLOSE = 2.5e-3  # s between the samples of one burst, at most
_BURSTS = 8  # over which the envelope is taken


class Retimed(NamedTuple):
    """One signal's times, spaced again."""

    times: Array
    silence: float = 0.0  # s from one bunch to the next; 0 if the times were left as they were
    error: float = 0.0  # s by which they may still be off, each by itself
    offset: float = 0.0  # s by which they may all be off against the other signals


def retimed(logged: Sequence[Array], stamps: Sequence[Array | None]) -> list[Retimed]:
    """The times of signals that one clock recorded. A signal's `stamps` give its beat."""
    bunches = [_bunches(times) for times in logged]
    bunched = [index for index, each in enumerate(bunches) if each is not None]
    if not bunched:
        return [_between_ticks(times) for times in logged]
    leader = max(bunched, key=lambda index: len(logged[index]))
    shared = bunches[leader]
    assert shared is not None
    riding = [_rides(times, shared) for times in logged]
    silences = np.diff(shared[:, 0])
    tick = float(np.median(silences))
    extra = np.diff(np.searchsorted(logged[leader], shared[:, 1], side="right")) - 1
    ticks = all(riding) and extra[np.abs(silences - tick) < 0.05 * tick].sum() > 0.8 * extra.sum()
    if ticks and (own := stamps[leader]) is not None:
        # Stamps that meet the recorder's time at the end of each bunch show it late, not coarse.
        ticks = abs(np.quantile(logged[leader] - own, 0.02)) > _CLOSE

    found = []
    for times, beat, edges, rides in zip(logged, stamps, bunches, riding, strict=True):
        if (edges := shared if rides else edges) is None:
            found.append(Retimed(times))
        elif ticks:
            mirror = _spaced(
                -times[::-1], None if beat is None else -beat[::-1], -edges[::-1, ::-1]
            )
            found.append(mirror._replace(times=-mirror.times[::-1]))
        else:
            found.append(_spaced(times, beat, edges)._replace(offset=0.0))
    return found if len(found) > 1 else [found[0]._replace(offset=0.0)]


def _between_ticks(times: Array) -> Retimed:
    """A steady beat of between one and two ticks of its clock looks like a faster one with gaps."""
    intervals = np.diff(times)
    if len(times) < 20 or (tick := float(intervals.min())) <= 0:
        return Retimed(times)
    one, two = (np.abs(intervals / tick - count) < 0.01 for count in (1, 2))
    if not (one | two).all() or two.sum() < 5:
        return Retimed(times)
    beat = np.arange(len(times)) * np.polyfit(np.arange(len(times)), times - times[0], 1)[0]
    is_steady = np.ptp(times - beat) < 1.1 * tick
    return Retimed(beat + np.max(times - beat), tick) if is_steady else Retimed(times)


def _bunches(times: Array) -> Array | None:
    """When each bunch begins and ends, (n, 2); None if the samples come in none."""
    intervals = np.diff(times)
    if len(times) < 20 or (intervals < 0).any() or (intervals > 0).sum() < 4:
        return None
    close = intervals <= min(0.2 * _mean_period(times), _CLOSE)
    # A few samples at exactly the same time are mere repeats.
    if close.mean() < 0.15 and (close & (intervals > 0)).mean() < 0.02:
        return None
    edges = np.column_stack([times[np.r_[True, ~close]], times[np.r_[~close, True]]])
    return edges if len(edges) > 4 else None


def _mean_period(times: Array) -> float:
    intervals = np.diff(times)
    longest = max(PAUSE, 1.5 * np.median(intervals[intervals > 0])) if intervals.any() else 0.0
    return float(intervals[intervals <= longest].mean())


def _rides(times: Array, edges: Array) -> bool:
    """Whether these samples come only with those bunches."""
    times = times[(times >= edges[0, 0]) & (times <= edges[-1, 1])]
    near = min(_CLOSE, 0.1 * float(np.median(np.diff(edges[:, 0]))))
    bunch = np.searchsorted(edges[:, 0] - near, times, side="right") - 1
    return len(times) > 1 and bool(np.mean(times <= edges[bunch, 1] + near) > 0.9)


def _spaced(times: Array, stamps: Array | None, edges: Array) -> Retimed:
    """Undo bursts: by the stamps, by a steady beat, or else by filling each silence evenly."""
    silences = np.diff(edges[:, 0])
    longest = max(PAUSE, 1.5 * float(np.median(silences)))
    usual = silences[silences <= longest]
    silence = float(usual @ usual / usual.sum())  # as a sample meets it
    bunch = np.searchsorted((edges[:-1, 1] + edges[1:, 0]) / 2, times)
    before = np.r_[silence, np.where(silences <= longest, silences, silence)][bunch]
    period, count = _mean_period(times), np.arange(len(times), dtype=np.float64)
    span = max(_BURSTS * silence, 2 * usual.max()) / (period or np.inf)
    window = 2 * round(min(max(span, _BURSTS), len(times)) / 2) + 1

    def envelope(beat: Array) -> Array:
        """Looks only ahead, so that a lost sample shifts no later one."""
        least = minimum_filter1d(times - beat, window, mode="nearest", origin=-(window // 2))
        return np.maximum.accumulate(beat + least)

    def misfits(spaced: Array) -> float:
        """The share of samples that would have come with an earlier burst."""
        return float(np.mean(times - spaced > before + 0.25 * min(period, silence)))

    # One beat for the whole log is the most exact, unless samples are lost or the rate wanders.
    own = count if stamps is None else stamps - stamps[0]
    lasts = np.flatnonzero(np.diff(bunch))  # the least delayed
    lasts = lasts if len(lasts) > 2 else np.arange(len(times))
    beat = own * np.polyfit(own[lasts], times[lasts] - times[0], 1)[0]
    spaced = beat + np.min(times - beat)
    if misfits(spaced) > 0.005 and stamps is not None:
        spaced = envelope(stamps if np.ptp(beat - own) < 2 * longest else beat)  # simulated time
    elif misfits(spaced) > 0.005:
        for _ in range(3):
            spaced = envelope(period * count)
            period = min(period_of(spaced), period)
    if stamps is not None:
        return Retimed(np.maximum.accumulate(spaced), silence)
    if misfits(spaced) < 0.05:
        # A beat that is locked to the bursts could lie anywhere in the room that it leaves.
        room = silence - float(np.quantile(times - spaced, 0.99))
        return Retimed(spaced, silence, offset=max(room, 0.0))
    first, end = (np.searchsorted(bunch, bunch, side=side) for side in ("left", "right"))
    spaced = times - before * (end - count - 0.5) / (end - first)
    return Retimed(np.maximum.accumulate(spaced), silence, error=silence)
