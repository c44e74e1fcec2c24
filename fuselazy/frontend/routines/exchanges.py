"""Sorting very short runs by exchanging neighbours, which is elementwise work."""

from collections.abc import Callable
from typing import Any

import numpy

from ...graph.layout import copy_order
from ..array import layout_of
from ..elementwise import where
from ..operands import cut
from .broadcasts import stacked


def _exchanged(runs: Any, axis: int, in_order: Callable[[Any, Any], tuple[Any, Any]]) -> list[Any]:
    """The places of the sorted runs, each with length 1 on the axis. `in_order` sorts two elements."""
    length = runs.shape[axis]
    items = [cut(runs, axis, place, place + 1) for place in range(length)]
    for turn in range(length):
        for place in range(turn % 2, length - 1, 2):
            items[place : place + 2] = in_order(*items[place : place + 2])
    return items


def _extremes(a: Any, b: Any) -> tuple[Any, Any]:
    return numpy.minimum(a, b), numpy.maximum(a, b)


def _with_nan_last(a: Any, b: Any) -> tuple[Any, Any]:
    stays = (a <= b) | (b != b)
    return where(stays, a, b), where(stays, b, a)


def sorted_runs(array: Any, axis: int) -> Any:
    """As a stable `sort` gives them."""
    order = copy_order(layout_of(array), "K")
    runs, axis = array.copy("K").transpose(order), order.index(axis)
    places = _exchanged(runs, axis, _with_nan_last if array.dtype.kind == "f" else _extremes)
    return stacked(places, axis).transpose(numpy.argsort(order).tolist())
