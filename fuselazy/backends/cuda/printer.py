"""The loop IR as CUDA C++: one `__global__` function, after the preamble."""

import contextlib
import functools

from ...loops import ir
from ..printing import States, all_variables, get_state, set_state
from .arguments import struct_text
from .compiler import hand_written
from .elements import Place
from .packs import Bundle
from .reductions import EACH_PART, FINISHING
from .schedule import BUNDLE, Segment
from .selection import SelectionPrinter
from .tallies import TallyPrinter

ENTRY = "fused"


@functools.cache
def preamble() -> str:
    return hand_written("preamble.cuh")


def kernel_text(kernel: ir.Kernel, entry: str = ENTRY, index_bits: int = 32) -> str:
    """Without the preamble."""
    return f"typedef i{index_bits} idx;\n\n{_Printer(kernel).text(entry)}"


def cuda_text(kernel: ir.Kernel, index_bits: int = 32) -> str:
    return f"{preamble()}\n{kernel_text(kernel, ENTRY, index_bits)}"


class _Printer(SelectionPrinter, TallyPrinter):
    def text(self, entry: str) -> str:
        builder, schedule, threads = self.builder, self.schedule, self.schedule.threads
        # With no second bound, the compiler would spill a few registers to fit more blocks.
        with builder.block(
            f'extern "C" __global__ void __launch_bounds__({threads}, 1) {entry}(const Arguments a)'
        ):
            thread = f"idx(blockIdx.x) * (int(blockDim.x) * {schedule.turns}) + int(threadIdx.x)"
            if schedule.has_teams:
                builder.line("const int team = 1 << a.team_shift, lane = threadIdx.x & (team - 1);")
                thread = f"({thread}) >> a.team_shift"
            builder.line(f"const idx task = a.first_task + ({thread});")
            builder.line("if (task >= a.tasks) return;")
            if schedule.parted is None:
                builder.line("const idx item = task;")
            else:
                builder.line("const idx part = quotient(task, a.per_part);")
                builder.line("const idx item = task - part * a.per_part.value;")
            self._task(Place({ir.TOP: "0"}, {}, alone=not schedule.has_teams))
        return f"{struct_text(schedule)}\n{builder.text()}"

    def _task(self, place: Place) -> None:
        schedule = self.schedule
        if schedule.main_loop is not None and (
            schedule.splits or schedule.column is not None or self.kernel.running
        ):
            self._main_loop(self._enter(place, schedule.outer[0], "item"), schedule.main_loop)
            return
        wanted = self.kernel.stored_values
        if any(store.at.home == ir.TOP for store in self.kernel.stores):
            self._compute(place, wanted)
            self._store(place, [ir.TOP])
        if schedule.turns > 1:
            self._take_turns(place, schedule.outer[0], wanted)
        else:
            self._visit(place, schedule.outer[0], "item", wanted, lambda at: self._outer_segment(at, 1))

    def _take_turns(self, place: Place, segment: Segment, wanted: list[int]) -> None:
        """No store comes before the last load. A turn past the end repeats the first, and stores nothing."""
        builder, turns = self.builder, self.schedule.turns
        stores = [store for store in self.kernel.stores if store.at.home != ir.TOP]
        kept = {store: builder.array(self.kernel.values[store.value].dtype, turns) for store in stores}
        count = f"(task + turn * {self.schedule.threads})"
        with builder.unrolled(turns, "turn"):
            valid = builder.define("idx", "count", f"{count} < a.tasks ? {count} : task")
            at = self._enter(place, segment, valid)
            self._compute(at, wanted)
            for store, array in kept.items():
                builder.line(f"{array}[turn] = {at.values[store.value]};")
        with builder.unrolled(turns, "turn"), builder.block(f"if ({count} < a.tasks)"):
            at = self._enter(place, segment, count)
            for store, array in kept.items():
                builder.line(f"{self._target(at, store)} = {array}[turn];")

    def _outer_segment(self, place: Place, depth: int) -> None:
        if depth == len(self.schedule.outer):
            return
        segment, wanted = self.schedule.outer[depth], self.kernel.stored_values
        with self._each_count(segment) as count:
            self._visit(place, segment, count, wanted, lambda at: self._outer_segment(at, depth + 1))

    def _main_loop(self, place: Place, loop: int) -> None:
        builder, schedule = self.builder, self.schedule
        is_live = "true"
        if schedule.staged:  # a thread beyond the last row helps with the tiles, and stores nothing
            rows = self.kernel.outer - 1
            is_live = builder.define("bool", "live", f"{place.indices[rows]} < a.size{rows}")
            place.indices[rows] = builder.define("idx", "index", f"{is_live} ? {place.indices[rows]} : 0")
        if schedule.tally is not None:
            self._tally(place, loop, schedule.tally)
        elif self.kernel.selection is not None:
            self._select(place, loop, self.kernel.selection, is_live)
        elif schedule.column is not None:
            self._columns(place, loop, schedule.column)
        else:
            states, inner = self._new_states(loop), place.copy()
            with builder.block(f"if (!({FINISHING}))"):
                self._compute(inner, schedule.loop_results(loop))
                self._reduce_into(inner, loop, states)
            self._conclude(place, loop, states, is_live)

    def _columns(self, place: Place, loop: int, axis: int) -> None:
        builder, schedule = self.builder, self.schedule
        first = builder.define("idx", "first", f"{place.indices.pop(axis)} * {BUNDLE}")
        used = builder.define("int", "used", f"at_most(a.size{axis} - {first}, {BUNDLE})")

        def enter(around: Place) -> Place:
            at = around.copy()
            at.indices[axis] = builder.define("idx", "index", f"{first} + at_most(column, {used} - 1)")
            return at

        bundle = Bundle("column", (axis,), enter)
        bundled, inner = self._new_states(loop, bundle), place.copy()
        with builder.block(f"if (!({FINISHING}))"):
            self._compute(inner, schedule.loop_results(loop))
            self._reduce_bundle(inner, loop, bundle, bundled)
        with builder.loop(f"(int column = 0; column < {used}; ++column)"):
            states = self._new_states(loop)
            set_state(all_variables(states), get_state(all_variables(bundled)))
            self._conclude(enter(place), loop, states, "true", bundle)

    def _conclude(
        self, place: Place, loop: int, states: States, is_live: str, bundle: Bundle | None = None
    ) -> None:
        """Merge the parts and the team, and then save the states or else store what follows from them."""
        builder, variables = self.builder, all_variables(states)
        merge = functools.partial(self._merge, loop, states)

        def saved(part: str) -> list[str]:
            return [self._partial(slot, part, v.dtype, bundle) for slot, v in enumerate(variables)]

        with contextlib.ExitStack() as nest:
            if self.schedule.splits:
                with builder.block(f"if ({FINISHING})"), builder.loop(EACH_PART):
                    merge([builder.value(v.dtype, text) for v, text in zip(variables, saved("p"))])
                self._merge_main_team(loop, variables, merge)
                self._save(variables, saved("part"))
                nest.enter_context(builder.block(f"else if (lane == 0 && {is_live})"))
            place = Place(place.indices, self._results(loop, states), alone=True)
            self._compute(
                place, [store.value for store in self.kernel.stores if store.at.home < self.kernel.outer]
            )
            self._store(place, range(ir.TOP, self.kernel.outer))
