"""Exponentials, logarithms and the hyperbolic functions."""

import math

import numpy

from ....graph.terms import INT32
from .. import avx512
from ..vectors import Vector
from . import coefficients, tables
from .steps import INF, NAN, Pair, by_width, clamp, nearest, polynomial, with_sign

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


def _exp_reduce(x: Vector) -> Pair:
    """k and a small r, with `x = k log(2) + r`."""
    n, k = nearest(x, 1 / math.log(2))
    high, low = coefficients.LN2[x.dtype.itemsize]
    return k, n.fma(-low, n.fma(-high, x))


def _small_exp(r: Vector, factor: float = 1.0) -> Vector:
    """Times a power of two."""
    terms = [factor * each for each in coefficients.EXP[r.dtype.itemsize]]
    return r.polynomial(terms).fma(r, factor).fma(r, factor)


def _small_expm1(r: Vector) -> Vector:
    return polynomial(r, coefficients.EXP).fma(r * r, r)


def exp(x: Vector) -> Vector:
    if x.builder.has_masks:
        return tables.exp((x < -750).where(-750, x))
    k, r = _exp_reduce(exp_range(x))
    _, lift = zero_and_lift(x)  # the clamp stops at that k
    return scaled(_small_exp(r, 2.0**lift), k - lift)


def exp2(x: Vector) -> Vector:
    limit = by_width(x, 152.0, 1080.0)
    x = clamp(x, -limit, limit)
    n, k = nearest(x, 1)
    return scaled(_small_exp((x - n) * math.log(2)), k)


def _moderate_expm1(k: Vector, r: Vector) -> Vector:
    """For a k whose power of two is a normal number."""
    power = power_of_two(r, k)
    return power.fma(_small_expm1(r), power - 1)


def expm1(x: Vector) -> Vector:
    k, r = _exp_reduce(exp_range(x, least=-40))
    return with_sign((x > 40).where(scaled(_small_expm1(r) + 1, k), _moderate_expm1(k, r)), x)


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
    return with_sign((abs(x) > 20).where(scaled(_small_expm1(r) + 1, k - 1), small), x)


def cosh(x: Vector) -> Vector:
    k, r = _exp_reduce(exp_range(abs(x)))
    half = scaled(_small_exp(r), k - 1)
    return half + 0.25 / half


# Logarithms


def split_normal(x: Vector) -> Pair:
    """A whole e and an f between -0.3 and 0.42, with `x = 2**e (1 + f)` for positive, normal x."""
    bits, places = x.bits(), numpy.finfo(x.dtype).nmant
    k = (bits - x.constant(math.sqrt(0.5)).bits()) >> places
    mantissa = (bits - (k << places)).as_float()
    return k.cast(INT32).cast(x.dtype), mantissa - 1


def log_reduce(x: Vector) -> Pair:
    """The same for subnormal x too."""
    info = numpy.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    e, f = split_normal(subnormal.where(x * 2.0**info.nmant, x))
    return subnormal.where(e - info.nmant, e), f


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
    return log_limits(x, e.fma(high, _small_log1p(f) + small))


def log(x: Vector) -> Vector:
    return tables.log(x) if x.builder.has_masks else _corrected_log(x)


def log1p(x: Vector) -> Vector:
    u = x + 1
    return (u == 1).where(x, _corrected_log(u, (x - (u - 1)) / u))


def log2(x: Vector) -> Vector:
    e, f = log_reduce(x)
    return log_limits(x, _small_log1p(f).fma(1 / math.log(2), e))


def log10(x: Vector) -> Vector:
    """It is exact on powers of ten, which people floor to count digits."""
    e, f = log_reduce(x)
    high, low = coefficients.LOG10_2[x.dtype.itemsize]
    return log_limits(x, e.fma(high, _small_log1p(f).fma(math.log10(math.e), e * low)))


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
