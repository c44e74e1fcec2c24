"""Fourier transforms of many lines. One of several axes goes axis by axis, in NumPy's order and in place."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from ...graph.buffers import HostArray
from ..operands import axes_or_none, axis_or_none, integers_or_none, is_integer, is_one_of
from .pieces import by_lines


class _Pass(NamedTuple):
    name: str
    axis: int
    length: Any  # NumPy's `n`


def _transformed(a: HostArray, passes: Sequence[_Pass], norm: Any) -> HostArray | None:
    if a.ndim < 2 or not (norm is None or is_one_of(norm, "backward", "ortho", "forward")):
        return None
    if a.dtype.char not in ("fd" if passes[0].name == "rfft" else "fdFD"):
        return None
    given = a
    for name, axis, length in passes:
        if length is None:
            length = 2 * (a.shape[axis] - 1) if name == "irfft" else a.shape[axis]
        if length < 1:
            return None
        shape = (*a.shape[:axis], length // 2 + 1 if name == "rfft" else int(length), *a.shape[axis + 1 :])
        dtype = numpy.dtype(a.dtype.char.lower() if name == "irfft" else a.dtype.char.upper())
        is_reusable = a is not given and (a.shape, a.dtype) == (shape, dtype)
        out = a if is_reusable else numpy.empty_like(a, dtype, shape=shape)
        by_lines(functools.partial(getattr(numpy.fft, name), n=length, norm=norm), a, out, axis)
        a = out
    return a


def _on_one_axis(name: str) -> Callable[..., Any]:
    def transform(a: HostArray, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        if not (n is None or is_integer(n)) or (axis := axis_or_none(axis, a.ndim)) is None:
            return None
        return _transformed(a, [_Pass(name, axis, n)], norm)

    return transform


def _on_axes(name: str, usual: tuple[int, ...] | None) -> Callable[..., Any]:
    """The last of the axes takes the transform of this name, and the others a complex one."""

    def transform(a: HostArray, s: Any = None, axes: Any = usual, norm: Any = None) -> Any:
        listed = tuple(range(a.ndim)) if axes is s is None else axes
        if type(listed) not in (tuple, list) or not (s is None or type(s) in (tuple, list)):
            return None
        places = axes_or_none(listed, a.ndim)
        lengths: Any = [None] * len(listed) if s is None else integers_or_none(s)
        if not places or lengths is None or len(places) != len(lengths):
            return None
        names = [name.replace("r", "")] * (len(places) - 1) + [name]
        passes = list(map(_Pass, names, places, lengths))
        return _transformed(a, passes if name == "irfft" else passes[::-1], norm)

    return transform


ATTEMPTS: dict[str, Callable[..., Any]] = {}
for _name in ("fft", "ifft", "rfft", "irfft"):
    ATTEMPTS[f"fft.{_name}"] = _on_one_axis(_name)
    ATTEMPTS[f"fft.{_name}2"] = _on_axes(_name, (-2, -1))
    ATTEMPTS[f"fft.{_name}n"] = _on_axes(_name, None)
