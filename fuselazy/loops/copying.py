"""The kernel that copies from one view to another."""

from ..graph.terms import DType
from ..graph.views import View
from . import ir
from .basic import in_basic_dtypes


def copy_kernel(dtypes: tuple[DType, DType], target: View, source: View) -> tuple[ir.Kernel, tuple[int, ...]]:
    """With its sizes. The dtypes are the target's and the source's, and the source is the first buffer."""
    sizes = list(target.shape)

    def size(number: int) -> ir.Size:
        sizes.append(number)
        return ir.Size(len(sizes) - 1)

    def index(view: View) -> ir.Index:
        return ir.Index(
            size(view.offset), tuple([(a, 1 if s == 1 else size(s)) for a, s in enumerate(view.strides)])
        )

    values = ir.Load(dtypes[1], 0, index(source)), ir.Cast(dtypes[0], (0,))
    store = ir.Store(1, index(target), 1)
    kernel = ir.Kernel(len(target.shape), (), values, (store,), buffers=2, sizes=len(sizes), constants=0)
    return in_basic_dtypes(kernel, sizes)
