"""`flush`, `explain` and `to_networkx`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .. import settings
from ..backends.shelter import imported
from ..graph.nodes import Node, lock
from ..graph.storage import pending_storages
from ..runtime import devices
from ..runtime.flush import compute
from .array import ndarray
from .reading import drop_unreachable, source_of
from .unsettled import settled

if TYPE_CHECKING:
    from ..runtime.explain import Explanation

_EXPLAIN = "fuselazy.runtime.explain"


def _arrays_in(values: Sequence[Any]) -> list[ndarray]:
    arrays = []
    for value in map(settled, values):
        if type(value) is ndarray:
            arrays.append(value)
        elif isinstance(value, list | tuple):
            arrays += _arrays_in(value)
        elif not isinstance(value, numpy.ndarray | numpy.generic | int | float | complex):
            raise TypeError(f"expected arrays, but got a {type(value).__name__}")
    return arrays


def _roots(values: Sequence[Any]) -> list[Node]:
    """The nodes of these arrays, or with none, of every array that `flush()` computes."""
    if values:
        arrays = [array for array in _arrays_in(values) if array._host is None and array.size]
        for array in arrays:
            drop_unreachable(array)
        return [source_of(array)[0] for array in arrays]
    with lock:
        views = [storage.viewer() for storage in pending_storages() if storage.viewer]
    for view in views:
        if view is not None and view.size:
            drop_unreachable(view)
    with lock:
        nodes = [storage.node for storage in pending_storages()]
        return [node for node in nodes if not (node.fed_reduction or (node.deferred and node.is_expansion))]


def flush(*arrays: Any) -> None:
    """Compute these arrays now, together, and wait.

    With none, compute every live pending array. The exception is a broadcast expansion (N x M from N and M)
    that has fed a reduction or been sorted: it waits until it is named or read.
    """
    compute(_roots(arrays))
    devices.wait()


def explain(*arrays: Any, device: str | None = None) -> "Explanation":
    """What `flush(*arrays)` would do: its kernels, what each reads and writes, and why. Nothing runs.

    With `device`, it is what they would do there. That needs no GPU.
    """
    if device is not None and settings.parse("device", device) == "auto":
        device = devices.resolve(device)
    return imported(_EXPLAIN).Explanation(_roots(arrays), device)


def to_networkx(*arrays: Any) -> Any:
    """The pending graph of these arrays as a `networkx.DiGraph`, with edges from operands to results."""
    return imported(_EXPLAIN).graph_of(_roots(arrays))
