"""Medians and quantiles along axes. Each thread copies a few *runs* at a time, and sorts them in cache.

NumPy sorts a short run with vectors, which beats its own partition at several places. Its `nan` forms
would also call Python for each run.
"""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from ...backends.cpu import threads
from ...graph.buffers import HostArray
from ...settings import share_of
from ..array import layout_of
from .pieces import PIECE, boxes

MAX_SORTED = 1024  # elements in a run; a longer one is partitioned
MIN_RADIX = {1: 24, 2: 512}  # the same by item size, for the radix sort that NumPy has as its stable one
LONG_RUN = 600  # from here on, NumPy's `nanmedian` lays out its result in another way


class _Neighbours(NamedTuple):
    """With a place for each fraction on the last axis, after the kept ones."""

    low: HostArray
    high: HostArray
    way: HostArray  # how far along the fraction lies between them


def _arrange(rows: HostArray, places: HostArray) -> None:
    """So that each row has at these places what it would have if it were sorted."""
    length = rows.shape[1]
    if length >= MIN_RADIX.get(rows.itemsize, math.inf):
        rows.sort(stable=True)
    elif length <= MAX_SORTED:
        rows.sort()
    else:
        for row, own in zip(rows, itertools.cycle(places)):
            row.partition(own)


def _around(a: HostArray, axes: Sequence[int], fractions: HostArray, skips_nan: bool) -> _Neighbours:
    """Both are NaN where the answer is."""
    in_memory = layout_of(a).memory_order()
    kept = [axis for axis in in_memory if axis not in axes]
    runs = a.transpose(kept + [axis for axis in in_memory if axis in axes])
    shape, length = runs.shape[: len(kept)], math.prod(runs.shape[len(kept) :])
    low, high = numpy.empty((2, *shape, len(fractions)), a.dtype)
    counts = numpy.full((*(shape if skips_nan else [1] * len(shape)), 1), length)
    pieces = list(boxes(shape, max(1, PIECE // length)))

    def search(number: int) -> None:
        piece: Any = pieces[number]
        rows = runs[piece].copy().reshape(-1, length)
        count = numpy.array([[length]])
        if skips_nan:
            counts[piece].flat = count = numpy.count_nonzero(rows == rows, axis=1, keepdims=True)
        last = (count - 1).clip(0)
        first = (last * fractions).astype(numpy.intp)
        places = numpy.concatenate([first, numpy.minimum(first + 1, last), last], axis=1)
        _arrange(rows, places)
        picked = numpy.take_along_axis(rows, places, 1) if skips_nan else rows[:, places[0]]
        if a.dtype.kind == "f":
            picked[numpy.isnan(picked[:, -1])] = numpy.nan
        low[piece], high[piece] = numpy.split(picked[:, :-1].reshape(*low[piece].shape[:-1], -1), 2, axis=-1)

    threads.share_calls(search, len(pieces), share_of("num_threads"))
    if not counts.all():
        warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=1)
    places = (counts - 1) * fractions
    order = [*numpy.argsort(kept), len(kept)]
    return _Neighbours(*(each.transpose(order) for each in (low, high, places - numpy.floor(places))))


def _like_numpys(function: Any, a: HostArray, axes: Sequence[int], *q: Any) -> HostArray:
    """Room for its result, with the dtype and the memory order that a trial on a corner gives."""
    lengths, wanted = [min(n, 2) for n in a.shape], LONG_RUN
    for axis in axes:
        lengths[axis] = min(a.shape[axis], max(wanted, 2))
        wanted = -(-wanted // lengths[axis])
    corner = a[tuple([slice(n if stride else 1) for n, stride in zip(lengths, a.strides)])]
    trial = function(numpy.broadcast_to(numpy.zeros_like(corner), lengths), *q, axis=tuple(axes))
    kept = [n for axis, n in enumerate(a.shape) if axis not in axes]
    return numpy.empty_like(trial, shape=(*trial.shape[: -len(kept)], *kept))


def median(a: HostArray, axes: Sequence[int], skips_nan: bool) -> HostArray:
    answer = _like_numpys(numpy.nanmedian if skips_nan else numpy.median, a, axes)
    low, high, way = (each[..., 0] for each in _around(a, axes, numpy.array([0.5]), skips_nan))
    answer[...], is_even = low + 0, way > 0  # as in a mean, -0.0 becomes 0.0
    numpy.add(answer, high, out=answer, where=is_even)
    return numpy.divide(answer, 2, out=answer, where=is_even)


def quantile(a: HostArray, axes: Sequence[int], skips_nan: bool, q: float | HostArray) -> HostArray:
    """Only a Python float leaves `float32` as it is."""
    answer = _like_numpys(numpy.nanquantile if skips_nan else numpy.quantile, a, axes, q)
    low, high, way = _around(a, axes, numpy.reshape(q, -1), skips_nan)
    gap, from_low, from_high = high - low, way.astype(answer.dtype), (1 - way).astype(answer.dtype)
    between = numpy.where(way < 0.5, low + gap * from_low, high - gap * from_high)  # as NumPy rounds
    answer[...] = numpy.moveaxis(between, -1, 0)
    first_run = a[tuple([slice(None) if axis in axes else 0 for axis in range(a.ndim)])]
    if not (skips_nan and numpy.isnan(first_run).all()):
        return answer
    # NumPy takes the dtype from the first run, and some versions do not promote one that has no numbers.
    return answer.astype(numpy.nanquantile(numpy.full(1, numpy.nan, a.dtype), q).dtype, copy=False)
