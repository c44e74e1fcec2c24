"""Printing the values that a pass over a row keeps in scratch memory for a later pass."""

from collections.abc import Iterable

from .elements import InMemory, Place
from .memory import Lanes
from .scratch import KEPT_ROW
from .tables import TablePrinter
from .vectors import Vector


class RepeatPrinter(TablePrinter):
    def _compute(self, place: Place, wanted: Iterable[int]) -> None:  # type: ignore[override]
        homes, known, wanted = self.schedule.homes, set(place.values), list(wanted)
        for later, earlier in self.kernel.repeats:
            if homes[later] in place.indices and later in self.schedule.needed(wanted, place.values):
                place.values[later] = self._recall(place, later, earlier)
        super()._compute(place, wanted)
        for earlier in self.schedule.kept:
            if earlier in place.values and earlier not in known and earlier not in place.tables:
                self._slot(place, earlier, homes[earlier]).set(place.values[earlier])

    def _fits(self, number: int) -> Vector:
        longest = KEPT_ROW // self.kernel.values[number].dtype.itemsize
        return self.sizes[self.schedule.homes[number]] <= longest

    def _slot(self, place: Place, number: int, axis: int) -> InMemory:
        """Where a value is kept, for this index of a pass. A row that is too long gets just one place."""
        dtype, index, lanes = self.kernel.values[number].dtype, place.indices[axis], place.lanes
        if self.kernel.short_rows:
            index, lanes = index * lanes.width, Lanes(lanes.width)
        else:
            index = self._fits(number).where(index, 0)
        return self._in_region(number, dtype, index, lanes)

    def _recall(self, place: Place, later: int, earlier: int) -> Vector:
        """A row that would not stay in the cache is computed again."""
        kept = self._slot(place, earlier, self.schedule.homes[later]).get()
        if self.kernel.short_rows:
            return kept
        result = self.builder.variable(kept)
        with self.builder.when(~self._fits(earlier), rarely=True):
            apart = place._replace(values=dict(place.values))
            super()._compute(apart, [later])
            result.set(apart.values[later])
        return result.get()
