"""Refusing results that the machine cannot hold, with an error that says which array it was."""

import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import system
from ..graph.buffers import Buffer
from ..graph.nodes import CPU, Node, lock
from ..graph.storage import pending_storages
from ..graph.views import Shape
from . import pool

if TYPE_CHECKING:
    from .device import Device


def _shape_of(node: Node) -> Shape:
    """As its user knows it. A node's own shape is in memory order, and is flat after a write."""
    with lock:
        storage = next((each for each in pending_storages() if each.node is node), None)
    if storage is not None:
        owner = None if storage.owner is None else storage.owner()
        for array in gc.get_referrers(storage) if owner is None else [owner]:
            if type(array).__module__ == "fuselazy" and array.size == node.form.size:
                return array.shape
    return node.form.shape


def _refusal(node: Node, device: str, beside: int = 0) -> MemoryError:
    message = pool.unable_to_allocate(node.form.dtype, _shape_of(node), device)
    if hasattr(node, "origin"):
        code, place = node.origin
        line = next(line for _, end, line in code.co_lines() if place < end)
        message += f", built at {code.co_filename}:{line}"
    if beside:
        message += f", beside {beside / 2**30:.3g} GiB for other results of its kernel"
    return MemoryError(message)


def allocate(device: "Device", node: Node) -> Buffer:
    """Memory for the node's value."""
    try:
        return device.allocate(node.form.dtype, node.form.shape)
    except MemoryError:
        raise _refusal(node, device.name) from None


def check(device: "Device", nodes: Sequence[Node], freed: int = 0) -> None:
    """Raise if these cannot all be allocated, even after so many bytes have been freed.

    The system counts memory only once it is written, so it would grant each of them by itself.
    """
    needed = sum([node.form.nbytes for node in nodes])
    if device.name == CPU and not system.has_room(needed - freed - pool.cached_bytes()):
        largest = max(nodes, key=lambda node: node.form.nbytes)
        raise _refusal(largest, CPU, needed - largest.form.nbytes)
