"""What `fuselazy.add` and its kind are."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from ..graph.operations import FUSED_UFUNCS
from ..settings import settings
from . import fallback
from .array import ndarray, plain
from .building import result
from .elementwise import call_ufunc
from .quick import quick_node, quick_operator
from .routines.table import ROUTINES, given
from .small import small_operands

_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
_HostArray = numpy.ndarray


def _quickly(ufunc: numpy.ufunc, args: Sequence[Any]) -> ndarray | None:
    """With a NumPy scalar on its left, an operator comes this way too."""
    if len(args) == 2 and ufunc is not numpy.power:
        array, other = args[::-1] if (swapped := type(args[0]) is not ndarray) else args
        is_large = type(array) is ndarray and array._host is None and array._view.size >= settings.eager_below
        if is_large and (answer := quick_operator(ufunc, array, other, swapped)) is not None:
            return answer
    value = quick_node(ufunc, args)
    return value and result(value)


def call_method(ufunc: numpy.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if method == "__call__":
        if not kwargs and len(args) == ufunc.nin and ufunc.nout == 1 and ufunc.signature is None:
            hosts = small_operands(args)
            if hosts is not None:
                answer = ufunc(*hosts)
                return plain(answer) if type(answer) is _HostArray else answer
            # Their cache would keep a user's own ufunc alive, with all that its function refers to.
            if ufunc in FUSED_UFUNCS and (answer := _quickly(ufunc, args)) is not None:
                return answer
        return call_ufunc(ufunc, args, kwargs)
    attempt = ROUTINES.get(f"ufunc.{method}")
    if attempt is not None and (answer := attempt(ufunc, *args, **kwargs)) is not None:
        return given(answer)
    return fallback.call(getattr(ufunc, method), args, kwargs, writes_from=0 if method == "at" else 2)


def _method(ufunc: numpy.ufunc, name: str) -> Callable[..., Any]:
    return functools.wraps(getattr(ufunc, name))(
        lambda *args, **kwargs: call_method(ufunc, name, args, kwargs)
    )


class Ufunc:
    """One of NumPy's ufuncs, taking and giving our arrays."""

    def __init__(self, ufunc: numpy.ufunc, path: str) -> None:
        self._ufunc = ufunc
        self._path = path  # where pickle will look
        self.__doc__ = ufunc.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_method(self._ufunc, "__call__", args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return vars(self).setdefault(name, _method(self._ufunc, name))
        return getattr(self._ufunc, name)

    def __dir__(self) -> list[str]:
        return dir(self._ufunc)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return numpy.ufunc  # so that `isinstance(np.add, np.ufunc)` holds

    # An `__array_ufunc__` gets NumPy's ufunc, and may look it up among ours.
    def __eq__(self, other: object) -> bool:
        return self._ufunc is getattr(other, "_ufunc", other)

    def __hash__(self) -> int:
        return hash(self._ufunc)

    def __repr__(self) -> str:
        return repr(self._ufunc)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (self._path,)
