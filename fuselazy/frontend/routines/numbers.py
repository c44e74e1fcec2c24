"""Rounding, `sinc`, and the functions that look at the parts of complex numbers."""

import math
from typing import Any

import numpy

from ..creation import CREATORS
from ..elementwise import where
from ..mapping import laid_out, miniature
from ..operands import is_integer, is_lazy
from ..parts import by_parts, copy_of_part, part_of
from .table import routine

MAX_DECIMALS = 22  # higher powers of ten are not exact


def _rounded(x: Any, decimals: int) -> Any:
    factor = 10.0 ** abs(decimals)
    if decimals == 0:
        return numpy.rint(x)
    return numpy.rint(x * factor) / factor if decimals > 0 else numpy.rint(x / factor) * factor


@routine("round", "around", "ndarray.round")
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if not is_lazy(a) or out is not None or not is_integer(decimals) or abs(decimals) > MAX_DECIMALS:
        return None
    if a.dtype.kind == "b":
        return None
    if a.dtype.kind in "iu" and decimals >= 0:
        trial = miniature(a, a.dtype)  # whether it is copied depends on NumPy's version
        return a if (rounded := trial.round(decimals)) is trial else laid_out(a, rounded)
    if a.dtype.kind != "c":
        return _rounded(a, int(decimals)).astype(a.dtype, "K" if not decimals or a.flags.fnc else "C")
    return by_parts(a, lambda part: _rounded(part, int(decimals)))


@routine("fix")
def fix(x: Any, out: Any = None) -> Any:
    return numpy.trunc(x, out=out) if is_lazy(x) and x.dtype.kind == "f" else None


@routine("sinc")
def sinc(x: Any) -> Any:
    if not is_lazy(x):
        return None
    x = math.pi * x
    x = where(x, x, numpy.finfo(x.dtype).eps if x.dtype.kind == "f" else 1e-20)
    return numpy.sin(x) / x


@routine("angle")
def angle(z: Any, deg: Any = False) -> Any:
    if not is_lazy(z):
        return None
    imag, real = (copy_of_part(z, "imag"), copy_of_part(z, "real")) if z.dtype.kind == "c" else (0, z)
    radians = numpy.arctan2(imag, real)
    return radians * (180 / math.pi) if deg else radians


@routine("ndarray.conj", "ndarray.conjugate")
def conjugate(z: Any, *out: Any) -> Any:
    if not is_lazy(z) or out:
        return None
    return numpy.conjugate(z) if z.dtype.kind == "c" else z


@routine("real")
def real(val: Any) -> Any:
    if not is_lazy(val):
        return None
    return part_of(val, "real") if val.dtype.kind == "c" else val


@routine("imag")
def imag(val: Any) -> Any:
    return part_of(val, "imag") if is_lazy(val) and val.dtype.kind == "c" else None


@routine("isreal")
def isreal(x: Any) -> Any:
    return copy_of_part(x, "imag") == 0 if is_lazy(x) else None


@routine("iscomplex")
def iscomplex(x: Any) -> Any:
    if not is_lazy(x):
        return None
    return copy_of_part(x, "imag") != 0 if x.dtype.kind == "c" else CREATORS["zeros"](x.shape, bool)
