"""A model's policy with its change detector and its disturbance observer."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from task_explore.adaptation.detection import ChangeDetector, Shift
from task_explore.adaptation.log import StepLog
from task_explore.adaptation.observer import DisturbanceObserver
from task_explore.control.policy import Policy
from task_explore.errors import DataError
from task_explore.model import Model
from task_explore.models.dynamics import predict
from task_explore.records import Array, is_number
from task_explore.safety.policy import FilteredPolicy
from task_explore.safety.validation import Validation, validate
from task_explore.task.task import Goal

ADAPTED = "The model was adapted while it was served, and not judged again: "
FADE = 0.2  # s, the time constant with which the bump of a hand-over dies away
HOLD = 0.25  # s for which a probe keeps its sign, so that it is told from the sensors' noise
_GLITCH = 5.0  # standard deviations


class NudgedLaw(Policy):
    """A law plus a `bias` and a random binary `probe` of these amplitudes, ahead of the filter."""

    def __init__(self, law: Policy, bias: Array | float, probe: Array | None) -> None:
        super().__init__(law.task, law.dynamics)
        self.law, self.bias, self.probe = law, bias, probe
        self._rng, self._steps = np.random.default_rng(0), 0
        self._signs = np.ones(len(law.task.inputs))
        self.held: Array | None = None  # the next input is this one, and fades into the law's own
        self._bump: Array | float = 0.0
        self._decay = np.exp(-law.task.dt / FADE)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "law"), name)

    def __call__(
        self, x: ArrayLike, step: int | None = None, goal: Goal = None, **more: Any
    ) -> Array:
        u = self.law(x, step, goal, **more) + self.bias
        self._bump = self._decay * (self._bump if self.held is None else self.held - u)
        self.held = None
        if self.probe is not None:
            if self._steps % max(round(HOLD / self.task.dt), 3) == 0:
                self._signs = self._rng.choice([-1.0, 1.0], len(self._signs))
            self._steps, u = self._steps + 1, u + self.probe * self._signs
        return self.task.limit_input(u + self._bump)

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        return self.law._law(x, step, context) + self.bias

    def describe(self) -> dict[str, Any]:
        return self.law.describe()


def is_adapted(model: Model) -> bool:
    return any(note.startswith(ADAPTED) for note in model.notes)


def nudged(model: Model, bias: Array | float, probe: Array | None) -> tuple[Policy, NudgedLaw]:
    """The policy of `model.full`, and the law that is inside it.

    The fallback was written for the robot as it was. On an adapted model the safety filter adds
    the input that lets it hold the start again, or it would hold every policy back.
    """
    full = model.full
    task, policy = full.task, full.policy()
    if not isinstance(policy, FilteredPolicy):
        law = NudgedLaw(policy, bias, probe)
        return law, law
    policy.law = law = NudgedLaw(policy.law, bias, probe)
    if task.fallback and is_adapted(model):
        u = task.limit_input(task.fallback_input(task.start_state))
        x = task.at_rest(task.start_state[: len(task.measured)], u)
        observer = DisturbanceObserver(task, full.dynamics, full.reach)
        observer.restart((predict(task, full.dynamics, x, u) - x)[task.learned_rows])
        policy.filter.models.gain[:, -1] += np.nan_to_num(observer.target(x, u)[1])
    return policy, law


class CompensatedPolicy:
    """Call `observe` for each transition in the log, and then the policy.

    The policy and its safety filter see the robot with the disturbance cancelled, as the model is.
    """

    def __init__(self, model: Model, bias: Array | float = 0.0, probe: Array | None = None) -> None:
        self.model, full = model, model.full
        self._task, self._dynamics = full.task, full.dynamics
        self._policy, self.law = nudged(model, bias, probe)
        self.detector = ChangeDetector(full.task, full.dynamics)
        self.observer = DisturbanceObserver(full.task, full.dynamics, full.reach)
        self.compensation: Array | float = 0.0  # the observer's part of the last input
        self.cancelling = True  # unless the inputs cannot help
        self._errors = [np.zeros(len(full.task.learned_rows))] * 2
        # Its steps look back this far, and the first ones in a log have nothing to see.
        self.lead = full.delay + full.task.memory

    def observe(self, log: StepLog, ago: int) -> Shift | None:
        """Take in the transition that ended so many steps ago."""
        task, rows, delay = self._task, self._task.learned_rows, self._dynamics.delay
        before, x = log.states[-2 - ago], log.states[-1 - ago]
        if log.count - ago - 2 < self.lead or before.tobytes() == x.tobytes():
            return None  # a state that comes again says nothing
        acting, state = log.inputs(1, ago + delay)[0], log.state(task, delay, ago + 1)
        inputs = np.array([acting, acting, task.trim_input])
        if task.memory:  # the motion that the past carries over says nothing of the model's error
            state = np.vstack([state, task.at_rest(np.array([before, before]), inputs[1:])])
        with np.errstate(all="ignore"):
            features = task.phi(state, inputs)
            expected, steady, idle = features @ self._dynamics.matrix.T
        error = x[rows] - expected
        if not is_number(error + steady + idle).all():
            return None
        # Hampel's filter: a glitch or a knock spoils one error, and a change all that follow.
        (a, b), noise = self._errors, self.detector.noise
        median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), error))
        self._errors = [b, error]
        error = np.where(np.abs(error - median) > _GLITCH * noise, median, error)
        error = error - self.observer.disturbance
        shift = self.detector.update(error, steady - before[rows], steady - idle, features[0])
        if self.cancelling:
            if shift:
                self.observer.quicken(shift.window)
            self.observer.update(error, noise)
        return shift

    def __call__(self, log: StepLog, step: int | None, goal: Goal, time: float) -> Array:
        """The input for the log's last state."""
        task, delay = self._task, self._dynamics.delay
        x, history = log.state(task, delay), np.array(log.inputs(delay + 1))
        self.compensation = 0.0
        if self.observer.engaged:
            shift, self.compensation = self.observer.target(x, history[0])
            x, history = x - shift, history - self.compensation
        if self.law.held is not None:
            self.law.held = history[-1]
        u = self._policy(x, step, goal, time=time, history=history)
        return task.limit_input(u + self.compensation)

    def validate(self, start: Array | None, goal: Goal, endless: bool) -> Validation:
        """`Model.validate`, of the policy as it is served here."""
        if not is_adapted(self.model):
            return self.model.validate(start, goal, endless)
        task, twin = self._task, nudged(self.model, self.law.bias, self.law.probe)[0]
        try:
            return validate(
                twin, task.start_state if start is None else task.at_rest(start), goal, endless
            )
        except DataError as error:  # the law is undefined somewhere on its way
            return Validation(str(error))

    def rehearse(self, x: Array, step: int | None, goal: Goal) -> None:
        """A policy solves and compiles on first use, which must not be while the robot waits."""
        self._policy(self._task.at_rest(x), step, goal)

    def take_over(self) -> None:
        """Bumpless transfer: begin from the input that was last sent."""
        self.law.held = self._task.trim_input
