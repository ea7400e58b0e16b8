"""Holds each reading against the task's `known` equations, and the model once there is one.

The innovation is the reading less its prediction from the last one believed. A validation gate
refuses single leaps, and sequential tests find faults that build up. Every bound comes from the
noise and resolution seen so far, so a model is not needed, and an equation may be rough.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from task_explore.model import Model
from task_explore.models.dynamics import Dynamics, next_state
from task_explore.models.memory import lift_state
from task_explore.records import Array, is_number
from task_explore.runtime.monitor.response import LostEffect, NoResponse
from task_explore.runtime.monitor.scales import Scales, Step, dead_band
from task_explore.runtime.monitor.sensors import Contradiction, FrozenReading
from task_explore.task.schema import MAX_MEMORY
from task_explore.task.task import Task

GATE_SIGMAS = 8.0
WARM_UP = 5  # readings taken on trust
LONGEST_GAP = 200  # steps over which the state is dead-reckoned
LASTING = 3  # readings refused in a row that make a leap a jump


class Verdict(NamedTuple):
    """On one reading."""

    usable: bool = True
    alarm: str = ""  # why the readings can no longer be trusted
    void: range = range(0)  # how many steps ago each reading came that is not to be learned from
    sensor: bool = False  # the alarm blames a sensor, and not the robot's response


class ReadingMonitor:
    """Call `check` once a step. Learn from no reading before it is more than `doubt` steps old.

    `holds` (n_x,) is for how many steps each state keeps its value, if its sensor is slow.
    """

    def __init__(self, task: Task, holds: Array | None = None) -> None:
        self._task, n_x = task, len(task.states)
        self.holds = np.ones(n_x) if holds is None else holds
        self._angles = np.flatnonzero(np.isin(task.states, task.angles))
        self._nudges = np.diag(dead_band(task))
        self._dynamics: Dynamics | None = None
        self._lifted = task  # the task of `_dynamics`
        self.push: Array | float = 0.0  # a known disturbance of the learned states, a step
        self._scales, self._effect = Scales(task), LostEffect(task)
        self._known = self._scales.known
        self._sent: deque[Array | None] = deque([None], maxlen=task.max_delay_steps + 3)
        self._largest_move = np.zeros(len(task.inputs))
        self._believed = self._steady = 0
        self.restart()

    def restart(self) -> None:
        """The robot was moved: believe the next reading wherever it is."""
        task, scales = self._task, self._scales
        self._last: Array | None = None  # the last reading believed
        self._estimate = self._refused = task.start_state
        self._past: deque[Array] = deque(maxlen=MAX_MEMORY)  # the estimates before that one
        self._pace, self.gate = np.zeros(len(task.states)), np.full(len(task.states), np.inf)
        self._gap = self._refusals = 0
        self._frozen = FrozenReading(task, scales, self.holds)
        self._tests = self._frozen, Contradiction(task, scales), NoResponse(task, scales)
        self._effect.restart()
        self.frozen = ""  # the alarm of a reading that is frozen still

    def use(self, model: Model, proven: bool = False) -> None:
        """Predict the learned states too. Unless `proven`, the model must first earn its say."""
        dynamics = model.full.dynamics
        if not dynamics.transitions:
            return
        self._lifted, self._dynamics = model.full.task, dynamics
        needed = dynamics.delay + 1 + model.memory
        self._sent = deque(self._sent, max(self._sent.maxlen or 0, needed))
        variance = (dynamics.noise.diagonal() + 2 * dynamics.sensor_noise)[: len(self._known)]
        self._scales.innovation.assume(variance, ~self._known)
        self._effect.use(variance, proven)

    @property
    def doubt(self) -> int:
        """How many of the latest readings a later alarm could still condemn."""
        return max(test.doubt for test in (*self._tests, self._effect)) + self._gap

    def check(self, x: Array | None, sent: Array | None) -> Verdict:
        """`x` is None if it was lost. `sent` is the last step's input, if the robot follows us."""
        self._note(sent)
        if self._gap > LONGEST_GAP:
            self.restart()
        if self._last is None:
            self._last, self._estimate = x, self._estimate if x is None else x
            return Verdict(x is not None)
        delay = self._dynamics.delay if self._dynamics else 0
        acting = self._sent[-1 - delay] if delay < len(self._sent) else None
        changes = self._predict(self._estimate, acting)
        self._past.append(self._estimate)
        self._estimate, self._gap = self._estimate + changes[0], self._gap + 1
        self._pace = np.maximum(0.8 * self._pace, np.abs(changes[0]))
        if x is None:
            return Verdict(False)

        innovation, steps = self._wrapped(x - self._estimate), self._gap
        if refusal := self._refuse(x, np.abs(innovation), acting):
            return refusal
        void = range(0)
        if self._refusals:
            leap = np.abs(self._wrapped(self._refused - self._estimate))
            worst = int(np.argmax(leap / self.gate))
            if self._refusals > 1 or abs(innovation[worst]) < leap[worst] / 2:
                void = range(1, steps)

        change = self._wrapped(x - self._last)
        stiction = np.abs(changes[3:] - changes[0]).max(axis=0)
        step = Step(x, change, change - innovation, stiction, sent)
        alarms = [test.update(step) for test in self._tests]
        if acting is None or sent is None:
            self._effect.restart()
        elif self._dynamics and not void:
            alarms.append(self._effect.update(step, acting, changes[0] - changes[1:3], steps))
        self.frozen = alarms[0]
        if steps == 1 or self._refusals:
            self._scales.add(step, calm=self._steady >= len(self._sent))
        self._last = self._estimate = x
        self._believed, self._gap, self._refusals = self._believed + 1, 0, 0
        alarm = next(filter(None, alarms), "")
        return Verdict(not alarm, alarm, void or range(self._frozen.void), any(alarms[:2]))

    def _note(self, sent: Array | None) -> None:
        before, oldest, second = self._sent[-1], self._sent[0], self._sent[1 % len(self._sent)]
        same = before is sent if before is None or sent is None else (before == sent).all()
        self._steady = (self._steady + 1) * same
        if oldest is not None and second is not None:
            self._largest_move = np.maximum(self._largest_move, np.abs(second - oldest))
        self._sent.append(sent)

    def _predict(self, x: Array, acting: Array | None) -> Array:
        """The changes under `acting`, the usual input, trim, and `acting` with each nudge."""
        task, usual = self._task, self._effect.usual
        u = task.trim_input if acting is None else acting
        inputs = np.vstack([u, usual, task.trim_input, u + self._nudges])
        changes = np.zeros((len(inputs), len(x)))
        if self._dynamics and acting is not None:
            with np.errstate(all="ignore"):
                states = self._with_past(x, inputs, self._dynamics.delay)
                following = next_state(self._lifted, self._dynamics.matrix, states, inputs)
            changes = following[:, : len(x)] - x
            changes[:, task.learned_rows] += self.push
        elif task.known_states:
            changes[:, task.known_rows] = task.known_next(x, inputs) - x[task.known_rows]
        return self._wrapped(np.where(is_number(changes), changes, 0.0))

    def _with_past(self, x: Array, inputs: Array, delay: int) -> Array:
        """The lifted state for each of `_predict`'s inputs, as if that had held for a while."""
        task = self._lifted
        if not task.memory:
            return x
        sent = [task.trim_input if u is None else u for u in self._sent][:-1]
        varied = [u + inputs - inputs[0] for u in sent[-task.memory - delay :]]
        for each in varied:
            each[1:3] = inputs[1:3]
        states = [np.broadcast_to(each, (len(inputs), len(x))) for each in (*self._past, x)]
        return lift_state(task, states[-1 - task.memory :], varied, delay)

    def _refuse(self, x: Array, error: Array, acting: Array | None) -> Verdict | None:
        """A reading outside the gate is refused once. After that, only one that is impossible."""
        scales, steps = self._scales, self._gap + self.holds - 1
        noise = 2 * scales.resolution + GATE_SIGMAS * scales.innovation.root * np.sqrt(self._gap)
        predicted = self._known | (self._dynamics is not None and acting is not None)
        self.gate = noise + scales.size * np.where(predicted, 0.01, 0.1) + steps * self._pace
        if self._believed < WARM_UP or (error <= self.gate).all():
            return None
        if self._refusals:
            # A push or a bump changes a learned state at once; a `known` one can only follow.
            pace = np.maximum(self._pace, np.abs(self._predict(x, acting)[0]) * self._known)
            share = np.where(self._known, 0.05, 1.0 if self._is_new_ground() else 0.25)
            impossible = error > noise + scales.size * share + 2 * steps * pace
            if not impossible.any() or (not impossible[self._known].any() and self._follows(x)):
                return None
            if self._refusals + 1 >= LASTING:
                return Verdict(False, self._jump(x, int(impossible.argmax())), sensor=True)
        self._refused, self._refusals = x, self._refusals + 1
        return Verdict(False)

    def _follows(self, x: Array) -> bool:
        """Whether the `known` states have moved as the refused rates say, which makes them real."""
        rows, refused, u = self._task.known_rows, self._refused, self._task.trim_input
        starts = np.array([refused, np.where(self._known, refused, self._estimate)])
        if not len(rows):
            return False
        misses = np.abs(x[rows] - self._task.known_next(starts, u)) / self.gate[rows]
        return bool(misses[0].max() < misses[1].max() / 2)

    def _is_new_ground(self) -> bool:
        """Whether the inputs have just moved further than ever, with an effect not yet known."""
        trim = self._task.trim_input
        recent = np.array([trim if u is None else u for u in self._sent])
        return bool((np.ptp(recent, axis=0) > 2 * self._largest_move).any())

    def _jump(self, x: Array, index: int) -> str:
        name, by = self._task.states[index], x[index] - self._estimate[index]
        self._gap = LONGEST_GAP + 1  # the next check begins anew
        remedy = "list it in `angles`" if 6 < abs(by) < 6.6 else "check its sensor or estimator"
        return f"the reading of '{name}' jumped by {by:+.3g}, which no motion explains: {remedy}"

    def _wrapped(self, differences: Array) -> Array:
        if len(self._angles):
            turns = np.round(differences[..., self._angles] / (2 * np.pi))
            differences[..., self._angles] -= 2 * np.pi * turns
        return differences
