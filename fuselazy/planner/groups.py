"""A group: the nodes that will share one kernel, and the tree of axes on which they are evaluated."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..graph.access import Access, Box, along
from ..graph.nodes import Picks
from ..graph.views import SHORT_AXIS, Shape, View
from ..loops.ir import TOP
from .nearest import Search
from .writes import Use as Use
from .writes import Writes


class Scope(NamedTuple):
    """The axes of a reduction. Reductions with equal scopes run in one pass."""

    parent: int
    shape: Shape
    level: int  # the longest chain of reductions that ends here; equal levels are independent
    across: bool
    fixed: bool  # its order of operations must be the same in every kernel
    is_heavy: bool = False  # it has few results, and each takes long


def side_at(index: Access) -> int:
    """Which operand of a stack's `where` shows at one of the `Group.stack_indices`, once that is fixed."""
    return 1 if index.offset >= 0 else 2


class Group:
    def __init__(self, shape: Shape, turned: int | None = None) -> None:
        """One of the axes that are longer than 1 may be turned, and so become the last."""
        self.extents: list[int] = []
        self.parents: list[int] = []
        self.shape = [n for n in shape if n > 1]
        order = sorted(range(len(self.shape)), key=lambda axis: axis == turned)
        self.outer = len(self._add_axes(TOP, [self.shape[axis] for axis in order]))
        self._axes = [order.index(axis) for axis in range(self.outer)]  # for each axis of the shape
        self.is_turned = turned is not None
        self.is_upright = self.is_turned and self.extents[-1] > SHORT_AXIS  # else that axis is unrolled
        self.scopes: dict[Scope, range] = {}
        self.inlined: dict[Use, tuple[Use, ...]] = {}  # each computed use, and the uses of its operands
        self.wraps: dict[Use, list[Access]] = {}  # of each gather, the index that each of its wraps looks at
        self.boxes: dict[Use, Box] = {}  # of each overlay, where it has its value and not the old one
        self.stack_indices: dict[Use, Access] = {}  # of a `where` in a stack: its index, less its bound
        self.scope_of: dict[Use, Scope] = {}
        self.outputs: dict[int, tuple[Access, Use]] = {}  # where each stored entry goes, and its value
        self.reads: dict[int, list[Access]] = {}  # what it loads from memory
        self.gathered: set[int] = set()  # those of them whose elements it picks as it runs
        self.followers: dict[Group, None] = {}  # the groups that need its outputs
        self.writes: Writes | None = None  # if this kernel writes into parts of a value
        self.has_lone_scope = False
        # For a selection, scan, search or reduction over ranges: what another must match to share the kernel.
        # It stores nothing else. Its loop is the first scope, and is never unrolled.
        self.dedicated: Hashable = None
        self.picks: Picks | None = None
        self.search: Search | None = None  # if a spatial index can stand in for the kernel
        self.ranges: tuple[int, int] | None = None  # the entry of the table, and `Form.longest`
        self.weights: dict[int, int] = {}  # of its text, by the home of each use
        self.part = 0  # of a loop that is cut between its rounds
        self.leaves = 0  # a bit for each input, to tell which groups would share loads

    def _add_axes(self, parent: int, shape: Sequence[int]) -> range:
        axes = range(len(self.extents), len(self.extents) + len(shape))
        self.parents += [parent, *axes][: len(shape)]
        self.extents += shape
        return axes

    def walk(self, view: View) -> Access:
        """Once through a view of the group's shape."""
        offset, steps, _ = along(self._axes, view)
        return Access(offset, tuple(sorted(steps)))

    def stores(self, entry: int) -> list[tuple[Access, Use]]:
        """All that goes into the buffer of an output."""
        if self.writes is None or entry != self.writes.entry or len(self.writes.values) == 1:
            return [self.outputs[entry]]
        return list(reversed(self.writes.values.items()))

    def open_scope(self, scope: Scope) -> range:
        if scope not in self.scopes:
            self.scopes[scope] = self._add_axes(scope.parent, scope.shape)
        return self.scopes[scope]

    def is_down_own_column(self, scope: Scope) -> bool:
        """In an upright group, whose last axis runs down a column and the one before it across them."""
        last = self.outer - 1
        return self.is_upright and (scope.parent, *scope.shape) == (last - 1, self.extents[last])

    def path(self, axis: int) -> list[int]:
        """The axes from the outermost one down to this one."""
        axes = []
        while axis != TOP:
            axes.append(axis)
            axis = self.parents[axis]
        return axes[::-1]

    @property
    def innermost(self) -> int:
        """Only on this axis does a store run exactly once, and after every load of its element.

        It is the last outer axis. If there is none, it is the last of a lone reduction, as of a total.
        """
        return len(self.extents) - 1 if not self.outer and len(self.scopes) == 1 else self.outer - 1

    @property
    def weight(self) -> int:
        return sum(self.weights.values())

    def add_weight(self, home: int, weight: int) -> None:
        self.weights[home] = self.weights.get(home, 0) + weight

    def iterations(self, axis: int) -> int:
        """How often a value with this home is computed."""
        visited = {self.outer: self.ranges[1]} if self.ranges else {}  # at most, by each row
        return math.prod(visited.get(each, self.extents[each]) for each in self.path(axis))

    @property
    def bounded(self) -> set[int]:
        """The axes along which some overlay begins or ends."""
        return {bounds.axis for box in self.boxes.values() for bounds in box}

    def times(self, access: Access) -> int:
        """The iterations in which an access is made, within its box."""
        times = self.iterations(access.home)
        for axis, start, stop, _ in access.box:
            times = times // self.extents[axis] * (stop - start)
        return times

    def covers(self, access: Access, size: int) -> bool:
        """Whether the access goes once through a whole value, in order."""
        view = access.view(self.extents, self.path(access.home))
        is_in_order = view.is_dense if self.is_turned else view.is_c_contiguous
        return view.size == size and is_in_order and not access.box

    def precedes(self, other: "Group") -> bool:
        """Whether `other` needs an output of this group, directly or not."""
        seen = set()
        reached = [self]
        for group in reached:  # the nearest first, since it is mostly one of those
            for follower in group.followers:
                if follower is other:
                    return True
                if follower not in seen:
                    seen.add(follower)
                    reached.append(follower)
        return False
