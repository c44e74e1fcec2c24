"""Small steps that several math functions take."""

import math
from collections.abc import Mapping, Sequence

from ..memory import Lanes, lane_by_lane
from ..vectors import Vector

# The C library's functions that a kernel may call: here, or where the machine has no rounding instruction.
LIBRARY_CALLS = ("sin", "cos", "tan", "fmod", "floor", "ceil", "trunc", "rint")

INF, NAN = math.inf, math.nan
Pair = tuple[Vector, Vector]


def by_width(x: Vector, single: float, double: float) -> float:
    return single if x.dtype.itemsize == 4 else double


def polynomial(x: Vector, table: Mapping[int, Sequence[float]]) -> Vector:
    return x.polynomial(table[x.dtype.itemsize])


def clamp(x: Vector, low: float, high: float) -> Vector:
    """NaN passes through."""
    x = (x < low).where(low, x)
    return (x > high).where(high, x)


def with_sign(magnitude: Vector, x: Vector) -> Vector:
    return magnitude.primitive("copysign", x)


def nearest(x: Vector, factor: float) -> Pair:
    """The whole number nearest to a smallish product, as a float and as an integer."""
    shifter = x.shifter()
    shifted = x.fma(factor, shifter)
    return shifted - shifter, shifted.bits() - shifter.bits()


def _high_half(x: Vector) -> Vector:
    """Of a double's bits, so that a product of two halves is exact."""
    big = x * (2.0**27 + 1)
    return big - (big - x)


def two_product(a: Vector, b: Vector) -> Pair:
    """A rounded product of doubles and its exact error."""
    product = a * b
    if a.builder.has_fma:
        return product, a.fma(b, -product)
    a_high, b_high = _high_half(a), _high_half(b)
    a_low, b_low = a - a_high, b - b_high
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


def library_call(name: str, *arguments: Vector) -> Vector:
    builder, dtype = arguments[0].builder, arguments[0].dtype
    name += "f" if dtype.itemsize == 4 else ""
    lanes = Lanes(max(argument.lanes for argument in arguments))

    def call(lane: Vector) -> list[Vector]:
        return [builder.call(name, dtype, 1, *[argument.lane(lane) for argument in arguments])]

    return lane_by_lane(builder, lanes, [dtype], call)[0]
