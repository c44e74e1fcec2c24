"""The writes into one array that share a kernel, as those to the columns of `out[:, 0]`, `out[:, 1]` do."""

from collections.abc import Iterable, Sequence

from ..graph.access import Access, may_overlap
from ..graph.views import View

Use = tuple[int, Access]  # an entry of the outline, and which of its elements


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
            access != target and may_overlap(access.view(self._extents), target.view(self._extents))
            for target in targets
            for access in accesses
        )
