"""`reduceat` along the first axis, as for the rows of a sparse matrix. Each thread takes whole segments."""

import functools
from typing import Any

import numpy

from ...graph.buffers import HostArray
from ..operands import axis_or_none
from .pieces import PIECE, for_each


def _reduceat(ufunc: numpy.ufunc, array: HostArray, indices: Any, /, axis: Any = 0) -> HostArray | None:
    if type(indices) is not numpy.ndarray or indices.ndim != 1 or indices.dtype.kind != "i":
        return None
    if axis_or_none(axis, array.ndim) != 0 or array.dtype.kind not in "biufc" or not array.flags.c_contiguous:
        return None
    count, step = len(indices), max(len(indices) * PIECE // array.size, 1)
    if count <= step:
        return None
    out = numpy.empty((count, *array.shape[1:]), ufunc.reduceat(array[:1], [0]).dtype)

    def reduce_from(first: int) -> None:
        """With one more index to end its last segment. Any that lies beyond that one fails the piece."""
        stop = first + step
        part = array[: int(indices[stop]) + 1] if stop < count else array
        out[first:stop] = ufunc.reduceat(part, indices[first : stop + 1])[:step]

    for_each(reduce_from, range(0, count, step))
    return out


ATTEMPTS = {
    f"{name}.reduceat": functools.partial(_reduceat, getattr(numpy, name))
    for name in ("add", "multiply", "minimum", "maximum", "fmin", "fmax")
}
