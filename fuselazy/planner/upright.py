"""Recognising several passes down short columns, as in a softmax over an image's channels.

The kernel takes each column as others take a short row, in a lane of its own. Such rows are *upright*.
"""

import itertools
import math
from collections.abc import Sequence

from ..graph.access import Access
from ..graph.nodes import Kind
from ..graph.outline import ROOT, Outline
from ..graph.terms import BOOL
from ..graph.views import View
from ..loops.ir import Kernel, accesses, has_only_passes, strides_of
from . import choices
from .estimates import Estimates, reduced_shape
from .groups import Group
from .windows import has_windows


def _readings(estimates: Estimates, entry: int) -> list[tuple[int, View]]:
    """The operands of an elementwise formula, down to those of another shape, or that a stencil reads."""
    outline = estimates.outline
    form, operands, _ = outline[entry]
    reached, seen = list(zip(operands, form.views)), set(estimates.read_by_stencils)
    for operand, _ in itertools.islice(reached, choices.OPERAND_SEARCH):
        below, operands, flags = outline[operand]
        if below.kind is Kind.APPLY and below.shape == form.shape and not (flags & ROOT or operand in seen):
            reached += zip(operands, below.views)
            seen.add(operand)
    return reached


def _reduces_columns(outline: Outline, entries: Sequence[int], length: int) -> bool:
    """Whether one of them is made from a pending reduction down columns of this length.

    Not of bools: without AVX-512, LLVM would pack them into bits on their way from one pass to the next.
    """
    reached = list(entries)
    for entry in itertools.islice(reached, choices.OPERAND_SEARCH):
        form, operands, flags = outline[entry]
        if form.kind is Kind.APPLY and not flags & ROOT:
            reached += [each for each in operands if outline[each][0].size == form.size]
        is_as_long = form.kind is Kind.REDUCE and not form.longest and reduced_shape(form) == (length,)
        if is_as_long and form.dtype != BOOL and not choices.runs_across(form.views[0], len(form.results)):
            return True
    return False


def _side_by_side(view: View, axis: int) -> int:
    """How many columns are next to each other in memory, or share their elements."""
    _, shape, strides = View(0, view.shape[axis + 1 :], view.strides[axis + 1 :]).merged()
    return shape[-1] if strides[-1:] in ((0,), (1,)) else 1


def upright_axis(estimates: Estimates, entry: int) -> int | None:
    """The axis of those columns, among the entry's axes that are longer than 1."""
    outline, passes = estimates.outline, estimates.levels[entry]
    form, shape = outline[entry][0], outline[entry][0].shape
    if form.kind is not Kind.APPLY or not passes:
        return None
    readings = _readings(estimates, entry)
    views = {view for _, view in readings}
    for axis, length in enumerate(shape[:-1]):
        columns, run = form.size // length, min(_side_by_side(view, axis) for view in views)
        if not choices.stands_upright(length, passes, run, math.prod(shape[axis + 1 :]), columns):
            continue
        shared = [each for each, view in readings if not view.strides[axis] and view.distinct == columns]
        if _reduces_columns(outline, shared, length):
            return sum(n > 1 for n in shape[:axis])
    return None


def axis_of_reduced_columns(kernel: Kernel, sizes: Sequence[int]) -> int | None:
    """If a kernel has several passes down each, and stores only their results, as for a variance."""
    axis, lengths = kernel.outer - 1, sizes[kernel.outer : kernel.outer + len(kernel.loops)]
    if axis < 0 or len(lengths) < 2 or not has_only_passes(kernel, axis, across=False):
        return None
    if kernel.rows is not None or any(store.at.home > axis for store in kernel.stores):
        return None
    steps = [step for access in accesses(kernel) for step in strides_of(access.at, sizes).items()]
    if any(each == axis and stride != 1 for each, stride in steps) or has_windows(kernel, sizes):
        return None
    pitch = max([abs(stride) for each, stride in steps if each > axis], default=0)
    columns = math.prod(sizes[: kernel.outer])
    suits = choices.stands_upright(max(lengths), len(lengths), sizes[axis], pitch, columns)
    return axis if suits else None


def reads_own_column(group: Group, reads: Sequence[Access], target: Access) -> bool:
    """Whether only the passes before a column's stores read it, apart from each element's own iteration."""
    passes = [axes[0] for scope, axes in group.scopes.items() if group.is_down_own_column(scope)]
    *around, (_, pitch) = target.steps
    own = [target, *(target._replace(steps=(*around, (axis, pitch))) for axis in passes)]
    return bool(reads) and all(each in own for each in reads)
