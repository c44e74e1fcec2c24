"""What a flush needs of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ..graph.buffers import Buffer
from ..graph.outline import Outline
from ..graph.terms import DType
from ..graph.views import Shape, View
from ..loops.ir import Kernel
from ..planner.plan import Plan, make_plan
from . import kernel_cache, plan_cache

if TYPE_CHECKING:
    from .batches import Batch
    from .sweeps import Sweep


class Launch(Protocol):
    @property
    def started(self) -> bool: ...

    def run(self) -> None:
        """After an interrupt, calling it again does only what is left."""

    def cancel(self) -> None:
        """Stop soon, and leave the outputs unfinished."""


class Device(ABC):
    name: str
    backend: str  # its folder in `backends`

    def plan_for(self, outline: Outline) -> plan_cache.ReadyPlan:
        return plan_cache.cache.plan_for(self, outline)

    def make_plan(self, outline: Outline) -> Plan:
        return make_plan(outline)

    def function_for(self, key: str, kernel: Kernel, template: Any = None) -> Any:
        """The machine code that runs with this template, or else with most."""
        return kernel_cache.function_for(self, key, kernel)

    def load_together(self, kernels: Mapping[str, Kernel]) -> None:
        kernel_cache.load_together(self, kernels)

    def has_usual_code(self, template: Any) -> bool:
        """Whether what `compile` gives can run with it."""
        return True

    def threads(self) -> int:
        """Those that `sweeps` plans for."""
        return 1

    def sweeps(self, outline: Outline, plan: Plan) -> "dict[int, Sweep]":
        """The steps that run together, by the number of the first."""
        return {}

    def batches(self, outline: Outline, plan: plan_cache.ReadyPlan) -> "dict[int, Batch]":
        """The same for short steps, of a plan that is used again."""
        return {}

    @abstractmethod
    def identity(self) -> str:
        """All that its machine code depends on, but for the kernel and our own source."""

    @abstractmethod
    def compile(self, kernel: Kernel) -> bytes: ...

    @abstractmethod
    def load(self, code: bytes) -> Any: ...

    @abstractmethod
    def templates(self, kernel: Kernel) -> Callable[[Sequence[int]], Any]:
        """From the kernel's sizes to those arguments of its launch that are the same in every run."""

    @abstractmethod
    def launch(self, function: Any, template: Any, addresses: list[int], constants: list[int]) -> Launch: ...

    @abstractmethod
    def allocate(self, dtype: DType, shape: Shape) -> Buffer: ...

    @abstractmethod
    def address(self, buffer: Buffer) -> int:
        """Where the buffer is on this device, after bringing it here if need be."""

    @abstractmethod
    def drop_other_copy(self, buffer: Buffer) -> None:
        """After a write on this device."""

    @abstractmethod
    def copier(
        self, target: Buffer, target_view: View, source: Buffer, source_view: View
    ) -> Callable[[], None]:
        """A call that copies elements, with a safe cast, and that has nothing left to allocate or compile."""

    @abstractmethod
    def wait(self) -> None:
        """Until all that was launched has run."""
