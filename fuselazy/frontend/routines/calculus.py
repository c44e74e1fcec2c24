"""Differences, phases, gradients and the trapezoid rule. Each rounds as NumPy's does."""

import math
from typing import Any

import numpy

from ...graph import build
from ...graph.build import Operand
from ...graph.layout import copy_layout
from ...graph.maps import by_side, combined, neighbours
from ...graph.terms import FUSED_DTYPES
from ...graph.views import Shape
from ..array import is_recorded, layout_of
from ..building import operand
from ..creation import CREATORS
from ..elementwise import where
from ..mapping import deliver
from ..operands import (
    along,
    array_or_none,
    axis_or_none,
    checked_axes,
    cut,
    is_integer,
    is_lazy,
    is_real_number,
)
from ..reading import read
from .table import routine

MAX_ORDER = 32  # of a difference
MIN_ROW = 24  # elements; the ends of shorter ones are quicker done apart
MAX_CHANNELS = 4  # a row with channels has to be longer by so many times
_ABSENT: Any = object()


def _difference(a: Any, axis: int) -> Any:
    later, earlier = cut(a, axis, 1, None), cut(a, axis, None, -1)
    return later != earlier if a.dtype.kind == "b" else later - earlier


def _repeated(number: Any, shape: Shape) -> Any:
    """As `broadcast_to`, which is slow."""
    cell = read(number).copy()
    return numpy.ndarray(shape, cell.dtype, cell, 0, (0,) * len(shape))


@routine("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = _ABSENT, append: Any = _ABSENT) -> Any:
    if not is_lazy(a) or not is_integer(n) or not 0 <= n <= MAX_ORDER:
        return None
    if (axis := axis_or_none(axis, a.ndim)) is None:
        return None
    if prepend is not _ABSENT or append is not _ABSENT:
        parts = [array_or_none(part) for part in (prepend, a, append) if part is not _ABSENT]
        if any(part is None for part in parts):
            return None
        if n:
            edge = a._view.cut(axis, 0, 1).shape
            a = numpy.concatenate([part if part.ndim else _repeated(part, edge) for part in parts], axis)
    for _ in range(n):
        a = _difference(a, axis)
    return a


@routine("ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    if not is_lazy(ary) or to_end is not None or to_begin is not None or ary.dtype.kind == "b":
        return None
    return _difference(ary.ravel(), 0)


def _spacing(given: Any, length: int) -> Any:
    """One number if the spacing is even, else the vector of steps. None for anything unusual."""
    if is_real_number(given):
        return given
    places = array_or_none(given)
    if places is None or places.shape != (length,) or places.dtype.kind not in "iuf":
        return None
    steps = _difference(places if places.dtype.kind == "f" else places.astype(float), 0)
    return steps[0] if (steps == steps[:1]).all() else steps


def _weighted(f: Any, axis: int, start: int, count: int, weights: tuple[Any, ...]) -> Any:
    first, second, third = [w * cut(f, axis, at, at + count) for at, w in enumerate(weights, start)]
    return first + second + third


def _edges(f: Any, axis: int, h: Any, order: int) -> tuple[Any, Any]:
    """One-sided differences at the two ends."""
    n, is_even = f.shape[axis], is_real_number(h)
    if order == 1:
        low, high = (h, h) if is_even else (h[0], h[-1])
        return _difference(cut(f, axis, 0, 2), axis) / low, _difference(cut(f, axis, -2, n), axis) / high
    if is_even:
        first, last = (-1.5 / h, 2.0 / h, -0.5 / h), (0.5 / h, -2.0 / h, 1.5 / h)
    else:
        p, q, r, s = h[0], h[1], h[-2], h[-1]
        first = -(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))
        last = s / (r * (r + s)), -(r + s) / (r * s), (2.0 * s + r) / (s * (r + s))
    return _weighted(f, axis, 0, 1, first), _weighted(f, axis, n - 3, 1, last)


def _as_one_formula(f: Any, axis: int, h: Any) -> Any:
    """For an even spacing and first-order ends, so that it fuses with what reads it."""
    layout, dtype = copy_layout(layout_of(f), "K"), numpy.result_type(f.dtype, h)
    step = layout.strides[axis]
    is_short_row = f.shape[axis] * step < MIN_ROW * min(step, MAX_CHANNELS)
    # With a narrow integer for `h`, NumPy divides in a wider dtype inside than at the ends.
    if is_short_row or dtype not in FUSED_DTYPES or dtype != numpy.result_type(f.dtype, 2.0 * h):
        return None

    def make(at_once: bool) -> Operand:
        earlier, later = neighbours(operand(f, f.dtype, at_once), axis, layout)
        end, inside = build.scalar(dtype.type(h)), build.scalar(dtype.type(2.0 * h))
        span = by_side(axis, range(1, f.shape[axis] - 1), end, inside, end, layout)
        rise = combined("subtract", (f.dtype,) * 3, [later, earlier], layout)
        return combined("divide", (dtype,) * 3, [rise, span], layout)

    return deliver(make, [f], f.dtype, layout)


def _derivative(f: Any, axis: int, h: Any, edge_order: int) -> Any:
    if is_real_number(h):
        # The backward pass of a write is a view, and that of a gather a sort.
        if edge_order == 1 and not is_recorded(f) and (slope := _as_one_formula(f, axis, h)) is not None:
            return slope
        inner = (cut(f, axis, 2, None) - cut(f, axis, None, -2)) / (2.0 * h)
    else:
        p, q = along(h[:-1], axis, f.ndim), along(h[1:], axis, f.ndim)
        weights = -q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))
        inner = _weighted(f, axis, 0, f.shape[axis] - 2, weights)
    slope = CREATORS["empty_like"](f)
    cut(slope, axis, 1, -1)[...] = inner
    cut(slope, axis, 0, 1)[...], cut(slope, axis, -1, None)[...] = _edges(f, axis, h, edge_order)
    return slope


