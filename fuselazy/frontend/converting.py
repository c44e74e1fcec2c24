"""The two ways in which NumPy takes our arrays.

From Python 3.12 on it first asks for a buffer. If that fails it drops the exception, and calls `__array__`.
"""

import sys
import threading
from typing import Any

import numpy

from ..graph.buffers import HostArray
from .array import ndarray
from .reading import export, read

_WITH_FORMAT = 4  # `inspect.BufferFlags.FORMAT`


class _Dropped(threading.local):
    """What computing a buffer last raised, such as an interrupt, and in which call."""

    error: BaseException | None = None
    call: tuple[int, int] | None = None


_dropped = _Dropped()


def _call_site() -> tuple[int, int] | None:
    frame = sys._getframe(1).f_back
    return None if frame is None else (id(frame.f_code), frame.f_lasti)


def _survives_buffer(host: HostArray) -> bool:
    """A record's format also depends on whether this array happens to be aligned."""
    data, dtype = host.data, host.dtype
    try:
        back = numpy.asarray(data).dtype
        return (repr(back), back.descr, back.metadata) == (repr(dtype), dtype.descr, dtype.metadata)
    except (RuntimeError, ValueError):
        return False


def as_buffer(self: ndarray, flags: int, /) -> memoryview:
    _dropped.error = None
    try:
        host: Any = export(self)
    except MemoryError:  # it will come again, unless a copy of a small part is all that NumPy wants
        raise
    except BaseException as error:
        _dropped.error, _dropped.call = error, _call_site()
        raise
    if flags & _WITH_FORMAT and host.dtype.isbuiltin != 1 and not _survives_buffer(host):
        raise BufferError(f"a buffer's format cannot describe the dtype {host.dtype}; use the array's `data`")
    return host.__buffer__(flags)


def as_numpy(self: ndarray, dtype: Any = None, copy: bool | None = None) -> Any:
    if _dropped.error is not None and _dropped.call == _call_site():
        try:
            raise _dropped.error
        finally:
            _dropped.error = None
    return numpy.array(read(self), dtype) if copy else numpy.array(export(self).view(), dtype, copy=copy)
