"""Ranges, weighted averages, and the functions that pass over NaN."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy

from ..array import ndarray
from ..creation import CREATORS
from ..elementwise import where
from ..operands import (
    array_or_none,
    as_tuple,
    axes_or_none,
    checked_axes,
    common_shape,
    is_integer,
    is_lazy,
    is_real_number,
    mask_or_none,
    named_arguments,
    written_to,
)
from ..parts import by_parts
from ..reading import materialise
from .table import routine


class _Reduction:
    """Several reductions of one array. A single number stays an array until the end, so they share a pass."""

    def __init__(self, a: ndarray, axis: Any = None, keepdims: Any = False, **options: Any) -> None:
        self.is_number = len(checked_axes(axis, a.ndim)) == a.ndim and not keepdims
        self.over = {"axis": axis, "keepdims": bool(keepdims) or self.is_number}
        self.dtype, self.ddof = options.get("dtype"), options.get("ddof", 0)
        self.start = {"initial": options["initial"]} if "initial" in options else {}

    def answer(self, value: Any) -> Any:
        return value[(0,) * value.ndim] if self.is_number else value


def _filled(a: Any, value: float) -> Any:
    a = a.copy("K")  # which settles the memory order of a broadcast array
    return where(numpy.isnan(a), value, a)


def _count(a: Any, **over: Any) -> Any:
    return (~numpy.isnan(a)).sum(**over)


def _mean(filled: Any, count: Any, dtype: Any, **over: Any) -> Any:
    total = filled.sum(dtype=dtype, **over)
    with numpy.errstate(invalid="ignore", divide="ignore"):
        total /= count
    return total


def _warn_if_empty(ask: _Reduction, is_empty: Callable[[], Any], message: str) -> None:
    """Only for a single number: to look at an array of results would force it."""
    if ask.is_number and is_empty():
        warnings.warn(message, RuntimeWarning, stacklevel=5)


def _nanmean(a: Any, ask: _Reduction) -> Any:
    mean = ask.answer(_mean(_filled(a, 0), _count(a, **ask.over), ask.dtype, **ask.over))
    _warn_if_empty(ask, lambda: mean != mean and not _count(a), "Mean of empty slice")
    return mean


def _nanvar(a: Any, ask: _Reduction, root: bool = False) -> Any:
    kept = ask.over | {"keepdims": True}
    deviation, count = _filled(a, 0), _count(a, **kept)
    deviation -= _mean(deviation, count, ask.dtype, **kept)
    deviation[numpy.isnan(a)] = 0
    freedom = (count if ask.over["keepdims"] else count.squeeze(ask.over["axis"])) - ask.ddof
    spread = _mean(deviation * deviation, where(freedom > 0, freedom, math.nan), ask.dtype, **ask.over)
    del deviation, count, freedom  # or they would count as live
    spread = ask.answer(numpy.sqrt(spread) if root else spread)
    _warn_if_empty(
        ask, lambda: spread != spread and _count(a) <= ask.ddof, "Degrees of freedom <= 0 for slice."
    )
    return spread


def _extreme(name: str, a: Any, ask: _Reduction) -> Any:
    """The two ends cross only where all is NaN. That is quicker to find than a reduction of bools."""
    if ask.start:
        return ask.answer(getattr(numpy, f"f{name}").reduce(a, **ask.over, **ask.start))
    low = where(numpy.isnan(a), math.inf, a).min(**ask.over)
    high = where(numpy.isnan(a), -math.inf, a).max(**ask.over)
    best = ask.answer(where(low > high, math.nan, low if name == "min" else high))
    _warn_if_empty(ask, lambda: best != best, "All-NaN slice encountered")
    return best


def _position(name: str, neutral: float, a: Any, ask: _Reduction) -> Any:
    place = getattr(_filled(a, neutral), name)(**ask.over)
    is_empty = numpy.isnan(a).all(**ask.over)
    materialise([place, is_empty])
    if is_empty.any():
        raise ValueError("All-NaN slice encountered")
    return ask.answer(place)


def _total(name: str, neutral: float, a: Any, ask: _Reduction) -> Any:
    return ask.answer(getattr(_filled(a, neutral), name)(dtype=ask.dtype, **ask.over, **ask.start))


def _running(name: str, neutral: float, a: Any, ask: _Reduction) -> Any:
    return getattr(_filled(a, neutral), name)(ask.over["axis"], ask.dtype)


# By the name of the plain reduction: how it passes over NaN, and the arguments after the array.
_SKIPPING: dict[str, tuple[Callable[[Any, _Reduction], Any], str]] = {
    "sum": (functools.partial(_total, "sum", 0), "axis dtype out keepdims initial where"),
    "prod": (functools.partial(_total, "prod", 1), "axis dtype out keepdims initial where"),
    "cumsum": (functools.partial(_running, "cumsum", 0), "axis dtype out"),
    "cumprod": (functools.partial(_running, "cumprod", 1), "axis dtype out"),
    "mean": (_nanmean, "axis dtype out keepdims"),
    "var": (_nanvar, "axis dtype out ddof keepdims"),
    "std": (functools.partial(_nanvar, root=True), "axis dtype out ddof keepdims"),
    "min": (functools.partial(_extreme, "min"), "axis out keepdims initial where"),
    "max": (functools.partial(_extreme, "max"), "axis out keepdims initial where"),
    "argmin": (functools.partial(_position, "argmin", math.inf), "axis out"),
    "argmax": (functools.partial(_position, "argmax", -math.inf), "axis out"),
}


_KEYWORDS = {
    "mean": ["where"],
    "var": ["where"],
    "std": ["where"],
    "argmin": ["keepdims"],
    "argmax": ["keepdims"],
}
_FOR_COMPLEX = ("sum", "prod", "cumsum", "cumprod", "mean")


def _is_usual(
    axis: Any = None, keepdims: Any = False, ddof: Any = 0, dtype: Any = None, initial: Any = 0
) -> bool:
    return (
        (axis is None or all(map(is_integer, as_tuple(axis))))
        and type(keepdims) in (bool, int)
        and type(ddof) in (int, float)
        and (dtype is None or numpy.dtype(dtype).char in "fd")
        and is_real_number(initial)
    )


def _without(a: Any, kept: Any) -> Any:
    """With NaN for the elements that a `where` leaves out. None if it does not fit."""
    if (mask := mask_or_none(kept)) is None or common_shape(a.shape, mask.shape) != a.shape:
        return None
    return where(mask, a, math.nan)


def _skipping(name: str, a: Any = None, *args: Any, **kwargs: Any) -> Any:
    if not is_lazy(a):
        return None
    compose, parameters = _SKIPPING[name]
    if (options := named_arguments(parameters.split(), args, kwargs)) is None:
        return None
    if name in ("var", "std") and "correction" in options and "ddof" not in options:
        options["ddof"] = options.pop("correction")
    if options.keys() - {*parameters.split(), *_KEYWORDS.get(name, ())}:
        return None
    if not _is_usual(**{key: value for key, value in options.items() if key not in ("out", "where")}):
        return None
    if a.dtype.kind in "biu":
        return getattr(a, name)(**options) if options.get("out") is None else None
    if a.dtype.kind == "c" and (name not in _FOR_COMPLEX or options.get("dtype") is not None):
        return None
    if "where" in options:
        lacks_start = name in ("min", "max") and "initial" not in options
        if lacks_start or (a := _without(a, options["where"])) is None:
            return None
    return written_to(options.get("out"), compose(a, _Reduction(a, **options)))


for _name in _SKIPPING:
    routine(f"nan{_name}")(functools.partial(_skipping, _name))


def _finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    """For real floats. NumPy converts a replacement that is a number."""
    is_array = getattr(nan, "ndim", 0) > 0
    special = numpy.array([math.nan, math.inf, -math.inf], x.dtype)
    number, posinf, neginf = numpy.nan_to_num(
        special, nan=0 if is_array else nan, posinf=posinf, neginf=neginf
    )
    nan = nan.astype(x.dtype) if is_array else number
    return where(numpy.isnan(x), nan, where(numpy.isinf(x), where(x > 0, posinf, neginf), x))


@routine("nan_to_num")
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_lazy(x) or type(copy) is not bool:
        return None
    if not all(each is None or is_real_number(each) for each in (posinf, neginf)):
        return None
    if not is_real_number(nan):
        nan = array_or_none(nan)
        if nan is None or nan.dtype.kind == "c" or common_shape(x.shape, nan.shape) != x.shape:
            return None
    x = x.copy("K") if copy else x
    if x.dtype.kind == "f":
        x[...] = _finite(x, nan, posinf, neginf)
    elif x.dtype.kind == "c":
        x[...] = by_parts(x, lambda part: _finite(part, nan, posinf, neginf))
    return x


@routine("ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    if not is_lazy(a) or out is not None or not _is_usual(axis, keepdims):
        return None
    ask = _Reduction(a, axis, keepdims)
    return ask.answer(a.max(**ask.over) - a.min(**ask.over))


def _weights_for(a: Any, axis: Any, given: Any) -> Any:
    """With the array's axes. None unless they have its shape, or the lengths of these axes."""
    weights = array_or_none(given)
    if weights is None or weights.shape == a.shape:
        return weights
    places = axes_or_none(as_tuple(axis), a.ndim)
    if places is None or weights.shape != tuple([a.shape[place] for place in places]):
        return None
    weights = weights.transpose([places.index(place) for place in sorted(places)])
    return weights[tuple([slice(None) if each in places else None for each in range(a.ndim)])]


@routine("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    if not is_lazy(a) or not _is_usual(axis, keepdims=keepdims):
        return None
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        scale = mean.dtype.type(a.size / mean.size)
    else:
        if (weights := _weights_for(a, axis, weights)) is None:
            return None
        at_least = [float] if a.dtype.kind in "biu" else []
        dtype = numpy.result_type(a.dtype, weights.dtype, *at_least)
        scale = weights.sum(axis, dtype, keepdims=keepdims)
        if (scale == 0).any():
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = numpy.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    if returned and scale.shape != mean.shape:
        scale = (
            CREATORS["full"](mean.shape, scale, scale.dtype)
            if not scale.ndim
            else numpy.broadcast_to(scale, mean.shape).copy()
        )
    return (mean, scale) if returned else mean
