"""Operands that keep the present values of memory which others can change."""

import mmap
import weakref

import numpy

from .. import system
from ..backends.cpu import threads
from ..graph.buffers import Buffer, HostArray, address_of
from ..graph.build import Operand
from ..graph.nodes import Node, computed, lock
from ..runtime import devices, pool
from ..runtime.flush import latest_copies
from ..runtime.transfers import MIN_SHARED_COPY
from ..settings import settings, share_of
from . import intake
from .array import layout_of

MIN_REUSED = 1 << 19  # bytes; less is copied as soon as it is looked up
MAX_KNOWN = 64


def _immutable_source(host: HostArray) -> memoryview | None:
    """A hold on the array's memory, if nothing can change it. The hold keeps a map from being closed."""
    source = intake.root_of(host).base
    source = source.obj if isinstance(source, memoryview) else source
    if isinstance(source, bytes | mmap.mmap) and (hold := memoryview(source)).readonly:
        return hold
    return None


def _run_around(host: HostArray) -> HostArray | None:
    """Flat memory of which it shows all or nearly all, as each point of a stencil does."""
    low, high = intake.byte_bounds(host)
    for whole in (intake.root_of(host), host):
        is_flat = whole.flags.forc and whole.dtype == host.dtype
        if is_flat and 4 * host.size >= 3 * whole.size and intake.can_borrow([whole, host]):
            start = address_of(whole)
            return numpy.asarray(whole).ravel("K") if start <= low and high <= start + whole.nbytes else None
    return None


def _are_equal(buffer: Buffer, run: HostArray) -> bool:
    """In every bit."""
    ours, theirs, differences = buffer.address, address_of(run), list[int]()

    def compare(start: int, stop: int) -> int:
        if not differences and system.compare_bytes()(ours + start, theirs + start, stop - start):
            differences.append(start)
        return stop

    if run.nbytes < MIN_SHARED_COPY:
        compare(0, run.nbytes)
    else:
        threads.share_evenly(compare, run.nbytes, share_of("num_threads"))
    return not differences


def _is_copy_of(node: Node, run: HostArray, device: str | None) -> bool:
    """It may be an array's value by now, and so have a device, or be exported."""
    buffer = node.buffer
    assert buffer is not None
    return (node.device, buffer.size) == (device, run.size) and not buffer.exposed and _are_equal(buffer, run)


def _pooled_copy(host: HostArray, device: str | None) -> Operand:
    """From its second use on, it is a view of one copy of all its run, for as long as that stays the same."""
    # With a GPU, a write could move the shared node there, and its other readers' index maps with it.
    if host.nbytes < MIN_REUSED or devices.has_gpu() or (run := _run_around(host)) is None:
        return intake.pooled_copy(host)
    key = address_of(run), run.size, run.dtype
    with lock:
        node = known() if (known := latest_copies.get(key)) else None
    if node is None:  # most are used once, and a result can take over a copy of just their elements
        node, view = intake.pooled_copy(host)
    else:
        view = layout_of(host)._replace(offset=(address_of(host) - address_of(run)) // host.itemsize)
        if _is_copy_of(node, run, device):
            return node, view
        node, _ = intake.pooled_copy(run)
    with lock:
        if len(latest_copies) >= MAX_KNOWN:
            latest_copies.clear()
        latest_copies[key] = weakref.ref(node)
    return node, view


def snapshot(host: HostArray, device: str | None = None) -> Operand:
    keeper = None if intake.is_writeable(host) else _immutable_source(host)
    if keeper is not None and intake.can_borrow([host]):
        pool.traffic.fresh_bytes += keeper.nbytes if type(keeper.obj) is bytes else 0
        return intake.borrowed_operand(host, keeper, device)
    shape = host.shape
    if 0 in host.strides:
        host = intake.without_repeats(host)
    if host.size >= settings.eager_below:
        node, view = _pooled_copy(host, device)
    else:
        copy = host.copy("K")
        node, view = computed(Buffer.on_host(copy.ravel("K"), address_of(copy))), layout_of(copy)
        pool.traffic.fresh_bytes += copy.nbytes
    node.device = device
    return node, view if view.shape == shape else view.broadcast(shape)
