"""Keeps each step from the estimator until the monitor can no longer condemn it."""

import math
from collections import deque

import numpy as np

from task_explore.records import Array
from task_explore.runtime.monitor.readings import LASTING, ReadingMonitor, Verdict
from task_explore.task.task import Task

UNSEEN = 15  # steps by which a fault may come before the first evidence of it
LONGEST = 60  # steps that a doubt can hold an episode back


class Quarantine:
    """Steps are known by their times. Call `check` once for each."""

    def __init__(self, task: Task, monitor: ReadingMonitor, notice: float = 0.0) -> None:
        """`notice` is how many seconds late we may hear that a pilot has taken over."""
        self._monitor, self._notice = monitor, math.ceil(notice / task.dt)
        self._held: deque[float] = deque()
        self._condemned: deque[float] = deque(maxlen=4 * (LONGEST + self._notice))
        self._seen: deque[tuple[float, Array, Array]] = deque(maxlen=UNSEEN)

    def check(self, time: float, x: Array | None, sent: Array | None, exploring: bool) -> Verdict:
        """The monitor's verdict on this step. Once an episode is over, only doubt delays it."""
        verdict = self._monitor.check(x, sent)
        held = self._held
        held.append(time)
        if x is not None:
            self._seen.append((time, x, self._monitor.gate))
        self._condemned.extend(held[-1 - age] for age in verdict.void if age < len(held))
        if verdict.alarm:
            self.condemn()
        keep = min(self._monitor.doubt + (UNSEEN if exploring else LASTING), LONGEST)
        while len(held) > max(keep, self._notice):
            held.popleft()
        return verdict

    def condemn(self, steps: float = math.inf) -> None:
        """Nothing is to be learned from the latest `steps`; by default, from any still held."""
        for _ in range(int(min(steps, len(self._held)))):
            self._condemned.append(self._held.pop())

    def close(self) -> None:
        """No evidence will come: condemn the steps in doubt, and let the others go."""
        self.condemn(self._monitor.doubt)
        self._held.clear()

    def allows(self, time: float) -> bool | None:
        """Whether to learn from the step at `time`; None while that is open."""
        if time in self._condemned:
            return False
        return None if self._held and time >= self._held[0] else True

    def agrees(self, time: float, state: Array) -> bool:
        """False if `state` was interpolated from a glitch that came between two steps."""
        return all((np.abs(state - x) <= gate).all() for at, x, gate in self._seen if at == time)
