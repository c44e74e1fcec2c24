"""Finding the rounds of a user's loop in a kernel, which has them one after another.

Printed as a loop again they compile far sooner, and their state stays in registers.
"""

import heapq
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ...loops.analysis import Analysis, cost_of
from ...loops.ir import TOP, Apply, Cast, Gather, Load, Reduce, Size, Value, operands_of

MIN_ROUNDS = 4
# In the units of `Operation.cost`.
MIN_BODY = 4
MIN_SPARED = 96
INPUT_SIZE = 3  # what it costs that each round has its own of an input, which then waits on the stack
PICKED_COST = 8

LIKENESS_DEPTH = 3
MAX_ALIKE = 4  # values in one round that are alike to that depth
MAX_TRIES = 48


class Rounds(NamedTuple):
    """The last round stands for all of them, so its values are the keys."""

    body: list[int]
    carried: dict[int, int]  # the operands from the round before, each with the value of the body that it was
    instances: list[dict[int, int]]  # for each round in order: its own values and their operands

    @property
    def members(self) -> set[int]:
        return {instance[number] for instance in self.instances for number in self.body}

    @property
    def spared(self) -> int:
        """How many values need not be printed."""
        return len(self.members) - len(self.body)

    @property
    def inputs(self) -> list[int]:
        """The operands that come from outside in every round."""
        return sorted(self.instances[-1].keys() - self.carried.keys() - {*self.body})

    @property
    def outside(self) -> set[int]:
        """What must be known before the first round."""
        inputs = {instance[number] for number in self.inputs for instance in self.instances}
        return inputs | {self.instances[0][number] for number in self.carried}


def size_slots(access: Load | Gather) -> list[int]:
    at = access.at
    return [each.slot for each in (at.offset, *dict(at.steps).values()) if isinstance(each, Size)]


def _without_arguments(access: Load | Gather) -> Hashable:
    return access.dtype, *[(axis, 0 if isinstance(step, Size) else step) for axis, step in access.at.steps]


def are_one_load(values: Sequence[Value]) -> bool:
    """But for their buffers and sizes, as `forcing[t]` is in all rounds."""
    loads = [value for value in values if isinstance(value, Load)]
    return len(loads) == len(values) and len(set(loads)) > 1 and len(set(map(_without_arguments, loads))) == 1


def _text_size(value: Value) -> int:
    """A gather by computed indices is printed lane by lane."""
    return PICKED_COST if isinstance(value, Gather) else cost_of(value)


def _form(analysis: Analysis, number: int) -> Hashable:
    """None for a value that cannot be part of a round."""
    values, home = analysis.kernel.values, analysis.homes[number]
    match value := values[number]:
        case Apply(_, operation, _):
            kind: Hashable = operation
        case Cast():
            kind = "cast"
        case Reduce(_, reducer, None, terms):
            kind = reducer, len(terms)
        case Gather(shift=int(shift), guard=None) if analysis.homes[shift] == home:
            kind = _without_arguments(value)
        case _:
            return None
    return kind, home, *[values[each].dtype for each in (number, *operands_of(value))]


