"""SymPy expressions to straight-line Python, and from it functions of floats, arrays and tensors.

The source holds only generated names, operators and floats.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from task_explore.records import Array

# The name in generated source, and its name in both NumPy and PyTorch.
LIBRARY_NAMES = {
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt")},
    **{name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2")},
    "Sign": "sign",
    "Magnitude": "abs",
    "Larger": "maximum",
    "Smaller": "minimum",
}


class _Printer(StrPrinter):
    def _print_Float(self, number: Expr) -> str:
        return repr(float(number))

    _print_Integer = _print_Rational = _print_Zero = _print_Float
    _print_Pi = _print_Exp1 = _print_Float

    def _print_Pow(self, power: Expr, rational: bool = False) -> str:
        base, exponent = power.args
        if exponent.is_Number and exponent < 0:
            return f"(1.0/({self._print(base**-exponent)}))"
        if exponent == sympy.S.Half:
            return f"sqrt({self._print(base)})"
        # An integer exponent compiles to multiplications.
        text = str(int(exponent)) if exponent.is_Integer else f"({self._print(exponent)})"
        return f"{self.parenthesize(base, PRECEDENCE['Pow'], strict=False)}**{text}"


def straight_line(expressions: Sequence[Expr]) -> tuple[list[str], list[str]]:
    """Assignments of the shared subexpressions, and the source of each result."""
    shared, results = sympy.cse(list(expressions), sympy.numbered_symbols("shared"))
    text = _Printer().doprint
    return [f"{name} = {text(value)}" for name, value in shared], [text(r) for r in results]


def _python_function(
    expressions: Sequence[Expr], groups: Sequence[Sequence[Symbol]], library: dict[str, Any]
) -> Callable[..., list[Any]]:
    used = set().union(*(expression.free_symbols for expression in expressions))
    loads = [
        f"{symbol} = groups[{which}][..., {index}]"
        for which, group in enumerate(groups)
        for index, symbol in enumerate(group)
        if symbol in used
    ]
    return _defined("groups", loads, expressions, library)


def _defined(
    arguments: str, loads: list[str], expressions: Sequence[Expr], library: dict[str, Any]
) -> Callable[..., list[Any]]:
    steps, results = straight_line(expressions)
    body = [*loads, *steps, f"return [{', '.join(results)}]"]
    exec("\n    ".join([f"def function({arguments}):", *body]), library)
    return library["function"]


def float_function(expressions: Sequence[Expr], variables: Sequence[Symbol]) -> Callable[..., Any]:
    """f(one float for each variable) -> a list. It raises where `math` does."""
    library: dict[str, Any] = {name: getattr(math, name, None) for name in LIBRARY_NAMES}
    library.update(Sign=lambda x: (x > 0) - (x < 0), Magnitude=abs, Larger=max, Smaller=min)
    return _defined(", ".join(map(str, variables)), [], expressions, library)


def numpy_function(expressions: Sequence[Expr], *groups: Sequence[Symbol]) -> Callable[..., Array]:
    """f(one array (..., len(group)) for each group) -> (..., len(expressions)).

    Leading axes broadcast. Overflow and domain errors give inf and NaN, without a warning.
    """
    library = {name: getattr(np, theirs) for name, theirs in LIBRARY_NAMES.items()}
    function = _python_function(expressions, groups, library)

    def evaluate(*arguments: Any) -> Array:
        arrays = [np.asarray(argument, dtype=np.float64) for argument in arguments]
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        result = np.empty((*batch, len(expressions)))
        with np.errstate(all="ignore"):
            for index, value in enumerate(function(arrays)):
                result[..., index] = value
        return result

    return evaluate


def torch_function(expressions: Sequence[Expr], *groups: Sequence[Symbol]) -> Callable[..., Any]:
    """`numpy_function` for tensors, differentiable by PyTorch."""
    import torch

    def tensor(value: Any) -> Any:
        return torch.as_tensor(value, dtype=torch.float64)

    def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: function(*map(tensor, arguments))

    library = {name: on_tensors(getattr(torch, theirs)) for name, theirs in LIBRARY_NAMES.items()}
    function = _python_function(expressions, groups, library)

    class Columns(tuple[Any, ...]):
        # One unbind has one backward step; indexing each column has one apiece.
        def __getitem__(self, index: Any) -> Any:
            return super().__getitem__(index[-1])

    def evaluate(*tensors: Any) -> Any:
        batch = np.broadcast_shapes(*(tuple(given.shape[:-1]) for given in tensors))
        results = function([Columns(given.unbind(-1)) for given in tensors])
        return torch.stack([tensor(result).expand(batch) for result in results]).movedim(0, -1)

    return evaluate
