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
from .array import is_expansion, layout_of, ndarray, plain
from .building import can_change, compute_now, operand, result
from .reading import read

VAST = 128  # a map that is so many times as large as all its arrays counts as an expansion


def without_offset(array: ndarray) -> View:
    view = layout_of(array)
    return view._replace(offset=0) if view.offset else view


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
    largest, least = max([source.size for source in sources]), max(settings.eager_below, 2)
    is_vast = layout.size > VAST * largest  # as in `strengths[kinds[:, None], kinds]`
    at_once = not is_vast and any(can_change(source) and source.size >= least for source in sources)
    node, view = build.copy(make(at_once), dtype, layout)
    # A reduction has moved down from an expansion, which the result need not be. A map that moves nothing
    # gives the borrowed memory itself.
    if node.form.kind is Kind.REDUCE or (node.buffer is not None and node.buffer.lender is not None):
        node, view = build.apply("copy", (dtype, dtype), [(node, view)], layout)
    if is_vast:
        node.source = min(node.source, largest)
    elif not any(is_expansion(source) and source.size <= 2 * layout.size for source in sources):
        node.source = node.form.size
    answer = result((node, view))
    if at_once:
        compute_now(node)
    return answer


def picked_at_once(function: Callable[..., Any], *arrays: ndarray) -> Any:
    """A few elements of computed arrays. Like a read of one element, this is no fallback."""
    picked = function(*map(read, arrays))
    return plain(picked) if type(picked) is numpy.ndarray else picked
