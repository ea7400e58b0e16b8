"""The inputs that were really applied, joined with the states into transitions."""

from collections import deque
from collections.abc import Callable

import numpy as np

from task_explore.bindings.transitions import Transition
from task_explore.records import Array, Episode
from task_explore.runtime.monitor.quarantine import Quarantine
from task_explore.task.task import Task


class TransitionBuffer:
    """A step's row comes out once the states on both its sides are trusted, or known to be lost."""

    def __init__(self, task: Task, quarantine: Quarantine | None) -> None:
        self._task, self._quarantine = task, quarantine
        self._lost = np.full(len(task.states), np.nan)
        self._applied: deque[Array] = deque(maxlen=max(task.max_delay_steps, task.horizon))
        self._episode: int | None = None
        self._open = self.trial = False  # `trial`: the rows are a flight's, and not exploration's
        self._steps: deque[tuple[float | None, Array | None]] = deque()  # still without a state
        self._unjudged: deque[tuple[float | None, Array, Array | None]] = deque()
        self._rows: list[Transition] = []
        self._sent = 0
        self._before: tuple[Array, Array] | None = None
        self.unrecorded: dict[int, Episode] = {}  # finished, and not yet known to be on disk

    @property
    def previous(self) -> Array:
        """The last input applied, or trim."""
        return self._applied[-1] if self._applied else self._task.trim_input

    @property
    def settled(self) -> bool:
        """Whether every row of the last episode is out."""
        return not (self._steps or self._unjudged)

    def history(self, count: int) -> Array:
        """The last `count` inputs applied, or as many as there are, oldest first."""
        first = max(len(self._applied) - count, 0)
        rows = [self._applied[index] for index in range(first, len(self._applied))]
        return np.array(rows).reshape(len(rows), len(self._task.inputs))

    def forget(self) -> None:
        """The robot was teleported or handed over, and no earlier input is still on its way."""
        self._applied.clear()

    def begin(self, episode: int, trial: bool = False) -> None:
        """Start an episode. The inputs that may still act lead it, as rows with no states."""
        self.trial = trial
        self._episode, self._open, self._before, self._rows, self._sent = episode, True, None, [], 0
        for u in self.history(max(self._task.max_delay_steps, 1)):
            self._add_row(self._lost, u, self._lost, last=False)

    def apply(self, time: float | None, u: Array) -> None:
        """Note the input of a step. With no `time`, the step's state is not to be learned from."""
        self._applied.append(u)
        if self._open:
            self._steps.append((time, u))

    def end(self, time: float | None) -> None:
        """End the episode at the step at `time`, whose input is no part of it."""
        self._steps.append((time, None))
        self._open = False

    def settle(self, state_at: Callable[[float], Array | None]) -> list[Transition]:
        """The rows that have become ready."""
        quarantine = self._quarantine
        while self._steps:
            time, u = self._steps[0]
            state = self._lost if time is None else state_at(time)
            if state is None:
                break
            self._steps.popleft()
            sound = time is None or quarantine is None or quarantine.agrees(time, state)
            self._unjudged.append((time, state if sound else self._lost, u))
        while self._unjudged:
            time, state, u = self._unjudged[0]
            allowed = time is None or quarantine is None or quarantine.allows(time)
            if allowed is None:
                break
            self._unjudged.popleft()
            state = state if allowed else self._lost
            if self._before is not None:
                self._add_row(*self._before, state, last=u is None)
            self._before = None if u is None else (state, u)
        ready, self._sent = self._rows[self._sent :], len(self._rows)
        return ready

    def _add_row(self, state: Array, u: Array, next_state: Array, last: bool) -> None:
        assert self._episode is not None
        if np.isnan(state[0] + next_state[0]):
            state = next_state = self._lost
        self._rows.append(Transition(self._episode, len(self._rows), last, state, u, next_state))
        if last and not self.trial:
            columns = list(zip(*self._rows, strict=True))[3:]
            self.unrecorded[self._episode] = Episode(*map(np.array, columns))

    def recorded(self, episodes: int) -> None:
        """The recorder has this many episodes on disk."""
        self.unrecorded = {k: v for k, v in self.unrecorded.items() if k >= episodes}
