"""Choosing the axes of a reduction that go first, in a node of their own, so as to fill the vectors."""

import functools
import itertools
import math

from .layout import iteration_order
from .nodes import FORMS_KEPT, Kind, Node, is_stack_test
from .reducers import REDUCERS
from .terms import FLOAT16, DType
from .views import SHORT_AXIS, SHORT_ROW, Shape, View

FULL_ROW = 16  # elements
WIDE_BLOCK = 128
LOPSIDED = 32
FLAT_SEARCH = 32  # nodes

_APPLY, _REDUCE = Kind.APPLY, Kind.REDUCE  # an enum is slow to give up a member


def _may_regroup(name: str, dtype: DType, node: Node) -> bool:
    """Whether its axes can go one after another. Only a sum keeps its gradient then.

    Tied extremes would not share theirs evenly, and a `logsumexp` has none down a column of -inf.
    """
    reducer = REDUCERS[name]
    if reducer.rounds and dtype == FLOAT16:  # the sums in between would be rounded, or overflow
        return False
    return not (reducer.indexed or reducer.serial) and (name == "float_sum" or not node.is_recorded)


def _has_features(root: Node) -> bool:
    """Whether it has a reduction for each pair, as a distance has. Few pairs are no expansion themselves."""
    stack, seen, whole = [root], {root}, root.form.size
    while stack:
        node = stack.pop()
        operands, form = node.operands, node.form  # together, since another thread may settle the node
        is_reduction = form.kind is _REDUCE and form.views[0].size > form.size
        if is_reduction and (node.is_expansion or operands[0].is_expansion):
            return True
        size = whole if form.kind is _APPLY and len(seen) < FLAT_SEARCH else 0
        for each in operands:
            if each.operands and each not in seen and (each.form.size == size or each.is_expansion):
                stack.append(each)
                seen.add(each)
    return False


def along_pairs(node: Node, view: View, axes: Shape) -> Shape:
    """The axis to reduce first, if pairs have short rows or features. Whole rows then share the lanes."""
    long = [axis for axis in sorted(axes) if view.shape[axis] > SHORT_AXIS]
    if len(long) < 2:
        return ()
    rows, others = view.shape[long[-2]], view.shape[long[-1]]
    if not ((node.is_expansion and others < SHORT_ROW <= rows) or _has_features(node)):
        return ()
    # Threads share the axis that is left.
    return (long[-2] if others > LOPSIDED * rows else max(axis for axis in axes if view.shape[axis] > 1),)


@functools.lru_cache(maxsize=FORMS_KEPT)
def _down_blocks(view: View, axes: Shape) -> Shape:
    """If narrow blocks lie side by side, as in `image.reshape(h, 8, w, 8)`: the axes that go down them.

    Those are reduced first, which reads whole rows in whole vectors.
    """
    order = [axis for axis in iteration_order([view.broadcast(view.shape)]) if view.shape[axis] > 1]
    along = list(itertools.takewhile(axes.__contains__, reversed(order)))
    down = tuple([axis for axis in order if axis in axes and axis not in along])
    width, height = (math.prod([view.shape[axis] for axis in each]) for each in (along, down))
    # Windows that slide by one element give a lane to each.
    slides = any(abs(view.strides[axis]) == 1 for axis in order if axis not in axes)
    return down if SHORT_AXIS < width < WIDE_BLOCK and height > SHORT_AXIS and not slides else ()


def _keeps_rows_apart(node: Node) -> bool:
    """Whether a pending formula cannot run on from row to row, as far as a short search can tell.

    A stack does not count, since the planner unrolls its parts.
    """
    reached, is_apart = [node], False
    for each in itertools.islice(reached, FLAT_SEARCH):
        operands, form = each.operands, each.form  # together, since another thread may settle the node
        is_apart |= form.kind is Kind.GATHER and len(form.shape) > 1
        if form.kind is _APPLY:
            if is_stack_test(each):
                return False
            is_apart |= any(any(view.strides) and not view.is_c_contiguous for view in form.views)
            reached += [operand for operand in operands if operand.operands and operand not in reached]
    return is_apart


@functools.lru_cache(maxsize=FORMS_KEPT)
def _along_short_rows(view: View, axes: Shape) -> Shape:
    """The last axis, if it is too short to fill vectors. Unless it can merge, each lane takes a row."""
    order = [axis for axis in view.memory_order() if view.shape[axis] > 1]
    if len(order) < 2 or not {*order[-2:]} <= {*axes}:
        return ()
    is_short = SHORT_AXIS < view.shape[order[-1]] < FULL_ROW and view.shape[order[-2]] >= SHORT_ROW
    return (order[-1],) if is_short else ()


def first_axes(name: str, dtype: DType, node: Node, view: View, axes: Shape) -> Shape:
    """Empty if they all go together."""
    if not _may_regroup(name, dtype, node):
        return ()
    if first := along_pairs(node, view, axes):
        return first
    if not node.is_expansion and (first := _down_blocks(view, axes)):
        return first
    return last if (last := _along_short_rows(view, axes)) and _keeps_rows_apart(node) else ()
