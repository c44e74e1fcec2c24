"""`x[mask]`, whose length is not known until it is needed.

Until then it is of a subclass that remembers the mask and the values at every element, selected or not.
Elementwise work goes on with those, so `x[mask] = f(x[mask])` is a `where`. Any other use makes it a normal
array: its sources are then compressed, and the work is done again on what is left.
"""

import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from ..graph.build import Operand
from ..graph.nodes import MAX_STORED_EXPANSION, Node, lock
from ..graph.storage import Storage
from ..graph.terms import BOOL
from ..graph.views import SHORT_ROW, View
from ..runtime import budget
from . import fallback
from .array import is_expansion, is_on_gpu, is_pending, is_recorded, is_stored, ndarray, stored
from .building import as_input, can_change, errors_are_trapped, operand, ready_operand, result, wants_kernel
from .operands import broadcasts_to, is_large
from .reading import read
from .threaded import compressing
from .unsettled import STATE, Unsettled, become, settled, standing_for

MAX_STEPS = 48  # of elementwise work; doing it again is recursive
MAX_COMPARED_NODES = 200
MAX_MASKED_ROW = 4  # elements; of longer rows it may be quicker to copy the few that are selected
MAX_VIEWERS = 16  # of one selection
SPARSE = 8  # elements of a mask for each true one

_state_of = STATE.__get__


def array_of(value: Operand) -> Any:
    return result(value) if value[0].device is None else stored(Storage(value[0]), value[1])


def once(make: Callable[[], Any]) -> Callable[[], Any]:
    """As `functools.cache`, which takes longer to set up than a node to build."""
    made: list[Any] = []

    def get() -> Any:
        if not made:
            made.append(make())
        return made[0]

    return get


class Selection(NamedTuple):
    """It holds nodes and no arrays, so it never changes, and `flush()` computes nothing for it."""

    mask: Operand
    values: Operand
    compressed: Callable[[], Any]  # makes the array once, which must then not be written to
    start: int = 0  # the axes before the mask's
    steps: int = 0
    axis: int | None = None  # if its values are the positions along this axis, as `nonzero` gives them
    length: int | None = None  # once it has been counted
    viewers: tuple[weakref.ref[Any], ...] = ()  # they settle with it, before anyone can change its shape

    @property
    def trailing(self) -> tuple[int, ...]:
        return self.values[1].shape[self.start + len(self.mask[1].shape) :]

    @property
    def ndim(self) -> int:
        return self.start + 1 + len(self.trailing)

    @property
    def width(self) -> int:
        """The values for each element of the mask."""
        return math.prod(self.values[1].shape[: self.start] + self.trailing)

    def followed_by(self, values: ndarray, compressed: Callable[[], Any], start: int) -> "Selection":
        return Selection(self.mask, operand(values, values.dtype), once(compressed), start, self.steps + 1)


class Viewed(NamedTuple):
    """What a view of a selection stands for, as `x[mask][:, None]`. It follows writes to its parent."""

    parent: "Selected"  # never itself a view
    view: Callable[[Any], Any]  # of an ordinary array
    selection: Callable[[Selection], Selection]  # the same of the parent's


def _is_same_value(a: Node, b: Node) -> bool:
    """Whether they are one formula on the same inputs, as `x > 0` is when it is written twice."""
    pairs = [(a, b)]
    with lock:
        for first, second in pairs:
            if first is second:
                continue
            is_open = first.buffer is None and first.deferred is None and len(pairs) < MAX_COMPARED_NODES
            if not is_open or first.form is not second.form:
                return False
            if getattr(first, "bits", None) != getattr(second, "bits", None):
                return False
            pairs += zip(first.operands, second.operands)
    return True


def is_same_mask(a: Operand, b: Operand) -> bool:
    if a == b or (a[1] == b[1] and _is_same_value(a[0], b[0])):
        return True
    on_host = all(node.buffer is not None and node.buffer.flat is not None for node, _ in (a, b))
    return on_host and numpy.array_equal(read(array_of(a)), read(array_of(b)))  # as two snapshots of one are


