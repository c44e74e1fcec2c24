"""`nonzero` of a pending mask. As an index its positions stand for that mask, so they may never be needed."""

from typing import Any

from ..graph import maps
from ..graph.terms import BOOL
from ..graph.views import contiguous
from ..runtime import budget
from . import fallback
from .array import is_pending, ndarray
from .building import operand
from .masks import Selected, Selection, array_of, once, selection_of
from .operands import is_lazy
from .threaded.compressing import true_positions
from .unsettled import standing_for


def nonzero(a: Any) -> tuple[Selected, ...] | None:
    if not (is_lazy(a) and is_pending(a) and a.ndim and a.dtype == BOOL and budget.selections.have_room()):
        return None
    mask, layout = operand(a, BOOL), contiguous(a.shape)
    found = once(lambda: fallback.call(true_positions, (array_of(mask),), {}, 1))
    budget.selections.add(found, [(mask[0], None)])

    def along(axis: int) -> Selected:
        node, view = maps.index_on(axis, layout)
        values = node, view.broadcast(layout.shape)
        return standing_for(Selected, Selection(mask, values, lambda: found()[axis], axis=axis))

    return tuple(map(along, range(a.ndim)))


def with_mask(array: ndarray, key: Any) -> tuple[Any, ...] | None:
    """The items of an index that begins with all the positions of a mask, with the mask in their place.

    Once the mask is computed, its positions are quicker if they are few, and may be used again and again.
    """
    items = key if type(key) is tuple else (key,)
    first = selection_of(items[0]) if items else None
    if first is None or first.mask[0].buffer is not None or array._host is not None:
        return None
    shape = first.mask[1].shape
    leading = [each for each in map(selection_of, items[: len(shape)]) if each is not None]
    if [(each.mask, each.axis) for each in leading] != [(first.mask, axis) for axis in range(len(shape))]:
        return None
    if array.shape[: len(shape)] != shape:
        return None
    return array_of(first.mask), *items[len(shape) :]
