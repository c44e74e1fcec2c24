"""Many values that kernels count at once, for a tally, a histogram or a quantile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from ...graph.buffers import HostArray
from ...graph.reducers import highest, lowest
from ...runtime import devices
from ..array import is_pending, is_recorded, is_stored
from ..building import RAW_ARRAYS, can_change, errors_are_trapped, operand
from ..intake import adopt
from ..masks import array_of, is_same_mask, picks_few, selection_of
from ..operands import array_or_none
from ..reading import materialise, read
from ..unsettled import is_ours

MIN_ELEMENTS = 1 << 18  # NumPy is done with fewer before the kernels have started


class Samples(NamedTuple):
    """Arrays of one shape."""

    columns: list[Any]
    weights: Any  # or None
    mask: Any  # of those that count, or None

    def adopt(self, host: HostArray) -> Any:
        """A result, which belongs where they are."""
        given = [each.device for each in (*self.columns, self.weights, self.mask) if is_stored(each)]
        return adopt(host, devices.chosen_by(given))

    def extremes(self) -> list[HostArray] | None:
        """Of each column, in one pass. None if there are no samples."""
        ends = []
        for column in self.columns:
            for reduce, start in (column.min, highest), (column.max, lowest):
                only = {} if self.mask is None else {"where": self.mask, "initial": start(column.dtype)}
                ends.append(reduce(keepdims=True, **only))
        materialise(ends)
        pairs = [numpy.concatenate([*map(read, pair)], axis=None) for pair in zip(ends[::2], ends[1::2])]
        return None if pairs[0][0] > pairs[0][1] else pairs


def is_array(value: Any) -> bool:
    """A list is left to NumPy, which has its own rules for one that is ragged or mixed."""
    return is_ours(value) or type(value) in RAW_ARRAYS


def borrowed(value: Any) -> Any:
    """As an array, or None. All is computed before shared memory can change, so it needs no snapshot."""
    array = array_or_none(value)
    if array is None or array.size < MIN_ELEMENTS or not can_change(array):
        return array
    return array_of(operand(array, array.dtype, at_once=True))


def can_count(arrays: Sequence[Any], kinds: str = "biuf") -> bool:
    if any(each is None or each.dtype.kind not in kinds for each in arrays):
        return False
    return not (errors_are_trapped() or any(map(is_recorded, arrays)))


def samples_of(columns: Sequence[Any], weights: Any) -> Samples | None:
    """None unless they are many, and a kernel can take them. `x[mask]` and `x.ravel()` are undone."""
    given, mask = [*columns] if weights is None else [*columns, weights], None
    found = [each for each in map(selection_of, given) if each and each.ndim == 1]
    if len(found) == len(given) and all(is_same_mask(each.mask, found[0].mask) for each in found):
        given, mask = [array_of(each.values) for each in found], array_of(found[0].mask)
    if not all(is_array(each) for each in given) or given[0].size < MIN_ELEMENTS:
        return None
    arrays = list(map(borrowed, given))
    if not can_count(arrays) or len({each.shape for each in arrays}) > 1:
        return None
    if mask is not None and not mask._storage.node.is_expansion:  # one on pairs is not stored to find out
        materialise([mask])
        if picks_few(mask):  # they are then quicker to pick out
            return None
    if mask is None and is_pending(first := arrays[0]) and first._view.is_c_contiguous:
        form = first._storage.node.form
        arrays = [each.reshape(form.shape) for each in arrays] if form.size == first.size else arrays
    return Samples(arrays[: len(columns)], None if weights is None else arrays[-1], mask)
