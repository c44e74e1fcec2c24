"""Doing integer arithmetic on bytes and bools in the narrowest dtype that gives the same values.

NumPy sums them as int64, as in a count of neighbours, and a vector has an eighth as many of those. Constants
are arguments and may be anything, so only the ranges that follow from dtypes are known.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy

from ..graph.spans import MONOTONIC, limits_of
from ..graph.terms import BOOL, DType
from . import ir

MAX_SOURCE = 2  # bytes in an element
MAX_DEPTH = 8  # of a formula that is done again for its low bits

_DTYPES = [numpy.dtype(code) for code in ("u1", "i1", "u2", "i2", "i4")]
_EQUALITIES = ("equal", "not_equal")
_COMPARISONS = (*_EQUALITIES, "less", "less_equal", "greater", "greater_equal")
# The low bits of their results follow from those of their operands.
_MODULAR = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "where",
    "copy",
)
# Each is at its least and its greatest where its operands are at an end of their ranges, or at 0.
_BOUNDED: dict[str, Callable[..., int]] = {"absolute": abs, "square": lambda x: x * x}
_BOUNDED |= MONOTONIC


class _Narrow(NamedTuple):
    """A wide value as one of a narrow dtype. With an offset, the same for all elements, it may wrap round."""

    value: int
    low: int
    high: int
    offset: int | None = None


def _holds(dtype: DType, low: int, high: int) -> bool:
    return limits_of(dtype)[0] <= low and high <= limits_of(dtype)[1]


def _narrower(wide: DType, *bounds: int) -> DType | None:
    fitting = (each for each in _DTYPES if _holds(each, min(bounds), max(bounds)))
    return next((each for each in fitting if each.itemsize < wide.itemsize), None)


def _may_gain(kernel: ir.Kernel) -> bool:
    """Beside floats or wide loads, narrow lanes only add conversions. In a sum's loop LLVM does better."""
    loads = [each for each in kernel.values if isinstance(each, ir.Load | ir.Gather) and each.at.steps]
    if kernel.loops or not loads or any(each.dtype.itemsize > MAX_SOURCE for each in loads):
        return False
    computed = [each.dtype for each in kernel.values if isinstance(each, ir.Cast | ir.Apply)]
    return all(each.kind != "f" for each in computed) and any(each.itemsize > 1 for each in computed)


def narrowed(kernel: ir.Kernel) -> ir.Kernel:
    if not _may_gain(kernel):
        return kernel
    rewriter = _Rewriter()
    numbers: list[int] = []
    for value in kernel.values:
        numbers.append(rewriter.rewrite(ir.renumbered(value, numbers)))
    return ir.pruned(ir.with_values(kernel, rewriter.values, numbers))


