"""Reading through arrays of integers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..graph import build
from ..graph.build import Operand
from ..graph.layout import broadcast_shapes
from ..graph.maps import IndexMap, chosen, combined, integer, mapped
from ..graph.nodes import lock, pending_beneath
from ..graph.spans import Span, before_cast, limits_of, note_span, span_of, unshifted
from ..graph.terms import BOOL, INT64, UINT64, DType
from ..graph.views import View
from ..runtime.flush import compute
from ..settings import settings
from .array import is_on_gpu, is_pending, ndarray
from .building import operand
from .mapping import deliver
from .operands import as_source
from .reading import evaluate, read


def as_indices(value: Any) -> ndarray | None:
    array = as_source(value)
    return array if array is not None and array.dtype.kind in "iu" else None


def _ends(value: Operand, dtype: DType) -> tuple[Any, Any]:
    axes = tuple(range(len(value[1].shape)))
    low, high = (build.reduce(name, dtype, value, axes, False) for name in ("min", "max"))
    compute([low[0], high[0]])
    return evaluate(low).item(), evaluate(high).item()


def _measure(value: Operand) -> Span:
    dtype = value[0].form.dtype
    if dtype.kind not in "iu" or dtype == UINT64:
        return _ends(value, INT64)
    if floats := before_cast(value):
        low, high = _ends(floats, floats[0].form.dtype)
        least, most = limits_of(dtype)
        if least <= low and high <= most:  # which NaN is not
            return int(low), int(high)
    return _ends(value, dtype)


def measured_span(value: Operand) -> Span:
    """By a pass over the values. A pending node keeps the answer."""
    # What `empty` holds has to be fixed first, or it could be other indices by the time they are used.
    with lock:
        blanks = [node for node in pending_beneath([value[0]], ()) if node.is_blank]
    compute(blanks)
    del blanks  # or they would count as live
    span = _measure(value)
    note_span(value, span)
    return span


def _spans(indices: ndarray) -> Iterator[Span]:
    """Bounds on the values, the cheapest first."""
    if is_pending(indices) or is_on_gpu(indices) or indices.size >= 8 * settings.eager_below:
        source = operand(indices, INT64, at_once=True)
        yield span_of(source, INT64)
        if (inner := unshifted(source)) is not source:
            measured_span(inner)
            yield span_of(source, INT64)
        del inner
        yield measured_span(source)
    else:
        host = read(indices).astype(INT64, copy=False)
        yield int(host.min()), int(host.max())


def lies_within(indices: ndarray, start: int, stop: int) -> bool:
    return any(start <= low and high < stop for low, high in _spans(indices))


def check_bounds(indices: ndarray, axis: int, length: int) -> None:
    if not lies_within(indices, -length, length):
        host = read(indices).astype(INT64, copy=False)
        if (wrong := host[(host < -length) | (host >= length)]).size:
            raise IndexError(f"index {wrong[0]} is out of bounds for axis {axis} with size {length}")


def from_the_end(index: Operand, length: int, layout: View) -> Operand:
    negative = combined("less", (INT64, INT64, BOOL), [index, integer(0)], layout)
    return chosen(
        negative, combined("add", (INT64,) * 3, [index, integer(length)], layout), index, INT64, layout
    )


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


def index_shape(arrays: Sequence[ndarray]) -> tuple[int, ...]:
    try:
        return broadcast_shapes([array.shape for array in arrays])
    except ValueError:
        shapes = " ".join(str(array.shape).replace(" ", "") for array in arrays)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes} "
        ) from None
