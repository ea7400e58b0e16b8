"""When control steps happen, and what the state was at each. No ROS; times are in seconds."""

import math
import sys
from collections import deque
from collections.abc import Sequence
from itertools import islice, pairwise
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from task_explore.logs.cleaning import is_gap, is_repeat
from task_explore.records import Array, is_number

# In control steps. With these, the safe command is out within three steps of the last state.
PATIENCE = 0.5  # how long a step waits for its state, and then for its input
STALE_STEPS = 1.9
STALE_PERIODS = 2.2  # of a topic that is about as slow as the control steps, or slower

JUMP = 0.25  # s; stamps that move by more than this against our clock have jumped
DRIFT = 1e-3  # s/s by which two clocks may part
SAMPLES_TO_JUDGE = 8
SLOWER = 1.25  # times the period that a topic should have


class Tick(NamedTuple):
    """A control step. With no state and no problem, one message was lost."""

    time: float
    state: Array | None
    problem: str = ""
    skipped: int = 0  # steps before this one that passed while the process was held up


class Source:
    """One state topic: its recent samples, placed on our clock by their stamps."""

    def __init__(self, topic: str, indices: Sequence[int], timeout: float | None, dt: float):
        self.topic, self.indices = topic, list(indices)
        self.period = self._dt = dt
        self.samples: deque[tuple[float, Array]] = deque(maxlen=1024)
        self.count = 0
        self.invalid = False
        self.usual_period = math.inf  # as it was at the start
        self._timeout = timeout
        self._intervals: deque[float] = deque(maxlen=64)
        self._stamp = -math.inf
        self._offset = math.inf  # the least that arrival has been behind the stamp
        self._on_time = 0.0

    @property
    def time(self) -> float:
        """Of the newest sample."""
        return self.samples[-1][0] if self.samples else -math.inf

    @property
    def stale_after(self) -> float:
        """The age at which the newest sample no longer counts."""
        period = min(self.period, SLOWER * self.usual_period)
        return self._timeout or max(STALE_STEPS * self._dt, STALE_PERIODS * period)

    @property
    def slowed(self) -> str:
        """How the rate has fallen since the start, if it has. Lost messages leave some on time."""
        latest = list(islice(reversed(self._intervals), SAMPLES_TO_JUDGE))
        if not latest or min(latest) <= SLOWER * self.usual_period:
            return ""
        return (
            f"the rate of {self.topic} has fallen to {1 / fmean(latest):.3g} Hz, and "
            f"{1 / self.usual_period:.3g} Hz is needed: check its publisher and the network"
        )

    def hear(self, now: float, stamp: float | None, values: Array) -> float:
        """Take in a message. Returns by how much its clock jumped, mostly 0."""
        stamp = stamp or now
        interval, jump = stamp - self._stamp, 0.0
        if is_repeat(stamp, self._stamp) and interval > -JUMP:
            return 0.0
        lateness = now - stamp - self._offset
        if lateness < self.stale_after:
            self._on_time = now
        if not self.count or interval < 0 or lateness < -JUMP or now - self._on_time > 4 * JUMP:
            jump = min(interval, -lateness) if interval < 0 else -lateness if self.count else 0.0
            self.samples.clear()
            self._offset, self._on_time = now - stamp, now
        else:
            self._offset = min(self._offset + DRIFT * interval, now - stamp)
            self._intervals.append(interval)
        self._stamp = stamp
        self.count += 1
        if self.count % SAMPLES_TO_JUDGE == 0 and self._intervals:
            usual = median(self._intervals)
            self.period = fmean(i for i in self._intervals if i < 1.75 * usual)
        self.invalid = not is_number(values).all()
        if not self.invalid:
            self.samples.append((max(stamp + self._offset, self.time), values))
        return jump

    def at(self, time: float) -> Array | float:
        """The values at `time`, from the samples round it. NaN across a gap."""
        if not self.samples:
            return math.nan
        if self.time <= time:
            slow = self.period > SLOWER * self._dt
            reach = self.period if slow else 0.25 * self._dt
            return self.samples[-1][1] if time - self.time <= reach else math.nan
        for (after, later), (before, earlier) in pairwise(reversed(self.samples)):
            if before <= time:
                if not is_gap(after - before, max(self.period, self._dt / 3)):
                    return earlier + (later - earlier) * ((time - before) / (after - before))
                distance, nearest = min((time - before, 0), (after - time, 1))
                return (earlier, later)[nearest] if distance <= 0.25 * self._dt else math.nan
        return math.nan


