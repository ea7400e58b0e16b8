"""The `robot` block of a task file: where the signals live, and how the machine is handled."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    field_validator,
    model_validator,
)

from task_explore.errors import not_one_of, shorten
from task_explore.task.fields import Term, parse_path, parse_term
from task_explore.task.section import Section

MOST_TOPICS = 64
_TYPE_EXAMPLES = {
    "msg": ("message", "nav_msgs/msg/Odometry"),
    "srv": ("service", "std_srvs/srv/Trigger"),
}


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _checked_term(text: str) -> str:
    parse_term(text)
    return text


def _checked_path(text: str) -> str:
    parse_path(text)
    return text


def _checked_name(name: str) -> str:
    name = name.strip()
    if len(name) > 200 or not re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", name, re.ASCII):
        raise ValueError(
            f"'{shorten(name)}' is not a ROS topic name: use letters, digits, _ and /, "
            "as in /robot1/odom"
        )
    return name


def _full_type(name: str, folder: str) -> str:
    parts = re.fullmatch(rf"([a-z]\w*)[/.](?:{folder}[/.])?([A-Z]\w*)", name.strip(), re.ASCII)
    if parts is None:
        kind, example = _TYPE_EXAMPLES[folder]
        raise ValueError(f"'{shorten(name)}' is not a {kind} type: write it like {example}")
    return f"{parts[1]}/{folder}/{parts[2]}"


RosName = Annotated[str, AfterValidator(_checked_name)]
MessageType = Annotated[str, AfterValidator(lambda name: _full_type(name, "msg"))]
ServiceType = Annotated[str, AfterValidator(lambda name: _full_type(name, "srv"))]
Text = Annotated[str, BeforeValidator(_as_text)]
TermText = Annotated[Text, AfterValidator(_checked_term)]
PathText = Annotated[str, AfterValidator(_checked_path)]
Names = Annotated[list[str], BeforeValidator(_as_list)]


class Link(NamedTuple):
    """One state or input, tied to one field: value = field.scale * number + field.offset."""

    name: str
    field: Term


class TopicSpec(Section):
    """What all of a robot's topics share."""

    model_config = ConfigDict(str_strip_whitespace=True)

    topic: RosName
    type: MessageType | None = None  # left out: asked of the graph, or of the bag
    timeout: PositiveFloat | None = None  # s


class ControlTopic(TopicSpec):
    """We have control while every field of the latest message, if within `timeout`, `equals`."""

    equals: dict[PathText, Text] = Field(min_length=1)
    timeout: PositiveFloat = 2.5  # autopilots report their mode once or twice a second


class VectorTopic(TopicSpec):
    """What state and command topics share."""

    fields: dict[TermText, TermText] = Field(default_factory=dict)
    constants: dict[PathText, Text] = Field(default_factory=dict)
    stamp: PathText | None = None  # left out: header.stamp, stamp or timestamp; or `none`

    @model_validator(mode="after")
    def _invertible(self) -> "VectorTopic":
        self.links()
        return self

    def links(self) -> list[Link]:
        """The fields that carry states or inputs."""
        raise NotImplementedError

    def fixed_fields(self) -> dict[str, str]:
        """The fields that every written message carries unchanged."""
        return self.constants


class StateSource(VectorTopic):
    """`fields` is {state: field}. After `timeout` with no message, the state is stale."""

    orientation: PathText | None = None  # for world() and body(); left out: the usual places
    jump_counter: PathText | None = None  # changes when the robot's own estimate jumps
    frame: Text | None = None  # the fixed frame of its positions, where the header does not say

    def links(self) -> list[Link]:
        links = [Link(name, parse_term(text)) for name, text in self.fields.items()]
        if not links or not all(link.field.path for link in links):
            raise ValueError("fields must give each state a field, as in {p: pose.pose.position.x}")
        return links


class CommandTopic(VectorTopic):
    """`fields` is {field: input or number}. The robot drops a command older than `timeout`."""

    safe: dict[PathText, Text] = Field(default_factory=dict)  # set in the safe command only
    without_control: bool = False  # the stack grants control only while this topic flows
    mux_output: RosName | None = None  # where `check` hears what the robot is really told

    def links(self) -> list[Link]:
        links = []
        for key, text in self.fields.items():
            field, value = parse_term(key), parse_term(text)
            if not value.path:
                parse_path(key)
                continue
            name = value.path[0]
            if not field.path or len(value.path) > 1 or not isinstance(name, str):
                raise ValueError(
                    f"fields: '{shorten(key)}: {shorten(text)}' must be a field and then its "
                    "input, as in {linear.x: speed}"
                )
            if field.rotation:
                raise ValueError(
                    f"fields: a command has no orientation for {field.rotation}(): state the "
                    "inputs in the command's own frame"
                )
            scale, offset = field.scale / value.scale, (field.offset - value.offset) / value.scale
            links.append(Link(name, field._replace(scale=scale, offset=offset)))
        return links

    def fixed_fields(self) -> dict[str, str]:
        values = {key: parse_term(text) for key, text in self.fields.items()}
        numbers = {key: repr(value.offset) for key, value in values.items() if not value.path}
        return numbers | self.constants


class ServiceCall(Section):
    """A request with fixed values."""

    service: RosName
    type: ServiceType
    constants: dict[PathText, Text] = Field(default_factory=dict)


