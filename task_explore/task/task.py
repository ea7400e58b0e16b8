"""A checked task, and the ways to load one."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from task_explore.errors import TaskError, not_one_of, shorten
from task_explore.records import Array
from task_explore.task import checks, knowledge
from task_explore.task.definition import Goal, TaskDefinition
from task_explore.task.formulas import Formulas
from task_explore.task.reading import read_text

__all__ = ["BUILTIN_FOLDER", "Goal", "Task", "builtin_tasks", "load_task", "parse_task"]

BUILTIN_FOLDER = Path(__file__).parent / "builtin"


class Task(TaskDefinition):
    """The task that the text `source` describes; `origin` names it in messages."""

    def __init__(
        self, source: str, origin: str, features: Sequence[str] | None = None, memory: int = 0
    ) -> None:
        super().__init__(source, origin, features, memory)
        checks.check_task(self)
        self.nominal_matrix, self.known_matrix = knowledge.stated_matrices(self)
        self._scope.finish()
        if self.uses_rates:
            self.design, self.policy = self.lifted(1).design, self.lifted(1).policy

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_task, (self.source, self.origin, self.chosen_features, self.memory)

    def with_features(self, features: Sequence[str]) -> "Task":
        """The same problem, learned in other features than its file's. A model stores them."""
        return parse_task(self.source, self.origin, tuple(features), self.memory)

    def lifted(self, memory: int) -> "Task":
        """The file's problem on a state that includes so many earlier steps."""
        return parse_task(self.source, self.origin, None, memory)

    def shaped_like(self, other: "Task") -> "Task":
        """This file's problem, with the memory and any chosen features of `other`."""
        return parse_task(self.source, self.origin, other.chosen_features, other.memory)

    def with_dynamics(self, next_states: Formulas) -> "Task":
        """For scoring: the problem with every next state as a feature, so that A = I is true."""
        task = object.__new__(Task)
        vars(task).update(vars(self), known={})
        task._parse_known()
        task._set_features(self.states, next_states.expressions)
        return task

    def matrix_of(self, next_states: Formulas) -> Array | None:
        """The A that gives these next states, if the features and `known` can express them."""
        return knowledge.true_matrix(self, next_states)


def builtin_tasks() -> list[str]:
    """The names that `load_task` knows."""
    return sorted(path.stem for path in BUILTIN_FOLDER.glob("*.yaml"))


def parse_task(
    text: str, origin: str = "task", features: tuple[str, ...] | None = None, memory: int = 0
) -> Task:
    """The task that `text` describes; `origin` names it in messages. Equal ones are shared."""
    return _parsed(text, str(origin), features, memory)


_parsed = lru_cache(maxsize=64)(Task)


def load_task(task: str | Path) -> Task:
    """A built-in task by name, or a task file by path."""
    if isinstance(task, str) and task in builtin_tasks():
        return parse_task(read_text(BUILTIN_FOLDER / f"{task}.yaml"), task)
    path = Path(os.path.expanduser(task))
    if not os.path.exists(path):
        raise TaskError(
            f"{shorten(task, 300)}: no such file, and {not_one_of(task, builtin_tasks())}"
        )
    return parse_task(read_text(path), str(path))
