"""Medians. Those of many short runs fuse, as over a stack of frames; the rest are found as quantiles are."""

import math
from typing import Any

import numpy

from ...graph.terms import BASIC_DTYPES, FLOAT64
from ...planner.choices import CAPACITIES
from ...planner.estimates import MAX_UNROLL
from ..elementwise import where
from ..operands import cut, is_lazy, some_axes
from ..selection import kmin
from .exchanges import exchanged, extremes
from .quantiles import long_median
from .table import routine


def _by_exchanges(runs: Any, axis: int) -> Any:
    length, items = runs.shape[axis], exchanged(runs, axis, extremes)
    middle = [each.squeeze(axis) for each in items[(length - 1) // 2 : length // 2 + 1]]
    dtype = runs.dtype if runs.dtype.kind == "f" else FLOAT64
    return sum(each.astype(dtype) for each in middle) / len(middle)


def _by_selection(runs: Any, axis: int) -> Any:
    length = runs.shape[axis]
    middle = cut(kmin(runs, length // 2 + 1, axis), axis, (length - 1) // 2, None).mean(axis)
    if runs.dtype.kind == "f":
        middle = where(numpy.isnan(runs).any(axis), math.nan, middle)
    laid_out = numpy.empty_like(runs[(*[slice(None)] * axis, 0)], middle.dtype)
    laid_out[...] = middle
    return laid_out


@routine("median")
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    if out is not None or overwrite_input is not False or type(keepdims) is not bool:
        return None
    axes = some_axes(axis, a.ndim) if is_lazy(a) and a.dtype in BASIC_DTYPES else None
    if axes is None or (length := math.prod([a.shape[each] for each in axes])) // 2 >= CAPACITIES[-1]:
        return long_median(a, axis, keepdims, skips_nan=False)
    if len(axes) == 1:
        runs, axis = a.copy("K"), axes[0]
    else:
        kept = [each for each in range(a.ndim) if each not in axes]
        runs, axis = a.transpose(kept + sorted(axes)), len(kept)
        runs = runs.reshape(*runs.shape[:axis], length).copy("K")
    middle = (_by_exchanges if length <= MAX_UNROLL else _by_selection)(runs, axis)
    return numpy.expand_dims(middle, axes) if keepdims else middle


@routine("nanmedian")
def nanmedian(a: Any, axis: Any = None, *args: Any, keepdims: Any = False, **kwargs: Any) -> Any:
    return None if args or kwargs or type(keepdims) is not bool else long_median(a, axis, keepdims, True)
