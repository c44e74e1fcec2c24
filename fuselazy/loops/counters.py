"""Keeping positions and counts in int32 while a reduction runs.

Beside elements of up to 4 bytes, NumPy's int64 takes two registers for their one, and a mask must be widened
to reach it. Only a reduction of 2**31 elements or more needs that, and so gets a kernel of its own.
"""

import math
from collections.abc import Sequence

from ..graph.orders import TALLY
from ..graph.reducers import REDUCERS
from ..graph.terms import BOOL, FLOAT64, INT32, INT64
from . import ir

MAX_COUNT = (1 << 31) - 1
_SUMS = (("sum", INT64), ("float_sum", FLOAT64))  # the second is a mean's, and is as exact


def with_short_counters(kernel: ir.Kernel, sizes: Sequence[int]) -> ir.Kernel:
    reductions = {
        number: value
        for number, value in enumerate(kernel.values)
        if isinstance(value, ir.Reduce) and (_finds_position(kernel, value) or _counts(kernel, value))
        if len(value.terms) * _length(kernel, value.loop, sizes) <= MAX_COUNT
    }
    counters = {term[-1] for value in reductions.values() for term in value.terms}
    selects = _selects_short_items(kernel, sizes)
    if selects and kernel.selection:
        counters.add(kernel.selection.position)
    if not counters:
        return kernel

    # A counter may have other readers, so its short form is one more value, which comes just before it.
    values: list[ir.Value] = []
    moved: list[int] = []
    for number, old in enumerate(kernel.values):
        value = ir.renumbered(old, moved)
        if number in counters:
            values.append(value._replace(dtype=INT32))
        elif number in reductions and isinstance(value, ir.Reduce):
            terms = tuple([(*others, counter - 1) for *others, counter in value.terms])
            reducer = value.reducer if REDUCERS[value.reducer].indexed else "sum"
            values.append(ir.Reduce(INT32, reducer, value.loop, terms))
            value = ir.Cast(value.dtype, (len(values) - 1,))
        moved.append(len(values))
        values.append(value)
    kernel = ir.with_values(kernel, values, moved)
    if selects and kernel.selection:
        kernel = kernel._replace(selection=kernel.selection._replace(position=kernel.selection.position - 1))
    return ir.pruned(kernel)


def _length(kernel: ir.Kernel, loop: int | None, sizes: Sequence[int]) -> int:
    return 1 if loop is None else math.prod(sizes[axis] for axis in kernel.loops[loop].axes)


def _is_short(value: ir.Value) -> bool:
    return value.dtype.itemsize <= INT32.itemsize


def _finds_position(kernel: ir.Kernel, value: ir.Reduce) -> bool:
    return REDUCERS[value.reducer].indexed and _is_short(kernel.values[value.terms[0][0]])


def _counts(kernel: ir.Kernel, value: ir.Reduce) -> bool:
    """Whether it sums bools that come from short elements. Ranges may visit one any number of times."""
    if (value.reducer, value.dtype) not in _SUMS or kernel.running or kernel.ranges:
        return False
    casts = [kernel.values[each] for each in value.operands]
    return all(
        isinstance(each, ir.Cast)
        and kernel.values[each.operands[0]].dtype == BOOL
        and lane_bytes(kernel, each.operands[0]) <= INT32.itemsize
        for each in casts
    )


def lane_bytes(kernel: ir.Kernel, number: int) -> int:
    """Of a value in a vector. A bool is as wide as what was compared to make it."""
    found = [number]
    for each in found:
        if (value := kernel.values[each]).dtype == BOOL:
            found += [operand for operand in ir.operands_of(value) if operand not in found]
    return max(kernel.values[each].dtype.itemsize for each in found)


def _selects_short_items(kernel: ir.Kernel, sizes: Sequence[int]) -> bool:
    selection = kernel.selection
    if selection is None or selection.order == TALLY or not _is_short(kernel.values[selection.value]):
        return False
    main = next(number for number, loop in enumerate(kernel.loops) if loop.parent < kernel.outer)
    return _length(kernel, main, sizes) <= MAX_COUNT
