"""The list of NumPy's functions that CuPy may do in their place. NumPy defines each result up to rounding."""

import functools
import operator
from collections.abc import Callable, Mapping, Sized
from typing import Any, NamedTuple

import numpy
from numpy.lib.array_utils import normalize_axis_tuple

from .threaded import compressing


class Listed(NamedTuple):
    run: Callable[..., Any]  # takes CuPy and the arguments; if it raises or gives None, NumPy does the call
    arrays: int = 1  # the first arguments
    order: str = "C"  # of NumPy's result; K is that of the argument
    kinds: str = "biufc"  # of the last of those
    picks: bool = False  # whether its result may be far smaller than its arguments
    options: tuple[str, ...] = ()  # the parameters that may follow

    def takes(self, args: Sized, kwargs: Mapping[str, Any]) -> bool:
        return 0 <= len(args) - self.arrays <= len(self.options) and kwargs.keys() <= set(self.options)


def _algebra(name: str) -> Callable[..., Any]:
    def run(cupy: Any, *arrays: Any) -> Any:
        may_be_permuted = any(a.ndim > 3 and not a.flags.c_contiguous for a in arrays)  # as NumPy's result is
        return None if may_be_permuted else operator.attrgetter(name)(cupy)(*arrays)

    return run


def _sorting(name: str) -> Callable[..., Any]:
    def run(cupy: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        if kind not in (None, "stable", "mergesort") or (kind is not None and stable is not None):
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


def _to_real(cupy: Any, a: Any, length: int, axis: int, norm: Any) -> Any:
    """NumPy ignores the imaginary parts that must be zero. cuFFT does not promise to."""
    lines = a.swapaxes(axis, -1).copy()
    lines.imag[..., 0] = 0
    if length % 2 == 0:
        lines.imag[..., -1] = 0
    return cupy.fft.irfft(lines, length, norm=norm).swapaxes(axis, -1)


def _transform(name: str, cupy: Any, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    """Only with lengths that neither pad nor cut. CuPy would wrap a bad axis round."""
    axes = normalize_axis_tuple(axes, a.ndim)
    lengths = [a.shape[axis] for axis in axes]
    if name == "irfft":
        lengths[-1] = 2 * (lengths[-1] - 1) + (s is not None and s[-1] % 2)
    if min(lengths) < 2 or (s is not None and list(map(operator.index, s)) != lengths):
        return None
    if name == "irfft":
        mixed = cupy.fft.ifftn(a, axes=axes[:-1], norm=norm) if axes[:-1] else a
        return _to_real(cupy, mixed, lengths[-1], axes[-1], norm)
    if name == "rfft" and a.dtype.char not in "fd":  # CuPy's own cast may give an order that it plans wrongly
        a = a.astype("f4" if a.dtype.kind == "f" else "f8", order="C")
    if a.dtype.kind == "f" and a.data.ptr % (2 * a.itemsize):  # cuFFT reads real numbers in pairs
        a = a.copy()
    if len(axes) == 1:
        return getattr(cupy.fft, name)(a, axis=axes[0], norm=norm)
    return getattr(cupy.fft, f"{name}n")(a, axes=axes, norm=norm)


def _transforms(name: str, kinds: str) -> dict[str, Listed]:
    def line(cupy: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return _transform(name, cupy, a, None if n is None else [n], [axis], norm)

    def plane(cupy: Any, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return _transform(name, cupy, a, s, tuple(axes), norm)

    def block(cupy: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        return plane(cupy, a, s, range(a.ndim) if axes is s is None else axes, norm)

    row = functools.partial(Listed, order="K", kinds=kinds, options=("s", "axes", "norm"))
    one_axis = row(line, options=("n", "axis", "norm"))
    return {f"fft.{name}": one_axis, f"fft.{name}2": row(plane), f"fft.{name}n": row(block)}


_SORT = functools.partial(Listed, kinds="biuf", options=("axis", "kind", "stable"))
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
    **_transforms("fft", "biufc"),
    **_transforms("ifft", "biufc"),
    **_transforms("rfft", "biuf"),
    **_transforms("irfft", "c"),
}


@functools.cache
def rows() -> dict[Any, Listed]:
    """By the function that the fallback is given."""
    found = {operator.attrgetter(name)(numpy): row for name, row in _BY_NAME.items()}
    found |= {getattr(function, "_implementation", function): row for function, row in found.items()}
    found |= dict.fromkeys([operator.getitem, compressing.compress], _MASKED)
    found |= {operator.matmul: found[numpy.matmul], numpy.ndarray.dot: found[numpy.dot]}
    return found | {compressing.true_positions: _POSITIONS}
