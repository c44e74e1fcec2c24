"""Printing a selection. Each result keeps its K places in scratch memory, and its threshold in a register."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...graph.formulas import maximum, minimum
from ...graph.orders import ORDERS, Item
from ...graph.terms import BOOL, INT64, DType
from ...loops import ir
from ...loops.analysis import Phase
from ..printing import get_state, set_state
from ..selection import Before, insert_sorted, replace_root, sort_heap
from . import memory
from .builder import Flags, Variable
from .elements import InMemory, Place, Span, stack_column
from .memory import ONE_LANE, Lanes
from .network import merge_by_network
from .reductions import ReductionPrinter
from .vectors import Vector

SIFTED = 64  # items at a time, against one threshold

Offer = Callable[[Place, Item, Before], None]


class _Places(NamedTuple):
    """The places of some neighbouring lanes. All lanes of one place lie together."""

    pointers: list[str]
    dtypes: list[DType]
    stride: int
    width: int

    def _at(self, place: Vector) -> list[tuple[str, DType]]:
        index = place * self.stride
        return [
            (place.builder.element(p, dtype, index), dtype) for p, dtype in zip(self.pointers, self.dtypes)
        ]

    def get(self, place: Vector) -> tuple[Vector, Vector]:
        lanes = Lanes(self.width)
        value, position = (memory.load(place.builder, dtype, p, 1, lanes) for p, dtype in self._at(place))
        return value, position

    def set(self, place: Vector, item: tuple[Vector, ...]) -> None:
        for part, (pointer, _) in zip(item, self._at(place)):
            memory.overwrite(part.splat(self.width), pointer)

    def lane(self, number: Vector) -> "_Places":
        pointers = [number.builder.element(p, dtype, number) for p, dtype in zip(self.pointers, self.dtypes)]
        return self._replace(pointers=pointers, width=1)


class SelectionPrinter(ReductionPrinter):
    _selection: ir.Selection
    _places: _Places
    _threshold: list[Variable]

    def _select(self, place: Place, loop: int, selection: ir.Selection) -> None:
        builder, order, width = self.builder, ORDERS[selection.order], place.lanes.width
        count = self.sizes[selection.k.slot]
        dtypes = [self.kernel.values[each].dtype for each in (selection.value, selection.position)]
        self._selection = selection
        self._places = _Places([self.regions["values"], self.regions["positions"]], dtypes, width, width)
        empty = tuple(map(builder.literal, order.empty(*dtypes), dtypes))
        with builder.count(self.zero, count) as slot:
            self._places.set(slot, empty)
        self._threshold = [builder.variable(part, width) for part in empty]

        self._compute(place, self.schedule.loop_results(loop))
        has_queues = self.schedule.has_queues
        with self._queues(place, empty) if has_queues else contextlib.nullcontext(self._offer) as offer:
            with builder.when(~self._in_phase(Phase.FINISH)):
                self._scan(place, loop, offer)
            with self._saved_splits() as split, builder.count(self.zero, count) as slot:
                pointers = [self._partial(place, 2 * slot + n, split, each) for n, each in enumerate(dtypes)]
                saved = [memory.load(builder, each, at, 1, place.lanes) for each, at in zip(dtypes, pointers)]
                offer(place, tuple(saved), order.before)
        if not selection.capacity and not has_queues:
            sort_heap(builder, order, self._places, count)
        with builder.count(self.zero, count) as slot:
            self._put_out(place, slot)

    def _scan(self, place: Place, loop: int, offer: Offer) -> None:
        order, across = ORDERS[self._selection.order], self.kernel.loops[loop].across
        taking: contextlib.AbstractContextManager[Offer] = contextlib.nullcontext(offer)
        if across:
            taking = contextlib.nullcontext(self._sieve(self._block_width(place, loop)))
        elif place.lanes.width > 1 and not self.schedule.has_queues:
            taking = self._batches(place)
        with taking as take, self._leading_axes(place, loop) as inner, self._blocks(loop) as span:
            if across or place.lanes.width == 1:
                self._each_element(
                    inner, loop, span, lambda at: take(at, self._item(at, loop), order.displaces)
                )
            else:
                with self._candidates(inner, loop, span) as item:
                    take(inner, item, order.displaces)

    def _item(self, place: Place, loop: int) -> Item:
        self._compute(place, self.schedule.loop_results(loop))
        return place.values[self._selection.value], place.values[self._selection.position]

    @contextlib.contextmanager
    def _candidates(self, place: Place, loop: int, span: Span) -> Iterator[Item]:
        """A loop over the items that may be a hit in some lane. They are sifted out with no branch."""
        builder, width, order = self.builder, place.lanes.width, ORDERS[self._selection.order]
        value_dtype, position_dtype = self._places.dtypes
        values = stack_column(builder, value_dtype, width, SIFTED)
        positions = stack_column(builder, position_dtype, 1, SIFTED)
        in_use = Flags(place.lanes.mask(builder), width, value_dtype)

        def sift(at: Place) -> None:
            value, position = self._item(at, loop)
            values(count.get()).set(value)
            positions(count.get()).set(position)
            passes = order.may_displace(value, self._threshold[0].get()) & in_use.get()
            count.set(count.get() + passes.any().cast(INT64))

        with builder.count(*span, SIFTED) as start:
            count = builder.variable(self.zero)
            self._each_element(place, loop, (start, minimum(start + SIFTED, span[1])), sift)
            with builder.count(self.zero, count.get()) as index:
                yield values(index).get(), positions(index).get()

    def _sieve(self, width: int) -> Offer:
        """For lanes that share one result. Its threshold is spread over them only when it changes."""
        builder, order = self.builder, ORDERS[self._selection.order]
        limit = builder.variable(self._threshold[0].get(), width)
        has_room = Flags(builder.literal(True, BOOL), width, limit.dtype)

        def take(at: Place, item: Item, before: Before) -> None:
            with builder.when(order.displaces(item, (limit.get(),), has_room.get()).any(), rarely=True):
                self._offer(at, item, before)
                limit.set(self._threshold[0].get())
                has_room.set(order.is_empty(get_state(self._threshold)))

        return take

    @contextlib.contextmanager
    def _queues(self, place: Place, empty: Item) -> Iterator[Offer]:
        """A hit joins its lane's queue, behind the places. When one is full, all are sorted in together."""
        builder, width, places = self.builder, place.lanes.width, self._places
        order, count = ORDERS[self._selection.order], self.sizes[self._selection.k.slot]
        length = builder.literal(1) << 64 - builder.call("llvm.ctlz.i64", INT64, 1, count - 1, "i1 false")
        ends = builder.variable(length, width)
        in_use = Flags(place.lanes.mask(builder), width, empty[0].dtype)

        def clear(start: Vector) -> None:
            with builder.count(start, 2 * length) as slot:
                places.set(slot, empty)
            ends.set(length)

        def merge() -> None:
            merge_by_network(order, places, length)
            set_state(self._threshold, places.get(count - 1))
            clear(length)

        def offer(at: Place, item: Item, before: Before) -> None:
            hits = before(item, get_state(self._threshold)) & in_use.get()
            with builder.when(hits.any()):
                longest = builder.variable(self.zero)
                with builder.true_lanes(hits) as lane:
                    end = InMemory(builder, INT64, builder.element(ends.pointer, INT64, lane), ONE_LANE)
                    places.lane(lane).set(end.get(), (item[0].lane(lane), item[1].lane(lane)))
                    end.set(reached := end.get() + 1)
                    longest.set(maximum(longest.get(), reached))
                with builder.when(longest.get() == 2 * length, rarely=True):
                    merge()

        clear(count)
        yield offer
        merge()

    @contextlib.contextmanager
    def _batches(self, place: Place) -> Iterator[Offer]:
        """An insertion serves all lanes for the price of one. So a hit waits, until its lane has a second."""
        builder, width, order = self.builder, place.lanes.width, ORDERS[self._selection.order]
        count = self.sizes[self._selection.k.slot]
        held = [builder.variable(part.get()) for part in self._threshold]
        waiting, hits, has_room, in_use = (
            Flags(builder.literal(first, BOOL), width, held[0].dtype) for first in (False, False, True, True)
        )
        in_use.set(place.lanes.mask(builder))

        def insert() -> None:
            def before(new: Item, kept: Item) -> Vector:
                return order.displaces(new, kept) & waiting.get()

            insert_sorted(builder, before, self._places, builder.count(self.zero, count), get_state(held))
            set_state(self._threshold, self._places.get(count - 1))
            has_room.set(order.is_empty(get_state(self._threshold)))

        def take(at: Place, item: Item, _: Before) -> None:
            hits.set(order.displaces(item, get_state(self._threshold), has_room.get()) & in_use.get())
            with builder.when((hits.get() & waiting.get()).any(), rarely=True):
                insert()
                waiting.set(hits.get())
            set_state(held, tuple(map(hits.get().where, item, get_state(held))))
            waiting.set(waiting.get() | hits.get())

        yield take
        insert()

    def _offer(self, at: Place, item: Item, before: Before) -> None:
        builder, selection, places = self.builder, self._selection, self._places
        order, count, width = ORDERS[selection.order], self.sizes[selection.k.slot], at.lanes.width
        hits = before(item, get_state(self._threshold)).splat(width)
        if at.lanes.used is not None:
            hits &= at.lanes.mask(builder)
        with builder.when(hits.any()):
            if selection.capacity and places.width == width:
                whole = item[0].splat(width), item[1].splat(width)
                insert_sorted(builder, before, places, builder.count(self.zero, count), whole)
            else:
                with builder.true_lanes(hits) as lane:
                    one = item[0].lane(lane), item[1].lane(lane)
                    if selection.capacity:
                        insert_sorted(builder, before, places, builder.count(self.zero, count), one)
                    else:
                        with builder.when(before(one, places.get(self.zero))):
                            replace_root(builder, order, places, count, one)
            set_state(self._threshold, places.get(count - 1 if selection.capacity else self.zero))

    def _put_out(self, place: Place, slot: Vector) -> None:
        builder, selection, item = self.builder, self._selection, self._places.get(slot)
        with builder.when(self._in_phase(Phase.PARTIAL)):
            for n, part in enumerate(item):
                memory.store(part, self._partial(place, 2 * slot + n, self.split, part.dtype), 1, place.lanes)
        with builder.when(~self._in_phase(Phase.PARTIAL)):
            first, stride = self._offset(place, selection.at)
            index = first + slot * self.sizes[selection.step.slot]
            shown = ORDERS[selection.order].shown(item)
            for buffer, part in zip((selection.values, selection.positions), shown):
                if buffer is not None:
                    pointer = builder.element(self.buffers[buffer], part.dtype, index)
                    memory.store(part, pointer, 1 if stride is None else stride, place.lanes)
