"""Memory. Freed blocks are kept for reuse, since fresh ones cost more than most kernels do.

A block is never split, so a small array cannot pin a large block. A block comes back when the last array on
it dies. That can happen on any thread and in the middle of any line, so there is no lock: the shared lists
are changed only by single, atomic calls.
"""

import functools
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any

from .. import system
from ..graph.buffers import Buffer
from ..graph.nodes import CPU
from ..graph.terms import DType
from ..graph.views import Shape
from ..settings import listeners, settings, share_of
from .counters import counters

MAX_BLOCKS = 256
CLASSES_PER_DOUBLING = 8
SMALLEST_CLASS = 512
SLACK = 64 << 20  # by how much cached blocks may raise the peak


class Block:
    __slots__ = ("address", "capacity", "memory", "shared")

    def __init__(self, capacity: int, memory: Any, address: int) -> None:
        self.capacity = capacity
        self.memory = memory  # it is freed when this dies
        self.address = address
        self.shared = False  # whether another library has had it, and may have work queued on it


class _Lease(weakref.ref[Any]):
    """Watches the one object to which all users of some memory refer."""

    __slots__ = ("block", "key", "nbytes", "pool")
    block: Block | None
    key: int
    nbytes: int
    pool: "Pool"


class _Traffic:
    fresh_bytes = 0  # taken since pending work was last checked against its budget


traffic = _Traffic()
_capacity_of = operator.attrgetter("capacity")
_leases: dict[int, _Lease] = {}
_pools: list["Pool"] = []


@functools.lru_cache(maxsize=MAX_BLOCKS)
def _capacity(nbytes: int) -> int:
    step = max((1 << nbytes.bit_length()) // (2 * CLASSES_PER_DOUBLING), SMALLEST_CLASS)
    return max(-(-nbytes // step), 1) * step


class Pool:
    """The blocks of one device."""

    def __init__(
        self, new_block: Callable[[int], Block], end_idle_leases: Callable[[], None] = lambda: None
    ) -> None:
        self.end_idle_leases = end_idle_leases
        self._new_block = new_block
        self.cached: list[Block] = []  # least recently used first
        self.in_use = 0
        self._high_water = 0
        _pools.append(self)

    def cached_bytes(self) -> int:
        return sum(map(_capacity_of, self.cached))

    def trim(self, limit: int) -> None:
        excess = self.cached_bytes() - limit
        while excess > 0 or len(self.cached) > MAX_BLOCKS:
            try:
                excess -= self.cached.pop(0).capacity
            except IndexError:  # another thread took the last
                return

    def make_room(self, nbytes: int) -> None:
        """Drop cached blocks of other sizes before they add to the most that the program has needed."""
        if self.cached:
            self.trim(max(self._high_water - self.in_use - nbytes, 0) + SLACK)

    def take(self, nbytes: int) -> Block:
        capacity = _capacity(nbytes)
        for block in self.cached[::-1]:
            if block.capacity == capacity:
                try:
                    self.cached.remove(block)
                except ValueError:  # another thread took it
                    continue
                return block
        self.make_room(capacity)
        return self._new_block(capacity)

    @staticmethod
    def is_leased(root: object) -> bool:
        return id(root) in _leases

    def lease(self, root: object, nbytes: int, block: Block | None) -> None:
        """Count the bytes as in use until `root` dies, and then keep the block."""
        lease = _Lease(root, _end_lease)
        lease.key, lease.nbytes, lease.block, lease.pool = id(root), nbytes, block, self
        # With no call between these, an interrupt cannot leave a lease uncounted.
        _leases[lease.key] = lease
        traffic.fresh_bytes += nbytes
        self.in_use += nbytes
        counters.bytes_in_use += nbytes
        if self.in_use > self._high_water:
            self._high_water = self.in_use
        if counters.bytes_in_use > counters.peak_bytes:
            counters.peak_bytes = counters.bytes_in_use


def _end_lease(lease: _Lease) -> None:
    del _leases[lease.key]
    counters.bytes_in_use -= lease.nbytes
    lease.pool.in_use -= lease.nbytes
    limit = share_of("pool_mb") << 20
    if lease.block is not None and lease.block.capacity <= limit:
        lease.pool.cached.append(lease.block)
        lease.pool.trim(limit)


def cached_bytes() -> int:
    return sum(pool.cached_bytes() for pool in _pools)


def release_memory() -> None:
    """Give all cached memory back to the system, and to the driver of each GPU."""
    for pool in _pools:
        pool.end_idle_leases()
        pool.cached.clear()
    system.trim_heap()  # NumPy's own arrays, and our small ones, come from there


def _obey_cap() -> None:
    for pool in _pools:
        pool.trim(settings.pool_mb << 20)


listeners.append(_obey_cap)


def unable_to_allocate(dtype: DType, shape: Shape, device: str) -> str:
    size, where = math.prod(shape) * dtype.itemsize / 2**30, "" if device == CPU else f" on {device}"
    amount = f"{size:.3g}" if size < 999 else f"{size:,.0f}"
    return f"Unable to allocate {amount} GiB{where} for an array with shape {shape} and data type {dtype}"


def with_retry(
    attempt: Callable[[DType, int], Buffer],
    dtype: DType,
    shape: Shape,
    release: Callable[[], None],
    device: str = CPU,
) -> Buffer:
    """Allocate. If that fails, release all that is cached and try once more."""
    size = math.prod(shape)
    try:
        return attempt(dtype, size)
    except MemoryError:
        release()
    try:
        return attempt(dtype, size)
    except MemoryError:
        raise MemoryError(unable_to_allocate(dtype, shape, device)) from None
