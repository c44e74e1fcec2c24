"""How a kernel's loops run on a GPU.

Each chain of axes is cut into *segments*, after every axis from which a loop hangs. One flat counter runs
through a segment. A *task* is one count of the first outer segment, and a *team* of neighbouring threads
takes it. A team's threads deal out the counts of a *shared* segment, and all run through the others alike.

    elementwise         a thread for each pack of elements. With a transposed operand, they lie in *patches*.
                        If nothing can be packed, a thread takes several tasks in *turns*.
    column reduction    a thread for each column
    row reduction       a team for each row; it also shares the elementwise work that follows
    pairwise            a thread for each row. A block stages tiles of the other side in shared memory. With
                        a loop over features, or with columns, a thread takes a *bundle* of pairs at a time.
    scan                a thread for each line
    tally               a warp for each table
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.reducers import BLOCK
from ...loops.analysis import Analysis
from ...loops.ir import TOP, Gather, Kernel, Load, Reduce, Size, Store, Value, accesses, operands_of
from ...loops.shortcuts import SHARED_RULES, rewritten

THREADS = 256  # in a block
WARP = 32
PACK_BYTES = 16
REDUCED_PACK_BYTES = 32  # a reduction has fewer threads, so each needs more loads on their way
MAX_PACK_BYTES = 64  # of the widest dtype, when a narrower one sets the width
HEAVY_BODY = 120  # from this cost on, packs are kept to 4, to spare registers and compile time
MAX_PACKS_BYTES = 512  # of all a thread's packs; more count as a heavy body
MAX_PACKED_VALUES = 200  # in a body; a longer one gains nothing from packs, and compiles slowly
MAX_PACKS = 32  # with more operands, single elements are loads enough
LIGHT_BODY = 30  # below this cost, a loop over single elements is unrolled
UNROLL = 4
MAX_TURNS = 4
TURNS_BYTES = 48  # that a thread loads in all its turns
PATCH = 128  # counts, which cover a piece of a transposed operand that is whole in both directions
TILE_THREADS = 64  # in a block that shares tiles; the rows are padded to a multiple of it
TILE = 128
SCAN_THREADS = 64  # so that a few thousand lines reach every multiprocessor
MAX_AHEAD_BYTES = 16  # of one step of a scan, for a block's loads to come before its stores
MAX_SITE_BYTES = 64  # staged for each element of a tile
BUNDLE = 8


class Segment(NamedTuple):
    axes: tuple[int, ...]
    width: int  # the elements of its last axis in one count
    shared: bool
    crossed: int | None = None  # if set, the counts go through this axis and the last in patches
    leader: Store | None = None  # if set, each row's packs begin where this store's addresses are aligned


def _swapping_search(value: Value, values: Sequence[Value]) -> Value:
    """Other warps fill the time for which a step waits, so the form with the least work is the quickest."""
    if isinstance(value, Reduce) and value.reducer in ("argmin", "argmax"):
        return value._replace(reducer=f"swapping_{value.reducer}")
    return value


class Schedule(Analysis):
    def __init__(self, kernel: Kernel) -> None:
        kernel = rewritten(kernel, [*SHARED_RULES, _swapping_search])
        super().__init__(kernel)
        self.splits = self.main_loop is not None and kernel.loops[self.main_loop].splittable
        has_columns = (
            self.main_loop is not None and kernel.rows is not None and kernel.rows < kernel.outer - 1
        )
        # An outer axis that threads take in bundles.
        self.column = kernel.outer - 1 if has_columns and kernel.selection is None else None
        self.outer = self._outer_segments(has_columns)
        self.turns = self._turns()
        self.staged = self._staged()
        self.loops: list[list[Segment]] = []
        taken = {axis for segment in self.outer if segment.shared for axis in segment.axes}
        for number, loop in enumerate(kernel.loops):
            has_team = self.tally is None and not any(self.is_inside(loop.parent, axis) for axis in taken)
            self.loops.append(self._loop_segments(number, has_team))
            if self.loops[-1][-1].shared:
                taken.add(loop.axes[-1])
        self.segments = [*self.outer, *(segment for segments in self.loops for segment in segments)]

        self.has_teams = self.splits or any(segment.shared for segment in self.segments)
        self.threads = TILE_THREADS if self.staged else THREADS
        if kernel.running and not self.has_teams:
            self.threads = SCAN_THREADS

        self.parted = self.outer[-1] if self.outer[-1].shared else None
        if self.main_loop is not None and self.splits:
            self.parted = self.loops[self.main_loop][0]

    def _outer_segments(self, has_columns: bool) -> list[Segment]:
        kernel = self.kernel
        runs = self._runs(range(kernel.outer))
        if kernel.outer == 0 or TOP in self.anchors:
            runs.insert(0, ())
        if has_columns:  # the rows go last
            return [Segment(tuple(sorted(runs[0], key=lambda axis: axis == kernel.rows)), 1, False)]
        if kernel.loops:
            # In upright rows a team would go down a column, whose elements lie apart.
            has_team = len(runs) > 1 and kernel.upright is None
            return [self._segment(run, shared=has_team and run == runs[-1]) for run in runs]
        segment = self._segment(runs[0], shared=False)
        if (crossed := self._crossed()) is not None:
            return [segment._replace(crossed=crossed)]
        return [segment._replace(leader=self._leader()) if segment.width > 1 else segment]

    def _leader(self) -> Store:
        """A misaligned store costs more than a misaligned load, and the narrowest costs the most."""
        stores = self.stores_at(self.kernel.outer - 1)
        return min(stores, key=lambda store: self.kernel.values[store.value].dtype.itemsize)

    def _turns(self) -> int:
        """The tasks of one thread. A single element would leave it too few loads on their way."""
        kernel, (segment, *_) = self.kernel, self.outer
        if kernel.loops or segment.width > 1 or segment.crossed is not None or not kernel.outer:
            return 1
        moved = sum(
            each.dtype.itemsize
            for each, home in zip(kernel.values, self.homes)
            if isinstance(each, Load | Gather) and home == kernel.outer - 1
        )
        is_light = self.costs[kernel.outer - 1] < HEAVY_BODY
        return max(1, min(MAX_TURNS, TURNS_BYTES // max(moved, 1))) if is_light else 1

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

    def _runs(self, axes: Sequence[int]) -> list[tuple[int, ...]]:
        """The axes of each segment."""
        ends = [place + 1 for place, axis in enumerate(axes) if axis in self.anchors or axis == axes[-1]]
        return [tuple(axes[start:end]) for start, end in zip([0, *ends], ends)]

    def _loop_segments(self, number: int, has_team: bool) -> list[Segment]:
        _, axes, across, splittable = self.kernel.loops[number]
        if self.tally is not None and number == self.main_loop:
            return [Segment(axes, 1, True)]
        # One thread takes a loop that must not be split, in the same order in every kernel.
        *leading, last = self._runs(axes) if splittable else [(axis,) for axis in axes]
        # The team goes to the innermost loop that runs along memory.
        inner_wants_it = any(
            loop.across and loop.splittable and self.is_inside(loop.parent, axes[-1])
            for loop in self.kernel.loops
        )
        shared = has_team and across and splittable and not inner_wants_it
        is_paired = self.kernel.rows is not None and not (across and splittable)
        # Tiles, spans and places count single elements, and the members of a bundle may have different cuts.
        is_single = number == self.main_loop and (self.staged or self.kernel.ranges or self.kernel.selection)
        if is_single or (is_paired and self.cuts(axes[-1])):
            innermost = Segment(last, 1, shared)
        else:
            usual = MAX_PACK_BYTES if self.kernel.running else REDUCED_PACK_BYTES
            innermost = self._segment(last, shared, PACK_BYTES if is_paired else usual)
        return [*(Segment(run, 1, False) for run in leading), innermost]

    def pack_reads(self, axis: int) -> dict[int, Load | Gather]:
        """The loads that run along this axis, and the gathers that do so between its cuts."""
        uniform = self.uniform(axis)
        return {
            number: value
            for number, value in enumerate(self.kernel.values)
            if isinstance(value, Load | Gather) and value.at.runs_along(axis)
            if all(self.homes[each] < axis or each in uniform for each in operands_of(value))
        }

    def stores_at(self, axis: int) -> list[Store]:
        return [store for store in (*self.kernel.stores, *self.kernel.running) if store.at.home == axis]

    def _segment(self, axes: tuple[int, ...], shared: bool, pack_bytes: int = PACK_BYTES) -> Segment:
        if not axes or axes[-1] in self.anchors:
            return Segment(axes, 1, shared)
        values, stores = self.kernel.values, self.stores_at(axes[-1])
        packed = [*self.pack_reads(axes[-1]).values(), *(values[store.value] for store in stores)]
        varying = self.varying(axes[-1])
        packs = sum(isinstance(values[number], Load | Gather) for number in varying) + len(stores)
        is_long = packs > MAX_PACKS or len(varying) > MAX_PACKED_VALUES
        if not packed or is_long or any(store.at.last_step != 1 for store in stores):
            return Segment(axes, 1, shared)
        sizes = [each.dtype.itemsize for each in packed]
        width = min(pack_bytes // min(sizes), MAX_PACK_BYTES // max(sizes), BLOCK)
        heavy = self.costs[axes[-1]] >= HEAVY_BODY or packs * width * max(sizes) > MAX_PACKS_BYTES
        return Segment(axes, min(width, 4, PACK_BYTES // min(sizes)) if heavy else width, shared)

    def _crossed(self) -> int | None:
        """An outer axis along which a transposed operand runs."""
        for at in (each.at for each in accesses(self.kernel)):
            if at.steps and at.home == self.kernel.outer - 1 and isinstance(at.last_step, Size):
                for axis, stride in at.steps:
                    if stride == 1:
                        return axis
        return None
