"""The values of an LLVM function. Their operators print instructions."""

import operator
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy

from ...graph.terms import BOOL, FLOAT16, FLOAT32, FLOAT64, HALF_BITS, INT32, INT64, UINT64, DType, Term

if TYPE_CHECKING:
    from .builder import Builder

WORD = 4  # bytes
LONG_POLYNOMIAL = 12  # terms; its even and odd ones then go side by side, since each waits for the last
_AVX2_BYTES = 32

_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTEGER_OPCODES = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "shl": "shl",
}
_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {"fabs", "copysign", "sqrt", "floor", "ceil", "trunc", "rint", "fma"}
_LOGIC: dict[str, Callable[..., "Vector"]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "ne": operator.xor,
    "eq": lambda a, b: ~(a ^ b),
    "not": operator.invert,
    "select": lambda mask, a, b: mask & a | ~mask & b,
}


def type_name(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    else:
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DType, lanes: int) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def literal_text(value: float, dtype: DType) -> str:
    if dtype.kind == "f":  # LLVM spells both widths as the bits of a double
        return "0x" + struct.pack(">d", dtype.type(value)).hex().upper()
    if dtype.kind == "b":
        return "true" if value else "false"
    half = 1 << 8 * dtype.itemsize - 1
    return str((int(value) + half) % (2 * half) - half)