def spread(values: Any, mask: Operand, axis: int = 0) -> Any:
    """A slice for each true element, moved to its place. None if their numbers differ, or are 0."""
    flags = array_of(mask)
    if not values.size or values.shape[axis] != numpy.count_nonzero(flags):
        return None
    places = flags.reshape(-1).cumsum().reshape(flags.shape) - 1
    return values.take(places, axis, mode="clip")


def _at_every_element(value: Any, selection: Selection) -> Any:
    """What stands for an input on all elements, or None."""
    if type(value) is Selection:
        fits = value is selection or (
            len(value.trailing) == len(selection.trailing) and is_same_mask(value.mask, selection.mask)
        )
        return array_of(value.values) if fits else None
    if type(value) is not ndarray or value.ndim <= len(selection.trailing):
        return value
    if value.ndim > selection.ndim:
        return None
    rows: Any = value
    axis = value.ndim - 1 - len(selection.trailing)
    if value.shape[axis] != 1:
        return spread(value, selection.mask, axis)
    return rows[(*[slice(None)] * axis, 0, *[None] * len(selection.mask[1].shape))]


def _frozen(value: Any) -> Callable[[], Any]:
    """The input as it is now, for doing the work again."""
    if type(value) is Selection:
        return value.compressed
    if type(value) is ndarray:
        return functools.partial(array_of, operand(value, value.dtype)) if value.size else lambda: value
    return lambda: value


