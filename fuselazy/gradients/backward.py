"""The sweep from the outputs' cotangents to the inputs' gradients.

A cotangent for part of a value is normally written into an array of the value's size. For a broadcast
expansion it moves on to the operands through the same view, so nothing of size N x M is ever stored.
"""

import functools
import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ..graph import build, ranges
from ..graph.access import seen_through
from ..graph.build import Operand
from ..graph.maps import controls_of
from ..graph.nodes import Form, Kind, Node
from ..graph.operations import OPERATIONS
from ..graph.ranges import Ranges
from ..graph.reducers import REDUCERS
from ..graph.terms import FLOAT32, DType
from ..graph.views import Shape, View, contiguous
from .history import History, is_pass, zeros_like
from .replay import Replay, has_pending_pass
from .scatter import scattered
from .symbols import Symbol, symbol
from .tape import Tape

MAX_PASSES = 16  # over pairs, side by side in one flush


class Place(NamedTuple):
    """The elements of a value that a cotangent is for."""

    view: View
    pairs: Ranges | None = None  # if so, only these on the first two axes


def _stretched(value: Operand, shape: Shape) -> Operand:
    return value[0], value[1].broadcast(shape)


def _reduced(name: str, dtype: DType, value: Operand, axes: Shape) -> Operand:
    return build.reduce(name, numpy.promote_types(dtype, FLOAT32), value, axes, True) if axes else value


def _over_pairs(name: str, dtype: DType, value: Operand, pairs: Ranges) -> Operand:
    """Reduce the second axis. The table may have a spare row."""
    rows, _, *rest = value[1].shape
    return build.reduce_ranges(name, dtype, value, pairs)[0], contiguous((rows, 1, *rest))


def _swapped(value: Operand) -> Operand:
    return value[0], value[1].transpose((1, 0, *range(2, len(value[1].shape))))


def _without_repeats(value: Operand, place: Place) -> tuple[Operand, Place]:
    """Sum over the axes along which the view shows one element again and again."""
    view, pairs = place.view.broadcast(place.view.shape), place.pairs
    dtype, value = value[0].form.dtype, _stretched(value, view.shape)

    def summed(value: Operand, first: int) -> Operand:
        axes = [a for a, n in enumerate(value[1].shape) if a >= first and n > 1 and not view.strides[a]]
        return _reduced("float_sum", dtype, value, tuple(axes))

    if pairs is not None:
        value = summed(value, 2)
        if not view.strides[1]:
            value, pairs = _over_pairs("float_sum", dtype, value, pairs), None
        elif not view.strides[0]:
            turned = ranges.transposed(pairs, view.shape[1])
            value, pairs = _swapped(_over_pairs("float_sum", dtype, _swapped(value), turned)), None
    if pairs is None:
        value = summed(value, 0)
    return value, Place(view._replace(shape=value[1].shape), pairs)


def _in_own_order(value: Operand, view: View, form: Form) -> Operand | None:
    """The cotangent in the value's own shape, if the view shows each element once and no copy is needed."""
    if view.size != form.size or not view.ascending().is_c_contiguous:
        return None
    offset, shape, strides = value[1]
    flips = [step < 0 for step in view.strides]
    offset += sum((n - 1) * step for n, step, flip in zip(shape, strides, flips) if flip)
    forwards = View(offset, shape, tuple([-step if flip else step for step, flip in zip(strides, flips)]))
    own = forwards.transpose(view.memory_order()).reshape(form.shape)
    return None if own is None else (value[0], own)


def _flat(value: Operand, form: Form) -> Node:
    return build.copy(value, form.dtype, contiguous(form.shape))[0]


