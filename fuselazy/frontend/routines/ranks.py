"""The values at some ranks of many short runs, by a sorting network. That is elementwise work."""

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...graph import build, stacks
from ...graph.maps import combined
from ...graph.views import dense
from ..array import is_recorded
from ..building import operand, result
from ..operands import is_large, is_lazy
from ..reading import materialise

MAX_RUN = 32  # elements
MAX_OPERATIONS = 206  # as for the median of 25. More would overfill a kernel, and all runs would be stored.


def run_length(a: Any, axes: Sequence[int]) -> int:
    return math.prod([a.shape[axis] for axis in axes])


def suits_network(a: Any, length: int, ranks: Collection[int], after: int) -> bool:
    """Whether its runs are short, and are enough to repay the building of some hundred nodes.

    So many more operations come after it. The gradient of a network would take far more memory.
    """
    if not (0 < length <= MAX_RUN and is_large(a.size // length) and is_lazy(a)) or is_recorded(a):
        return False
    steps = _network(length, frozenset(ranks))
    return sum(low + high for _, _, low, high in steps) + after <= MAX_OPERATIONS


def compute_network(answer: Any) -> None:
    """Unless it is one for each pair. Two in one kernel would overfill it, and store half-sorted runs."""
    if not answer._storage.node.is_expansion:
        materialise([answer])


def as_runs(a: Any, axes: Sequence[int]) -> tuple[Any, int]:
    """A copy in which these axes are one, and that axis."""
    if len(axes) == 1:
        return a.copy("K"), axes[0]
    kept = [each for each in range(a.ndim) if each not in axes]
    runs = a.transpose(kept + sorted(axes))
    return runs.reshape(*runs.shape[: len(kept)], run_length(a, axes)).copy("K"), len(kept)


def _merges(places: range) -> Iterator[tuple[int, int]]:
    if len(places) == 2:
        yield places[0], places[1]
    else:
        yield from (*_merges(places[::2]), *_merges(places[1::2]), *zip(places[1:-1:2], places[2::2]))


def _batcher(places: range) -> Iterator[tuple[int, int]]:
    """The exchanges of the odd-even merge sort, of a power of two."""
    if half := len(places) // 2:
        yield from (*_batcher(places[:half]), *_batcher(places[half:]), *_merges(places))


@functools.lru_cache(maxsize=64)
def _network(length: int, ranks: frozenset[int]) -> list[tuple[int, int, bool, bool]]:
    """The exchanges that lead to these ranks, and whether each of their two results is needed."""
    steps, needed = [], set(ranks)
    for low, high in reversed(list(_batcher(range(1 << (length - 1).bit_length())))):
        if high < length and (low in needed or high in needed):
            steps.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    return steps[::-1]


class Runs:
    """Along one axis of an array. What it gives are arrays without that axis."""

    def __init__(self, a: Any, axes: Sequence[int]) -> None:
        runs, self._axis = as_runs(a, axes)
        self.dtype, self.length, self._device = runs.dtype, runs.shape[self._axis], runs.device
        x = operand(runs, runs.dtype)
        self._items = stacks.layers_of(x, self._axis) or stacks.sliced(*x, self._axis)
        shape = tuple([1 if axis == self._axis else n for axis, n in enumerate(runs.shape)])
        self._like = dense(shape, x[1].memory_order())

    def _as_array(self, item: build.Operand) -> Any:
        node, view = build.apply("copy", (self.dtype,) * 2, [item], self._like)
        node.device = self._device
        return result((node, view.transpose([a for a in range(len(view.shape)) if a != self._axis])))

    def elements(self) -> list[Any]:
        return list(map(self._as_array, self._items))

    def ranked(self, ranks: Collection[int], is_nan_last: bool = False) -> list[Any]:
        """Unless NaN goes last, it spreads to all the ranks of its run."""
        items, signature = list(self._items), (self.dtype,) * 3
        for low, high, needs_low, needs_high in _network(self.length, frozenset(ranks)):
            pair = items[low], items[high]
            if needs_low:
                items[low] = combined("fmin" if is_nan_last else "minimum", signature, pair, self._like)
            if needs_high:
                items[high] = combined("maximum", signature, pair, self._like)
        return [self._as_array(items[rank]) for rank in ranks]
