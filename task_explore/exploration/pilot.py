"""Flies one exploration episode after another: any explorer, inside the budget and the limits."""

import math

import numpy as np
from numpy.typing import ArrayLike

from task_explore.control.policy import checked_history
from task_explore.errors import UsageError
from task_explore.exploration.explorers import Explorer, make_explorer
from task_explore.exploration.objectives import Aim
from task_explore.exploration.planner import Planner
from task_explore.model import Model, pending_inputs
from task_explore.models.memory import Past
from task_explore.records import Array, is_number, random_stream
from task_explore.safety.constraints import Constraints
from task_explore.safety.exploring import EpisodeFilter
from task_explore.safety.filter import Mode
from task_explore.task.task import Task

_ROUNDING = 1 - 1e-12  # of the budget, so that no order of summing exceeds it
_MOST_MAKE_UP = 3.0  # times a script's amplitude
_LAST_SHARE = 0.02  # of the energy: with less left, a hand-over to recovery is final
_MOST_YIELDED = 1 / 3  # of the energy, to recovery
_GENTLE_EPISODES = 3  # in these the trust region is still small


class Pilot:
    """`begin` an episode, then `act` or `coast` once for each step."""

    def __init__(self, task: Task, explorer: str | Explorer = "task_driven", seed: int = 0) -> None:
        self.task, self.seed = task, seed
        self._explorer = make_explorer(explorer) if isinstance(explorer, str) else explorer
        self.remembers = getattr(self._explorer, "remembers", False)  # must see every model
        self._limited = bool(task.rate_limits) or bool(np.isfinite(task.input_bounds).any())
        self._planner: Planner | None = None
        self._filter: EpisodeFilter | None = None
        self._sent: list[Array] = []
        self._unrecorded: Array | None = None  # the last step's state, until the planner has it
        self.step = 0
        self.energy = 0.0  # counted against the budget
        self.recovery_energy = 0.0  # the fallback's, which the budget does not bind
        self.recovering = False  # whether the last input was the fallback's

    def begin(self, model: Model, history: ArrayLike | None = None) -> None:
        """Plan an episode on `model`. `history` holds the last inputs sent, oldest first."""
        model, rng = model.full, random_stream(self.seed, "exploration", model.episodes)
        task, self._past = model.task, Past(model.task, model.delay)
        self.step, self.energy, self.recovery_energy, self.recovering = 0, 0.0, 0.0, False
        self._delay, self._unrecorded = model.delay, None
        self._planner = None
        self.follow(history)
        pending = pending_inputs(task, self._delay, history)
        self._allowed, self._finished = _ROUNDING * task.budget, False
        if self.task.has_state_limits:
            constraints = Constraints(task, model.reach, model.input_reach)
            self._filter = EpisodeFilter(task, model.dynamics, constraints, self._sent, rng)

        aim = self._explorer.aim(model, rng)
        if isinstance(aim, Aim):
            soft = self._filter.soft_constraints if self._filter else None
            self._planner = Planner(model, aim, pending, soft, rng)
            self._planner.prepare(task.start_state, self._allowed)
        else:
            self._script = aim

    def follow(self, history: ArrayLike | None) -> None:
        """Before the first step, correct the `history` that `begin` was given."""
        task = self.task
        self._sent = [task.trim_input] * (max(self._delay, task.max_delay_steps) + 1)
        self._sent += list(checked_history(task, history))
        if self._planner:
            self._planner.follow(pending_inputs(task, self._delay, history))

    @property
    def hindrance(self) -> str | None:
        """Why the limits have held this episode's exploration back so far, if they have."""
        scant = self.energy < self._allowed * self.step / self.task.horizon / 2
        if self._filter is None or not (scant or self._filter.probing):
            return None
        return f"Exploration is held back: {self._filter.hindrance()}."

    def planned_inputs(self) -> Array:
        """The last input sent, then those that the rest of the episode is meant to have."""
        plan = self._planner.plan[self._delay :] if self._planner else self._script
        ahead = self.task.trim_input + self.task.input_scale * plan[self.step :]
        return np.vstack([self._sent[-1], ahead])

    def act(self, x: Array) -> Array:
        """The input for the finite state `x` (n_x,). It counts as sent."""
        task = self.task
        self._open_step()
        x = self._past.lift(np.array(x, dtype=np.float64), self._sent)
        left = max(self._allowed - self._spent(), 0.0)
        wanted = self._planner.propose(x, self.step, left) if self._planner else self._scripted()
        u = self._affordable(task.trim_input + task.input_scale * wanted, left)
        # After a recovery, even easing off as fast as the rate limits allow may be unaffordable.
        recovering = bool(task.rate_limits) and self._commitment(u) > left
        if self._filter is not None:
            u, recovering = self._filtered(self._filter, x, u, left)
        self._commit(x, u, recovering)
        return u.copy()

    def coast(self, u: Array, x: Array | None = None) -> None:
        """Count a step whose input was chosen elsewhere, as when the state was lost."""
        self._open_step()
        task, u = self.task, np.array(u, dtype=np.float64)
        # Easing off as fast as the rate limits allow is no choice of exploration's.
        forced = np.array_equal(u, task.limit_input(task.trim_input, self._sent[-1]))
        forced &= self.energy + task.energy(u) > task.budget
        if x is None:
            self._past.miss()
        lifted = None if x is None else self._past.lift(x, self._sent)
        self._commit(lifted, u, self.recovering or forced)

    def amend(self, u: Array) -> None:
        """Correct the last step to the input that was really applied."""
        if not self.step:
            raise UsageError("there is no step to amend: call act first")
        self.energy, self.recovery_energy = self._energy_before
        self._sent.pop()
        self.step -= 1
        self._commit(self._unrecorded, np.array(u, dtype=np.float64), self.recovering)

    def _filtered(
        self, safety: EpisodeFilter, x: Array, wanted: Array, left: float
    ) -> tuple[Array, bool]:
        """The safe and affordable input nearest to `wanted`, and whether it counts as recovery."""
        task, previous = self.task, self._sent[-1]
        if self._finished:
            wanted = safety.backup(x, self.step, previous)
        u, mode = safety(x, self.step, self._sent, wanted)
        if not self._finished and mode is not Mode.BACKUP and self._commitment(u) <= left:
            return u, False
        self._finished |= mode is not Mode.PROBE and left < _LAST_SHARE * self._allowed
        backup = safety.backup(x, self.step, previous)
        # A backup that outspends the budget must still be dithered, or no model is ever found.
        slight = task.energy(u - backup + task.trim_input) < task.energy(backup)
        return u if mode is Mode.PROBE and slight else backup, True

    def _spent(self) -> float:
        """Exploration makes way for recovery's energy, so that the sum seldom passes the budget."""
        return self.energy + min(self.recovery_energy, _MOST_YIELDED * self._allowed)

    def _scripted(self) -> Array:
        """The script's next input, raised to make up for what the limits have taken from it."""
        script, step = self._script, self.step
        if not (self._limited or self.task.has_state_limits) or not (
            rest := np.square(script[step:]).sum()
        ):
            return script[step]
        owed = min(np.square(script).sum(), self._allowed) - self._spent()
        return script[step] * math.sqrt(min(max(owed / rest, 1.0), _MOST_MAKE_UP**2))

    def _open_step(self) -> None:
        if not self._sent:
            raise UsageError("no episode has begun: call begin first")
        if self.step >= self.task.horizon:
            raise UsageError(f"the episode's {self.task.horizon} steps are over: end the episode")
        if self._planner and self.step:
            sent = (self._sent[-1] - self.task.trim_input) / self.task.input_scale
            self._planner.record(self._unrecorded, self.step - 1, sent)

    def _commit(self, x: Array | None, u: Array, recovering: bool) -> None:
        self._energy_before = self.energy, self.recovery_energy
        if recovering:
            self.recovery_energy += self.task.energy(u)
        else:
            self.energy += self.task.energy(u)
        self._sent.append(u)
        self._unrecorded, self.recovering = x, recovering
        self.step += 1

    def _commitment(self, u: Array) -> float:
        """The energy of `u`, and of the quickest way back to trim that the rate limits leave."""
        task = self.task
        if not task.rate_limits:
            return task.energy(u)
        later = np.arange(1, task.horizon - self.step)[:, None] * task.max_change
        easing = np.maximum(np.abs(u - task.trim_input) - later, 0.0) / task.input_scale
        return task.energy(u) + float(np.square(easing).sum())

    def _affordable(self, u: Array, left: float) -> Array:
        """`u` inside the input limits, and drawn towards trim as far as the budget needs."""
        task, previous = self.task, self._sent[-1]
        u = task.limit_input(u, previous) if self._limited else u
        needed = self._commitment(u)
        if needed <= left:
            return u
        cheapest = task.limit_input(task.trim_input, previous)
        if not math.isfinite(needed):
            return cheapest
        if not task.rate_limits:
            return cheapest + (u - cheapest) * (_ROUNDING * math.sqrt(left / needed))
        low, high = 0.0, 1.0
        for _ in range(10):
            middle = (low + high) / 2
            fits = self._commitment(cheapest + middle * (u - cheapest)) <= left
            low, high = (middle, high) if fits else (low, middle)
        return cheapest + low * (u - cheapest)


def limit_notes(model: Model, seed: int = 0) -> list[str]:
    """Why the state limits would hold the next episode back, from a rehearsal on `model`."""
    task, n_x = model.full.task, len(model.task.measured)
    if not task.has_state_limits or model.episodes < _GENTLE_EPISODES:
        return []
    pilot, x = Pilot(task, seed=seed), task.start_state
    pilot.begin(model)
    sent = [task.trim_input] * model.delay
    while pilot.step < task.horizon and is_number(x).all():
        sent.append(pilot.act(x[:n_x]))
        with np.errstate(all="ignore"):
            x = model.full.predict(x, sent[-1 - model.delay])
    return [note] if (note := pilot.hindrance) else []
