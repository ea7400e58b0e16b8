"""The model-free learner on a task file. Only the cost and the start are read, never features."""

from typing import TYPE_CHECKING

import numpy as np

from task_explore.errors import DataError, UsageError
from task_explore.null_space.agent import ROUNDING, NullSpaceAgent
from task_explore.null_space.policy import GainPolicy
from task_explore.null_space.quadratic import QuadraticFeatures
from task_explore.records import Array, random_stream
from task_explore.task.task import Task

if TYPE_CHECKING:
    from task_explore.plants.plant import Plant

# States this many ranges from the start are not learned from: rounding hides what the inputs do.
# Pooled steps can afford to be choosy.
FAR = {False: 1e4, True: 1e2}
DIVERGED = 1e30

Transition = tuple[Array, Array, float, Array]


class TaskAgent:
    """A `NullSpaceAgent` with quadratic features, for a noise-free linear task.

    The first episode plays random inputs, to find the states' scales. If backups turn out not to
    be linear, one episode repeats the first, to tell noise from the other causes.
    Steps are pooled unless the cost depends on time.
    """

    reward_noise = 0.0

    def __init__(
        self, task: Task, seed: int = 0, pooled: bool | None = None, guided: bool = True
    ) -> None:
        self._timed = task.timed_cost
        if pooled and self._timed:
            raise UsageError(f"the cost of {task.name} depends on t, so its steps cannot be pooled")
        self.task, self.horizon, self._seed, self._guided = task, task.horizon, seed, guided
        self.pooled = not self._timed if pooled is None else pooled
        radius = 3 * np.sqrt(task.power) * task.input_scale
        self._input_range = task.trim_input + np.outer([-1, 1], radius)
        self._agent = self._new_agent(np.ones(len(task.states)))
        self.diagnosis = self._agent.diagnosis
        self.most_episodes = 3 * self._agent.features.dimension + 30
        (low, high), shape = self._input_range, (task.horizon, len(task.inputs))
        self._probe = random_stream(seed, "probe", 0).uniform(low, high, shape)
        self._first: list[Transition] = []
        self._current: list[Transition] = []
        self._far = np.full(len(task.states), np.inf)
        self._lost = self._ever_lost = False

    @property
    def ranks(self) -> list[int]:
        return self._agent.ranks

    @property
    def exploring(self) -> bool:
        return self._agent.exploring

    @property
    def _probing(self) -> bool:
        return not (self._first and self.diagnosis.linear)

    def act(self, state: Array, step: int) -> Array:
        if self._probing:
            return self._probe[step]
        return self.task.trim_input if _diverged(state) else self._agent.act(state, step)

    def observe(self, state: Array, action: Array, reward: float, next_state: Array) -> None:
        if self._probing:
            self._current.append((state, action, reward, next_state))
        else:
            self._learn((state, action, reward, next_state))

    def end_episode(self) -> None:
        played, self._current = self._current, []
        if not self._first:
            self._begin(played)
        elif played:
            self._compare(played)
        self._agent.end_episode()
        self._lost = False

    def policy(self) -> GainPolicy:
        try:
            policy = self._agent.policy()
        except DataError:
            if not self._ever_lost:
                raise
            raise DataError(
                "the states ran too far from the start to be learned from: pool the steps, "
                "shorten the horizon, or raise `power` towards what the task needs"
            ) from None
        assert isinstance(policy, GainPolicy)
        return GainPolicy(policy.gains, None if self._timed else policy.stationary_gain, self.task)

    def _new_agent(self, radius: Array) -> NullSpaceAgent:
        state_range = self.task.start_state + np.outer([-1, 1], radius)
        features = QuadraticFeatures(state_range, self._input_range)
        return NullSpaceAgent(
            features, self.horizon, self._seed, pooled=self.pooled, guided=self._guided
        )

    def _begin(self, probe: list[Transition]) -> None:
        start = self.task.start_state
        moved = np.abs([next_state - start for *_, next_state in probe])
        # An unstable system soon dwarfs the states that its policy will keep to.
        radius = np.minimum(moved.max(axis=0), 10 * moved[: 2 * len(start)].max(axis=0))
        radius = np.maximum(radius, 1e-6 * np.abs(start))
        radius[radius == 0] = 1.0
        self._agent, self._first = self._new_agent(radius), probe
        self._far, self.diagnosis = radius * FAR[self.pooled], self._agent.diagnosis
        for transition in probe:
            self._learn(transition)

    def _learn(self, transition: Transition) -> None:
        self._lost |= bool(np.any(np.abs(transition[3] - self.task.start_state) > self._far))
        self._ever_lost |= self._lost
        if not self._lost:
            self._agent.observe(*transition)

    def _compare(self, replay: list[Transition]) -> None:
        self.diagnosis.repeats += len(replay)
        for step, (before, now) in enumerate(zip(self._first, replay, strict=False)):
            if np.abs(now[3] - before[3]).max() > ROUNDING * np.abs(before[3]).max():
                episode = self._agent.episodes + 1
                self.diagnosis.note_other_successor(episode, step, "replaying earlier inputs")
                return


class TaskEnvironment:
    """A simulated plant whose reward is minus the task's cost."""

    def __init__(self, task: Task, plant: "Plant") -> None:
        self._task, self._plant = task, plant

    def reset(self) -> Array:
        self._state, self._step = self._plant.reset(), 0
        return self._state

    def step(self, action: Array) -> tuple[Array, float, bool]:
        reward = step_reward(self._task, self._state, action, self._step)
        self._state, self._step = self._plant.step(action), self._step + 1
        if np.isnan(self._state).any():
            raise DataError("the world loses states, and this learner needs every one of them")
        return self._state, reward, _diverged(self._state)


def step_reward(task: Task, state: Array, action: Array, step: int) -> float:
    return -float(task.step_cost(state, action, step * task.dt))


def _diverged(state: Array) -> bool:
    return bool(np.abs(state).max() > DIVERGED)
