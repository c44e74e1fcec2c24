"""The commonest functions for AVX-512, where a table in two registers stands in for half of a polynomial."""

import math
from collections.abc import Sequence

from .. import avx512
from ..vectors import Vector
from . import coefficients

MAX_EXPONENT = 128  # of `single_power`; the error of the logarithm grows with it


def exp(x: Vector) -> Vector:
    """For an x that is not hugely negative. For a huge positive one, an even degree keeps the sign right."""
    size = x.dtype.itemsize
    shifter = x.shifter(len(coefficients.ROOTS_OF_TWO[size]))
    shifted = x.fma(1 / math.log(2), shifter)
    n = shifted - shifter
    high, low = coefficients.POSITIVE_LN2[size]
    r = n.fma(-low, n.fma(-high, x))
    root = avx512.look_up(coefficients.ROOTS_OF_TWO[size], shifted)
    return avx512.scale((root * r).fma(r.polynomial(coefficients.SHORT_EXP[size]), root), n)


def _corrected_power(r: Vector, series: Sequence[float], shifted: Vector, n: Vector) -> Vector:
    """`2**n * (1 + r * series(r))`, with the table's rounding made up for. `shifted` is n plus a shifter."""
    size = r.dtype.itemsize
    root = avx512.look_up(coefficients.ROOTS_OF_TWO[size], shifted)
    excess = r.fma(r.polynomial(series), avx512.look_up(coefficients.ROOT_ERRORS[size], shifted))
    return avx512.scale(root.fma(excess, root), n)


def precise_exp(x: Vector, x_low: Vector) -> Vector:
    """The same for a sum of two doubles. Only the last step rounds by much."""
    shifter = x.shifter(len(coefficients.ROOTS_OF_TWO[8]))
    shifted = x.fma(1 / math.log(2), shifter)
    n = shifted - shifter
    high, low = coefficients.POSITIVE_LN2[8]
    r = n.fma(-high, x) + n.fma(-low, x_low)
    return _corrected_power(r, coefficients.SHORT_EXP[8], shifted, n)


def _log_reduce(x: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """A whole e, an index, a mantissa and `INVERSES[index]`, whose product with the mantissa is near 1."""
    inverses, mantissa = coefficients.INVERSES[x.dtype.itemsize], avx512.mantissa(x)
    index = mantissa.fma(len(inverses) * 1.25, x.shifter())
    e = avx512.exponent(x) - avx512.exponent(mantissa)
    return e, index, mantissa, avx512.look_up(inverses, index)


def log(x: Vector) -> Vector:
    size = x.dtype.itemsize
    e, index, mantissa, inverse = _log_reduce(x)
    r = mantissa.fma(inverse, -1)
    small = (r * r).fma(r.polynomial(coefficients.SHORT_LOG[size]), r)
    high, low = coefficients.POSITIVE_LN2[size]
    return e.fma(high, avx512.look_up(coefficients.LOGS[size], index) + e.fma(low, small))


def precise_log(x: Vector) -> tuple[Vector, Vector]:
    """Of a positive, finite double, as a sum of two that is good to about 62 bits."""
    e, index, mantissa, inverse = _log_reduce(x)
    product = mantissa * inverse
    r, r_low = product - 1, mantissa.fma(inverse, -product)
    half, square = r * -0.5, r * r
    head = half.fma(r, r)
    rest = (square * r).fma(
        r.polynomial(coefficients.PRECISE_LOG), r_low.fma(1 - r + square, half.fma(r, r - head))
    )
    high, low = coefficients.LN2[8]
    # This is exact, and is 0 or larger than the head.
    coarse = e.fma(high, avx512.look_up(coefficients.LOGS_HIGH, index))
    total = coarse + head
    rest += e.fma(low, avx512.look_up(coefficients.LOGS_LOW, index)) + ((coarse - total) + head)
    rounded = total + rest
    return rounded, rest - (rounded - total)


def single_power(x: Vector, y: Vector) -> Vector:
    """Of float32, for a y that is moderate and not zero. Sums of two floats keep whole powers exact."""
    e, index, mantissa, inverse = _log_reduce(x)
    r = mantissa.fma(inverse, -1)
    coarse = e + avx512.look_up(coefficients.LOG2S_HIGH, index)  # exact
    slope, slope_low = coefficients.LOG2_E
    high = r.fma(slope, coarse)
    low = r.fma(
        r.polynomial([slope_low, *coefficients.POWER_LOG]), avx512.look_up(coefficients.LOG2S_LOW, index)
    )
    shifter = x.shifter(len(coefficients.ROOTS_OF_TWO[4]))
    shifted = y.fma(high + low, shifter)
    n = shifted - shifter
    rest = y.fma(low + r.fma(slope, coarse - high), y.fma(high, -n))
    return _corrected_power(rest, coefficients.POWER_EXP, shifted, n)
