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


def _algebra(name: str) -> Callable[..., Any]:
    def run(cupy: Any, *arrays: Any) -> Any:
        may_be_permuted = any(a.ndim > 3 and not a.flags.c_contiguous for a in arrays)  # as NumPy's result is
        return None if may_be_permuted else operator.attrgetter(name)(cupy)(*arrays)

    return run


def _transform(name: str) -> Callable[..., Any]:
    def run(cupy: Any, a: Any, **options: Any) -> Any:
        if not -a.ndim <= options.get("axis", -2 if name.endswith("2") else -1) < a.ndim:
            return None  # CuPy would wrap it round
        if a.dtype.kind == "f" and a.data.ptr % (2 * a.itemsize):  # cuFFT reads real numbers in pairs
            a = a.copy()
        return getattr(cupy.fft, name)(a, **options)

    return run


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
        if len(axes) >= a.ndim or (s is not None and tuple(s[:-1]) != tuple(a.shape[each] for each in axes)):
            return None
        mixed = cupy.fft.ifftn(a, axes=axes, norm=norm) if axes else a
        return _to_real(cupy, mixed, None if s is None else s[-1], norm=norm)

    return run


_SORT = functools.partial(Listed, options=("axis", "kind", "stable"), kinds="biuf")
_TO_REAL = functools.partial(Listed, order="K", kinds="c")
_PICKS = functools.partial(Listed, kinds="biu", picks=True)  # CuPy takes a subnormal float for zero
_POSITIONS = _PICKS(lambda cupy, a: _flags(a).nonzero())
_MASKED = _PICKS(_masked, arrays=2, kinds="b")

_BY_NAME = {
    **{name: Listed(_algebra(name), arrays=2) for name in ("matmul", "dot", "linalg.solve")},
    **{
        f"linalg.{name}": Listed(_algebra(f"linalg.{name}"))
        for name in ("inv", "cholesky", "det", "eigvalsh")
    },
    "sort": _SORT(_sorting("sort"), order="K"),
    "argsort": _SORT(_sorting("argsort")),
    **dict.fromkeys(["nonzero", "ndarray.nonzero", "where"], _POSITIONS),
    "argwhere": _PICKS(lambda cupy, a: cupy.argwhere(_flags(a)), order="F"),
    **{
        f"fft.{name}{axes}": Listed(_transform(name + axes), options=options, order="K", kinds=kinds)
        for name, kinds in (("fft", "biufc"), ("ifft", "biufc"), ("rfft", "biuf"))
        for axes, options in (("", ("axis", "norm")), ("2", ("norm",)), ("n", ("norm",)))
    },
    "fft.irfft": _TO_REAL(_to_real, options=("n", "axis", "norm")),
    "fft.irfft2": _TO_REAL(_block_to_real(2), options=("s", "norm")),
    "fft.irfftn": _TO_REAL(_block_to_real(None), options=("norm",)),
}


@functools.cache
def rows() -> dict[Any, Listed]:
    """By the function that the fallback is given."""
    found = {operator.attrgetter(name)(numpy): row for name, row in _BY_NAME.items()}
    found |= {getattr(function, "_implementation", function): row for function, row in found.items()}
    found |= dict.fromkeys([operator.getitem, compressing.compress], _MASKED)
    found |= {operator.matmul: found[numpy.matmul], numpy.ndarray.dot: found[numpy.dot]}
    return found | {compressing.true_positions: _POSITIONS}
