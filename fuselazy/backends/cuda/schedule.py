"""How a kernel's loops run on a GPU.

Each chain of axes is cut into *segments*, after every axis from which a loop hangs. One flat counter runs
through a segment. A *task* is one count of the first outer segment, and a *team* of neighbouring threads
takes it. A team's threads deal out the counts of a *shared* segment, and all run through the others alike.

    elementwise         a thread for each pack of elements
    column reduction    a thread for each column
    row reduction       a team for each row; it also shares the elementwise work that follows
    pairwise            a thread for each row. A block stages tiles of the other side in shared memory. With
                        a loop over features, or with columns, a thread takes a *bundle* of pairs at a time.

With too few tasks, one more segment is dealt out over several *parts*. If that splits the main loop, a second
launch merges the parts. Every choice rests on shapes alone, so results repeat on every GPU and in every run.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.reducers import BLOCK
from ...loops.analysis import Analysis
from ...loops.ir import TOP, Gather, Kernel, Load, Store

THREADS = 256  # in a block
WARP = 32
PACK_BYTES = 16
REDUCED_PACK_BYTES = 32  # a reduction has fewer threads, so each needs more loads on their way
MAX_PACK_BYTES = 64  # of the widest dtype, when a narrower one sets the width
HEAVY_BODY = 120  # from this cost on, packs are kept to 4, to spare registers and compile time
MAX_PACKS_BYTES = 512  # of all a thread's packs; more count as a heavy body
TILE_THREADS = 64  # in a block that shares tiles; the rows are padded to a multiple of it
TILE = 128
MAX_SITE_BYTES = 64  # staged for each element of a tile
BUNDLE = 8
ELEMENTS_PER_PLACE = 4  # of a selection, in each thread of a team
ELEMENTS_PER_STATE = 32
FULL_GRID = 1 << 18  # threads that fill the largest GPUs
MIN_ELEMENTS = 32  # for each thread of a segment that is dealt out over parts
MAX_PARTIAL_BYTES = 8 << 20


class Segment(NamedTuple):
    axes: tuple[int, ...]
    width: int  # the elements of its last axis in one count
    shared: bool


class Tasks(NamedTuple):
    counts: dict[Segment, int]
    team: int
    parts: int
    merging_team: int  # of the second launch, or 0 if there is none
    partial_bytes: int


def _team_for(count: int, tasks: int) -> int:
    """A block for a long run, or a shortish one if warps would leave the GPU idle; else part of a warp."""
    if count >= 2 * THREADS or (count >= THREADS and tasks * WARP < FULL_GRID):
        return THREADS
    return min(WARP, 1 << max(count - 1, 1).bit_length() - 1)


class Schedule(Analysis):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._anchors = {loop.parent for loop in kernel.loops}
        runs = self._cut(range(kernel.outer))
        if kernel.outer == 0 or TOP in self._anchors:
            runs.insert(0, ())
        self.outer = [
            self._segment(run, shared=number == len(runs) - 1 > 0) for number, run in enumerate(runs)
        ]
        self.splits = self.main_loop is not None and kernel.loops[self.main_loop].splittable
        self.column: int | None = None  # an outer axis that threads take in bundles
        if self.main_loop is not None and kernel.rows is not None and kernel.rows < kernel.outer - 1:
            self.outer = [Segment(tuple(sorted(runs[0], key=lambda axis: axis == kernel.rows)), 1, False)]
            self.column = kernel.outer - 1 if kernel.selection is None else None
        self.staged = self._staged()
        self.threads = TILE_THREADS if self.staged else THREADS
        self.loops: list[list[Segment]] = []
        taken = {axis for segment in self.outer if segment.shared for axis in segment.axes}
        for number, loop in enumerate(kernel.loops):
            has_team = not any(self.is_inside(loop.parent, axis) for axis in taken)
            self.loops.append(self._loop_segments(number, has_team))
            if self.loops[-1][-1].shared:
                taken.add(loop.axes[-1])
        self.segments = [*self.outer, *(segment for segments in self.loops for segment in segments)]

        self.parted = self.outer[-1] if self.outer[-1].shared else None
        if self.main_loop is not None and self.splits:
            self.parted = self.loops[self.main_loop][0]

    def _staged(self) -> list[int]:
        """The loads that are the same for all rows."""
        kernel = self.kernel
        if not self.splits or kernel.rows != kernel.outer - 1 or kernel.ranges or len(kernel.loops) > 1:
            return []
        loads = [
            number
            for number, value in enumerate(kernel.values)
            if isinstance(value, Load) and value.at.home >= kernel.outer
            if kernel.rows not in self.dependencies[number]
        ]
        ends = itertools.accumulate(kernel.values[number].dtype.itemsize for number in loads)
        return [number for number, end in zip(loads, ends) if end <= MAX_SITE_BYTES]

    def bundled_loop(self, segment: Segment) -> int | None:
        """The loop over features through which a thread takes a bundle of this segment's counts."""
        rows, axis = self.kernel.rows, segment.axes[-1]
        inner = [number for number, loop in enumerate(self.kernel.loops) if loop.parent == axis]
        is_paired = rows is not None and rows != axis and self.is_inside(axis, rows) and not segment.shared
        return inner[0] if is_paired and len(inner) == 1 and not self.kernel.loops[inner[0]].across else None

    def _cut(self, axes: Sequence[int]) -> list[tuple[int, ...]]:
        ends = [place + 1 for place, axis in enumerate(axes) if axis in self._anchors or axis == axes[-1]]
        return [tuple(axes[start:end]) for start, end in zip([0, *ends], ends)]

    def _loop_segments(self, number: int, has_team: bool) -> list[Segment]:
        _, axes, across, splittable = self.kernel.loops[number]
        if not splittable:  # one thread takes it in order, in the same way in every kernel
            return [Segment((axis,), 1, False) for axis in axes]
        # The team goes to the innermost loop that runs along memory.
        inner_wants_it = any(
            loop.across and loop.splittable and self.is_inside(loop.parent, axes[-1])
            for loop in self.kernel.loops
        )
        *leading, last = self._cut(axes)
        if self.kernel.rows is not None and not across:  # tiles, spans and bundles count single elements
            return [Segment(run, 1, False) for run in (*leading, last)]
        shared = has_team and across and not inner_wants_it
        return [Segment(run, 1, False) for run in leading] + [self._segment(last, shared, REDUCED_PACK_BYTES)]

    def reads_at(self, axis: int) -> dict[int, Load | Gather]:
        """The loads that move with this axis, and the gathers that take a whole run of it from one place."""
        return {
            number: value
            for number, value in enumerate(self.kernel.values)
            if isinstance(value, Load | Gather) and value.at.home == axis
            if isinstance(value, Load)
            or (value.at.steps[-1][1] == 1 and all(self.homes[each] < axis for each in value.operands))
        }

    def _segment(self, axes: tuple[int, ...], shared: bool, pack_bytes: int = PACK_BYTES) -> Segment:
        if not axes or axes[-1] in self._anchors or self.kernel.selection:
            return Segment(axes, 1, shared)
        accesses: list[Load | Gather | Store] = [*self.reads_at(axes[-1]).values()]
        accesses += [store for store in self.kernel.stores if store.at.home == axes[-1]]
        if not accesses or any(each.at.steps[-1][1] != 1 for each in accesses):
            return Segment(axes, 1, shared)
        values = self.kernel.values
        sizes = [
            (values[each.value] if isinstance(each, Store) else each).dtype.itemsize for each in accesses
        ]
        width = min(pack_bytes // min(sizes), MAX_PACK_BYTES // max(sizes), BLOCK)
        heavy = self.costs[axes[-1]] >= HEAVY_BODY or len(accesses) * width * max(sizes) > MAX_PACKS_BYTES
        return Segment(axes, min(width, 4, PACK_BYTES // min(sizes)) if heavy else width, shared)

    def lengths(self, segment: Segment, extents: Sequence[int]) -> list[int]:
        """Of its axes, with the last in packs, columns in bundles, and rows padded to whole blocks."""
        lengths = [-(-extents[a] // BUNDLE) if a == self.column else extents[a] for a in segment.axes]
        if self.staged and segment == self.outer[0]:
            lengths[-1] += -lengths[-1] % self.threads
        return [*lengths[:-1], -(-lengths[-1] // segment.width)] if lengths else []

    def tasks(self, extents: Sequence[int]) -> Tasks:
        counts = {segment: math.prod(self.lengths(segment, extents)) for segment in self.segments}
        tasks, selection = counts[self.outer[0]], self.kernel.selection
        places = 0 if selection is None else extents[selection.k.slot]
        longest = max((count for segment, count in counts.items() if segment.shared), default=1)
        team = _team_for(longest // max(1, places * ELEMENTS_PER_PLACE), tasks)
        if self.parted is None:
            return Tasks(counts, team, 1, 0, 0)
        steps = counts[self.parted] // (team if self.parted.shared else 1)
        if self.kernel.ranges is not None:
            steps = extents[self.kernel.ranges.longest.slot]
        least = TILE if self.staged else 1 if self.parted.axes[-1] in self._anchors else MIN_ELEMENTS
        states = 2 * places
        if self.main_loop is not None and not places:
            states = len(self.state_dtypes(self.main_loop)) * (1 if self.column is None else BUNDLE)
        if places or self.kernel.rows is not None:  # the saved states must be small beside the pairs
            least = max(least, states * ELEMENTS_PER_STATE)
        parts = min(FULL_GRID // (tasks * team), steps * self.parted.width // least)
        if self.main_loop is None:
            # Each part repeats the reductions, so make them the smaller share of its work.
            repeated = sum(counts[segments[-1]] for segments in self.loops)
            return Tasks(counts, team, max(1, min(parts, counts[self.parted] // (2 * repeated))), 0, 0)
        state_bytes = tasks * states * 8
        parts = max(1, min(parts, MAX_PARTIAL_BYTES // state_bytes))
        heap_bytes = parts * team * state_bytes if selection and not selection.capacity else 0
        if parts == 1:
            return Tasks(counts, team, 1, 0, heap_bytes)
        merging_team = min(_team_for(parts, tasks), self.threads)
        return Tasks(counts, team, parts, merging_team, parts * state_bytes + heap_bytes)
