"""From positions in a flat array to those on its axes, and back."""

import math
from typing import Any

import numpy

from ...graph.terms import INT64
from ..gathering import as_indices, lies_within
from ..operands import are_lazy, common_shape, integers_or_none, is_lazy, is_one_of
from .broadcasts import MAX_AXES
from .table import routine


def _lengths(shape: Any, order: Any) -> list[int] | None:
    """None for whatever NumPy should refuse."""
    lengths = integers_or_none(shape)
    is_valid = lengths and len(lengths) <= MAX_AXES and min(lengths) > 0 and math.prod(lengths) < 1 << 63
    return lengths if is_valid and is_one_of(order, "C", "F") else None


def unravelled(flat: Any, lengths: list[int]) -> tuple[Any, ...]:
    found: list[Any] = []
    for length in lengths[:0:-1]:
        flat, found = flat // length, [flat % length, *found]
    return flat, *found


@routine("unravel_index")
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    if not is_lazy(indices) or indices.dtype.kind not in "iu" or not indices.ndim:
        return None
    if (lengths := _lengths(shape, order)) is None or not lies_within(indices, 0, math.prod(lengths)):
        return None
    step = 1 if order == "C" else -1
    return unravelled(indices.astype(INT64), lengths[::step])[::step]


@routine("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    if not (are_lazy(*multi_index) if type(multi_index) in (list, tuple) else is_lazy(multi_index)):
        return None
    if (lengths := _lengths(dims, order)) is None or getattr(multi_index, "ndim", 2) < 2:
        return None
    modes = mode if type(mode) in (list, tuple) else [mode] * len(lengths)
    if not len(multi_index) == len(modes) == len(lengths):
        return None
    if not all(is_one_of(each, "raise", "wrap", "clip") for each in modes):
        return None
    indices: list[Any] = list(map(as_indices, multi_index))
    # For other layouts, NumPy's result lies as all of them together suggest.
    if not all(each is not None and (each.ndim < 2 or each.flags.c_contiguous) for each in indices):
        return None
    if not all(each.ndim for each in indices) or not common_shape(*(each.shape for each in indices)):
        return None
    flat, is_valid = 0, True
    for index, length, how in [*zip(indices, lengths, modes)][:: 1 if order == "C" else -1]:
        index = index.astype(INT64)
        if how == "raise":
            is_valid = is_valid & (index >= 0) & (index < length)
        else:
            index = index % length if how == "wrap" else index.clip(0, length - 1)
        flat = flat * length + index
    return flat if is_valid is True or numpy.all(is_valid) else None
