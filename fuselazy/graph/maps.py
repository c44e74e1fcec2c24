"""Index maps: `take`, `roll`, `pad` and `concatenate` as loads at computed offsets.

A gather reads memory, so a map of a pending value moves down to its leaves where that is cheap, and always if
the value is a broadcast expansion. Otherwise the planner stores the value first.
"""

import functools
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from . import build
from .access import seen_through
from .build import Operand
from .layout import broadcast_shapes
from .nodes import FORMS_KEPT, MAX_STORED_EXPANSION, ZERO, Form, Kind, Node, Wrap, leaf_form, opened
from .operations import OPERATIONS
from .terms import BOOL, INT64, DType
from .views import SINGLE, Shape, View, contiguous, dense

MAX_MOVED_NODES = 32
MAX_MOVED_COST = 200
MAX_REPEATED_COST = 6  # for a value that has been moved before, as in a stencil
MAX_EXPANSION_DEPTH = 200  # the move is recursive
# A move copies the nodes, so maps of maps could double them each time. Past these, the expansion is stored.
MAX_EXPANSION_NODES = 128
MAX_HUGE_EXPANSION_NODES = 512
GATHER_COST = 4
WRAP_COST = 1

_INTEGER = leaf_form(Kind.SCALAR, INT64, 1)
_APPLY, _GATHER, _POSITION = Kind.APPLY, Kind.GATHER, Kind.POSITION  # an enum is slow to give up a member


class IndexMap(NamedTuple):
    """The source's coordinate `k` is `starts[k] + shifts[k]`, plus the index on the axis `follows[k]`."""

    layout: View  # of the result
    follows: Sequence[int | None]
    starts: Sequence[int]
    shifts: Mapping[int, Operand]  # int64 with the result's number of axes, and less than the source's length
    guard: Operand | None = None  # where it is false, nothing is read, and coordinates may be out of range
    wraps: tuple[Wrap, ...] = ()  # more shifts, each of the coordinate with the number of its own axis


def integer(value: int) -> Operand:
    node = Node(_INTEGER)
    node.bits = value % (1 << 64)
    return node, SINGLE


def combined(name: str, signature: tuple[DType, ...], operands: Sequence[Operand], layout: View) -> Operand:
    """An operation, as small as its operands allow, with its axes in the memory order of `layout`."""
    nodes, views = zip(*operands)
    form, view = _combined_form(name, signature, views, layout)
    return Node(form, nodes), view


@functools.lru_cache(maxsize=FORMS_KEPT)
def _combined_form(
    name: str, signature: tuple[DType, ...], views: tuple[View, ...], layout: View
) -> tuple[Form, View]:
    return build.apply_form(name, signature, views, _sublayout(layout, *[view.shape for view in views]))


@functools.lru_cache(maxsize=FORMS_KEPT)
def _sublayout(layout: View, *shapes: Shape) -> View:
    return dense(broadcast_shapes([(1,) * len(layout.shape), *shapes]), layout.memory_order())


@functools.lru_cache(maxsize=FORMS_KEPT)
def _along(axis: int, shape: Shape) -> View:
    kept = tuple([n if each == axis else 1 for each, n in enumerate(shape)])
    return View(0, kept, tuple([int(n > 1) for n in kept]))


def index_on(axis: int, layout: View) -> Operand:
    """Each element's index on one axis."""
    return Node(leaf_form(_POSITION, INT64, layout.shape[axis])), _along(axis, layout.shape)


def reaches(axis: int, index: int, layout: View) -> Operand:
    """Whether an element is at or past that index. The CPU cuts its loop there, so that all lanes agree."""
    return combined("greater_equal", (INT64, INT64, BOOL), [index_on(axis, layout), integer(index)], layout)


