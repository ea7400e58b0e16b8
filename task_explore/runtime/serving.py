"""Serving a policy under watch, with the last good one at hand. No ROS."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from task_explore.errors import TaskExploreError
from task_explore.model import Model
from task_explore.records import Array
from task_explore.runtime.options import Options
from task_explore.runtime.vectors import Request
from task_explore.task.task import Task

PROBATION = 2  # horizons of good service that make a policy the last good one


def is_endless(task: Task, options: Options) -> bool:
    """Whether the stationary policy is served, and not that of a finite horizon."""
    return options.robot or options.keep_serving or task.serve == "stationary"


@dataclass
class Candidate:
    """A policy that has passed its check. A model-free one has no model."""

    name: str
    policy: Callable[..., Array]
    alarm: float
    model: Model | None = None
    good_steps: int = 0


class Serving:
    """A policy on probation is dropped at the first sign of trouble, if there is one to go back to.

    With none to go back to, dropping it hands the robot to the fallback or the safe command. That
    takes an input that is not finite, or a cost that stays too high for a horizon without falling.
    """

    def __init__(self, task: Task, endless: bool, tell: Callable[[str], None]) -> None:
        self.task, self.endless, self._tell = task, endless, tell
        self.current: Candidate | None = None
        self.last_good: Candidate | None = None
        self.goal: dict[str, float] | None = None
        self.state = task.start_state
        self._high_costs: deque[float] = deque(maxlen=max(task.horizon, 4))
        self._steps = 0

    def offer(self, candidate: Candidate) -> None:
        """Serve this from the next step."""
        if self.current and self.current.good_steps >= PROBATION * self.task.horizon:
            self.last_good = self.current
        self.current = candidate
        self._high_costs.clear()

    def aim(self, goal: Mapping[str, float], alarm: float) -> None:
        """Follow a goal that has passed the check, with that check's alarm level."""
        self.goal = dict(goal)
        self._high_costs.clear()
        for candidate in filter(None, (self.current, self.last_good)):
            candidate.alarm = max(candidate.alarm, alarm)

    def act(self, request: Request) -> Array | None:
        """The input for this state, or None if no policy is left."""
        self.state = request.state
        time = (self._steps if request.step is None else request.step) * self.task.dt
        self._steps += 1
        while self.current is not None:
            u, trouble = self._try(self.current, request, time)
            if not trouble:
                self.current.good_steps += 1
                return u
            sequel = f"back to {self.last_good.name}" if self.last_good else "no other is left"
            dropped, self.current, self.last_good = self.current, self.last_good, None
            self._high_costs.clear()
            self._tell(f"dropped the policy of {dropped.name}, since {trouble}: {sequel}")
        return None

    def _try(self, candidate: Candidate, request: Request, time: float) -> tuple[Array | None, str]:
        task, x = self.task, request.state
        step = None if self.endless else request.step
        # Given no history, a policy goes by its own outputs, of which the check's is not one.
        history = request.history
        if history is None and not candidate.good_steps:
            history = np.zeros((0, len(task.inputs)))
        with np.errstate(all="ignore"):
            try:
                u = candidate.policy(x, step, self.goal, time=time, history=history)
            except TaskExploreError as error:
                return None, str(error)
            if not np.isfinite(u).all():
                return None, "its input is not finite"
            cost = float(task.step_cost(x, u, time, self.goal))
        if cost <= candidate.alarm:
            self._high_costs.clear()
        else:
            self._high_costs.append(cost)
        on_probation = self.last_good and candidate.good_steps < PROBATION * task.horizon
        if on_probation and self._high_costs:
            return None, "the cost rose far above what its model expects"
        if len(self._high_costs) == self._high_costs.maxlen:
            costs, half = list(self._high_costs), len(self._high_costs) // 2
            if not fmean(costs[half:]) < fmean(costs[:half]):
                return None, "the cost stayed far above what its model expects"
        return u, ""
