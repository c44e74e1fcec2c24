"""Recognising a kernel of short rows: reductions, as in a softmax over ten classes, or heavy math.

A vector along such a row is part empty, and joining its lanes takes longer than all the rest.
"""

from collections.abc import Sequence

from ..loops.analysis import Analysis
from ..loops.ir import TOP, Gather, Kernel, Load
from ..loops.joins import find_join
from . import choices


def _is_worth_turning(analysis: Analysis, sizes: Sequence[int]) -> bool:
    """Of elementwise work. Rows that can be joined are quicker so."""
    return choices.turns_elements(analysis) and not ((join := find_join(analysis)) and join.is_used(sizes))


def has_short_rows(kernel: Kernel, sizes: Sequence[int]) -> bool:
    """Whether any loops hang on one axis, within which every access runs along a short row."""
    if kernel.rows is not None or kernel.selection or kernel.running:
        return False
    if not kernel.loops and not _is_worth_turning(Analysis(kernel), sizes):
        return False
    rows = kernel.loops[0].parent if kernel.loops else kernel.outer - 2
    if rows <= TOP or rows < kernel.outer - 2:
        return False
    if any(isinstance(v, Gather) and (v.at.steps or v.guard is not None) for v in kernel.values):
        return False  # only a lookup in a table is the same whichever way the lanes run
    if not all(loop.parent == rows and loop.across and len(loop.axes) == 1 for loop in kernel.loops):
        return False
    loads = [value.at for value in kernel.values if isinstance(value, Load)]
    stores = [store.at for store in kernel.stores]
    longest = max(sizes[rows + 1 : kernel.outer + len(kernel.loops)])
    return (
        all(at.home < kernel.outer for at in stores)
        and all(at.steps[-1][1] == 1 for at in loads + stores if at.home > rows and rows in dict(at.steps))
        and choices.turns_rows(sizes[: rows + 1], longest, stores_rows=rows < kernel.outer - 1)
    )
