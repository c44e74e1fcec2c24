"""Recognising a pairwise kernel, and choosing the axis of its rows.

Two axes are *paired* if work depends on both but no load does, as with `x[i]` and `y[j]`. Rows then go side
by side: each lane keeps its own `x[i]` and its own result, and one load of `y[j]` serves them all.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..graph.access import Access
from ..loops.ir import TOP
from . import choices
from .groups import Group, Scope


class Pairing(NamedTuple):
    rows: int
    outer: list[int]  # in a new order, if that puts the rows around another axis that shares their work
    in_lane: frozenset[Scope]  # the reductions that each row does by itself


def _axes_of(access: Access) -> set[int]:
    return {axis for axis, _ in access.steps}


def _picked_runs(group: Group) -> list[set[int]]:
    """For a gather of rows, as in `table[i]`: each axis along them with each on which the choice depends."""
    return [
        {along, picked}
        for gather in group.wraps
        for (_, run), *controls in [group.inlined[gather]]
        for along in _axes_of(run)
        for _, control in controls
        for picked in _axes_of(control)
    ]


class Pairs:
    """All axes are the group's own. `outer` and `loops` have those that are neither merged nor unrolled."""

    def __init__(
        self, group: Group, outer: list[int], loops: Mapping[Scope, list[int]], lengths: Sequence[int]
    ) -> None:
        self._group = group
        self._outer = outer
        self._loops = loops
        self._lengths = lengths
        self._loads = [_axes_of(access) for reads in group.reads.values() for access in reads]
        self._loads += _picked_runs(group)
        self._work = [_axes_of(access) for _, access in group.inlined]

    def find(self) -> Pairing | None:
        group, outer = self._group, self._outer
        if group.ranges is not None:
            return Pairing(outer[0], outer, frozenset(self._loops))
        if not self._loops or (group.picks is not None and group.picks.k > choices.MANY_PLACES):
            return None
        homes = [access.home for access, _ in group.outputs.values() if access.home >= group.outer]
        stored_in_loops = set(map(self._kept_around, homes))
        if not stored_in_loops and len(outer) > 1 and (pairing := self._around_an_outer_axis()):
            return pairing
        for rows in [*outer[-1:], *(axes[-1] for scope, axes in self._loops.items() if scope.across)]:
            if not stored_in_loops.issubset([TOP, *group.path(rows)]):
                continue  # lanes of rows would scatter what a loop within them stores
            partners = [self._loops[s][-1] for s in self._hanging_on(rows)]
            partners = [axis for axis in partners if self._are_paired(rows, axis)]
            if any(self._prefers(rows, axis, self._hanging_on(axis)) for axis in partners):
                return self._pairing(rows, outer)
        return None

    def _around_an_outer_axis(self) -> Pairing | None:
        """For a reduction with many columns, as in `K @ V`, and for a stored matrix of sums over features."""
        *batch, slow, fast = self._outer
        is_free = not self._hanging_on(slow) and all(
            fast in _axes_of(access) for access, _ in self._group.outputs.values()
        )
        orders = [(fast, slow), (slow, fast)] if is_free else [(slow, fast)]
        for rows, columns in orders:
            if is_free and self._shares_work(rows, columns):
                return self._pairing(rows, [*batch, rows, columns])
        features = self._hanging_on(fast)
        if self._lengths[fast] < choices.MANY_ROWS <= self._lengths[slow]:  # most lanes would be idle
            orders.reverse()
        for rows, other in orders:
            if features and self._are_paired(rows, other) and self._prefers(rows, other, features):
                return self._pairing(rows, [*batch, rows, other])
        return None

    def _shares_work(self, rows: int, columns: int) -> bool:
        """Whether the one loop has work for each pair that is the same in all columns."""
        scopes = self._hanging_on(self._outer[-1])
        if len(scopes) != 1 or self._group.dedicated or self._lengths[rows] <= choices.SHORT_AXIS:
            return False
        partner = self._loops[scopes[0]][-1]
        return self._are_paired(rows, partner) and any(
            {rows, partner} <= axes and columns not in axes for axes in self._work
        )

    def _are_paired(self, a: int, b: int) -> bool:
        return not any({a, b} <= axes for axes in self._loads) and any({a, b} <= axes for axes in self._work)

    def _kept_around(self, axis: int) -> int:
        """The axis itself, or if it is unrolled the nearest one around it."""
        kept = {*self._outer, *(each for axes in self._loops.values() for each in axes)}
        return max(kept.intersection(self._group.path(axis)), default=TOP)

    def _hanging_on(self, axis: int) -> list[Scope]:
        return [scope for scope in self._loops if self._kept_around(scope.parent) == axis]

    def _prefers(self, rows: int, partner: int, features: list[Scope]) -> bool:
        return choices.prefers_rows(self._lengths[rows], self._lengths[partner], features)

    def _pairing(self, rows: int, outer: list[int]) -> Pairing:
        """A loop that is about one row alone, such as its norm, keeps the lanes for itself."""
        around = rows in outer[:-1]
        in_lane = [
            scope
            for scope, axes in self._loops.items()
            if rows in (path := self._group.path(axes[-1]))[:-1]
            and any(self._are_paired(rows, axis) for axis in path if around or axis > rows)
        ]
        return Pairing(rows, outer, frozenset(in_lane))
