"""Writing through an index. A basic one writes to a view, and a mask writes through `where`."""

import contextlib
import math
from typing import Any

import numpy

from ..graph import build
from ..graph.nodes import CPU, MAX_STORED_EXPANSION, computed, lock
from ..graph.terms import BOOL
from ..graph.views import Shape, View
from ..planner.choices import MAX_PARTS
from ..runtime.counters import counters
from ..runtime.flush import compute
from ..runtime.transfers import duplicate, on_host
from ..settings import settings
from . import fallback, foreign, masks, positions, scattering
from .array import (
    is_on_gpu,
    is_pending,
    is_stored,
    ndarray,
    plain,
    view_of,
)
from .building import (
    PYTHON_NUMBERS,
    RAW_ARRAYS,
    as_input,
    check_writeable,
    errors_are_trapped,
    in_cell,
    keep_bounded,
    operand,
    ready_operand,
    takes_lazy_writes,
    wants_kernel,
    write,
)
from .indexing import (
    around_mask,
    as_basic,
    is_basic,
    items_of,
    picked_view,
    shows_element,
    under_mask,
)
from .listed import as_listed
from .operands import broadcasts_to, cut, is_integer, is_large, is_real_number
from .reading import export, read
from .recorded import write_through
from .unsettled import current, is_unsettled, settled

# Up to so many times `eager_below`, copying an array that others share costs about as much as a flush.
MAX_COPIED = 4

_SIMPLE_KEYS = (int, slice, tuple)


def _converted(value: Any, target: ndarray) -> Any:
    """The value as an input, with all that is not yet an array converted as assignment converts it."""
    if type(value := current(value)) is ndarray or type(value) in RAW_ARRAYS:
        if value.dtype.kind == "c" != target.dtype.kind:  # NumPy warns of that
            return None
        converted = as_input(value)
        return None if value.dtype != target.dtype and errors_are_trapped() else converted
    if type(value) in (bool, *PYTHON_NUMBERS) or isinstance(value, numpy.generic):
        return plain(in_cell(value, target.dtype))
    if foreign.is_foreign(value):
        return as_input(value)
    if type(value) in (list, tuple):
        host = numpy.array(value, target.dtype)
        return plain(host) if host.ndim <= target.ndim else None
    return None


def _converted_for_index(value: Any, target: ndarray) -> Any:
    """Through a mask, a list or an array, the range of NumPy's scalars is not checked."""
    return _converted(numpy.asarray(value) if isinstance(value, numpy.generic) else value, target)


def _fits(shape: Shape, target: Shape) -> bool:
    """Whether assignment can broadcast it. Unlike a ufunc, it drops extra leading axes of length 1."""
    if shape == target or not shape:
        return True
    return broadcasts_to(shape, (1,) * (len(shape) - len(target)) + target)


def _last_axes(value: build.Operand, ndim: int) -> build.Operand:
    node, view = value
    extra = len(view.shape) - ndim
    return (node, view.transpose(range(extra, extra + ndim))) if extra > 0 else value


def _is_fresh(target: ndarray) -> bool:
    """Whether its array is as `empty` or `zeros` made it. A loop over its rows then needs no more kernels."""
    node = target._storage.node
    is_fill = node.form.name == "copy" and node.is_of_scalars
    is_row = target.size * MAX_PARTS < node.form.size and node.form.nbytes <= MAX_STORED_EXPANSION
    return node.is_blank or (is_fill and is_row)


def write_to_buffer(array: ndarray, key: Any, values: Any, is_known_small: bool = False) -> bool:
    """Write NumPy's values to a small part of a computed array. False if a kernel would be quicker."""
    storage, limit = array._storage, settings.eager_below
    with lock:
        buffer = storage.node.buffer
        if buffer is None or storage.node.device != CPU:
            return False
        shown = on_host(buffer).show(array._view)
        if not is_known_small and shown[key].size >= limit:
            return False
        if storage.writable_buffer() is None:  # lazy copies and pending readers keep the old one
            if buffer.size >= MAX_COPIED * limit or storage.loan is not None:
                return False
            storage.put(computed(buffer := duplicate(buffer), CPU))
            shown = buffer.show(array._view)
        buffer.remote = None
        shown[key] = values
    return True


