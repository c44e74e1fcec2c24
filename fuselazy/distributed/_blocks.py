"""`map_blocks`: a function, fused on each chunk."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy
from dask.utils import funcname

from ..frontend import namespace  # noqa: F401 (it gives the array its methods)
from ..frontend.array import ndarray
from ..frontend.building import as_array
from ..frontend.containers import arrays_in
from ..frontend.control import flush
from ..frontend.foreign import is_cupy
from ..frontend.fuse import fuse
from ._chunks import borrowed, check_chunks, is_numpy, is_ours, native


def _as_ours(chunk: Any) -> Any:
    if is_numpy(chunk):
        return borrowed(chunk)
    return as_array(chunk) if is_cupy(chunk) else chunk


def _private(chunk: Any) -> Any:
    """Other tasks read the chunk too, and so does this one if it is run again. A lazy copy costs nothing."""
    return chunk.astype(native(chunk.dtype), order="K") if is_ours(chunk) else chunk


class _Fused:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function  # where Dask looks for `block_id` and `block_info`
        self.__name__ = funcname(function)

    def _body(self, *chunks: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*map(_private, chunks), **kwargs)

    def __call__(self, *chunks: Any, **kwargs: Any) -> Any:
        # A chunk from another worker may not be aligned, and would then be copied for each use.
        arrays = [
            numpy.require(numpy.asarray(chunk), None, "A") if is_numpy(chunk) else chunk for chunk in chunks
        ]
        if not any(map(is_ours, arrays)):
            return fuse(self._body)(*arrays, **kwargs)
        answer = self._body(*map(_as_ours, arrays), **kwargs)
        flush([array for array in arrays_in(answer) if type(array) is ndarray])
        return answer


def _agree(a: Sequence[float], b: Sequence[float]) -> bool:
    """Along one axis. A single chunk of another length goes whole to each block, as in broadcasting."""
    if 1 in (len(a), len(b)) and sum(a) != sum(b):
        return True
    return len(a) == len(b) and all(m == n or math.isnan(m + n) for m, n in zip(a, b))


def _shown(chunks: Sequence[float]) -> str:
    return str(chunks) if len(chunks) <= 8 else f"{str(chunks[:8])[:-1]}, ...; {len(chunks)} in all)"


def _check_alignment(arrays: dict[int, Any]) -> None:
    """Dask pairs blocks by their numbers, whatever their sizes."""
    for (first, a), (second, b) in itertools.combinations(arrays.items(), 2):
        for axis in range(-min(a.ndim, b.ndim), 0):
            if not _agree(a.chunks[axis], b.chunks[axis]):
                raise ValueError(
                    f"mismatched chunks on axis {axis}: argument {first} has {_shown(a.chunks[axis])}, "
                    f"and argument {second} has {_shown(b.chunks[axis])}; rechunk one of them"
                )


def map_blocks(f: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """`dask.array.map_blocks`, with `f` fused on each chunk, whether it calls `numpy.*` or `fuselazy.*`.

    The result has the kind of chunks that the arrays have. `f` may write to its arguments: the chunks do not
    change. The options are Dask's, such as `dtype`, `chunks` and `drop_axis`, and any others go to `f`.
    """
    if not callable(f):
        raise TypeError(f"map_blocks takes a function first, not a {type(f).__name__}")
    chunked = {place: each for place, each in enumerate(arrays, 1) if isinstance(each, dask.array.Array)}
    if not chunked:
        raise TypeError("map_blocks needs a Dask array; for arrays in one process, use fuselazy.fuse")
    for place, array in chunked.items():
        check_chunks(array, f"argument {place}")
    _check_alignment(chunked)
    return dask.array.map_blocks(_Fused(f), *arrays, **options)
