"""Making pending nodes. Each function takes operands, and gives a node with the view that shows it."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy

from .layout import broadcast_shapes, iteration_order
from .nodes import BLANK, FORMS_KEPT, Deferred, Form, Kind, Node, Picks, Wrap, interned, leaf_form, moved
from .orders import TALLY
from .ranges import Ranges
from .reducers import REDUCERS
from .regrouping import first_axes
from .terms import FLOAT64, INT32, INT64, DType
from .views import SINGLE, Shape, View, contiguous, dense

Operand = tuple[Node, View]


@functools.cache
def _scalar_form(dtype: DType) -> Form:
    return leaf_form(Kind.SCALAR, dtype, 1)


def scalar(value: Any) -> Operand:
    """A NumPy scalar or 0-d array, which already has the dtype that the kernel needs."""
    if value.dtype.kind == "c":  # an argument is one word
        signature = (value.real.dtype, value.real.dtype, value.dtype)
        return apply("complex", signature, [scalar(value.real), scalar(value.imag)])
    node = Node(_scalar_form(value.dtype))
    node.bits = int.from_bytes(value.data, sys.byteorder)
    return node, SINGLE


def positions(count: int) -> Operand:
    return Node(leaf_form(Kind.POSITION, INT64, count)), contiguous((count,))


def _check_size(shape: Shape, dtype: DType) -> None:
    # This also keeps every offset and stride within a kernel's 64-bit arguments.
    if math.prod(shape) * dtype.itemsize > sys.maxsize:
        raise ValueError(
            "array is too big; `arr.size * arr.dtype.itemsize` is larger than the maximum possible size."
        )


@functools.lru_cache(maxsize=FORMS_KEPT)
def apply_form(
    name: str, signature: tuple[DType, ...], views: tuple[View, ...], like: View | None
) -> tuple[Form, View]:
    shape = broadcast_shapes([view.shape for view in views]) if like is None else like.shape
    _check_size(shape, signature[-1])
    stretched = [view.broadcast(shape) for view in views]
    order = iteration_order(stretched) if like is None else like.memory_order()
    in_memory = tuple([view.transpose(order) for view in stretched])
    form = Form(Kind.APPLY, signature[-1], in_memory[0].shape, name, in_memory, signature[:-1])
    return interned(form), dense(shape, order)


def apply(
    name: str, signature: tuple[DType, ...], operands: Sequence[Operand], like: View | None = None
) -> Operand:
    """An elementwise operation. `signature` has a dtype for each operand, and then the result's.

    The result has the shape and memory order of `like`, or else those that a ufunc would give it.
    """
    nodes, views = zip(*operands)
    form, view = apply_form(name, signature, views, like)
    return Node(form, nodes), view


def _warn_of_lost_part(node: Node, dtype: DType) -> None:
    if node.form.dtype.kind == "c" and dtype.kind in "iuf":
        numpy.zeros(1, node.form.dtype).astype(dtype)  # gives NumPy's `ComplexWarning`


def copy(operand: Operand, dtype: DType, like: View) -> Operand:
    """A copy in the shape and memory order of `like`. It shares the node where that is the same value."""
    node, view = operand
    form, result = apply_form("copy", (dtype, dtype), (view,), like)
    if node.form.dtype != dtype:
        _warn_of_lost_part(node, dtype)
    elif node.form.size == form.size > 1 and form.views[0].is_c_contiguous:
        return node, result
    return Node(form, (node,)), result


def blank(dtype: DType, like: View) -> Operand:
    """An array with no values yet. Until a flush writes to it, it takes no memory."""
    nothing = Node(BLANK)
    nothing.bits = 0
    return apply("copy", (dtype, dtype), [(nothing, SINGLE)], like)


@functools.lru_cache(maxsize=FORMS_KEPT)
def _reduce_form(name: str, dtype: DType, view: View, axes: Shape, keepdims: bool) -> tuple[Form, View]:
    if view.offset:
        at_zero, result = _reduce_form(name, dtype, View(0, view.shape, view.strides), axes, keepdims)
        return moved(at_zero, (view.offset,)), result
    indexed = REDUCERS[name].indexed
    # Positions count in the order that the user sees, and NumPy returns them in C order.
    order = range(len(view.shape)) if indexed else iteration_order([view.broadcast(view.shape)])
    kept = [axis for axis in order if axis not in axes]
    arranged = view.transpose(kept + [axis for axis in order if axis in axes])
    form = Form(
        Kind.REDUCE, INT64 if indexed else dtype, arranged.shape[: len(kept)], name, (arranged,), (dtype,)
    )
    result = dense(tuple([1 if axis in axes else n for axis, n in enumerate(view.shape)]), order)
    return interned(form), result if keepdims else result.transpose(sorted(kept))


def reduce(name: str, dtype: DType, operand: Operand, axes: Shape, keepdims: bool) -> Operand:
    """Cast to `dtype`, and reduce over these axes. Some may go first, in a node of their own."""
    if len(axes) > 1 and (first := first_axes(name, dtype, *operand, axes)):
        operand = reduce_in_one(name, dtype, operand, first, keepdims=True)
    return reduce_in_one(name, dtype, operand, axes, keepdims)


def reduce_in_one(name: str, dtype: DType, operand: Operand, axes: Shape, keepdims: bool) -> Operand:
    node, view = operand
    form, result = _reduce_form(name, dtype, view, axes, keepdims)
    if form.size == 1 and view.size == node.form.size and form.views[0].is_c_contiguous:
        # Undo any reshape, which could not be moved down to broadcast leaves.
        whole = contiguous(node.form.shape)
        form, _ = _reduce_form(name, dtype, whole, tuple(range(len(whole.shape))), False)
    _mark_fed(node)
    return Node(form, (node,)), result


def _on_rows(view: View, ranges: Ranges) -> View:
    """A view of rows, the reduced axis and columns, with the table's number of rows."""
    return view.broadcast((ranges.rows, *view.shape[1:]))


