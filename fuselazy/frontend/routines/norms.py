"""Vector norms."""

from typing import Any

import numpy

from ..array import is_stored
from ..masks import selection_of
from .table import routine


@routine("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The usual vector norms of a large array, and else None."""
    if selection_of(x) and ord is None and (axis is None or type(axis) is int) and x.dtype.char in "fd":
        return numpy.sqrt((x * x).sum(axis, keepdims=keepdims))
    if not is_stored(x) or x.dtype == numpy.float16:  # whose squares NumPy sums in several ways
        return None
    axis = axis[0] if type(axis) is tuple and len(axis) == 1 else axis
    is_vector = isinstance(axis, int | numpy.integer) or (axis is None and (ord is None or x.ndim == 1))
    if not x.size or not is_vector or isinstance(ord, str) or ord not in (None, 1, 2, numpy.inf):
        return None
    x = x if x.dtype.kind == "f" else abs(x) if x.dtype.kind == "c" else x.astype(float)
    if ord in (None, 2):
        return numpy.sqrt((x * x).sum(axis, keepdims=keepdims))
    return abs(x).sum(axis, keepdims=keepdims) if ord == 1 else abs(x).max(axis, keepdims=keepdims)


@routine("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return norm(x, None if axis is None and ord == 2 else ord, axis, keepdims)
