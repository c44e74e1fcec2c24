"""How a kernel's loops run on a CPU: in what order, and with which tiles and tables."""

import functools
import math
import operator
from collections.abc import Container, Iterable, Sequence
from typing import Any

from ...graph.reducers import BLOCK, REDUCERS, SHORT_BLOCK
from ...graph.terms import BOOL, FLOAT64
from ...loops.analysis import cost_of
from ...loops.ir import (
    Apply,
    Cast,
    Gather,
    Index,
    Kernel,
    Lie,
    Load,
    Loop,
    Position,
    Reduce,
    Size,
    Store,
    Value,
    accesses,
    operands_of,
    results_of,
)
from ...loops.joins import Join, find_join
from .chains import chain_cuts, levels
from .crossings import find_banded
from .entry import Header
from .gates import Gate, Halo, find_gates, find_halo
from .memory import CACHE_LINE, MAX_CHANNELS
from .target import Target
from .vectors import WORD
from .widths import HEAVY_BODY, LIGHT_BODY, MANY_TAPS, Widths

TILE = 1024  # columns whose states stay in cache during a column reduction
TILE_LANES = 16 * TILE  # the same in a pairwise kernel, where each column has a vector of rows
SHORT_COLUMN = 32  # elements; it needs no tiles, and is too short to be split
SHORT_CROWDED_COLUMN = 12
STRANDED_ROW = 1 << 12  # bytes; rows so far apart are streams of their own
STRANDED_BYTES = 24 << 20
STRANDED_BUFFERS = 2
FEW_ROWS_PITCH = 2048  # bytes, at least
FEW_ROWS_BYTES = 32 << 20
FEW_ROWS_STATES = 4
UNROLL = 4
JOINED_ROWS = 16  # a group has a multiple of them, so that it is made of whole cache lines
POSTPONED_COST = 12  # of the work after the loops of a row
ALIGNED_ROW = 256  # elements; a shorter one would lose more by its masked start than it gains


