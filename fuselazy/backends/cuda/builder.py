"""The text of one CUDA function: expressions, variables and blocks."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy

from ...graph.operations import COMPARED_ROOTS, ORDERINGS
from ...graph.terms import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, Term

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"shl": "<<", "shr": ">>"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_WRAPPING = ("add", "sub", "mul", "shl")
# CUDA allows these 4 ULP from the rounded result, which is more than 4 from the exact one.
_ROUGH_IN_FLOAT32 = ("tan", "arccosh")


def type_name(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    """A bool in memory may be any byte."""
    return "u8" if dtype == BOOL else type_name(dtype)


def from_bits(dtype: DType, bits: str) -> str:
    """The value in the low bytes of a 64-bit word."""
    if dtype.kind == "f":
        return f"__int_as_float(i32({bits}))" if dtype.itemsize == 4 else f"__longlong_as_double(i64({bits}))"
    return f"{type_name(dtype)}({bits})"


def _literal_text(value: float, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        return f"{type_name(dtype)}({int(value) % (1 << 64):#x}ull)"
    if numpy.isfinite(value):
        return f"{type_name(dtype)}({float(dtype.type(value))!r})"
    return from_bits(dtype, f"0x{struct.pack('>f' if dtype.itemsize == 4 else '>d', value).hex()}ull")


def _library_name(name: str, dtype: DType) -> str:
    name = "fmod" if name == "rem" else name.replace("arc", "a")
    return f"{name}f" if dtype.itemsize == 4 else name


class Scalar(Term):
    """One thread's value."""

    __slots__ = ("builder", "text")

    def __init__(self, builder: "Builder", dtype: DType, text: str) -> None:
        self.builder = builder
        self.dtype = dtype
        self.text = text

    def __str__(self) -> str:
        return self.text

    def constant(self, value: float, dtype: DType | None = None) -> "Scalar":
        return self.builder.literal(value, self.dtype if dtype is None else dtype)

    def primitive(self, name: str, *others: "Scalar") -> "Scalar":
        if name == "select":
            return self.builder.value(others[0].dtype, f"{self} ? {others[0]} : {others[1]}")
        if name in _COMPARISONS:
            return self.builder.value(BOOL, f"{self} {_COMPARISONS[name]} {others[0]}")
        if name in COMPARED_ROOTS:
            root, comparison = name.split()
            stand_in = f"{root}_beside({', '.join(map(str, (self, *others)))})"
            return ORDERINGS[comparison](self.builder.value(self.dtype, stand_in), others[-1])
        if name == "signbit":
            return self.builder.value(BOOL, f"sign_bit({self})")
        if name == "bits":
            return self.builder.value(numpy.dtype(f"i{self.dtype.itemsize}"), f"bits_of({self})")
        if name == "as_float":
            real = numpy.dtype(f"f{self.dtype.itemsize}")
            return self.builder.value(real, from_bits(real, self.text))
        if self.is_float:
            return self.builder.value(self.dtype, self._float_text(name, *others))
        return self.builder.value(self.dtype, f"{type_name(self.dtype)}({self._integer_text(name, *others)})")

    def _float_text(self, name: str, *others: "Scalar") -> str:
        if name == "neg":
            return f"-{self}"
        if name in _OPERATORS:
            return f"{self} {_OPERATORS[name]} {others[0]}"
        if self.dtype == FLOAT32 and name in _ROUGH_IN_FLOAT32:
            return f"f32({_library_name(name, FLOAT64)}(f64({self})))"
        function = name if name in ("power", "scalar_power") else _library_name(name, self.dtype)
        return f"{function}({', '.join(map(str, (self, *others)))})"

    def _integer_text(self, name: str, *others: "Scalar") -> str:
        unsigned = "u64" if self.dtype.itemsize == 8 else "u32"  # signed overflow is undefined
        if name == "not":
            return f"!{self}" if self.dtype == BOOL else f"~{self}"
        if name == "neg":
            return f"0 - {unsigned}({self})"
        if name == "power":
            return f"integer_power({unsigned}({self}), {unsigned}({others[0]}))"
        if name == "gcd":
            return f"gcd({unsigned}({self}), {unsigned}({others[0]}))"
        if name == "count_ones":
            return f"__popcll({self})"
        if name in _WRAPPING:
            return f"{unsigned}({self}) {_OPERATORS[name]} {unsigned}({others[0]})"
        return f"{self} {_OPERATORS[name]} {others[0]}"

    def cast(self, dtype: DType) -> "Scalar":
        if dtype == self.dtype:
            return self
        text = self.text
        if self.is_float and dtype.kind in "iu":
            wide = UINT64 if dtype == UINT64 else INT32 if numpy.can_cast(dtype, INT32) else INT64
            text = f"to_{type_name(wide)}({text})"
        return self.builder.value(dtype, f"{type_name(dtype)}({text})")


class Variable(NamedTuple):
    builder: "Builder"
    dtype: DType
    name: str

    def get(self) -> Scalar:
        return self.builder.value(self.dtype, self.name)

    def set(self, value: Scalar) -> None:
        self.builder.line(f"{self.name} = {value};")


class Builder:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._count = 0

    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def define(self, type_text: str, prefix: str, expression: str) -> str:
        name = self.name(prefix)
        self.line(f"const {type_text} {name} = {expression};")
        return name

    def value(self, dtype: DType, expression: str) -> Scalar:
        return Scalar(self, dtype, self.define(type_name(dtype), "v", expression))

    def literal(self, value: float, dtype: DType) -> Scalar:
        return Scalar(self, dtype, _literal_text(value, dtype))

    def variable(self, first: Scalar) -> Variable:
        variable = Variable(self, first.dtype, self.name("state"))
        self.line(f"{type_name(first.dtype)} {variable.name} = {first};")
        return variable

    def array(self, dtype: DType, length: int) -> str:
        name = self.name("states")
        self.line(f"{type_name(dtype)} {name}[{length}];")
        return name

    @contextlib.contextmanager
    def unrolled(self, count: int, name: str | None = None) -> Iterator[str]:
        name = name or self.name("n")
        with self.loop(f"(int {name} = 0; {name} < {count}; ++{name})", count):
            yield name

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Scalar], None]]:
        """An endless loop. It yields a function that leaves the loop unless its condition holds."""
        with self.loop("(;;)"):
            yield lambda condition: self.line(f"if (!{condition}) break;")

    @contextlib.contextmanager
    def loop(self, head: str, unroll: int = 1) -> Iterator[None]:
        """Left to itself the compiler unrolls every loop, at a cost in registers and so in threads."""
        self.line(f"#pragma unroll {unroll}")
        with self.block(f"for {head}"):
            yield

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
