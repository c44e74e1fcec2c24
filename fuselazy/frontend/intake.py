"""Bringing NumPy's and CuPy's memory in: adopted, copied or borrowed."""

from collections.abc import Sequence
from typing import Any

import numpy

from ..graph.buffers import Buffer, HostArray, Remote, address_of
from ..graph.build import Operand
from ..graph.layout import copy_order
from ..graph.nodes import CPU, computed
from ..graph.storage import Storage
from ..graph.terms import FUSED_DTYPES
from ..graph.views import View, contiguous, dense
from ..runtime import budget, devices, host_memory, transfers
from ..settings import settings
from .array import layout_of, ndarray, plain, stored

_WRITEABLE = 0x400  # in NumPy's C interface


def deserves_storage(host: HostArray) -> bool:
    return host.size >= max(settings.eager_below, 1) and host.ndim > 0 and host.dtype in FUSED_DTYPES


def root_of(host: HostArray) -> HostArray:
    while isinstance(host.base, numpy.ndarray):
        host = host.base
    return host


def adopt(host: HostArray, device: str | None = None) -> ndarray:
    """Wrap a result of NumPy's with no copy. Until NumPy's own references die it counts as exported."""
    if not deserves_storage(host):
        return plain(host)
    root = root_of(host)
    if (
        type(root) is numpy.ndarray
        and root.flags.owndata
        and root.flags.writeable
        and root.dtype == host.dtype
    ):
        flat = root.ravel("K")
        buffer = Buffer.on_host(flat, address_of(root))
        view = buffer.view_of(host)
        if view is not None and flat.base is root:
            buffer.exposed = True
            host_memory.count(root)
            budget.check()
            return stored(Storage(computed(buffer, device or devices.default())), view, is_writeable(host))
    return plain(host)


def pooled_copy(host: HostArray) -> Operand:
    order = copy_order(layout_of(host), "K")
    view, buffer = dense(host.shape, order), host_memory.allocate(host.dtype, host.shape)
    transfers.copy_on_threads(buffer.show(view).transpose(order), host.transpose(order))
    return computed(buffer), view


def _uploaded(host: HostArray, device: str) -> Operand:
    gpu = devices.gpu(device)
    if not host.size:
        return computed(gpu.allocate(host.dtype, (1,))), contiguous(host.shape)
    order = copy_order(layout_of(host), "K")
    flat = numpy.ascontiguousarray(host.transpose(order)).reshape(-1)
    return computed(gpu.upload(flat)), dense(host.shape, order)


def copy_in(host: HostArray, device: str | None = None, placed: bool = False) -> ndarray:
    """A copy on the device. A small array stays on the host, unless it is `placed` on a GPU."""
    if not deserves_storage(host) and not (placed and device != CPU):
        return plain(host.copy("K"))
    device = device or devices.default()
    budget.check()
    node, view = pooled_copy(host) if device == CPU else _uploaded(host, device)
    node.device = device
    return stored(Storage(node), view)


def without_repeats(host: HostArray) -> HostArray:
    """With each broadcast axis cut to one element."""
    return host[(*[slice(None if stride else 1) for stride in host.strides], ...)]


def is_writeable(array: Any) -> bool:
    """`flags.writeable` would warn about a result of `broadcast_arrays`, though no one means to write."""
    return not isinstance(array, numpy.ndarray) or bool(array.flags.num & _WRITEABLE)


def byte_bounds(array: Any) -> tuple[int, int]:
    """The first byte of a NumPy or CuPy array, and the one after its last."""
    low, high = View(address_of(array), array.shape, array.strides).bounds()
    return low, high + array.itemsize


def can_borrow(arrays: Sequence[Any]) -> bool:
    """Whether they are all whole, aligned elements of one flat array."""
    first = arrays[0]
    return all(
        array.dtype == first.dtype
        and is_writeable(array) == is_writeable(first)
        and not any(step % array.itemsize for step in (address_of(array), *array.strides))
        for array in arrays
    )


def borrow(arrays: Sequence[Any], lender: object) -> Buffer:
    """A buffer that spans these overlapping arrays, with no copy."""
    lowest = min(arrays, key=byte_bounds)
    low, high = byte_bounds(lowest)[0], max(byte_bounds(array)[1] for array in arrays)
    size = (high - low) // lowest.itemsize
    if not isinstance(lowest, numpy.ndarray):
        return Buffer(lowest.dtype, size, Remote(f"cuda:{lowest.device.id}", low, arrays), lender)
    flips: Any = tuple([slice(None, None, -1 if stride < 0 else 1) for stride in lowest.strides])
    root = numpy.lib.stride_tricks.as_strided(lowest[flips], (size,), (lowest.itemsize,))
    return Buffer.on_host(root[:], low, lender)


def borrowed_operand(array: Any, lender: object, device: str | None = None) -> Operand:
    offset = (address_of(array) - byte_bounds(array)[0]) // array.itemsize
    return computed(borrow([array], lender), device), layout_of(array)._replace(offset=offset)
