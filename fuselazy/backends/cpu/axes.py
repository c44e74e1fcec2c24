"""Printing the loop over an axis: by scalars, by whole vectors, and by masked ones."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...graph.formulas import maximum, minimum
from ...graph.operations import OPERATIONS
from ...graph.terms import BOOL, DType
from ...loops.ir import Gather, Load
from . import memory
from .elements import STREAM_AHEAD, Place, Span, opaque
from .gathers import steps_until_change
from .memory import ONE_LANE, Lanes
from .repeats import RepeatPrinter
from .schedule import ALIGNED_ROW
from .vectors import Vector

MAX_NEST = 4
PICKED_AHEAD = 10  # rows
CAREFUL_STRETCH = 512  # elements; rare cases tend to come together
USUAL_STRIDES = 2, 3, -1
SHORT_PART = 2  # elements between two cuts, which then go one by one


class Part(NamedTuple):
    """The steps from one cut of an axis to the next."""

    place: Place  # outside the axis, but with what follows from its cuts
    start: Vector
    stop: Vector
    is_sloped: Vector | None  # whether that changes at each step all the same. None if it never does.

    @property
    def goes_by_scalars(self) -> Vector:
        """Also if it is short, since a masked load that misses the cache holds up the others."""
        is_short = self.stop - self.start <= SHORT_PART
        return is_short if self.is_sloped is None else is_short | self.is_sloped


class AxisPrinter(RepeatPrinter):
    def _flattened(self, axes: Sequence[int]) -> Sequence[int]:
        """The leading axes that one counter should run through. LLVM takes seconds over a deep nest."""
        leading = [*itertools.takewhile(lambda axis: axis != self.schedule.vector_axis, axes[: 1 - MAX_NEST])]
        is_free = self.schedule.anchors.isdisjoint(leading[:-1])
        return leading if len(leading) > 1 and is_free else axes[:1]

    @contextlib.contextmanager
    def _scalars(self, place: Place, axes: Sequence[int]) -> Iterator[Place]:
        """One loop through all the indices of these axes."""
        if len(axes) == 1:
            with self.builder.count(*self.box[axes[0]]) as index:
                kernel = self.kernel  # in pairs and in scans, a loop of scalars may be the innermost
                may_be_hot = bool(kernel.loops and (kernel.rows is not None or kernel.running))
                place = place.enter(axes[0], index if may_be_hot else opaque(index))
                self._prefetch_picked_rows(place, axes[0])
                yield place
            return
        lengths = [self.box[axis][1] - self.box[axis][0] for axis in axes]
        with self.builder.count(self.zero, functools.reduce(operator.mul, lengths)) as count:
            for axis, length in zip(reversed(axes), reversed(lengths)):
                higher = count / length
                place = place.enter(axis, self.box[axis][0] + (count - higher * length))
                count = higher
            yield place

    def _later(self, place: Place, axis: int, index: Vector) -> Place:
        """Past its end, the loop repeats its last iteration, so that no load leaves its array."""
        return place.enter(axis, minimum(index, self.box[axis][1] - 1))

    def _prefetch_picked_rows(self, place: Place, axis: int) -> None:
        """Ask for the start of each row that a later step takes from a table, as in `table[order]`."""
        if place.lanes.width > 1 or not (picked := self.schedule.picked_rows.get(axis)):
            return
        builder, homes = self.builder, self.schedule.homes
        outside = {number: value for number, value in place.values.items() if homes[number] < axis}
        later = self._later(place._replace(values=outside), axis, place.indices[axis] + PICKED_AHEAD)
        for (_, shift), gather in picked.items():
            if not self.schedule.dependencies[shift].issubset(later.indices):  # tiles reorder the axes
                continue
            self._compute(later, [shift])
            inner = {each: self.box[each][0] for each, _ in gather.at.steps if each not in later.indices}
            first = self._offset(later._replace(indices=later.indices | inner), gather.at)[0]
            row = builder.element(self.buffers[gather.buffer], gather.dtype, first + later.values[shift])
            last = self.sizes[gather.at.home] * gather.dtype.itemsize - 1
            for distance in 0, minimum(last, builder.literal(memory.CACHE_LINE)):
                memory.prefetch(builder, row, 1, distance)

    def _vectors(self, place: Place, axis: int, span: Span, body: Callable[[Place], None]) -> None:
        builder = self.builder
        if not self.schedule.cuts(axis):
            self._uncut_vectors(place, axis, span, body)
            return
        # Short rows are stored from a table, which only a vector of rows turns back.
        has_scalars = not self.kernel.loops and axis != self.kernel.rows
        with self._parts(place, axis, span, has_scalars) as part:
            first = part.start
            if has_scalars:
                first = part.goes_by_scalars.where(part.stop, first)
                known = part.place if part.is_sloped is None else place
                with builder.count(part.start, first) as index:
                    body(known.enter(axis, opaque(index), ONE_LANE))
            prefetching = self._prefetching(part.place, axis, body)
            self._uncut_vectors(part.place, axis, (first, part.stop), prefetching)

    @contextlib.contextmanager
    def _parts(self, place: Place, axis: int, span: Span, has_slopes: bool) -> Iterator[Part]:
        """A loop from cut to cut. Unless parts may have slopes, each step of one is a part of its own."""
        reached = self.builder.variable(span[0])
        with self.builder.repeat() as go_on_if:
            first = reached.get()
            go_on_if(first < span[1])
            at = place.enter(axis, first, ONE_LANE)
            steps, is_sloped = self._until_cut(at, axis, span[1] - first)
            if not has_slopes and is_sloped is not None:
                steps = is_sloped.where(1, steps)
            reached.set(stop := first + steps)
            self._compute(at, self.schedule.uniform(axis))
            yield Part(place._replace(values=at.values), first, stop, is_sloped)

    def _prefetching(self, place: Place, axis: int, body: Callable[[Place], None]) -> Callable[[Place], None]:
        """Of the gathers that run along a buffer side by side, the one in front meets the cache misses."""
        if not self.target.tuning.prefetches_streams:
            return body
        start = place.enter(axis, self.zero)
        fronts: dict[tuple[int, DType], Vector] = {}
        for value in self.kernel.values:
            if isinstance(value, Gather) and value.at.runs_along(axis):
                shift = self.zero if value.shift is None else start.values.get(value.shift)
                if shift is not None and shift.lanes == 1:
                    key, front = (value.buffer, value.dtype), self._offset(start, value.at)[0] + shift
                    fronts[key] = maximum(fronts[key], front) if key in fronts else front

        def prefetching_body(at: Place) -> None:
            for (buffer, dtype), front in fronts.items():
                pointer = self.builder.element(self.buffers[buffer], dtype, front + at.indices[axis])
                memory.prefetch(self.builder, pointer, at.lanes.width * dtype.itemsize, STREAM_AHEAD)
            body(at)

        return prefetching_body

    def _until_cut(self, at: Place, axis: int, steps: Vector) -> tuple[Vector, Vector | None]:
        """Compute the cuts here, and say for how many steps none is passed.

        If there are folds, also say whether one of them changes at each of those steps, as a mirror's does.
        """
        sloped = []
        for number, cut, position in self.schedule.cuts(axis):
            index, stride = self._offset(at, position.at)
            self._compute(at, cut.operands[1:])
            numbers = [at.values[each] for each in cut.operands[1:]]
            at.values[number] = OPERATIONS[cut.operation].formula(index, *numbers)
            for bound in numbers[: 2 if cut.operation == "fold" else 1]:
                steps = steps_until_change(index, 1 if stride is None else stride, bound, steps)
            if cut.operation == "fold":
                start, stop, _, _, slope = numbers
                sloped.append(((index < start) | (index >= stop)) & (slope != 0))
        return steps, functools.reduce(operator.or_, sloped) if sloped else None

    def _uncut_vectors(self, place: Place, axis: int, span: Span, body: Callable[[Place], None]) -> None:
        builder, width = self.builder, self.schedule.width(axis)
        start, stop = span
        if axis == self.kernel.upright:
            body = functools.partial(self._in_lanes, body=body)
        elif axis == self.kernel.rows:  # its loads and stores are few, so one body with a mask is as quick
            with self._masked_vectors(place, axis, span, width) as at:
                self._in_lanes(at, body)
            return
        place = self._with_origins(place, axis)
        if self.schedule.is_hasty(axis):
            self._hasty_vectors(place, axis, span, body)
            return
        # One masked body does the part before the whole vectors, and then what is left, in turns.
        whole = self.schedule.most_lanes(axis)
        first, count = builder.variable(start), builder.variable(self._until_aligned(place, axis, span))
        with builder.repeat() as go_on_if:
            with builder.when(count.get() != 0):
                body(place.enter(axis, first.get(), Lanes(width, count.get())))
            reached = first.get() + count.get()
            go_on_if(reached < stop)
            left = (stop - reached) & (whole - 1)
            for at in self._by_stride(place, axis):
                # Unless it counts from zero, LLVM steps a pointer for each operand of bytes.
                with builder.count(self.zero, stop - left - reached, whole) as step:
                    body(at.enter(axis, reached + step, Lanes(whole)))
            first.set(stop - left)
            count.set(left if whole == width else minimum(left, builder.literal(width)))

    def _by_stride(self, place: Place, axis: int) -> Iterator[Place]:
        """A branch for each usual stride, where whole vectors are loaded and shuffled, and one for others."""
        if not (slots := self.schedule.strides_of_slices(axis)):
            yield place
            return
        first, *others = (self.sizes[slot] for slot in slots)
        shared, is_other = first, self.builder.literal(True, BOOL)
        for other in others:
            shared = (other == first).where(shared, 0)
        for usual in USUAL_STRIDES:
            with self.builder.when(shared == usual):
                yield place._replace(strides=dict.fromkeys(slots, usual))
            is_other &= shared != usual
        with self.builder.when(is_other):
            yield place

    def _with_origins(self, place: Place, axis: int) -> Place:
        """Work out once where each run starts, and hide how: LLVM would spend long regrouping the sums."""
        if self.schedule.rounds:  # each has offsets of its own
            return place
        kernel, builder, origins = self.kernel, self.builder, {}
        loads = [(each, each.dtype) for each in kernel.values if isinstance(each, Load | Gather)]
        stores = [(store, kernel.values[store.value].dtype) for store in kernel.stores]
        for access, dtype in (*loads, *stores):
            shift = access.shift if isinstance(access, Gather) else None
            moved = self.zero if shift is None else place.values.get(shift)
            is_known = all(each in place.indices for each, _ in access.at.steps[:-1])
            if access.at.home == axis and is_known and moved is not None and moved.lanes == 1:
                first = self._offset(place.enter(axis, self.zero), access.at)[0] + moved
                pointer = builder.element(self.buffers[access.buffer], dtype, first)
                origins[access.buffer, access.at, shift] = builder.result(f"freeze ptr {pointer}")
        return place._replace(origins={**origins, **place.origins})

    def _until_aligned(self, place: Place, axis: int, span: Span) -> Vector:
        """The elements before a long row's stores stop straddling cache lines."""
        stores = self.schedule.row_stores
        if self.kernel.loops or not stores:  # the order of a sum must not depend on addresses
            return self.zero
        (start, stop), dtype = span, self.kernel.values[stores[0].value].dtype
        offset = self._offset(place.enter(axis, start), stores[0].at)[0]
        pointer = self.builder.element(self.buffers[stores[0].buffer], dtype, offset)
        address = memory.address(self.builder, pointer)
        lanes = min(self.schedule.width(axis), self.target.vector_bytes // dtype.itemsize)
        return (stop - start >= ALIGNED_ROW).where((0 - address) / dtype.itemsize & (lanes - 1), 0)

    def _hasty_vectors(self, place: Place, axis: int, span: Span, body: Callable[[Place], None]) -> None:
        """A wide body with no rare cases. A masked one takes over where there are any, and at the end."""
        builder, stop, width = self.builder, span[1], self.schedule.hasty_width(axis)
        reached = builder.variable(span[0])
        with builder.repeat() as go_on_if:
            with builder.repeat() as hurry_if:
                index = reached.get()
                hurry_if(index + width <= stop)
                at = place.enter(axis, opaque(index), Lanes(width))
                with builder.hastily(width, self.schedule.usual_dtype) as doubts:
                    self._compute(at, self.kernel.stored_values)
                hurry_if(~doubts.get().any())
                body(at)
                reached.set(index + width)
            first = reached.get()
            go_on_if(first < stop)
            reached.set(minimum(first + CAREFUL_STRETCH, stop))
            stretch = first, reached.get()
            with self._masked_vectors(place, axis, stretch, self.schedule.careful_width(axis)) as at:
                self.skips = False
                body(at.enter(axis, opaque(at.indices[axis])))
                self.skips = True

    @contextlib.contextmanager
    def _masked_vectors(self, place: Place, axis: int, span: Span, width: int) -> Iterator[Place]:
        with self.builder.count(*span, width) as index:
            yield place.enter(axis, index, memory.lanes_for(span[1] - index, width))
