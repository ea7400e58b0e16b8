"""Keeps any explorer inside the state limits, by handing over to recovery in time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from task_explore.errors import DataError
from task_explore.estimation.estimator import Estimator
from task_explore.model import Model
from task_explore.records import Array, Episode
from task_explore.safety.dither import Dither
from task_explore.safety.lookout import Lookout
from task_explore.safety.room import Room, Walls

_SHARES = (1.0, 0.5, 0.2, 0.05)  # of the way from recovery to the input that is wanted
_HOLD = 3  # steps that a hand-over lasts at least, or the inputs would chatter along a limit


class Shield:
    """One episode's guard. `sent` is always the inputs so far, padded to cover any delay.

    An input passes if, on plausible models and noise, recovery can still keep the limits after
    it. Until a model can vouch for recovery itself, exploration is a dither.
    """

    def __init__(self, model: Model, sent: list[Array], rng: np.random.Generator) -> None:
        task = self._task = model.task
        self._model, self._rng, self._room = model, rng, Room(model)
        experience = model.dynamics.transitions / task.horizon
        self.amplitude = min(0.4 + 0.2 * experience, 1.0)  # the share of the budget's to plan with
        self._dither = Dither(model, self._room, self.amplitude, rng)
        self._lookout = Lookout(model, self._room, task.start_state.copy(), sent, rng)
        self._states = np.full((task.horizon, len(task.states)), np.nan)
        self._resume = 0  # the step until which recovery keeps control
        self._next_fit = 3 if task.nominal or experience else len(task.features) + 4
        self._last_fit = 0
        self._refusals = np.zeros(len(task.states), dtype=int)  # by the state that was at risk

    def walls(self) -> Walls:
        """For the planner: clear of where the shield steps in, and near to the data."""
        dynamics, room = self._model.dynamics, self._room
        noise = 4 * np.sqrt(np.diag(dynamics.noise) + dynamics.sensor_noise)
        low, high = room.inside(3) + np.outer([1, -1], np.minimum(noise, 10 * room.margin))
        near = room.near_data(0.25)
        return Walls(np.maximum(low, near[0]), np.minimum(high, near[1]), room.size)

    def choose(
        self,
        x: Array,
        step: int,
        sent: list[Array],
        wanted: Array,
        affordable: Callable[[Array], bool],
        worn_out: bool,
    ) -> tuple[Array, bool]:
        """The input nearest to `wanted` that is safe and affordable, and whether it is recovery.

        With `worn_out`, exploration has nothing left to return for after a hand-over.
        """
        self._states[step] = x
        if step:
            self._lookout.track(self._states[step - 1], sent, x)
        if self._refit_due(step):
            self._refit(step, sent)
            self._last_fit = step
            self._next_fit = step + max(step // (4 if self._lookout.helpless else 1), 1)
        recovery = self._lookout.recovery(x, step, sent[-1])
        if step < self._resume:
            return recovery, True
        if self._lookout.informed:
            wanted = self._task.limit_input(self._lookout.familiar(x, recovery, wanted), sent[-1])
        for u in self._options(x, step, sent, wanted, recovery):
            paid = affordable(u)
            # A recovery that outspends the budget must still be wiggled, or no model is ever found.
            wiggle = u is not wanted and not self._lookout.trusted
            slight = self._task.energy(u - recovery + self._task.trim_input) < self._task.energy(
                recovery
            )
            if paid or (wiggle and slight):
                self._dither.record(u - recovery if wiggle else None)
                return u, not paid
        if self._lookout.trusted:
            self._resume = self._task.horizon if worn_out else step + _HOLD
        return recovery, True

    def hindrance(self) -> str:
        """What most keeps exploration small, and the remedy."""
        task, lookout = self._task, self._lookout
        recovery = "`fallback`" if task.fallback else "the best controller found"
        firmer = "make `fallback` firmer" if task.fallback else "give a `fallback`"
        if not lookout.informed:
            return "there are too few data to trust a model yet: explore for longer"
        closeness = np.fmax.reduce(self._room.closeness(self._states), initial=0.0)
        at_risk = np.argmax(self._refusals + closeness)
        name = task.states[at_risk if lookout.cramped is None else lookout.cramped]
        if not lookout.trusted:
            return (
                f"the model cannot tell yet that {recovery} keeps '{name}' inside its limits: "
                f"explore for longer, raise `horizon`, {firmer}, or check `features`"
            )
        if lookout.cramped is not None:
            return (
                f"even under {recovery} alone, noise or drift may take '{name}' to its limits: "
                f"{firmer}, or widen the limits"
            )
        if not self._refusals.any() and closeness.max() < 0.5:
            return "the input limits or `rate_limits` leave no way to spend `power`: lower it"
        return (
            f"with more of the budget, {recovery} could not keep '{name}' inside its limits: "
            f"lower `power`, {firmer}, or widen the limits"
        )

    def _refit_due(self, step: int) -> bool:
        lookout = self._lookout
        if self._task.fallback or lookout.trusted:
            return False
        if lookout.helpless:
            return step >= self._next_fit
        belied = lookout.surprised and step >= self._last_fit + 3
        return belied or (step >= self._next_fit and not lookout.informed)

    def _refit(self, step: int, sent: list[Array]) -> None:
        """With no fallback, only a model can stop a drift: it is needed before the episode ends."""
        model, states = self._model, self._states[: step + 1]
        prior = model.dynamics if model.episodes and model.dynamics.transitions else None
        estimator = Estimator(self._task, "least_squares", prior=prior)
        try:
            estimator.add(Episode(states[:-1], np.array(sent[-step:]), states[1:]))
        except DataError:  # the features are undefined there; the episode's end will say so
            return
        seen = states if model.reach is None else np.vstack([states, model.reach])
        reach = np.array([np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)])
        model = replace(model, dynamics=estimator.fit(), reach=reach)
        self._lookout = Lookout(model, self._room, states[-1], sent, self._rng)

    def _options(
        self, x: Array, step: int, sent: list[Array], wanted: Array, recovery: Array
    ) -> Iterator[Array]:
        """Inputs to explore with, boldest first. Recovery is what is left if none will do."""
        lookout = self._lookout
        if lookout.informed and lookout.passes(x, step, sent, wanted, lookout.floor):
            yield wanted
        floor = lookout.floor_beside(x, step, sent, recovery) if lookout.informed else None
        if lookout.trusted:
            self._refusals[lookout.tightest] += 1
            offset = None if floor is None else wanted - recovery
        else:
            offset = self._dither.offset(x, step, lookout.helpless)
        if offset is None:
            return
        for share in _SHARES:
            u = self._task.limit_input(recovery + share * offset, sent[-1])
            if floor is None or lookout.passes(x, step, sent, u, floor):
                yield u
