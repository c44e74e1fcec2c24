"""Printing a tally. Each warp adds into a table of its own, and the tables are then added in order."""

from ...graph.terms import FLOAT64, INT32
from ...loops import ir
from .elements import Place
from .reductions import EACH_PART, FINISHING, ReductionPrinter


class TallyPrinter(ReductionPrinter):
    def _tally(self, place: Place, loop: int, tally: ir.Selection) -> None:
        """A task is a table, and in the second launch a place."""
        builder, places = self.builder, f"a.size{tally.k.slot}"
        tables, nothing = builder.define("auto", "tables", "(f64*)a.partials"), builder.literal(-0.0, FLOAT64)
        with builder.block(f"if ({FINISHING})"):
            total = builder.variable(nothing)
            with builder.loop(EACH_PART):
                builder.line(f"{total.name} += {tables}[p * {places} + task];")
            self._merge_team([total], lambda others: total.set(total.get() + others[0]))
            builder.line(f"if (lane == 0) a.buffer{tally.values}[task] = {total.name};")
        with builder.block("else"):
            table = builder.define("auto", "table", f"{tables} + task * {places}")
            with builder.loop(f"(idx slot = lane; slot < {places}; slot += WARP)"):
                builder.line(f"{table}[slot] = {nothing};")
            self._fill(place.copy(), loop, tally, table)

    def _fill(self, place: Place, loop: int, tally: ir.Selection, table: str) -> None:
        """All lanes go round together, and those beyond the last element add to no place."""
        builder, wanted = self.builder, self.schedule.loop_results(loop)
        (segment,) = self.schedule.loops[loop]
        _, stop, step = self._range(segment)
        self._compute(place, wanted)
        with builder.loop(f"(idx first_count = task * WARP; first_count < {stop}; first_count += {step})"):
            slot = builder.variable(builder.literal(-1, INT32))
            amount = builder.variable(builder.literal(0, FLOAT64))
            with builder.block(f"if (first_count + lane < {stop})"):
                at = self._enter(place, segment, "(first_count + lane)")
                self._compute(at, wanted)
                slot.set(at.values[tally.position])
                amount.set(at.values[tally.value])
            are_equal = "true" if self.schedule.homes[tally.value] == ir.TOP else "false"
            builder.line(f"tally<{are_equal}>({table}, a.size{tally.k.slot}, {slot.name}, {amount.name});")
