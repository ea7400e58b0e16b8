"""The acceptance trial: the robot flies the fallback and then the policy, and has the last word.

The policy's cost is held against its posterior predictive distribution, and against the cost that
the fallback incurred. `Learner`, `run` and the estimator node all go by `Acceptance`.
"""

import math
import zlib
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from task_explore.adaptation.log import StepLog, history_steps
from task_explore.adaptation.policy import CompensatedPolicy
from task_explore.analyst import Analyst
from task_explore.errors import DataError
from task_explore.estimation.data import complete
from task_explore.estimation.verdict import Doubt
from task_explore.model import Model
from task_explore.models.dynamics import draw, next_state
from task_explore.models.memory import lift_state
from task_explore.models.rollout import antithetic_noise, rollout
from task_explore.records import Array, Episode
from task_explore.safety.validation import Validation
from task_explore.task.robot import ResetSpec
from task_explore.task.schema import MAX_DELAY
from task_explore.task.task import Goal
from task_explore.threads import one_thread

Law = Literal["fallback", "policy"]
# A flight is aborted if its law lost the robot, and interrupted if anything else cut it short.
Ending = Literal["whole", "aborted", "interrupted"]

ATTEMPTS = 3  # trials with no exploration between them
GROWTH = 1.5  # times the episodes, which a failed trial asks for before the next one
ROLLOUTS = 64
SIGMAS = 3.0  # of an episode's cost, by which it may pass the prediction
TOLERANCE = 0.3  # of the predicted cost, likewise
FAR = 3.0  # times what is allowed: with no fallback to compare with, the policy is then unfit
RUNAWAY = 10.0  # times the step cost at which the check of a policy would raise an alarm
TIE = (0.03, 0.3)  # the least and the most share of the fallback's cost that is put down to chance


class Trial(NamedTuple):
    """The costs of one episode each, on the measured states."""

    cost: float  # that the policy incurred
    expected: float  # by the model, from where the robot began
    fallback: float | None  # incurred by the fallback, and corrected to the same start
    shortfall: str = ""  # why the trial failed
    unfit: bool = False  # the policy must not be left in charge

    @property
    def passed(self) -> bool:
        return not self.shortfall


class Flight(NamedTuple):
    """An episode of a trial."""

    law: Law
    after: int  # episodes of exploration
    setup: int  # a checksum of the task file and the way of serving
    episode: Episode
    steps: int  # the episode's last rows; those before only tell the inputs already sent
    ending: Ending
    trial: Trial | None = None  # for a flight of the policy that was not interrupted
    wild: int = 0  # last rows, from where the robot ran away: they would drown all other data

    @property
    def flown(self) -> Episode:
        return Episode(*(part[len(part) - self.steps :] for part in self.episode))