def reaches_part(axis: int, index: int, layout: View) -> Operand:
    """The same, for a stack. The outline has the index, so a reader of one part computes no other."""
    (position, view), zero = index_on(axis, layout), Node(ZERO)
    zero.bits = 0
    operands = [(position, view._replace(offset=-index)), (zero, SINGLE)]
    return combined("greater_equal", (INT64, INT64, BOOL), operands, layout)


def _joined(name: str, dtype: DType, operands: Sequence[Operand | None], layout: View) -> Operand | None:
    whole = None
    for each in filter(None, operands):
        whole = each if whole is None else combined(name, (dtype,) * 3, [whole, each], layout)
    return whole


def _wrapped(wrap: Wrap, layout: View) -> Operand:
    """The wrap's shift, as a value."""
    operands = [index_on(wrap.axis, layout), *map(integer, wrap.bounds + wrap.shifts)]
    return combined(wrap.operation, (INT64,) * (len(operands) + 1), operands, layout)


def controls_of(form: Form, nodes: Sequence[Node], kept: Container[int] = ()) -> list[Operand]:
    """The shift and the guard of a gather with these nodes after its source.

    The shift takes in the wraps, but for those whose numbers are `kept`.
    """
    layout = contiguous(form.shape)
    given = {node.form.dtype: (node, view) for node, view in zip(nodes, form.views[1:])}
    wrapped = [_wrapped(wrap, layout) for number, wrap in enumerate(form.wraps) if number not in kept]
    shift = _joined("add", INT64, [given.get(INT64), *wrapped], layout)
    return [(each[0], each[1].broadcast(form.shape)) for each in (shift, given.get(BOOL)) if each]


def on_diagonal(layout: View, k: int) -> Operand:
    column = combined("add", (INT64,) * 3, [index_on(0, layout), integer(k)], layout)
    return combined("equal", (INT64, INT64, BOOL), [column, index_on(1, layout)], layout)


def chosen(condition: Operand, a: Operand, b: Operand, dtype: DType, layout: View) -> Operand:
    return combined("where", (BOOL, dtype, dtype, dtype), [condition, a, b], layout)


def by_side(
    axis: int, span: range, before: Operand, inside: Operand, after: Operand, layout: View
) -> Operand:
    dtype = before[0].form.dtype
    rest = chosen(reaches(axis, span.stop, layout), after, inside, dtype, layout)
    return chosen(reaches(axis, span.start, layout), rest, before, dtype, layout)


def gather_cost(form: Form) -> int:
    return GATHER_COST + WRAP_COST * len(form.wraps)


def cost_to_move(root: Node) -> float:
    """The work for each element of what is pending beneath a node. Infinite if a map should not pass."""
    stack, seen, cost, gathers = [root], {root: 0}, 0, 0  # with the offset at which each is read
    size, is_read_twice, is_aged, inputs = root.form.size, False, False, set()
    while stack:
        node = stack.pop()
        operands, form = node.operands, node.form  # together, since another thread may settle the node
        readings = zip(operands, form.views)
        if form.kind is _APPLY:
            cost += OPERATIONS[form.name].cost if form.size == size else 0
        elif form.kind is _GATHER:
            cost, gathers = cost + gather_cost(form), gathers + 1
            next(readings)
        elif operands:
            return math.inf
        for operand, view in readings:
            if not operand.operands:
                if operand.buffer is not None and operand.form.size == size:
                    inputs.add(operand)
                    is_aged = is_aged or operand.digest > 0
            elif operand in seen:
                is_read_twice = is_read_twice or seen[operand] != view[0]
            elif operand.move_cost == math.inf:  # as for the last step of a stencil
                return math.inf
            else:
                stack.append(operand)
                seen[operand], is_aged = view[0], is_aged or operand.age > 0
        # Several gathers, or one that is read at several offsets, are a stencil, which would be multiplied.
        if gathers + is_read_twice > 1 or len(seen) > MAX_MOVED_NODES:
            return math.inf
    # Built on what outlived a flush, it is a loop's state, which is about to be stored anyway.
    return math.inf if is_aged and len(inputs) > 1 else cost


