"""Printing loads and stores, at a place in the loop nest."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ...graph.terms import BYTE, INT64, DType
from ...loops import ir
from ..printing import Printer
from . import dividing, floors, memory, sharing, vector_math
from .builder import Builder
from .entry import Header
from .gathers import gather
from .memory import ONE_LANE, Lanes
from .schedule import Schedule
from .scratch import Region, scratch_regions
from .streaming import streamed_stores
from .target import Target
from .vectors import Vector, type_name
from .widths import HEAVY_BODY

AHEAD = 3072  # bytes
STREAM_AHEAD = 2048
SHORT_PITCH = 4096
BETWEEN_TRIES = 1024
CACHED_ROW = 1 << 16  # bytes

_FUNCTIONS = vector_math.FUNCTIONS | dividing.FUNCTIONS | floors.FUNCTIONS | sharing.FUNCTIONS

Span = tuple[Vector, Vector]  # a start and a stop


def opaque(index: Vector) -> Vector:
    """LLVM can spend a third of a compile on stepping addresses along a loop. With this it multiplies."""
    return index.builder.value(index.dtype, 1, f"freeze {index}")


class Table(NamedTuple):
    """A value for a vector of rows, at each index of some axes, in scratch memory."""

    axes: Sequence[int]
    spans: Sequence[Span]


class InMemory(NamedTuple):
    """A variable whose unused lanes may be another's."""

    builder: Builder
    dtype: DType
    pointer: str
    lanes: Lanes

    def get(self) -> Vector:
        return memory.load(self.builder, self.dtype, self.pointer, 1, self.lanes)

    def set(self, value: Vector) -> None:
        memory.store(value, self.pointer, 1, self.lanes)


def stack_column(builder: Builder, dtype: DType, lanes: int, count: int) -> Callable[[Vector], InMemory]:
    """So many vectors on the stack, by their index."""
    first = builder.stack(f"[{count} x {type_name(memory.in_memory(dtype), lanes)}]")
    return lambda index: InMemory(builder, dtype, builder.element(first, dtype, index * lanes), Lanes(lanes))


class Lead(NamedTuple):
    """The bytes from a load to what it prefetches: at index 0 of its axis, and more for each index."""

    first: Vector
    step: Vector


class Band(NamedTuple):
    """Some rows of a transposed operand, in scratch memory."""

    is_used: Vector  # not if they are too long, too short or too few
    row: str  # where the current one would have its index 0


class Place(NamedTuple):
    """A point in the loop nest: the axes that have an index, and the values that are computed."""

    indices: dict[int, Vector]
    values: dict[int, Vector]
    vector_axis: int | None = None  # its index is that of the first lane
    lanes: Lanes = ONE_LANE
    tables: Mapping[int, Table] = MappingProxyType({})
    leads: Mapping[ir.Index, Lead] = MappingProxyType({})
    bands: Mapping[ir.Load, Band] = MappingProxyType({})
    # Inside a loop that is rolled up. By the last round's load: the round's index, and each round's own load.
    moving: Mapping[ir.Leaf, tuple[Vector, Sequence[ir.Load | ir.Gather]]] = MappingProxyType({})
    straightened: frozenset[ir.Load] = frozenset()  # those that have a copy in scratch memory
    # Where some accesses have index 0 of their last axis, by their buffer, index and shift.
    origins: Mapping[tuple[int, ir.Index, int | None], str] = MappingProxyType({})
    strides: Mapping[int, int] = MappingProxyType({})  # those that a branch has made known, by their slots

    def enter(self, axis: int, index: Vector, lanes: Lanes | None = None) -> "Place":
        inner = self._replace(indices={**self.indices, axis: index}, values=dict(self.values))
        return inner if lanes is None else inner._replace(vector_axis=axis, lanes=lanes)