def reduce_ranges(name: str, dtype: DType, operand: Operand, ranges: Ranges) -> Operand:
    """Reduce the second axis, over the ranges of each row alone."""
    node, view = operand
    arranged = _on_rows(view, ranges).transpose(last_of(1, len(view.shape)))
    result = INT64 if REDUCERS[name].indexed else dtype
    form = Form(Kind.REDUCE, result, arranged.shape[:-1], name, (arranged,), (dtype,), longest=ranges.longest)
    _mark_fed(node)
    return Node(interned(form), (node, ranges.table)), contiguous((view.shape[0], *view.shape[2:]))


@functools.lru_cache(maxsize=FORMS_KEPT)
def _select_form(dtype: DType, view: View, picks: Picks, shape: Shape, longest: int) -> Form:
    name, result = (f"arg{picks.order}", INT64) if picks.positions else (picks.order, dtype)
    _check_size(shape, result)
    return interned(Form(Kind.SELECT, result, shape, name, (view,), (dtype,), picks, longest))


def select_into(
    picks: Picks, shape: Shape, operand: Operand, axis: int, ranges: Ranges | None = None
) -> Node:
    """A value of this shape, in which `picks.layout` shows a selection along an axis."""
    node, view = operand
    arranged = view.transpose(last_of(axis, len(view.shape)))
    if view.shape[axis] == view.size == node.form.size and view.is_c_contiguous and ranges is None:
        # Undo any reshape, as for a reduction.
        arranged = contiguous((*arranged.shape[:-1], *node.form.shape))
    form = _select_form(node.form.dtype, arranged, picks, shape, ranges.longest if ranges else 0)
    _mark_fed(node)
    return Node(form, (node, ranges.table) if ranges else (node,))


def last_of(axis: int, ndim: int) -> Shape:
    """The order of axes that moves this one to the end."""
    return (*range(axis), *range(axis + 1, ndim), axis)


def select(
    order: str, part: str, operand: Operand, axis: int, k: int, ranges: Ranges | None = None
) -> Operand:
    """The `values` or `positions` of the first `k` along an axis, in C order. What is missing is padded."""
    node, asked = operand
    view = asked if ranges is None else _on_rows(asked, ranges)
    whole = contiguous((*view.shape[:axis], k, *view.shape[axis + 1 :]))
    picks = Picks(order, part == "positions", whole.transpose(last_of(axis, len(view.shape))))
    result = contiguous((*asked.shape[:axis], k, *asked.shape[axis + 1 :]))
    return select_into(picks, whole.shape, (node, view), axis, ranges), result


@functools.lru_cache(maxsize=FORMS_KEPT)
def _tally_form(views: tuple[View, ...], count: int) -> Form:
    shape = broadcast_shapes([view.shape for view in views])
    stretched = [view.broadcast(shape) for view in views]
    order = iteration_order(stretched)
    arranged = tuple([view.transpose(order) for view in stretched])
    picks = Picks(TALLY, False, contiguous((count,)))
    return interned(Form(Kind.TALLY, FLOAT64, (count,), "", arranged, (INT32, FLOAT64), picks))