class Vector(Term):
    """An LLVM value of one or more lanes. One lane is a plain scalar, and stretches to any width."""

    __slots__ = ("builder", "lanes", "text")
    lane_bytes = 0  # of a `Mask` or a comparison that may become one

    def __init__(self, builder: "Builder", dtype: DType, lanes: int, text: str) -> None:
        self.builder = builder
        self.dtype = dtype
        self.lanes = lanes
        self.text = text

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def constant(self, value: float, dtype: DType | None = None) -> "Vector":
        return self.builder.literal(value, self.dtype if dtype is None else dtype)

    def shifter(self, steps: int = 1, dtype: DType | None = None) -> "Vector":
        """Adding it rounds to a multiple of `1 / steps`, and leaves their count in the lowest bits."""
        real = self.dtype if dtype is None else dtype
        return self.constant(1.5 * 2.0 ** numpy.finfo(real).nmant / steps, real)

    def splat(self, lanes: int) -> "Vector":
        if self.lanes == lanes:
            return self
        if not self.text.startswith("%"):
            return Vector(self.builder, self.dtype, lanes, f"splat ({self})")
        wide = type_name(self.dtype, lanes)
        first = self.builder.value(self.dtype, lanes, f"insertelement {wide} poison, {self}, i64 0")
        return first.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """The lanes of `other` are numbered after our own."""
        listed = ", ".join(f"i32 {pick}" for pick in picks)
        text = f"shufflevector {self}, {self if other is None else other}, <{len(picks)} x i32> <{listed}>"
        return self.builder.value(self.dtype, len(picks), text)

    def lane(self, number: "Vector") -> "Vector":
        return (
            self if self.lanes == 1 else self.builder.value(self.dtype, 1, f"extractelement {self}, {number}")
        )

    def with_lane(self, number: int, element: "Vector") -> "Vector":
        return self.builder.value(self.dtype, self.lanes, f"insertelement {self}, {element}, i64 {number}")

    def halves(self) -> tuple["Vector", "Vector"]:
        if self.lanes == 1:  # a scalar stands for every lane
            return self, self
        half = self.lanes // 2
        if half == 1:
            return self.lane(self.builder.literal(0)), self.lane(self.builder.literal(1))
        return self.shuffle(range(half)), self.shuffle(range(half, self.lanes))

    def any(self) -> "Vector":
        if self.lanes == 1:
            return self
        return self.builder.call(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, 1, self)

    def convert(self, opcode: str, dtype: DType) -> "Vector":
        return self.builder.value(dtype, self.lanes, f"{opcode} {self} to {type_name(dtype, self.lanes)}")

    def viewed(self, dtype: DType) -> "Vector":
        """The same bytes, as lanes of another size."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.builder.value(dtype, lanes, f"bitcast {self} to {type_name(dtype, lanes)}")

    def bits(self) -> "Vector":
        return self.convert("bitcast", numpy.dtype(f"i{self.dtype.itemsize}"))

    def as_float(self) -> "Vector":
        return self.convert("bitcast", numpy.dtype(f"f{self.dtype.itemsize}"))

    @property
    def converts_halves(self) -> bool:
        return self.builder.converts_halves

    def fma(self, factor: "Vector | float", addend: "Vector | float") -> "Vector":
        """`self * factor + addend`, rounded once if the machine can. Only math functions may use it."""
        if self.builder.has_fma:
            return self.primitive("fma", self.coerce(factor), self.coerce(addend))
        return self * factor + addend

    def polynomial(self, coefficients: Sequence[float]) -> "Vector":
        """Lowest power first."""
        if len(coefficients) >= LONG_POLYNOMIAL:
            square = self * self
            return square.polynomial(coefficients[1::2]).fma(self, square.polynomial(coefficients[::2]))
        lowest, *rest = coefficients
        return self.polynomial(rest).fma(self, lowest) if rest else self.constant(lowest)

    def except_where(self, rare: "Vector", compute: Callable[[], "Vector"]) -> "Vector":
        """As `mended_where`, but a hasty body leaves it out. So it may be long, and has to be very rare."""
        if (doubts := self.builder.doubts) is not None:
            doubts.set(doubts.get() | rare)
            return self
        return self.mended_where(rare, compute)

    def mended_where(self, unusual: "Vector", compute: Callable[[], "Vector"]) -> "Vector":
        """Another value in some lanes, which is computed only if there are any."""
        result = self.builder.variable(self)
        with self.builder.when(unusual.any(), rarely=True):
            result.set(unusual.where(compute(), self))
        return result.get()

    def primitive(self, name: str, *others: "Vector") -> "Vector":
        builder, dtype = self.builder, self.dtype
        if name in builder.functions:
            return builder.functions[name](self, *others)
        lanes = max(each.lanes for each in (self, *others))
        if name == "div" and lanes > 1 and not self.is_float:
            return builder.functions["quotient"](self, *others)
        operands = self, *others
        if name in _LOGIC and operands[-1].dtype == BOOL and any(each.lane_bytes for each in operands):
            size = min(each.lane_bytes for each in operands if each.lane_bytes)
            return Mask(_LOGIC[name](*(each.spread(size).splat(lanes) for each in operands)))
        a, *rest = (each.splat(lanes) for each in operands)
        if name == "select":
            return builder.value(rest[0].dtype, lanes, f"select {a}, {rest[0]}, {rest[1]}")
        if name in _INTRINSICS:
            return builder.call(f"llvm.{name}.{type_suffix(dtype, lanes)}", dtype, lanes, a, *rest)
        if name == "signbit":
            return a.bits() < 0
        if name == "from_half":
            return a.as_float().convert("fpext", FLOAT32)
        if name == "to_half":
            return a.convert("fptrunc", FLOAT16).convert("bitcast", HALF_BITS)
        if name == "count_ones":
            return builder.call(f"llvm.ctpop.{type_suffix(dtype, lanes)}", dtype, lanes, a)
        if name == "neg":
            return builder.value(dtype, lanes, f"fneg {a}") if a.is_float else 0 - a
        if name == "not":
            return a ^ -1
        text = f"{_opcode(name, dtype)} {a}, {rest[0].text}"
        if name in _FLOAT_PREDICATES and builder.is_avx2 and lanes > 1 and dtype.itemsize >= WORD:
            return _Comparison(builder.value(BOOL, lanes, text), dtype.itemsize)
        return builder.value(BOOL if name in _FLOAT_PREDICATES else dtype, lanes, text)

    def spread(self, size: int) -> "Vector":
        """Bools as integers of so many bytes, with all their bits alike."""
        wide = self.convert("sext", numpy.dtype(f"i{size}"))
        if self.lanes == 1 or size < WORD or not self.builder.is_avx2:
            return wide
        return wide.as_float().hidden().bits()  # LLVM would move the logic that follows to before this

    def hidden(self) -> "Vector":
        """The same floats, but LLVM cannot see how they came about."""
        name = f"llvm.arithmetic.fence.{type_suffix(self.dtype, self.lanes)}"
        return self.builder.call(name, self.dtype, self.lanes, self)

    def cast(self, dtype: DType) -> "Vector":
        source = self.dtype
        signed = source.kind == "i"
        if dtype == source:
            return self
        if dtype == BOOL:
            return self != 0
        if self.lane_bytes == dtype.itemsize:
            one = self.constant(1, dtype)
            ones = self.spread(dtype.itemsize) & (one.bits() if one.is_float else 1)
            return ones.as_float() if one.is_float else ones.cast(dtype)
        if self.is_float:
            if dtype.kind != "f":
                return self._to_integer(dtype)
            return self.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
        if (source, dtype) == (INT64, FLOAT64) and self._has_no_long_conversions:
            return self._long_to_double()
        if dtype.kind == "f":
            return self.convert("sitofp" if signed else "uitofp", dtype)
        if source == BOOL or dtype.itemsize > source.itemsize:
            return self.convert("sext" if signed else "zext", dtype)
        if dtype.itemsize < source.itemsize:
            return self.convert("trunc", dtype)
        return Vector(self.builder, dtype, self.lanes, self.text)

    @property
    def _has_no_long_conversions(self) -> bool:
        """Between doubles and int64, for which LLVM would go lane by lane."""
        return self.lanes > 1 and self.builder.is_avx2

    def _long_to_double(self) -> "Vector":
        """Each half is laid in the mantissa of a power of two. Only their sum rounds."""
        bits = self.cast(UINT64)
        high = (bits >> 32 ^ 1 << 31).cast(INT64) | self.constant(2.0**84, FLOAT64).bits()
        low = self & (1 << 32) - 1 | self.constant(2.0**52, FLOAT64).bits()
        return (high.as_float() - (2.0**84 + 2.0**63 + 2.0**52)) + low.as_float()

    def _double_to_long(self) -> "Vector":
        """Below 2^51 it is pushed to the end of a mantissa. Beyond that, each of its halves is."""
        whole, shifter, size = self.primitive("trunc"), self.shifter(), abs(self)

        def by_halves() -> Vector:
            high = whole.fma(2.0**-32, shifter)
            low = (high - shifter).fma(-(2.0**32), whole) + shifter
            return (size < 2.0**63).where((high.bits() << 32) + (low.bits() - shifter.bits()), -(2**63))

        return ((whole + shifter).bits() - shifter.bits()).mended_where(~(size < 2.0**51), by_halves)

    def _to_integer(self, dtype: DType) -> "Vector":
        """Out of range LLVM gives poison. Give what x86 does: the lowest int32 or int64, cut to the dtype."""
        wide = INT32 if numpy.can_cast(dtype, INT32) else INT64
        limit = 2.0 ** (8 * wide.itemsize - 1)
        if wide == INT64 and self._has_no_long_conversions:
            whole = self.cast(FLOAT64)._double_to_long().cast(dtype)
        elif self.builder.has_masks or (self.builder.is_avx2 and wide == INT32):  # x86's own instruction
            whole = self.builder.value(wide, self.lanes, f"freeze {self.convert('fptosi', wide)}").cast(dtype)
        else:
            whole = (abs(self) < limit).where(self.convert("fptosi", wide), -limit).cast(dtype)
        if dtype == UINT64:
            return ((self >= limit) & (self < 2 * limit)).where(self.convert("fptoui", dtype), whole)
        return whole


class _Comparison(Vector):
    """It stays plain until it meets other bools, since LLVM looks for such patterns as a minimum."""

    __slots__ = ("lane_bytes",)

    def __init__(self, flags: Vector, lane_bytes: int) -> None:
        super().__init__(flags.builder, BOOL, flags.lanes, flags.text)
        self.lane_bytes = lane_bytes

    def __invert__(self) -> "_Comparison":
        opposite = self.builder.value(BOOL, self.lanes, f"xor {self}, splat (i1 true)")
        return _Comparison(opposite, self.lane_bytes)

    def any(self) -> Vector:
        return Mask(self.spread(self.lane_bytes)).any()


class Mask(Vector):
    """Bools that stay as wide as the numbers they came from, which is how AVX2 compares and chooses.

    Left to itself LLVM packs them for each `&` or branch, and widens them again for each choice.
    """

    __slots__ = ("_wide", "lane_bytes")

    def __init__(self, wide: Vector) -> None:
        self.builder, self.dtype, self.lanes = wide.builder, BOOL, wide.lanes
        self._wide, self.lane_bytes = wide, wide.dtype.itemsize

    @property
    def text(self) -> str:  # type: ignore[override]
        """Each use tests the signs anew, which costs nothing beside the choice that it makes."""
        return (self._wide < 0).text

    def spread(self, size: int) -> Vector:
        return self._wide.cast(numpy.dtype(f"i{size}"))

    def any(self) -> Vector:
        wide = self._wide
        while wide.lanes * self.lane_bytes > _AVX2_BYTES:
            wide = operator.or_(*wide.halves())
        return Vector.any(wide < 0)


def _opcode(name: str, dtype: DType) -> str:
    if dtype.kind == "f":
        return _FLOAT_OPCODES.get(name) or f"fcmp {_FLOAT_PREDICATES[name]}"
    sign = "s" if dtype.kind == "i" else "u"
    by_sign = {
        "div": f"{sign}div",
        "divide_each_lane": f"{sign}div",
        "shr": "ashr" if sign == "s" else "lshr",
        "eq": "icmp eq",
        "ne": "icmp ne",
    }
    return _INTEGER_OPCODES.get(name) or by_sign.get(name) or f"icmp {sign}{name}"
