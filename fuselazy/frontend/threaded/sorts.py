"""Sorts and partitions of many lines, and the `argsort` of one long line."""

import functools
from collections.abc import Callable
from typing import Any

import numpy

from ...graph.buffers import HostArray
from ...graph.terms import BASIC_DTYPES, FLOAT64
from ..operands import axis_or_none
from .pieces import PIECE, by_lines, for_each, slices

SAMPLE = 1 << 13
MIN_TURNS = 0.25  # the share of rises, and of falls; NumPy's stable sort is quick on long runs


def _keys(values: HostArray) -> HostArray:
    """Integers in the same order, for values with no NaN. Both zeros get the same one."""
    if values.dtype.kind != "f":
        return values
    return numpy.abs(values).view(f"i{values.itemsize}") * (1 - 2 * (values < 0).view("i1"))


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


def _packed(a: HostArray, least_key: Any, dropped_bits: int, position_bits: int) -> HostArray:
    """A word for each element: the high bits of its key, and then its position."""
    words = numpy.empty(len(a), "u8")

    def pack(piece: slice) -> None:
        own = numpy.subtract(_keys(a[piece]), least_key, out=words[piece], dtype="u8", casting="unsafe")
        own >>= dropped_bits
        own <<= position_bits
        own |= numpy.arange(*piece.indices(len(a)), dtype="u8")

    for_each(pack, slices(len(a), PIECE))
    return words


def _tied(words: HostArray, position_bits: int) -> HostArray:
    """The places of the sorted words whose high bits are also a neighbour's."""
    flags = numpy.zeros(len(words), bool)

    def compare(piece: slice) -> None:
        high = words[piece.start : piece.stop + 1] >> position_bits
        numpy.equal(high[:-1], high[1:], out=flags[:-1][piece])

    for_each(compare, slices(len(words), PIECE))
    flags[1:] |= flags[:-1]
    return numpy.flatnonzero(flags)


def _by_packing(a: HostArray, is_stable: bool) -> HostArray | None:
    """NumPy sorts numbers far sooner than positions. None for NaN, and for ties if it is not stable."""
    if numpy.isnan(extremes := numpy.array([a.min(), a.max()])).any():
        return None
    (least, most), position_bits = _keys(extremes), (len(a) - 1).bit_length()
    dropped_bits = max((int(most) - int(least)).bit_length() + position_bits - 64, 0)
    words = _packed(a, least, dropped_bits, position_bits)
    words.sort()
    tied = _tied(words, position_bits) if dropped_bits or not is_stable else numpy.empty(0, numpy.intp)
    words &= (1 << position_bits) - 1
    order = words.view(numpy.intp)
    order[tied] = order[tied[a[order[tied]].argsort(stable=True)]]
    return order if is_stable or _ascends(a[order[tied]]) else None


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
