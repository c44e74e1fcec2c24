"""The array API standard's spellings of routines that fuse under another name."""

import functools
from typing import Any

import numpy

from ..array import is_stored
from ..operands import are_lazy, axis_or_none, cut, is_lazy, written_to
from ..products import PRODUCTS
from .contractions import tensordot
from .strides import diagonal, trace
from .table import routine
from .vectors import cross, outer


@routine("linalg.outer")
def _outer(x1: Any, x2: Any, /) -> Any:
    return outer(x1, x2) if all(getattr(x, "ndim", 0) == 1 for x in (x1, x2)) else None


@routine("linalg.cross")
def _cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return None if axis is None else cross(x1, x2, axis=axis)


@routine("linalg.matmul")
def _matmul(x1: Any, x2: Any, /) -> Any:
    return PRODUCTS[numpy.matmul](x1, x2) if are_lazy(x1, x2) else None


@routine("linalg.vecdot")
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return PRODUCTS[numpy.vecdot](x1, x2, axis) if are_lazy(x1, x2) else None


@routine("linalg.tensordot")
def _tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return tensordot(x1, x2, axes)


@routine("linalg.diagonal")
def _diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(x, offset, -2, -1)


@routine("linalg.trace")
def _trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@routine("linalg.matrix_transpose")
def _matrix_transpose(x: Any, /) -> Any:
    return x.mT if is_stored(x) else None


@routine("unstack")
def _unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(numpy.moveaxis(x, axis, 0)) if is_stored(x) and x.ndim > 1 else None


def _cumulative(
    name: str,
    identity: int,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> Any:
    if not is_lazy(x) or (axis is None and x.ndim > 1):
        return None
    if not include_initial:
        return getattr(x, name)(axis, dtype, out)
    if (axis := axis_or_none(0 if axis is None else axis, x.ndim)) is None:
        return None
    totals = getattr(x, name)(axis, dtype)
    return written_to(
        out, numpy.concatenate([numpy.full_like(cut(totals, axis, 0, 1), identity), totals], axis)
    )


def _shift(sign: int, x: Any, axes: Any = None) -> Any:
    if not is_lazy(x):
        return None
    axes = range(x.ndim) if axes is None else [axes] if type(axes) is int else axes
    if type(axes) not in (range, list, tuple) or any(axis_or_none(axis, x.ndim) is None for axis in axes):
        return None
    return numpy.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))


routine("cumulative_sum")(functools.partial(_cumulative, "cumsum", 0))
routine("cumulative_prod")(functools.partial(_cumulative, "cumprod", 1))
routine("fft.fftshift")(functools.partial(_shift, 1))
routine("fft.ifftshift")(functools.partial(_shift, -1))
