"""A model and its policy as C99 that needs only <math.h>, and allocates nothing.

Users' text reaches the files only through `_literal` and `_comment`, and never as a name.
"""

from __future__ import annotations

import re
import textwrap
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from task_explore import __version__
from task_explore.analysis.export import c_templates
from task_explore.analysis.export.law import left_behind, lqr_tables
from task_explore.bindings.hardware import safe_input
from task_explore.control.designs.lqr import LqrPolicy
from task_explore.control.designs.parametric import ParametricPolicy
from task_explore.errors import UsageError, printable, shorten
from task_explore.task.printing import as_c, c_helpers

if TYPE_CHECKING:
    from task_explore.model import Model


_WHOLE: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}


def to_c(model: Model, name: str = "model") -> dict[str, str]:
    """The text of `name`.h and `name`.c, by file name. Their public names begin with `name`."""
    # A math.h beside the source could hide the standard one.
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name.lower() == "math":
        raise UsageError(
            f"'{shorten(name)}' cannot begin the names in C: call the file something like "
            "my_robot.c, in letters, digits and _"
        )
    full, task = model.full, model.full.task

    def fill(template: str, **parts: object) -> str:
        return Template(template).substitute(parts, p=name, P=name.upper())

    sizes = {
        "DT": task.dt,
        "DELAY": model.delay,
        "HORIZON": task.horizon,
        "MEMORY": model.memory,
        "MEASURED": len(model.task.states),
        "STATES": len(task.states),
        "INPUTS": len(task.inputs),
        "GOALS": len(task.goal),
    }
    constants: dict[str, Any] = {
        "state_names": task.states,
        "input_names": task.inputs,
        "goal_names": list(task.goal),
        "goal": task.goal_values,
        "trim": task.trim_input,
        "safe_command": task.limit_input(safe_input(task)),
        "state_limits": model.task.state_bounds,
        "input_limits": task.input_bounds,
    }
    public = [_table(f"{name}_{key}", values) for key, values in constants.items() if len(values)]
    declared, defined = _policy(full, fill) if model.stabilising else ("", "")
    header = fill(
        c_templates.HEADER,
        about=_about(model, name),
        sizes="\n".join(f"#define {name.upper()}_{key} {size!r}" for key, size in sizes.items()),
        declarations="\n".join(f"extern {table.partition(' =')[0]};" for table in public),
        policy=declared,
    )
    basis = as_c(task.basis, "basis", "x", "u")
    rows = {row: f"dot(matrix[{i}], terms, NPHI)" for i, row in enumerate(task.learned_rows)}
    rows |= {row: f"terms[{i}]" for i, row in enumerate(task.known_rows, len(task.features))}
    source = fill(
        c_templates.SOURCE,
        n_phi=len(task.features),
        n_basis=len(task.basis),
        definitions="\n".join(public),
        helpers="\n".join(c_helpers(basis + defined)),
        basis=basis,
        matrix=_private(matrix=full.matrix),
        rows="\n    ".join(f"next[{row}] = {rows[row]};" for row in sorted(rows)),
        policy=defined,
    )
    return {f"{name}.h": header, f"{name}.c": source}


def left_out_of_c(model: Model) -> list[str]:
    """`left_behind`, for code that could go straight onto a robot."""
    unstable = "The policy, since it does not stabilise the model: fit to more or better data."
    return [unstable] * (not model.stabilising) + left_behind(model)


def _policy(model: Model, fill: Any) -> tuple[str, str]:
    """The policy's part of the header and of the source; nothing if it has no closed form."""
    task, policy = model.task, model.law()
    tables = {"own_context": task.context(), "max_change": task.max_change}
    episode = "", ""
    if isinstance(policy, LqrPolicy):
        reference, numbers = lqr_tables(policy)
        tables |= numbers._asdict()
        law = fill(
            c_templates.LQR,
            n_reference=len(reference),
            n_ahead=len(numbers.preview),
            formulas=as_c(reference, "reference", "context"),
        )
        episode = fill(c_templates.EPISODE_HEADER), fill(c_templates.EPISODE)
    elif isinstance(policy, ParametricPolicy):
        tables["parameters"] = policy.parameters
        formulas = as_c(task.policy_law, "expressions", "x", "context", "k")
        law = fill(c_templates.PARAMETRIC, formulas=formulas)
    else:
        return "", ""
    return (
        fill(c_templates.POLICY_HEADER, episode=episode[0]),
        fill(c_templates.POLICY, tables=_private(**tables), law=law, episode=episode[1]),
    )


def _about(model: Model, name: str) -> str:
    task = model.full.task
    orders = {"States": task.states, "Inputs": task.inputs, "Goal": list(task.goal)}
    return _comment(
        f"The task '{task.name}', exported by task-explore {__version__}.",
        f"C99 with no allocation. Compile {name}.c with it, and link the maths library.",
        "",
        f"The model's verdict: {model.verdict}.",
        *(f"- {note}" for note in model.notes),
        "",
        "LEFT BEHIND, for you to provide:",
        *(f"- {sentence}" for sentence in left_out_of_c(model)),
        "",
        *(
            f"{title}: {', '.join(f'[{index}] {each}' for index, each in enumerate(names))}"
            for title, names in orders.items()
            if names
        ),
        *["past(name, k) is its value k steps ago; for an input, as it acted."] * bool(task.memory),
        "Limits are the lowest values, then the highest. The time is in seconds.",
    )


def _comment(*paragraphs: str) -> str:
    """A block comment that no text can end early, nest, or join to the next line."""
    lines = []
    for paragraph in paragraphs:
        text = re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", printable(paragraph))
        lines += textwrap.wrap(text, 96, subsequent_indent="  ", **_WHOLE) or [""]
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])


def _private(**tables: Any) -> str:
    return "\n".join(f"static {_table(name, values)}" for name, values in tables.items())


def _table(name: str, values: Any) -> str:
    array = np.asarray(values)
    kind = "char *const" if array.dtype.kind == "U" else "double"
    shape = "".join(f"[{size}]" for size in array.shape)
    return f"const {kind} {name}{shape} = {_literal(array.tolist())};"


def _literal(value: Any, indent: str = "\n") -> str:
    if isinstance(value, list):
        inner = indent + "    "
        parts = [_literal(part, inner) for part in value]
        if isinstance(value[0], list):
            return f"{{{inner}{f',{inner}'.join(parts)}{indent}}}"
        return "{" + inner.join(textwrap.wrap(", ".join(parts), 84, **_WHOLE)) + "}"
    if isinstance(value, str):
        escaped = re.sub(rb"\W", lambda byte: b"\\%03o" % ord(byte[0]), value.encode())
        return f'"{escaped.decode()}"'
    return repr(float(value)).replace("inf", "HUGE_VAL").replace("nan", "NAN")
