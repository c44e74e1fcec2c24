"""Printing an elementwise kernel that reads some operands down their columns.

It takes a band of rows at a time, one vector wide. Those operands are turned in registers, and wait in a
table for their row. The hardware foresees none of these accesses, so each asks for a later band's line.
"""

import contextlib

from ...loops import ir
from . import memory
from .axes import AxisPrinter
from .elements import Place, Table
from .memory import Lanes
from .schedule import Crossing


class TransposePrinter(AxisPrinter):
    def _tiles(self, place: Place, crossing: Crossing) -> None:
        """All the loops of a task. A square tile goes with its mirror image, which is then in cache."""
        if not crossing.is_mirrored:
            self._bands(place, crossing)
            return
        axes = crossing.axis, self.kernel.outer - 1
        rows, columns = (self.ranges[axis] for axis in axes)
        height, width = (self._argument(self.schedule.first_chunk + axis) for axis in axes)
        has_image = (height == width) & (self.sizes[axes[0]] == self.sizes[axes[1]]) & (rows[0] != columns[0])
        count = has_image.where((rows[0] < columns[0]).where(self.zero + 2, 0), 1)
        with self.builder.count(self.zero, count) as turn:
            for axis, own, other in zip(axes, (rows, columns), (columns, rows)):
                self.ranges[axis] = (turn == 0).where(own[0], other[0]), (turn == 0).where(own[1], other[1])
            self._bands(place, crossing)

    def _bands(self, place: Place, crossing: Crossing) -> None:
        """What whole bands and whole vectors leave over goes row by row."""
        builder, inner = self.builder, self.kernel.outer - 1
        (top, bottom), (left, right) = self.ranges[crossing.axis], self.ranges[inner]
        width = self.schedule.width(inner)
        low_edge = top + ((bottom - top) & -crossing.height)
        right_edge = left + ((right - left) & -width)
        others = [axis for axis in range(inner) if axis != crossing.axis]
        with self._scalars(place, others) if others else contextlib.nullcontext(place) as around:
            with (
                builder.count(top, low_edge, crossing.height) as row,
                builder.count(left, right_edge, width) as column,
            ):
                self._band(around.enter(crossing.axis, row).enter(inner, column, Lanes(width)), crossing)
            with self._scalars(around, [crossing.axis]) as at:
                first = (at.indices[crossing.axis] < low_edge).where(right_edge, left)
                self._compute(at, [store.value for store in self.kernel.stores])
                self._vectors(at, inner, (first, right), self._element)

    def _band(self, place: Place, crossing: Crossing) -> None:
        axis, loads, height, _ = crossing
        for number in loads:
            self._turn(place, number, self.builder.literal(height), 2 * memory.CACHE_LINE)
        rows = place.indices[axis], place.indices[axis] + height
        place = place._replace(tables=dict.fromkeys(loads, Table([axis], [rows])))
        with self.builder.count(*rows) as row:
            self._prefetch_row(place.enter(axis, row + height), axis)
            self._element(place.enter(axis, row))

    def _element(self, place: Place) -> None:
        self._compute(place, [store.value for store in self.kernel.stores])
        self._store(place, [self.kernel.outer - 1])

    def _prefetch_row(self, place: Place, axis: int) -> None:
        def fetch(access: ir.Load | ir.Store, value: ir.Value) -> None:
            first, stride = self._offset(place, access.at)
            if isinstance(stride, int) and axis in dict(access.at.steps):
                pointer = self.builder.element(self.buffers[access.buffer], value.dtype, first)
                nbytes = place.lanes.width * stride * value.dtype.itemsize
                memory.prefetch(self.builder, pointer, nbytes, distance=0, level=2)

        for value in self.kernel.values:
            if isinstance(value, ir.Load):
                fetch(value, value)
        with self.builder.when(self.unstreamed == -1):
            for store in self.kernel.stores:
                fetch(store, self.kernel.values[store.value])
