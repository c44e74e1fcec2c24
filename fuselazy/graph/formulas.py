"""The elementwise operations whose NumPy meaning takes more than one primitive."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy

from .terms import BOOL, BYTE, FLOAT64, INT32, INT64, UINT64, Term

T = TypeVar("T", bound=Term)

# The exponent's bias, less the mean gap between `log2(1 + f)` and `f`, in the high word of a double.
_INVERSE_ROOT_BIAS = 4 / 3 * (1023 - 0.05) * 2**20


def add(a: Term, b: Term) -> Term:
    return a | b if a.dtype == BOOL else a + b


def multiply(a: Term, b: Term) -> Term:
    return a & b if a.dtype == BOOL else a * b


def absolute(a: Term) -> Term:
    if a.is_float:
        return abs(a)
    return (a < 0).where(-a, a) if a.dtype.kind == "i" else a


def sign(a: Term) -> Term:
    negative_or_zero = (a < 0).where(-a.constant(1), 0)
    return (a > 0).where(1, (a != a).where(a, negative_or_zero))


def minimum(a: T, b: T) -> T:
    """With the test for NaN this way round, AVX-512 makes both choices in one masked instruction."""
    return (a == a).where((a < b).where(a, b), a)


def maximum(a: T, b: T) -> T:
    return (a == a).where((a > b).where(a, b), a)


def fmin(a: Term, b: Term) -> Term:
    return (b == b).where((a < b).where(a, b), a)


def fmax(a: Term, b: Term) -> Term:
    return (b == b).where((a > b).where(a, b), a)


def clip(a: Term, low: Term, high: Term) -> Term:
    raised = (a < low).where(low, a)
    clipped = (raised > high).where(high, raised)
    return ((low != low) | (high != high)).where((high != high).where(high, low), clipped)


def comparison(compare: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    """Extend a comparison to int64 with uint64, which NumPy compares exactly."""

    def formula(a: Term, b: Term) -> Term:
        if a.dtype == b.dtype:
            return compare(a, b)
        a_is_signed = a.dtype.kind == "i"
        negative = (a if a_is_signed else b) < 0
        outcome = compare(a.constant(not a_is_signed), a.constant(a_is_signed))
        return negative.where(outcome, compare(a.cast(UINT64), b.cast(UINT64)))

    return formula


def rounding(name: str) -> Callable[[Term], Term]:
    return lambda a: a.primitive(name) if a.is_float else a


def _truncated_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    """C's quotient and remainder, but both are 0 for a zero divisor, and nothing traps."""
    zero = b == 0
    if a.dtype.kind == "u":
        divisor = zero.where(1, b)
        quotient = a / divisor
        return zero.where(0, quotient), a - quotient * divisor
    negate = b == -1
    divisor = (zero | negate).where(1, b)
    quotient = a / divisor
    return zero.where(0, negate.where(-a, quotient)), a - quotient * divisor


def fmod(a: Term, b: Term) -> Term:
    return a % b if a.is_float else _truncated_divmod(a, b)[1]


def _rounds_down(rest: Term, b: Term) -> Term:
    """Whether the truncated quotient, which left this rest, is one above the floor."""
    return (rest != 0) & ((rest < 0) != (b < 0))


def remainder(a: Term, b: Term) -> Term:
    rest = fmod(a, b)
    floored = _rounds_down(rest, b).where(rest + b, rest)
    return (rest == 0).where(a.constant(0).primitive("copysign", b), floored) if a.is_float else floored


def floor_divide(a: Term, b: Term) -> Term:
    if not a.is_float:
        quotient, rest = _truncated_divmod(a, b)
        return _rounds_down(rest, b).where(quotient - 1, quotient)
    rest = a % b
    quotient = (a - rest) / b
    quotient = _rounds_down(rest, b).where(quotient - 1, quotient)
    # The quotient is a whole number but for rounding, so go to the nearest one.
    below = quotient.primitive("floor")
    nearest = (quotient - below > 0.5).where(below + 1, below)
    plain = a / b
    return (b == 0).where(plain, (quotient == 0).where(a.constant(0).primitive("copysign", plain), nearest))


def _unsigned(a: Term) -> Term:
    return a.cast(numpy.dtype(f"u{a.dtype.itemsize}"))


