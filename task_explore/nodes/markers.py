"""RViz markers: the limits, the plan and the path. They cost nothing while nobody looks."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import combinations, product
from typing import Any

import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from task_explore.bindings.tracking import as_measured
from task_explore.nodes.base import GraphNode, status_values
from task_explore.records import Array
from task_explore.runtime import topics
from task_explore.task.fields import AXES, Term
from task_explore.task.task import Task

PERIOD = 0.2  # s
MOST_POINTS = 150  # of one line; Python takes microseconds for each
_COLOURS = {"limits": (0.85, 0.2, 0.2), "plan": (0.95, 0.65, 0.1), "path": (0.1, 0.45, 0.85)}


class Placement:
    """Where a state lies in space: by the fields read from a position, or else the first two."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.header_frame, self.origin = "", task.start_state
        self._stated_frame, self._north_east_down = "", False
        self._fields: dict[int, Term] = {}
        for source in task.robot.state if task.robot else []:
            for name, field in (link for link in source.links() if link.field.is_position):
                self._fields[task.states.index(name)] = field
                self._stated_frame = source.frame or self._stated_frame
                self._north_east_down |= "enu" in source.fields[name]
        if not self._fields:
            first_two = zip(range(len(task.states)), "xy", strict=False)
            self._fields = {index: Term((axis,)) for index, axis in first_two}
        self.states = list(self._fields)

    @property
    def frame(self) -> str:
        return self._stated_frame or self.header_frame or "odom"

    def points(self, states: Array) -> Array:
        """(n, n_x) to (n, 3) in `frame`: the `origin`, and each field's sign and scale, undone."""
        states, points = as_measured(self._task, states, self.origin), np.zeros((len(states), 3))
        for index, field in self._fields.items():
            points[:, AXES.index(field.path[-1])] = (states[:, index] - field.offset) / field.scale
        if self._north_east_down and self.frame != self.header_frame:
            return points[:, [1, 0, 2]] * [1, 1, -1]  # a frame of ROS's own is east-north-up
        return points


class Scene:
    """Draws in the fixed frame of the robot's positions."""

    def __init__(self, node: GraphNode, task: Task) -> None:
        self._task, self._placement = task, Placement(task)
        self._path: deque[Array] = deque(maxlen=2 * task.horizon)
        self._next = 0.0
        self._publisher = node.publisher(topics.MARKERS)
        node.subscribe(topics.STATUS, self._on_status)

    def _on_status(self, message: Any) -> None:
        values = status_values(message.status[0])
        self._placement.header_frame = values.get("frame") or self._placement.header_frame
        if origin := json.loads(values.get("origin", "[]")):
            self._placement.origin = np.array(origin)

    def visit(self, state: Array, plan: Callable[[], Array | None] = lambda: None) -> None:
        """Extend the path, and draw if it is time. `plan` gives the states that are to come."""
        self._path.append(state)
        if time.monotonic() < self._next or not self._publisher.get_subscription_count():
            return
        self._next = time.monotonic() + PERIOD
        planned = plan()
        markers = [
            self._marker("limits", Marker.LINE_LIST, self._box()),
            self._marker("plan", Marker.LINE_STRIP, self._line([] if planned is None else planned)),
            self._marker("path", Marker.LINE_STRIP, self._line(self._path)),
        ]
        self._publisher.publish(MarkerArray(markers=markers))

    def _line(self, states: Iterable[Array]) -> list[Array]:
        finite = [state for state in states if np.isfinite(state).all()]
        return finite[:: len(finite) // MOST_POINTS + 1]

    def _box(self) -> list[Array]:
        """The ends of each edge. A side with no limit is drawn at the start."""
        start, axes = self._task.start_state, self._placement.states
        bounds = self._task.state_bounds
        if not np.isfinite(bounds[:, axes]).any():
            return []
        bounds = np.where(np.isfinite(bounds), bounds, start)
        corners = {}
        for sides in product((0, 1), repeat=len(axes)):
            corners[sides] = start.copy()
            corners[sides][axes] = bounds[list(sides), axes]
        edges = (pair for pair in combinations(corners, 2) if math.dist(*pair) == 1)
        return [corners[sides] for edge in edges for sides in edge]

    def _marker(self, name: str, kind: int, states: list[Array]) -> Any:
        marker = Marker(ns=name, type=kind, action=Marker.ADD if states[1:] else Marker.DELETE)
        marker.header.frame_id = self._placement.frame
        marker.scale.x = 0.02
        red, green, blue = _COLOURS[name]
        marker.color = ColorRGBA(r=red, g=green, b=blue, a=1.0)
        points = self._placement.points(np.array(states)).tolist() if states else []
        marker.points = [Point(x=x, y=y, z=z) for x, y, z in points]
        return marker
