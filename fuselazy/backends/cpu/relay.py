"""Running the stages of a wavefront: a small compiled loop calls their kernels, one slice after another."""

import enum
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ...graph.buffers import Buffer, address_of
from ...graph.formulas import minimum
from ...graph.terms import BYTE, INT32, INT64
from ...loops.analysis import Phase
from . import memory
from .builder import Builder
from .compiler import Function
from .courses import Marks
from .entry import SIGNATURE, Header, taking_tasks
from .launch import TURN_WORK, Launch, Template, header
from .stages import Layout, Stage
from .target import Target
from .vectors import Vector
from .wavefront import Counts, Pass

_LINE = memory.Lanes(memory.CACHE_LINE)
_NOTHING = numpy.zeros((1, 1), INT64)  # as marks, it leaves all to the last row


class _Word(enum.IntEnum):
    """The relay's arguments. A task is a slab, a seam or the rim, and goes through some rows of the marks."""

    FIRST_ROW = len(Header)
    ROWS = enum.auto()
    STRIP = enum.auto()  # the row of `STRIPS` for this round
    MARKS = enum.auto()  # a row says how many slices of each stage are done, or planes
    STRIPS = enum.auto()  # the same for whichever of the two the marks do not count
    CALLS = enum.auto()  # each slab has a copy of them, since a kernel counts its tasks in its arguments
    CALL_WORDS = enum.auto()
    MOVES = enum.auto()  # after each row, a `_Move` for each rewound buffer
    USES = enum.auto()  # for each of those, a count and then the words of the calls that hold its address
    STAGES = enum.auto()
    ROWS_PER_SLAB = enum.auto()
    REWOUND = enum.auto()
    MARKS_PLANES = enum.auto()


class _Call(enum.IntEnum):
    FUNCTION = 0
    TASKS_PER_SLICE = 1
    SLICES = 2
    PLANES = 3
    PLANE_LENGTH = 4
    LENGTH = 5
    ARGUMENTS = 6


class _Move(enum.IntEnum):
    START = 0
    STOP = 1
    DISTANCE = 2
    PLANE = 3  # in bytes; each has a window
    PLANES = 4


class Rewind(NamedTuple):
    moves: Counts  # as `Front.rewinds` gives them
    layout: Layout
    uses: Sequence[tuple[int, int]]  # each stage that takes the buffer, and as which of its own


def relay_text(target: Target) -> str:
    builder = Builder(target, {})
    zero = builder.literal(0)

    def word(pointer: str, index: int) -> Vector:
        return memory.load(builder, INT64, builder.word(pointer, index))

    def address(pointer: str, index: int) -> str:
        return builder.load_pointer(builder.word(pointer, index))

    def span(table: _Word, row: Vector, stage: Vector) -> list[Vector]:
        marks, stages = address("%arguments", table), word("%arguments", _Word.STAGES)
        pointers = [builder.element(marks, INT32, each * stages + stage) for each in (row, row + 1)]
        return [memory.load(builder, INT32, each).cast(INT64) for each in pointers]

    def put(value: Vector, pointer: str, index: int) -> None:
        memory.store(value, builder.word(pointer, index))

    def run(call: str, start: Vector, stop: Vector) -> None:
        with builder.when(start < stop):
            arguments, tasks = builder.word(call, _Call.ARGUMENTS), word(call, _Call.TASKS_PER_SLICE)
            put(start * tasks, arguments, Header.NEXT_TASK)
            put(stop * tasks, arguments, Header.TASKS)
            builder.result(f"call i64 {address(call, _Call.FUNCTION)}(ptr {arguments}, ptr %scratch, i64 0)")

    def run_planes(call: str, planes: Sequence[Vector], start: Vector, stop: Vector) -> None:
        """In the rim, planes and slices go on at the beginning."""
        with builder.when(start < stop), builder.count(planes[0], planes[1]) as plane:
            count, length, slices = (word(call, n) for n in (_Call.PLANES, _Call.PLANE_LENGTH, _Call.SLICES))
            first = (plane < count).where(plane, plane - count) * length
            put(first, call, _Call.ARGUMENTS + Header.FIRST)
            put(first + length, call, _Call.ARGUMENTS + Header.STOP)
            run(call, start, minimum(stop, slices))
            run(call, zero, stop - slices)

    def rewind(move: str, uses: str, calls: str) -> None:
        """Copy a window, which a lap never leaves on itself, and move the address in every call."""
        distance = word(move, _Move.DISTANCE)
        with builder.when(distance != 0):
            buffer = address(builder.element(calls, INT64, word(uses, 1)), 0)
            with (
                builder.count(zero, word(move, _Move.PLANES)) as plane,
                builder.count(word(move, _Move.START), word(move, _Move.STOP), memory.CACHE_LINE) as index,
            ):
                source = builder.element(buffer, BYTE, plane * word(move, _Move.PLANE) + index)
                line = memory.load(builder, BYTE, source, 1, _LINE)
                memory.store(line, builder.element(source, BYTE, distance), 1, _LINE)
            with builder.count(zero, word(uses, 0)) as use:
                holder = builder.element(calls, INT64, word(builder.element(uses, INT64, use), 1))
                put(word(holder, 0) + distance, holder, 0)

    with taking_tasks(builder) as task:
        calls = address("%arguments", _Word.CALLS)
        calls = builder.element(calls, INT64, task * word("%arguments", _Word.CALL_WORDS))
        rewound = word("%arguments", _Word.REWOUND)
        stages, strip_row = word("%arguments", _Word.STAGES), word("%arguments", _Word.STRIP)
        marks_planes = word("%arguments", _Word.MARKS_PLANES) != 0
        first = word("%arguments", _Word.FIRST_ROW) + task * word("%arguments", _Word.ROWS_PER_SLAB)
        with builder.count(first, first + word("%arguments", _Word.ROWS)) as row:
            place = builder.variable(zero)
            with builder.count(zero, stages) as stage:
                call = builder.element(calls, INT64, place.get())
                band, strip = span(_Word.MARKS, row, stage), span(_Word.STRIPS, strip_row, stage)
                planes = [marks_planes.where(*pair) for pair in zip(band, strip)]
                run_planes(call, planes, *(marks_planes.where(*pair) for pair in zip(strip, band)))
                place.set(place.get() + word(call, _Call.LENGTH))
            place.set(zero)
            with builder.count(row * rewound, (row + 1) * rewound) as number:
                uses = builder.element(address("%arguments", _Word.USES), INT64, place.get())
                move = builder.element(address("%arguments", _Word.MOVES), INT64, number * len(_Move))
                rewind(move, uses, calls)
                place.set(place.get() + word(uses, 0) + 1)
    return builder.module(SIGNATURE, "nounwind")


