"""What a task must state before its commands may reach a robot.

A task that lacks it still opens, fits and runs in simulation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from task_explore.records import Array
from task_explore.task.task import Task


class Fault(NamedTuple):
    """A key of the task file, what is wrong with it, and the way out."""

    key: str
    text: str
    remedy: str


def safe_input(task: Task) -> Array:
    """The declared safe command. A simulation that has none uses the trim."""
    declared = task.robot.safe_command if task.robot else None
    return task.trim_input if declared is None else np.array([declared[n] for n in task.inputs])


def hardware_faults(task: Task, supervised: bool = True) -> Iterator[Fault]:
    """Only a supervisor sends the safe command, so with none the task needs only its limits."""
    declared = task.robot.safe_command if task.robot else None
    if supervised and declared is None:
        example = ", ".join(f"{name}: ..." for name in task.inputs)
        remedy = f"write {{{example}}}, the inputs that are safe with no state"
        yield Fault("robot.safe_command", "is required on a robot", remedy)
    if supervised and task.robot and not task.robot.control:
        for topic in (each.topic for each in task.robot.command if "fmu/in/" in each.topic):
            text = f"is required, since PX4 obeys {topic} against its pilot and its failsafes"
            yield Fault("robot.control", text, "copy it from examples/robots/px4.yaml")
    for name, value, (low, high) in zip(
        task.inputs, safe_input(task), task.input_bounds.T, strict=True
    ):
        if not np.isfinite(high - low):
            remedy = "write [lowest, highest], both finite, that the robot may ever be sent"
            yield Fault(f"limits.{name}", "is required on a robot", remedy)
        elif not low <= value <= high:
            text = f"is {value:g}, outside its limits [{low:g}, {high:g}]"
            yield Fault(f"robot.safe_command.{name}", text, "set it inside")


def check_hardware(task: Task, supervised: bool = True) -> None:
    """Raise a TaskError for the first of `hardware_faults`."""
    for key, text, remedy in hardware_faults(task, supervised):
        raise task.error(key, f"{text}: {remedy}")
