"""The `log:` block of a task file: how the columns of a recorded log become states and inputs.

Names are built in order: `columns`, then `rates`, then `signals`. A state or an input that none
of them names is read from the column of the same name.
"""

import math
import re
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from task_explore.errors import not_one_of
from task_explore.task.section import Section

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0}
ANGLE_UNITS = {"rad": 1.0, "deg": math.pi / 180}
# The factor from each unit to metres, radians, seconds and newtons.
UNITS = {
    **TIME_UNITS,
    **ANGLE_UNITS,
    "m": 1.0,
    "cm": 1e-2,
    "mm": 1e-3,
    "km": 1e3,
    "in": 0.0254,
    "ft": 0.3048,
    "m/s": 1.0,
    "cm/s": 1e-2,
    "mm/s": 1e-3,
    "km/h": 1 / 3.6,
    "mph": 0.44704,
    "ft/s": 0.3048,
    "rad/s": 1.0,
    "deg/s": math.pi / 180,
    "rpm": math.pi / 30,
    "rev/s": math.tau,
    "m/s^2": 1.0,
    "g": 9.80665,
    "rad/s^2": 1.0,
    "deg/s^2": math.pi / 180,
    "n": 1.0,
    "nm": 1.0,
    "%": 1e-2,
}
_SPELLINGS = {"°": "deg", "[µμ]": "u", "²": "^2", " ": "", "degrees?": "deg", "radians?": "rad"}
_SPELLINGS |= {"milli": "m", "centi": "c", "micro": "u", "nano": "n", "met(er|re)s?": "m"}
_SPELLINGS |= {"sec(ond)?s?": "s"}


def unit_name(text: str) -> str:
    """A unit as `UNITS` spells it, if it is one of those."""
    name = text.lower()
    for written, meant in _SPELLINGS.items():
        name = re.sub(written, meant, name)
    return name


class Column(Section):
    """One column of a log. A plain heading stands for `{column: heading}`."""

    column: str
    unit: str | None = None  # converted to SI; an angle is also unwrapped
    scale: float = 1.0  # applied after the unit
    offset: float = 0.0  # added last

    @model_validator(mode="before")
    @classmethod
    def _plain_heading(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given

    @field_validator("unit")
    @classmethod
    def _known_unit(cls, unit: str) -> str:
        if unit_name(unit) not in UNITS:
            raise ValueError(f"the unit {not_one_of(unit, UNITS)}: pick one, or give a scale")
        return unit_name(unit)


class Signal(Section):
    """An expression, which plain text stands for; or the recent `average` of one."""

    average: str
    over: float | None = Field(default=None, gt=0)  # s, up to and including each row
    where: str | None = None  # an expression: only rows where it is positive are averaged

    @model_validator(mode="before")
    @classmethod
    def _plain_expression(cls, given: Any) -> Any:
        if isinstance(given, dict) and "over" not in map(str.lower, map(str, given)):
            raise ValueError("write an expression, or {average: expression, over: seconds}")
        return {"average": given} if isinstance(given, str) else given


class LogSpec(Section):
    """Where a task's signals are in a recorded log, and which rows count."""

    time: list[Column] = Field(default_factory=list)  # each file takes the first that it has
    columns: dict[str, Column] = Field(default_factory=dict)
    rates: dict[str, str] = Field(default_factory=dict)  # name: the column it is the rate of
    signals: dict[str, Signal] = Field(default_factory=dict)  # each of earlier names
    keep: str | None = None  # an expression: only rows where it is positive are fitted
    command_timeout: float | None = Field(default=None, gt=0)  # s after which the robot drops one
    decimal: Literal[".", ","] | None = None  # left out: told from the file

    @field_validator("time", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [given] * (given is not None)