def _write_at_once(target: ndarray, key: Any, value: Any) -> bool:
    """Write a known value to a small target with no kernel. A fresh fill is carried out for it."""
    if target.size >= settings.eager_below or is_on_gpu(target):
        return False
    if type(value) is ndarray and is_pending(value):
        return False
    if _is_fresh(target):
        with contextlib.suppress(MemoryError):  # as ever, the flush that needs the array will say so
            compute([target._storage.node])
    if is_pending(target):
        return False
    return write_to_buffer(target, key, read(value) if type(value) is ndarray else value)


def assign(target: ndarray, value: Any) -> bool:
    """`target[...] = value` for a stored array. False if NumPy has to do it."""
    if is_stored(value) and value._storage is target._storage and value._view == target._view:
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


def _write_where(target: ndarray, flags: build.Operand, after: int, values: build.Operand) -> None:
    """So many of the target's axes follow those of the mask."""
    dtype = target.dtype
    operands = [(flags[0], flags[1].deepened((1,) * after)), values, operand(target, dtype)]
    write(target, build.apply("where", (BOOL, dtype, dtype, dtype), operands, target._view))


def _assign_masked(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    """A write through one mask, of a value that is constant along the masked axes or is pending."""
    if (found := around_mask(array, items)) is None or not takes_lazy_writes(array):
        return False
    keep_bounded(array)
    target, mask, start = found
    mask = as_input(mask)
    if not wants_kernel([target, mask]) or masks.is_sparse(target, mask):
        return False
    source = _converted_for_index(value, target)
    selection = (*target.shape[:start], 1, *target.shape[start + mask.ndim :])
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
        if not is_worth_it or (source := masks.spread(source.reshape(padded), flags, start)) is None:
            return False
        lengths = mask.shape
    check_writeable(array, "assignment destination")
    node, view = operand(source, target.dtype)
    # Only axes of length 1 are new.
    view = view.reshape(padded[:start] + lengths + padded[start + 1 :]) or view
    _write_where(target, flags, target.ndim - start - mask.ndim, (node, view))
    return True


def _assign_selected(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    """A write through one mask, of a value for each selected element."""
    if (masked := under_mask(array, items)) is None or not takes_lazy_writes(array):
        return False
    array, mask, start = masked
    if start and not is_unsettled(value):  # `_assign_masked` has weighed that
        return False
    if not wants_kernel([as_input(array)]) or errors_are_trapped():
        return False
    check_writeable(array, "assignment destination")
    flags = operand(as_input(mask), BOOL)
    values = masks.values_to_assign(
        value if is_unsettled(value) else as_input(value), flags, array._view, start
    )
    if values is None or values.dtype.kind == "c" != array.dtype.kind:  # NumPy warns of that
        return False
    _write_where(array, flags, array.ndim - start - mask.ndim, operand(values, array.dtype))
    return True


def assign_by_whole_mask(array: ndarray, mask: ndarray, value: Any) -> bool:
    """The usual write through a mask, which has the array's shape: of a number, or of what it selected."""
    flags, old = ready_operand(mask), ready_operand(array)
    if not flags or not old or flags[0].form.dtype != BOOL or flags[1].shape != old[1].shape:
        return False
    if not (old[1].shape and is_large(old[1].size) and array._writeable and takes_lazy_writes(array)):
        return False
    dtype, selection = old[0].form.dtype, masks.selection_of(value)
    if type(value) in (bool, int, float):
        values = build.scalar(in_cell(value, dtype))
    elif selection and selection.mask == flags and selection.ndim == 1 and value.dtype == dtype:
        values = selection.values
    else:
        return False
    write(array, build.apply("where", (BOOL, dtype, dtype, dtype), [flags, values, old], old[1]))
    return True


def assign_to_part(array: ndarray, part: View, value: Any) -> bool:
    """The usual write through slices, as in a stencil: of a number, or of a pending array that fits."""
    is_number = type(value) in (bool, int, float)
    if not is_number and (value._view.shape != part.shape or value.dtype != array.dtype):
        return False
    if 0 in part.shape or not array._writeable:
        return False
    keep_bounded(target := view_of(array, part))
    source = build.scalar(in_cell(value, array.dtype)) if is_number else ready_operand(value)
    # A known value may need no kernel, if the target is computed or is a fresh fill.
    has_to_wait = (is_pending(target) and not _is_fresh(target)) if is_number else is_pending(value)
    if source is None or not has_to_wait or not takes_lazy_writes(target):
        return False
    write(target, source)
    return True


def _assign_listed(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    """A write to a few rows or columns, as in `u[[0, -1]] = 0`. NumPy would need all of it computed."""
    if (listed := as_listed(array, items)) is None or not takes_lazy_writes(array):
        return False
    axis, length, whole, keys = listed
    try:
        array = view_of(array, picked_view(array, whole))
    except TypeError:  # a bad slice, for which NumPy has its own error
        return False
    shape = *array.shape[:axis], length, *array.shape[axis + 1 :]
    # Small parts that get an array tend to move, as pivots do, and each place would need a plan.
    stays_pending = is_real_number(value) or array._storage.node.form.nbytes > MAX_STORED_EXPANSION
    if not (is_large(math.prod(shape)) or (is_pending(array) and stays_pending)) or 0 in shape:
        return False
    check_writeable(array, "assignment destination")
    source: Any = _converted_for_index(value, array)
    if source is None or not broadcasts_to(source.shape, shape):
        return False
    own = axis - len(shape) + source.ndim
    source = source.copy("K") if source.ndim else source  # the first write must not change it
    if len(keys) == 1 or own < 0 or source.shape[own] == 1:
        return all(_assign_basic(array, key, source) for key in keys)
    return all(_assign_basic(array, key, cut(source, own, k, k + 1)) for k, key in enumerate(keys))


def _assign_advanced(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    if _assign_listed(array, items, value) or (is_unsettled(value) and _assign_selected(array, items, value)):
        return True
    return _assign_masked(array, items, settled(value)) or _assign_selected(array, items, value)


def _scatter(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    if errors_are_trapped() or type(value) in (list, tuple):
        return False
    try:
        source = _converted_for_index(value, array)
    except (OverflowError, TypeError, ValueError):  # a fault in the index comes first
        return False
    return type(source) is ndarray and scattering.attempt(array, items, source)


def _assign_basic(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    check_writeable(array, "assignment destination")
    target = view_of(array, picked_view(array, items))
    keep_bounded(target)
    if shows_element(target._view, items):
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
    # An ordinary array with a value for each position is quicker to write through the positions themselves.
    by_mask = positions.with_mask(self, key)
    if by_mask and (_assign_selected if is_unsettled(value) else _assign_masked)(self, by_mask, value):
        return
    items = items_of(key)
    basic = items if all(map(is_basic, items)) else as_basic(items)
    attempt = _assign_advanced if basic is None else _assign_basic
    if host is None and attempt(self, basic or items, value):
        return
    if basic is None and self.device != CPU and _scatter(self, items, settled(value)):
        counters.count_fallback(write_through)  # since it ends all fusion, as NumPy's would
    else:
        fallback.call(write_through, (key, value, self), {}, 2)


def set_basic(self: ndarray, items: tuple[Any, ...], value: Any) -> None:
    """The same, for an index that is known to be basic."""
    if self._host is not None:
        setitem(self, items, value)
    elif not _assign_basic(self, items, value):
        fallback.call(write_through, (items, value, self), {}, 2)
