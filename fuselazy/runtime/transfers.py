"""Bringing a buffer's values to the host, and copying buffers where they are."""

import numpy

from ..backends.cpu import threads
from ..graph.buffers import Buffer, HostArray
from ..graph.nodes import lock
from ..graph.views import View, contiguous
from ..settings import share_of
from . import devices, host_memory

SMALL_SHARE = 8  # a view that spans at most this share of a buffer is fetched by itself
MIN_SHARED_COPY = 4 << 20  # bytes
MIN_SHARED_ROWS = 1 << 16  # each takes a cache line, however short it is


def _download(buffer: Buffer, start: int, count: int) -> Buffer:
    remote, itemsize = buffer.remote, buffer.dtype.itemsize
    assert remote is not None
    copy = host_memory.allocate(buffer.dtype, (count,))
    devices.gpu(remote.device).driver.download(copy.address, remote.address + start * itemsize, copy.nbytes)
    return copy


def on_host(buffer: Buffer) -> Buffer:
    """The buffer, with a host copy. It must not be exported on a GPU, where it could change."""
    if buffer.flat is None:
        copy = _download(buffer, 0, buffer.size)
        with lock:
            if buffer.flat is None:
                buffer.address, buffer.flat = copy.address, copy.flat
    return buffer


def fetch(buffer: Buffer, view: View) -> HostArray:
    """These elements on the host, to be read at once."""
    if buffer.flat is None:
        low, high = view.bounds()
        if buffer.exposed or buffer.lender is not None or (high - low + 1) * SMALL_SHARE <= buffer.size:
            return _download(buffer, low, high - low + 1).show(view._replace(offset=view.offset - low))
    return on_host(buffer).show(view)


def copy_on_threads(into: HostArray, values: HostArray) -> None:
    """Between arrays that do not overlap. It is cut along the first axis, which should be the slowest."""
    rows = into.size // into.shape[-1] if into.ndim and into.size else 0
    if (into.nbytes < MIN_SHARED_COPY and rows < MIN_SHARED_ROWS) or into.shape != values.shape:
        numpy.copyto(into, values)
        return

    def copy(start: int, stop: int) -> int:
        numpy.copyto(into[start:stop], values[start:stop])
        return stop

    threads.share_evenly(copy, len(into), share_of("num_threads"))


def copy_views(target: Buffer, source: Buffer, views: list[View]) -> None:
    """Copy the same elements of two buffers, on the device where the target is, and wait."""
    for view in views:
        if target.remote is None:
            copy_on_threads(target.show(view), fetch(source, view))
        else:
            gpu = devices.gpu(target.remote.device)
            gpu.copier(target, view, source, view)()
            gpu.wait()


def duplicate(buffer: Buffer, device: str | None = None) -> Buffer:
    """A copy on this GPU, or else on the host."""
    if device is None and buffer.flat is None:
        return _download(buffer, 0, buffer.size)
    copy = (host_memory if device is None else devices.gpu(device)).allocate(buffer.dtype, (buffer.size,))
    copy_views(copy, buffer, [contiguous((buffer.size,))])
    return copy
