"""The norms of vectors, and those of matrices that need no singular values."""

import math
from typing import Any

import numpy

from ..array import is_recorded, is_stored
from ..masks import selection_of
from ..operands import as_tuple, axes_or_none, axis_or_none, is_integer, is_one_of
from .table import routine


def _real(x: Any) -> Any:
    """Floats with the same sizes, or None."""
    if not is_stored(x) or not x.size or x.dtype == numpy.float16:  # whose squares NumPy sums in several ways
        return None
    if x.dtype.kind == "c":
        return abs(x)
    return x if x.dtype.kind == "f" else x.astype(float)


def _of_vectors(x: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    is_plain = ord is None or type(ord) in (int, float) or (isinstance(ord, numpy.number) and ord in (1, 2))
    if not is_plain or type(keepdims) is not bool or (x := _real(x)) is None:
        return None
    if is_integer(axis) and axis_or_none(axis, x.ndim) is None:
        return None
    if ord in (None, 2):
        return numpy.sqrt((x * x).sum(axis, keepdims=keepdims))
    if ord in (0, 1):
        return (abs(x) if ord else (x != 0).astype(x.dtype)).sum(axis, keepdims=keepdims)
    if math.isinf(ord):
        return getattr(abs(x), "max" if ord > 0 else "min")(axis, keepdims=keepdims)
    if is_recorded(x):  # at zero this formula has no derivative
        return None
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** numpy.reciprocal(ord, dtype=x.dtype)


def _of_matrices(x: Any, ord: Any, axes: tuple[Any, ...], keepdims: bool) -> Any:
    if (places := axes_or_none(axes, x.ndim)) is None:
        return None
    rows, columns = places
    if ord is None or is_one_of(ord, "fro", "f"):
        return _of_vectors(x, 2, (rows, columns), keepdims)
    if type(ord) not in (int, float) or abs(ord) not in (1, math.inf):
        return None
    summed, other = (rows, columns) if abs(ord) == 1 else (columns, rows)
    if (sums := _of_vectors(x, 1, summed, keepdims)) is None:
        return None
    if other > summed and not keepdims:
        other -= 1
    return getattr(sums, "max" if ord > 0 else "min")(other, keepdims=keepdims)


@routine("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if selection_of(x) and ord is None and (axis is None or type(axis) is int) and x.dtype.char in "fd":
        return numpy.sqrt((x * x).sum(axis, keepdims=keepdims))
    if not is_stored(x):
        return None
    if axis is None and ord is None:
        return _of_vectors(x, 2, None, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else as_tuple(axis)
    if len(axes) == 2:
        return _of_matrices(x, ord, axes, keepdims)
    return _of_vectors(x, ord, axes[0], keepdims) if len(axes) == 1 and is_integer(axes[0]) else None


@routine("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axis = axis[0] if type(axis) is tuple and len(axis) == 1 else axis
    return _of_vectors(x, ord, axis, keepdims) if axis is None or is_integer(axis) else None


@routine("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
