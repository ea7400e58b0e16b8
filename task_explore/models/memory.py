"""Measured states to those of a lifted task, which hold the past too: see `TaskDefinition`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, Episode
from task_explore.task.task import Task


def lagged(values: Array, steps: int) -> Array:
    """Each row's value of so many steps before; NaN where there is none."""
    return np.concatenate([np.full((steps, *values.shape[1:]), np.nan), values])[: len(values)]


def lift(task: Task, episode: Episode, delay: int) -> Episode:
    """An episode of measured states as one of `task`. Steps whose past is unknown hold NaN."""
    # A transition that was left out, as a glitch's is, must not come back as a later one's past.
    whole = ~np.isnan(episode.next_states).any(axis=1, keepdims=True)
    now = np.hstack([np.where(whole, episode.states, np.nan), lagged(episode.inputs, delay)])
    past = [lagged(now, steps) for steps in range(task.memory + 1)]
    states, following = [episode.states, *past[1:]], [episode.next_states, *past[:-1]]
    return Episode(np.hstack(states), episode.inputs, np.hstack(following))


def lift_state(task: Task, states: Sequence[Array], sent: Sequence[Array], delay: int) -> Array:
    """The state of `task` at the last of `states`, after the inputs `sent`; both oldest first.

    Before the first of either, the robot was at rest there, or under trim.
    """
    x = states[-1]
    parts, shape = [x], (*x.shape[:-1], len(task.inputs))
    for steps in range(1, task.memory + 1):
        acting = sent[-steps - delay] if steps + delay <= len(sent) else task.trim_input
        parts += [states[max(len(states) - 1 - steps, 0)], np.broadcast_to(acting, shape)]
    return np.concatenate(parts, axis=-1) if task.memory else x


class Past:
    """The last measured states of one robot or a batch, which starts from rest at the first."""

    def __init__(self, task: Task, delay: int) -> None:
        self._task, self._delay, self._missed = task, delay, 0
        self.states: deque[Array] = deque(maxlen=task.memory + 1)

    def lift(self, x: Array, sent: Sequence[Array]) -> Array:
        """Take in this step's `x`, and give its lifted state. `sent` are the inputs before it."""
        if self._missed and self.states:
            self.states.extend(np.linspace(self.states[-1], x, self._missed + 2)[1:-1])
        self.states.append(x)
        self._missed = 0
        return lift_state(self._task, self.states, sent, self._delay)

    def miss(self) -> None:
        """Take in a step whose state was lost. It is interpolated when the next one comes."""
        self._missed += 1


def embedded(task: Task, lifted: Task, dynamics: Dynamics) -> Dynamics:
    """A model of `task` as one of `lifted` in which the past has no effect."""
    place = feature_places(task, lifted)
    added = len(lifted.states) - len(task.states)
    return replace(
        dynamics,
        matrix=dynamics.matrix @ place,
        covariance=place.T @ dynamics.covariance @ place,
        noise=np.pad(dynamics.noise, (0, added)),
        gram=place.T @ dynamics.gram @ place,
        sensor_noise=np.pad(dynamics.sensor_noise, (0, added)),
        excited=~dynamics.excited @ place == 0,
        margin=None if dynamics.margin is None else place.T @ dynamics.margin @ place,
    )


def feature_places(task: Task, other: Task) -> Array:
    """(n_phi, n_phi of `other`): 1 where the two have the same feature."""
    return np.equal.outer(task.features, other.features).astype(np.float64)
