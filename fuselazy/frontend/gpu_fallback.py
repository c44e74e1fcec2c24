"""The fallbacks that CuPy runs, so that large arrays stay on their GPU. NumPy runs the rest."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from ..graph import build
from ..graph.layout import copy_order
from ..graph.terms import FLOAT16, FUSED_DTYPES
from ..graph.views import Shape, dense
from ..runtime import devices
from . import intake
from .array import is_on_gpu, layout_of, ndarray, plain
from .building import as_input, operand, result
from .reading import buffer_of, materialise


class Listed(NamedTuple):
    """A function with one new result, which NumPy defines up to rounding."""

    name: str
    arrays: int = 1
    options: tuple[str, ...] = ()  # the only keywords, since with others CuPy's answers can differ
    order: str = "C"  # of NumPy's result; K is that of the argument
    takes_complex: bool = True


_LIST = [
    *(Listed(name, 2) for name in ("matmul", "dot", "linalg.solve")),
    *(Listed(f"linalg.{name}") for name in ("inv", "cholesky", "det", "eigvalsh")),
    Listed("sort", 1, ("axis",), "K", takes_complex=False),
    *(Listed(f"fft.{name}", 1, ("axis", "norm"), "K", name[0] != "r") for name in ("fft", "rfft")),
    *(
        Listed(f"fft.{name}", 1, ("norm",), "K", name[0] != "r")
        for name in ("fft2", "rfft2", "fftn", "rfftn")
    ),
]


@functools.cache
def _rows() -> dict[Any, Listed]:
    rows = {operator.attrgetter(row.name)(numpy): row for row in _LIST}
    rows |= {getattr(function, "_implementation", function): row for function, row in rows.items()}
    return rows | {operator.matmul: rows[numpy.matmul], numpy.ndarray.dot: rows[numpy.dot]}


def attempt(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result, or None if NumPy should do it. That includes what CuPy refuses, so errors are NumPy's."""
    row = _rows().get(function)
    if row is None or len(args) != row.arrays or not kwargs.keys() <= set(row.options):
        return None
    arrays = [as_input(value) for value in args]
    if not all(type(array) is ndarray and array.size > 1 for array in arrays):
        return None
    if any(array.dtype == FLOAT16 or (array.dtype.kind == "c" and not row.takes_complex) for array in arrays):
        return None
    places = {array.device for array in arrays if is_on_gpu(array)}
    if len(places) != 1 or not (gpu := devices.gpu(places.pop())).runs_cupy:
        return None
    materialise(arrays)
    operands = [operand(array, array.dtype, at_once=True) for array in arrays]
    shown = [gpu.show(buffer_of(node), view) for node, view in operands]
    try:
        with gpu.driver.running_cupy(gpu.reserve):
            answer = operator.attrgetter(row.name)(gpu.driver.cupy)(*shown, **kwargs)
            if answer.dtype not in FUSED_DTYPES or not answer.ndim:
                answer = answer.get()
    except Exception:
        return None
    finally:
        if any(buffer_of(node).lender is not None for node, _ in operands):
            gpu.wait()  # its owner may write to it next, on any stream
    order = copy_order(layout_of(arrays[0]), "K") if row.order == "K" else tuple(range(answer.ndim))
    return _in_order(answer, order if len(order) == answer.ndim else (0,), gpu.name)


def _in_order(answer: Any, order: Shape, device: str) -> Any:
    if not answer.ndim:
        return answer[()]
    if isinstance(answer, numpy.ndarray):
        return plain(numpy.ascontiguousarray(answer.transpose(order)).transpose(numpy.argsort(order)))
    source = intake.borrowed_operand(answer, None, device)
    return result(build.copy(source, answer.dtype, dense(answer.shape, order)))
