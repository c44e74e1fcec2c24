"""Printing a reduction down columns.

It goes through a tile of columns a block of rows at a time, so that memory is read along the rows. The states
wait in scratch memory. A short column goes in one piece, with its states in registers. Rows that would push
each other out of the cache go half a block at a time. So do short rows on some CPUs, but then each is from
another *strand* of the column, since memory gives more to several streams than to one. Other CPUs want few
streams, and take the long rows of a large table two or four at a time.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...graph.formulas import maximum, minimum
from ...graph.reducers import BLOCK
from ...graph.terms import BOOL, DType
from ...loops import ir
from ...loops.analysis import Phase
from ..printing import States, all_variables, get_state, set_state
from .elements import AHEAD, InMemory, Lead, Place, Span, Table
from .memory import Lanes
from .reductions import ReductionPrinter
from .schedule import TILE, TILE_LANES
from .vectors import WORD, Vector

LONG_PITCH = 3072  # bytes from one row to the next
SECOND_CACHE_WAY = 1 << 15  # rows that lie a multiple of this apart share a few sets of the second cache
STRAND_AHEAD = 128  # bytes
HALF_BLOCK = BLOCK // 2
STRANDED_COLUMN = 256  # elements; in a shorter one each strand would be a scrap


class Turn(NamedTuple):
    """The rows that a tile takes at a time: a block, or a part of one."""

    span: Span
    step: Vector
    are_strands: Vector
    resumes: Vector  # whether a part has come before
    pauses: Vector  # whether another will come
    are_few: Vector  # as `Schedule.suits_few_rows` says


class ColumnPrinter(ReductionPrinter):
    def _tiled_loop(self, place: Place, loop: int) -> None:
        builder, axes = self.builder, self.kernel.loops[loop].axes
        may_be_short = self.schedule.may_have_short_columns
        is_short = builder.literal(False, BOOL) | self.schedule.has_short_columns(self.sizes)
        reduces = ~self._in_phase(Phase.FINISH)

        def begin(at: Place) -> None:
            first = get_state(all_variables(self._new_states(loop, 1)))
            set_state(all_variables(self._saved_states(at, loop)), first)

        def add_rows(at: Place) -> None:
            self._compute(at, self.schedule.loop_results(loop))
            self._store(at, axes[:-1])
            at = at._replace(leads=self._leads(at, axes[-1], rows))
            self._reduce_rows(at, loop, rows)

        def finish(at: Place) -> None:
            states = self._new_states(loop, at.lanes.width)
            with builder.when(reduces & ~is_short):
                set_state(all_variables(states), get_state(all_variables(self._saved_states(at, loop))))
            if may_be_short:
                self._compute(at, self.schedule.loop_results(loop))
                with builder.when(is_short):  # and so it is never split
                    self._reduce_into(at, loop, states)
            self._conclude(at, loop, states)

        with builder.when(reduces & ~is_short), contextlib.ExitStack() as nest:
            self._each_column(place, begin)
            inner = nest.enter_context(self._scalars(place, axes[:-1])) if len(axes) > 1 else place
            rows = nest.enter_context(self._turns(nest.enter_context(self._spans(loop))))
            inner = self._tabulate(inner, self.schedule.shared, Table(axes[-1:], [rows.span]))
            self._each_column(inner, add_rows, is_hot=True)
        self._each_column(place, finish)

    @contextlib.contextmanager
    def _turns(self, span: Span) -> Iterator[Turn]:
        builder, (start, stop) = self.builder, span
        are_strands = (stop - start >= STRANDED_COLUMN) & self.schedule.suits_strands(self.sizes)
        are_few = builder.literal(False, BOOL) | self.schedule.suits_few_rows(self.sizes)
        is_parted = are_strands | are_few | self.schedule.has_crowded_rows(self.sizes)
        # It is odd, or the strands might all meet in one set of the cache.
        gap = (stop - start + (HALF_BLOCK - 1)) / HALF_BLOCK | 1
        height = is_parted.where(HALF_BLOCK, builder.literal(BLOCK))
        advance = are_strands.where(1, are_few.where(self.schedule.few_rows, height))
        end = are_strands.where(start + gap, stop)
        within_block = are_strands.where(1, builder.literal(BLOCK - 1))
        with builder.count(start, end, advance) as top:
            yield Turn(
                (top, are_strands.where(stop, minimum(top + advance, stop))),
                are_strands.where(gap, 1),
                are_strands,
                resumes=is_parted & ((top - start) & within_block != 0),
                pauses=is_parted & ((top + advance - start) & within_block != 0) & (top + advance < end),
                are_few=are_few,
            )

    def _reduce_rows(self, place: Place, loop: int, rows: Turn) -> None:
        """A part takes up the states of the last, so that a block gives the same sums however it is cut."""
        builder, states = self.builder, self._saved_states(place, loop)
        if not self.schedule.pitches:
            self._reduce_block(place, loop, rows.span, states)
            return
        running = self._begin_block(place, loop, states)
        halfway = all_variables(self._in_scratch(place, "halfway", running))
        with builder.when(rows.resumes):
            set_state(all_variables(running), get_state(halfway))
        self._run_block(place, loop, rows.span, running, step=rows.step)
        with builder.when(rows.pauses):
            set_state(halfway, get_state(all_variables(running)))
        with builder.when(~rows.pauses):
            self._end_block(loop, running, states)

    def _each_column(self, place: Place, body: Callable[[Place], None], is_hot: bool = False) -> None:
        """Where masks are cheap, only a hot loop is worth the time to compile two bodies."""
        column = self.kernel.outer - 1
        (left, right), width = self.box[column], self.schedule.width(column)
        if self.schedule.has_columns:
            with self._scalars(place, [column]) as at:
                body(at)
        elif self.schedule.cuts(column):
            self._vectors(place, column, (left, right), body)
        else:
            if is_hot or not self.target.has_masks:
                rest = right - ((right - left) & (width - 1))
                with self.builder.count(left, rest, width) as index:
                    body(place.enter(column, index, Lanes(width)))
                left = rest
                # Half the lanes may hold all the columns, in fewer registers. Words already fit in one.
                if self.schedule.usual_dtype.itemsize != WORD:
                    width //= 2
            with self._masked_vectors(place, column, (left, right), width) as at:
                body(at)

    def _saved_states(self, place: Place, loop: int) -> States:
        return self._in_scratch(place, "states", self._new_states(loop, 1))

    def _in_scratch(self, place: Place, region: str, like: States) -> States:
        builder, column, has_columns = self.builder, self.kernel.outer - 1, self.schedule.has_columns
        starts = itertools.count(0, TILE_LANES if has_columns else TILE)
        index = (place.indices[column] - self.box[column][0]) * (place.lanes.width if has_columns else 1)
        lanes = place.lanes if self.schedule.cuts(column) and not has_columns else Lanes(place.lanes.width)

        def saved(dtype: DType) -> InMemory:
            row = builder.word(self.regions[region], next(starts))
            return InMemory(builder, dtype, builder.element(row, dtype, index), lanes)

        return {n: [saved(v.get().dtype) for v in state] for n, state in like.items()}

    def _leads(self, place: Place, axis: int, rows: Turn) -> dict[ir.Index, Lead]:
        """For a block of rows, of each load that goes down it."""
        leads = {}
        for load in self.kernel.values:
            if isinstance(load, ir.Load) and load.at.home == axis and place.vector_axis is not None:
                stride = dict(load.at.steps).get(place.vector_axis)
                if isinstance(stride, int):
                    lead = self._into_next_block(place, load, stride * load.dtype.itemsize, rows)
                    leads[load.at] = Lead(*map(rows.are_strands.where, (STRAND_AHEAD, 0), lead))
        return leads

    def _into_next_block(self, place: Place, load: ir.Load, step: int, rows: Turn) -> Lead:
        """If the rows adjoin, go through the next ones in order. `step` is the bytes between columns."""
        assert place.vector_axis is not None
        (left, right), (axis, stride) = self.box[place.vector_axis], load.at.steps[-1]
        pitch = self._pitch(stride, load.dtype.itemsize)
        top, height = rows.span[0], rows.are_few.where(self.schedule.few_rows, self.builder.literal(BLOCK))
        block = maximum(pitch * height, self.builder.literal(AHEAD))
        if place.lanes.used is not None:  # the rows may be so short that more arithmetic would show
            return Lead(block, self.zero)
        adjoin = (pitch == (right - left) * step) & (block > AHEAD)
        skew = adjoin.where(place.lanes.width * step - pitch, 0)
        column = place.indices[place.vector_axis] - left
        first = block + adjoin.where(column * ((height - 1) * step), 0)
        # A prefetch past the end of an array can cost a walk through the page tables.
        has_next, tuning = top + height < self.sizes[axis], self.target.tuning
        # Or the next block would push out this one.
        has_next &= rows.are_few | (pitch & (SECOND_CACHE_WAY - 1) != 0)
        if not tuning.prefetches_long_blocks:
            has_next &= pitch < LONG_PITCH
        return Lead(has_next.where(first - top * skew, tuning.next_columns), has_next.where(skew, 0))
