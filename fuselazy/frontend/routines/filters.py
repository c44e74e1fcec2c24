"""`convolve` and `correlate` as sums over sliding windows."""

from typing import Any

import numpy

from ...planner.choices import MANY_WINDOWS
from ...runtime.flush import compute
from ...settings import settings
from ..array import is_on_gpu, is_recorded
from ..operands import array_or_none, is_lazy, size_of
from ..reading import read
from .shifting import pad
from .strides import sliding_window_view
from .table import routine

FEW_TAPS = 12
MANY_PRODUCTS = 64  # times `eager_below`; NumPy is done with fewer before a kernel starts


def _filtered(signal: Any, taps: Any, mode: Any, step: int) -> Any:
    if not is_lazy(signal) or (taps := array_or_none(taps)) is None or type(mode) is not str:
        return None
    if signal.ndim != 1 or taps.ndim != 1 or not 0 < taps.size <= signal.size:
        return None
    if signal.size * taps.size < MANY_PRODUCTS * settings.eager_below and not is_on_gpu(signal):
        return None
    dtype, width = numpy.promote_types(signal.dtype, taps.dtype), taps.size
    margins = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1, width - 1)}
    if mode not in margins or dtype.kind not in "iuf" or dtype.char == "e":
        return None
    if width > MANY_WINDOWS > signal.size + sum(margins[mode]) - width:  # BLAS is quicker for a few long sums
        return None
    if any(margins[mode]):
        if is_recorded(taps) or not numpy.isfinite(read(taps)).all():  # times the zeros they would give NaN
            return None
        signal = pad(signal, margins[mode])
    elif width > FEW_TAPS and not signal.flags.c_contiguous:  # or every tap would load it lane by lane
        compute([(signal := signal.copy())._storage.node])
    windows = sliding_window_view(signal, width)
    return None if windows is None else (windows * taps[::step]).sum(-1, dtype)


@routine("correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    return _filtered(a, v, mode, 1)


@routine("convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, taps = (v, a) if size_of(v) > size_of(a) else (a, v)
    return _filtered(signal, taps, mode, -1)
