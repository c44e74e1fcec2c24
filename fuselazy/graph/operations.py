"""The table of elementwise operations. One row defines one; NumPy is asked for its dtypes."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from . import complexes, derivatives, encodings, formulas
from .derivatives import Slopes, negated, over_root, same, scaled
from .terms import BOOL


class Operation(NamedTuple):
    name: str  # of NumPy's ufunc, where there is one
    formula: Callable[..., Any]  # from terms of the loop's dtypes to the result
    cost: int = 1  # roughly, in vector instructions
    kinds: str = "biuf"  # the kinds of dtype for which the formula holds
    second: str | None = None  # the row that gives a ufunc's second result
    slopes: Slopes = ()  # its derivative, if it has one


FLAT = (None,)


def _primitive(name: str, cost: int, kinds: str = "f", slopes: Slopes = ()) -> Operation:
    return Operation(name, lambda first, *others: first.primitive(name, *others), cost, kinds, slopes=slopes)


def _identity(a: Any) -> Any:
    return a


_UFUNC_ROWS = [
    Operation("add", formulas.add, slopes=(same, same)),
    Operation("subtract", operator.sub, slopes=(same, negated)),
    Operation("multiply", formulas.multiply, slopes=(lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)),
    Operation(
        "divide", operator.truediv, 6, slopes=(lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b)
    ),
    Operation("floor_divide", formulas.floor_divide, 40, slopes=(None, None)),
    Operation(
        "remainder", formulas.remainder, 40, slopes=(same, lambda g, y, a, b: -g * a.call("floor_divide", b))
    ),
    Operation("fmod", formulas.fmod, 40, slopes=(same, lambda g, y, a, b: -g * ((a - y) / b).call("rint"))),
    Operation("negative", operator.neg, slopes=(negated,)),
    Operation("positive", _identity, 0, slopes=(same,)),
    Operation("conjugate", _identity, 0, slopes=(same,)),
    Operation("absolute", formulas.absolute, slopes=(derivatives.signed,)),
    Operation("sign", formulas.sign, 4, slopes=FLAT),
    Operation("square", lambda a: a * a, slopes=(lambda g, y, a: g * (a + a),)),
    Operation("reciprocal", formulas.reciprocal, 6, slopes=(lambda g, y, a: -g * y * y,)),
    Operation("floor", formulas.rounding("floor"), slopes=FLAT),
    Operation("ceil", formulas.rounding("ceil"), slopes=FLAT),
    Operation("trunc", formulas.rounding("trunc"), slopes=FLAT),
    Operation("minimum", formulas.minimum, 2, slopes=derivatives.of_choice(operator.lt)),
    Operation("maximum", formulas.maximum, 2, slopes=derivatives.of_choice(operator.gt)),
    Operation("fmin", formulas.fmin, 2, slopes=derivatives.OF_NUMBER_CHOICE),
    Operation("fmax", formulas.fmax, 2, slopes=derivatives.OF_NUMBER_CHOICE),
    Operation("clip", formulas.clip, 4, slopes=derivatives.OF_CLIP),
    Operation("heaviside", formulas.heaviside, 4, slopes=(None, lambda g, y, a, b: (a == 0).where(g, 0))),
    Operation("radians", formulas.radians, slopes=scaled(math.pi / 180)),
    Operation("deg2rad", formulas.radians, slopes=scaled(math.pi / 180)),
    Operation("degrees", formulas.degrees, slopes=scaled(180 / math.pi)),
    Operation("rad2deg", formulas.degrees, slopes=scaled(180 / math.pi)),
    Operation("less", formulas.comparison(operator.lt)),
    Operation("less_equal", formulas.comparison(operator.le)),
    Operation("greater", formulas.comparison(operator.gt)),
    Operation("greater_equal", formulas.comparison(operator.ge)),
    Operation("equal", formulas.comparison(operator.eq)),
    Operation("not_equal", formulas.comparison(operator.ne)),
    Operation("isnan", lambda a: a != a),
    Operation("isinf", formulas.isinf),
    Operation("isfinite", formulas.isfinite),
    Operation("logical_and", lambda a, b: a.cast(BOOL) & b.cast(BOOL)),
    Operation("logical_or", lambda a, b: a.cast(BOOL) | b.cast(BOOL)),
    Operation("logical_xor", lambda a, b: a.cast(BOOL) ^ b.cast(BOOL)),
    Operation("logical_not", lambda a: ~a.cast(BOOL)),
    Operation("bitwise_and", operator.and_),
    Operation("bitwise_or", operator.or_),
    Operation("bitwise_xor", operator.xor),
    Operation("invert", operator.invert),
    Operation("left_shift", formulas.left_shift, 3),
    Operation("right_shift", formulas.right_shift, 3),
    Operation("float_power", lambda a, b: a.primitive("power", b), 90, slopes=derivatives.of_power("power")),
    Operation("divmod", formulas.floor_divide, 40, second="remainder", slopes=(None, None)),
    Operation("modf", formulas.fraction, 4, "f", second="trunc", slopes=(same,)),
    Operation("frexp", lambda a: encodings.frexp(a)[0], 10, "f", second="exponent"),
    Operation(
        "ldexp", encodings.ldexp, 24, "f", slopes=(lambda g, y, a, b: g * b.cast(g.dtype).call("exp2"), None)
    ),
    Operation("nextafter", encodings.nextafter, 12, "f"),
    Operation("spacing", encodings.spacing, 6, "f"),
    Operation("cbrt", formulas.cbrt, 70, "f", slopes=(lambda g, y, a: g / (y * y * 3),)),
    Operation("logaddexp", formulas.logaddexp, 64, "f", slopes=derivatives.of_log_sum("exp")),
    Operation("logaddexp2", formulas.logaddexp2, 64, "f", slopes=derivatives.of_log_sum("exp2")),
    Operation("gcd", formulas.gcd, 150, "iu"),
    Operation("lcm", formulas.lcm, 190, "iu"),
    Operation("bitwise_count", formulas.bitwise_count, 4, "iu"),
    _primitive("fabs", 1, slopes=(derivatives.signed,)),
    _primitive("copysign", 1, slopes=(lambda g, y, a, b: g * a.call("sign") * y.call("sign"), None)),
    _primitive("signbit", 1),
    _primitive("rint", 1, slopes=FLAT),
    _primitive("sqrt", 8, slopes=(derivatives.of_sqrt,)),
    _primitive("power", 90, "iuf", slopes=derivatives.of_power("power")),
    _primitive("exp", 18, slopes=(lambda g, y, a: g * y,)),
    _primitive("exp2", 18, slopes=(lambda g, y, a: g * y * math.log(2),)),
    _primitive("expm1", 22, slopes=(lambda g, y, a: g * a.call("exp"),)),
    _primitive("log", 30, slopes=(lambda g, y, a: g / a,)),
    _primitive("log2", 30, slopes=(lambda g, y, a: g / (a * math.log(2)),)),
    _primitive("log10", 60, slopes=(lambda g, y, a: g / (a * math.log(10)),)),
    _primitive("log1p", 40, slopes=(lambda g, y, a: g / (a + 1),)),
    _primitive("sin", 30, slopes=(lambda g, y, a: g * a.call("cos"),)),
    _primitive("cos", 30, slopes=(lambda g, y, a: -g * a.call("sin"),)),
    _primitive("tan", 36, slopes=(lambda g, y, a: g * (y * y + 1),)),
    _primitive("arcsin", 48, slopes=(lambda g, y, a: over_root(g, (1 - a) * (1 + a)),)),
    _primitive("arccos", 48, slopes=(lambda g, y, a: over_root(-g, (1 - a) * (1 + a)),)),
    _primitive("arctan", 36, slopes=(lambda g, y, a: g / (a * a + 1),)),
    _primitive("arctan2", 36, slopes=derivatives.OF_ANGLE),
    _primitive("sinh", 36, slopes=(lambda g, y, a: g * a.call("cosh"),)),
    _primitive("cosh", 28, slopes=(lambda g, y, a: g * a.call("sinh"),)),
    _primitive("tanh", 28, slopes=(lambda g, y, a: g * (1 - y * y),)),
    _primitive("arcsinh", 60, slopes=(lambda g, y, a: g / a.call("hypot", 1),)),
    _primitive("arccosh", 60, slopes=(lambda g, y, a: over_root(g, (a - 1) * (a + 1)),)),
    _primitive("arctanh", 48, slopes=(lambda g, y, a: g / ((1 - a) * (1 + a)),)),
    _primitive("hypot", 18, slopes=derivatives.OF_LENGTH),
]

_OTHER_ROWS = [
    Operation("copy", _identity, 0, slopes=(same,)),  # casts happen on the way in, so this is also `astype`
    # Of floats, with an exponent that is one number.
    _primitive("scalar_power", 90, slopes=derivatives.of_power("scalar_power")),
    Operation("where", lambda condition, a, b: condition.where(a, b), slopes=derivatives.OF_WHERE),
    Operation("wrap", lambda index, step, shift: (index < step).where(shift, 0), 1, "i"),
    Operation("from_end", lambda index, length: index + (index < 0).where(length, 0), 1, "i"),
    Operation("short_multiply", formulas.short_multiply, 1, "i"),
    Operation("fold", formulas.fold, 1, "i"),
    Operation("in_row", lambda place, mask, limit: place & mask < limit, 1, "i"),  # and not in a halo
    Operation("exponent", lambda a: encodings.frexp(a)[1], 10, "f"),
    Operation("real", _identity, 0, slopes=(same,)),
    Operation("imag", lambda a: a.constant(0), 0, slopes=FLAT),
    Operation("complex", complexes.FORMULAS["complex"], 0, "f"),  # from its parts
    Operation("whole_power", complexes.FORMULAS["whole_power"], 90, ""),
    Operation("low_power", complexes.FORMULAS["low_power"], 10, ""),
    Operation("cube", complexes.FORMULAS["cube"], 4, ""),
]

# What `loops/basic.py` puts in the place of float16 and of complex numbers.
PRIMITIVE_PREFIX = "primitive "
_ROWS_OF_LOWERED_KERNELS = [
    Operation("from_half", encodings.from_half, 2),
    Operation("to_half", encodings.to_half, 2),
    Operation("half_nextafter", encodings.half_nextafter, 16),
    Operation("half_nextafter_to_zero", encodings.half_nextafter_to_zero, 16),
    Operation("half_spacing", encodings.half_spacing, 20),
    *(
        _primitive(name, cost)._replace(name=PRIMITIVE_PREFIX + name)
        for name, cost in [
            *((row.name, row.cost) for row in _UFUNC_ROWS),
            *((name, 1) for name in "sub mul and or xor lt le eq ne neg not select".split()),
            ("div", 6),
        ]
    ),
]

ORDERINGS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

# What a back end puts in the place of a root that is compared with a limit, which is the last operand.
COMPARED_ROOTS = {
    f"{root} {name}": _primitive(f"{root} {name}", 18) for root in ("sqrt", "hypot") for name in ORDERINGS
}

# What the CPU puts for a root that holds up a loop, by the share of its lanes that the multipliers take.
SHARED_ROOTS = {share: _primitive(f"sqrt shared {share}", 8) for share in (0.25, 0.5, 1)}

# And for a difference in a loop that waits for the adders, of whose lanes the multipliers take half.
SHARED_DIFFERENCE = _primitive("shared difference", 1)

# And in the place of the sine and the cosine of one angle, which share most of their work.
PAIRED = {
    row.name: _primitive(f"paired {row.name}", row.cost) for row in _UFUNC_ROWS if row.name in ("sin", "cos")
}

# And in the place of `//` and `%`.
FLOORED = {name: _primitive(f"floored {name}", 24, "iuf") for name in ("floor_divide", "remainder")}

OPERATIONS = COMPARED_ROOTS | {
    row.name: row._replace(kinds=row.kinds + "c" * (row.name in complexes.FORMULAS))
    for row in [
        *_UFUNC_ROWS,
        *_OTHER_ROWS,
        *_ROWS_OF_LOWERED_KERNELS,
        *SHARED_ROOTS.values(),
        SHARED_DIFFERENCE,
        *PAIRED.values(),
        *FLOORED.values(),
    ]
}

# The scalar exponents that NumPy itself computes by another route.
SPECIAL_POWERS: dict[float, str] = {2: "square", 1: "positive", 0.5: "sqrt", -1: "reciprocal"}

# `numpy.clip` is a function; the ufunc behind it has no public name.
CLIP: numpy.ufunc = numpy._core.umath.clip  # type: ignore[attr-defined]

FUSED_UFUNCS: dict[numpy.ufunc, Operation] = {
    CLIP if row.name == "clip" else getattr(numpy, row.name): OPERATIONS[row.name] for row in _UFUNC_ROWS
}