class _Rewriter:
    def __init__(self) -> None:
        self.values: list[ir.Value] = []
        self._numbers: dict[tuple[type, ir.Value], int] = {}  # as mere tuples, two kinds can be equal
        self._uniform: set[int] = set()  # the same for all elements
        self._narrow: dict[int, _Narrow] = {}

    def rewrite(self, value: ir.Value) -> int:
        better = None
        if isinstance(value, ir.Cast):
            better = self._conversion(value.dtype, value.operands[0])
        elif isinstance(value, ir.Apply) and value.operation == "copy":
            better = self._narrow.get(value.operands[0])
        elif isinstance(value, ir.Apply) and value.operation in _COMPARISONS:
            better = self._comparison(value)
        elif isinstance(value, ir.Apply) and value.operation == "floor_divide":
            better = self._quotient(value.dtype, *value.operands)
        elif isinstance(value, ir.Apply) and value.operation in _BOUNDED:
            better = self._arithmetic(value)
        elif isinstance(value, ir.Reduce) and value.reducer == "sum":
            better = self._unrolled_sum(value)
        if isinstance(better, _Narrow):
            return self._widened(value.dtype, better)
        return self._add(value) if better is None else better

    def _add(self, value: ir.Value) -> int:
        number = self._numbers.setdefault((type(value), value), len(self.values))
        if number == len(self.values):
            self.values.append(value)
            varies = isinstance(value, ir.Load | ir.Gather | ir.Position) and value.at.steps
            if not varies and self._uniform.issuperset(ir.operands_of(value)):
                self._uniform.add(number)
        return number

    def _cast(self, dtype: DType, number: int) -> int:
        return number if self.values[number].dtype == dtype else self._add(ir.Cast(dtype, (number,)))

    def _apply(self, dtype: DType, name: str, *operands: int) -> int:
        return self._add(ir.Apply(dtype, name, operands))

    def _widened(self, dtype: DType, narrow: _Narrow) -> int:
        number = self._cast(dtype, narrow.value)
        if narrow.offset is not None:
            number = self._apply(dtype, "add", number, narrow.offset)
        self._narrow.setdefault(number, narrow)
        return number

    def _plain(self, numbers: Sequence[int]) -> list[_Narrow]:
        """The narrow forms of all of them, if each has one with no offset."""
        found = [each for each in map(self._narrow.get, numbers) if each and each.offset is None]
        return found if len(found) == len(numbers) else []

    def _clamped(self, dtype: DType, number: int, low: int, high: int) -> int:
        wide = self.values[number].dtype
        for name, bound in ("maximum", max(low, limits_of(wide)[0])), ("minimum", high):
            number = self._apply(wide, name, number, self._add(ir.Literal(wide, bound)))
        return self._cast(dtype, number)

    def _conversion(self, dtype: DType, source: int) -> _Narrow | int | None:
        given = self.values[source].dtype
        if dtype == BOOL or given.kind == "f" or source in self._uniform:
            return None
        if dtype.itemsize < given.itemsize:
            return self._low_bits(dtype, source, MAX_DEPTH)
        parts = self._plain([source])
        narrow = parts[0] if parts else _Narrow(source, *limits_of(given))
        is_narrower = self.values[narrow.value].dtype.itemsize < dtype.itemsize
        return narrow if is_narrower and _holds(dtype, narrow.low, narrow.high) else None

    def _low_bits(self, dtype: DType, number: int, depth: int) -> int | None:
        """A value that is about to be cut short, as in `where(mask, 255, 0).astype(uint8)`."""
        value = self.values[number]
        if number in self._uniform or (number in self._narrow and isinstance(value, ir.Cast)):
            return self._cast(dtype, self._narrow[number].value if number in self._narrow else number)
        if not (depth and isinstance(value, ir.Apply) and value.operation in _MODULAR):
            return None
        operands = [value.operands[0]] if value.operation == "where" else []  # a condition stays as it is
        for operand in value.operands[len(operands) :]:
            if (low := self._low_bits(dtype, operand, depth - 1)) is None:
                return None
            operands.append(low)
        return self._apply(dtype, value.operation, *operands)

    def _computed(self, wide: DType, name: str, parts: Sequence[_Narrow]) -> _Narrow | None:
        """An operation on narrow values, with no regard for their offsets."""
        corners = [(part.low, part.high, min(max(0, part.low), part.high)) for part in parts]
        results = list(itertools.starmap(_BOUNDED[name], itertools.product(*corners)))
        if (dtype := _narrower(wide, *results, *itertools.chain(*corners))) is None:
            return None
        value = self._apply(dtype, name, *(self._cast(dtype, part.value) for part in parts))
        wraps = not _holds(wide, min(results), max(results))  # an offset, even of 0, marks that it may
        return _Narrow(value, min(results), max(results), self._add(ir.Literal(wide, 0)) if wraps else None)

    def _arithmetic(self, value: ir.Apply) -> _Narrow | None:
        wide, name, operands = value
        if parts := self._plain(operands):
            return self._computed(wide, name, parts)
        # Python's `sum` starts from a number, which would make every later term wide.
        varying = [each for each in operands if each not in self._uniform]
        is_sum = name == "add" or (name == "subtract" and operands[0] in varying)
        if not (is_sum and varying and self._narrow.keys() >= {*varying}):
            return None
        parts, zero = [self._narrow[each] for each in varying], self._add(ir.Literal(wide, 0))
        total = parts[0] if len(parts) == 1 else self._computed(wide, name, parts)
        offsets = [self._narrow[each].offset if each in varying else each for each in operands]
        offset = self._apply(wide, name, *(zero if each is None else each for each in offsets))
        return total and total._replace(offset=offset)

    def _unrolled_sum(self, value: ir.Reduce) -> _Narrow | None:
        total: _Narrow | None = None
        for part in self._plain(value.operands):
            if (total := self._computed(value.dtype, "add", [total, part]) if total else part) is None:
                return None
        return total

    def _comparison(self, value: ir.Apply) -> int | None:
        wide, other = (self.values[each].dtype for each in value.operands)
        if parts := self._plain(value.operands):
            dtype = _narrower(wide, *(bound for part in parts for bound in (part.low, part.high)))
            if dtype is None:
                return None
            return self._apply(BOOL, value.operation, *(self._cast(dtype, part.value) for part in parts))
        side = int(value.operands[0] in self._uniform)
        narrow, limit = self._narrow.get(value.operands[side]), value.operands[1 - side]
        if narrow is None or limit not in self._uniform or wide != other:
            return None
        # A limit that is just outside the range does as well as any further out.
        bounds = narrow.low - 1, narrow.high + 1
        if (dtype := _narrower(wide, *bounds)) is None:
            return None
        if narrow.offset is not None:
            if value.operation not in _EQUALITIES:
                return None
            signed = numpy.dtype(f"i{wide.itemsize}")
            limit = self._cast(signed, self._apply(wide, "subtract", limit, narrow.offset))
        operands = [self._cast(dtype, narrow.value), self._clamped(dtype, limit, *bounds)]
        return self._apply(BOOL, value.operation, *operands[:: -1 if side else 1])

    def _quotient(self, wide: DType, dividend: int, divisor: int) -> _Narrow | None:
        if not (parts := self._plain([dividend])) or divisor not in self._uniform:
            return None
        most = max(-parts[0].low, parts[0].high)
        # Every divisor beyond the dividends gives the same quotients.
        if (dtype := _narrower(wide, -most - 1, most + 1)) is None:
            return None
        operands = self._cast(dtype, parts[0].value), self._clamped(dtype, divisor, -most - 1, most + 1)
        return _Narrow(self._apply(dtype, "floor_divide", *operands), -most * (wide.kind == "i"), most)
