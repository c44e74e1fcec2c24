"""Printing values, stores, and one count of a segment."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...graph.terms import INT64, DType
from ...loops import ir
from ..printing import Printer
from .arguments import read_only_buffers
from .builder import Builder, Scalar, from_bits, memory_type, type_name
from .schedule import Schedule, Segment


class Place(NamedTuple):
    indices: dict[int, str]
    values: dict[int, Scalar]
    alone: bool = False  # whether this thread has the iteration to itself, and not with its whole team

    def copy(self) -> "Place":
        return Place(dict(self.indices), dict(self.values), self.alone)


class ElementPrinter(Printer):
    schedule: Schedule

    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.schedule = Schedule(kernel)
        self.builder = Builder()
        self._read_only = read_only_buffers(self.schedule)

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

    def _read(self, place: Place, read: ir.Load | ir.Gather, width: int = 1, used: str = "") -> str:
        """One element, or a pack of which so many are used. Under a false guard no address is formed."""
        read_only, address = "true" if read.buffer in self._read_only else "false", self._address(place, read)
        call, zero = f"load<{read_only}>({address})", "0"
        if width > 1:
            call = f"load_pack<{read_only}, {width}>({address}, {used})"
            zero = f"Pack<{memory_type(read.dtype)}, {width}>{{}}"
        if isinstance(read, ir.Gather) and read.guard is not None:
            return f"!{place.values[read.guard]} ? {zero} : {call}"
        return call

    def _leaf(self, place: Place, value: ir.Constant | ir.Position | ir.Load | ir.Gather) -> Scalar:
        if isinstance(value, ir.Constant):
            return self.builder.value(value.dtype, from_bits(value.dtype, f"a.constant{value.slot}"))
        if isinstance(value, ir.Position):
            return self.builder.value(INT64, self._offset(place, value.at))
        return self.builder.value(value.dtype, self._read(place, value))

    def _store(self, place: Place, homes: Sequence[int]) -> None:
        guard = "" if place.alone else "if (lane == 0) "
        for store in self.kernel.stores:
            if store.at.home in homes:
                self.builder.line(f"{guard}*({self._address(place, store)}) = {place.values[store.value]};")

    def _enter(self, place: Place, segment: Segment, count: str) -> Place:
        """The indices for one count. The last is that of the first element in its pack."""
        place = place.copy()._replace(alone=place.alone or segment.shared)
        for axis in reversed(segment.axes):
            index = count
            if axis != segment.axes[0]:
                count = self.builder.define("i64", "rest", f"quotient({index}, a.length{axis})")
                index = f"{index} - {count} * a.length{axis}.value"
            if axis == segment.axes[-1] and segment.width > 1:
                index = f"({index}) * {segment.width}"
            place.indices[axis] = self.builder.define("i64", "index", index)
        return place

    def _visit(
        self, place: Place, segment: Segment, count: str, wanted: Iterable[int], then: Callable[[Place], None]
    ) -> None:
        """One count of a segment: compute what is wanted, store what belongs here, and call `then`."""
        place, wanted = self._enter(place, segment, count), list(wanted)
        if segment.width == 1:
            self._compute(place, wanted)
            self._store(place, segment.axes)
            then(place)
            return
        builder, axis, width = self.builder, segment.axes[-1], segment.width
        first = place.indices.pop(axis)
        self._compute(place, wanted)
        self._store(place, segment.axes[:-1])
        place.indices[axis] = first
        used = builder.define("int", "used", f"at_most(a.size{axis} - {first}, {width})")
        reads, stores = self.schedule.reads_at(axis), {}
        loads = {
            number: builder.define("auto", "pack", self._read(place, reads[number], width, used))
            for number in self.schedule.needed(wanted, place.values)
            if number in reads
        }
        for store in self.kernel.stores:
            if store.at.home == axis:
                stores[store] = builder.name("pack")
                builder.line(
                    f"Pack<{memory_type(self.kernel.values[store.value].dtype)}, {width}> {stores[store]};"
                )

        element, item = place.copy(), builder.name("e")
        with builder.loop(f"(int {item} = 0; {item} < {width}; ++{item}) if ({item} < {used})", unroll=width):
            element.indices[axis] = f"({first} + {item})"
            for number, pack in loads.items():
                dtype = self.kernel.values[number].dtype
                element.values[number] = builder.value(dtype, f"{type_name(dtype)}({pack}.items[{item}])")
            self._compute(element, wanted)
            for store, pack in stores.items():
                builder.line(f"{pack}.items[{item}] = {element.values[store.value]};")
            then(element)
        for store, pack in stores.items():
            builder.line(f"store_pack({self._address(place, store)}, {pack}, {used});")
