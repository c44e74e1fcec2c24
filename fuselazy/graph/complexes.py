"""The operations on complex numbers, as formulas over their parts, with NumPy's special values."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from . import formulas
from .formulas import isfinite, isinf
from .terms import FLOAT32, FLOAT64, INT32, DType, Term

INF, NAN = math.inf, math.nan
MAX_WHOLE_POWER = 99  # up to this NumPy multiplies
LOW_POWERS = range(4, 8)  # they share a shorter formula
ROUGH_IN_DOUBLES = ("tan", "tanh", "log10")  # over 4 ULP off, so complex128 is left to NumPy

with numpy.errstate(all="ignore"):
    _INVERTS_ZERO = bool(numpy.isinf(numpy.reciprocal(0j)))  # from NumPy 2.6 on


class Complex(NamedTuple):
    real: Term
    imag: Term

    def each(self, function: Callable[[Term], Term]) -> "Complex":
        return Complex(function(self.real), function(self.imag))

    def cast(self, dtype: DType) -> "Complex":
        """`dtype` is that of the parts."""
        return self.each(lambda part: part.cast(dtype))

    def constant(self, real: float, imag: float = 0) -> "Complex":
        return Complex(self.real.constant(real), self.real.constant(imag))


def where(condition: Term, a: Complex, b: Complex) -> Complex:
    return Complex(condition.where(a.real, b.real), condition.where(a.imag, b.imag))


def _with_sign(magnitude: Term, sign: Term) -> Term:
    return magnitude.primitive("copysign", sign)


# Tests and order


def is_nonzero(z: Complex) -> Term:
    return (z.real != 0) | (z.imag != 0)


def isnan(z: Complex) -> Term:
    return (z.real != z.real) | (z.imag != z.imag)


def equal(a: Complex, b: Complex) -> Term:
    return (a.real == b.real) & (a.imag == b.imag)


def _ordering(
    strictly: Callable[[Term, Term], Term], on_a_tie: Callable[[Term, Term], Term]
) -> Callable[[Complex, Complex], Term]:
    def compare(a: Complex, b: Complex) -> Term:
        by_real = strictly(a.real, b.real) & (a.imag == a.imag) & (b.imag == b.imag)
        return by_real | ((a.real == b.real) & on_a_tie(a.imag, b.imag))

    return compare


less_equal = _ordering(operator.lt, operator.le)
greater_equal = _ordering(operator.gt, operator.ge)


# Arithmetic


def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _slope(z: Complex) -> tuple[Term, Term, Term]:
    """For Smith's division: whether the real part is the larger, the smaller one's ratio, and the divisor."""
    flat = abs(z.real) >= abs(z.imag)
    large, small = flat.where(z.real, z.imag), flat.where(z.imag, z.real)
    ratio = small / large
    return flat, ratio, large + small * ratio


def _divide(a: Complex, b: Complex) -> Complex:
    (x, y), (flat, ratio, divisor) = a, _slope(b)
    top = where(flat, Complex(x + y * ratio, y - x * ratio), Complex(x * ratio + y, y * ratio - x))
    nonzero = is_nonzero(b)
    scale = nonzero.where(1 / divisor, INF)
    return where(nonzero, top, a).each(lambda part: part * scale)


def _reciprocal(z: Complex) -> Complex:
    flat, ratio, divisor = _slope(z)
    real = flat.where(1, ratio) / divisor
    if _INVERTS_ZERO:
        real = is_nonzero(z).where(real, INF)
    return Complex(real, -flat.where(ratio, 1) / divisor)


def _absolute(z: Complex) -> Term:
    return z.real.primitive("hypot", z.imag)


def _angle(z: Complex) -> Term:
    return z.imag.primitive("arctan2", z.real)


def _sign(z: Complex) -> Complex:
    size, one = _absolute(z), z.real.constant(1)
    on_an_axis = where(
        isinf(z.real),
        Complex(_with_sign(one, z.real), one.constant(0)),
        Complex(one.constant(0), _with_sign(one, z.imag)),
    )
    far = where(isinf(z.real) & isinf(z.imag), z.constant(NAN, NAN), on_an_axis)
    return where(size == 0, z.constant(0), where(size == INF, far, z.each(lambda part: part / size)))


def _sqrt(z: Complex) -> Complex:
    """Scaled by a power of 4, so that the modulus is a normal number."""
    (x, y), info = z, numpy.finfo(z.real.dtype)
    size = formulas.fmax(abs(x), abs(y))
    huge, tiny = size > float(info.max) / 4, size < float(info.smallest_normal) * 4
    there = huge.where(0.25, tiny.where(x.constant(4.0**info.nmant), 1))
    back = huge.where(2, tiny.where(x.constant(2.0**-info.nmant), 1))
    large = ((abs(x * there) + _absolute(Complex(x * there, y * there))) * 0.5).primitive("sqrt") * back
    small = (large == 0).where(0, abs(y) / (large * 2))
    root = Complex((x < 0).where(small, large), _with_sign((x < 0).where(large, small), y))
    return where(isinf(y), Complex(x.constant(INF), y), root)


# Exponentials


def _grown(x: Term) -> tuple[Term, Callable[[Term], Term]]:
    """A smaller argument for `exp`, and what makes up for it. `exp(x)` may overflow and its product not."""
    limit, step = (88, 68) if x.dtype == FLOAT32 else (709, 680)
    factors = []
    for _ in range(2):
        factors.append((x > limit).where(x.constant(math.exp(step)), 1))
        x = (x > limit).where(x - step, x)
    return x, lambda value: value * factors[0] * factors[1]


def _exp(z: Complex) -> Complex:
    """The last choice changes no value, but lets `exp(1j * y)` skip all that follows from x."""
    x, y = z
    unit = Complex(y.primitive("cos"), y.primitive("sin"))
    rest, grow = _grown(x)
    size = rest.primitive("exp")
    turned = Complex(grow(unit.real) * size, (y == 0).where(y, grow(unit.imag) * size))
    far = Complex(size, (x < 0).where(_with_sign(size, y), NAN))
    return where(x == 0, unit, where(isinf(x) & ~isfinite(y), far, turned))


def _expm1(z: Complex) -> Complex:
    x, y = z
    half = (y / 2).primitive("sin")
    return Complex(
        x.primitive("expm1") * y.primitive("cos") - half * 2 * half, x.primitive("exp") * y.primitive("sin")
    )


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    x, y = z
    rest, grow = _grown(abs(x))
    sinh, cosh = _with_sign(rest.primitive("sinh"), x), rest.primitive("cosh")
    real = grow(y.primitive("cos")) * (sinh if odd else cosh)
    imag = grow(y.primitive("sin")) * (cosh if odd else sinh)
    real = (isinf(x) & ~isfinite(y)).where(INF, real)
    if odd:
        return Complex(((x == 0) & ~isfinite(y)).where(x, real), (y == 0).where(y, imag))
    zero = (x.primitive("signbit") & (x == x)).where(-y, y)
    return Complex(real, (y == 0).where(zero, ((x == 0) & ~isfinite(y)).where(0, imag)))


def _tanh(z: Complex) -> Complex:
    """Kahan's formula."""
    x, y = z
    tan, sinh = y.primitive("tan"), x.primitive("sinh")
    secant = tan * tan + 1  # squared
    divisor = secant * (sinh * sinh) + 1
    near = Complex(secant * (x.primitive("cosh") * sinh) / divisor, tan / divisor)
    faded = tan * 4 / secant * (abs(x) * -2).primitive("exp")
    far = Complex(_with_sign(x.constant(1), x), isfinite(y).where(faded, _with_sign(y.constant(0), y)))
    real, imag = where((abs(x) > 22) & (isfinite(y) | isinf(x)), far, near)
    return Complex((x == 0).where(x, real), (y == 0).where(y, imag))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _circular(hyperbolic: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """Of an odd function. Swapping the parts is multiplying by i and taking the conjugate."""
    return lambda z: Complex(*reversed(hyperbolic(Complex(z.imag, z.real))))


# Logarithms and powers


def _in_doubles(function: Callable[..., Complex]) -> Callable[..., Complex]:
    return lambda *operands: function(*[z.cast(FLOAT64) for z in operands]).cast(operands[0].real.dtype)


def _exact_square(x: Term) -> tuple[Term, Term]:
    """Of a double: the rounded square, and its error."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    low, square = x - high, x * x
    return square, ((high * high - square) + high * low * 2) + low * low


def _log(z: Complex, name: str = "log", base: float = math.e) -> Complex:
    """Near the unit circle the logarithm hangs on the last bits of `x**2 + y**2`, so none is dropped."""
    size, unit = formulas.fmax(abs(z.real), abs(z.imag)), 1 / math.log(base)
    large, small = size > 2.0**500, size < 2.0**-450
    factor = large.where(2.0**-600, small.where(size.constant(2.0**600), 1))
    shift = large.where(600, small.where(size.constant(-600), 0)) * (math.log(2) * unit)
    (xx, xx_error), (yy, yy_error) = [_exact_square(part * factor) for part in z]
    rough, first = formulas.two_sum(xx, yy)
    errors, second = formulas.two_sum(xx_error, yy_error)
    errors, third = formulas.two_sum(first, errors)
    total, rest = formulas.two_sum(rough, errors)
    rest = (total > 0).where((rest + (second + third)) / total, 0)
    real = (total.primitive(name) + rest * unit) * 0.5 + shift
    return Complex((size == INF).where(INF, real), _angle(z) * unit)


def _at_zero(z: Complex, exponent: Complex, power: Complex) -> Complex:
    of_zero = where(exponent.real > 0, z.constant(0), z.constant(NAN, NAN))
    return where(is_nonzero(exponent), where(is_nonzero(z), power, of_zero), z.constant(1))


def _by_squaring(z: Complex, exponent: Term, most: int) -> Complex:
    count, product, factor = abs(exponent).cast(INT32), z.constant(1), z
    for bit in range(most.bit_length()):
        product = where(count & (1 << bit) != 0, multiply(product, factor), product)
        factor = multiply(factor, factor)
    return product


def _unless_zero(z: Complex, power: Complex) -> Complex:
    return where(is_nonzero(z), power, z.constant(0))


def _whole_power(z: Complex, exponent: Term) -> Complex:
    product, square = _by_squaring(z, exponent, MAX_WHOLE_POWER), multiply(z, z)
    product = where(exponent < 0, _divide(z.constant(1), product), product)
    # NumPy leaves the first factor of 1 out of these, which shows in infinities and in signs of zero.
    for small, power in enumerate((z, square, multiply(z, square)), 1):
        product = where(exponent == small, power, product)
    return product


def _careful_product(a: Complex, b: Complex) -> Complex:
    """As in C, where an infinity times a number that is not zero is infinite, whatever NaN it has."""

    def direction(z: Complex) -> Complex:
        is_far = isinf(z.real) | isinf(z.imag)
        return z.each(lambda x: _with_sign(is_far.where(isinf(x).cast(x.dtype), (x != x).where(0, x)), x))

    plain = multiply(a, b)
    is_lost = (plain.real != plain.real) & (plain.imag != plain.imag)
    is_far = isinf(a.real) | isinf(a.imag) | isinf(b.real) | isinf(b.imag)
    return where(is_lost & is_far, multiply(direction(a), direction(b)).each(lambda x: x * INF), plain)


def _power(z: Complex, exponent: Complex) -> Complex:
    n = exponent.real
    is_whole = (exponent.imag == 0) & (n.primitive("rint") == n) & (abs(n) <= MAX_WHOLE_POWER)
    general = _in_doubles(lambda a, b: _exp(_careful_product(b, _log(a))))(z, exponent)
    return _at_zero(z, exponent, where(is_whole, _whole_power(z, n), general))


def _sinh(z: Complex) -> Complex:
    return _hyperbolic(z, odd=True)


# By the names in the table of operations. Each takes a `Complex` for a complex operand, and else a term.
FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "multiply": multiply,
    "divide": _divide,
    "negative": lambda z: z.each(operator.neg),
    "positive": lambda z: z,
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "absolute": _absolute,
    "sign": _sign,
    "square": lambda z: multiply(z, z),
    "reciprocal": _reciprocal,
    "rint": lambda z: z.each(lambda part: part.primitive("rint")),
    "minimum": lambda a, b: where(isnan(a) | less_equal(a, b), a, b),
    "maximum": lambda a, b: where(isnan(a) | greater_equal(a, b), a, b),
    "fmin": lambda a, b: where(isnan(b) | less_equal(a, b), a, b),
    "fmax": lambda a, b: where(isnan(b) | greater_equal(a, b), a, b),
    "less": _ordering(operator.lt, operator.lt),
    "less_equal": less_equal,
    "greater": _ordering(operator.gt, operator.gt),
    "greater_equal": greater_equal,
    "equal": equal,
    "not_equal": lambda a, b: ~equal(a, b),
    "isnan": isnan,
    "isinf": lambda z: isinf(z.real) | isinf(z.imag),
    "isfinite": lambda z: isfinite(z.real) & isfinite(z.imag),
    "logical_and": lambda a, b: is_nonzero(a) & is_nonzero(b),
    "logical_or": lambda a, b: is_nonzero(a) | is_nonzero(b),
    "logical_xor": lambda a, b: is_nonzero(a) ^ is_nonzero(b),
    "logical_not": lambda z: ~is_nonzero(z),
    "sqrt": _sqrt,
    "power": _power,
    "float_power": _power,
    "whole_power": lambda z, n: _at_zero(z, n, _whole_power(z, n.real)),
    "low_power": lambda z, n: _unless_zero(z, _by_squaring(z, n.real, max(LOW_POWERS))),
    "cube": lambda z: _unless_zero(z, multiply(z, multiply(z, z))),
    "exp": _exp,
    "exp2": lambda z: _exp(z.each(lambda part: part * math.log(2))),
    "expm1": _expm1,
    "log": _in_doubles(_log),
    "log2": _in_doubles(lambda z: _log(z, "log2", 2)),
    "log10": _in_doubles(lambda z: _log(z, "log10", 10)),
    "log1p": lambda z: _in_doubles(_log)(Complex(z.real + 1, z.imag)),
    "sin": _circular(_sinh),
    "cos": lambda z: _hyperbolic(_times_i(z), odd=False),
    "tan": _circular(_in_doubles(_tanh)),
    "sinh": _sinh,
    "cosh": lambda z: _hyperbolic(z, odd=False),
    "tanh": _in_doubles(_tanh),
    "copy": lambda z: z,
    "where": where,
    "complex": Complex,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
}
