"""Adding many amounts into a table of sums: `bincount`, `add.at` and `subtract.at`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from ...graph import build
from ...graph.buffers import HostArray
from ...graph.nodes import CPU, MAX_STORED_EXPANSION
from ...graph.spans import span_of
from ...graph.terms import FLOAT64, INT32, INT64, DType
from ...graph.views import SHORT_AXIS, Shape
from .. import fallback
from ..array import is_stored
from ..building import can_change, host_values, operand
from ..elementwise import where
from ..gathering import as_indices, check_bounds, measured_span, sealed_operand
from ..operands import common_shape, is_integer, size_of
from ..reading import evaluate, materialise
from ..threaded.pieces import slices
from ..unsettled import is_ours, settled
from .samples import MIN_ELEMENTS, Samples, borrowed, can_count, is_array, samples_of
from .table import done, routine

MAX_PLACES = 1 << 22
ELEMENTS_PER_PLACE = 32  # at least, to beat NumPy's `bincount` or its `at` on one axis
SLOW_IN_NUMPY = 128  # times fewer will do for its `at` on more axes, and for its histograms
SHORT_TABLE = 1 << 16
MANY_PER_PLACE = 64
FLATTENED_PIECE = 1 << 19  # elements
MIN_FLATTENED = 1 << 14  # elements, for `at` on several axes to be done on one

_ACCUMULATING = numpy.add, numpy.subtract, numpy.minimum, numpy.maximum, numpy.fmin, numpy.fmax


def _store(arrays: Sequence[Any]) -> None:
    materialise([each for each in arrays if is_stored(each) and each.nbytes <= MAX_STORED_EXPANSION])


def _sums(places: Any, amounts: Any, count: int) -> HostArray:
    """Of the amounts at each place. They are computed at once, on the CPU if the table is long."""
    # Each thread needs a table of its own. With long ones few take part, so all first compute the inputs.
    if count > min(SHORT_TABLE, places.size // MANY_PER_PLACE):
        _store([places, amounts])
    value = build.tally(operand(places, INT32, at_once=True), operand(amounts, FLOAT64, at_once=True), count)
    if count > SHORT_TABLE:  # too few of a GPU's warps could have one
        value[0].device = CPU
    return evaluate(value)


def _within_rows(places: Any, row: Shape) -> Any:
    """The flat place of each element of these rows."""
    within = numpy.arange(math.prod(row), dtype=places.dtype).reshape(row)
    return places[..., *[None] * len(row)] * within.size + within


def _row_sums(places: Any, amounts: Any, count: int, row: Shape) -> HostArray:
    """Each place takes a whole row. Lanes along a short one would mostly be idle."""
    if not row:
        return _sums(places, amounts, count)
    if math.prod(row) <= SHORT_AXIS:
        _store([places, amounts])
        amounts = numpy.broadcast_to(amounts, numpy.broadcast_shapes(amounts.shape, row))
        return numpy.stack([_sums(places, amounts[..., *index], count) for index in numpy.ndindex(row)], -1)
    return _sums(_within_rows(places, row), amounts, count * math.prod(row))


def tally(samples: Samples, places: Any, count: int) -> HostArray:
    """How many go to each place, or their weight. Those at -1 go nowhere."""
    places = places if samples.mask is None else where(samples.mask, places, INT32.type(-1))
    if samples.weights is None:
        return _sums(places, 1, count).astype(INT64)
    return _sums(places, samples.weights, count) + 0.0


def is_few(count: int, elements: int) -> bool:
    """Whether a table of so many places is worth a kernel."""
    return count <= min(MAX_PLACES, elements // ELEMENTS_PER_PLACE)


@routine("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if not is_integer(minlength) or minlength < 0 or (samples := samples_of([x], weights)) is None:
        return None
    (labels,) = samples.columns
    if x.ndim != 1 or not numpy.can_cast(labels.dtype, INT64) or not is_few(int(minlength), labels.size):
        return None
    low, high = span_of(source := sealed_operand(labels), INT64)
    # The length of the answer is then known, or shows in the counts.
    is_bounded = low >= 0 and (high < minlength if weights is not None else is_few(high + 1, labels.size))
    if samples.mask is not None:
        if (ends := samples.extremes()) is None:
            return None
        low, high = map(int, ends[0])
    elif not is_bounded:
        low, high = measured_span(source)
    count = max(high + 1, int(minlength))
    if low < 0 or not is_few(count, labels.size):
        return None
    sums = tally(samples, labels.astype(INT32), count)
    if weights is None:
        sums = sums[: max(sums.nonzero()[0][-1] + 1, minlength)].copy()
    return samples.adopt(sums)


def _spread(a: Any, picks: Sequence[Any], amounts: Any) -> Shape | None:
    """The shape of all that `at` picks. None for whatever NumPy should refuse, or a kernel cannot take."""
    if not can_count([a, amounts, *picks], "biufc") or not a.flags.writeable or not a.size:
        return None
    if not all(each.ndim for each in picks) or not (shape := common_shape(*(each.shape for each in picks))):
        return None
    shape += a.shape[len(picks) :]
    return shape if common_shape(shape, amounts.shape) == shape else None


def _can_add(a: Any, amounts: Any, count: int) -> bool:
    if count < MIN_ELEMENTS or amounts.dtype.kind == "c":
        return False
    if a.dtype.kind != "f" and (amounts.ndim or not numpy.can_cast(amounts.dtype, a.dtype)):
        return False  # integers can be counted exactly, but not summed
    is_worth_it = is_few(a.size, count * (1 if a.ndim == 1 else SLOW_IN_NUMPY))
    return is_worth_it and a.flags.forc and a.dtype.char in "lqfd"


def _flat_places(picks: Sequence[Any], shape: Shape, dtype: DType) -> Any:
    places = 0
    for axis, (pick, length) in enumerate(zip(picks, shape)):
        check_bounds(pick, axis, length)
        pick = pick.astype(dtype)
        places = places * length + where(pick < 0, pick + length, pick)
    return places


def _add_at(ufunc: numpy.ufunc, a: Any, picks: Sequence[Any], amounts: Any) -> None:
    count, row = math.prod(a.shape[: len(picks)]), a.shape[len(picks) :]
    places = _flat_places(picks, a.shape, INT32)
    if ufunc is numpy.subtract:
        amounts = -amounts.astype(FLOAT64 if a.dtype.kind == "f" else INT64)
    if a.dtype.kind == "f":
        sums = _row_sums(places, amounts, count, row)
    else:
        sums = _sums(places, 1, count).astype(INT64).repeat(math.prod(row)) * host_values(amounts)
    numpy.add(a, sums.reshape(a.shape), out=a, casting="same_kind")


def _rows_at_once(a: Any, picks: Sequence[Any], shape: Shape) -> int:
    """Of what `at` picks, along its first axis. Each element needs a place, where NumPy has one for a row.

    0 if that cannot be bounded. Shared memory might change the operands between one piece and the next.
    """
    if len(picks) == a.ndim or math.prod(shape) <= FLATTENED_PIECE:
        return shape[0]
    return 0 if can_change(a) else FLATTENED_PIECE // math.prod(shape[1:])


def _along_one_axis(ufunc: numpy.ufunc, a: Any, picks: Sequence[Any], amounts: Any, step: int) -> None:
    """NumPy's `at` is several times as quick there, and goes in the same order."""
    places, row = _flat_places(picks, a.shape, INT64), a.shape[len(picks) :]
    if step < len(places) and is_stored(amounts) and amounts._storage is a._storage:
        amounts = amounts.copy()
    elif step < len(places) and amounts.device == a.device == CPU:
        amounts = host_values(amounts)  # an export of a piece could copy them all
    amounts = numpy.broadcast_to(amounts, places.shape + row) if amounts.ndim else amounts
    for piece in slices(len(places), step):
        flat = _within_rows(places[piece], row) if row else places[piece]
        given = amounts[piece].ravel() if amounts.ndim else amounts
        fallback.call(ufunc.at, (a.reshape(-1), flat.ravel(), given), {})


@routine("ufunc.at")
def at(ufunc: numpy.ufunc, a: Any, indices: Any, b: Any = None, /) -> Any:
    """With an array of positions for each of the first axes."""
    given = indices if type(indices) is tuple else (indices,)
    if ufunc not in _ACCUMULATING or not is_ours(a) or not 0 < len(given) <= a.ndim:
        return None
    row = settled(a).shape[len(given) :]
    if max(map(size_of, given)) * math.prod(row) < (MIN_FLATTENED if a.ndim > 1 else MIN_ELEMENTS):
        return None
    if not all(map(is_array, given)):
        return None
    picks, amounts = [as_indices(borrowed(each)) for each in given], borrowed(b)
    if (shape := _spread(a, picks, amounts)) is None:
        return None
    if ufunc in (numpy.add, numpy.subtract) and _can_add(a, amounts, math.prod(shape)):
        _add_at(ufunc, a, picks, amounts)
        return done(None)
    is_flat = a.ndim > 1 and a.flags.c_contiguous and amounts.dtype == a.dtype
    if not is_flat or not (step := _rows_at_once(a, picks, shape)):
        return None
    _along_one_axis(ufunc, settled(a), picks, amounts, step)
    return done(None)
