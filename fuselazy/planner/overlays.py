"""Writes that fuse like any other formula: into a box of a pending value, as `gx[:, 1:-1] = ...` into zeros.

Such an *overlay* is a choice between its value, inside the box, and the old one. The value's accesses carry
the box, and become loads with a guard.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..graph.access import Access, Bounds, Box, digits, within
from ..graph.nodes import SHARED_ASSIGN, Form, Kind
from ..graph.outline import HELD, Outline
from ..graph.views import Shape, View
from . import choices

_APPLY, _ASSIGN = Kind.APPLY, Kind.ASSIGN  # an enum is slow to give up a member


class Seen(NamedTuple):
    """What a reader sees of a write."""

    value: Access | None  # None if it never meets the write
    box: Box  # where it does, on the axes along which it may also miss it


def find_overlays(outline: Outline) -> dict[int, bool]:
    """The light writes whose old value nothing else needs, each with whether it is likely to be inlined."""
    if not any(form.kind is _ASSIGN and outline[each[0]][0].kind is _APPLY for form, each, _ in outline):
        return {}
    readings: dict[int, list[View]] = {}
    for form, operands, _ in outline:
        for operand, view in zip(operands, form.views):
            readings.setdefault(operand, []).append(view)
    costs: list[float] = []  # of each entry's terms of its own size, if they are elementwise
    fills, heights = set[int](), dict[int, int]()
    for entry, (form, operands, _) in enumerate(outline):
        if form.kind is _APPLY:
            terms = {each for each in operands if outline[each][0].size == form.size}
            costs.append(choices.own_cost(form) + sum(costs[each] for each in terms))
        else:
            costs.append(math.inf if form.kind in (Kind.REDUCE, Kind.GATHER) else 0)
        if form.kind in (Kind.SCALAR, _APPLY) and fills.issuperset(operands):
            fills.add(entry)
        if form.kind is not _ASSIGN or form.name == SHARED_ASSIGN:
            continue
        (old, value), target = operands, form.views[0]
        below, _, flags = outline[old]
        # Writes to the same place share a kernel anyway.
        is_pending = below.kind is _APPLY or (old in heights and below.views[0] != target)
        if (
            is_pending
            and (old in fills or (not flags & HELD and readings[old] in ([target], [target] * 2)))
            and choices.has_long_runs(target)
            and costs[old] + costs[value] <= choices.MAX_OVERLAID_COST
            and heights.get(old, 0) < choices.MAX_OVERLAYS
        ):
            heights[entry] = heights.get(old, 0) + 1
    return {e: not outline[e][2] & HELD and len(readings[e]) <= choices.MAX_OVERLAY_USES for e in heights}


def _shape_with(strides: Sequence[int], size: int) -> Shape | None:
    """Of an array in C order that has these strides, longest first. It may end in part of a row."""
    if any(stride < 1 for stride in strides) or any(a % b for a, b in itertools.pairwise(strides)):
        return None
    return -(-size // strides[0]), *(a // b for a, b in itertools.pairwise(strides))


def array_shape(write: Form) -> Shape | None:
    """Of the array into which a write goes, as far as its target shows."""
    _, shape, strides = write.views[0]
    pitches = sorted({1, *(stride for n, stride in zip(shape, strides) if n > 1)}, reverse=True)
    return None if write.size % pitches[0] else _shape_with(pitches, write.size)


def seen_by(access: Access, write: Form, extents: Sequence[int]) -> Seen | None:
    """None unless the reader's axes are those of the target, and the write leaves the short ones whole."""
    target, source = write.views
    written = {stride: (n, step) for n, stride, step in zip(*target[1:], source.strides) if n > 1}
    read = {stride: axis for axis, stride in access.steps}
    pitches = sorted({1, *written, *read}, reverse=True)
    if len(read) < len(access.steps) or (shape := _shape_with(pitches, write.size)) is None:
        return None
    offset, steps, limits, box, meets = source.offset, [], [], [], True
    for pitch, length, first, corner in zip(
        pitches, shape, digits(access.offset, shape), digits(target.offset, shape)
    ):
        (n, step), axis = written.get(pitch, (1, 0)), read.get(pitch)
        span = range(1) if axis is None else access.span(axis, extents)
        if first + len(span) > length or corner + n > length:
            return None
        low, high = max(first, corner), min(first + len(span), corner + n)
        offset, meets = offset + (low - corner) * step, meets and low < high
        if axis is None:
            continue
        bounds = Bounds(axis, span.start + low - first, span.start + high - first)
        box += [bounds] if high - low < len(span) else []
        limits += [bounds] if high - low < extents[axis] else []
        steps += [(axis, step)] if step else []
    if not meets:
        return Seen(None, ())
    if any(extents[axis] <= choices.SHORT_AXIS for axis, _, _ in box):
        return None
    return Seen(within(tuple(sorted(limits)), Access(offset, tuple(steps)), extents), tuple(sorted(box)))
