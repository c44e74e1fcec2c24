"""Remainders of floats, and greatest common divisors."""

import numpy

from ..vectors import Vector, type_suffix
from .steps import INF, Pair, library_call, with_sign


def rem(x: Vector, y: Vector) -> Vector:
    """C's `fmod`. With FMA the remainder of a moderate quotient is exact."""
    if not x.builder.has_fma:
        return library_call("fmod", x, y)
    a, b = abs(x), abs(y)
    quotient = (a / b).primitive("trunc")
    rest = (-quotient).fma(b, a)
    result = x.builder.variable(with_sign((rest < 0).where(rest + b, rest), x))
    with x.builder.when(
        ((quotient >= 2.0 ** numpy.finfo(x.dtype).nmant) & (b != 0) | (b == INF)).any(), rarely=True
    ):
        result.set(library_call("fmod", x, y))
    return result.get()


def _without_twos(x: Vector) -> Pair:
    """The odd part of an unsigned number, and how far it was shifted. Zero stays zero."""
    top = x | 1 << 8 * x.dtype.itemsize - 1
    twos = x.builder.call(f"llvm.cttz.{type_suffix(x.dtype, x.lanes)}", x.dtype, x.lanes, top, "i1 true")
    return x >> twos, twos


def gcd(x: Vector, y: Vector) -> Vector:
    """By Stein's method, since no machine divides vectors of integers."""
    builder, lanes = x.builder, max(x.lanes, y.lanes)
    odd = builder.variable(_without_twos((x == 0).where(y, x))[0], lanes)
    rest = builder.variable(y, lanes)
    with builder.repeat() as go_on_if:
        unfinished = rest.get() != 0
        go_on_if(unfinished.any())
        a = odd.get()
        b = unfinished.where(_without_twos(rest.get())[0], a)
        odd.set((a < b).where(a, b))
        rest.set((a < b).where(b - a, a - b))
    return odd.get() << _without_twos(x | y)[1]
