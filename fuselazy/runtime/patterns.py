"""What the outlines of a loop over `x[t]` have in common, so that they can share a plan.

A kernel reaches an array only through views. If all views of an array have moved by the same distance, the
same plan does the job with that array's address moved instead.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from ..graph.nodes import Form, Kind
from ..graph.outline import HELD, Outline
from ..planner.plan import Plan

Pattern = tuple[tuple[Hashable, tuple[int, ...], int], ...]  # an outline, with contents for moved forms

_ASSIGN, _BUFFER = Kind.ASSIGN, Kind.BUFFER  # an enum is slow to give up a member


class Placement(NamedTuple):
    pattern: Pattern  # its offsets count from the origins
    origins: dict[int, int]  # in bytes, for each entry that can move
    readers: list[int]  # the entries that have views of those

    def allows(self, plan: Plan) -> bool:
        """If its writes are in place. Copies and searches do not go by the addresses that are moved."""
        outputs = [each for step in plan.steps for each in step.outputs if each.entry in self.origins]
        in_place = all(output.donor in self.origins and output.staged is None for output in outputs)
        return in_place and all(step.search is None for step in plan.steps)

    def distances_from(self, other: "Placement") -> dict[int, int]:
        return {entry: origin - other.origins[entry] for entry, origin in self.origins.items()}


def _origins(outline: Outline) -> dict[int, int]:
    """In elements: where the first view of each array lies, for its buffer and for all the writes into it."""
    buffers: dict[int, int] = {}
    origins: dict[int, int] = {}
    fixed = set()
    for entry, (form, operands, _) in enumerate(outline):
        if form.kind is _BUFFER:
            buffers[entry] = entry
        if buffers.keys().isdisjoint(operands):
            continue
        if form.kind is _ASSIGN and operands[0] in buffers:
            buffers[entry] = buffers[operands[0]]
        for operand, view, distinct in zip(operands, form.views, form.distinct):
            if operand in buffers:
                origins.setdefault(buffers[operand], view.offset)
                if 2 * distinct > outline[operand][0].size:
                    fixed.add(buffers[operand])
    # The memory of an array that dies could pass to another.
    latest = {buffer: entry for entry, buffer in buffers.items()}
    moving = {buffer for buffer in origins.keys() - fixed if outline[latest[buffer]][2] & HELD}
    return {entry: origins[buffer] for entry, buffer in buffers.items() if buffer in moving}


def _relative(form: Form, operands: tuple[int, ...], origins: dict[int, int]) -> Hashable:
    views = [(view.offset - origins.get(each, 0), *view[1:]) for each, view in zip(operands, form.views)]
    return form.content_with(tuple(views))


def placement_of(outline: Outline) -> Placement | None:
    """None if nothing in it can move."""
    if not (origins := _origins(outline)):
        return None
    pattern: list[Any] = list(outline)
    readers = [
        entry for entry, (_, operands, _) in enumerate(outline) if not origins.keys().isdisjoint(operands)
    ]
    for entry in readers:
        form, operands, flags = outline[entry]
        pattern[entry] = _relative(form, operands, origins), operands, flags
    in_bytes = {entry: at * outline[entry][0].dtype.itemsize for entry, at in origins.items()}
    return Placement(tuple(pattern), in_bytes, readers)
