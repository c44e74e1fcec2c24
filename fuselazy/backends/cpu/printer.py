"""The loop IR as LLVM IR with explicit vectors."""

import contextlib
from collections.abc import Iterator, Sequence

from ...graph.formulas import minimum
from ...graph.ranges import RUN_STOP
from ...loops import ir
from ...loops.analysis import Phase
from .bands import BandPrinter
from .blocks import BlockPrinter
from .columns import ColumnPrinter
from .elements import Place, Span
from .entry import SIGNATURE, Header, taking_tasks
from .epilogues import EpiloguePrinter
from .joining import JoiningPrinter
from .memory import Lanes
from .scans import ScanPrinter
from .selection import SelectionPrinter
from .straightening import StraighteningPrinter
from .tallies import TallyPrinter
from .target import Target
from .transposes import TransposePrinter
from .vectors import Vector


def llvm_text(kernel: ir.Kernel, target: Target) -> str:
    return _Printer(kernel, target).text()


class _Printer(
    BlockPrinter,
    BandPrinter,
    ScanPrinter,
    SelectionPrinter,
    TallyPrinter,
    ColumnPrinter,
    EpiloguePrinter,
    TransposePrinter,
    JoiningPrinter,
    StraighteningPrinter,
):
    def text(self) -> str:
        with taking_tasks(self.builder) as task:
            self._find_box(task)
            with self._in_plane():
                self._load_small_tables(place := Place({ir.TOP: self.zero}, {}))
                self._outer_level(place, [ir.TOP])
        bits = 8 * self.target.vector_bytes
        attributes = f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        if self.target.is_x86:
            # Else a spilled vector may lie across two pages, by where the thread's stack happens to begin.
            attributes += ' "stackrealign"'
            # Only for a CPU that runs in order does LLVM interleave the chains, and not finish each in turn.
            if self.schedule.is_interleaved:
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
            self.box[axis] = start, minimum(start + chunk, extent)
            task = higher

    def _in_plane(self) -> contextlib.AbstractContextManager[None]:
        """Move the box along the first axis. In a last plane that is cut short, it may then be empty."""
        if not self.kernel.outer:
            return contextlib.nullcontext()
        start, stop = (bound + self._argument(Header.FIRST) for bound in self.box[0])
        self.box[0] = start, minimum(stop, minimum(self.sizes[0], self._argument(Header.STOP)))
        return self.builder.when(start < self.box[0][1])

    def _outer_level(self, place: Place, entered: Sequence[int]) -> None:
        """One iteration of some outer axes, or the whole task for `TOP`."""
        kernel, schedule = self.kernel, self.schedule
        inner = entered[-1] + 1
        if inner == kernel.outer and schedule.main_loop is not None:
            self._main_loop(place, schedule.main_loop)
            return
        self._finish(place, entered)
        if inner == kernel.outer:
            return
        if schedule.crossing and schedule.crossing.loads:
            self._tiles(place, schedule.crossing)
        elif inner == kernel.outer - 1 and schedule.main_loop is not None and schedule.is_tiled:
            self._tiled_loop(place, schedule.main_loop)
        elif schedule.join and inner == schedule.join.axis:
            with self._unless_narrow(place, [inner]):
                self._joined_rows(place, schedule.join, lambda at: self._outer_level(at, [inner + 1]))
        elif inner == schedule.vector_axis:
            with self._runs(inner) as span:
                self._vectors(place, inner, span, lambda at: self._outer_level(at, [inner]))
        else:
            axes = self._flattened(range(inner, kernel.outer))
            if inner == kernel.outer - 2 and schedule.straightened:
                place = self._straightened(place)
            if inner == kernel.outer - 1 and schedule.scanned_rows:
                self._scan_groups(place, schedule.scanned_rows)
            with self._unless_narrow(place, axes), self._scalars(place, axes) as at:
                self._outer_level(at, axes)

    def _unless_narrow(self, place: Place, axes: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        """Rows that fit in a vector go with no loop along them. What is printed inside is for all others."""
        column = self.kernel.outer - 1
        if axes[-1] != column - 1 or not self.schedule.may_have_narrow_rows:
            return contextlib.nullcontext()
        (left, right), width = self.box[column], self.schedule.width(column)
        is_narrow = (right - left <= width) & self._streams_nothing
        if self.schedule.join:  # that gains more
            is_narrow &= ~self.schedule.join.is_used(self.sizes)
        with self.builder.when(is_narrow), self._scalars(place, axes) as at:
            self._finish(at, axes)
            self._finish(at.enter(column, left, Lanes(width, right - left)), [column])
        return self.builder.when(~is_narrow)

    @contextlib.contextmanager
    def _runs(self, axis: int) -> Iterator[Span]:
        """This task's range of an axis, cut where the rows begin to visit other spans."""
        start, stop = self.box[axis]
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
        if self.schedule.tally is not None:
            self._tally(place, loop, self.schedule.tally)
        elif self.kernel.selection is not None:
            self._select(place, loop, self.kernel.selection)
        else:
            self._compute(place, self.schedule.loop_results(loop))
            states = self._new_states(loop, place.lanes.width)
            with self.builder.when(~self._in_phase(Phase.FINISH)):
                self._reduce_into(place, loop, states)
            self._conclude(place, loop, states)
