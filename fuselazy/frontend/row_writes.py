"""`a[positions] = rows` on the host. NumPy takes three times as long for a short row as for one element."""

from typing import Any

import numpy

MIN_ROWS = 2048
MAX_ROW_BYTES = 256

_HostArray = numpy.ndarray


def _positions_in(key: Any) -> Any:
    """If it picks many whole rows."""
    if type(key) is tuple and len(key) == 2 and type(key[1]) is slice and key[1] == slice(None):
        key = key[0]
    is_line = type(key) is _HostArray and key.ndim == 1 and key.dtype.kind == "i"
    return key if is_line and len(key) >= MIN_ROWS else None


def put_rows(array: Any, key: Any, rows: Any) -> bool:
    """Each as one element, and in NumPy's order. False if NumPy has to do it, or has an error to raise."""
    if (positions := _positions_in(key)) is None or not type(array) is type(rows) is _HostArray:
        return False
    if array.ndim < 2 or rows.shape != (len(positions), *array.shape[1:]) or rows.dtype != array.dtype:
        return False
    nbytes = rows[0].nbytes
    are_plain = array.flags.c_contiguous and rows.flags.c_contiguous and array.dtype.kind in "biufc"
    if not (are_plain and array.flags.writeable and 0 < nbytes <= MAX_ROW_BYTES):
        return False
    if numpy.may_share_memory(array, rows) or numpy.may_share_memory(array, positions):
        return False
    if not -len(array) <= positions.min() <= positions.max() < len(array):  # `put` would write some first
        return False
    whole_rows, given = (each.reshape(-1).view(f"V{nbytes}") for each in (array, rows))
    whole_rows.put(positions, given)
    return True
