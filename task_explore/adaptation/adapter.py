"""Learning while serving: from an alarm, through fits on ever more steps, back to a fixed model.

Nothing is learned while the detector is quiet, so nothing can drift. Every fit starts from the
model that was right before the change, and takes all the steps since.
"""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np

from task_explore.adaptation.detection import Shift
from task_explore.adaptation.log import StepLog
from task_explore.adaptation.policy import CompensatedPolicy
from task_explore.adaptation.redesign import LOST, Proposal, propose
from task_explore.errors import TaskExploreError
from task_explore.model import Model
from task_explore.records import Array
from task_explore.safety.validation import Validation
from task_explore.task.task import Goal, Task

GROWTH = 1.5  # of the steps, from one fit to the next
_KEPT = ". The policy stays as it is, since the new one fails its check: "
_PACE_STEPS = 200  # over which a simulation is told from a robot


def first_fit(task: Task) -> int:
    """Steps from a change to its first fit."""
    return min(max(math.ceil(1.0 / task.dt), 20), 200)


def duration(task: Task) -> int:
    """Steps after its last sign for which a change is learned from. No fit takes more."""
    return min(max(math.ceil(30.0 / task.dt), 300), 3000)


@dataclass
class _Recovery:
    """Times are in steps."""

    base: Model
    onset: int
    due: int  # the next fit
    shown: int  # when the detector last fired
    held: Array  # the observer's disturbance before the change
    fresh: bool = True  # the detector has not fired since the last hand-over
    blocked: str = ""  # why the latest fit cannot be served
    untold: bool = True  # no fit has found anything yet
    job: Future[Proposal] | None = None


class Adapter:
    """Call `observe` and `advance` once a step.

    Fits run on a thread. A loop that keeps to the clock never waits for one. A loop that runs at
    over twice that pace is a simulation, and waits, so that it is repeatable.
    """

    policy: CompensatedPolicy

    def __init__(self, task: Task, log: StepLog) -> None:
        self._task, self._log, self._worker = task, log, ThreadPoolExecutor(1)
        self._recovery: _Recovery | None = None
        self._clock: deque[float] = deque(maxlen=_PACE_STEPS)
        self._now, self.alarm = 0, ""

    @property
    def disturbance(self) -> Array | float:
        """What the observer adds to each learned state's prediction."""
        return self.policy.observer.disturbance if hasattr(self, "policy") else 0.0

    def follow(self, policy: CompensatedPolicy, anew: bool) -> None:
        """This policy is now in charge. If `anew`, its model owes nothing to the one before."""
        self.policy = policy
        if anew:
            self._origin, self._recovery, self.alarm = policy.model, None, ""

    def abandon(self) -> None:
        """The steps since the alarm may not be what they seemed, or may not go on."""
        if self._recovery:
            self.policy.observer.restart(self._recovery.held)
            self._end("")

    def observe(self, transitions: int) -> bool:
        """Take in the log's latest transitions. True if they show a new change."""
        self._clock.append(monotonic())
        quiet = self._recovery is None
        for ago in reversed(range(transitions)):
            self._now, held = self._now + 1, self.policy.observer.disturbance
            if shift := self.policy.observe(self._log, ago):
                self._note(shift, held)
        return quiet and self._recovery is not None

    def advance(self, goal: Goal, seconds: float) -> tuple[CompensatedPolicy, float] | None:
        """A successor that has passed its check, if one is ready, and its alarm level."""
        recovery, now, longest = self._recovery, self._now, duration(self._task)
        if recovery is None:
            return None
        if recovery.job is None and now >= recovery.shown + longest:
            self._end(self.alarm * bool(recovery.blocked))
            return None
        if now - recovery.onset > min(longest, self._log.count):  # its first steps are gone
            self._rebase(recovery, now - min(longest // 2, self._log.count))
        if recovery.job is None and now >= recovery.due and self._log.count > 1:
            steps = now - recovery.onset
            recovery.due = now + math.ceil((GROWTH - 1) * steps)
            episode, present = self._log.episode(steps + self.policy.lead), self.policy.model
            submit = self._worker.submit
            recovery.job = submit(propose, recovery.base, present, episode, goal, seconds)
        if recovery.job is None or not (recovery.job.done() or self._is_simulated):
            return None
        job, recovery.job = recovery.job, None
        try:
            return self._conclude(recovery, job.result())
        except (TaskExploreError, ArithmeticError, np.linalg.LinAlgError) as error:
            return self._conclude(recovery, Proposal(check=Validation(f"its fit failed: {error}")))

    @property
    def _is_simulated(self) -> bool:
        times = np.diff(self._clock)
        return len(times) > 10 and bool(np.quantile(times, 0.75) < self._task.dt / 2)

    def _note(self, shift: Shift, held: Array) -> None:
        now, soon = self._now, first_fit(self._task)
        if recovery := self._recovery:
            recovery.shown = now
            if recovery.fresh:
                recovery.due, recovery.fresh = min(recovery.due, now + soon), False
            return
        self._recovery = _Recovery(self._origin, now, now, now, held)
        self._rebase(self._recovery, now - shift.age)
        name = self._task.learned_states[shift.row]
        how = "is pushed away from" if shift.steady else "answers the inputs otherwise than"
        self.alarm = f"the robot has changed: '{name}' {how} what the model predicts"

    def _rebase(self, recovery: _Recovery, onset: int) -> None:
        """Take the present matrix as right until `onset`. Its noise and doubt never ratchet up."""
        model = self.policy.model
        dynamics = replace(self._origin.full.dynamics, matrix=model.full.matrix)
        if model.full.matrix is not self._origin.full.matrix:
            full = replace(model.full, dynamics=dynamics)
            model = replace(model, lifted=full) if model.lifted else full
        recovery.base, recovery.onset = model, onset
        recovery.due = onset + first_fit(self._task)

    def _conclude(
        self, recovery: _Recovery, proposal: Proposal
    ) -> tuple[CompensatedPolicy, float] | None:
        change, successor, check = proposal
        if change and not change.current:  # it has changed again, or the change is over
            self._rebase(recovery, self._now - (self._now - recovery.onset) // 3)
            return None
        if change is None and not check.objection:
            return None
        self.policy.law.probe, recovery.blocked = None, check.objection
        self.policy.cancelling = check.objection != LOST
        if not self.policy.cancelling:
            self.policy.observer.restart(recovery.held)
        if check.objection:  # a check is slow, and seldom passes on only a few more steps
            recovery.due = self._now + 2 * (self._now - recovery.onset)
        if change and change.findings and (successor or recovery.blocked or recovery.untold):
            self.alarm = f"the robot has changed: {'; '.join(change.findings)}"
            recovery.untold = False
        if recovery.blocked:
            self.alarm = f"{self.alarm.partition(_KEPT)[0]}{_KEPT}{recovery.blocked}"
        if successor:
            recovery.fresh, recovery.held = True, successor.observer.disturbance
            return successor, check.alarm
        if change and recovery.untold and self._now > recovery.shown + first_fit(self._task):
            self.abandon()  # it was a passing disturbance
        return None

    def _end(self, alarm: str) -> None:
        self._recovery, self.alarm = None, alarm
        self.policy.law.probe, self.policy.cancelling = None, True
