"""Short ways through the functions that programs with small arrays call most.

Each takes the call's arguments, and gives None unless it is plain to see what the answer is.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy

from ..graph.buffers import HostArray
from ..settings import settings
from .array import ndarray, plain
from .operands import axis_or_none
from .small import NUMBERS, small_host, small_operands
from .subclasses import Subclass

Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_SIMPLE_OPTIONS = {"dtype", "order"}
_AXES = {"axis", "keepdims"}
_INT = {int}
_PAD_OPTIONS = NUMBERS | {str}


def _host_of(value: Any) -> HostArray | None:
    return small_host(value) if type(value) is ndarray else None


def _same_array(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    array = args[0]
    if type(array) is not ndarray or len(args) + len(kwargs) > 2 or (kwargs and "dtype" not in kwargs):
        return None
    dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
    return array if dtype is None or array.dtype is numpy.dtype(dtype) else None


def _base_array(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Of a class that is derived from our array, `asarray` is a view, as in NumPy."""
    if type(args[0]) is not ndarray and isinstance(args[0], Subclass) and "device" not in kwargs:
        return plain(numpy.asarray(*args, **kwargs))
    return _same_array(args, kwargs)


def _of_shape(name: str, takes_value: bool = False) -> Shortcut:
    function = getattr(numpy, name)

    def create(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shape = args[0] if type(args[0]) is tuple else args[:1]
        if (
            _INT.issuperset(map(type, shape))
            and math.prod(shape) < settings.eager_below
            and _SIMPLE_OPTIONS.issuperset(kwargs)
            and (not takes_value or (len(args) > 1 and type(args[1]) in NUMBERS))
        ):
            return plain(function(*args, **kwargs))
        return None

    return create


def _like(name: str, takes_value: bool = False) -> Shortcut:
    function = getattr(numpy, name)

    def create(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        host = _host_of(args[0])
        if (
            host is not None
            and len(args) < 4
            and _SIMPLE_OPTIONS.issuperset(kwargs)
            and (not takes_value or (len(args) > 1 and type(args[1]) in NUMBERS))
        ):
            return plain(function(host, *args[1:], **kwargs))
        return None

    return create


def _arange(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if len(args) > 2 or not _INT.issuperset(map(type, args)) or kwargs.keys() - {"dtype"}:
        return None
    length = args[0] if len(args) == 1 else args[1] - args[0]
    return plain(numpy.arange(*args, **kwargs)) if 0 <= length < settings.eager_below else None


def _pad(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    host = _host_of(args[0]) if len(args) > 1 else None
    if host is None or not _PAD_OPTIONS.issuperset(map(type, (*args[2:], *kwargs.values()))):
        return None
    pairs = ((args[1], args[1]),) * host.ndim if type(args[1]) is int else args[1]
    if type(pairs) is not tuple or len(pairs) != host.ndim:
        return None
    size = 1
    for length, pair in zip(host.shape, pairs):
        if type(pair) is not tuple or not _INT.issuperset(map(type, pair)):
            return None
        size *= length + sum(pair)
    return plain(numpy.pad(host, *args[1:], **kwargs)) if 0 < size < settings.eager_below else None


def _roll(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Along one axis. NumPy takes five times as long to work out these two copies."""
    if len(args) < 2 or type(shift := args[1]) is not int or (host := _host_of(args[0])) is None:
        return None
    if len(args) + len(kwargs) > 3 or kwargs.keys() - {"axis"} or not host.size:
        return None
    axis = args[2] if len(args) > 2 else kwargs.get("axis")
    if (axis := 0 if axis is None and host.ndim == 1 else axis_or_none(axis, host.ndim)) is None:
        return None
    rolled, length, before = numpy.empty_like(host), host.shape[axis], (slice(None),) * axis
    shift %= length
    rolled[(*before, slice(shift, None))] = host[(*before, slice(length - shift))]
    rolled[(*before, slice(shift))] = host[(*before, slice(length - shift, None))]
    return plain(rolled)


def _where(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hosts = small_operands(args) if len(args) == 3 and not kwargs else None
    return None if hosts is None else plain(numpy.where(hosts[0], hosts[1], hosts[2]))


def _dot(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """With a vector, so that the answer is no larger than the other."""
    a, b = map(_host_of, args) if len(args) == 2 and not kwargs else (None, None)
    if a is None or b is None or 1 not in (a.ndim, b.ndim):
        return None
    if not all(each.size and not each.dtype.hasobject for each in (a, b)):
        return None
    answer = numpy.dot(a, b)
    return plain(answer) if type(answer) is numpy.ndarray else answer


def _by_method(name: str) -> Shortcut:
    def reduce(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_usual = type(args[0]) is ndarray and len(args) + ("axis" in kwargs) < 3 and kwargs.keys() <= _AXES
        is_usual = is_usual and type(kwargs.get("keepdims", False)) is bool  # not NumPy's mark for no value
        return getattr(args[0], name)(*args[1:], **kwargs) if is_usual else None

    return reduce


SHORTCUTS: dict[str, Shortcut] = {
    "asarray": _base_array,
    "asanyarray": _same_array,
    **{name: _of_shape(name) for name in ("empty", "zeros", "ones")},
    **{name: _like(name) for name in ("empty_like", "zeros_like", "ones_like", "copy")},
    "full": _of_shape("full", takes_value=True),
    "full_like": _like("full_like", takes_value=True),
    **{name: _by_method(name) for name in "all any argmax argmin max mean min std sum var".split()},
    "arange": _arange,
    "dot": _dot,
    "pad": _pad,
    "roll": _roll,
    "where": _where,
}


def with_shortcut(shortcut: Shortcut, whole: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        answer = shortcut(args, kwargs) if args else None
        return whole(*args, **kwargs) if answer is None else answer

    return function
