"""Finding the steps of a plan that can share a sweep."""

import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...backends.cpu.copies import COPIES, copies
from ...backends.cpu.courses import Course, Marks
from ...backends.cpu.memory import CACHE_LINE
from ...backends.cpu.relay import Rewind, Route
from ...backends.cpu.stages import Layout, Stage, stage_of
from ...graph.outline import Outline
from ...loops.ir import accesses, strides_of
from ...planner.plan import Plan, Step
from ..places import Copy, Places
from .planes import Planes
from .running import Call, Sweep

MIN_BYTES = 2 << 20  # less stays in cache anyway
LOOK_AHEAD = 16  # steps; a sweep takes as long to plan as they do, so first look for another large one
# A sweep that overwrites an input cannot be interrupted, so it must be short.
MAX_TRAFFIC = 32 << 30
MAX_STAGES = 128
MAX_STACK = 32  # planes that a sweep takes side by side
# Where all steps go down columns, a slice takes so many rows, or calling it would cost more than its work.
COLUMN_ROWS = 64
MAX_COLUMN_SLICE = 512 << 10  # bytes

Stager = Callable[..., Stage | None]


class _Draft:
    """A sweep of as many steps as can take one course."""

    def __init__(self, plan: Plan, first: int, course: Course, places: Places, stage_of: Stager) -> None:
        self._course, self._places, self._stage_of = course, places, stage_of
        self._calls: list[tuple[Call, Stage, Marks]] = []
        self._outputs: list[tuple[int, int]] = []
        self._temporaries: list[int] = []
        self._traffic = self.length = used = calls = 0
        for number, step in enumerate(plan.steps[first:], first):
            if not self._add_step(number, step):
                break
            self._outputs += [(output.entry, places.of(output.entry)) for output in step.outputs]
            places.release(step, plan.retained)
            self.length, used, calls = self.length + 1, len(places.all), len(self._calls)
            self._temporaries = places.temporaries
            if self._calls[-1][1].is_split:  # its parts are merged after the sweep
                break
        del self._calls[calls:], places.all[used:]  # those of the step that could not join

    def _layouts(self, places: Iterable[int]) -> tuple[Layout, ...]:
        return tuple([self._places.all[place].layout for place in places])

    def _add_stage(self, call: Call, stage: Stage | None) -> bool:
        if (
            stage is None
            or (marks := self._course.add(stage, call.places, self._layouts(call.places))) is None
        ):
            return False
        self._calls.append((call, stage, marks))
        # A face spans much, but touches little.
        self._traffic += min(stage.across.traffic, CACHE_LINE * stage.work)
        return len(self._calls) <= MAX_STAGES and self._traffic <= MAX_TRAFFIC

    def _add_copy(self, copy: Copy) -> bool:
        places, source, target = copy
        dtype, layouts = self._places.all[places[0]].dtype, self._layouts(places)
        for name, kernel, sizes in copies(source, target, dtype, layouts[1].plane):
            stage = self._stage_of(kernel, sizes, layouts) if kernel == COPIES[name] else None
            if not self._add_stage(Call(name, places), stage):
                return False
        return True

    def _add_step(self, number: int, step: Step) -> bool:
        if (placed := self._places.for_step(step)) is None or not all(map(self._add_copy, placed.before)):
            return False
        stage = self._stage_of(*step.lowered[:2], self._layouts(placed.own))
        if stage is None or not self._add_stage(Call(number, placed.own), stage):
            return False
        return not (placed.after and stage.is_split) and all(map(self._add_copy, placed.after))

    def gains(self, large: Container[int | str]) -> bool:
        """Whether some of these large steps share a buffer."""
        used = [set(call.places) for call, _, _ in self._calls if call.step in large]
        return sum(map(len, used)) > len(set().union(*used))

    def finish(self) -> Sweep:
        places, (calls, stages, marks) = tuple(self._places.all), zip(*self._calls)
        written = {
            call.places[reach.buffer]
            for call, stage in zip(calls, stages)
            for reach in stage.within.reaches
            if reach.writes
        }
        overwrites = not all(places[place].is_new for place in written)
        route = Route(stages, marks, list(self._rewinds(calls, stages[-1])))
        return Sweep(self.length, places, tuple(self._outputs), overwrites, calls, route)

    def _rewinds(self, calls: Sequence[Call], last: Stage) -> Iterator[Rewind]:
        # Merging the parts of a split sum comes after the sweep, and may read what is the same for all.
        late = {
            calls[-1].places[each.buffer] for each in last.within.reaches if last.is_split and not each.step
        }
        for place, layout in zip(self._temporaries, self._layouts(self._temporaries)):
            if place not in late and (moves := self._course.rewinds(place, layout.plane)) is not None:
                uses = [
                    (n, k)
                    for n, call in enumerate(calls)
                    for k, each in enumerate(call.places)
                    if each == place
                ]
                yield Rewind(moves, layout, uses)