class Acceptance:
    """Fly whatever is `due`, and `add` it, until nothing is. Take models from here.

    A failed trial is learned from, and lowers the verdict until a later one passes. `endless`
    says whether the stationary policy is served; by default the task does.
    """

    def __init__(self, analyst: Analyst, endless: bool | None = None) -> None:
        self.analyst, task = analyst, analyst.task
        self.endless = task.serve == "stationary" if endless is None else endless
        self._setup = zlib.crc32(f"{self.endless} {task.source}".encode())
        self.flights: list[Flight] = []
        self._checked: tuple[Model, Validation] | None = None
        self._lowered: tuple[Model, Trial, Model] | None = None

    @property
    def trials(self) -> list[Trial]:
        """All so far, oldest first."""
        return [flight.trial for flight in self.flights if flight.trial]

    @property
    def failed(self) -> bool:
        """Whether the latest trial did."""
        return any(not trial.passed for trial in self.trials[-1:])

    @property
    def due(self) -> Law | None:
        """What the robot is to fly next, before the present model's policy can be served."""
        if self._is_settled or self.check.objection:
            return None
        return "fallback" if self.analyst.task.fallback and not self._reference else "policy"

    @property
    def wants_exploration(self) -> bool:
        """Whether a failed trial asks for more episodes than there are. Only the first few do."""
        failures = [flight for flight in self.flights if flight.trial and not flight.trial.passed]
        if not self.failed or len(failures) > ATTEMPTS:
            return False
        return self.analyst.episodes < max(GROWTH * failures[-1].after, 1)

    @one_thread()
    def add(self, episode: Episode, steps: int, ending: Ending = "whole") -> Flight:
        """Take in the flight that was `due`."""
        law = self.due or "policy"
        flight = Flight(law, self.analyst.episodes, self._setup, episode, steps, ending)
        if ending != "interrupted" and law == "policy":
            model, reference = self.analyst.model(final=True), self._reference
            with np.errstate(all="ignore"):
                times = model.task.dt * np.arange(steps)
                costs = model.task.step_cost(*flight.flown[:2], times)
            wild = int(np.logical_or.accumulate(costs > _runaway(self.check.alarm)).sum())
            flight = flight._replace(trial=judge(model, flight, reference, self.endless), wild=wild)
        self.restore(flight)
        return flight

    def restore(self, flight: Flight) -> None:
        """Take in a flight that has been judged, as when a run is resumed."""
        before = self._since(flight.after, flight.setup)
        self.flights.append(flight)
        if flight.trial is None or flight.trial.passed:
            return
        # After the last attempt the policy that flew is kept, if it can be: a new one is untried.
        if flight.trial.unfit or sum(bool(each.trial) for each in before) + 1 < ATTEMPTS:
            for each in (*(each for each in before[-1:] if not each.trial), flight):
                with suppress(DataError):  # the robot ran so far that a feature overflowed
                    tame = (part[: len(part) - each.wild] for part in each.episode)
                    self.analyst.add(Episode(*tame), counted=False)

    def model(self, final: bool = False) -> Model:
        """The analyst's model, with the verdict that the latest trial leaves it."""
        model = self.analyst.model(final)
        if not self.failed:
            return model
        trial = self.trials[-1]
        if not (self._lowered and self._lowered[0] is model and self._lowered[1] is trial):
            unfit = trial.unfit and self._is_settled
            self._lowered = model, trial, _lowered(model, trial, unfit)
        return self._lowered[2]

    def _since(self, episodes: int, setup: int) -> list[Flight]:
        counted = (each for each in self.flights if each.ending != "interrupted")
        return [each for each in counted if (each.after, each.setup) == (episodes, setup)]

    @property
    def _present(self) -> list[Flight]:
        return self._since(self.analyst.episodes, self._setup)

    @property
    def _reference(self) -> Flight | None:
        return next((each for each in self._present[-1:] if each.law == "fallback"), None)

    @property
    def _is_settled(self) -> bool:
        trials = [flight.trial for flight in self._present if flight.trial]
        return len(trials) >= ATTEMPTS or any(trial.passed for trial in trials)

    @property
    def check(self) -> Validation:
        """Of the present policy, on its model."""
        model = self.analyst.model(final=True)
        if self._checked is None or self._checked[0] is not model:
            refused = model.verdict == "uninformative" and Validation(model.verdict)
            self._checked = model, refused or model.validate(None, None, self.endless)
        return self._checked[1]


class Guarded:
    """A policy on trial. Once the robot runs away, any fallback flies the rest of the episode."""

    def __init__(self, policy: CompensatedPolicy, alarm: float) -> None:
        self._policy, self._most, self._ran_away = policy, _runaway(alarm), False

    def __call__(self, log: StepLog, step: int | None, goal: Goal, time: float) -> Array:
        task, x = self._policy.model.task, log.states[-1]
        if not self._ran_away:
            u = self._policy(log, step, goal, time)
            cost = task.step_cost(x, u, time, goal, log.before)
            self._ran_away = bool(task.fallback and cost > self._most)
        return task.fallback_input(x, before=log.before) if self._ran_away else u


def _runaway(alarm: float) -> float:
    return alarm + (RUNAWAY - 1) * abs(alarm)


class FlightLaw:
    """The inputs of one flight, in a loop that has no supervisor."""

    def __init__(self, acceptance: Acceptance, law: Law) -> None:
        self._task, self._endless = acceptance.analyst.task, acceptance.endless
        self._log, self._step = StepLog(self._task, self._task.horizon + MAX_DELAY), -1
        self._policy: Guarded | None = None
        self.ending: Ending = "whole"
        if law == "policy":
            policy = CompensatedPolicy(acceptance.analyst.model(final=True))
            policy.rehearse(self._task.start_state, None if self._endless else 0, None)
            self._policy = Guarded(policy, acceptance.check.alarm)

    def __call__(self, x: Array, step: int, sent: Array) -> Array:
        """`sent` holds the inputs so far, oldest first. The fallback stands in for a failed law."""
        task, log, u = self._task, self._log, None
        log.add(x, step - self._step, sent[-history_steps(task) :])
        if self._policy and self.ending == "whole":
            try:
                u = self._policy(log, None if self._endless else step, None, step * task.dt)
            except DataError:
                self.ending = "aborted"
        u = task.fallback_input(x, before=log.before) if u is None else u
        log.sent.append(
            task.limit_input(np.where(np.isfinite(u), u, task.trim_input), log.previous)
        )
        self._step = step
        return log.previous.copy()


