"""Facts about a kernel that every back end needs."""

import enum
import functools
from collections.abc import Container, Iterable, Sequence

from ..graph.operations import OPERATIONS
from ..graph.orders import TALLY
from ..graph.reducers import REDUCERS, Reducer
from ..graph.terms import DType
from .ir import (
    TOP,
    Apply,
    Cast,
    Constant,
    Gather,
    Kernel,
    Literal,
    Load,
    Position,
    Reduce,
    Store,
    Value,
    operands_of,
)

_CUTTING = ("greater_equal", "wrap", "fold")


class Phase(enum.IntEnum):
    """What a run of a kernel does with its main loop."""

    WHOLE = 0
    PARTIAL = 1  # reduce one part of it, and save the state
    FINISH = 2  # merge the saved states, and compute what follows from them


def cost_of(value: Value) -> int:
    return OPERATIONS[value.operation].cost if isinstance(value, Apply) else 1


class Analysis:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.parents = list(range(-1, kernel.outer - 1))
        for loop in kernel.loops:
            self.parents += [loop.parent, *loop.axes[:-1]]
        self.anchors = {loop.parent for loop in kernel.loops}  # the axes on which loops hang
        self.tally = kernel.selection if kernel.selection and kernel.selection.order == TALLY else None
        self._known_varying: dict[int, list[int]] = {}
        self.homes: list[int] = []
        self.reductions: list[dict[int, Reduce]] = [{} for _ in kernel.loops]
        self.costs = dict.fromkeys(range(TOP, len(self.parents)), 1)  # of one iteration, without inner loops
        for number, value in enumerate(kernel.values):
            if isinstance(value, Constant | Literal):
                home = TOP
            elif isinstance(value, Load | Position):
                home = value.at.home
            elif isinstance(value, Gather):
                home = max(value.at.home, *(self.homes[operand] for operand in value.operands))
            elif isinstance(value, Reduce) and value.loop is not None:
                home = kernel.loops[value.loop].parent
                self.reductions[value.loop][number] = value
            else:
                home = max(self.homes[operand] for operand in value.operands)
            self.homes.append(home)
            self.costs[home] += cost_of(value)

        # A kernel's *main loop* is its only outermost one, if that runs once for each outer iteration.
        # A back end may tile it, or split it over threads and merge the parts afterwards.
        outermost = [number for number, loop in enumerate(kernel.loops) if loop.parent < kernel.outer]
        is_main = len(outermost) == 1 and kernel.loops[outermost[0]].parent == kernel.outer - 1
        self.main_loop = outermost[0] if is_main else None
        if not is_main and (kernel.selection or kernel.running or kernel.ranges):  # it would store nothing
            raise SystemError("fuselazy has a bug: a selection or a scan is not its kernel's main loop")

    @functools.cached_property
    def dependencies(self) -> list[frozenset[int]]:
        """For each value, all the axes on which it depends."""
        found: list[frozenset[int]] = []
        for value in self.kernel.values:
            steps = value.at.steps if isinstance(value, Load | Gather | Position) else ()
            axes = frozenset(axis for axis, _ in steps)
            axes = axes.union(*[found[operand] for operand in operands_of(value)])
            if isinstance(value, Reduce) and value.loop is not None:
                axes = axes.difference(self.kernel.loops[value.loop].axes)
            found.append(axes)
        return found

    def path(self, axis: int) -> list[int]:
        """The axes from the outermost one down to this one."""
        return [each for each in range(axis + 1) if self.is_inside(axis, each)]

    def is_inside(self, axis: int, ancestor: int) -> bool:
        """Whether `axis` is `ancestor` or lies within it."""
        while axis > ancestor:
            axis = self.parents[axis]
        return axis == ancestor

    def work(self, extents: Sequence[int], costs: dict[int, int]) -> dict[int, int]:
        """For each axis, the work in one of its iterations."""
        work, extents = dict(costs), list(extents)
        if self.kernel.ranges is not None:
            extents[self.kernel.outer] = extents[self.kernel.ranges.longest.slot]
        for axis in reversed(range(len(self.parents))):
            work[self.parents[axis]] += extents[axis] * work[axis]
        return work

    def cuts(self, axis: int) -> list[tuple[int, Apply, Position]]:
        """What compares a position on this axis with a constant. Between its changes all lanes agree."""
        found = []
        for number, value in enumerate(self.kernel.values):
            if isinstance(value, Apply) and value.operation in _CUTTING and self.homes[number] == axis:
                position, threshold, *_ = (self.kernel.values[operand] for operand in value.operands)
                is_fixed = all(self.homes[operand] == TOP for operand in value.operands[1:])
                if is_fixed and isinstance(position, Position) and isinstance(threshold, Constant | Position):
                    found.append((number, value, position))
        return found

    def uniform(self, axis: int) -> list[int]:
        """What follows from the cuts of an axis alone, and so stays the same between them."""
        varying = set(self.varying(axis))
        return [
            number
            for number, value in enumerate(self.kernel.values)
            if isinstance(value, Apply | Cast) and self.homes[number] == axis and number not in varying
        ]

    def varying(self, axis: int) -> list[int]:
        """The values that differ from lane to lane. A position counts only through its uses."""
        if axis in self._known_varying:
            return self._known_varying[axis]
        cuts = {number for number, _, _ in self.cuts(axis)}
        varying: dict[int, None] = {}
        for number, value in enumerate(self.kernel.values):
            if number in cuts or axis not in self.dependencies[number] or isinstance(value, Position):
                continue
            sources = (each for each in operands_of(value) if axis in self.dependencies[each])
            # A loop's result may not be known before a later phase, so nothing is computed from it early.
            is_looped = isinstance(value, Reduce) and value.loop is not None
            if (
                is_looped
                or isinstance(value, Load | Gather)
                or any(each in varying or isinstance(self.kernel.values[each], Position) for each in sources)
            ):
                varying[number] = None
        return self._known_varying.setdefault(axis, list(varying))

    def stores_inside(self, axis: int) -> list[Store]:
        return [store for store in self.kernel.stores if self.is_inside(store.at.home, axis)]

    def loop_results(self, loop: int) -> list[int]:
        """The values that a loop reduces or stores."""
        reduced = [operand for value in self.reductions[loop].values() for operand in value.operands]
        if self.kernel.selection is not None and loop == self.main_loop:
            reduced += [self.kernel.selection.value, self.kernel.selection.position]
        return reduced + [store.value for store in self.stores_inside(self.kernel.loops[loop].axes[0])]

    @functools.cached_property
    def readers(self) -> list[list[int]]:
        """For each value, those that have it as an operand, in order."""
        found: list[list[int]] = [[] for _ in self.kernel.values]
        for number, value in enumerate(self.kernel.values):
            for operand in operands_of(value):
                found[operand].append(number)
        return found

    def needed(self, wanted: Iterable[int], known: Container[int]) -> list[int]:
        """In order, the values that must be computed to get the wanted ones."""
        found = set()
        stack = list(wanted)
        while stack:
            number = stack.pop()
            if number in found or number in known:
                continue
            found.add(number)
            value = self.kernel.values[number]
            if isinstance(value, Reduce) and value.loop is not None:
                stack += self.loop_results(value.loop)
            else:
                stack += operands_of(value)
        return sorted(found)

    def element_dtype(self, value: Reduce) -> DType:
        return self.kernel.values[value.terms[0][0]].dtype

    def outer_reducer(self, value: Reduce) -> Reducer:
        """The reducer whose state lasts for the whole loop."""
        reducer = REDUCERS[value.reducer]
        return reducer.total(self.element_dtype(value)) if reducer.total else reducer

    def first_state(self, reducer: Reducer, value: Reduce) -> Sequence[tuple[float, DType]]:
        """As `Reducer.init`, but a position is kept in the dtype in which it comes."""
        state = reducer.init(self.element_dtype(value))
        return (*state[:-1], (state[-1][0], value.dtype)) if reducer.indexed else state

    def state_dtypes(self, loop: int) -> list[DType]:
        """Of all the reductions of a loop, one after another."""
        return [
            dtype
            for value in self.reductions[loop].values()
            for _, dtype in self.first_state(self.outer_reducer(value), value)
        ]
