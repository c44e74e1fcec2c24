"""Looking many values up in one sorted table: `searchsorted`, `digitize` and `interp`.

Unless the table is tiny, its range is cut into equal buckets. A kernel finds a value's bucket by arithmetic,
and bisects the few entries in it. Buckets rise with the values, rounding and all, so the answer is exact.
A long or very uneven table is bisected from end to end, by all lanes side by side.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from ...backends.rounding import ceil_div
from ...graph.buffers import HostArray
from ...graph.terms import FLOAT64, INT64
from ...graph.views import contiguous
from ...settings import settings
from ..array import is_on_gpu, is_pending, is_recorded, is_stored, ndarray, plain
from ..building import host_values
from ..elementwise import where
from ..gathering import from_the_end, gather
from ..intake import copy_in, deserves_storage
from ..operands import array_or_none, is_lazy, is_one_of, is_real_number
from ..reading import read
from .table import routine

BUCKETS_PER_ENTRY = 2
# The host goes through the table several times, so it has to be short, or short beside the values.
SHORT_TABLE = 64
VALUES_PER_ENTRY = 16
MANY_VALUES = 4  # times `eager_below`; NumPy is done with fewer, if they are in order, before a kernel starts
SAMPLE = 32  # values
TINY_TABLE = 16  # entries, which are each compared with every value
STEPS = (1, 2, 4)  # size classes of the bisection. With fuller buckets, NumPy can be quicker.
LONG_STEPS = (*STEPS, 6, 8, 12)  # for work that NumPy does by sorting
# Any other table is bisected as a whole.
BISECTED_VALUES = 12  # as `MANY_VALUES`
ENTRIES_PER_VALUE = 8  # at most, since a pass has to show that they are sorted
STEPS_PER_CLASS = 4


def _repay_bisecting(values: Any) -> bool:
    return values.size >= BISECTED_VALUES * settings.eager_below


def _seem_shuffled(values: Any) -> bool:
    """By how often a few of them turn round. NumPy then takes ten times as long for each."""
    sample = read(values).flat[values.size // 2 : values.size // 2 + SAMPLE]
    rises = sample[1:] > sample[:-1]
    return bool(4 * numpy.count_nonzero(rises[1:] != rises[:-1]) > SAMPLE)


def _table_for(values: Any, table: Any) -> Any:
    """If it is worth a kernel to look these values up in it. It is on the host, unless it is long."""
    if not is_lazy(values) or not values.ndim or (table := array_or_none(table)) is None or table.ndim != 1:
        return None
    if not {values.dtype.kind, table.dtype.kind} <= {*"iuf"} or not table.size or is_recorded(table):
        return None
    is_quick_in_numpy = values.size < MANY_VALUES * settings.eager_below and not is_on_gpu(values)
    if is_quick_in_numpy and not is_pending(values) and not _seem_shuffled(values):
        return None
    if table.size <= max(SHORT_TABLE, values.size // VALUES_PER_ENTRY):
        return read(table)
    return table if _repay_bisecting(values) and table.size <= ENTRIES_PER_VALUE * values.size else None


def _beside(values: Any, table: Any) -> Any:
    """A long one as an array that no one else can change, or a gather from it would have to run at once."""
    if is_stored(table):
        return table
    host = host_values(table)
    return copy_in(host, values.device) if deserves_storage(host) else plain(host)


def _at(table: Any, places: Any) -> Any:
    """`table[places]`, with no check, for places that have been clamped to the table."""
    source = _beside(places, table)
    # Wrapping tells the kernel the length, so that it can keep a tiny table in registers.
    into_range = from_the_end if len(table) <= TINY_TABLE else lambda index, *_: index
    return gather(source, [None], {0: (places, 0)}, contiguous(places.shape), into_range)


def _precede(values: Any, entry: Any, counts_equal: bool) -> Any:
    """Whether the entry is not counted for them. For NaN it always is."""
    return values < entry if counts_equal else values <= entry


def _count_by_comparing(table: HostArray, values: Any, counts_equal: bool) -> Any:
    """Entries are constants of the kernel, and the last one repeats, so that all tiny tables share it."""
    whole = numpy.int64 if values.itemsize > 4 else numpy.int32  # so that one mask serves both
    count: Any = whole(0)
    for place in numpy.minimum(range(TINY_TABLE), len(table) - 1):
        count = where(_precede(values, table[place], counts_equal), count, whole(place + 1))
    return count.astype(INT64)


def _count_by_bisecting(table: Any, values: Any, counts_equal: bool) -> Any:
    """Steps beyond those that it needs stay in place, so that tables of many lengths share a kernel."""
    table = _beside(values, table)
    start: Any = INT64.type(0)
    length = len(table)
    for step in range(ceil_div(length.bit_length(), STEPS_PER_CLASS) * STEPS_PER_CLASS):
        middle = start + length // 2
        entry = _at(table, middle) if step else table[middle]
        start = where(_precede(values, entry, counts_equal), start, middle)
        length -= length // 2
    return where(_precede(values, _at(table, start), counts_equal), start, start + 1)


def count_before(table: Any, values: Any, counts_equal: bool, sizes: Sequence[int] = STEPS) -> Any:
    """Both have one dtype, and NaN comes after every entry. None if NumPy should do it, as when unsorted."""
    if not (table[:-1] <= table[1:]).all() or numpy.isnan(table[0]):
        return None
    if type(table) is ndarray:  # too long for the host to go through
        return _count_by_bisecting(table, values, counts_equal)
    if len(table) <= TINY_TABLE:
        return _count_by_comparing(table, values, counts_equal)
    finite = table[numpy.isfinite(table)]
    low, high = (float(finite[0]), float(finite[-1])) if finite.size else (0.0, 0.0)
    width = high - low if 1e-290 < high - low < math.inf else 1.0

    def bucket(x: Any, buckets: int) -> Any:
        """The nearest of so many evenly spaced points. NaN gets the last."""
        place = (x.astype(FLOAT64) - low) * ((buckets - 1) / width) + 0.5
        return numpy.fmax(numpy.fmin(place, buckets - 1), 0).astype(INT64)

    def counts_in(buckets: int) -> HostArray:
        with numpy.errstate(all="ignore"):
            return numpy.bincount(bucket(table, buckets), minlength=buckets)

    def advanced(count: Any, entry: Any, step: int) -> Any:
        return where(_precede(values, entry, counts_equal), count, count + step)

    if counts_in(len(table)).all():  # as from `linspace`: each entry has a bucket to itself
        nearest = bucket(values, len(table))
        return advanced(nearest, _at(table, nearest), 1)
    counts = counts_in(BUCKETS_PER_ENTRY * len(table) + 1)
    if (steps := next((n for n in sizes if counts.max() < 1 << n), None)) is None:
        return _count_by_bisecting(table, values, counts_equal) if _repay_bisecting(values) else None
    count = _at(counts.cumsum() - counts, bucket(values, len(counts)))
    padded = numpy.concatenate([table, numpy.full(1 << steps, table[-1])])  # as far as the steps can lead
    for step in reversed(range(steps)):
        count = advanced(count, _at(padded[(1 << step) - 1 :], count), 1 << step)
    return numpy.minimum(count, len(table))


def _places(table: Any, values: Any, counts_equal: bool) -> Any:
    dtype = numpy.promote_types(table.dtype, values.dtype)
    return count_before(table.astype(dtype), values.astype(dtype, "C"), counts_equal)


@routine("searchsorted", "ndarray.searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if sorter is not None or not is_one_of(side, "left", "right"):
        return None
    table = _table_for(v, a)
    return None if table is None else _places(table, v, side == "right")


@routine("digitize")
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    if type(right) is not bool or (table := _table_for(x, bins)) is None:
        return None
    is_falling = float(table[0]) > float(table[-1])
    places = _places(table[::-1] if is_falling else table, x, not right)
    return len(table) - places if is_falling and places is not None else places


def _wrapped(knots: Any, heights: Any, period: Any) -> tuple[Any, Any]:
    """Within one period, and with one more knot beyond each of its ends."""
    order = numpy.argsort(knots := knots % period)
    around = numpy.pad(order, 1, "wrap")
    knots = knots[around]
    knots[0] -= period
    knots[-1] += period
    return knots, heights[around]


@routine("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if not all(each is None or is_real_number(each) for each in (left, right, period)):
        return None
    if (knots := _table_for(x, xp)) is None or (heights := _table_for(x, fp)) is None:
        return None
    knots, heights = knots.astype(FLOAT64), heights.astype(FLOAT64)
    if not 1 < len(knots) == len(heights) or is_recorded(x):  # a gradient would be 0 at each knot
        return None
    x = x.astype(FLOAT64, "C")
    if period is not None:
        if not (0 < abs(period) < math.inf and numpy.isfinite(knots).all()):
            return None
        x, left, right = x % abs(period), None, None
        knots, heights = _wrapped(knots, heights, abs(period))
    with numpy.errstate(all="ignore"):
        widths = numpy.diff(knots)
        widths[widths == 0] = 1  # no value lies between equal knots
        slopes = numpy.diff(heights) / widths
    if not (numpy.isfinite(widths) & numpy.isfinite(slopes)).all():  # NumPy has rules of its own for those
        return None
    if (count := count_before(knots, x, counts_equal=True)) is None:
        return None
    piece = (count - 1).clip(0, len(knots) - 1)
    start, height = _at(knots, piece), _at(heights, piece)
    inside = where(x == start, height, _at(numpy.append(slopes, 0), piece) * (x - start) + height)
    before = float(heights[0] if left is None else left)
    after = float(heights[-1] if right is None else right)
    return where(x < knots[0], before, where(x > knots[-1], after, inside))
