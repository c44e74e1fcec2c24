"""Recognising a kernel of short rows: reductions, as in a softmax over ten classes, or heavy math.

A vector along such a row is part empty, and joining its lanes takes longer than all the rest.
"""

from collections.abc import Sequence

from ..graph.reducers import REDUCERS
from ..graph.terms import DType
from ..loops.analysis import Analysis
from ..loops.ir import TOP, Gather, Kernel, Load, Reduce, Store, accesses
from ..loops.joins import find_join
from . import choices


def _is_worth_turning(analysis: Analysis, sizes: Sequence[int]) -> bool:
    """Of elementwise work. Rows that can be joined are quicker so."""
    return choices.turns_elements(analysis) and not ((join := find_join(analysis)) and join.is_used(sizes))


def _may_go_by_lanes(kernel: Kernel, gather: Gather, rows: int, length: int) -> bool:
    """A gather is never turned, so each lane would load its own element."""
    if not gather.at.steps and gather.guard is None:  # a lookup in a table does so anyway
        return True
    if not kernel.loops:
        return False
    homes = Analysis(kernel).homes
    if max(homes[each] for each in gather.operands) <= rows:  # it would take the whole row as vectors
        return gather.at.home <= rows
    return choices.picks_cut_row(length, is_guarded=gather.guard is not None)


def _turned(kernel: Kernel, along: Sequence[Load | Gather | Store]) -> list[DType]:
    """The dtypes of the rows that are stored, and of those that one pass loads. The others share them."""
    passes: dict[int, list[DType]] = {}
    for load in along:
        if not isinstance(load, Store):
            passes.setdefault(load.at.home, []).append(load.dtype)
    stored = [kernel.values[store.value].dtype for store in along if isinstance(store, Store)]
    return max(passes.values(), key=len, default=[]) + stored


def has_short_rows(kernel: Kernel, sizes: Sequence[int]) -> bool:
    """Whether any loops hang on one axis, within which every access runs along a short row."""
    if kernel.rows is not None or kernel.selection or kernel.running:
        return False
    if not kernel.loops and not _is_worth_turning(Analysis(kernel), sizes):
        return False
    rows = kernel.loops[0].parent if kernel.loops else kernel.outer - 2
    if rows <= TOP or rows < kernel.outer - 2:
        return False
    if not all(loop.parent == rows and loop.across and len(loop.axes) == 1 for loop in kernel.loops):
        return False
    along = [each for each in accesses(kernel) if each.at.home > rows and rows in dict(each.at.steps)]
    if any(each.at.steps[-1][1] != 1 for each in along):
        return False
    if any(store.at.home >= kernel.outer for store in kernel.stores):
        return False
    longest, stores_rows = max(sizes[rows + 1 : kernel.outer + len(kernel.loops)]), rows < kernel.outer - 1
    gathers = [value for value in kernel.values if isinstance(value, Gather)]
    if not all(_may_go_by_lanes(kernel, gather, rows, longest) for gather in gathers):
        return False
    ends = stores_rows + sum(
        1 + REDUCERS[v.reducer].indexed for v in kernel.values if isinstance(v, Reduce) and v.loop is not None
    )
    return choices.turns_rows(sizes[: rows + 1], longest, _turned(kernel, along), ends, stores_rows)
