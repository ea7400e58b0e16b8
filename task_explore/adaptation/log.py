"""The latest steps of a robot that is served."""

from collections import deque
from itertools import islice

import numpy as np

from task_explore.models.memory import lift_state
from task_explore.records import Array, Episode
from task_explore.task.task import Task

LONGEST_GAP = 2  # lost states in a row that are interpolated


def history_steps(task: Task) -> int:
    """How many of the last inputs to give `StepLog.add`: enough for the delay, and for a gap."""
    return max(task.max_delay_steps, LONGEST_GAP) + 1


class StepLog:
    """A bounded run of consecutive steps. `add` a state, and then tell what was `sent` at it."""

    def __init__(self, task: Task, capacity: int) -> None:
        self._task = task
        self.states: deque[Array] = deque(maxlen=capacity + 1)
        self.sent: deque[Array] = deque(maxlen=2 * capacity)  # it may reach further back
        self.count = 0  # of the states, since the log was last empty

    @property
    def previous(self) -> Array:
        """The last input sent, or trim."""
        return self.sent[-1] if self.sent else self._task.trim_input

    @property
    def before(self) -> Array | None:
        """The state before the last."""
        return self.states[-2] if len(self.states) > 1 else None

    def add(self, x: Array, steps: int, history: Array | None) -> int:
        """Take in a state, `steps` after the last. Returns how many transitions that completes.

        `history` corrects the last inputs. A step that it does not cover repeated the input.
        """
        follows = bool(self.states) and 0 < steps <= LONGEST_GAP + 1
        if follows:
            self.sent.extend([self.previous] * (steps - 1))
            self.states.extend(
                np.linspace(self.states[-1], x, steps + 1)[1:-1] if steps > 1 else ()
            )
        else:
            self.states.clear()
            self.count = 0
        if history is not None:
            for _ in range(min(len(history), len(self.sent)) if follows else len(self.sent)):
                self.sent.pop()
            self.sent.extend(history)
        self.states.append(x)
        self.count += steps if follows else 1
        return steps * follows

    def inputs(self, count: int, ago: int = 0) -> list[Array]:
        """The last `count` inputs as of so many steps ago, oldest first; trim before the first."""
        found = _last(self.sent, count, ago)
        return [self._task.trim_input] * (count - len(found)) + found

    def state(self, task: Task, delay: int, ago: int = 0) -> Array:
        """The state of `task`, which may be lifted, so many steps ago."""
        if not task.memory:
            return self.states[-1 - ago]
        states = _last(self.states, task.memory + 1, ago)
        return lift_state(task, states, self.inputs(task.memory + delay, ago), delay)

    def episode(self, steps: int) -> Episode:
        """The last `steps` transitions, or as many as there are."""
        steps = min(steps, len(self.states) - 1)
        states = np.array(_last(self.states, steps + 1))
        return Episode(states[:-1], np.reshape(self.inputs(steps), (steps, -1)), states[1:])


def _last(values: deque[Array], count: int, ago: int = 0) -> list[Array]:
    return list(islice(reversed(values), ago, ago + count))[::-1]
