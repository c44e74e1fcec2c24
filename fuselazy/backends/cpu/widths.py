"""Which of a kernel's axes get the lanes of a CPU's vectors, and how many lanes each body has."""

import functools
from collections import Counter
from collections.abc import Container, Sequence

from ...graph.operations import OPERATIONS
from ...graph.terms import BOOL, FLOAT64, DType
from ...loops.analysis import Analysis, cost_of
from ...loops.ir import (
    Apply,
    Cast,
    Gather,
    Kernel,
    Lie,
    Load,
    ShortRows,
    Value,
    accesses,
    has_only_passes,
    operands_of,
)
from .chains import depths, is_crowded
from .crossings import Crossing, find_crossing
from .rounds import Rounds, find_rounds
from .shortcuts import with_shortcuts
from .target import Target

WIDEST = 64  # lanes; every width divides it
LIGHT_BODY = 10  # in the units of `Operation.cost`
LIGHT_TERM = 5  # of a scan
LONG_CHAIN = 18
HEAVY_BODY = 40
HUGE_BODY = 400
FEW_CHAINS = 4  # side by side, which leave the CPU waiting
SHORT_CHAIN = 4  # operations
SHORT_MASKED_CHAIN = 12  # with AVX-512
LONE_CHAIN = 4  # registers of doubles side by side
BUSY_REGISTERS = 8  # side by side, which keep it at work
FEW_POWERS = 3
MAX_LOOKUPS = 12  # vectors of them in one body, past which AVX-512's quicker ways compile too slowly
MANY_TAPS = 9  # loads of one buffer, as in a 3 x 3 stencil
MAX_STRAIGHTENED = 16


def _row_in_each_lane(kernel: Kernel, rows: ShortRows) -> Kernel:
    if rows.lie is Lie.UPRIGHT:
        return kernel._replace(rows=rows.axis)
    loops = tuple([loop._replace(across=False, splittable=False) for loop in kernel.loops])
    return kernel._replace(rows=rows.axis, loops=loops)


def _is_scalar_power(value: Value) -> bool:
    return isinstance(value, Apply) and value.operation == "scalar_power"


