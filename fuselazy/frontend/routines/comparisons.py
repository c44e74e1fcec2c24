"""Closeness, equality, membership and infinities."""

import functools
import math
import operator
from typing import Any

import numpy

from ...graph.terms import INT64
from ...settings import settings
from ..array import is_pending
from ..building import PYTHON_NUMBERS, errors_are_trapped, wants_kernel
from ..operands import array_or_none, as_source, common_shape, is_lazy, is_real_number, size_of
from ..reading import read
from .table import routine

MAX_MEMBERS = 16  # that are compared one by one
MIN_LOOKED_UP = 4  # times `eager_below`
SHORT_TABLE = 1 << 16


def _pair(a: Any, b: Any) -> tuple[Any, Any] | None:
    """Both as our arrays, if comparing them should be a node."""
    if not wants_kernel([a, b]) or errors_are_trapped():
        return None
    a, b = array_or_none(a), array_or_none(b)
    return None if a is None or b is None else (a, b)


def _tolerance(limit: Any) -> Any:
    """None where NumPy has a warning to give."""
    if is_real_number(limit):
        return limit if math.isfinite(limit) else None
    return array_or_none(limit)


@routine("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    if not wants_kernel([a, b]) or errors_are_trapped():
        return None
    # A Python number keeps its weak dtype.
    x, y = [each if type(each) in (bool, *PYTHON_NUMBERS) else array_or_none(each) for each in (a, b)]
    rtol, atol = _tolerance(rtol), _tolerance(atol)
    if any(each is None for each in (x, y, rtol, atol)):
        return None
    if isinstance(y, int):
        y = float(y)
    elif type(y) not in PYTHON_NUMBERS and y.dtype.kind in "biu":
        y = y.astype(float)
    with numpy.errstate(invalid="ignore"):
        close = (abs(x - y) <= atol + rtol * abs(y)) & numpy.isfinite(y) | (x == y)
        if equal_nan:
            close |= numpy.isnan(x) & numpy.isnan(y)
    return close


@routine("allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    close = isclose(a, b, rtol, atol, equal_nan)
    return None if close is None else bool(close.all())


@routine("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    try:
        pair = _pair(a1, a2)
    except ValueError:  # a ragged list, which NumPy takes for unequal
        return None
    if pair is None:
        return None
    a, b = pair
    if a.shape != b.shape:
        return False
    return bool(((a == b) | (numpy.isnan(a) & numpy.isnan(b)) if equal_nan else a == b).all())


@routine("array_equiv")
def array_equiv(a1: Any, a2: Any) -> Any:
    if type(a1) is not type(a2) or (pair := _pair(a1, a2)) is None:
        return None
    return common_shape(a1.shape, a2.shape) is not None and bool((pair[0] == pair[1]).all())


def _among_few(element: Any, values: Any) -> Any:
    if element.dtype.kind in "iu" and values.dtype.kind in "iu":  # as Python's, they do not widen the array
        values = values.tolist()
    return functools.reduce(operator.or_, [element == value for value in values])


def _in_table(element: Any, values: Any) -> Any:
    """Of integers. The table has a false place at either end, for all that lie beyond it."""
    low, high = int(values.min()) - 1, int(values.max()) + 1
    if high - low > max(element.size, SHORT_TABLE) or max(-low, high) >= 1 << 62:
        return None
    table = numpy.zeros(high + 1 - low, bool)
    table[values.astype(INT64) - low] = True
    return array_or_none(table).take(element.astype(INT64).clip(low, high) - low, mode="clip")


@routine("isin")
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None
) -> Any:
    if not is_lazy(element) or kind is not None:
        return None
    is_long = element.size >= MIN_LOOKED_UP * settings.eager_below or is_pending(element)
    may_look_up = is_long and element.ndim > 0 and numpy.can_cast(element.dtype, INT64)
    if size_of(test_elements) > MAX_MEMBERS and not may_look_up:
        return None
    if (members := as_source(test_elements)) is None:
        return None
    if members.size <= MAX_MEMBERS:
        found = _among_few(element, read(members).ravel())
    else:
        found = _in_table(element, read(members)) if may_look_up and members.dtype.kind in "iu" else None
    return None if found is None else (~found if invert else found).copy("C")


def _is_infinity(x: Any, out: Any, infinity: float) -> Any:
    return x == infinity if is_lazy(x) and out is None and x.dtype.kind != "c" else None


@routine("isposinf")
def isposinf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, out, math.inf)


@routine("isneginf")
def isneginf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, out, -math.inf)
