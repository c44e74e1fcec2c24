"""Exact quotients from multiplications, since no CPU divides vectors of integers."""

from collections.abc import Callable

import numpy

from ...graph.terms import FLOAT32, FLOAT64, INT64, UINT64, DType
from .vectors import Vector, type_suffix

MODEST = 1 << 48  # an estimate is off by under 2**-49 of itself, so below this by less than 1 / divisor


def _inverse(divisor: Vector, direction: int) -> Vector:
    """A little too large or too small, by more than all the roundings on the way to a quotient."""
    return (1 + direction * 4 * float(numpy.finfo(divisor.dtype).eps)) / divisor


def _estimate(top: Vector, bottom: Vector) -> Vector:
    """For floats with bits to spare, so that a slight excess never reaches the next whole number."""
    return top * _inverse(bottom, 1) if bottom.lanes == 1 else top / bottom


def _narrow_quotient(a: Vector, b: Vector) -> Vector:
    real = FLOAT32 if a.dtype.itemsize <= 2 else FLOAT64
    estimate = _estimate(a.cast(real), b.cast(real))
    return estimate.convert("fptosi" if a.dtype.kind == "i" else "fptoui", a.dtype)


def _whole_part(x: Vector, coarse_bits: int) -> Vector:
    """Of a double below `2**(52 + coarse_bits)`. So many of the lowest bits may be dropped."""
    if x.builder.has_masks:
        return x.convert("fptoui", UINT64)
    shifter = x.constant(2.0**52)  # beside it, a whole number lies in the mantissa as it is
    shifted = (x * 2.0**-coarse_bits).primitive("floor") + shifter
    return (shifted.bits() - shifter.bits()).cast(UINT64) << coarse_bits


def unsigned_quotient(a: Vector, b: Vector) -> Vector:
    """The first estimate is short by less than 2**16, and the one for what is left by at most 1."""
    inverse, total = _inverse(b.cast(FLOAT64), -1), a.constant(0)
    for coarse_bits in 12, 0:
        part = _whole_part(a.cast(FLOAT64) * inverse, coarse_bits)
        total, a = total + part, a - part * b
    return (a >= b).where(total + 1, total)


def _long_quotient(a: Vector, b: Vector) -> Vector:
    if a.dtype == UINT64:
        return unsigned_quotient(a, b)
    size = unsigned_quotient(*[(x < 0).where(-x, x).cast(UINT64) for x in (a, b)]).cast(a.dtype)
    return (a ^ b < 0).where(-size, size)


def as_double(x: Vector) -> Vector:
    """Of 64-bit integers below `MODEST` in size, which an addition turns into doubles and back."""
    shifter = x.shifter(dtype=FLOAT64)
    return (x.cast(INT64) + shifter.bits()).as_float() - shifter


def as_integer(shifted: Vector, dtype: DType) -> Vector:
    """The way back, from doubles to which the shifter was added."""
    return (shifted.bits() - shifted.shifter().bits()).cast(dtype)


def _modest_quotient(a: Vector, b: Vector) -> Vector:
    whole = _estimate(as_double(a), as_double(b)).primitive("trunc")
    return as_integer(whole + whole.shifter(), a.dtype)


def _any_is_large(x: Vector) -> Vector:
    bits = x + MODEST // 2 if x.dtype.kind == "i" else x
    if x.lanes > 1:
        bits = x.builder.call(f"llvm.vector.reduce.or.{type_suffix(x.dtype, x.lanes)}", x.dtype, 1, bits)
    return bits & -MODEST != 0


def by_size(a: Vector, b: Vector, modest: Callable[..., Vector], large: Callable[..., Vector]) -> Vector:
    """One function of 64-bit integers if all are below `MODEST` in size, and else the other."""
    return a.builder.choose(_any_is_large(a) | _any_is_large(b), lambda: large(a, b), lambda: modest(a, b))


def quotient(a: Vector, b: Vector) -> Vector:
    """Of integers, truncated."""
    builder = a.builder
    if a.dtype.itemsize <= 4:
        return _narrow_quotient(a, b)
    if builder.has_masks:
        return _long_quotient(a, b)
    if not builder.is_avx2:  # narrower vectors gain nothing
        return a.primitive("divide_each_lane", b)
    # AVX2 neither multiplies nor converts 64-bit integers in one instruction, so small ones get a short cut.
    return by_size(a, b, _modest_quotient, _long_quotient)


FUNCTIONS: dict[str, Callable[..., Vector]] = {"quotient": quotient}
