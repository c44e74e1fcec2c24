"""The quickest cases of `a[key]` and `a[key] = value`. All others go on to `indexing` and `assigning`.

Programs that loop over elements or small slices spend their time here, so the code trades calls for length.
"""

import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy

from ..graph.buffers import address_of
from ..graph.nodes import CPU
from ..graph.views import Shape, View
from ..settings import settings
from . import assigning, indexing, intake, masks
from .array import NO_WINDOW, Window, is_pending, ndarray, plain, view_of
from .few_places import places_to_read, places_to_write
from .loops import note_small_parts
from .mapping import VAST
from .small import INTEGERS, NUMBERS, small_operands

_BASIC = INTEGERS | {slice, type(None), type(...)}
_PYTHON_INT = frozenset([int])
_ENDS = frozenset([int, type(None)])

_USED_ONCE: Window = None, 0, None, -2, -1
MIN_ITERATED = 16  # elements; fewer are not worth a look at their memory
MAX_SLICES = 1024
# By a slice's ends: those very objects, the view that it was last taken of, and the result.
_slices: dict[tuple[Any, Any], tuple[Any, Any, View, View]] = {}

_HostArray = numpy.ndarray
_Memory = ctypes.c_char * sys.maxsize  # one type for every size, since each would be a new class
_new, _tuple = object.__new__, tuple.__new__
_references = sys.getrefcount
_span = slice.indices


def _window(array: ndarray) -> Window | None:
    """A NumPy array on a computed array's elements, which is kept until the array moves.

    It does not refer to the memory's root, so it neither counts as an export nor keeps the memory alive.
    Whoever uses it must hold the buffer, and check that the view and the address are still the window's.
    """
    node, view = array._storage.node, array._view
    buffer = node.buffer
    if buffer is None or buffer.flat is None or node.device != CPU or 0 in view.shape or node.is_recorded:
        return None
    window = array._window
    if window[0] is not view or window[1] != buffer.address:
        itemsize = buffer.dtype.itemsize
        memory: Any = _Memory.from_address(buffer.address)
        strides = [stride * itemsize for stride in view.strides]
        shown = _HostArray(view.shape, buffer.dtype, memory, view.offset * itemsize, strides)
        takes_writes = array._writeable and array._storage.loan is None and buffer.lender is None
        window = array._window = (
            view,
            buffer.address,
            shown,
            len(view.shape),
            buffer.address if takes_writes else -1,
        )
    return window


def _with_integers(key: Any) -> tuple[Any, ...] | None:
    """A key that is basic but for 0-d integer arrays, with integers in their places. None for any other."""
    items = []
    for item in key if type(key) is tuple else (key,):
        if type(item) not in _BASIC:
            host = item._host if type(item) is ndarray else item
            if type(host) is not _HostArray or host.shape or host.dtype.kind not in "iu":
                return None
            item = host.item()
        items.append(item)
    return tuple(items)


def _small_index(host: Any, key: Any) -> Any:
    """A mask or an array of positions as NumPy takes it, if it picks a small part of a small array."""
    index = key._host if type(key) is ndarray else key
    if type(key) is list and key and _PYTHON_INT.issuperset(map(type, key)):
        index = numpy.array(key)
    if type(index) is not _HostArray or host.size >= settings.eager_below or not host.size or not host.ndim:
        return None
    is_small = index.dtype.kind == "b" or index.size * host.size < settings.eager_below * len(host)
    return index if is_small else None


def _is_vast(source: Any, key: tuple[Any, ...]) -> bool:
    """Whether its one array or list picks far more than a small array has, as `by_kind[:, kinds]` may."""
    places = [place for place, item in enumerate(key) if type(item) not in _BASIC]
    if len(places) > 1 or len(key) > source.ndim + 1:
        return False
    place, index = places[0], key[places[0]]
    axis = place - len(key) if indexing.has_ellipsis(key[:place]) else place
    count = len(index) if type(index) is list else index.size
    return -source.ndim <= axis < source.ndim and count > VAST * source.shape[axis]


