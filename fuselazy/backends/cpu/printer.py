"""The loop IR as LLVM IR with explicit vectors."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from ...graph.formulas import minimum
from ...graph.ranges import RUN_STOP
from ...graph.terms import INT64, DType
from ...loops import ir
from ...loops.analysis import Phase
from ..printing import States, all_variables
from . import memory
from .builder import Variable, Vector
from .elements import InMemory, Place, Table
from .entry import SIGNATURE, Header, taking_tasks
from .memory import Lanes
from .schedule import TILE, TILE_LANES
from .selection import SelectionPrinter
from .target import Target
from .transposes import TransposePrinter


def llvm_text(kernel: ir.Kernel, target: Target) -> str:
    return _Printer(kernel, target).text()


class _Printer(SelectionPrinter, TransposePrinter):
    def text(self) -> str:
        with taking_tasks(self.builder) as task:
            self._find_box(task)
            self._outer_level(Place({ir.TOP: self.zero}, {}), [ir.TOP])
        bits = 8 * self.target.vector_bytes
        attributes = f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        if self.schedule.is_interleaved and self.target.triple.startswith("x86_64"):
            # Only for a CPU that runs in order does LLVM interleave the chains, and not finish each in turn.
            attributes += ' "tune-cpu"="bonnell"'
        return self.builder.module(SIGNATURE, attributes)

    def _find_box(self, task: Vector) -> None:
        """A task's number has a digit for each chunked axis; those of the main loop are the highest."""
        outer = self.kernel.outer
        chunked = list(enumerate(self.schedule.chunked))
        for slot, axis in chunked[:outer][::-1] + chunked[outer:][::-1]:
            if slot == len(chunked) - 1 and slot >= outer:
                self.split = task
            chunk, extent = self._argument(self.schedule.first_chunk + slot), self.sizes[axis]
            count = (extent + chunk - 1) / chunk
            higher = task / count
            start = (task - higher * count) * chunk
            self.ranges[axis] = start, minimum(start + chunk, extent)
            task = higher

    def _outer_level(self, place: Place, entered: Sequence[int]) -> None:
        """One iteration of some outer axes, or the whole task for `TOP`."""
        kernel, schedule = self.kernel, self.schedule
        inner = entered[-1] + 1
        if inner == kernel.outer and schedule.main_loop is not None:
            self._main_loop(place, schedule.main_loop)
            return
        self._compute(place, [store.value for store in kernel.stores])
        self._store(place, entered)
        if inner == kernel.outer:
            return
        if schedule.crossing and schedule.crossing.loads:
            self._tiles(place, schedule.crossing)
        elif inner == kernel.outer - 1 and schedule.main_loop is not None and schedule.is_tiled:
            self._tiled_loop(place, schedule.main_loop)
        elif inner == schedule.vector_axis:
            with self._runs(inner) as span:
                self._vectors(place, inner, span, lambda at: self._outer_level(at, [inner]))
        else:
            axes = self._flattened(range(inner, kernel.outer))
            with self._scalars(place, axes) as at:
                self._outer_level(at, axes)

    @contextlib.contextmanager
    def _runs(self, axis: int) -> Iterator[tuple[Vector, Vector]]:
        """This task's range of an axis, cut where the rows begin to visit other spans."""
        start, stop = self.ranges[axis]
        if self.kernel.ranges is None:
            yield start, stop
            return
        row = self.builder.variable(start)
        with self.builder.repeat() as go_on_if:
            first = row.get()
            go_on_if(first < stop)
            self.run = self._from_ranges(first)
            row.set(minimum(stop, self._from_ranges(self.run + RUN_STOP)))
            yield first, row.get()

    # The main loop, which tasks may share

    def _main_loop(self, place: Place, loop: int) -> None:
        if self.kernel.selection is not None:
            self._select(place, loop, self.kernel.selection)
            return
        self._compute(place, self.schedule.loop_results(loop))
        states = self._new_states(loop, place.lanes.width)
        with self.builder.when(~self._in_phase(Phase.FINISH)):
            self._reduce_into(place, loop, states)
        self._conclude(place, loop, states)

    def _tiled_loop(self, place: Place, loop: int) -> None:
        """Reduce down columns a few rows at a time, so that memory is read along the rows."""
        builder, axes = self.builder, self.kernel.loops[loop].axes
        column = self.kernel.outer - 1
        tile = self.ranges[column]
        height, is_cut = place.lanes.width, bool(self.schedule.cuts(column))

        def each_column(around: Place, body: Callable[[Place], None]) -> None:
            if self.schedule.has_columns:
                with self._scalars(around, [column]) as at:
                    body(at)
            elif is_cut:
                self._vectors(around, column, tile, body)
            else:  # a table may have so few columns that half a vector holds them
                width = self.schedule.width(column)
                rest = tile[1] - ((tile[1] - tile[0]) & (width - 1))
                with builder.count(tile[0], rest, width) as index:
                    body(around.enter(column, index, Lanes(width)))
                with self._masked_vectors(around, column, (rest, tile[1]), width // 2) as at:
                    body(at)

        def saved_states(at: Place) -> States:
            starts = itertools.count(0, TILE_LANES if self.schedule.has_columns else TILE)
            index = (at.indices[column] - tile[0]) * height
            lanes = at.lanes if is_cut and not self.schedule.has_columns else Lanes(at.lanes.width)

            def saved(dtype: DType) -> InMemory:
                row = builder.element(self.regions["states"], INT64, builder.literal(next(starts)))
                return InMemory(builder, dtype, builder.element(row, dtype, index), lanes)

            return {n: [saved(v.dtype) for v in state] for n, state in self._new_states(loop, 1).items()}

        def begin(at: Place) -> None:
            for saved, first in zip(
                all_variables(saved_states(at)), all_variables(self._new_states(loop, 1))
            ):
                saved.set(first.get())

        def add_rows(at: Place) -> None:
            self._compute(at, self.schedule.loop_results(loop))
            self._store(at, axes[:-1])
            self._reduce_block(at, loop, rows, saved_states(at))

        each_column(place, begin)
        with builder.when(~self._in_phase(Phase.FINISH)), contextlib.ExitStack() as nest:
            inner = nest.enter_context(self._scalars(place, axes[:-1])) if len(axes) > 1 else place
            rows = nest.enter_context(self._blocks(loop, always=True))
            each_column(self._tabulate(inner, self.schedule.shared, Table(axes[-1:], [rows])), add_rows)
        each_column(place, lambda at: self._conclude(at, loop, saved_states(at)))

    def _partials(self, place: Place, states: States, split: Vector) -> Iterator[tuple[Variable, str]]:
        for slot, variable in enumerate(all_variables(states)):
            yield variable, self._partial(place, self.builder.literal(slot), split, variable.dtype)

    def _conclude(self, place: Place, loop: int, states: States) -> None:
        builder = self.builder
        if self.schedule.split_axes:
            with builder.when(self._in_phase(Phase.PARTIAL)):
                for variable, pointer in self._partials(place, states, self.split):
                    memory.store(variable.get(), pointer, 1, place.lanes)
            finishing = self._in_phase(Phase.FINISH)
            with builder.count(self.zero, finishing.where(self._argument(Header.SPLITS), 0)) as split:
                parts = self._partials(place, states, split)
                saved = [memory.load(builder, v.dtype, pointer, 1, place.lanes) for v, pointer in parts]
                self._merge(loop, states, saved)
        with builder.when(~self._in_phase(Phase.PARTIAL)):
            place = place._replace(values=place.values | self._results(loop, states))
            self._compute(
                place, [store.value for store in self.kernel.stores if store.at.home < self.kernel.outer]
            )
            self._store(place, [self.kernel.outer - 1])
