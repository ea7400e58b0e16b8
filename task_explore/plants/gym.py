"""A Gymnasium environment as a body. It chooses its own starts, and its rewards are not used."""

import math
from typing import Any

import numpy as np

from task_explore.errors import DataError, TaskError, UsageError, not_one_of, shorten
from task_explore.plants.spec import GymSpec
from task_explore.records import Array, is_number
from task_explore.task.expressions import ExpressionError
from task_explore.task.formulas import Formulas, parse_formulas
from task_explore.task.task import Task

_ENDLESS = {"max_episode_steps": -1, "disable_env_checker": True}


class Environment:
    """The task's inputs are the action, in order. Angles are followed through whole turns."""

    noise = np.zeros((0, 0))

    def __init__(self, task: Task, spec: GymSpec, origin: str) -> None:
        self._where, self._angles = f"{origin}: gymnasium", np.isin(task.states, task.angles)
        self._env = env = make_environment(spec.id, self._where, **_ENDLESS)
        try:
            size = self._checked_size(task)
            self._read = self._reader(task, spec.states, size)
            step = getattr(env.unwrapped, "dt", task.dt)
            self._repeats = round(task.dt / step)
            if not math.isclose(self._repeats * step, task.dt, rel_tol=1e-6):
                raise TaskError(
                    f"{self._where}: steps by {step:g} s: make the task's dt a multiple of that"
                )
        except TaskError:
            env.close()
            raise

    def place(self, state: Array, seed: int) -> Array:
        """Reset the environment."""
        self._state = self._sensed(self._env.reset(seed=seed)[0])
        return self._state

    def advance(self, u: Array, disturbance: Array) -> Array:
        """One step. An episode goes on even where the environment would end it."""
        space = self._env.action_space
        action = np.clip(u.reshape(space.shape), space.low, space.high).astype(space.dtype)
        for _ in range(self._repeats):
            state = self._sensed(self._env.step(action)[0])
            turns = np.rint((self._state - state) / (2 * np.pi)) * self._angles
            self._state = state + 2 * np.pi * turns
        return self._state

    def become(self, world: object) -> None:
        """An environment has no changes."""

    def close(self) -> None:
        self._env.close()

    def _sensed(self, observation: Any) -> Array:
        state = self._read(np.ravel(observation))
        if not is_number(state).all():
            raise DataError(f"{self._where}: a state is not finite: check `states`")
        return state

    def _checked_size(self, task: Task) -> int:
        """Of an observation."""
        from gymnasium.spaces import Box

        actions, observations = self._env.action_space, self._env.observation_space
        for what, space in (("actions", actions), ("observations", observations)):
            if not isinstance(space, Box):
                raise TaskError(
                    f"{self._where}: its {what} are {shorten(space)}: they must be continuous"
                )
        if actions.low.size != len(task.inputs):
            raise TaskError(
                f"{self._where}: an action has {actions.low.size} entries: give the task as many "
                "`inputs`"
            )
        return observations.low.size

    def _reader(self, task: Task, given: dict[str, str], size: int) -> Formulas:
        names = [f"obs{index}" for index in range(size)]
        for name in given.keys() - set(task.states):
            raise TaskError(f"{self._where}.states: the state {not_one_of(name, task.states)}")
        if not given and size in (len(task.states), len(task.states) + len(task.angles)):
            entries, given = iter(names), {}
            for name in task.states:
                given[name] = next(entries)
                if name in task.angles and size > len(task.states):  # its cosine, then its sine
                    given[name] = f"atan2({next(entries)}, {given[name]})"
        if missing := [name for name in task.states if name not in given]:
            raise TaskError(
                f"{self._where}: an observation is obs0 to {names[-1]}: in a world file, give "
                f"each state in these: `gymnasium: {{id: ..., states: {{{missing[0]}: obs0}}}}`"
            )
        try:
            return parse_formulas([given[name] for name in task.states], names, task.dt)
        except ExpressionError as error:
            raise TaskError(f"{self._where}.states: {error}") from None


def make_environment(name: str, where: str, **options: Any) -> Any:
    """`gymnasium.make`, with errors that begin with `where`."""
    try:
        import gymnasium
    except ModuleNotFoundError:
        raise UsageError(f"{where}: is not installed: pip install gymnasium") from None
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise TaskError(f"{where}: {shorten(error, 300)}") from None
