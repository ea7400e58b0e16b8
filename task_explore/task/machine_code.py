"""SymPy expressions to machine code, through LLVM's intermediate representation.

Straight-line arithmetic needs no type inference and no optimiser, so this takes milliseconds
where Numba takes seconds. A model can therefore change its features at every fit.
"""

import math
import struct
import threading
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import sympy
from llvmlite import binding
from sympy import Expr, Symbol

from task_explore.task.functions import LIBRARY_NAMES

_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(9))]
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in reversed(range(9))]
Operand = str | float  # a register, or a constant
_WIDTH = 4  # lanes in a vector register

_TEMPLATE = """\
define void @KERNEL(i64 %given, double* %values, double* %extra, double* %out) nounwind {{
entry:
  %lanes = add i64 {lanes}, 0
  %any = icmp sgt i64 %lanes, 0
  br i1 %any, label %loop, label %end
loop:
  %lane = phi i64 [0, %entry], [%next, %loop]
  {body}
  %next = add i64 %lane, {width}
  %more = icmp slt i64 %next, %lanes
  br i1 %more, label %loop, label %end
end:
  ret void
}}
{declarations}
"""
_lock = threading.Lock()
_addresses: dict[str, int] = {}


def compile_kernel(
    expressions: Sequence[Expr],
    values: Sequence[Symbol],
    extra: Sequence[Symbol] = (),
    lanes: int = 0,
) -> int:
    """The address of a kernel that writes `expressions` to the rows of `out`.

    A fixed number of `lanes` lets it use the processor's vector units; 0 allows any number.
    `out` must not overlap a row that the kernel reads.
    """
    width = math.gcd(lanes, _WIDTH) if lanes else 1
    body = _Body(width, values, extra)
    for row, expression in enumerate(expressions):
        body.store(body.value(expression), row)
    source = _TEMPLATE.format(
        lanes=lanes or "%given",
        width=width,
        body="\n  ".join(body.lines),
        declarations="\n".join(sorted(body.declarations)),
    )
    with _lock:
        if source not in _addresses:
            _addresses[source] = _load(source, f"kernel{len(_addresses)}")
        return _addresses[source]


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _load(source: str, name: str) -> int:
    engine, module = _engine(), binding.parse_assembly(source.replace("KERNEL", name))
    engine.add_module(module)
    engine.finalize_object()
    address = int(engine.get_function_address(name))
    engine.remove_module(module)  # its code stays
    return address


