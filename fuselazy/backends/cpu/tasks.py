"""Cutting a kernel's work into tasks.

A task is a box: a range on each outer axis, and on each axis of the main loop. The boxes depend on the
shapes alone, never on the number of threads, so a sum is grouped in the same way on every run.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...loops.ir import TOP, Gather, Kernel, Load, Size
from ..rounding import ceil_div, round_up
from .crossings import BAND_ROWS
from .memory import CACHE_LINE
from .schedule import JOINED_ROWS, TILE, TILE_LANES, Schedule
from .scratch import STRAIGHTENED_ROW
from .widths import WIDEST

MIN_TASK = 1 << 14  # elements
MAX_TASK = 1 << 24  # elements; an interrupt waits for the tasks that have begun
FLAT_TASK = 1 << 16  # elements; threads that stream 2 MiB or more apart were up to a third slower
MAX_TASKS = 256
FEW_TASKS = 64  # with fewer, the main loop is split too
FEW_PARTS = 4  # so many may be as small as `MIN_TASK`, which lets threads share a short and heavy loop
MAX_PARTIAL_BYTES = 4 << 20
ELEMENTS_PER_PLACE = 256
ELEMENTS_PER_SUM = 16  # of a tally
LARGE_PLANE = 768 << 10  # bytes
STRIP = 1 << 14  # elements of one plane
STRIP_PLANES = 32
ROWS_PER_COPY = 16  # of what is straightened
MAX_REPEATED = 12 << 20  # bytes; less comes from the last cache, and whole rows are then quicker


class Tasks(NamedTuple):
    chunks: list[int]  # the length of a box on each of `Schedule.chunked`
    outer_count: int
    splits: int
    partial_bytes: int
    work: int  # in the units of `Operation.cost`


def _even_chunk(length: int, most: int) -> int:
    """Of the fewest chunks that cover a length, with none longer than `most`."""
    return ceil_div(length, ceil_div(length, most))


def cut_into_tasks(schedule: Schedule, extents: Sequence[int], most: int = MAX_TASK) -> Tasks:
    """A task aims at `most` elements or fewer, unless that could change how a reduction is split."""
    outer = schedule.kernel.outer
    elements = schedule.work(extents, dict.fromkeys(schedule.costs, 1))
    size = _task_size(schedule, extents, elements, most)
    chunks = _outer_chunks(schedule, extents, size // elements[outer - 1])
    outer_count = math.prod(map(ceil_div, extents, chunks))
    splits = 1
    if schedule.split_axes:
        wanted = _wanted_splits(schedule, extents, outer_count, box=math.prod(chunks) * elements[outer - 1])
        for axis in schedule.split_axes:
            chunks.append(_split_chunk(schedule, axis, ceil_div(extents[axis], max(1, wanted // splits))))
            splits *= ceil_div(extents[axis], chunks[-1])
    partial_bytes = splits * _state_bytes(schedule, extents) if splits > 1 else 0
    return Tasks(chunks, outer_count, splits, partial_bytes, _work(schedule, extents))


def _task_size(schedule: Schedule, extents: Sequence[int], elements: dict[int, int], most: int) -> int:
    """`elements` has those in one iteration of each axis."""
    kernel = schedule.kernel
    size = min(max(MIN_TASK, elements[TOP] // MAX_TASKS), MAX_TASK if schedule.split_axes else most)
    if kernel.outer == 1 and not kernel.loops:
        return min(size, FLAT_TASK)
    for loop in kernel.loops:
        if loop.parent < kernel.outer - 1:  # each task repeats it, so make that a small part of the task
            size = max(size, 4 * extents[loop.axes[0]] * elements[loop.axes[0]])
    return size


def _state_bytes(schedule: Schedule, extents: Sequence[int]) -> int:
    """What one part of the main loop saves, for all the results."""
    kernel, words = schedule.kernel, schedule.states
    if kernel.selection is not None:
        words = extents[kernel.selection.k.slot] * (1 if schedule.tally else 2)
    return math.prod(extents[: kernel.outer]) * words * 8


def _wanted_splits(schedule: Schedule, extents: Sequence[int], outer_count: int, box: int) -> int:
    """Of the main loop, where there are so many boxes, each with so many elements."""
    selection = schedule.kernel.selection
    wanted = min(2 * FEW_TASKS // outer_count, box // (4 * MIN_TASK)) if outer_count < FEW_TASKS else 1
    # Whatever the work for each element, since a sum must not depend on what it is fused with.
    wanted = max(wanted, min(box // MIN_TASK, FEW_PARTS // outer_count))
    if not schedule.kernel.outer and len(schedule.split_axes) == 1 and selection is None:
        wanted = max(wanted, box // FLAT_TASK)
    wanted = min(max(wanted, box // (4 * MAX_TASK)), MAX_PARTIAL_BYTES // _state_bytes(schedule, extents))
    if selection is not None:  # each part fills its places anew, so it needs many more elements than that
        length = math.prod(extents[axis] for axis in schedule.split_axes)
        least = ELEMENTS_PER_SUM if schedule.tally else ELEMENTS_PER_PLACE
        wanted = min(wanted, length // (least * extents[selection.k.slot]))
    return max(1, wanted)


def _split_chunk(schedule: Schedule, axis: int, least: int) -> int:
    """It is made of whole vectors, or whole bands."""
    if axis == schedule.split_axes[-1]:
        return round_up(least, schedule.width(axis) if axis == schedule.kernel.rows else WIDEST)
    return round_up(least, BAND_ROWS) if axis in schedule.banded.values() else least


def _work(schedule: Schedule, extents: Sequence[int]) -> int:
    """Stores count too, since even a fill is worth sharing."""
    each = CACHE_LINE if _skips_lines(schedule, extents) else schedule.stored_bytes
    stored = each * math.prod(extents[: schedule.kernel.outer])
    return schedule.work(extents, schedule.costs)[TOP] + stored // 4


def _skips_lines(schedule: Schedule, sizes: Sequence[int]) -> bool:
    """Whether each element that it stores has a cache line to itself, as on the side of a block."""
    kernel = schedule.kernel
    return any(
        isinstance(step, Size)
        and abs(sizes[step.slot]) * kernel.values[store.value].dtype.itemsize >= CACHE_LINE
        for store in kernel.stores
        for _, step in store.at.steps[-1:]
    )


def _axis_across_strips(schedule: Schedule, extents: Sequence[int]) -> int | None:
    """If a task should take a strip of several planes, so that what they share stays in cache."""
    kernel = schedule.kernel
    plane = math.prod(extents[1 : kernel.outer])
    if kernel.loops or plane * schedule.loaded_bytes <= LARGE_PLANE:
        return None
    reads = Counter((v.buffer, v.dtype.itemsize) for v in kernel.values if isinstance(v, Load | Gather))
    is_stencil = any(n > 1 and plane * size > LARGE_PLANE for (_, size), n in reads.items())
    return 0 if is_stencil else _repeating_axis(kernel, extents)


def _repeating_axis(kernel: Kernel, extents: Sequence[int]) -> int | None:
    """An axis along which operands repeat that are too large for the cache, as in `frames - background`."""
    repeated: Counter[int] = Counter()
    for load in kernel.values:
        if isinstance(load, Load):
            axes = dict(load.at.steps)
            for axis in set(range(load.at.home)).difference(axes):
                repeated[axis] += math.prod(extents[a] for a in axes if a > axis) * load.dtype.itemsize
    return max([axis for axis, nbytes in repeated.items() if nbytes > MAX_REPEATED], default=None)


def _outer_chunks(schedule: Schedule, extents: Sequence[int], iterations: int) -> list[int]:
    """A box of about so many outer iterations, filled from the innermost axis outwards."""
    outer = schedule.kernel.outer
    chunks = [1] * outer
    if schedule.crossing:
        crossed, (side, width) = schedule.crossing.axis, schedule.crossing.task
        if schedule.crossing.is_low and math.prod(extents[:outer]) >= FEW_TASKS * side**2:
            side, width = 2 * side, 2 * width  # nothing is prefetched for a task's first bands
        chunks[crossed] = min(extents[crossed], side)
        iterations = side * width // chunks[crossed]
        if schedule.crossing.is_mirrored and extents[crossed] == extents[outer - 1] > side:
            chunks[outer - 1] = side
            return chunks
    elif (across := _axis_across_strips(schedule, extents)) is not None:
        chunks[across], iterations = min(extents[across], STRIP_PLANES), min(iterations, STRIP)
    for axis in reversed(range(outer)):
        n = extents[axis]
        chunk = max(1, iterations * chunks[axis])
        if schedule.kernel.blocks and axis > schedule.kernel.blocks[0].at.home:
            chunks[axis], iterations = n, iterations // n
            continue
        if axis == outer - 1 and schedule.has_columns:
            most = TILE_LANES // schedule.width(axis - 1) if schedule.is_tiled else n
            chunks[axis] = _even_chunk(n, most)
            iterations //= chunks[axis]
            continue
        if axis == schedule.vector_axis:
            if schedule.is_tiled and not schedule.has_columns and not schedule.has_short_columns(extents):
                # Wide tiles read long runs of each row, but heavy loops need more tasks.
                chunk = TILE if schedule.split_axes else min(TILE, max(chunk, n // FEW_TASKS))
                if n >= FEW_TASKS * TILE:  # too many columns to split the rows, so this bounds a task
                    chunk = min(chunk, max(WIDEST, 4 * iterations))
            if schedule.straightened:
                most = n if schedule.kernel.loops else STRAIGHTENED_ROW
                chunks[axis] = round_up(_even_chunk(n, most), WIDEST)
                iterations = max(chunk // chunks[axis], ROWS_PER_COPY)
                continue
            if chunk < n:
                unit = schedule.most_lanes(axis) if axis == schedule.kernel.rows else WIDEST
                chunk = round_up(_even_chunk(n, chunk), unit)
        elif axis in schedule.banded.values():
            chunk = round_up(chunk, BAND_ROWS)
        elif axis == outer - 1 and schedule.scanned_rows and n >= FEW_PARTS * schedule.scanned_rows:
            chunk = round_up(chunk, schedule.scanned_rows)
        elif axis == outer - 2 and chunk > JOINED_ROWS and schedule.joins_rows(extents):
            chunk -= chunk % JOINED_ROWS
        chunks[axis] = max(chunks[axis], min(n, chunk))
        iterations = chunk // n
    return chunks
