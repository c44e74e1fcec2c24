"""Where to cut a loop that takes several kernels, so that all its parts have the same code."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..graph.nodes import Form, Kind
from ..graph.outline import EXPANSION, ROOT, Outline
from ..graph.periods import round_starts
from .choices import MANY_PAIRS, MAX_WEIGHT, PART_WEIGHT, ROLLED_ALLOWANCE, SHORT_AXIS
from .estimates import is_long_reduction, own_cost

MIN_STEPS = 16  # most flushes have fewer, and need no closer look


class Parts(NamedTuple):
    """Of an outline. No kernel computes values of these sizes from two of them."""

    starts: tuple[int, ...] = ()  # entries
    sizes: frozenset[int] = frozenset()
    has_heavy_rounds: bool = False  # each is then a part, and no loop is rolled up

    def of(self, entry: int) -> int:
        return bisect.bisect(self.starts, entry)

    def rolled(self) -> "Parts":
        """The far longer ones of kernels that print their rounds only once."""
        fits = len(self.starts) * PART_WEIGHT <= ROLLED_ALLOWANCE * MAX_WEIGHT
        return UNCUT if fits else self._replace(starts=self.starts[::ROLLED_ALLOWANCE])


UNCUT = Parts()


def _weight(forms: Sequence[Form]) -> int:
    """As of a group, if short axes are unrolled."""
    return sum((own_cost(form) + 1) * math.prod([n for n in form.shape if n <= SHORT_AXIS]) for form in forms)


def _is_elementwise(form: Form) -> bool:
    """Or a lookup in a table, which is no stencil."""
    return form.kind is Kind.APPLY or (form.kind is Kind.GATHER and not form.wraps)


def _reads_all(outline: Outline, entries: Sequence[int]) -> bool:
    """Of their pending operands."""
    return all(
        distinct >= outline[operand][0].size or not outline[operand][1]
        for form, operands, _ in map(outline.__getitem__, entries)
        for operand, distinct in zip(operands, form.distinct)
    )


def _sizes_beside_pairs(outline: Outline, steps: Sequence[int]) -> frozenset[int]:
    """Of the far smaller values, if they reduce pairs. Inlined, chains of those differ in each kernel."""
    entries = [outline[entry] for entry in steps]
    reduced = [outline[operands[0]] for form, operands, _ in entries if is_long_reduction(form)]
    pairs = max([form.size for form, _, flags in reduced if flags & EXPANSION], default=0)
    sizes = [form.size for form, _, flags in entries if not flags & EXPANSION]
    return frozenset([size for size in sizes if size > 1 and size * MANY_PAIRS <= pairs])


def _makes_new_pairs(outline: Outline, before: range, one_round: Sequence[int]) -> bool:
    """Whether a round builds its pairs on results of the round before, none of which are pairs themselves."""
    built_on_it = {entry for entry in before if outline[entry][1]}
    for entry in one_round:
        operands = built_on_it.intersection(outline[entry][1])
        if any(each in before and outline[each][2] & EXPANSION for each in operands):
            return False
        if operands:
            built_on_it.add(entry)
    return any(outline[entry][2] & EXPANSION for entry in built_on_it.intersection(one_round))


def _may_store(outline: Outline, size: int) -> bool:
    is_asked_for = any(flags & ROOT and form.size >= size for form, _, flags in outline)
    return is_asked_for or not any(flags & EXPANSION for _, _, flags in outline)


def find_parts(outline: Outline) -> Parts:
    """Of a loop over pairs, or of an elementwise one that is too long for one kernel."""
    steps = [entry for entry, (_, operands, _) in enumerate(outline) if operands]
    forms = [outline[entry][0] for entry in steps]
    if len(steps) < MIN_STEPS or not (_sizes_beside_pairs(outline, steps) or _weight(forms) > MAX_WEIGHT):
        return UNCUT
    starts = round_starts(steps, forms, lambda entry: outline[entry][1])
    if len(starts) < 3 or not _reads_all(outline, steps[starts[-1] :]):
        return UNCUT
    firsts = tuple([steps[start] for start in starts if start < len(steps)])
    second = steps[starts[1] : starts[2]]
    if sizes := _sizes_beside_pairs(outline, second):
        is_recurrent = _makes_new_pairs(outline, range(firsts[0], firsts[1]), second)
        return Parts(firsts, sizes, has_heavy_rounds=True) if is_recurrent else UNCUT
    one = forms[starts[0] : starts[1]]
    if not all(map(_is_elementwise, one)):
        return UNCUT
    weight, size = _weight(one), max(form.size for form in one)
    at_once = max(PART_WEIGHT // weight, 1)
    if at_once >= len(starts) - 1 or not _may_store(outline, size):
        return UNCUT
    return Parts(firsts[::at_once], frozenset([size]), has_heavy_rounds=2 * weight > MAX_WEIGHT)
