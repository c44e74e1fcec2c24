"""The limit on memory that only pending work keeps alive."""

import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from ..graph.nodes import Kind, Node, lock
from ..graph.outline import HELD, ROOT, Outline, outline_of
from ..graph.storage import Storage, pending_storages
from .counters import counters
from .flush import compute, nesting
from .pool import traffic

BUDGET = 256 << 20  # or twice the largest such input, if that is more
MARGIN = 64 << 20  # we look only now and then, and the compiler needs room too
LOOP_BUDGET = 56 << 20  # or four times the largest, in a loop that flushes anyway and so has less to fuse
SELECTIONS_SHARE = 64 << 20
CHECK_EVERY = 8 << 20  # bytes allocated
BYTES_PER_NODE = 4096  # a large graph is looked at less often, which keeps the total time linear

Source = tuple[Node, "weakref.ref[Storage] | None"]  # with the storage that it was taken from


def _dead_bytes(outline: Outline, nodes: Sequence[Node]) -> list[int]:
    """What each entry holds that nothing outside the graph needs. A deferred one soon will."""
    dead = []
    lenders = set()
    for (form, _, flags), node in zip(outline, nodes):
        lender = node.buffer and node.buffer.lender
        if type(lender) is memoryview and type(lender.obj) is bytes:  # we cannot see who else has them
            dead.append(0 if flags & ROOT or id(lender.obj) in lenders else lender.nbytes)
            lenders.add(id(lender.obj))
        else:
            dead.append(form.nbytes if form.kind in (Kind.BUFFER, Kind.DEFERRED) and not flags & HELD else 0)
    return dead


def _exceeds(dead: Sequence[int], limit: int, times_largest: int = 2) -> bool:
    return sum(dead) > max(limit, times_largest * max(dead, default=0))


class _Selections:
    """What each `x[mask]` holds until its length is needed. No flush frees that, so we stop making more."""

    def __init__(self) -> None:
        self._sources: dict[weakref.ref[Any], list[Source]] = {}
        self._full_at = sys.maxsize  # how many there were when they held too much

    def add(self, holder: object, sources: list[Source]) -> None:
        self._sources[weakref.ref(holder, self._sources.pop)] = sources

    def have_room(self) -> bool:
        if len(self._sources) < self._full_at:
            self._full_at = sys.maxsize
        return self._full_at == sys.maxsize

    def measure(self) -> int:
        """Returns the number of nodes that it visited."""
        if not self._sources:
            return 0
        sources = [source for each in self._sources.copy().values() for source in each]
        live = {node for node, origin in sources if origin and getattr(origin(), "node", None) is node}
        with lock:
            outline, nodes = outline_of([node for node, _ in sources])
            dead = _dead_bytes(outline, nodes)
        orphans = {node for node, _ in sources if node.buffer is not None} - live
        dead += [node.form.nbytes for node in orphans]
        self._full_at = len(self._sources) if _exceeds(dead, SELECTIONS_SHARE) else sys.maxsize
        return len(nodes)


selections = _Selections()


class _Thread(threading.local):
    flushes = 0  # how many there had been at the last look


_thread = _Thread()


def check() -> None:
    """Enforce the budget if enough has been allocated since the last time. Never call it under the lock."""
    if traffic.fresh_bytes > CHECK_EVERY and not nesting.is_deferred:
        enforce()


def enforce() -> None:
    """Past the budget, compute the pending arrays that are smaller than the dead inputs they hold."""
    visited = selections.measure()
    keeps_flushing, _thread.flushes = counters.flushes != _thread.flushes, counters.flushes
    with lock:
        if not (waiting := pending_storages()):
            traffic.fresh_bytes = -BYTES_PER_NODE * visited
            return
        outline, nodes = outline_of([storage.node for storage in waiting])
        del waiting
        dead = _dead_bytes(outline, nodes)
    traffic.fresh_bytes = -BYTES_PER_NODE * (visited + len(nodes))
    if not (_exceeds(dead, BUDGET - MARGIN) or (keeps_flushing and _exceeds(dead, LOOP_BUDGET, 4))):
        return
    total = sum(dead)
    roots = []
    for entry, (form, operands, flags) in enumerate(outline):
        # An input that is reached in several ways counts several times, so this errs towards flushing.
        dead[entry] = min(total, dead[entry] + sum(dead[operand] for operand in set(operands)))
        if flags & ROOT and form.nbytes < dead[entry]:
            roots.append(nodes[entry])
    del nodes
    compute(roots)
