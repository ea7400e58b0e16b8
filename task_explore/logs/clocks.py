"""Putting the topics of a bag on one clock, though their stamps come from several.

A stamp says best when a sample was taken, but may come from a clock that is off, drifts, jumps
or runs in simulated time. The recorder's clock is common to all topics, but carries the network's
jitter. So stamps set the spacing, and the recorder's clock ties the topics to one another.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from task_explore.logs.bursts import Retimed, retimed
from task_explore.logs.streams import period_of
from task_explore.logs.tally import Tally
from task_explore.records import Array

LATENCY = 0.03  # s; a stamp that is older by no more than this is late, not from another clock
_WANDERING = 1.0  # s that a clock gains or loses on the recorder over a log
_WINDOW = 31  # messages over which the network's jitter is smoothed


class Clock(NamedTuple):
    """The times of one topic's messages, in seconds from a common origin."""

    topic: str
    received: Array
    stamps: Array | None


def common_times(clocks: list[Clock], dt: float, tally: Tally) -> list[Array]:
    """Each topic's times on the clock of the first that has stamps, where physics runs."""
    stamps = [_steady_stamps(clock, dt, tally) for clock in clocks]
    spaced = retimed([clock.received for clock in clocks], stamps)
    for clock, own, found in zip(clocks, stamps, spaced, strict=True):
        _count(clock.topic, found, own is not None, dt, tally)
    clocks = [c._replace(received=found.times) for c, found in zip(clocks, spaced, strict=True)]
    blur = max(
        (found.silence for found in spaced), default=0.0
    )  # offsets below this cannot be told
    leads = {
        index: _lead(clocks[index], own, blur, tally)
        for index, own in enumerate(stamps)
        if own is not None
    }
    if not leads:
        return [clock.received for clock in clocks]
    main = min(leads)
    times = []
    for index, (clock, own) in enumerate(zip(clocks, stamps, strict=True)):
        lead = np.interp(clock.received, clocks[main].received, leads[main])
        if own is None:
            times.append(clock.received + lead)
        else:
            # Simulated time runs unevenly, which blurs each lead: topics that follow it share it.
            if np.ptp(leads[main]) > _WANDERING:
                apart = np.median(np.abs(lead - leads[index])) > _WANDERING / 4
            else:
                apart = np.quantile(np.abs(lead - leads[index]), 0.9) > LATENCY + blur
            times.append(own - leads[index] + lead if apart and index != main else own)
    return times


def _count(topic: str, found: Retimed, stamped: bool, dt: float, tally: Tally) -> None:
    bunched = f"samples of {topic} have a coarse or bursty clock, in steps of {found.silence:.3g} s"
    if found.error > 1.05 * dt:
        text = f"{bunched}, and no steady beat, so their timing cannot be recovered"
        tally.add("timing", len(found.times), text, found.error)
    elif found.offset > 1.05 * dt:
        text = f"{bunched}, so delays and lags cannot be recovered to within {found.offset:.3g} s"
        tally.add("timing", len(found.times), text, found.offset)
    elif found.silence > dt / 4:
        text = f"{bunched}: they were spaced by their {'stamps' if stamped else 'own rate'}"
        tally.add("retimed", len(found.times), text, found.silence)


def _steady_stamps(clock: Clock, dt: float, tally: Tally) -> Array | None:
    """The stamps without their jumps; None if there are none, or they tell nothing."""
    if clock.stamps is None or len(clock.stamps) < 2:
        return None
    steps, waits = np.diff(clock.stamps), np.diff(clock.received)
    if len(np.unique(clock.stamps)) < 0.2 * len(clock.stamps) or steps.max() <= 0:
        text = f"messages on {clock.topic} have no running stamp: the recorder's time is used"
        tally.add("no_stamp", len(clock.stamps), text)
        return None
    (found,) = retimed([clock.stamps], [None])
    if found.silence:  # the stamps themselves come from a coarse clock
        if found.error and not retimed([clock.received], [None])[0].silence:
            return None
        _count(clock.topic, found, False, dt, tally)
        clock, steps = clock._replace(stamps=found.times), np.diff(found.times)
    assert clock.stamps is not None
    period = period_of(np.sort(clock.stamps))
    # A late message or a paused simulator moves the recorder's time, and not the stamp.
    least = max(3 * period, 0.1)
    lasting = np.abs(np.diff(_smoothed(clock.stamps - clock.received, 7))) > least
    lasting = np.convolve(lasting, np.ones(7), mode="full")[3:-3] > 0
    jumps = np.abs(steps - period) > least
    jumps &= (np.abs(steps - waits) > np.abs(steps) / 2) & (lasting | (np.abs(steps) > 100 * least))
    if not jumps.any():
        return clock.stamps
    largest = float(steps[jumps][np.abs(steps[jumps]).argmax()])
    text = f"jumps of the clock of {clock.topic} (the largest {largest:+.3g} s) were taken out"
    tally.add("clock_jump", jumps.sum(), text, largest)
    # How long a jump really took is not known, so it leaves a gap.
    mended = np.where(jumps, np.maximum(waits, 3 * period), steps)
    stamps = np.r_[0.0, np.cumsum(mended)]
    return stamps + np.median(clock.stamps[:_WINDOW] - stamps[:_WINDOW])


def _lead(clock: Clock, stamps: Array, blur: float, tally: Tally) -> Array:
    """How far the stamps run ahead of the recorder at each message, had it come at once."""
    ahead = stamps - clock.received
    smooth = _smoothed(ahead, _WINDOW)
    low, usual, high = np.quantile(smooth, [0.01, 0.5, 0.99])
    if low >= -LATENCY and high <= LATENCY / 10:
        return np.zeros(len(stamps))
    way = "ahead of" if usual > 0 else "behind"
    drift = f", drifting by {high - low:.3f} s" if high - low > LATENCY else ""
    text = (
        f"stamps on {clock.topic} have a clock offset: they run {abs(usual):.3f} s {way} the "
        f"recorder{drift}; the topics were put on one clock"
    )
    tally.add("clock_offset", len(stamps) * (max(-low, high) > 1.1 * blur), text, float(usual))
    return smooth + np.quantile(ahead - smooth, 0.9)


def _smoothed(values: Array, window: int) -> Array:
    return median_filter(values, size=min(window, len(values)), mode="nearest")
