"""A task's expressions as compiled kernels, and the way to call them from Numba.

Every kernel is `void(lanes, values, extra, out)` over C arrays of (rows, lanes), so the planner
and the rollouts are compiled once and reach any task through an address.
"""

from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
import sympy
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray
from sympy import Symbol

from task_explore.task.expressions import gradient
from task_explore.task.machine_code import compile_kernel
from task_explore.task.task import Task

__all__ = ["Kernels", "Slopes", "Stepper", "call", "compile_kernel", "compiled", "kernels"]

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
compiled: Any = numba.njit(nogil=True, **_OPTIONS)


@intrinsic
def call(context: Any, address: Any, lanes: Any, values: Any, extra: Any, out: Any) -> Any:
    """In compiled code, run the kernel at `address` on three contiguous float64 arrays."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            target.make_array(kind)(target, builder, array).data
            for kind, array in zip(signature.args[2:], arguments[2:], strict=True)
        ]
        shape = ir.FunctionType(ir.VoidType(), [arguments[1].type, *(p.type for p in pointers)])
        builder.call(builder.inttoptr(arguments[0], shape.as_pointer()), [arguments[1], *pointers])
        return target.get_dummy_value()

    return numba.void(numba.intp, numba.intp, values, extra, out), generate


@cache
def _dot_kernel(size: int, lanes: int) -> int:
    """Each lane's dot product of `values` and `extra`."""
    left, right = sympy.symbols(f"a:{size}"), sympy.symbols(f"b:{size}")
    total = sympy.Add(*(a * b for a, b in zip(left, right, strict=True)))
    return compile_kernel([total], left, right, lanes)


class Slopes(NamedTuple):
    """A kernel that writes the basis, and then the entries of its Jacobian that are not zero."""

    address: int
    rows: NDArray[np.intp]  # of each entry: its place in the basis
    columns: NDArray[np.intp]  # and its place in (x, u)


class Stepper(NamedTuple):
    """What moves a fixed number of lanes one step on."""

    basis_kernel: int
    dot_kernel: int  # of the features with a row of the basis matrix
    known: NDArray[np.intp]  # (n_x,): each known state's place in the basis; -1 if it is learned


class Kernels:
    """The addresses of one task's kernels, each compiled on first use. `values` is (x, u)."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._point = task.state_symbols + task.input_symbols
        self.step, self.closed_loop = cache(self._step), cache(self._closed_loop)

    @cached_property
    def basis(self) -> int:
        return compile_kernel(self._task.basis.expressions, self._point)

    @cached_property
    def basis_with_slopes(self) -> Slopes:
        basis = self._task.basis
        rows, columns = np.nonzero(basis.uses)
        slopes = [basis.slopes[row][column] for row, column in zip(rows, columns, strict=True)]
        address = compile_kernel(basis.expressions + slopes, self._point)
        return Slopes(address, rows.copy(), columns.copy())

    @cached_property
    def basis_pullback(self) -> int:
        """The basis's Jacobian, transposed, times `extra`."""
        slopes = self._task.basis.slopes
        weights = [Symbol(f"w{index}") for index in range(len(slopes))]
        pulled = [
            sympy.Add(*(w * slope for w, slope in zip(weights, column, strict=True) if slope != 0))
            for column in zip(*slopes, strict=True)
        ]
        return compile_kernel(pulled, self._point, weights)

    @cached_property
    def cost_with_gradient(self) -> int:
        """The cost's gradient, then the cost. `extra` is the context."""
        (cost,) = self._task.cost_formula.expressions
        return compile_kernel(
            [*gradient(cost, self._point), cost], self._point, self._task.context_symbols
        )

    def _step(self, lanes: int) -> Stepper:
        task, n_phi = self._task, len(self._task.features)
        known = np.full(len(task.states), -1, dtype=np.intp)
        known[task.known_rows] = np.arange(n_phi, len(task.basis))
        basis = compile_kernel(task.basis.expressions, self._point, (), lanes)
        return Stepper(basis, _dot_kernel(n_phi, lanes), known)

    def _closed_loop(self, lanes: int) -> tuple[int, int]:
        """The policy and the cost, on so many lanes. `extra` is the context and the parameters."""
        task = self._task
        extra = task.context_symbols + task.parameter_symbols
        return (
            compile_kernel(task.policy_law.expressions, self._point, extra, lanes),
            compile_kernel(task.cost_formula.expressions, self._point, extra, lanes),
        )

    @cached_property
    def step_nanoseconds(self) -> float:
        """Roughly what one step of one lane of a rollout takes, from a count of operations."""
        task = self._task
        formulas = task.basis + task.policy_law + task.cost_formula
        parts = {part for whole in formulas.expressions for part in sympy.preorder_traversal(whole)}
        calls = [type(part) for part in parts if part.is_Function]
        quick = sum(kind in (sympy.sin, sympy.cos, sympy.atan) for kind in calls)
        slow = sum(kind.__module__.startswith("sympy") for kind in calls) - quick
        entries = len(task.states) * len(task.basis)
        products = entries + 0.6 * max(entries - 256, 0)  # beyond that they leave the first cache
        # A call into the C library also spills the vector registers around it.
        return 3 + 0.05 * products + (0.15 if slow else 0.04) * len(parts) + quick + 10 * slow

    @cached_property
    def fallback(self) -> int:
        """`extra` is the context."""
        task = self._task
        return compile_kernel(
            task.fallback_law.expressions, task.state_symbols, task.context_symbols
        )


@lru_cache(maxsize=32)
def kernels(task: Task) -> Kernels:
    """The kernels of `task`."""
    return Kernels(task)
