"""Printing gates, behind which a vector skips the work that none of its lanes needs."""

from collections.abc import Iterable

from ...graph.terms import BOOL
from ...loops.ir import operands_of
from .builder import Flags, Variable
from .elements import ElementPrinter, Place
from .gates import Gate
from .vectors import Vector


class SkippingPrinter(ElementPrinter):
    skips = True  # False while a body is printed that seldom runs, since branches compile slowly

    def _compute(self, place: Place, wanted: Iterable[int]) -> None:  # type: ignore[override]
        wanted, known = list(wanted), place.values
        # One lane alone would branch unpredictably.
        if self.skips and place.lanes.width > 1 and self.schedule.gates:
            needed = set(self.schedule.needed(wanted, known))
            for gate in self.schedule.gates:
                if (
                    needed.issuperset(gate.results)
                    and self.schedule.homes[min(gate.results)] in place.indices
                ):
                    self._pass_gate(place, gate)
        super()._compute(place, wanted)

    def _holder(self, first: Vector, lanes: int) -> Variable | Flags:
        """For a value that passes a branch."""
        if first.dtype == BOOL:
            return Flags(first, lanes, self.schedule.usual_dtype)
        return self.builder.variable(first, lanes)

    def _pass_gate(self, place: Place, gate: Gate) -> None:
        builder, known, (flags, idle, scalar) = self.builder, place.values, gate.test
        inside = gate.inside.intersection(self.schedule.needed(gate.results, known))
        inputs = {each for number in inside for each in operands_of(self.kernel.values[number])} - inside
        super()._compute(place, inputs)
        lanes = max(known[each].lanes for each in inputs)
        results = {number: self._holder(known[other], lanes) for number, other in gate.results.items()}
        if scalar is None:
            is_needed = (~known[flags] if idle else known[flags]).any()
        else:
            is_needed = known[scalar].where((~known[flags]).any(), known[flags].any())
        with builder.when(is_needed):
            behind = place._replace(values=dict(known))
            super()._compute(behind, results)
            for number, variable in results.items():
                variable.set(behind.values[number])
        known.update({number: variable.get() for number, variable in results.items()})