class Widths(Analysis):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        kernel = with_shortcuts(kernel, target)
        if kernel.short_rows:
            kernel = _row_in_each_lane(kernel, kernel.short_rows)
        super().__init__(kernel)
        if kernel.blocks:  # no loop is worth a tile or a split
            self.main_loop = None
        self.target = target
        self._known_widths: dict[int, int] = {}
        self.vector_axis = self._vector_axis()

    def _vector_axis(self) -> int | None:
        """The outer axis that is vectorised: the rows, or the innermost unless a loop wants the lanes."""
        kernel, innermost = self.kernel, self.kernel.outer - 1
        if kernel.running and kernel.running[0].at.last_step == len(kernel.running):
            return None  # one line at a time is read and written in order
        if kernel.rows is not None and kernel.rows < kernel.outer:
            return kernel.rows
        if not kernel.outer or any(loop.across and loop.parent == innermost for loop in kernel.loops):
            return None
        return innermost

    def width(self, axis: int) -> int:
        return self._known_widths.get(axis) or self._known_widths.setdefault(axis, self._width(axis))

    def _width(self, axis: int) -> int:
        """Doubles take two registers, so the width of a sum does not depend on what is fused with it."""
        kernel = self.kernel
        if axis == self._axis_of_byte_sums:
            return self.target.vector_bytes
        inside = [kernel.values[number] for number in self.varying(axis)]
        inside += [kernel.values[store.value] for store in self.stores_inside(axis)]
        wide_state = kernel.selection is not None or any(
            dtype.itemsize > 1
            for number, loop in enumerate(kernel.loops)
            if self.is_inside(loop.axes[-1], axis)
            for dtype in self.state_dtypes(number)
        )
        widest = 4 if wide_state else max((value.dtype.itemsize for value in inside), default=1)
        width = self.target.vector_bytes // min(widest, 4)
        if axis == kernel.rows:
            return min(WIDEST, width * self._row_vectors(axis, inside))
        return width

    def most_lanes(self, axis: int) -> int:
        return self.width(axis) * self._vectors_at_once(axis)

    def _vectors_at_once(self, axis: int) -> int:
        """Where they are whole. Each step of a window waits for the last, so it takes four registers."""
        if axis == self.kernel.upright:  # so do columns, for whole lines of the cache from each stream
            passed = [self.kernel.values[n] for n in self.varying(axis) if self.homes[n] > axis]
            return min(WIDEST // self.width(axis), 2 if any(v.dtype.itemsize == 8 for v in passed) else 4)
        is_light = all(self.costs[loop.axes[-1]] <= LIGHT_BODY for loop in self.kernel.loops)
        if axis == self.vector_axis and self.kernel.windows and is_light and self.costs[axis] <= HEAVY_BODY:
            return min(WIDEST // self.width(axis), 2 if self._has_doubles(axis) else 4)
        return self.chains_abreast(axis)

    def _has_doubles(self, axis: int) -> bool:
        return any(self.kernel.values[number].dtype.itemsize == 8 for number in self.varying(axis))

    @functools.cached_property
    def _axis_of_byte_sums(self) -> int | None:
        """That of the lanes, if the only loop sums bytes and has nothing wider. The rest is little work."""
        kernel = self.kernel
        if len(kernel.loops) != 1 or kernel.rows is not None:
            return None
        (_, axes, across, _), reductions = kernel.loops[0], self.reductions[0].values()
        sums = [value for value in reductions if value.reducer == "short_sum"]
        apart = {*sums, *(kernel.values[term] for value in sums for term in value.operands)}
        looped = [*reductions, *(kernel.values[number] for number in self.varying(axes[-1]))]
        if not sums or any(value.dtype.itemsize > 1 and value not in apart for value in looped):
            return None
        return axes[-1] if across else self.vector_axis

    def _row_vectors(self, rows: int, values: Sequence[Value]) -> int:
        """Several share each load and hide each other's latency, but any of them sets off an insertion."""
        kernel = self.kernel
        has_features = any(loop.parent >= kernel.outer or loop.parent > rows for loop in kernel.loops)
        if kernel.ranges is not None or kernel.short_rows:  # blocks may have few rows
            return 1
        if kernel.selection is not None:
            return 2 if has_features or self.target.has_masks else 1
        target, functions = self.target, sum(cost_of(value) >= LONG_CHAIN for value in values)
        if is_crowded(kernel) and not has_features:  # a power is mostly a cube, and so no long chain
            return 2 if target.is_avx2 and functions == 1 and not any(map(_is_scalar_power, values)) else 1
        # A lone math function is a chain that two vectors cannot hide, where each takes only one turn.
        is_quick = target.tuning.has_wide_units if target.has_masks else target.masks_words
        has_chain = is_quick and functions == 1
        return 4 if (has_features or has_chain) and all(value.dtype != FLOAT64 for value in values) else 2

    @property
    def scans_from_vectors(self) -> bool:
        """Whether a scan that goes one element at a time has terms that are worth computing side by side."""
        kernel = self.kernel
        if not kernel.running or self.vector_axis is not None or len(kernel.loops) > 1:
            return False
        # Of a choice between scalar integers LLVM may make a branch, which the CPU then guesses wrongly.
        whole = [value for value in kernel.values if isinstance(value, Apply) and value.dtype.kind != "f"]
        chooses = any(value.operation == "where" for value in whole)
        return chooses or sum(self._operation_costs(kernel.loops[0].axes[-1])) > LIGHT_TERM

    def is_hasty(self, axis: int) -> bool:
        """Whether it gets a wide body with no rare cases. Long chains wait less with others beside them."""
        kernel = self.kernel
        if kernel.loops or not self.target.masks_words or self.cuts(axis):
            return False
        costs = self._operation_costs(axis)
        chains = sum(cost for cost in costs if cost >= LONG_CHAIN)
        is_long = sum(costs) > 2 * HEAVY_BODY
        if self.target.has_masks:
            waits = chains >= HEAVY_BODY or (is_long and len(costs) < FEW_CHAINS * max(depths(kernel)))
        else:  # without AVX-512's tables one function is chain enough
            waits = chains > 0 or is_long
        if not waits:
            return False
        return not self._goes_by_lanes(axis) and not any(isinstance(value, Gather) for value in kernel.values)

    def hasty_width(self, axis: int) -> int:
        """Four registers for each value. With AVX-512 a lone chain has room for more, and needs them.

        Without it there are fewer, and a huge body compiles slowly.
        """
        has_doubles = self._has_doubles(axis)
        if self.target.has_masks:  # narrower lanes are at their widest in four
            registers = 8 if has_doubles and self._is_lone_chain(axis) else 4
        else:
            registers = 4 if self._printed_cost(axis) <= HUGE_BODY else 2
        return min(WIDEST, self.width(axis) * registers // (2 if has_doubles else 1))

    def _is_lone_chain(self, axis: int) -> bool:
        """Not with a power, which has several within it, nor if it is too long to print twice as wide."""
        _, abreast = self._chains(axis)
        has_power = max(self._operation_costs(axis)) >= 2 * HEAVY_BODY
        return abreast < LONE_CHAIN and not has_power and self._printed_cost(axis) <= 3 * HEAVY_BODY

    def careful_width(self, axis: int) -> int:
        """Of the body that stands in for a hasty one. A huge one compiles sooner if it is narrow."""
        return self.width(axis) // (2 if self.costs[axis] > HUGE_BODY else 1)

    def chains_abreast(self, axis: int) -> int:
        """How many whole vectors go at a time in a body that is not hasty, so that it waits less.

        It may wait for math, for plain arithmetic that is mostly one chain, or for each round's lookup. With
        AVX2 the addresses of a wide stencil do not fit in the registers, and two vectors share their loads.
        """
        kernel, has_masks = self.kernel, self.target.has_masks
        if not self.target.masks_words or kernel.selection or self.width(axis) == WIDEST:
            return 1
        if axis == kernel.rows or self.crossing or axis in self.anchors:
            return 1
        has_room = has_masks and not kernel.loops and not self.cuts(axis)
        most = min(4 if has_room else 2, WIDEST // self.width(axis))
        rolled = [kernel.values[n] for each in self.rounds for n in each.body if self.homes[n] == axis]
        if any(isinstance(value, Gather) for value in rolled):
            while has_masks and most > 1 and most * self.printed_gathers > MAX_LOOKUPS:
                most //= 2
            return most if self._printed_cost(axis) <= HUGE_BODY else 1
        costs = self._operation_costs(axis)
        if sum(costs) > HUGE_BODY or self._goes_by_lanes(axis):
            return 1
        taps = Counter(each.buffer for each in accesses(kernel) if each.at.runs_along(axis))
        is_wide = not has_masks and max(taps.values(), default=0) >= MANY_TAPS
        if is_wide or max(costs, default=0) >= LONG_CHAIN:
            return 2
        longest, registers = self._chains(axis)
        if longest < (SHORT_MASKED_CHAIN if has_masks else SHORT_CHAIN) or registers >= BUSY_REGISTERS:
            return 1
        return most if 2 * registers < BUSY_REGISTERS else 2

    def _chains(self, axis: int) -> tuple[int, float]:
        """The steps of the longest, and how many registers are worked on side by side, on average."""
        values = self.kernel.values
        steps = {
            n for n in self.varying(axis) if self.homes[n] == axis and isinstance(values[n], Apply | Cast)
        }
        steps -= self._spared
        longest, registers = max(depths(self.kernel, steps)), 2 if self._has_doubles(axis) else 1
        return longest, len(steps) * registers / max(longest, 1)

    def _operation_costs(self, axis: int) -> list[int]:
        """But for what is looked up from an earlier pass."""
        values = self.kernel.values
        inside = [values[n] for n, home in enumerate(self.homes) if home == axis and n not in self._spared]
        return [OPERATIONS[value.operation].cost for value in inside if isinstance(value, Apply)]

    def _goes_by_lanes(self, axis: int) -> bool:
        """Whether some load or store takes its elements one at a time."""
        kernel, varying = self.kernel, self.varying(axis)
        made = [each for each in accesses(kernel) if each not in self.straightened]
        steps = [each.at.last_step for each in made if each.at.home == axis]
        gathers = [each for each in made if isinstance(each, Gather)]
        is_picked = any(each.shift in varying or each.guard in varying for each in gathers)
        return is_picked or not all(isinstance(step, int) for step in steps)

    @property
    def _lane_axes(self) -> list[int]:
        across = [loop.axes[-1] for loop in self.kernel.loops if loop.across]
        return across if self.vector_axis is None else [self.vector_axis, *across]

    @functools.cached_property
    def usual_dtype(self) -> DType:
        """Of the numbers in the kernel's lanes, and so of those that its masks choose between."""
        numbers = [number for axis in self._lane_axes for number in self.varying(axis)]
        counts = Counter(dtype for number in numbers if (dtype := self.kernel.values[number].dtype) != BOOL)
        return max(counts, key=counts.__getitem__, default=BOOL)

    @functools.cached_property
    def crossing(self) -> Crossing | None:
        if self.kernel.loops or self.kernel.short_rows:  # tiles need the lanes on the last axis
            return None
        return find_crossing(self, self.target, WIDEST)

    @functools.cached_property
    def straightened(self) -> list[Load]:
        """The loads that are the same for every row that a kernel stores, and go along it at a stride."""
        kernel, column = self.kernel, self.kernel.outer - 1
        if kernel.rows is not None or column < 1 or self.crossing or self.rounds:
            return []
        if not has_only_passes(kernel, column - 1):
            return []
        if any(store.at.home >= column and store.at.last_step != 1 for store in kernel.stores):
            return []  # strided stores would still take most of the time
        loads = [v for n, v in enumerate(kernel.values) if isinstance(v, Load) and n not in self._spared]
        strided = [load for load in loads if load.at.home >= column and load.at.last_step != 1]
        return [load for load in strided if not load.at.moves_on(column - 1)][:MAX_STRAIGHTENED]

    @functools.cached_property
    def _spared(self) -> set[int]:
        """What a row that is not very long never computes, since it is looked up or serves only what is."""
        if not self.kernel.repeats:
            return set()
        needed = self.needed(self.kernel.stored_values, dict(self.kernel.repeats))
        return set(range(len(self.kernel.values))).difference(needed)

    @functools.cached_property
    def rounds(self) -> list[Rounds]:
        kernel = self.kernel
        if kernel.rows is not None or kernel.repeats:  # other code takes values from the midst of these
            return []
        found = find_rounds(self, self.needed(kernel.stored_values, ()))
        return [each for each in found if not self.cuts(self.homes[each.body[0]])]

    def printed_share(self) -> float:
        """Of the kernel's operations, by their cost, once the rounds along the lanes are rolled up."""
        costs = {n: cost_of(value) for n, value in enumerate(self.kernel.values) if operands_of(value)}
        return 1 - sum(map(costs.__getitem__, self._unprinted(self._lane_axes))) / max(sum(costs.values()), 1)

    def _printed_cost(self, axis: int) -> int:
        needed = set(self.needed(self.kernel.stored_values, ())) - self._unprinted({axis})
        values = [self.kernel.values[number] for number in needed if self.homes[number] == axis]
        return sum(LIGHT_BODY if _is_scalar_power(value) else cost_of(value) for value in values)  # a call

    @functools.cached_property
    def printed_gathers(self) -> int:
        gathers = {number for number, value in enumerate(self.kernel.values) if isinstance(value, Gather)}
        return len(gathers - self._unprinted(self._lane_axes))

    @property
    def inlines_powers(self) -> bool:
        """A call spills all of AVX-512's registers, and its powers are short enough to print a few times."""
        return self.target.has_masks and sum(map(_is_scalar_power, self.kernel.values)) <= FEW_POWERS

    def _unprinted(self, axes: Container[int]) -> set[int]:
        """The rounds along these axes, but for the last, which stands for them all."""
        rolled = [each for each in self.rounds if self.homes[each.body[0]] in axes]
        return {number for each in rolled for number in each.members.difference(each.body)}
