"""Packing a kernel's arguments, and putting it on the GPU's queue."""

import functools
import itertools
from array import array
from collections.abc import Sequence
from typing import Any

import numpy

from ...loops.analysis import Phase
from ...loops.ir import TOP
from ..progress import progress
from ..rounding import ceil_div, round_up
from .arguments import fixed_words
from .driver import Driver
from .schedule import WARP, Schedule
from .tasks import FULL_GRID, cut_into_tasks

MAX_TASKS = 1 << 30  # in one launch, whose grid then stays within CUDA's limit
SLICE_WORK = 1 << 37  # in the units of `Operation.cost`
MAX_SLICES = 4096


class Template:
    """The arguments that stay the same from one run of a plan to the next."""

    def __init__(self, schedule: Schedule, sizes: Sequence[int]) -> None:
        tasks = cut_into_tasks(schedule, sizes)
        self.partial_bytes, self.index_bits = tasks.partial_bytes, tasks.index_bits
        results = tasks.counts[schedule.outer[0]]
        count = results * tasks.parts
        # A long kernel goes in slices, each of which fills the GPU, so that Python can hear an interrupt.
        by_work = SLICE_WORK * count // schedule.work(sizes, schedule.costs)[TOP]
        length = min(max(by_work, FULL_GRID // tasks.team, count // MAX_SLICES, 1), MAX_TASKS)
        length = round_up(length, schedule.threads)  # a block that shares tiles must stay whole
        phase = Phase.PARTIAL if tasks.merging_team else Phase.WHOLE
        runs = [
            (phase, range(start, min(start + length, count)), tasks.team) for start in range(0, count, length)
        ]
        self.is_sliced = len(runs) > 1
        if tasks.merging_team:
            merged = results if schedule.tally is None else sizes[schedule.tally.k.slot]
            runs.append((Phase.FINISH, range(merged), tasks.merging_team))
        self.launches = []
        for phase, taken, team in runs:
            threads = team if team > WARP else schedule.threads  # such a team needs the block's barrier
            blocks = ceil_div(len(taken) * team, threads * schedule.turns)
            words = array("Q", fixed_words(schedule, sizes, tasks, phase, taken, team))
            self.launches.append(((blocks,), (threads,), words))


@functools.cache
def _struct_dtype(words: int) -> numpy.dtype[Any]:
    """CuPy passes a NumPy array of one element by value."""
    return numpy.dtype(f"V{8 * words}")


class Launch:
    """One run of a kernel."""

    def __init__(
        self, driver: Driver, function: Any, template: Template, changing: list[int], partials: object = None
    ) -> None:
        """`changing` has the buffers' addresses, the constants, and the address of the partial states."""
        self._driver = driver
        self._function = function
        self._partials = partials  # kept until the launches are queued; later users queue behind them
        self._is_sliced = template.is_sliced
        self._queued: list[None] = []
        self._calls = []
        for grid, block, fixed in template.launches:
            words = array("Q", changing) + fixed
            packed = numpy.frombuffer(words, _struct_dtype(len(words)))
            self._calls.append((grid, block, (packed,), 0, driver.stream))

    @property
    def started(self) -> bool:
        return bool(self._queued)

    def _queue(self, stop: int) -> None:
        """No bytecode runs between a launch and its record, so no interrupt can."""
        with self._driver.current():
            self._queued.extend(itertools.starmap(self._function, self._calls[len(self._queued) : stop]))

    def run(self) -> None:
        if not self._is_sliced:
            self._queue(len(self._calls))
            return
        with progress(len(self._calls)) as report:
            while len(self._queued) < len(self._calls):
                self._queue(len(self._queued) + 1)
                self._driver.wait()
                report(len(self._queued))

    def cancel(self) -> None:
        """What is queued may run on: whoever gets its memory next queues behind it."""
        self._calls.clear()
