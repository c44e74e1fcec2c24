"""Loads and stores of whole and partial vectors. No lane that is out of use ever touches memory.

Strided lanes go one by one: the gather and scatter instructions are slower than that on many CPUs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...graph.terms import BOOL, BYTE, INT64, DType
from .builder import Builder, Variable, Vector, type_suffix

Stride = int | Vector  # in elements, from one lane to the next

MAX_UNROLLED_LANES = 16
CACHE_LINE = 64
PREFETCH_DISTANCE = 3072


class Lanes(NamedTuple):
    width: int
    used: Vector | None = None  # how many are in use, from 1 to the width; None for all

    def in_use(self, builder: Builder) -> Vector:
        return builder.literal(self.width) if self.used is None else self.used

    def mask(self, builder: Builder) -> Vector:
        width, used = self.width, self.in_use(builder)
        if not builder.has_masks:
            return lane_numbers(builder, width, BYTE) < used.cast(BYTE)
        ones = builder.result(f"lshr i64 -1, {(64 - used).text}")
        narrow = ones if width == 64 else builder.result(f"trunc i64 {ones} to i{width}")
        return builder.value(BOOL, width, f"bitcast i{width} {narrow} to <{width} x i1>")


ONE_LANE = Lanes(1)


def lane_numbers(builder: Builder, width: int, dtype: DType = INT64) -> Vector:
    return builder.literals(range(width), dtype)


def in_memory(dtype: DType) -> DType:
    return BYTE if dtype == BOOL else dtype


def lane_by_lane(
    builder: Builder, lanes: Lanes, dtypes: Sequence[DType], compute: Callable[[Vector], Sequence[Vector]]
) -> list[Vector]:
    """Vectors whose lanes come from a loop of scalar code, given the number of the lane."""
    results = [builder.variable(builder.literal(0, in_memory(dtype)), lanes.width) for dtype in dtypes]
    with builder.count(builder.literal(0), lanes.in_use(builder)) as lane:
        for result, value in zip(results, compute(lane)):
            store(value, builder.element(result.pointer, value.dtype, lane), 1, ONE_LANE)
    return [result.get().cast(dtype) for result, dtype in zip(results, dtypes)]


def prefetch(builder: Builder, pointer: str, nbytes: int) -> None:
    """Ask for a stream's memory ahead of time. Some CPUs do not learn the pattern of masked accesses.

    For whole vectors in a row they do, and then this only slows them.
    """
    for line in range(0, nbytes, CACHE_LINE):
        ahead = builder.element(pointer, BYTE, builder.literal(PREFETCH_DISTANCE + line))
        builder.call_void("llvm.prefetch.p0", f"ptr {ahead}", "i32 0", "i32 3", "i32 1")


def address(builder: Builder, pointer: str) -> Vector:
    return builder.value(INT64, 1, f"ptrtoint ptr {pointer} to i64")


def stream(value: Vector, pointer: str, unless: Vector, alignment: int) -> None:
    """Store a whole vector past the caches, unless its address has one of these bits."""
    builder = value.builder
    # But for `volatile`, LLVM would merge the two. The locked addition that ends a task publishes the lines.
    builder.either(
        address(builder, pointer) & unless != 0,
        f"store {value}, ptr {pointer}, align 1",
        f"store volatile {value}, ptr {pointer}, align {alignment}, !nontemporal !{{i32 1}}",
    )


def _windows(width: int, stride: int) -> list[int]:
    """Where whole vectors must start to cover lanes at a small stride, and nothing beyond the last lane."""
    return [min(number * width, (width - 1) * (stride - 1)) for number in range(stride)]


def _load_interleaved(builder: Builder, dtype: DType, pointer: str, stride: int, width: int) -> Vector:
    result = builder.literal(0, dtype).splat(width)
    for start in _windows(width, stride):
        window = Variable(
            builder, dtype, width, builder.element(pointer, dtype, builder.literal(start))
        ).get()
        places = [lane * stride - start for lane in range(width)]
        result = result.shuffle(
            [width + at if 0 <= at < width else lane for lane, at in enumerate(places)], window
        )
    return result


def _masked_store(value: Vector, pointer: str, mask: Vector) -> None:
    name = f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
    value.builder.call_void(name, value, f"ptr {pointer}", "i32 1", mask)


def _store_interleaved(value: Vector, pointer: str, stride: int) -> None:
    builder = value.builder
    for start in _windows(value.lanes, stride):
        places = range(start, start + value.lanes)
        _masked_store(
            value.shuffle([place // stride for place in places]),
            builder.element(pointer, value.dtype, builder.literal(start)),
            builder.literals([place % stride == 0 for place in places], BOOL),
        )


def load(builder: Builder, dtype: DType, pointer: str, stride: Stride, lanes: Lanes) -> Vector:
    if dtype == BOOL:
        return load(builder, BYTE, pointer, stride, lanes).cast(BOOL)
    width, whole = lanes.width, lanes.used is None
    contiguous = isinstance(stride, int) and stride == 1
    if width == 1 or (contiguous and whole):
        return Variable(builder, dtype, width, pointer).get()
    result = builder.literal(0, dtype).splat(width)
    if contiguous and builder.has_masks:
        name = f"llvm.masked.load.{type_suffix(dtype, width)}.p0"
        return builder.call(name, dtype, width, f"ptr {pointer}", "i32 1", lanes.mask(builder), result)
    if isinstance(stride, int) and whole:
        return _load_interleaved(builder, dtype, pointer, stride, width)

    def element(lane: Vector) -> Vector:
        return load(builder, dtype, builder.element(pointer, dtype, lane * stride), 1, ONE_LANE)

    if not whole or width > MAX_UNROLLED_LANES:
        return lane_by_lane(builder, lanes, [dtype], lambda lane: [element(lane)])[0]
    for lane in map(builder.literal, range(width)):
        result = builder.value(dtype, width, f"insertelement {result}, {element(lane)}, {lane}")
    return result


def store(value: Vector, pointer: str, stride: Stride, lanes: Lanes) -> None:
    builder, width, whole = value.builder, lanes.width, lanes.used is None
    dtype = in_memory(value.dtype)
    value = value.cast(dtype).splat(width)
    contiguous = isinstance(stride, int) and stride == 1
    if width == 1 or (contiguous and whole):
        Variable(builder, dtype, width, pointer).set(value)
    elif contiguous and builder.has_masks:
        _masked_store(value, pointer, lanes.mask(builder))
    elif isinstance(stride, int) and whole and builder.has_masks:
        _store_interleaved(value, pointer, stride)
    elif whole and width <= MAX_UNROLLED_LANES:
        for lane in map(builder.literal, range(width)):
            store(value.lane(lane), builder.element(pointer, dtype, lane * stride), 1, ONE_LANE)
    else:
        spilled = builder.variable(value)
        with builder.count(builder.literal(0), lanes.in_use(builder)) as lane:
            element = load(builder, dtype, builder.element(spilled.pointer, dtype, lane), 1, ONE_LANE)
            store(element, builder.element(pointer, dtype, lane * stride), 1, ONE_LANE)
