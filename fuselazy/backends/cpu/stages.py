"""A kernel or a copy as one pass of a wavefront: its slices, and the bytes that each of them reaches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.terms import BYTE
from ...graph.views import View, contiguous
from ...loops import ir
from ...loops.copying import copy_kernel
from . import target
from .launch import PARALLEL_WORK, Template, template_of
from .schedule import Schedule
from .tasks import cut_into_tasks
from .wavefront import Reach

SLICE_BYTES = 16 << 10
MAX_SLICE_BYTES = 2 << 20
MAX_WORK_PER_ACCESS = 32  # a heavier kernel does not wait for memory
COPY_RANK = 3  # so that one kernel does all copies

_Access = ir.Load | ir.Gather | ir.Store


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
    """`nbytes` has the size of each buffer. None if the kernel is heavy, or has no small slices."""
    schedule = Schedule(kernel, target.host())
    if kernel.selection or kernel.ranges or kernel.running or (kernel.loops and not schedule.chunked):
        return None
    if schedule.crossing and schedule.crossing.is_mirrored:  # a task leaves its slice
        return None
    tasks = cut_into_tasks(schedule, sizes, _slice_size(kernel, sizes))
    slot = kernel.outer if tasks.splits > 1 else 0  # of the highest digit in a task's number
    axis, length, chunk = ir.TOP, 1, 1  # a write of one element is one slice
    if schedule.chunked:
        axis, length = schedule.chunked[slot], sizes[schedule.chunked[slot]]
        chunk = min(tasks.chunks[slot], length)
    merged: dict[tuple[int, int, bool], Reach] = {}
    for access in _accesses(kernel):
        new = _reach(kernel, sizes, nbytes[access.buffer], access, axis, chunk)
        old = merged.get(key := (new.buffer, new.step, new.writes), new)
        merged[key] = new._replace(
            low=min(new.low, old.low), high=max(new.high, old.high), wraps=new.wraps or old.wraps
        )
    slices = -(-length // chunk)
    if any(reach.step > MAX_SLICE_BYTES for reach in merged.values()):
        return None
    stage = Stage(
        template_of(schedule, sizes, tasks),
        slices,
        tasks.outer_count * tasks.splits // slices,
        tasks.work,
        tuple(merged.values()),
        tasks.splits > 1,
    )
    itemsize = max(_itemsize(kernel, access) for access in _accesses(kernel))
    is_light = tasks.work <= max(PARALLEL_WORK, MAX_WORK_PER_ACCESS * stage.traffic // itemsize)
    return stage if is_light else None


def _accesses(kernel: ir.Kernel) -> list[_Access]:
    return [*(value for value in kernel.values if isinstance(value, ir.Load | ir.Gather)), *kernel.stores]


def _itemsize(kernel: ir.Kernel, access: _Access) -> int:
    return (kernel.values[access.value] if isinstance(access, ir.Store) else access).dtype.itemsize


def _slice_size(kernel: ir.Kernel, sizes: Sequence[int]) -> int:
    """The elements in a task. One that skips through memory, as along a boundary, takes fewer."""
    stride = max(_span(each.at, sizes, 0, 1)[2] * _itemsize(kernel, each) for each in _accesses(kernel))
    return max(1, SLICE_BYTES // max(stride, 1)) * math.prod(sizes[1 : kernel.outer])


def _reach(
    kernel: ir.Kernel, sizes: Sequence[int], nbytes: int, access: _Access, axis: int, chunk: int
) -> Reach:
    itemsize = _itemsize(kernel, access)
    low, high, step = (each * itemsize for each in _span(access.at, sizes, axis, chunk))
    shifts = _shifts(kernel, sizes, access.shift if isinstance(access, ir.Gather) else None)
    if shifts is None:
        return Reach(access.buffer, 0, nbytes, 0, False, False)
    wraps = False
    for shift in [each * itemsize for each in shifts]:
        wraps = wraps or abs(shift) == nbytes
        if abs(shift) != nbytes:
            low, high = low + min(shift, 0), high + max(shift, 0)
    turn = nbytes if wraps and low < -nbytes // 2 else 0  # a long way back is a short way on
    return Reach(access.buffer, low + turn, high + turn, step, isinstance(access, ir.Store), wraps)


def _shifts(kernel: ir.Kernel, sizes: Sequence[int], number: int | None) -> list[int] | None:
    """What a gather's wraps may each add to its index. None if its shift is not made of wraps."""
    if number is None:
        return []
    match kernel.values[number]:
        case ir.Apply(_, "wrap" | "fold" as name, operands):
            values = [kernel.values[each] for each in operands]
            places = [value.at for value in values if isinstance(value, ir.Position)]
            if len(places) < len(values) or any(at.steps for at in places[1:]):
                return None
            numbers = [sizes[at.offset.slot] for at in places[1:]]
            return numbers[1:] if name == "wrap" else _of_fold(_span(places[0], sizes, ir.TOP, 0), *numbers)
        case ir.Apply(_, "add", (left, right)):
            first, second = _shifts(kernel, sizes, left), _shifts(kernel, sizes, right)
            if first is not None and second is not None:
                return first + second
    return None


def _of_fold(span: Sequence[int], start: int, stop: int, before: int, after: int, slope: int) -> list[int]:
    """The least and the greatest shift, which lie at the ends of the margins."""
    low, high = span[0], span[1] - 1
    shifts = [before - slope * index for index in (low, start - 1) if low < start]
    shifts += [after - slope * index for index in (stop, high) if high >= stop]
    return [min([0, *shifts]), max([0, *shifts])]


def _span(at: ir.Index, sizes: Sequence[int], axis: int, chunk: int) -> tuple[int, int, int]:
    """In elements: where the first chunk of an axis begins and ends, and the step to the next."""
    strides = {each: step if isinstance(step, int) else sizes[step.slot] for each, step in at.steps}
    step = max(strides.get(axis, 0), 0) * chunk  # against the front, every slice counts as reaching all
    shape = tuple([chunk if each == axis and step else sizes[each] for each in strides])
    low, high = View(sizes[at.offset.slot], shape, tuple(strides.values())).bounds()
    return low, high + 1, step


def _copy(view: View) -> tuple[ir.Kernel, tuple[int, ...]]:
    return copy_kernel((BYTE, BYTE), view, view)


COPY = _copy(contiguous((2,) * COPY_RANK))[0]


def copy_stages(part: View, itemsize: int, nbytes: int) -> list[Stage | None]:
    """To copy a part, whose last axis is contiguous, to the same place in another buffer of that size."""
    start, width, shape = part.offset * itemsize, part.shape[-1] * itemsize, part.shape[:-1]
    pieces = [(start, shape, [stride * itemsize for stride in part.strides[:-1]], width)]
    if not shape:  # slices come from the first axis, so one run becomes rows and a rest
        rows, rest = divmod(width, SLICE_BYTES)
        pieces = [(start, (rows,), [SLICE_BYTES], SLICE_BYTES), (start + width - rest, (), [], rest)]
    stages = []
    for offset, lengths, strides, length in pieces:
        spare = COPY_RANK - 1 - len(lengths)
        view = View(offset, (*lengths, *[1] * spare, length), (*strides, *[0] * spare, 1))
        if view.size:
            kernel, sizes = _copy(view)
            stages.append(stage_of(COPY, sizes, (nbytes, nbytes)) if kernel == COPY else None)
    return stages
