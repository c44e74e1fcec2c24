"""Printing the rounds of a user's loop as a loop."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from ...graph.terms import INT64, DType
from ...loops.ir import Constant, operands_of
from . import memory
from .builder import Builder
from .elements import InMemory, Place
from .memory import Lanes
from .rounds import Rounds, moving_sizes
from .skipping import SkippingPrinter
from .vectors import Vector, type_name


def _column(builder: Builder, dtype: DType, lanes: int, count: int) -> Callable[[Vector], InMemory]:
    """A place on the stack for each round."""
    first = builder.stack(f"[{count} x {type_name(memory.in_memory(dtype), lanes)}]")
    return lambda index: InMemory(builder, dtype, builder.element(first, dtype, index * lanes), Lanes(lanes))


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

    def _own_argument(self, dtype: DType, first: int, slots: Sequence[int], index: Vector) -> Vector:
        """That of a round. Mostly each has its slot equally far from the last one's."""
        steps = {b - a for a, b in itertools.pairwise(slots)}
        slot = index * steps.pop() + slots[0] if len(steps) == 1 else self.builder.looked_up(slots, index)
        pointer = self.builder.element(self._word(first), INT64, slot)
        return memory.load(self.builder, dtype, pointer)

    def _input(self, place: Place, numbers: Sequence[int]) -> Callable[[Vector], Vector]:
        """How to get, from the index of a round, its own of these values."""
        builder, known = self.builder, [place.values[number] for number in numbers]
        if len(set(numbers)) == 1:
            return lambda index: known[0]
        dtype, values = known[0].dtype, [self.kernel.values[number] for number in numbers]
        slots = [value.slot for value in values if isinstance(value, Constant)]
        if len(slots) == len(values):
            return functools.partial(self._own_argument, dtype, self.schedule.first_constant, slots)
        column = _column(builder, dtype, max(each.lanes for each in known), len(known))
        for index, value in enumerate(known):
            column(builder.literal(index)).set(value)
        return lambda index: column(index).get()

    @contextlib.contextmanager
    def _sizes_of_round(self, moving: dict[int, tuple[int, ...]], index: Vector) -> Iterator[None]:
        """In place of the last round's."""
        sizes, self.sizes = self.sizes, list(self.sizes)
        for last, slots in moving.items():
            self.sizes[last] = self._own_argument(INT64, self.schedule.first_size, slots, index)
        yield
        self.sizes = sizes

    def _roll(self, place: Place, rounds: Rounds, wanted: set[int]) -> None:
        builder, known, lanes = self.builder, place.values, place.lanes.width
        (body, carried, instances), values = rounds, self.kernel.values
        sources = {number: [each[number] for each in instances] for number in rounds.inputs}
        moving: dict[int, tuple[int, ...]] = {}  # each round makes these loads for itself
        for number in () if place.tables or place.bands else rounds.inputs:  # these have each load apart
            slots = moving_sizes([values[each] for each in sources[number]])
            # The parts of a complex number share their strides.
            if slots is not None and all(moving.get(last, each) == each for last, each in slots.items()):
                moving |= slots
                del sources[number]
        super()._compute(place, [*itertools.chain(*sources.values()), *(instances[0][n] for n in carried)])
        inputs = {number: self._input(place, each) for number, each in sources.items()}
        # What is wanted from the last round can stay in registers.
        latest = {n: self._holder(builder.literal(0, values[n].dtype), lanes) for n in body if n in wanted}
        latest |= {was: self._holder(known[instances[0][n]], lanes) for n, was in carried.items()}
        columns = {
            number: _column(builder, values[number].dtype, lanes, len(instances))
            for number in body
            if any(each[number] in wanted for each in instances[:-1])
        }
        with builder.count(self.zero, builder.literal(len(instances))) as index:
            own = {number: get(index) for number, get in inputs.items()}
            own |= {number: latest[was].get() for number, was in carried.items()}
            with self._sizes_of_round(moving, index):
                super()._compute(place._replace(values=own), [*latest, *columns])
            for number, variable in latest.items():
                variable.set(own[number])
            for number, column in columns.items():
                column(index).set(own[number])
        for number, column in columns.items():
            for count, each in enumerate(instances):
                if each[number] in wanted:
                    known[each[number]] = column(builder.literal(count)).get()
        known.update({number: variable.get() for number, variable in latest.items()})
