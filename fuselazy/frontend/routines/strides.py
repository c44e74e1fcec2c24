"""Functions that only make views, so that a pending array stays pending."""

import functools
from typing import Any

import numpy

from ...graph.views import View
from ..array import is_stored, ndarray, plain_view, stand_in, view_of
from ..operands import array_or_none, common_shape, is_integer
from .table import routine

_ALL = slice(None)
# For at least 1, 2 or 3 axes: by the number that an array has, the index that adds the missing ones.
_PADDING: dict[int, list[tuple[Any, ...]]] = {
    1: [(None,)],
    2: [(None, None), (None, _ALL)],
    3: [(None, None, None), (None, _ALL, None), (_ALL, _ALL, None)],
}


def at_least(ndim: int, array: Any) -> Any:
    return array[_PADDING[ndim][array.ndim]] if array.ndim < ndim else array


def _each_at_least(ndim: int, *arys: Any) -> Any:
    if not any(map(is_stored, arys)) or any(type(each) is not ndarray for each in arys):
        return None
    padded = tuple([at_least(ndim, each) for each in arys])
    return padded[0] if len(padded) == 1 else padded


def _flip(axis: int, m: Any) -> Any:
    return m[(*[_ALL] * axis, slice(None, None, -1))] if is_stored(m) and m.ndim > axis else None


def _split(axis: int, min_ndim: int, ary: Any, indices_or_sections: Any) -> Any:
    return numpy.split(ary, indices_or_sections, axis) if is_stored(ary) and ary.ndim >= min_ndim else None


for _ndim in _PADDING:
    routine(f"atleast_{_ndim}d")(functools.partial(_each_at_least, _ndim))
routine("flipud")(functools.partial(_flip, 0))
routine("fliplr")(functools.partial(_flip, 1))
routine("vsplit")(functools.partial(_split, 0, 2))
routine("hsplit")(functools.partial(_split, 1, 2))
routine("dsplit")(functools.partial(_split, 2, 3))


@routine("rot90")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    if not is_stored(m) or not is_integer(k) or type(axes) not in (tuple, list):
        return None
    numpy.rot90(stand_in(m), k, axes)  # raises NumPy's errors
    first, second = axes
    m = m[...]
    for _ in range(k % 4):
        m = _flip(second % m.ndim, m).swapaxes(first, second)
    return m


@routine("broadcast_arrays")
def broadcast_arrays(*args: Any, subok: Any = False) -> Any:
    if not any(map(is_stored, args)):
        return None
    arrays = list(map(array_or_none, args))
    if any(each is None for each in arrays) or (shape := common_shape(*[a.shape for a in arrays])) is None:
        return None

    def stretched(array: ndarray) -> ndarray:
        if array._host is None:
            return view_of(array, array._view.broadcast(shape))
        return plain_view(array, numpy.broadcast_arrays(array._host, numpy.broadcast_to(False, shape))[0])

    return tuple([array if array.shape == shape else stretched(array) for array in arrays])


def _read_only(array: ndarray, view: View) -> ndarray:
    shown = view_of(array, view if view.size else view._replace(offset=0))
    shown._writeable = False
    return shown


@routine("diagonal", "ndarray.diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    if not is_stored(a) or not all(map(is_integer, (offset, axis1, axis2))):
        return None
    shape = stand_in(a).diagonal(offset, axis1, axis2).shape
    start, _, steps = a._view
    start += int(offset) * steps[axis2] if offset > 0 else -int(offset) * steps[axis1]
    others = [step for axis, step in enumerate(steps) if axis not in (axis1 % a.ndim, axis2 % a.ndim)]
    return _read_only(a, View(start, shape, (*others, steps[axis1] + steps[axis2])))


@routine("trace", "ndarray.trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    line = diagonal(a, offset, axis1, axis2) if out is None else None
    return None if line is None else line.sum(-1, dtype)


@routine("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, **options: Any) -> Any:
    if not is_stored(x) or options:
        return None
    shape = numpy.lib.stride_tricks.sliding_window_view(stand_in(x), window_shape, axis).shape
    axes = numpy.lib.array_utils.normalize_axis_tuple(
        range(x.ndim) if axis is None else axis, x.ndim, allow_duplicate=True
    )
    start, _, steps = x._view
    return _read_only(x, View(start, shape, (*steps, *[steps[each] for each in axes])))
