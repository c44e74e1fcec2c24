"""The list of NumPy's functions that CuPy may do in their place. NumPy defines each result up to rounding."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from .threaded import compressing


class Listed(NamedTuple):
    run: Callable[..., Any]  # takes CuPy, and then the arguments; if it gives None, NumPy does the call
    arrays: int = 1
    options: tuple[str, ...] = ()  # the only keywords, since with others CuPy's answers can differ
    order: str = "C"  # of NumPy's result; K is that of the argument
    kinds: str = "biufc"  # of its last argument
    picks: bool = False  # whether its result may be far smaller than its arguments


def _as_it_is(name: str) -> Callable[..., Any]:
    return lambda cupy, *args, **kwargs: operator.attrgetter(name)(cupy)(*args, **kwargs)


def _sorting(name: str) -> Callable[..., Any]:
    def run(cupy: Any, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
        if (kind, stable) not in ((None, None), (None, True), ("stable", None), ("mergesort", None)):
            return None
        if a.dtype.kind == "f":  # CuPy sorts a vector by its bits, which would put a NaN with a sign first
            a = cupy.where(cupy.isnan(a), a.dtype.type("nan"), a)
        return getattr(cupy, name)(a, axis=axis)  # always stable

    return run


def _flags(a: Any) -> Any:
    """CuPy would count a bool as the byte that it is."""
    return (a.view("u1") if a.dtype == bool else a) != 0


def _masked(cupy: Any, a: Any, mask: Any) -> Any:
    fits = mask.shape == a.shape[: mask.ndim]
    return a[_flags(mask)] if fits and (mask.ndim == a.ndim or a.flags.c_contiguous) else None


def _to_real(cupy: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    """NumPy ignores the imaginary parts that must be zero. cuFFT does not promise to."""
    lines = a.swapaxes(axis, -1).copy()
    n = 2 * (lines.shape[-1] - 1) if n is None else n
    if type(n) is not int or n < 2 or n // 2 + 1 != lines.shape[-1]:
        return None
    lines.imag[..., 0] = 0
    if n % 2 == 0:
        lines.imag[..., -1] = 0
    return cupy.fft.irfft(lines, n, norm=norm).swapaxes(axis, -1)


def _block_to_real(ndim: int | None) -> Callable[..., Any]:
    def run(cupy: Any, a: Any, s: Any = None, norm: Any = None) -> Any:
        axes = tuple(range(-(ndim or a.ndim), -1))
        if s is not None and (ndim is None or tuple(s[:-1]) != a.shape[-ndim:-1]):
            return None
        mixed = cupy.fft.ifftn(a, axes=axes, norm=norm) if axes else a
        return _to_real(cupy, mixed, None if s is None else s[-1], norm=norm)

    return run


_SORT_OPTIONS = "axis", "kind", "stable"
# Not of floats, since CuPy takes subnormals for zero.
_POSITIONS = Listed(lambda cupy, a: _flags(a).nonzero(), kinds="biu", picks=True)
_MASKED = Listed(_masked, 2, kinds="b", picks=True)

_BY_NAME = {
    **{name: Listed(_as_it_is(name), 2) for name in ("matmul", "dot", "linalg.solve")},
    **{
        name: Listed(_as_it_is(name))
        for name in ("linalg.inv", "linalg.cholesky", "linalg.det", "linalg.eigvalsh")
    },
    "sort": Listed(_sorting("sort"), 1, _SORT_OPTIONS, "K", "biuf"),
    "argsort": Listed(_sorting("argsort"), 1, _SORT_OPTIONS, "C", "biuf"),
    **dict.fromkeys(["nonzero", "ndarray.nonzero", "where"], _POSITIONS),
    "argwhere": _POSITIONS._replace(run=lambda cupy, a: cupy.argwhere(_flags(a)), order="F"),
    **{
        f"fft.{name}{axes}": Listed(_as_it_is(f"fft.{name}{axes}"), 1, options, "K", kinds)
        for name, kinds in (("fft", "biufc"), ("ifft", "biufc"), ("rfft", "biuf"))
        for axes, options in (("", ("axis", "norm")), ("2", ("norm",)), ("n", ("norm",)))
    },
    "fft.irfft": Listed(_to_real, 1, ("n", "axis", "norm"), "K", "c"),
    "fft.irfft2": Listed(_block_to_real(2), 1, ("s", "norm"), "K", "c"),
    "fft.irfftn": Listed(_block_to_real(None), 1, ("norm",), "K", "c"),
}


@functools.cache
def rows() -> dict[Any, Listed]:
    """By the function that the fallback is given."""
    found = {operator.attrgetter(name)(numpy): row for name, row in _BY_NAME.items()}
    found |= {getattr(function, "_implementation", function): row for function, row in found.items()}
    found |= dict.fromkeys([operator.getitem, compressing.compress], _MASKED)
    found |= {operator.matmul: found[numpy.matmul], numpy.ndarray.dot: found[numpy.dot]}
    return found | {compressing.true_positions: _POSITIONS}
