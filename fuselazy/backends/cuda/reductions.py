"""Printing reductions: each thread reduces its own counts, and then its team merges in a fixed order."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...graph.ranges import RUN_END_SPAN, RUN_FIRST_SPAN
from ...graph.reducers import BLOCK, REDUCERS, State
from ...graph.terms import DType
from ...loops.analysis import Phase
from ...loops.ir import Load
from ..printing import States, all_variables, get_state, set_state
from .arguments import count_name
from .builder import Scalar, Variable, type_name
from .elements import Place
from .packs import Bundle, PackPrinter, Then
from .schedule import BUNDLE, LIGHT_BODY, MAX_AHEAD_BYTES, THREADS, TILE, UNROLL, WARP, Segment

FINISHING = f"a.phase == {Phase.FINISH.value}"
EACH_PART = "(idx p = lane; p < a.parts; p += team)"

Merge = Callable[[list[Scalar]], None]


class Block(NamedTuple):
    """Counts of a loop's last segment that a thread reduces in one go."""

    place: Place
    first: str
    steps: str
    step: str
    tile: str | None  # the count at which the tile in shared memory begins


class ReductionPrinter(PackPrinter):
    def _new_states(self, loop: int, bundle: Bundle | None = None) -> States:
        return {
            number: self._variables(self._first_state(self.schedule.outer_reducer(value), value), bundle)
            for number, value in self.schedule.reductions[loop].items()
        }

    def _variables(self, first: State, bundle: Bundle | None) -> list[Variable]:
        builder = self.builder
        if bundle is None:
            return list(map(builder.variable, first))
        variables = [
            Variable(builder, v.dtype, f"{builder.array(v.dtype, BUNDLE)}[{bundle.member}]") for v in first
        ]
        with self._members(bundle):
            set_state(variables, first)
        return variables

    def _range(self, segment: Segment) -> tuple[str, str, str]:
        """The counts that this thread takes. Parts and lanes interleave, so neighbours read neighbours."""
        start, step = ("lane", "team") if segment.shared else ("0", "1")
        if segment == self.schedule.parted:
            start, step = f"part * {step} + {start}", f"a.parts * {step}"
        return start, f"a.{count_name(self.schedule, segment)}", step

    @contextlib.contextmanager
    def _each_count(self, segment: Segment) -> Iterator[str]:
        (start, stop, step), count = self._range(segment), self.builder.name("q")
        with self.builder.loop(f"(idx {count} = {start}; {count} < {stop}; {count} += {step})"):
            yield count

    def _partial(self, variable: object, part: str, dtype: DType, bundle: Bundle | None = None) -> str:
        """A place in the saved states, which lie by variable, part and result."""
        variable = f"({variable} * {BUNDLE} + {bundle.member})" if bundle else variable
        table = f"a.partials + {variable} * a.parts * a.per_part.value"
        return f"(({type_name(dtype)}*)({table}))[{part} * a.per_part.value + item]"

    def _loop(self, place: Place, loop: int) -> dict[int, Scalar]:
        states = self._new_states(loop)
        self._reduce_into(place, loop, states)
        if self.schedule.loops[loop][-1].shared:
            self._merge_team(all_variables(states), functools.partial(self._merge, loop, states))
        return self._results(loop, states)

    def _reduce_into(self, place: Place, loop: int, states: States, bundle: Bundle | None = None) -> None:
        reductions = self.schedule.reductions[loop]
        with self._blocks(place, loop, bundle) as block:
            running = dict(states)
            for number, value in reductions.items():
                if (reducer := REDUCERS[value.reducer]).total:
                    running[number] = self._variables(self._first_state(reducer, value), bundle)

            def take(at: Place) -> None:
                for number, value in reductions.items():
                    set_state(running[number], self._step(at, value, get_state(running[number])))
                for store in self.kernel.running:
                    if store.value in reductions:
                        so_far = self._results(loop, running)[store.value]
                        self.builder.line(f"{self._target(at, store)} = {so_far};")

            self._each_element(block, loop, take, bundle)
            with self._members(bundle):
                for number, value in reductions.items():
                    reducer, total = REDUCERS[value.reducer], self.schedule.outer_reducer(value)
                    if reducer.total:
                        result = reducer.finalise(get_state(running[number]))
                        set_state(states[number], total.step(get_state(states[number]), result))

    def _reduce_bundle(self, place: Place, loop: int, bundle: Bundle, into: States) -> None:
        """The caller's loop over the members is not unrolled, so its states cannot stay in registers."""
        states = self._new_states(loop, bundle)
        self._reduce_into(place, loop, states, bundle)
        with self._members(bundle):
            set_state(all_variables(into), get_state(all_variables(states)))

    @contextlib.contextmanager
    def _blocks(self, place: Place, loop: int, bundle: Bundle | None = None) -> Iterator[Block]:
        builder, (*leading, segment) = self.builder, self.schedule.loops[loop]
        with contextlib.ExitStack() as nest:
            for each in leading:
                place = self._enter(place, each, nest.enter_context(self._each_count(each)))
                if bundle is None:
                    self._compute(place, self.schedule.loop_results(loop))
                    self._store(place, each.axes)
            start, stop, step = self._range(segment)
            tile = None
            if loop == self.schedule.main_loop and self.kernel.ranges is not None:
                start, stop = nest.enter_context(self._spans(place, self.kernel.ranges.buffer))
            elif loop == self.schedule.main_loop and self.schedule.staged:
                tile, stop = nest.enter_context(self._tiles(place, segment, stop))
                start, step = tile, "1"
            count, most = builder.name("q"), max(1, BLOCK // segment.width)
            with builder.loop(f"(idx {count} = {start}; {count} < {stop}; {count} += ({step}) * {most})"):
                steps = builder.define("int", "steps", f"steps_below<idx>({count}, {stop}, {step}, {most})")
                yield Block(place, count, steps, step, tile)

    @contextlib.contextmanager
    def _spans(self, place: Place, buffer: int) -> Iterator[tuple[str, str]]:
        """This part's first count in each of the row's spans, and the span's stop."""
        builder, table = self.builder, f"a.buffer{buffer}"
        run = builder.define("auto", "run", f"{table} + {table}[{place.indices[0]}]")
        with builder.loop(f"(i64 span = {run}[{RUN_FIRST_SPAN}]; span < {run}[{RUN_END_SPAN}]; span += 2)"):
            start = builder.define("idx", "start", f"first_of_part({table}[span], part, a.parts)")
            yield start, builder.define("idx", "stop", f"{table}[span + 1]")

    @contextlib.contextmanager
    def _tiles(self, place: Place, segment: Segment, count: str) -> Iterator[tuple[str, str]]:
        """The block's threads bring each tile of the other side into shared memory, and all then read it."""
        builder, staged = self.builder, self.schedule.staged
        members = " ".join(
            f"{type_name(self.kernel.values[number].dtype)} value{number};" for number in staged
        )
        builder.line(f"struct alignas(16) Site {{ {members} }};")
        builder.line(f"__shared__ Site sites[{TILE}];")
        with builder.loop(f"(idx tile = part * {TILE}; tile < {count}; tile += a.parts * {TILE})"):
            used = builder.define("int", "used", f"at_most({count} - tile, {TILE})")
            with builder.loop(f"(int site = threadIdx.x; site < {used}; site += {self.schedule.threads})"):
                at = self._enter(place, segment, "(tile + site)")
                self._compute(at, staged)
                for number in staged:
                    builder.line(f"sites[site].value{number} = {at.values[number]};")
            builder.line("__syncthreads();")
            yield "tile", f"tile + {used}"
            builder.line("__syncthreads();  // before the next tile overwrites this one")

    def _each_element(self, block: Block, loop: int, take: Then, bundle: Bundle | None = None) -> None:
        builder, schedule = self.builder, self.schedule
        segment, wanted, k = schedule.loops[loop][-1], schedule.loop_results(loop), builder.name("k")
        if bundle is None and (inner := schedule.bundled_loop(segment)) is not None:
            self._each_bundle(block, segment, inner, wanted, take)
            return
        if loop == schedule.main_loop and (loads := self._loads_ahead(segment)):
            self._scan_block(block, loop, loads, take)
            return
        with self._each_step(block, segment, k):
            self._at_step(block, loop, k, take, bundle)

    def _loads_ahead(self, segment: Segment) -> list[int]:
        """The compiler cannot rule out that a scan stores where it loads, and would keep them in order."""
        if not self.kernel.running or not self._is_light(segment):
            return []
        loads = {
            number: value.dtype.itemsize
            for number, value in enumerate(self.kernel.values)
            if isinstance(value, Load) and value.at.home == segment.axes[-1]
        }
        return list(loads) if sum(loads.values()) <= MAX_AHEAD_BYTES else []

    def _scan_block(self, block: Block, loop: int, loads: list[int], take: Then) -> None:
        builder, segment = self.builder, self.schedule.loops[loop][-1]
        kept = {number: builder.array(self.kernel.values[number].dtype, BLOCK) for number in loads}
        with builder.unrolled(BLOCK) as k:
            count = f"({block.first} + at_most({k}, {block.steps} - 1) * {block.step})"
            at = self._enter(block.place, segment, count)
            self._compute(at, loads)
            for number, array in kept.items():
                builder.line(f"{array}[{k}] = {at.values[number]};")
        with builder.unrolled(BLOCK) as k, builder.block(f"if ({k} < {block.steps})"):
            place = block.place.copy()
            for number, array in kept.items():
                place.values[number] = builder.value(self.kernel.values[number].dtype, f"{array}[{k}]")
            self._at_step(block._replace(place=place), loop, k, take)

    def _each_step(self, block: Block, segment: Segment, k: str) -> contextlib.AbstractContextManager[None]:
        return self.builder.loop(
            f"(int {k} = 0; {k} < {block.steps}; ++{k})", UNROLL if self._is_light(segment) else 1
        )

    def _at_step(self, block: Block, loop: int, k: str, take: Then, bundle: Bundle | None = None) -> None:
        segment, wanted = self.schedule.loops[loop][-1], self.schedule.loop_results(loop)
        place, count = block.place.copy(), f"({block.first} + {k} * {block.step})"
        for number in self.schedule.staged if block.tile else ():
            text = f"sites[int({block.first} - {block.tile}) + {k}].value{number}"
            place.values[number] = self.builder.value(self.kernel.values[number].dtype, text)
        if bundle is None:
            self._visit(place, segment, count, wanted, take)
        else:
            self._visit_bundle(place, segment, count, wanted, take, bundle)

    def _each_bundle(self, block: Block, segment: Segment, inner: int, wanted: list[int], take: Then) -> None:
        builder, k, member = self.builder, self.builder.name("k"), self.builder.name("member")
        with builder.loop(f"(int {k} = 0; {k} < {block.steps}; {k} += {BUNDLE})"):
            count = f"({block.first} + at_most({k} + {member}, {block.steps} - 1) * {block.step})"
            bundle = Bundle(member, segment.axes, lambda place: self._enter(place, segment, count))
            states = self._new_states(inner, bundle)
            self._reduce_bundle(block.place, inner, bundle, states)
            with builder.loop(
                f"(int {member} = 0; {member} < at_most({block.steps} - {k}, {BUNDLE}); ++{member})"
            ):
                at = bundle.enter(block.place)
                at.values.update(self._results(inner, states))
                self._compute(at, wanted)
                take(at)

    def _is_light(self, segment: Segment) -> bool:
        """Whether to unroll it, so that a thread which loads single elements has several on their way."""
        axis = segment.axes[-1]
        is_plain = segment.width == 1 and axis not in self.schedule.anchors
        return is_plain and self.schedule.costs[axis] < LIGHT_BODY

    def _save(self, variables: Sequence[Variable], partials: Sequence[str]) -> None:
        """In a launch that leaves parts to merge. An `else` may follow."""
        with self.builder.block(f"if (lane == 0 && a.phase == {Phase.PARTIAL.value})"):
            for variable, partial in zip(variables, partials):
                self.builder.line(f"{partial} = {variable.name};")

    def _merge_main_team(self, loop: int, variables: Sequence[Variable], merge: Merge) -> None:
        """Even if the threads did not share the loop, they share its parts in the second launch."""
        with self.builder.block(f"if ({'true' if self.schedule.loops[loop][-1].shared else FINISHING})"):
            self._merge_team(variables, merge)

    def _merge_team(self, variables: Sequence[Variable], merge: Merge) -> None:
        """Afterwards every thread of the team has the same state."""
        builder = self.builder
        distance = builder.name("distance")
        with builder.loop(f"(int {distance} = 1; {distance} < team && {distance} < WARP; {distance} *= 2)"):
            merge([builder.value(v.dtype, f"from_partner({v.name}, {distance}, team)") for v in variables])
        with builder.block("if (team > WARP)"):
            boxes = [builder.name("warps") for _ in variables]
            for variable, box in zip(variables, boxes):
                builder.line(f"__shared__ {type_name(variable.dtype)} {box}[{THREADS // WARP}];")
                builder.line(f"if (lane % WARP == 0) {box}[lane / WARP] = {variable.name};")
            builder.line("__syncthreads();")
            for variable, box in zip(variables, boxes):
                builder.line(f"{variable.name} = {box}[0];")
            with builder.loop("(int warp = 1; warp < team / WARP; ++warp)"):
                merge([builder.value(v.dtype, f"{box}[warp]") for v, box in zip(variables, boxes)])
            builder.line("__syncthreads();  // before the boxes are used again")
        with builder.block("else if (team > 1)"):
            for variable in variables:
                builder.line(f"{variable.name} = from_leader({variable.name}, team);")
