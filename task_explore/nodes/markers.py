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

from task_explore.nodes.base import GraphNode, status_values
from task_explore.records import Array
from task_explore.runtime import topics
from task_explore.task.task import Task

PERIOD = 0.2  # s
MOST_POINTS = 150  # of one line; Python takes microseconds for each
_COLOURS = {"limits": (0.85, 0.2, 0.2), "plan": (0.95, 0.65, 0.1), "path": (0.1, 0.45, 0.85)}


def spatial_states(task: Task) -> list[int | None]:
    """The states drawn along x, y and z: those read from a position, or else the first two."""
    sources = task.robot.state if task.robot else []
    found = {
        link.field.path[-1]: task.states.index(link.name)
        for source in sources
        for link in source.links()
        if "position" in link.field.path and link.field.path[-1] in ("x", "y", "z")
    }
    if found:
        return [found.get(axis) for axis in "xyz"]
    return [0, 1 if len(task.states) > 1 else None, None]


class Scene:
    """Draws in the frame of the robot's state messages."""

    def __init__(self, node: GraphNode, task: Task) -> None:
        self._task, self._axes = task, spatial_states(task)
        self._path: deque[Array] = deque(maxlen=2 * task.horizon)
        self._frame, self._origin = "odom", task.start_state
        self._next = 0.0
        self._publisher = node.publisher(topics.MARKERS)
        node.subscribe(topics.STATUS, self._on_status)

    def _on_status(self, message: Any) -> None:
        values = status_values(message.status[0])
        self._frame = values.get("frame") or self._frame
        if origin := json.loads(values.get("origin", "[]")):
            self._origin = np.array(origin)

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
        start, axes = self._task.start_state, [axis for axis in self._axes if axis is not None]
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

    def _in_robot_frame(self, states: Array) -> Array:
        """Undo the task's `origin`."""
        task, placed = self._task, states.copy()
        if task.robot:
            shifted = [task.states.index(name) for name in task.robot.origin]
            placed[:, shifted] -= task.start_state[shifted]
            if turned := task.robot.turned_states():
                x, y, heading = map(task.states.index, turned)
                turn = np.exp(1j * (self._origin[heading] - task.start_state[heading]))
                points = (placed[:, x] + 1j * placed[:, y]) * turn
                placed[:, x], placed[:, y] = points.real, points.imag
            placed[:, shifted] += self._origin[shifted]
        return placed

    def _marker(self, name: str, kind: int, states: list[Array]) -> Any:
        marker = Marker(ns=name, type=kind, action=Marker.ADD if states[1:] else Marker.DELETE)
        marker.header.frame_id = self._frame
        marker.scale.x = 0.02
        red, green, blue = _COLOURS[name]
        marker.color = ColorRGBA(r=red, g=green, b=blue, a=1.0)
        for state in self._in_robot_frame(np.array(states)).tolist() if states else ():
            x, y, z = (0.0 if axis is None else state[axis] for axis in self._axes)
            marker.points.append(Point(x=x, y=y, z=z))
        return marker
