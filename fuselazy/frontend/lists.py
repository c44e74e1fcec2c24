"""Reductions of a list of arrays, as in `np.maximum.reduce([a, b, c])`.

NumPy would stack them first. Down the list it goes in order, so one operation after another gives its bits.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy

from ..graph.terms import BASIC_DTYPES
from .array import ndarray
from .building import as_array
from .operands import is_lazy

# The ufunc behind each function.
UFUNCS: dict[str, Any] = {
    **dict.fromkeys(("sum", "mean"), numpy.add),
    **dict.fromkeys(("min", "amin"), numpy.minimum),
    **dict.fromkeys(("max", "amax"), numpy.maximum),
    "prod": numpy.multiply,
    "all": numpy.logical_and,
    "any": numpy.logical_or,
}


def folded(ufunc: Any, items: Any, options: Mapping[str, Any], is_mean: bool = False) -> Any:
    """None unless it is a list of large arrays of one shape, and the only option is `axis=0`."""
    if type(items) not in (list, tuple) or not (items and is_lazy(items[0])):
        return None
    if options.keys() != {"axis"} or type(options["axis"]) is not int or options["axis"]:
        return None
    for each in items:
        if type(each) not in (ndarray, numpy.ndarray) or each.shape != items[0].shape:
            return None
        if each.dtype not in BASIC_DTYPES:
            return None
    trial = numpy.ones((1, 1), functools.reduce(numpy.promote_types, [each.dtype for each in items]))
    dtype = (trial.mean(0) if is_mean else ufunc.reduce(trial)).dtype
    terms: Any = (as_array(each).astype(trial.dtype).astype(dtype) for each in items)  # type: ignore[attr-defined]
    total: Any = sum(terms) if ufunc is numpy.add else functools.reduce(ufunc, terms)
    return (total / len(items) if is_mean else total).copy("C")
