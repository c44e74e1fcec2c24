"""What a large mask picks, copied out on all threads: the elements of an array, or their positions.

NumPy's own indexing branches at each element, which takes three times as long for a random mask. So does its
`nonzero` on several axes.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy

from ...backends.cpu import threads
from ...graph.buffers import HostArray
from ...settings import share_of
from .pieces import slices

PIECE = 1 << 16  # elements of the mask; their positions stay in cache
MIN_PIECES = 8
SPARSE = 4  # with under one in so many true, the calls for a piece would take longer than its work
LONGEST = 32  # times `PIECE`


def is_worth_threads(array: Any, mask: Any) -> bool:
    is_in_order = array.flags.c_contiguous and mask.flags.c_contiguous
    return mask.size >= MIN_PIECES * PIECE and is_in_order


def _cut(flags: HostArray) -> tuple[list[slice], list[int]]:
    """Pieces of a flat mask, and how many are true before each and in all. Sparse pieces are longer."""
    starts, ends, total = [0], [0], 0
    for piece in slices(len(flags), PIECE):
        total += int(numpy.count_nonzero(flags[piece]))
        is_full = total - ends[-1] >= PIECE // SPARSE or piece.stop - starts[-1] >= LONGEST * PIECE
        if is_full or piece.stop >= len(flags):
            starts.append(piece.stop)
            ends.append(total)
    return list(itertools.starmap(slice, itertools.pairwise(starts))), ends


def compress(array: HostArray, mask: HostArray) -> HostArray:
    rows, flags = array.reshape(mask.size, *array.shape[mask.ndim :]), mask.reshape(-1)
    pieces, ends = _cut(flags)
    picked = numpy.empty((ends[-1], *rows.shape[1:]), rows.dtype)

    def copy(number: int) -> None:
        piece = pieces[number]
        rows[piece].take(flags[piece].nonzero()[0], 0, picked[ends[number] : ends[number + 1]], "clip")

    threads.share_calls(copy, len(pieces), share_of("num_threads"))
    return picked


def _positions(mask: HostArray, allocate: Callable[[int], Any]) -> Any:
    """In what is allocated for their number: a vector for each axis."""
    flags = mask.reshape(-1)
    pieces, ends = _cut(flags)
    found = allocate(ends[-1])

    def find(number: int) -> None:
        part = slice(ends[number], ends[number + 1])
        rest = flags[pieces[number]].nonzero()[0]
        rest += pieces[number].start
        for axis in range(mask.ndim - 1, 0, -1):
            slower = rest // mask.shape[axis]
            numpy.subtract(rest, slower * mask.shape[axis], out=found[axis][part])
            rest = slower
        found[0][part] = rest

    threads.share_calls(find, len(pieces), share_of("num_threads"))
    return found


def true_positions(mask: HostArray) -> tuple[HostArray, ...]:
    if mask.ndim == 1:
        return mask.nonzero()
    return _positions(mask, lambda count: tuple([numpy.empty(count, numpy.intp) for _ in mask.shape]))


def _as_mask(a: HostArray) -> HostArray | None:
    """None also if it has gaps or repeats, since a copy could then take far more memory."""
    if a.dtype.kind not in "biuf" or not a.flags.forc:
        return None
    with numpy.errstate(invalid="ignore"):  # for a signalling NaN
        return a.astype(bool, "C", copy=False)


def _nonzero(a: HostArray, /) -> Any:
    return None if (mask := _as_mask(a)) is None else true_positions(mask)


def _argwhere(a: HostArray, /) -> Any:
    if a.ndim < 2 or (mask := _as_mask(a)) is None:
        return None
    return _positions(mask, lambda count: numpy.empty((a.ndim, count), numpy.intp)).T


ATTEMPTS: dict[str, Callable[..., Any]] = {
    "argwhere": _argwhere,
    **dict.fromkeys(["nonzero", "ndarray.nonzero", "where"], _nonzero),
}