class ResetSpec(Section):
    """How the robot gets back to `start` between episodes."""

    mode: Literal["fallback", "manual", "none"] | None = None  # None: fallback if there is one
    tolerance: PositiveFloat | dict[str, PositiveFloat] = 0.1  # in each state's unit
    timeout: PositiveFloat = 30.0  # s
    free: Names = Field(default_factory=list)  # states that may end anywhere

    @field_validator("mode", mode="before")
    @classmethod
    def _any_case(cls, mode: Any) -> Any:
        return mode.strip().lower() if isinstance(mode, str) else mode

    def tolerances(self, states: Sequence[str]) -> list[float]:
        """How far from `start` each state may end; infinite for the free ones."""
        given = self.tolerance
        if not isinstance(given, dict):
            given = dict.fromkeys(states, given)
        default = ResetSpec.model_fields["tolerance"].default
        return [float("inf") if name in self.free else given.get(name, default) for name in states]


class RobotSpec(Section):
    """Where a key takes a list, one entry may stand alone."""

    state: list[StateSource] = Field(default_factory=list, max_length=MOST_TOPICS)
    command: list[CommandTopic] = Field(default_factory=list, max_length=MOST_TOPICS)
    heartbeat: list[CommandTopic] = Field(
        default_factory=list, max_length=MOST_TOPICS
    )  # sent with each command
    logged_command: CommandTopic | None = None  # read from a bag that lacks `command`
    control: ControlTopic | None = None
    on_release: list[ServiceCall] = Field(default_factory=list, max_length=MOST_TOPICS)
    safe_command: dict[str, float] | None = None
    reset: ResetSpec = ResetSpec()
    origin: Names = Field(default_factory=list)  # equal `start` where the robot is started

    _one_or_many = field_validator("state", "command", "heartbeat", "on_release", mode="before")(
        _as_list
    )

    @field_validator("reset", mode="before")
    @classmethod
    def _mode_alone(cls, reset: Any) -> Any:
        return {"mode": reset} if isinstance(reset, str) else reset

    @property
    def outgoing(self) -> list[CommandTopic]:
        """The commands, then the heartbeats."""
        return [*self.command, *self.heartbeat]

    def check_names(self, states: Sequence[str], inputs: Sequence[str]) -> None:
        """Raise ValueError, naming the key, unless the block fits these states and inputs."""
        read = [link.name for source in self.state for link in source.links()]
        sent = [link.name for command in self.command for link in command.links()]
        if self.state:
            _check_names("state.fields", read, states, missing="give it a field")
        if self.command:
            _check_names("command.fields", sent, inputs, missing="give it a field")
        if self.logged_command:
            logged = [link.name for link in self.logged_command.links()]
            _check_names("logged_command.fields", logged, inputs, missing="give it a field")
        if self.safe_command is not None:
            _check_names("safe_command", self.safe_command, inputs, missing="give it a value")
        _check_names("origin", self.origin, states)
        _check_names("reset.free", self.reset.free, states)
        if isinstance(self.reset.tolerance, dict):
            _check_names("reset.tolerance", self.reset.tolerance, states)
        if any(beat.links() for beat in self.heartbeat):
            raise ValueError("robot.heartbeat: carries no inputs: put fixed values in `constants`")
        if self.control is None and any(each.without_control for each in self.outgoing):
            raise ValueError("robot.control: is missing, so `without_control` would do nothing")
        _check_once("state.fields", read, "read it from one topic")
        topics = [spec.topic for spec in (*self.state, *self.outgoing)]
        _check_once("topic", topics, "gather its fields in one entry")
        for command in self.command:
            written = [parse_term(key).path for key in (*command.fields, *command.constants)]
            if len(set(written)) < len(written):
                raise ValueError(f"robot.command: '{command.topic}' sets one field twice: keep one")
        self.turned_states()

    def turned_states(self) -> tuple[str, str, str] | None:
        """x, y and heading, if the origin takes the robot's heading and so turns the plane."""
        fields = {link.name: link.field for source in self.state for link in source.links()}
        by_end = {fields[name].path[-1]: name for name in self.origin if name in fields}
        if "yaw" not in by_end:
            return None
        planar = [name for name, field in fields.items() if field.path[-1] in ("x", "y")]
        position = [name for name in planar if "position" in fields[name].path]
        if not position and not any(fields[name].rotation == "world" for name in planar):
            return None
        chosen = [by_end.get(end, "") for end in ("x", "y", "yaw")]
        scales = [fields[name].scale if name in fields else 0 for name in chosen]
        # A mirrored axis must come with a mirrored heading.
        plain = all(abs(scale) == 1 for scale in scales) and math.prod(scales) == 1
        if not plain or any(field.rotation == "world" for field in fields.values()):
            raise ValueError(
                f"robot.origin: taking '{by_end['yaw']}' from the robot turns the plane, which "
                "needs both x and y in `origin`, unscaled, and velocities and commands in the "
                f"body frame: otherwise leave '{by_end['yaw']}' out"
            )
        return chosen[0], chosen[1], chosen[2]


def _check_names(key: str, given: Iterable[str], valid: Sequence[str], missing: str = "") -> None:
    given = list(given)
    for name in given:
        if name not in valid:
            raise ValueError(f"robot.{key}: {not_one_of(name, valid)}")
    for name in valid if missing else ():
        if name not in given:
            raise ValueError(f"robot.{key}: '{name}' is missing: {missing}")


def _check_once(key: str, given: Iterable[str], remedy: str) -> None:
    for name, count in Counter(given).items():
        if count > 1:
            raise ValueError(f"robot.{key}: '{name}' is given twice: {remedy}")
