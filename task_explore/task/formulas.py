"""Vectors of symbolic expressions, and all that is derived from them.

An expression is written once, in SymPy. Code outside `task/` sees only `Formulas`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike, NDArray
from sympy import Expr, Symbol

from task_explore.records import Array
from task_explore.task.expressions import Scope, Sign, degree, gradient, number
from task_explore.task.functions import float_function, numpy_function, torch_function


class Formulas:
    """n expressions over groups of variables. Call it with one array (..., size) a group."""

    def __init__(self, expressions: Sequence[Expr], *groups: Sequence[Symbol]) -> None:
        self.expressions, self.groups = list(expressions), [list(group) for group in groups]
        self.variables = [symbol for group in groups for symbol in group]

    def __len__(self) -> int:
        return len(self.expressions)

    def __call__(self, *arguments: ArrayLike) -> Array:
        """(..., n). Overflow and domain errors give inf and NaN."""
        return self._on_arrays(*arguments)

    def __add__(self, other: "Formulas") -> "Formulas":
        """These expressions, then the other's."""
        return Formulas(self.expressions + other.expressions, *self.groups)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formulas, (self.expressions, *self.groups)

    def same_as(self, other: "Formulas") -> bool:
        """Whether both hold the same expressions, however they were spelt."""
        return self.expressions == other.expressions

    def places(self, other: "Formulas") -> list[int | None]:
        """Where each of the other's expressions is among these, or None."""
        own = {expression: index for index, expression in enumerate(self.expressions)}
        return [own.get(expression) for expression in other.expressions]

    def combined(self, weights: Array) -> "Formulas":
        """The weighted sums `weights @ self`, for weights (m, n)."""
        sums = [
            sympy.Add(*(number(w) * term for w, term in zip(row, self.expressions, strict=True)))
            for row in weights.tolist()
        ]
        return Formulas(sums, *self.groups)

    def jacobian(self, *arguments: ArrayLike) -> Array:
        """(..., n, variables), by symbolic differentiation; the variables of all groups in turn."""
        slopes = self._derivatives(*arguments)
        return slopes.reshape(*slopes.shape[:-1], len(self), len(self.variables))

    @cached_property
    def slopes(self) -> list[list[Expr]]:
        """The Jacobian as expressions."""
        return [_gradient(part, tuple(self.variables)) for part in self.expressions]

    @cached_property
    def uses(self) -> NDArray[np.bool_]:
        """(n, variables): which variables each expression mentions."""
        used = [expression.free_symbols for expression in self.expressions]
        table = [[variable in symbols for variable in self.variables] for symbols in used]
        return np.array(table, dtype=bool).reshape(len(self), len(self.variables))

    @cached_property
    def affine(self) -> NDArray[np.bool_]:
        """(n,): which expressions are affine in the variables."""
        return np.array([degree(part, self.variables) <= 1 for part in self.expressions], bool)

    @cached_property
    def smooth(self) -> bool:
        """Whether derivatives at a point describe its surroundings: nothing can jump."""
        powers = [power for part in self.expressions for power in part.atoms(sympy.Pow)]
        divides = any(power.exp.is_negative for power in powers)
        return not (divides or any(part.has(Sign, sympy.atan2) for part in self.expressions))

    @cached_property
    def on_tensors(self) -> Callable[..., Any]:
        """The same function in PyTorch."""
        return torch_function(self.expressions, *self.groups)

    @cached_property
    def on_floats(self) -> Callable[..., list[float]]:
        """The same function of one float for each variable: the quickest for a single point."""
        return float_function(self.expressions, self.variables)

    @cached_property
    def _on_arrays(self) -> Callable[..., Array]:
        return numpy_function(self.expressions, *self.groups)

    @cached_property
    def _derivatives(self) -> Callable[..., Array]:
        return numpy_function([slope for row in self.slopes for slope in row], *self.groups)


@lru_cache(maxsize=2048)  # successive fits share most of their automatic features
def _gradient(expression: Expr, variables: tuple[Symbol, ...]) -> list[Expr]:
    return gradient(expression, variables)


def parse_formulas(texts: Sequence[str], names: Sequence[str], dt: float) -> Formulas:
    """Users' expressions over one group of named variables, or an ExpressionError."""
    symbols = Scope(names).symbols
    scope = Scope({"dt": number(dt)} | symbols)
    return Formulas([scope.parse(text) for text in texts], list(symbols.values()))
