"""Repeats and grids: broadcasts of small arrays and of positions, which need no memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ...graph.terms import FUSED_DTYPES, INT32, INT64
from ...graph.views import Shape
from ..building import errors_are_trapped
from ..intake import adopt
from ..operands import (
    along,
    array_or_none,
    as_source,
    axis_or_none,
    integers_or_none,
    is_integer,
    is_large,
    is_lazy,
    is_range_bound,
    size_of,
)
from ..reading import read
from .broadcasts import MAX_AXES, positions_below, stacked, stretched
from .table import done, routine


def _interleaved(first: Sequence[int], second: Sequence[int]) -> Shape:
    return tuple([n for pair in zip(first, second) for n in pair])


def _expandable(value: Any, times: int) -> Any:
    """As an array, if so many copies of it should be a node."""
    array = as_source(value) if times > 0 and (is_large(size_of(value) * times) or is_lazy(value)) else None
    return array if array is not None and array.ndim <= MAX_AXES else None


@routine("tile")
def tile(A: Any, reps: Any) -> Any:
    counts = integers_or_none(reps)
    if not counts or min(counts) < 1 or len(counts) > MAX_AXES:
        return None
    if (array := _expandable(A, math.prod(counts))) is None:
        return None
    ndim = max(array.ndim, len(counts))
    if math.prod(counts) == 1:
        return array.copy("K")[(*[None] * (ndim - array.ndim), ...)]
    shape, counts = (1,) * (ndim - array.ndim) + array.shape, [1] * (ndim - len(counts)) + counts
    final = tuple([count * n for count, n in zip(counts, shape)])
    return stretched(array, _interleaved((1,) * ndim, shape), _interleaved(counts, shape), final)


def _repeat_each(a: Any, repeats: Any, axis: Any) -> Any:
    """With a count for each element, the result's shape depends on values, so the counts are read."""
    if not is_lazy(a) or (axis is not None and axis_or_none(axis, a.ndim) is None):
        return None
    counts, length = array_or_none(repeats), a.size if axis is None else a.shape[axis]
    if counts is None or counts.dtype.kind != "i" or counts.shape != (length,):
        return None
    places = adopt(numpy.arange(length, dtype=INT32 if length < 1 << 31 else INT64).repeat(read(counts)))
    return a.take(places, axis, mode="clip")  # which spares their check


@routine("repeat", "ndarray.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    counts = integers_or_none(repeats) if size_of(repeats) == 1 else None
    if not counts:
        return _repeat_each(a, repeats, axis)
    if (a := _expandable(a, counts[0])) is None:
        return None
    if (place := a.ndim - 1 if axis is None else axis_or_none(axis, a.ndim)) is None:
        return None
    before, after, count = a.shape[: place + 1], a.shape[place + 1 :], counts[0]
    final = (a.size * count,) if axis is None else (*before[:-1], before[-1] * count, *after)
    return stretched(a, (*before, 1, *after), (*before, count, *after), final)


@routine("meshgrid")
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if not is_large(math.prod(map(size_of, xi))) and not any(map(is_lazy, xi)):
        return None
    vectors = list(map(as_source, xi))
    if not 0 < len(xi) <= MAX_AXES or indexing not in ("xy", "ij") or any(each is None for each in vectors):
        return None
    if not copy and sparse:
        return None  # NumPy's views, in a container that depends on its version
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    vectors = [along(vector, axis, len(xi)) for vector, axis in zip(vectors, axes)]
    if sparse:
        return tuple([vector.copy() for vector in vectors])
    if not copy:
        return numpy.broadcast_arrays(*vectors)
    shape = tuple([vectors[axis].size for axis in axes])
    return tuple([stretched(vector, vector.shape, shape, shape) for vector in vectors])


def _grid(shape: Sequence[Any], dtype: Any, scale: Callable[[int, Any], Any]) -> Any:
    """The coordinates on each axis, which `scale` makes from the positions, stacked on a new first axis."""
    if not 0 < len(shape) <= MAX_AXES or not all(is_integer(n) and n > 0 for n in shape):
        return None
    if not is_large(len(shape) * math.prod(map(int, shape))):
        return None
    dtype = numpy.dtype(dtype)
    if dtype not in FUSED_DTYPES or dtype.kind not in "iuf" or dtype == numpy.float16:
        return None
    lines = [scale(axis, positions_below(int(n), dtype)) for axis, n in enumerate(shape)]
    return stacked([along(line, axis + 1, len(shape) + 1) for axis, line in enumerate(lines)], 0)


@routine("indices")
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    shape = integers_or_none(dimensions) if numpy.iterable(dimensions) and not sparse else None
    return _grid(shape or (), dtype, lambda axis, positions: positions)


@routine("fromfunction")
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any) -> Any:
    grid = indices(shape, dtype) if like is None else None
    return None if grid is None else done(function(*grid, **kwargs))


def _steps(key: Any) -> tuple[int, Any, Any] | None:
    """The length, start and step of one of `mgrid`'s slices. An imaginary step is a number of points."""
    if type(key) is not slice:
        return None
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    numbers = (start, key.stop, abs(step) if type(step) is complex else step)
    if not all(map(is_range_bound, numbers)) or not step:
        return None
    if type(step) is not complex:
        return math.ceil((key.stop - start) / step), start, step
    count = int(abs(step))
    return (count, start, (key.stop - start) / float(count - 1)) if count > 1 else None


@routine("mgrid")
def _mgrid(key: Any) -> Any:
    axes = [steps for steps in map(_steps, key) if steps] if type(key) is tuple else []
    if not axes or len(axes) != len(key) or errors_are_trapped():
        return None
    whole = all(
        is_integer(each) for item in key for each in (item.start, item.stop, item.step) if each is not None
    )
    return _grid(
        [count for count, _, _ in axes],
        int if whole else float,
        lambda axis, positions: positions * axes[axis][2] + axes[axis][1],
    )