class _Body:
    """The instructions for `width` lanes. None is made twice."""

    def __init__(self, width: int, values: Sequence[Symbol], extra: Sequence[Symbol]) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._width, self._type = width, f"<{width} x double>"
        self._places = {symbol: ("extra", row) for row, symbol in enumerate(extra)}
        self._places |= {symbol: ("values", row) for row, symbol in enumerate(values)}
        self._registers: dict[str, str] = {}
        self._nodes: dict[Expr, Operand] = {}

    def value(self, node: Expr) -> Operand:
        if node not in self._nodes:
            self._nodes[node] = self._evaluate(node)
        return self._nodes[node]

    def store(self, value: Operand, row: int) -> None:
        self.lines.append(f"store {self._typed(value)}, {self._pointer('out', row)}, align 8")

    def _evaluate(self, node: Expr) -> Operand:
        if node.is_Symbol:
            return self._emit(f"load {self._type}, {self._pointer(*self._places[node])}, align 8")
        if not node.args:
            return float(node)
        if node.is_Pow:
            return self._power(self.value(node.base), node.exp)
        name, arguments = type(node).__name__, [self.value(part) for part in node.args]
        match name, arguments:
            case "Add" | "Mul", _:
                return self._fold(f"f{name.lower()} contract", arguments)
            case "UnevaluatedExpr", [x]:
                return x
            case "Magnitude", [x]:
                return self._intrinsic("fabs", x)
            case "Sign", [x]:
                return self._where("ogt", x, 0.0, 1.0, self._where("olt", x, 0.0, -1.0, x))
            case "Larger" | "Smaller", [x, y]:  # NaN if either is, as in NumPy
                chosen = self._where("ogt" if name == "Larger" else "olt", x, y, x, y)
                return self._where("uno", x, x, x, chosen)
            # The C library's versions work lane by lane, and would take most of a rollout's time.
            case "sin" | "cos", [x] if self._width > 1:
                return self._sine(x if name == "sin" else self._binary("fadd", x, math.pi / 2))
            case "atan", [x] if self._width > 1:
                return self._arctangent(x)
        if name not in LIBRARY_NAMES:  # LLVM would end the process
            raise NotImplementedError(f"no kernel can compute {name}")
        return self._library(name, *arguments)

    def _power(self, base: Operand, exponent: Expr) -> Operand:
        if exponent.is_Number and exponent < 0:
            return self._binary("fdiv", 1.0, self._power(base, -exponent))
        if exponent == sympy.S.Half:
            return self._intrinsic("sqrt", base)
        if exponent.is_Integer:
            return self._fold("fmul", [base] * int(exponent))
        return self._library("pow", base, self.value(exponent))

    def _sine(self, x: Operand) -> str:
        """A Taylor series about the nearest multiple of pi, accurate to about 1e-13."""
        binary = self._binary
        turns = self._intrinsic("rint", binary("fmul", x, 1 / math.pi))
        rest = self._clip(binary("fsub", x, binary("fmul", turns, math.pi)), 1.6)
        half = binary("fmul", turns, 0.5)
        sign = self._where("oeq", half, self._intrinsic("rint", half), 1.0, -1.0)
        return binary("fmul", sign, self._odd_series(_SINE, rest))

    def _arctangent(self, x: Operand) -> str:
        """Halving the angle three times leaves it within 0.2, where the series is short."""
        binary, rest = self._binary, self._clip(x, 1e100)
        for _ in range(3):
            root = self._intrinsic("sqrt", binary("fadd", 1.0, binary("fmul", rest, rest)))
            rest = binary("fdiv", rest, binary("fadd", 1.0, root))
        return binary("fmul", 8.0, self._odd_series(_ARCTANGENT, rest))

    def _odd_series(self, coefficients: list[float], x: str) -> str:
        square = self._binary("fmul", x, x)
        total: Operand = coefficients[0]
        for coefficient in coefficients[1:]:
            total = self._intrinsic("fmuladd", total, square, coefficient)
        return self._binary("fmul", total, x)

    def _clip(self, x: Operand, size: float) -> str:
        return self._where("ogt", x, size, size, self._where("olt", x, -size, -size, x))

    def _where(self, relation: str, *operands: Operand) -> str:
        x, y, then, otherwise = operands
        test = f"<{self._width} x i1> {self._binary(f'fcmp {relation}', x, y)}"
        return self._emit(f"select {test}, {self._typed(then)}, {self._typed(otherwise)}")

    def _fold(self, operation: str, operands: Sequence[Any]) -> Any:
        # Four chains of a long sum run abreast.
        chains = [operands[first::4] for first in range(4)] if len(operands) > 8 else [operands]

        def join(x: Any, y: Any) -> str:
            return self._binary(operation, x, y)

        return reduce(join, [reduce(join, chain) for chain in chains])

    def _binary(self, operation: str, x: Operand, y: Operand) -> str:
        return self._emit(f"{operation} {self._typed(x)}, {self._operand(y)}")

    def _intrinsic(self, name: str, *operands: Operand) -> str:
        typed = [self._typed(operand) for operand in operands]
        return self._call(f"llvm.{name}.v{self._width}f64", self._type, typed)

    def _library(self, name: str, *operands: Operand) -> str:
        """The C library's function, on one lane after another."""
        result = "undef"
        for lane in range(self._width):
            parts = [self._emit(f"extractelement {self._typed(x)}, i32 {lane}") for x in operands]
            one = self._call(name, "double", [f"double {part}" for part in parts])
            result = self._emit(f"insertelement {self._type} {result}, double {one}, i32 {lane}")
        return result

    def _call(self, name: str, kind: str, arguments: list[str]) -> str:
        self.declarations.add(f"declare {kind} @{name}({', '.join([kind] * len(arguments))})")
        return self._emit(f"call {kind} @{name}({', '.join(arguments)})")

    def _pointer(self, array: str, row: int) -> str:
        first = self._emit(f"getelementptr double, double* %{array}, i64 %lane")
        offset = self._emit(f"mul i64 %lanes, {row}")
        entry = self._emit(f"getelementptr double, double* {first}, i64 {offset}")
        return f"{self._type}* {self._emit(f'bitcast double* {entry} to {self._type}*')}"

    def _typed(self, operand: Operand) -> str:
        return f"{self._type} {self._operand(operand)}"

    def _operand(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return f"<{', '.join(['double 0x' + struct.pack('>d', operand).hex()] * self._width)}>"

    def _emit(self, instruction: str) -> str:
        if instruction not in self._registers:
            self._registers[instruction] = register = f"%r{len(self._registers)}"
            self.lines.append(f"{register} = {instruction}")
        return self._registers[instruction]