def _fits_width(count: Term) -> Term:
    return _unsigned(count) < 8 * count.dtype.itemsize


def left_shift(a: Term, count: Term) -> Term:
    fits = _fits_width(count)
    return fits.where(a << fits.where(count, 0), 0)


def right_shift(a: Term, count: Term) -> Term:
    fits = _fits_width(count)
    shifted = a >> fits.where(count, 8 * a.dtype.itemsize - 1)
    return shifted if a.dtype.kind == "i" else fits.where(shifted, 0)


def isinf(a: Term) -> Term:
    return abs(a) == numpy.inf if a.is_float else a.constant(False, BOOL)


def isfinite(a: Term) -> Term:
    return abs(a) < numpy.inf if a.is_float else a.constant(True, BOOL)


def radians(a: Term) -> Term:
    real = a.dtype.type
    return a * float(real(numpy.pi) / real(180))


def degrees(a: Term) -> Term:
    real = a.dtype.type
    return a * float(real(180) / real(numpy.pi))


def heaviside(a: Term, at_zero: Term) -> Term:
    return (a != a).where(a, (a == 0).where(at_zero, (a > 0).cast(a.dtype)))


def reciprocal(a: Term) -> Term:
    if a.dtype.kind == "u":
        return (a == 1).cast(a.dtype)
    return 1 / a if a.is_float else (1 / a.cast(FLOAT64)).cast(a.dtype)


def fraction(a: Term) -> Term:
    return isinf(a).where(0, a - a.primitive("trunc")).primitive("copysign", a)


def two_sum(a: T, b: T) -> tuple[T, T]:
    """A rounded sum and its exact error."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def cbrt(a: Term) -> Term:
    """Newton's method for the inverse root needs no division. It starts from a third of the exponent."""
    size = abs(a).cast(FLOAT64)
    tiny = size < 2.0**-900
    size = tiny.where(size * 2.0**300, size)
    high_word = (size.bits() >> 32).cast(INT32).cast(FLOAT64)
    inverse = ((_INVERSE_ROOT_BIAS - high_word * (1 / 3)).cast(INT32).cast(INT64) << 32).as_float()
    for _ in range(3):
        inverse = inverse * (4 / 3 - (size * (1 / 3) * inverse) * (inverse * inverse))
    root = size * inverse * inverse
    if a.dtype == FLOAT64:  # a step of Halley's, from a guess so short that its square is exact
        spread = root * (2.0**27 + 1)
        guess = spread - (spread - root)
        other = size / (guess * guess)
        root = guess + guess * ((other - guess) / (guess * 2 + other))
    root = tiny.where(root * 2.0**-100, root).cast(a.dtype)
    return ((a != 0) & isfinite(a)).where(root.primitive("copysign", a), a)


def logaddexp(a: Term, b: Term) -> Term:
    rest = (-abs(a - b)).primitive("exp").primitive("log1p")
    return (a > b).where(a, b) + (a == b).where(math.log(2), rest)


def logaddexp2(a: Term, b: Term) -> Term:
    rest = (-abs(a - b)).primitive("exp2").primitive("log1p") * (1 / math.log(2))
    return (a > b).where(a, b) + (a == b).where(1, rest)


def gcd(a: Term, b: Term) -> Term:
    return _unsigned(absolute(a)).primitive("gcd", _unsigned(absolute(b))).cast(a.dtype)


def lcm(a: Term, b: Term) -> Term:
    x, y = _unsigned(absolute(a)), _unsigned(absolute(b))
    common = x.primitive("gcd", y)
    return (x / (common == 0).where(1, common) * y).cast(a.dtype)


def bitwise_count(a: Term) -> Term:
    return _unsigned(absolute(a)).primitive("count_ones").cast(BYTE)


def short_multiply(a: Term, b: Term) -> Term:
    """Of two int64 that fit in int32. That is one instruction, where a whole product may take seven."""
    return a.cast(INT32).cast(INT64) * b.cast(INT32).cast(INT64)


def fold(index: Term, start: Term, stop: Term, before: Term, after: Term, slope: Term) -> Term:
    """The shift that leads from a margin of a pad back into the array."""
    return ((index >= start) & (index < stop)).where(0, (index < start).where(before, after) - index * slope)