@routine("gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    if not is_lazy(f) or f.dtype.kind == "b" or not is_integer(edge_order) or edge_order not in (1, 2):
        return None
    axes = checked_axes(axis, f.ndim)
    if len(varargs) < 2 and all(map(is_real_number, varargs)):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes) or any(f.shape[each] <= edge_order for each in axes):
        return None
    spacings = [_spacing(given, f.shape[each]) for given, each in zip(varargs, axes)]
    if any(h is None for h in spacings):
        return None
    f = f.astype(float) if f.dtype.kind in "iu" else f
    slopes = tuple([_derivative(f, each, h, edge_order) for each, h in zip(axes, spacings)])
    return slopes[0] if len(slopes) == 1 else slopes


@routine("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    if not is_lazy(y) or (place := axis_or_none(axis, y.ndim)) is None or y.shape[place] < 2:
        return None
    if x is not None:
        if (x := array_or_none(x)) is None or x.ndim not in (1, y.ndim) or x.size < 2:
            return None
        dx = along(_difference(x, 0), place, y.ndim) if x.ndim == 1 else _difference(x, place)
    elif not is_real_number(dx):
        return None
    return (dx * (cut(y, place, 1, None) + cut(y, place, None, -1)) / 2.0).sum(place)


@routine("unwrap")
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> Any:
    if not is_lazy(p) or p.dtype.kind != "f" or type(period) not in (int, float):
        return None
    if discont is not None and not is_real_number(discont):
        return None
    if (axis := axis_or_none(axis, p.ndim)) is None or p.shape[axis] < 2:
        return None
    half, steps = period / 2, _difference(p, axis)
    folded = (steps + half) % period - half
    folded = where((folded == -half) & (steps > 0), half, folded)  # a step of half a period keeps its sign
    jumps = where(abs(steps) < (half if discont is None else discont), 0, folded - steps)
    answer = p.copy("K")
    cut(answer, axis, 1, None)[...] = cut(p, axis, 1, None) + jumps.cumsum(axis)
    return answer
