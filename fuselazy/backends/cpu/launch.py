"""Packing a kernel's arguments, and running it on the threads."""

import functools
import time
from array import array
from collections.abc import Sequence

import numpy

from ...graph.buffers import address_of
from ...loops.analysis import Phase
from ...loops.ir import Kernel
from ...settings import share_of
from ..progress import progress
from ..words import as_words
from . import target, threads
from .compiler import Function
from .entry import Header
from .schedule import Schedule
from .tasks import cut_into_tasks

_PARTIALS, _UNSTREAMED = Header.PARTIALS.value, Header.UNSTREAMED.value
_EVERY_BIT = (1 << 64) - 1


class Template:
    """The arguments that stay the same from one run of a plan to the next."""

    def __init__(self, kernel: Kernel, sizes: Sequence[int]) -> None:
        schedule = Schedule(kernel, target.host())
        tasks = cut_into_tasks(schedule, sizes)
        counts = {Phase.WHOLE: tasks.outer_count}
        if tasks.splits > 1:
            counts = {Phase.PARTIAL: tasks.outer_count * tasks.splits, Phase.FINISH: tasks.outer_count}
        self.headers = [
            array("Q", [0, 0, count, phase, tasks.splits, 0, 0, _EVERY_BIT])
            for phase, count in counts.items()
        ]
        self.numbers = array("Q", as_words((*sizes, *tasks.chunks)))
        self.useful_threads = max(counts.values()) if tasks.parallel else 1
        self.turn = min(tasks.turn, max(counts.values()))
        self.streams = schedule.should_stream(sizes)
        self.alignment = target.host().vector_bytes
        self.partial_bytes = tasks.partial_bytes
        self.scratch_bytes = sum(schedule.regions(sizes).values())


def _take_tasks(function: Function, arguments: "array[int]", scratch: int) -> None:
    # A worker that comes late touches only the counter, so it need not keep the buffers alive.
    function.call(arguments.buffer_info()[0], scratch, 0)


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
        rest = array("Q", addresses) + template.numbers + array("Q", constants)
        self.phases = [header + rest for header in template.headers]
        if template.streams and len(set(addresses)) == len(addresses):  # in place, the lines are read anyway
            self.phases[0][_UNSTREAMED] = template.alignment - 1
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
        helpers, self.helpers = self.helpers, 0  # each piece of scratch goes to one thread, once
        for arguments in self.phases:
            for number in range(1, helpers + 1):
                scratch = self.scratch + number * self.scratch_bytes
                threads.post(functools.partial(_take_tasks, self.function, arguments, scratch))
            helpers = 0  # merging the parts is little work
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
