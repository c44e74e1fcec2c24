"""Evenly spaced numbers, between two numbers or between the elements of two arrays."""

from typing import Any

import numpy

from ...graph.terms import FLOAT32, FLOAT64, FUSED_DTYPES
from ..array import is_recorded
from ..building import errors_are_trapped
from ..elementwise import where
from ..operands import along, as_source, axis_or_none, is_integer, is_large, is_range_bound, size_of
from .broadcasts import positions_below
from .table import on_any_device, routine


def _end_or_none(value: Any) -> Any:
    if is_range_bound(value):
        return value
    array = as_source(value)
    is_plain = array is not None and array.ndim and array.dtype.kind in "iuf" and not is_recorded(array)
    return array if is_plain and array.flags.c_contiguous else None


def _spaced(start: Any, stop: Any, count: int, endpoint: Any) -> Any:
    """Along a new first axis."""
    probes = [each if is_range_bound(each) else numpy.zeros(1, each.dtype) for each in (start, stop)]
    dtype, steps = numpy.linspace(probes[0], probes[1], 0).dtype, count - 1 if endpoint else count
    if dtype not in (FLOAT32, FLOAT64):
        return None
    span = numpy.subtract(stop, start, dtype=dtype)
    positions, step = along(positions_below(count), 0, span.ndim + 1), span / steps
    scale = positions.astype(dtype)
    line = (scale / steps * span if (step == 0).any() else scale * step) + start
    return where(positions == steps, stop, line) if endpoint else line


def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if not is_integer(num) or num < 2 or not is_large(int(num) * max(size_of(start), size_of(stop))):
        return None
    if retstep or errors_are_trapped() or not (dtype is None or numpy.dtype(dtype) in FUSED_DTYPES):
        return None
    start, stop = map(_end_or_none, (start, stop))
    if start is None or stop is None or (line := _spaced(start, stop, int(num), endpoint)) is None:
        return None
    if (axis := axis_or_none(axis, line.ndim)) is None:
        return None
    line = numpy.moveaxis(line, 0, axis) if axis else line
    if dtype is None:
        return line
    return (numpy.floor(line) if numpy.dtype(dtype).kind in "iu" else line).astype(dtype, copy=False)


routine("linspace")(on_any_device(_linspace, numpy.linspace))
