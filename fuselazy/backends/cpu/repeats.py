"""Printing the values that a pass over a row keeps in scratch memory for a later pass."""

from collections.abc import Iterable

from . import memory
from .builder import Variable, Vector
from .elements import Place
from .schedule import KEPT_ROW
from .tables import TablePrinter


class RepeatPrinter(TablePrinter):
    def _fits(self, number: int) -> Vector:
        return (
            self.sizes[self.schedule.homes[number]] <= KEPT_ROW // self.kernel.values[number].dtype.itemsize
        )

    def _in_row(self, number: int, index: Vector) -> str:
        return self.builder.element(self.regions[number], self.kernel.values[number].dtype, index)

    def _compute(self, place: Place, wanted: Iterable[int]) -> None:  # type: ignore[override]
        homes, known, wanted = self.schedule.homes, set(place.values), list(wanted)
        for later, earlier in self.kernel.repeats:
            if homes[later] in place.indices and later in self.schedule.needed(wanted, place.values):
                place.values[later] = self._recall(place, later, earlier)
        super()._compute(place, wanted)
        for earlier in self.schedule.kept:
            if earlier in place.values and earlier not in known:
                index = self._fits(earlier).where(place.indices[homes[earlier]], 0)
                memory.store(place.values[earlier], self._in_row(earlier, index), 1, place.lanes)

    def _recall(self, place: Place, later: int, earlier: int) -> Vector:
        """A row that would not stay in the cache is computed again."""
        builder, dtype, fits = self.builder, self.kernel.values[later].dtype, self._fits(earlier)
        result = Variable(builder, dtype, place.lanes.width)
        with builder.when(fits):
            pointer = self._in_row(earlier, place.indices[self.schedule.homes[later]])
            result.set(memory.load(builder, dtype, pointer, 1, place.lanes))
        with builder.when(~fits, rarely=True):
            apart = place._replace(values=dict(place.values))
            super()._compute(apart, [later])
            result.set(apart.values[later])
        return result.get()
