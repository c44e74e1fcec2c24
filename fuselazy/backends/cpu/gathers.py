"""Loads at computed offsets, and the cuts in a loop that keep those offsets the same in all lanes."""

from ...graph.terms import DType
from . import memory
from .builder import Builder
from .memory import MAX_UNROLLED_LANES, ONE_LANE, Lanes, Stride
from .vectors import Vector


def _guarded(
    builder: Builder, dtype: DType, pointer: str, stride: Stride, lanes: Lanes, guard: Vector | None
) -> Vector:
    if guard is None:
        return memory.load(builder, dtype, pointer, stride, lanes)
    result = builder.variable(builder.literal(0, dtype), lanes.width)
    with builder.when(guard):
        result.set(memory.load(builder, dtype, pointer, stride, lanes))
    return result.get()


def _each_lane(dtype: DType, base: str, offsets: Vector, lanes: Lanes, guard: Vector | None) -> Vector:
    builder = offsets.builder

    def element(lane: Vector) -> Vector:
        pointer = builder.element(base, dtype, offsets.lane(lane))
        return _guarded(builder, dtype, pointer, 1, ONE_LANE, None if guard is None else guard.lane(lane))

    if lanes.width > MAX_UNROLLED_LANES or guard is not None:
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
    guard_is_uniform = guard is None or guard.lanes == 1

    def together() -> Vector:
        pointer = builder.element(base, dtype, shift.lane(builder.literal(0)))
        if stride is None:
            return _guarded(builder, dtype, pointer, 1, ONE_LANE, guard)
        return _guarded(builder, dtype, pointer, stride, lanes, guard)

    def apart() -> Vector:
        offsets = shift if stride is None else memory.lane_numbers(builder, lanes.width) * stride + shift
        return _each_lane(dtype, base, offsets, lanes, guard)

    if guard_is_uniform and shift.lanes == 1:
        return together()
    if not guard_is_uniform or stride is None:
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
