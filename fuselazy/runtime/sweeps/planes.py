"""Guessing the planes of a plan's buffers, which have no shapes, from how its kernels go through them.

A sweep is right with any guess. A good one lets it keep its data in cache.
"""

from ...backends.cpu import tasks
from ...backends.cpu.reaches import accesses, bounds_of, strides_of
from ...graph.outline import Outline
from ...loops.ir import Index
from ...planner.plan import Plan


def _plane_of(at: Index, sizes: tuple[int, ...], size: int) -> int:
    """The elements in a plane, if an access steps from one to the next or fills most of one. Else 0."""
    low, high = bounds_of(at, sizes)
    most = size // (high + 1 - low)
    if most < 2:
        stride = max(map(abs, strides_of(at, sizes).values()), default=0)
        return stride if stride and size % stride == 0 else 0
    # A halo makes an access shorter than its plane.
    planes = (size // count for count in range(most, max(most * 7 // 8 - 1, 1), -1) if size % count == 0)
    return next((plane for plane in planes if low // plane == high // plane), 0)


class Planes:
    def __init__(self, outline: Outline, plan: Plan) -> None:
        self._outline = outline
        self._by_entry: dict[int, int] = {}
        self._by_size: dict[int, int] = {}  # a kernel that runs through all of an array shows no planes
        for step in plan.steps:
            kernel, sizes, inputs, _ = step.lowered
            entries = [*inputs, *(output.entry for output in step.outputs)]
            for access in accesses(kernel):
                form = outline[entry := entries[access.buffer]][0]
                low, high = bounds_of(access.at, sizes)
                if min(high + 1 - low, form.size) * form.dtype.itemsize <= tasks.LARGE_PLANE:
                    continue
                if (
                    plane := _plane_of(access.at, sizes, form.size)
                ) * form.dtype.itemsize > tasks.LARGE_PLANE:
                    self._by_entry.setdefault(entry, plane)
                    self._by_size.setdefault(form.size, plane)

    def size_of(self, entry: int) -> int:
        """The elements in a plane, or in the whole if it has none that are large."""
        form = self._outline[entry][0]
        return self._by_entry.get(entry, self._by_size.get(form.size, form.size))
