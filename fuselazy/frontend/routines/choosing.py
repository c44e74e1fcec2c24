"""Choosing and writing by a condition. A trial on one element converts numbers and raises NumPy's errors."""

import functools
import operator
from typing import Any

import numpy

from ...graph.maps import on_diagonal
from ...graph.terms import FUSED_DTYPES, INT64
from ...graph.views import contiguous
from ..array import is_expansion, ndarray
from ..building import PYTHON_NUMBERS, result, takes_lazy_writes
from ..creation import CREATORS
from ..elementwise import where as either
from ..gathering import lies_within
from ..operands import (
    are_lazy,
    array_or_none,
    as_source,
    common_shape,
    is_lazy,
    is_one_of,
    is_real_number,
    mask_or_none,
    written_to,
)
from ..reading import read
from .strides import diagonal
from .table import done, routine

MAX_CASES = 32


def _is_target(array: Any) -> bool:
    return is_lazy(array) and array._writeable and takes_lazy_writes(array)


@routine("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    if not _is_target(dst) or (source := array_or_none(src)) is None or (mask := mask_or_none(where)) is None:
        return None
    if common_shape(dst.shape, source.shape, mask.shape) != dst.shape:
        return None
    cell = numpy.empty((), dst.dtype)
    numpy.copyto(cell, src if is_real_number(src) else numpy.zeros((), source.dtype), casting)
    values = cell if is_real_number(src) else source.astype(dst.dtype, copy=False)
    dst[...] = values if where is True else either(mask, values, dst)
    return done(None)


@routine("putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> Any:
    if not _is_target(a) or (mask := mask_or_none(mask)) is None or mask.shape != a.shape:
        return None
    if is_real_number(values):
        cell = numpy.empty(1, a.dtype)
        numpy.putmask(cell, [True], values)
        values = cell[0]
    elif (values := array_or_none(values)) is None or (values.shape, values.dtype) != (a.shape, a.dtype):
        return None
    a[...] = either(mask, values, a)
    return done(None)


@routine("fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> Any:
    if not _is_target(a) or a.ndim != 2 or wrap or not is_real_number(val):
        return None
    cell = numpy.empty((1, 1), a.dtype)
    numpy.fill_diagonal(cell, val)
    if is_expansion(a):  # a write to a part would store it
        a[result(on_diagonal(contiguous(a.shape), 0))] = cell[0, 0]
        return done(None)
    line = diagonal(a)
    line._writeable = True
    line[...] = cell[0, 0]
    return done(None)


@routine("piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    if not is_lazy(x) or not x.ndim or not {type(condlist), type(funclist)} <= {list, tuple}:
        return None
    if not 0 < len(condlist) <= MAX_CASES or len(funclist) - len(condlist) not in (0, 1):
        return None
    masks = list(map(mask_or_none, condlist))
    if any(mask is None or mask.shape != x.shape for mask in masks):
        return None
    masks = [mask.copy() for mask in masks]  # a function might change them
    answer = CREATORS["zeros_like"](x)
    if len(funclist) > len(masks):
        masks.append(~functools.reduce(operator.or_, masks))
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            answer[mask] = piece
        elif mask.any():
            try:
                values = piece(x[mask], *args, **kw)
            except Exception:  # it may take only NumPy's own arrays, as compiled code does
                return None
            answer[mask] = values
    return answer


@routine("extract")
def extract(condition: Any, arr: Any) -> Any:
    mask = mask_or_none(condition) if is_lazy(arr) and arr.ndim else None
    return arr[mask] if mask is not None and mask.shape == arr.shape else None


@routine("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if type(condlist) not in (list, tuple) or type(choicelist) not in (list, tuple):
        return None
    if not 0 < len(condlist) == len(choicelist) <= MAX_CASES or not are_lazy(*condlist, *choicelist):
        return None
    offered = [*choicelist, default]
    masks, choices = list(map(mask_or_none, condlist)), list(map(array_or_none, offered))
    if any(each is None for each in masks + choices):
        return None
    if common_shape(*[each.shape for each in masks + choices]) is None:
        return None
    probes = [old if type(old) in PYTHON_NUMBERS else new.dtype.type(0) for old, new in zip(offered, choices)]
    dtype = numpy.select([numpy.ones(1, bool)] * len(masks), probes[:-1], probes[-1]).dtype
    choices = [(each if each.ndim else read(each)).astype(dtype, copy=False) for each in choices]
    chosen = choices[-1]
    for mask, choice in reversed(list(zip(masks, choices))):
        chosen = either(mask, choice, chosen)
    return chosen.copy()


def _choices(offered: Any) -> list[Any] | None:
    """The arrays for `choose`, in their common dtype."""
    is_table = type(offered) in (ndarray, numpy.ndarray) and offered.ndim and offered.dtype in FUSED_DTYPES
    if not (is_table or type(offered) in (list, tuple)) or not 0 < len(offered) <= MAX_CASES:
        return None
    offered = list(offered)
    arrays = list(map(as_source, offered))
    if any(each is None for each in arrays):
        return None
    probes = [old if is_real_number(old) else new.dtype.type(0) for old, new in zip(offered, arrays)]
    numbers = numpy.choose(range(len(probes)), probes)
    return [
        number if is_real_number(old) else new.astype(numbers.dtype, copy=False)
        for old, new, number in zip(offered, arrays, numbers)
    ]


@routine("choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    if not (are_lazy(a, *choices) if type(choices) in (list, tuple) else is_lazy(a) or is_lazy(choices)):
        return None
    index = as_source(a)
    if index is None or not index.ndim or not numpy.can_cast(index.dtype, INT64):
        return None
    if not is_one_of(mode, "raise", "wrap", "clip") or not (arrays := _choices(choices)):
        return None
    if common_shape(index.shape, *[each.shape for each in arrays]) is None:
        return None
    if mode == "raise" and not lies_within(index, 0, len(arrays)):
        return None
    if mode == "wrap":
        index = index % len(arrays)
    # Each choice takes over from its own number on, which also clips. A lone one is only broadcast.
    chosen = arrays[0]
    for number, choice in enumerate(arrays[1:] or arrays, 1):
        chosen = either(index >= number, choice, chosen)
    return written_to(out, chosen.copy())
