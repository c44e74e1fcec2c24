"""The operations that work on how a float is encoded, and the conversions of float16."""

import numpy

from .terms import FLOAT32, HALF_BITS, INT32, Term

_HALF_INFINITY = 0x7C00
_HALF_NAN = 0x7E00
_HALF_SIGN = 0x8000


def _power_of_two(like: Term, exponent: Term) -> Term:
    """For the exponent of a normal number."""
    info = numpy.finfo(like.dtype)
    return (
        (exponent.cast(numpy.dtype(f"i{like.dtype.itemsize}")) + (info.maxexp - 1)) << info.nmant
    ).as_float()


def ldexp(a: Term, exponent: Term) -> Term:
    """In up to three steps. One that goes down stops short of the subnormals, so only the last rounds."""
    info = numpy.finfo(a.dtype)
    most, least = info.maxexp - 1, info.minexp
    for _ in range(2):
        step = (exponent > most).where(most, (exponent < least).where(least + info.nmant + 1, exponent & 0))
        a, exponent = a * _power_of_two(a, step), exponent - step
    return a * _power_of_two(a, (exponent > most).where(most, (exponent < least).where(least, exponent)))


def frexp(a: Term) -> tuple[Term, Term]:
    info = numpy.finfo(a.dtype)
    subnormal = abs(a) < float(info.smallest_normal)
    bits = subnormal.where(a * 2.0**info.nmant, a).bits()
    exponent = ((bits >> info.nmant) & (2 * info.maxexp - 1)) - (info.maxexp - 2)
    mantissa = (bits - (exponent << info.nmant)).as_float()
    exponent = subnormal.where(exponent - info.nmant, exponent).cast(INT32)
    ordinary = (a != 0) & (abs(a) < numpy.inf)
    return ordinary.where(mantissa, a), ordinary.where(exponent, 0)


def _stepped(bits: Term, a: Term, towards: Term) -> Term:
    """The encoding next to that of a number which is not zero."""
    return ((a < towards) == (a > 0)).where(bits + 1, bits - 1)


def nextafter(a: Term, towards: Term) -> Term:
    least = a.constant(float(numpy.finfo(a.dtype).smallest_subnormal))
    moved = (a == 0).where(least.primitive("copysign", towards), _stepped(a.bits(), a, towards).as_float())
    return ((a != a) | (towards != towards)).where(numpy.nan, (a == towards).where(towards, moved))


def spacing(a: Term) -> Term:
    """To the next number away from zero. Both zeros count as positive."""
    a = (a == 0).where(0, a)
    return (abs(a) < numpy.inf).where((a.bits() + 1).as_float() - a, numpy.nan)


def from_half(bits: Term) -> Term:
    """The float32 that these 16 bits stand for."""
    if bits.converts_halves:
        return bits.primitive("from_half")
    wide = bits.cast(INT32)
    size = wide & (_HALF_SIGN - 1)
    normal = (size << 13) + (size >= _HALF_INFINITY).where(wide.constant(224 << 23), 112 << 23)
    magnitude = (size < 1 << 10).where((size.cast(FLOAT32) * 2.0**-24).bits(), normal)
    return (magnitude | ((wide ^ size) << 16)).as_float()


def to_half(a: Term) -> Term:
    """The 16 bits nearest to a float32 or a float64, with ties to even."""
    if a.converts_halves and a.dtype == FLOAT32:
        return a.primitive("to_half")
    info = numpy.finfo(a.dtype)
    size, dropped = abs(a), info.nmant - 10
    bits = size.bits()
    rebased = bits - ((info.maxexp - 16) << info.nmant)
    normal = (rebased + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
    shifter = a.constant(2.0 ** (info.nmant - 24))  # its last place is the smallest subnormal
    finite = (size < 2.0**-14).where((size + shifter).bits() - shifter.bits(), normal)
    magnitude = (size < 2.0**16).where(finite, (a != a).where(bits.constant(_HALF_NAN), _HALF_INFINITY))
    return a.primitive("signbit").where(magnitude | _HALF_SIGN, magnitude).cast(HALF_BITS)


# These two take and give float32 values that a float16 can hold.


def half_nextafter(a: Term, towards: Term) -> Term:
    least = a.constant(2.0**-24).primitive("copysign", towards)
    moved = (a == 0).where(least, from_half(_stepped(to_half(a), a, towards)))
    return ((a != a) | (towards != towards)).where(numpy.nan, (a == towards).where(a, moved))


def half_nextafter_to_zero(a: Term, towards: Term) -> Term:
    """From one zero it goes to the other, as the wider dtypes' does."""
    return (a == towards).where(towards, half_nextafter(a, towards))


def half_spacing(a: Term) -> Term:
    """Unlike the wider dtypes', NumPy measures it upwards."""
    return (abs(a) < numpy.inf).where(half_nextafter(a, a.constant(numpy.inf)) - a, numpy.nan)
