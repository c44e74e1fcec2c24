"""Math functions in plain vector arithmetic, within 4 ULP everywhere.

Each lane's result depends on that lane alone, so a value has the same bits at any width and in any tail.
Nothing here needs FMA to be accurate; machines that have it use it.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy

from ...graph.formulas import two_sum
from ...graph.operations import ORDERINGS
from ...graph.terms import FLOAT64, INT32
from ..printing import set_state
from . import avx512, coefficients, table_math
from .builder import Flags
from .memory import Lanes, lane_by_lane
from .vectors import Vector, type_suffix

# The C library's functions that a kernel may call: here, or where the machine has no rounding instruction.
LIBRARY_CALLS = ("sin", "cos", "tan", "fmod", "floor", "ceil", "trunc", "rint")

SHORT_EXPONENTS = (-3, -2, -1.5, -0.5, 1.5, 2.5)

INF, NAN = math.inf, math.nan
Pair = tuple[Vector, Vector]


def _by_width(x: Vector, single: float, double: float) -> float:
    return single if x.dtype.itemsize == 4 else double


def _polynomial(x: Vector, table: Mapping[int, Sequence[float]]) -> Vector:
    return x.polynomial(table[x.dtype.itemsize])


def _clamp(x: Vector, low: float, high: float) -> Vector:
    """NaN passes through."""
    x = (x < low).where(low, x)
    return (x > high).where(high, x)


def _with_sign(magnitude: Vector, x: Vector) -> Vector:
    return magnitude.primitive("copysign", x)


def _nearest(x: Vector, factor: float) -> Pair:
    """The whole number nearest to a smallish product, as a float and as an integer."""
    shifter = x.shifter()
    shifted = x.fma(factor, shifter)
    return shifted - shifter, shifted.bits() - shifter.bits()


def _two_product(a: Vector, b: Vector) -> Pair:
    """A rounded product of doubles and its exact error."""
    product = a * b
    if a.builder.has_fma:
        return product, a.fma(b, -product)
    a_high, b_high = (big - (big - x) for x in (a, b) for big in [x * (2.0**27 + 1)])
    a_low, b_low = a - a_high, b - b_high
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


def _library_call(name: str, *arguments: Vector) -> Vector:
    builder, dtype = arguments[0].builder, arguments[0].dtype
    name += "f" if dtype.itemsize == 4 else ""
    lanes = Lanes(max(argument.lanes for argument in arguments))
    return lane_by_lane(
        builder,
        lanes,
        [dtype],
        lambda lane: [builder.call(name, dtype, 1, *[a.lane(lane) for a in arguments])],
    )[0]


# Exponentials


def _power_of_two(like: Vector, k: Vector) -> Vector:
    info = numpy.finfo(like.dtype)
    return ((k + (info.maxexp - 1)) << info.nmant).convert("bitcast", like.dtype)


def _scale(x: Vector, k: Vector) -> Vector:
    """`x * 2**k`, in two steps so that it can overflow, and rounds once if it is subnormal."""
    if x.builder.has_masks:
        return avx512.scale(x, k.cast(x.dtype))
    info = numpy.finfo(x.dtype)
    both = k + 2 * (info.maxexp - 1)  # the sum of the two factors' exponent fields
    first = (both << info.nmant - 1) & x.constant(INF).bits()
    return x * first.as_float() * ((both << info.nmant) - first).as_float()


def _exp_range(x: Vector, least: float | None = None) -> Vector:
    """Beyond these limits every exponential here is 0 or infinite."""
    limit = _by_width(x, 105.0, 746.0)
    return _clamp(x, -limit if least is None else least, limit)


def _exp_reduce(x: Vector) -> Pair:
    """k and a small r, with `x = k log(2) + r`."""
    n, k = _nearest(x, 1 / math.log(2))
    high, low = coefficients.LN2[x.dtype.itemsize]
    return k, n.fma(-low, n.fma(-high, x))


def _small_exp(r: Vector, factor: float = 1.0) -> Vector:
    """Times a power of two."""
    terms = [factor * each for each in coefficients.EXP[r.dtype.itemsize]]
    return r.polynomial(terms).fma(r, factor).fma(r, factor)


def _small_expm1(r: Vector) -> Vector:
    return _polynomial(r, coefficients.EXP).fma(r * r, r)


def exp(x: Vector) -> Vector:
    if x.builder.has_masks:
        return table_math.exp((x < -750).where(-750, x))
    k, r = _exp_reduce(_exp_range(x))
    # An underflow takes as long as all the rest. So from the first k whose result rounds to 0, a factor is 0.
    info = numpy.finfo(x.dtype)
    first_zero = info.minexp - info.nmant - 2  # the clamp stops at this k
    lift = first_zero - 1 + 2 * (info.maxexp - 1)
    return _scale(_small_exp(r, 2.0**lift), k - lift)


def exp2(x: Vector) -> Vector:
    limit = _by_width(x, 152.0, 1080.0)
    x = _clamp(x, -limit, limit)
    n, k = _nearest(x, 1)
    return _scale(_small_exp((x - n) * math.log(2)), k)


def _moderate_expm1(k: Vector, r: Vector) -> Vector:
    """For a k whose power of two is a normal number."""
    power = _power_of_two(r, k)
    return power.fma(_small_expm1(r), power - 1)


def expm1(x: Vector) -> Vector:
    k, r = _exp_reduce(_exp_range(x, least=-40))
    return _with_sign((x > 40).where(_scale(_small_expm1(r) + 1, k), _moderate_expm1(k, r)), x)


def tanh(x: Vector) -> Vector:
    """By the formula for a sum, with `|x| = k log(2) / 2 + r` and `tanh(r) = r / (1 + w)`."""
    a = abs(x)
    a = (a > 20).where(20, a)
    n, k = _nearest(a, 2 / math.log(2))
    r = n.fma(-math.log(2) / 2, a)  # its error grows with k, but matters ever less
    z = r * r
    w = z * _polynomial(z, coefficients.COTH)
    power = _power_of_two(x, k)
    below = power - 1
    top = below.fma(w, (power + 1).fma(r, below))
    return _with_sign(top / (w - r + 1).fma(2, top), x)


def sinh(x: Vector) -> Vector:
    k, r = _exp_reduce(_exp_range(abs(x)))
    grown = _moderate_expm1(k, r)
    small = (grown + grown / (grown + 1)) * 0.5
    return _with_sign((abs(x) > 20).where(_scale(_small_expm1(r) + 1, k - 1), small), x)


def cosh(x: Vector) -> Vector:
    k, r = _exp_reduce(_exp_range(abs(x)))
    half = _scale(_small_exp(r), k - 1)
    return half + 0.25 / half


# Logarithms


def _log_reduce(x: Vector) -> Pair:
    """A whole e and an f between -0.3 and 0.42, with `x = 2**e (1 + f)` for positive, finite x."""
    info = numpy.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    bits = subnormal.where(x * 2.0**info.nmant, x).bits()
    k = (bits - x.constant(math.sqrt(0.5)).bits()) >> info.nmant
    mantissa = (bits - (k << info.nmant)).convert("bitcast", x.dtype)
    e = k.cast(INT32).cast(x.dtype)
    return subnormal.where(e - info.nmant, e), mantissa - 1


def _small_log1p(f: Vector) -> Vector:
    s = f / (f + 2)
    z = s * s
    return (-s).fma((-z).fma(_polynomial(z, coefficients.LOG), f), f)


def _log_limits(x: Vector, result: Vector) -> Vector:
    """Correct a logarithm where x is not positive and finite."""
    other = (x == 0).where(-INF, (x < 0).where(NAN, x))
    return ((x > 0) & (x < INF)).where(result, other)


def _corrected_log(x: Vector, correction: Vector | None = None) -> Vector:
    e, f = _log_reduce(x)
    high, low = coefficients.LN2[x.dtype.itemsize]
    small = e * low if correction is None else e.fma(low, correction)
    return _log_limits(x, e.fma(high, _small_log1p(f) + small))


def log(x: Vector) -> Vector:
    return table_math.log(x) if x.builder.has_masks else _corrected_log(x)


def log1p(x: Vector) -> Vector:
    u = x + 1
    return (u == 1).where(x, _corrected_log(u, (x - (u - 1)) / u))


def log2(x: Vector) -> Vector:
    e, f = _log_reduce(x)
    return _log_limits(x, _small_log1p(f).fma(1 / math.log(2), e))


def _precise_log(x: Vector) -> Pair:
    """The logarithm of a double as a sum of two, good to about 63 bits."""
    if x.builder.has_masks:
        return table_math.precise_log(x)
    e, f = _log_reduce(x)
    # log(1 + f) = 2 s + 2/3 s**3 + ..., with s = f / (2 + f). The first two terms are kept in pairs.
    d = f + 2
    inverse = 1 / d
    s = f * inverse
    back, back_error = _two_product(s, d)
    s_low = (((f - back) - back_error) - s * (f - (d - 2))) * inverse
    z, z_low = _two_product(s, s)
    cube, cube_low = _two_product(z, s)
    factor, factor_low = coefficients.TWO_THIRDS
    third, third_low = _two_product(cube, x.constant(factor))
    third_low = z_low.fma(s, cube_low).fma(factor, cube.fma(factor_low, third_low))
    rest = (cube * z).fma(_polynomial(z, coefficients.LOG_TAIL), (s_low * 2).fma(z.fma(z + 1, 1), third_low))
    high, low = coefficients.LN2[8]
    series, series_low = two_sum(s * 2, third)
    total, total_low = two_sum(e * high, series)
    rest = e.fma(low, rest + series_low + total_low)
    rounded = total + rest
    return rounded, rest - (rounded - total)


def log10(x: Vector) -> Vector:
    """Extra precision makes it exact on powers of ten, which people floor to count digits."""
    factor, factor_low = coefficients.LOG10_E
    if x.dtype != FLOAT64:
        return (log(x.cast(FLOAT64)) * factor).cast(x.dtype)
    high, low = _precise_log(x)
    product, error = _two_product(high, x.constant(factor))
    return _log_limits(x, product + high.fma(factor_low, low.fma(factor, error)))


def _log_of_sum(x: Vector, excess: Vector) -> Vector:
    """`log1p(excess)`, where the excess tends to 2 x and would overflow for a large x."""
    large = x > 2.0**60
    return log1p(large.where(x, excess)) + large.where(x.constant(math.log(2)), 0)


def arcsinh(x: Vector) -> Vector:
    a = abs(x)
    return _with_sign(_log_of_sum(a, a + a * a / (a.fma(a, 1).primitive("sqrt") + 1)), x)


def arccosh(x: Vector) -> Vector:
    t = x - 1
    return (x < 1).where(NAN, _log_of_sum(x, t + t.fma(t, t * 2).primitive("sqrt")))


def arctanh(x: Vector) -> Vector:
    a = abs(x)
    return _with_sign(log1p(a * 2 / (1 - a)) * 0.5, x)


# Powers


def _precise_power(x: Vector, y: Vector) -> Vector:
    """For doubles, with x not negative. It rounds just once, so whole powers come out exact."""
    log_high, log_low = _precise_log(x)
    high, low = _two_product(y, _log_limits(x, log_high))
    low = (abs(high) < 750).where(y.fma(log_low, low), 0)
    if x.builder.has_masks:
        return table_math.precise_exp((high < -750).where(-750, high), low)
    high = _exp_range(high)
    n, k = _nearest(high, 1 / math.log(2))
    ln2_high, ln2_low = coefficients.LN2[8]
    r, r_low = two_sum(n.fma(-ln2_high, high), n.fma(-ln2_low, low))
    head = r + 1
    tail = (r * r).fma(_polynomial(r, coefficients.EXP), r_low.fma(head, (1 - head) + r))
    return _scale(head + tail, k)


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


def _power_in_doubles(a: Vector, y: Vector) -> Vector:
    """Of float32. About 28 bits are right before the last rounding, so whole powers come out exact."""
    e, f = _log_reduce(a)
    e, f = _log_limits(a, e).cast(FLOAT64), f.cast(FLOAT64)
    s = f / (f + 2)
    t = _clamp(y.cast(FLOAT64) * s.fma((s * s).polynomial(coefficients.ROUGH_LOG2), e), -160, 160)
    n, k = _nearest(t, 1)
    return ((t - n).polynomial(coefficients.ROUGH_EXP2) * _power_of_two(t, k)).cast(a.dtype)


def _power_of_magnitude(a: Vector, y: Vector) -> Vector:
    if a.dtype == FLOAT64:
        return _precise_power(a, y)
    if not a.builder.has_masks:
        return _power_in_doubles(a, y)
    return table_math.single_power(a, y).except_where(
        abs(y) > table_math.MAX_EXPONENT, lambda: a.builder.subroutine(_power_in_doubles, a, y)
    )


def power(x: Vector, y: Vector) -> Vector:
    if not x.is_float:
        return _integer_power(x, y)
    magnitude = _power_of_magnitude(abs(x), y)
    is_plain = (y != 0) & (abs(y) < 2.0**60) & ~x.primitive("signbit")
    return magnitude.except_where(~is_plain, lambda: x.builder.subroutine(_special_power, x, y, magnitude))


def _special_power(x: Vector, y: Vector, magnitude: Vector) -> Vector:
    a = abs(x)
    magnitude = ((y == 0) | (x == 1) | ((a == 1) & (y == y))).where(1, magnitude)
    whole = y.primitive("rint") == y
    odd = whole & ((y * 0.5).primitive("rint") != y * 0.5)
    signed = (x.primitive("signbit") & odd).where(-magnitude, magnitude)
    return ((x < 0) & (x > -INF) & ~whole).where(NAN, signed)


def _short_power(x: Vector, y: Vector) -> Pair:
    """By three roundings at most, for one of `SHORT_EXPONENTS`. Also the lanes in which that is right."""
    builder, size, tiny = x.builder, abs(y), float(numpy.finfo(x.dtype).smallest_normal)
    power = builder.variable(x)
    with builder.when(size != size.primitive("rint")):
        power.set(x.primitive("sqrt"))
    power.set(power.get() * (size > 2).where(x * x, (size > 1).where(x, 1)))
    is_right = ((abs(power.get()) > tiny) & (abs(power.get()) < 1 / tiny)) | (x.bits() == 0)
    with builder.when(y < 0):
        power.set(1 / power.get())
    return power.get(), is_right


def scalar_power(x: Vector, y: Vector) -> Vector:
    """For an exponent that is the same everywhere. The commonest ones are worth a branch."""
    builder, is_low = x.builder, (y == 3) | (y == 4)
    result = builder.variable(x)
    with builder.when(is_low):
        square = x * x
        result.set(square * (y == 3).where(x, square))
    with builder.when(~is_low):
        is_done = Flags(is_low, x.lanes, x.dtype)
        with builder.when(functools.reduce(operator.or_, [y == each for each in SHORT_EXPONENTS])):
            set_state([result, is_done], _short_power(x, y))
        with builder.when((~is_done.get()).any()):
            result.set(is_done.get().where(result.get(), power(x, y)))
    return result.get()


def rem(x: Vector, y: Vector) -> Vector:
    """C's `fmod`. With FMA the remainder of a moderate quotient is exact."""
    if not x.builder.has_fma:
        return _library_call("fmod", x, y)
    a, b = abs(x), abs(y)
    quotient = (a / b).primitive("trunc")
    rest = (-quotient).fma(b, a)
    result = x.builder.variable(_with_sign((rest < 0).where(rest + b, rest), x))
    with x.builder.when(
        ((quotient >= 2.0 ** numpy.finfo(x.dtype).nmant) & (b != 0) | (b == INF)).any(), rarely=True
    ):
        result.set(_library_call("fmod", x, y))
    return result.get()


