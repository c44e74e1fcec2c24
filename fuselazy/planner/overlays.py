"""Writes into a box that fuse like any other formula, as `gx[:, 1:-1] = ...` into zeros does.

Such an *overlay* is a choice between its value, inside the box, and the old one. The value's accesses carry
the box, and become loads with a guard.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..graph.access import Access, Bounds, Box, digits, within
from ..graph.nodes import Form, Kind, is_blank
from ..graph.outline import HELD, Outline
from ..graph.views import Shape, View
from . import choices
from .estimates import own_cost
from .groups import Group

_APPLY = Kind.APPLY  # an enum is slow to give up a member


class Overlay(NamedTuple):
    height: int  # the writes that would fuse, from this one down
    passes: int  # over most of the array, that they and the value beneath them would take apart
    is_private: bool  # whether it dies in the flush, and has few readers


class Overlap(NamedTuple):
    """What a reader sees of a write."""

    value: Access | None  # None if it never meets the write
    box: Box  # where it does, on the axes along which it may also miss it


def _readings(outline: Outline) -> list[list[View]]:
    """The views through which each entry is read or written into."""
    readings: list[list[View]] = [[] for _ in outline]
    for form, operands, _ in outline:
        for operand, view in zip(operands, form.views):
            readings[operand].append(view)
    return readings


def _formulas(outline: Outline, readings: Sequence[Sequence[View]]) -> tuple[list[int], set[int]]:
    """The cost of each entry's terms of its own size, and the entries that are the same everywhere.

    What a stencil reads in several places costs nothing, since it is either cheap or stored.
    """
    costs: list[int] = []
    fills, too_high = set[int](), choices.MAX_OVERLAID_COST + 1
    for entry, (form, operands, _) in enumerate(outline):
        if form.kind is Kind.REDUCE or any(map(choices.is_transposed, form.views)):
            costs.append(too_high)  # beneath a box, one would have to be stored, and the other has no tiles
        elif form.kind in (_APPLY, Kind.GATHER) and len({*readings[entry]}) <= choices.MAX_OVERLAY_USES:
            terms = {
                each for each in operands[form.kind is Kind.GATHER :] if outline[each][0].size == form.size
            }
            costs.append(min(own_cost(form) + sum(costs[each] for each in terms), too_high))
        else:
            costs.append(0)
        if form.kind in (Kind.SCALAR, _APPLY) and fills.issuperset(operands):
            fills.add(entry)
    return costs, fills


def _largest_reductions(outline: Outline) -> list[int]:
    """The size of the largest beneath each entry. A box would have all of it stored, even for a slice."""
    sizes: list[int] = []
    for form, operands, _ in outline:
        beneath = max([sizes[each] for each in operands], default=0)
        sizes.append(form.size if form.kind is Kind.REDUCE else beneath)
    return sizes


def find_overlays(outline: Outline) -> dict[int, Overlay]:
    """The writes that are light enough to fuse."""
    found: dict[int, Overlay] = {}
    if not (writes := [e for e, (form, _, _) in enumerate(outline) if choices.may_overlay(form)]):
        return found
    readings, reductions, piled = _readings(outline), _largest_reductions(outline), set[int]()
    costs, fills = _formulas(outline, readings)
    for entry in writes:
        form, (old, value), flags = outline[entry]
        (below, beneath, old_flags), target = outline[old], form.views[0]
        height, passes, cost = 0, 0, max(costs[value], costs[entry])
        is_only_updated = len(readings[old]) <= 2 and set(readings[old]) == {target}  # as by `=` or `+=`
        if old in fills or (is_only_updated and not old_flags & HELD):  # so it fuses too
            if below.kind in (_APPLY, Kind.GATHER):
                passes, cost = int(not is_blank(below, outline[beneath[0]][0])), cost + costs[old]
            elif old in found:
                height, passes, _ = found[old]
            if height < 2 and below.kind is Kind.ASSIGN and below.views[0] == target:
                continue  # writes that are all to one place share a kernel anyway
        is_light = cost <= choices.MAX_OVERLAID_COST and reductions[value] <= form.size
        if height == choices.MAX_OVERLAYS or (old in piled and not choices.is_large_write(form)):
            piled.add(entry)  # to begin again would need a kernel for each number of parts
        elif is_light:
            is_private = not flags & HELD and len(readings[entry]) <= choices.MAX_OVERLAY_USES
            found[entry] = Overlay(height + 1, passes + choices.is_large_write(form), is_private)
    return found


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


def overlap(entry: int, write: Form, group: Group, access: Access) -> Overlap | None:
    """None unless the reader's axes are those of the target, and the write leaves the short ones whole.

    An axis that the kernel cuts anyway always gets bounds, so that a box which reaches both its ends now and
    then needs no other kernel.
    """
    extents, cut = group.extents, group.bounded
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
        start, count = (0, 1) if axis is None else access.span(axis, extents)
        if first + count > length or corner + n > length:
            return None
        low, high = max(first, corner), min(first + count, corner + n)
        offset, meets = offset + (low - corner) * step, meets and low < high
        if axis is None:
            continue
        bounds = Bounds(axis, start + low - first, start + high - first, entry)
        box += [bounds] if high - low < count or axis in cut else []
        limits += [bounds] if high - low < extents[axis] or axis in cut else []
        steps += [(axis, step)] if step else []
    if not meets:
        return Overlap(None, ())
    if any(extents[axis] <= choices.SHORT_AXIS for axis, *_ in box):
        return None
    return Overlap(within(tuple(sorted(limits)), Access(offset, tuple(steps)), extents), tuple(sorted(box)))
