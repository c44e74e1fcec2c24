"""Reading through arrays of integers."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..graph import build
from ..graph.build import Operand
from ..graph.layout import broadcast_shapes
from ..graph.maps import IndexMap, chosen, combined, integer, mapped
from ..graph.nodes import Kind
from ..graph.terms import BOOL, INT64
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


def _extremes(indices: ndarray) -> tuple[int, int]:
    """Bounds on the values. Positions that a pending reduction finds need not be computed for that."""
    if not is_pending(indices) and not is_on_gpu(indices) and indices.size < 8 * settings.eager_below:
        host = read(indices).astype(INT64, copy=False)
        return int(host.min()), int(host.max())
    source = operand(indices, INT64, at_once=True)
    form = source[0].form
    is_filled = form.kind is Kind.REDUCE or (form.picks and form.picks.layout.size == form.size)
    if is_filled and form.name.startswith("arg"):
        return 0, form.views[0].size // math.prod(form.results) - 1
    axes = tuple(range(indices.ndim))
    low, high = (build.reduce(name, INT64, source, axes, False) for name in ("min", "max"))
    compute([low[0], high[0]])
    return int(evaluate(low)), int(evaluate(high))


def check_bounds(indices: ndarray, axis: int, length: int) -> None:
    low, high = _extremes(indices)
    if low < -length or high >= length:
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
