"""What is known of the least and the greatest of some integers, without computing them.

It spares a pass over indices such as `i % n`, `clip(i, 0, n - 1)`, the bytes of an image, or those that were
checked before. These bounds let values become addresses, so they may be too wide but never too narrow.
"""

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable

import numpy

from .access import seen_through
from .build import Operand
from .nodes import BLANK, FORMS_KEPT, Kind, Node, lock, opened
from .storage import Seal, Storage
from .terms import BOOL, DType
from .views import View, contiguous

Span = tuple[int, int]  # with both ends

MAX_DEPTH = 24
MAX_PARTS = 8  # of one node; it keeps the spans of the latest
SMALL_SHARE = 32  # an operand that has so many times fewer elements than its reader is simply looked through

# Each is at its least and its greatest where its operands are at an end of their spans.
MONOTONIC: dict[str, Callable[..., int]] = {
    "copy": int,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "minimum": min,
    "maximum": max,
    "clip": lambda a, low, high: min(max(a, low), high),
}


@functools.cache
def limits_of(dtype: DType) -> Span:
    return (0, 1) if dtype.kind == "b" else (numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)


def _fitted(span: Span | None, dtype: DType) -> Span:
    low, high = limits_of(dtype)
    return span if span is not None and low <= span[0] and span[1] <= high else (low, high)


def _at_corners(function: Callable[..., int], *spans: Span) -> Span:
    values = list(itertools.starmap(function, itertools.product(*spans)))
    return min(values), max(values)


def _of_common_bits(*spans: Span) -> Span | None:
    masks = [most for least, most in spans if least >= 0]
    return (0, min(masks)) if masks else None


# The span of an operation before any overflow, from those of its operands.
_RULES: dict[str, Callable[..., Span | None]] = {
    **{name: functools.partial(_at_corners, function) for name, function in MONOTONIC.items()},
    "where": lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    "remainder": lambda _, b: (0, b[1] - 1) if b[0] > 0 else None,
    "floor_divide": lambda a, b: _at_corners(operator.floordiv, a, b) if b[0] > 0 else None,
    "right_shift": lambda a, b: _at_corners(operator.rshift, a, b) if b[0] >= 0 else None,
    "bitwise_and": _of_common_bits,
}


def _is_sealed(node: Node) -> bool:
    was_exported = node.buffer is not None and node.buffer.was_exported
    return hasattr(node, "seal") and node.seal() is not None and not was_exported


def _of_node(node: Node, view: View, depth: int) -> Span | None:
    form = node.form
    if form.kind is Kind.POSITION:
        return view.bounds()
    if form.kind is Kind.SCALAR and form is not BLANK:
        is_negative = node.bits > limits_of(form.dtype)[1]
        return (node.bits - (is_negative << 8 * form.dtype.itemsize),) * 2
    # Once it is in memory it can be written to, unless it has a seal.
    known = getattr(node, "spans", None) if node.operands or _is_sealed(node) else None
    if known and (span := known.get(_part(form.size, view)) or known.get(None)):
        return span
    if not depth or not opened(node)[1]:
        return None
    if not hasattr(node, "implied"):
        node.implied = _implied(node, depth - 1)
    return node.implied


def _implied(node: Node, depth: int) -> Span | None:
    """By the formula of a pending node."""
    form = node.form
    is_filled = form.kind is Kind.REDUCE or (form.picks and form.picks.layout.size == form.size)
    if is_filled and form.name.startswith("arg"):
        return 0, form.views[0].size // math.prod(form.results) - 1
    if form.kind is Kind.GATHER:
        table = node.operands[0]
        low, high = _of_operand(node, (table, contiguous((table.form.size,))), form.dtype, depth)
        return (min(low, 0), max(high, 0)) if BOOL in form.signature[1:] else (low, high)
    if form.kind is not Kind.APPLY or form.name not in _RULES or node.is_blank:
        return None
    if any(dtype.kind not in "biu" for dtype in form.signature):
        return None
    readings = zip(zip(node.operands, form.views), form.signature)
    return _RULES[form.name](*[_of_operand(node, *reading, depth) for reading in readings])


def _of_operand(reader: Node, value: Operand, dtype: DType, depth: int) -> Span:
    """It cannot change under a pending reader, unless it is borrowed."""
    (node, view), buffer = value, value[0].buffer
    is_small = node.form.dtype.kind in "iu" and view.distinct * SMALL_SHARE <= reader.form.size
    if is_small and buffer is not None and buffer.flat is not None and buffer.lender is None:
        host = buffer.show(view.squeezed())
        return _fitted((int(host.min()), int(host.max())), dtype)
    return _as_cast(node, view, dtype, depth)


def _as_cast(node: Node, view: View, dtype: DType, depth: int) -> Span:
    own = node.form.dtype
    if own.kind not in "biu":
        return limits_of(dtype)
    span = _fitted(_of_node(node, view, depth), own)
    return span if own == dtype else _fitted(span, dtype)


def span_of(value: Operand, dtype: DType, afresh: bool = False) -> Span:
    """Once it has been cast to this dtype of integers. Ask `afresh` when an operand has been measured."""
    with lock:
        if afresh and hasattr(value[0], "implied"):
            del value[0].implied
        return _as_cast(*value, dtype, MAX_DEPTH)


@functools.lru_cache(maxsize=FORMS_KEPT)
def _part(size: int, view: View) -> View | None:
    """The elements that a view shows, in whatever order. None for all of a node of this size."""
    once = view.squeezed().ascending()
    return None if once.size == size and once.is_dense else once


def seal(storage: Storage, node: Node) -> None:
    """Let the spans that are noted from now on last until the storage is written to, if this is its node."""
    with lock:
        buffer = node.buffer
        is_private = buffer is None or (buffer.lender is None and not buffer.exposed)
        if storage.node is not node or storage.loan is not None or not is_private or _is_sealed(node):
            return
        if buffer is not None:
            node.spans = {}  # it may have been written to since they were noted
        storage.seal = Seal(node)
        node.seal = weakref.ref(storage.seal)


def unshifted(value: Operand) -> Operand:
    """The pending `i` of `i + 1`, whose span will serve for its other neighbours too."""
    node, view = value
    form, operands = opened(node)
    if operands and form.name in ("add", "subtract") and _part(form.size, view) is None:
        inner, shift = zip(operands, form.views)
        if shift[0].form.kind is Kind.SCALAR and inner[0].operands:
            return inner if inner[0].form.dtype == form.dtype else value
    return value


def before_cast(value: Operand) -> Operand | None:
    """The `x` of `x.astype(int)`, if those are floats. Their ends are found with no conversion."""
    node, view = value
    form, operands = opened(node)
    if not operands or form.name != "copy" or operands[0].form.dtype.kind != "f" or operands[0].is_recorded:
        return None
    seen = seen_through(view, form.views[0])
    return seen and (operands[0], seen)


def note_span(value: Operand, span: Span) -> None:
    """Of its values as int64, which have been measured."""
    node, view = value
    if span == _fitted(span, node.form.dtype):
        known = [*getattr(node, "spans", {}).items(), (_part(node.form.size, view), span)]
        node.spans = dict(known[-MAX_PARTS:])
