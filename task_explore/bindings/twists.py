"""A message against itself: a twist against its pose, a joint's speed against its position."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from task_explore.bindings.agreement import Agreement, agreement
from task_explore.bindings.codecs import Binding, state_bindings
from task_explore.bindings.remedies import bound_fields, changed_lines, factor_text, operand, turned
from task_explore.records import Array, is_number
from task_explore.task.fields import Item, Term
from task_explore.task.robot import StateSource
from task_explore.task.task import Task

MOVE_IT = "drive the robot about, turning it too, while the check listens"
_VECTORS = ("pose.pose.position", "twist.twist.linear", "twist.twist.angular")
_ODOMETRY = [
    *(f"{vector}.{axis}" for vector in _VECTORS for axis in "xyz"),
    *(f"pose.pose.orientation.{part}" for part in "xyzw"),
]


class Finding(NamedTuple):
    """A `problem` would stop a run or spoil its result; a `warning` may."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    remedy: str = ""


def witness(binding: Binding, message_type: str) -> Binding | None:
    """Reads the numbers of the same message that the bound rates must agree with."""
    fields = []
    if message_type.rpartition("/")[2] == "Odometry":
        fields = _ODOMETRY if any(field.path[0] == "twist" for field in binding.fields) else []
    elif message_type.endswith("JointState"):
        keys = [key for key, _ in _joint_speeds(binding).values()]
        fields = [f"{kind}[{key!r}]" for key in keys for kind in ("position", "velocity")]
    named = {str(index): field for index, field in enumerate(fields)}
    return Binding(StateSource(topic=binding.topic, fields=named), list(named)) if named else None


def rate_findings(
    task: Task, binding: Binding, times: Array, witnessed: Array, topic: str, gross: bool = False
) -> Iterator[Finding]:
    """Whether the bound rates agree with what `witness` read. `gross` overlooks slip and drift."""

    def judged(result: Agreement | None, rate: str, quantity: str, names: list[str]) -> Finding:
        if result and gross and not result.is_gross:
            result = result._replace(error=0.0)
        finding = judgement(result, topic, rate, quantity)
        if not (result and result.scale):
            return finding
        old = bound_fields(task)
        scales = {name: binding.fields[binding.names.index(name)].scale for name in names}
        new = {
            name: f"{factor_text(1 / result.scale / scales[name])} * {operand(old[name])}"
            for name in names
        }
        return finding._replace(remedy=f"if {quantity} is right, {changed_lines(task, old, new)}")

    def compared(values: Array, rates: Array, fields: list[Term]) -> Agreement | None:
        if not np.nan_to_num(np.diff(values, axis=0)).any():  # some drivers fill in no pose
            return None
        # A field's scale may mend the message's unit, or convert a sound one on purpose.
        results = (agreement(times, values, rates * k) for k in {f.scale for f in fields} - {1})
        return next((r for r in results if r and r.holds), None) or agreement(times, values, rates)

    if joints := _joint_speeds(binding):
        for index, (name, (key, field)) in enumerate(joints.items()):
            angle, speed = witnessed[:, [2 * index]], witnessed[:, [2 * index + 1]]
            result = compared(angle, speed, [field])
            yield judged(result, f"velocity[{key}]", f"position[{key}]", [name])
        return
    usable = is_number(witnessed).all(axis=1) & (np.linalg.norm(witnessed[:, 9:], axis=1) > 0.1)
    if not usable.any():
        return
    times, (position, linear, angular, q) = times[usable], np.hsplit(witnessed[usable], [3, 6, 9])
    attitude, bound = Rotation.from_quat(q), dict(zip(binding.names, binding.fields, strict=True))
    if fields := {name: field for name, field in bound.items() if "angular" in field.path}:
        ahead = attitude.apply([1.0, 0.0, 0.0])
        heading = np.unwrap(np.arctan2(ahead[:, [1]], ahead[:, [0]]), axis=0)
        turning = compared(heading, attitude.apply(angular)[:, [2]], [*fields.values()])
        yield judged(turning, "twist.angular", "the heading", [*fields])
    if not (fields := {name: field for name, field in bound.items() if "linear" in field.path}):
        return
    body, world = (
        compared(position, rates, [*fields.values()]) for rates in (attitude.apply(linear), linear)
    )
    if body is None or world is None or not (body.holds or world.holds):
        best = min(body, world, key=lambda r: (not r.scale, r.error) if r else (True, np.inf))
        yield judged(best, "twist.linear", "the position", [*fields])
    elif max(body.error, world.error) < 2 * min(body.error, world.error) + 0.1:
        text = "twist.linear agrees with the position, but its frame cannot be told at this heading"
        yield Finding("warning", topic, text, "turn the robot by a right angle and check again")
    else:
        frame = "body" if body.error < world.error else "world"
        text = f"twist.linear agrees with the position, in the {frame} frame"
        remedy = _frame_remedy(task, frame, fields)
        yield Finding("problem" if remedy else "ok", topic, text, remedy)


def judgement(result: Agreement | None, subject: str, rate: str, quantity: str) -> Finding:
    """An agreement in words."""
    if result is None:
        return Finding("warning", subject, f"too little movement to check {rate}", MOVE_IT)
    if result.holds:
        return Finding("ok", subject, f"{rate} agrees with {quantity}")
    if result.scale is None:
        text = f"{rate} disagrees with {quantity} by {result.error:.0%}"
        return Finding("problem", subject, text, "check the frames: world(), body(), enu()")
    text = f"{rate} is {result.scale:.3g} times the rate of change of {quantity}"
    remedy = f"scale its field: `{factor_text(1 / result.scale)} * FIELD`"
    return Finding("problem", subject, text, remedy)


def _joint_speeds(binding: Binding) -> dict[str, tuple[int | str, Term]]:
    return {
        name: (field.path[-1].key, field)
        for name, field in zip(binding.names, binding.fields, strict=True)
        if field.path[0] == "velocity" and isinstance(field.path[-1], Item)
    }


def _frame_remedy(task: Task, frame: str, fields: dict[str, Term]) -> str:
    bound = [field.path for binding in state_bindings(task) for field in binding.fields]
    plain = [name for name, field in fields.items() if not field.rotation]
    # Without the heading among the states, a body-frame velocity cannot explain a position.
    lost = any("position" in path for path in bound) and all(path[-1] != "yaw" for path in bound)
    planar = [name for name in plain if fields[name].path[-1] != "z"]
    other = "world" if frame == "body" else "body"
    why, names = f"the task needs it in the {other} frame", plain
    if needless := [name for name, field in fields.items() if field.rotation == frame]:
        why, names = "it needs no turning", needless
    # One speed in the plane, of a robot that turns, is the forward one.
    elif not (planar and lost if frame == "body" else len(planar) == 1):
        return ""
    old = bound_fields(task)
    return f"{why}: {changed_lines(task, old, {name: turned(old[name], other) for name in names})}"
