"""What a few seconds of a robot's messages say about its task file."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from task_explore.bindings.agreement import Agreement, agreement, direction
from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.control import ControlSignal
from task_explore.bindings.hardware import hardware_faults
from task_explore.bindings.rotations import euler_angle, rotated
from task_explore.bindings.tracking import StateTracker
from task_explore.records import Array
from task_explore.task.fields import Term
from task_explore.task.task import Task

_MOVE_IT = "drive the robot about, turning it too, while the check listens"
# By the end of a command topic's name: its trap, and the file in examples/robots that avoids it.
_TRAPS = {
    "cmd_velocity_world": (
        "cuts the thrust, under a Crazyflie's default controller",
        "crazyswarm2",
    ),
    "setpoint_accel/accel": ("cannot brake, so a stopped drone coasts on", "mavros"),
}


class Finding(NamedTuple):
    """A `problem` would stop a run or spoil its result; a `warning` may."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    remedy: str = ""


class Heard(NamedTuple):
    """One topic's messages."""

    times: list[float]  # s, on arrival, by the clock that the nodes would use
    messages: list[Any]


def task_findings(task: Task) -> Iterator[Finding]:
    """What a task file lacks for hardware."""
    for key, text, remedy in hardware_faults(task):
        yield Finding("problem", "task", f"{key} {text}", remedy)
    for command, (ending, (trap, file)) in product(command_bindings(task), _TRAPS.items()):
        if command.topic.endswith(ending):
            remedy = f"command it as examples/robots/{file}.yaml does"
            yield Finding("warning", "task", f"{command.topic} {trap}", remedy)
    if not np.isfinite(task.state_bounds).any():
        remedy = "give the states `limits`, and a `fallback` that brings the robot back"
        yield Finding("warning", "task", "nothing bounds where the robot goes", remedy)
    for binding in state_bindings(task):
        for name, field in zip(binding.names, binding.fields, strict=True):
            if field.path[-1] == "yaw" and name not in task.angles:
                text = f"{name} jumps by a whole turn where it wraps"
                yield Finding("warning", "task", text, f"add {name} to `angles`")


def timing_findings(task: Task, binding: Binding, heard: Heard, topic: str) -> Iterator[Finding]:
    """Rate, gaps and clock offset of a state topic with at least two messages."""
    gaps = np.diff(heard.times)
    period = float(gaps.mean())
    text = f"{1 / max(period, 1e-9):.1f} Hz, longest gap {gaps.max() * 1000:.0f} ms"
    if period > 1.1 * task.dt:
        remedy = f"publish at {1 / task.dt:g} Hz or more, or raise dt to {period:.3g}"
        yield Finding("problem", topic, f"{text}: slower than the task's steps", remedy)
    elif gaps.max() > max(binding.timeout or 0, 2.5 * task.dt):
        remedy = "steps in a gap get the safe command: use a better link, or a longer dt"
        yield Finding("warning", topic, text, remedy)
    else:
        yield Finding("ok", topic, text)

    stamps = [binding.stamp(message) for message in heard.messages]
    if not any(stamps):
        yield Finding("ok", topic, "no time stamps: arrival times count")
        return
    seconds = np.array(stamps) / 1e9
    if np.mean(np.diff(seconds) > 0) < 0.5:
        remedy = "mend the publisher, or set `stamp: none` to go by arrival"
        yield Finding("problem", topic, "the stamps do not advance", remedy)
        return
    offset = float(np.median(seconds - heard.times))
    text = f"stamps are {abs(offset):.3f} s {'ahead of' if offset > 0 else 'behind'} this clock"
    if abs(offset) <= max(task.dt, 0.05):
        yield Finding("ok", topic, text)
    else:
        remedy = (
            "synchronise the clocks (chrony): a robot may drop commands whose stamps look old"
            if abs(offset) < 86400
            else "that is another time base: for a simulator add --use-sim-time"
        )
        yield Finding("warning", topic, text, remedy)


