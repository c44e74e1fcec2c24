"""The copies in a sweep. A few kernels do them all, so that they are the same for every program."""

from collections.abc import Iterator, Sequence

import numpy

from ...graph.terms import BYTE, DType
from ...graph.views import View, contiguous
from ...loops.copying import copy_kernel
from ...loops.ir import Kernel

_DENSE = contiguous((2, 2, 2))
_BY_ITEMSIZE = {dtype.itemsize: dtype for dtype in map(numpy.dtype, ("u1", "u2", "u4", "u8", "c16"))}

# Of whole rows, or from those into every so many elements.
COPIES = {"copy": copy_kernel((BYTE, BYTE), _DENSE, _DENSE)[0]} | {
    f"spread{itemsize}": copy_kernel((dtype, dtype), _DENSE._replace(strides=(8, 4, 2)), _DENSE)[0]
    for itemsize, dtype in _BY_ITEMSIZE.items()
}


def _in_bytes(view: View, itemsize: int) -> View:
    strides = [stride * itemsize for stride in view.strides[:-1]]
    return View(view.offset * itemsize, (*view.shape[:-1], view.shape[-1] * itemsize), (*strides, 1))


def _padded(view: View) -> View:
    """To the rank of the copies. Planes have to stay on the first axis, and lanes on the last."""
    (*shape, length), (*strides, stride) = view.shape, view.strides
    spare = len(_DENSE.shape) - len(view.shape)
    return View(view.offset, (*shape, *[1] * spare, length), (*strides, *[0] * spare, stride))


def _by_planes(run: View, plane: int) -> list[View]:
    """So many elements at a time, and then the rest."""
    (count, rest), (stride,) = divmod(run.size, plane), run.strides
    whole = View(run.offset, (count, plane), (plane * stride, stride))
    return [part for part in (whole, View(run.offset + whole.size * stride, (rest,), (stride,))) if part.size]


def copies(
    source: View, target: View, dtype: DType, plane_bytes: int
) -> Iterator[tuple[str, Kernel, Sequence[int]]]:
    """With their sizes. One whose kernel is not that of its name cannot be part of a sweep."""
    pairs: list[Sequence[View]] = [(target, source)]
    if len(target.shape) == 1:
        plane = max(1, plane_bytes // dtype.itemsize // abs(target.strides[0]))
        pairs = list(zip(_by_planes(target, plane), _by_planes(source, plane)))
    for pair in pairs:
        name, moved = f"spread{dtype.itemsize}", _BY_ITEMSIZE[dtype.itemsize]
        if target.strides[-1] == 1:
            name, moved, pair = "copy", BYTE, [_in_bytes(view, dtype.itemsize) for view in pair]
        yield name, *copy_kernel((moved, moved), *map(_padded, pair))
