"""Printing reductions."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence

from ...graph.formulas import maximum, minimum
from ...graph.ranges import RUN_END_SPAN, RUN_FIRST_SPAN
from ...graph.reducers import BLOCK, REDUCERS
from ...graph.terms import BOOL, INT64, DType
from ...loops.analysis import Phase
from ...loops.ir import Reduce
from ..printing import States, all_variables, get_state, set_state
from . import memory
from .axes import AxisPrinter
from .builder import Variable
from .elements import AHEAD, Place, Span
from .entry import Header
from .vectors import Vector

BETWEEN_LOOKS = 4096  # elements
MAX_PREFETCHED_PITCH = 256  # bytes from one lane's row to the next
STRANDED_LINE = 3 << 20  # elements

Ahead = Sequence[tuple[int, Variable]]  # each of `Schedule.ahead`, and where it waits


def _halves(place: Place, value: Reduce) -> list[Place]:
    """The terms of a doubled body. Taken in turn, they add up just as single vectors would."""
    terms = {number: place.values[number] for term in value.terms for number in term}
    halves = {number: each.halves() for number, each in terms.items()}
    return [place._replace(values={number: pair[side] for number, pair in halves.items()}) for side in (0, 1)]


def _joined_lanes(combine: Callable[[Vector, Vector], Vector], vector: Vector) -> Vector:
    while vector.lanes > 1:
        vector = combine(*vector.halves())
    return vector


class ReductionPrinter(AxisPrinter):
    split: Vector  # the part of the main loop that a task has
    run: Vector  # where the current rows' run begins in the table of ranges

    def _in_phase(self, phase: Phase) -> Vector:
        if not self.schedule.split_axes:
            return self.builder.literal(False, BOOL)
        return self._argument(Header.PHASE) == phase.value

    def _saved_splits(self) -> contextlib.AbstractContextManager[Vector]:
        """A loop over the parts whose states are to be merged. Only the finishing phase has any."""
        splits = self._in_phase(Phase.FINISH).where(self._argument(Header.SPLITS), 0)
        return self.builder.count(self.zero, splits)

    def _partial(self, place: Place, variable: Vector, split: Vector, dtype: DType) -> str:
        """An address in the partial states, which lie by variable, split and result, with lanes last."""
        position, count = split, self._argument(Header.SPLITS)
        for axis in sorted(range(self.kernel.outer), key=lambda axis: axis == place.vector_axis):
            position = position * self.sizes[axis] + place.indices[axis]
            count *= self.sizes[axis]
        table = self.builder.element(self._pointer(Header.PARTIALS), INT64, count * variable)
        return self.builder.element(table, dtype, position)

    def _from_ranges(self, index: Vector) -> Vector:
        assert self.kernel.ranges is not None
        pointer = self.builder.element(self.buffers[self.kernel.ranges.buffer], INT64, index)
        return memory.load(self.builder, INT64, pointer)

    def _new_states(self, loop: int, width: int) -> States:
        return {
            number: [
                self.builder.variable(v, width)
                for v in self._first_state(self.schedule.outer_reducer(value), value)
            ]
            for number, value in self.schedule.reductions[loop].items()
        }

    def _loop(self, place: Place, loop: int) -> dict[int, Vector]:
        reductions = self.schedule.reductions[loop]
        if self.kernel.loops[loop].across and place.vector_axis is not None:
            # The lanes are taken, and this loop needs them to keep its order: run it for each in turn.
            def one(lane: Vector) -> list[Vector]:
                indices = {a: i + lane if a == place.vector_axis else i for a, i in place.indices.items()}
                values = {number: value.lane(lane) for number, value in place.values.items()}
                return list(self._loop(Place(indices, values), loop).values())

            dtypes = [value.dtype for value in reductions.values()]
            return dict(zip(reductions, memory.lane_by_lane(self.builder, place.lanes, dtypes, one)))
        if not self.schedule.may_be_one_block(loop):
            return self._whole_loop(place, loop)
        # The total of one block is that block's sum, so a short loop can skip the work of keeping a total.
        builder, span = self.builder, self.box[self.kernel.loops[loop].axes[-1]]
        sums = {n: Variable(builder, value.dtype, place.lanes.width) for n, value in reductions.items()}
        with builder.when(span[1] <= BLOCK):
            self._run_block(place, loop, span, running := self._begin_block(place, loop, {}))
            set_state(sums.values(), get_state(all_variables(running)))
        with builder.when(span[1] > BLOCK):
            set_state(sums.values(), tuple(self._whole_loop(place, loop).values()))
        return dict(zip(sums, get_state(sums.values())))

    def _whole_loop(self, place: Place, loop: int) -> dict[int, Vector]:
        states = self._new_states(loop, place.lanes.width)
        self._reduce_into(place, loop, states)
        return self._results(loop, states)

    def _reduce_into(self, place: Place, loop: int, states: States) -> None:
        with self._leading_axes(place, loop) as inner:
            ahead = self._start_ahead(inner, loop)
            with self._blocks(loop) as span:
                if self.schedule.may_stop_early(loop):
                    self._reduce_until_decided(inner, loop, span, states)
                else:
                    self._reduce_block(inner, loop, span, states, ahead)

    def _start_ahead(self, place: Place, loop: int) -> Ahead:
        """Compute what the first iterations would have got from those before them."""
        axis, ahead = self.kernel.loops[loop].axes[-1], []
        for lead, number in enumerate(self.schedule.ahead.get(loop, ())):
            self._compute(at := self._later(place, axis, self.box[axis][0] + lead), [number])
            ahead.append((number, self.builder.variable(at.values[number])))
        return ahead

    def _step_ahead(self, place: Place, axis: int, index: Vector, ahead: Ahead) -> None:
        for lead, (number, variable) in enumerate(ahead, 1):
            at = self._later(place, axis, index + lead)
            at.values.update({earlier: held.get() for earlier, held in ahead[lead : lead + 1]})
            self._compute(at, [number])
            variable.set(at.values[number])

    def _reduce_until_decided(self, place: Place, loop: int, span: Span, states: States) -> None:
        """A bool that has left its first value never returns to it."""
        reached, firsts = self.builder.variable(span[0]), all_variables(self._new_states(loop, 1))
        with self.builder.repeat() as go_on_if:
            start = reached.get()
            undecided = [now.get() == first.get() for now, first in zip(all_variables(states), firsts)]
            go_on_if((start < span[1]) & functools.reduce(operator.or_, undecided))
            reached.set(stop := minimum(start + BETWEEN_LOOKS, span[1]))
            self._reduce_block(place, loop, (start, stop), states)

    @contextlib.contextmanager
    def _leading_axes(self, place: Place, loop: int) -> Iterator[Place]:
        """Loops over all of a loop's axes but the last."""
        with contextlib.ExitStack() as nest:
            left: Sequence[int] = self.kernel.loops[loop].axes
            while len(left) > 1:
                axes = self._flattened(left)
                place = nest.enter_context(self._scalars(place, axes))
                self._compute(place, self.schedule.loop_results(loop))
                self._store(place, axes)
                left = left[len(axes) :]
            yield place

    @contextlib.contextmanager
    def _spans(self, loop: int) -> Iterator[Span]:
        """What this task visits of a loop's last axis."""
        start, stop = self.box[self.kernel.loops[loop].axes[-1]]
        if self.kernel.ranges is None or loop != self.schedule.main_loop:
            yield start, stop
            return
        first, end = (self._from_ranges(self.run + word) for word in (RUN_FIRST_SPAN, RUN_END_SPAN))
        with self.builder.count(first, end, 2) as span:
            yield maximum(start, self._from_ranges(span)), minimum(stop, self._from_ranges(span + 1))

    @contextlib.contextmanager
    def _blocks(self, loop: int) -> Iterator[Span]:
        """The ranges of a loop's last axis that are reduced in one go."""
        _, axes, across, _ = self.kernel.loops[loop]
        with self._spans(loop) as (start, stop):
            if block := self.schedule.block(loop):
                length = block * (self.schedule.width(axes[-1]) if across else 1)
                with self._block_starts(loop, (start, stop), length) as first:
                    yield first, minimum(first + length, stop)
            else:
                yield start, stop

    @contextlib.contextmanager
    def _block_starts(self, loop: int, span: Span, length: int) -> Iterator[Vector]:
        """A long line may go in two strands, which take turns. That depends on its length alone."""
        builder, (start, stop) = self.builder, span
        if not self.schedule.may_halve_line(loop):
            with builder.count(start, stop, length) as first:
                yield first
            return
        is_long = self.sizes[self.kernel.loops[loop].axes[-1]] >= STRANDED_LINE
        gap = is_long.where((stop - start) / (2 * length) + 1 | 1, 1) * length
        with builder.count(start, start + gap, length) as near, builder.count(near, stop, gap) as first:
            yield first

    def _each_element(
        self, place: Place, loop: int, span: Span, body: Callable[[Place], None], step: int | Vector = 1
    ) -> None:
        """Only the rows of a tile may have a step."""
        _, axes, across, _ = self.kernel.loops[loop]
        if across:
            self._vectors(place, axes[-1], span, body)
            return
        start, stop = span
        if self.kernel.rows is None:
            place = self._with_origins(place, axes[-1])
        if (copies := self.schedule.copies(loop)) > 1:
            rest = start + (maximum(stop - start, self.zero) & -copies)
            with self.builder.count(start, rest, copies) as index:
                for number in range(copies):
                    body(place.enter(axes[-1], index + number))
            start = rest
        is_scalar_scan = bool(self.kernel.running) and place.lanes.width == 1
        with self.builder.count(start, stop, step, is_tiny=is_scalar_scan) as index:
            body(place.enter(axes[-1], index))

    def _block_width(self, place: Place, loop: int) -> int:
        _, axes, across, _ = self.kernel.loops[loop]
        return self.schedule.width(axes[-1]) if across else place.lanes.width

    def _begin_block(self, place: Place, loop: int, states: States) -> States:
        """The block's own states. Those that simply run on start from the loop's."""
        across, width = self.kernel.loops[loop].across, self._block_width(place, loop)
        running: States = {}
        for number, value in self.schedule.reductions[loop].items():
            reducer = REDUCERS[value.reducer]
            first = (
                self._first_state(reducer, value) if across or reducer.total else get_state(states[number])
            )
            running[number] = [self._holder(each, width) for each in first]
        return running

    def _run_block(
        self, place: Place, loop: int, span: Span, running: States, ahead: Ahead = (), step: int | Vector = 1
    ) -> None:
        _, axes, across, _ = self.kernel.loops[loop]
        axis, reductions, width = axes[-1], self.schedule.reductions[loop], self._block_width(place, loop)

        def body(at: Place) -> None:
            at.values.update({number: variable.get() for number, variable in ahead[:1]})
            self._step_ahead(place, axis, at.indices[axis], ahead)
            if across and at.lanes.used is None:
                self._prefetch_rows_of_lanes(at, axis)
            self._compute(at, self.schedule.loop_results(loop))
            self._store(at, [axis])
            for number, value in reductions.items():
                before = after = get_state(running[number])
                for part in _halves(at, value) if at.lanes.width > width else [at]:
                    after = self._step(part, value, after)
                if across and at.lanes.used is not None:
                    after = tuple(map(at.lanes.mask(self.builder).where, after, before))
                set_state(running[number], after)
            for store in self.kernel.running:
                if store.value in reductions:
                    so_far = self._results(loop, running)[store.value]
                    address = self._address(at, store.buffer, store.at, so_far.dtype)
                    memory.store(so_far, *address, may_mask=not self.target.tuning.stores_masked_slowly)

        if self.schedule.scans_from_vectors:
            self._vectors(place, axis, span, lambda at: self._each_lane(place, at, loop, body))
        else:
            self._each_element(place, loop, span, body, step)

    def _prefetch_rows_of_lanes(self, place: Place, axis: int) -> None:
        """Lanes that each go along a short row hop about, and so the hardware does not follow them."""
        builder, step = self.builder, 2 * memory.CACHE_LINE
        for load in self.schedule.rows_of_lanes(axis):
            start = self._offset(place.enter(load.at.home, self.zero), load.at)[0]
            first = builder.element(self.buffers[load.buffer], load.dtype, start)
            pitch = self._pitch(dict(load.at.steps)[axis], load.dtype.itemsize)
            nbytes = (pitch <= MAX_PREFETCHED_PITCH).where(pitch * place.lanes.width, 0)
            with builder.count(self.zero, nbytes, step) as offset:
                memory.prefetch(builder, first, step, offset + AHEAD)

    def _each_lane(self, place: Place, at: Place, loop: int, body: Callable[[Place], None]) -> None:
        """Compute a vector of terms, and give them to the body one by one."""
        builder, axis = self.builder, self.kernel.loops[loop].axes[-1]
        self._compute(at, terms := self.schedule.loop_results(loop))
        # In memory, since LLVM would spill the whole vector again for each lane that it takes.
        waiting = {
            n: builder.variable(at.values[n].cast(memory.in_memory(at.values[n].dtype)), at.lanes.width)
            for n in terms
        }
        with builder.count(self.zero, at.lanes.in_use(builder)) as lane:
            one = place.enter(axis, at.indices[axis] + lane)
            for number, vector in waiting.items():
                pointer = builder.element(vector.pointer, vector.dtype, lane)
                one.values[number] = memory.load(builder, at.values[number].dtype, pointer)
            body(one)

    def _reduce_block(self, place: Place, loop: int, span: Span, states: States, ahead: Ahead = ()) -> None:
        self._run_block(place, loop, span, running := self._begin_block(place, loop, states), ahead)
        self._end_block(loop, running, states)

    def _end_block(self, loop: int, running: States, states: States) -> None:
        across = self.kernel.loops[loop].across
        for number, value in self.schedule.reductions[loop].items():
            reducer, state = REDUCERS[value.reducer], get_state(running[number])
            if reducer.name == "short_sum":  # that of all lanes would not fit
                state = (reducer.finalise(state),)
            if across and reducer.fold:
                state = reducer.fold(state, _joined_lanes)
            while across and state[0].lanes > 1:
                state = reducer.merge(*zip(*[each.halves() for each in state]))
            if reducer.total:
                state = self.schedule.outer_reducer(value).step(
                    get_state(states[number]), reducer.finalise(state)
                )
            elif across:
                state = reducer.merge(get_state(states[number]), state)
            set_state(states[number], state)

    def _partials(self, place: Place, states: States, split: Vector) -> Iterator[tuple[Variable, str]]:
        for slot, variable in enumerate(all_variables(states)):
            yield variable, self._partial(place, self.builder.literal(slot), split, variable.dtype)

    def _conclude(self, place: Place, loop: int, states: States) -> None:
        builder = self.builder
        if self.schedule.split_axes:
            with builder.when(self._in_phase(Phase.PARTIAL)):
                for variable, pointer in self._partials(place, states, self.split):
                    memory.store(variable.get(), pointer, 1, place.lanes)
            with self._saved_splits() as split:
                parts = self._partials(place, states, split)
                saved = [memory.load(builder, v.dtype, pointer, 1, place.lanes) for v, pointer in parts]
                self._merge(loop, states, saved)
        with builder.when(~self._in_phase(Phase.PARTIAL)):
            place = place._replace(values=place.values | self._results(loop, states))
            self._finish(place, [self.kernel.outer - 1])
