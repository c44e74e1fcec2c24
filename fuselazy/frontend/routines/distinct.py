"""Sets of integers in a narrow range, such as labels. They are counted, or their rows packed into one key."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from ...graph.terms import INT32, INT64
from .. import fallback
from ..array import is_stored
from ..building import operand
from ..gathering import measured_span
from ..operands import axis_or_none
from .coordinates import unravelled
from .samples import Samples, can_count, samples_of
from .table import routine
from .tallies import is_few, tally

MAX_PACKED = 8  # columns
MIN_PACKED = 1 << 14  # rows


def _are_integers(value: Any) -> bool:
    return is_stored(value) and numpy.can_cast(value.dtype, INT64)


def _counted(ar: Any, return_inverse: bool) -> list[Any] | None:
    """The values, the inverse if it is wanted, and the counts."""
    if (samples := samples_of([ar], None)) is None:
        return None
    (labels,) = samples.columns
    low, high = measured_span(operand(labels, INT64, at_once=True))
    if not is_few(high + 1 - low, labels.size):
        return None
    counts = tally(samples, (labels.astype(INT64) - low).astype(INT32), high + 1 - low)
    present = numpy.flatnonzero(counts)
    found = [samples.adopt((present + low).astype(ar.dtype)), samples.adopt(counts[present])]
    if return_inverse:
        found.insert(1, samples.adopt(numpy.cumsum(counts > 0) - 1).take(ar.astype(INT64) - low, mode="clip"))
    return found


def _packed(columns: Sequence[Any]) -> tuple[Any, list[int], list[int]] | None:
    """Keys in the order of the rows, with the least of each column and the length of its range."""
    if len(columns) < 2 or not all(map(_are_integers, columns)):
        return None
    if {each.shape for each in columns} != {(columns[0].size,)} or columns[0].size < MIN_PACKED:
        return None
    if not can_count(columns):
        return None
    ends: Any = Samples([*columns], None, None).extremes()
    lows, lengths = [int(low) for low, _ in ends], [int(high) - int(low) + 1 for low, high in ends]
    if math.prod(lengths) >= 1 << 63:
        return None
    keys = 0
    for column, low, length in zip(columns, lows, lengths):
        keys = keys * length + (column.astype(INT64) - low)
    return keys, lows, lengths


def _of_rows(table: Any, return_index: Any, return_inverse: Any) -> Sequence[Any] | None:
    """NumPy sorts them as records, which is many times slower. The counts come last."""
    if table.shape[1] > MAX_PACKED or (packed := _packed(list(table.T))) is None:
        return None
    keys, lows, lengths = packed
    present, *others = numpy.unique(keys, return_index, return_inverse, True)
    columns = [each + low for each, low in zip(unravelled(present, lengths), lows)]
    return numpy.stack(columns, axis=1).astype(table.dtype), *others


@routine("unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    if not _are_integers(ar) or not sorted:
        return None
    if axis is None:
        found: Sequence[Any] | None = None if return_index else _counted(ar, return_inverse)
    else:
        is_by_rows = ar.ndim == 2 and axis_or_none(axis, 2) == 0
        found = _of_rows(ar, return_index, return_inverse) if is_by_rows else None
    if found is None:
        return None
    found = found if return_counts else found[:-1]
    return tuple(found) if len(found) > 1 else found[0]


@routine("lexsort")
def lexsort(keys: Any, axis: Any = -1) -> Any:
    is_listed = type(keys) in (list, tuple) or (is_stored(keys) and keys.ndim == 2)
    if not is_listed or len(keys) > MAX_PACKED or axis_or_none(axis, 1) is None:
        return None
    columns = list(keys)[::-1]
    # For narrower integers NumPy has a radix sort.
    packed = _packed(columns) if any(getattr(each, "itemsize", 0) >= 4 for each in columns) else None
    return None if packed is None else fallback.call(numpy.argsort, packed[:1], {"stable": True}, 1)
