"""Exponentials, logarithms and the hyperbolic functions."""

import math
from collections.abc import Callable

import numpy

from ....graph.terms import INT64, UINT32, UINT64
from .. import avx512
from ..vectors import Vector
from . import coefficients, tables
from .steps import INF, NAN, Pair, by_width, clamp, nearest, polynomial, with_sign

SPARE_TWOS = 64  # more than the polynomial takes over

# Exponentials


def power_of_two(like: Vector, k: Vector) -> Vector:
    info = numpy.finfo(like.dtype)
    return ((k + (info.maxexp - 1)) << info.nmant).convert("bitcast", like.dtype)


def scaled(x: Vector, k: Vector) -> Vector:
    """`x * 2**k`, in two steps so that it can overflow, and rounds once if it is subnormal."""
    if x.builder.has_masks:
        return avx512.scale(x, k.cast(x.dtype))
    info = numpy.finfo(x.dtype)
    both = k + 2 * (info.maxexp - 1)  # the sum of the two factors' exponent fields
    first = (both << info.nmant - 1) & x.constant(INF).bits()
    return x * first.as_float() * ((both << info.nmant) - first).as_float()


def zero_and_lift(x: Vector) -> tuple[int, int]:
    """The first k whose power of two rounds to 0, and how many twos to move from k into the other operand.

    A factor in `scaled` is then 0 at that k. An underflow would take as long as all the rest.
    """
    info = numpy.finfo(x.dtype)
    first_zero = info.minexp - info.nmant - 2
    return first_zero, first_zero - 1 + 2 * (info.maxexp - 1)


def exp_range(x: Vector, least: float | None = None) -> Vector:
    """Beyond these limits every exponential here is 0 or infinite."""
    limit = by_width(x, 105.0, 746.0)
    return clamp(x, -limit if least is None else least, limit)


def _less_logs_of_two(x: Vector, n: Vector) -> Vector:
    high, low = coefficients.LN2[x.dtype.itemsize]
    return n.fma(-low, n.fma(-high, x))


def _exp_reduce(x: Vector) -> Pair:
    """k and a small r, with `x = k log(2) + r`."""
    n, k = nearest(x, 1 / math.log(2))
    return k, _less_logs_of_two(x, n)


def _small_exp(r: Vector, factor: float = 1.0) -> Vector:
    """Times a power of two."""
    terms = [factor * each for each in coefficients.EXP[r.dtype.itemsize]]
    return r.polynomial(terms).fma(r, factor).fma(r, factor)


def _small_expm1(r: Vector) -> Vector:
    return polynomial(r, coefficients.EXP).fma(r * r, r)


def _may_exceed(x: Vector, limit: float) -> Vector:
    """Whether a lane of positive floats does, or is NaN. A maximum of floats could lose lanes to a NaN."""
    while x.lanes * x.dtype.itemsize > x.builder.vector_bytes:
        a, b = (half.viewed(UINT32) for half in x.halves())
        x = (a > b).where(a, b).viewed(x.dtype)
    return (~(x <= limit)).any()


def _exponential(x: Vector, twos: float, rest: Callable[[Vector, Vector], Vector]) -> Vector:
    """`2**(twos * x)`. What is left of x beside a whole number of twos, `rest` gives in the base e.

    The polynomial takes over a few twos, so that one factor reaches from 0 almost to the overflow.
    """
    builder, info, first_zero = x.builder, numpy.finfo(x.dtype), zero_and_lift(x)[0]
    x = (x < first_zero / twos).where(first_zero / twos, x)
    shifter = 1.5 * 2.0**info.nmant - first_zero  # the factor's exponent field is then in the low bits
    shifted = x.fma(twos, shifter)
    small = _small_exp(rest(x, shifted - shifter), 2.0 ** (first_zero + info.maxexp - 1))
    last = shifter + first_zero + 2 * (info.maxexp - 1)

    def scaled_by(factor: Vector, field: Vector) -> Vector:
        return factor * (field.bits() << info.nmant).as_float()

    result = builder.variable(scaled_by(small, shifted))
    with builder.when(_may_exceed(shifted, last), rarely=True):
        large = scaled_by(small * 2.0**SPARE_TWOS, shifted - SPARE_TWOS)
        result.set((shifted > last + SPARE_TWOS).where(INF, (shifted > last).where(large, result.get())))
    return result.get()


def exp(x: Vector) -> Vector:
    if x.builder.has_masks:
        return tables.exp((x < -750).where(-750, x))
    return _exponential(x, 1 / math.log(2), _less_logs_of_two)


def exp2(x: Vector) -> Vector:
    return _exponential(x, 1, lambda x, n: (x - n) * math.log(2))


def _moderate_expm1(k: Vector, r: Vector) -> Vector:
    """For a k whose power of two is a normal number."""
    power = power_of_two(r, k)
    return power.fma(_small_expm1(r), power - 1)


def expm1(x: Vector) -> Vector:
    k, r = _exp_reduce(exp_range(x, least=-40))
    return with_sign(_moderate_expm1(k, r).mended_where(x > 40, lambda: scaled(_small_expm1(r) + 1, k)), x)


