"""Running consecutive kernels of a plan as one *sweep* through memory, on the CPU.

Each kernel of a stencil loop would stream its arrays from memory again. In a sweep they take turns on a
band that is in cache (`backends/cpu/wavefront.py`). The kernels and their results are the same.
"""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backends.cpu.courses import Course, Marks
from ..backends.cpu.memory import CACHE_LINE
from ..backends.cpu.relay import Relay, Rewind, Route
from ..backends.cpu.stages import Stage, copy_stages, stage_of
from ..graph.buffers import Buffer
from ..graph.nodes import Node
from ..graph.outline import Outline
from ..planner.plan import Output, Plan, Step
from . import room
from .cpu_support import open_mailboxes, support_code
from .plan_cache import ReadyPlan
from .planes import Planes

if TYPE_CHECKING:
    from .device import Device

MIN_BYTES = 2 << 20  # less stays in cache anyway
LOOK_AHEAD = 16  # steps; a sweep takes as long to plan as they do, so first look for another large one
MAX_EXCESS = 2 << 20  # bytes, by which a sweep's peak may pass that of one kernel after another
# A sweep that overwrites an input cannot be interrupted, so it must be short.
MAX_TRAFFIC = 32 << 30
MAX_STAGES = 128
MAX_STACK = 32  # planes that a sweep takes side by side


class _Call(NamedTuple):
    step: int | None  # its number in the plan, or None for a copy
    buffers: tuple[int, ...]


class Sweep(NamedTuple):
    length: int  # in steps
    buffers: tuple[tuple[int, bool], ...]  # the first entry in each, and whether it has to be allocated
    outputs: tuple[tuple[int, int], ...]  # entries, with their buffers
    overwrites: bool
    calls: tuple[_Call, ...]
    route: Route

    def prepare(
        self, device: "Device", plan: ReadyPlan, slots: dict[int, Any]
    ) -> tuple[Relay, list[tuple[Node, Buffer]]]:
        """The launch, and the buffer that each output gets from it."""
        room.check(device, [slots[entry] for entry, is_new in self.buffers if is_new])
        relay = support_code(device, "relay")
        buffers = [room.allocate(device, slots[e]) if new else slots[e].buffer for e, new in self.buffers]
        addresses, steps, calls = list(map(device.address, buffers)), plan.steps, []
        if plan.shifts:
            addresses = [at + plan.shifts.get(entry, 0) for at, (entry, _) in zip(addresses, self.buffers)]
        for number, places in self.calls:
            if number is None:
                function, bits = support_code(device, "copy"), []
            else:
                kernel, _, _, constants = steps[number].step.lowered
                function = device.function_for(steps[number].key, kernel)
                bits = [slots[entry].bits for entry in constants]
            calls.append((function, [addresses[place] for place in places], bits))
        results = [(slots[entry], buffers[place]) for entry, place in self.outputs]
        launch = Relay(relay, self.route, calls)
        open_mailboxes(device, launch.helpers)
        return launch, results


class _Buffers:
    """The numbered buffers of a sweep. All are there from its start, so a dead one is used again."""

    def __init__(self, outline: Outline, plane_of: Callable[[int], int]) -> None:
        self._outline, self._plane_of = outline, plane_of
        self.places: dict[int, int] = {}  # the buffer of each entry
        self.firsts: list[tuple[int, bool]] = []  # as in `Sweep.buffers`
        self.sizes: list[int] = []
        self.planes: list[int] = []  # in bytes, as the sizes are
        self._holders: list[int] = []  # the latest entry in each
        self._idle: list[int] = []
        self._excess = 0

    def of(self, entry: int, is_new: bool = False) -> int:
        if entry not in self.places:
            self.places[entry] = len(self.firsts)
            self.firsts.append((entry, is_new))
            self._holders.append(entry)
            self.sizes.append(self._outline[entry][0].nbytes)
            self.planes.append(self._plane_of(entry))
        return self.places[entry]

    def take(self, output: Output) -> int | None:
        """None if a new one would raise the peak too far."""
        form = self._outline[output.entry][0]
        idle = {place: self._outline[self._holders[place]][0] for place in self._idle}
        alike = [place for place, old in idle.items() if (old.dtype, old.size) == (form.dtype, form.size)]
        if output.donor is not None:
            place = self.of(output.donor)
        elif alike:
            self._idle.remove(place := alike[-1])
        else:
            self._excess += min(form.nbytes, sum(old.nbytes for old in idle.values()))
            if self._excess > MAX_EXCESS:
                return None
            place = self.of(output.entry, is_new=True)
        self.places[output.entry], self._holders[place] = place, output.entry
        return place

    def release(self, entry: int) -> None:
        if entry in self.places and self._holders[self.places[entry]] == entry:
            self._idle.append(self.places[entry])


