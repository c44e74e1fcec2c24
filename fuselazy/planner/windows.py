"""Recognising a kernel in which each lane reduces a sliding window, and so reads what its neighbours read."""

from collections.abc import Sequence

from ..loops.ir import Gather, Index, Kernel, Load, strides_of


def _slides(at: Index, outer: int, sizes: Sequence[int]) -> bool:
    """Whether a step of its loop stays within what one of the outer axes passes over."""
    strides = {axis: abs(stride) for axis, stride in strides_of(at, sizes).items()}
    step = strides[at.home]
    return strides.get(outer - 1) == 1 and any(
        stride <= step < stride * sizes[axis] for axis, stride in strides.items() if axis < outer
    )


def has_windows(kernel: Kernel, sizes: Sequence[int]) -> bool:
    outermost = [loop for loop in kernel.loops if loop.parent < kernel.outer]
    if not outermost or kernel.rows is not None or kernel.selection or kernel.running:
        return False
    loads = [value.at for value in kernel.values if isinstance(value, Load | Gather)]
    return all(
        not loop.across and any(at.home == loop.axes[-1] and _slides(at, kernel.outer, sizes) for at in loads)
        for loop in outermost
    )
