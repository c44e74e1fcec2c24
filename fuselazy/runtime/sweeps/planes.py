"""Guessing the planes of a plan's buffers, which have no shapes, from how its kernels go through them.

A sweep is right with any guess. A good one lets it keep its data in cache.
"""

import functools

from ...backends.cpu import tasks
from ...backends.cpu.reaches import bounds_of
from ...graph.outline import Outline
from ...loops.ir import Index, accesses, strides_of
from ...planner.plan import Plan


def _plane_of(at: Index, sizes: tuple[int, ...], size: int, least: int) -> int:
    """The elements in a large plane, if an access steps from one to the next or fills most of one. Else 0."""
    low, high = bounds_of(at, sizes)
    if high - low < least:
        return 0
    if (most := size // (high + 1 - low)) < 2:
        stride = max(map(abs, strides_of(at, sizes).values()), default=0)
        return stride if stride > least and size % stride == 0 else 0
    # A halo makes an access shorter than its plane.
    planes = (size // count for count in range(most, max(most * 7 // 8 - 1, 1), -1) if size % count == 0)
    return next((plane for plane in planes if low // plane == high // plane), 0)


class Planes:
    def __init__(self, outline: Outline, plan: Plan) -> None:
        self._outline, self._plan = outline, plan

    @functools.cached_property
    def _by_entry(self) -> dict[int, int]:
        found: dict[int, int] = {}
        for step in self._plan.steps:
            kernel, sizes, inputs, _ = step.lowered
            entries = [*inputs, *(output.entry for output in step.outputs)]
            for access in accesses(kernel):
                form = self._outline[entries[access.buffer]][0]
                if plane := _plane_of(access.at, sizes, form.size, tasks.LARGE_PLANE // form.dtype.itemsize):
                    found.setdefault(entries[access.buffer], plane)
        return found

    @functools.cached_property
    def _by_size(self) -> dict[int, int]:
        """A kernel that runs through all of an array shows no planes, so we go by others of that size."""
        return {self._outline[entry][0].size: plane for entry, plane in reversed(self._by_entry.items())}

    def size_of(self, entry: int) -> int:
        """The elements in a plane, or in the whole if it has none that are large."""
        size = self._outline[entry][0].size
        return self._by_entry.get(entry) or self._by_size.get(size, size)
