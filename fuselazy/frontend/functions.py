"""Our version of each function of NumPy's: lazy where we have one, and else the fallback."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy

from . import elementwise, fallback, list_reductions, manipulation
from .array import ndarray, plain, stand_in
from .containers import with_array_likes
from .creation import CREATORS, stacked_list
from .placement import from_dlpack, with_device
from .reductions import reduction
from .routines.table import ROUTINES, or_else
from .small_calls import SHORTCUTS, with_shortcut
from .unsettled import Unsettled, current, is_ours, is_unsettled, settled, through_unsettled

# NumPy writes these in terms of the first argument's methods and indexing, so its own code stays lazy.
_BY_METHODS = """
    all amax amin any argmax argmin array_split clip flip max mean min moveaxis prod reshape rollaxis split
    squeeze std sum swapaxes transpose var
""".split()

# These work element by element, so `x[mask]` need not be compressed for them. After the array come only
# numbers, at most so many by position.
_ELEMENTWISE = {"angle": 1, "around": 1, "round": 1, "fix": 0, "nan_to_num": 0, "sinc": 0}

# These reduce an array, which may be given as a list of a few large ones.
_OF_LISTS = "average corrcoef cov linalg.norm median nanmax nanmean nanmin nanstd nansum nanvar ptp".split()

# These look only at the shape and the dtype.
_BY_STAND_IN = "can_cast common_type iscomplexobj isrealobj ndim result_type shape size".split()

# So many leading arguments are only read, and no view of them is returned. Leaving a function out is safe:
# it costs a copy when pending work shares the argument's memory.
_READ_ONLY_ARGUMENTS = {
    1: """
        argpartition argsort argwhere average bincount concatenate cumprod cumsum fft.fft fft.fft2 fft.fftn
        fft.ifft fft.ifft2 fft.ifftn fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn flatnonzero
        gradient histogram hstack linalg.cholesky linalg.det linalg.eig linalg.eigh linalg.inv linalg.norm
        linalg.qr linalg.svd nanmax nanmean nanmin nanstd nansum nanvar nonzero pad partition ptp roll sort
        stack trace unique unwrap vstack
    """,
    2: """
        allclose array_equal convolve corrcoef correlate cov cross digitize dot inner isclose isin
        linalg.lstsq linalg.solve outer polyval repeat searchsorted take take_along_axis tensordot trapezoid
        vdot
    """,
    3: "interp",
}


_READ_ONLY_COUNTS = {
    f"numpy.{name}": count for count, names in _READ_ONLY_ARGUMENTS.items() for name in names.split()
}


_PLAIN_TYPES = {ndarray, numpy.ndarray}


def _writes_from(function: Any) -> int:
    name = f"{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}"
    return _READ_ONLY_COUNTS.get(name, 0)


def _undispatched(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function without its `__array_function__` step, which would only come back to us."""
    return getattr(function, "_implementation", function)


def eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, run by NumPy on the same memory."""
    writes_from = _writes_from(function)
    return lambda *args, **kwargs: fallback.call(function, args, kwargs, writes_from)


def named_like(ours: Callable[..., Any], original: Any, module: str, name: str) -> Callable[..., Any]:
    functools.update_wrapper(ours, original, assigned=("__doc__",), updated=())
    ours.__name__ = getattr(original, "__name__", name)
    ours.__module__, ours.__qualname__ = module, name  # where pickle will look
    return ours


def _routine(function: Callable[..., Any], attempt: Callable[..., Any]) -> Callable[..., Any]:
    return or_else(attempt, eager(function), _writes_from(function))


def _on_arrays(name: str, lazy: Callable[..., Any], needs_storage: bool = False) -> Callable[..., Any]:
    """Use `lazy` if the first argument is an array."""
    otherwise = eager(getattr(numpy, name))

    def function(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else None
        array: Any = plain(first) if type(first) is numpy.ndarray else first
        if name in _BY_METHODS and list_reductions.is_worth_fusing(first):
            if (answer := list_reductions.by_name(name, first, args[1:], kwargs)) is not None:
                return answer
            array = stacked_list(first, None)
        if not is_ours(array) or (needs_storage and array._host is not None):
            return otherwise(*args, **kwargs)
        return lazy(array, *args[1:], **kwargs)

    return function


def _on_stand_ins(name: str) -> Callable[..., Any]:
    def replace(value: Any) -> Any:
        if type(value := current(value)) is not ndarray:
            return value
        return stand_in(value) if value._host is None else value._host

    function = getattr(numpy, name)
    return lambda *args, **kwargs: function(*map(replace, args), **{k: replace(v) for k, v in kwargs.items()})


def _through_masks(function: Callable[..., Any], most: int) -> Callable[..., Any]:
    def elementwise(*args: Any, **kwargs: Any) -> Any:
        if not args or not is_unsettled(args[0]) or len(args) > 1 + most or "copy" in kwargs:
            return function(*args, **kwargs)
        array, *options = args
        if all(type(option) in (bool, int, float) for option in (*options, *kwargs.values())):
            answer = through_unsettled(lambda each: function(each, *options, **kwargs), [array])
            if answer is not None:
                return answer
        return function(settled(array), *options, **kwargs)

    return elementwise


def _stacking(function: Callable[..., Any]) -> Callable[..., Any]:
    def of_array(*args: Any, **kwargs: Any) -> Any:
        stacked = stacked_list(args[0], None) if args and list_reductions.is_worth_fusing(args[0]) else None
        return function(*args, **kwargs) if stacked is None else function(stacked, *args[1:], **kwargs)

    return of_array


def _astype(x: ndarray, dtype: Any, /, *, copy: bool = True) -> Any:
    return manipulation.astype(x, dtype, copy=copy)


def _ravel(a: ndarray, order: Any = "C") -> ndarray:
    return manipulation.ravel(a, order)


def _for_array_likes(create: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: with_array_likes(create, args, kwargs)


_BY_NAME = {
    **CREATORS,
    **{name: _for_array_likes(create) for name, create in CREATORS.items() if name.endswith("array")},
    **{name: _on_arrays(name, _undispatched(getattr(numpy, name))) for name in _BY_METHODS},
    **{name: _on_stand_ins(name) for name in _BY_STAND_IN},
    "matrix_transpose": _on_arrays("matrix_transpose", lambda x: x.mT),
    "astype": with_device(_on_arrays("astype", _astype)),
    "from_dlpack": with_device(from_dlpack),
    "count_nonzero": _on_arrays("count_nonzero", reduction("count_nonzero")),
    "ravel": _on_arrays("ravel", _ravel, needs_storage=True),
    "expand_dims": _on_arrays("expand_dims", manipulation.expand_dims, needs_storage=True),
    "broadcast_to": _on_arrays("broadcast_to", manipulation.broadcast_to, needs_storage=True),
    **{
        name: _routine(operator.attrgetter(name)(numpy), attempt)
        for name, attempt in ROUTINES.items()
        if not name.startswith(("ndarray.", "ufunc."))
    },
    "where": elementwise.where,
}
_BY_NAME |= {name: _through_masks(_BY_NAME[name], most) for name, most in _ELEMENTWISE.items()}
_BY_NAME |= {name: _stacking(_BY_NAME[name]) for name in _OF_LISTS}
_BY_NAME |= {name: with_shortcut(shortcut, _BY_NAME[name]) for name, shortcut in SHORTCUTS.items()}
LAZY: dict[Any, Callable[..., Any]] = {
    operator.attrgetter(name)(numpy): function for name, function in _BY_NAME.items()
}


def array_function(self: ndarray, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if function in LAZY and _PLAIN_TYPES.issuperset(types):
        return LAZY[function](*args, **kwargs)
    types = [ndarray if Unsettled in kind.__bases__ else kind for kind in types]
    if not all(kind is ndarray or issubclass(kind, numpy.ndarray) for kind in types):
        return NotImplemented
    if function in LAZY and _PLAIN_TYPES.issuperset(types):
        return LAZY[function](*args, **kwargs)
    return fallback.call(_undispatched(function), args, kwargs, _writes_from(function))
