"""Kernels of a cost and of its first two derivatives, for trajectory optimisation."""

from functools import lru_cache
from typing import NamedTuple

import sympy
from sympy import Expr, Symbol

from task_explore.task.expressions import gradient
from task_explore.task.kernels import compile_kernel
from task_explore.task.task import Task


class CostKernels(NamedTuple):
    """`values` is (x, u), and `extra` is the context."""

    cost: int
    derivatives: int  # for each of `used`: its slope, then its row of the Hessian's lower triangle
    used: list[int]  # the entries of (x, u) that the cost mentions


class _Wrapped(sympy.Function):
    """`wrap`, whose slope is 1. SymPy would leave it as a sum of squared sines and cosines."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.One


def cost_kernels(task: Task) -> CostKernels:
    """Tasks that differ only in their features share them."""
    point = *task.state_symbols, *task.input_symbols
    return _cost_kernels(task.cost_formula.expressions[0], point, tuple(task.context_symbols))


@lru_cache(maxsize=32)
def _cost_kernels(cost: Expr, point: tuple[Symbol], context: tuple[Symbol]) -> CostKernels:
    def marked(y: Expr, x: Expr) -> Expr:
        wraps = isinstance(y, sympy.sin) and x == sympy.cos(y.args[0])
        return _Wrapped(y.args[0]) if wraps else sympy.atan2(y, x, evaluate=False)

    def plain(angle: Expr) -> Expr:
        return sympy.atan2(sympy.sin(angle), sympy.cos(angle), evaluate=False)

    used = [symbol for symbol in point if symbol in cost.free_symbols]
    rows = []
    for index, slope in enumerate(gradient(cost.replace(sympy.atan2, marked), used)):
        opened = slope.replace(sympy.UnevaluatedExpr, lambda inner: inner)
        rows += [slope, *gradient(opened, used[: index + 1])]
    return CostKernels(
        compile_kernel([cost], point, context),
        compile_kernel([row.replace(_Wrapped, plain) for row in rows], point, context),
        [point.index(symbol) for symbol in used],
    )
