"""Lengths, and roots that are only compared."""

from collections.abc import Callable

import numpy

from ..vectors import Vector
from .steps import INF, by_width


def _scaled_hypot(x: Vector, y: Vector) -> Vector:
    """For squares that may overflow or vanish."""
    a, b, scale = abs(x), abs(y), by_width(x, 2.0**90, 2.0**600)
    factor = ((a > 1) | (b > 1)).where(a.constant(1 / scale), scale)
    length = ((a * factor) * (a * factor) + (b * factor) * (b * factor)).primitive("sqrt") / factor
    return ((a == INF) | (b == INF)).where(INF, length)


def hypot(x: Vector, y: Vector) -> Vector:
    first, second = x * x, y * y
    squares = first + second  # with FMA it would depend on their order
    vanishes = (squares < by_width(x, 2.0**-100, 2.0**-900)) & ((x.bits() | y.bits()) << 1 != 0)
    overflows = (squares == INF) | (first == INF) | (second == INF)  # an infinity counts even beside NaN
    return squares.primitive("sqrt").except_where(
        vanishes | overflows, lambda: x.builder.rare_call(_scaled_hypot, x, y)
    )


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
        ~is_clear, lambda: compare(x.builder.rare_call(root, *legs), limit)
    )


def sqrt(x: Vector) -> Vector:
    return x.primitive("sqrt")