def _table(passes: Sequence[Pass], marks: Sequence[Counts]) -> Counts:
    """A column for each stage. The last row ends the rim."""
    columns = [numpy.append(each, passing.slices + each[0, 0]) for passing, each in zip(passes, marks)]
    return numpy.stack(columns, axis=-1).astype(INT32)


class Route:
    """What stays the same from one run of a wavefront to the next."""

    def __init__(self, stages: Sequence[Stage], marks: Sequence[Marks], rewinds: Sequence[Rewind]) -> None:
        """If there are strips, they count slices. The bands then count planes, and are repeated for each."""
        bands, strips = [each.bands for each in marks], [each for _, each in marks if each is not None]
        self.stages = tuple(stages)
        self.slabs, rows = bands[0].shape
        within, across = [stage.within for stage in stages], [stage.across for stage in stages]
        self.marks = _table(across if strips else within, bands)
        self.strips = _table(within, strips) if strips else _table(across, [_NOTHING] * len(stages))
        self.uses = [rewind.uses for rewind in rewinds]
        self.moves = numpy.zeros((self.slabs, rows, len(rewinds), len(_Move)), INT64)
        for number, rewind in enumerate(rewinds):
            self.moves[:, :-1, number, : _Move.PLANE] = rewind.moves
            self.moves[:, :, number, _Move.PLANE :] = rewind.layout.plane, rewind.layout.planes
        # The step from the last row of a slab to the first row of the next is their seam.
        rounds = [(self.slabs, 0, rows - 1), (self.slabs - 1, rows - 1, 1)]
        if (self.marks[-2] < self.marks[-1]).any():
            rounds.append((1, len(self.marks) - 2, 1))
        used = numpy.flatnonzero(numpy.diff(self.strips, axis=0).any(axis=1)).tolist()
        self.template = Template(
            headers=[
                header(tasks, Phase.WHOLE) + array("Q", [*span, strip])
                for strip in used
                for tasks, *span in rounds
            ],
            numbers=array("Q", [len(stages), rows, len(rewinds), bool(strips)]),
            useful_threads=self.slabs,
            turn=max(1, TURN_WORK * self.slabs * len(used) // sum(stage.work for stage in stages)),
            scratch_bytes=max(stage.template.scratch_bytes for stage in stages),
        )


class Relay:
    """One run of a wavefront. It is used as a `Launch` is."""

    def __init__(
        self,
        function: Function,
        route: Route,
        calls: Sequence[tuple[Function, list[int], list[int]]],
        buffers: Sequence[Buffer],
    ) -> None:
        """Each stage has a kernel, the addresses of its buffers, and its constants."""
        self._kept_alive = [*buffers, *(kernel for kernel, _, _ in calls)]
        self._launches = []
        words, firsts = array("Q"), []  # where each stage has its first address
        for stage, (kernel, addresses, constants) in zip(route.stages, calls):
            if stage.is_split:
                self._launches.append(Launch(kernel, stage.template, addresses, constants))
                arguments = self._launches[0].phases.pop(0)
            else:
                (arguments,) = stage.template.arguments(addresses, constants)
            words.extend([kernel.address, stage.tasks_per_slice, stage.within.slices, stage.across.slices])
            words.extend([stage.plane_length, _Call.ARGUMENTS + len(arguments)])
            firsts.append(len(words) + len(Header))
            words += arguments
        words.extend([0] * (memory.CACHE_LINE // words.itemsize))  # no two slabs count in one line
        self._route, self._calls = route, words * route.slabs
        places = [address_of(route.marks), address_of(route.strips), self._calls.buffer_info()[0], len(words)]
        self._uses = array("Q")
        for uses in route.uses:
            self._uses.extend([len(uses), *(firsts[stage] + buffer for stage, buffer in uses)])
        places += [address_of(route.moves), self._uses.buffer_info()[0]]
        self._launches.insert(0, Launch(function, route.template, places, []))
        self.helpers = self._launches[0].helpers

    @property
    def started(self) -> bool:
        return self._launches[0].started

    def run(self) -> None:
        for launch in self._launches:
            launch.run()

    def cancel(self) -> None:
        for launch in self._launches:
            launch.cancel()
