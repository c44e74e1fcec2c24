"""Printing a tally. Each task adds into a table of its own, and the tables are then added in order."""

from ...graph.terms import FLOAT64, INT32, INT64, UINT32
from ...loops import ir
from ...loops.analysis import Phase
from . import memory
from .elements import Place
from .entry import Header
from .reductions import ReductionPrinter
from .scratch import FEW_PLACES, PLACE_COPIES
from .vectors import Vector
from .widths import WIDEST


class TallyPrinter(ReductionPrinter):
    def _tally(self, place: Place, loop: int, tally: ir.Selection) -> None:
        builder, count = self.builder, self.sizes[tally.k.slot]
        # An addition waits for the last one to its place, so neighbouring lanes take copies of a short table.
        copies = (count <= FEW_PLACES).where(builder.literal(PLACE_COPIES), 1)
        nothing = builder.literal(-0.0, FLOAT64)
        with builder.count(self.zero, count * copies + WIDEST) as slot:
            memory.overwrite(nothing, self._sum_at(slot))

        def visit(at: Place) -> None:
            self._compute(at, self.schedule.loop_results(loop))
            self._add_lanes(at, at.values[tally.position], at.values[tally.value], count, copies)

        self._compute(place, self.schedule.loop_results(loop))
        with builder.when(~self._in_phase(Phase.FINISH)), self._leading_axes(place, loop) as inner:
            self._each_element(inner, loop, self.box[self.kernel.loops[loop].axes[-1]], visit)

        def saved(split: Vector, slot: Vector) -> str:
            return builder.element(self._pointer(Header.PARTIALS), FLOAT64, split * count + slot)

        with self._saved_splits() as split, builder.count(self.zero, count) as slot:
            self._add(slot * copies, memory.load(builder, FLOAT64, saved(split, slot)))
        assert tally.values is not None
        with builder.count(self.zero, count) as slot:
            total = builder.variable(nothing)
            with builder.count(slot * copies, (slot + 1) * copies) as copy:
                total.set(total.get() + memory.load(builder, FLOAT64, self._sum_at(copy)))
            with builder.when(self._in_phase(Phase.PARTIAL)):
                memory.overwrite(total.get(), saved(self.split, slot))
            with builder.when(~self._in_phase(Phase.PARTIAL)):
                memory.overwrite(total.get(), builder.element(self.buffers[tally.values], FLOAT64, slot))

    def _sum_at(self, slot: Vector) -> str:
        return self.builder.element(self.regions["values"], FLOAT64, slot.cast(INT64))

    def _add(self, slot: Vector, amount: Vector) -> None:
        pointer = self._sum_at(slot)
        memory.overwrite(memory.load(self.builder, FLOAT64, pointer) + amount, pointer)

    def _add_lanes(self, at: Place, places: Vector, amounts: Vector, count: Vector, copies: Vector) -> None:
        builder, width, copies = self.builder, at.lanes.width, copies.cast(INT32)
        inside = (places.cast(UINT32) < count.cast(UINT32)).splat(width)
        if at.lanes.used is not None:
            inside &= at.lanes.mask(builder)
        # A lane that has no place gets a spare one, since a branch for each would often be mispredicted.
        lanes = memory.lane_numbers(builder, width, INT32)
        slots = inside.where(places * copies + (lanes & (copies - 1)), count.cast(INT32) * copies + lanes)
        with builder.when(inside.any()):
            for lane in map(builder.literal, range(width)):
                self._add(slots.cast(UINT32).lane(lane), amounts.lane(lane))
