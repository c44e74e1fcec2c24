"""Printing a group of rows that all have the same cuts, as those of a roll or a pad along them.

Each part is done in all the rows at once, so the cuts are worked out once for the group. The main part goes
first, and brings the rows into the cache. If the rows adjoin, it is one *run* through them all, which leaves
wrong values in the *gaps* between until the other parts are done.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...graph.terms import BOOL, DType
from ...loops import ir
from ...loops.joins import Join
from . import memory
from .axes import AxisPrinter, Part
from .elements import InMemory, Place, opaque
from .memory import ONE_LANE, Lanes
from .vectors import Vector
from .widths import HEAVY_BODY

MAX_GAP = 8  # elements


class Rows(NamedTuple):
    """A group of them."""

    join: Join
    top: Vector
    stop: Vector
    adjoin: Vector


class CutRowPrinter(AxisPrinter):
    _rows: Rows | None = None  # while they are printed. Origins are then those of the top one.

    def _cut_rows(self, place: Place, rows: Rows, body: Callable[[Place], None]) -> None:
        builder, column = self.builder, rows.join.column
        (left, right), length = self.box[column], self.sizes[column]
        self._rows, has_many = rows, rows.stop - rows.top > 1
        # The first turn passes over the parts before the main one, and the second goes back for them.
        passed = builder.variable(left)
        with builder.count(self.zero, builder.literal(2)) as turn:
            span = left, (turn == 0).where(right, passed.get())
            with self._parts(place, column, span, has_slopes=True) as part:
                gap = length - (part.stop - part.start)
                is_main = has_many & ~part.goes_by_scalars & (gap < length - gap)
                is_passed = has_many & (turn == 0) & ~is_main & (part.start == passed.get())
                passed.set(is_passed.where(part.stop, passed.get()))
                with builder.when(~is_passed & part.goes_by_scalars):
                    self._down_columns(place, rows, part, body)
                with builder.when(~is_passed & ~part.goes_by_scalars):
                    self._along_rows(rows, part, is_main & rows.adjoin & (gap <= MAX_GAP), body)
        self._rows = None

    def _down_columns(self, place: Place, rows: Rows, part: Part, body: Callable[[Place], None]) -> None:
        column = rows.join.column
        with self.builder.count(part.start, part.stop) as index:
            known = part.place
            if part.is_sloped is not None:
                known = place.enter(column, index, ONE_LANE)
                self._compute(known, self.schedule.uniform(column))
            at = self._with_origins(place._replace(values=known.values), column)
            with self.builder.count(rows.top, rows.stop) as row:
                body(at.enter(rows.join.axis, row).enter(column, index, ONE_LANE))

    def _along_rows(self, rows: Rows, part: Part, is_run: Vector, body: Callable[[Place], None]) -> None:
        axis, column = rows.join.axis, rows.join.column
        further = is_run.where((rows.stop - rows.top - 1) * self.sizes[column], 0)
        place, reached = self._with_origins(part.place, column), rows.top
        if self.target.masks_words and self.schedule.costs[column] <= HEAVY_BODY:
            # A loop along so narrow a part would take longer than its light work.
            width, length = self.schedule.width(column), part.stop - part.start
            reached = (~is_run & (length <= width)).where(rows.stop, rows.top)
            with self.builder.count(rows.top, reached) as row:
                body(place.enter(axis, row).enter(column, part.start, Lanes(width, length)))
        with (
            self._keeping_gaps(place, part, column, further),
            self.builder.count(reached, is_run.where(rows.top + 1, rows.stop)) as row,
        ):
            at = place.enter(axis, row)
            span = part.start, part.stop + further
            self._uncut_vectors(at, column, span, self._prefetching(at, column, body))

    @contextlib.contextmanager
    def _keeping_gaps(self, place: Place, part: Part, column: int, further: Vector) -> Iterator[None]:
        """Around a run that is in place: the other parts still have to read what its gaps held."""
        builder, length = self.builder, self.sizes[column]
        written = {store: place.origins[store.buffer, store.at, None] for store in self.kernel.stores}
        outputs = {store.buffer for store in written}
        # Of the inputs. One that is read with a shift is never overwritten.
        read = [
            at for (buffer, _, shift), at in place.origins.items() if buffer not in outputs and shift is None
        ]
        is_in_place = builder.literal(False, BOOL)
        for target, source in itertools.product(written.values(), read):
            is_in_place |= memory.address(builder, target) == memory.address(builder, source)

        def move(saves: bool) -> None:
            count = builder.variable(self.zero)
            with (
                builder.when(is_in_place & (further > 0)),
                builder.count(part.stop, part.start + length) as first,
                builder.count(first, first + further, length) as index,
            ):
                for store, origin in written.items():
                    dtype = self.kernel.values[store.value].dtype
                    own = InMemory(builder, dtype, builder.element(origin, dtype, index), ONE_LANE)
                    kept = self._in_region(store, dtype, count.get(), ONE_LANE)
                    source, target = (own, kept) if saves else (kept, own)
                    target.set(source.get())
                count.set(count.get() + 1)

        move(saves=True)
        yield
        move(saves=False)

    def _from_top(self, place: Place, pitch: memory.Stride) -> Vector:
        """The index along a row, as if the top one went on to here."""
        index = place.indices[self.kernel.outer - 1]
        if self._rows is None:
            return index
        further = (place.indices[self._rows.join.axis] - self._rows.top) * pitch
        return opaque(index + further) if place.lanes.width == 1 else index + further

    def _pointer_to(
        self, place: Place, access: tuple[int, ir.Index, int | None], dtype: DType
    ) -> tuple[str, memory.Stride | None]:
        """All the accesses to a buffer share one index, since a stencil has too many for one each."""
        buffer, at, _ = access
        if self._rows is not None and access in place.origins and at.moves_on(self._rows.join.axis):
            pitch = self._stride(dict(self._rows.join.pitches)[buffer])
            place = place.enter(self._rows.join.column, self._from_top(place, pitch))
        return super()._pointer_to(place, access, dtype)
