"""A write into a box of a pending giant, as a `where` over all of it. An ordinary write would store it."""

from . import build, maps
from .access import digits
from .build import Operand
from .nodes import MAX_STORED_EXPANSION, Kind, Node
from .terms import BOOL
from .views import View, contiguous

MAX_DEPTH = 20  # of the giant. A loop that fills an array piece by piece has to store it anyway.


def _inside(corner: list[int], lengths: list[int], layout: View) -> Operand:
    guard, no = build.scalar(BOOL.type(True)), build.scalar(BOOL.type(False))
    for axis, (start, n) in enumerate(zip(corner, lengths)):
        if n < layout.shape[axis]:
            guard = maps.chosen(maps.reaches(axis, start, layout), guard, no, BOOL, layout)
            guard = maps.chosen(maps.reaches(axis, start + n, layout), no, guard, BOOL, layout)
    return guard


def patched(old: Node, target: View, value: Operand) -> Node | None:
    """What `build.assign` gives, if `old` is such a giant and `target` is a box of it. Else None."""
    form, node = old.form, value[0]
    if form.nbytes <= MAX_STORED_EXPANSION or form.kind not in (Kind.APPLY, Kind.REDUCE, Kind.GATHER):
        return None
    if max(old.depth, node.depth) > MAX_DEPTH or node.device not in (None, old.device):
        return None
    if 2 * target.size > form.size and not old.is_expansion:  # most of it is needed, and a write is quicker
        return None
    layout = contiguous(form.shape)
    axes = {stride: axis for axis, stride in enumerate(layout.strides) if form.shape[axis] > 1}
    follows = [axes.get(stride) if n > 1 else None for n, stride in zip(target.shape, target.strides)]
    corner, lengths = digits(target.offset, form.shape), [1] * len(form.shape)
    for axis, n in zip(follows, target.shape):
        if axis is not None:
            lengths[axis] = n
    is_box = contiguous(tuple(lengths)).size == target.size < form.size
    if not is_box or any(start + n > end for start, n, end in zip(corner, lengths, form.shape)):
        return None
    guard = _inside(corner, lengths, layout)
    starts = [0 if axis is None else -corner[axis] for axis in follows]
    source = (
        build.copy(value, form.dtype, contiguous(value[1].shape)) if node.form.dtype != form.dtype else value
    )
    values = maps.mapped(
        (source[0], source[1].broadcast(target.shape)), maps.IndexMap(layout, follows, starts, {}, guard)
    )
    new = maps.chosen(guard, values, (old, layout), form.dtype, layout)[0]
    new.device, new.source = old.device, old.source
    return new
