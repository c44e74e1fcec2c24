"""A GPU as a device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.cuda import compiler
from ..backends.cuda.driver import Driver
from ..backends.cuda.launch import Launch, Template
from ..backends.cuda.printer import cuda_text, preamble
from ..backends.cuda.schedule import Schedule
from ..graph.buffers import Buffer, HostArray, Remote, address_of
from ..graph.nodes import lock
from ..graph.terms import BYTE, DType
from ..graph.views import Shape, View
from ..loops import ir
from ..loops.copying import copy_kernel
from . import kernel_cache
from .device import Device
from .pool import Block, Pool, release_memory, with_retry
from .transfers import on_host


class Gpu(Device):
    backend = "cuda"
    runs_cupy = True  # whether the listed fallbacks stay on this device

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self.driver = Driver(index)
        self._pool = Pool(self._new_block, self.driver.drop_fft_plans)

    # Kernels

    def identity(self) -> str:
        return f"{self.driver.architecture}, {compiler.compiler_version()}, {preamble()}"

    def compile(self, kernel: ir.Kernel) -> bytes:
        return self._build(cuda_text(kernel))

    def _build(self, text: str) -> bytes:
        return compiler.build(text, self.driver.architecture).cubin

    def has_usual_code(self, template: Template) -> bool:
        """Indices of 64 bits take more registers and twice the steps, so they get a kernel of their own."""
        return template.index_bits == 32

    def function_for(self, key: str, kernel: ir.Kernel, template: Template | None = None) -> Any:
        if template is None or self.has_usual_code(template):
            return super().function_for(key, kernel)
        return kernel_cache.loaded(self, _key_of(self, key, "wide"), self._compile_wide, kernel)

    def _compile_wide(self, kernel: ir.Kernel) -> bytes:
        return self._build(cuda_text(kernel, 64))

    def hand_written(self, text: str, counted: bool = True) -> Any:
        return kernel_cache.loaded(self, _key_of(self, text), self._build, text, counted=counted)

    def load(self, code: bytes) -> Any:
        return self.driver.load(code)

    def templates(self, kernel: ir.Kernel) -> Callable[[Sequence[int]], Template]:
        return functools.partial(Template, Schedule(kernel))

    def launch(self, function: Any, template: Template, addresses: list[int], constants: list[int]) -> Launch:
        partials = self.reserve(template.partial_bytes) if template.partial_bytes else None
        changing = [*addresses, *constants, 0 if partials is None else partials.address]
        return Launch(self.driver, function, template, changing, partials)

    def wait(self) -> None:
        self.driver.wait()

    # Memory

    def _new_block(self, capacity: int) -> Block:
        memory = self.driver.allocate(capacity)
        return Block(capacity, memory, memory.ptr)

    def _allocate(self, dtype: DType, size: int) -> Buffer:
        block = self._pool.take(size * dtype.itemsize)
        if block.shared:
            self.driver.wait_for_every_stream()
            block.shared = False
        remote = Remote(self.name, block.address, block)
        self._pool.lease(remote, size * dtype.itemsize, block)
        return Buffer(dtype, size, remote)

    def _release(self) -> None:
        release_memory()
        self.driver.release_cupys_cache()

    def allocate(self, dtype: DType, shape: Shape) -> Buffer:
        return with_retry(self._allocate, dtype, shape, self._release, self.name)

    def reserve(self, nbytes: int) -> Remote:
        return self.remote(self.allocate(BYTE, (nbytes,)))

    def upload(self, flat: HostArray) -> Buffer:
        buffer = self.allocate(flat.dtype, flat.shape)
        self.driver.upload(self.address(buffer), address_of(flat), flat.nbytes)
        return buffer

    def remote(self, buffer: Buffer) -> Remote:
        """The buffer's copy on this GPU, which is sent now if there is none."""
        remote = buffer.remote
        if remote is not None and remote.device == self.name:
            return remote
        flat = on_host(buffer).flat
        assert flat is not None
        remote = self.remote(self.upload(flat))
        with lock:
            if buffer.remote is None or buffer.remote.device != self.name:  # else another thread was first
                buffer.remote = remote
            return buffer.remote

    def address(self, buffer: Buffer) -> int:
        return self.remote(buffer).address

    def drop_other_copy(self, buffer: Buffer) -> None:
        buffer.flat, buffer.address = None, 0

    def show(self, buffer: Buffer, view: View) -> Any:
        """A CuPy array on these elements."""
        return self.driver.show(self.remote(buffer), buffer.dtype, buffer.size, view)

    def export(self, buffer: Buffer, view: View) -> Any:
        """A CuPy array through which others may write."""
        shown, block = self.show(buffer, view), self.remote(buffer).owner
        self.drop_other_copy(buffer)
        buffer.exposed = True
        if isinstance(block, Block):
            block.shared = True
        return shown

    def copier(
        self, target: Buffer, target_view: View, source: Buffer, source_view: View
    ) -> Callable[[], None]:
        addresses = [self.address(source), self.address(target)]
        if target_view.is_c_contiguous and source_view.is_c_contiguous and target.dtype == source.dtype:
            size = target.dtype.itemsize
            start, end = addresses[0] + source_view.offset * size, addresses[1] + target_view.offset * size
            return functools.partial(self.driver.copy, end, start, target_view.size * size)
        key, kernel, template = _copy_kernel(self, (target.dtype, source.dtype), target_view, source_view)
        return self.launch(self.function_for(key, kernel, template), template, addresses, []).run


@functools.lru_cache(maxsize=64)
def _key_of(gpu: Gpu, *words: str) -> str:
    return kernel_cache.key_of(gpu, words)


@functools.lru_cache(maxsize=256)
def _copy_kernel(
    gpu: Gpu, dtypes: tuple[DType, DType], target: View, source: View
) -> tuple[str, ir.Kernel, Template]:
    kernel, sizes = copy_kernel(dtypes, target, source)
    return kernel_cache.key_of(gpu, kernel), kernel, gpu.templates(kernel)(sizes)
