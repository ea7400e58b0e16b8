"""Whether the robot's stack takes our commands now, as `robot.control` says."""

import math
from typing import Any

from task_explore.bindings.messages import constant, getter, resolved
from task_explore.errors import DataError, shorten
from task_explore.task.fields import parse_path
from task_explore.task.robot import ControlTopic


class ControlSignal:
    """Silence, and a message that cannot be read, both say no."""

    def __init__(self, spec: ControlTopic) -> None:
        self.topic, self.type, self._timeout = spec.topic, spec.type, spec.timeout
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
        fresh = 0 <= now - self._heard <= self._timeout
        return self._refusal if fresh else f"{self.topic} is silent"
