"""`delete` and `insert`, as joins of what lies on either side."""

from typing import Any

import numpy

from ...settings import settings
from ..array import is_on_gpu
from ..operands import array_or_none, axis_or_none, common_shape, cut, integers_or_none, is_integer, is_lazy
from ..products import must_stay_lazy
from .broadcasts import stretched
from .joining import concatenate
from .table import routine

# Times `eager_below`. A loop that leaves out each element in turn needs a new plan for each, which takes
# as long as NumPy's copy of so many.
MIN_EDITED = 16


def _lined_up(arr: Any, axis: Any) -> tuple[Any, int] | None:
    """The array and the axis to edit, if that is worth a node."""
    if not is_lazy(arr):
        return None
    if arr.size < MIN_EDITED * settings.eager_below and not (must_stay_lazy(arr) or is_on_gpu(arr)):
        return None
    if axis is None:
        return arr.reshape(-1), 0
    return None if (axis := axis_or_none(axis, arr.ndim)) is None else (arr, axis)


def _replaced(array: Any, axis: int, start: int, stop: int, *new: Any) -> Any:
    joined: Any = concatenate([cut(array, axis, 0, start), *new, cut(array, axis, stop, None)], axis)
    return None if joined is None else joined.copy("F" if array.flags.fnc else "C")


@routine("delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    if (found := _lined_up(arr, axis)) is None:
        return None
    array, axis = found
    length = array.shape[axis]
    if type(obj) is slice:
        start, stop, step = obj.indices(length)
        return _replaced(array, axis, start, max(start, stop)) if step == 1 else None
    places = integers_or_none(obj) if is_integer(obj) or length**2 <= array.size else None
    if not places or not -length <= min(places) <= max(places) < length:
        return None
    if type(obj) in (list, tuple) and numpy.array(obj).dtype.kind == "f":  # signed beside unsigned
        return None
    if len(places) == 1:
        return _replaced(array, axis, places[0] % length, places[0] % length + 1)
    return array[(*[slice(None)] * axis, numpy.delete(numpy.arange(length), places))]


@routine("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if not is_integer(obj) or (found := _lined_up(arr, axis)) is None:
        return None
    array, axis = found
    if abs(place := int(obj)) > array.shape[axis]:
        return None
    new = array_or_none(values if is_lazy(values) else numpy.array(values, array.dtype, ndmin=1))
    if new is None or new.ndim > array.ndim or not new.size:
        return None
    new = numpy.moveaxis(new.astype(array.dtype).reshape((1,) * (array.ndim - new.ndim) + new.shape), 0, axis)
    shape = *array.shape[:axis], new.shape[axis], *array.shape[axis + 1 :]
    if common_shape(new.shape, shape) != shape:
        return None
    return _replaced(array, axis, place, place, stretched(new, new.shape, shape, shape))