class _Draft:
    """A sweep that grows step by step."""

    def __init__(self, outline: Outline, plan: Plan, course: Course, plane_of: Callable[[int], int]) -> None:
        self._outline = outline
        self._plan = plan
        self._course = course
        self._buffers = _Buffers(outline, plane_of)
        self._calls: list[tuple[_Call, Stage, Marks]] = []
        self._traffic = 0

    def _add_stage(self, call: _Call, stage: Stage | None) -> bool:
        if stage is None:
            return False
        if (
            marks := self._course.add(stage, call.buffers, self._buffers.sizes, self._buffers.planes)
        ) is None:
            return False
        self._calls.append((call, stage, marks))
        # A face spans much, but touches little.
        self._traffic += min(stage.across.traffic, CACHE_LINE * stage.work)
        return len(self._calls) <= MAX_STAGES and self._traffic <= MAX_TRAFFIC

    def _add_step(self, number: int) -> bool:
        step, buffers = self._plan.steps[number], self._buffers
        if step.search is not None or any(output.staged for output in step.outputs):
            return False
        places = [buffers.of(entry) for entry in step.lowered.inputs]
        for output in step.outputs:
            if (place := buffers.take(output)) is None:
                return False
            places.append(place)
            if output.inherits is not None:
                old, parts = output.inherits
                call, form = _Call(None, (buffers.of(old), place)), self._outline[old][0]
                layout = form.dtype.itemsize, form.nbytes, buffers.planes[place]
                copies = [each for part in parts for each in copy_stages(part, *layout)]
                if not all(self._add_stage(call, stage) for stage in copies):
                    return False
        sizes, planes = ([each[place] for place in places] for each in (buffers.sizes, buffers.planes))
        stage = stage_of(*step.lowered[:2], sizes, planes)
        return self._add_stage(_Call(number, tuple(places)), stage)

    def grow(self, first: int, large: Container[int]) -> tuple[int, Sweep | None]:
        """How many steps can join, and their sweep if it gains anything."""
        outputs, dead, length, calls, count = [], set(), 0, 0, 0
        for number, step in enumerate(self._plan.steps[first:], first):
            if not self._add_step(number):
                break
            length, calls, count = length + 1, len(self._calls), len(self._buffers.firsts)
            outputs += [(output.entry, self._buffers.places[output.entry]) for output in step.outputs]
            for entry in step.last_read:
                if entry not in self._plan.retained:
                    self._buffers.release(entry)
                    dead.add(entry)
            if self._calls[-1][1].is_split:  # its parts are merged after the sweep
                break
        if not _reuses([call for call, _, _ in self._calls[:calls]], large):
            return length, None
        buffers, (kept, stages, marks) = self._buffers.firsts[:count], zip(*self._calls[:calls])
        overwrites = not all(buffers[place][1] for _, place in outputs)
        holders = {place: entry for entry, place in outputs}
        temporaries = [place for place, entry in holders.items() if buffers[place][1] and entry in dead]
        route = Route(stages, marks, self._rewinds(temporaries, kept, stages[-1]))
        return length, Sweep(length, tuple(buffers), tuple(outputs), overwrites, kept, route)

    def _rewinds(self, temporaries: Sequence[int], calls: Sequence[_Call], last: Stage) -> list[Rewind]:
        # Merging the parts of a split sum comes after the sweep, and may read what is the same for all.
        reaches = last.within.over(calls[-1].buffers).reaches
        late = {reach.buffer for reach in reaches if last.is_split and not reach.step}
        sizes, planes = self._buffers.sizes, self._buffers.planes
        uses = [
            ((stage, n), place) for stage, call in enumerate(calls) for n, place in enumerate(call.buffers)
        ]
        return [
            Rewind(
                moves,
                planes[place],
                sizes[place] // planes[place],
                [use for use, used in uses if used == place],
            )
            for place in temporaries
            if place not in late and (moves := self._course.rewinds(place, planes[place])) is not None
        ]


def _largest(outline: Outline, step: Step) -> int | None:
    """The largest entry of which a step touches much."""
    kernel, sizes, inputs, _ = step.lowered
    iterations = math.prod(sizes[: kernel.outer + sum(len(loop.axes) for loop in kernel.loops)])
    forms = {entry: outline[entry][0] for entry in [*inputs, *(output.entry for output in step.outputs)]}
    large = [entry for entry, f in forms.items() if min(f.size, iterations) * f.dtype.itemsize >= MIN_BYTES]
    return max(large, key=lambda entry: forms[entry].nbytes, default=None)


def _reuses(calls: Sequence[_Call], large: Container[int]) -> bool:
    """Whether large steps share a buffer, without which nothing is gained."""
    used = [set(places) for number, places in calls if number in large]
    return sum(map(len, used)) > len(set().union(*used))


def _drafts(outline: Outline, plan: Plan, planes: Planes, largest: int, threads: int) -> Iterator[_Draft]:
    """One for each course that may suit the largest entry, the best first."""
    nbytes, plane = outline[largest][0].nbytes, planes.bytes_of(largest)
    yield _Draft(
        outline, plan, Course(nbytes, nbytes, threads, False), lambda entry: outline[entry][0].nbytes
    )
    if plane < nbytes <= MAX_STACK * plane:
        yield _Draft(outline, plan, Course(nbytes, plane, threads, False), planes.bytes_of)
    if plane < nbytes:
        yield _Draft(outline, plan, Course(nbytes, plane, threads, True), planes.bytes_of)


def find_sweeps(device: "Device", outline: Outline, plan: Plan) -> dict[int, Sweep]:
    """By the number of their first step."""
    found = enumerate(_largest(outline, step) for step in plan.steps)
    large = {number: entry for number, entry in found if entry is not None}
    if len(large) < 2:
        return {}
    sweeps, first, planes = {}, 0, Planes(outline, plan)
    while first < len(plan.steps):
        length, sweep = 0, None
        if first in large and any(first + ahead in large for ahead in range(1, LOOK_AHEAD)):
            for draft in _drafts(outline, plan, planes, large[first], device.threads()):
                if (grown := draft.grow(first, large))[0] > length:
                    length, sweep = grown
                if first + length == len(plan.steps):
                    break
        if sweep:
            sweeps[first] = sweep
        first += max(length, 1)
    return sweeps