class _Sweep:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._cotangents: dict[History, dict[Place, Operand]] = {}
        self._waiting: list[tuple[int, History]] = []  # the latest first
        # These may be computed where `where` does not choose them, and be NaN there.
        self._masked: set[History] = set()
        self._passes = 0  # since the last flush

    def add(self, history: History | Node, value: Operand, place: Place, is_masked: bool = False) -> None:
        if isinstance(history, Node):
            return
        value, place = _without_repeats(value, place)
        if value[0].form.dtype != history.form.dtype:
            value = _stretched(symbol(value).cast(history.form.dtype).call("copy").operand, place.view.shape)
        if place.pairs is None and (own := _in_own_order(value, place.view, history.form)) is not None:
            value, place = own, Place(contiguous(history.form.shape))
        if history not in self._cotangents:
            heapq.heappush(self._waiting, (-history.number, history))
        known = self._cotangents.setdefault(history, {})
        if place in known:
            value = (symbol(known[place]) + symbol(value)).operand
        known[place] = _stretched(value, place.view.shape)
        if is_masked:
            self._masked.add(history)
        self._replay.keep_bounded(value[0])

    def run(self) -> dict[History, Node]:
        gradients = {}
        while self._waiting:
            history = heapq.heappop(self._waiting)[1]
            if history not in self._cotangents:
                continue  # it went ahead of its turn
            if is_pass(history):
                self._before_pass(history)
            if history.operands:
                self._pass_on(history)
            else:
                form = history.form
                gradients[history] = _flat(self._joined(form, self._cotangents.pop(history)), form)
            self._replay.forget(history)
        return gradients

    def _before_pass(self, history: History) -> None:
        """Finish the earlier passes over pairs, if this one builds on them or they are many.

        A loop such as Sinkhorn's reads one formula of pairs in every step. The sum of all its cotangents
        would be too much for a kernel, and so be stored. Each goes on to the points by itself instead.
        """
        self._passes += 1
        if self._passes <= MAX_PASSES and not has_pending_pass(self._nodes_for([history])):
            return
        self._passes = 0
        while formulas := [each for each in self._cotangents if each.is_expansion and not each.turns]:
            self._pass_on(max(formulas, key=lambda each: each.number))
        self._replay.compute(self._nodes_for([each for each in self._cotangents if not each.is_expansion]))

    def _nodes_for(self, histories: Sequence[History]) -> list[Node]:
        cotangents = [node for each in histories for node, _ in self._cotangents[each].values()]
        return [node for node in cotangents if not node.is_expansion]

    def _pass_on(self, history: History) -> None:
        form, cotangents = history.form, self._cotangents.pop(history)
        whole = Place(contiguous(form.shape))
        for place in list(cotangents):
            moves_on = place != whole and (history.is_expansion or place.pairs is not None)
            if moves_on and (views := _operand_views(form, place.view)) is not None:
                self._through(history, cotangents.pop(place), place, views)
        if cotangents:
            total = self._joined(form, cotangents)
            if history.is_checkpoint:
                self._replay.compute([total[0]])
            self._through(history, total, whole, form.views)

    def _joined(self, form: Form, cotangents: dict[Place, Operand]) -> Operand:
        """One cotangent for the whole value. The parts are taken out as they are used, so they can die."""
        total = cotangents.pop(Place(contiguous(form.shape)), None)
        while cotangents:
            (view, pairs), value = cotangents.popitem()
            assert pairs is None, "only formulas of pairs are reduced over ranges"
            if not view.is_nested:
                value, view = scattered(value, view, []) or (value, view)
            node = zeros_like(form) if total is None else _flat(total, form)
            if total is not None:
                value = (symbol((node, view)) + symbol(value)).operand
            total = build.assign(node, view, value), contiguous(form.shape)
            del node, value
            self._replay.keep_bounded(total[0])
        assert total is not None
        return total

    def _forward(self, history: History | Node, view: View, dtype: DType) -> Symbol:
        return Symbol(lambda: self._replay.operand(history, view), dtype)

    def _through(self, history: History, value: Operand, place: Place, views: Sequence[View]) -> None:
        """`views` are of the operands, for the elements of the place."""
        {
            Kind.APPLY: self._through_operation,
            Kind.REDUCE: self._through_reduction,
            Kind.GATHER: self._through_gather,
            Kind.ASSIGN: self._through_write,
            Kind.SCAN: self._through_scan,
        }[history.form.kind](history, value, place, views)

    def _share(self, history: History, g: Symbol, share: Symbol) -> Operand:
        """An operand's part of the cotangent `g`, without the NaN of 0 * inf where a mask left it out."""
        if history in self._masked and share is not g and history.form.name != "where":
            share = ((g == 0) & (share != share)).where(0, share)
        return share.operand

    def _through_operation(
        self, history: History, value: Operand, place: Place, views: Sequence[View]
    ) -> None:
        form = history.form
        g, y = symbol(value), self._forward(history, place.view, form.dtype)
        values = list(map(self._forward, history.operands, views, form.signature))
        is_masked = history in self._masked or form.name == "where"
        for operand, view, slope in zip(history.operands, views, OPERATIONS[form.name].slopes):
            if isinstance(operand, History) and slope is not None:
                share = self._share(history, g, slope(g, y, *values))
                self.add(operand, share, Place(view, place.pairs), is_masked)

    def _through_reduction(
        self, history: History, value: Operand, place: Place, views: Sequence[View]
    ) -> None:
        form, (source, *table), rank = history.form, history.operands, len(place.view.shape)
        view, pairs, reduced = views[0], place.pairs, views[0].shape[rank:]
        order: Sequence[int] = range(len(view.shape))
        if form.longest:
            pairs = Ranges(self._replay.node(table[0]), form.shape[0], form.longest)
            order = (0, rank, *range(1, rank))
        view = view.transpose(order)

        def over(name: str, terms: Symbol) -> Symbol:
            whole = _stretched(terms.operand, view.shape)
            if pairs is not None and form.longest:
                return symbol(_over_pairs(name, form.dtype, whole, pairs))
            return symbol(_reduced(name, form.dtype, whole, tuple(range(rank, len(order))))).cast(form.dtype)

        g = symbol((value[0], value[1].deepened(reduced).transpose(order)))
        y = self._forward(history, place.view.deepened(reduced).transpose(order), form.dtype)
        slope = REDUCERS[form.name].slope
        assert slope is not None
        share = self._share(history, g, slope(g, y, self._forward(source, view, form.dtype), over))
        self.add(source, share, Place(view, pairs), history in self._masked)

    def _through_gather(self, history: History, value: Operand, place: Place, views: Sequence[View]) -> None:
        controls = controls_of(history.form, list(map(self._replay.node, history.operands[1:])))
        if (sums := scattered(value, views[0], controls)) is not None:
            self.add(history.operands[0], sums[0], Place(sums[1]), is_masked=True)

    def _through_write(self, history: History, value: Operand, place: Place, views: Sequence[View]) -> None:
        form, (old, new), is_masked = history.form, history.operands, history in self._masked
        total = _flat(value, form)
        if isinstance(new, History):
            self.add(new, (total, views[0]), Place(views[1]), is_masked)
        if isinstance(old, History):
            rest = build.assign(total, views[0], build.scalar(form.dtype.type(0)))
            self.add(old, (rest, place.view), place, is_masked=True)

    def _through_scan(self, history: History, value: Operand, place: Place, views: Sequence[View]) -> None:
        """A running sum's reverse is a running sum from the other end."""
        form = history.form
        assert form.picks is not None
        backwards, layout = _reversed(form.picks.layout), contiguous(views[0].shape)
        sums = build.scan(
            form.name, form.dtype, (_flat(value, form), backwards), len(layout.shape) - 1, layout
        )
        self.add(history.operands[0], sums, Place(_reversed(views[0])), history in self._masked)


