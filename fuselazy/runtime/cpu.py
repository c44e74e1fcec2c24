"""The CPU as a device."""

import functools
from collections.abc import Callable, Sequence

import numpy

from ..backends.cpu import compiler, target
from ..backends.cpu.launch import Launch, Template, template_of
from ..backends.cpu.printer import llvm_text
from ..backends.cpu.schedule import Schedule
from ..backends.cpu.tasks import cut_into_tasks
from ..graph.buffers import Buffer
from ..graph.nodes import CPU
from ..graph.outline import Outline
from ..graph.terms import DType
from ..graph.views import Shape, View
from ..loops.ir import Kernel
from ..planner.plan import Plan, make_plan
from ..settings import share_of
from . import host_memory
from .batches import Batch, find_batches
from .cpu_support import open_mailboxes
from .device import Device
from .plan_cache import ReadyPlan
from .sweeps import Sweep, find_sweeps
from .transfers import copy_on_threads, on_host


class Cpu(Device):
    name = backend = CPU

    def identity(self) -> str:
        return f"{target.host()}, {compiler.compiler_version()}"

    def compile(self, kernel: Kernel) -> bytes:
        return compiler.compile_object(llvm_text(kernel, target.host()), target.host())

    def load(self, code: bytes) -> compiler.Function:
        return compiler.Function(code, target.host())

    def templates(self, kernel: Kernel) -> Callable[[Sequence[int]], Template]:
        schedule = Schedule(kernel, target.host())
        return lambda sizes: template_of(schedule, sizes, cut_into_tasks(schedule, sizes))

    def make_plan(self, outline: Outline) -> Plan:
        return make_plan(outline, lambda kernel: Schedule(kernel, target.host()).printed_share())

    def threads(self) -> int:
        return share_of("num_threads")

    def sweeps(self, outline: Outline, plan: Plan) -> dict[int, Sweep]:
        return find_sweeps(outline, plan, self.threads())

    def batches(self, outline: Outline, plan: ReadyPlan) -> dict[int, Batch]:
        return find_batches(outline, plan)

    def launch(
        self, function: compiler.Function, template: Template, addresses: list[int], constants: list[int]
    ) -> Launch:
        launch = Launch(function, template, addresses, constants)
        open_mailboxes(self, launch.helpers)
        return launch

    def allocate(self, dtype: DType, shape: Shape) -> Buffer:
        return host_memory.allocate(dtype, shape)

    def address(self, buffer: Buffer) -> int:
        return on_host(buffer).address

    def drop_other_copy(self, buffer: Buffer) -> None:
        buffer.remote = None

    def copier(
        self, target: Buffer, target_view: View, source: Buffer, source_view: View
    ) -> Callable[[], None]:
        into, values = on_host(target).show(target_view), on_host(source).show(source_view)
        return functools.partial(numpy.copyto if target is source else copy_on_threads, into, values)

    def wait(self) -> None:
        """A launch on the CPU returns when it is done."""
