"""Adding many amounts into a table of sums: `bincount` and `add.at`. The formulas of both inputs fuse."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from ...graph import build
from ...graph.buffers import HostArray
from ...graph.nodes import CPU
from ...graph.reducers import highest, lowest
from ...graph.spans import span_of
from ...graph.terms import FLOAT64, INT32, INT64
from ...runtime import devices
from ...runtime.flush import compute
from ..array import is_on_gpu, is_pending, is_recorded
from ..building import RAW_ARRAYS, errors_are_trapped, operand
from ..elementwise import where
from ..gathering import as_indices, check_bounds
from ..intake import adopt
from ..masks import array_of, is_same_mask, selection_of
from ..operands import array_or_none, common_shape, is_integer, size_of
from ..reading import evaluate, read
from ..unsettled import is_ours, settled
from .table import routine

MIN_ELEMENTS = 1 << 18  # NumPy is done with fewer before the kernels have started
MAX_PLACES = 1 << 22
ELEMENTS_PER_PLACE = 4


class Samples(NamedTuple):
    """Arrays of one shape."""

    columns: list[Any]
    weights: Any  # or None
    mask: Any  # of those that count, or None

    def extremes(self) -> list[HostArray] | None:
        """Of each column, in one pass. None if there are no samples."""
        ends = []
        for column in self.columns:
            for reduce, start in (column.min, highest), (column.max, lowest):
                only = {} if self.mask is None else {"where": self.mask, "initial": start(column.dtype)}
                ends.append(reduce(keepdims=True, **only))
        compute([each._storage.node for each in ends if is_pending(each)])
        pairs = [numpy.concatenate([*map(read, pair)], axis=None) for pair in zip(ends[::2], ends[1::2])]
        return None if pairs[0][0] > pairs[0][1] else pairs

    def tally(self, places: Any, count: int) -> HostArray:
        """How many go to each place, or their weight. Those at -1 go nowhere."""
        places = places if self.mask is None else where(self.mask, places, INT32.type(-1))
        if self.weights is None:
            return _sums(places, 1, count).astype(INT64)
        return _sums(places, self.weights, count) + 0.0


def _sums(places: Any, amounts: Any, count: int) -> HostArray:
    """At once, or a GPU's flush could come to it."""
    value = build.tally(operand(places, INT32, True), operand(amounts, FLOAT64, True), count)
    value[0].device = CPU
    return evaluate(value)


def _is_array(value: Any) -> bool:
    """A list is left to NumPy, which has its own rules for one that is ragged or mixed."""
    return is_ours(value) or type(value) in RAW_ARRAYS


def _can_tally(arrays: Sequence[Any]) -> bool:
    if any(each is None or each.dtype.kind not in "biuf" for each in arrays):
        return False
    is_elsewhere = devices.default() != CPU or any(map(is_on_gpu, arrays))
    return not (is_elsewhere or errors_are_trapped() or any(map(is_recorded, arrays)))


def samples_of(columns: Sequence[Any], weights: Any) -> Samples | None:
    """None unless they are many, and a kernel can take them. `x[mask]` and `x.ravel()` are undone."""
    given, mask = [*columns] if weights is None else [*columns, weights], None
    found = [each for each in map(selection_of, given) if each and not each.trailing]
    if len(found) == len(given) and all(is_same_mask(each.mask, found[0].mask) for each in found):
        given, mask = [array_of(each.values) for each in found], array_of(found[0].mask)
    if not all(_is_array(each) for each in given) or given[0].size < MIN_ELEMENTS:
        return None
    arrays = list(map(array_or_none, given))
    if not _can_tally(arrays) or len({each.shape for each in arrays}) > 1:
        return None
    if mask is None and is_pending(first := arrays[0]) and first._view.is_c_contiguous:
        form = first._storage.node.form
        arrays = [each.reshape(form.shape) for each in arrays] if form.size == first.size else arrays
    return Samples(arrays[: len(columns)], None if weights is None else arrays[-1], mask)


def is_few(count: int, elements: int) -> bool:
    """Whether a table of so many places is worth a kernel."""
    return count <= min(MAX_PLACES, elements // ELEMENTS_PER_PLACE)


@routine("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if not is_integer(minlength) or minlength < 0 or (samples := samples_of([x], weights)) is None:
        return None
    (labels,) = samples.columns
    if x.ndim != 1 or not numpy.can_cast(labels.dtype, INT64):
        return None
    low, high = span_of(operand(labels, INT64, at_once=True), INT64)
    if low < 0 or high >= minlength:
        if (ends := samples.extremes()) is None:
            return None
        low, high = map(int, ends[0])
    count = max(high + 1, int(minlength))
    if low < 0 or not is_few(count, labels.size):
        return None
    return adopt(samples.tally(labels.astype(INT32), count))


@routine("ufunc.at")
def at(ufunc: numpy.ufunc, a: Any, indices: Any, b: Any = None, /) -> Any:
    """With an array of positions for each of the first axes."""
    given = indices if type(indices) is tuple else (indices,)
    if ufunc is not numpy.add or not is_ours(a) or b is None or not 0 < len(given) <= a.ndim:
        return None
    row = settled(a).shape[len(given) :]
    if max(map(size_of, given)) * math.prod(row) < MIN_ELEMENTS or a.dtype.char not in "lqfd":
        return None
    picks: list[Any] = [as_indices(each) if _is_array(each) else None for each in given]
    amounts = array_or_none(b)
    if not _can_tally([a, amounts, *picks]) or not all(each.ndim for each in picks):
        return None
    if a.dtype.kind != "f" and (amounts.ndim or not numpy.can_cast(amounts.dtype, a.dtype)):
        return None  # integers can be counted exactly, but not summed
    if (shape := common_shape(*(each.shape for each in picks))) is None:
        return None
    shape += row
    if common_shape(shape, amounts.shape) != shape or not a.size or not is_few(a.size, math.prod(shape)):
        return None
    if not a.flags.writeable or not (a.flags.c_contiguous or a.flags.f_contiguous):
        return None
    places: Any = 0
    for axis, (pick, length) in enumerate(zip(picks, a.shape)):
        check_bounds(pick, axis, length)
        pick = pick.astype(INT32)
        places = places * length + where(pick < 0, pick + length, pick)
    if row:
        within = numpy.arange(math.prod(row), dtype=INT32).reshape(row)
        places = places[(..., *[None] * len(row))] * within.size + within
    if a.dtype.kind == "f":
        sums = _sums(places, amounts, a.size)
    else:
        sums = _sums(places, 1, a.size).astype(INT64) * read(amounts)
    return numpy.add(a, sums.reshape(a.shape), out=a, casting="same_kind")
