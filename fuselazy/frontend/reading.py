"""Getting values out: computing arrays, reading them, and exporting their memory."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy

from ..gradients.history import no_derivative
from ..graph import build
from ..graph.buffers import Buffer, HostArray
from ..graph.nodes import Node, computed, lock
from ..graph.storage import Storage
from ..runtime import devices, transfers
from ..runtime.flush import compute
from ..runtime.pool import traffic
from ..settings import settings
from .array import is_on_gpu, is_pending, ndarray
from .moving import move

# A view is computed apart from its pending array if it is at most this share of it, and the array is large.
SMALL_SHARE = 8
LARGE_BYTES = 8 << 20


def _is_small_part(array: ndarray) -> bool:
    form = array._storage.node.form
    is_small = math.prod(array._view.shape) * SMALL_SHARE <= form.size
    return is_small and is_pending(array) and form.nbytes > LARGE_BYTES


def is_last_view(array: ndarray) -> bool:
    return sys.getrefcount(array._storage) == 2 and array._storage.loan is None


def source_of(array: ndarray) -> build.Operand:
    """A stored array's values. Of a deferred node it may need only a part."""
    node, view = array._storage.node, array._view
    if node.deferred is not None:
        with lock:
            if node.deferred is not None and (part := node.deferred.part(node.operands[0], [view])):
                node.fed_reduction = node.is_expansion
                return part[0], part[1][0]
        traffic.fresh_bytes += node.form.nbytes  # a flush makes all such nodes before its first kernel
    return node, view


def shrink_deferred(array: ndarray) -> None:
    """If all the arrays that are left of a deferred node need only a part, move them to that part."""
    with lock:
        node = array._storage.node
        if node.deferred is None:
            return
        alive: list[Any] = [viewer() for viewer in node.deferred.viewers]
        arrays = [each for each in alive if getattr(each, "_storage", None) is array._storage]
        if sys.getrefcount(array._storage) != len(arrays) + 1:
            return
        if part := node.deferred.part(node.operands[0], [each._view for each in arrays]):
            storage = Storage(part[0])
            storage.owner, storage.viewer = array._storage.owner, array._storage.viewer
            move(arrays, storage, part[1])


def drop_unreachable(array: ndarray) -> None:
    """If the array is all that is left of a pending giant, move it to a small storage of its own."""
    if array._host is None and array._storage.node.deferred is not None:
        shrink_deferred(array)
    elif array._host is None and _is_small_part(array):
        _move_to_own_storage(array)


def _move_to_own_storage(array: ndarray) -> None:
    device = devices.get(array.device)
    with lock:
        if is_last_view(array) and array._view.is_nested:
            view = array._view.compacted()
            blank = computed(device.allocate(array.dtype, (view.bounds()[1] + 1,)), device.name)
            storage = Storage(build.assign(blank, view, (array._storage.node, array._view)))
            storage.owner = array._storage.owner
            move([array], storage, [view])


def materialise(arrays: Iterable[ndarray]) -> None:
    """Compute the arrays in one flush."""
    pending = [array for array in arrays if is_pending(array)]
    for array in pending:
        drop_unreachable(array)
    if pending:
        compute([source_of(array)[0] for array in pending])


def _compute_storage(array: ndarray) -> None:
    check_unrecorded(array._storage.node)
    if array._storage.node.buffer is None:
        drop_unreachable(array)
        compute([array._storage.node])


def buffer_of(node: Node) -> Buffer:
    while node.buffer is None:
        compute([node])
    return node.buffer


def check_unrecorded(node: Node) -> None:
    """Before values leave the graph, where their gradients would be lost."""
    if node.history is not None and node.is_recorded:
        raise no_derivative("a conversion to NumPy's memory, to a Python number or to another device")


def evaluate(operand: build.Operand) -> HostArray:
    check_unrecorded(operand[0])
    return transfers.fetch(buffer_of(operand[0]), operand[1])


def read(array: ndarray) -> HostArray:
    """The values, to be used at once and not written to. They need not be the array's own memory."""
    if array._host is not None:
        return array._host
    if 0 in array._view.shape:
        return numpy.empty(array._view.shape, array.dtype)
    check_unrecorded(array._storage.node)
    if is_pending(array):
        if array._storage.node.deferred is not None:
            shrink_deferred(array)
            if array._storage.node.deferred is not None:
                return evaluate(source_of(array))
        drop_unreachable(array)
        if _is_small_part(array):
            part = source_of(array)
            return evaluate(build.copy(part, array.dtype, part[1]))
        materialise([array])
    if array._storage.node.form.size < settings.eager_below and not is_on_gpu(array):
        array._host = export(array)  # from now on it takes the quick path of small arrays
        return array._host
    return evaluate((array._storage.node, array._view))


def is_exported_on_gpu(array: ndarray) -> bool:
    buffer = None if array._host is not None else array._storage.node.buffer
    if buffer is None or not buffer.exposed:
        return False
    with lock:
        return buffer.flat is None and buffer.is_exported()


def own_buffer(storage: Storage, gpu: str | None) -> Buffer | None:
    """A buffer that nothing in the graph shares, made on the host or this GPU if need be. None if pending."""
    if storage.node.buffer is not None and storage.writable_buffer() is None:
        if storage.loan is not None:
            storage.loan.settle(storage)
        else:  # lazy copies and pending readers keep the old buffer
            storage.put(computed(transfers.duplicate(storage.node.buffer, gpu), storage.node.device))
    return storage.node.buffer


def is_private(buffer: Buffer) -> bool:
    return buffer.lender is None and not buffer.is_exported()


def export(array: ndarray) -> HostArray:
    """The array's own memory. For as long as the result lives, writes on either side show on the other.

    Memory that another library has on the GPU must stay there, and then this is a read-only copy.
    """
    if array._host is not None:
        return array._host
    if 0 in array._view.shape and is_pending(array):  # as Dask's sample of a giant, which shares nothing
        host = read(array)
        host.flags.writeable = array._writeable
        return host
    while True:
        _compute_storage(array)
        with lock:
            storage = array._storage
            buffer = own_buffer(storage, None)
            if buffer is None:
                continue
            was_private = is_private(buffer)
            stays = buffer.flat is None and not was_private
            if stays:
                host = read(array)
            else:
                host = transfers.on_host(buffer).show(array._view)
                buffer.exposed, buffer.was_exported, buffer.remote = True, True, None
                if was_private and not storage.is_sole_holder():  # readers take no lock, and one has come
                    del host
                    continue
        if stays or not array._writeable:
            host.flags.writeable = False
        return host


def export_on_gpu(array: ndarray, for_ever: bool = False) -> Any:
    """The same, as a CuPy array. Our work on it is done when this returns."""
    gpu = devices.gpu(array.device)
    while True:
        _compute_storage(array)
        with lock:
            buffer = own_buffer(array._storage, gpu.name)
            if buffer is None:
                continue
            if buffer.flat is not None and buffer.is_exported():
                raise BufferError(
                    "a NumPy array still shares this array's memory, which keeps it on the host"
                )
            was_private = is_private(buffer)
            shown, buffer.was_exported = gpu.export(buffer, array._view), True
            if was_private and not array._storage.is_sole_holder():
                del shown
                continue
            if for_ever:
                buffer.export_for_ever()
        gpu.wait()
        return shown