def tanh(x: Vector) -> Vector:
    """By the formula for a sum, with `|x| = k log(2) / 2 + r` and `tanh(r) = r / (1 + w)`."""
    a = abs(x)
    a = (a > 20).where(20, a)
    n, k = nearest(a, 2 / math.log(2))
    r = n.fma(-math.log(2) / 2, a)  # its error grows with k, but matters ever less
    z = r * r
    w = z * polynomial(z, coefficients.COTH)
    power = power_of_two(x, k)
    below = power - 1
    top = below.fma(w, (power + 1).fma(r, below))
    return with_sign(top / (w - r + 1).fma(2, top), x)


def sinh(x: Vector) -> Vector:
    k, r = _exp_reduce(exp_range(abs(x)))
    grown = _moderate_expm1(k, r)
    small = (grown + grown / (grown + 1)) * 0.5
    return with_sign(small.mended_where(abs(x) > 20, lambda: scaled(_small_expm1(r) + 1, k - 1)), x)


def cosh(x: Vector) -> Vector:
    k, r = _exp_reduce(exp_range(abs(x)))
    half = scaled(_small_exp(r), k - 1)
    return half + 0.25 / half


# Logarithms


def split_normal(x: Vector) -> Pair:
    """A whole e and an f between -0.3 and 0.42, with `x = 2**e (1 + f)` for positive, normal x."""
    info, lowest = numpy.finfo(x.dtype), x.constant(math.sqrt(0.5)).bits()
    if x.dtype.itemsize == 4:
        e = ((moved := x.bits() - lowest) >> info.nmant).cast(x.dtype)
    else:  # only AVX-512 converts such integers, so the exponent goes into the mantissa of 2**52
        moved, whole = x.bits() + (x.constant(1).bits() - lowest), x.constant(2.0**52)
        field = (moved.cast(UINT64) >> info.nmant).cast(INT64)
        e = (field | whole.bits()).as_float() - (2.0**52 + info.maxexp - 1)
    return e, ((moved & (1 << info.nmant) - 1) + lowest).as_float() - 1


def _is_abnormal(x: Vector) -> Vector:
    """Not positive, normal and finite, by one comparison."""
    unsigned = numpy.dtype(f"u{x.dtype.itemsize}")
    least, infinity = (x.constant(each).bits() for each in (float(numpy.finfo(x.dtype).smallest_normal), INF))
    return (x.bits() - least).cast(unsigned) >= (infinity - least).cast(unsigned)


def log_reduce(x: Vector) -> Pair:
    """The same for any x. Where its logarithm is not finite, e is that logarithm."""
    builder, info = x.builder, numpy.finfo(x.dtype)
    e, f = map(builder.variable, split_normal(x))
    with builder.when(_is_abnormal(x).any(), rarely=True):
        is_small = x < float(info.smallest_normal)
        lifted, rest = split_normal(is_small.where(x * 2.0**info.nmant, x))
        e.set(log_limits(x, is_small.where(lifted - info.nmant, lifted)))
        f.set(rest)
    return e.get(), f.get()


def _small_log1p(f: Vector) -> Vector:
    s = f / (f + 2)
    z = s * s
    return (-s).fma((-z).fma(polynomial(z, coefficients.LOG), f), f)


def log_limits(x: Vector, result: Vector) -> Vector:
    """Correct a logarithm where x is not positive and finite."""
    other = (x == 0).where(-INF, (x < 0).where(NAN, x))
    return ((x > 0) & (x < INF)).where(result, other)


def _corrected_log(x: Vector, correction: Vector | None = None) -> Vector:
    e, f = log_reduce(x)
    high, low = coefficients.LN2[x.dtype.itemsize]
    small = e * low if correction is None else e.fma(low, correction)
    return e.fma(high, _small_log1p(f) + small)


def log(x: Vector) -> Vector:
    return tables.log(x) if x.builder.has_masks else _corrected_log(x)


def log1p(x: Vector) -> Vector:
    u = x + 1
    lost = (x - (u - 1)) / u  # tiny, or NaN where u is 0 or infinite
    return (u == 1).where(x, _corrected_log(u, (lost < 1).where(lost, 1)))


def log2(x: Vector) -> Vector:
    e, f = log_reduce(x)
    return _small_log1p(f).fma(1 / math.log(2), e)


def log10(x: Vector) -> Vector:
    """It is exact on powers of ten, which people floor to count digits."""
    e, f = log_reduce(x)
    high, low = coefficients.LOG10_2[x.dtype.itemsize]
    return e.fma(high, _small_log1p(f).fma(math.log10(math.e), e * low))


def _log_of_sum(x: Vector, excess: Vector) -> Vector:
    """`log1p(excess)`, where the excess tends to 2 x and would overflow for a large x."""
    large = x > 2.0**60
    return log1p(large.where(x, excess)) + large.where(x.constant(math.log(2)), 0)


def arcsinh(x: Vector) -> Vector:
    a = abs(x)
    return with_sign(_log_of_sum(a, a + a * a / (a.fma(a, 1).primitive("sqrt") + 1)), x)


def arccosh(x: Vector) -> Vector:
    t = x - 1
    return (x < 1).where(NAN, _log_of_sum(x, t + t.fma(t, t * 2).primitive("sqrt")))


def arctanh(x: Vector) -> Vector:
    a = abs(x)
    return with_sign(log1p(a * 2 / (1 - a)) * 0.5, x)
