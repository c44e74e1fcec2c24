"""`eye`, `diag` and the triangles: comparisons of positions, which need no memory."""

import math
from typing import Any

import numpy

from ...graph import build
from ...graph.maps import on_diagonal
from ...graph.terms import FUSED_DTYPES
from ...graph.views import Shape, contiguous
from ..array import is_stored
from ..building import result
from ..elementwise import where
from ..operands import as_source, is_integer, is_large, is_lazy, size_of
from .broadcasts import positions_below
from .strides import diagonal
from .table import on_any_device, routine


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", like: Any = None) -> Any:
    shape = N, N if M is None else M
    is_plain = all(type(n) is int and abs(n) < 1 << 30 for n in (*shape, k)) and order == "C" and like is None
    if not is_plain or min(shape) < 1 or not is_large(shape[0] * shape[1]):
        return None
    dtype, layout = numpy.dtype(dtype), contiguous(shape)
    if dtype not in FUSED_DTYPES:
        return None
    return result(build.copy(on_diagonal(layout, k), dtype, layout))


routine("eye")(on_any_device(_eye, numpy.eye))
routine("identity")(lambda n, dtype=None, like=None: _eye(n, dtype=dtype, like=like))


@routine("diag")
def diag(v: Any, k: Any = 0) -> Any:
    if is_stored(v) and v.ndim == 2:
        return diagonal(v, k)
    if type(k) is not int or not is_large((size_of(v) + abs(k)) ** 2) or abs(k) >= 1 << 30:
        return None
    if (line := as_source(v)) is None or line.ndim != 1:
        return None
    # Each column has the element of the vector that lies in it, if any.
    line = numpy.pad(line, (max(k, 0), max(-k, 0))) if k else line
    return where(_eye(len(line), k=k, dtype=bool), line, line.dtype.type(0))


def _below(shape: Shape, k: Any) -> Any:
    """Whether each element is on the k-th diagonal or under it."""
    if not is_integer(k) or abs(int(k)) > 2**62:
        return None
    return positions_below(shape[0])[:, None] + int(k) >= positions_below(shape[1])


@routine("tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Any = None) -> Any:
    shape = N, N if M is None else M
    if not all(type(n) is int and 0 < n < 1 << 30 for n in shape) or not is_large(math.prod(shape)):
        return None
    if type(k) is not int or like is not None or numpy.dtype(dtype) not in FUSED_DTYPES:
        return None
    lower = _below(shape, k)
    return None if lower is None else lower.astype(dtype, copy=False)


def _lower_triangle(m: Any, k: Any) -> Any:
    return _below(m.shape[-2:] if m.ndim > 1 else m.shape * 2, k) if is_lazy(m) else None


@routine("tril")
def tril(m: Any, k: Any = 0) -> Any:
    lower = _lower_triangle(m, k)
    return None if lower is None else where(lower, m, m.dtype.type(0))


@routine("triu")
def triu(m: Any, k: Any = 0) -> Any:
    lower = _lower_triangle(m, int(k) - 1 if is_integer(k) else None)
    return None if lower is None else where(lower, m.dtype.type(0), m)