def _scaled_hypot(x: Vector, y: Vector) -> Vector:
    """For squares that may overflow or vanish."""
    a, b, scale = abs(x), abs(y), _by_width(x, 2.0**90, 2.0**600)
    factor = ((a > 1) | (b > 1)).where(a.constant(1 / scale), scale)
    length = (a * factor).fma(a * factor, (b * factor) * (b * factor)).primitive("sqrt") / factor
    return ((a == INF) | (b == INF)).where(INF, length)


def hypot(x: Vector, y: Vector) -> Vector:
    squares = x.fma(x, y * y)
    vanishes = (squares < _by_width(x, 2.0**-100, 2.0**-900)) & ((x.bits() | y.bits()) << 1 != 0)
    return squares.primitive("sqrt").except_where(
        vanishes | ~(squares < INF), lambda: x.builder.subroutine(_scaled_hypot, x, y)
    )


# Roots that are only compared


def compare_root(root: Callable[..., Vector], compare: Callable[..., Vector], *operands: Vector) -> Vector:
    """With a limit, which is the last operand. Squares decide, unless their rounding could matter."""
    *legs, limit = operands
    x, y = legs[0], legs[-1]
    square = x.fma(x, y * y) if root is hypot else x
    info, bound = numpy.finfo(square.dtype), limit * abs(limit)
    margin = (abs(bound) * 4).fma(4 * float(info.eps), float(info.smallest_normal))  # it overflows first
    above, below = square > bound + margin, square < bound - margin
    is_clear = above | below if root is hypot else (above | below) & (x >= 0)
    return (above if compare(1, 0) else below).except_where(
        ~is_clear, lambda: compare(x.builder.subroutine(root, *legs), limit)
    )


