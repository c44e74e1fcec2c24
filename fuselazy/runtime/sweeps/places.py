"""The numbered buffers of a sweep. All are there from its start, so a dead one is used again."""

from collections.abc import Callable
from typing import NamedTuple

from ...backends.cpu.stages import Layout
from ...graph.outline import Outline
from ...graph.terms import DType
from ...graph.views import View
from ...planner.plan import Output

MAX_EXCESS = 2 << 20  # bytes, by which a sweep's peak may pass that of one kernel after another


class Place(NamedTuple):
    entry: int | None  # the first that it holds; None if that is a write on the way to its target
    is_new: bool  # whether it has to be allocated
    dtype: DType
    size: int
    layout: Layout


class Places:
    def __init__(self, outline: Outline, plane_of: Callable[[int], int]) -> None:
        """`plane_of` gives the elements in a plane of an entry."""
        self._outline, self._plane_of = outline, plane_of
        self.all: list[Place] = []
        self._numbers: dict[int, int] = {}  # of each entry's place
        self._holders: dict[int, int] = {}  # the live entry in each place that has one
        self._idle: list[int] = []
        self._excess = 0

    def of(self, entry: int) -> int:
        if entry not in self._numbers:
            self.all.append(self._describe(entry, is_new=False))
            self._hold(entry, len(self.all) - 1)
        return self._numbers[entry]

    def for_output(self, output: Output) -> int | None:
        """None if a new one would raise the peak too far."""
        donor = output.donor
        number = self._take(self._describe(output.entry, is_new=True)) if donor is None else self.of(donor)
        if number is not None:
            self._hold(output.entry, number)
        return number

    def for_staging(self, target: View, into: int) -> int | None:
        """Where a write waits that overlaps what it reads, until it is copied to its target."""
        _, _, dtype, _, (_, plane) = self.all[into]
        planes = target.shape[0] if target.strides[0] * dtype.itemsize % plane == 0 else 1
        nbytes = target.size * dtype.itemsize
        return self._take(Place(None, True, dtype, target.size, Layout(nbytes, nbytes // planes)))

    def release(self, entry: int) -> None:
        if entry in self._numbers and self._holders.get(self._numbers[entry]) == entry:
            self.vacate(self._numbers[entry])

    def vacate(self, number: int) -> None:
        self._holders.pop(number, None)
        self._idle.append(number)

    @property
    def temporaries(self) -> list[int]:
        """The places that are born and die within the sweep, if it ends now."""
        return [number for number in self._idle if self.all[number].is_new]

    def _describe(self, entry: int, is_new: bool) -> Place:
        form = self._outline[entry][0]
        layout = Layout(form.nbytes, self._plane_of(entry) * form.dtype.itemsize)
        return Place(entry, is_new, form.dtype, form.size, layout)

    def _hold(self, entry: int, number: int) -> None:
        self._numbers[entry], self._holders[number] = number, entry

    def _take(self, wanted: Place) -> int | None:
        for number in reversed(self._idle):
            if (self.all[number].dtype, self.all[number].size) == (wanted.dtype, wanted.size):
                self._idle.remove(number)
                return number
        self._excess += min(wanted.layout.nbytes, sum(self.all[each].layout.nbytes for each in self._idle))
        if self._excess > MAX_EXCESS:
            return None
        self.all.append(wanted)
        return len(self.all) - 1
