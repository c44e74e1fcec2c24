"""How many threads a kernel gets, once its sizes are known.

With too few tasks, one more segment is dealt out over several *parts*. If that splits the main loop, a second
launch merges the parts. Every choice rests on shapes alone, so results repeat on every GPU and in every run.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.reducers import BLOCK
from ...loops.ir import Index, Kernel, Position, accesses, number_of
from ..rounding import ceil_div, round_up
from .schedule import BUNDLE, PATCH, THREADS, TILE, WARP, Schedule, Segment

PATCH_ROWS = 32
MIN_LED_PACKS = 8  # in a row, for aligned stores to repay a broken pack at either end
COUNTS_PER_THREAD = 2  # of a team, if there are tasks enough
ELEMENTS_PER_PLACE = 4  # of a selection, in each thread of a team
ELEMENTS_PER_STATE = 32
FULL_GRID = 1 << 18  # threads that fill the largest GPUs
MIN_ELEMENTS = 32  # for each thread of a segment that is dealt out over parts
MAX_PARTIAL_BYTES = 8 << 20
MAX_TABLES_BYTES = 64 << 20  # of a tally
MAX_NARROW = 1 << 30  # for indices of 32 bits. The rest of their range is for a loop's last stride.


class Tasks(NamedTuple):
    counts: dict[Segment, int]
    team: int
    parts: int = 1
    merging_team: int = 0  # of the second launch, or 0 if there is none
    partial_bytes: int = 0
    index_bits: int = 64


def _team_for(count: int, tasks: int) -> int:
    """A few counts for each thread, or just one if the GPU would else be idle."""
    threads = max(count // COUNTS_PER_THREAD, min(count, FULL_GRID // tasks), 1)
    return min(THREADS, 1 << threads.bit_length() - 1)


def patch_shift(schedule: Schedule, extents: Sequence[int]) -> int:
    """A patch is 2 to the power of this many packs wide. Where it has few rows, it is wider."""
    crossed = schedule.outer[0].crossed
    rows = PATCH if crossed is None else min(extents[crossed], PATCH_ROWS)
    return (PATCH // rows).bit_length() - 1


def lead_of(segment: Segment, sizes: Sequence[int]) -> int:
    """The most by which a row's first pack may begin before the row. It is also a mask."""
    if segment.leader is None or sizes[segment.axes[-1]] < MIN_LED_PACKS * segment.width:
        return 0
    steps = segment.leader.at.offset, *(step for _, step in segment.leader.at.steps[:-1])
    is_aligned = all(number_of(each, sizes) % segment.width == 0 for each in steps)
    return 0 if is_aligned else segment.width - 1


