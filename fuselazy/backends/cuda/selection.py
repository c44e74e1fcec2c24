"""Printing a selection. Each thread keeps its own K places, and then its team draws the first K of all."""

import contextlib
from collections.abc import Callable, Iterator

from ...graph.orders import ORDERS, Item, Order
from ...graph.terms import INT64, DType
from ...loops import ir
from ..printing import get_state, set_state
from ..selection import Before, insert_sorted, replace_root, sort_heap
from .builder import Builder, Scalar, Variable, type_name
from .elements import Place
from .packs import Then
from .reductions import EACH_PART, FINISHING, Block, ReductionPrinter


class _Registers:
    """Sorted places. Every index is known to the compiler, so the K in use are the last of the array."""

    def __init__(self, builder: Builder, selection: ir.Selection, empty: Item) -> None:
        self._builder, self._empty = builder, empty
        self._capacity = selection.capacity
        self._first = builder.define("int", "first", f"{self._capacity} - int(a.size{selection.k.slot})")
        self._arrays = [builder.array(part.dtype, self._capacity) for part in empty]
        with builder.unrolled(self._capacity) as place:
            self.set(place, empty)

    def get(self, place: object) -> Item:
        return tuple(
            [self._builder.value(e.dtype, f"{a}[{place}]") for a, e in zip(self._arrays, self._empty)]
        )

    def set(self, place: object, item: Item) -> None:
        for array, part in zip(self._arrays, item):
            self._builder.line(f"{array}[{place}] = {part};")

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[Scalar]:
        with (
            self._builder.unrolled(self._capacity) as place,
            self._builder.block(f"if ({place} >= {self._first})"),
        ):
            yield Scalar(self._builder, INT64, place)

    def last(self) -> Item:
        return self.get(self._capacity - 1)

    def insert(self, item: Item, before: Before) -> None:
        insert_sorted(self._builder, before, self, self._in_use(), item)

    def finish(self) -> None:
        with self._builder.loop(f"(int skipped = 0; skipped < {self._first}; ++skipped)"):
            self.pop()

    def front(self) -> Item:
        return self.get(0)

    def pop(self) -> None:
        with self._builder.unrolled(self._capacity - 1) as place:
            self.set(place, self.get(f"{place} + 1"))


class _Heap:
    """Places in global memory, after the partial states. Neighbouring threads have neighbouring words."""

    def __init__(self, builder: Builder, selection: ir.Selection, empty: Item) -> None:
        self._builder, self._order, self._empty = builder, ORDERS[selection.order], empty
        self._count = Scalar(builder, INT64, f"i64(a.size{selection.k.slot})")
        tasks = builder.define("i64", "tasks", "a.parts * a.per_part.value")
        saved = f"(a.parts > 1 ? 2 * {self._count} * {tasks} : 0)"
        self._words = builder.define("auto", "heap", f"a.partials + {saved} + task * team + lane")
        # The merging launch has at most a thread for each part.
        self._threads = builder.define("i64", "threads", f"{tasks} * ({FINISHING} ? 1 : team)")
        self._front = builder.variable(builder.literal(0, INT64))
        with builder.loop(f"(i64 place = 0; place < {self._count}; ++place)"):
            self.set("place", empty)

    def _word(self, place: object, number: int, dtype: DType) -> str:
        return f"*({type_name(dtype)}*)({self._words} + (2 * {place} + {number}) * {self._threads})"

    def get(self, place: object) -> Item:
        return tuple(
            [self._builder.value(e.dtype, self._word(place, n, e.dtype)) for n, e in enumerate(self._empty)]
        )

    def set(self, place: object, item: Item) -> None:
        for number, part in enumerate(item):
            self._builder.line(f"{self._word(place, number, part.dtype)} = {part};")

    def last(self) -> Item:
        return self.get(0)

    def insert(self, item: Item, before: Before) -> None:
        replace_root(self._builder, self._order, self, self._count, item)

    def finish(self) -> None:
        sort_heap(self._builder, self._order, self, self._count)

    def front(self) -> Item:
        return self.get(self._front.get())

    def pop(self) -> None:
        self._front.set(self._front.get() + 1)


