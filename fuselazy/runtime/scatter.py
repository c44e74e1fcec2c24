"""Running `kernels/scatter.cu`."""

import functools
from array import array

from ..backends.cuda import compiler
from ..backends.cuda.search import launch
from ..graph.buffers import Buffer
from .gpu import Gpu

MAX_COUNT = 1 << 32  # a winner's number has 32 bits
MAX_COMPARED = 1024  # places; so few need no table as long as the array
_CLEAR, _CONTEST, _WRITE_WINNERS, _WRITE_LAST, _FILL = range(5)
_WORK = 10  # of one task


@functools.cache
def _text() -> str:
    return compiler.hand_written("scatter.cu")


class Scatter:
    """All that can fail is done when it is made. `values` has one element for each place, or one for all."""

    def __init__(self, gpu: Gpu, places: Buffer, values: Buffer, size: int) -> None:
        self._gpu, self._count = gpu, places.size
        self._function = gpu.hand_written(_text(), counted=False)
        self._inputs = gpu.remote(places), gpu.remote(values)
        self._winners = gpu.reserve(4 * size) if values.size > MAX_COMPARED else None
        self._steps = [_CLEAR, _CONTEST, _WRITE_WINNERS] if self._winners else [_WRITE_LAST]
        if values.size == 1:
            self._steps = [_FILL]

    def into(self, target: Buffer) -> None:
        gpu, winners = self._gpu, self._winners
        words = [gpu.address(target), target.size, target.dtype.itemsize]
        words += [*(each.address for each in self._inputs), winners.address if winners else 0]
        gpu.drop_other_copy(target)
        for step in self._steps:
            launch(gpu.driver, self._function, array("q", [step, *words]), self._count, _WORK)
