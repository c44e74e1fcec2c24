"""What is known of the least and the greatest of some integers, without computing them.

It spares a pass over indices such as `i % n`, `clip(i, 0, n - 1)` or the bytes of an image. These bounds let
values become addresses, so they may be too wide but never too narrow.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy

from .access import seen_through
from .build import Operand
from .nodes import BLANK, Kind, Node, lock
from .terms import DType
from .views import View

Span = tuple[int, int]  # with both ends

MAX_DEPTH = 6
MAX_PARTS = 8  # of one node; it keeps the spans of the latest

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


def limits_of(dtype: DType) -> Span:
    return (0, 1) if dtype.kind == "b" else (numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)


def _fitted(span: Span | None, dtype: DType) -> Span:
    low, high = limits_of(dtype)
    return span if span is not None and low <= span[0] and span[1] <= high else (low, high)


def _at_corners(function: Callable[..., int], spans: Sequence[Span]) -> Span:
    values = list(itertools.starmap(function, itertools.product(*spans)))
    return min(values), max(values)


def _of_operation(name: str, spans: Sequence[Span]) -> Span | None:
    """Before any overflow."""
    low, high = spans[-1]
    if name in MONOTONIC:
        return _at_corners(MONOTONIC[name], spans)
    if name == "where":
        return min(low, spans[1][0]), max(high, spans[1][1])
    if name == "remainder" and low > 0:
        return 0, high - 1
    if name == "floor_divide" and low > 0:
        return _at_corners(operator.floordiv, spans)
    if name == "right_shift" and low >= 0:
        return _at_corners(operator.rshift, spans)
    if name == "bitwise_and" and (masks := [most for least, most in spans if least >= 0]):
        return 0, min(masks)
    return None


def _of_node(node: Node, view: View, depth: int) -> Span | None:
    form = node.form
    if form.kind is Kind.POSITION:
        return view.bounds()
    if form.kind is Kind.SCALAR and form is not BLANK:
        is_negative = node.bits > limits_of(form.dtype)[1]
        return (node.bits - (is_negative << 8 * form.dtype.itemsize),) * 2
    if not node.operands:  # once it is in memory, it can be written to
        return None
    if (known := getattr(node, "spans", None)) and (span := known.get(_part(node, view)) or known.get(None)):
        return span
    is_filled = form.kind is Kind.REDUCE or (form.picks and form.picks.layout.size == form.size)
    if is_filled and form.name.startswith("arg"):
        return 0, form.views[0].size // math.prod(form.results) - 1
    if form.kind is not Kind.APPLY or not depth or node.is_blank:
        return None
    if any(dtype.kind not in "biu" for dtype in form.signature):
        return None
    readings = zip(zip(node.operands, form.views), form.signature)
    return _of_operation(form.name, [span_of(*reading, depth - 1) for reading in readings])


def span_of(value: Operand, dtype: DType, depth: int = MAX_DEPTH) -> Span:
    """Once it has been cast to this dtype of integers."""
    own = value[0].form.dtype
    with lock:
        return _fitted(_fitted(_of_node(*value, depth), own) if own.kind in "biu" else None, dtype)


def _part(node: Node, view: View) -> View | None:
    """The elements that a view shows, in whatever order. None for all of them."""
    once = view.squeezed().ascending()
    return None if once.size == node.form.size and once.is_dense else once


def unshifted(value: Operand) -> Operand:
    """The pending `i` of `i + 1`, whose span will serve for its other neighbours too."""
    node, view = value
    with lock:
        if node.form.name in ("add", "subtract") and _part(node, view) is None:
            inner, shift = zip(node.operands, node.form.views)
            if shift[0].form.kind is Kind.SCALAR and inner[0].operands:
                return inner if inner[0].form.dtype == node.form.dtype else value
    return value


def before_cast(value: Operand) -> Operand | None:
    """The `x` of `x.astype(int)`, if those are floats. Their ends are found with no conversion."""
    node, view = value
    with lock:
        form, operands = node.form, node.operands
        if form.name != "copy" or operands[0].form.dtype.kind != "f" or operands[0].is_recorded:
            return None
        seen = seen_through(view, form.views[0])
        return seen and (operands[0], seen)


def note_span(value: Operand, span: Span) -> None:
    """Of its values as int64, which have been measured."""
    node, view = value
    if span == _fitted(span, node.form.dtype):
        known = [*getattr(node, "spans", {}).items(), (_part(node, view), span)]
        node.spans = dict(known[-MAX_PARTS:])
