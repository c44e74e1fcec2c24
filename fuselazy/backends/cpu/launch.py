"""Packing a kernel's arguments, and running it on the threads."""

import time
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ...graph.buffers import address_of
from ...loops.analysis import Phase
from ...settings import share_of
from ..progress import progress
from ..words import EVERY_BIT, as_words
from . import mailboxes, target, threads
from .compiler import Function
from .entry import Header
from .schedule import Schedule
from .scratch import scratch_regions
from .streaming import should_stream
from .tasks import Tasks

# In the units of `Operation.cost`.
PARALLEL_WORK = 800_000  # below it, a second thread costs more than it gains
TURN_WORK = 200_000_000

_TASKS, _PHASE = Header.TASKS.value, Header.PHASE.value
_PARTIALS, _UNSTREAMED = Header.PARTIALS.value, Header.UNSTREAMED.value
_FINISH = Phase.FINISH.value


def header(tasks: int, phase: Phase, splits: int = 1) -> "array[int]":
    """The words of `Header`, in its order."""
    return array("Q", [0, 0, tasks, phase, splits, 0, 0, EVERY_BIT, 0, EVERY_BIT >> 1])


class Template(NamedTuple):
    """The arguments that stay the same from one run of a plan to the next."""

    headers: Sequence["array[int]"]  # of each phase
    numbers: "array[int]"
    useful_threads: int
    turn: int  # how many tasks the calling thread takes before Python gets to see any signal
    scratch_bytes: int
    partial_bytes: int = 0
    unstreamed: int = EVERY_BIT
    work: int = 0  # as in `Tasks`

    def arguments(self, addresses: list[int], constants: list[int]) -> list["array[int]"]:
        rest = array("Q", addresses) + self.numbers + array("Q", constants)
        return [each + rest for each in self.headers]


def template_of(schedule: Schedule, sizes: Sequence[int], tasks: Tasks) -> Template:
    count = tasks.outer_count * tasks.splits
    headers = [header(count, Phase.WHOLE)]
    if tasks.splits > 1:
        headers = [
            header(count, Phase.PARTIAL, tasks.splits),
            header(tasks.outer_count, Phase.FINISH, tasks.splits),
        ]
    return Template(
        headers,
        numbers=array("Q", as_words((*sizes, *tasks.chunks))),
        useful_threads=count if tasks.work >= PARALLEL_WORK else 1,
        turn=min(max(1, TURN_WORK * count // tasks.work), count),
        scratch_bytes=sum(scratch_regions(schedule, sizes).values()),
        partial_bytes=tasks.partial_bytes,
        unstreamed=target.host().vector_bytes - 1 if should_stream(schedule, sizes) else EVERY_BIT,
        work=tasks.work,
    )


class Launch:
    """One run of a kernel. All that can fail happens before `run`."""

    def __init__(
        self, function: Function, template: Template, addresses: list[int], constants: list[int]
    ) -> None:
        self.function = function
        self.turn = template.turn
        self.scratch_bytes = template.scratch_bytes
        wanted = min(template.useful_threads, share_of("num_threads")) - 1
        self.helpers = threads.available(wanted) if wanted else 0
        self.phases = template.arguments(addresses, constants)
        if len(set(addresses)) == len(addresses):  # in place, the lines are read anyway
            self.phases[0][_UNSTREAMED] = template.unstreamed
        self.started = False
        self.scratch = 0
        if template.partial_bytes or template.scratch_bytes:
            scratch_bytes = template.scratch_bytes * (self.helpers + 1)
            self.workspace = numpy.empty(64 + scratch_bytes + template.partial_bytes, "uint8")
            self.scratch = (address_of(self.workspace) + 63) & -64
            for arguments in self.phases:
                arguments[_PARTIALS] = self.scratch + scratch_bytes

    def run(self) -> None:
        """Return when every task is done. After an interrupt, calling it again does only what is left."""
        self.started = True
        helpers, self.helpers = self.helpers, 0  # each piece of scratch goes to one thread at a time
        scratches = [self.scratch + number * self.scratch_bytes for number in range(1, helpers + 1)]
        for arguments in self.phases:
            if scratches and arguments[_PHASE] != _FINISH and arguments[_TASKS] > 1:  # merging is little work
                mailboxes.hand_out(self.function, arguments, scratches)
            if not self.function.call(arguments.buffer_info()[0], self.scratch, self.turn):
                self._keep_on(arguments)

    def _keep_on(self, arguments: "array[int]") -> None:
        with progress(arguments[Header.TASKS]) as report:
            while not self.function.call(arguments.buffer_info()[0], self.scratch, self.turn):
                report(arguments[Header.DONE_TASKS])
                if arguments[Header.NEXT_TASK] >= arguments[Header.TASKS]:
                    time.sleep(2e-5)  # a worker has a long task, or has lost its core

    def cancel(self) -> None:
        """Skip the tasks that have not begun, and wait for the others."""
        for arguments in self.phases:
            arguments[Header.CANCELLED] = 1
        self.run()
