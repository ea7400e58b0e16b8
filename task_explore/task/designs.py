"""Which controller design a task gets, and whether it suits that design."""

from task_explore.task.definition import TaskDefinition
from task_explore.task.quadratic import check_lqr


def named_design(task: TaskDefinition, name: str | None) -> str:
    """The design for `policy: name`, checked."""
    if name not in (None, "lqr"):
        raise task.error("policy", f"must be lqr, or `parameters` and `inputs`, not '{name}'")
    check_lqr(task)
    return "lqr"
