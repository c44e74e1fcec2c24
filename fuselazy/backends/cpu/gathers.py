"""Loads at computed offsets, and the cuts in a loop that keep those offsets the same in all lanes."""

import functools
from collections.abc import Callable

from ...graph.terms import BOOL, BYTE, DType
from . import memory
from .memory import ONE_LANE, Lanes, Stride
from .vectors import Vector


def _guarded(guard: Vector, dtype: DType, width: int, load: Callable[[], Vector]) -> Vector:
    result = guard.builder.variable(guard.builder.literal(0, dtype), width)
    with guard.builder.when(guard):
        result.set(load())
    return result.get()


def _each_lane(dtype: DType, base: str, offsets: Vector, lanes: Lanes, guard: Vector | None) -> Vector:
    builder = offsets.builder

    def element(lane: Vector) -> Vector:
        pointer = builder.element(base, dtype, offsets.lane(lane))
        load = functools.partial(memory.load, builder, dtype, pointer)
        return load() if guard is None else _guarded(guard.lane(lane), dtype, 1, load)

    if guard is not None:
        return memory.lane_by_lane(builder, lanes, [dtype], lambda lane: [element(lane)])[0]
    if lanes.used is not None:
        # The idle lanes repeat the first. After a loop over the others, the vector would wait for its stores.
        offsets = lanes.mask(builder).where(offsets, offsets.lane(builder.literal(0)))
    result = builder.literal(0, dtype).splat(lanes.width)
    for lane in range(lanes.width):
        result = result.with_lane(lane, element(builder.literal(lane)))
    return result


def gather(
    dtype: DType, base: str, stride: Stride | None, lanes: Lanes, shift: Vector, guard: Vector | None
) -> Vector:
    """The elements at `base + lane * stride + shift`, and zero where the guard is false."""
    builder = shift.builder
    if dtype == BOOL:  # a mask register takes in its lanes slowly
        return gather(BYTE, base, stride, lanes, shift, guard).cast(BOOL)
    if guard is not None and guard.lanes == 1:
        width = 1 if stride is None and shift.lanes == 1 else lanes.width
        return _guarded(guard, dtype, width, lambda: gather(dtype, base, stride, lanes, shift, None))

    def together() -> Vector:
        pointer = builder.element(base, dtype, shift.lane(builder.literal(0)))
        return memory.load(builder, dtype, pointer, *((1, ONE_LANE) if stride is None else (stride, lanes)))

    def apart() -> Vector:
        offsets = shift if stride is None else memory.lane_numbers(builder, lanes.width) * stride + shift
        return _each_lane(dtype, base, offsets, lanes, guard)

    if guard is None and shift.lanes == 1:
        return together()
    if guard is not None or stride is None:
        return apart()
    # It moves with the lanes and is shifted too, as in a padded array: mostly by the same in all of them.
    result = builder.variable(builder.literal(0, dtype), lanes.width)
    differ = (shift != shift.lane(builder.literal(0))).any()
    with builder.when(differ):
        result.set(apart())
    with builder.when(~differ):
        result.set(together())
    return result.get()


def steps_until_change(position: Vector, stride: Stride, threshold: Vector, most: Vector) -> Vector:
    """For how many steps, up to `most`, `position >= threshold` stays as it is now."""
    gap = threshold - position
    if isinstance(stride, int) and stride == 1:
        steps, changes = gap, gap > 0
    else:
        step = position.coerce(stride)
        steps, changes = (step > 0).where(gap - 1, gap) / step + 1, (step > 0) == (gap > 0)
    return (changes & (steps < most)).where(steps, most)
