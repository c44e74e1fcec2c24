"""The memory of a computed value: on the host, on a GPU, or on both."""

import ctypes
import sys
from typing import Any

import numpy

from .terms import DType
from .views import View

HostArray = numpy.ndarray[Any, numpy.dtype[Any]]

_HEAD = object.__basicsize__


def address_of(array: Any) -> int:
    """Of a NumPy or a CuPy array."""
    if isinstance(array, numpy.ndarray):
        # By NumPy's ABI the address follows the object's head. `array.ctypes` is slow.
        return ctypes.c_size_t.from_address(id(array) + _HEAD).value
    return array.data.ptr


class Remote:
    """A run of GPU memory. Every CuPy view of it refers to this object."""

    __slots__ = ("__weakref__", "address", "device", "owner")

    def __init__(self, device: str, address: int, owner: object) -> None:
        self.device = device
        self.address = address
        self.owner = owner  # keeps the memory alive


class Buffer:
    """A flat run of elements. Each copy that it has is valid, so a write drops the other one.

    Every NumPy view of the host copy refers to the same root array, so the root's reference count tells
    whether anyone outside can still reach the memory, however the view got out.
    """

    __slots__ = ("address", "dtype", "exposed", "flat", "lender", "remote", "size", "was_exported")

    def __init__(self, dtype: DType, size: int, remote: Remote | None = None, lender: object = None) -> None:
        self.dtype = dtype
        self.size = size
        self.flat: HostArray | None = None  # a view of the root, never handed out itself
        self.address = 0  # of `flat`
        self.remote = remote
        self.exposed = False  # whether a writable view has been handed out; then there is only one copy
        self.was_exported = False  # then someone may have kept its bare address
        self.lender = lender  # the owner of borrowed memory, which no kernel may overwrite

    @classmethod
    def on_host(cls, flat: HostArray, address: int, lender: object = None) -> "Buffer":
        buffer = cls(flat.dtype, flat.size, None, lender)
        buffer.flat, buffer.address = flat, address
        return buffer

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def is_viewed(self) -> bool:
        """Whether any NumPy or CuPy array shows this memory."""
        if self.flat is not None and sys.getrefcount(self.flat.base) > 2:
            return True
        return self.remote is not None and sys.getrefcount(self.remote) > 2

    def is_exported(self) -> bool:
        """Whether someone outside can write to this memory. Call it under the graph lock."""
        if self.exposed and not self.is_viewed():
            self.exposed = False
        return self.exposed

    def export_for_ever(self) -> None:
        """For GPU memory that others hold in a way that we cannot see."""
        self.exposed, self.lender = True, self.remote  # one more reference, which counts as a view

    def show(self, view: View) -> HostArray:
        """A NumPy array on these elements of the host copy. NumPy checks that they lie inside it."""
        assert self.flat is not None
        itemsize = self.dtype.itemsize
        strides = [stride * itemsize for stride in view.strides]
        return numpy.ndarray(view.shape, self.dtype, self.flat, view.offset * itemsize, strides)

    def view_of(self, array: Any) -> View | None:
        """Where an array on this memory lies, if it shows whole elements of our dtype."""
        itemsize = self.dtype.itemsize
        on_gpu = self.remote is not None and not isinstance(array, numpy.ndarray)
        offset = address_of(array) - (self.remote.address if self.remote and on_gpu else self.address)
        if array.dtype != self.dtype or any(step % itemsize for step in (offset, *array.strides)):
            return None
        view = View(offset // itemsize, array.shape, tuple([step // itemsize for step in array.strides]))
        low, high = view.bounds()
        return view if low >= 0 and high < self.size else None
