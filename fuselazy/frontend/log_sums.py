"""`logsumexp`, which NumPy lacks."""

import math
from typing import Any

import numpy

from ..graph import build
from ..graph.build import Operand
from ..graph.maps import cost_to_move
from ..graph.terms import BOOL, FLOAT32, FLOAT64, DType
from ..graph.views import SHORT_ROW, Shape
from ..planner.estimates import STORE_COST
from . import fallback
from .building import as_array, as_input, can_change, operand, wants_kernel
from .operands import checked_axes
from .reductions import answer_with

CACHED_ROW = 1 << 15  # elements


def _eager_logsumexp(host: Any, axes: Shape, keepdims: bool) -> Any:
    top = host.max(axes, keepdims=True, initial=-numpy.inf)
    shift = numpy.where(numpy.isfinite(top), top, 0)
    with numpy.errstate(all="ignore"):  # as silent as the kernel
        total = numpy.log(numpy.exp(host - shift).sum(axes, keepdims=True)) + shift
    return total if keepdims else numpy.asarray(total).squeeze(axes)[()]


def _has_rows_in_cache(x: Operand, axes: Shape) -> bool:
    """Whether one kernel can go twice through the elements of each result, and store none of them."""
    node, view = x
    length = math.prod([view.shape[axis] for axis in axes])
    if node.is_expansion or not 1 < length < view.size or cost_to_move(node) > STORE_COST:
        return False
    order = [axis for axis in view.memory_order() if view.shape[axis] > 1]
    is_row = all(axis in axes for axis in order[-sum(axis in axes for axis in order) :])
    return length <= (CACHED_ROW if is_row else SHORT_ROW)


def _logsumexp_in_two_passes(x: Operand, dtype: DType, axes: Shape, keepdims: bool) -> Operand:
    """The reducer's one pass has to rescale its sum at every step, and between every two lanes."""

    def apply(name: str, *operands: Operand) -> Operand:
        return build.apply(name, (dtype,) * (len(operands) + 1), operands)

    top = build.reduce("max", dtype, x, axes, keepdims=True)
    sides = [build.apply("isfinite", (dtype, BOOL), [top]), top, build.scalar(dtype.type(0))]
    shift = build.apply("where", (BOOL, dtype, dtype, dtype), sides)
    total = build.reduce("float_sum", dtype, apply("exp", apply("subtract", x, shift)), axes, keepdims=True)
    node, view = apply("add", apply("log", total), shift)
    return node, view if keepdims else view.transpose([a for a in range(len(view.shape)) if a not in axes])


def logsumexp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """`log(exp(a).sum(axis, keepdims=keepdims))`, in one kernel and with no overflow.

    The result is float32 for float32, and float64 for the other real dtypes.
    """
    a = as_array(a)
    if a.dtype.kind not in "biuf":
        raise TypeError(f"logsumexp takes real numbers, not {a.dtype}")
    dtype = FLOAT32 if a.dtype == FLOAT32 else FLOAT64
    axes = checked_axes(axis, a.ndim)
    if as_input(a) is None or not wants_kernel([a]):
        return fallback.call(lambda x: _eager_logsumexp(numpy.asarray(x, dtype), axes, keepdims), (a,), {}, 1)
    at_once = can_change(a)
    x, axes = operand(a, dtype, at_once), tuple(sorted(axes))
    if not x[0].is_recorded and _has_rows_in_cache(x, axes):  # the reducer has a simpler gradient
        value = _logsumexp_in_two_passes(x, dtype, axes, bool(keepdims))
    else:
        value = build.reduce("logsumexp", dtype, x, axes, bool(keepdims))
    return answer_with(value, at_once)
