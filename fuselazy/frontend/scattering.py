"""Writing through any index to an array on a GPU, which NumPy could do only after a trip to the host."""

from typing import Any

import numpy

from ..backends.shelter import imported
from ..graph import build
from ..graph.buffers import Buffer
from ..graph.nodes import CPU, lock
from ..graph.storage import Storage
from ..graph.views import contiguous
from ..runtime import devices
from .array import is_recorded, ndarray, stored
from .building import operand
from .indexing import is_basic, is_mask
from .reading import buffer_of, drop_unreachable, is_private, own_buffer
from .unsettled import settled


def _in_order(values: Any, device: str) -> Buffer:
    """A buffer of its own, with just these elements."""
    source = operand(values, values.dtype)
    node, _ = build.apply("copy", (values.dtype,) * 2, [source], contiguous(values.shape))
    node.device = device
    return buffer_of(node)


def _is_shared(storage: Storage) -> bool:
    buffer = storage.node.buffer
    return storage.loan is not None or (buffer is not None and not is_private(buffer))


def _places(array: ndarray, items: tuple[Any, ...]) -> Any:
    """Of the picked elements, in the array's buffer."""
    everywhere, _ = build.positions(array._storage.node.form.size)
    everywhere.device = array.device
    positions: Any = stored(Storage(everywhere), array._view)
    return settled(positions[items])


def _write(storage: Storage, scatter: Any, device: str) -> bool:
    while True:
        buffer_of(storage.node)
        with lock:
            if _is_shared(storage):
                return False
            if (buffer := own_buffer(storage, device)) is not None:
                scatter.into(buffer)
                return True


def _has_places(items: tuple[Any, ...]) -> bool:
    """Whether kernels can work them out. NumPy would need the position of every element."""
    picks = [item for item in items if not is_basic(item)]
    if len(picks) > 1 and any(is_mask(pick) and pick.ndim > 1 for pick in picks):
        return False
    return all(
        len(pick) > 0 if type(pick) in (list, tuple, range) else type(pick) in (ndarray, numpy.ndarray)
        for pick in map(settled, picks)
    )


def _is_in_order(items: tuple[Any, ...], value: Any) -> bool:
    """Whether NumPy writes in C order. It goes by the operands' memory, which decides among repeats."""
    arrays = [item for item in items if getattr(item, "ndim", 0)]
    if not all(each.ndim == 1 or each.flags.c_contiguous for each in arrays):
        return False
    if sum(not is_basic(item) for item in items) == 1:
        return True
    return all(each.ndim > 1 or each.strides[0] > 0 for each in arrays) and (
        value.ndim < 3 or value.flags.c_contiguous
    )


def attempt(array: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    """False if NumPy has to do it, or to say what is wrong with it."""
    runtime, device = imported("fuselazy.runtime.scatter"), array.device
    if not array._writeable or not array.size or not _has_places(items):
        return False
    if value.size != 1 and not _is_in_order(items, value):
        return False
    if is_recorded(array) or is_recorded(value) or value.device not in (CPU, device):
        return False
    drop_unreachable(array)
    if _is_shared(storage := array._storage):
        return False
    try:
        places = _places(array, items)
        spread = numpy.broadcast_to(value, places.shape)
    except (IndexError, MemoryError, TypeError, ValueError):
        return False
    if type(places) is not ndarray or not places.ndim or places.size >= runtime.MAX_COUNT:
        return False
    if not places.size:
        return True
    try:
        values = _in_order((value if value.size == 1 else spread).astype(array.dtype), device)
        scatter = runtime.Scatter(
            devices.gpu(device), _in_order(places, device), values, storage.node.form.size
        )
        del places, spread  # they may read the array, which would then need a copy
        return _write(storage, scatter, device)
    except MemoryError:  # the host may have room
        return False
