"""The model-free learner: null-space randomisation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from task_explore.errors import DataError, UsageError, shorten
from task_explore.null_space.diagnosis import Diagnosis
from task_explore.null_space.features import (
    Features,
    TableFeatures,
    checked_array,
    checked_count,
    checked_index,
)
from task_explore.null_space.layer import TERMINAL, Layer
from task_explore.null_space.planning import Plan, Planner, Rewards
from task_explore.null_space.policy import GainPolicy, Policy, finite_policy
from task_explore.null_space.quadratic import QuadraticFeatures
from task_explore.null_space.settings import Settings
from task_explore.records import Array

ROUNDING = 1e-9  # rewards or states that differ by this share are the same
WIDEST_TOLERANCE = 0.2
STATIONARY_STEPS = 2000  # the stationary gain looks this far ahead


class NullSpaceAgent:
    """Maximises an episode's reward where dynamics are deterministic and backups are linear.

    Args:
        features: a table (n_states, n_actions, d), `FunctionFeatures` or `QuadraticFeatures`.
        horizon: steps in an episode.
        seed: of all the agent's randomness.
        rewards: the mean rewards, if known: (n_states, n_actions), or that for each step.
        settings: the fields of `Settings`.
    """

    def __init__(
        self,
        features: Features | ArrayLike,
        horizon: int,
        seed: int = 0,
        *,
        rewards: ArrayLike | None = None,
        **settings: Any,
    ) -> None:
        self.settings = Settings(**settings)
        pooled, bellman_error = self.settings.pooled, self.settings.bellman_error
        self.horizon = checked_count(horizon, "horizon")
        self.features = features if isinstance(features, Features) else TableFeatures(features)
        self.diagnosis = Diagnosis()
        self.episodes = 0
        self._known_rewards = None if rewards is None else self._checked_rewards(rewards)
        self._tolerance = max(self.features.design.tolerance, _tolerance_for(bellman_error))
        self._distinct = [
            Layer(self.features.dimension, self._tolerance) for _ in range(1 if pooled else horizon)
        ]
        self.layers = self._distinct * horizon if pooled else self._distinct
        rng = np.random.default_rng(checked_index(seed, 2**128, "seed"))
        self._planner = Planner(self.features, self.layers, self.settings, rng)
        self._step, self._largest_reward, self._loosenings = 0, 0.0, 0
        self._draw()

    @property
    def ranks(self) -> list[int]:
        """The dimension of the span of the features seen at each step."""
        return [layer.regression.rank for layer in self.layers]

    @property
    def exploring(self) -> bool:
        """Whether a state met so far has an action whose feature is outside its step's span."""
        return self.episodes == 0 or self.plan.exploring

    @property
    def reward_noise(self) -> float:
        """The rewards' standard deviation, as given, or among the repeats whose rewards vary."""
        if self.settings.reward_noise is not None:
            return self.settings.reward_noise
        squares = np.concatenate([layer.squares.array for layer in self._distinct])
        counts = np.concatenate([layer.counts.array for layer in self._distinct])
        varies = squares > counts * (ROUNDING * self._largest_reward) ** 2
        return float(np.sqrt(squares[varies].sum() / max((counts[varies] - 1).sum(), 1)))

    def act(self, state: Any, step: int) -> Any:
        """The action to take in `state`; `step` counts from 0."""
        step = checked_index(step, self.horizon, "step")
        rows, regression = self.features.rows(state), self.layers[step].regression
        novelty = regression.novelty(rows)
        if self.settings.pooled and regression.rank > self._planned_rank and not novelty.any():
            self._draw()  # The plan still heads for what this episode has since learned.
        values = self.plan.values(step, rows, novelty)
        if self.settings.guided and novelty.any():
            # Only earlier steps depend on this step's noise, so it can still be turned.
            newest = np.flatnonzero(novelty >= novelty.max() / 2)
            return self.features.row_action(int(newest[values[newest].argmax()]))
        return self.features.best_action(values, self.exploring or bool(novelty.any()))

    def observe(self, state: Any, action: Any, reward: float, next_state: Any) -> None:
        """Record the episode's next step. `next_state` is None where the episode has ended.

        Unless steps are pooled, the state after the last step is ignored.
        """
        step = self._step
        if step == self.horizon:
            raise UsageError("the episode is over: call end_episode() before observing more")
        key, rows = self.features.key(state), self.features.rows(state)
        feature = self.features.feature(rows, action)
        reward = float(checked_array(reward, "reward", "(), one number", ()))
        if self._known_rewards is not None:
            reward = float(self._known_rewards[step, state, action])
        self.settings.check_reward(reward)
        layer, later = self.layers[step], self.layers[(step + 1) % self.horizon]
        pair = (key, np.asarray(action, dtype=float).tobytes())
        before = layer.outcomes(pair)

        successor = TERMINAL
        if next_state is not None and (self.settings.pooled or step + 1 < self.horizon):
            successor = self._successor(later, next_state, before)
        layer.meet(key, rows)
        self._news |= layer.add(pair, feature, reward, successor)
        self._largest_reward = max(self._largest_reward, abs(reward))
        self._step = self.horizon if next_state is None else step + 1
        self.diagnosis.repeats += bool(before)
        if before and successor not in before:
            cause = f"action {shorten(action)} in state {shorten(state)}"
            self.diagnosis.note_other_successor(self.episodes + 1, step, cause)

    def end_episode(self) -> None:
        """Refit, check the assumptions, and draw the next episode's plan."""
        if self._step == 0:
            return
        self._step, self.episodes = 0, self.episodes + 1
        if self._news or self.plan.random:
            self._draw()
        # Until a step has been repeated, noisy rewards look just like rewards that are not linear.
        told_apart = self.diagnosis.repeats or not self.features.finite
        exact_rewards = told_apart and not self.reward_noise
        residual = max(self.plan.value_residual, self.plan.reward_residual * bool(exact_rewards))
        self.diagnosis.residuals.append(residual)
        # Features that differ only by their error must not pass for new directions. A wider
        # tolerance leaves residuals of its own, so it cannot follow them for ever.
        needed = _tolerance_for(min(self.diagnosis.residuals))
        if self.features.finite and self._loosenings < 2 and needed > 2 * self._tolerance:
            self._tolerance, self._loosenings = needed, self._loosenings + 1
            for layer in self._distinct:
                layer.loosen(needed)
            self.diagnosis.residuals.append(0.0)  # Judge the new spans afresh.
            self._draw()
        threshold = max(100 * self.features.design.tolerance, 10 * self.settings.bellman_error)
        self.diagnosis.judge_residuals(self.episodes, threshold)

    def q_values(self, state: Any, step: int) -> Array:
        """Q of each action as this episode's plan has it, noise included."""
        step = checked_index(step, self.horizon, "step")
        rows = self.features.rows(state)
        return self.plan.values(step, rows, self.layers[step].regression.novelty(rows))

    def policy(self) -> Policy:
        """The best known policy, `policy(state, step)`, which explores nothing and can be saved."""
        parameters = self._planner.best_known(self._rewards(), self.layers)
        if not isinstance(self.features, QuadraticFeatures):
            return finite_policy(self.features, parameters)
        gains = [self.features.gain(parameter) for parameter in parameters]
        if self.exploring or any(gain is None for gain in gains):
            raise DataError(
                "there is no policy yet: play until `exploring` is false"
                if self.exploring
                else "the learned values have no maximum in the inputs: the dynamics must be "
                "affine, and the cost quadratic and strictly convex in the inputs"
            )
        stationary = None
        if self.settings.pooled:
            far = self._planner.best_known(self._rewards(), self._distinct * STATIONARY_STEPS)
            stationary = self.features.gain(far[0])
        return GainPolicy(np.array(gains), np.array(gains[0] if stationary is None else stationary))

    def _draw(self) -> None:
        inexact = bool(self.diagnosis.findings or self.settings.bellman_error)
        self.plan: Plan = self._planner.draw(self._rewards(), inexact and self.features.finite)
        self._planned_rank, self._news = self.layers[0].regression.rank, False

    def _rewards(self) -> Rewards:
        known = self._known_rewards is not None
        return Rewards(self._largest_reward or 1.0, 0.0 if known else self.reward_noise, known)

    def _successor(self, layer: Layer, state: Any, before: list[int]) -> int:
        """The number of `state` in its layer. Rounding does not make a continuous state new."""
        key, rows = self.features.key(state), self.features.rows(state)
        if key not in layer.states and not isinstance(self.features, TableFeatures):
            rounding = ROUNDING * np.abs(rows).max()
            for known in before:
                if known != TERMINAL and np.abs(layer.rows.array[known] - rows).max() <= rounding:
                    return known
        return layer.meet(key, rows)

    def _checked_rewards(self, rewards: ArrayLike) -> Array:
        if not isinstance(self.features, TableFeatures):
            raise UsageError("a table of rewards needs a table of features: leave rewards out")
        shape = (self.horizon, *self.features.table.shape[:2])
        wanted = f"{shape[1:]}, or {shape} for rewards that depend on the step"
        try:
            return np.broadcast_to(checked_array(rewards, "rewards", wanted, shape[1:]), shape)
        except DataError:
            return checked_array(rewards, "rewards", wanted, shape)


def _tolerance_for(bellman_error: float) -> float:
    return min(10 * bellman_error, WIDEST_TOLERANCE)
