"""The namespace of the Python array API standard, which `x.__array_namespace__()` returns.

It has all of NumPy's names. Functions give 0-d arrays where NumPy gives scalars, and the few whose
arguments differ from NumPy's are defined here.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy

from .frontend import namespace
from .frontend.array import plain
from .frontend.placement import with_device
from .frontend.ufuncs import Ufunc
from .graph.nodes import CPU
from .runtime import devices

__all__ = [name for name in numpy.__all__ if name != "__version__"]
__array_api_version__ = numpy.__array_api_version__

_np: Any = namespace.Module("fuselazy", numpy)


def _as_arrays(answer: Any) -> Any:
    if isinstance(answer, numpy.generic):
        return plain(numpy.asarray(answer))
    if isinstance(answer, tuple):
        return getattr(answer, "_make", tuple)(map(_as_arrays, answer))
    return answer


class _Ufunc(Ufunc):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _as_arrays(super().__call__(*args, **kwargs))


def _standard(module: str, name: str, value: Any) -> Any:
    if type(value) is Ufunc:
        return _Ufunc(value._ufunc, f"{module}:{name}")
    if not isinstance(value, types.FunctionType):
        return value
    function = functools.wraps(value)(lambda *args, **kwargs: _as_arrays(value(*args, **kwargs)))
    function.__module__ = module
    return function


def sort(x: Any, /, axis: Any = -1, *args: Any, descending: bool = False, **options: Any) -> Any:
    """A sorted copy."""
    ascending = _np.sort(x, axis, *args, **options)
    return _np.flip(ascending, axis) if descending else ascending


def argsort(x: Any, /, axis: Any = -1, *args: Any, descending: bool = False, **options: Any) -> Any:
    """The positions that sort `x`. Equal elements keep their order, unless `stable` is false."""
    if not args and "kind" not in options:
        options.setdefault("stable", True)
    if not descending:
        return _np.argsort(x, axis, *args, **options)
    backwards = _np.flip(_np.argsort(_np.flip(x, axis), axis, *args, **options), axis)
    return backwards.shape[axis or 0] - 1 - backwards


def expand_dims(x: Any, /, axis: Any = 0) -> Any:
    """A view with a new axis of length 1."""
    return _np.expand_dims(x, axis)


def _limits(info: type) -> Callable[[Any], Any]:
    def limits(type: Any, /) -> Any:
        return info(type.dtype if isinstance(type, _np.ndarray) else type)

    limits.__doc__ = info.__doc__
    return limits


finfo, iinfo = _limits(numpy.finfo), _limits(numpy.iinfo)


def _frequencies(function: Callable[..., Any]) -> Callable[..., Any]:
    def frequencies(n: int, /, d: float = 1.0, *, dtype: Any = None) -> Any:
        return function(n, d).astype(dtype or numpy.float64, copy=False)

    placed = with_device(frequencies)
    placed.__doc__ = function.__doc__
    return placed


def _extension(name: str) -> Any:
    extension, source = types.ModuleType(f"{__name__}.{name}"), getattr(_np, name)
    for each in source.__all__:
        setattr(extension, each, _standard(extension.__name__, each, getattr(source, each)))
    return extension


linalg, fft = _extension("linalg"), _extension("fft")
fft.fftfreq, fft.rfftfreq = _frequencies(fft.fftfreq), _frequencies(fft.rfftfreq)


class __array_namespace_info__:
    """The standard's inspection functions. Every device has all of NumPy's dtypes."""

    _numpys = numpy.__array_namespace_info__()

    def capabilities(self) -> Any:
        return self._numpys.capabilities()

    def default_device(self) -> str:
        return devices.default()

    def devices(self) -> list[str]:
        return list(dict.fromkeys([CPU, devices.default()]))

    def default_dtypes(self, *, device: Any = None) -> Any:
        devices.resolve(device or CPU)
        return self._numpys.default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> Any:
        devices.resolve(device or CPU)
        return self._numpys.dtypes(kind=kind)


def __getattr__(name: str) -> Any:
    value = globals()[name] = _standard(__name__, name, getattr(_np, name))
    return value


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