def twist_findings(task: Task, binding: Binding, heard: Heard, topic: str) -> Iterator[Finding]:
    """Whether an Odometry topic's twist agrees with its pose, and with its binding."""
    rows = []
    for message in heard.messages:
        pose, twist = message.pose.pose, message.twist.twist
        q = (pose.orientation.w, *_xyz(pose.orientation))
        linear, turn = _xyz(twist.linear), rotated(q, _xyz(twist.angular))[2]
        rows.append(
            [*_xyz(pose.position), *linear, *rotated(q, linear), euler_angle(q, "yaw"), turn]
        )
    position, as_world, as_body, yaw, turn_rate = np.hsplit(np.array(rows), [3, 6, 9, 10])
    times = _sample_times(binding, heard)

    def compared(values: Array, rates: Array, fields: list[Term]) -> Agreement | None:
        # A field's scale may mend the message's unit, or convert a sound one on purpose.
        results = [agreement(times, values, rates * scale) for scale in (1.0, fields[0].scale)]
        return results[1] if results[1] and results[1].holds else results[0]

    if angular_fields := [field for field in binding.fields if "angular" in field.path]:
        turning = compared(np.unwrap(yaw, axis=0), turn_rate, angular_fields)
        yield _judged(turning, topic, "twist.angular", "the heading")
    linear_fields = [field for field in binding.fields if "linear" in field.path]
    if not linear_fields:
        return
    body, world = (compared(position, rates, linear_fields) for rates in (as_body, as_world))
    if body is None or world is None or not (body.holds or world.holds):
        scaled = world if world and world.scale else body
        yield _judged(scaled, topic, "twist.linear", "the position")
    elif max(body.error, world.error) < 2 * min(body.error, world.error) + 0.1:
        text = "twist.linear agrees with the position, but its frame cannot be told at this heading"
        yield Finding("warning", topic, text, "turn the robot by a right angle and check again")
    else:
        frame = "body" if body.error < world.error else "world"
        text = f"twist.linear agrees with the position, in the {frame} frame"
        remedy = _frame_remedy(task, frame, linear_fields)
        yield Finding("problem" if remedy else "ok", topic, text, remedy)


def state_findings(task: Task, heard: list[Heard]) -> Iterator[Finding]:
    """The state as the nodes would see it, given each source's messages."""
    tracker, rows, times = StateTracker(task), [], []
    sample_times = _sample_times(tracker.sources[0], heard[0])
    arrivals = [(t, i, k) for i, topic in enumerate(heard) for k, t in enumerate(topic.times)]
    placed = False
    for _, source, number in sorted(arrivals):
        if not tracker.update(source, heard[source].messages[number]):
            text = "the robot's estimate jumped"
            yield Finding("warning", "state", text, "let its estimator settle before a run")
        if not placed and np.isfinite(tracker.state).all():
            tracker.take_origin()
            placed = True
        if source == 0 and placed:
            rows.append(tracker.state)
            times.append(sample_times[number])
    states = np.array(rows or [tracker.state])
    finite = np.isfinite(states).all(axis=0)
    if not finite.all():
        text = f"not finite: {', '.join(np.array(task.states)[~finite])}"
        yield Finding("problem", "state", text, "start the robot's estimator, or bind other fields")
        return
    latest = zip(task.states, states[-1], strict=True)
    yield Finding("ok", "state", ", ".join(f"{name} = {value:.3g}" for name, value in latest))
    for name, value, (low, high) in zip(task.states, states[-1], task.state_bounds.T, strict=True):
        if not low <= value <= high:
            text = f"{name} = {value:.3g} is outside its limits [{low:g}, {high:g}]"
            remedy = f"move the robot, mend the limits, or add {name} to robot.origin"
            yield Finding("problem", "state", text, remedy)
    yield from _known_findings(task, np.array(times), states)


def control_findings(signal: ControlSignal, heard: Heard, topic: str) -> Iterator[Finding]:
    """Whether a control topic with at least one message can be read, and comes often enough."""
    refusals = [signal.refusal(message) for message in heard.messages]
    if (gap := np.diff(heard.times).max(initial=0.0)) > signal.timeout:
        text = f"was silent for {gap:.2g} s, which counts as a loss of control"
        yield Finding("problem", topic, text, "publish it steadily, or raise its `timeout`")
    now = f"does not grant control now: {refusals[-1]}" if refusals[-1] else "grants control now"
    yield Finding("ok", topic, now)


