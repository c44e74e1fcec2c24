"""Reading through an index. Basic indices make views, arrays of integers gather, and masks are put off."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy

from ..graph.nodes import FORMS_KEPT
from ..graph.terms import BOOL, BYTE, INT64
from ..graph.views import Shape, View
from . import fallback, intake, masks, positions
from .array import (
    is_recorded,
    is_stored,
    ndarray,
    plain_view,
    stand_in,
    view_of,
)
from .building import as_input, operand
from .gathering import as_indices, check_bounds, gather, index_shape
from .listed import as_listed
from .mapping import deliver, layout_as, miniature_of, picked_at_once, without_offset
from .operands import as_source, axis_or_none, is_integer, is_large, is_worth_mapping
from .reading import read
from .unsettled import settled

EVERYTHING = slice(None)


def is_basic(item: Any) -> bool:
    return type(item) is slice or item is None or item is Ellipsis or is_integer(item)


def is_mask(item: Any) -> bool:
    return type(item) in (ndarray, numpy.ndarray) and item.dtype == BOOL and item.ndim > 0


def takes_axis(item: Any) -> bool:
    return item is not None and item is not Ellipsis


def has_ellipsis(items: tuple[Any, ...]) -> bool:
    """`in` would compare it with each element of an array."""
    return any(item is Ellipsis for item in items)


def picked_view(array: ndarray, items: tuple[Any, ...]) -> View:
    """The view that a basic index picks."""
    offset, old_shape, old_strides = array._view
    ellipses = items.count(...)
    skipped = len(old_shape) - len(items) + items.count(None) + ellipses
    if skipped < 0 or ellipses > 1 or len(items) + len(old_shape) > 64:
        stand_in(array)[items]  # raises NumPy's error
    shape: list[int] = []
    strides: list[int] = []
    axis = 0
    for item in items if ellipses or not skipped else (*items, ...):
        if type(item) is slice:
            start, stop, step = item.indices(old_shape[axis])
            n, stride = len(range(start, stop, step)), old_strides[axis]
            offset += start * stride
            shape.append(n)
            strides.append(stride * step if n > 1 else stride)
            axis += 1
        elif item is None:
            shape.append(1)
            strides.append(0)
        elif item is Ellipsis:
            shape += old_shape[axis : axis + skipped]
            strides += old_strides[axis : axis + skipped]
            axis += skipped
        elif -(n := old_shape[axis]) <= (index := int(item)) < n:
            offset += index % n * old_strides[axis]
            axis += 1
        else:
            stand_in(array)[items]  # raises NumPy's error
    return View(0 if 0 in shape else offset, tuple(shape), tuple(strides))


def shows_element(view: View, items: tuple[Any, ...]) -> bool:
    return not view.shape and not has_ellipsis(items)


def items_of(key: Any) -> tuple[Any, ...]:
    return tuple(map(settled, key)) if type(key) is tuple else (settled(key),)


def around_mask(array: ndarray, items: tuple[Any, ...]) -> tuple[ndarray, Any, int] | None:
    """If one mask is all that is not basic: the view with its axes whole, the mask, and its first axis."""
    places = [place for place, item in enumerate(items) if not is_basic(item)]
    if len(places) != 1 or array._host is not None or not is_mask(mask := items[places[0]]):
        return None
    before, after = items[: places[0]], items[places[0] + 1 :]
    if sum(map(takes_axis, items)) - 1 + mask.ndim > array.ndim:
        return None
    if len(items) > 1:
        array = view_of(array, picked_view(array, (*before, *[EVERYTHING] * mask.ndim, *after)))
    if has_ellipsis(before):
        start = array.ndim - mask.ndim - sum(not is_integer(item) for item in after)
    else:
        start = sum(not is_integer(item) for item in before)
    return (array, mask, start) if array.shape[start : start + mask.ndim] == mask.shape else None


def under_mask(array: ndarray, items: tuple[Any, ...]) -> tuple[ndarray, Any, int] | None:
    """The same, if it is worth a pass. Beside an integer, NumPy may move the masked axes to the front."""
    if (found := around_mask(array, items)) is None:
        return None
    _, mask, start = found
    return None if (start and any(map(is_integer, items))) or masks.is_sparse(array, mask) else found


def _with_positions(array: ndarray, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """With the positions of its true elements for each small mask along one axis of a stored array."""
    masked = [place for place, item in enumerate(items) if is_mask(item)]
    if array._host is not None or any(items[at].ndim > 1 or is_large(items[at].size) for at in masked):
        return items
    taken = list(map(takes_axis, items))
    found = {}
    for place in masked:
        from_end = has_ellipsis(items[:place])
        axis = axis_or_none(-sum(taken[place:]) if from_end else sum(taken[:place]), array.ndim)
        if axis is None or array.shape[axis] != items[place].size:
            return items
        found[place] = numpy.flatnonzero(read(as_input(items[place])))
    return _with(items, found)


def _with(items: tuple[Any, ...], changes: Mapping[int, Any]) -> tuple[Any, ...]:
    return tuple([changes.get(place, item) for place, item in enumerate(items)])


def as_basic(items: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """With integers for 0-d arrays of integers, if that makes the index a basic one."""
    arrays = [(place, item) for place, item in enumerate(items) if not is_basic(item)]
    if not all(
        type(a) in (ndarray, numpy.ndarray) and not a.ndim and a.dtype.kind in "iu" for _, a in arrays
    ):
        return None
    return _with(items, {place: int(item) for place, item in arrays})


class _Arrangement(NamedTuple):
    """How the axes of a gather's source and of its arrays of indices make those of its result."""

    shape: Shape
    axes: list[int]  # of the source, for each array
    follows: list[int | None]
    after: int  # how many axes of the result follow those of the arrays


