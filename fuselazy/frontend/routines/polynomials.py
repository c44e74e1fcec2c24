"""Evaluating polynomials and series. Each rounds as NumPy's does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy

from ..array import is_recorded
from ..creation import CREATORS
from ..masks import Selected, through
from ..operands import are_lazy, array_or_none, is_large, is_lazy, is_real_number, size_of
from ..reading import read
from .table import routine

MAX_DEGREE = 32

# In `numpy.polynomial`, which is too slow to import for the table of routines.
SERIES = ("polyval", "chebval", "legval", "lagval", "hermval", "hermeval")


def _table_or_none(c: Any, x: Any) -> Any:
    """The coefficients as an array, unless there are too many, or the result is sure to be small."""
    if not (is_large(size_of(c) * size_of(x)) or is_lazy(c) or is_lazy(x)):
        return None
    c = array_or_none(c)
    return c if c is not None and c.ndim and len(c) <= MAX_DEGREE + 1 else None


def _on_selection(evaluate: Callable[[Any, Any], Any], c: Any, x: Any) -> Any:
    """So that `y[mask] = polyval(c, x[mask])` is a `where`, as a formula in pieces needs."""
    if type(x) is not Selected or (c := array_or_none(c)) is None or is_recorded(c):
        return None
    if c.ndim != 1 or not 0 < len(c) <= MAX_DEGREE + 1:
        return None
    return through(functools.partial(evaluate, read(c).copy()), [x])


@routine("polyval")
def polyval(p: Any, x: Any) -> Any:
    if (value := _on_selection(numpy.polyval, p, x)) is not None:
        return value
    if (p := _table_or_none(p, x)) is None or (x := array_or_none(x)) is None:
        return None
    coefficients = list(read(p) if p.ndim == 1 else p)
    if not are_lazy(x, *coefficients[:1]):
        return None
    value = CREATORS["zeros_like"](x)
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


def series(function: Callable[..., Any], /, x: Any, c: Any, tensor: Any = True) -> Any:
    """NumPy's own code needs only the operators of `x`. Coefficients that are arrays go in as objects."""
    if (value := _on_selection(lambda c, x: function(x, c), c, x)) is not None:
        return value
    if (c := _table_or_none(c, x)) is None or not c.size or is_recorded(c):
        return None
    if c.ndim == 1:
        return function(x, read(c)) if is_lazy(x) else None
    if not is_real_number(x):
        if (x := array_or_none(x)) is None:
            return None
        c = c[(..., *[None] * x.ndim)] if tensor else c
    # For other layouts, NumPy's copy of the coefficients and its reuse of temporaries decide the result's.
    if not are_lazy(x, c[0]) or not all(is_real_number(each) or each.flags.c_contiguous for each in (x, c)):
        return None
    return function(x, numpy.fromiter(c if c.dtype.kind in "fc" else c.astype(float), object))


def series_2d(function: Callable[..., Any], /, x: Any, y: Any, c: Any) -> Any:
    """A series in `y`, whose coefficients are series in `x`."""
    if not (is_lazy(x) and is_lazy(y) and x.shape == y.shape) or (c := array_or_none(c)) is None:
        return None
    if x._view.memory_order() != y._view.memory_order():  # NumPy's order would then depend on their size
        return None
    if c.ndim != 2 or is_recorded(c) or not 0 < c.size <= 4 * MAX_DEGREE:
        return None
    return function(y, numpy.fromiter((function(x, column) for column in read(c).T), object))
