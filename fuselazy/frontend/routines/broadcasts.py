"""What several routines are composed of: broadcasts, positions and short stacks, which need no memory."""

from collections.abc import Sequence
from typing import Any

from ...graph import build
from ...graph.maps import reaches_part
from ...graph.terms import INT64, DType
from ...graph.views import Shape, contiguous
from ..array import ndarray
from ..building import as_input, operand, result
from ..elementwise import where

MAX_AXES = 16  # each may become two


def stretched(array: ndarray, padded: Shape, full: Shape, final: Shape) -> ndarray:
    """Give the array more axes of length 1, broadcast it, and lay that out in C order in a last shape."""
    node, view = operand(as_input(array), array.dtype)
    copy, _ = build.copy((node, view.reshape(padded) or view), array.dtype, contiguous(full))
    return result((copy, contiguous(final)))


def positions_below(count: int, dtype: DType = INT64) -> Any:
    return result(build.apply("copy", (dtype, dtype), [build.positions(count)]))


def stacked(parts: Sequence[Any], axis: int) -> Any:
    """Parts that have length 1 on this axis, and broadcast on the others, side by side in C order."""
    line = contiguous(tuple([len(parts) if each == axis else 1 for each in range(parts[0].ndim)]))
    whole = parts[0]
    for index, part in enumerate(parts[1:], 1):
        whole = where(result(reaches_part(axis, index, line)), part, whole)
    return whole.copy()