class StepClock:
    """Steps `dt` apart on a running clock. The first source sets the pace.

    Where `dt` is a whole number of its periods, steps follow its messages, so that a command
    goes out as soon as its state is in. Otherwise they follow the clock.
    """

    def __init__(self, sources: Sequence[Source], dt: float) -> None:
        self.sources, self._dt = sources, dt
        self._size = sum(len(source.indices) for source in sources)
        self._due: float | None = None
        self._skipped, self._caught_up = 0, -math.inf

    @property
    def in_step(self) -> bool:
        """Whether steps follow the first source's messages."""
        period = self.sources[0].period
        return abs(max(round(self._dt / period), 1) * period - self._dt) < 0.02 * self._dt

    @property
    def deadline(self) -> float:
        """When the next step happens if no message comes."""
        if self._due is None:
            return math.inf
        return max(self._due + (PATIENCE * self._dt if self.in_step else 0.0), self._caught_up)

    def tick(self, now: float) -> Tick | None:
        """The step that is due, if any."""
        pace, dt = self.sources[0], self._dt
        if self._due is None:
            self._due = pace.time if pace.samples else now
        if now < self._due - 3 * dt:  # our own clock went back, as when Gazebo is reset
            self._due, self._caught_up, self._skipped = now, -math.inf, sys.maxsize
            for source in self.sources:
                source.samples.clear()
        if behind := max(math.floor((now - self._due) / dt), 0):
            if not self._skipped:
                self._caught_up = now + 0.2 * dt  # time to read the messages that have queued
            self._due += behind * dt
            self._skipped += behind
        due = self._due
        heard = self.in_step and pace.time >= due - pace.period / 2
        if now < self.deadline and (not heard or any(map(self._expected, self.sources[1:]))):
            return None
        skipped, self._skipped = self._skipped, 0
        error = pace.time - due if heard else 0.0
        self._due = due + dt + 0.3 * min(error, dt / 2)
        time = pace.time if heard and abs(error) <= 0.25 * dt else due
        problem = self.problem(now)
        if problem or (not heard and now - pace.time > max(1.4 * pace.period, dt)):
            return Tick(time, None, problem, skipped)
        return Tick(time, self._joined([s.samples[-1][1] for s in self.sources]), "", skipped)

    def _expected(self, source: Source) -> bool:
        """Whether this source has a message on its way from the same moment as the first's."""
        return abs(source.time + source.period - self.sources[0].time) < 0.1 * self._dt

    def problem(self, now: float) -> str:
        """Why the state cannot be used, if it cannot."""
        for source in self.sources:
            if source.invalid:
                return f"the state on {source.topic} is NaN or infinite"
            if not source.samples:
                return f"no state has arrived on {source.topic}"
            if now - source.time > source.stale_after:
                return f"the state on {source.topic} is stale"
        return ""

    def objection(self, now: float) -> str:
        """Why the robot should not be started, if it should not."""
        pace = self.sources[0]
        for source in () if self.problem(now) else self.sources:
            if source.count < SAMPLES_TO_JUDGE:
                return f"the rate of {source.topic} is still being measured"
        if pace.period > SLOWER * self._dt:
            return (
                f"{pace.topic} comes at {1 / pace.period:.3g} Hz, and dt needs {1 / self._dt:.3g} "
                "Hz: raise dt, or list a faster topic first"
            )
        slowed = (source.slowed for source in self.sources)
        return self.problem(now) or next(filter(None, slowed), "")

    def fix_rates(self) -> Array:
        """Hold each topic to its present rate. Returns how many steps each state keeps a value."""
        periods = [self._dt, *(max(source.period, self._dt) for source in self.sources[1:])]
        for source, period in zip(self.sources, periods, strict=True):
            source.usual_period = period
        return np.ceil(self._joined(periods) / self._dt - 0.1)

    def state_at(self, time: float, now: float) -> Array | None:
        """The state to learn from, or None while messages that bear on it may still come."""
        if any(s.time < time and now < time + s.stale_after for s in self.sources):
            return None
        state = self._joined([source.at(time) for source in self.sources])
        return state if np.isfinite(state).all() else np.full(self._size, np.nan)

    def restart(self, state: Array) -> None:
        """The robot, or its origin, was moved: the newest samples now mean `state`."""
        for source in self.sources:
            if source.samples:
                newest = source.time
                source.samples.clear()
                source.samples.append((newest, state[source.indices]))

    def _joined(self, parts: Sequence[Array | float]) -> Array:
        state = np.empty(self._size)
        for source, part in zip(self.sources, parts, strict=True):
            state[source.indices] = part
        return state