def _with_small_arrays(source: Any, key: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """A key as NumPy takes it, if beside basic items it has lists, or arrays with a small broadcast."""
    hosts = small_operands([item for item in key if type(item) not in _BASIC and type(item) is not list])
    if hosts is None or not all(type(host) is _HostArray for host in hosts):
        return None
    items = tuple([item if type(item) in _BASIC or type(item) is list else hosts.pop(0) for item in key])
    return None if source.size > VAST and _is_vast(source, items) else items


def _get_with_arrays(self: ndarray, key: Any) -> Any:
    """NumPy copies whenever the key holds an array, even a 0-d one."""
    host = self._host
    if host is not None and (index := _small_index(host, key)) is not None and index.ndim:
        return plain(host[index])
    keys = key if type(key) is tuple else (key,)
    if indexing.has_only_long_indices(keys) and (picked := indexing.gathered(self, keys)) is not None:
        return picked
    if (items := _with_integers(key)) is not None:
        held = None if host is not None else self._storage.node  # no kernel overwrites a node that is held
        if held is not None and (window := _window(self)) is not None and self._storage.node is held:
            host = window[2]
        if host is not None and not host.dtype.hasobject:
            picked = host[items]
            if type(picked) is not _HostArray:
                return picked
            if picked.size < settings.eager_below:
                return plain(picked.copy("K"))
    elif host is not None and type(key) is tuple and (items := _with_small_arrays(host, key)) is not None:
        picked = host[items]
        return intake.adopt(picked) if type(picked) is _HostArray else picked
    elif host is None and (items := places_to_read(self, key)) and self._host is None:
        held = self._storage.node
        if (window := _window(self)) is not None and self._storage.node is held:
            return plain(window[2][items])
    if indexing.has_only_index_arrays(keys) and (picked := indexing.gathered(self, keys)) is not None:
        return picked
    return indexing.getitem(self, key)


def _is_element(key: Any, ndim: int) -> bool:
    if type(key) is not tuple:
        return ndim == 1 and type(key) in INTEGERS
    for item in key:
        if type(item) not in INTEGERS:
            return False
    return len(key) == ndim


def _note_element(array: ndarray) -> None:
    """Open a window on the second access. A row that is made for one, as in `a[i][j]`, is not worth it."""
    if array._window is NO_WINDOW:
        array._window = _USED_ONCE
    else:
        _window(array)


@functools.lru_cache(maxsize=MAX_SLICES)
def _box(view: View, *spans: tuple[int, int, int]) -> View:
    offset, shape, strides = view[0], list(view[1]), list(view[2])
    for axis, (start, stop, step) in enumerate(spans):
        offset += start * strides[axis]
        shape[axis] = len(range(start, stop, step))
        if shape[axis] > 1:
            strides[axis] *= step
    return View(0 if 0 in shape else offset, tuple(shape), tuple(strides))


def _part(view: View, key: Any) -> View | None:
    """What a key of slices and integers picks. None for any other, for one element, and for a wrong one."""
    items = key if type(key) is tuple else (key,)
    offset, lengths, strides = view
    if not 0 < len(items) <= len(lengths):
        return None
    has_integer = False
    for item in items:  # first, since NumPy refuses a wrong item before it looks into a slice
        if type(item) is not slice:
            if type(item) not in INTEGERS:
                return None
            has_integer = True
    if not has_integer:  # as in a stencil, which takes the same slices in each step
        return _box(view, *map(_span, items, lengths))
    shape: Shape = ()
    steps: Shape = ()
    axis = 0
    for item in items:
        n, stride = lengths[axis], strides[axis]
        axis += 1
        if type(item) is slice and item.step is None:
            start, stop, _ = item.indices(n)
            offset += start * stride
            shape += (stop - start if stop > start else 0,)
            steps += (stride,)
        elif type(item) is not slice and -n <= (item := int(item)) < n:
            offset += item % n * stride
        else:
            return None
    shape += lengths[axis:]
    return _tuple(View, (0 if 0 in shape else offset, shape, steps + strides[axis:])) if shape else None


def _view_of(array: ndarray, part: View) -> ndarray:
    if array._storage.node.buffer is None and math.prod(part.shape) < settings.eager_below:
        note_small_parts(array, 1)
    return view_of(array, part)


def _get_part(self: ndarray, key: Any) -> Any:
    if (part := _part(self._view, key)) is not None:
        return _view_of(self, part)
    if type(key) is ndarray and (selected := masks.select_by_whole_mask(self, key)) is not None:
        return selected
    items = key if type(key) is tuple else (key,)
    for item in items:
        if type(item) not in _BASIC:
            return _get_with_arrays(self, key)
    if not _is_element(key, len(self._view.shape)):
        return _view_of(self, indexing.picked_view(self, items))
    _note_element(self)
    return indexing.getitem(self, key)


def _slice(array: ndarray, key: slice) -> Any:
    view, start, stop = array._view, key.start, key.stop
    offset, shape, strides = view
    if key.step is not None or type(start) not in _ENDS or type(stop) not in _ENDS or not shape:
        return _get_part(array, key)
    picked = range(shape[0])[start:stop]
    shape = (len(picked), *shape[1:])
    part = View(0 if 0 in shape else offset + picked.start * strides[0], shape, strides)
    if len(_slices) >= MAX_SLICES:
        _slices.clear()
    _slices[start, stop] = start, stop, view, part
    return _view_of(array, part)


def getitem(self: ndarray, key: Any) -> Any:
    host, kind = self._host, type(key)
    if host is not None:
        if kind is tuple:
            for item in key:
                if type(item) not in _BASIC:
                    return _get_with_arrays(self, key)
        elif kind not in _BASIC:
            return _get_with_arrays(self, key)
        picked = host[key]
        if type(picked) is not _HostArray:
            return picked
        if kind is not slice and picked.base is None:  # an element that is itself an array
            return plain(picked)
        array = _new(ndarray)
        array._host = picked
        array._base = self if self._base is None else self._base
        return array
    view = self._view
    if kind is slice:
        start, stop, storage = key.start, key.stop, self._storage
        try:
            known_start, known_stop, known_view, part = _slices[start, stop]
        except (KeyError, TypeError):
            return _slice(self, key)
        if (
            start is known_start  # and not merely equal, as a float may be
            and stop is known_stop
            and key.step is None
            and (view is known_view or view == known_view)
        ):
            if storage.owner is None or storage.node.buffer is None:
                return _view_of(self, part)
            array = _new(ndarray)
            array._host = array._base = None
            array._storage = storage
            array._view = part
            array._window = NO_WINDOW
            array._writeable = self._writeable
            return array
        return _slice(self, key)
    window_view, address, shown, ndim, _ = self._window
    if kind is tuple and len(key) == ndim:
        if ndim != 2 or type(key[0]) is not int or type(key[1]) is not int:
            for item in key:
                if type(item) not in INTEGERS:
                    return _get_part(self, key)
    elif ndim != 1 or kind not in INTEGERS:
        return _get_part(self, key)
    buffer = self._storage.node.buffer
    if window_view is view and buffer is not None and buffer.address == address:
        return shown[key]
    del buffer
    return _get_part(self, key)


def _elements(array: ndarray, count: int) -> Iterator[Any]:
    """Of a vector. They come straight from its memory, for as long as it stays there."""
    index = 0
    while index < count:
        yield getitem(array, index)  # this computes it, if that is worth it
        index += 1
        if array.ndim != 1:
            continue
        if (host := array._host) is not None:
            for element in itertools.islice(host, index, count):  # a slice would outlive a `resize`
                if array._host is not host:
                    break
                yield element
                index += 1
            continue
        buffer = array._storage.node.buffer
        flat = buffer and buffer.flat  # held, so that the window's memory lives
        if flat is None or (window := _window(array)) is None:
            continue
        view, address, shown, _, _ = window
        for element in shown[index:count] if address == address_of(flat) else ():
            buffer = array._storage.node.buffer if array._host is None else None
            if buffer is None or buffer.flat is not flat or array._view is not view:
                break
            yield element
            index += 1


def iterate(self: ndarray) -> Iterator[Any]:
    if not self.shape:
        raise TypeError("iteration over a 0-d array")
    count = len(self)
    if self.ndim > 1 and is_pending(self) and self.size < count * settings.eager_below:
        note_small_parts(self, count)
    if self.ndim > 1 or count < MIN_ITERATED or self.dtype.hasobject:
        return (getitem(self, index) for index in range(count))
    return _elements(self, count)


def _set_with_arrays(self: ndarray, key: Any, value: Any) -> None:
    """For a plain array."""
    host: Any = self._host
    if (index := _small_index(host, key)) is not None:
        source = value._host if type(value) is ndarray else value
        if (type(source) in NUMBERS or type(source) is _HostArray) and not host.dtype.hasobject:
            host[index] = source
            return
    items = _with_integers(key)
    if items is None:
        assigning.setitem(self, key, value)
    else:
        setitem(self, items, value)


def _set_at_once(self: ndarray, items: tuple[Any, ...], value: Any, is_known_small: bool) -> bool:
    is_ready = self._host is None and self._writeable and self._storage.node.buffer is not None
    hosts = small_operands((value,)) if is_ready else None
    if hosts is None or self._host is not None:  # reading the value may have made the array plain
        return False
    return assigning.write_to_buffer(self, items, hosts[0], is_known_small)


def _set_part(self: ndarray, key: Any, value: Any) -> None:
    if type(key) is ndarray and assigning.assign_by_whole_mask(self, key, value):
        return
    if type(value) is ndarray and value._host is None:
        is_own, may_wait = value._storage is self._storage, value._storage.node.buffer is None
    else:
        is_own, may_wait = False, type(value) in (bool, int, float) and self._storage.node.buffer is None
    if (is_own or may_wait) and (part := _part(self._view, key)) is not None:
        if is_own and part == value._view and self._writeable:
            return  # the second half of `a[1:] += b`
        if may_wait and assigning.assign_to_part(self, part, value):
            return
    is_basic = type(key) is tuple and _BASIC.issuperset(map(type, key))
    if (items := key if is_basic else _with_integers(key)) is None:
        if (items := places_to_write(self, key, value)) is None or not _set_at_once(self, items, value, True):
            assigning.setitem(self, key, value)
        return
    if _is_element(items, len(self._view.shape)):
        _note_element(self)
    if not _set_at_once(self, items, value, False):
        assigning.set_basic(self, items, value)


def setitem(self: ndarray, key: Any, value: Any) -> None:
    host = self._host
    if host is not None:
        if type(key) is tuple:
            for item in key:
                if type(item) not in _BASIC:
                    return _set_with_arrays(self, key, value)
        elif type(key) not in _BASIC:
            return _set_with_arrays(self, key, value)
        if type(value) is not ndarray:
            host[key] = value
        elif value._host is not None and not host.dtype.hasobject:
            host[key] = value._host
        else:
            assigning.setitem(self, key, value)
        return None
    view, _, shown, ndim, address = self._window
    if ndim == 2 and type(key) is tuple:
        try:
            row, column = key
        except ValueError:
            row = None
        if (type(row) is not int or type(column) is not int) and not _is_element(key, 2):
            return _set_part(self, key, value)
    elif (ndim != 1 or type(key) is not int) and not _is_element(key, ndim):
        return _set_part(self, key, value)
    storage = self._storage
    node = storage.node
    buffer = node.buffer
    if (
        view is self._view
        and buffer is not None
        and buffer.address == address
        and type(value) is not ndarray
        and _references(storage.node) == 3  # the storage, our variable and the argument: no reader, no seal
        and buffer.remote is None
    ):
        shown[key] = value
        # If another thread has written meanwhile, or has checked these indices, ours is done again.
        if storage.node is node and _references(storage.node) == 3:
            return None
    del node, buffer
    return _set_part(self, key, value)