def _has_more_indices(node: Node, index_map: IndexMap) -> bool:
    """As for `d[triu_indices(n)]`. All the pairs in order are then quicker than those picked."""
    indices = sum(view.distinct for _, view in index_map.shifts.values()) * INT64.itemsize
    nbytes = max(node.form.nbytes, 4 * node.form.size)  # narrow elements take no less work
    return nbytes <= min(2 * indices, MAX_STORED_EXPANSION)


def _is_too_many_to_move(root: Node) -> bool:
    limit = MAX_HUGE_EXPANSION_NODES if root.form.nbytes > MAX_STORED_EXPANSION else MAX_EXPANSION_NODES
    stack, seen = [root], {root}
    while stack and len(seen) <= limit:
        node = stack.pop()
        operands = node.operands[node.form.kind is _GATHER :]
        fresh = {each for each in operands if each.operands and each.is_expansion} - seen
        stack += fresh
        seen |= fresh
    return len(seen) > limit


@functools.lru_cache(maxsize=FORMS_KEPT)
def _placed(
    view: View, shape: Shape, follows: tuple[int | None, ...], starts: Shape, wraps: tuple[Wrap, ...]
) -> tuple[View, tuple[Wrap, ...]]:
    """What a map reads through this view, but for its shifts, and its wraps in elements."""
    view, steps = view.broadcast(view.shape), [0] * len(shape)
    for axis, stride in zip(follows, view.strides):
        if axis is not None:
            steps[axis] += stride
    offset = view.offset + sum(start * stride for start, stride in zip(starts, view.strides))
    scaled = [
        wrap._replace(shifts=tuple([shift * stride for shift in wrap.shifts]))
        for wrap in wraps
        if (stride := view.strides[wrap.axis])
    ]
    return View(offset, shape, tuple(steps)).squeezed(), tuple(scaled)


def _is_only(wrap: Wrap, wraps: Sequence[Wrap]) -> bool:
    """On its axis."""
    return [each for each in wraps if each.axis == wrap.axis] == [wrap]


_seen_through = functools.lru_cache(maxsize=FORMS_KEPT)(seen_through)


def all_seen(view: View, inputs: Sequence[Operand]) -> list[Operand] | None:
    """A node's inputs, as they appear through a view of it."""
    seen = [(operand, found) for operand, each in inputs if (found := _seen_through(view, each))]
    return seen if len(seen) == len(inputs) else None


