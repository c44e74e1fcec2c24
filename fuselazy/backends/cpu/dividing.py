"""Exact quotients and roots from multiplications. No CPU divides vectors of integers, and roots are slow."""

import functools
from collections.abc import Callable

import numpy

from ...graph.operations import SHARED_ROOTS
from ...graph.terms import FLOAT32, FLOAT64, UINT64
from . import avx512
from .vectors import Vector


def _inverse(divisor: Vector, direction: int) -> Vector:
    """A little too large or too small, by more than all the roundings on the way to a quotient."""
    return (1 + direction * 4 * float(numpy.finfo(divisor.dtype).eps)) / divisor


def _narrow_quotient(a: Vector, b: Vector) -> Vector:
    """A float is wide enough that a slight excess never reaches the next whole number."""
    real = FLOAT32 if a.dtype.itemsize <= 2 else FLOAT64
    top, bottom = a.cast(real), b.cast(real)
    estimate = top * _inverse(bottom, 1) if b.lanes == 1 else top / bottom
    return estimate.convert("fptosi" if a.dtype.kind == "i" else "fptoui", a.dtype)


def _unsigned_quotient(a: Vector, b: Vector) -> Vector:
    """The first estimate is short by less than 2**15, and the one for what is left by at most 1."""
    inverse, total = _inverse(b.cast(FLOAT64), -1), a.constant(0)
    for _ in range(2):
        part = (a.cast(FLOAT64) * inverse).convert("fptoui", UINT64)
        total, a = total + part, a - part * b
    return (a >= b).where(total + 1, total)


def quotient(a: Vector, b: Vector) -> Vector:
    """Of integers, truncated."""
    if a.dtype.itemsize <= 4:
        return _narrow_quotient(a, b)
    if not a.builder.has_masks:  # only then is a conversion to doubles one instruction
        return a.primitive("divide_each_lane", b)
    if a.dtype == UINT64:
        return _unsigned_quotient(a, b)
    size = _unsigned_quotient(*[(x < 0).where(-x, x).cast(UINT64) for x in (a, b)]).cast(a.dtype)
    return (a ^ b < 0).where(-size, size)


def _newton_sqrt(x: Vector) -> Vector:
    """The root lies between two candidates. If they round alike, that is the correctly rounded one."""
    inverse = avx512.inverse_root(x)
    root, slope = x * inverse, inverse * 0.5
    error = (-root).fma(slope, 0.5)
    root, slope = root.fma(error, root), slope.fma(error, slope)  # each is now within 2**-27
    root = (-root).fma(root, x).fma(slope, root)
    step = (-root).fma(root, x) * slope
    near, far = step.fma(1 - 2.0**-26, root), step.fma(1 + 2.0**-26, root)
    may_underflow = root < 2.0**-450
    is_doubtful = (far < near) | (far > near) | may_underflow  # the special cases have all become NaN
    return avx512.with_special_roots(near, x).except_where(is_doubtful, lambda: x.primitive("sqrt"))


def _shared_sqrt(share: float, x: Vector) -> Vector:
    """Of doubles. This share of the lanes goes to the multipliers, and the rest to the divider."""
    if not x.builder.has_masks or x.lanes == 1:
        return x.primitive("sqrt")
    if share == 1:
        return _newton_sqrt(x)
    low, high = x.halves()
    return low.primitive("sqrt").shuffle(
        range(x.lanes), _shared_sqrt(2 * share if x.lanes >= 32 else 1, high)
    )


FUNCTIONS: dict[str, Callable[..., Vector]] = {"quotient": quotient} | {
    row.name: functools.partial(_shared_sqrt, share) for share, row in SHARED_ROOTS.items()
}
