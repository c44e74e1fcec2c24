"""Finding elementwise kernels whose short rows can be joined, as in `(table - mean) * w[:, None]`.

Only broadcast operands, or a seam between two rows, keep them apart. Once those operands are written out for
a group of rows, the loop along its first row can run on through the others. The sizes decide that, in one
kernel with one body.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..graph.operations import FLOORED, OPERATIONS
from .analysis import Analysis, cost_of
from .ir import Gather, Load, Position, Size, Value, operands_of

LONGEST_JOINED = 128  # elements of a row
MAX_WRITTEN_OUT = 8  # operands


class Join(NamedTuple):
    axis: int  # from row to row; the next one is along a row
    pitches: tuple[int | Size, ...]  # of the accesses that move on both
    of_columns: tuple[int, ...]  # the loads that are the same for every row
    of_rows: tuple[int, ...]  # the values that are the same along a row

    def is_used(self, sizes: Sequence[Any]) -> Any:
        """Whether the rows are short and adjoin in memory, from numbers or from the kernel's own terms."""
        length = sizes[self.axis + 1]
        adjoin = [length == (sizes[each.slot] if isinstance(each, Size) else each) for each in self.pitches]
        return functools.reduce(operator.and_, adjoin, length <= LONGEST_JOINED)


def _gains_by_a_scalar(reader: Value) -> bool:
    """Whether it would be slower with an operand in every lane, as a power or a division of integers is."""
    least = (OPERATIONS["power"] if reader.dtype.kind == "f" else FLOORED["floor_divide"]).cost
    return isinstance(reader, Gather) or cost_of(reader) >= least


def find_join(analysis: Analysis) -> Join | None:
    kernel, homes = analysis.kernel, analysis.homes
    axis, column = kernel.outer - 2, kernel.outer - 1
    if kernel.loops or kernel.rows is not None or axis < 0:
        return None
    inner = {number: value for number, value in enumerate(kernel.values) if homes[number] == column}
    if any(isinstance(value, Position) for value in inner.values()):
        return None
    # A group ends where a roll or a join of rows has its seam, so what follows from that holds for all of it.
    changing = {number for number, home in enumerate(homes) if home == axis} - {*analysis.uniform(axis)}
    if any(_gains_by_a_scalar(each) and changing.intersection(operands_of(each)) for each in inner.values()):
        return None
    loads = {number: value.at for number, value in inner.items() if isinstance(value, Load)}
    gathers = [value.at for value in inner.values() if isinstance(value, Gather) and value.at.home >= axis]
    accesses = [*loads.values(), *gathers, *(store.at for store in kernel.stores)]
    if any(at.steps[-1:] != ((column, 1),) for at in accesses):
        return None
    if any(axis not in dict(at.steps) for at in gathers):  # only a plain load is written out
        return None
    read = [each for value in inner.values() for each in operands_of(value)]
    join = Join(
        axis,
        pitches=tuple({step: None for at in accesses for each, step in at.steps if each == axis}),
        of_columns=tuple([number for number, at in loads.items() if axis not in dict(at.steps)]),
        of_rows=tuple(sorted(changing.intersection([*read, *(store.value for store in kernel.stores)]))),
    )
    count = len(join.of_columns) + len(join.of_rows)
    return join if (count or analysis.cuts(axis)) and count <= MAX_WRITTEN_OUT else None
