"""Printing a lookup in a table that fits in four of AVX-512's registers, as `masses[kinds]` may.

The lanes are then picked by two permutes, and not loaded one by one. The sizes decide that, in the kernel.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.terms import BOOL
from ...loops import ir
from . import avx512, memory
from .elements import Place
from .parts import PartPrinter
from .schedule import Schedule
from .vectors import Vector
from .widths import MAX_LOOKUPS

TABLE_BYTES = 4 * avx512.REGISTER_BYTES


def _terms(values: Sequence[ir.Value], shift: int) -> list[int] | None:
    """The values that make up a shift, if it adds up indices into whole axes, each times its stride."""
    match values[shift]:
        case ir.Apply(_, "from_end", (_, length)) if isinstance(values[length], ir.Constant):
            return [shift]
        case ir.Apply(_, "short_multiply", (index, stride)) if isinstance(values[stride], ir.Constant):
            return (inner := _terms(values, index)) and [*inner, shift]
        case ir.Apply(_, "add", (a, b)) if (first := _terms(values, a)) and (second := _terms(values, b)):
            return [*first, *second, shift]
    return None


class Lookup(NamedTuple):
    terms: list[int]
    is_fixed: bool  # whether its table is the same for a whole task


def _find_lookups(schedule: Schedule) -> dict[ir.Gather, Lookup]:
    values, target, found = schedule.kernel.values, schedule.target, dict[ir.Gather, Lookup]()
    if not target.has_masks or schedule.printed_gathers > MAX_LOOKUPS:
        return found
    bodies = {number: {*each.body} for each in schedule.rounds for number in each.members}
    for number, load in enumerate(values):
        if not isinstance(load, ir.Gather) or load.shift is None or load.guard is not None:
            continue
        has_permute = load.dtype.itemsize > 1 or target.has("avx512vbmi")
        if not has_permute or not (terms := _terms(values, load.shift)):
            continue
        # In a rolled loop, a shift from outside may be of another form in each round.
        is_rolled = number in bodies
        if not is_rolled or bodies[number].issuperset(terms):
            found[load] = Lookup(terms, is_fixed=not is_rolled and not load.at.steps)
    return found


class SmallTablePrinter(PartPrinter):
    _small_tables: dict[ir.Gather, Vector]  # those that are fixed

    @functools.cached_property
    def _lookups(self) -> dict[ir.Gather, Lookup]:
        return _find_lookups(self.schedule)

    def _load_small_tables(self, place: Place) -> None:
        self._small_tables = {
            load: self._entries(place, load, self._count_if_small(place, load))
            for load, lookup in self._lookups.items()
            if lookup.is_fixed
        }

    def _leaf(self, place: Place, value: ir.Leaf) -> Vector:
        usual = super()._leaf
        if not isinstance(value, ir.Gather) or value not in self._lookups:
            return usual(place, value)
        shift = place.values[self._lookups[value].terms[-1]]
        if shift.lanes == 1 or value.at.moves_on(place.vector_axis):
            return usual(place, value)
        count = self._count_if_small(place, value)

        def from_registers() -> Vector:
            is_loaded = value in self._small_tables
            return avx512.permuted(
                self._small_tables[value] if is_loaded else self._entries(place, value, count), shift
            )

        def from_memory() -> Vector:
            return usual(place, value).cast(memory.in_memory(value.dtype))

        return self.builder.choose(count > 0, from_registers, from_memory).cast(value.dtype)

    def _entries(self, place: Place, load: ir.Gather, count: Vector) -> Vector:
        builder, dtype = self.builder, memory.in_memory(load.dtype)
        first = builder.element(self.buffers[load.buffer], dtype, self._offset(place, load.at)[0])
        return memory.load_first(builder, dtype, first, TABLE_BYTES // dtype.itemsize, count)

    def _count_if_small(self, place: Place, load: ir.Gather) -> Vector:
        """Of the elements from the first that a shift can reach to the last, which all lie in the buffer.

        0 if they are too many, or if a stride runs backwards.
        """
        last, rises = dict[int, Vector](), self.builder.literal(True, BOOL)
        for number in (terms := self._lookups[load].terms):
            term = self.kernel.values[number]
            assert isinstance(term, ir.Apply)
            first, second = term.operands
            if term.operation == "add":
                last[number] = last[first] + last[second]
                continue
            self._compute(place, [second])
            rises &= (size := place.values[second]) > 0
            last[number] = size - 1 if term.operation == "from_end" else last[first] * size
        count = last[terms[-1]] + 1
        return (rises & (count <= TABLE_BYTES // load.dtype.itemsize)).where(count, 0)
