"""`policy: lqr`: the affine linear-quadratic regulator, with a predictor for any delay."""

from functools import cached_property
from typing import Any

import numpy as np

from task_explore.control import lqr
from task_explore.control.costs import sampled_episodes
from task_explore.control.design import ControllerDesign
from task_explore.control.lqr_hessian import lqr_hessian_root
from task_explore.control.policy import Policy
from task_explore.control.soft_limits import penalised, soft_limits
from task_explore.control.stability import DOUBT, LONG, RUNAWAY
from task_explore.errors import UsageError
from task_explore.models.dynamics import Dynamics, plausible_matrices, with_delay
from task_explore.models.rollout import step_costs
from task_explore.records import Array
from task_explore.task.quadratic import is_affine
from task_explore.task.ranges import typical_goals
from task_explore.task.task import Task

_EPISODES = 32  # on which the state limits are judged
_DOUBLINGS = 14  # of a penalty, from a sixteenth of the cost of a step


class LqrPolicy(Policy):
    """u = K (x, 1), for the task's cost with `penalties` on the states."""

    def __init__(self, task: Task, dynamics: Dynamics, penalties: Array) -> None:
        super().__init__(task, dynamics)
        self.transition = lqr.transition(task, dynamics.matrix)
        self.cost = lqr.penalised_cost(task, self.transition, penalties)
        # Each for the latest goal only.
        self._episode_gains: dict[bytes, Array] = {}
        self._offsets: dict[bytes, Array] = {}

    @cached_property
    def stationary(self) -> lqr.Stationary:
        return lqr.stationary(self.cost, self.transition)

    @property
    def stationary_gain(self) -> Array:
        """(n_u, n_x + 1), for the task's own goal."""
        return self.stationary.gain

    @property
    def gains(self) -> Array:
        """(horizon, n_u, n_x + 1), for the task's own goal."""
        return self._gains(self.task.goal_values)

    def _gains(self, goal: Array) -> Array:
        key = goal.tobytes()
        if key not in self._episode_gains:
            costs = lqr.step_costs(self.cost, goal)
            self._episode_gains = {key: lqr.finite_horizon(self.transition, costs).gains}
        return self._episode_gains[key]

    def _law(self, x: Array, step: int | None, context: Array) -> Array:
        task = self.task
        if step is not None:
            if step - self.dynamics.delay >= task.horizon:
                raise UsageError(
                    f"step is past the horizon of {task.horizon}: leave it out for the "
                    "stationary policy, which runs for ever"
                )
            gain = self._gains(context[1:])[min(step, task.horizon - 1)]
            return x @ gain[:, :-1].T + gain[:, -1]
        return x @ self.stationary.feedback.T + self._offset(context)

    def _offset(self, context: Array) -> Array:
        key = (context if self.cost.moves else context[1:]).tobytes()
        if key not in self._offsets:
            preview = self.stationary.preview
            ahead = np.tile(context, (len(preview), 1))
            ahead[:, 0] += self.task.dt * np.arange(len(ahead))
            pull = np.einsum("juz,jz->u", preview, self.cost.linear(ahead))
            self._offsets = {key: self.stationary.offset + pull}
        return self._offsets[key]

    def _advance(self, x: Array, u: Array) -> Array:
        # Passive states come out as 0, and have no gain.
        n_x, rows = x.shape[-1], self.transition[:-1].T
        return x @ rows[:n_x] + rows[n_x] + u @ rows[n_x + 1 :]

    def quick_cost(
        self, task: Task, dynamics: Dynamics, rng: np.random.Generator, rollouts: int
    ) -> float | None:
        """Exact from second moments, where the closed loop is linear and has no memory."""
        endless = task.serve == "stationary"
        limited = np.isfinite(task.input_bounds).any() or task.rate_limits
        lagging = dynamics.delay or self.dynamics.delay or (endless and self.cost.moves)
        if limited or lagging or dynamics.sensor_noise.any() or not is_affine(task):
            return None
        costs = []
        for goal in typical_goals(task):
            held = (
                np.column_stack([self.stationary.feedback, self._offset(task.context(0.0, goal))])
                if endless
                else None
            )
            gains = self._gains(goal) if held is None else np.tile(held, (task.horizon, 1, 1))
            costs.append(lqr.episode_cost(task, dynamics.matrix, dynamics.noise, gains, goal))
        return float(np.mean(costs))

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "lqr",
            "columns": [*self.task.states, "1"],
            "stationary_gain": self.stationary_gain.tolist(),
            "gains": self.gains.tolist(),
        }


