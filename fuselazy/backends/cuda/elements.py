"""Printing values, stores, and the indices of one count of a segment."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...graph.terms import INT64, DType
from ...loops import ir
from ..printing import Printer
from .arguments import read_only_buffers
from .builder import Builder, Scalar, from_bits, memory_type
from .schedule import PATCH, Schedule, Segment


class Place(NamedTuple):
    indices: dict[int, str]
    values: dict[int, Scalar]
    alone: bool = False  # whether this thread has the iteration to itself, and not with its whole team
    targets: Mapping[ir.Store, str] = {}  # the stores that go into a pack first

    @property
    def guard(self) -> str:
        """What goes before a store, so that only one thread of a team makes it."""
        return "" if self.alone else "if (lane == 0) "

    def copy(self) -> "Place":
        return self._replace(indices=dict(self.indices), values=dict(self.values))


class ElementPrinter(Printer):
    schedule: Schedule

    def __init__(self, kernel: ir.Kernel) -> None:
        self.schedule = Schedule(kernel)
        self.kernel = self.schedule.kernel
        self.builder = Builder()
        self._read_only = read_only_buffers(self.kernel)

    def _literal(self, value: float, dtype: DType) -> Scalar:
        return self.builder.literal(value, dtype)

    @staticmethod
    def _offset(place: Place, index: ir.Index) -> str:
        terms = [f"a.size{index.offset.slot}"]
        for axis, step in index.steps:
            factor = "" if step == 1 else f" * {step}" if isinstance(step, int) else f" * a.size{step.slot}"
            terms.append(place.indices[axis] + factor)
        return " + ".join(terms)

    def _address(self, place: Place, access: ir.Load | ir.Gather | ir.Store) -> str:
        offset = self._offset(place, access.at)
        if isinstance(access, ir.Gather) and access.shift is not None:
            offset += f" + {place.values[access.shift]}"
        return f"a.buffer{access.buffer} + ({offset})"

    def _read(self, place: Place, read: ir.Load | ir.Gather, width: int = 1, aligned: bool = False) -> str:
        """One element, or a pack. Under a false guard no address is formed."""
        read_only, address = "true" if read.buffer in self._read_only else "false", self._address(place, read)
        call, zero = f"load<{read_only}>({address})", "0"
        if width > 1:
            call = f"load_pack<{read_only}, {width}, {str(aligned).lower()}>({address})"
            zero = f"Pack<{memory_type(read.dtype)}, {width}>{{}}"
        if isinstance(read, ir.Gather) and read.guard is not None:
            return f"!{place.values[read.guard]} ? {zero} : {call}"
        return call

    def _leaf(self, place: Place, value: ir.Leaf) -> Scalar:
        if isinstance(value, ir.Constant):
            return self.builder.value(value.dtype, from_bits(value.dtype, f"a.constant{value.slot}"))
        if isinstance(value, ir.Position):
            return self.builder.value(INT64, self._offset(place, value.at)).cast(value.dtype)
        return self.builder.value(value.dtype, self._read(place, value))

    def _target(self, place: Place, store: ir.Store) -> str:
        return place.targets.get(store) or f"*({self._address(place, store)})"

    def _store(self, place: Place, homes: Sequence[int]) -> None:
        for store in self.kernel.stores:
            if store.at.home in homes:
                self.builder.line(f"{place.guard}{self._target(place, store)} = {place.values[store.value]};")

    def _enter(self, place: Place, segment: Segment, count: str) -> Place:
        """The indices for one count. The last is that of the first element in its pack."""
        place = place.copy()._replace(alone=place.alone or segment.shared)
        within: dict[int, tuple[str, str]] = {}  # a patch's size as a shift, and the place in it
        if segment.crossed is not None:
            cell = self.builder.define("int", "cell", f"int({count} % {PATCH})")
            count = self.builder.define("idx", "patch", f"{count} / {PATCH}")
            across, down = "a.patch_shift", f"({PATCH.bit_length() - 1} - a.patch_shift)"
            within[segment.axes[-1]] = across, f"({cell} & ((1 << {across}) - 1))"
            within[segment.crossed] = down, f"({cell} >> {across})"
        for axis in reversed(segment.axes):
            index = count
            if axis != segment.axes[0]:
                count = self.builder.define("idx", "rest", f"quotient({index}, a.length{axis})")
                index = f"{index} - {count} * a.length{axis}.value"
            if axis in within:
                shift, inside = within[axis]
                index = f"(({index}) << {shift}) + {inside}"
            if axis == segment.axes[-1] and segment.width > 1:
                index = f"({index}) * {segment.width}"
            place.indices[axis] = self.builder.define("idx", "index", index)
        for axis in within:  # only a kernel without loops has patches, so no other thread waits for this one
            self.builder.line(f"if ({place.indices[axis]} >= a.size{axis}) return;")
        return place