class _Large(NamedTuple):
    entry: int
    pitch: int  # the bytes from one element that a step touches to the next


def _largest(outline: Outline, step: Step) -> _Large | None:
    """The largest entry of which a step touches much. Each element of a column brings a whole cache line."""
    kernel, sizes, inputs, _ = step.lowered
    iterations = math.prod(sizes[: kernel.outer + sum(len(loop.axes) for loop in kernel.loops)])
    entries, large = [*inputs, *(output.entry for output in step.outputs)], []
    for access in accesses(kernel):
        form = outline[entries[access.buffer]][0]
        if form.nbytes >= MIN_BYTES:
            strides = filter(None, strides_of(access.at, sizes).values())
            pitch = min(map(abs, strides), default=1) * form.dtype.itemsize
            if iterations * min(pitch, CACHE_LINE) >= MIN_BYTES:
                large.append(_Large(entries[access.buffer], pitch))
    return max(large, key=lambda each: outline[each.entry][0].nbytes, default=None)


def _courses(
    outline: Outline, planes: Planes, largest: int, threads: int, least_slice: int
) -> Iterator[tuple[Course, Places]]:
    """Those that may suit the largest entry, the best first."""
    form, whole = outline[largest][0], Places(outline, lambda entry: outline[entry][0].size)
    yield Course(Layout(form.nbytes, form.nbytes), threads, least_slice, by_strips=False), whole
    layout = Layout(form.nbytes, planes.size_of(largest) * form.dtype.itemsize)
    if 1 < layout.planes <= MAX_STACK:
        yield Course(layout, threads, least_slice, by_strips=False), Places(outline, planes.size_of)
    if layout.planes > 1:
        yield Course(layout, threads, least_slice, by_strips=True), Places(outline, planes.size_of)


def find_sweeps(outline: Outline, plan: Plan, threads: int) -> dict[int, Sweep]:
    """By the number of their first step."""
    if len(plan.steps) < 2:
        return {}
    found = enumerate(_largest(outline, step) for step in plan.steps)
    large = {number: each for number, each in found if each is not None}
    if len(large) < 2:
        return {}
    sweeps, first, planes = {}, 0, Planes(outline, plan)
    stager = functools.cache(stage_of)  # the steps of a loop have the same stages
    while first < len(plan.steps):
        drafts: list[_Draft] = []
        pitches = [large[number].pitch for number in range(first + 1, first + LOOK_AHEAD) if number in large]
        if first in large and pitches:
            least_slice = min(COLUMN_ROWS * min(pitches), MAX_COLUMN_SLICE)
            staged = functools.partial(stager, least_slice=least_slice)
            for course, places in _courses(outline, planes, large[first].entry, threads, least_slice):
                drafts.append(_Draft(plan, first, course, places, staged))
                if first + drafts[-1].length == len(plan.steps):
                    break
        longest = max(drafts, key=lambda draft: draft.length, default=None)
        if longest and longest.gains(large):
            sweeps[first] = longest.finish()
        first += max(longest.length, 1) if longest else 1
    return sweeps