def judge(model: Model, flight: Flight, reference: Flight | None, endless: bool) -> Trial:
    """A posterior predictive check of the policy's cost, and a comparison with the fallback's."""
    task, costs = model.task, _Costs(model, flight)
    expected, spread = costs.predicted(endless)
    cost, fallback, allowed = costs.incurred, None, expected + _negligible(model)
    allowed += max(SIGMAS * spread, TOLERANCE * abs(expected))
    worse = cost - allowed > (FAR - 1) * abs(allowed)
    if reference and reference.ending == "whole" and (other := _Costs(model, reference)).seen:
        (here, chance), there = costs.predicted(None), other.predicted(None)[0]
        fallback = other.incurred * costs.seen / other.seen
        if 0 < there / FAR < other.incurred < FAR * there and 0 < here < math.inf:
            fallback = other.incurred * here / there
        least, most = abs(fallback) * np.array(TIE)
        tie = max(np.fmin(2 * math.hypot(spread, chance), most), least)
        worse = cost > fallback + tie + _negligible(model)

    trial = partial(Trial, cost, expected, fallback)
    (low, high), states = task.state_bounds, flight.episode.next_states
    for name in np.compress(((states < low) | (states > high)).any(axis=0), task.states):
        return trial(f"it took '{name}' outside its limits", True)
    if flight.ending == "aborted" or not (costs.seen and math.isfinite(cost)):
        return trial("it could not finish the episode", True)
    if worse and fallback is not None:
        return trial(f"it cost {cost:.3g}, and the fallback only {fallback:.3g}", True)
    if not cost <= allowed:
        return trial(f"it cost {cost:.3g}, where the model expected {expected:.3g}", bool(worse))
    return trial()


class _Costs:
    """A flight's cost over the steps whose states are known, and the model's view of the same."""

    def __init__(self, model: Model, flight: Flight) -> None:
        states, inputs, _ = flight.episode
        known = complete(states)
        first = int(known.argmax())
        self._model, self._start, self._history = model, states[first], inputs[:first]
        self._known, self._late = known[first:], first - (len(known) - flight.steps)
        self.seen = int(known.sum())
        self.incurred = float(self._total(states[first:, None], inputs[first:, None])[0])

    def _total(self, states: Array, inputs: Array) -> Array:
        task, steps = self._model.task, np.flatnonzero(self._known)
        times = task.dt * (self._late + steps[:, None])
        x = states[steps, :, : len(task.states)]
        gaps = np.diff(steps, prepend=-1)[:, None, None]
        with np.errstate(all="ignore"):
            before = x - np.diff(x, axis=0, prepend=x[:1]) / gaps
            costs = task.step_cost(x, inputs[steps], times, before=before)
        return np.nan_to_num(costs.sum(axis=0), nan=np.inf, posinf=np.inf)

    def predicted(self, endless: bool | None) -> tuple[float, float]:
        """The policy's median cost on models from the posterior, and its upward deviation.

        With `endless` None, the fallback's. Quantiles, since a few of those models may run away.
        """
        if not self.seen:
            return math.nan, math.nan
        full, rng = self._model.full, np.random.default_rng(0)
        task, dynamics, policy = (
            full.task,
            full.dynamics,
            None if endless is None else full.policy(),
        )
        start = lift_state(task, [self._start], list(self._history), dynamics.delay)

        def law(x: Array, step: int, sent: list[Array]) -> Array:
            if policy is None:
                return task.fallback_input(x)
            recent, step = sent[-1 - dynamics.delay :], step + self._late
            return policy(x, None if endless else step, time=step * task.dt, history=recent)

        noise, sensor_noise = (
            antithetic_noise(covariance, rng, len(self._known), ROLLOUTS // 2)
            for covariance in (dynamics.noise, np.diag(dynamics.sensor_noise))
        )
        try:
            path = rollout(
                task,
                partial(next_state, task, draw(dynamics, rng, ROLLOUTS)),
                np.tile(start, (ROLLOUTS, 1)),
                law,
                len(self._known),
                delay=dynamics.delay,
                history=self._history,
                noise=noise,
                sensor_noise=sensor_noise,
            )
        except DataError:  # the law is undefined somewhere on its way
            return math.nan, math.nan
        totals = self._total(path.states[:-1] + sensor_noise, path.inputs)
        median, high = np.quantile(totals, [0.5, 0.84], method="higher").tolist()
        return median, high - median


def _negligible(model: Model) -> float:
    """A cost too small to matter: that of an episode spent just beside the start."""
    task = model.task
    if model.reach is None:
        return 0.0
    tolerances = (task.robot.reset if task.robot else ResetSpec()).tolerances(task.states)
    offsets = np.outer([0, -1, 1], np.minimum(np.ptp(model.reach, axis=0) / 20, tolerances) / 10)
    costs = task.step_cost(task.start_state + offsets, np.tile(task.trim_input, (3, 1)))
    return float(np.nan_to_num(task.horizon * abs(costs[1] + costs[2] - 2 * costs[0]) / 2))


def _lowered(model: Model, trial: Trial, unfit: bool) -> Model:
    sequel = "It is not served" if unfit else "The model is wrong where the policy goes"
    note = (
        f"The policy failed its latest trial on the robot: {trial.shortfall}. {sequel}: check "
        "`features`, and explore for longer."
    )
    return model.with_doubts(Doubt("uninformative" if unfit else "doubtful", note))
