"""Printing an elementwise kernel that reads some operands down their columns.

It takes a tile at a time. Those operands are read along their own rows, turned in registers, and left in a
table. The hardware foresees little of such short runs through memory, so each asks for a later one.
"""

import contextlib

from ...graph.formulas import maximum, minimum
from ...loops import ir
from . import memory
from .axes import AxisPrinter
from .crossings import Crossing
from .elements import AHEAD, Place, Span, Table
from .memory import Lanes
from .vectors import Vector

ROWS_AHEAD = 2
SMALL_MATRIX = 32 << 10  # bytes


class TransposePrinter(AxisPrinter):
    def _tiles(self, place: Place, crossing: Crossing) -> None:
        """All the loops of a task. A square tile goes with its mirror image, which is then in cache."""
        if not crossing.is_mirrored:
            self._bands(place, crossing)
            return
        axes = crossing.axis, self.kernel.outer - 1
        rows, columns = (self.box[axis] for axis in axes)
        height, width = (self._argument(self.schedule.first_chunk + axis) for axis in axes)
        has_image = (height == width) & (self.sizes[axes[0]] == self.sizes[axes[1]]) & (rows[0] != columns[0])
        count = has_image.where((rows[0] < columns[0]).where(self.zero + 2, 0), 1)
        with self.builder.count(self.zero, count) as turn:
            for axis, own, other in zip(axes, (rows, columns), (columns, rows)):
                self.box[axis] = (turn == 0).where(own[0], other[0]), (turn == 0).where(own[1], other[1])
            self._bands(place, crossing)

    def _bands(self, place: Place, crossing: Crossing) -> None:
        """An array that is too low for a square, or too narrow for a vector, goes row by row."""
        builder, inner = self.builder, self.kernel.outer - 1
        (top, bottom), (left, right) = self.box[crossing.axis], self.box[inner]
        others = [axis for axis in range(inner) if axis != crossing.axis]
        with (
            self._scalars(place, others) if others else contextlib.nullcontext(place) as around,
            builder.count(top, bottom, crossing.height) as row,
        ):
            rows = row, minimum(row + crossing.height, bottom)
            has_tiles = (rows[1] >= crossing.side) & (right >= self.schedule.width(inner))
            with builder.count(left, has_tiles.where(right, left), crossing.width) as column:
                self._tile(around, crossing, rows, (column, minimum(column + crossing.width, right)))
            with builder.count(row, has_tiles.where(row, rows[1])) as index:
                at = around.enter(crossing.axis, index)
                self._compute(at, self.kernel.stored_values)
                self._vectors(at, inner, (left, right), self._element)

    def _tile(self, place: Place, crossing: Crossing, rows: Span, columns: Span) -> None:
        """At the ends of the array, what is turned reaches back so that it is whole."""
        builder, axis, inner = self.builder, crossing.axis, self.kernel.outer - 1
        (left, right), width, starts = columns, self.schedule.width(inner), dict(self.regions)
        turned = Table([axis], [(top := minimum(rows[0], rows[1] - crossing.side), rows[1])])

        def find_tables(column: Vector, skipped: Vector | int = 0) -> None:
            """Each vector has its own. A spare row keeps them from competing for places in the cache."""
            first = (column - left) * (crossing.height + 1) + skipped
            for number in crossing.loads:
                self.regions[number] = builder.element(
                    starts[number], self.kernel.values[number].dtype, first
                )

        def element(at: Place) -> None:
            later = at.indices[axis] + (crossing.height if crossing.is_low else ROWS_AHEAD)
            self._prefetch_row(at.enter(axis, later), axis)
            self._element(at._replace(tables=dict.fromkeys(crossing.loads, turned)))

        for number in crossing.loads:
            with builder.count(left, right, width) as column:
                find_tables(column)
                at = place.enter(axis, top).enter(inner, minimum(column, right - width), Lanes(width))
                load, ahead = self.kernel.values[number], self._to_later_square(at, crossing, number)
                assert isinstance(load, ir.Load)
                self._turn(at, load, self.regions[number], rows[1] - top, ahead)
        edge = right - (rest := (right - left) & (width - 1))
        with builder.count(*rows) as row:
            around = place.enter(axis, row)
            self._compute(around, self.kernel.stored_values)
            with builder.count(left, edge, width) as column:
                find_tables(column)
                element(around.enter(inner, column, Lanes(width)))
            with builder.when(rest > 0):
                find_tables(edge, skipped=width - rest)
                element(around.enter(inner, edge, Lanes(width, rest)))
        self.regions = starts

    def _to_later_square(self, place: Place, crossing: Crossing, number: int) -> Vector | int:
        """In bytes. A tall tile asks for the square beside this one, a low one for that of a later band.

        A small matrix has too few of those, so there it is the one in the next matrix of the stack.
        """
        load = self.kernel.values[number]
        assert isinstance(load, ir.Load)
        pitch = self._pitch(load.at.last_step, load.dtype.itemsize)
        if crossing.is_low:
            matrix = pitch * self.sizes[load.at.home]
            is_small = (matrix > 0) & (matrix <= SMALL_MATRIX)
            return is_small.where(self._far_enough(matrix), 2 * memory.CACHE_LINE)
        return maximum(pitch * self._square_side(place, load.dtype), self.builder.literal(AHEAD))

    def _element(self, place: Place) -> None:
        self._finish(place, [self.kernel.outer - 1])

    def _prefetch_row(self, place: Place, axis: int) -> None:
        def fetch(access: ir.Load | ir.Store, value: ir.Value) -> None:
            first, stride = self._offset(place, access.at)
            if isinstance(stride, int) and access.at.moves_on(axis):
                pointer = self.builder.element(self.buffers[access.buffer], value.dtype, first)
                nbytes = place.lanes.width * stride * value.dtype.itemsize
                memory.prefetch(self.builder, pointer, nbytes, distance=0, level=2)

        for value in self.kernel.values:
            if isinstance(value, ir.Load):
                fetch(value, value)
        with self.builder.when(self._streams_nothing):
            for store in self.kernel.stores:
                fetch(store, self.kernel.values[store.value])
