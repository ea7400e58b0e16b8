"""A first task file for a log: a linear model of the signals that look like states and inputs."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from task_explore.errors import DataError, not_one_of
from task_explore.logs.survey import TABLE, Signal, Source
from task_explore.logs.table import folded
from task_explore.task.expressions import ExpressionError, check_name

MOST_GUESSED = 8  # states, and inputs
_BOOKKEEPING = re.compile(
    r"time|stamp|covariance|(^|[_.])(t|step|episode|seq(uence)?|frame|index|idx|id|counter|"
    r"n?secs?|nanosec|millis|micros)(_\(.*)?$"
)
# The likeliest first. Autopilots log hundreds of signals, of which the rate loop is the usual one.
_INPUTS = (
    r"vehicle_rates_setpoint(_0)?\.(roll|pitch|yaw)$|^rate\.[rpy]des$",
    r"^(?!.*(odom|_states?\.)).*(cmd|command|input|action|throttle|steer|force|torque|thrust|pwm|"
    r"drive|setpoint|(^|\.)u_?\d*$)",
    r"volt|duty|target|desired|(^|[_.])(ref|sp|des)($|[_.])",
)
_STATES = (
    r"vehicle_angular_velocity(_0)?\.xyz\[|vehicle_attitude(_0)?\.\w+speed$|^rate\.[rpy]$",
    # A pose follows its velocity through the heading, which a linear model cannot describe.
    r"twist\.twist\.",
    r"twist\.",
    r"^(?!.*(marker|unlabeled|:)).*\.position\.[xyz]$",
    "",
)
_NO_STATE = re.compile(r"cmd|command|setpoint|^(parm|fmtu|unit|mult)\.")
_ANGLE = re.compile(r"(^|[_.])(yaw|roll|pitch|heading|theta|psi|phi|angle)(_.rad.)?$")
_STATE_TYPES = ("Odometry", "JointState", "TwistStamped", "Pose", "Imu")
_PLUMBING = re.compile(r"\b(pose|twist|drive|data|vector|field)[./]")
_HEADER = """\
# Drafted by `task-explore inspect`. Check that these are the states and the inputs, and write the
# cost of your own task. The features are linear: add your own, or `auto` to have more chosen.
"""


class _Choice(NamedTuple):
    source: Source
    signal: Signal
    label: str  # as `--state` and `--input` name it


def draft(name: str, sources: list[Source], states: Sequence[str], inputs: Sequence[str]) -> str:
    """The file's text. States and inputs that are not given are guessed from their names."""

    def label(source: Source, heading: str) -> str:
        is_plain = source.type == TABLE and not (sources[1:] and source.clock)
        return heading if is_plain else f"{source.name}.{heading}"

    every = [
        _Choice(source, signal, label(source, signal.name))
        for source in sources
        for signal in source.signals
    ]
    varying = [
        each
        for each in every
        if each.signal.high > each.signal.low and not _BOOKKEEPING.search(folded(each.signal.name))
    ]
    given = _named(every, states)
    sent = _named(every, inputs) or _guessed_inputs([c for c in varying if c not in given])
    sensed = given or _guessed_states([each for each in varying if each not in sent], sent)
    if not sent or not sensed:
        kind = "state" if sent else "input"
        raise DataError(f"no signal looks like a changing {kind}: name some with --{kind}")
    names = _identifiers([*sensed, *sent])
    state_names, input_names = names[: len(sensed)], names[len(sensed) :]
    angles = [name for name, each in zip(state_names, sensed, strict=True) if _is_angle(each)]
    period = max(each.signal.period for each in sensed)
    terms = [_cost_term(*pair) for pair in zip(names, (*sensed, *sent), strict=True)]
    task: dict[str, Any] = {
        "name": _identifier(name),
        "dt": _round(period) if math.isfinite(period) else 0.1,
        "horizon": 50,
        "states": state_names,
        "inputs": input_names,
        **({"angles": angles} if angles else {}),
        "start": {n: _round(each.signal.middle) for n, each in zip(names, sensed, strict=False)},
        "features": [*names, 1],
        "cost": " + ".join(terms),
        "trim": {n: _round(c.signal.middle) for n, c in zip(input_names, sent, strict=True)},
        "scale": {n: _round(c.signal.reach) or 1 for n, c in zip(input_names, sent, strict=True)},
        "power": 0.25 * len(sent),
    }
    chosen = dict(zip(names, (*sensed, *sent), strict=True))
    if sources[0].type == TABLE:
        task["log"] = _log_block(chosen, every)
    else:
        task["robot"] = {
            "state": _topics({key: chosen[key] for key in state_names}, is_command=False),
            "command": _topics({key: chosen[key] for key in input_names}, is_command=True),
        }
    return _HEADER + yaml.safe_dump(
        task, sort_keys=False, default_flow_style=None, allow_unicode=True, width=500
    )