class _Mover:
    def __init__(self, index_map: IndexMap, moves_all: bool) -> None:
        self._map = index_map
        self._moves_all = moves_all
        self._done: dict[Operand, Operand] = {}
        self._shifts: dict[Shape, Operand | None] = {}

    def moved(self, node: Node, view: View) -> Operand:
        if (node, view) not in self._done:
            self._done[node, view] = self._through(node, view) or self.gathered(node, view)
        return self._done[node, view]

    def _through(self, node: Node, view: View) -> Operand | None:
        if not (self._moves_all or (node.is_expansion and node.depth < MAX_EXPANSION_DEPTH)):
            return None
        form, operands = opened(node)
        if not operands:
            return None
        if form.kind is Kind.REDUCE and not form.longest:
            return self._through_reduction(operands[0], form, view)
        if form.kind is _GATHER:
            return self._through_gather(operands, form, view)
        if form.kind is not _APPLY or (seen := all_seen(view, [*zip(operands, form.views)])) is None:
            return None
        moved = list(itertools.starmap(self.moved, seen))
        return combined(form.name, (*form.signature, form.dtype), moved, self._map.layout)

    def _through_gather(self, operands: Sequence[Node], form: Form, view: View) -> Operand | None:
        axes = self._axes_of_wraps(form, view)
        kept, (rolled_on, taken_in) = self._kept_wraps(form, axes), self._rolled_on(form, view, axes)
        controls = controls_of(form, operands[1:], {*kept, *taken_in})
        if (seen := all_seen(view, [(operands[0], form.views[0]), *controls])) is None:
            return None
        mover = _Mover(rolled_on, self._moves_all) if taken_in else self
        return mover.gathered(*seen[0], list(itertools.starmap(self.moved, seen[1:])), (*kept.values(),))

    def _kept_wraps(self, form: Form, axes: Mapping[int, int]) -> dict[int, Wrap]:
        """By number: a gather's wraps on axes that this map leaves alone, as they are in the map's layout.

        So `roll(roll(a, 1, 0), 1, 1)` is one gather with two wraps, whose reach a sweep can work out.
        """
        _, _, starts, _, _, wraps = self._map
        moved = {wrap.axis for wrap in wraps}
        return {
            number: form.wraps[number]._replace(axis=axis)
            for number, axis in axes.items()
            if starts[axis] == 0 and axis not in moved
        }

    def _rolled_on(self, form: Form, view: View, axes: Mapping[int, int]) -> tuple[IndexMap, list[int]]:
        """This map with a gather's rolls added to its own on the same axes, and the numbers of their wraps.

        A wrap of a wrapped index would be worked out in every lane.
        """
        starts, wraps, taken_in = list(self._map.starts), list(self._map.wraps), []
        for number, axis in axes.items():
            inner, length = form.wraps[number], view.shape[axis]
            # What the two wraps are if each is a roll of the whole axis.
            own = Wrap(axis, "wrap", (-starts[axis],), (length,))
            turn = Wrap(inner.axis, "wrap", inner.bounds, (length * form.views[0].strides[inner.axis],))
            if _is_only(own, wraps) and _is_only(turn, form.wraps) and self._map.layout.shape[axis] == length:
                step = (inner.bounds[0] - starts[axis]) % length
                starts[axis], wraps[wraps.index(own)] = inner.bounds[0] - step, own._replace(bounds=(step,))
                taken_in.append(number)
        return self._map._replace(starts=starts, wraps=tuple(wraps)), taken_in

    def _axes_of_wraps(self, form: Form, view: View) -> dict[int, int]:
        """By number, those of a gather that lie on axes which the map follows with no computed shift."""
        if not (form.wraps and view.size == form.size and view.is_dense):
            return {}
        followed = {
            (n, stride): axis
            for axis, (n, stride) in enumerate(zip(view.shape, view.strides))
            if n > 1 and self._map.follows[axis] == axis and axis not in self._map.shifts
        }
        own = list(zip(form.shape, contiguous(form.shape).strides))
        return {
            n: followed[own[each.axis]] for n, each in enumerate(form.wraps) if own[each.axis] in followed
        }

    def _through_reduction(self, reduced_node: Node, form: Form, view: View) -> Operand | None:
        old = self._map
        rank, (offset, shape, strides) = len(form.shape), form.views[0]
        kept, reduced = seen_through(view, View(offset, form.shape, strides[:rank])), shape[rank:]
        if kept is None:
            return None
        ndim, extra = len(old.layout.shape), len(reduced)
        axes, ones = tuple(range(ndim, ndim + extra)), (1,) * extra
        deeper = IndexMap(
            dense(old.layout.shape + reduced, old.layout.memory_order() + axes),
            [*old.follows, *axes],
            [*old.starts, *[0] * extra],
            {axis: (shift, seen.deepened(ones)) for axis, (shift, seen) in old.shifts.items()},
            old.guard and (old.guard[0], old.guard[1].deepened(ones)),
            old.wraps,
        )
        whole = View(kept.offset, kept.shape + reduced, kept.strides + strides[rank:])
        terms, seen = _Mover(deeper, moves_all=False).moved(reduced_node, whole)
        seen = seen.broadcast(_sublayout(deeper.layout, seen.shape).shape[:ndim] + reduced)
        total = build.reduce_in_one(form.name, form.signature[0], (terms, seen), axes, keepdims=False)
        if not total[0].is_expansion:
            total[0].source = 0  # still counts as one, so that it is added up in the same order
        return total

    def _shift(self, view: View) -> Operand | None:
        """In elements of a source that is read through this view."""
        if (strides := view.strides) not in self._shifts:
            terms = [self._scaled(view, axis) for axis in self._map.shifts if strides[axis]]
            self._shifts[strides] = _joined("add", INT64, terms, self._map.layout)
        return self._shifts[strides]

    def _scaled(self, view: View, axis: int) -> Operand:
        shift, stride = self._map.shifts[axis], view.strides[axis]
        if stride == 1:
            return shift
        name = "short_multiply" if max(view.shape[axis], abs(stride)) < 1 << 31 else "multiply"
        return combined(name, (INT64,) * 3, [shift, integer(stride)], self._map.layout)

    def gathered(
        self, node: Node, view: View, earlier: Sequence[Operand] = (), earlier_wraps: tuple[Wrap, ...] = ()
    ) -> Operand:
        """The last two are the shift and the guard, and the wraps, of a gather that this one replaces."""
        layout, follows, starts, _, guard, wraps = self._map
        affine, wraps = _placed(view, layout.shape, tuple(follows), tuple(starts), wraps)
        wraps = earlier_wraps + wraps
        shift = self._shift(view) if self._map.shifts else None
        if earlier:
            parts = {each[0].form.dtype: each for each in earlier}
            shift = _joined("add", INT64, [shift, parts.get(INT64)], layout)
            guard = _joined("bitwise_and", BOOL, [guard, parts.get(BOOL)], layout)
        elif not any(view.strides):
            return node, affine
        elif node.form.kind is _POSITION:
            node = build.positions(node.form.size)[0]  # one that is never stored, since the view may leave it
            terms = [(node, affine), shift, *(_wrapped(wrap, layout) for wrap in wraps)]
            return _joined("add", INT64, terms, layout) or (node, affine)
        controls = list(filter(None, (shift, guard)))
        if not controls and not wraps:
            return node, affine
        like = _sublayout(layout, affine.shape, *[each[1].shape for each in controls])
        return build.gather((node, affine), controls, like, wraps)