class Schedule(Widths):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        kernel, innermost = self.kernel, kernel.outer - 1
        main = None if self.main_loop is None else kernel.loops[self.main_loop]
        self.split_axes = main.axes if main and main.splittable else ()
        self.chunked = [*range(kernel.outer), *self.split_axes]
        self.has_columns = self.vector_axis not in (None, innermost)  # a scalar axis inside the rows
        self.is_tiled = main is not None and self._goes_by_tiles(main)
        self.may_have_short_columns = bool(
            main and self.is_tiled and kernel.rows is None and len(main.axes) == 1
        )
        self.states = 0 if self.main_loop is None else len(self.state_dtypes(self.main_loop))
        # In one iteration.
        self.stored_bytes = sum(kernel.values[store.value].dtype.itemsize for store in kernel.stores)
        self.loaded_bytes = sum(
            each.dtype.itemsize for each in kernel.values if isinstance(each, Load | Gather)
        )

        self.first_size = len(Header) + kernel.buffers
        self.first_chunk = self.first_size + kernel.sizes
        self.first_constant = self.first_chunk + len(self.chunked)

    def _goes_by_tiles(self, main: Loop) -> bool:
        kernel = self.kernel
        if self.vector_axis is None or kernel.rows == kernel.outer - 1 or kernel.selection is not None:
            return False
        # Windows stay in cache with no tile or prefetch.
        if kernel.windows or self._reads_along_rows(main.axes[-1]):
            return False
        # A tile runs the leading axes of its loop outside the columns, so no other loop may hang on them.
        if not self.anchors.isdisjoint(main.axes[:-1]):
            return False
        return bool(not self.has_columns or kernel.short_rows or self._common_to_columns)

    def _reads_along_rows(self, axis: int) -> bool:
        """Whether each lane has a row of its own, as for a product. Tiles would cut those into scraps."""
        values = self.kernel.values
        loads = [each.at for each in values if isinstance(each, Load) and each.at.home == axis]
        steps = {at.last_step for at in loads if at.moves_on(self.vector_axis)}
        gathers = [each for each in values if isinstance(each, Gather)]
        for each in gathers:  # or it picks from that row, as in `table[:, order]`
            is_picked = each.shift is not None and self.homes[each.shift] == axis
            if is_picked and each.at.home == self.vector_axis and isinstance(each.at.last_step, Size):
                steps.add(1)
        return steps == {1} and self.kernel.rows is None and not self.kernel.running

    def loop_results(self, loop: int) -> list[int]:
        """Also what it keeps, which after a shortcut it may not need itself."""
        kept = [number for number in self.kept if self.homes[number] in self.kernel.loops[loop].axes]
        return super().loop_results(loop) + kept

    def needed(self, wanted: Iterable[int], known: Container[int]) -> list[int]:
        numbers = super().needed(wanted, known)
        return numbers if self._levels is None else sorted(numbers, key=self._levels.__getitem__)

    @functools.cached_property
    def _levels(self) -> list[int] | None:
        is_heavy = not self.kernel.loops and self.costs[self.kernel.outer - 1] > HEAVY_BODY
        return levels(self, most_alive=16 if self.target.has_masks else 8) if is_heavy else None

    @property
    def is_interleaved(self) -> bool:
        """Whether LLVM must keep independent chains side by side."""
        if self.ahead:
            return True
        if not self.target.tuning.interleaves_chains:
            return False
        if self.target.has_masks:
            return bool(self._levels) and any(value.dtype == FLOAT64 for value in self.kernel.values)
        return bool(self._levels) or any(
            self.is_hasty(a) or self.chains_abreast(a) > 1 for a in self._lane_axes
        )

    @functools.cached_property
    def pitches(self) -> set[tuple[int, int]]:
        """Of the loads that take whole vectors down a tile: the slot of the stride, and the itemsize."""
        if not self.is_tiled or self.main_loop is None or self.kernel.rows is not None:
            return set()
        axis = self.kernel.loops[self.main_loop].axes[-1]
        return {
            (step.slot, load.dtype.itemsize)
            for load in self.kernel.values
            if isinstance(load, Load) and load.at.home == axis and (self.vector_axis, 1) in load.at.steps
            if isinstance(step := load.at.last_step, Size)
        }

    def has_crowded_rows(self, sizes: Sequence[Any]) -> Any:
        """Whether a block's rows share one set of a cache, from numbers or from the kernel's own terms."""
        way = self.target.tuning.crowding_pitch
        are_aligned = [sizes[slot] * itemsize & (way - 1) == 0 for slot, itemsize in sorted(self.pitches)]
        return functools.reduce(operator.or_, are_aligned) if are_aligned else False

    def has_short_columns(self, sizes: Sequence[Any]) -> Any:
        """Likewise, whether they go in one piece."""
        if not self.may_have_short_columns:
            return False
        length, has_room = sizes[self.kernel.outer], self.has_crowded_rows(sizes) ^ True
        return (length <= SHORT_CROWDED_COLUMN) | (length <= SHORT_COLUMN) & has_room

    def suits_strands(self, sizes: Sequence[Any]) -> Any:
        """Likewise, whether they come from memory, and a block of them would be one stream."""
        if not self._may_have_strands:
            return False
        suits = math.prod(sizes[: len(self.chunked)], start=self.loaded_bytes) >= STRANDED_BYTES
        for slot, itemsize in sorted(self.pitches):
            suits &= (sizes[slot] >= CACHE_LINE // itemsize) & (sizes[slot] < STRANDED_ROW // itemsize)
        return suits

    @property
    def few_rows(self) -> int:
        """So many repay the load and the store of their states, which for floats are doubles."""
        return 2 if any(itemsize > WORD for _, itemsize in self.pitches) else 4

    def suits_few_rows(self, sizes: Sequence[Any]) -> Any:
        """Likewise, whether they come from memory, and each would be a stream of its own."""
        has_words = bool(self.pitches) and all(itemsize >= WORD for _, itemsize in self.pitches)
        is_light = has_words and self.states <= FEW_ROWS_STATES and not self.kernel.running
        if not (self.target.tuning.reads_few_rows and is_light and self.split_axes):
            return False
        each = sum(itemsize for _, itemsize in self.pitches)
        suits = math.prod(sizes[: len(self.chunked)], start=each) >= FEW_ROWS_BYTES
        for slot, itemsize in sorted(self.pitches):
            suits &= sizes[slot] >= FEW_ROWS_PITCH // itemsize
        return suits

    @functools.cached_property
    def _may_have_strands(self) -> bool:
        """The order of the rows must not matter, and the streams must stay few."""
        if not (self.target.tuning.reads_strands and self.pitches and self.split_axes) or self.kernel.running:
            return False
        assert self.main_loop is not None
        if any(REDUCERS[value.reducer].indexed for value in self.reductions[self.main_loop].values()):
            return False
        buffers = {each.buffer for each in accesses(self.kernel) if each.at.moves_on(self.split_axes[-1])}
        return len(buffers) <= STRANDED_BUFFERS

    def may_halve_line(self, loop: int) -> bool:
        """Whether it is a total along one axis, in any order. Short rows would feel the extra loop."""
        is_total = loop == self.main_loop and not self.kernel.outer and len(self.split_axes) == 1
        return self.target.tuning.reads_strands and is_total and self.kernel.loops[loop].across

    @property
    def row_stores(self) -> list[Store]:
        return [store for store in self.kernel.stores if store.at.runs_along(self.kernel.outer - 1)]

    @property
    def may_have_narrow_rows(self) -> bool:
        """Whether they are so light that a second body for them is worth its time to compile."""
        kernel, column = self.kernel, self.kernel.outer - 1
        if kernel.loops or kernel.rows is not None or self.cuts(column) or self.crossing or self.straightened:
            return False
        return (
            self.target.masks_words and self.costs[column] <= LIGHT_BODY and not self._goes_by_lanes(column)
        )

    def strides_of_slices(self, axis: int) -> list[int]:
        """Their slots, if a light loop loads at strides that may be small, as for `x[::2]` or `xyz[:, 0]`."""
        is_light = self.costs[axis] <= HEAVY_BODY and axis not in self.anchors and not self.kernel.selection
        if not is_light or self.rounds or not self.target.masks_words:
            return []
        slots = []
        for each in accesses(self.kernel):
            if each.at.home != axis or not isinstance(step := each.at.last_step, Size):
                continue
            # Boundary conditions and transposed operands are common, and have large strides.
            if isinstance(each, Store) or 1 in dict(each.at.steps).values():
                return []
            if each.dtype.itemsize > 1 and each not in self.straightened and each not in self.parts:
                slots.append(step.slot)
        return slots

    def rows_of_lanes(self, axis: int) -> list[Load]:
        """One load of each buffer in which every lane reduces a row, as for the mean of their norms."""
        found = {
            load.buffer: load
            for load in self.kernel.values
            if isinstance(load, Load) and isinstance(dict(load.at.steps).get(axis), Size)
            if self.parents[load.at.home] == axis and load.at.last_step == 1
        }
        return [*found.values()]

    @functools.cached_property
    def scanned_rows(self) -> int:
        """How many a scan along them takes side by side, if any."""
        kernel = self.kernel
        if len(kernel.running) != 1 or len(kernel.loops) > 1 or not kernel.outer:
            return 0
        if self.vector_axis is not None or self.costs[kernel.outer] > HEAVY_BODY:
            return 0
        (scan,) = self.reductions[0].values()
        # Additions of integers or of doubles keep up with the memory as it is.
        is_quick = scan.reducer == "sum" or (scan.reducer, scan.dtype) == ("running_sum", FLOAT64)
        if is_quick and not self.scans_from_vectors:
            return 0
        return self.target.vector_bytes // max(WORD, scan.dtype.itemsize)

    @property
    def stores_by_halves(self) -> bool:
        """In place of a masked store. After a long loop, that gains too little for its time to compile."""
        is_hot = not self.kernel.loops or (self.has_columns and not self.is_tiled)
        return self.target.tuning.stores_masked_slowly and is_hot

    @functools.cached_property
    def woven(self) -> dict[Store, list[Store]]:
        """The stores that between them may fill a run of memory, as the parts of complex numbers do."""
        if self.target.has_masks:  # each is then quick alone
            return {}
        found: dict[Store, list[Store]] = {}
        for buffer in {store.buffer for store in self.kernel.stores}:
            group = [store for store in self.kernel.stores if store.buffer == buffer]
            layouts = {(store.at.steps[-1:], self.kernel.values[store.value].dtype) for store in group}
            steps_over_group = group[0].at.steps[-1:] == ((group[0].at.home, len(group)),)
            if 1 < len(group) <= MAX_CHANNELS and len(layouts) == 1 and steps_over_group:
                found |= dict.fromkeys(group, group)
        return found

    @functools.cached_property
    def parts(self) -> dict[Value, tuple[int, int]]:
        """The loads of both parts of a complex number, each with the numbers of the two."""
        if not self.kernel.parts or self.rounds:  # in another round they may be of different numbers
            return {}
        imaginary, found = dict(self.kernel.parts), dict[Value, tuple[int, int]]()
        loads = {v: n for n, v in enumerate(self.kernel.values) if isinstance(v, Load | Gather)}
        for real, number in loads.items():
            if real.at.offset in imaginary:
                other = real._replace(at=real.at._replace(offset=imaginary[real.at.offset]))
                if other in loads:
                    found[real] = found[other] = number, loads[other]
        return found

    def copies(self, loop: int) -> int:
        """Of the body of a loop that each row does by itself. Counting would take much of a light one."""
        kernel, axis = self.kernel, self.kernel.loops[loop].axes[-1]
        selects = kernel.selection is not None and loop == self.main_loop
        is_light = kernel.rows is not None and not kernel.short_rows and self.costs[axis] <= LIGHT_BODY
        return UNROLL if is_light and axis not in self.anchors and not selects else 1

    @property
    def has_queues(self) -> bool:
        """Whether each lane selects so many places that hits are better sorted in than inserted."""
        selection = self.kernel.selection
        return selection is not None and not selection.capacity and self.vector_axis is not None

    def may_stop_early(self, loop: int) -> bool:
        """Whether it does nothing but `any` and `all`, which one element can decide."""
        _, axes, across, _ = self.kernel.loops[loop]
        kinds = {(value.reducer, value.dtype) for value in self.reductions[loop].values()}
        is_pure = not self.stores_inside(axes[0]) and all(self.homes[each] not in axes for each in self.kept)
        return across and is_pure and bool(kinds) and kinds <= {("max", BOOL), ("min", BOOL)}

    def block(self, loop: int) -> int | None:
        """How many steps a lane may take before its sums have to join their totals."""
        blocked = [value for value in self.reductions[loop].values() if REDUCERS[value.reducer].total]
        lengths = [
            SHORT_BLOCK // len(each.terms) if each.reducer == "short_sum" else BLOCK for each in blocked
        ]
        return min(lengths, default=None)

    def may_be_one_block(self, loop: int) -> bool:
        """Whether a light sum over features gets a second body, for when they are few."""
        _, axes, across, _ = self.kernel.loops[loop]
        only_sums = all(value.reducer == "float_sum" for value in self.reductions[loop].values())
        if not only_sums or len(axes) > 1 or across:
            return False
        return self.copies(loop) > 1 or bool(self.kernel.blocks)

    @functools.cached_property
    def gates(self) -> list[Gate]:
        inner, rows = self.kernel.outer - 1, self.kernel.rows
        if rows is not None:
            vectors = self.most_lanes(rows) * WORD // self.target.vector_bytes
        else:
            vectors = self.hasty_width(inner) // self.width(inner) if self.is_hasty(inner) else 1
        return find_gates(self, vectors, self.halo)

    @functools.cached_property
    def join(self) -> Join | None:
        if (join := find_join(self)) is None or self.rounds:
            return None
        return None if any(gate.test.flags in join.of_rows for gate in self.gates) else join

    def joins_rows(self, sizes: Sequence[int]) -> bool:
        return self.join is not None and self.join.is_used(sizes)

    @functools.cached_property
    def halo(self) -> Halo | None:
        return find_halo(self.kernel)

    @functools.cached_property
    def ahead(self) -> dict[int, tuple[int, ...]]:
        """For each loop over pairs, the values that it computes before their iteration."""
        kernel = self.kernel
        if kernel.rows is None or kernel.ranges or kernel.selection or kernel.repeats or kernel.short_rows:
            return {}
        if self.gates:  # what is computed ahead cannot be skipped
            return {}
        return {
            number: cuts
            for number, loop in enumerate(kernel.loops)
            if not loop.across and not (self.is_tiled and number == self.main_loop)
            if loop.axes[-1] not in self.anchors
            if (cuts := chain_cuts(self, number))
        }

    @functools.cached_property
    def packed(self) -> dict[int, list[int]]:
        """The loads that a vector of rows repeats, with their inner axes. They are repacked first."""
        if self.kernel.blocks:
            return {}
        rows, packed = self.kernel.rows, {}
        for number, value in enumerate(self.kernel.values):
            if self.kernel.short_rows and number in self._spared:
                continue
            if isinstance(value, Load) and rows in self.dependencies[number] and rows != value.at.home:
                below = [axis for axis in self.path(value.at.home) if axis > rows]
                own = [axis for axis in below if axis in self.dependencies[number]]
                is_across = any(loop.across and loop.axes[-1] in below for loop in self.kernel.loops)
                is_repeated = own != below or (self.is_tiled and value.at.home < self.kernel.outer)
                if not is_across and (is_repeated or self._turns_rows):
                    packed[number] = own
        return packed

    @functools.cached_property
    def unpacked(self) -> list[Store]:
        """The stores along short rows. Their values wait in a table, which is then turned back."""
        column = self.kernel.outer - 1 if self._turns_rows and self.has_columns else None
        return [store for store in self.kernel.stores if store.at.home == column]

    @property
    def _turns_rows(self) -> bool:
        return self.kernel.short_rows is not None and self.kernel.short_rows.lie is Lie.FLAT

    @property
    def shared(self) -> list[int]:
        """What the columns of a pairwise tile have in common, which is computed once for each block."""
        return self._common_to_columns if self.is_tiled and self.has_columns else []

    @functools.cached_property
    def _common_to_columns(self) -> list[int]:
        assert self.main_loop is not None
        column, values = self.kernel.outer - 1, self.kernel.values
        used = set(self.loop_results(self.main_loop))
        for value, axes in zip(values, self.dependencies):
            if column in axes and isinstance(value, Apply | Cast | Reduce):
                used.update(value.operands)
        return [
            number
            for number in sorted(used)
            if self.homes[number] == self.kernel.loops[self.main_loop].axes[-1]
            and column not in self.dependencies[number]
            and isinstance(values[number], Apply | Cast | Reduce)
        ]

    @functools.cached_property
    def postponed(self) -> list[int]:
        """The results of each row's loops, if so much work follows that it should go by vectors of rows."""
        kernel, axis = self.kernel, self.kernel.outer - 1
        if axis < 0 or self.vector_axis is not None or kernel.rows is not None or self.cuts(axis):
            return []
        if kernel.selection or kernel.running or any(store.at.home > axis for store in kernel.stores):
            return []
        looped = {number for each in self.reductions for number in each if self.homes[number] == axis}
        work = self.needed(kernel.stored_values, looped)
        own = [kernel.values[number] for number in work if self.homes[number] == axis]
        # A lookup may miss the cache, and those of a vector wait together.
        if sum(map(cost_of, own)) < POSTPONED_COST and not any(isinstance(each, Gather) for each in own):
            return []
        read = {each for number in work for each in operands_of(kernel.values[number])}
        return sorted(looped & (read | results_of(kernel)))

    @functools.cached_property
    def kept(self) -> list[int]:
        """The values that a later pass over the row looks up."""
        return sorted({earlier for _, earlier in self.kernel.repeats})

    @functools.cached_property
    def streams(self) -> set[Index]:
        """The loads that may prefetch. Past a 3 x 3 stencil just two, of which one is mostly in front."""
        taps: dict[int, list[Index]] = {}
        for value in self.kernel.values:
            if isinstance(value, Load):
                taps.setdefault(value.buffer, []).append(value.at)
        return {
            at for each in taps.values() for at in ((each[0], each[-1]) if len(each) > MANY_TAPS else each)
        }

    @functools.cached_property
    def picked_rows(self) -> dict[int, dict[tuple[int, int], Gather]]:
        """Gathers of rows that stored indices choose, by the axis of those, and by buffer and shift."""
        values, found = self.kernel.values, dict[int, dict[tuple[int, int], Gather]]()
        for value in values:
            if not isinstance(value, Gather) or value.shift is None or value.guard is not None:
                continue
            axis = self.homes[value.shift]
            if value.at.home <= axis or value.at.last_step != 1:
                continue
            work = [values[number] for number in self.needed([value.shift], ()) if self.homes[number] == axis]
            is_plain = all(isinstance(each, Load | Position | Cast | Apply) for each in work)
            is_light = sum(map(cost_of, work)) <= LIGHT_BODY
            if is_plain and is_light and any(isinstance(each, Load) for each in work):
                found.setdefault(axis, {})[value.buffer, value.shift] = value
        return found

    @functools.cached_property
    def reread(self) -> dict[Index, list[int]]:
        """The accesses to rows that several passes go through, with the axes of those passes in order."""
        loads = [value for value in self.kernel.values if isinstance(value, Load) and len(value.at.steps) > 1]
        ends = {self.kernel.loops[n].axes[-1]: min(each) for n, each in enumerate(self.reductions) if each}
        passes: dict[int, dict[int, None]] = {}
        for load in sorted(loads, key=lambda load: ends.get(load.at.home, math.inf)):
            passes.setdefault(load.buffer, {})[load.at.home] = None
        return {load.at: [*passes[load.buffer]] for load in loads if ends and len(passes[load.buffer]) > 1}

    @functools.cached_property
    def banded(self) -> dict[Load, int]:
        return {} if self.is_tiled else find_banded(self, self.vector_axis)
