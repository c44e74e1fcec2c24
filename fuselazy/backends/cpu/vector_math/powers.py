"""Powers. Whole ones that fit the dtype come out exact."""

import math

import numpy

from ....graph.formulas import two_sum
from ....graph.terms import BOOL, FLOAT64, INT64
from ...printing import set_state
from ..builder import Flags
from ..vectors import Vector
from . import coefficients, tables
from .exponentials import exp_range, log_limits, log_reduce, power_of_two, scaled, split_normal, zero_and_lift
from .steps import INF, NAN, Pair, clamp, nearest, polynomial, two_product

MAX_SHORT_EXPONENT = 64
MAX_FRACTIONAL_EXPONENT = 6  # beyond it, too many lanes would underflow and be done twice


def _integer_power(x: Vector, y: Vector) -> Vector:
    """By squaring. A negative exponent has raised before any kernel is made."""
    builder, lanes = x.builder, max(x.lanes, y.lanes)
    result, square = builder.variable(x.constant(1), lanes), builder.variable(x, lanes)
    left = builder.variable(y.cast(numpy.dtype(f"u{y.dtype.itemsize}")))
    with builder.repeat() as go_on_if:
        go_on_if((left.get() != 0).any())
        result.set((left.get() & 1 != 0).where(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        left.set(left.get() >> 1)
    return result.get()


# The careful ways, for any exponent and any machine


def _precise_log(x: Vector) -> Pair:
    """The logarithm of a double as a sum of two, good to about 63 bits."""
    if x.builder.has_masks:
        return tables.precise_log(x)
    e, f = log_reduce(x)
    # log(1 + f) = 2 s + 2/3 s**3 + ..., with s = f / (2 + f). The first two terms are kept in pairs.
    d = f + 2
    inverse = 1 / d
    s = f * inverse
    back, back_error = two_product(s, d)
    s_low = (((f - back) - back_error) - s * (f - (d - 2))) * inverse
    z, z_low = two_product(s, s)
    cube, cube_low = two_product(z, s)
    factor, factor_low = coefficients.TWO_THIRDS
    third, third_low = two_product(cube, x.constant(factor))
    third_low = z_low.fma(s, cube_low).fma(factor, cube.fma(factor_low, third_low))
    rest = (cube * z).fma(polynomial(z, coefficients.LOG_TAIL), (s_low * 2).fma(z.fma(z + 1, 1), third_low))
    high, low = coefficients.LN2[8]
    series, series_low = two_sum(s * 2, third)
    total, total_low = two_sum(e * high, series)
    rest = e.fma(low, rest + series_low + total_low)
    rounded = total + rest
    return rounded, rest - (rounded - total)


def _precise_power(x: Vector, y: Vector) -> Vector:
    """For doubles, with x not negative. It rounds just once, so whole powers come out exact."""
    log_high, log_low = _precise_log(x)
    high, low = two_product(y, log_limits(x, log_high))
    low = (abs(high) < 750).where(y.fma(log_low, low), 0)
    if x.builder.has_masks:
        return tables.precise_exp((high < -750).where(-750, high), low)
    high = exp_range(high)
    n, k = nearest(high, 1 / math.log(2))
    ln2_high, ln2_low = coefficients.LN2[8]
    r, r_low = two_sum(n.fma(-ln2_high, high), n.fma(-ln2_low, low))
    head = r + 1
    tail = (r * r).fma(polynomial(r, coefficients.EXP), r_low.fma(head, (1 - head) + r))
    return scaled(head + tail, k)


def _power_in_doubles(a: Vector, y: Vector) -> Vector:
    """Of float32. About 28 bits are right before the last rounding, so whole powers come out exact."""
    e, f = (each.cast(FLOAT64) for each in log_reduce(a))
    s = f / (f + 2)
    t = clamp(y.cast(FLOAT64) * s.fma((s * s).polynomial(coefficients.ROUGH_LOG2), e), -160, 160)
    n, k = nearest(t, 1)
    return ((t - n).polynomial(coefficients.ROUGH_EXP2) * power_of_two(t, k)).cast(a.dtype)


# The usual ways


def _split_log2(e: Vector, f: Vector) -> Pair:
    """Of `2**e (1 + f)`, as a sum of two, with FMA. All but the second's own rounding is made up for."""
    s = f / (f + 2)
    slope, *series = coefficients.SPLIT_LOG2[f.dtype.itemsize]
    high = s.fma(slope, e)
    remainder = (-s).fma(f, s.fma(-2, f))  # of the division
    errors = remainder.fma(s.fma(-slope / 2, slope / 2), s.fma(slope, e - high))
    return high, s.fma((s * s).polynomial(series), errors)


def _split_exp2(r: Vector, r_low: Vector, factor: float = 1.0) -> Vector:
    """Of a small sum of two, times a power of two."""
    slope, *series = [factor * each for each in coefficients.SPLIT_EXP2[r.dtype.itemsize]]
    head = r.fma(slope, factor)
    return head + r.fma(r.polynomial(series), (r_low * math.log(2)).fma(head, r.fma(slope, factor - head)))


def _compensated_power(a: Vector, y: Vector) -> Pair:
    """With FMA. Also the lanes in which it may be over 2 ULP off.

    But for the last rounding, the error is about `3 y low` ULP. For a whole power that fits, that is so
    little that it comes out exact.
    """
    high, low = _split_log2(*log_reduce(a))
    first_zero, lift = zero_and_lift(a)
    limit = -first_zero  # from there on, every power of two is 0 or infinite
    t = y * (a == 0).where(-INF, (a < INF).where(high + low, a))
    n, k = nearest(clamp(t, -limit, limit), 1)
    is_outside = abs(t) >= limit
    rough = y.fma(high, -n)
    r = y.fma(low, rough)
    r, r_low = is_outside.where(0, r), is_outside.where(0, y.fma(low, rough - r))
    return scaled(_split_exp2(r, r_low, 2.0**lift), k - lift), (abs(y * low) > 0.25) & ~is_outside


def _power_of_magnitude(a: Vector, y: Vector) -> Vector:
    builder, precise = a.builder, _precise_power if a.dtype == FLOAT64 else _power_in_doubles
    if not builder.has_fma or (builder.has_masks and a.dtype == FLOAT64):
        return precise(a, y)
    if builder.has_masks:
        quick, is_rough = tables.single_power(a, y), abs(y) > tables.MAX_EXPONENT
    else:
        quick, is_rough = _compensated_power(a, y)
    return quick.except_where(is_rough, lambda: builder.rare_call(precise, a, y))


def power(x: Vector, y: Vector) -> Vector:
    if not x.is_float:
        return _integer_power(x, y)
    magnitude = _power_of_magnitude(abs(x), y)
    is_plain = (y != 0) & (abs(y) < 2.0**60) & ~x.primitive("signbit")
    return magnitude.except_where(~is_plain, lambda: x.builder.rare_call(_special_power, x, y, magnitude))


def _special_power(x: Vector, y: Vector, magnitude: Vector) -> Vector:
    a = abs(x)
    magnitude = ((y == 0) | (x == 1) | ((a == 1) & (y == y))).where(1, magnitude)
    whole = y.primitive("rint") == y
    odd = whole & ((y * 0.5).primitive("rint") != y * 0.5)
    signed = (x.primitive("signbit") & odd).where(-magnitude, magnitude)
    return ((x < 0) & (x > -INF) & ~whole).where(NAN, signed)


# One exponent for all lanes


def _by_squaring(x: Vector, n: Vector) -> Vector:
    """For one n of 2 or more, with FMA. Each product's error is carried along, so it rounds only once."""
    builder = x.builder
    high, low = builder.variable(x), builder.variable(x.constant(0), x.lanes)
    bit = builder.variable(n.constant(1 << 62) >> builder.call("llvm.ctlz.i64", INT64, 1, n, "i1 true"))
    with builder.repeat() as go_on_if:
        go_on_if(bit.get() != 0)
        square, error = two_product(high.get(), high.get())
        set_state([high, low], (square, (high.get() * 2).fma(low.get(), error)))
        with builder.when(n & bit.get() != 0):
            product, error = two_product(square, x)
            set_state([high, low], (product, low.get().fma(x, error)))
        bit.set(bit.get() >> 1)
    return high.get() + low.get()


def _short_power(x: Vector, y: Vector) -> Pair:
    """For a small multiple of 1/2, by four roundings at most. Also the lanes in which that is right."""
    builder, size, tiny = x.builder, abs(y), float(numpy.finfo(x.dtype).smallest_normal)
    power = builder.variable(x)
    with builder.when(size != size.primitive("rint")):
        power.set(x.primitive("sqrt"))
    factor = builder.variable((size > 2).where(x * x, (size > 1).where(x, 1)))
    if builder.has_fma:
        with builder.when(size > 3):
            factor.set(_by_squaring(x, (size - 0.5).convert("fptosi", INT64)))
    power.set(power.get() * factor.get())
    is_right = ((abs(power.get()) > tiny) & (abs(power.get()) < 1 / tiny)) | (x.bits() == 0)
    with builder.when(y < 0):
        power.set(1 / power.get())
    return power.get(), is_right


def _fractional_power(x: Vector, y: Vector) -> Pair:
    """As `_compensated_power`, with no care for the ends of the range. Also the lanes that need none."""
    info, size = numpy.finfo(x.dtype), abs(y)
    high, low = _split_log2(*split_normal(x))
    n, k = nearest(y * (high + low), 1)
    rough = y.fma(high, -n)
    r = y.fma(low, rough)
    power = (_split_exp2(r, y.fma(low, rough - r)).bits() + (k << info.nmant)).as_float()
    is_zero, limit = x == 0, (info.maxexp - 4) / (size > 1).where(size, 1)
    return is_zero.where((y < 0).where(INF, y.constant(0)), power), is_zero | (abs(high) < limit)


def _higher_power(x: Vector, y: Vector) -> Vector:
    builder = x.builder
    result, is_done = builder.variable(x), Flags(x.constant(False, BOOL), x.lanes, x.dtype)
    is_small = (y != 0) & (abs(y) <= (MAX_SHORT_EXPONENT if builder.has_fma else 3))
    with builder.when(is_short := is_small & ((y * 2).primitive("rint") == y * 2)):
        set_state([result, is_done], _short_power(x, y))
    is_quick = is_short
    if builder.has_fma and not builder.has_masks:
        with builder.when(is_fraction := ~is_short & (y != 0) & (abs(y) <= MAX_FRACTIONAL_EXPONENT)):
            set_state([result, is_done], _fractional_power(x, y))
        is_quick |= is_fraction
    with builder.when(is_quick & (~is_done.get()).any()):  # missing data, or what a `where` will drop
        is_nan = (x != x) | ((x < 0) & (x > -INF) & (y != y.primitive("rint")))
        set_state([result, is_done], (is_nan.where(NAN, result.get()), is_done.get() | is_nan))
    with builder.when((~is_done.get()).any()):
        result.set(is_done.get().where(result.get(), power(x, y)))
    return result.get()


def scalar_power(x: Vector, y: Vector, is_inline: bool = False) -> Vector:
    """For an exponent that is the same everywhere. A formula may have many, which share a subroutine."""
    builder, is_low = x.builder, (y == 3) | (y == 4)
    result = builder.variable(x)
    with builder.when(is_low):
        square = x * x
        result.set(square * (y == 3).where(x, square))
    with builder.when(~is_low):
        result.set(_higher_power(x, y) if is_inline else builder.subroutine(_higher_power, x, y))
    return result.get()
