"""Running the hand-written code of the search. All that differs between the devices is here."""

import functools
from abc import ABC, abstractmethod
from array import array
from typing import Any

import numpy

from ..backends.cpu import compiler, target, threads
from ..backends.cpu.search.arguments import LEAF, MERGED_RUNS, Gather, Job, Step
from ..backends.cuda.search import launch, search_text
from ..backends.shelter import sheltered
from ..graph.buffers import Buffer, HostArray, address_of
from ..graph.nodes import CPU
from ..graph.terms import DType
from ..settings import share_of
from . import devices, kernel_cache
from .device import Device
from .transfers import on_host

INTEGER, DOUBLE = numpy.dtype("int64"), numpy.dtype("float64")

# Work is counted in rough nanoseconds of one core.
SHORTEST_CHUNK = 100_000
LONGEST_CHUNK = 4_000_000
CHUNKS_PER_THREAD = 8


def table(values: Any, dtype: DType) -> Buffer:
    """A few numbers from the host, which a GPU is sent when a step first takes them."""
    flat = numpy.array(values, dtype).reshape(-1)
    return Buffer.on_host(flat, address_of(flat))


class Steps(ABC):
    """The code of one name, `search` or `gather`, for one dtype on one device."""

    def __init__(self, device: Device, name: str, dtype: DType) -> None:
        self.device = device
        self._function = self._load(name, dtype)

    def allocate(self, dtype: DType, count: int) -> Buffer:
        return self.device.allocate(dtype, (count,))

    def read(self, written: Buffer) -> HostArray:
        self.device.drop_other_copy(written)
        flat = on_host(written).flat
        assert flat is not None
        return flat

    def _words(self, job: Job | Gather) -> "array[int]":
        return array("q", [self.device.address(field) if type(field) is Buffer else field for field in job])

    @abstractmethod
    def _load(self, name: str, dtype: DType) -> Any: ...

    @abstractmethod
    def run(self, job: Job | Gather, count: int, work: int) -> None:
        """So many tasks, each of about this much work."""

    @abstractmethod
    def sort_into_cells(self, job: Job, batches: int) -> Job:
        """Fill `order` and `starts` from the cells in `keys`."""

    @abstractmethod
    def arrange(self, job: Job, batches: int) -> Job:
        """Change `order` so that each aligned span of leaves is a compact region."""


def leaves_for(size: int) -> int:
    return 1 << ((size - 1) // LEAF).bit_length()


@functools.lru_cache(maxsize=64)
@sheltered
def _cpu_key(device: Device, name: str, dtype: DType, machine: target.Target) -> str:
    from importlib.metadata import version

    return kernel_cache.key_of(device, (name, dtype.name, version("numba")))


class _CpuSteps(Steps):
    def _load(self, name: str, dtype: DType) -> Any:
        @sheltered
        def text() -> str:
            from ..backends.cpu.search.entries import text_of

            return text_of(name, dtype)

        def build(machine: target.Target) -> bytes:
            return compiler.compile_object(text(), machine, is_raw=True)

        machine = target.host()
        return kernel_cache.loaded(self.device, _cpu_key(self.device, name, dtype, machine), build, machine)

    def run(self, job: Job | Gather, count: int, work: int, alone: bool = False) -> None:
        words, team = self._words(job), 1 if alone else share_of("num_threads")
        share = min(max(count * work // (team * CHUNKS_PER_THREAD), SHORTEST_CHUNK), LONGEST_CHUNK)
        call = functools.partial(self._function.call, words.buffer_info()[0])
        threads.share(call, count, max(share // work, 1), team)

    def sort_into_cells(self, job: Job, batches: int) -> Job:
        starts, count = self.read(job.starts), batches * job.size
        starts[:] = 0
        self.run(job._replace(step=Step.COUNT), count, 2, alone=True)
        starts[:] = starts.cumsum()  # with `out`, NumPy 2.3.0 never lets go of the array
        self.run(job._replace(step=Step.PLACE, span=count), count, 4, alone=True)
        return job

    def arrange(self, job: Job, batches: int) -> Job:
        span = leaves_for(job.size) * LEAF
        while span > LEAF:
            self.run(job._replace(step=Step.SPLIT, span=span), batches * -(-job.size // span), 5 * span)
            span //= 2
        return job


class _GpuSteps(Steps):
    def _load(self, name: str, dtype: DType) -> Any:
        gpu = devices.gpu(self.device.name)
        self._driver = gpu.driver
        return gpu.hand_written(search_text(name, dtype))

    def run(self, job: Job | Gather, count: int, work: int) -> None:
        if isinstance(job, Job) and job.step == Step.SEARCH_TREE:
            work += job.site_size * job.width  # a launch cannot end early, so allow for the worst
        launch(self._driver, self._function, self._words(job), count, work)

    def _sort(self, job: Job, span: int) -> Job:
        """Each span of the order, by its keys."""
        count, run = job.order.size, 1
        order, keys = self.allocate(INTEGER, count), self.allocate(DOUBLE, count)
        while run < min(span, job.size):
            merge = job._replace(step=Step.MERGE, span=span, run=run, merged_order=order, merged_keys=keys)
            self.run(merge, count, 100)
            job, order, keys = job._replace(order=order, keys=keys), job.order, job.keys
            run *= MERGED_RUNS
        return job

    def sort_into_cells(self, job: Job, batches: int) -> Job:
        job = self._sort(job, job.size)
        self.run(job._replace(step=Step.FIND_STARTS, span=batches * job.size), job.starts.size, 30)
        return job

    def arrange(self, job: Job, batches: int) -> Job:
        span = leaves_for(job.size) * LEAF
        while span > LEAF:
            self.run(job._replace(step=Step.SPLIT, span=span), batches * job.size, 100)
            job = self._sort(job, span)
            span //= 4  # a sort serves two levels, which halves the launches
        return job


def steps_for(device: Device, name: str, dtype: DType) -> Steps:
    return (_CpuSteps if device.name == CPU else _GpuSteps)(device, name, dtype)