class SelectionPrinter(ReductionPrinter):
    def _select(self, place: Place, loop: int, selection: ir.Selection, is_live: str) -> None:
        builder, order = self.builder, ORDERS[selection.order]
        dtypes = [self.kernel.values[each].dtype for each in (selection.value, selection.position)]
        empty = tuple(map(builder.literal, order.empty(*dtypes), dtypes))
        places = (_Registers if selection.capacity else _Heap)(builder, selection, empty)
        threshold = [builder.variable(part) for part in empty]
        each_slot = f"(idx slot = 0; slot < a.size{selection.k.slot}; ++slot)"

        def offer(item: Item, before: Before) -> None:
            with builder.block(f"if ({before(item, get_state(threshold))})"):
                places.insert(item, before)
                set_state(threshold, places.last())

        def item_at(at: Place) -> Item:
            return at.values[selection.value], at.values[selection.position]

        def take(at: Place) -> None:
            offer(item_at(at), order.displaces)

        def passes(at: Place) -> Scalar:
            return order.displaces(item_at(at), get_state(threshold))

        def saved(part: str) -> list[str]:
            return [self._partial(f"(2 * slot + {n})", part, dtype) for n, dtype in enumerate(dtypes)]

        with builder.block(f"if ({FINISHING})"), builder.loop(EACH_PART), builder.loop(each_slot):
            item = tuple([builder.value(dtype, text) for dtype, text in zip(dtypes, saved("p"))])
            offer(item, order.before)
        with builder.block("else"):
            inner = place.copy()
            self._compute(inner, self.schedule.loop_results(loop))
            with self._blocks(inner, loop) as block:
                if self._sifts(loop):
                    self._sift(block, loop, passes, take)
                else:
                    self._each_element(block, loop, take)

        places.finish()
        with builder.loop(each_slot):
            best = self._draw_first(places, order, loop)
            self._save(best, saved("part"))
            with builder.block(f"else if (lane == 0 && {is_live})"):
                index = f"{self._offset(place, selection.at)} + slot * a.size{selection.step.slot}"
                shown = order.shown(get_state(best))
                for buffer, part in zip((selection.values, selection.positions), shown):
                    if buffer is not None:
                        builder.line(f"a.buffer{buffer}[{index}] = {part};")

    def _draw_first(self, places: _Registers | _Heap, order: Order, loop: int) -> list[Variable]:
        """Of all that the team has left. The thread that had it moves on to its next."""
        builder, own = self.builder, places.front()
        best = [builder.variable(part) for part in own]

        def keep_first(other: list[Scalar]) -> None:
            with builder.block(f"if ({order.before(tuple(other), get_state(best))})"):
                set_state(best, tuple(other))

        self._merge_main_team(loop, best, keep_first)
        with builder.block(f"if ({own[1] == best[1].get()})"):
            places.pop()
        return best

    def _sifts(self, loop: int) -> bool:
        axes = self.kernel.loops[loop].axes
        return self._is_light(self.schedule.loops[loop][-1]) and not self.schedule.stores_inside(axes[0])

    def _sift(self, block: Block, loop: int, passes: Callable[[Place], Scalar], take: Then) -> None:
        """Mark a block's candidates with no branch, and then compute just those again.

        A warp waits for each insertion by any of its threads. This way they all insert at the same time.
        """
        builder, k = self.builder, self.builder.name("k")
        marks = builder.name("marks")
        builder.line(f"u32 {marks} = 0;")
        with self._each_step(block, self.schedule.loops[loop][-1], k):
            self._at_step(block, loop, k, lambda at: builder.line(f"if ({passes(at)}) {marks} |= 1 << {k};"))
        with builder.loop(f"(; {marks}; {marks} &= {marks} - 1)"):
            self._at_step(block, loop, builder.define("int", "k", f"lowest_bit({marks})"), take)
