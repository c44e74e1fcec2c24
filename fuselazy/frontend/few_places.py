"""An index of lists or small arrays that picks a small part of a large array. NumPy then does the work."""

import math
from typing import Any

import numpy

from ..graph.maps import stops_maps
from ..graph.nodes import CPU
from ..settings import settings
from .array import is_pending, is_recorded, ndarray
from .indexing import EVERYTHING, is_mask
from .listed import place_of_list
from .reading import materialise
from .small import INTEGERS, joint_size, small_host

MODEST_BYTES = 2 << 20  # a larger array may be part of a sweep, which a flush would end

_SEQUENCES = frozenset([list, tuple, range])


def _small_positions(item: Any) -> Any:
    """Integers, or a mask of one axis, as a NumPy array. None for anything else."""
    if type(item) is ndarray:
        item = small_host(item)
    elif (
        type(item) in _SEQUENCES and len(item) < settings.eager_below and INTEGERS.issuperset(map(type, item))
    ):
        item = numpy.array(item)
    if type(item) is not numpy.ndarray or not item.ndim:
        return None
    return item if item.dtype.kind in "iu" or (item.dtype.kind == "b" and item.ndim == 1) else None


def _few_places(array: ndarray, key: Any) -> tuple[Any, ...] | None:
    """For a stored array: a key with lists or small arrays as NumPy takes it, if it picks a small part."""
    items, lengths = list(key) if type(key) is tuple else [key], array._view.shape
    if items and items[0] is Ellipsis and len(items) <= len(lengths):
        items[:1] = [EVERYTHING] * (len(lengths) + 1 - len(items))
    if len(items) > len(lengths):
        return None
    shapes, size = [], math.prod(lengths[len(items) :])
    for axis, item in enumerate(items):
        if type(item) is slice:
            size *= lengths[axis]
        elif type(item) not in INTEGERS:
            if (host := _small_positions(item)) is None:
                return None
            items[axis] = host
            shapes.append(host.shape)
    return tuple(items) if shapes and size * joint_size(*shapes) < settings.eager_below else None


def _once_computed(array: ndarray, key: Any, value: Any = None) -> tuple[Any, ...] | None:
    """The same for a pending array, which is computed for it, unless the key has a lazy way of its own."""
    is_usual = array.device == CPU and array._storage.node.deferred is None
    if not is_usual or is_recorded(array) or is_recorded(value):
        return None
    if place_of_list(key if type(key) is tuple else (key,)) is not None:
        return None
    if (items := _few_places(array, key)) is None or any(map(is_mask, items)):
        return None
    materialise([array, value] if type(value) is ndarray else [array])
    return items


def places_to_read(array: ndarray, key: Any) -> tuple[Any, ...] | None:
    """Where a gather would store a modest array anyway, its nodes would cost more than a flush does now."""
    if not is_pending(array):
        return _few_places(array, key)
    is_due = array._storage.node.form.nbytes <= MODEST_BYTES and stops_maps(array._storage.node)
    return _once_computed(array, key) if is_due else None


def places_to_write(array: ndarray, key: Any, value: Any) -> tuple[Any, ...] | None:
    """A fallback would compute a pending array too."""
    return _once_computed(array, key, value) if is_pending(array) else _few_places(array, key)
