"""The kinds of array that come in and go out. `accepting_tensors` turns PyTorch's into one of them first."""

from collections.abc import Sequence
from typing import Any

import numpy

from ..frontend import foreign, intake
from ..frontend.array import ndarray
from ..frontend.placement import to_device
from ..frontend.reading import export, export_on_gpu
from ..frontend.tensors import is_tensor
from ..frontend.unsettled import settled
from ..graph.buffers import HostArray
from ..graph.nodes import CPU


def _is_ours(value: Any) -> bool:
    return type(settled(value)) is ndarray


def is_array(value: Any) -> bool:
    return isinstance(value, numpy.ndarray) or _is_ours(value) or foreign.is_cupy(value) or is_tensor(value)


def give(result: ndarray | HostArray, inputs: Sequence[Any]) -> Any:
    """A result that nothing else refers to, as the inputs' kind of array: CuPy's, else ours, else NumPy's."""
    array = intake.adopt(result, CPU) if isinstance(result, numpy.ndarray) else result
    if cupys := list(filter(foreign.is_cupy, inputs)):
        return export_on_gpu(to_device(array, f"cuda:{cupys[0].device.id}"))
    if ours := list(filter(_is_ours, inputs)):
        return array if ours[0].device == CPU else to_device(array, ours[0].device)
    return export(array)
