"""The keys of a task file, their types and their limits."""

import math
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WrapValidator,
    field_validator,
    model_validator,
)

from task_explore.errors import printable, shorten
from task_explore.task.log import LogSpec
from task_explore.task.reading import Bound, Number, Positive, rejoin
from task_explore.task.robot import RobotSpec
from task_explore.task.section import Section, check_format

FORMAT_VERSION = 1
MAX_STATES, MAX_INPUTS, MAX_FEATURES, MAX_PARAMETERS = 64, 32, 256, 256
AUTO = "auto"  # among the features
MAX_HORIZON, MAX_DELAY, MAX_MEMORY = 5_000, 200, 12

# An unbounded parameter is searched within this many times max(|start|, 1) of its start.
SEARCH_RADIUS = 10.0


def _choice(given: Any) -> Any:
    return given.lower().replace("-", "_") if isinstance(given, str) else given


def _features(given: Any) -> Any:
    return [AUTO] if isinstance(given, str) and given.lower() == AUTO else rejoin(given)


def _steps(given: Any) -> Any:
    words = {"auto": MAX_MEMORY, "on": MAX_MEMORY, "true": MAX_MEMORY, "off": 0, "false": 0}
    return words.get(str(given).lower(), given)


def _interval(given: Any) -> Any:
    if not isinstance(given, list) or len(given) != 2:
        raise ValueError(f"must be [lowest, highest], with decimal points, not {shorten(given)}")
    return [-math.inf if given[0] is None else given[0], math.inf if given[1] is None else given[1]]


def _span(given: Any, number: Any) -> tuple[float, float]:
    ends = given if isinstance(given, list) else [given, given]
    if len(ends) != 2 or number(ends[0]) > number(ends[1]):
        raise ValueError(f"must be a number or [lowest, highest], not {shorten(given)}")
    return number(ends[0]), number(ends[1])


Span = Annotated[Number, WrapValidator(_span)]  # a number or a range; read as (lowest, highest)


class Parameter(Section):
    """A policy parameter: where its search starts, and may go."""

    start: Number
    min: Number | None = None
    max: Number | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        radius = SEARCH_RADIUS * max(abs(self.start), 1.0)
        low = self.start - radius if self.min is None else self.min
        return low, self.start + radius if self.max is None else self.max

    @model_validator(mode="after")
    def _ordered(self) -> "Parameter":
        low, high = self.bounds
        if not low <= self.start <= high or low == high:
            raise ValueError("needs min <= start <= max, with min below max")
        return self


def _parameter(given: Any) -> Any:
    if isinstance(given, list):
        raise ValueError("must be a starting value, or {start: 1, min: 0, max: 5}, not a list")
    return given if isinstance(given, dict) else {"start": given}


class PolicySpec(Section):
    """The user's own controller structure."""

    parameters: dict[str, Annotated[Parameter, BeforeValidator(_parameter)]] = Field(
        min_length=1, max_length=MAX_PARAMETERS
    )
    inputs: dict[str, str]
    hessian: Annotated[Literal["curvature", "outer_product"], BeforeValidator(_choice)] = (
        "curvature"
    )


class Nominal(Section):
    """Dynamics that the user expects, and how far off each coefficient may be."""

    dynamics: dict[str, str]
    uncertainty: Positive = 0.3  # one standard deviation, as a share of the coefficient


class TaskFile(Section):
    """A task file as written. `policy` may also be the name of a design."""

    format: int = FORMAT_VERSION
    name: Annotated[str, Field(max_length=200), AfterValidator(printable)] = "task"
    dt: Positive
    horizon: int = Field(ge=2, le=MAX_HORIZON)
    states: list[str] = Field(min_length=1, max_length=MAX_STATES)
    inputs: list[str] = Field(min_length=1, max_length=MAX_INPUTS)
    start: dict[str, Span] = Field(default_factory=dict)
    goal: dict[str, Span] = Field(default_factory=dict, max_length=MAX_PARAMETERS)
    define: dict[str, str] = Field(default_factory=dict, max_length=1_000)
    features: Annotated[list[str], BeforeValidator(_features)] = Field(
        [AUTO], min_length=1, max_length=MAX_FEATURES
    )
    cost: str
    power: Positive
    policy: PolicySpec | None = None
    serve: Annotated[Literal["finite_horizon", "stationary"], BeforeValidator(_choice)] | None = (
        None
    )
    known: dict[str, str] = Field(default_factory=dict)
    known_entries: dict[str, dict[str, Number]] = Field(default_factory=dict)
    nominal: Nominal | None = None
    limits: dict[str, Annotated[tuple[Bound, Bound], BeforeValidator(_interval)]] = Field(
        default_factory=dict
    )
    rate_limits: dict[str, Positive] = Field(default_factory=dict)
    fallback: dict[str, str] = Field(default_factory=dict)
    trim: dict[str, Number] = Field(default_factory=dict)
    scale: dict[str, Positive] = Field(default_factory=dict)
    angles: list[str] = Field(default_factory=list)
    delay: int | None = Field(None, ge=0, le=MAX_DELAY)
    max_delay: Number = Field(0.3, ge=0)
    memory: Annotated[int, BeforeValidator(_steps)] = Field(MAX_MEMORY, ge=0, le=MAX_MEMORY)
    adapt: bool = True
    probing: Number = Field(0.0, ge=0)
    robot: RobotSpec | None = None
    log: LogSpec | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _version_first(cls, given: Any, handler: Any) -> Any:
        check_format(given, "task", FORMAT_VERSION)
        return handler(given)

    @field_validator("policy", mode="wrap")
    @classmethod
    def _named(cls, given: Any, handler: Any) -> Any:
        if isinstance(given, str) and given.lower() not in ("lqr", "mpc"):
            raise ValueError(
                f"must be lqr, mpc, or `parameters` and `inputs`, not '{shorten(given)}'"
            )
        return given.lower() if isinstance(given, str) else handler(given)