def through(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    given, selection, steps = [], None, 0
    for each in inputs:
        if (found := selection_of(each)) is not None:
            selection, steps = selection or found, max(steps, found.steps + 1)
        elif (found := as_input(each)) is None:
            return None
        given.append(found)
    if selection is None or steps > MAX_STEPS or errors_are_trapped():
        return None
    everywhere = []
    for each in given:
        if (value := _at_every_element(each, selection)) is None:
            return None
        everywhere.append(value)
    try:
        values = function(*everywhere)
    except ValueError:  # it may be about elements that are not selected, or it will come again
        return None
    if not is_stored(values):
        return None
    sources = list(map(_frozen, given))
    again = once(lambda: function(*[source() for source in sources]))
    start = selection.start + values.ndim - len(selection.values[1].shape)
    return standing_for(
        Selected, Selection(selection.mask, operand(values, values.dtype), again, start, steps)
    )


class Selected(Unsettled):
    __slots__ = ()

    def settle(self) -> ndarray:
        state = _state_of(self)
        if type(state) is Viewed:
            become(self, state.view(settled(state.parent)))
        if type(state) is Selection:
            become(self, state.compressed().copy("K"))
            for viewer in state.viewers:
                settled(viewer())
        return self

    through = staticmethod(through)

    @property
    def dtype(self) -> Any:
        selection = selection_of(self)
        return self.dtype if selection is None else selection.values[0].form.dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        settled(self).dtype = dtype

    @property
    def ndim(self) -> int:
        selection = selection_of(self)
        return self.ndim if selection is None else selection.ndim

    def __len__(self) -> int:
        if (selection := selection_of(self)) is None:
            return len(self)
        return selection.values[1].shape[0] if selection.start else _count(self, selection)

    @property
    def size(self) -> int:
        selection = selection_of(self)
        return self.size if selection is None else _count(self, selection) * selection.width


def _count(array: Selected, selection: Selection) -> int:
    if (length := selection.length) is None:
        length = int(numpy.count_nonzero(array_of(selection.mask)))
        with lock:
            if _state_of(array) is selection:
                STATE.__set__(array, selection._replace(length=length))
    return length


def selection_of(value: Any) -> Selection | None:
    """None for any other value, and for an array that is settled by now."""
    state = _state_of(value) if type(value) is Selected else None
    if type(state) is not Viewed:
        return state if type(state) is Selection else None
    if (of_parent := selection_of(state.parent)) is not None:
        return state.selection(of_parent)
    settled(value)
    return None


def viewed(array: Selected, view: Callable[[Any], Any], follow: Callable[[Selection], Selection]) -> Any:
    """A view that does not settle the array."""
    if type(inner := _state_of(array)) is Viewed:
        return viewed(inner.parent, lambda x: view(inner.view(x)), lambda x: follow(inner.selection(x)))
    with lock:
        if type(selection := _state_of(array)) is Selection:
            alive = [each for each in selection.viewers if each() is not None]
            if len(alive) < MAX_VIEWERS:
                made = standing_for(Selected, Viewed(array, view, follow))
                STATE.__set__(array, selection._replace(viewers=(*alive, weakref.ref(made))))
                return made
    return view(settled(array))


def picks_few(mask: ndarray) -> bool:
    return bool(numpy.count_nonzero(read(mask)) * SPARSE < mask.size)


def is_sparse(array: ndarray, mask: Any) -> bool:
    """Whether a short mask picks so few slices of a computed array that a pass over all of it is a waste."""
    if is_pending(array) or is_on_gpu(array) or is_large(mask.size):
        return False
    flags = as_input(mask)
    return not wants_kernel([flags]) and picks_few(flags)


def is_worth_a_pass(mask: Any, width: int) -> bool:
    """Whether work on rows should go through all of them, with so many values for each element of a mask."""
    if not is_large(mask.size) or not 0 < width <= MAX_MASKED_ROW:
        return False
    flags = as_input(mask)
    return is_pending(flags) or is_on_gpu(flags) or not picks_few(flags)


def _compress(array: Any, mask: Any, start: int) -> Any:
    """A few elements of a pending giant are computed apart from it, and so are long rows of an expansion.

    One that is picked from again is stored, if it is no giant.
    """
    before = (slice(None),) * start
    is_giant = is_pending(array) and array.nbytes > MAX_STORED_EXPANSION
    has_rows = is_expansion(array) and array.size > SHORT_ROW * mask.size
    is_first_pick = has_rows and array._storage.node.move_cost is None  # a map that moves down sets it
    if is_first_pick or (is_giant and (has_rows or picks_few(mask))):
        return array[before + read(mask).nonzero()]
    if start or is_recorded(array):  # only this way has a derivative
        return fallback.call(operator.getitem, (array, (*before, mask) if start else mask), {}, 2)
    if compressing.is_worth_compiling(array, mask):
        return fallback.call(compressing.compress, (array, mask), {}, 2)
    if mask.ndim == 1 < array.ndim and array.flags.c_contiguous and not is_on_gpu(array):
        return fallback.call(numpy.compress, (mask, array, 0), {}, 3)  # three times as quick as indexing
    return fallback.call(operator.getitem, (array, mask), {}, 2)


def select(array: ndarray, mask: Any, start: int) -> Selected | None:
    """Of a stored array and a mask that fits its axes from `start` on, if it is worth putting off."""
    if can_change(array) or (start and not is_worth_a_pass(mask, array.size // max(mask.size, 1))):
        return None
    mask = as_input(mask)
    if not wants_kernel([as_input(array)]) or not budget.selections.have_room():
        return None
    return _put_off(array, mask, operand(array, array.dtype), operand(mask, BOOL), start)


def _origin(array: ndarray) -> weakref.ref[Storage] | None:
    return weakref.ref(array._storage) if array._host is None else None


def _put_off(array: ndarray, mask: ndarray, values: Operand, flags: Operand, start: int = 0) -> Selected:
    compressed = once(lambda: _compress(array_of(values), array_of(flags), start))
    budget.selections.add(compressed, [(values[0], _origin(array)), (flags[0], _origin(mask))])
    return standing_for(Selected, Selection(flags, values, compressed, start))


def select_by_whole_mask(array: ndarray, mask: ndarray) -> Selected | None:
    """The usual case of `select`: a large mask of the array's shape. None for any other index."""
    flags, values = ready_operand(mask), ready_operand(array)
    if not flags or not values or flags[0].form.dtype != BOOL or flags[1].shape != values[1].shape:
        return None
    is_worth_it = values[1].shape and is_large(math.prod(values[1].shape)) and budget.selections.have_room()
    return _put_off(array, mask, values, flags) if is_worth_it else None


def values_to_assign(value: Any, mask: Operand, target: View, start: int) -> Any:
    """For a write through this mask on the axes from `start` on: the value at every element, or None."""
    value = selection_of(value) or value
    if type(value) is not Selection and (type(value) is not ndarray or not value.size):
        return None
    values = _at_every_element(value, Selection(mask, (mask[0], target), list, start))
    return values if values is not None and broadcasts_to(values.shape, target.shape) else None
