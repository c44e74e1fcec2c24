"""Making arrays. Large fills and ranges are nodes, and need no memory until they are stored.

A `_lazy_*` function gives None where NumPy should do the work.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy

from ..graph import build
from ..graph.layout import copy_layout
from ..graph.terms import FLOAT16, FLOAT64, FUSED_DTYPES, INT64, DType
from ..graph.views import View, contiguous
from ..runtime import devices, room
from . import fallback, foreign, intake
from .array import is_pending, is_stored, layout_of, ndarray, plain
from .building import PYTHON_NUMBERS, blank_array, result, wants_kernel
from .elementwise import filled
from .manipulation import converted, needs_copy, order_letter
from .operands import is_large, is_range_bound
from .placement import with_device

MAX_STACKED = 32  # more arrays in a list are copied by NumPy
MAX_NESTED = 3
_ARRAYS = (ndarray, numpy.ndarray)
_EMPTY = object()  # the fill value of `empty`
_LITERALS = (list, tuple, range, int, float, complex, bool, str, bytes)


def _is_large(size: int, dtype: DType) -> bool:
    return dtype in FUSED_DTYPES and is_large(size) and size < (1 << 63) // dtype.itemsize


def _is_number(value: Any) -> bool:
    return type(value) in (bool, *PYTHON_NUMBERS) or isinstance(value, numpy.number | numpy.bool)


def _lazy_fill(value: Any, dtype: DType, like: View, beside: str | None = None) -> ndarray | None:
    if not like.shape or not _is_large(like.size, dtype):
        return None
    if value is _EMPTY:
        array = blank_array(dtype, like, devices.default(beside))
        if is_pending(array):
            room.check(devices.get(array.device), [array._storage.node])
        return array
    if not _is_number(value):
        return None
    is_plain = type(value) is int and value in (0, 1)  # `full` has rules for the others, and is slow
    node, view = filled(dtype.type(value) if is_plain else numpy.full((), value, dtype), like)
    node.device = devices.default(beside)
    return result((node, view))


def _lazy_full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    lengths = shape if type(shape) in (tuple, list) else [shape]
    if order not in ("C", "F") or len(lengths) > 64:
        return None
    if not all(isinstance(n, int | numpy.integer) and n > 0 and type(n) is not bool for n in lengths):
        return None
    if dtype is None and not _is_number(fill_value):
        return None
    dtype = numpy.asarray(fill_value).dtype if dtype is None else numpy.dtype(dtype)
    sizes = tuple(map(operator.index, lengths))
    return _lazy_fill(
        fill_value, dtype, contiguous(sizes) if order == "C" else contiguous(sizes[::-1]).reverse_axes()
    )


def _lazy_full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Any:
    if type(a) not in _ARRAYS or not a.itemsize:
        return None
    dtype = a.dtype if dtype is None else numpy.dtype(dtype)
    layout = layout_of(a)
    if shape is not None:
        return _lazy_full(shape, fill_value, dtype) if order == "K" and layout.is_c_contiguous else None
    like = copy_layout(layout, order_letter(order, "K"))
    lazy = _lazy_fill(fill_value, dtype, like, a.device if is_stored(a) else None)
    if lazy is None and is_stored(a) and like.size and _is_number(fill_value):
        # Small, but made from an array that may be pending, whose values are not needed.
        model = numpy.empty(like.size, "uint8")
        return intake.adopt(
            numpy.full_like(numpy.ndarray(like.shape, "uint8", model, 0, like.strides), fill_value, dtype)
        )
    return lazy


def _constant(value: Any) -> Callable[..., Any]:
    def lazy(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
        return _lazy_full(shape, value, FLOAT64 if dtype is None else dtype, order)

    return lazy


def _constant_like(value: Any) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: _lazy_full_like(a, value, *args, **kwargs)


def _lazy_arange(start: Any, /, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    """NumPy fills in `first + i * (second - first)`, in the result's dtype."""
    start, stop, step = (0, start, step) if stop is None else (start, stop, step)
    step = 1 if step is None else step
    numbers = (start, stop, step)
    if not all(map(is_range_bound, numbers)) or not step:
        return None
    if dtype is None:
        dtype = FLOAT64 if any(isinstance(x, float) for x in numbers) else INT64
    dtype, length = numpy.dtype(dtype), (stop - start) / step
    if (
        not 2 < length < 2**62
        or dtype.kind in "bc"
        or dtype == FLOAT16
        or not _is_large(math.ceil(length), dtype)
    ):
        return None
    ends = numpy.empty(2, dtype)
    ends[0], ends[1] = start, start + step
    delta = ends[1:] - ends[:1]
    if (ends[:1] + numpy.arange(2, dtype=dtype) * delta).tobytes() != ends.tobytes():
        return None  # NumPy writes the first two as they are, and here the formula would round them
    scaled = build.apply(
        "multiply", (dtype,) * 3, [build.positions(math.ceil(length)), build.scalar(delta[0])]
    )
    return result(build.apply("add", (dtype,) * 3, [build.scalar(ends[0]), scaled]))


