"""The trigonometric functions and their inverses."""

import itertools
import math
from collections.abc import Callable

import numpy

from ....graph.formulas import two_sum
from ....graph.terms import FLOAT64
from ..vectors import Vector
from . import coefficients
from .steps import Pair, library_call, nearest, polynomial, with_sign


def _quarter_turns(x: Vector) -> Pair:
    """How many there are in x, and what is left over."""
    r = x if x.builder.has_fma else x.cast(FLOAT64)
    n, turns = nearest(r, 2 / math.pi)
    if x.builder.has_fma:
        for piece in coefficients.FULL_HALF_PI[x.dtype.itemsize]:
            r = n.fma(-piece, r)
    else:  # the second step's error is put back, since `tan` would double it
        first, second, third, last = (n * piece for piece in coefficients.HALF_PI)
        r, error = two_sum(r - first, -second)
        r = r + (error - third) - last
    return turns.cast(numpy.dtype(f"i{x.dtype.itemsize}")), r.cast(x.dtype)


def _unless_huge(function: Callable[[Vector], Vector], x: Vector, result: Vector) -> Vector:
    """Past these limits the count of turns is too rough, or its products with the pieces of pi are."""
    builder = x.builder
    if x.dtype != FLOAT64:
        return result.except_where(
            abs(x) > 2.0**20, lambda: builder.rare_call(function, x.cast(FLOAT64)).cast(x.dtype)
        )
    limit = 2.0**40 if builder.has_fma else 2.0**20
    return result.except_where(abs(x) > limit, lambda: library_call(function.__name__, x))


def _sine_and_cosine(r: Vector) -> Pair:
    z = r * r
    return (r * z).fma(polynomial(z, coefficients.SIN), r), z.fma(polynomial(z, coefficients.COS), 1)


def _sine_or_cosine(r: Vector, is_cosine: Vector, is_paired: bool) -> Vector:
    """Each lane picks its coefficients, unless `sin` and `cos` can share both polynomials. The bits agree."""
    if is_paired:
        sine, cosine = _sine_and_cosine(r)
        return is_cosine.where(cosine, sine)
    size, z = r.dtype.itemsize, r * r
    pairs = itertools.zip_longest(coefficients.COS[size], coefficients.SIN[size], fillvalue=0.0)
    total, *lower = reversed([is_cosine.where(r.constant(of_cos), of_sin) for of_cos, of_sin in pairs])
    for coefficient in lower:
        total = total.fma(z, coefficient)
    first = is_cosine.where(1, r)
    return (first * z).fma(total, first)


def _flipped(x: Vector, sign: Vector) -> Vector:
    """Negated where an integer of the same width is negative."""
    return (x.bits() ^ (sign & x.constant(-0.0).bits())).as_float()


def _turned_sine(turns: Vector, r: Vector, is_paired: bool) -> Vector:
    return _flipped(_sine_or_cosine(r, turns & 1 != 0, is_paired), turns << 8 * r.dtype.itemsize - 2)


def sin(x: Vector, is_paired: bool = False) -> Vector:
    return _unless_huge(sin, x, _flipped(_turned_sine(*_quarter_turns(abs(x)), is_paired), x.bits()))


def cos(x: Vector, is_paired: bool = False) -> Vector:
    turns, r = _quarter_turns(abs(x))
    return _unless_huge(cos, x, _turned_sine(turns + 1, r, is_paired))


def tan(x: Vector) -> Vector:
    turns, r = _quarter_turns(abs(x))
    (sine, cosine), swapped = _sine_and_cosine(r), turns & 1 != 0
    ratio = swapped.where(-cosine, sine) / swapped.where(sine, cosine)
    return _unless_huge(tan, x, _flipped(ratio, x.bits()))


def _slope_angle(small: Vector, large: Vector) -> Vector:
    """Above a slope of 1/2, measure from the diagonal. The difference is exact there."""
    diagonal = small + small > large
    t = (small - diagonal.where(large, 0)) / (large + diagonal.where(small, 0))
    t = (small == large).where(0, t)  # two zeros
    z = t * t
    return (t * z).fma(polynomial(z, coefficients.ATAN), t) + diagonal.where(t.constant(math.pi / 4), 0)


def _huge_slope_angle(small: Vector, large: Vector) -> Vector:
    """Of two whose sum may overflow."""
    return (small == large).where(math.pi / 4, _slope_angle(small * 0.25, large * 0.25))


def _steepness(y: Vector, x: Vector) -> tuple[Vector, Vector, Vector]:
    steep = y > x
    return steep, steep.where(x, y), steep.where(y, x)


def arctan2(y: Vector, x: Vector) -> Vector:
    steep, small, large = _steepness(abs(y), abs(x))
    angle = _slope_angle(small, large).except_where(
        small > float(numpy.finfo(x.dtype).max) / 4,
        lambda: x.builder.rare_call(_huge_slope_angle, small, large),
    )
    angle = steep.where(math.pi / 2 - angle, angle)
    return with_sign(x.primitive("signbit").where(math.pi - angle, angle), y)


def arctan(x: Vector) -> Vector:
    steep, small, large = _steepness(abs(x), x.constant(1))
    angle = _slope_angle(small, large)
    return with_sign(steep.where(math.pi / 2 - angle, angle), x)


def _small_arcsin(x: Vector) -> Pair:
    """Where `|x|` is over 1/2, and the angle: there half of that to the pole, and elsewhere `arcsin(|x|)`."""
    a = abs(x)
    is_polar = a > 0.5
    z = is_polar.where(a.fma(-0.5, 0.5), a * a)
    s = is_polar.where(z.primitive("sqrt"), a)
    return is_polar, (s * z).fma(polynomial(z, coefficients.ASIN), s)


def arcsin(x: Vector) -> Vector:
    is_polar, angle = _small_arcsin(x)
    return with_sign(is_polar.where(angle.fma(-2, math.pi / 2), angle), x)


def arccos(x: Vector) -> Vector:
    is_polar, angle = _small_arcsin(x)
    signed = with_sign(angle, x)
    return is_polar.where(signed.fma(2, (x < 0).where(x.constant(math.pi), 0)), math.pi / 2 - signed)
