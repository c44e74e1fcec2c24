"""From a group's axes to a kernel's: merge those that run on in memory, and unroll short inner ones."""

import math
from collections.abc import Hashable, Sequence

from ..graph.access import Access
from ..loops.ir import TOP, Loop
from . import choices, tracing
from .estimates import has_loop, unrolled_axes
from .groups import Group, Scope
from .halos import Run
from .pairs import Pairs


class Axes:
    def __init__(
        self,
        group: Group,
        addresses: Sequence[Access],
        positions: Sequence[Access],
        run: Run | None,
        may_join: bool,
    ) -> None:
        """Those are all the accesses that the kernel will work out."""
        self._group = group
        self._may_join = may_join
        self.expects_join = False  # whether a short last axis was not unrolled, since its rows may be joined
        self._addresses = [dict(access.steps) for access in addresses]
        self._positions = [dict(access.steps) for access in positions]
        self._strides = self._addresses + self._positions
        self._lengths = list(group.extents)  # after merging
        self._main = next(iter(group.scopes)) if group.dedicated else None
        self._anchors = {s.parent for s in group.scopes if has_loop(s.shape) or s == self._main}
        self.unrolled: dict[int, int] = {}  # the group's axes that are unrolled, with their lengths

        outer = self._outer_axes() if run is None else self._axes_of_run(run)
        loops = {scope: kept for scope in group.scopes if (kept := self._loop_axes(scope))}
        pairing = Pairs(group, outer, loops, self._lengths).find()
        # The axes that remain, with their numbers in the kernel.
        self.numbers = {axis: number for number, axis in enumerate(pairing.outer if pairing else outer)}
        self.extents = [self._lengths[axis] for axis in self.numbers]
        self.outer = len(outer)
        self.loops: list[Loop] = []
        self._passes: dict[Hashable, int] = {}
        in_lane = pairing.in_lane if pairing else ()
        self.loop_of = {scope: self._loop(scope, kept, scope in in_lane) for scope, kept in loops.items()}
        self.rows = self.numbers[pairing.rows] if pairing else None
        # The strides that may be in the kernel's text.
        self.widths = {n for n in self.unrolled.values() if n <= choices.SHORT_AXIS}
        self.widths |= choices.interleaving(group)
        self.backward = self._backward_axes(outer)

    def _loop(self, scope: Scope, kept: Sequence[int], is_in_lane: bool) -> int:
        """Scopes that only unrolled axes kept apart share one, as a force of xyz does with its potential."""
        parent = max((self.numbers.get(axis, TOP) for axis in self._group.path(scope.parent)), default=TOP)
        lengths, across = [self._lengths[axis] for axis in kept], scope.across and not is_in_lane
        number = self._passes.setdefault(
            (parent, scope.level, across, scope.fixed, *lengths), len(self.loops)
        )
        if number == len(self.loops):
            axes = range(len(self.extents), len(self.extents) + len(kept))
            self.loops.append(Loop(parent, tuple(axes), across, splittable=not scope.fixed))
            self.extents += lengths
        self.numbers.update(zip(kept, self.loops[number].axes))
        return number

    def merged_into(self, axis: int) -> tuple[int, int]:
        """The group's axis that has taken this one in, and how many of its steps make one."""
        last = next(each for each in range(axis, len(self._lengths)) if each in self.numbers)
        return last, math.prod(self._group.extents[axis + 1 : last + 1])

    def _backward_axes(self, outer: Sequence[int]) -> dict[int, int]:
        """Those to run from their last index, so that an operand such as `rot90(a)` is simply transposed."""
        if self._group.scopes or self._group.boxes:
            return {}
        steps = {axis: {each.get(axis) for each in self._strides if outer[-1] in each} for axis in outer[:-1]}
        return {axis: self._lengths[axis] - 1 for axis, seen in steps.items() if -1 in seen and 1 not in seen}

    def _outer_axes(self) -> list[int]:
        group = self._group
        whole = int(group.ranges is not None)  # a table of ranges is indexed by the first axis
        outer = self._merge(range(whole, group.outer))
        short = unrolled_axes([self._lengths[axis] for axis in outer])
        if not self._anchors:
            short = min(short, max(len(outer) - 1, 0))  # else tiny arrays would compile once for each size
        copies = math.prod(self._lengths[axis] for axis in outer[len(outer) - short :])
        if choices.are_too_many_copies(group, copies):
            short, copies = short - 1, copies // self._lengths[outer[-short]]
        self.expects_join = self._may_join and short > 0 and self._has_only_seams(outer)
        if (
            group.picks
            or group.is_upright
            or self.expects_join
            or not choices.may_unroll_outer(group, copies)
        ):
            short = 0
        elif len(outer) - short > (not self._anchors):  # else no axis would be left for the lanes
            short += self._is_stack(outer[-1 - short], copies)
        return [*range(whole), *self._keep(outer, short)]

    def _has_only_seams(self, outer: Sequence[int]) -> bool:
        """Whether only rolls or the like keep the last two axes apart, as on an image with its channels.

        Such rows can be joined (`loops/joins.py`), which saves sorting the channels into vectors and back.
        """
        group = self._group
        if group.scopes or group.is_turned or len(outer) < 2 or not (group.gathered or group.boxes):
            return False
        rows, last = outer[-2:]
        whole = (self._lengths[last], 1), (None, None)
        return (
            self._lengths[rows] > choices.SHORT_AXIS
            and all(last not in each for each in self._positions)
            and all((each.get(rows), each.get(last)) in whole for each in self._addresses)
        )

    def _axes_of_run(self, run: Run) -> list[int]:
        last = self._group.outer - 1
        self._lengths[last] = run.view.shape[-1]
        return [*self._merge(range(run.axis)), last]

    def _loop_axes(self, scope: Scope) -> list[int]:
        axes = self._group.scopes[scope]
        if scope == self._main:
            return self._merge(axes)
        # What rounds must be added in an order that does not depend on how the operands lie in memory.
        merged = list(axes) if scope.fixed or not has_loop(scope.shape) else self._merge(axes)
        short = unrolled_axes([self._lengths[axis] for axis in merged])
        if not short and len(merged) > 1 and not scope.fixed:
            short += self._is_stack(merged[-1], 1)
        return self._keep(merged, short)

    def _is_stack(self, axis: int, copies: int) -> bool:
        return choices.unrolls_stack(self._group, axis, self._lengths[axis], copies)

    def _merge(self, axes: range) -> list[int]:
        """The axes that are left when each is folded into the next wherever every access allows."""
        left, bounded = list[int](), self._group.bounded
        for axis in axes:
            is_free = left and left[-1] not in self._anchors and axis not in bounded
            if is_free and self._runs_on(left[-1], axis):
                self._lengths[axis] *= self._lengths[left.pop()]
            left.append(axis)
        return left

    def _runs_on(self, slow: int, fast: int) -> bool:
        length = self._lengths[fast]
        return all(strides.get(slow, 0) == strides.get(fast, 0) * length for strides in self._strides)

    def _keep(self, axes: list[int], short: int) -> list[int]:
        """Unroll the last `short` axes, and return the others."""
        kept = axes[: len(axes) - short]
        self.unrolled.update({axis: tracing.decide(int, self._lengths[axis]) for axis in axes[len(kept) :]})
        return kept
