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
        column, loads = self.kernel.outer - 1, self.schedule.straightened

        def copy(at: Place) -> None:
            for load in loads:
                self._copy_of(at, load).set(self._leaf(at, load))

        (start, stop), width = self.ranges[column], self.schedule.width(column)
        rest = stop - ((stop - start) & (width - 1))
        with self.builder.count(start, rest, width) as index:
            copy(place.enter(column, index, Lanes(width)))
        with self.builder.count(rest, stop) as index:
            copy(place.enter(column, index, ONE_LANE))
        return place._replace(straightened=frozenset(loads))

    def _copy_of(self, place: Place, load: ir.Load) -> InMemory:
        index = place.indices[load.at.home] - self.ranges[load.at.home][0]
        pointer = self.builder.element(self.regions[load], load.dtype, index)
        return InMemory(self.builder, load.dtype, pointer, place.lanes)

    def _leaf(self, place: Place, value: ir.Constant | ir.Position | ir.Load | ir.Gather) -> Vector:
        if isinstance(value, ir.Load) and value in place.straightened:
            return self._copy_of(place, value).get()
        return super()._leaf(place, value)
