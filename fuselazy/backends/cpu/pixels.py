"""Printing the loads of pixels that lie apart, as in a mirrored image or in `colours[labels]`.

Each lane loads its three or four bytes as one word, if they prove to adjoin.
"""

import functools

from ...graph.formulas import maximum, minimum
from ...graph.terms import BOOL, BYTE, UINT32
from ...loops import ir
from . import memory
from .elements import Place, opaque
from .schedule import Schedule
from .small_tables import SmallTablePrinter
from .vectors import WORD, Vector

MIN_CHANNELS = 3
MIN_LANES = 16  # fewer are as quickly loaded byte by byte

Channel = ir.Load | ir.Gather
Pixel = dict[int, Channel]  # by the numbers of their values

_ANY = ir.Size(0)


def _without_sizes(load: Channel) -> Channel:
    steps = tuple([(axis, _ANY if isinstance(step, ir.Size) else step) for axis, step in load.at.steps])
    return load._replace(at=ir.Index(_ANY, steps))


def _find_pixels(schedule: Schedule) -> dict[ir.Leaf, Pixel]:
    """The loads of bytes that may be the channels of one."""
    if schedule.rounds:  # in another round they may be of different arrays
        return {}
    groups, copied = dict[Channel, Pixel](), {*schedule.banded, *schedule.straightened}
    for number, load in enumerate(schedule.kernel.values):
        if not isinstance(load, ir.Load | ir.Gather) or load.dtype.itemsize > 1 or load in copied:
            continue
        if isinstance(load, ir.Load) or load.guard is None:
            groups.setdefault(_without_sizes(load), {})[number] = load
    pixels = [pixel for pixel in groups.values() if MIN_CHANNELS <= len(pixel) <= WORD]
    return {load: pixel for pixel in pixels for load in pixel.values()}


def _word_by_word(start: Vector, step: Vector | None, width: int, channels: int) -> Vector:
    """With no step, `start` has the address of every lane.

    Three bytes come with the one that makes them two aligned pairs, which is never on another page.
    """
    builder, odd, low_bits = start.builder, int(channels < WORD), start.cast(UINT32)
    if step is None:
        even = start & ~odd
        addresses = [even.lane(builder.literal(lane)) for lane in range(width)]
    else:
        start = opaque(start)
        addresses = [(start + step * lane) & ~odd for lane in range(width)]
        low_bits += memory.lane_numbers(builder, width, UINT32) * step.cast(UINT32)
    words = builder.literal(0, UINT32).splat(width)
    for lane, address in enumerate(addresses):
        word = memory.load(builder, UINT32, builder.result(f"inttoptr {address} to ptr"))
        words = words.with_lane(lane, word)
    return words >> (low_bits & odd) * 8


class PixelPrinter(SmallTablePrinter):
    @functools.cached_property
    def _pixels(self) -> dict[ir.Leaf, Pixel]:
        return _find_pixels(self.schedule)

    def _leaf(self, place: Place, value: ir.Leaf) -> Vector:
        if value not in self._pixels or place.lanes.width < MIN_LANES or place.lanes.used is not None:
            return super()._leaf(place, value)
        builder, pixel = self.builder, self._pixels[value]
        first, *others = pixel.values()
        if (by_words := self._are_words_quicker(place, first)) is None:
            return super()._leaf(place, value)
        for other in others:
            for (_, step), (_, own) in zip(first.at.steps, other.at.steps):
                if isinstance(step, ir.Size):
                    by_words &= self.sizes[step.slot] == self._stride(own)
        offsets = [self.sizes[load.at.offset.slot] for load in pixel.values()]
        lowest = functools.reduce(minimum, offsets)
        by_words &= functools.reduce(maximum, offsets) - lowest == len(pixel) - 1
        channels = {n: builder.variable(builder.literal(0, BYTE), place.lanes.width) for n in pixel}
        # At a stride, the channels of a plain image are commoner, and must keep their registers.
        with builder.when(by_words, rarely=isinstance(first, ir.Load)):
            words = self._words(place, first, lowest - offsets[0], len(pixel))
            for channel, offset in zip(channels.values(), offsets):
                channel.set((words >> ((offset - lowest) * 8).cast(UINT32)).cast(BYTE))
        with builder.when(~by_words):
            for number, load in pixel.items():
                channels[number].set(super()._leaf(place, load).cast(BYTE))
        for number, channel in channels.items():
            place.values.setdefault(number, channel.get().cast(value.dtype))
        return next(place.values[number] for number, load in pixel.items() if load == value)

    def _are_words_quicker(self, place: Place, load: Channel) -> Vector | None:
        """Than bytes, which at small strides are shuffled. None if they never are."""
        step = next((step for axis, step in load.at.steps if axis == place.vector_axis), None)
        if any(place.values[each].lanes > 1 for each in ir.operands_of(load)):
            if step is not None:
                return None
            if isinstance(load, ir.Gather) and load in self._lookups:  # registers are quicker still
                return self._count_if_small(place, load) == 0
            return self._literal(True, BOOL)
        if not isinstance(step, ir.Size):
            return None
        stride = self.sizes[step.slot]
        return (stride < -1) | (stride > memory.MAX_CHANNELS)

    def _words(self, place: Place, load: Channel, moved: Vector, channels: int) -> Vector:
        builder = self.builder
        if isinstance(load, ir.Gather):
            pointer, stride, shift, _ = self._gathered_from(place, load)
        else:
            (pointer, stride), shift = self._pointer_to(place, (load.buffer, load.at, None), BYTE), self.zero
        start = memory.address(builder, pointer) + moved + shift
        return _word_by_word(
            start, None if stride is None else self.zero + stride, place.lanes.width, channels
        )
