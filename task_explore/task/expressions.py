"""Users' expressions to SymPy, through a checked syntax tree. Their text is never executed."""

import ast
import keyword
import math
import operator
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
from sympy import Expr

from task_explore.errors import not_one_of, shorten

MAX_CHARACTERS = 20_000
MAX_DEPTH = 50
MAX_OPERATIONS = 10_000  # with every `define` written out
MAX_TOTAL_OPERATIONS = 100_000  # in all the expressions of one file
MAX_EXPONENT = 100


class ExpressionError(ValueError):
    """What is wrong with an expression. The caller adds the file and the key."""


# SymPy's own Abs, Max and sign reason about complex numbers and deltas, which is slow and
# gives derivatives that no kernel can evaluate.
class Sign(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.Zero


class Magnitude(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return Sign(self.args[0])


class Larger(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return 0.5 + 0.5 * Sign(self.args[argindex - 1] - self.args[2 - argindex])


class Smaller(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return 0.5 - 0.5 * Sign(self.args[argindex - 1] - self.args[2 - argindex])


# name: (number of arguments, symbolic form, the same on numbers)
_FUNCTIONS: dict[str, tuple[int, Callable[..., Expr], Callable[..., float]]] = {
    **{
        name: (1, getattr(sympy, name), getattr(math, name))
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
    },
    "exp": (1, sympy.exp, math.exp),
    "log": (1, sympy.log, math.log),
    "sqrt": (1, sympy.sqrt, math.sqrt),
    "abs": (1, Magnitude, abs),
    "sign": (1, Sign, lambda x: (x > 0) - (x < 0)),
    "atan2": (2, lambda y, x: sympy.atan2(y, x, evaluate=False), math.atan2),
    "max": (2, Larger, max),
    "min": (2, Smaller, min),
    "clip": (3, lambda x, a, b: Smaller(Larger(x, a), b), lambda x, a, b: min(max(x, a), b)),
    "wrap": (
        1,
        lambda x: sympy.atan2(sympy.sin(x), sympy.cos(x), evaluate=False),
        lambda x: math.remainder(x, math.tau),
    ),
}
_SUMS = (ast.Add, ast.Sub)


def number(value: float) -> Expr:
    """A float. Zero and one stay exact, so that `1*x` is `x`."""
    if not math.isfinite(value):
        raise ExpressionError("has a number that is too large: rescale it")
    return sympy.Integer(int(value)) if value in (-1, 0, 1) else sympy.Float(value)


def check_name(name: str) -> None:
    """Refuse a name that an expression could not refer to."""
    if not name.isidentifier() or keyword.iskeyword(name) or len(name) > 100:
        raise ExpressionError(
            f"'{shorten(name)}' cannot be a name: use letters, digits and _, start with a "
            "letter, and avoid Python's keywords (lambda_ for lambda)"
        )


def spelling(name: str) -> str:
    """A name as the parser sees it, which reads the micro sign as the Greek mu, for one."""
    return unicodedata.normalize("NFKC", name)


def degree(expression: Expr, symbols: Iterable[sympy.Symbol]) -> float:
    """An upper bound on the polynomial degree in `symbols`; infinite if not a polynomial."""
    variables = set(symbols)

    def walk(node: Expr) -> float:
        if not node.args:
            return float(node in variables)
        parts = [walk(part) for part in node.args]
        if node.is_Add or not any(parts):
            return max(parts)
        if node.is_Mul:
            return sum(parts)
        if node.is_Pow and node.exp.is_Integer and node.exp > 0:
            return parts[0] * int(node.exp)
        return math.inf

    return walk(expression)


def gradient(expression: Expr, variables: Sequence[sympy.Symbol]) -> list[Expr]:
    """The derivatives in `variables`, from one pass over the sums, products and powers.

    `sympy.diff` makes a pass for each variable and multiplies out, which on a sum of squares of
    long sums takes many seconds.
    """
    terms: dict[Expr, list[Expr]] = {variable: [] for variable in variables}

    def spread(node: Expr, factors: list[Expr]) -> None:
        inside = node.free_symbols & terms.keys()
        if not inside:
            return
        if node.is_Add or node.is_Mul:
            for index, part in enumerate(node.args):
                others = node.args[:index] + node.args[index + 1 :] if node.is_Mul else ()
                spread(part, [*factors, *others])
        elif node.is_Pow and node.exp.is_Number:
            spread(node.base, [*factors, node.exp, node.base ** (node.exp - 1)])
        else:
            for variable in inside:
                whole = [sympy.UnevaluatedExpr(part) if part.is_Add else part for part in factors]
                terms[variable].append(sympy.Mul(*whole, sympy.diff(node, variable)))

    spread(expression, [])
    return [sympy.Add(*terms[variable]) for variable in variables]


class Scope:
    """The names that expressions may use, and what each stands for.

    Given plain names, it makes a symbol for each, found in `symbols`. No symbol carries a
    user's text, so none can reach generated code. `earlier` gives each variable's symbol of one
    step before, for `past(e, steps)` and `rate(e)`, which is `(e - past(e, 1)) / dt`.
    """

    def __init__(
        self,
        names: Mapping[str, Expr] | Iterable[str] = (),
        earlier: Mapping[Expr, Expr] | None = None,
    ) -> None:
        self._earlier = earlier or {}
        if not isinstance(names, Mapping):
            names = {name: sympy.Symbol(f"s{index}") for index, name in enumerate(names)}
        self.symbols: dict[str, Expr] = dict(names)
        self._limited = True
        self._sizes: dict[str, tuple[int, int]] = {}
        self._spellings = {spelling(name): name for name in names}
        self._operations = self._deepest = self._total = 0

    def define(self, name: str, text: str) -> None:
        """Let later expressions use `name` for this one."""
        self.symbols[name] = self.parse(text)
        self._spellings[spelling(name)] = name
        self._sizes[name] = (self._operations, self._deepest)

    def parse(self, text: str) -> Expr:
        """The expression, or an ExpressionError that says what to change."""
        if len(text) > MAX_CHARACTERS:
            raise ExpressionError(
                f"is too long ({len(text):,} characters; the limit is {MAX_CHARACTERS:,}): "
                "shorten it"
            )
        if "#" in text:
            # YAML has joined the lines of a block, so the comment would hide all that follows.
            raise ExpressionError("holds a # comment: move it to a line outside the expression")
        text = " ".join(text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-").split())
        try:
            tree = ast.parse(text, mode="eval").body
        except (SyntaxError, ValueError) as error:
            reason = str(getattr(error, "msg", error)).split(". ")[0].split(";")[0]
            raise ExpressionError(
                f"'{shorten(text)}' has bad syntax ({shorten(reason)}): write arithmetic such as "
                "0.5*v**2 + sin(p)"
            ) from None
        except (RecursionError, MemoryError):
            raise ExpressionError("is too long or too deeply nested: shorten it") from None
        self._operations = self._deepest = 0
        expression = self._build(tree, 0)
        self._total += self._operations
        if self._limited and self._total > MAX_TOTAL_OPERATIONS:
            raise ExpressionError(
                f"brings the file over the limit of {MAX_TOTAL_OPERATIONS:,} operations, with its "
                "definitions written out: simplify it"
            )
        for constant in expression.atoms(sympy.Number):
            number(float(constant))
        return expression

    def finish(self) -> None:
        """The file has been read: later expressions do not count towards its total size."""
        self._limited = False

    def _count(self, operations: int, depth: int) -> None:
        self._operations += operations
        self._deepest = max(self._deepest, depth)
        if self._operations > MAX_OPERATIONS or depth > MAX_DEPTH:
            raise ExpressionError(
                f"is too large with its definitions written out (the limits are "
                f"{MAX_OPERATIONS:,} operations and {MAX_DEPTH} levels): simplify it"
            )

    def _build(self, node: ast.expr, depth: int) -> Expr:
        self._count(1, depth)
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return _fold(node, float, value)
            case ast.Name(id=name):
                return self._name(name, depth)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                inner = self._build(operand, depth + 1)
                return -inner if isinstance(sign, ast.USub) else inner
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._sum(node, depth)
            case ast.BinOp(op=ast.Mult() | ast.Div() | ast.Pow(), left=left, right=right):
                return _product(node, self._build(left, depth + 1), self._build(right, depth + 1))
            case ast.Call(ast.Name("rate"), [inner], []) if self._earlier:
                now = self._build(inner, depth + 1)
                return (now - self._past(node, now, 1)) * (1 / self.symbols["dt"])
            case ast.Call(ast.Name("past"), [inner, ast.Constant(int(steps))], []) if self._earlier:
                return self._past(node, self._build(inner, depth + 1), steps)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return _call(node, name, [self._build(part, depth + 1) for part in arguments])
            case ast.BinOp(op=ast.BitXor()):
                raise ExpressionError("uses ^: write powers as x**2")
            case ast.Tuple():
                raise ExpressionError("has a stray comma: write decimals with a point, as 0.5")
        raise ExpressionError(
            f"uses '{shorten(ast.unparse(node))}': only numbers, names, + - * / ** and the "
            f"functions {', '.join(_FUNCTIONS)} are allowed"
        )

    def _past(self, node: ast.expr, expression: Expr, steps: int) -> Expr:
        for _ in range(steps):
            if not expression.free_symbols or expression.free_symbols - self._earlier.keys():
                raise ExpressionError(
                    f"'{shorten(ast.unparse(node))}' needs a past that is not kept: write "
                    "rate(name) of a state"
                )
            expression = expression.xreplace(self._earlier)
        return expression

    def _name(self, name: str, depth: int) -> Expr:
        name = self._spellings.get(name, name)
        if name in self.symbols:
            operations, levels = self._sizes.get(name, (0, 0))
            self._count(operations, depth + levels)
            return self.symbols[name]
        if name == "pi":
            return number(math.pi)
        raise ExpressionError(f"the name {not_one_of(name, self.symbols)}")

    def _sum(self, node: ast.expr, depth: int) -> Expr:
        # A long sum is a deep tree, but not deep nesting.
        terms = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, _SUMS):
            term = self._build(node.right, depth + 1)
            terms.append(-term if isinstance(node.op, ast.Sub) else term)
            node = node.left
        return sympy.Add(self._build(node, depth + 1), *terms)


def _fold(node: ast.expr, function: Callable[..., Any], *arguments: Any) -> Expr:
    """Arithmetic on constants, in floats: exact integers could grow without bound."""
    try:
        return number(float(function(*map(float, arguments))))
    except (ArithmeticError, ValueError, TypeError):
        text = shorten(ast.unparse(node))
        raise ExpressionError(f"'{text}' is not a finite real number: change it") from None


def _product(node: ast.BinOp, left: Expr, right: Expr) -> Expr:
    operation = {ast.Mult: operator.mul, ast.Div: operator.truediv, ast.Pow: operator.pow}[
        type(node.op)
    ]
    if left.is_Number and right.is_Number:
        return _fold(node, operation, left, right)
    if operation is operator.truediv and right.is_Number:
        return left * _fold(node, operation, 1, right)
    if operation is not operator.pow:
        return operation(left, right)
    if left.is_Number and left <= 0:
        raise ExpressionError(f"'{shorten(ast.unparse(node))}' is not real: use a positive base")
    if right.is_Number and abs(right) <= MAX_EXPONENT and float(right).is_integer():
        right = sympy.Integer(int(right))
    # SymPy multiplies out a power of a power, and its exact factors could grow without bound.
    power = left**right
    number(float(power.as_coeff_Mul()[0]))
    exponents = [right, *(part.exp for part in sympy.Mul.make_args(power) if part.is_Pow)]
    if any(exponent.is_Number and abs(exponent) > MAX_EXPONENT for exponent in exponents):
        raise ExpressionError(f"has an exponent beyond {MAX_EXPONENT}: use a smaller one")
    return power


def _call(node: ast.expr, name: str, arguments: list[Expr]) -> Expr:
    if name not in _FUNCTIONS:
        raise ExpressionError(f"the function {not_one_of(name, _FUNCTIONS)}")
    if name in ("min", "max") and len(arguments) > 2:
        half = len(arguments) // 2
        sides = arguments[:half], arguments[half:]
        arguments = [_call(node, name, side) if len(side) > 1 else side[0] for side in sides]
    count, symbolic, numeric = _FUNCTIONS[name]
    if len(arguments) != count:
        raise ExpressionError(f"{name} takes {count} argument(s), not {len(arguments)}")
    if all(argument.is_Number for argument in arguments):
        return _fold(node, numeric, *arguments)
    return symbolic(*arguments)
