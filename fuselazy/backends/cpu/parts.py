"""Printing the loads and stores of complex numbers, whose two parts lie side by side.

One load serves both. They are pulled apart as late as possible, so a stencil does that once for its sum.
"""

from collections.abc import Sequence

from ...loops import ir
from . import memory
from .elements import ElementPrinter, Place
from .gathers import gather
from .memory import Lanes
from .vectors import Vector
from .widths import WIDEST


class Part(Vector):
    """Every other lane of a vector of both parts."""

    __slots__ = ("both", "side")

    def __init__(self, both: Vector, side: int) -> None:
        self.builder, self.dtype, self.lanes = both.builder, both.dtype, both.lanes // 2
        self.both, self.side = both, side

    @property
    def text(self) -> str:  # type: ignore[override]
        """LLVM drops the repeats of this, and of the sums that the other part makes too."""
        return self.both.shuffle(range(self.side, self.both.lanes, 2)).text

    def primitive(self, name: str, *others: Vector) -> Vector:  # type: ignore[override]
        match name, *others:
            case "add" | "sub", Part(both=both, side=self.side, lanes=self.lanes):
                return Part(self.both.primitive(name, both), self.side)
        return super().primitive(name, *others)


class PartPrinter(ElementPrinter):
    def _leaf(self, place: Place, value: ir.Leaf) -> Vector:
        numbers = self.schedule.parts.get(value)
        if numbers is None or (both := self._load_both(place, numbers[0])) is None:
            return super()._leaf(place, value)
        for side, number in enumerate(numbers):
            place.values.setdefault(number, Part(both, side))
        return Part(both, int(value != self.kernel.values[numbers[0]]))

    def _load_both(self, place: Place, real: int) -> Vector | None:
        """If the lanes take numbers that adjoin."""
        load, (width, used) = self.kernel.values[real], place.lanes
        assert isinstance(load, ir.Load | ir.Gather)
        if (
            (place.vector_axis, 2) not in load.at.steps
            or width == 1
            or (used is not None and width == WIDEST)
        ):
            return None
        if any(place.values[each].lanes > 1 for each in ir.operands_of(load)):
            return None
        lanes = Lanes(2 * width, None if used is None else used * 2)
        if isinstance(load, ir.Gather):
            pointer, _, shift, guard = self._gathered_from(place, load)
            return gather(load.dtype, pointer, 1, lanes, shift, guard)
        pointer, _ = self._pointer_to(place, (load.buffer, load.at, None), load.dtype)
        self._prefetch(place, load.at, pointer, 1, 2 * load.dtype.itemsize)
        return memory.load(self.builder, load.dtype, pointer, 1, lanes)

    def _weave(self, place: Place, stores: Sequence[ir.Store]) -> None:
        if tuple([store.at.offset for store in stores]) not in self.kernel.parts:
            super()._weave(place, stores)
            return
        values = [place.values[store.value].splat(place.lanes.width) for store in stores]
        pointer, _ = self._pointer_to(place, (stores[0].buffer, stores[0].at, None), values[0].dtype)
        memory.store_woven(values, pointer)