def lengths_of(schedule: Schedule, segment: Segment, extents: Sequence[int]) -> list[int]:
    """Of its axes, in packs, bundles or patches, and with rows padded to whole blocks."""
    lengths = [ceil_div(extents[a], BUNDLE) if a == schedule.column else extents[a] for a in segment.axes]
    if schedule.staged and segment == schedule.outer[0]:
        lengths[-1] = round_up(lengths[-1], schedule.threads)
    if lengths:
        lengths[-1] = ceil_div(lengths[-1] + lead_of(segment, extents), segment.width)
    if segment.crossed is not None:
        wide, place = 1 << patch_shift(schedule, extents), segment.axes.index(segment.crossed)
        lengths[-1], lengths[place] = ceil_div(lengths[-1], wide), ceil_div(lengths[place], PATCH // wide)
    return lengths


def _tables(counts: dict[Segment, int], slots: int, elements: int) -> Tasks:
    """Each part of a tally has a table, which it must clear and which must be added to the others."""
    worthwhile = elements // max(WARP * MIN_ELEMENTS, slots * ELEMENTS_PER_PLACE)
    tables = max(1, min(FULL_GRID // WARP, MAX_TABLES_BYTES // (8 * slots), worthwhile))
    return Tasks(counts, WARP, tables, WARP, 8 * slots * tables)


def _state_words(schedule: Schedule, places: int) -> int:
    """What a task saves of the main loop."""
    if places or schedule.main_loop is None:
        return 2 * places
    return len(schedule.state_dtypes(schedule.main_loop)) * (1 if schedule.column is None else BUNDLE)


def _shortest_part(schedule: Schedule, parted: Segment, places: int) -> int:
    """In elements for each thread."""
    least = 1 if parted.axes[-1] in schedule.anchors else MIN_ELEMENTS
    if schedule.staged:
        least = TILE
    if places or schedule.kernel.rows is not None:  # the saved states must be small beside the pairs
        return max(least, _state_words(schedule, places) * ELEMENTS_PER_STATE)
    return least


def _cut(schedule: Schedule, extents: Sequence[int]) -> Tasks:
    kernel, parted = schedule.kernel, schedule.parted
    counts = {segment: math.prod(lengths_of(schedule, segment, extents)) for segment in schedule.segments}
    if schedule.outer[0].crossed is not None:
        counts[schedule.outer[0]] *= PATCH
    if schedule.tally is not None and parted is not None:
        return _tables(counts, extents[schedule.tally.k.slot], counts[parted])

    tasks, selection = counts[schedule.outer[0]], kernel.selection
    places = 0 if selection is None else extents[selection.k.slot]
    longest = max((count for segment, count in counts.items() if segment.shared), default=1)
    team = _team_for(longest // max(1, places * ELEMENTS_PER_PLACE), tasks)
    if parted is None:
        return Tasks(counts, team)

    steps = counts[parted] // (team if parted.shared else 1)
    if kernel.ranges is not None:
        steps = extents[kernel.ranges.longest.slot]
    parts = min(FULL_GRID // (tasks * team), steps * parted.width // _shortest_part(schedule, parted, places))
    if schedule.main_loop is None:
        # Each part repeats the reductions, so make them the smaller share of its work.
        repeated = sum(counts[segments[-1]] for segments in schedule.loops)
        return Tasks(counts, team, parts=max(1, min(parts, counts[parted] // (2 * repeated))))

    state_bytes = tasks * _state_words(schedule, places) * 8
    parts = max(1, min(parts, MAX_PARTIAL_BYTES // state_bytes))
    heap_bytes = parts * team * state_bytes if selection and not selection.capacity else 0
    if parts == 1:
        return Tasks(counts, team, partial_bytes=heap_bytes)
    merging_team = min(_team_for(parts, tasks), schedule.threads)
    return Tasks(counts, team, parts, merging_team, parts * state_bytes + heap_bytes)


def _reach(index: Index, sizes: Sequence[int], beyond: int = 0) -> int:
    """A bound on each of its partial sums, where the axes may go so far beyond their ends."""
    strides = [abs(number_of(step, sizes)) for _, step in index.steps]
    lengths = [sizes[axis] - 1 + beyond for axis, _ in index.steps]
    return abs(sizes[index.offset.slot]) + sum(map(operator.mul, strides, lengths))


def _largest_index(kernel: Kernel, sizes: Sequence[int]) -> int:
    """What a gather adds to one is a value, and keeps its 64 bits."""
    reaches = [_reach(each.at, sizes) for each in accesses(kernel)]
    # The end of a pack is compared with the cuts, even if it lies past the end of its row.
    reaches += [_reach(each.at, sizes, BLOCK) for each in kernel.values if isinstance(each, Position)]
    if (selection := kernel.selection) is not None:
        places = sizes[selection.k.slot] * abs(sizes[selection.step.slot])
        reaches.append(_reach(selection.at, sizes) + places)
    return max([0, *reaches, *map(abs, sizes)])


def cut_into_tasks(schedule: Schedule, sizes: Sequence[int]) -> Tasks:
    tasks = _cut(schedule, sizes)
    threads = tasks.counts[schedule.outer[0]] * tasks.parts * tasks.team
    if schedule.tally is not None:
        threads = max(threads, sizes[schedule.tally.k.slot] * tasks.merging_team)
    largest = max(
        _largest_index(schedule.kernel, sizes), *tasks.counts.values(), threads, tasks.partial_bytes
    )
    return tasks._replace(index_bits=32) if largest <= MAX_NARROW else tasks
