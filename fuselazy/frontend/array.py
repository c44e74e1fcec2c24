"""The array's state and attributes. `methods` adds its operators and methods.

An array is in one of two states. A *stored* array is a storage and a view, and may be pending. A *plain*
array wraps a NumPy array whose memory never moves: writes land at once, and pending readers take a snapshot.
Small arrays are plain, which keeps them nearly as quick as NumPy's, and so is whatever no kernel can handle.
"""

import functools
import math
import weakref
from typing import Any

import numpy

from ..graph.buffers import HostArray
from ..graph.nodes import CPU
from ..graph.storage import Storage
from ..graph.terms import DType
from ..graph.views import Shape, View, contiguous
from .subclasses import ArrayType

MAX_VIEWERS = 64  # of a deferred node; with more, it is computed whole

# For quick access to single elements: a view, an address, a NumPy array on those elements, its `ndim`,
# and the address again if it may be written to.
Window = tuple[View | None, int, Any, int, int]
NO_WINDOW: Window = None, 0, None, -1, -1


class ndarray(metaclass=ArrayType):
    """A lazy array that behaves as `numpy.ndarray` does."""

    __module__ = "fuselazy"
    __slots__ = ("__weakref__", "_base", "_host", "_storage", "_view", "_window", "_writeable")

    _host: HostArray | None  # set if plain, and then the other fields may be missing
    _base: "ndarray | None"  # of a plain view
    _storage: Storage
    _view: View
    _window: Window
    _writeable: bool

    @property
    def shape(self) -> Shape:
        return self._view.shape if self._host is None else self._host.shape

    @property
    def dtype(self) -> DType:
        return self._storage.node.form.dtype if self._host is None else self._host.dtype

    @property
    def size(self) -> int:
        return math.prod(self._view.shape) if self._host is None else self._host.size

    @property
    def ndim(self) -> int:
        return len(self._view.shape) if self._host is None else self._host.ndim

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        if self._host is not None:
            return self._host.strides
        itemsize = self._storage.node.form.dtype.itemsize
        return tuple([stride * itemsize for stride in self._view.strides])

    @property
    def device(self) -> str:
        return self._storage.node.device or CPU if self._host is None else CPU

    @property
    def base(self) -> Any:
        if self._host is not None and not hasattr(self, "_storage"):
            base = self._host.base if self._base is None else self._base
            return plain(base) if type(base) is numpy.ndarray else base
        storage = self._storage
        owner = self if storage.owner is None else storage.owner()
        if owner is None:
            owner = stored(storage, contiguous(storage.node.form.shape))
            storage.owner = weakref.ref(owner)
        return None if owner is self else owner

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]


_new = object.__new__


def plain(host: HostArray) -> ndarray:
    array = _new(ndarray)
    array._host = host
    array._base = None
    return array


def stored(storage: Storage, view: View, writeable: bool = True) -> ndarray:
    array = _new(ndarray)
    array._host = array._base = None
    array._storage = storage
    array._view = view
    array._window = NO_WINDOW
    array._writeable = writeable
    return array


def plain_view(parent: ndarray, host: HostArray) -> ndarray:
    """Wrap a NumPy view of a plain array."""
    array = _new(ndarray)
    array._host = host
    array._base = parent if parent._base is None else parent._base
    return array


def view_of(parent: ndarray, view: View) -> ndarray:
    """Another view of a stored array's storage."""
    array = _new(ndarray)
    array._host = array._base = None
    array._storage = storage = parent._storage
    array._view = view
    array._window = NO_WINDOW
    array._writeable = parent._writeable
    if storage.owner is None:
        storage.owner = weakref.ref(parent)
    if storage.node.buffer is not None:
        return array
    storage.viewer = weakref.ref(array)
    if (deferred := storage.node.deferred) is not None:
        deferred.viewers = [
            *(viewer for viewer in deferred.viewers[-MAX_VIEWERS:] if viewer() is not None),
            storage.viewer,
        ]
    return array


def is_stored(value: Any) -> bool:
    return type(value) is ndarray and value._host is None


def is_pending(array: ndarray) -> bool:
    return array._host is None and array._storage.node.buffer is None


def is_expansion(array: ndarray) -> bool:
    """Whether it is pending, and far larger than the inputs that broadcast to it."""
    return is_pending(array) and array._storage.node.is_expansion


def is_recorded(value: Any) -> bool:
    return type(value) is ndarray and value._host is None and value._storage.node.is_recorded


def is_on_gpu(array: ndarray) -> bool:
    return array._host is None and array._storage.node.device != CPU


def layout_of(array: Any) -> View:
    """A view with the array's shape and memory order. For a NumPy or CuPy array, it has no offset."""
    if type(array) is ndarray:
        if array._host is None:
            return array._view
        array = array._host
    return _in_elements(array.shape, array.strides, array.itemsize)


@functools.lru_cache(maxsize=256)
def _in_elements(shape: Shape, strides: Shape, itemsize: int) -> View:
    return View(0, shape, tuple([stride // itemsize for stride in strides]))


def stand_in(array: ndarray) -> HostArray:
    """Zeros of the same shape and dtype in no memory, on which NumPy can check arguments for us."""
    dtype, shape = array.dtype, array.shape
    return numpy.ndarray(shape, dtype, bytes(dtype.itemsize), 0, (0,) * len(shape))
