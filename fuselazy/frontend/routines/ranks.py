"""The values at some ranks of many short runs, by a sorting network. That is elementwise work."""

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...graph import build, stacks
from ...graph.maps import combined
from ...graph.views import dense
from ..building import operand, result
from ..operands import is_large, is_lazy

MAX_RUN = 32  # elements
MAX_OPERATIONS = 206  # as for the median of 25. More would overfill a kernel, and all runs would be stored.


def run_length(a: Any, axes: Sequence[int]) -> int:
    return math.prod([a.shape[axis] for axis in axes])


def suits_network(a: Any, length: int, ranks: Collection[int]) -> bool:
    """Whether its runs are short, and are enough to repay the building of some hundred nodes."""
    if not (0 < length <= MAX_RUN and is_large(a.size // length) and is_lazy(a)):
        return False
    steps = _network(length, frozenset(ranks))
    return sum(low + high for _, _, low, high in steps) + 2 * len(ranks) <= MAX_OPERATIONS


def as_runs(a: Any, axes: Sequence[int]) -> tuple[Any, int]:
    """A copy in which these axes are one, and that axis."""
    if len(axes) == 1:
        return a.copy("K"), axes[0]
    kept = [each for each in range(a.ndim) if each not in axes]
    runs = a.transpose(kept + sorted(axes))
    return runs.reshape(*runs.shape[: len(kept)], run_length(a, axes)).copy("K"), len(kept)


def _exchanges(places: range) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort, of a power of two."""

    def merges(places: range) -> Iterator[tuple[int, int]]:
        if len(places) == 2:
            yield places[0], places[1]
        else:
            yield from (*merges(places[::2]), *merges(places[1::2]), *zip(places[1:-1:2], places[2::2]))

    if half := len(places) // 2:
        yield from (*_exchanges(places[:half]), *_exchanges(places[half:]), *merges(places))


@functools.lru_cache(maxsize=64)
def _network(length: int, ranks: frozenset[int]) -> list[tuple[int, int, bool, bool]]:
    """The exchanges that lead to these ranks, and whether each of their two results is needed."""
    steps, needed = [], set(ranks)
    for low, high in reversed(list(_exchanges(range(1 << (length - 1).bit_length())))):
        if high < length and (low in needed or high in needed):
            steps.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    return steps[::-1]


def ranked(runs: Any, axis: int, ranks: Collection[int], is_nan_last: bool = False) -> dict[int, Any]:
    """Arrays without the axis. Unless NaN goes last, it spreads to all the ranks of its run."""
    x, signature = operand(runs, runs.dtype), (runs.dtype,) * 3
    like = dense((*runs.shape[:axis], 1, *runs.shape[axis + 1 :]), x[1].memory_order())
    items = stacks.layers_of(x, axis) or stacks.sliced(*x, axis)
    for low, high, needs_low, needs_high in _network(len(items), frozenset(ranks)):
        pair = items[low], items[high]
        if needs_low:
            items[low] = combined("fmin" if is_nan_last else "minimum", signature, pair, like)
        if needs_high:
            items[high] = combined("maximum", signature, pair, like)
    copies = {rank: build.apply("copy", signature[:2], [items[rank]], like) for rank in ranks}
    for node, _ in copies.values():
        node.device = x[0].device
    kept = [each for each in range(runs.ndim) if each != axis]
    return {rank: result((node, view.transpose(kept))) for rank, (node, view) in copies.items()}
