"""Printing a reduction that reads some operands down their columns, as `(a * b.T).sum(1)` does.

Its rows go in their usual order. Before each band of them, those operands are turned into scratch memory.
"""

import contextlib
from collections.abc import Iterator, Sequence

from ...graph.formulas import minimum
from ...loops import ir
from ...loops.analysis import Phase
from . import memory
from .crossings import BAND_BYTES, BAND_ROWS, MAX_SQUARE
from .elements import Band, Place
from .memory import CACHE_LINE, Lanes
from .reductions import ReductionPrinter
from .vectors import Vector

COLUMNS_AHEAD = 32
LONG_ROW = 512  # elements; the lines that a shorter one reads stay in the first cache for the next rows


class BandPrinter(ReductionPrinter):
    @contextlib.contextmanager
    def _scalars(self, place: Place, axes: Sequence[int]) -> Iterator[Place]:
        with super()._scalars(place, axes) as at:
            for load, rows in self.schedule.banded.items():
                if list(axes) == [rows] and at.vector_axis is None:
                    at = at._replace(bands={**at.bands, load: self._band(at, load, rows)})
            yield at

    def _band(self, place: Place, load: ir.Load, rows: int) -> Band:
        """Fill it if this row is its first. The last one reaches back, so that it is whole."""
        builder = self.builder
        dtype, (left, right) = memory.in_memory(load.dtype), self.box[load.at.home]
        line = CACHE_LINE // dtype.itemsize
        pitch = (right - left + (line - 1)) & -line | line  # an odd number of lines shares out the cache
        fits = (pitch <= BAND_BYTES // BAND_ROWS // dtype.itemsize) & (right - left >= LONG_ROW)
        is_used = fits & (self.sizes[rows] >= BAND_ROWS) & ~self._in_phase(Phase.FINISH)
        passed = (place.indices[rows] - self.box[rows][0]) & (BAND_ROWS - 1)
        top = minimum(place.indices[rows] - passed, self.sizes[rows] - BAND_ROWS)
        with builder.when(is_used & (passed == 0)):
            self._fill(place.enter(rows, top), load, pitch)
        first = (place.indices[rows] - top) * pitch - left
        return Band(is_used, builder.element(self.regions[load], dtype, first))

    def _fill(self, place: Place, load: ir.Load, pitch: Vector) -> None:
        builder = self.builder
        dtype, (axis, step) = memory.in_memory(load.dtype), load.at.steps[-1]
        (left, right), stride = self.box[axis], self._stride(step)
        side = min(MAX_SQUARE, self.target.vector_bytes // dtype.itemsize)
        with (
            builder.count(left, right, side) as start,
            builder.count(self.zero, builder.literal(BAND_ROWS), side) as row,
        ):
            column = minimum(start, right - side)
            first, columns = self._offset(place.enter(axis, column), load.at)[0] + row, []
            for place_in_square in range(side):
                pointer = builder.element(self.buffers[load.buffer], dtype, first + stride * place_in_square)
                columns.append(memory.load(builder, dtype, pointer, 1, Lanes(side)))
                memory.prefetch(builder, pointer, 1, stride * (COLUMNS_AHEAD * dtype.itemsize), level=2)
            for place_in_square, turned in enumerate(memory.turned(columns)):
                index = (row + place_in_square) * pitch + (column - left)
                self._in_region(load, dtype, index, Lanes(side)).set(turned)

    def _leaf(self, place: Place, value: ir.Leaf) -> Vector:
        if not isinstance(value, ir.Load) or value not in place.bands or value.at.home != place.vector_axis:
            return super()._leaf(place, value)
        builder, (is_used, row) = self.builder, place.bands[value]
        result = builder.variable(builder.literal(0, value.dtype), place.lanes.width)
        with builder.when(is_used):
            pointer = builder.element(row, value.dtype, place.indices[value.at.home])
            result.set(memory.load(builder, value.dtype, pointer, 1, place.lanes))
        with builder.when(~is_used):
            result.set(super()._leaf(place, value))
        return result.get()
