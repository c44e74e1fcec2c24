"""Printing costly work that follows the reductions of a row, as in `log(exp(x).sum(1))`.

The lanes run along each row, and leave one result. Those wait in scratch memory for a stretch of rows, so
that what follows from them can go by vectors too.
"""

from collections.abc import Sequence

from .elements import InMemory, Place
from .reductions import ReductionPrinter
from .scratch import POSTPONED_ROWS
from .vectors import Vector


class EpiloguePrinter(ReductionPrinter):
    def _finish(self, place: Place, homes: Sequence[int]) -> None:
        axis, postponed = self.kernel.outer - 1, self.schedule.postponed
        if not postponed or axis not in homes:
            super()._finish(place, homes)
            return
        (start, stop), row = self.box[axis], place.indices[axis]
        first = row - ((row - start) & (POSTPONED_ROWS - 1))
        self._compute(place, postponed)
        for number in postponed:
            self._waiting(place, number, first).set(place.values[number])
        outside = {
            number: value for number, value in place.values.items() if self.schedule.homes[number] < axis
        }
        span, width = (first, row + 1), self.schedule.width(axis)
        with (
            self.builder.when((row + 1 == first + POSTPONED_ROWS) | (row + 1 == stop)),
            self._masked_vectors(place._replace(values=outside), axis, span, width) as at,
        ):
            at.values.update({number: self._waiting(at, number, first).get() for number in postponed})
            super()._finish(at, homes)

    def _waiting(self, place: Place, number: int, first: Vector) -> InMemory:
        dtype, index = self.kernel.values[number].dtype, place.indices[self.kernel.outer - 1] - first
        return self._in_region(number, dtype, index, place.lanes)
