"""Keeping small writes in place, as a loop makes them that fills `x[t]` and `v[t]` row by row.

Work that reads a row stays pending, and refers to the whole array as it then was. If it runs after the next
write, that write has to copy the array. So such work is stored early, by a kernel of its own.
"""

from collections.abc import Sequence

from ..graph.nodes import Kind
from ..graph.outline import Outline
from . import choices, footprint
from .fusion import Fusion
from .groups import Group

_ASSIGN = Kind.ASSIGN  # an enum is slow to give up a member


def overwritten(outline: Outline) -> set[int]:
    """The entries into which a small write goes."""
    return {
        operands[0] for form, operands, _ in outline if form.kind is _ASSIGN and choices.is_small_write(form)
    }


def copied(fusion: Fusion, groups: Sequence[Group]) -> list[int]:
    """Those of them that are still needed after the write, if the groups run in this order."""
    last_reader = {entry: group for group in groups for entry in footprint.needs(fusion, group)}
    return [
        old
        for group in groups
        if group.writes and (old := group.writes.old) is not None
        if choices.is_small_write(fusion.outline[group.writes.entry][0])
        if fusion.retained[old] or last_reader[old] is not group
    ]
