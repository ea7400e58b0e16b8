"""What a task must state before its commands may reach a robot.

A task that lacks it still opens, fits and runs in simulation.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from task_explore.bindings.codecs import Binding
from task_explore.errors import DataError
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


def check_message(task: Task, binding: Binding, message_type: Any) -> None:
    """Raise DataError if a command topic's messages would carry an input outside its limits.

    The safe command and both limits go through the wire format, which shows a `safe` constant that
    overrides an input, and an integer field that wraps round. NaN means "not controlled".
    """
    from rclpy.serialization import deserialize_message, serialize_message

    low, high = task.input_bounds
    cases = {"lower limit": low, "upper limit": high, "safe command": safe_input(task)}
    for case, u in cases.items() if np.isfinite(high - low).all() else ():
        safe, where = case == "safe command", f"robot.command, topic '{binding.topic}'"
        try:
            data = serialize_message(binding.write(message_type(), u, safe=safe))
        except (AssertionError, OverflowError):
            raise DataError(f"{where}: the {case} does not fit its field: narrow it") from None
        for index, value in binding.read_each(deserialize_message(data, message_type)):
            least, most = (low[index], high[index]) if safe else (u[index], u[index])
            slack = (1e-6 if safe else 0.1) * (high[index] - low[index])  # integers round
            if value < least - slack or value > most + slack:
                raise DataError(
                    f"{where}: the {case} would arrive as {task.inputs[index]} = {value:g}, with "
                    f"limits [{low[index]:g}, {high[index]:g}]: mend `safe`, or the limits"
                )
