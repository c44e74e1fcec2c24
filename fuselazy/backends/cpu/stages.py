"""A kernel as one stage of a sweep: its planes, and the slices within each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...loops import ir
from ..rounding import ceil_div
from . import target
from .launch import PARALLEL_WORK, Template, template_of
from .memory import CACHE_LINE
from .reaches import Slicing, itemsize_of
from .schedule import Schedule
from .tasks import Tasks, cut_into_tasks
from .wavefront import Pass

SLICE_BYTES = 16 << 10
SKIPPING_BYTES = 32 << 10
MAX_SLICE_BYTES = 2 << 20
MAX_WORK_PER_ACCESS = 128  # a heavier kernel does not wait for memory


class Layout(NamedTuple):
    """Of a buffer, in bytes."""

    nbytes: int
    plane: int  # all of it, if it has no planes

    @property
    def planes(self) -> int:
        return self.nbytes // self.plane


class Stage(NamedTuple):
    template: Template
    within: Pass  # the slices of every plane
    across: Pass  # each plane is a slice
    plane_length: int  # on the first axis
    tasks_per_slice: int
    work: int
    is_split: bool  # its parts still have to be merged


def stage_of(
    kernel: ir.Kernel, sizes: Sequence[int], layouts: Sequence[Layout], least_slice: int
) -> Stage | None:
    """None if the kernel is heavy, or has no small slices. One down a column spans `least_slice` bytes."""
    schedule, (nbytes, planes) = Schedule(kernel, target.host()), zip(*layouts)
    if kernel.selection or kernel.ranges or (kernel.loops and not schedule.chunked):
        return None
    if schedule.crossing and schedule.crossing.is_mirrored:  # a task leaves its slice
        return None
    whole = sizes[0] if kernel.outer or kernel.loops else 1  # a kernel of one element has no axes
    length = _plane_length(schedule, sizes, planes) if kernel.outer and planes != nbytes else whole
    count = ceil_div(whole, length)
    extents = (length, *sizes[1:]) if count > 1 else sizes
    tasks, slot = _cut(schedule, extents, least_slice)
    if tasks.splits > 1 and count > 1:
        return None
    axis, slices, chunk = ir.TOP, 1, 1  # a write of one element is one slice
    if schedule.chunked:
        axis = schedule.chunked[slot]
        chunk = min(tasks.chunks[slot], extents[axis])
        slices = ceil_div(extents[axis], chunk)
    within = Pass(slices, Slicing(kernel, sizes, axis, chunk, length).reaches(nbytes, planes))
    if any(reach.step > MAX_SLICE_BYTES for reach in within.reaches):
        return None
    if planes == nbytes:
        across = within.as_one()
    else:
        across = Pass(count, Slicing(kernel, sizes, 0, length, whole).reaches(nbytes, nbytes))
    work, itemsize = tasks.work * count, max(itemsize_of(kernel, access) for access in ir.accesses(kernel))
    if work > max(PARALLEL_WORK, MAX_WORK_PER_ACCESS * across.traffic // itemsize):
        return None
    tasks_per_slice = tasks.outer_count * tasks.splits // slices
    template = template_of(schedule, sizes, tasks)
    return Stage(template, within, across, length, tasks_per_slice, work, tasks.splits > 1)


def _plane_length(schedule: Schedule, sizes: Sequence[int], planes: Sequence[int]) -> int:
    """After how many steps of the first axis the kernel is at the same place in another plane."""
    kernel = schedule.kernel
    if schedule.crossing or kernel.rows == 0:
        return sizes[0]
    for access in reversed(ir.accesses(kernel)):  # the stores have the first say
        stride = abs(ir.strides_of(access.at, sizes).get(0, 0)) * itemsize_of(kernel, access)
        plane = planes[access.buffer]
        if stride * (sizes[0] - 1) >= plane and math.gcd(stride, plane) == min(stride, plane):
            # Other tasks would group a sum in another way.
            return sizes[0] if cut_into_tasks(schedule, sizes).splits > 1 else max(1, plane // stride)
    return sizes[0]


def _cut(schedule: Schedule, extents: Sequence[int], least_slice: int) -> tuple[Tasks, int]:
    """Small tasks, and the place in `Schedule.chunked` of the highest digit in their numbers."""
    kernel = schedule.kernel
    axis = next((axis for axis in range(kernel.outer) if extents[axis] > 1), 0)
    stride = max(
        ir.strides_of(each.at, extents).get(axis, 0) * itemsize_of(kernel, each)
        for each in ir.accesses(kernel)
    )
    chunk = max(1, SLICE_BYTES // max(stride, 1))
    tasks = cut_into_tasks(schedule, extents, chunk * math.prod(extents[axis + 1 : kernel.outer]))
    if axis == kernel.outer - 1 and not kernel.loops and stride >= CACHE_LINE:
        # Along a boundary, whole vectors would span many rows, and hold back every later stage by as much.
        chunk = max(1, max(SKIPPING_BYTES, least_slice) // stride)
        tasks = tasks._replace(chunks=[*[1] * axis, chunk], outer_count=ceil_div(extents[axis], chunk))
    return tasks, kernel.outer if tasks.splits > 1 else axis