def _passes(node: Node) -> bool:
    """Whether a map should move down through all that is pending. The first to ask may do more."""
    if node.move_cost is not None:
        return node.move_cost <= MAX_REPEATED_COST
    node.move_cost = cost_to_move(node)
    return node.move_cost <= MAX_MOVED_COST


def stops_maps(node: Node) -> bool:
    """Whether a map is sure to read the node itself."""
    if node.buffer is not None:
        return True
    if node.is_expansion:  # a cost on it would say that a map has already moved down
        return False
    if node.move_cost is None and (cost := cost_to_move(node)) > MAX_MOVED_COST:
        node.move_cost = cost
    return node.move_cost is not None and node.move_cost > MAX_REPEATED_COST


def mapped(source: Operand, index_map: IndexMap) -> Operand:
    """The source's elements as the map places them. The result broadcasts to the map's layout."""
    node, view = source
    moves = node.buffer is None and _passes(node)
    mover = _Mover(index_map, moves)
    if node.is_expansion:
        moves = not (_has_more_indices(node, index_map) or _is_too_many_to_move(node))
    return (mover.moved if moves else mover.gathered)(node, view.broadcast(view.shape))


def neighbours(source: Operand, axis: int, layout: View) -> list[Operand]:
    """The elements before and after each along an axis. At the ends an element stands in for its own."""
    node, axes = source[0], range(len(layout.shape))
    if node.move_cost is None:  # so that neither map counts as the first
        node.move_cost = cost_to_move(node)
    found = []
    for start, bound in ((-1, 1), (0, layout.shape[axis] - 1)):
        starts, wrap = [start * (each == axis) for each in axes], Wrap(axis, "wrap", (bound,), (1,))
        found.append(mapped(source, IndexMap(layout, axes, starts, {}, None, (wrap,))))
    return found
