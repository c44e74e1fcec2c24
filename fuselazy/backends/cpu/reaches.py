"""The bytes that each slice of a kernel reaches, in a whole buffer or within its planes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.operations import PRIMITIVE_PREFIX
from ...graph.views import View
from ...loops import ir
from .wavefront import Reach

Access = ir.Load | ir.Gather | ir.Store
_DOUBLING = f"{PRIMITIVE_PREFIX}add"  # from complex numbers to their parts


class _Shift(NamedTuple):
    """What a gather may add to its index: nothing, or a multiple of `grain` between the two ends."""

    ends: tuple[int, ...]
    grain: int


def itemsize_of(kernel: ir.Kernel, access: Access) -> int:
    return (kernel.values[access.value] if isinstance(access, ir.Store) else access).dtype.itemsize


def bounds_of(at: ir.Index, sizes: Sequence[int]) -> tuple[int, int]:
    strides = ir.strides_of(at, sizes)
    return View(
        sizes[at.offset.slot], tuple([sizes[axis] for axis in strides]), (*strides.values(),)
    ).bounds()


class Slicing(NamedTuple):
    """Slices of `chunk` along one axis. The first axis goes on to another plane after `plane_length`."""

    kernel: ir.Kernel
    sizes: Sequence[int]
    axis: int
    chunk: int
    plane_length: int

    def reaches(self, nbytes: Sequence[int], periods: Sequence[int]) -> tuple[Reach, ...]:
        """Bytes of a buffer that are its period apart count as the same."""
        merged: dict[tuple[int, int, bool], Reach] = {}
        for access in ir.accesses(self.kernel):
            new = self._reach(access, periods[access.buffer], periods[access.buffer] < nbytes[access.buffer])
            old = merged.get(key := (new.buffer, new.step, new.writes), new)
            merged[key] = new._replace(
                low=min(new.low, old.low), high=max(new.high, old.high), wraps=new.wraps or old.wraps
            )
        return tuple(merged.values())

    def _reach(self, access: Access, period: int, has_planes: bool) -> Reach:
        sizes, itemsize, writes = self.sizes, itemsize_of(self.kernel, access), isinstance(access, ir.Store)
        strides = {axis: stride * itemsize for axis, stride in ir.strides_of(access.at, sizes).items()}
        lengths = {axis: sizes[axis] if stride % period else 1 for axis, stride in strides.items()}
        shifts = self._shifts(access.shift if isinstance(access, ir.Gather) else None)
        # Against the front, every slice counts as reaching all.
        step = max(strides[self.axis], 0) * self.chunk if lengths.get(self.axis, 1) > 1 else 0
        if lengths.get(0, 0) > self.plane_length:
            if strides[0] * self.plane_length % period == 0:
                lengths[0] = self.plane_length
            elif self.axis == 0:
                step = 0
        if shifts is None:
            return Reach(access.buffer, 0, period, 0, writes, False)
        start = sizes[access.at.offset.slot] * itemsize
        low, last = View(start, (*lengths.values(),), (*strides.values(),)).bounds()
        last, wraps = last + itemsize, False
        for ends, grain in shifts:
            if grain * itemsize % period:
                low, last = low + min(0, *ends) * itemsize, last + max(0, *ends) * itemsize
            else:
                wraps = wraps or grain != 0
        if wraps or has_planes:  # a long way back is a short way on
            turns = (low + last) // 2 // period * period
            low, last = low - turns, last - turns
            wraps = low < 0 or last > period
        high = last + step - lengths[self.axis] * strides[self.axis] if step else last
        return Reach(access.buffer, low, high, step, writes, wraps)

    def _shifts(self, number: int | None) -> list[_Shift] | None:
        """Those of a gather's wraps. None if its shift is not made of wraps."""
        if number is None:
            return []
        match self.kernel.values[number]:
            case ir.Apply(_, "wrap" | "fold" as name, operands):
                values = [self.kernel.values[each] for each in operands]
                places = [value.at for value in values if isinstance(value, ir.Position)]
                if len(places) < len(values) or any(at.steps for at in places[1:]):
                    return None
                numbers = [self.sizes[at.offset.slot] for at in places[1:]]
                if name == "fold":
                    return _of_fold(*bounds_of(places[0], self.sizes), *numbers)
                return [_Shift((shift,), shift) for shift in numbers[1:]]
            case ir.Apply(_, name, (left, right)) if name == _DOUBLING and left == right:
                halves = self._shifts(left)
                return halves and [
                    _Shift(tuple([2 * end for end in ends]), 2 * grain) for ends, grain in halves
                ]
            case ir.Apply(_, "add", (left, right)):
                first, second = self._shifts(left), self._shifts(right)
                if first is not None and second is not None:
                    return first + second
        return None


def _of_fold(low: int, high: int, start: int, stop: int, before: int, after: int, slope: int) -> list[_Shift]:
    """The shifts in each margin, of an index from `low` to `high`."""
    margins = [(before, low, start - 1), (after, stop, high)]
    return [
        _Shift(
            (base - slope * first, base - slope * last),
            math.gcd(base - slope * first, slope * (first < last)),
        )
        for base, first, last in margins
        if first <= last
    ]
