"""Loads and stores of whole and partial vectors. No lane that is out of use ever touches memory.

Strided lanes go one by one: the gather and scatter instructions are slower than that on many CPUs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy

from ...graph.formulas import minimum
from ...graph.terms import BOOL, BYTE, INT32, INT64, DType
from .builder import Builder, Variable
from .vectors import WORD, Vector, type_suffix

Stride = int | Vector  # in elements, from one lane to the next

MAX_UNROLLED_LANES = 16
FEW_LANES = 4
MAX_CHANNELS = 4
HALF_REGISTER = 16  # bytes
CACHE_LINE = 64


class Lanes(NamedTuple):
    width: int
    used: Vector | None = None  # how many are in use, from 1 to the width; None for all

    def in_use(self, builder: Builder) -> Vector:
        return builder.literal(self.width) if self.used is None else self.used

    def mask(self, builder: Builder) -> Vector:
        width, used = self.width, self.in_use(builder)
        if not builder.has_masks:
            dtype = numpy.dtype(f"i{min(max(32 // width, 1), WORD)}")  # as wide as the lanes mostly are
            return lane_numbers(builder, width, dtype) < used.cast(dtype)
        ones = builder.result(f"lshr i64 -1, {(64 - used).text}")
        narrow = ones if width == 64 else builder.result(f"trunc i64 {ones} to i{width}")
        return builder.value(BOOL, width, f"bitcast i{width} {narrow} to <{width} x i1>")


ONE_LANE = Lanes(1)


def lanes_for(count: Vector, width: int) -> Lanes:
    """With one in use for each of so many elements, as far as they reach."""
    return Lanes(width, minimum(count, count.builder.literal(width)))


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
            store(value, builder.element(result.pointer, value.dtype, lane))
    return [result.get().cast(dtype) for result, dtype in zip(results, dtypes)]


def prefetch(builder: Builder, pointer: str, nbytes: int, distance: int | Vector, level: int = 1) -> None:
    """Ask for the memory that lies so many bytes ahead, in one level of the cache."""
    for line in range(0, nbytes, CACHE_LINE):
        ahead = builder.element(pointer, BYTE, builder.literal(line) + distance)
        builder.call_void("llvm.prefetch.p0", f"ptr {ahead}", "i32 0", f"i32 {4 - level}", "i32 1")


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


def overwrite(value: Vector, pointer: str) -> None:
    """Store every lane. LLVM would mask those that stay the same, which is slow on AMD's AVX2."""
    kind = "" if value.builder.has_masks else "volatile "
    value.builder.emit(f"store {kind}{value.cast(in_memory(value.dtype))}, ptr {pointer}, align 1")


def _masked_load(builder: Builder, dtype: DType, pointer: str, mask: Vector) -> Vector:
    name = f"llvm.masked.load.{type_suffix(dtype, mask.lanes)}.p0"
    zeros = builder.literal(0, dtype).splat(mask.lanes)
    return builder.call(name, dtype, mask.lanes, f"ptr {pointer}", "i32 1", mask, zeros)


def load_first(builder: Builder, dtype: DType, pointer: str, width: int, count: Vector) -> Vector:
    """With AVX-512. The count may be 0, and the width more than a mask register has."""
    places = numpy.dtype(f"i{max(dtype.itemsize, 2)}")
    return _masked_load(builder, dtype, pointer, lane_numbers(builder, width, places) < count.cast(places))


def _masked_store(value: Vector, pointer: str, mask: Vector) -> None:
    name = f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
    value.builder.call_void(name, value, f"ptr {pointer}", "i32 1", mask)


def _can_mask(builder: Builder, dtype: DType) -> bool:
    return builder.has_masks or (builder.masks_words and dtype.itemsize >= WORD)


