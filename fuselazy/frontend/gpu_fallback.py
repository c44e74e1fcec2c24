"""The fallbacks that CuPy runs, so that large arrays stay on their GPU. NumPy runs the rest."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from ..graph import build
from ..graph.layout import copy_order
from ..graph.nodes import CPU
from ..graph.terms import FLOAT16, FUSED_DTYPES
from ..graph.views import dense
from ..runtime import devices
from ..settings import settings
from . import cupy_routines, intake
from .array import layout_of, ndarray, plain
from .building import as_input, operand, result
from .cupy_routines import Listed
from .reading import buffer_of, materialise


def attempt(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result, or None if NumPy should do it. That includes what CuPy refuses, so errors are NumPy's."""
    row = cupy_routines.rows().get(function)
    if row is None or not row.takes(args, kwargs):
        return None
    if row.picks and type(args[-1]) not in (ndarray, numpy.ndarray):  # as an index, a tuple is no array
        return None
    arrays, options = [as_input(value) for value in args[: row.arrays]], args[row.arrays :]
    if not all(type(array) is ndarray and array.size > 1 for array in arrays):
        return None
    if any(array.dtype == FLOAT16 for array in arrays) or arrays[-1].dtype.kind not in row.kinds:
        return None
    places = {array.device for array in arrays} - {CPU}
    if len(places) != 1 or not (gpu := devices.gpu(places.pop())).runs_cupy:
        return None
    materialise(arrays)
    operands = [operand(array, array.dtype, at_once=True) for array in arrays]
    shown = [gpu.show(buffer_of(node), view) for node, view in operands]
    try:
        with gpu.driver.running_cupy(gpu.reserve):
            if (answer := row.run(gpu.driver.cupy, *shown, *options, **kwargs)) is None:
                return None
            parts = [_placed(each, row) for each in (answer if type(answer) is tuple else [answer])]
    except Exception:
        return None
    finally:
        if any(buffer_of(node).lender is not None for node, _ in operands):
            gpu.wait()  # its owner may write to it next, on any stream
    results = tuple([_in_order(each, row.order, arrays[0], gpu.name) for each in parts])
    return results if type(answer) is tuple else results[0]


def _placed(answer: Any, row: Listed) -> Any:
    is_small = not answer.ndim or (row.picks and answer.size < max(settings.eager_below, 1))
    return answer.get() if is_small or answer.dtype not in FUSED_DTYPES else answer


def _in_order(answer: Any, letter: str, first: ndarray, device: str) -> Any:
    if not answer.ndim:
        return answer[()]
    order = tuple(range(answer.ndim))[:: -1 if letter == "F" else 1]
    if letter == "K" and first.ndim == answer.ndim:
        order = copy_order(layout_of(first), "K")
    if isinstance(answer, numpy.ndarray):
        return plain(numpy.ascontiguousarray(answer.transpose(order)).transpose(numpy.argsort(order)))
    source = intake.borrowed_operand(answer, None, device)
    return result(build.copy(source, answer.dtype, dense(answer.shape, order)))
