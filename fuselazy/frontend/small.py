"""Telling quickly that an operation is small, so that NumPy can run it at once.

These tests run before most operations of a program with small arrays, and so they are kept flat.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ..graph.buffers import HostArray
from ..graph.nodes import CPU, lock
from ..graph.views import Shape
from ..settings import settings
from .array import ndarray
from .reading import read

NUMBERS = frozenset([int, float, bool, complex, *(numpy.dtype(code).type for code in "?bBhHiIlLqQefdFD")])
INTEGERS = frozenset([int, numpy.int64, numpy.int32, numpy.intp, numpy.uint64, numpy.uint32])

_HostArray = numpy.ndarray

# glibc keeps freed memory only once it has seen a large block freed, and ours come from a pool. Without this
# one, which is never touched, small arrays would be given back to the system and faulted in again and again.
numpy.empty(4 << 20, "uint8")


@functools.lru_cache(maxsize=1024)
def joint_size(*shapes: Shape) -> int:
    """The size of the shapes' broadcast. If they have none, whoever runs the operation will say so."""
    return math.prod(map(max, itertools.zip_longest(*map(reversed, shapes), fillvalue=1)))


def computed_part(array: ndarray) -> HostArray | None:
    """The values of a stored array to be read at once, if it is small, computed and on the CPU."""
    node = array._storage.node
    if node.buffer is None or node.device != CPU or math.prod(array._view.shape) >= settings.eager_below:
        return None
    if node.buffer.flat is not None and node.form.size >= settings.eager_below:
        return node.buffer.show(array._view)
    del node  # or it would count as a reader, for whose sake the array would be copied
    return read(array)  # which also makes a small array plain


def small_host(array: ndarray) -> HostArray | None:
    """The same for any of our arrays."""
    host = array._host
    return computed_part(array) if host is None else host if host.size < settings.eager_below else None


def small_operands(values: Sequence[Any]) -> list[Any] | None:
    """The operands of an elementwise operation as NumPy takes them, if they and their result are small."""
    hosts = []
    shapes = []
    for value in values:
        kind = type(value)
        if kind is ndarray:
            value = value._host if value._host is not None else computed_part(value)
            if value is None:
                return None
            shapes.append(value.shape)
        elif kind is _HostArray:
            shapes.append(value.shape)
        elif kind not in NUMBERS:
            return None
        hosts.append(value)
    size = math.prod(shapes[0]) if shapes and shapes.count(shapes[0]) == len(shapes) else joint_size(*shapes)
    return hosts if size < settings.eager_below else None


def update_in_buffer(array: ndarray, update: Callable[[Any, Any], Any], shown: HostArray, other: Any) -> bool:
    """Of a stored array, through what `computed_part` has shown. False if anything shares the buffer."""
    with lock:
        buffer = array._storage.writable_buffer()
        if (
            buffer is None
            or buffer.flat is None
            or shown.base is not buffer.flat.base
            or not array._writeable
        ):
            return False
        buffer.remote = None
        update(shown, other)
    return True