def tally(places: Operand, amounts: Operand, count: int) -> Operand:
    """What goes to no place is left out, and a sum of nothing is -0.0.

    Even counts are doubles. Zen 4 was at times up to six times as slow with integers.
    """
    _mark_fed(places[0])
    _mark_fed(amounts[0])
    return Node(_tally_form((places[1], amounts[1]), count), (places[0], amounts[0])), contiguous((count,))


@functools.lru_cache(maxsize=FORMS_KEPT)
def _gather_form(
    signature: tuple[DType, ...], views: tuple[View, ...], like: View, wraps: tuple[Wrap, ...]
) -> Form:
    _check_size(like.shape, signature[0])
    order = like.memory_order()
    arranged = tuple([view.broadcast(like.shape).transpose(order) for view in views])
    wraps = tuple([wrap._replace(axis=order.index(wrap.axis)) for wrap in wraps])
    return interned(Form(Kind.GATHER, signature[0], arranged[0].shape, "", arranged, signature, wraps=wraps))


def gather(source: Operand, controls: Sequence[Operand], like: View, wraps: tuple[Wrap, ...] = ()) -> Operand:
    """`controls` may have a shift and a guard. With them and the wraps, each index must lie in the source."""
    nodes, views = zip(source, *controls)
    node = Node(_gather_form(tuple([each.form.dtype for each in nodes]), views, like, wraps), nodes)
    node.source = size = node.form.size
    for control in nodes[1:]:
        if control.form.size == size and control.source < node.source:
            node.source = control.source
    return node, like


@functools.lru_cache(maxsize=FORMS_KEPT)
def _scan_form(name: str, dtype: DType, view: View, axis: int, like: View) -> Form:
    order = [*(each for each in like.memory_order() if each != axis), axis]
    shape, picks = like.transpose(like.memory_order()).shape, Picks(name, False, like.transpose(order))
    return interned(Form(Kind.SCAN, dtype, shape, name, (view.transpose(order),), (dtype,), picks))


def scan(name: str, dtype: DType, operand: Operand, axis: int, like: View) -> Operand:
    """Along an axis that is longer than 1."""
    node = Node(_scan_form(name, dtype, operand[1], axis, like), (operand[0],))
    node.source = node.form.size
    return node, like


@functools.lru_cache(maxsize=FORMS_KEPT)
def _deferred_form(name: str, dtype: DType, view: View, like: View) -> Form:
    _check_size(like.shape, dtype)
    return interned(Form(Kind.DEFERRED, dtype, like.transpose(like.memory_order()).shape, name, (view,)))


def defer(name: str, dtype: DType, operand: Operand, like: View, deferred: Deferred) -> Operand:
    node = Node(_deferred_form(name, dtype, operand[1], like), (operand[0],))
    node.deferred = deferred
    return node, like


def _mark_fed(node: Node) -> None:
    stack = [node]
    while stack:
        node = stack.pop()
        if node.is_expansion and not node.fed_reduction:
            node.fed_reduction = True
            stack += node.operands


@functools.lru_cache(maxsize=FORMS_KEPT)
def _assign_form(dtype: DType, size: int, target: View, view: View, name: str) -> Form:
    if target.offset or view.offset:
        at_zero = _assign_form(dtype, size, View(0, *target[1:]), View(0, *view[1:]), name)
        return moved(at_zero, (target.offset, view.offset))
    order = target.memory_order()
    views = target.transpose(order), view.broadcast(target.shape).transpose(order)
    return interned(Form(Kind.ASSIGN, dtype, (size,), name, views, (dtype, dtype)))


def assign_part(old: Node, target: View, value: Operand, name: str = "") -> Node:
    """`old`, with `value` cast and broadcast into the elements that `target` shows once each."""
    _warn_of_lost_part(value[0], old.form.dtype)
    node = Node(_assign_form(old.form.dtype, old.form.size, target, value[1], name), (old, value[0]))
    node.source, node.device = old.form.size, old.device
    return node


def assign(old: Node, target: View, value: Operand) -> Node:
    """The same, but without `old` if none of it is left."""
    if target.size != old.form.size or not target.is_dense:
        return assign_part(old, target, value)
    node = copy(value, old.form.dtype, target)[0]
    if node.device not in (None, old.device):
        return assign_part(old, target, value)  # the array stays on its device
    node.device = old.device
    return node
