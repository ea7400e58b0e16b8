"""Which policy is in charge: the check of a new one, and the watch over its cost. No ROS."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from task_explore.adaptation.log import StepLog
from task_explore.adaptation.policy import CompensatedPolicy
from task_explore.adaptation.redesign import lasting_bias
from task_explore.errors import TaskExploreError, UsageError
from task_explore.model import Model
from task_explore.records import Array
from task_explore.runtime.options import Options
from task_explore.safety.validation import ALARM
from task_explore.task.task import Goal, Task

PROBATION = 2  # horizons of good service that make a policy the last good one
RECOVERY = 5.0  # s for which a cost may stay high after the robot has changed


def is_endless(task: Task, options: Options) -> bool:
    """Whether the stationary policy is served, and not that of a finite horizon."""
    return options.robot or options.keep_serving or task.serve == "stationary"


class Situation(NamedTuple):
    """What a policy is checked for. With no `state`, that is the task's start."""

    task: Task
    endless: bool
    state: Array | None = None
    goal: Goal = None


@dataclass
class Candidate:
    """A policy that has passed its check. A step cost above `alarm` is not expected of it."""

    name: str
    task: Task
    policy: Callable[[StepLog, int | None, Goal, float], Array]
    alarm: float
    good_steps: int = 0

    @property
    def compensated(self) -> CompensatedPolicy | None:
        """None for a model-free policy."""
        return self.policy if isinstance(self.policy, CompensatedPolicy) else None


def check_verdict(model: Model, name: str) -> None:
    """Refuse a model that must not be served."""
    if model.verdict == "uninformative":
        raise UsageError(
            f"{name} is uninformative, so it is never served: its report says what the data lack"
        )


def checked(model: Model, name: str, situation: Situation) -> Candidate:
    """The model's policy, if it is fit to serve."""
    check_verdict(model, name)
    task, endless, state, goal = situation
    objection, alarm = "the model has no stabilising policy", np.inf
    if model.stabilising:
        policy = CompensatedPolicy(model, lasting_bias(model, goal))
        objection, alarm = policy.validate(state, goal, endless)
    if objection:
        raise UsageError(f"the policy of {name} fails its check: {objection}")
    policy.rehearse(task.start_state if state is None else state, None if endless else 0, goal)
    return Candidate(name, task, policy, alarm)


class Succession:
    """A policy on probation is dropped at the first sign of trouble, if there is one to go back to.

    With none to go back to, dropping it hands the robot to the fallback or the safe command. That
    takes an input that is not finite, or a cost that stays too high for a horizon without falling.
    """

    def __init__(self, first: Candidate, tell: Callable[[str], None]) -> None:
        self._task, self._tell = first.task, tell
        self.current: Candidate | None = first
        self.last_good: Candidate | None = None
        self._high_costs: deque[float] = deque(maxlen=max(first.task.horizon, 4))
        self._excused, self._moved = 0, False

    def offer(self, candidate: Candidate) -> None:
        """Serve this from the next step."""
        if self.current and (self._is_proven(self.current) or not self.last_good):
            self.last_good = self.current
        self.current = candidate
        self._high_costs.clear()

    def allow(self, alarm: float | None) -> None:
        """The goal has moved. Unless a check gives its `alarm` level, the next step's cost does."""
        self._moved = alarm is None
        if alarm is not None:
            self._high_costs.clear()
            for candidate in filter(None, (self.current, self.last_good)):
                candidate.alarm = max(candidate.alarm, alarm)

    def excuse(self) -> None:
        """The robot has changed, which raises the cost under any policy for a while."""
        self._excused = round(RECOVERY / self._task.dt)

    def act(self, log: StepLog, step: int | None, goal: Goal, time: float) -> Array | None:
        """The input for the log's last state, or None if no policy is left."""
        self._excused -= 1
        while self.current is not None:
            try:
                with np.errstate(all="ignore"):
                    u = self.current.policy(log, step, goal, time)
                    trouble = self._trouble(self.current, log, u, goal, time)
            except TaskExploreError as error:
                trouble = str(error)
            if not trouble:
                self.current.good_steps += 1
                return u
            sequel = f"back to {self.last_good.name}" if self.last_good else "no other is left"
            dropped, self.current, self.last_good = self.current, self.last_good, None
            self._high_costs.clear()
            self._tell(f"dropped the policy of {dropped.name}, since {trouble}: {sequel}")
        return None

    def _is_proven(self, candidate: Candidate) -> bool:
        return candidate.good_steps >= PROBATION * self._task.horizon

    def _trouble(
        self, candidate: Candidate, log: StepLog, u: Array, goal: Goal, time: float
    ) -> str:
        if not np.isfinite(u).all():
            return "its input is not finite"
        own = u - candidate.compensated.compensation if candidate.compensated else u
        cost = float(self._task.step_cost(log.states[-1], own, time, goal, log.before))
        if self._moved:
            self.allow(cost + (ALARM - 1) * abs(cost))
        if cost <= candidate.alarm:
            self._high_costs.clear()
            return ""
        if self.last_good and not self._is_proven(candidate):
            return "the cost rose far above what its model expects"
        self._high_costs.append(cost)
        if len(self._high_costs) == self._high_costs.maxlen and self._excused <= 0:
            costs, half = list(self._high_costs), len(self._high_costs) // 2
            if not fmean(costs[half:]) < fmean(costs[:half]):
                return "the cost stayed far above what its model expects"
        return ""
