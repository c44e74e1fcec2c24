"""Giving the multipliers a share of what would hold up the divider or the adders. The bits stay the same."""

import functools
from collections import Counter
from collections.abc import Callable

from ...graph.operations import OPERATIONS, SHARED_DIFFERENCE, SHARED_ROOTS
from ...graph.terms import FLOAT64
from ...loops.analysis import Analysis
from ...loops.ir import Apply, Kernel, operands_of
from . import avx512
from .chains import is_crowded
from .target import Target
from .vectors import Vector

PLAIN_DISTANCE = 24  # the cost of a body, with no math function in it to keep the multipliers busy


def _newton_sqrt(x: Vector) -> Vector:
    """The root lies between two candidates. If they round alike, that is the correctly rounded one."""
    inverse = avx512.inverse_root(x)
    root, slope = x * inverse, inverse * 0.5
    error = (-root).fma(slope, 0.5)
    root, slope = root.fma(error, root), slope.fma(error, slope)  # each is now within 2**-27
    root = (-root).fma(root, x).fma(slope, root)
    step = (-root).fma(root, x) * slope
    near, far = step.fma(1 - 2.0**-26, root), step.fma(1 + 2.0**-26, root)
    may_underflow = root < 2.0**-450
    is_doubtful = (far < near) | (far > near) | may_underflow  # the special cases have all become NaN
    return avx512.with_special_roots(near, x).except_where(is_doubtful, lambda: x.primitive("sqrt"))


def _shared_sqrt(share: float, x: Vector) -> Vector:
    """Of doubles. This share of the lanes goes to the multipliers, and the rest to the divider."""
    if not x.builder.has_masks or x.lanes == 1:
        return x.primitive("sqrt")
    if share == 1:
        return _newton_sqrt(x)
    low, high = x.halves()
    return low.primitive("sqrt").shuffle(
        range(x.lanes), _shared_sqrt(2 * share if x.lanes >= 32 else 1, high)
    )


def _shared_difference(a: Vector, b: Vector) -> Vector:
    """The product with -1 is exact, so it rounds just as the subtraction does."""
    lanes = max(a.lanes, b.lanes)
    if lanes * a.dtype.itemsize <= a.builder.vector_bytes:
        return a - b
    (a_low, a_high), (b_low, b_high) = a.splat(lanes).halves(), b.splat(lanes).halves()
    minus_one = a.constant(-1).splat(lanes // 2).hidden()  # or LLVM would subtract after all
    return (a_low - b_low).shuffle(range(lanes), b_high.fma(minus_one, a_high))


FUNCTIONS: dict[str, Callable[..., Vector]] = {SHARED_DIFFERENCE.name: _shared_difference} | {
    row.name: functools.partial(_shared_sqrt, share) for share, row in SHARED_ROOTS.items()
}


def _share_of_roots(kernel: Kernel, target: Target, dividing: int, cost: int) -> float:
    """What the multipliers take of the roots in a body with this cost, so much of which is the divider's."""
    if target.tuning.divides_slowly:
        if kernel.rows is None:  # a light body waits for memory
            return 1 if cost > 4 * dividing >= cost / 2 else 0
        return 0 if 8 * dividing < cost else 0.5 if is_crowded(kernel) else 1
    if kernel.rows is None or is_crowded(kernel) or 3 * dividing < cost:
        return 0
    return 0.5 if dividing > 0.45 * cost else 0.25


def _share_roots(kernel: Kernel, target: Target) -> Kernel:
    """In a loop that would wait for the divider."""
    roots = {
        number: value
        for number, value in enumerate(kernel.values)
        if isinstance(value, Apply) and value.operation == "sqrt" and value.dtype == FLOAT64
    }
    if not roots:
        return kernel
    analysis, values = Analysis(kernel), list(kernel.values)
    dividing: Counter[int] = Counter()
    for value, home in zip(values, analysis.homes):
        if isinstance(value, Apply) and value.operation in ("sqrt", "divide"):
            dividing[home] += OPERATIONS[value.operation].cost
    for number, root in roots.items():
        home = analysis.homes[number]
        if share := _share_of_roots(kernel, target, dividing[home], analysis.costs[home]):
            values[number] = root._replace(operation=SHARED_ROOTS[share].name)
    return kernel._replace(values=tuple(values))


def _share_differences(kernel: Kernel) -> Kernel:
    """A distance has two additions for each product: the difference, and the sum over the features."""
    analysis, values = Analysis(kernel), list(kernel.values)
    for number, (value, home) in enumerate(zip(kernel.values, analysis.homes)):
        is_difference = isinstance(value, Apply) and value.operation == "subtract" and value.dtype.kind == "f"
        if is_difference and home >= kernel.outer and analysis.costs[home] <= PLAIN_DISTANCE:
            values[number] = Apply(value.dtype, SHARED_DIFFERENCE.name, operands_of(value))
    return kernel._replace(values=tuple(values))


def with_shared_work(kernel: Kernel, target: Target) -> Kernel:
    if kernel.rows is not None and target.has_masks and target.tuning.has_wide_units:
        kernel = _share_differences(kernel)
    return _share_roots(kernel, target)