class ElementPrinter(Printer):
    schedule: Schedule

    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        self.target = target
        self.schedule = Schedule(kernel, target)
        self.kernel = self.schedule.kernel
        powers = vector_math.INLINE_POWERS if self.schedule.inlines_powers else {}
        self.builder = Builder(target, _FUNCTIONS | powers)
        self.zero = self.builder.literal(0)
        self.buffers = [self._pointer(len(Header) + number) for number in range(kernel.buffers)]
        self.sizes = [self._fixed(self.schedule.first_size + number, INT64) for number in range(kernel.sizes)]
        # The part of each axis that a task has.
        self.box = {axis: (self.zero, self.sizes[axis]) for axis in range(len(self.schedule.parents))}
        self.streamed, self.unstreamed = streamed_stores(self.schedule), self._argument(Header.UNSTREAMED)
        self.regions = {}
        pointer = "%scratch"
        for name, size in scratch_regions(self.schedule, self.sizes).items():
            self.regions[name] = pointer
            pointer = self.builder.element(pointer, BYTE, self.zero + size)

    @property
    def _streams_nothing(self) -> Vector:
        """Whether no store of this launch goes past the caches."""
        return self.unstreamed == -1

    def _literal(self, value: float, dtype: DType) -> Vector:
        return self.builder.literal(value, dtype)

    def _word(self, number: int) -> str:
        return self.builder.word("%arguments", number)

    def _argument(self, number: int) -> Vector:
        return memory.load(self.builder, INT64, self._word(number))

    def _constant(self, value: ir.Constant) -> Vector:
        number = self.schedule.first_constant + value.slot
        return self._fixed(number, memory.in_memory(value.dtype)).cast(value.dtype)

    def _fixed(self, number: int, dtype: DType) -> Vector:
        """An argument. What follows from such ones alone is worked out once."""
        word = self.builder.once(f"getelementptr i64, ptr %arguments, i64 {number}")
        return Vector(self.builder, dtype, 1, self.builder.once(f"load {type_name(dtype)}, ptr {word}"))

    def _pointer(self, number: int) -> str:
        return self.builder.load_pointer(self._word(number))

    def _in_region(self, region: Region, dtype: DType, index: Vector, lanes: Lanes) -> InMemory:
        return InMemory(self.builder, dtype, self.builder.element(self.regions[region], dtype, index), lanes)

    def _pitch(self, step: int | ir.Size, itemsize: int) -> Vector:
        """A stride in bytes."""
        return self._stride(step) * self.builder.literal(itemsize)

    def _stride(self, step: int | ir.Size) -> memory.Stride:
        return ir.number_of(step, self.sizes)

    def _offset(self, place: Place, index: ir.Index) -> tuple[Vector, memory.Stride | None]:
        """The index in the first lane, and its step from lane to lane if it has one."""
        offset = self.sizes[index.offset.slot]
        lane_stride = None
        for axis, step in index.steps:
            stride = self._stride(step)
            offset += place.indices[axis] * stride
            if axis == place.vector_axis:
                lane_stride = stride
        return offset, lane_stride

    def _pointer_to(
        self, place: Place, access: tuple[int, ir.Index, int | None], dtype: DType
    ) -> tuple[str, memory.Stride | None]:
        """As `_offset`. It takes in a gather's shift only if the place has an origin for it."""
        buffer, at, _ = access
        if place.strides and at.steps and isinstance(step := at.last_step, ir.Size):
            at = at._replace(steps=(*at.steps[:-1], (at.home, place.strides.get(step.slot, step))))
        if access not in place.origins:
            first, stride = self._offset(place, at)
            return self.builder.element(self.buffers[buffer], dtype, first), stride
        strides: dict[int | None, memory.Stride] = {axis: self._stride(step) for axis, step in at.steps}
        along = place.indices[at.home] * strides[at.home]
        return self.builder.element(place.origins[access], dtype, along), strides.get(place.vector_axis)

    def _address(
        self, place: Place, buffer: int, at: ir.Index, dtype: DType
    ) -> tuple[str, memory.Stride, Lanes]:
        pointer, stride = self._pointer_to(place, (buffer, at, None), dtype)
        if stride is None:
            return pointer, 1, ONE_LANE
        if isinstance(stride, int):
            self._prefetch(place, at, pointer, stride, dtype.itemsize)
        return pointer, stride, place.lanes

    def _prefetch(self, place: Place, at: ir.Index, pointer: str, stride: int, itemsize: int) -> None:
        """The hardware foresees whole vectors in a row, and may do best alone there. Others it may not."""
        if len(at.steps) != len(place.indices) - 1 or self.kernel.windows:  # it is in cache already
            return
        builder, tuning, nbytes = self.builder, self.target.tuning, place.lanes.width * stride * itemsize
        if at.home == place.vector_axis:
            is_stream = stride == 1 and at in self.schedule.streams and at not in self.schedule.reread
            if is_stream and tuning.prefetches_streams and not self.schedule.crossing:
                memory.prefetch(builder, pointer, nbytes, STREAM_AHEAD)
            elif stride > 1 or (place.lanes.used is not None and tuning.prefetches_row_ends):
                memory.prefetch(builder, pointer, nbytes, AHEAD)
            elif place.lanes.used is not None:
                is_short = self.sizes[at.home] < 2 * place.lanes.width
                memory.prefetch(builder, pointer, nbytes, is_short.where(builder.literal(AHEAD), 0))
            elif at in self.schedule.reread:
                self._prefetch_in_pass(place, at, pointer, itemsize)
            elif self.schedule.costs[at.home] > HEAVY_BODY and at in self.schedule.streams:
                memory.prefetch(builder, pointer, nbytes, AHEAD, level=2)  # its loads are too far apart
        elif at in place.leads:
            distance = place.leads[at].first + place.leads[at].step * place.indices[at.home]
            if place.lanes.used is not None:
                memory.prefetch(builder, pointer, nbytes, distance)
                return
            for earlier in range(tuning.prefetch_tries):
                further = distance + earlier * BETWEEN_TRIES
                memory.prefetch(builder, pointer, nbytes, further, tuning.column_cache)
        else:  # down a short column. Next come the columns beside it, or after short rows the next table.
            pitch = self._pitch(at.last_step, itemsize)
            distance = (pitch < SHORT_PITCH).where(pitch * self.sizes[at.home], tuning.next_columns)
            is_streamed = any(store.at == at for store in self.streamed)
            with builder.when(self._streams_nothing) if is_streamed else contextlib.nullcontext():
                memory.prefetch(builder, pointer, nbytes, distance, tuning.column_cache)

    def _far_enough(self, next_rows: Vector) -> Vector:
        """The bytes to them, or more if memory could not deliver short rows so soon."""
        least = self.target.tuning.next_rows
        return ((next_rows > 0) & (next_rows < least)).where(least, next_rows) if least else next_rows

    def _prefetch_in_pass(self, place: Place, at: ir.Index, pointer: str, itemsize: int) -> None:
        """Memory would idle while passes work in the cache. One asks for the next row, one for the result."""
        builder, width, passes = self.builder, place.lanes.width, self.schedule.reread[at]
        fits = self.sizes[at.home] <= CACHED_ROW // itemsize
        if at.home == passes[self.target.tuning.prefetching_pass]:
            next_row = self._far_enough(self._pitch(at.steps[-2][1], itemsize))
            memory.prefetch(builder, pointer, width * itemsize, fits.where(next_row, 0), level=2)
        is_first_load = next(each for each in self.schedule.reread if each.home == at.home) == at
        if not is_first_load or at.home != passes[-2] or self.streamed:
            return
        for store in self.schedule.row_stores:
            dtype, indices = self.kernel.values[store.value].dtype, dict(place.indices)
            indices[store.at.home] = fits.where(indices[at.home], 0)
            if all(axis in indices for axis, _ in store.at.steps):
                first, _ = self._offset(place._replace(indices=indices), store.at)
                row = builder.element(self.buffers[store.buffer], dtype, first)
                memory.prefetch(builder, row, width * dtype.itemsize, 0, level=2)

    def _leaf(self, place: Place, value: ir.Leaf) -> Vector:
        if isinstance(value, ir.Constant):
            return self._constant(value)
        if isinstance(value, ir.Load):
            address = self._address(place, value.buffer, value.at, value.dtype)
            return memory.load(self.builder, value.dtype, *address)
        if isinstance(value, ir.Gather):
            base, stride, shift, guard = self._gathered_from(place, value)
            lane_stride = stride if place.lanes.width > 1 else None
            return gather(value.dtype, base, lane_stride, place.lanes, shift, guard)
        first, stride = self._offset(place, value.at)
        if stride is None or place.lanes.width == 1:
            return first.cast(value.dtype)
        step = stride if isinstance(stride, int) else stride.cast(value.dtype)
        numbers = memory.lane_numbers(self.builder, place.lanes.width, value.dtype)
        return first.cast(value.dtype) + numbers * step

    def _gathered_from(
        self, place: Place, load: ir.Gather
    ) -> tuple[str, memory.Stride | None, Vector, Vector | None]:
        """As `_pointer_to`, with what is left of the shift, and the guard."""
        access = load.buffer, load.at, load.shift
        shift = self.zero if load.shift is None or access in place.origins else place.values[load.shift]
        guard = None if load.guard is None else place.values[load.guard]
        return *self._pointer_to(place, access, load.dtype), shift, guard

    def _finish(self, place: Place, homes: Sequence[int]) -> None:
        """Compute what these outer axes can, and make their stores."""
        self._compute(place, self.kernel.stored_values)
        self._store(place, homes)

    def _store(self, place: Place, homes: Sequence[int]) -> None:
        woven = self.schedule.woven if place.lanes.width > 1 and place.lanes.used is None else {}
        for store in self.kernel.stores:
            if store.at.home not in homes:
                continue
            if store not in woven or store.at.home != place.vector_axis:
                self._put(place, store, place.values[store.value])
            elif store == woven[store][0]:
                self._weave(place, woven[store])

    def _weave(self, place: Place, stores: Sequence[ir.Store]) -> None:
        """Store the channels of each element together, if they prove to lie in this order."""
        values = [place.values[store.value].splat(place.lanes.width) for store in stores]
        offsets = [self._offset(place.enter(store.at.home, self.zero), store.at)[0] for store in stores]
        in_order = functools.reduce(operator.and_, [b - a == 1 for a, b in itertools.pairwise(offsets)])
        with self.builder.when(in_order):
            pointer, _, _ = self._address(place, stores[0].buffer, stores[0].at, values[0].dtype)
            memory.store_woven(values, pointer)
        with self.builder.when(~in_order):
            for store, value in zip(stores, values):
                self._put(place, store, value)

    def _put(self, place: Place, store: ir.Store, value: Vector) -> None:
        pointer, stride, lanes = self._address(place, store.buffer, store.at, value.dtype)
        alignment = self.target.vector_bytes
        fills_registers = lanes.used is None and lanes.width * value.dtype.itemsize >= alignment
        if fills_registers and store in self.streamed:
            wide = value.cast(memory.in_memory(value.dtype)).splat(lanes.width)
            memory.stream(wide, pointer, self.unstreamed, alignment)
        else:
            memory.store(value, pointer, stride, lanes, may_mask=not self.schedule.stores_by_halves)
