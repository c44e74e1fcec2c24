"""Finding elementwise kernels whose short rows can be joined, as in `(table - mean) * w[:, None]`.

Only broadcast operands, a seam between two rows, or the same cuts in each keep them apart. Once those
operands are written out for a group of rows, the loop along its first row can run on through the others. The
sizes decide that, in one kernel with one body.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..graph.operations import FLOORED, OPERATIONS
from .analysis import Analysis, cost_of
from .ir import Gather, Load, Position, Size, Store, Value, number_of, operands_of, results_of

LONGEST_JOINED = 128  # elements of a row
MAX_WRITTEN_OUT = 8  # operands


class Join(NamedTuple):
    """Its methods take numbers, or the kernel's own terms."""

    axis: int  # from row to row
    pitches: tuple[tuple[int, int | Size], ...]  # of the accesses that move on both, with their buffers
    of_columns: tuple[int, ...]  # the loads that are the same for every row
    of_rows: tuple[int, ...]  # the values that are the same along a row
    has_cut_rows: bool  # as by a roll or a pad along them

    @property
    def column(self) -> int:
        return self.axis + 1

    def adjoins(self, sizes: Sequence[Any]) -> Any:
        return functools.reduce(
            operator.and_, [sizes[self.column] == number_of(each, sizes) for _, each in self.pitches]
        )

    def is_used(self, sizes: Sequence[Any]) -> Any:
        """Whether the rows go in groups. Cut ones gain by that even if they are long, or lie apart."""
        is_short = sizes[self.column] <= LONGEST_JOINED
        if not self.has_cut_rows:
            return is_short & self.adjoins(sizes)
        shared = dict(self.pitches)
        alike = [number_of(shared[buffer], sizes) == number_of(each, sizes) for buffer, each in self.pitches]
        return functools.reduce(operator.and_, alike, is_short | (not self.of_columns and not self.of_rows))


def _gains_by_a_scalar(reader: Value) -> bool:
    """Whether it would be slower with an operand in every lane, as a power or a division of integers is."""
    least = (OPERATIONS["power"] if reader.dtype.kind == "f" else FLOORED["floor_divide"]).cost
    return isinstance(reader, Gather) or cost_of(reader) >= least


def _has_like_rows(analysis: Analysis, inner: dict[int, Value], changing: set[int]) -> bool:
    """Whether a place along a row only tells its part, and those parts are the same in all of a group."""
    column = analysis.kernel.outer - 1
    cuts = {number: position for number, _, position in analysis.cuts(column)}
    used = {each for number, value in inner.items() if number not in cuts for each in operands_of(value)}
    if any(isinstance(inner.get(number), Position) for number in used | results_of(analysis.kernel)):
        return False
    if any(position.at.moves_on(column - 1) for position in cuts.values()):
        return False
    if any(changing.intersection(operands_of(inner[number])) for number in analysis.uniform(column)):
        return False
    # Where a run passes from row to row its values are wrong, and must not become addresses.
    controls = {each for value in inner.values() if isinstance(value, Gather) for each in value.operands}
    return not cuts or controls.isdisjoint(analysis.varying(column))


def find_join(analysis: Analysis) -> Join | None:
    kernel, homes = analysis.kernel, analysis.homes
    axis, column = kernel.outer - 2, kernel.outer - 1
    if kernel.loops or kernel.rows is not None or axis < 0:
        return None
    inner = {number: value for number, value in enumerate(kernel.values) if homes[number] == column}
    # A group ends where a roll or a join of rows has its seam, so what follows from that holds for all of it.
    changing = {number for number, home in enumerate(homes) if home == axis} - {*analysis.uniform(axis)}
    if not _has_like_rows(analysis, inner, changing):
        return None
    if any(_gains_by_a_scalar(each) and changing.intersection(operands_of(each)) for each in inner.values()):
        return None
    loads = {number: value for number, value in inner.items() if isinstance(value, Load)}
    gathers = [value for value in inner.values() if isinstance(value, Gather) and value.at.home >= axis]
    accesses: list[Load | Gather | Store] = [*loads.values(), *gathers, *kernel.stores]
    if not all(each.at.runs_along(column) for each in accesses):
        return None
    if not all(each.at.moves_on(axis) for each in gathers):  # only a plain load is written out
        return None
    pitches = [(each.buffer, step) for each in accesses for at, step in each.at.steps if at == axis]
    read = [each for value in inner.values() for each in operands_of(value)]
    join = Join(
        axis,
        pitches=tuple(dict.fromkeys(pitches)),
        of_columns=tuple([number for number, load in loads.items() if not load.at.moves_on(axis)]),
        of_rows=tuple(sorted(changing.intersection(read + kernel.stored_values))),
        has_cut_rows=bool(analysis.cuts(column)),
    )
    count = len(join.of_columns) + len(join.of_rows)
    gains = count or join.has_cut_rows or analysis.cuts(axis)
    return join if gains and count <= MAX_WRITTEN_OUT else None
