"""What the functions that are index maps share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ..graph import build
from ..graph.buffers import HostArray
from ..graph.build import Operand
from ..graph.nodes import Kind
from ..graph.terms import DType
from ..graph.views import Shape, View, dense
from ..settings import settings
from .array import layout_of, ndarray, plain
from .building import can_change, compute_now, operand, result
from .reading import read

VAST = 128  # a map that is so many times as large as all its arrays counts as an expansion


def without_offset(array: ndarray) -> View:
    view = layout_of(array)
    return View(0, view.shape, view.strides) if view.offset else view


def miniature(array: ndarray, dtype: Any = "uint8") -> HostArray:
    """Zeros, at most two along each axis, with the array's memory order."""
    return miniature_of(without_offset(array), dtype)


@functools.lru_cache(maxsize=64)
def miniature_of(view: View, dtype: Any) -> HostArray:
    order, itemsize = view.memory_order(), numpy.dtype(dtype).itemsize
    spacing = 1 if view.is_dense else 2
    small = dense(tuple([min(n, 2) for n in view.shape]), order)
    strides = [spacing * itemsize * step * bool(real) for step, real in zip(small.strides, view.strides)]
    return numpy.ndarray(small.shape, dtype, bytes(spacing * itemsize * small.size), 0, strides)


def layout_as(trial: HostArray, shape: Shape) -> View:
    """This shape, in the memory order that NumPy gave to a trial on miniatures."""
    return dense(shape, layout_of(trial).memory_order())


def laid_out(array: ndarray, trial: HostArray) -> Any:
    """A copy, with the dtype and the memory order of such a trial."""
    return result(build.copy(operand(array, array.dtype), trial.dtype, layout_as(trial, array.shape)))


def deliver(
    make: Callable[[bool], Operand], sources: Sequence[ndarray], dtype: DType, layout: View
) -> ndarray:
    """A new array. `make` is told whether it is computed at once, which saves a snapshot of shared memory."""
    size, largest, at_once, maps_expansion = layout.size, 0, False, False
    for source in sources:
        own = source.size
        largest = own if own > largest else largest
        if source._host is None and source._storage.node.buffer is None:
            maps_expansion = maps_expansion or (own <= 2 * size and source._storage.node.is_expansion)
        elif own > 1 and own >= settings.eager_below:
            at_once = at_once or can_change(source)
    is_vast = size > VAST * largest  # as in `strengths[kinds[:, None], kinds]`
    at_once = at_once and not is_vast
    node, view = build.copy(make(at_once), dtype, layout)
    # A reduction has moved down from an expansion, which the result need not be. A map that moves nothing
    # gives the borrowed memory itself.
    if node.form.kind is Kind.REDUCE or (node.buffer is not None and node.buffer.lender is not None):
        node, view = build.apply("copy", (dtype, dtype), [(node, view)], layout)
    if is_vast:
        node.source = min(node.source, largest)
    elif not maps_expansion:
        node.source = node.form.size
    answer = result((node, view))
    if at_once:
        compute_now(node)
    return answer


def picked_at_once(function: Callable[..., Any], *arrays: ndarray) -> Any:
    """A few elements of computed arrays. Like a read of one element, this is no fallback."""
    picked = function(*map(read, arrays))
    return plain(picked) if type(picked) is numpy.ndarray else picked
