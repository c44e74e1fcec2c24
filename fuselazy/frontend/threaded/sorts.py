"""Sorts and partitions of many lines, and the `argsort` of one long line."""

import functools
from collections.abc import Callable
from typing import Any

import numpy

from ...graph.buffers import HostArray
from ...graph.terms import BASIC_DTYPES, FLOAT64
from ..operands import axis_or_none
from .pieces import PIECE, by_lines, for_each

SAMPLE = 1 << 13
MIN_TURNS = 0.25  # the share of rises, and of falls; NumPy's stable sort is quick on long runs


def _keys(values: HostArray) -> HostArray:
    """Integers in the same order. Both zeros get the same one, and so does every NaN."""
    if values.dtype.kind != "f":
        return values
    signed = numpy.dtype(f"i{values.itemsize}")
    sizes, most = numpy.abs(values).view(signed), numpy.array(numpy.inf, values.dtype).view(signed) + 1
    return numpy.minimum(sizes, most) * (1 - 2 * (values < 0).view("i1"))


def _ascends(values: HostArray) -> bool:
    return bool((values[:-1] < values[1:]).all())


def _is_worth_packing(a: HostArray, is_stable: bool) -> bool:
    """If it is shuffled. Unless the sort is stable, only NumPy's own knows the order of ties."""
    if a.dtype not in BASIC_DTYPES or a.itemsize < 4:  # for shorter ones NumPy has a radix sort
        return False
    step = max(len(a) // SAMPLE, 1) | 1
    before, after = a[:-1:step], a[1::step]
    if min((before < after).mean(), (before > after).mean()) < MIN_TURNS:
        return False
    return is_stable or (a.dtype == FLOAT64 and _ascends(numpy.sort(before)))


def _by_packing(a: HostArray, is_stable: bool) -> HostArray | None:
    """NumPy sorts numbers far sooner than positions. So it gets a value's high bits, and then its position.

    Values whose high bits agree are put in order afterwards.
    """
    pieces = [slice(start, start + PIECE) for start in range(0, len(a), PIECE)]
    ends = _keys(numpy.array([numpy.fmin.reduce(a), a.max()]))
    bits = (len(a) - 1).bit_length()
    lost = max((int(ends[1]) - int(ends[0])).bit_length() + bits - 64, 0)
    words, is_tied = numpy.empty(len(a), "u8"), numpy.zeros(len(a), bool)

    def pack(piece: slice) -> None:
        own = numpy.subtract(_keys(a[piece]), ends[0], out=words[piece], dtype="u8", casting="unsafe")
        own >>= lost
        own <<= bits
        own |= numpy.arange(*piece.indices(len(a)), dtype="u8")

    def compare(piece: slice) -> None:
        high = words[piece.start : piece.stop + 1] >> bits
        numpy.equal(high[:-1], high[1:], out=is_tied[:-1][piece])

    for_each(pack, pieces)
    words.sort()
    if lost or not is_stable:
        for_each(compare, pieces)
    words &= (1 << bits) - 1
    order = words.view(numpy.intp)
    is_tied[1:] |= is_tied[:-1]
    tied = order[is_tied]
    values = a[tied]
    among = values.argsort(stable=True)
    order[is_tied], values = tied[among], values[among]
    return order if is_stable or _ascends(values) else None


def _lines(name: str, a: HostArray, axis: Any, **options: Any) -> HostArray | None:
    if a.ndim < 2 or a.dtype not in BASIC_DTYPES or (axis := axis_or_none(axis, a.ndim)) is None:
        return None

    def work(lines: HostArray, out: HostArray) -> None:
        if name.startswith("arg"):
            out[...] = getattr(lines, name)(**options)
        else:
            out[...] = lines
            getattr(out, name)(**options)

    answer = numpy.empty(a.shape, numpy.intp) if name.startswith("arg") else numpy.empty_like(a)
    by_lines(work, a, answer, axis)
    return answer


def _sort(name: str, a: HostArray, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    if name == "sort" or a.ndim > 1 or axis_or_none(axis, 1) is None:
        return _lines(name, a, axis, kind=kind, stable=stable)
    numpy.empty(0).sort(kind=kind, stable=stable)  # raises NumPy's error
    is_stable = bool(stable) or kind in ("stable", "mergesort")
    return _by_packing(a, is_stable) if _is_worth_packing(a, is_stable) else None


def _partition(name: str, a: HostArray, kth: Any, axis: Any = -1) -> Any:
    return _lines(name, a, axis, kth=kth)


ATTEMPTS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_sort, name) for name in ("sort", "argsort")},
    **{name: functools.partial(_partition, name) for name in ("partition", "argpartition")},
}
