"""Printing one count of a segment: an element, or a pack of neighbouring ones.

A whole pack in which no cut lies runs without a test, so all of its loads are on their way at once. The few
others, at the end of a row or at the seam of a roll, go element by element.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...graph.operations import OPERATIONS
from ...loops import ir
from .builder import memory_type, type_name
from .elements import ElementPrinter, Place
from .schedule import BUNDLE, Segment

Then = Callable[[Place], None]


class Bundle(NamedTuple):
    """Iterations that one thread takes through an inner loop together, to share loads and work."""

    member: str  # the variable that numbers them
    axes: tuple[int, ...]
    enter: Callable[[Place], Place]  # gives the axes the indices of that member, or else of the last one


def _moved(place: Place, axis: int, index: str) -> Place:
    place = place.copy()
    place.indices[axis] = index
    return place


class PackPrinter(ElementPrinter):
    def _members(self, bundle: Bundle | None) -> contextlib.AbstractContextManager[object]:
        return self.builder.unrolled(BUNDLE, bundle.member) if bundle else contextlib.nullcontext()

    def _visit(self, place: Place, segment: Segment, count: str, wanted: list[int], then: Then) -> None:
        """Compute what is wanted, store what belongs here, and call `then` for each element."""
        place = self._enter(place, segment, count)
        if segment.width == 1:
            self._compute(place, wanted)
            self._store(place, segment.axes)
            then(place)
            return
        axis = segment.axes[-1]
        first = place.indices.pop(axis)
        self._compute(place, wanted)
        self._store(place, segment.axes[:-1])
        if segment.leader is not None:
            row = self._address(_moved(place, axis, "0"), segment.leader)
            first = self.builder.define(
                "idx", "index", f"{first} - (past_boundary<{segment.width}>({row}) & a.lead)"
            )
        place.indices[axis] = first

        def element(at: Place) -> None:
            self._compute(at, wanted)
            self._store(at, [axis])
            then(at)

        needed = self.schedule.needed(wanted, place.values)
        with self._if_whole(place, segment, self._are_uncut(place, segment, needed), element):
            self._whole_pack(place.copy(), segment, needed, element)

    def _visit_bundle(
        self, place: Place, segment: Segment, count: str, wanted: list[int], then: Then, bundle: Bundle
    ) -> None:
        """The same for all members, with no stores. What they have in common is loaded once."""
        place = self._enter(place, segment, count)
        needed = self.schedule.needed(wanted, place.values)
        common = [number for number in needed if self.schedule.dependencies[number].isdisjoint(bundle.axes)]

        def element(at: Place) -> None:
            self._compute(at, wanted)
            then(at)

        def each_member(at: Place) -> None:
            self._compute(at, common)
            with self._members(bundle):
                element(bundle.enter(at))

        if segment.width == 1:
            each_member(place)
            return
        # With so many packs, a test of each one's address would take as long as the arithmetic.
        with self._if_whole(place, segment, self._are_aligned(segment, needed), each_member):
            start = place.copy()
            packs = self._load_packs(start, segment, common, aligned=True)
            with self._members(bundle):
                member = bundle.enter(start)
                own = [number for number in needed if number not in common]
                packs |= self._load_packs(member, segment, own, aligned=True)
                self._each_item(member, segment, packs, {}, element)

    @contextlib.contextmanager
    def _if_whole(self, place: Place, segment: Segment, tests: list[str], otherwise: Then) -> Iterator[None]:
        builder, axis, width = self.builder, segment.axes[-1], segment.width
        first, item = place.indices[axis], builder.name("e")
        tests = [f"({first} + {width - 1}) < a.size{axis}", *tests]
        start = "0"
        if segment.leader is not None:
            tests, start = [f"{first} >= 0", *tests], f"-at_most({first}, 0)"
        with builder.block(f"if ({' && '.join(tests)})"):
            yield
        each_item = f"(int {item} = {start}; {item} < at_most(a.size{axis} - {first}, {width}); ++{item})"
        with builder.block("else"), builder.loop(each_item):
            otherwise(_moved(place, axis, f"({first} + {item})"))

    def _are_aligned(self, segment: Segment, needed: list[int]) -> list[str]:
        tests = []
        for number, read in self.schedule.pack_reads(segment.axes[-1]).items():
            if number in needed and isinstance(read, ir.Load):
                steps = read.at.offset, *(step for _, step in read.at.steps[:-1])
                texts = [f"a.size{step.slot}" if isinstance(step, ir.Size) else str(step) for step in steps]
                tests.append(f"all_fit<{segment.width}>(a.buffer{read.buffer}, {' | '.join(texts)})")
        return tests

    def _are_uncut(self, start: Place, segment: Segment, needed: list[int]) -> list[str]:
        axis, tests = segment.axes[-1], []
        end = _moved(start, axis, f"({start.indices[axis]} + {segment.width - 1})")
        for number, cut, position in self.schedule.cuts(axis):
            if number in needed:
                numbers = [start.values[each] for each in cut.operands[1:]]
                ends = [self._leaf(at, position) for at in (start, end)]
                if cut.operation == "fold":  # in a margin, it changes from each element to the next
                    tests += [(index >= numbers[0]) & (index < numbers[1]) for index in ends]
                else:
                    low, high = (OPERATIONS[cut.operation].formula(index, *numbers) for index in ends)
                    tests.append(low == high)
        return list(map(str, tests))

    def _whole_pack(self, place: Place, segment: Segment, needed: list[int], element: Then) -> None:
        builder, axis = self.builder, segment.axes[-1]
        uniform = [number for number in self.schedule.uniform(axis) if number in needed]
        at_first = place.copy()
        self._compute(at_first, uniform)
        place.values.update({number: at_first.values[number] for number in uniform})
        loads = self._load_packs(place, segment, needed)
        stores = {store: builder.name("pack") for store in self.schedule.stores_at(axis)}
        for store, pack in stores.items():
            builder.line(
                f"Pack<{memory_type(self.kernel.values[store.value].dtype)}, {segment.width}> {pack};"
            )
        self._each_item(place, segment, loads, stores, element)
        for store, pack in stores.items():
            builder.line(f"{place.guard}store_pack({self._address(place, store)}, {pack});")

    def _load_packs(
        self, place: Place, segment: Segment, numbers: list[int], aligned: bool = False
    ) -> dict[int, str]:
        """`aligned` says that `_are_aligned` holds, which knows nothing of gathers."""
        packs = {}
        for number, read in self.schedule.pack_reads(segment.axes[-1]).items():
            if number in numbers:
                self._compute(place, ir.operands_of(read))
                text = self._read(place, read, segment.width, aligned and isinstance(read, ir.Load))
                packs[number] = self.builder.define("auto", "pack", text)
        return packs

    def _each_item(
        self,
        place: Place,
        segment: Segment,
        loads: dict[int, str],
        stores: dict[ir.Store, str],
        element: Then,
    ) -> None:
        builder, axis = self.builder, segment.axes[-1]
        with builder.unrolled(segment.width) as item:
            at = _moved(place, axis, f"({place.indices[axis]} + {item})")
            for number, pack in loads.items():
                dtype = self.kernel.values[number].dtype
                at.values[number] = builder.value(dtype, f"{type_name(dtype)}({pack}.items[{item}])")
            element(at._replace(targets={store: f"{pack}.items[{item}]" for store, pack in stores.items()}))
