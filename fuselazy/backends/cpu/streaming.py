"""Which stores can write past the caches, and at what sizes they should."""

import math
from collections.abc import Sequence

from ...loops.ir import Store, number_of
from ...loops.joins import LONGEST_JOINED
from .memory import CACHE_LINE
from .schedule import Schedule

STREAMED_BYTES = 24 << 20  # results of this size would not be in the cache when they are next read
MAX_OPEN_LINES = 8  # that wait, partly streamed, for the next iteration; one more takes four times as long
LONG_ROW = 256  # elements; four times that where a vector is half a cache line


def streamed_stores(schedule: Schedule) -> list[Store]:
    """The stores that can fill whole cache lines, one after another, and so need not read them first."""
    kernel, axis = schedule.kernel, schedule.kernel.outer - 1
    if not schedule.target.has("avx2"):
        return []
    if (rows := kernel.upright) is not None:
        return [store for store in kernel.stores if store.at.steps[-2:-1] == ((rows, 1),)]
    if schedule.vector_axis != axis or kernel.rows is not None or axis in schedule.anchors:
        return []
    return schedule.row_stores if schedule.target.tuning.streams_after_passes or not schedule.reread else []


def _is_ragged(schedule: Schedule, store: Store, sizes: Sequence[int]) -> bool:
    """Whether some run of its lanes begins within a cache line."""
    starts = [store.at.offset, *(step for axis, step in store.at.steps if axis != schedule.vector_axis)]
    itemsize = schedule.kernel.values[store.value].dtype.itemsize
    return any(number_of(each, sizes) * itemsize % CACHE_LINE for each in starts)


def should_stream(schedule: Schedule, sizes: Sequence[int]) -> bool:
    """Whether they are large, and their rows are long or are made of whole cache lines."""
    kernel, last = schedule.kernel, schedule.kernel.outer - 1
    elements = math.prod(sizes[: kernel.outer])
    if schedule.stored_bytes * elements < STREAMED_BYTES:
        return False
    stores = streamed_stores(schedule)
    if kernel.upright is not None:  # each line must be filled at once, since many others follow
        return not any(_is_ragged(schedule, store, sizes) for store in stores)
    itemsizes = [kernel.values[store.value].dtype.itemsize for store in stores]
    if sum(schedule.width(last) * itemsize < CACHE_LINE for itemsize in itemsizes) > MAX_OPEN_LINES:
        return False
    is_joined = schedule.joins_rows(sizes) and sizes[last] <= LONGEST_JOINED
    if is_joined and schedule.cuts(last):  # joining gains more, and such rows cannot do both
        return False
    length = math.prod(sizes[last - is_joined : kernel.outer])
    is_long = length >= LONG_ROW * (1 if schedule.target.has_masks else 4)
    for store, itemsize in zip(stores, itemsizes):
        is_ragged = _is_ragged(schedule, store, sizes) or sizes[last] * itemsize % CACHE_LINE > 0
        streamed_at_once = min(schedule.width(last) * itemsize, schedule.target.vector_bytes)
        if schedule.cuts(last) and streamed_at_once < CACHE_LINE:
            is_ragged = True  # a line that is half streamed takes as long as a short row
        if is_ragged and (not is_long or kernel.loops):
            return False
    return sum(itemsizes) * elements >= STREAMED_BYTES
