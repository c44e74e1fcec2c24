"""What a large mask picks, copied out on all threads: the elements of an array, or their positions."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy

from ...backends import shelter
from ...backends.cpu import threads
from ...graph.buffers import HostArray, address_of
from ...graph.nodes import CPU
from ...runtime import devices
from ...settings import share_of
from .pieces import slices

MIN_SIZE = 1 << 15  # elements of the mask
PIECE = 1 << 17  # true ones, or the calls for it would take much of its time
LONGEST = 16  # times as many, of all kinds
MAX_PARTS = 3  # of a row; NumPy copies a longer one sooner


def is_worth_compiling(values: Any, mask: Any) -> bool:
    """Rows that lie apart are taken only if they are single elements, as those of a column are."""
    is_in_order = values.ndim == 1 or (values.flags.c_contiguous and mask.flags.c_contiguous)
    return mask.size >= MIN_SIZE and is_in_order


def _cut(flags: HostArray) -> tuple[list[slice], list[int]]:
    """Pieces of a flat mask, and how many are true before each and in all. Sparse pieces are longer."""
    starts, ends, total = [0], [0], 0
    for piece in slices(len(flags), PIECE):
        total += int(numpy.count_nonzero(flags[piece]))
        is_full = total - ends[-1] >= PIECE or piece.stop - starts[-1] >= LONGEST * PIECE
        if is_full or piece.stop >= len(flags):
            starts.append(piece.stop)
            ends.append(total)
    return list(itertools.starmap(slice, itertools.pairwise(starts))), ends


def _compiled(name: str) -> Callable[..., None]:
    """As `picking.pick`. The back end is imported on first use."""
    return shelter.imported("fuselazy.runtime.cpu_support").picker(devices.get(CPU), name)


def compress(values: HostArray, mask: HostArray) -> HostArray:
    rows, flags = values.reshape(mask.size, *values.shape[mask.ndim :]), numpy.ascontiguousarray(mask).ravel()
    nbytes, (pieces, ends) = rows[:1].nbytes, _cut(flags)
    part = math.gcd(nbytes, 8)
    pick = _compiled(f"pick{part}") if nbytes <= MAX_PARTS * part and rows[:1].flags.c_contiguous else None
    picked = numpy.empty((ends[-1], *rows.shape[1:]), rows.dtype)

    def copy(number: int) -> None:
        own, chosen = rows[pieces[number]], flags[pieces[number]]
        into = picked[ends[number] : ends[number + 1]]
        if pick is None:
            own.take(chosen.nonzero()[0], 0, into, "clip")
        else:
            pick(chosen, into, address_of(own), own.strides[0], nbytes // part)

    threads.share_calls(copy, len(pieces), share_of("num_threads"))
    return picked


def _positions(mask: HostArray, allocate: Callable[[int], Any]) -> Any:
    """In what is allocated for their number: a vector for each axis."""
    flags, find_flat = numpy.ascontiguousarray(mask).ravel(), _compiled("positions")
    pieces, ends = _cut(flags)
    found = allocate(ends[-1])

    def find(number: int) -> None:
        part = slice(ends[number], ends[number + 1])
        find_flat(flags[pieces[number]], rest := found[0][part], pieces[number].start, 0, 0)
        for axis in range(mask.ndim - 1, 0, -1):
            slower = rest // mask.shape[axis]
            numpy.subtract(rest, slower * mask.shape[axis], out=found[axis][part])
            rest[...] = slower

    threads.share_calls(find, len(pieces), share_of("num_threads"))
    return found


def true_positions(mask: HostArray) -> tuple[HostArray, ...]:
    if mask.ndim == 1 and mask.size < PIECE:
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


def _flatnonzero(a: HostArray, /) -> Any:
    return None if (mask := _as_mask(a)) is None else true_positions(mask.ravel())[0]


def _argwhere(a: HostArray, /) -> Any:
    if a.ndim < 2 or (mask := _as_mask(a)) is None:
        return None
    return _positions(mask, lambda count: numpy.empty((a.ndim, count), numpy.intp)).T


ATTEMPTS: dict[str, Callable[..., Any]] = {
    "argwhere": _argwhere,
    "flatnonzero": _flatnonzero,
    **dict.fromkeys(["nonzero", "ndarray.nonzero", "where"], _nonzero),
}
