"""The elements of a large array that a mask picks, copied out on all threads.

NumPy's own indexing branches at each element, which takes three times as long for a random mask.
"""

import itertools
from typing import Any

import numpy

from ...backends.cpu import threads
from ...graph.buffers import HostArray
from ...settings import share_of
from .pieces import slices

PIECE = 1 << 16  # elements of the mask; their positions stay in cache
MIN_PIECES = 8


def is_worth_threads(array: Any, mask: Any) -> bool:
    is_in_order = array.flags.c_contiguous and mask.flags.c_contiguous
    return mask.size >= MIN_PIECES * PIECE and is_in_order


def compress(array: HostArray, mask: HostArray) -> HostArray:
    rows, flags = array.reshape(mask.size, *array.shape[mask.ndim :]), mask.reshape(-1)
    pieces = slices(len(flags), PIECE)
    ends = [0, *itertools.accumulate(int(numpy.count_nonzero(flags[piece])) for piece in pieces)]
    picked = numpy.empty((ends[-1], *rows.shape[1:]), rows.dtype)

    def copy(number: int) -> None:
        piece = pieces[number]
        rows[piece].take(flags[piece].nonzero()[0], 0, picked[ends[number] : ends[number + 1]], "clip")

    threads.share_calls(copy, len(pieces), share_of("num_threads"))
    return picked
