"""`take` and `take_along_axis`."""

import functools
from typing import Any

import numpy

from ...graph.build import Operand
from ...graph.maps import combined, integer
from ...graph.terms import INT64
from ...graph.views import View, contiguous
from ...settings import settings
from ..array import ndarray
from ..building import is_small
from ..gathering import as_indices, check_bounds, from_the_end, gather
from ..mapping import layout_as, miniature, picked_at_once
from ..operands import as_source, is_worth_mapping, written_to
from .table import routine


def _wrapped(index: Operand, length: int, layout: View) -> Operand:
    return combined("remainder", (INT64,) * 3, [index, integer(length)], layout)


def _clipped(index: Operand, length: int, layout: View) -> Operand:
    return combined("clip", (INT64,) * 4, [index, integer(0), integer(length - 1)], layout)


_MODES = {"raise": from_the_end, "wrap": _wrapped, "clip": _clipped}


def _operands(a: Any, indices: Any, axis: Any) -> tuple[ndarray, ndarray, int] | None:
    source: Any = as_source(a)
    picks = as_indices(indices)
    if source is None or picks is None or not source.ndim or not isinstance(axis, int | numpy.integer | None):
        return None
    if axis is None:
        return source.reshape(-1), picks, 0
    return source, picks, numpy.lib.array_utils.normalize_axis_index(int(axis), source.ndim)


@routine("take", "ndarray.take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> ndarray | None:
    if out is not None:
        return written_to(out, take(a, indices, axis, None, mode))
    stays_small = is_small(a, indices) and (axis is None or a.size * indices.size < settings.eager_below)
    found = None if stays_small or mode not in _MODES else _operands(a, indices, axis)
    if found is None:
        return None
    source, picks, axis = found
    shape = (*source.shape[:axis], *picks.shape, *source.shape[axis + 1 :])
    if not is_worth_mapping([source, picks], shape):
        return picked_at_once(functools.partial(numpy.take, axis=axis, mode=mode), source, picks)
    if mode == "raise":
        check_bounds(picks, axis, source.shape[axis])
    follows = [*range(axis), None, *range(axis + picks.ndim, len(shape))]
    return gather(source, follows, {axis: (picks, source.ndim - 1 - axis)}, contiguous(shape), _MODES[mode])


@routine("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> ndarray | None:
    found = None if is_small(arr, indices) else _operands(arr, indices, axis)
    if found is None or found[0].ndim != found[1].ndim:
        return None
    source, picks, axis = found
    lengths = [(1 if each == axis else n, m) for each, (n, m) in enumerate(zip(source.shape, picks.shape))]
    shape = tuple(map(max, lengths))
    if any(n != m and 1 not in (n, m) for n, m in lengths):
        return None
    if not is_worth_mapping([source, picks], shape):
        return picked_at_once(functools.partial(numpy.take_along_axis, axis=axis), source, picks)
    check_bounds(picks, axis, source.shape[axis])
    layout = layout_as(numpy.take_along_axis(miniature(source), miniature(picks, INT64), axis), shape)
    follows = [None if each == axis else each for each in range(len(shape))]
    return gather(source, follows, {axis: (picks, 0)}, layout)
