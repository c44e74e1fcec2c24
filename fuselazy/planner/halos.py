"""Running a write to the interior of a block straight on from row to row, across the *halo* between them.

The halo's elements are computed too, and then keep their old values. That leaves one long run of whole
vectors, with no masked end to each row and no second pass to copy the halo. Every operand steps from row to
row as the target does, so all that the run reads lies between an operand's first element and its last.
"""

from typing import NamedTuple

from ..graph.access import Access
from ..graph.nodes import SHARED_ASSIGN, Kind
from ..graph.outline import Outline
from ..graph.views import View
from . import choices
from .groups import Group

MAX_RUN = 1 << 31  # elements; `Run.phase` then fits in an int64


class Run(NamedTuple):
    axis: int  # the first of the group's axes that it joins; the rest follow
    view: View  # of all that it writes, with the joined axes last and as one
    row: int
    pitch: int

    def phase(self) -> tuple[int, int, int]:
        """A step, a mask and a limit: element `i` is in a row if `i * step & mask < limit`.

        That is `i % pitch < row` in fixed point, with enough bits that the step's rounding never shows.
        """
        one = 1 << (self.view.shape[-1] * self.pitch).bit_length()
        step = -(-one // self.pitch)
        return step, one - 1, self.row * step


def _from_axis(access: Access, first: int) -> list[tuple[int, int]]:
    return [step for step in access.steps if step[0] >= first]


def find_run(outline: Outline, group: Group) -> Run | None:
    """Through as many of the last axes as every operand allows."""
    if group.writes is None or len(group.writes.values) > 1 or len(group.outputs) > 1:
        return None
    written = outline[group.writes.entry][0]
    if group.scopes or group.gathered or group.boxes or group.is_turned or written.name == SHARED_ASSIGN:
        return None
    target, _ = group.outputs[group.writes.entry]
    whole = target.view(group.extents, range(group.outer))
    others = [access for reads in group.reads.values() for access in reads]
    others += [access for entry, access in group.inlined if outline[entry][0].kind is Kind.POSITION]
    for axis in range(group.outer - 1):
        _, shape, strides = View(0, whole.shape[axis:], whole.strides[axis:]).merged()
        if strides[1:] != (1,) or any(
            _from_axis(access, axis) not in ([], _from_axis(target, axis)) for access in others
        ):
            continue
        (rows, row), pitch = shape, strides[0]
        length = (rows - 1) * pitch + row
        forms = [outline[entry][0] for entry, _ in group.inlined]
        if length < MAX_RUN and choices.crosses_halo(whole.shape, row, pitch, written, forms):
            view = View(whole.offset, (*whole.shape[:axis], length), (*whole.strides[:axis], 1))
            return Run(axis, view, row, pitch)
    return None
