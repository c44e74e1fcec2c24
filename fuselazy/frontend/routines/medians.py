"""Medians. Those of many short runs fuse, as over a stack of frames; the rest are found as quantiles are."""

import math
from typing import Any

import numpy

from ...graph.terms import BASIC_DTYPES, FLOAT64
from ...planner.choices import CAPACITIES
from ...planner.estimates import MAX_UNROLL
from ..elementwise import where
from ..mapping import laid_out, miniature
from ..operands import cut, is_lazy, some_axes
from ..selection import kmin
from .quantiles import long_median
from .ranks import Runs, as_runs, compute_network, run_length, suits_network
from .table import routine


def _middle(length: int, may_have_nan: bool = False) -> range:
    """The ranks that a median may need."""
    return range(0 if may_have_nan else (length - 1) // 2, length // 2 + 1)


def _by_network(runs: Runs) -> Any:
    middle = runs.ranked(_middle(runs.length))
    dtype = runs.dtype if runs.dtype.kind == "f" else FLOAT64
    return sum(each.astype(dtype) for each in middle) / len(middle)


def _suits_network_without_nan(a: Any, length: int) -> bool:
    ranks = _middle(length, may_have_nan=a.dtype.kind == "f")
    return suits_network(a, length, ranks, after=2 * len(ranks))


def _without_nan(runs: Runs) -> Any:
    """Each run has a middle of its own."""
    low, *others = runs.ranked(_middle(runs.length, may_have_nan=True), is_nan_last=True)
    high, count = low, sum((each == each).astype(f"i{runs.dtype.itemsize}") for each in runs.elements())
    for rank, value in enumerate(others, 1):
        low, high = where(count > 2 * rank, value, low), where(count >= 2 * rank, value, high)
    return where(count & 1 == 1, low + 0, (low + 0 + high) / 2)


def _by_selection(runs: Any, axis: int) -> Any:
    length = runs.shape[axis]
    middle = cut(kmin(runs, length // 2 + 1, axis), axis, (length - 1) // 2, None).mean(axis)
    if runs.dtype.kind == "f":
        middle = where(numpy.isnan(runs).any(axis), math.nan, middle)
    answer = numpy.empty_like(runs[(*[slice(None)] * axis, 0)], middle.dtype)
    answer[...] = middle
    return answer


@routine("median")
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    if out is not None or overwrite_input is not False or type(keepdims) is not bool:
        return None
    axes = some_axes(axis, a.ndim) if is_lazy(a) and a.dtype in BASIC_DTYPES else None
    if axes is None or (length := run_length(a, axes)) // 2 >= CAPACITIES[-1]:
        return long_median(a, axis, keepdims, skips_nan=False)
    if length <= MAX_UNROLL:
        middle = _by_network(Runs(a, axes))
    elif suits_network(a, length, _middle(length), after=2):
        compute_network(middle := _by_network(Runs(a, axes)))
    else:
        middle = _by_selection(*as_runs(a, axes))
    return numpy.expand_dims(middle, axes) if keepdims else middle


@routine("nanmedian")
def nanmedian(a: Any, axis: Any = None, *args: Any, keepdims: Any = False, **kwargs: Any) -> Any:
    if args or kwargs or type(keepdims) is not bool:
        return None
    axes = some_axes(axis, a.ndim) if is_lazy(a) and a.dtype in BASIC_DTYPES else None
    if not axes or not _suits_network_without_nan(a, run_length(a, axes)):
        return long_median(a, axis, keepdims, skips_nan=True)
    middle = (_without_nan if a.dtype.kind == "f" else _by_network)(Runs(a, axes))
    compute_network(middle := laid_out(middle, numpy.nanmedian(miniature(a, a.dtype), axis)))
    return numpy.expand_dims(middle, axes) if keepdims else middle
