"""`cumsum`, `cumprod` and `accumulate`, which go through an axis in order, as NumPy does."""

import functools
from typing import Any

import numpy

from ...graph import build
from ...graph.layout import iteration_order
from ...graph.reducers import reducer_for
from ...graph.terms import FUSED_DTYPES
from ...graph.views import dense
from ..array import is_on_gpu, layout_of
from ..building import errors_are_trapped, is_small, operand, wants_kernel
from ..mapping import deliver
from ..operands import as_source, written_to
from .table import routine

_REDUCERS = {numpy.add: "sum", numpy.multiply: "prod", numpy.minimum: "min", numpy.maximum: "max"}

# A GPU has a thread for each line, so it cuts a few long sums into pieces.
FEW_LINES = 1024
LONG_LINE = 4096
PIECE_STEP = 16  # so that pieces are whole packs


def _sum_in_pieces(lines: Any, dtype: Any) -> Any:
    """Along the last axis, in pieces of pieces.

    What comes before a piece is the very value in which the last one ended, so a sum of positive numbers
    never falls.
    """
    *leading, length = lines.shape
    piece = -(-round(length ** (1 / 3)) // PIECE_STEP) * PIECE_STEP
    zeros = functools.partial(numpy.zeros, dtype=dtype)
    padding = numpy.broadcast_to(zeros(()), (*leading, -length % piece**2))
    padded = numpy.concatenate([lines, padding], -1, dtype=dtype, casting="unsafe")

    def before(ends: Any) -> Any:
        return numpy.concatenate([-zeros((*ends.shape[:-1], 1)), ends[..., :-1]], -1).cumsum(-1, dtype)

    total: Any = padded.reshape(*leading, -1, piece, piece).cumsum(-1, dtype)
    total = before(total[..., -1])[..., None] + total
    total = before(total[..., -1, -1])[..., None, None] + total
    return total.reshape(*leading, -1)[..., :length]


@routine("ufunc.accumulate")
def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    if out is not None:
        return written_to(out, accumulate(ufunc, array, axis, dtype))
    source: Any = None if is_small(array) or ufunc not in _REDUCERS else as_source(array)
    if source is None or not isinstance(axis, int | numpy.integer) or not wants_kernel([source]):
        return None
    dtype = ufunc.accumulate(numpy.zeros((1,) * source.ndim, source.dtype), axis, dtype).dtype
    axis = int(axis) % source.ndim
    length = source.shape[axis]
    if dtype not in FUSED_DTYPES or errors_are_trapped():
        return None
    if source.dtype.kind == "c" != dtype.kind or (dtype.kind == "c" and ufunc is numpy.multiply):
        return None  # NumPy warns of the first; in the second, a leading factor of 1 would spoil infinities
    layout = dense(source.shape, iteration_order([layout_of(source).broadcast(source.shape)]))
    is_sum = ufunc is numpy.add and dtype.kind in "iuf" and dtype.char != "e"
    if is_sum and is_on_gpu(source) and length > LONG_LINE and source.size < FEW_LINES * length:
        total = _sum_in_pieces(source.swapaxes(axis, -1), dtype).swapaxes(axis, -1)
        return deliver(lambda at_once: operand(total, dtype), [total], dtype, layout)
    name = _REDUCERS[ufunc]
    reducer = "running_sum" if name == "sum" and dtype.kind in "fc" else reducer_for(name, dtype).name

    def make(at_once: bool) -> build.Operand:
        value = operand(source, dtype, at_once)
        return build.scan(reducer, dtype, value, axis, layout) if length > 1 else value

    return deliver(make, [source], dtype, layout)


def _cumulative(ufunc: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    source: Any = None if is_small(a) else as_source(a)
    if source is None or not source.ndim:
        return None
    if axis is None:
        source, axis = source.reshape(-1), 0
    return accumulate(ufunc, source, axis, dtype, out)


routine("cumsum", "ndarray.cumsum")(functools.partial(_cumulative, numpy.add))
routine("cumprod", "ndarray.cumprod")(functools.partial(_cumulative, numpy.multiply))
