"""Math functions in plain vector arithmetic, within 4 ULP everywhere.

Each lane's result depends on that lane alone, so a value has the same bits at any width and in any tail.
Nothing here needs FMA to be accurate; machines that have it use it.
"""

import functools
from collections.abc import Callable

from ....graph.operations import ORDERINGS, PAIRED
from ..vectors import Vector
from .exponentials import (
    arccosh,
    arcsinh,
    arctanh,
    cosh,
    exp,
    exp2,
    expm1,
    log,
    log1p,
    log2,
    log10,
    sinh,
    tanh,
)
from .powers import power, scalar_power
from .remainders import gcd, rem
from .roots import compare_root, hypot, sqrt
from .trigonometry import arccos, arcsin, arctan, arctan2, cos, sin, tan

_EXPONENTIAL = (exp, exp2, expm1, sinh, cosh, tanh, log, log1p, log2, log10, arcsinh, arccosh, arctanh)
_OTHER = (power, scalar_power, rem, gcd, hypot, sin, cos, tan, arcsin, arccos, arctan, arctan2)

FUNCTIONS: dict[str, Callable[..., Vector]] = {each.__name__: each for each in (*_EXPONENTIAL, *_OTHER)}
FUNCTIONS |= {PAIRED[each.__name__].name: functools.partial(each, is_paired=True) for each in (sin, cos)}
FUNCTIONS |= {
    f"{root.__name__} {name}": functools.partial(compare_root, root, compare)
    for root in (sqrt, hypot)
    for name, compare in ORDERINGS.items()
}
INLINE_POWERS = {scalar_power.__name__: functools.partial(scalar_power, is_inline=True)}
