"""`//` and `%` from the floor of a quotient of floats, which spares the corrections to a truncated one."""

import functools
from collections.abc import Callable

import numpy

from ...graph import formulas
from ...graph.operations import FLOORED
from ...graph.terms import FLOAT32, FLOAT64, UINT64
from .dividing import as_double, as_integer, by_size, unsigned_quotient
from .vector_math.steps import INF
from .vectors import Vector, type_suffix

Formula = Callable[..., Vector]


def _shifted_floor(top: Vector, bottom: Vector) -> Vector:
    """Of whole numbers with bits to spare, plus the shifter. It is 0 for a zero divisor.

    Half a step on from an exact quotient is so far from any whole number that no rounding here reaches one.
    """
    inverse = (bottom == 0).where(bottom, 1 / bottom)
    return top.fma(inverse, abs(inverse) * 0.5 - 0.5) + top.shifter()


def _unless_zero(b: Vector, rest: Vector) -> Vector:
    return rest & (b != 0).spread(b.dtype.itemsize).cast(b.dtype)


def _of_narrow(wants_rest: bool, a: Vector, b: Vector) -> Vector:
    real = FLOAT32 if a.dtype.itemsize <= 2 else FLOAT64
    quotient = _shifted_floor(a.cast(real), b.cast(real)).bits().cast(a.dtype)
    return _unless_zero(b, a - quotient * b) if wants_rest else quotient


def _of_modest(wants_rest: bool, a: Vector, b: Vector) -> Vector:
    top, bottom = as_double(a), as_double(b)
    shifted, shifter = _shifted_floor(top, bottom), top.shifter()
    if not wants_rest:
        return as_integer(shifted, a.dtype)
    return _unless_zero(b, as_integer((shifter - shifted).fma(bottom, top) + shifter, a.dtype))


def _of_large(wants_rest: bool, a: Vector, b: Vector) -> Vector:
    """A negative floor is the complement of a quotient of sizes, in which the dividend is one smaller."""
    if a.dtype == UINT64:
        quotient = unsigned_quotient(a, b + (b == 0).cast(b.dtype))
    else:
        turned, flipped = b >> 63, (a < -(b >> 63)).spread(8)
        top, bottom = (a + turned) ^ flipped, (b ^ turned) + (b <= 0).cast(b.dtype)  # 1 stands in for 0
        quotient = unsigned_quotient(top.cast(UINT64), bottom.cast(UINT64)).cast(a.dtype) ^ flipped ^ turned
    return _unless_zero(b, a - quotient * b if wants_rest else quotient)


def _of_integers(general: Formula, a: Vector, b: Vector) -> Vector:
    wants_rest = general is formulas.remainder
    if a.dtype.kind == "u" and a.dtype.itemsize <= 2:  # a truncated quotient needs no correction
        return general(a, b)
    if a.dtype.itemsize <= 4:
        return _of_narrow(wants_rest, a, b)
    return by_size(a, b, functools.partial(_of_modest, wants_rest), functools.partial(_of_large, wants_rest))


def _by_bits(general: Formula, a: Vector, b: Vector) -> Vector:
    """For a power of two."""
    if general is formulas.remainder:
        return a & b - 1
    return a >> a.builder.call(f"llvm.cttz.{type_suffix(b.dtype, 1)}", b.dtype, 1, b, "i1 false")


def _of_floats(general: Formula, a: Vector, b: Vector) -> Vector:
    """The rounded quotient may be the whole number above the exact one. The rest then has the wrong sign."""
    quotient = (a / b).primitive("floor")
    rest = (-quotient).fma(b, a)
    is_over = rest * b.constant(1).primitive("copysign", b) < 0
    limit = 2.0 ** numpy.finfo(a.dtype).nmant
    if general is formulas.remainder:
        usual = is_over.where(rest + b, rest).primitive("copysign", b)
    else:  # NumPy's own is no longer exact near the limit
        usual, limit = is_over.where(quotient - 1, quotient), limit / 8
    # For an infinite divisor the limit is 0, which every quotient reaches.
    is_rare = abs(quotient) >= (abs(b) == INF).where(b.constant(0), limit)
    return usual.except_where(is_rare, lambda: a.builder.rare_call(general, a, b))


def _floored(general: Formula, a: Vector, b: Vector) -> Vector:
    if a.is_float:
        return _of_floats(general, a, b) if a.builder.has_fma else general(a, b)
    if a.lanes == b.lanes == 1:
        return general(a, b)
    if b.lanes > 1:
        return _of_integers(general, a, b)
    is_power = (b > 0) & (b & b - 1 == 0)
    return a.builder.choose(is_power, lambda: _by_bits(general, a, b), lambda: _of_integers(general, a, b))


FUNCTIONS: dict[str, Formula] = {
    row.name: functools.partial(_floored, getattr(formulas, name)) for name, row in FLOORED.items()
}