def _log_block(chosen: dict[str, _Choice], every: list[_Choice]) -> dict[str, Any]:
    clocks: dict[str, set[str | None]] = {}
    for clock in filter(None, (each.source.clock for each in chosen.values())):
        clocks.setdefault(clock.column, set()).add(clock.unit)
    # Where files use one heading for different units, each is left to tell its own.
    times = [
        {"column": column} | ({"unit": unit} if unit and not others else {})
        for column, (unit, *others) in clocks.items()
    ]
    uses = Counter(each.signal.name for each in every)
    columns = {
        key: c.label if uses[c.signal.name] > 1 else c.signal.name for key, c in chosen.items()
    }
    return ({"time": times if times[1:] else times[0]} if times else {}) | {"columns": columns}


def _named(choices: list[_Choice], wanted: Sequence[str]) -> list[_Choice]:
    found = []
    for label in wanted:
        own = [c for c in choices if folded(label) == folded(c.label)]
        own = own or [c for c in choices if folded(label) == folded(c.signal.name)]
        if len(own) != 1:
            raise DataError(f"the signal {not_one_of(label, [c.label for c in own or choices])}")
        found += [each for each in own if each not in found]
    return found


def _likeliest(choices: list[_Choice], patterns: Sequence[str]) -> list[_Choice]:
    """Those that match the first pattern that any does, from the topic of the first of them."""
    for pattern in patterns:
        if found := [each for each in choices if re.search(pattern, folded(each.label))]:
            return [each for each in found if _topic(each) == _topic(found[0])][:MOST_GUESSED]
    return []


def _topic(choice: _Choice) -> tuple[str, str]:
    """In an export of a whole bag, headings begin with their topic."""
    topic = re.match(r"(/.+?)/(linear|angular|twist|pose|data|drive)\b", choice.signal.name)
    return choice.source.name, topic[1] if topic else ""


def _guessed_inputs(choices: list[_Choice]) -> list[_Choice]:
    # In a bag the topic tells, and not the field: a sensor has a `force` too.
    named = [
        c
        for c in choices
        if c.source.type == TABLE or re.search("|".join(_INPUTS), folded(c.source.name))
    ]
    held = [c for c in choices if c.signal.held > 0.5 and not c.signal.counts and not _is_switch(c)]
    return _likeliest(named, _INPUTS) or _likeliest(held, [""])


def _guessed_states(choices: list[_Choice], sent: list[_Choice]) -> list[_Choice]:
    def rank(each: _Choice) -> tuple[bool, int, bool]:
        kinds = [kind in each.source.type for kind in _STATE_TYPES]
        is_sent = _topic(each) in map(_topic, sent) or re.search(_INPUTS[1], folded(each.label))
        return bool(is_sent), [*kinds, True].index(True), "odom" not in each.label

    sensed = (c for c in choices if not (c.signal.counts or _NO_STATE.search(folded(c.label))))
    found = sorted((each for each in sensed if not _is_switch(each)), key=rank)
    if found and found[0].source.type != TABLE:  # a bag's types tell more than names do
        found = [each for each in found if each.source is found[0].source]
    return _likeliest(found, _STATES)


def _is_angle(choice: _Choice) -> bool:
    """One that is named so, in radians, and goes round."""
    name, low, high, *_ = choice.signal
    return bool(_ANGLE.search(folded(name))) and 0.9 * math.tau < high - low < 1.01 * math.tau


def _is_switch(choice: _Choice) -> bool:
    return (choice.signal.low, choice.signal.high) == (0, 1)


def _identifier(text: str) -> str:
    name = re.sub(r"[\W_]+", "_", text, flags=re.ASCII).strip("_").lower()[:40]
    try:
        check_name(name)
    except ExpressionError:
        return f"x_{name}"
    return f"x_{name}" if name in ("t", "dt", "pi", "auto") else name


def _identifiers(choices: list[_Choice]) -> list[str]:
    names: list[str] = []
    for each in choices:
        name = _identifier(_PLUMBING.sub("", each.signal.name))
        if name in names:
            name = _identifier(f"{each.source.name.rpartition('/')[2]}_{name}")
        names.append(f"{name}_{len(names)}" if name in names else name)
    return names


def _cost_term(name: str, choice: _Choice) -> str:
    """Keep near the usual value, in units of the usual range."""
    middle, reach = _round(choice.signal.middle), _round(choice.signal.reach) or 1
    offset = f"({name} {'-' if middle > 0 else '+'} {abs(middle):g})" if middle else name
    return f"({offset}/{reach:g})**2"


def _topics(chosen: dict[str, _Choice], is_command: bool) -> list[dict[str, Any]]:
    topics: dict[str, dict[str, Any]] = {}
    for name, (source, signal, _) in chosen.items():
        block = topics.setdefault(
            source.name, {"topic": source.name, "type": source.type, "fields": {}}
        )
        block["fields"] |= {signal.name: name} if is_command else {name: signal.name}
    return list(topics.values())


def _round(value: float) -> float:
    return float(f"{value:.3g}")
