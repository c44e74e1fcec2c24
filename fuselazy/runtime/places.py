"""The numbered buffers of a sweep or a batch. All are there from its start, so a dead one is used again."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backends.cpu.stages import Layout
from ..graph.buffers import Buffer
from ..graph.outline import Outline
from ..graph.terms import DType
from ..graph.views import View, contiguous
from ..planner.plan import Output, Step
from . import room

if TYPE_CHECKING:
    from .device import Device

MAX_EXCESS = 2 << 20  # bytes, by which their peak may pass that of one kernel after another


class Place(NamedTuple):
    entry: int | None  # the first that it holds; None if that is a write on the way to its target
    is_new: bool  # whether it has to be allocated
    dtype: DType
    size: int
    layout: Layout


class Copy(NamedTuple):
    places: tuple[int, int]  # from one to the other
    source: View
    target: View


class Placed(NamedTuple):
    before: list[Copy]  # of what the outputs inherit
    own: tuple[int, ...]  # the places of the kernel's buffers
    after: list[Copy]  # of a write that has waited


class Places:
    def __init__(self, outline: Outline, plane_of: Callable[[int], int]) -> None:
        """`plane_of` gives the elements in a plane of an entry."""
        self._outline, self._plane_of = outline, plane_of
        self.all: list[Place] = []
        self._numbers: dict[int, int] = {}  # of each entry's place
        self._holders: dict[int, int] = {}  # the live entry in each place that has one
        self._idle: list[int] = []
        self._excess = 0
        self.overwrites = False  # whether an input's place is written to

    def of(self, entry: int) -> int:
        if entry not in self._numbers:
            self.all.append(self._describe(entry, is_new=False))
            self._hold(entry, len(self.all) - 1)
        return self._numbers[entry]

    def for_step(self, step: Step) -> Placed | None:
        """None for a search, or if new places would raise the peak too far."""
        if step.search is not None:
            return None
        before, own, after = [], [self.of(entry) for entry in step.lowered.inputs], []
        for output in step.outputs:
            if (place := self._for_output(output)) is None:
                return None
            if output.inherits is not None:
                old, parts = output.inherits
                before += [Copy((self.of(old), place), part, part) for part in parts]
            elif output.staged is not None:
                target = output.staged if output.staged.size > 1 else View(output.staged.offset, (1,), (1,))
                if (staging := self._for_staging(target, place)) is None:
                    return None
                after.append(Copy((staging, place), contiguous(target.shape), target))
                place = staging
            own.append(place)
        written = [*own[len(step.lowered.inputs) :], *(copy.places[1] for copy in after)]
        self.overwrites |= not all(self.all[place].is_new for place in written)
        self._idle += [copy.places[0] for copy in after]
        return Placed(before, tuple(own), after)

    def _for_output(self, output: Output) -> int | None:
        donor = output.donor
        number = self._take(self._describe(output.entry, is_new=True)) if donor is None else self.of(donor)
        if number is not None:
            self._hold(output.entry, number)
        return number

    def _for_staging(self, target: View, into: int) -> int | None:
        """Where a write waits that overlaps what it reads, until it is copied to its target."""
        _, _, dtype, _, (_, plane) = self.all[into]
        planes = target.shape[0] if target.strides[0] * dtype.itemsize % plane == 0 else 1
        nbytes = target.size * dtype.itemsize
        return self._take(Place(None, True, dtype, target.size, Layout(nbytes, nbytes // planes)))

    def is_held(self, entry: int) -> bool:
        """Whether it is still in its place, and needed."""
        return entry in self._numbers and self._holders.get(self._numbers[entry]) == entry

    def release(self, step: Step, retained: Container[int]) -> None:
        """What dies with this step."""
        for entry in step.last_read:
            if entry not in retained and self.is_held(entry):
                del self._holders[self._numbers[entry]]
                self._idle.append(self._numbers[entry])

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


def bound(
    device: "Device", places: Sequence[Place], slots: dict[int, Any], shifts: Mapping[int | None, int]
) -> tuple[list[Buffer], list[int]]:
    """A buffer for each place, and the address that its kernels get."""
    buffers = []
    for entry, is_new, dtype, size, _ in places:
        if entry is None:
            buffers.append(device.allocate(dtype, (size,)))
        else:
            buffers.append(room.allocate(device, slots[entry]) if is_new else slots[entry].buffer)
    addresses = list(map(device.address, buffers))
    if shifts:
        addresses = [address + shifts.get(place.entry, 0) for address, place in zip(addresses, places)]
    return buffers, addresses
