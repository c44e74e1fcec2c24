"""What indexing and the composed routines ask of their arguments."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy

from ..graph.terms import INT64
from ..graph.views import Shape
from ..settings import settings
from .array import is_on_gpu, is_pending, is_stored, ndarray, view_of
from .building import as_input, errors_are_trapped, wants_kernel
from .small import joint_size

_INT = {int}
_NUMBERS = (bool, int, float, numpy.bool, numpy.integer, numpy.floating)


def is_lazy(value: Any) -> bool:
    """Whether operations on it become nodes. A small array fails the first test."""
    return (
        type(value) is ndarray and value._host is None and wants_kernel([value]) and not errors_are_trapped()
    )


def are_lazy(*values: Any) -> bool:
    """The same for one operation on them all, in which small arrays may broadcast to a large one."""
    if any(map(is_lazy, values)):
        return True
    shapes = [each.shape for each in values if type(each) in (ndarray, numpy.ndarray)]
    size = joint_size(*shapes) if len(shapes) > 1 else 0
    return is_large(size) and all(size > 2 * math.prod(each) for each in shapes) and not errors_are_trapped()


def is_large(size: int) -> bool:
    return size > 0 and size >= settings.eager_below


def is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, numpy.integer) and value.dtype.kind != "m")


def is_real_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not isinstance(value, numpy.timedelta64)


def is_range_bound(value: Any) -> bool:
    """Whether it is a 64-bit number from which a range can be worked out with no overflow."""
    return type(value) in (int, float, numpy.int64, numpy.float64) and abs(value) < 2**62


def is_one_of(value: Any, *words: str) -> bool:
    """Whether it is one of these strings. An array, which `in` would compare with them, is not."""
    return type(value) is str and value in words


def integers_or_none(value: Any) -> list[int] | None:
    """One integer, or a sequence or a vector of them, as a list."""
    if type(value) is int:
        return [value]
    if type(value) is tuple and _INT.issuperset(map(type, value)):
        return list(value)
    if type(value) in (ndarray, numpy.ndarray):
        is_vector = value.ndim < 2 and value.dtype.kind in "iu" and numpy.can_cast(value.dtype, INT64)
        return value.reshape(-1).tolist() if is_vector else None
    items = value if type(value) in (tuple, list) else [value]
    return list(map(int, items)) if all(map(is_integer, items)) else None


def size_of(value: Any) -> int:
    """Of an array, the length of a sequence, and 1 for anything else. Nothing is converted."""
    if type(value) is ndarray:
        return value.size if value._host is None else value._host.size
    if type(value) is numpy.ndarray:
        return value.size
    return len(value) if type(value) in (list, tuple, range) else 1


def is_worth_mapping(arrays: Sequence[ndarray], shape: Shape) -> bool:
    """Whether a result of this shape, made from the arrays, should be a node."""
    if not shape or 0 in shape:
        return False
    return is_large(math.prod(shape)) or any(is_pending(each) or is_on_gpu(each) for each in arrays)


def array_or_none(value: Any) -> Any:
    """As one of our arrays, if a kernel can take it. A Python number gets NumPy's default dtype."""
    array = as_input(numpy.asarray(value) if type(value) is not ndarray and is_real_number(value) else value)
    return array if type(array) is ndarray else None


def as_source(value: Any) -> Any:
    """The same, if it has elements."""
    array = array_or_none(value)
    return array if array is not None and array.size else None


def mask_or_none(value: Any) -> Any:
    mask = array_or_none(value)
    return mask if mask is not None and mask.dtype.kind == "b" else None


def named_arguments(
    names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """All of them by name. None if too many are positional, or one is given twice."""
    named = dict(zip(names, args), **kwargs)
    return named if len(named) == len(args) + len(kwargs) else None


def written_to(out: Any, answer: Any) -> Any:
    """The answer, in `out` if there is one. None if NumPy has to convert it, or has an error to raise."""
    if out is None or answer is None:
        return answer
    if type(out) is not ndarray or (out.shape, out.dtype) != (answer.shape, answer.dtype):
        return None
    if not out.flags.writeable:  # type: ignore[attr-defined]
        return None
    out[...] = answer  # type: ignore[index]
    return out


def axis_or_none(axis: Any, ndim: int) -> int | None:
    return int(axis) % ndim if is_integer(axis) and -ndim <= axis < ndim else None


def as_tuple(axis: Any) -> tuple[Any, ...]:
    return axis if type(axis) is tuple else (axis,)


def axes_or_none(axes: Iterable[Any], ndim: int) -> list[int] | None:
    """If they are valid and distinct."""
    places: Any = [axis_or_none(each, ndim) for each in axes]
    return places if None not in places and len(set(places)) == len(places) else None


def some_axes(axis: Any, ndim: int) -> list[int] | None:
    """One axis or a tuple of them, if they are valid and leave some other."""
    axes = axes_or_none(as_tuple(axis), ndim)
    return axes if axes and len(axes) < ndim else None


def checked_axes(axis: Any, ndim: int) -> Shape:
    """All of them for None. A wrong one raises NumPy's error."""
    return tuple(range(ndim)) if axis is None else numpy.lib.array_utils.normalize_axis_tuple(axis, ndim)


def common_shape(*shapes: Shape) -> Shape | None:
    try:
        return numpy.broadcast_shapes(*shapes)
    except (ValueError, RuntimeError):
        return None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(reversed(shape), reversed(target)))


def cut(array: Any, axis: int, start: int | None, stop: int | None) -> Any:
    if is_stored(array) and (part := array._view.cut(axis, start, stop)).size >= settings.eager_below:
        return view_of(array, part)
    return array[(*[slice(None)] * axis, slice(start, stop))]


def along(vector: Any, axis: int, ndim: int) -> Any:
    """A vector, laid along one of so many axes."""
    return vector.reshape([-1 if each == axis else 1 for each in range(ndim)])