def stacked_list(items: Any, dtype: Any, depth: int = MAX_NESTED) -> Any:
    """A few large or pending arrays of one shape, perhaps in nested lists, on a new first axis."""
    if type(items) not in (list, tuple) or not 0 < len(items) <= MAX_STACKED or not depth:
        return None
    first = items[0] if is_stored(items[0]) else stacked_list(items[0], dtype, depth - 1)
    if first is None or not wants_kernel([first]):
        return None
    parts = [
        first,
        *(each if type(each) in _ARRAYS else stacked_list(each, dtype, depth - 1) for each in items[1:]),
    ]
    if any(each is None or each.shape != first.shape or each.dtype not in FUSED_DTYPES for each in parts):
        return None
    if dtype is None:
        dtype = functools.reduce(numpy.promote_types, [each.dtype for each in parts])
    if numpy.dtype(dtype) not in FUSED_DTYPES:
        return None
    return numpy.stack(parts, dtype=dtype, casting="unsafe").copy("C")


def _lazy_array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0) -> Any:
    if not (copy is None or type(copy) is bool):
        return None
    if foreign.is_foreign(object):  # copied once, as a NumPy array is
        object, copy = foreign.share(object), copy is not False
    if type(object) is ndarray:
        wanted, order = object.dtype if dtype is None else numpy.dtype(dtype), order_letter(order, "K")
        if ndmin > object.ndim or (wanted != object.dtype and wanted not in FUSED_DTYPES):
            return None
        if not copy and not needs_copy(object, wanted, "K" if order == "A" else order):
            # For an equal dtype that is another object, as one with metadata is, NumPy makes a view.
            return object if object._host is None or wanted is object.dtype else None
        return None if copy is False else converted(object, wanted, order)
    if copy is False:
        return plain(numpy.array(object, dtype, copy=False, order=order, ndmin=ndmin))
    if type(object) in (list, tuple) and dtype is not None and numpy.dtype(dtype).kind in "SUV":
        return None  # NumPy reads its own arrays in such a list by other rules than ours
    if (whole := stacked_list(object, dtype)) is not None and ndmin <= whole.ndim:
        return whole.copy("F" if order_letter(order, "K") == "F" else "C")
    try:
        host = numpy.array(object, dtype, copy=None, order=order, ndmin=ndmin)
    except (ValueError, OverflowError):
        if type(object) not in (list, tuple):
            raise
        return None  # it may hold 0-d arrays of ours, which NumPy takes for Python's scalars
    is_new = type(object) in _LITERALS or (
        isinstance(object, numpy.ndarray) and intake.root_of(host) is not intake.root_of(object)
    )
    return intake.adopt(host) if is_new else intake.copy_in(host)


def _lazy_asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _lazy_array(a, dtype, copy=copy, order=order)


def _lazy_asanyarray(a: Any, *args: Any, **kwargs: Any) -> Any:
    is_subclass = isinstance(a, numpy.ndarray) and type(a) is not numpy.ndarray
    return None if is_subclass else _lazy_asarray(a, *args, **kwargs)


def _in_order(order: str) -> Callable[..., Any]:
    return lambda a, dtype=None: _lazy_array(a, dtype, copy=None, order=order, ndmin=1)


_LAZY: dict[str, Callable[..., Any]] = {
    "empty": _constant(_EMPTY),
    "zeros": _constant(0),
    "ones": _constant(1),
    "full": _lazy_full,
    "empty_like": _constant_like(_EMPTY),
    "zeros_like": _constant_like(0),
    "ones_like": _constant_like(1),
    "full_like": _lazy_full_like,
    "arange": _lazy_arange,
    "array": _lazy_array,
    "asarray": _lazy_asarray,
    "asanyarray": _lazy_asanyarray,
    "ascontiguousarray": _in_order("C"),
    "asfortranarray": _in_order("F"),
    "copy": lambda a, order="K": _lazy_array(a, order=order),
}


def _creator(name: str) -> Callable[..., Any]:
    lazy, eager = _LAZY[name], getattr(numpy, name)

    def create(*args: Any, **kwargs: Any) -> Any:
        try:
            answer = lazy(*args, **kwargs)
        except TypeError:  # arguments that only NumPy knows, or that it will refuse in its own words
            answer = None
        return fallback.call(getattr(eager, "__wrapped__", eager), args, kwargs) if answer is None else answer

    return with_device(create)


CREATORS = {name: _creator(name) for name in _LAZY}
