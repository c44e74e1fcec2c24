"""Printing tables in scratch memory, in which each entry is a vector of rows.

Memory has each row's elements side by side, so squares of them are turned in registers on the way in and out.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from ...graph.formulas import maximum, minimum
from ...graph.terms import DType
from ...loops import ir
from . import memory
from .crossings import MAX_SQUARE
from .elements import InMemory, Place, Table
from .memory import Lanes
from .rolling import RollingPrinter
from .vectors import Vector

SMALL_SQUARE = 4

Square = Callable[[Vector, Vector, Lanes], None]  # turns one, from a first lane and a first element


class TablePrinter(RollingPrinter):
    def _in_table(self, place: Place, number: int, table: Table) -> InMemory:
        index = self.zero
        for axis, (start, stop) in zip(*table):
            index = index * (stop - start) + (place.indices[axis] - start)
        width = place.lanes.width
        return self._in_region(number, self.kernel.values[number].dtype, index * width, Lanes(width))

    def _tabulate(self, place: Place, numbers: Sequence[int], table: Table) -> Place:
        """Fill a table for each of these values, and return a place where they are looked up."""
        if not numbers:
            return place
        with contextlib.ExitStack() as nest:
            at = place
            for axis, span in zip(*table):
                at = at.enter(axis, nest.enter_context(self.builder.count(*span)))
            self._compute(at, numbers)
            for number in numbers:
                self._in_table(at, number, table).set(at.values[number])
        return place._replace(tables={**place.tables, **dict.fromkeys(numbers, table)})

    def _square_side(self, place: Place, dtype: DType) -> int:
        return min(MAX_SQUARE, place.lanes.width, self.target.vector_bytes // dtype.itemsize)

    def _side_lanes(self, side: int, length: Vector) -> Lanes:
        may_be_short = self.kernel.rows is not None and self.target.masks_words
        return memory.lanes_for(length, side) if may_be_short else Lanes(side)

    def _has_squares(self, place: Place, dtype: DType, height: Vector) -> Vector:
        is_whole = place.lanes.in_use(self.builder) == place.lanes.width
        return is_whole if self.target.masks_words else is_whole & (height >= self._square_side(place, dtype))

    def _try_half_square(self, side: int, length: Vector, lane: Vector, square: Square) -> Vector:
        """Two rows that share a register take under half the shuffles. Returns the length that is left."""
        if not (self.target.has_masks and side == MAX_SQUARE and self.kernel.short_rows):
            return length
        with self.builder.when(is_half := length <= side // 2):
            square(lane, self.zero, Lanes(side // 2, length))
        return is_half.where(0, length)

    def _turn(
        self, place: Place, load: ir.Load, table: str, height: Vector, ahead: Vector | int | None = None
    ) -> None:
        """Fill a table by squares. Each lane loads `height` elements in a row; too few need masks.

        It prefetches so many bytes ahead, or else the rows of a later vector.
        """
        builder, width = self.builder, place.lanes.width
        dtype, (first, stride) = memory.in_memory(load.dtype), self._offset(place, load.at)
        side, level = self._square_side(place, dtype), 2
        if ahead is None:
            ahead = self._far_enough(builder.literal(width * dtype.itemsize) * stride)
            level = self.target.tuning.column_cache

        def square(lane: Vector, row: Vector, part: Lanes) -> None:
            columns = []
            for step in range(side):
                pointer = builder.element(
                    self.buffers[load.buffer], dtype, first + (lane + step) * stride + row
                )
                columns.append(memory.load(builder, dtype, pointer, 1, part))
                memory.prefetch(builder, pointer, 1, ahead, level)
            for step, turned in enumerate(memory.turned(columns)):
                memory.store(
                    turned, builder.element(table, dtype, (row + step) * width + lane), 1, Lanes(side)
                )

        with (
            builder.count(self.zero, builder.literal(width), side) as lane,
            builder.count(self.zero, self._try_half_square(side, height, lane, square), side) as start,
        ):
            square(lane, maximum(minimum(start, height - side), self.zero), self._side_lanes(side, height))

    def _pack(self, place: Place, number: int, axes: Sequence[int]) -> Place:
        """Lay out a load feature by feature, for a vector of rows."""
        builder, load = self.builder, self.kernel.values[number]
        table = Table(axes, [self.box[axis] for axis in axes])
        assert isinstance(load, ir.Load)
        if len(axes) != 1 or (axes[0], 1) not in load.at.steps:
            return self._tabulate(place, [number], table)
        start, stop = table.spans[0]
        has_squares = self._has_squares(place, load.dtype, stop - start)
        with builder.when(has_squares):
            self._turn(place.enter(axes[0], start), load, self.regions[number], stop - start)
        with builder.when(~has_squares):
            return self._tabulate(place, [number], table)

    def _in_lanes(self, place: Place, body: Callable[[Place], None]) -> None:
        """The body for a vector of rows, between the filling of its tables and their writing out."""
        for number, axes in self.schedule.packed.items():
            place = self._pack(place, number, axes)
        body(place)
        for store in self.schedule.unpacked:
            axis, dtype = store.at.home, self.kernel.values[store.value].dtype
            first, stride = self._offset(place.enter(axis, self.zero), store.at)
            pointer = self.builder.element(self.buffers[store.buffer], dtype, first)
            self._turn_back(place, self.regions[store], dtype, pointer, stride, self.sizes[axis])

    def _turn_back(
        self, place: Place, table: str, dtype: DType, rows: str, stride: memory.Stride | None, length: Vector
    ) -> None:
        """Write out a table, as a row for each lane."""
        builder, dtype, width = self.builder, memory.in_memory(dtype), place.lanes.width
        # AVX2's masked stores are slow on AMD, so there the squares are small, and the last one overlaps.
        overlaps = not self.target.has_masks
        side = SMALL_SQUARE if overlaps else self._square_side(place, dtype)
        assert stride is not None

        def column(index: Vector, lane: Vector, lanes: int) -> Vector:
            pointer = builder.element(table, dtype, index * width + lane)
            return memory.load(builder, dtype, pointer, 1, Lanes(lanes))

        def target(index: Vector, lane: Vector) -> str:
            return builder.element(rows, dtype, lane * stride + index)

        def square(lane: Vector, left: Vector, part: Lanes) -> None:
            for step, row in enumerate(
                memory.turned([column(left + n, lane, side) for n in range(part.width)])
            ):
                memory.store(row, target(left, lane + step), 1, part)

        # Their stores hop too far for the hardware to foresee.
        if self.target.has_masks or self.kernel.blocks:
            with builder.count(self.zero, length * (width * dtype.itemsize), memory.CACHE_LINE) as offset:
                memory.prefetch(builder, rows, 1, stride * (width * dtype.itemsize) + offset, level=2)
        is_whole = (place.lanes.in_use(builder) == width) & (length >= (side if overlaps else 0))
        with (
            builder.count(self.zero, is_whole.where(builder.literal(width), 0), side) as lane,
            builder.count(self.zero, self._try_half_square(side, length, lane, square), side) as start,
        ):
            part = Lanes(side) if overlaps else self._side_lanes(side, length - start)
            square(lane, minimum(start, length - side) if overlaps else start, part)
        with (
            builder.count(self.zero, is_whole.where(0, place.lanes.in_use(builder))) as lane,
            builder.count(self.zero, length) as index,
        ):
            memory.store(column(index, lane, 1), target(index, lane))

    def _compute(self, place: Place, wanted: Iterable[int]) -> None:  # type: ignore[override]
        for number, table in place.tables.items():
            if number not in place.values and all(axis in place.indices for axis in table.axes):
                place.values[number] = self._in_table(place, number, table).get()
        super()._compute(place, wanted)

    def _put(self, place: Place, store: ir.Store, value: Vector) -> None:
        if store not in self.schedule.unpacked:
            super()._put(place, store, value)
            return
        width = place.lanes.width
        self._in_region(store, value.dtype, place.indices[store.at.home] * width, Lanes(width)).set(value)
