"""Outer, Kronecker and cross products, and the powers of a vector."""

import itertools
import operator
from typing import Any

import numpy

from ..building import errors_are_trapped
from ..operands import (
    are_lazy,
    array_or_none,
    axis_or_none,
    common_shape,
    cut,
    is_integer,
    is_large,
    is_lazy,
    size_of,
)
from .broadcasts import MAX_AXES, stacked
from .table import routine

MAX_POWERS = 16  # each is computed anew from the vector


def _factors(a: Any, b: Any) -> tuple[Any, Any] | None:
    """Both as our arrays, if the table of their products should be a node."""
    if not (is_large(size_of(a) * size_of(b)) or is_lazy(a) or is_lazy(b)) or errors_are_trapped():
        return None
    a, b = array_or_none(a), array_or_none(b)
    return None if a is None or b is None or not a.size or not b.size else (a, b)


@routine("outer")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    if (pair := _factors(a, b)) is None:
        return None
    return numpy.multiply(pair[0].ravel()[:, None], pair[1].ravel()[None, :], out=out)


@routine("kron")
def kron(a: Any, b: Any) -> Any:
    if (pair := _factors(a, b)) is None or not 0 < pair[0].ndim == pair[1].ndim <= MAX_AXES:
        return None
    a, b = pair
    products = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return products.reshape([n * m for n, m in zip(a.shape, b.shape)])


def _moved(array: Any, source: int, target: int) -> Any:
    return array if source % array.ndim == target % array.ndim else numpy.moveaxis(array, source, target)


@routine("cross")
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if not are_lazy(a, b) or (pair := _factors(a, b)) is None:
        return None
    if axis is not None:
        axisa = axisb = axisc = axis
    if any(axis_or_none(each, x.ndim) is None or x.shape[each] != 3 for x, each in zip(pair, (axisa, axisb))):
        return None
    dtype = numpy.promote_types(pair[0].dtype, pair[1].dtype)
    a, b = [_moved(x, each, -1) for x, each in zip(pair, (axisa, axisb))]
    a, b = [x if x.dtype == dtype else x.astype(dtype) for x in (a, b)]
    shape = common_shape(a.shape, b.shape)
    if shape is None or axis_or_none(axisc, len(shape)) is None or dtype.kind == "b":
        return None
    u, v = [[cut(x, x.ndim - 1, i, i + 1) for i in range(3)] for x in (a, b)]
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return _moved(stacked(parts, len(shape) - 1), -1, axisc)


@routine("vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    if not is_lazy(x) or x.ndim != 1 or not is_integer(N) or not 1 < N <= MAX_POWERS:
        return None
    x = x.astype(numpy.promote_types(x.dtype, int))
    powers = [numpy.ones_like(x), *itertools.accumulate([x] * (int(N) - 1), operator.mul)]
    return numpy.stack(powers if increasing else powers[::-1], axis=1)
