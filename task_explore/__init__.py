"""Learn a robot's dynamics in the fewest trials that its task allows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# ruff: noqa: F401
if TYPE_CHECKING:
    from task_explore.controller import Controller
    from task_explore.errors import DataError, TaskError, TaskExploreError
    from task_explore.learner import Learner
    from task_explore.model import Model, load_model
    from task_explore.null_space.agent import NullSpaceAgent
    from task_explore.records import Episode
    from task_explore.task.task import Task, load_task

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without the numerical libraries.
_MODULES = {
    "Controller": "controller",
    "DataError": "errors",
    "Episode": "records",
    "Learner": "learner",
    "Model": "model",
    "NullSpaceAgent": "null_space.agent",
    "Task": "task.task",
    "TaskError": "errors",
    "TaskExploreError": "errors",
    "load_model": "model",
    "load_task": "task.task",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
