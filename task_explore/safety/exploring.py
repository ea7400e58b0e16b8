"""The safety filter through one episode of exploration, when there may be no model to trust."""

from collections import Counter
from contextlib import suppress
from functools import lru_cache

import numpy as np

from task_explore.errors import DataError
from task_explore.estimation.estimator import Estimator
from task_explore.estimation.memory import Memory
from task_explore.models.dynamics import Dynamics
from task_explore.records import Array, Episode
from task_explore.safety.authority import input_reach
from task_explore.safety.backup import destabilises
from task_explore.safety.constraints import MARGIN, Constraints, hull
from task_explore.safety.dither import Dither
from task_explore.safety.filter import Mode, SafetyFilter
from task_explore.safety.monitor import ResidualMonitor
from task_explore.task.task import Task

_LEAST_FREEDOM = 10  # transitions beyond the features, before a model counts


@lru_cache(maxsize=32)
def _rehearse_refit(task: Task) -> None:
    """Compile what a refit calls, before the robot moves."""
    rng, steps = np.random.default_rng(0), 4 * len(task.features) + 40
    states = task.start_state + rng.normal(0, 1e-3, (steps + 1, len(task.states)))
    inputs = task.trim_input + rng.normal(0, 1e-3, (steps, len(task.inputs)))
    with suppress(DataError):
        estimator = Estimator(task, "least_squares", robust=False, plain=True)
        estimator.add(Episode(states[:-1], inputs, states[1:]))
        estimator.fit()


def _undamped(task: Task) -> Task:
    """The task with each state's weight on itself held at 1.

    Under feedback a few steps cannot tell that weight from the inputs', and would blame the robot
    for a drift that a backup law of the wrong sign has caused.
    """
    held = object.__new__(Task)
    vars(held).update(vars(task))
    held.known_matrix = np.where((task.identity != 0) & (not task.memory), 1.0, task.known_matrix)
    return held


