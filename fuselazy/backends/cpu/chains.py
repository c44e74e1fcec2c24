"""Putting independent work beside a long chain of operations, each of which waits for the one before it.

A CPU looks only so far ahead, and such a chain fills that window. So the chains of an elementwise formula go
level by level, and the one chain of a pairwise loop is cut into parts that work on different iterations.
"""

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Sequence

from ...graph.operations import OPERATIONS, PAIRED
from ...graph.terms import FLOAT64
from ...loops.analysis import Analysis
from ...loops.ir import TOP, Apply, Kernel, Reduce, operands_of

MAX_CUTS = 2
MAX_VALUES = 64  # a larger body has no registers to spare
# In the units of `Operation.cost`.
MIN_CHAIN = 12
MIN_GAIN = 4  # by which a cut must shorten the longest part
MAX_REPEATED = 4  # what the parts on both sides of a cut may have in common


def is_crowded(kernel: Kernel) -> bool:
    """Whether a loop keeps so many doubles, as a force does, that it has few registers to spare."""
    loops = [
        v.loop for v in kernel.values if isinstance(v, Reduce) and v.loop is not None and v.dtype == FLOAT64
    ]
    return max(Counter(loops).values(), default=0) >= 3


def depths(kernel: Kernel, counted: Container[int] | None = None) -> list[int]:
    """For each value, the longest chain that ends there. It may be one of only some values."""
    found: list[int] = []
    for number, value in enumerate(kernel.values):
        before = max([found[each] for each in operands_of(value)], default=0)
        found.append(before + 1 if counted is None or number in counted else 0)
    return found


def levels(analysis: Analysis, most_alive: int) -> list[int] | None:
    """The depths, or None if their order would keep more values alive than the registers hold."""
    found, last_use = depths(analysis.kernel), dict[int, int]()
    for value, level in zip(analysis.kernel.values, found):
        for each in operands_of(value):
            if analysis.homes[each] != TOP:
                last_use[each] = max(level, last_use.get(each, 0))
    alive = Counter(level for number, last in last_use.items() for level in range(found[number], last))
    return found if max(alive.values(), default=0) <= most_alive else None


def _cost(analysis: Analysis, numbers: Iterable[int]) -> int:
    values = [analysis.kernel.values[number] for number in numbers]
    operations = sum(OPERATIONS[value.operation].cost for value in values if isinstance(value, Apply))
    return operations + sum(len(value.terms) - 1 for value in values if isinstance(value, Reduce))


def _splits_a_pair(analysis: Analysis, numbers: Iterable[int]) -> bool:
    """Whether they have a sine without its cosine, or the other way round."""
    values, paired = map(analysis.kernel.values.__getitem__, numbers), {row.name for row in PAIRED.values()}
    return 1 in Counter(v.operands for v in values if isinstance(v, Apply) and v.operation in paired).values()


def chain_cuts(analysis: Analysis, loop: int) -> tuple[int, ...]:
    """Of an innermost loop: the value to compute one iteration ahead, and the one to compute two ahead."""
    axis, results = analysis.kernel.loops[loop].axes[-1], analysis.loop_results(loop)
    known = {number for number, home in enumerate(analysis.homes) if home != axis}
    inside = analysis.needed(results, known)
    total = _cost(analysis, inside)
    if total < MIN_CHAIN or len(inside) > MAX_VALUES:
        return ()
    sources = {number: set(analysis.needed([number], known)) for number in inside}
    costs = {number: _cost(analysis, each) for number, each in sources.items()}
    narrow = [
        number
        for number in sorted(inside, key=costs.__getitem__, reverse=True)
        if costs[number] + _cost(analysis, analysis.needed(results, {number, *known})) <= total + MAX_REPEATED
        if not _splits_a_pair(analysis, sources[number])
    ]

    def score(cuts: Sequence[int]) -> tuple[int, int]:
        parts = [a - b for a, b in itertools.pairwise([total, *map(costs.__getitem__, cuts), 0])]
        return max(parts) + MIN_GAIN * len(cuts), sum(part**2 for part in parts)

    choices = (cuts for count in range(MAX_CUTS + 1) for cuts in itertools.combinations(narrow, count))
    chains = (cuts for cuts in choices if all(b in sources[a] for a, b in itertools.pairwise(cuts)))
    return min(chains, key=score)
