"""Printing the operands that every row reads at a stride, as a matrix of distances does its points.

A task copies its stretch of each to scratch memory once, and its rows then load whole vectors.
"""

from ...loops import ir
from .axes import AxisPrinter
from .elements import InMemory, Place
from .memory import ONE_LANE, Lanes
from .vectors import Vector


class StraighteningPrinter(AxisPrinter):
    def _straightened(self, place: Place) -> Place:
        """Call it outside the loop over the rows."""
        loads = self.schedule.straightened
        for axis in sorted({load.at.home for load in loads}):
            (start, stop), width = self.box[axis], self.schedule.width(axis)
            rest = stop - ((stop - start) & (width - 1))
            for first, end, lanes in (start, rest, Lanes(width)), (rest, stop, ONE_LANE):
                with self.builder.count(first, end, lanes.width) as index:
                    at = place.enter(axis, index, lanes)
                    for load in [each for each in loads if each.at.home == axis]:
                        self._copy_of(at, load).set(self._leaf(at, load))
        return place._replace(straightened=frozenset(loads))

    def _copy_of(self, place: Place, load: ir.Load) -> InMemory:
        index = place.indices[load.at.home] - self.box[load.at.home][0]
        return self._in_region(load, load.dtype, index, place.lanes)

    def _leaf(self, place: Place, value: ir.Leaf) -> Vector:
        if isinstance(value, ir.Load) and value in place.straightened:
            return self._copy_of(place, value).get()
        return super()._leaf(place, value)
