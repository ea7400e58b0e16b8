"""A task's expressions for other programs: as text, as C, and as another library's graph."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol
from sympy.printing.str import StrPrinter

from task_explore.records import Array
from task_explore.task.definition import TaskDefinition
from task_explore.task.expressions import gradient
from task_explore.task.formulas import Formulas

# The other functions have one name in SymPy, in task files and in C.
_TASK_FILE_NAMES = {"Sign": "sign", "Magnitude": "abs", "Larger": "max", "Smaller": "min"}
# C's fmax and fmin would hide a NaN.
_C_HELPERS = {
    "sign": "static double sign(double a) { return a > 0 ? 1 : a < 0 ? -1 : a; }",
    "larger": "static double larger(double a, double b) { return a > b || isnan(a) ? a : b; }",
    "smaller": "static double smaller(double a, double b) { return a < b || isnan(a) ? a : b; }",
}


class _Text(StrPrinter):
    """The language of task files. Every float survives exactly."""

    functions = _TASK_FILE_NAMES

    def __init__(self, formulas: Formulas, names: Sequence[Sequence[str]]) -> None:
        super().__init__()
        flat = [name for group in names for name in group]
        self._names = dict(zip(formulas.variables, flat, strict=True))

    def _print_Symbol(self, symbol: Symbol) -> str:
        return self._names.get(symbol, symbol.name)

    def _print_Float(self, number: Expr) -> str:
        return repr(float(number))

    _print_Pi = _print_Exp1 = _print_Float

    def _print_Function(self, call: Expr) -> str:
        name = type(call).__name__
        return f"{self.functions.get(name, name)}({self.stringify(call.args, ', ')})"


class _C(_Text):
    functions = _TASK_FILE_NAMES | {"Magnitude": "fabs", "Larger": "larger", "Smaller": "smaller"}
    _print_Integer = _print_Rational = _print_Zero = _Text._print_Float

    def _print_Pow(self, power: Expr, rational: bool = False) -> str:
        if power.exp == sympy.S.Half:
            return f"sqrt({self._print(power.base)})"
        return f"pow({self.stringify(power.args, ', ')})"


def as_text(formulas: Formulas, *names: Sequence[str]) -> list[str]:
    """Each expression with its definitions written out, given the names of each group."""
    return [_Text(formulas, names).doprint(part) for part in formulas.expressions]


def as_c(formulas: Formulas, function: str, *arrays: str) -> str:
    """A static C function of one named array for each group, which fills the array `out`."""
    groups = dict(zip(arrays, formulas.groups, strict=True))
    names = [[f"{array}[{i}]" for i in range(len(group))] for array, group in groups.items()]
    text = _C(formulas, names).doprint
    shared, results = sympy.cse(formulas.expressions, sympy.numbered_symbols("shared"))
    used = set().union(*(result.free_symbols for result in [*results, *dict(shared).values()]))
    lines = [
        *(f"(void){array};" for array, group in groups.items() if used.isdisjoint(group)),
        *(f"const double {name} = {text(value)};" for name, value in shared),
        *(f"out[{row}] = {text(result)};" for row, result in enumerate(results)),
    ]
    arguments = "".join(f"const double *{array}, " for array in arrays)
    body = "".join(f"    {line}\n" for line in lines)
    return f"static void {function}({arguments}double *out)\n{{\n{body}}}\n"


def c_helpers(code: str) -> list[str]:
    """The functions that `code` calls and <math.h> lacks. An unused one would draw a warning."""
    return [helper for name, helper in _C_HELPERS.items() if f"{name}(" in code]


def as_graph(
    formulas: Formulas, library: Callable[[str], Callable[..., Any]], variables: Sequence[Any]
) -> list[Any]:
    """The expressions of objects that overload arithmetic, one for each of the `variables`.

    `library` gives the function for each name in the language of task files.
    """
    leaves: Mapping[Expr, Any] = dict(zip(formulas.variables, variables, strict=True))

    @cache
    def build(node: Expr) -> Any:
        if not node.args:
            return leaves[node] if node.is_Symbol else float(node)
        name, parts = type(node).__name__, [build(part) for part in node.args]
        if name in ("Add", "Mul", "Pow"):
            return reduce(getattr(operator, name.lower()), parts)
        return library(_TASK_FILE_NAMES.get(name, name))(*parts)

    return [build(part) for part in formulas.expressions]


def reference_terms(task: TaskDefinition) -> tuple[Formulas, Array]:
    """r(t, goal) and W (n_x + n_u, n_r), where a quadratic cost's linear term is 2 (W r)'(x, u).

    The last term of r is 1.
    """
    point = task.state_symbols + task.input_symbols
    rows = []
    for slope in gradient(task.cost_formula.expressions[0], point):
        plain = slope.replace(sympy.UnevaluatedExpr, lambda inner: inner)
        rows.append(plain.xreplace(dict.fromkeys(point, sympy.S.Zero)).as_coefficients_dict())
    terms = [*dict.fromkeys(term for row in rows for term in row if term != 1), sympy.S.One]
    weights = np.array([[float(row.get(term, 0)) / 2 for term in terms] for row in rows])
    return Formulas(terms, task.context_symbols), weights