class Design(ControllerDesign):
    """The parameters are weights added to the states' costs: none, unless a limit needs them."""

    closed_form = True

    def accepts(self, parameters: Array) -> bool:
        return len(parameters) in (0, len(self.task.states)) and bool((parameters >= 0).all())

    def policy(self, dynamics: Dynamics, parameters: Array) -> LqrPolicy:
        return LqrPolicy(self.task, dynamics, parameters)

    def optimise(self, dynamics: Dynamics, rng: np.random.Generator, effort: float) -> Array:
        """The penalty method: the weight of each state that passes its limits is doubled."""
        task, (low, high, room) = self.task, soft_limits(self.task)
        tried, scores = [np.zeros(0)], []
        if np.isinf([low, high]).all():
            return tried[0]
        seed, weights, goals = rng.integers(2**32), np.zeros(len(room)), typical_goals(task)
        for _ in range(_DOUBLINGS):
            policy, common = self.policy(dynamics, tried[-1]), np.random.default_rng(seed)
            paths = [sampled_episodes(task, dynamics, policy, common, _EPISODES, g) for g in goals]
            states = np.hstack([path.states for path in paths])
            beyond = np.abs(states - states.clip(low, high)).max(axis=0) / room
            costs = np.hstack([step_costs(task, *case) for case in zip(paths, goals, strict=True)])
            scores.append(penalised(costs.sum(axis=0), beyond.max(axis=1)))
            if not beyond.any():
                break
            first = np.abs(costs).mean() / 16 / room**2
            weights = np.where(beyond.any(axis=0), np.where(weights, 2 * weights, first), weights)
            tried.append(weights)
        return tried[int(np.argmin(np.nan_to_num(scores, nan=np.inf)))]

    def hessian_root(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator, effort: float
    ) -> Array:
        return lqr_hessian_root(self.task, self.policy(dynamics, parameters).cost, dynamics, rng)

    def runaway_state(
        self, dynamics: Dynamics, parameters: Array, rng: np.random.Generator
    ) -> int | None:
        """By the spectral radius of the stationary closed loop, the inputs under way included.

        A fit nearly always shows some small coupling from an input, and LQR will lean on it with a
        huge gain. Only the other plausible models reveal that the state is out of reach.
        """
        task, delay, n_x = self.task, dynamics.delay, len(self.task.states)
        solution = self.policy(dynamics, parameters).stationary
        if solution.unstable_state is not None:
            return solution.unstable_state
        believed, *others = (
            with_delay(np.delete(lqr.transition(task, matrix)[:n_x], n_x, axis=1), delay)
            for matrix in (dynamics.matrix, *plausible_matrices(dynamics, rng, 8))
        )
        predictor = np.linalg.matrix_power(believed[:, : len(believed)], delay)[:n_x]
        closed = np.array(others) @ lqr.closing(solution.feedback @ predictor)
        rates = np.abs(np.linalg.eigvals(np.nan_to_num(closed))).max(axis=1)
        if np.mean(rates > RUNAWAY ** (2 / (LONG * task.horizon))) <= DOUBT:
            return None
        # Huge gains upset every state. The cause is the one that is dearest to bring back.
        return int(np.argmax(np.diag(solution.value)[:n_x] * np.diag(dynamics.noise)))
