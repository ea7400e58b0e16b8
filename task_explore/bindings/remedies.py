"""The lines of a task file that mend a signal's sign, unit, scale or frame."""

import math
import re
from collections.abc import Mapping

from task_explore.task.fields import parse_term, path_text
from task_explore.task.task import Task

# What takes the units that people mistake to SI.
UNIT_FACTORS = {
    "pi/180": math.pi / 180,
    "pi/30": math.pi / 30,
    "2*pi": math.tau,
    "0.001": 1e-3,
    "0.01": 1e-2,
    "1/3.6": 1 / 3.6,
    "0.3048": 0.3048,
    "0.0254": 0.0254,
}
_ROUND = {**UNIT_FACTORS, "1": 1.0, "180/pi": 180 / math.pi}
_ROUND |= {f"{10.0**power:g}": 10.0**power for power in range(-12, 13)}


def factor_text(factor: float) -> str:
    """A measured factor as people write it: as a change of unit, if it is within 3% of one."""
    near = (text for text, value in _ROUND.items() if abs(abs(factor) / value - 1) < 0.03)
    return "-" * (factor < 0) + next(near, f"{abs(factor):.3g}")


def bound_fields(task: Task) -> dict[str, str]:
    """Each state's field, as the `robot` block writes it."""
    sources = task.robot.state if task.robot else []
    return {name: text for source in sources for name, text in source.fields.items()}


def operand(text: str) -> str:
    """`text`, in brackets if it is more than one name or field."""
    return text if re.fullmatch(r"[\w.\[\]'()]+", text) else f"({text})"


def turned(field: str, frame: str) -> str:
    """A vector's field as seen from `frame`, the world or the body, and not from the other."""
    if parse_term(field).rotation:
        return re.sub(r"\b(?:world|body)\(([^()]*)\)", r"\1", field)
    vector = path_text(parse_term(field).path[:-1])
    return field.replace(vector, f"{frame}({vector})")


def changed_lines(task: Task, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """What to write in place of each `name: old` in the task file."""
    changes = []
    for name, text in new.items():
        found = re.search(rf"\b{re.escape(name)}\W+{re.escape(old[name])}", task.source)
        line = task.source.count("\n", 0, found.start()) + 1 if found else 0
        before, after = (f'"{each}"' if "[" in each else each for each in (old[name], text))
        changes.append(f"`{name}: {before}`{f' (line {line})' * bool(line)} to `{name}: {after}`")
    return f"change {' and '.join(changes)} in the task file"