# An index with a view for each array or integer, and None for each other axis. It keeps its ellipsis.
_Pattern = tuple[Any, ...]


@functools.lru_cache(maxsize=FORMS_KEPT)
def _arrangement(source: Shape, pattern: _Pattern) -> _Arrangement:
    places = [place for place, item in enumerate(pattern) if type(item) is View]
    skipped = len(source) - len(pattern)
    axes = [place + skipped * has_ellipsis(pattern[:place]) for place in places]
    rest = [axis for axis in range(len(source)) if axis not in axes]
    first = axes[0] if places[-1] - places[0] < len(places) else 0  # apart, their axes come first
    common, lengths = index_shape([pattern[at].shape for at in places]), [source[axis] for axis in rest]
    shape = (*lengths[:first], *common, *lengths[first:])
    follows = dict(zip(rest, [*range(first), *range(first + len(common), len(shape))]))
    return _Arrangement(shape, axes, list(map(follows.get, range(len(source)))), len(rest) - first)


@functools.lru_cache(maxsize=FORMS_KEPT)
def _layout(source: View, pattern: _Pattern, shape: Shape) -> View:
    small_key = [miniature_of(item, INT64) if type(item) is View else item or EVERYTHING for item in pattern]
    return layout_as(miniature_of(source, BYTE)[tuple(small_key)], shape)


def gathered(array: ndarray, items: tuple[Any, ...]) -> Any:
    """`array[items]` if the others beside the basic items are arrays of integers, and else None."""
    picks: dict[int, Any] = {}
    pattern: list[Any] = []
    for place, item in enumerate(items):
        if type(item) is slice or item is None or item is Ellipsis:
            pattern.append(item if item is Ellipsis else None)
        elif (indices := as_indices(item)) is None:
            return None
        else:
            picks[place] = indices
            pattern.append(without_offset(indices))
    if (source := as_source(array)) is None:
        return None
    if len(picks) < len(items) or len(items) > source.ndim:
        # Each array keeps a whole axis here, so that no integer can make this a scalar.
        source = source[_with(items, dict.fromkeys(picks, EVERYTHING))]
    shape, axes, follows, after = _arrangement(lengths := source.shape, tuple(pattern))
    if not is_worth_mapping([source, *picks.values()], shape):
        return picked_at_once(
            lambda host, *hosts: host[_with(items, dict(zip(picks, hosts)))], array, *picks.values()
        )
    for (place, each), axis in zip(picks.items(), axes):
        check_bounds(each, axis - sum([item is None for item in items[:place]]), lengths[axis])
    layout = _layout(without_offset(source), tuple(pattern), shape)
    if (listed := as_listed(array, items)) is not None and len(listed.keys) == 1:
        part = source[listed.keys[0]]
        return deliver(lambda at_once: operand(part, part.dtype, at_once), [part], part.dtype, layout)
    return gather(source, follows, {axis: (each, after) for axis, each in zip(axes, picks.values())}, layout)


def has_only_long_indices(items: tuple[Any, ...]) -> bool:
    """The usual index of a gather, which needs no other look."""
    for item in items:
        if not is_stored(item) or not item._view.shape:
            return False
        if item._storage.node.form.dtype.kind not in "iu" or not is_large(item._view.size):
            return False
    return bool(items)


def has_only_index_arrays(items: tuple[Any, ...]) -> bool:
    """Of integers and with axes, beside slices. Such an index needs no look for masks or for 0-d arrays."""
    for item in items:
        is_array = type(item) is ndarray or type(item) is numpy.ndarray
        if type(item) is not slice and not (is_array and item.dtype.kind in "iu" and item.ndim):
            return False
    return True


def _selected(array: ndarray, items: tuple[Any, ...]) -> masks.Selected | None:
    masked = under_mask(array, items)
    return None if masked is None else masks.select(*masked)


def _get_advanced(array: ndarray, key: Any, items: tuple[Any, ...]) -> Any:
    was_stored = array._host is None  # a read below may make it plain
    if (selected := _selected(array, items)) is not None:
        return selected
    basic = as_basic(items)
    if basic is None and (picked := gathered(array, _with_positions(array, items))) is not None:
        return picked
    if basic is not None and was_stored:
        picked = getitem(array, basic)
        return picked.copy("K") if type(picked) is ndarray else picked  # type: ignore[attr-defined]
    if was_stored and any(type(item) in (ndarray, numpy.ndarray) and not item.size for item in items):
        return fallback.call(operator.getitem, (stand_in(array), key), {}, 2)  # no value is needed
    # Only an index that holds an array is sure to copy.
    copies = any(type(item) in (ndarray, numpy.ndarray, list) for item in items)
    return fallback.call(operator.getitem, (array, key), {}, writes_from=2 if copies else 0)


def getitem(self: ndarray, key: Any) -> Any:
    by_mask = positions.with_mask(self, key)
    if by_mask and (selected := _selected(self, by_mask)) is not None:
        return selected
    host, items = self._host, items_of(key)
    if not all(map(is_basic, items)):
        return _get_advanced(self, key, items)
    if host is not None:
        picked = host[key]
        if type(picked) is not numpy.ndarray:
            return picked
        return intake.adopt(picked) if picked.base is None else plain_view(self, picked)
    view = picked_view(self, items)
    if not shows_element(view, items):
        return view_of(self, view)
    if is_recorded(self):
        return view_of(self, view).copy()  # type: ignore[attr-defined]
    buffer = self._storage.node.buffer
    if buffer is None or buffer.flat is None:
        return read(view_of(self, view))[()]
    return buffer.flat[view.offset]
