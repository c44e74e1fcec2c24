"""The steps from nothing to a right answer from a GPU, each with the remedy for its failure."""

from collections.abc import Callable
from typing import Any

import numpy

from .. import system
from ..backends.cuda import compiler
from ..backends.shelter import sheltered
from ..graph.buffers import address_of
from ..graph.terms import FLOAT64
from ..loops import ir
from . import kernel_cache
from .counters import counters
from .gpu import Gpu

_INSTALL = "Install fuselazy's extra for your driver, cuda12 or cuda13 (see nvidia-smi), and no other CuPy."
_MATCH = (
    "Install the extra that matches the driver's CUDA version and supports this GPU, or update the driver."
)
_BUSY = "Check with nvidia-smi that the GPU has free memory and is not reserved."

INDEPENDENT_STEPS = ("CuPy", "driver", "NVRTC")  # these can be tried when another has failed

# The sum of squares of a vector. It has packs, shuffles and shared memory.
_COUNT = 5000
_KERNEL = ir.Kernel(
    outer=0,
    loops=(ir.Loop(ir.TOP, (0,), across=True, splittable=True),),
    values=(
        ir.Load(FLOAT64, 0, ir.Index(ir.Size(1), ((0, 1),))),
        ir.Apply(FLOAT64, "square", (0,)),
        ir.Reduce(FLOAT64, "float_sum", 0, ((1,),)),
    ),
    stores=(ir.Store(1, ir.Index(ir.Size(2), ()), 2),),
    buffers=2,
    sizes=3,
    constants=0,
)


class Check:
    """Each step returns what it found, or raises."""

    gpu: Gpu
    _function: Any

    def __init__(self, index: int) -> None:
        self.index = index
        self._values = numpy.arange(float(_COUNT))
        self.steps: list[tuple[str, Callable[[], str], str]] = [
            ("CuPy", self._cupy, _INSTALL),
            ("driver", self._driver, "Check nvidia-smi and CUDA_VISIBLE_DEVICES. " + _MATCH),
            ("NVRTC", compiler.compiler_version, _INSTALL),
            ("compile", self._compile, _MATCH),
            ("launch", self._launch, _BUSY),
            ("copy back", self._copy_back, _BUSY),
        ]

    @staticmethod
    @sheltered
    def _cupy() -> str:
        import cupy

        return f"version {cupy.__version__}"

    def _driver(self) -> str:
        found = system.probe_gpus()
        if found.problem:
            raise RuntimeError(found.problem)
        if self.index >= found.usable:
            raise RuntimeError(f"there is no GPU number {self.index}, since the driver lists {found.usable}")
        self.gpu = Gpu(self.index)
        return self.gpu.driver.description()

    def _compile(self) -> str:
        self._function = self.gpu.function_for(kernel_cache.key_of(self.gpu, _KERNEL), _KERNEL)
        return f"built and loaded for {self.gpu.driver.architecture}"

    def _launch(self) -> str:
        gpu = self.gpu
        source, self._total = gpu.upload(self._values), gpu.upload(numpy.zeros(1))
        addresses = [gpu.address(source), gpu.address(self._total)]
        gpu.launch(self._function, gpu.templates(_KERNEL)((_COUNT, 0, 0)), addresses, []).run()
        gpu.wait()
        return "ran"

    def _copy_back(self) -> str:
        got, want = numpy.empty(1), (self._values**2).sum()
        self.gpu.driver.download(address_of(got), self.gpu.address(self._total), got.nbytes)
        if got[0] != want:
            raise RuntimeError(f"a sum came back as {got[0]}, not {want}")
        return "the answer is right"


def describe(error: BaseException) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    return text if type(error) is RuntimeError else f"{type(error).__name__}: {text}"


def checked_gpu(index: int) -> Gpu:
    """A GPU that has passed every step. The check does not show in `stats`."""
    check = Check(index)
    before = counters.kernels_compiled, counters.kernels_loaded, counters.peak_bytes
    try:
        for name, step, remedy in check.steps:
            try:
                step()
            except Exception as error:
                absent = "" if system.probe_gpus().present else "No NVIDIA GPU was found. "
                raise RuntimeError(
                    f"{absent}cuda:{index} cannot be used. The step '{name}' failed: {describe(error)}. "
                    f"{remedy} `python -m fuselazy doctor` shows every step."
                ) from error
    finally:
        counters.kernels_compiled, counters.kernels_loaded, counters.peak_bytes = before
    return check.gpu
