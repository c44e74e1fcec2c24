"""Printing gates, behind which a vector skips the work that none of its lanes needs."""

from collections.abc import Iterable

from ...graph.operations import OPERATIONS
from ...graph.terms import BOOL
from ...loops.ir import Gather, operands_of
from .builder import Flags, Variable
from .elements import Place
from .gates import Gate, Halo
from .pixels import PixelPrinter
from .vectors import Vector


class SkippingPrinter(PixelPrinter):
    skips = True  # False while a body is printed that seldom runs, since branches compile slowly

    def _compute(self, place: Place, wanted: Iterable[int]) -> None:  # type: ignore[override]
        wanted, known = list(wanted), place.values
        # One lane alone would branch unpredictably.
        if self.skips and place.lanes.width > 1 and self.schedule.gates:
            needed = set(self.schedule.needed(wanted, known))
            for gate in self.schedule.gates:
                is_here = self.schedule.homes[min(gate.results)] in place.indices
                if is_here and needed.issuperset(gate.results):
                    self._pass_gate(place, gate)
        halo, is_whole = self.schedule.halo, place.lanes.width > 1 and place.lanes.used is None
        if self.skips and halo and is_whole and halo.results.keys() <= set(wanted).difference(known):
            self._pass_halo(place, halo)
        super()._compute(place, wanted)

    def _holder(self, first: Vector, lanes: int) -> Variable | Flags:
        """For a value that passes a branch."""
        if first.dtype == BOOL:
            return Flags(first, lanes, self.schedule.usual_dtype)
        return self.builder.variable(first, lanes)

    def _pass_gate(self, place: Place, gate: Gate) -> None:
        known, (flags, idle, scalar) = place.values, gate.test
        inside = gate.inside.intersection(self.schedule.needed(gate.results, known))
        inputs = {each for number in inside for each in operands_of(self.kernel.values[number])} - inside
        super()._compute(place, inputs)
        loads = [value.at for each in inside if isinstance(value := self.kernel.values[each], Gather)]
        moves = any(at.moves_on(place.vector_axis) for at in loads)
        lanes = place.lanes.width if moves else max(known[each].lanes for each in inputs)
        results = {number: self._holder(known[other], lanes) for number, other in gate.results.items()}
        if scalar is None:
            is_needed = (~known[flags] if idle else known[flags]).any()
        else:
            is_needed = known[scalar].where((~known[flags]).any(), known[flags].any())
        # With a test that is the same in all lanes, guards and blends behind the branch fall away.
        is_uniform = scalar is None and known[flags].lanes == 1
        given = {flags: self._literal(not idle, BOOL)} if is_uniform else {}
        self._replace_if(is_needed, place, results, given)

    def _pass_halo(self, place: Place, halo: Halo) -> None:
        """The first lane tells whether the last is in the same row."""
        known, width, (at, mask, limit, kept) = place.values, place.lanes.width, halo
        super()._compute(place, [*kept.values(), mask, limit])
        results = {number: self._holder(known[other], width) for number, other in kept.items()}
        first, step = self._offset(place, at)[0], self._stride(at.last_step)
        is_clear = OPERATIONS["in_row"].formula(first, known[mask], known[limit] - step * (width - 1))
        self._replace_if(~is_clear, place, results, {})

    def _replace_if(
        self, is_needed: Vector, place: Place, results: dict[int, Variable | Flags], given: dict[int, Vector]
    ) -> None:
        """They stand for the values with their numbers, which are computed only if that is needed."""
        with self.builder.when(is_needed):
            behind = place._replace(values=place.values | given)
            super()._compute(behind, results)
            for number, variable in results.items():
                variable.set(behind.values[number])
        place.values.update({number: variable.get() for number, variable in results.items()})
