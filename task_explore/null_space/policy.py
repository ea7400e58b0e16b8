"""Learned policies, and the file that stores them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from task_explore.errors import DataError, UsageError
from task_explore.files import dump_document, parse_document, write_atomically
from task_explore.null_space.features import Features, TableFeatures, checked_array, checked_index
from task_explore.records import Array, checked_vectors

if TYPE_CHECKING:
    from task_explore.task.task import Task

KIND, VERSION = "null_space_policy", 1


class Policy:
    """Called as `policy(state, step)`."""

    def __call__(self, state: Any, step: int) -> Any:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Everything that is stored."""
        raise NotImplementedError

    def to_json(self) -> str:
        return dump_document(KIND, VERSION, self.describe())

    def save(self, path: str | Path) -> None:
        """Write the policy in one step; `load_policy` reads it."""
        write_atomically(Path(path), self.to_json())


@dataclass(frozen=True)
class TablePolicy(Policy):
    """For numbered states."""

    actions: NDArray[np.int64]  # (horizon, n_states)

    def __call__(self, state: int, step: int) -> int:
        row = self.actions[checked_index(step, len(self.actions), "step")]
        return int(row[checked_index(state, len(row), "state")])

    def describe(self) -> dict[str, Any]:
        return {"actions": self.actions.tolist()}


@dataclass(frozen=True)
class GreedyPolicy(Policy):
    """For a feature function: the action with the largest weights[step].phi."""

    weights: Array  # (horizon, d), on the user's features
    features: Features

    def __call__(self, state: Any, step: int) -> int:
        weights = self.weights[checked_index(step, len(self.weights), "step")]
        return int((self.features.raw_rows(state) @ weights).argmax())

    def describe(self) -> dict[str, Any]:
        return {"weights": self.weights.tolist()}


@dataclass(frozen=True)
class GainPolicy(Policy):
    """u = K (x, 1). With a task, it is called like a model's policy, and keeps to its input box."""

    gains: Array  # (horizon, n_u, n_x + 1)
    stationary_gain: Array | None  # (n_u, n_x + 1), used with no step; None if the cost has t
    task: "Task | None" = None

    def __call__(
        self,
        state: ArrayLike,
        step: int | None = None,
        goal: Any = None,
        *,
        time: float = 0.0,
        history: Any = None,
    ) -> Array:
        task = self.task
        if goal is not None and not (task and np.all(task.context(0, goal) == task.context())):
            raise UsageError("a model-free policy knows only the goal that it was learned for")
        if step is not None:
            gain = self.gains[checked_index(step, len(self.gains), "step")]
        elif self.stationary_gain is not None:
            gain = self.stationary_gain
        else:
            raise UsageError("the cost depends on t, so this policy lasts one episode: give a step")
        names = task.states if task else [f"x{i}" for i in range(gain.shape[1] - 1)]
        u = checked_vectors(state, names, "the state", batch=True) @ gain[:, :-1].T + gain[:, -1]
        return task.limit_input(u) if task else u

    def describe(self) -> dict[str, Any]:
        held = self.stationary_gain
        return {
            "task": self.task.source if self.task else None,
            "gains": self.gains.tolist(),
            "stationary_gain": None if held is None else held.tolist(),
        }


def finite_policy(features: Features, parameters: Array) -> Policy:
    """The greedy policy of `parameters`, (horizon, d), on whitened features."""
    if isinstance(features, TableFeatures):
        return TablePolicy(np.array([(features.whitened @ q).argmax(axis=1) for q in parameters]))
    return GreedyPolicy(parameters @ features.design.transform.T, features)


def load_policy(path: str | Path, features: Features | None = None) -> Policy:
    """Read a saved policy. One that was learned with `FunctionFeatures` needs them again."""
    return parse_policy(Path(path).read_bytes(), path, features)


def parse_policy(text: str | bytes, origin: object, features: Features | None = None) -> Policy:
    """The policy that `to_json` wrote."""
    document = parse_document(text, KIND, VERSION, origin)

    def array(key: str, wanted: str, *shape: int | None) -> Array:
        return checked_array(document.get(key), f"{origin}: '{key}'", wanted, shape)

    if "actions" in document:
        actions = array("actions", "(horizon, n_states)", None, None)
        if np.any((actions < 0) | (actions % 1 != 0) | (actions > 2**31)):
            raise DataError(f"{origin}: 'actions' must be whole numbers from 0: restore the file")
        return TablePolicy(actions.astype(np.int64))
    if "weights" in document:
        if features is None:
            raise UsageError(f"{origin} holds weights: give the features it was learned with")
        d = len(features.design.transform)
        return GreedyPolicy(array("weights", f"(horizon, {d})", None, d), features)

    task = None
    shape: tuple[int | None, ...] = (None, None, None)
    if document.get("task") is not None:
        from task_explore.task.task import parse_task

        task = parse_task(str(document["task"]), str(origin))
        shape = (task.horizon, len(task.inputs), len(task.states) + 1)
    gains = array("gains", "(horizon, n_u, n_x + 1)", *shape)
    if document.get("stationary_gain") is None:
        return GainPolicy(gains, None, task)
    return GainPolicy(gains, array("stationary_gain", "(n_u, n_x + 1)", *gains.shape[1:]), task)


def policy_from_json(text: str | bytes, origin: object = "the policy") -> tuple["Task", GainPolicy]:
    """What the controller node serves."""
    policy = parse_policy(text, origin)
    if not isinstance(policy, GainPolicy) or policy.task is None:
        raise DataError(f"{origin} was not learned on a task file, so no controller can serve it")
    return policy.task, policy
