"""Having control of a robot and handing it back: `robot.control` and `robot.on_release`."""

import math
from typing import Any

from task_explore.bindings.messages import constant, getter, message_class, resolved, set_constant
from task_explore.errors import DataError, shorten
from task_explore.task.fields import parse_path
from task_explore.task.robot import ControlTopic, ServiceCall
from task_explore.task.task import Task


class ControlSignal:
    """Silence, and a message that cannot be read, both say no."""

    def __init__(self, spec: ControlTopic) -> None:
        self.topic, self.type, self.timeout = spec.topic, spec.type, spec.timeout
        self._wanted = {key: (parse_path(key), text) for key, text in spec.equals.items()}
        self._heard, self._refusal = -math.inf, ""

    def check(self, message_type: Any) -> None:
        """Raise DataError unless this rclpy class has the fields, and they can take the values."""
        self.refusal(message_type(), grow=True)

    def refusal(self, message: Any, grow: bool = False) -> str:
        """How the message differs from one that grants control, if it does."""
        differences = []
        try:
            for key, (path, text) in self._wanted.items():
                present = getter(resolved(message, path, grow))(message)
                if present != constant(present, path, text):
                    differences.append(f"{key} is '{shorten(present)}', not '{shorten(text)}'")
        except DataError as error:
            raise DataError(f"robot.control, topic '{self.topic}': {error}") from None
        return f"on {self.topic}, {' and '.join(differences)}" if differences else ""

    def hear(self, message: Any, now: float) -> None:
        """Take in a message that arrived at `now` seconds."""
        self._heard = now
        try:
            self._refusal = self.refusal(message)
        except DataError as error:
            self._refusal = str(error)

    def objection(self, now: float) -> str:
        """Why we lack control at `now`; empty if we have it."""
        fresh = 0 <= now - self._heard <= self.timeout
        return self._refusal if fresh else f"{self.topic} is silent"


def control_signals(task: Task) -> list[ControlSignal]:
    """The task's one, or none."""
    return [ControlSignal(task.robot.control)] if task.robot and task.robot.control else []


def release_request(call: ServiceCall) -> tuple[Any, Any]:
    """The service's rclpy class, and its request."""
    kind = message_class(call.type)
    request = kind.Request()
    try:
        for key, text in call.constants.items():
            set_constant(request, parse_path(key), text)
    except DataError as error:
        raise DataError(f"robot.on_release, service '{call.service}': {error}") from None
    return kind, request
