"""An index with one short list, as in `boxes[:, [0, 2]]`, as the basic indices that it stands for."""

import itertools
from typing import Any, NamedTuple

from .array import ndarray
from .operands import is_integer

MAX_LISTED = 4  # indices, each of which may become a write of its own
MAX_STEP = 4  # one write to both ends of an axis would span the array, and so end a sweep


class Listed(NamedTuple):
    axis: int
    length: int
    whole: tuple[Any, ...]  # the index with all of that axis
    # Into what that picks: one index if the list has short, even steps, and else one for each of its places.
    keys: list[tuple[slice, ...]]


def _is_signed(index: Any) -> bool:
    """NumPy has rules of its own for a list with others."""
    return type(index) is int or (is_integer(index) and index.dtype.kind == "i")


def _as_slice(first: int, last: int, step: int) -> slice:
    return slice(first, last + step if last + step >= 0 else None, step)


def place_of_list(items: tuple[Any, ...]) -> int | None:
    """Of a short list, if only slices stand beside it."""
    places = [place for place, item in enumerate(items) if type(item) is not slice and item is not Ellipsis]
    is_short = len(places) == 1 and type(listed := items[places[0]]) is list and 0 < len(listed) <= MAX_LISTED
    return places[0] if is_short else None


def as_listed(array: ndarray, items: tuple[Any, ...]) -> Listed | None:
    """None for any other index, and for one that NumPy should refuse."""
    if (place := place_of_list(items)) is None or not all(map(_is_signed, listed := items[place])):
        return None
    before, after = items[:place], items[place + 1 :]
    ellipses = before.count(...) + after.count(...)
    if ellipses > 1 or len(items) - ellipses > array.ndim:
        return None
    axis = array.ndim - 1 - len(after) if ... in before else place
    if not -array.shape[axis] <= min(listed) <= max(listed) < array.shape[axis]:
        return None
    indices = [int(index) % array.shape[axis] for index in listed]
    steps = {b - a for a, b in itertools.pairwise(indices)}
    if len(steps) == 1 and 0 < abs(*steps) <= MAX_STEP:
        slices = [_as_slice(indices[0], indices[-1], *steps)]
    else:
        slices = [slice(index, index + 1) for index in indices]
    keys = [(*[slice(None)] * axis, each) for each in slices]
    return Listed(axis, len(indices), (*before, slice(None), *after), keys)
