"""Finding costly work that a mask can make needless, as in `where(mask, costly, other)`.

Such work goes behind a *gate*: a branch that a vector skips if none of its lanes needs the work.
"""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...graph.operations import OPERATIONS, PRIMITIVE_PREFIX
from ...graph.terms import BOOL
from ...loops.analysis import Analysis
from ...loops.ir import TOP, Apply, Cast, Gather, Index, Kernel, Position, operands_of, results_of
from .vectors import WORD

MIN_SAVING = 32  # about what a wrong guess of the branch costs
MIN_SECOND_SAVING = 4

_CHOICES = ("where", f"{PRIMITIVE_PREFIX}select")
_JOINS = {"bitwise_and": False, "logical_and": False, "bitwise_or": True, "logical_or": True}


class Test(NamedTuple):
    """A lane is idle if a value of bools equals `idle` there, or the `scalar` value if there is one."""

    flags: int
    idle: bool = False
    scalar: int | None = None

    def guards(self, load: Gather) -> bool:
        """Whether the load is skipped in just the idle lanes."""
        return load.guard is not None and self == Test(load.guard)


class Gate(NamedTuple):
    test: Test
    results: dict[int, int]  # each with the value that it equals in the idle lanes
    inside: frozenset[int]  # the results, and all that only their costly operands need


class Halo(NamedTuple):
    """The choices that put back a halo's old values, which most vectors of a run can do without."""

    at: Index  # this and the next two are the operands of `in_row`
    mask: int
    limit: int
    results: dict[int, int]  # each with the value that it equals in a row


def find_halo(kernel: Kernel) -> Halo | None:
    values = kernel.values
    for flags, test in enumerate(values):
        match test:
            case Apply(_, "in_row", (place, mask, limit)) if isinstance(position := values[place], Position):
                readers = {n: each for n, each in enumerate(map(operands_of, values)) if flags in each}
                return Halo(position.at, mask, limit, {n: operands[1] for n, operands in readers.items()})
    return None


def _ways(analysis: Analysis, number: int) -> Iterator[tuple[Test, int, int]]:
    """Each test that can spare a value an operand, with that operand and what the value then equals."""
    values = analysis.kernel.values
    match values[number]:
        case Apply(dtype, name, (mask, a, b)) if name in _CHOICES:
            yield Test(mask, False), a, b
            yield Test(mask, True), b, a
            if dtype == BOOL and analysis.homes[a] == TOP:  # as in `flags[costly] = False`
                yield Test(b, scalar=a), mask, b
        case Apply(_, name, (a, b)) if name in _JOINS and values[a].dtype == values[b].dtype == BOOL:
            yield Test(a, _JOINS[name]), b, a
            yield Test(b, _JOINS[name]), a, b


class _Finder:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        kernel, self._readers = analysis.kernel, analysis.readers
        self._wanted = results_of(kernel).union(*kernel.repeats)

    def gates(self, last: int) -> Iterator[Gate]:
        """The parts of a complex number are chosen one after the other, and share their gate."""
        homes = self._analysis.homes
        for test, operand, idle in _ways(self._analysis, last):
            results, operands = {last: idle}, [operand]
            if homes[last - 1] == homes[last] and last not in self._readers[last - 1]:
                for other, operand, idle in _ways(self._analysis, last - 1):
                    if other == test:
                        results[last - 1] = idle
                        operands.append(operand)
            yield Gate(test, results, self._inside(test, results, operands))

    def _inside(self, test: Test, results: dict[int, int], operands: Sequence[int]) -> frozenset[int]:
        values, homes = self._analysis.kernel.values, self._analysis.homes
        outside = {test.flags, test.scalar, *results.values()}
        inside, waiting = set(results), sorted(-each for each in operands)
        while waiting:  # latest first, so that all the readers of a value are settled before it
            value = values[number := -heapq.heappop(waiting)]
            if number in inside or number in outside or number in self._wanted:
                continue
            is_private = inside.issuperset(self._readers[number]) and homes[number] == homes[max(results)]
            if is_private and isinstance(value, Apply | Cast):
                inside.add(number)
                for each in value.operands:
                    heapq.heappush(waiting, -each)
            elif is_private and isinstance(value, Gather) and test.guards(value):
                inside.add(number)
        return frozenset(inside)


def _saving(analysis: Analysis, gate: Gate) -> int:
    """For each lane, in the units of `Operation.cost` on values of one word."""
    values = analysis.kernel.values
    work = [values[each] for each in gate.inside.difference(gate.results)]
    if any(isinstance(each, Gather) for each in work):  # each would have a branch of its own
        return MIN_SAVING
    return sum(
        OPERATIONS[each.operation].cost * values[each.operands[-1]].dtype.itemsize // WORD
        for each in work
        if isinstance(each, Apply)
    )


def find_gates(analysis: Analysis, vectors: int, halo: Halo | None) -> list[Gate]:
    """In the order of their results, for a body of so many vectors of words. None lies behind another."""
    blends = halo.results if halo else {}
    choices = [n for n in range(len(analysis.kernel.values)) if n not in blends and any(_ways(analysis, n))]
    if not choices:
        return []
    finder, gates, taken = _Finder(analysis), list[Gate](), set[int]()
    ways = [
        (gate, _saving(analysis, gate) * vectors) for last in choices[::-1] for gate in finder.gates(last)
    ]
    # A second branch on the same test is never guessed wrongly, so it may save little.
    tested = {gate.test for gate, saving in ways if saving >= MIN_SAVING}
    for gate, saving in ways:
        least = MIN_SECOND_SAVING if gate.test in tested else MIN_SAVING
        if saving >= least and taken.isdisjoint(gate.inside):
            gates.append(gate)
            taken |= gate.inside
    return gates[::-1]
