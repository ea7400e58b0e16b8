"""Columns of several tables, joined by time."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from task_explore.errors import DataError, shorten
from task_explore.logs.clocks import Clock, common_times
from task_explore.logs.streams import Stream, in_order
from task_explore.logs.table import Place
from task_explore.logs.tally import Tally
from task_explore.logs.timeline import Samples, Timeline
from task_explore.records import Array


class Series(NamedTuple):
    """One signal's samples. Signals that were sampled together share their `times`."""

    times: Array  # s, rising
    values: Array


def read_series(
    timelines: Mapping[int, Timeline],
    places: Collection[Place],
    dt: float,
    pause: float,
    tally: Tally,
    lenient: bool = False,
) -> dict[Place, Series]:
    """The columns that have numbers, on one clock. The first with stamps sets it."""
    found: list[tuple[int, Samples]] = []
    units: dict[str, str | None] = {}
    # A slow topic's times leave its unit open, and those of a larger file of its kind do not.
    for index in sorted(timelines, key=lambda index: -timelines[index].table.path.stat().st_size):
        timeline, columns = timelines[index], [column for at, column in places if at == index]
        likely = units.get(timeline.heading.text)
        samples = timeline.samples(columns, pause, tally, columns * lenient, likely)
        found += [(index, each) for each in samples if len(each.clock.received)]
        units.setdefault(timeline.heading.text, timeline.unit)
        if timeline.restarts and len(timelines) > 1 and not lenient:
            raise DataError(
                f"{timeline.table.path}: the time of {timeline.table.name} starts again, so it "
                "cannot be joined to the others: fit each part by itself"
            )
    rank = {place: order for order, place in enumerate(places)}
    found.sort(key=lambda pair: min(rank[pair[0], column] for column in pair[1].values))
    origin = float(np.quantile(found[0][1].clock.received, 0.01, method="lower")) if found else 0
    clocks = [
        Clock(name, received - origin, None if stamps is None else stamps - origin)
        for _, ((name, received, stamps), _) in found
    ]
    series: dict[Place, Series] = {}
    for (index, (clock, own)), times in zip(found, common_times(clocks, dt, tally), strict=True):
        stream = in_order(Stream(clock.topic, [], times, np.column_stack([*own.values()])), tally)
        times, values = stream.times, stream.values
        series |= {(index, c): Series(times, v) for c, v in zip(own, values.T, strict=True)}
    return series


def end_to_end(parts: Sequence[Series], name: str, files: Sequence[str]) -> Series:
    """One signal from the files of successive recordings."""
    if len(parts) == 1:
        return parts[0]
    ordered = sorted(parts, key=lambda part: part.times[0])
    times, values = map(np.concatenate, zip(*ordered, strict=True))
    if (np.diff(times) <= 0).any():
        raise DataError(
            f"the column '{shorten(name)}' is in {shorten(' and '.join(files), 300)}, at the same "
            f"times: say which, as in '{shorten(files[0])}.{shorten(name)}', or give each "
            "recording a folder"
        )
    return Series(times, values)
