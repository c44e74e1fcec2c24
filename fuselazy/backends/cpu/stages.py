"""A kernel or a copy as one pass of a wavefront: its slices, and the bytes that each of them reaches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.terms import BYTE
from ...graph.views import View
from ...loops import ir
from ...loops.copying import copy_kernel
from . import target
from .launch import Template, template_of
from .schedule import Schedule
from .tasks import cut_into_tasks
from .wavefront import Reach

SLICE = 2048  # elements
MAX_SLICE_BYTES = 2 << 20
COPY_RANK = 3  # so that one kernel does all copies


class Stage(NamedTuple):
    template: Template
    slices: int
    tasks_per_slice: int
    work: int
    reaches: tuple[Reach, ...]  # in the kernel's own numbering of buffers
    is_split: bool  # its parts still have to be merged

    @property
    def traffic(self) -> int:
        return sum(reach.high - reach.low + reach.step * (self.slices - 1) for reach in self.reaches)


def stage_of(kernel: ir.Kernel, sizes: Sequence[int], nbytes: Sequence[int]) -> Stage | None:
    """`nbytes` has the size of each buffer. None if the kernel cannot be cut into small slices."""
    schedule = Schedule(kernel, target.host())
    if kernel.selection or kernel.ranges or kernel.running or not schedule.chunked:
        return None
    tasks = cut_into_tasks(schedule, sizes, _slice_size(schedule, sizes))
    slot = kernel.outer if tasks.splits > 1 else 0  # of the highest digit in a task's number
    axis = schedule.chunked[slot]
    chunk = min(tasks.chunks[slot], sizes[axis])
    merged: dict[tuple[int, int, bool], Reach] = {}
    for access in _accesses(kernel):
        writes = isinstance(access, ir.Store)
        if isinstance(access, ir.Gather):
            low, high, step = 0, nbytes[access.buffer], 0
        else:
            itemsize = (
                kernel.values[access.value] if isinstance(access, ir.Store) else access
            ).dtype.itemsize
            low, high, step = (each * itemsize for each in _span(access.at, sizes, axis, chunk))
        other = merged.get(key := (access.buffer, step, writes), Reach(0, low, high, step, writes))
        merged[key] = Reach(access.buffer, min(low, other.low), max(high, other.high), step, writes)
    slices = -(-sizes[axis] // chunk)
    if any(reach.step > MAX_SLICE_BYTES for reach in merged.values()):
        return None
    return Stage(
        template_of(schedule, sizes, tasks),
        slices,
        tasks.outer_count * tasks.splits // slices,
        tasks.work,
        tuple(merged.values()),
        tasks.splits > 1,
    )


def _accesses(kernel: ir.Kernel) -> list[ir.Load | ir.Gather | ir.Store]:
    return [*(value for value in kernel.values if isinstance(value, ir.Load | ir.Gather)), *kernel.stores]


def _slice_size(schedule: Schedule, sizes: Sequence[int]) -> int:
    """The elements in a task. One that skips through memory, as along a boundary, takes fewer."""
    kernel = schedule.kernel
    stride = max(_span(access.at, sizes, 0, 1)[2] for access in _accesses(kernel))
    return max(1, SLICE // max(stride, 1)) * math.prod(sizes[1 : kernel.outer])


def _span(at: ir.Index, sizes: Sequence[int], axis: int, chunk: int) -> tuple[int, int, int]:
    """In elements: where the first chunk of an axis begins and ends, and the step to the next."""
    strides = {each: step if isinstance(step, int) else sizes[step.slot] for each, step in at.steps}
    step = max(strides.get(axis, 0), 0) * chunk  # against the front, every slice counts as reaching all
    shape = tuple([chunk if each == axis and step else sizes[each] for each in strides])
    low, high = View(sizes[at.offset.slot], shape, tuple(strides.values())).bounds()
    return low, high + 1, step


def copy_stages(part: View, itemsize: int) -> tuple[ir.Kernel, list[Stage]] | None:
    """To copy a part, whose last axis is contiguous, to the same place in another buffer."""
    offset, (*shape, length), (*strides, _) = part
    if len(shape) >= COPY_RANK:
        return None
    pieces = [(offset, shape, strides, length)]
    if not shape:  # slices come from the first axis, so one run becomes rows and a rest
        rows, rest = divmod(length, SLICE)
        pieces = [(offset, [rows], [SLICE], SLICE), (offset + rows * SLICE, [], [], rest)]
    stages = []
    for start, lengths, steps, width in pieces:
        spare = COPY_RANK - 1 - len(lengths)
        view = View(
            start * itemsize,
            (*lengths, *[1] * spare, width * itemsize),
            (*[step * itemsize if step > 1 else 0 for step in steps], *[0] * spare, 1),
        )
        kernel, sizes = copy_kernel((BYTE, BYTE), view, view)
        if view.size:
            if (stage := stage_of(kernel, sizes, ())) is None:
                return None
            stages.append(stage)
    return kernel, stages