class EpisodeFilter:
    """Filters where the model shows that the backup law keeps the limits, and probes elsewhere.

    A nominal or a prior model has not met this robot, so its constraints have no `input_reach`.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        constraints: Constraints,
        sent: list[Array],
        rng: np.random.Generator,
    ) -> None:
        self._task, self._constraints, self._rng = task, constraints, rng
        if not task.fallback:
            _rehearse_refit(task)
        tried = constraints.input_reach is not None
        self._prior = dynamics if tried else None
        self._informed = tried and dynamics.transitions >= len(task.features) + _LEAST_FREEDOM
        self._informed &= constraints.steerable()
        rough = None if self._informed else np.zeros((len(task.inputs), len(task.states) + 1))
        self._filter = SafetyFilter(task, dynamics, constraints, task.start_state, sent, rng, rough)
        self._monitor = ResidualMonitor(task, dynamics)
        self._dither = Dither(task, constraints, dynamics, rng)
        noise = 4 * np.sqrt(dynamics.noise.diagonal() + dynamics.sensor_noise)
        self.soft_constraints = constraints.soft(noise)
        self._states = np.full((task.horizon, len(task.states)), np.nan)
        self._least_steps = 3 if task.nominal or tried else len(task.features) + 4
        self._next_fit = 0
        self._spare = task.input_bounds != task.trim_input  # a limit at trim is no strain
        self._dithered: Array | None = None  # the backup's input, if the last step was a probe
        self._modes: Counter[Mode] = Counter()
        self._at_risk = np.zeros(len(task.states))

    def __call__(self, x: Array, step: int, sent: list[Array], wanted: Array) -> tuple[Array, Mode]:
        """The input to send in place of `wanted`, and its mode."""
        task, time = self._task, step * self._task.dt
        self._states[step] = x
        if self._dithered is not None:  # the budget or the caller may have changed the input
            self._dither.record(sent[-1] - self._dithered)
            self._dithered = None
        if step:
            self._monitor.observe(self._states[step - 1], sent[-1 - self._filter.dynamics.delay], x)
            self._filter.models.disturbance[:] = self._monitor.disturbance
        lacking = self._dither.leaving and (self._filter.helpless or not self._informed)
        due = self._monitor.refuted or (lacking and step >= self._next_fit)
        if due and not task.fallback and step >= self._least_steps:
            self._refit(step, sent)
            self._next_fit = step + 1 + step // 6
        violation, trusted = np.inf, self._informed and not self._monitor.refuted
        if trusted:
            low, high = self.soft_constraints.inputs
            wanted = task.limit_input(np.minimum(np.maximum(wanted, low), high), sent[-1])
            u, mode, violation = self._filter(x, time, sent, wanted)
            if mode is not Mode.PASS:
                self._at_risk[self._filter.by_state.argmax()] += 1
        if not trusted or (violation and mode is not Mode.PASS):
            u, mode = self._probe(x, time, sent, violation), Mode.PROBE
        elif not violation:
            self._dither.restart()
        self._modes[mode] += 1
        return u, mode

    def backup(self, x: Array, step: int, previous: Array) -> Array:
        """The backup law's input."""
        return self._filter.backup(x, step * self._task.dt, previous)

    def _probe(self, x: Array, time: float, sent: list[Array], violation: float) -> Array:
        # Before the rate limits: the last input holds the last offset, which would add up.
        wanted = self._filter.backup(x, time, None)
        strained = bool((wanted == self._task.input_bounds).any(where=self._spare))
        offset = self._dither.offset(x, self._filter.helpless, strained)
        backup, u = self._task.limit_input(np.array([wanted, wanted + offset]), sent[-1])
        # Even a rough model can tell when a dither is far too strong.
        most = 2 * violation + MARGIN**2
        if self._informed and self._filter.violation(x, time, sent, u, most) > most:
            u, _ = self._filter.blend(x, time, sent, backup, u, most)
        self._dithered = wanted
        return u

    def _refit(self, step: int, sent: list[Array]) -> None:
        """With no fallback, only a model can stop a drift: it is needed before the episode ends."""
        task, states, before = self._task, self._states[: step + 1], self._constraints
        episode = Episode(states[:-1], np.array(sent[-step:]), states[1:])
        given = Memory(0, self._filter.dynamics.delay) if task.memory else None
        estimator = Estimator(
            _undamped(task),
            "least_squares",
            prior=self._prior,
            robust=False,
            plain=True,
            given=given,
        )
        try:
            estimator.add(episode)
        except DataError:  # the features are undefined there; the episode's end will say so
            return
        dynamics = estimator.fit()
        inputs = input_reach(task, dynamics, [episode])
        if inputs is not None and before.input_reach is not None:
            spans = np.ptp([inputs, before.input_reach], axis=2, keepdims=True)
            inputs = np.where(spans[0] > spans[1], inputs, before.input_reach)
        known = Constraints(task, hull(before.reach, states), inputs)
        present = self._filter.models.gain * known.effective[:, None]
        present *= not destabilises(task, dynamics, present)
        self._filter = SafetyFilter(task, dynamics, known, states[-1], sent, self._rng, present)
        self._monitor = ResidualMonitor(task, dynamics)

    @property
    def probing(self) -> bool:
        """Whether most steps so far have been probes."""
        return self._modes[Mode.PROBE] > self._modes.total() / 2

    def hindrance(self) -> str:
        """What most keeps exploration small, and the remedy."""
        task = self._task
        backup = "`fallback`" if task.fallback else "the best controller found"
        firmer = "make `fallback` firmer" if task.fallback else "give a `fallback`"
        closeness = np.fmax.reduce(self._constraints.closeness(self._states), initial=0.0)
        name = task.states[np.argmax(self._at_risk + closeness)]
        if not self._informed:
            return (
                "the data do not show yet how the inputs act: explore for longer, and check that "
                "the commands reach the robot"
            )
        if self.probing:
            return (
                f"the model cannot show that {backup} keeps '{name}' inside its limits: explore "
                f"for longer, {firmer}, widen the limits, or check `features`"
            )
        if self._at_risk.any() or closeness.max() > 0.5:
            return (
                f"with more of the budget, {backup} could not keep '{name}' inside its limits: "
                f"lower `power`, {firmer}, or widen the limits"
            )
        return (
            "inputs large enough to spend `power` are untried, or beyond `limits` or "
            "`rate_limits`: explore for longer, or lower it"
        )
