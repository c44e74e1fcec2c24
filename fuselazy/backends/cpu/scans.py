"""Printing a scan along rows, of which each lane takes one.

In a single row each step would wait for the last. So the terms of a group of rows wait in scratch memory,
a stretch at a time, and squares of them are turned in registers, scanned, and turned back.
"""

from collections.abc import Sequence

from ...graph.formulas import minimum
from ...graph.reducers import REDUCERS
from ...loops import ir
from ..printing import States, get_state, set_state
from . import memory
from .elements import InMemory, Place, Span, opaque
from .memory import Lanes
from .reductions import ReductionPrinter
from .scratch import SCANNED_PITCH, SCANNED_STRETCH
from .vectors import Vector

LONG_ROW = 24  # elements; the CPU overlaps shorter ones by itself


def _turned(rows: Sequence[Vector]) -> list[Vector]:
    dtype = rows[0].dtype
    return [row.cast(dtype) for row in memory.turned([row.cast(memory.in_memory(dtype)) for row in rows])]


class ScanPrinter(ReductionPrinter):
    @property
    def _scanned(self) -> ir.Reduce:
        return self.schedule.reductions[0][self.kernel.running[0].value]

    def _scan_groups(self, place: Place, side: int) -> None:
        """Do the whole groups among this task's rows, and leave the other rows in its box."""
        builder, rows, columns = self.builder, self.kernel.outer - 1, self.kernel.outer
        (top, bottom), length = self.box[rows], self.sizes[columns]
        rest = top + (length >= LONG_ROW).where((bottom - top) & -side, 0)
        # Unless this counts as rare, it takes the registers that the loop over short rows needs.
        with builder.when(top < rest, rarely=True), builder.count(top, rest, side) as row:
            states = self._new_states(0, side)
            with builder.count(self.zero, length, SCANNED_STRETCH) as start:
                stretch = start, minimum(start + SCANNED_STRETCH, length)
                with builder.count(self.zero, builder.literal(side)) as lane:
                    self._keep_terms(place.enter(rows, row + lane), lane, stretch)
                with self._masked_vectors(place.enter(rows, row), columns, stretch, side) as at:
                    self._scan_square(at, opaque(at.indices[columns] - start), states)
        self.box[rows] = rest, bottom

    def _terms(self, lane: Vector, index: Vector, lanes: Lanes) -> InMemory:
        dtype = self.schedule.element_dtype(self._scanned)
        return self._in_region("terms", dtype, lane * SCANNED_PITCH + index, lanes)

    def _keep_terms(self, place: Place, lane: Vector, stretch: Span) -> None:
        """It also asks for the row's results, since the stores of a square hop from row to row."""
        columns, (term,), dtype = self.kernel.outer, self._scanned.operands, self._scanned.dtype
        (store,) = self.kernel.running

        def keep(at: Place) -> None:
            results = self.builder.element(self.buffers[store.buffer], dtype, self._offset(at, store.at)[0])
            memory.prefetch(self.builder, results, at.lanes.width * dtype.itemsize, distance=0)
            self._compute(at, [term])
            self._terms(lane, at.indices[columns] - stretch[0], at.lanes).set(at.values[term])

        self._compute(place, [term])
        self._vectors(place, columns, stretch, keep)

    def _scan_square(self, place: Place, index: Vector, states: States) -> None:
        """Past the end of the rows it scans whatever the scratch memory holds, but stores none of that."""
        (store,), side = self.kernel.running, place.lanes.width
        reducer, state = REDUCERS[self._scanned.reducer], states[store.value]
        lanes, results = map(self.builder.literal, range(side)), []
        for column in _turned([self._terms(lane, index, Lanes(side)).get() for lane in lanes]):
            set_state(state, reducer.step(get_state(state), column))
            results.append(self._results(0, states)[store.value])
        offset, pitch = self._offset(place, store.at)[0], self._stride(store.at.steps[-2][1])
        for row in _turned(results):
            pointer = self.builder.element(self.buffers[store.buffer], row.dtype, offset := opaque(offset))
            memory.store(row, pointer, 1, place.lanes)
            offset += pitch