def _load_by_words(builder: Builder, dtype: DType, pointer: str, lanes: Lanes) -> Vector:
    """The words that narrow lanes fill, and then the lanes left over. The last of those may repeat."""
    per_word, used = WORD // dtype.itemsize, lanes.in_use(builder)
    last, bits = builder.literal(0, INT32), numpy.dtype(f"u{dtype.itemsize}")
    for place in range(per_word - 1):
        lane = minimum((used & -per_word) + place, used - 1)
        part = Variable(builder, bits, 1, builder.element(pointer, bits, lane)).get()
        last |= part.cast(INT32) << 8 * dtype.itemsize * place
    words = Lanes(lanes.width // per_word, used / per_word)

    def with_words() -> Vector:
        return words.mask(builder).where(load(builder, INT32, pointer, 1, words), last)

    if builder.masks_words:  # a mask may leave out all of them
        return with_words().viewed(dtype)
    return builder.choose(used >= per_word, with_words, lambda: last).viewed(dtype)


def _store_by_halves(value: Vector, pointer: str, used: Vector) -> None:
    """A plain store for each bit of the number. Rows are mostly alike, so the CPU foresees the branches."""
    builder, dtype = value.builder, value.dtype
    with builder.when(used == value.lanes):
        Variable(builder, dtype, value.lanes, pointer).set(value)
    while half := value.lanes // 2:
        low, high = value.halves()
        rest = builder.variable(low)
        with builder.when(used & half != 0):
            Variable(builder, dtype, half, builder.element(pointer, dtype, used & -value.lanes)).set(low)
            rest.set(high)
        value = rest.get()


def _windows(builder: Builder, lanes: Lanes, stride: int) -> Iterator[tuple[int, Vector | None]]:
    """Where vectors start that cover lanes at a small stride, with masks if they may pass the last lane."""
    width = lanes.width
    for start in range(0, stride * width, width):
        if lanes.used is None:
            yield min(start, (width - 1) * (stride - 1)), None
        else:
            owners = builder.literals([place // stride for place in range(start, start + width)], BYTE)
            is_lane = builder.literals([place % stride == 0 for place in range(start, start + width)], BOOL)
            yield start, (owners < lanes.used.cast(BYTE)) & is_lane


def _load_interleaved(builder: Builder, dtype: DType, pointer: str, stride: int, lanes: Lanes) -> Vector:
    width = lanes.width
    result = builder.literal(0, dtype).splat(width)
    for start, mask in _windows(builder, lanes, stride):
        first = builder.element(pointer, dtype, builder.literal(start))
        if mask is None:
            window = Variable(builder, dtype, width, first).get()
        else:
            window = _masked_load(builder, dtype, first, mask)
        places = [lane * stride - start for lane in range(width)]
        result = result.shuffle(
            [width + at if 0 <= at < width else lane for lane, at in enumerate(places)], window
        )
    return result


def _store_interleaved(value: Vector, pointer: str, stride: int, lanes: Lanes) -> None:
    builder = value.builder
    for start, mask in _windows(builder, lanes, stride):
        places = range(start, start + value.lanes)
        _masked_store(
            value.shuffle([place // stride for place in places]),
            builder.element(pointer, value.dtype, builder.literal(start)),
            builder.literals([place % stride == 0 for place in places], BOOL) if mask is None else mask,
        )


def turned(rows: Sequence[Vector]) -> Sequence[Vector]:
    """The transpose of a square, or of half of one.

    AVX2 is slow between the halves of a register, so they first move whole.
    """
    rows, side = list(rows), len(rows)
    if side > rows[0].lanes:
        return _turned_side_by_side([a.shuffle(range(side), b) for a, b in zip(rows, rows[side // 2 :])])
    if side < rows[0].lanes:
        return [half for halves in zip(*map(Vector.halves, _turned_side_by_side(rows))) for half in halves]
    part = min(side, HALF_REGISTER // rows[0].dtype.itemsize) if rows[0].builder.is_avx2 else side
    reach = side // 2
    while reach >= part:
        picks = [lane + side - reach if lane & reach else lane for lane in range(side)]
        for top in [each for each in range(side) if not each & reach]:
            upper, lower = rows[top], rows[top + reach]
            rows[top], rows[top + reach] = (
                upper.shuffle([n + more for n in picks], lower) for more in (0, reach)
            )
        reach //= 2
    return [row for top in range(0, side, part) for row in _turned_side_by_side(rows[top : top + part])]


def _turned_side_by_side(rows: Sequence[Vector]) -> Sequence[Vector]:
    """Each square in these rows, by interleaving its two halves once for each bit of its side."""
    side = len(rows)
    half = side // 2
    for _ in range(half.bit_length()):
        rows = [row for pair in zip(rows[:half], rows[half:]) for row in _interleaved(*pair, side)]
    return rows


def _interleaved(first: Vector, second: Vector, group: int) -> list[Vector]:
    """Within each group of so many lanes: their lower halves, and then their upper ones."""
    lanes, half = first.lanes, group // 2
    picks = [left + n + start for left in range(0, lanes, group) for n in range(half) for start in (0, lanes)]
    return [first.shuffle([n + more for n in picks], second) for more in (0, half)]


def _load_if_usual(
    dtype: DType, pointer: str, stride: Vector, width: int, other: Callable[[], Vector]
) -> Vector:
    """Narrow lanes are worth a branch for a flip, for every other pixel, and for one channel of an image."""
    builder = stride.builder
    result = Variable(builder, dtype, width)
    for usual in -1, *range(2, MAX_CHANNELS + 1):
        with builder.when(stride == usual):
            result.set(load(builder, dtype, pointer, usual, Lanes(width)))
    with builder.when((stride != -1) & ((stride < 2) | (stride > MAX_CHANNELS))):
        result.set(other())
    return result.get()


def _first_lane(builder: Builder, dtype: DType, pointer: str) -> str:
    """Of bytes, LLVM would step a pointer for each lane along the loop, and run out of registers."""
    return builder.result(f"freeze ptr {pointer}") if dtype.itemsize == 1 else pointer


def load(builder: Builder, dtype: DType, pointer: str, stride: Stride = 1, lanes: Lanes = ONE_LANE) -> Vector:
    if dtype == BOOL:
        return load(builder, BYTE, pointer, stride, lanes).cast(BOOL)
    width, whole = lanes.width, lanes.used is None
    contiguous = isinstance(stride, int) and stride == 1
    if width == 1 or (contiguous and whole):
        return Variable(builder, dtype, width, pointer).get()
    if contiguous and _can_mask(builder, dtype):
        return _masked_load(builder, dtype, pointer, lanes.mask(builder))
    if contiguous and dtype.itemsize < WORD < width * dtype.itemsize:
        return _load_by_words(builder, dtype, pointer, lanes)
    if isinstance(stride, int) and stride == -1 and whole:
        last = builder.element(pointer, dtype, builder.literal(1 - width))
        return Variable(builder, dtype, width, last).get().shuffle(range(width)[::-1])
    if isinstance(stride, int) and stride > 0 and (whole or _can_mask(builder, dtype)):
        return _load_interleaved(builder, dtype, pointer, stride, lanes)

    def element(first: str, lane: Vector) -> Vector:
        return load(builder, dtype, builder.element(first, dtype, lane * stride))

    def in_a_loop() -> Vector:
        return lane_by_lane(builder, lanes, [dtype], lambda lane: [element(pointer, lane)])[0]

    def unrolled() -> Vector:
        result, first = builder.literal(0, dtype).splat(width), _first_lane(builder, dtype, pointer)
        for lane in range(width):
            place = builder.literal(lane)
            if lanes.used is not None:
                place = minimum(place, lanes.used - 1)
            result = result.with_lane(lane, element(first, place))
        return result

    if not whole and width <= FEW_LANES:  # after a loop, the vector would wait for its stores
        return unrolled()
    if not whole or isinstance(stride, int):
        return in_a_loop()
    if width > MAX_UNROLLED_LANES:
        return _load_if_usual(dtype, pointer, stride, width, in_a_loop)
    if dtype.itemsize == 1 and builder.masks_words:
        return _load_if_usual(dtype, pointer, stride, width, unrolled)
    return unrolled()


def store(
    value: Vector, pointer: str, stride: Stride = 1, lanes: Lanes = ONE_LANE, may_mask: bool = True
) -> None:
    builder, width, whole = value.builder, lanes.width, lanes.used is None
    dtype = in_memory(value.dtype)
    value = value.cast(dtype).splat(width)
    contiguous = isinstance(stride, int) and stride == 1
    if width == 1 or (contiguous and whole):
        Variable(builder, dtype, width, pointer).set(value)
    elif contiguous and may_mask and _can_mask(builder, dtype):
        _masked_store(value, pointer, lanes.mask(builder))
    elif contiguous:
        _store_by_halves(value, pointer, lanes.in_use(builder))
    elif isinstance(stride, int) and builder.has_masks:
        _store_interleaved(value, pointer, stride, lanes)
    elif isinstance(stride, Vector) and builder.has_masks and whole and dtype.itemsize == 1:
        for usual in range(2, MAX_CHANNELS + 1):  # as into one channel of an image
            with builder.when(stride == usual):
                _store_interleaved(value, pointer, usual, lanes)
        with builder.when((stride < 2) | (stride > MAX_CHANNELS)):
            _store_one_by_one(value, pointer, stride, lanes)
    else:
        _store_one_by_one(value, pointer, stride, lanes)


def store_woven(channels: Sequence[Vector], pointer: str) -> None:
    """The first lane of each, then the second of each, and so on."""
    count, width, run = len(channels), channels[0].lanes, 1
    if count == 2 and channels[0].is_float and channels[0].builder.is_avx2:
        # First within the halves of registers. In one step, LLVM would move every lane between them.
        run = min(width, HALF_REGISTER // channels[0].dtype.itemsize)
        channels = [each.hidden() for each in _interleaved(channels[0], channels[1], run)]
    padded = [*channels, *channels][: 1 << (count - 1).bit_length()]
    while len(padded) > 1:
        padded = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(padded[::2], padded[1::2])]
    firsts = [channel * width + lane for lane in range(0, width, run) for channel in range(count)]
    picks = [first + lane for first in firsts for lane in range(run)]
    store(padded[0].cast(in_memory(padded[0].dtype)).shuffle(picks), pointer, 1, Lanes(count * width))


def _store_one_by_one(value: Vector, pointer: str, stride: Stride, lanes: Lanes) -> None:
    builder, dtype, width = value.builder, value.dtype, lanes.width
    if lanes.used is None and width <= MAX_UNROLLED_LANES:
        first = _first_lane(builder, dtype, pointer)
        for lane in map(builder.literal, range(width)):
            store(value.lane(lane), builder.element(first, dtype, lane * stride))
    else:
        spilled = builder.variable(value)
        with builder.count(builder.literal(0), lanes.in_use(builder)) as lane:
            element = load(builder, dtype, builder.element(spilled.pointer, dtype, lane))
            store(element, builder.element(pointer, dtype, lane * stride))
