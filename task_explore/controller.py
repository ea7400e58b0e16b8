"""A served policy with its safety filter, its monitors and its adaptation."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from task_explore.acceptance import Guarded
from task_explore.adaptation.adapter import Adapter, duration
from task_explore.adaptation.log import StepLog
from task_explore.bindings.hardware import safe_input
from task_explore.errors import DataError
from task_explore.model import Model, load_model
from task_explore.records import Array, checked_vectors
from task_explore.runtime.monitor.readings import ReadingMonitor
from task_explore.runtime.serving import Candidate, Situation, Succession, checked
from task_explore.runtime.supervision import SERVE, TRIAL
from task_explore.runtime.vectors import Request
from task_explore.task.schema import MAX_DELAY, MAX_MEMORY
from task_explore.task.task import Goal

KEPT_EVENTS = 100
DISTRUST = 5.0  # s for which an alarm of the reading monitor stands


class Event(NamedTuple):
    """Something that the user should know of. `model` is the one that took over, if one did."""

    time: float  # s of service
    text: str
    model: Model | None = None


class Controller:
    """Call `act` once a step, and send what it returns. A model that fails its check is refused."""

    def __init__(
        self,
        model: Model | str | Path | Candidate,
        *,
        endless: bool = True,
        on_event: Callable[[Event], None] = lambda event: None,
    ) -> None:
        if not isinstance(model, Candidate):
            model = model if isinstance(model, Model) else load_model(model)
            model = checked(model, "the model", Situation(model.task, endless))
        self.task = task = model.task
        self.endless, self._on_event = endless, on_event
        self.events: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self.succession = Succession(model, self._dropped)
        self.goal = task.goal_values
        self._log = StepLog(task, duration(task) + MAX_DELAY + MAX_MEMORY)
        self._monitor, self._adapter = ReadingMonitor(task), Adapter(task, self._log)
        self._calls, self._step = 0, -1  # the step of the last state that was answered
        self._on_trial: Guarded | None = None
        self._fault = self._refusal = ""
        self._fault_ends = self._distrust_ends = 0
        self._adopt(model, anew=True)

    @property
    def model(self) -> Model:
        """The one whose policy is in charge, or last was."""
        return self._adapter.policy.model

    @property
    def alarm(self) -> str | None:
        """What is wrong with the policy, the sensors or the model just now."""
        fault = self._fault * (self._calls <= self._fault_ends)
        return self._refusal or fault or self._adapter.alarm or None

    @property
    def situation(self) -> Situation:
        """What a new policy or goal would be checked for."""
        state = self._log.states[-1] if self._log.states else None
        return Situation(self.task, self.endless, state, self.goal)

    def act(self, x: ArrayLike, goal: Goal = None) -> Array:
        """The input to send at state `x`, inside the limits and the rate limits."""
        task, log = self.task, self._log
        state = checked_vectors(x, task.states, "the state")
        if goal is not None or self.goal is not task.goal_values:
            self.aim(goal)
        previous, believed = log.previous, self._check(state)
        if not (believed or self._monitor.frozen):
            self._calls += 1
            return previous.copy()
        u = self.answer(Request(SERVE, state, step=self._calls))
        if u is None and task.fallback:
            u = task.fallback_input(state, before=log.before)
        if u is None or self._monitor.frozen or not np.isfinite(u).all():
            u = safe_input(task)
        log.sent[-1] = task.limit_input(u, previous)
        return log.previous.copy()

    def answer(self, request: Request) -> Array | None:
        """The policy's input, or None if no policy is left. The rest of `act` is a supervisor's.

        A request with no step has none behind it: its readings are then checked, for the alarm.
        """
        log, step = self._log, self._step + 1 if request.step is None else request.step
        if request.step is None:
            self._check(request.state)
        if anew := not step or step <= self._step:
            self._adapter.abandon()
        transitions = log.add(request.state, step and step - self._step, request.history)
        self._calls, self._step, time = self._calls + 1, step, step * self.task.dt
        current = self.succession.current
        policy, counted = current and current.compensated, None if self.endless else step
        if current and policy and request.phase == TRIAL:
            if self._on_trial is None or anew:
                self._on_trial = Guarded(policy, current.alarm)
            try:
                u: Array | None = self._on_trial(log, counted, self.goal, time)
            except DataError:
                u = None
        else:
            if policy and self.endless and self._calls > self._distrust_ends:
                self._adapt(transitions, time)
            u = self.succession.act(log, counted, self.goal, time)
        log.sent.append(log.previous if u is None else u)
        return u

    def aim(self, goal: Goal, alarm: float | None = None) -> None:
        """Follow this goal. If it has been checked, `alarm` is the level that the check gave."""
        values = self.task.context(0.0, goal)[1:]
        if alarm is not None or (values != self.goal).any():
            self.goal = values
            self.succession.allow(alarm)

    def offer(self, candidate: Candidate, anew: bool = True) -> None:
        """Hand over to a policy that has passed its check. Unless `anew`, it was adapted here."""
        if candidate.compensated and self._log.states:
            candidate.compensated.take_over()
        self.succession.offer(candidate)
        self._adopt(candidate, anew)

    def _adopt(self, candidate: Candidate, anew: bool) -> None:
        self._refusal = ""
        if policy := candidate.compensated:
            self._adapter.follow(policy, anew)
            self._monitor.use(policy.model, proven=anew)

    def _check(self, x: Array) -> bool:
        """Whether the reading can be believed. A faulty sensor must not pass for a change."""
        self._monitor.push = self._adapter.disturbance
        verdict = self._monitor.check(x, self._log.previous if self._calls else None)
        if verdict.alarm:
            if verdict.alarm != self._fault or self._calls > self._fault_ends:
                self._tell(verdict.alarm)
            self._fault = verdict.alarm
            self._fault_ends = self._calls + round(DISTRUST / self.task.dt)
        if verdict.sensor:
            self._distrust_ends = self._fault_ends
            self._adapter.abandon()
        return verdict.usable or bool(verdict.alarm)

    def _adapt(self, transitions: int, time: float) -> None:
        adapter, told = self._adapter, self._adapter.alarm
        if adapter.observe(transitions):
            self.succession.excuse()
        if successor := adapter.advance(self.goal, time):
            policy, alarm = successor
            name = f"the model adapted at {time:.1f} s"
            self.offer(Candidate(name, self.task, policy, alarm), anew=False)
            self._tell(adapter.alarm, policy.model)
        elif adapter.alarm and adapter.alarm != told:
            self._tell(adapter.alarm)

    def _dropped(self, reason: str) -> None:
        current = self.succession.current
        if current:
            self._adopt(current, anew=False)
        else:
            self._refusal = reason
        policy = current and current.compensated
        self._tell(reason, policy.model if policy else None)

    def _tell(self, text: str, model: Model | None = None) -> None:
        event = Event(self._step * self.task.dt, text, model)
        self.events.append(event._replace(model=None))
        self._on_event(event)
