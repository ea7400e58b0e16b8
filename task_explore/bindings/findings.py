"""What a few seconds of a robot's messages say about its task file."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from task_explore.bindings.agreement import agreement, direction
from task_explore.bindings.codecs import Binding, command_bindings, state_bindings
from task_explore.bindings.control import ControlSignal
from task_explore.bindings.hardware import hardware_faults
from task_explore.bindings.tracking import Rounds, StateTracker
from task_explore.bindings.twists import MOVE_IT, Finding, judgement, rate_findings, witness
from task_explore.errors import DataError
from task_explore.records import Array
from task_explore.task.task import Task

# By the end of a command topic's name: its trap, and the file in examples/robots that avoids it.
_TRAPS = {
    "cmd_velocity_world": (
        "cuts the thrust, under a Crazyflie's default controller",
        "crazyswarm2",
    ),
    "setpoint_accel/accel": ("cannot brake, so a stopped drone coasts on", "mavros"),
}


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
    if not task.has_state_limits:
        remedy = "give the states `limits`, and a `fallback` that brings the robot back"
        yield Finding("warning", "task", "nothing bounds where the robot goes", remedy)
    for binding in state_bindings(task):
        for name, field in zip(binding.names, binding.fields, strict=True):
            if field.path[-1] == "yaw" and name not in task.angles:
                text = f"{name} jumps by a whole turn where it wraps"
                yield Finding("warning", "task", text, f"add {name} to `angles`")


def whole_samples(binding: Binding, heard: Heard) -> tuple[Heard, Array]:
    """The messages that complete a sample, and the samples. A DataError says why none does."""
    rounds, found, samples, lack = Rounds(binding), Heard([], []), [], DataError()
    for time, message in zip(*heard, strict=True):
        try:
            samples.append(rounds.add(message))
        except DataError as error:
            lack = error
        else:
            found.times.append(time)
            found.messages.append(message)
    if len(samples) < min(len(heard.times), 2):
        raise lack
    return found, np.array(samples)


def timing_findings(task: Task, binding: Binding, heard: Heard, topic: str) -> Iterator[Finding]:
    """Rate, gaps and clock offset of a state topic with at least two messages."""
    heard, _ = whole_samples(binding, heard)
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
    if reader := witness(binding, "Odometry"):
        witnessed = np.array([reader.read(message) for message in heard.messages])
        yield from rate_findings(task, binding, _sample_times(binding, heard), witnessed, topic)


def state_findings(task: Task, heard: list[Heard]) -> Iterator[Finding]:
    """The state as the nodes would see it, given each source's messages."""
    tracker, rows, times = StateTracker(task), [], []
    sample_times = _sample_times(tracker.sources[0], heard[0])
    arrivals = [(t, i, k) for i, topic in enumerate(heard) for k, t in enumerate(topic.times)]
    placed = False
    for _, source, number in sorted(arrivals):
        try:
            steady = tracker.update(source, heard[source].messages[number])
        except DataError:
            continue
        if not steady:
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
            yield Finding("warning", "state", text, MOVE_IT)
        return
    begin = max(topic.times[0] for _, topic in topics)
    times = np.arange(begin, min(topic.times[-1] for _, topic in topics), task.dt)
    states, inputs = (np.zeros((len(times), len(names))) for names in (task.states, task.inputs))
    for binding, topic in topics:
        whole, values = whole_samples(binding, topic)
        latest = np.searchsorted(whole.times[1:], times, side="right")
        (inputs if binding in commands else states)[:, binding.indices] = values[latest]
    expected, rows = states.copy(), task.learned_rows
    with np.errstate(all="ignore"):
        for step in range(1, len(times)):
            features = task.phi(expected[step - 1], inputs[step - 1])
            expected[step, rows] = np.nan_to_num(task.nominal_matrix) @ features
    for name, row in zip(task.learned_states, rows, strict=True):
        alike = direction(states[:, row], expected[:, row], task.dt)
        if alike is None:
            yield judgement(None, "state", f"the sign of {name}", "")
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
                yield judgement(result, "state", f"known.{name}", f"the measured {name}")


def _sample_times(binding: Binding, heard: Heard) -> Array:
    stamps = np.array([binding.stamp(message) or 0 for message in heard.messages]) / 1e9
    return stamps if stamps[-1] > stamps[0] > 0 else np.array(heard.times)