def direction_findings(
    task: Task, heard: list[Heard], commands: dict[Binding, Heard]
) -> Iterator[Finding]:
    """Whether each state moves the way that `nominal` says, under commands that were overheard.

    Odometry that is mirrored as a whole agrees with itself, and only this shows it.
    """
    topics = [*zip(state_bindings(task), heard, strict=True), *commands.items()]
    if np.isnan(task.nominal_matrix).all(axis=1).any():
        return
    if not all(len(topic.times) > 1 for _, topic in topics):
        if any(getattr(binding.spec, "mux_output", None) for binding in commands):
            text = "no commands were overheard, so the signs of the states are unchecked"
            yield Finding("warning", "state", text, _MOVE_IT)
        return
    begin = max(topic.times[0] for _, topic in topics)
    times = np.arange(begin, min(topic.times[-1] for _, topic in topics), task.dt)
    states, inputs = (np.zeros((len(times), len(names))) for names in (task.states, task.inputs))
    for binding, topic in topics:
        values = np.array([binding.read(message) for message in topic.messages])
        latest = np.searchsorted(topic.times, times, side="right") - 1
        (inputs if binding in commands else states)[:, binding.indices] = values[latest]
    expected, rows = states.copy(), task.learned_rows
    with np.errstate(all="ignore"):
        for step in range(1, len(times)):
            features = task.phi(expected[step - 1], inputs[step - 1])
            expected[step, rows] = np.nan_to_num(task.nominal_matrix) @ features
    for name, row in zip(task.learned_states, rows, strict=True):
        alike = direction(states[:, row], expected[:, row], task.dt)
        if alike is None:
            yield _judged(None, "state", f"the sign of {name}", "")
        elif alike:
            yield Finding("ok", "state", f"{name} follows the commands as `nominal` says")
        else:
            text = f"{name} runs against the commands, by `nominal`"
            remedy = (
                "reverse the sign of its field and of those that follow from it, or mend the robot"
            )
            yield Finding("problem", "state", text, remedy)


def _known_findings(task: Task, times: Array, states: Array) -> Iterator[Finding]:
    if len(times) < 2 or not task.known_states:
        return
    trim = np.tile(task.trim_input, (len(states), 1))
    following, pushed = task.known_next(states, trim), task.known_next(states, trim + 1)
    for column, name in enumerate(task.known_states):
        if np.array_equal(following[:, column], pushed[:, column]):  # the inputs are not heard
            values = states[:, [task.states.index(name)]]
            result = agreement(times, values, (following[:, [column]] - values) / task.dt)
            if result is not None:
                yield _judged(result, "state", f"known.{name}", f"the measured {name}")


def _judged(result: Agreement | None, subject: str, rate: str, quantity: str) -> Finding:
    if result is None:
        return Finding("warning", subject, f"too little movement to check {rate}", _MOVE_IT)
    if result.holds:
        return Finding("ok", subject, f"{rate} agrees with {quantity}")
    if result.scale is None:
        text = f"{rate} disagrees with {quantity} by {result.error:.0%}"
        return Finding("problem", subject, text, "check the frames: world(), body(), enu()")
    text = f"{rate} is {result.scale:.3g} times the rate of change of {quantity}"
    in_degrees = abs(abs(result.scale) / math.degrees(1) - 1) < 0.2
    factor = (
        ("pi/180" if result.scale > 0 else "-pi/180") if in_degrees else f"{1 / result.scale:.2g}"
    )
    return Finding("problem", subject, text, f"scale its field: `{factor} * FIELD`")


def _frame_remedy(task: Task, frame: str, fields: list[Term]) -> str:
    if any(field.rotation == frame for field in fields):
        return f"it needs no turning: remove {frame}() from its fields"
    bound = [field.path for binding in state_bindings(task) for field in binding.fields]
    # Without the heading among the states, a body-frame velocity cannot explain a position.
    lost = any("position" in path for path in bound) and all(path[-1] != "yaw" for path in bound)
    planar = [field for field in fields if field.path[-1] != "z" and not field.rotation]
    if frame == "body" and lost and planar:
        return "the task needs it in the world frame: write world(twist.twist.linear).x, and so on"
    return ""


def _sample_times(binding: Binding, heard: Heard) -> Array:
    stamps = np.array([binding.stamp(message) or 0 for message in heard.messages]) / 1e9
    return stamps if stamps[-1] > stamps[0] > 0 else np.array(heard.times)


def _xyz(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z
