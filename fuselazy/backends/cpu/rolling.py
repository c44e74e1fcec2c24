"""Printing the rounds of a user's loop as a loop."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...graph.terms import INT64, DType
from ...loops.ir import Constant, Gather, Leaf, operands_of
from . import memory
from .elements import Place, stack_column
from .entry import Header
from .rounds import Rounds, are_one_load, size_slots
from .skipping import SkippingPrinter
from .vectors import Vector


class RollingPrinter(SkippingPrinter):
    def _compute(self, place: Place, wanted: Iterable[int]) -> None:  # type: ignore[override]
        wanted = list(wanted)
        for rounds in self.schedule.rounds:
            is_here = self.schedule.homes[rounds.body[0]] == place.vector_axis
            if is_here and rounds.body[0] in (needed := self.schedule.needed(wanted, place.values)):
                members, values = rounds.members, self.kernel.values
                read = {each for n in needed if n not in members for each in operands_of(values[n])}
                self._roll(place, rounds, members & read.union(wanted))
        super()._compute(place, wanted)

    def _own_word(self, first: int, slots: Sequence[int], index: Vector) -> str:
        """The address of a round's argument. Mostly each has its slot equally far from the last one's."""
        steps = {b - a for a, b in itertools.pairwise(slots)}
        slot = index * steps.pop() + slots[0] if len(steps) == 1 else self.builder.looked_up(slots, index)
        return self.builder.element(self._word(first), INT64, slot)

    def _own_argument(self, dtype: DType, first: int, slots: Sequence[int], index: Vector) -> Vector:
        return memory.load(self.builder, dtype, self._own_word(first, slots, index))

    def _input(self, place: Place, numbers: Sequence[int]) -> Callable[[Vector], Vector]:
        """How to get, from the index of a round, its own of these values."""
        builder, known = self.builder, [place.values[number] for number in numbers]
        if len(set(numbers)) == 1:
            return lambda index: known[0]
        dtype, values = known[0].dtype, [self.kernel.values[number] for number in numbers]
        slots = [value.slot for value in values if isinstance(value, Constant)]
        if len(slots) == len(values):
            return functools.partial(self._own_argument, dtype, self.schedule.first_constant, slots)
        column = stack_column(builder, dtype, max(each.lanes for each in known), len(known))
        for index, value in enumerate(known):
            column(builder.literal(index)).set(value)
        return lambda index: column(index).get()

    def _leaf(self, place: Place, value: Leaf) -> Vector:
        """In a round, with that round's buffer and sizes in place of the last one's.

        Nothing else keeps a load for later in a kernel with rounds: no origin, no copy and no other part.
        """
        if value not in place.moving:
            return super()._leaf(place, value)
        (index, instances), sizes, buffers = place.moving[value], self.sizes, self.buffers
        self.sizes, self.buffers = list(sizes), list(buffers)
        for slots in zip(*map(size_slots, instances)):
            self.sizes[slots[-1]] = self._own_argument(INT64, self.schedule.first_size, slots, index)
        slots = tuple([each.buffer for each in instances])
        if len(set(slots)) > 1:
            self.buffers[slots[-1]] = self.builder.load_pointer(self._own_word(len(Header), slots, index))
        loaded = super()._leaf(place, value)
        self.sizes, self.buffers = sizes, buffers
        return loaded

    def _roll(self, place: Place, rounds: Rounds, wanted: set[int]) -> None:
        builder, known, lanes = self.builder, place.values, place.lanes.width
        (body, carried, instances), values = rounds, self.kernel.values
        sources = {number: [each[number] for each in instances] for number in rounds.inputs}
        moving = [number for number in body if isinstance(values[number], Gather)]
        for number in () if place.tables or place.bands else rounds.inputs:  # these have each load apart
            if are_one_load([values[each] for each in sources[number]]):
                moving.append(number)
                del sources[number]
        super()._compute(place, [*itertools.chain(*sources.values()), *(instances[0][n] for n in carried)])
        inputs = {number: self._input(place, each) for number, each in sources.items()}
        # What is wanted from the last round can stay in registers.
        latest = {n: self._holder(builder.literal(0, values[n].dtype), lanes) for n in body if n in wanted}
        latest |= {was: self._holder(known[instances[0][n]], lanes) for n, was in carried.items()}
        columns = {
            number: stack_column(builder, values[number].dtype, lanes, len(instances))
            for number in body
            if any(each[number] in wanted for each in instances[:-1])
        }
        with builder.count(self.zero, builder.literal(len(instances))) as index:
            own = {number: get(index) for number, get in inputs.items()}
            own |= {number: latest[was].get() for number, was in carried.items()}
            accesses: Any = {values[n]: (index, [values[each[n]] for each in instances]) for n in moving}
            super()._compute(place._replace(values=own, moving=accesses), [*latest, *columns])
            for number, variable in latest.items():
                variable.set(own[number])
            for number, column in columns.items():
                column(index).set(own[number])
        for number, column in columns.items():
            for count, each in enumerate(instances):
                if each[number] in wanted:
                    known[each[number]] = column(builder.literal(count)).get()
        known.update({number: variable.get() for number, variable in latest.items()})
