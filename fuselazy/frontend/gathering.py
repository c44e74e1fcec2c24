"""Reading through arrays of integers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..graph import build
from ..graph.buffers import HostArray
from ..graph.build import Operand
from ..graph.layout import broadcast_shapes
from ..graph.maps import IndexMap, combined, integer, mapped
from ..graph.nodes import CPU, lock, pending_beneath
from ..graph.spans import Span, before_cast, limits_of, note_span, seal, span_of, unshifted
from ..graph.terms import INT64, UINT64, DType
from ..graph.views import Shape, View
from ..runtime.flush import compute
from ..settings import settings
from .array import ndarray
from .building import operand
from .mapping import deliver
from .operands import as_source
from .reading import evaluate, read

FEW = 8  # times `eager_below`; NumPy has looked through fewer indices before a kernel could
QUICK_SEARCH = 2048  # indices; among fewer, `argmin` is done before `min` has begun


def as_indices(value: Any) -> ndarray | None:
    array = as_source(value)
    return array if array is not None and array.dtype.kind in "iu" else None


def _ends(value: Operand, dtype: DType) -> tuple[Any, Any]:
    axes = tuple(range(len(value[1].shape)))
    low, high = (build.reduce(name, dtype, value, axes, False) for name in ("min", "max"))
    compute([low[0], high[0]])
    return evaluate(low).item(), evaluate(high).item()


def _on_host(values: HostArray) -> Span:
    values = values.astype(INT64) if values.dtype == UINT64 else values
    if values.size < QUICK_SEARCH:
        return values.item(values.argmin()), values.item(values.argmax())
    return int(values.min()), int(values.max())


def _measure(value: Operand) -> Span:
    (node, view), dtype = value, value[0].form.dtype
    if node.buffer is not None and node.device == CPU and view.size < FEW * settings.eager_below:
        return _on_host(evaluate(value))
    if dtype.kind not in "iu" or dtype == UINT64:
        return _ends(value, INT64)
    if floats := before_cast(value):
        low, high = _ends(floats, floats[0].form.dtype)
        least, most = limits_of(dtype)
        if least <= low and high <= most:  # which NaN is not
            return int(low), int(high)
    return _ends(value, dtype)


def measured_span(value: Operand) -> Span:
    """By a pass over the values. A node that is pending or sealed keeps the answer."""
    # What `empty` holds has to be fixed first, or it could be other indices by the time they are used.
    with lock:
        blanks = [node for node in pending_beneath([value[0]], ()) if node.is_blank]
    if blanks:
        compute(blanks)
    del blanks  # or they would count as live
    span = _measure(value)
    note_span(value, span)
    return span


def sealed_operand(indices: ndarray) -> Operand:
    """To be measured. They then need no other pass until they are written to."""
    source = operand(indices, INT64, at_once=True)
    if indices._host is None:
        seal(indices._storage, source[0])
    return source


def lies_within(indices: ndarray, start: int, stop: int) -> bool:
    """The cheapest bounds on the values are tried first."""

    def fits(span: Span) -> bool:
        return start <= span[0] and span[1] < stop

    if indices._host is not None and indices.size < FEW * settings.eager_below:
        return fits(_on_host(indices._host))
    if fits(span_of(source := sealed_operand(indices), INT64)):
        return True
    if (inner := unshifted(source)) is not source:
        measured_span(inner)
        if fits(span_of(source, INT64, afresh=True)):
            return True
    del inner
    return fits(measured_span(source))


def check_bounds(indices: ndarray, axis: int, length: int) -> None:
    if not lies_within(indices, -length, length):
        host = read(indices).astype(INT64, copy=False)
        if (wrong := host[(host < -length) | (host >= length)]).size:
            raise IndexError(f"index {wrong[0]} is out of bounds for axis {axis} with size {length}")


def from_the_end(index: Operand, length: int, layout: View) -> Operand:
    """`length` must be that of the axis which is read. A kernel may load so many elements along it."""
    return combined("from_end", (INT64,) * 3, [index, integer(length)], layout)


def gather(
    source: ndarray,
    follows: Sequence[int | None],
    indices: Mapping[int, tuple[ndarray, int]],
    layout: View,
    into_range: Callable[[Operand, int, View], Operand] = from_the_end,
) -> ndarray:
    """`indices` has, by the source's axis, an array and how many axes of the result follow its own."""

    def make(at_once: bool) -> Operand:
        shifts = {}
        for axis, (array, after) in indices.items():
            node, view = operand(array, INT64, at_once)
            shifts[axis] = into_range((node, view.deepened((1,) * after)), source.shape[axis], layout)
        return mapped(
            operand(source, source.dtype, at_once), IndexMap(layout, follows, [0] * source.ndim, shifts)
        )

    return deliver(make, [source, *(array for array, _ in indices.values())], source.dtype, layout)


def index_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return broadcast_shapes(shapes)
    except ValueError:
        listed = " ".join(str(shape).replace(" ", "") for shape in shapes)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed} "
        ) from None
