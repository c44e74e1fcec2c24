"""Recognising a kernel of short rows: reductions, as in a softmax over ten classes, or heavy math.

A vector along such a row is part empty, and joining its lanes takes longer than all the rest.
"""

from collections.abc import Sequence

from ..graph.reducers import REDUCERS
from ..graph.terms import DType
from ..loops.analysis import Analysis
from ..loops.ir import TOP, Gather, Kernel, Lie, Load, ShortRows, Size, Store, has_only_passes
from ..loops.joins import find_join
from . import choices
from .blocks import with_blocks
from .groups import Group
from .upright import axis_of_reduced_columns


class _Rows:
    """The axis around a kernel's loops, or else around its last axis."""

    def __init__(self, kernel: Kernel, sizes: Sequence[int], axis: int) -> None:
        self._kernel, self._sizes, self._axis = kernel, sizes, axis
        self._analysis = Analysis(kernel)
        self._length = max(sizes[axis + 1 : kernel.outer + len(kernel.loops)])
        self._loads = [value for value in kernel.values if isinstance(value, Load) and self._is_along(value)]
        self._stores = [store for store in kernel.stores if self._is_along(store)]
        # Lanes along a row take these one by one. Some are transposed, and so lie as lanes of rows want them.
        self._strided = [load for load in self._loads if load.at.last_step != 1]
        self._transposed = [load for load in self._strided if (axis, 1) in load.at.steps]

    def _is_along(self, access: Load | Store) -> bool:
        return access.at.home > self._axis and access.at.moves_on(self._axis)

    def are_short(self) -> bool:
        kernel, stores_rows = self._kernel, self._axis < self._kernel.outer - 1
        if any(store.at.last_step != 1 for store in self._stores):
            return False
        if not all(isinstance(load.at.last_step, Size) for load in self._strided):  # shuffles are quicker
            return False
        if len(self._strided) > len(self._transposed) and not choices.picks_row(
            self._length, bool(kernel.loops)
        ):
            return False
        if not all(self._may_go_by_lanes(value) for value in kernel.values if isinstance(value, Gather)):
            return False
        if not kernel.loops and not self._is_worth_turning():
            return False
        reducers = [REDUCERS[value.reducer] for loop in self._analysis.reductions for value in loop.values()]
        ends = stores_rows + sum(1 + reducer.indexed for reducer in reducers)
        around = self._sizes[: self._axis + 1]
        return choices.turns_rows(around, self._length, self._turned_dtypes(), ends, stores_rows)

    def _is_worth_turning(self) -> bool:
        """Of elementwise work. Rows that can be joined are quicker so."""
        if self._strided:
            return True
        if not choices.turns_elements(self._analysis):
            return False
        return not ((join := find_join(self._analysis)) and join.is_used(self._sizes))

    def _may_go_by_lanes(self, gather: Gather) -> bool:
        """A gather is never turned, so each lane would load its own element."""
        if not gather.at.steps and gather.guard is None:  # a lookup in a table does so anyway
            return True
        if not self._kernel.loops:
            return False
        if max(self._analysis.homes[each] for each in gather.operands) <= self._axis:
            return gather.at.home <= self._axis  # or lanes along the row would load whole vectors
        return choices.picks_row(self._length, gather.guard is not None)

    def _turned_dtypes(self) -> list[DType]:
        """Of the rows that are stored, and of those that one pass loads. The other passes share them."""
        passes: dict[int, list[DType]] = {}
        for load in self._loads:
            if load not in self._transposed:
                passes.setdefault(load.at.home, []).append(load.dtype)
        stored = [self._kernel.values[store.value].dtype for store in self._stores]
        return max(passes.values(), key=len, default=[]) + stored


def _axis_of_flat_rows(kernel: Kernel, sizes: Sequence[int]) -> int | None:
    """If any loops hang on one axis, within which every access runs along a short row."""
    if kernel.rows is not None or kernel.selection or kernel.running:
        return None
    rows = kernel.loops[0].parent if kernel.loops else kernel.outer - 2
    if rows <= TOP or rows < kernel.outer - 2 or any(each.at.home >= kernel.outer for each in kernel.stores):
        return None
    return rows if has_only_passes(kernel, rows) and _Rows(kernel, sizes, rows).are_short() else None


def with_short_rows(kernel: Kernel, sizes: tuple[int, ...], group: Group) -> tuple[Kernel, tuple[int, ...]]:
    """The one choice of whether each lane takes a row, and of how those lie."""
    if (axis := kernel.outer - 2 if group.is_upright else axis_of_reduced_columns(kernel, sizes)) is not None:
        return kernel._replace(short_rows=ShortRows(axis, Lie.UPRIGHT)), sizes
    if (axis := _axis_of_flat_rows(kernel, sizes)) is not None:
        return kernel._replace(short_rows=ShortRows(axis, Lie.FLAT)), sizes
    return with_blocks(kernel, sizes, stores_are_apart=group.writes is None)