def _sqrt(x: Vector) -> Vector:
    return x.primitive("sqrt")


# Trigonometry


def _quarter_turns(x: Vector) -> Pair:
    """How many there are in x, and what is left over."""
    r = x.cast(FLOAT64)
    n, turns = _nearest(r, 2 / math.pi)
    pieces = coefficients.FULL_HALF_PI if x.builder.has_fma else coefficients.HALF_PI
    for piece in pieces[:-1] if x.dtype.itemsize == 4 else pieces:
        r = n.fma(-piece, r)
    return turns.cast(numpy.dtype(f"i{x.dtype.itemsize}")), r.cast(x.dtype)


def _unless_huge(name: str, x: Vector, result: Vector) -> Vector:
    """Past this limit the pieces of pi are too few, or their products are no longer exact."""
    return result.except_where(abs(x) > 2.0**20, lambda: _library_call(name, x.cast(FLOAT64)).cast(x.dtype))


def _sine_or_cosine(r: Vector, is_cosine: Vector) -> Vector:
    """Each lane picks its coefficients, which is less work than both polynomials."""
    size, z = r.dtype.itemsize, r * r
    pairs = itertools.zip_longest(coefficients.COS[size], coefficients.SIN[size], fillvalue=0.0)
    total, *lower = reversed([is_cosine.where(r.constant(cosine), sine) for cosine, sine in pairs])
    for coefficient in lower:
        total = total.fma(z, coefficient)
    first = is_cosine.where(1, r)
    return (first * z).fma(total, first)


