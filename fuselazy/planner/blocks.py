"""Recognising a kernel over a long stack of small blocks, such as 6 x 6 matrices or the atoms of molecules.

No axis within a block fills a vector, or its elements lie apart. So on the CPU each lane takes a whole block.
"""

from collections.abc import Sequence

from ..graph.views import View
from ..loops.analysis import Analysis, cost_of
from ..loops.ir import Block, Gather, Index, Kernel, Lie, Load, ShortRows, Size, Store, strides_of
from . import choices

Access = Load | Store


class _Stack:
    """A kernel's accesses, if its lanes run along this axis."""

    def __init__(self, kernel: Kernel, sizes: Sequence[int], axis: int) -> None:
        self._kernel, self._sizes, self._axis = kernel, sizes, axis
        self.by_buffer: dict[int, list[Access]] = {}
        loads: list[Access] = [value for value in kernel.values if isinstance(value, Load)]
        for access in (*loads, *kernel.stores):
            if dict(access.at.steps).get(axis, 1) != 1:  # else the lanes share it, or it lies as they want it
                self.by_buffer.setdefault(access.buffer, []).append(access)

    def _within(self, at: Index) -> View:
        """What one lane reaches, at index 0."""
        sizes = self._sizes
        strides = {axis: stride for axis, stride in strides_of(at, sizes).items() if axis > self._axis}
        return View(sizes[at.offset.slot], tuple([sizes[axis] for axis in strides]), (*strides.values(),))

    def _around(self, at: Index) -> list[tuple[int, int]]:
        return [(axis, stride) for axis, stride in strides_of(at, self._sizes).items() if axis <= self._axis]

    def run_of(self, accesses: Sequence[Access], stores_are_apart: bool) -> tuple[int, int] | None:
        """The start and the length of what a lane needs of a buffer. Stores must leave no gap in it."""
        first, views = accesses[0], [self._within(each.at) for each in accesses]
        if any(self._around(each.at) != self._around(first.at) for each in accesses[1:]):
            return None
        lows, highs = zip(*[view.bounds() for view in views])
        start, length, used = min(lows), max(highs) + 1 - min(lows), sum(view.size for view in views)
        if isinstance(first, Store):
            return (start, length) if used == length and (stores_are_apart or len(accesses) == 1) else None
        return (start, length) if length <= choices.SPARSEST_BLOCK * used else None

    def has_inner_steps(self, accesses: Sequence[Access]) -> bool:
        return any(each.at.home > self._axis for each in accesses)

    def _columns_share_work(self) -> bool:
        """As those of `K @ V` do in a tile. A block has none, and would compute `K` for each."""
        kernel = self._kernel
        if len(kernel.loops) != 1:
            return False
        analysis = Analysis(kernel)
        shared = [
            cost_of(value)
            for value, home, axes in zip(kernel.values, analysis.homes, analysis.dependencies)
            if home >= kernel.outer
            and kernel.outer - 1 not in axes
            and kernel.outer - 1 in analysis.path(home)
        ]
        return sum(shared) >= choices.MIN_HEAVY_COST

    def is_slow_as_it_is(self) -> bool:
        """Whether lanes within a block would go one by one, or would start and stop for few elements."""
        kernel, sizes = self._kernel, self._sizes
        if kernel.rows == self._axis:  # pairs have these lanes already, and more of them
            stores = [each for each in self.by_buffer.values() if isinstance(each[0], Store)]
            return any(map(self.has_inner_steps, stores)) and not self._columns_share_work()
        across = {loop.axes[-1] for loop in kernel.loops if loop.across}
        in_lanes = {axis for axis in (*across, kernel.outer - 1) if axis > self._axis}
        for accesses in self.by_buffer.values():
            if not self.has_inner_steps(accesses) and len(accesses) >= choices.MIN_BLOCK:
                return True
            if any(axis in in_lanes and step != 1 for each in accesses for axis, step in each.at.steps):
                return True
        if max(Analysis(kernel).parents) <= self._axis:  # plain rows are for `short_rows.py`
            return False
        return kernel.rows is not None or bool(across) or sizes[kernel.outer - 1] <= choices.HALF_VECTOR


def _lane_axis(kernel: Kernel, sizes: Sequence[int]) -> int | None:
    """The last long outer axis, if all the others within it are short, and so are the loops."""
    axis = next((each for each in reversed(range(kernel.outer)) if sizes[each] >= choices.MANY_ROWS), None)
    if axis is None or any(loop.parent < axis for loop in kernel.loops):
        return None
    inner = sizes[axis + 1 : kernel.outer + sum(len(loop.axes) for loop in kernel.loops)]
    return axis if all(n <= choices.MAX_BLOCK_SIDE for n in inner) else None


def _is_plain(kernel: Kernel) -> bool:
    """A lookup in a table goes lane by lane anyway. Other gathers would begin to."""
    if kernel.selection or kernel.running or kernel.ranges:
        return False
    gathers = [each for each in kernel.values if isinstance(each, Gather)]
    return len(kernel.values) <= choices.MAX_BLOCK_VALUES and not any(
        each.at.steps or each.guard is not None for each in gathers
    )


def with_blocks(
    kernel: Kernel, sizes: tuple[int, ...], stores_are_apart: bool
) -> tuple[Kernel, tuple[int, ...]]:
    """`stores_are_apart` says that no two stores can reach the same element."""
    if not _is_plain(kernel) or (axis := _lane_axis(kernel, sizes)) is None:
        return kernel, sizes
    stack, blocks, more = _Stack(kernel, sizes, axis), list[Block](), list(sizes)
    for buffer, accesses in stack.by_buffer.items():
        first, has_inner_steps = accesses[0], stack.has_inner_steps(accesses)
        is_wanted = has_inner_steps or len(accesses) >= choices.MIN_BLOCK
        if is_wanted and (run := stack.run_of(accesses, stores_are_apart)) is not None:
            dtype = (kernel.values[first.value] if isinstance(first, Store) else first).dtype
            at = Index(Size(len(more)), tuple([step for step in first.at.steps if step[0] <= axis]))
            blocks.append(Block(dtype, buffer, at, Size(len(more) + 1), isinstance(first, Store)))
            more += run
        elif has_inner_steps:
            return kernel, sizes
    nbytes = sum(more[block.length.slot] * block.dtype.itemsize for block in blocks)
    if not 0 < len(blocks) <= choices.MAX_BLOCKS or nbytes > choices.MAX_BLOCK_BYTES:
        return kernel, sizes
    turned = kernel._replace(short_rows=ShortRows(axis, Lie.BLOCKS, tuple(blocks)), sizes=len(more))
    return (turned, tuple(more)) if stack.is_slow_as_it_is() else (kernel, sizes)