def _reversed(view: View) -> View:
    *strides, last = view.strides
    return View(view.offset + (view.shape[-1] - 1) * last, view.shape, (*strides, -last))


def _operand_views(form: Form, view: View) -> list[View] | None:
    """What these elements of a value read of each operand, if that is a view."""
    if form.kind is Kind.APPLY:
        views = list(filter(None, map(functools.partial(seen_through, view), form.views)))
        return views if len(views) == len(form.views) else None
    if form.kind is not Kind.REDUCE or form.longest:
        return None
    rank, (offset, shape, strides) = len(form.shape), form.views[0]
    kept = seen_through(view, View(offset, form.shape, strides[:rank]))
    return kept and [View(kept.offset, kept.shape + shape[rank:], kept.strides + strides[rank:])]


def gradients(
    tape: Tape, inputs: Sequence[Node | None], cotangents: Sequence[Operand | None]
) -> list[Node | None]:
    """Pending nodes like the inputs, which must hold what they held when the tape was recorded."""
    given = zip(tape.inputs, inputs)
    sweep = _Sweep(Replay({key: node for key, node in given if key is not None and node is not None}))
    for output, cotangent in zip(tape.outputs, cotangents):
        if output is not None and cotangent is not None:
            sweep.add(output[0], cotangent, Place(output[1]))
    found = sweep.run()
    return [None if key is None else found.get(key) or zeros_like(key.form) for key in tape.inputs]
