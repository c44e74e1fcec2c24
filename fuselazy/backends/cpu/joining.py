"""Printing short rows as long ones. `loops/joins.py` says when that can be done."""

from collections.abc import Callable, Iterable

from ...graph.formulas import maximum, minimum
from ...loops import ir
from ...loops.joins import Join
from . import memory
from .cut_rows import CutRowPrinter, Rows
from .elements import InMemory, Place
from .memory import ONE_LANE, Lanes
from .schedule import JOINED_ROWS
from .scratch import LARGEST_GROUP
from .vectors import Vector
from .widths import WIDEST

USUAL_GROUP = LARGEST_GROUP // 2


class JoiningPrinter(CutRowPrinter):
    _moving_bits: Vector  # of the index into what is written out for a group. Rows that stay apart have none.

    def _joined_rows(self, place: Place, join: Join, body: Callable[[Place], None]) -> None:
        """The index along the first row runs on through a whole group."""
        builder, column = self.builder, join.column
        (start, stop), (left, right), length = self.box[join.axis], self.box[column], self.sizes[column]
        are_grouped = join.is_used(self.sizes) & (right - left == length)
        if join.has_cut_rows:  # what goes past the caches is not to be stored twice
            are_grouped &= self._streams_nothing
        steps = maximum(builder.literal(USUAL_GROUP // JOINED_ROWS) / length, builder.literal(1))
        height = are_grouped.where(steps * JOINED_ROWS, 1)
        self._moving_bits = are_grouped.where(builder.literal(-1), 0)
        tallest = are_grouped.where(minimum(height, stop - start), 0)
        repeated = self._repeat_columns(place, join, tallest, are_grouped)
        reached = builder.variable(start)
        with builder.repeat() as go_on_if:
            top = reached.get()
            go_on_if(top < stop)
            group = place.enter(join.axis, top, ONE_LANE)
            rows, is_sloped = self._until_cut(group, join.axis, minimum(height, stop - top))
            rows = rows if is_sloped is None else is_sloped.where(1, rows)
            reached.set(top + rows)
            self._compute(group, self.schedule.uniform(join.axis))
            if join.of_rows:
                with builder.count(self.zero, rows) as row:
                    at = place.enter(join.axis, top + row)
                    self._repeat_values(at, join, row * length, are_grouped.where(length, WIDEST))
            at = repeated.enter(join.axis, top)._replace(values=group.values)
            if join.has_cut_rows:
                self._cut_rows(at, Rows(join, top, top + rows, join.adjoins(self.sizes)), body)
            else:
                self._uncut_vectors(at, column, (left, right + (rows - 1) * length), body)

    def _repeat_columns(self, place: Place, join: Join, rows: Vector, are_grouped: Vector) -> Place:
        """Write out the loads that every row shares, and return a place where a group reads that copy."""
        builder, origins = self.builder, dict(place.origins)
        for number in join.of_columns:
            load = self.kernel.values[number]
            assert isinstance(load, ir.Load)
            first = self._offset(place.enter(join.column, self.zero), load.at)[0]
            own = builder.element(self.buffers[load.buffer], load.dtype, first)
            self._repeat_row(number, own, rows, self.sizes[join.column])
            choice = f"select {are_grouped}, ptr {self.regions[number]}, ptr {own}"
            origins[load.buffer, load.at, None] = builder.result(choice)
        return place._replace(origins=origins)

    def _written_out(self, number: int, index: Vector, width: int) -> InMemory:
        return self._in_region(number, self.kernel.values[number].dtype, index, Lanes(width))

    def _repeat_row(self, number: int, source: str, rows: Vector, length: Vector) -> None:
        """Whole vectors are stored. What they spill past a row is overwritten by the next."""
        builder, dtype = self.builder, memory.in_memory(self.kernel.values[number].dtype)
        width = self.target.vector_bytes // dtype.itemsize
        with builder.count(self.zero, rows) as row, builder.count(self.zero, length, width) as index:
            lanes = memory.lanes_for(length - index, width)
            part = memory.load(builder, dtype, builder.element(source, dtype, index), 1, lanes)
            self._written_out(number, row * length + index, width).set(part)

    def _repeat_values(self, place: Place, join: Join, start: Vector, length: Vector) -> None:
        """Likewise, for the values of one row."""
        builder = self.builder
        self._compute(place, join.of_rows)
        values = {number: place.values[number] for number in join.of_rows}
        width = self.target.vector_bytes // max(value.dtype.itemsize for value in values.values())
        with builder.count(start, start + length, width) as index:
            for number, value in values.items():
                self._written_out(number, index, width).set(value)

    def _compute(self, place: Place, wanted: Iterable[int]) -> None:  # type: ignore[override]
        if (join := self.schedule.join) and join.of_rows and join.column in place.indices:
            needed = self.schedule.needed(wanted := list(wanted), place.values)
            for number in join.of_rows:
                if number in needed:
                    index = self._from_top(place, self.sizes[join.column]) & self._moving_bits
                    place.values[number] = self._written_out(number, index, place.lanes.width).get()
        super()._compute(place, wanted)
