"""A task's expressions as Numba kernels, cached on disk, and the way to call them.

Every kernel is `void(lanes, values, extra, out)` over C arrays of (rows, lanes), so the planner
and the rollouts are compiled once and reach any task through an address.
"""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numba
import sympy
from llvmlite import ir
from numba.extending import intrinsic
from sympy import Expr, Symbol

from task_explore.files import write_atomically
from task_explore.task.expressions import gradient
from task_explore.task.functions import LIBRARY_NAMES, straight_line
from task_explore.task.task import Task

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
compiled: Any = numba.njit(nogil=True, **_OPTIONS)

_TEMPLATE = """\
from numba import cfunc
{imports}

@cfunc("void(intp, CPointer(f8), CPointer(f8), CPointer(f8))", cache=True, error_model="numpy")
def kernel(lanes, values, extra, out):
    lanes = {lanes}
    for lane in range(lanes):
        {body}
"""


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


def cache_folder() -> Path:
    """Where compiled kernels are kept. Deleting it costs only a new compile."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("TASK_EXPLORE_CACHE") or Path(home) / "task_explore")


def compile_kernel(
    expressions: Sequence[Expr],
    values: Sequence[Symbol],
    extra: Sequence[Symbol] = (),
    lanes: int = 0,
) -> int:
    """The address of a kernel that writes `expressions` to the rows of `out`.

    A fixed number of `lanes` lets it use the processor's vector units; 0 allows any number.
    """
    used = set().union(*(expression.free_symbols for expression in expressions))
    loads = [
        f"{symbol} = {array}[{row} * lanes + lane]"
        for array, symbols in (("values", values), ("extra", extra))
        for row, symbol in enumerate(symbols)
        if symbol in used
    ]
    steps, results = straight_line(expressions)
    stores = [f"out[{row} * lanes + lane] = {result}" for row, result in enumerate(results)]
    return _address(loads + steps + stores, lanes)


def _address(lines: list[str], lanes: int) -> int:
    imports = "from numpy import " + ", ".join(f"{b} as {a}" for a, b in LIBRARY_NAMES.items())
    if lanes:
        imports += "\nfrom task_explore.task.trigonometry import atan, cos, sin"
    source = _TEMPLATE.format(
        imports=imports, lanes=lanes or "lanes", body="\n        ".join(lines)
    )
    name = f"task_explore_kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    if name not in sys.modules:
        path = cache_folder() / f"{name}.py"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, source)
        spec: Any = importlib.util.spec_from_file_location(name, path)
        # Numba finds a cached kernel's module by name, and the module keeps the kernel alive.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return int(sys.modules[name].kernel.address)


def _dot_kernel(size: int, lanes: int) -> int:
    """Each lane's dot product of `values` and `extra`. Written out, it vectorises across lanes."""
    terms = [f"values[{j} * lanes + lane] * extra[{j} * lanes + lane]" for j in range(size)]
    chains = [" + ".join(terms[first::4]) for first in range(min(size, 4))]  # these run abreast
    return _address([f"out[lane] = ({') + ('.join(chains)})"], lanes)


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
    def basis_pullback(self) -> int:
        """The basis's Jacobian, transposed, times `extra`."""
        basis = self._task.basis.expressions
        weights = [Symbol(f"w{index}") for index in range(len(basis))]
        weighted = sympy.Add(*(w * term for w, term in zip(weights, basis, strict=True)))
        pulled = gradient(weighted, self._point)
        return compile_kernel(pulled, self._point, weights)

    @cached_property
    def cost_with_gradient(self) -> int:
        """The cost's gradient, then the cost. `extra` is the context."""
        (cost,) = self._task.cost_formula.expressions
        return compile_kernel(
            [*gradient(cost, self._point), cost], self._point, self._task.context_symbols
        )

    def _step(self, lanes: int) -> tuple[int, int]:
        """The basis and the dot product with a row of the basis matrix, on so many lanes."""
        basis = self._task.basis.expressions
        return compile_kernel(basis, self._point, (), lanes), _dot_kernel(len(basis), lanes)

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
        # One call into the C library also stops the rest of its kernel from vectorising.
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
