"""Block-sparse reductions: for each row, the spans of the reduced axis that it visits.

Kernels get one table of int64. `table[row]` is where the row's run begins in the table. A run has three
words: the row after its last, and where its spans begin and end in the table. A span is a start and a stop.
"""

from typing import Any, NamedTuple

import numpy

from .buffers import Buffer, HostArray, address_of
from .nodes import Node, computed
from .terms import INT64

RUN_STOP, RUN_FIRST_SPAN, RUN_END_SPAN = range(3)


class Ranges(NamedTuple):
    table: Node
    rows: int  # in the table
    longest: int  # the most elements that a row visits, and at least 1


def _integers(value: Any, what: str, tail: tuple[int, ...]) -> HostArray:
    array = numpy.asarray(value)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"malformed ranges: the {what} must be integers, not {array.dtype}")
    if (array.ndim == 0 or array.shape[1:] != tail) and array.shape != (0,):
        wanted = "(n, 2)" if tail else "(n,)"
        raise ValueError(f"malformed ranges: the {what} must have the shape {wanted}, not {array.shape}")
    return array.astype(INT64).reshape(-1, *tail)  # a copy, which nobody can change after the checks


def _intervals(value: Any, what: str, length: int) -> HostArray:
    pairs = _integers(value, what, (2,))
    for wrong, why in (
        (((pairs < 0) | (pairs > length)).any(axis=1), f"is out of bounds for an axis of length {length}"),
        (pairs[:, 0] > pairs[:, 1], "is malformed: it ends before it starts"),
    ):
        if wrong.any():
            raise ValueError(f"the range {pairs[wrong.argmax()].tolist()} among the {what} {why}")
    return pairs


def _joined(spans: HostArray, owners: HostArray) -> tuple[HostArray, HostArray]:
    """Each block's spans in rising order, which settles ties, and with those that touch made one."""
    order = numpy.lexsort((spans[:, 0], owners))
    order = order[spans[order, 0] < spans[order, 1]]
    spans, owners = spans[order], owners[order]
    if ((owners[1:] == owners[:-1]) & (spans[1:, 0] < spans[:-1, 1])).any():
        raise ValueError("malformed ranges: two reduced ranges of one block overlap")
    begins = numpy.ones(len(spans), bool)
    begins[1:] = (owners[1:] != owners[:-1]) | (spans[1:, 0] != spans[:-1, 1])
    return numpy.stack([spans[begins, 0], spans[numpy.roll(begins, -1), 1]], axis=1), owners[begins]


def checked_ranges(blocks: Any, ends: Any, spans: Any, rows: int, length: int) -> Ranges:
    """The rows of `blocks[b]` visit `spans[ends[b - 1] : ends[b]]`. All intervals are half-open."""
    blocks = _intervals(blocks, "ranges of rows", rows)
    spans = _intervals(spans, "reduced ranges", length)
    ends = _integers(ends, "slices", ())
    if len(ends) != len(blocks):
        raise ValueError(f"malformed ranges: {len(blocks)} ranges of rows, but {len(ends)} slices")
    if ((ends < 0) | (ends > len(spans))).any():
        raise ValueError(f"the slices are out of bounds for {len(spans)} reduced ranges")
    counts = numpy.diff(ends, prepend=0)
    if (counts < 0).any() or counts.sum() != len(spans):
        raise ValueError(
            f"malformed ranges: the slices must rise to {len(spans)}, the count of reduced ranges"
        )
    spans, owners = _joined(spans, numpy.repeat(numpy.arange(len(blocks)), counts))

    order = numpy.argsort(blocks[:, 0])
    order = order[blocks[order, 0] < blocks[order, 1]]
    rows = max(rows, 2)  # a kernel has no axis of length 1
    # Gaps and blocks take turns. A gap has no spans.
    runs = numpy.zeros((2 * len(order) + 1, 3), INT64)
    runs[:, RUN_STOP] = numpy.append(blocks[order], rows)
    heights = numpy.diff(runs[:, RUN_STOP], prepend=0)
    if (heights < 0).any():
        raise ValueError("malformed ranges: two ranges of rows overlap")
    runs[1::2, RUN_FIRST_SPAN] = rows + runs.size + 2 * numpy.searchsorted(owners, order, "left")
    runs[1::2, RUN_END_SPAN] = rows + runs.size + 2 * numpy.searchsorted(owners, order, "right")
    starts = numpy.repeat(rows + 3 * numpy.arange(len(runs), dtype=INT64), heights)
    table = numpy.concatenate([starts, runs.ravel(), spans.ravel()])

    longest = numpy.bincount(owners, numpy.diff(spans).ravel()).max(initial=1)
    return Ranges(host_node(table), rows, int(longest))


def host_node(flat: HostArray) -> Node:
    """A node on a new NumPy array."""
    return computed(Buffer.on_host(flat[:], address_of(flat)))


def segments(bounds: HostArray) -> Ranges:
    """Row `r` visits from `bounds[r]` to `bounds[r + 1]`. The bounds must rise, within the axis."""
    if len(bounds) == 2:  # a kernel has no axis of length 1
        bounds = numpy.append(bounds, bounds[-1])
    rows = numpy.arange(count := len(bounds) - 1, dtype=INT64)
    runs = numpy.stack([rows + 1, 4 * count + rows, 4 * count + rows + 2], axis=1)  # spans share their ends
    table = numpy.concatenate([count + 3 * rows, runs.ravel(), bounds], dtype=INT64)
    return Ranges(host_node(table), count, int(numpy.diff(bounds).max(initial=1)))


def transposed(ranges: Ranges, length: int) -> Ranges:
    """The same pairs, with the `length` elements of the reduced axis as the rows."""
    assert ranges.table.buffer is not None
    table: Any = ranges.table.buffer.flat
    starts = numpy.unique(table[: ranges.rows])
    stops, firsts = table[starts + RUN_STOP], table[starts + RUN_FIRST_SPAN]
    owners, places = _expanded((table[starts + RUN_END_SPAN] - firsts) // 2)
    low, high = (table[firsts[owners] + 2 * places + end] for end in (0, 1))
    # Between two neighbouring ends of spans, all elements are visited by the same rows.
    cuts = numpy.unique(numpy.concatenate([low, high]))
    spans, places = _expanded(numpy.searchsorted(cuts, high) - numpy.searchsorted(cuts, low))
    blocks = numpy.searchsorted(cuts, low)[spans] + places
    visitors = numpy.stack([numpy.append(0, stops[:-1]), stops], axis=1)[owners[spans][numpy.argsort(blocks)]]
    ends = numpy.bincount(blocks, minlength=max(len(cuts) - 1, 0)).cumsum()
    return checked_ranges(numpy.stack([cuts[:-1], cuts[1:]], axis=1), ends, visitors, length, ranges.rows)


def _expanded(counts: HostArray) -> tuple[HostArray, HostArray]:
    """For so many items of each group: the group, and the place within it."""
    groups = numpy.repeat(numpy.arange(len(counts)), counts)
    return groups, numpy.arange(len(groups)) - (counts.cumsum() - counts)[groups]
