"""Where to cut an elementwise loop that is too long for one kernel, so that its parts have the same code."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..graph.nodes import Form, Kind
from ..graph.outline import EXPANSION, ROOT, Outline
from ..graph.periods import round_starts
from .choices import MAX_WEIGHT, SHORT_AXIS
from .estimates import own_cost

MIN_STEPS = 16  # most flushes have fewer, and need no closer look


class Parts(NamedTuple):
    """Of an outline. No kernel computes values of this size from two of them."""

    starts: tuple[int, ...] = ()  # entries
    size: int = 0
    has_heavy_rounds: bool = False  # each is then a part

    def of(self, entry: int) -> int:
        return bisect.bisect(self.starts, entry)


UNCUT = Parts()


def _weight(forms: Sequence[Form]) -> int:
    """As of a group, if short axes are unrolled."""
    return sum((own_cost(form) + 1) * math.prod([n for n in form.shape if n <= SHORT_AXIS]) for form in forms)


def _is_needed_whole(outline: Outline, after: Sequence[int], size: int) -> bool:
    """Whether values of this size may be stored, and the entries after the loop read all of them."""
    is_asked_for = any(flags & ROOT and form.size >= size for form, _, flags in outline)
    if not is_asked_for and any(flags & EXPANSION for _, _, flags in outline):
        return False
    return all(
        distinct >= outline[operand][0].size or not outline[operand][1]
        for form, operands, _ in map(outline.__getitem__, after)
        for operand, distinct in zip(operands, form.distinct)
    )


def find_parts(outline: Outline) -> Parts:
    steps = [entry for entry, (_, operands, _) in enumerate(outline) if operands]
    forms = [outline[entry][0] for entry in steps]
    if len(forms) < MIN_STEPS or _weight(forms) <= MAX_WEIGHT:
        return UNCUT
    starts = round_starts(steps, forms, lambda entry: outline[entry][1])
    if len(starts) < 2:
        return UNCUT
    one = forms[starts[0] : starts[1]]
    if any(form.kind is not Kind.APPLY for form in one):
        return UNCUT
    at_once, size = max(MAX_WEIGHT // _weight(one), 1), max(form.size for form in one)
    if at_once >= len(starts) - 1 or not _is_needed_whole(outline, steps[starts[-1] :], size):
        return UNCUT
    return Parts(
        tuple([steps[start] for start in starts[::at_once] if start < len(steps)]), size, at_once == 1
    )
