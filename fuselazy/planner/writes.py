"""The writes into one array that share a kernel, as those to the columns of `out[:, 0]`, `out[:, 1]` do."""

from collections.abc import Iterable, Sequence

import numpy

from ..graph.access import Access
from ..graph.views import View
from . import tracing

Use = tuple[int, Access]  # an entry of the outline, and which of its elements


def _may_overlap(a: View, b: View) -> bool:
    """Whether two views of one value can show the same element. When in doubt, yes."""
    (a_low, a_high), (b_low, b_high) = a.bounds(), b.bounds()
    return a_high >= b_low and b_high >= a_low and tracing.decide(_may_meet, a, b)


def _may_meet(a: View, b: View) -> bool:
    """NumPy solves this exactly. It looks only at the addresses of these stand-ins, never at the memory."""
    stretch = numpy.lib.stride_tricks.as_strided
    line = stretch(numpy.empty(1, "u1"), (max(a.offset, b.offset) + 1,), (1,))
    first, second = (stretch(line[view.offset :], view.shape, view.strides) for view in (a, b))
    return numpy.may_share_memory(first, second, max_work=1000)  # type: ignore[arg-type]


class Writes:
    """They are found last first. No two of their targets overlap, so their order does not matter."""

    def __init__(self, entry: int, size: int, extents: Sequence[int]) -> None:
        self.entry = entry  # the last one, which is stored
        self.earlier: list[int] = []
        self.old: int | None = None  # what the first one goes into; None if that need not be in memory
        self.values: dict[Access, Use] = {}  # by their targets
        self._size = size
        self._extents = extents

    @property
    def targets(self) -> list[View]:
        return [target.view(self._extents) for target in self.values]

    @property
    def is_whole(self) -> bool:
        """Whether they leave nothing of the old value."""
        return sum(target.size for target in self.targets) == self._size

    def collide(self, targets: Iterable[Access], accesses: Sequence[Access]) -> bool:
        """Whether one iteration may reach what another one writes."""
        return any(
            access != target and _may_overlap(access.view(self._extents), target.view(self._extents))
            for target in targets
            for access in accesses
        )
