"""Cutting arrays into pieces that stay in cache, and handing them to the threads."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

from ...backends.cpu import threads
from ...graph.buffers import HostArray
from ...graph.views import Shape
from ...settings import share_of
from ..array import layout_of

PIECE = 1 << 16  # elements
MIN_SIZE = 4 * PIECE
LINES_TOGETHER = 8  # NumPy may give each a lane of a vector, and columns share cache lines

Box = tuple[Any, ...]


class PieceFailed(Exception):
    """NumPy has to do the whole call, and so raise or warn in its own way."""


def slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def boxes(shape: Shape, count: int) -> Iterator[Box]:
    """Indices that cut an array into boxes of about so many elements."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= count)
    step = count // math.prod(shape[axis + 1 :])
    return itertools.product(*map(range, shape[:axis]), slices(shape[axis], step))


def for_each(work: Callable[[Any], object], pieces: Sequence[Any]) -> None:
    errors = {kind: "ignore" if how == "ignore" else "raise" for kind, how in numpy.geterr().items()}
    failed = False

    def call(number: int, stop: int) -> int:
        nonlocal failed
        try:
            with numpy.errstate(**errors):  # type: ignore[arg-type]
                if not failed:
                    work(pieces[number])
        except Exception:  # a worker has no one to raise it to
            failed = True
        return stop

    threads.share(call, len(pieces), 1, share_of("num_threads"))
    if failed:
        raise PieceFailed


def by_lines(work: Callable[..., object], a: HostArray, out: HostArray, axis: int) -> None:
    """Call it with a few lines of each array at a time. They run along `axis`, which it sees as the last."""
    order = [*(each for each in layout_of(a).memory_order() if each != axis), axis]
    lines, results = a.transpose(order)[None], out.transpose(order)[None]
    count = PIECE // max(a.shape[axis], out.shape[axis])
    if a.size // a.shape[axis] >= 2 * LINES_TOGETHER:
        count = max(count - count % LINES_TOGETHER, LINES_TOGETHER)
    for_each(lambda box: work(lines[box], out=results[box]), [*boxes(lines.shape[:-1], max(count, 1))])
