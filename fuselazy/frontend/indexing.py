"""Reading and writing through an index. Basic indices make views, and masks write through `where`."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy

from ..graph import build
from ..graph.nodes import lock
from ..graph.terms import BOOL, INT64
from ..graph.views import Shape, View
from ..runtime.transfers import on_host
from ..settings import settings
from . import fallback, foreign, intake, masks
from .array import (
    is_on_gpu,
    is_pending,
    is_recorded,
    layout_of,
    ndarray,
    plain,
    plain_view,
    stand_in,
    view_of,
)
from .building import (
    PYTHON_NUMBERS,
    RAW_ARRAYS,
    as_input,
    check_writeable,
    errors_are_trapped,
    keep_bounded,
    operand,
    takes_lazy_writes,
    wants_kernel,
    write,
)
from .gathering import as_indices, check_bounds, common_shape, gather
from .mapping import layout_as, miniature, picked_at_once
from .operands import as_source, axis_or_none, is_integer, is_large, is_worth_mapping
from .reading import export, read
from .recorded import write_through
from .unsettled import is_unsettled, settled

_SIMPLE_KEYS = (int, slice, tuple)
_EVERYTHING = slice(None)


def _is_basic(item: Any) -> bool:
    return type(item) is slice or item is None or item is Ellipsis or is_integer(item)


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


def _is_element(view: View, items: tuple[Any, ...]) -> bool:
    return not view.shape and not any(item is Ellipsis for item in items)


def _items_of(key: Any) -> tuple[Any, ...]:
    return tuple(map(settled, key)) if type(key) is tuple else (settled(key),)


def _under_mask(array: ndarray, items: tuple[Any, ...]) -> tuple[ndarray, Any] | None:
    """A view and a mask on its leading axes, if only integers come before the mask and basic items after."""
    place = next((place for place, item in enumerate(items) if not is_integer(item)), None)
    if place is None or array._host is not None or not _is_mask(mask := items[place]):
        return None
    before, after = items[:place], items[place + 1 :]
    if not all(map(_is_basic, after)) or array.shape[place : place + mask.ndim] != mask.shape:
        return None
    if masks.is_sparse(array, mask):
        return None
    if len(items) == 1:
        return array, mask
    return view_of(array, picked_view(array, (*before, *[_EVERYTHING] * mask.ndim, *after))), mask


def _with_positions(array: ndarray, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """With the positions of its true elements for each small mask along one axis of a stored array."""
    masked = [place for place, item in enumerate(items) if _is_mask(item)]
    if array._host is not None or any(items[at].ndim > 1 or is_large(items[at].size) for at in masked):
        return items
    taken = [item is not None and item is not Ellipsis for item in items]
    positions = {}
    for place in masked:
        from_end = any(item is Ellipsis for item in items[:place])
        axis = axis_or_none(-sum(taken[place:]) if from_end else sum(taken[:place]), array.ndim)
        if axis is None or array.shape[axis] != items[place].size:
            return items
        positions[place] = numpy.flatnonzero(read(as_input(items[place])))
    return _with(items, positions.items())


def _with(items: tuple[Any, ...], changes: Iterable[tuple[int, Any]]) -> tuple[Any, ...]:
    return tuple((dict(enumerate(items)) | dict(changes)).values())


def _as_basic(items: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """With integers for 0-d arrays of integers, if that makes the index a basic one."""
    arrays = [(place, item) for place, item in enumerate(items) if not _is_basic(item)]
    if not all(
        type(a) in (ndarray, numpy.ndarray) and not a.ndim and a.dtype.kind in "iu" for _, a in arrays
    ):
        return None
    return _with(items, [(place, int(item)) for place, item in arrays])


def _gathered(array: ndarray, items: tuple[Any, ...]) -> Any:
    """`array[items]` if the others beside the basic items are arrays of integers, and else None."""
    picks: dict[int, Any] = {
        place: as_indices(item) for place, item in enumerate(items) if not _is_basic(item) or is_integer(item)
    }
    source: Any = as_source(array)
    if source is None or any(each is None for each in picks.values()):
        return None
    # Each array keeps a whole axis here, so that no integer can make this a scalar.
    source = source[_with(items, dict.fromkeys(picks, _EVERYTHING).items())]
    skipped = source.ndim - len(items)
    axes = [place + skipped * any(item is Ellipsis for item in items[:place]) for place in picks]
    rest = [axis for axis in range(source.ndim) if axis not in axes]
    first = axes[0] if max(picks) - min(picks) < len(picks) else 0  # apart, their axes come first
    common, lengths = common_shape(list(picks.values())), [source.shape[axis] for axis in rest]
    shape = (*lengths[:first], *common, *lengths[first:])
    if not is_worth_mapping([source, *picks.values()], shape):
        return picked_at_once(
            lambda host, *hosts: host[_with(items, zip(picks, hosts))], array, *picks.values()
        )
    for (place, each), axis in zip(picks.items(), axes):
        check_bounds(each, axis - sum(item is None for item in items[:place]), source.shape[axis])
    small_key = [
        miniature(picks[place], INT64) if place in picks else item for place, item in enumerate(items)
    ]
    small_key = [_EVERYTHING if type(item) is slice or item is None else item for item in small_key]
    layout = layout_as(miniature(source)[tuple(small_key)], shape)
    follows = dict(zip(rest, [*range(first), *range(first + len(common), len(shape))]))
    indices = {axis: (each, len(rest) - first) for axis, each in zip(axes, picks.values())}
    return gather(source, [follows.get(axis) for axis in range(source.ndim)], indices, layout)


def getitem(self: ndarray, key: Any) -> Any:
    host, items = self._host, _items_of(key)
    if host is not None and all(map(_is_basic, items)):
        picked = host[key]
        if type(picked) is not numpy.ndarray:
            return picked
        return intake.adopt(picked) if picked.base is None else plain_view(self, picked)
    if host is not None or not all(map(_is_basic, items)):
        if (masked := _under_mask(self, items)) and (selected := masks.select(*masked)) is not None:
            return selected
        basic = _as_basic(items)
        if basic is None and (gathered := _gathered(self, _with_positions(self, items))) is not None:
            return gathered
        if basic is not None and host is None:
            picked = getitem(self, basic)
            return picked.copy("K") if type(picked) is ndarray else picked  # type: ignore[attr-defined]
        # Only an index that holds an array is sure to copy.
        copies = any(type(item) in (ndarray, numpy.ndarray, list) for item in items)
        return fallback.call(operator.getitem, (self, key), {}, writes_from=2 * copies)
    view = picked_view(self, items)
    if not _is_element(view, items):
        return view_of(self, view)
    if is_recorded(self):
        return view_of(self, view).copy()  # type: ignore[attr-defined]
    buffer = self._storage.node.buffer
    return (
        read(view_of(self, view))[()] if buffer is None or buffer.flat is None else buffer.flat[view.offset]
    )


def _converted(value: Any, target: ndarray) -> Any:
    """The value as an input, with all that is not yet an array converted as assignment converts it."""
    if type(settled(value)) is ndarray or type(value) in RAW_ARRAYS:
        converted = None if value.dtype.kind == "c" != target.dtype.kind else as_input(value)  # NumPy warns
        return (
            None if converted is None or (value.dtype != target.dtype and errors_are_trapped()) else converted
        )
    if type(value) in (bool, *PYTHON_NUMBERS) or isinstance(value, numpy.generic):
        cell = numpy.empty((), target.dtype)
        cell[...] = value
        return plain(cell)
    if foreign.is_foreign(value):
        return as_input(value)
    if type(value) in (list, tuple):
        host = numpy.array(value, target.dtype)
        return plain(host) if host.ndim <= target.ndim else None
    return None


def _fits(shape: Shape, target: Shape) -> bool:
    """Whether assignment can broadcast it. Unlike a ufunc, it drops extra leading axes of length 1."""
    padded = (1,) * (len(shape) - len(target)) + target
    return all(n in (1, m) for n, m in zip(reversed(shape), reversed(padded)))


def _last_axes(value: build.Operand, ndim: int) -> build.Operand:
    node, view = value
    return node, view.transpose(range(max(len(view.shape) - ndim, 0), len(view.shape)))


def _write_at_once(target: ndarray, key: Any, value: Any) -> bool:
    """A small write straight into the buffer, if nothing else needs the old value."""
    if target.size >= settings.eager_below or is_pending(target) or is_on_gpu(target):
        return False
    if type(value) is ndarray and is_pending(value):
        return False
    values = read(value) if type(value) is ndarray else value
    with lock:
        buffer = target._storage.writable_buffer()
        if buffer is not None:
            on_host(buffer).remote = None
            buffer.show(target._view)[key] = values
    return buffer is not None


def assign(target: ndarray, value: Any) -> bool:
    """`target[...] = value` for a stored array. False if NumPy has to do it."""
    is_stored = type(value) is ndarray and value._host is None
    if is_stored and value._storage is target._storage and value._view == target._view:
        return True  # the second half of `a[i] += b`
    source = _converted(value, target)
    if source is None:
        return False
    if not _fits(source.shape, target.shape):
        raise ValueError(
            f"could not broadcast input array from shape {source.shape} into shape {target.shape}"
        )
    if not target.size or _write_at_once(target, ..., source):
        return True
    if takes_lazy_writes(target):
        write(target, _last_axes(operand(source, target.dtype), target.ndim))
    else:
        values = read(source)
        export(target)[...] = values
    return True


def _is_mask(item: Any) -> bool:
    return type(item) in (ndarray, numpy.ndarray) and item.dtype == BOOL and item.ndim > 0


def _assign_masked(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    """A write through one mask, of a value that is constant along the masked axes or is pending."""
    places = [place for place, item in enumerate(items) if not _is_basic(item)]
    if len(places) != 1 or not _is_mask(items[places[0]]) or not takes_lazy_writes(array):
        return False
    keep_bounded(array)
    before, mask, after = items[: places[0]], as_input(items[places[0]]), items[places[0] + 1 :]
    if sum(item is not None and item is not Ellipsis for item in items) - 1 + mask.ndim > array.ndim:
        return False
    target = view_of(array, picked_view(array, (*before, *[_EVERYTHING] * mask.ndim, *after)))
    if any(item is Ellipsis for item in before):
        start = target.ndim - mask.ndim - sum(not is_integer(item) for item in after)
    else:
        start = sum(not is_integer(item) for item in before)
    stop = start + mask.ndim
    if (
        target.shape[start:stop] != mask.shape
        or not wants_kernel([target, mask])
        or masks.is_sparse(target, mask)
    ):
        return False
    source = _converted(numpy.asarray(value) if isinstance(value, numpy.generic) else value, target)
    selection = (*target.shape[:start], 1, *target.shape[stop:])
    if source is None or source.ndim > len(selection):
        return False
    if source.size > 1 and any(map(is_integer, items)):  # NumPy may then move the masked axes to the front
        return False
    padded = (1,) * (len(selection) - source.ndim) + source.shape
    if not _fits((*padded[:start], 1, *padded[start + 1 :]), selection):
        return False
    flags, lengths = operand(mask, BOOL), (1,) * mask.ndim
    if padded[start] != 1:
        is_worth_it = start > 0 and type(source) is ndarray and is_pending(source)
        source, lengths = (
            masks.spread(source.reshape(padded), flags, start) if is_worth_it else None,
            mask.shape,
        )
        if source is None:
            return False
    check_writeable(array, "assignment destination")

    def spread(x: build.Operand, shape: Shape) -> build.Operand:
        return x[0], x[1].reshape(shape) or x[1]  # adding axes of length 1 never fails

    dtype = target.dtype
    operands = [
        spread(flags, mask.shape + (1,) * (target.ndim - stop)),
        spread(operand(source, dtype), padded[:start] + lengths + padded[start + 1 :]),
        operand(target, dtype),
    ]
    write(target, build.apply("where", (BOOL, dtype, dtype, dtype), operands, layout_of(target)))
    return True


def _assign_selected(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    """A write through a mask on the leading axes, of a value for each selected element."""
    if (masked := _under_mask(array, items)) is None or not takes_lazy_writes(array):
        return False
    array, mask = masked
    if not wants_kernel([as_input(array)]) or errors_are_trapped():
        return False
    check_writeable(array, "assignment destination")
    flags, dtype = operand(as_input(mask), BOOL), array.dtype
    values = masks.values_to_assign(value if is_unsettled(value) else as_input(value), flags, array._view)
    if values is None:
        return False
    stretched = flags[0], flags[1].reshape(mask.shape + (1,) * (array.ndim - mask.ndim)) or flags[1]
    operands = [stretched, operand(values, dtype), operand(array, dtype)]
    write(array, build.apply("where", (BOOL, dtype, dtype, dtype), operands, array._view))
    return True


def _assign_by_mask(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    if is_unsettled(value) and _assign_selected(array, items, value):
        return True
    return _assign_masked(array, items, settled(value)) or _assign_selected(array, items, value)


def _assign_basic(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    check_writeable(array, "assignment destination")
    target = view_of(array, picked_view(array, items))
    keep_bounded(target)
    if _is_element(target._view, items):
        if getattr(value, "ndim", 0) or type(value) in (list, tuple):
            return False  # NumPy has rules of its own for a sequence in one element
        if _write_at_once(target, (), value):
            return True
    return assign(target, value)


def setitem(self: ndarray, key: Any, value: Any) -> None:
    host = self._host
    if host is not None and (type(key) in _SIMPLE_KEYS or host.dtype.hasobject):
        # An array of objects may keep the value, so it gets our array and not a glimpse of its memory.
        host[key] = read(value) if type(value) is ndarray and not host.dtype.hasobject else value
        return
    items = _items_of(key)
    basic = items if all(map(_is_basic, items)) else _as_basic(items)
    attempt = _assign_by_mask if basic is None else _assign_basic
    if host is not None or not attempt(self, basic or items, value):
        fallback.call(write_through, (key, value, self), {}, 2)