def _flipped(x: Vector, sign: Vector) -> Vector:
    """Negated where an integer of the same width is negative."""
    return (x.bits() ^ (sign & x.constant(-0.0).bits())).as_float()


def _turned_sine(turns: Vector, r: Vector) -> Vector:
    return _flipped(_sine_or_cosine(r, turns & 1 != 0), turns << 8 * r.dtype.itemsize - 2)


def sin(x: Vector) -> Vector:
    return _unless_huge("sin", x, _flipped(_turned_sine(*_quarter_turns(abs(x))), x.bits()))


def cos(x: Vector) -> Vector:
    turns, r = _quarter_turns(abs(x))
    return _unless_huge("cos", x, _turned_sine(turns + 1, r))


def tan(x: Vector) -> Vector:
    turns, r = _quarter_turns(abs(x))
    z, swapped = r * r, turns & 1 != 0
    sine = (r * z).fma(_polynomial(z, coefficients.SIN), r)
    cosine = z.fma(_polynomial(z, coefficients.COS), 1)
    ratio = swapped.where(-cosine, sine) / swapped.where(sine, cosine)
    return _unless_huge("tan", x, _flipped(ratio, x.bits()))


def arctan2(y: Vector, x: Vector) -> Vector:
    steep = abs(y) > abs(x)
    small, large = steep.where(abs(x), abs(y)), steep.where(abs(y), abs(x))
    # Above a slope of 1/2, measure from the diagonal. The difference is exact there.
    diagonal = (small + small > large) | (small == INF)
    shrink = (large > 2.0**60).where(x.constant(0.25), 1)  # keeps the sum finite
    top = diagonal.where((small - large) * shrink, small)
    t = top / diagonal.where(small.fma(shrink, large * shrink), large)
    t = (small == large).where(0, t)  # two zeros or two infinities
    z = t * t
    angle = (t * z).fma(_polynomial(z, coefficients.ATAN), t)
    angle = diagonal.where(angle + math.pi / 4, angle)
    angle = steep.where(math.pi / 2 - angle, angle)
    return _with_sign(x.primitive("signbit").where(math.pi - angle, angle), y)


def _other_leg(x: Vector) -> Vector:
    return ((1 - x) * (x + 1)).primitive("sqrt")


def arctan(x: Vector) -> Vector:
    return arctan2(x, x.constant(1))


def arcsin(x: Vector) -> Vector:
    return arctan2(x, _other_leg(x))


def arccos(x: Vector) -> Vector:
    return arctan2(_other_leg(x), x)


_EXPONENTIAL = (exp, exp2, expm1, sinh, cosh, tanh, log, log1p, log2, log10, arcsinh, arccosh, arctanh)
_OTHER = (power, scalar_power, rem, gcd, hypot, sin, cos, tan, arcsin, arccos, arctan, arctan2)

FUNCTIONS: dict[str, Callable[..., Vector]] = {each.__name__: each for each in (*_EXPONENTIAL, *_OTHER)} | {
    f"{root.__name__.strip('_')} {name}": functools.partial(compare_root, root, compare)
    for root in (_sqrt, hypot)
    for name, compare in ORDERINGS.items()
}
