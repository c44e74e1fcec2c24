"""Reductions of a list of arrays, as in `np.maximum.reduce([a, b, c])`.

NumPy would stack them first. Down the list it goes in order, so one operation after another gives its bits.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from ..graph.terms import BASIC_DTYPES
from ..graph.views import SHORT_AXIS
from .array import is_pending, is_stored, ndarray
from .building import as_array
from .operands import is_lazy

MAX_ITEMS = 128

# The ufunc behind each function.
_UFUNCS: dict[str, Any] = {
    **dict.fromkeys(("sum", "mean"), numpy.add),
    **dict.fromkeys(("min", "amin"), numpy.minimum),
    **dict.fromkeys(("max", "amax"), numpy.maximum),
    "prod": numpy.multiply,
    "all": numpy.logical_and,
    "any": numpy.logical_or,
}


def is_worth_fusing(items: Any) -> bool:
    """Not for many computed arrays. They may be a history, which would need a kernel for each length."""
    if type(items) not in (list, tuple) or not 0 < len(items) <= MAX_ITEMS or not is_lazy(items[0]):
        return False
    computed = {each._storage if is_stored(each) else id(each) for each in items if not _is_pending(each)}
    return len(computed) <= SHORT_AXIS


def _is_pending(item: Any) -> bool:
    return type(item) is ndarray and is_pending(item)


def folded(ufunc: Any, items: Any, options: Mapping[str, Any], is_mean: bool = False) -> Any:
    """None unless they are arrays of one shape, and the only option is `axis=0`."""
    if options.keys() != {"axis"} or type(options["axis"]) is not int or options["axis"]:
        return None
    for each in items:
        if type(each) not in (ndarray, numpy.ndarray) or each.shape != items[0].shape:
            return None
        if each.dtype not in BASIC_DTYPES:
            return None
    trial = numpy.ones((1, 1), functools.reduce(numpy.promote_types, [each.dtype for each in items]))
    dtype = (trial.mean(0) if is_mean else ufunc.reduce(trial)).dtype
    arrays: list[Any] = list(map(as_array, items))
    terms = (each.astype(trial.dtype).astype(dtype) for each in arrays)
    total: Any = sum(terms) if ufunc is numpy.add else functools.reduce(ufunc, terms)
    return (total / len(items) if is_mean else total).copy("C")


def by_name(name: str, items: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`folded`, for the call of a function such as `sum` with these other arguments."""
    if name not in _UFUNCS or len(args) + len(kwargs) != 1:
        return None
    return folded(_UFUNCS[name], items, {"axis": args[0]} if args else kwargs, is_mean=name == "mean")
