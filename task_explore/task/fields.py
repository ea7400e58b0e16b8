"""The language that says where a number lives in a message.

    pose.pose.position.x          a field; position[2] and position[elbow] index a list
    pose.pose.orientation.yaw     roll, pitch or yaw of a quaternion
    world(twist.twist.linear).x   a body-frame vector seen from the world; body(...) is the reverse
    enu(position).z               a north-east-down vector or attitude seen as east-north-up
    flu(angular_velocity).z       a forward-right-down vector seen as forward-left-up
    pi/180 * twist.angular.z + 1  scaled and shifted

Every form can be inverted, because simulators write the fields that a supervisor reads.
"""

import ast
import math
from typing import NamedTuple

from task_explore.errors import not_one_of, shorten

LONGEST_TEXT = 300
LARGEST_INDEX = 9999
AXES = ("x", "y", "z")
EULER_ANGLES = ("roll", "pitch", "yaw")
ROTATIONS = ("world", "body")

# For each component that a task sees: the message's component, its sign and an offset.
_CONVENTIONS = {
    "enu": {
        "x": ("y", 1.0, 0.0),
        "y": ("x", 1.0, 0.0),
        "z": ("z", -1.0, 0.0),
        "roll": ("roll", 1.0, 0.0),
        "pitch": ("pitch", -1.0, 0.0),
        "yaw": ("yaw", -1.0, math.pi / 2),
    },
    "flu": {"x": ("x", 1.0, 0.0), "y": ("y", -1.0, 0.0), "z": ("z", -1.0, 0.0)},
}
_NUMBERS = {"pi": math.pi, "nan": math.nan}


class Item(NamedTuple):
    """An entry of a list in a message, by position or by name."""

    key: int | str


FieldPath = tuple[str | Item, ...]


class Term(NamedTuple):
    """scale * field + offset; a plain number if the path is empty."""

    path: FieldPath = ()
    scale: float = 1.0
    offset: float = 0.0
    rotation: str | None = None  # of the vector path[:-1], before its component is taken

    @property
    def is_position(self) -> bool:
        """Whether the field is x, y or z of a position in space."""
        return "position" in self.path and self.path[-1] in AXES


def path_text(path: FieldPath) -> str:
    """A path as users write it."""
    steps = (f"[{step.key}]" if isinstance(step, Item) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def parse_term(text: str) -> Term:
    """Raises ValueError with the remedy."""
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"'{shorten(text)}' is longer than {LONGEST_TEXT} characters")
    source = text.strip()
    try:
        tree = ast.parse("nan" if source.lower() in ("nan", ".nan") else source, mode="eval")
        term = _term(tree.body)
    except (SyntaxError, MemoryError, RecursionError, ArithmeticError):
        raise ValueError(
            f"cannot read '{shorten(text)}': write one field or name, scaled and shifted if need "
            "be, such as pose.pose.position.x, position[0] or 0.5 * speed + 1"
        ) from None
    if term.path and not (term.scale and math.isfinite(term.scale + term.offset)):
        raise ValueError(f"'{shorten(text)}' needs a finite scale other than 0")
    return term


def parse_path(text: str) -> FieldPath:
    """A field with no arithmetic and no change of frame."""
    term = parse_term(text)
    if not term.path or term != Term(term.path):
        raise ValueError(f"'{shorten(text)}' must be a plain field, such as header.frame_id")
    return term.path


def _term(node: ast.expr) -> Term:
    match node:
        case ast.Constant(value=int() | float() as number):
            return Term(offset=float(number))
        case ast.Name(id=name) if name in _NUMBERS:
            return Term(offset=_NUMBERS[name])
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _scaled(_term(operand), -1.0 if isinstance(sign, ast.USub) else 1.0)
        case ast.BinOp(left=left, op=operator, right=right):
            return _combined(_term(left), operator, _term(right))
        case ast.Attribute(value=ast.Call() as call, attr=component):
            return _seen_from(call, component)
        case ast.Call():
            raise ValueError(
                f"'{shorten(ast.unparse(node))}' is not a number in a message: write, for "
                "example, pose.pose.orientation.yaw or world(twist.twist.linear).x"
            )
    return Term(_path(node))


def _scaled(term: Term, factor: float) -> Term:
    return term._replace(scale=term.scale * factor, offset=term.offset * factor)


def _combined(left: Term, operator: ast.operator, right: Term) -> Term:
    if left.path and right.path:
        raise SyntaxError
    match operator:
        case ast.Add() | ast.Sub():
            right = _scaled(right, -1.0 if isinstance(operator, ast.Sub) else 1.0)
            return (left if left.path else right)._replace(offset=left.offset + right.offset)
        case ast.Mult():
            return _scaled(left, right.offset) if left.path else _scaled(right, left.offset)
        case ast.Div() if not right.path:
            return _scaled(left, 1 / right.offset)
    raise SyntaxError


def _seen_from(call: ast.Call, component: str) -> Term:
    if not isinstance(call.func, ast.Name) or len(call.args) != 1 or call.keywords:
        raise SyntaxError
    frame, inner = call.func.id, call.args[0]
    if frame not in (*ROTATIONS, *_CONVENTIONS):
        raise ValueError(f"the frame {not_one_of(frame, [*ROTATIONS, *_CONVENTIONS])}")
    components = _CONVENTIONS.get(frame, AXES)
    if component not in components:
        raise ValueError(f"the component {not_one_of(component, components)}")
    if frame in ROTATIONS:
        return Term((*_path(inner), component), rotation=frame)
    component, sign, offset = _CONVENTIONS[frame][component]
    term = _scaled(_term(ast.Attribute(value=inner, attr=component)), sign)
    return term._replace(offset=term.offset + offset)


def _path(node: ast.expr) -> FieldPath:
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=owner, attr=name):
            return (*_path(owner), name)
        case ast.Subscript(value=owner, slice=ast.Name(id=key) | ast.Constant(value=str() as key)):
            return (*_path(owner), Item(key))
        case ast.Subscript(value=owner, slice=ast.Constant(value=int() as index)):
            if index > LARGEST_INDEX:
                raise ValueError(f"the index {shorten(index)} is above {LARGEST_INDEX}")
            return (*_path(owner), Item(index))
    raise SyntaxError