class _Finder:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._operands = [operands_of(value) for value in analysis.kernel.values]
        self._forms = [_form(analysis, number) for number in range(len(self._operands))]

    def pairs(self, numbers: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Values that may be the same step of two rounds. The last round may leave some work out."""
        kinds: Sequence[Hashable] = self._forms
        for _ in range(LIKENESS_DEPTH):
            found: dict[Hashable, int] = {}
            kinds = [
                found.setdefault(form and (form, *[kinds[each] for each in operands]), len(found))
                for form, operands in zip(self._forms, self._operands)
            ]
        alike: dict[Hashable, list[int]] = {}
        for number in sorted(numbers, reverse=True):
            if self._forms[number]:
                alike.setdefault(kinds[number], []).append(number)
        for each in alike.values():
            for gap in range(1, min(MAX_ALIKE, len(each) // MIN_ROUNDS) + 1):
                yield each[0], each[gap]
                yield each[gap], each[2 * gap]

    def _are_alike(self, number: int, other: int) -> bool:
        return self._forms[number] is not None and self._forms[number] == self._forms[other]

    def _round(self, ends: dict[int, int]) -> tuple[list[int], dict[int, int]]:
        """The body that ends in these values, latest first, and what it carries over.

        What belongs further out, as the work on a round's own numbers does, is one of its inputs.
        """
        homes = self._analysis.homes
        home = min(homes[last] for last in ends)
        earlier, later = dict(ends), {before: last for last, before in ends.items()}
        waiting = sorted(-last for last in ends)
        body, carried = set[int](), {}
        while waiting:
            other = earlier[number := -heapq.heappop(waiting)]
            if later.get(number) in body:
                carried[number] = later[number]
            elif other < number and homes[number] >= home and self._are_alike(number, other):
                body.add(number)
                for operand, its_earlier in zip(self._operands[number], self._operands[other]):
                    if operand not in earlier:
                        earlier[operand], later[its_earlier] = its_earlier, operand
                        heapq.heappush(waiting, -operand)
        return sorted(body, reverse=True), carried

    def _instance(self, body: Sequence[int], found: dict[int, int]) -> dict[int, int] | None:
        """All of a round, from some of its values. None if it is not like the body."""
        for number in body:
            if number not in found or self._forms[found[number]] != self._forms[number]:
                return None
            for operand, own in zip(self._operands[number], self._operands[found[number]]):
                if found.setdefault(operand, own) != own:
                    return None
        return found

    def _rounds(self, ends: dict[int, int]) -> Rounds | None:
        """Each of the last round's `ends` comes with its like in the round before."""
        body, carried = self._round(ends)
        instances, seeds = [], {last: last for last in ends}
        while body and (instance := self._instance(body, seeds)):
            instances.append(instance)
            seeds = {was: instance[number] for number, was in carried.items()}
        found, homes = Rounds(body, carried, instances[::-1]), self._analysis.homes
        if len(instances) < MIN_ROUNDS or len({homes[number] for number in body}) > 1:
            return None
        passed = [n for n in found.inputs if homes[n] != TOP and instances[0][n] != instances[1][n]]
        values = self._analysis.kernel.values
        likes: dict[int, Any] = {n: [values[each[n]] for each in found.instances] for n in passed}
        loads = [n for n in passed if are_one_load(likes[n]) and likes[n][0].buffer == likes[n][1].buffer]
        size = sum(_text_size(values[n]) for n in body + loads) - INPUT_SIZE * (len(passed) - len(loads))
        if size < MIN_BODY or size * (len(instances) - 1) < MIN_SPARED:
            return None
        return found if found.members.isdisjoint(self._analysis.needed(found.outside, ())) else None

    def _totals(self, found: Rounds) -> dict[int, int]:
        """More ends: what the rounds only add to, such as the sum of a filter's weights."""
        taken, before, readers = found.members, found.instances[-2], self._analysis.readers
        pairs, likes = [(number, before[number]) for number in found.body], dict[int, int]()
        for last, earlier in pairs:
            for reader in readers[last]:
                form = self._forms[reader]
                alike = [n for n in readers[earlier] if n not in taken and self._forms[n] == form]
                if form and reader not in taken and alike and alike[0] < reader:
                    likes[reader] = alike[0]
                    pairs.append((reader, alike[0]))
                    taken |= {reader, alike[0]}
        read = {each for number in likes for each in self._operands[number]}
        return {last: earlier for last, earlier in likes.items() if earlier in read}

    def rounds(self, last: int, before: int) -> Rounds | None:
        found = self._rounds({last: before})
        if found and (totals := self._totals(found)) and (wider := self._rounds({last: before} | totals)):
            return max(found, wider, key=lambda each: each.spared)
        return found

    def candidates(self, numbers: Sequence[int]) -> list[Rounds]:
        """Those that spare most come first. One may be part of another, as a state is without a total."""
        candidates, seen = [], set[int]()
        for last, before in itertools.islice(self.pairs(numbers), MAX_TRIES):
            if last not in seen and (found := self.rounds(last, before)):
                candidates.append(found)
                seen |= found.members
        return sorted(candidates, key=lambda found: -found.spared)


def find_rounds(analysis: Analysis, live: Sequence[int]) -> list[Rounds]:
    """Among these values. Each loop comes after those that it needs."""
    if sum(map(_text_size, analysis.kernel.values)) < MIN_SPARED:
        return []
    finder, loops, taken = _Finder(analysis), list[Rounds](), set[int]()
    for _ in range(MAX_ALIKE):  # each search finds just one of the loops that run side by side, as for xyz
        known = len(loops)
        for found in finder.candidates([number for number in live if number not in taken]):
            if taken.isdisjoint(found.members):
                loops.append(found)
                taken |= found.members
        if len(loops) == known:
            break
    return sorted(loops, key=lambda found: found.body[0])
