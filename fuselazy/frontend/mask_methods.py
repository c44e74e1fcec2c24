"""The operators, reductions and views of an `x[mask]` that leave its length unknown."""

import operator
from collections.abc import Callable
from typing import Any

import numpy

from ..graph.nodes import lock
from ..graph.terms import FUSED_DTYPES
from .array import is_on_gpu, is_pending, ndarray
from .building import errors_are_trapped
from .indexing import EVERYTHING, is_basic, picked_view, takes_axis
from .masks import (
    MAX_MASKED_ROW,
    MAX_STEPS,
    Selected,
    Selection,
    Viewed,
    array_of,
    is_worth_a_pass,
    picks_few,
    selection_of,
    through,
    viewed,
)
from .operands import axis_or_none, is_integer
from .unsettled import STATE, settled, standing_for


def _operator(name: str, in_place: bool = False) -> Callable[..., Any]:
    def function(array: Any, *others: Any) -> Any:
        # An in-place operator must leave its source alone, which others may still need.
        return getattr(array.copy("K") if in_place else array, name)(*others)

    def method(self: Selected, *others: Any) -> Any:
        writes_to_view = in_place and type(STATE.__get__(self)) is Viewed
        answer = None if writes_to_view else through(function, [self, *others])
        if answer is None:
            return getattr(settled(self), name)(*others)
        if not in_place:
            return answer
        with lock:
            if (old := selection_of(self)) is not None:
                STATE.__set__(self, STATE.__get__(answer)._replace(viewers=old.viewers))
                return self
        return getattr(self, name)(*others)

    return method


def _astype(self: Selected, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    is_plain = not args and not kwargs and numpy.dtype(dtype) in FUSED_DTYPES
    answer = through(lambda array: array.astype(dtype), [self]) if is_plain else None
    return ndarray.astype(settled(self), dtype, *args, **kwargs) if answer is None else answer


def _may_follow(selection: Selection) -> bool:
    """Whether a view or a reduction of its rows should stay put off."""
    return selection.steps < MAX_STEPS and is_worth_a_pass(array_of(selection.mask), selection.width)


def _within_rows(name: str, selection: Selection, axis: int, options: dict[str, Any]) -> Selected:
    """A reduction along an axis beside the mask's."""
    is_before = axis < selection.start
    own = axis if is_before else axis + len(selection.mask[1].shape) - 1
    values = getattr(array_of(selection.values), name)(**options | {"axis": own})
    start, compressed = selection.start - (is_before and not options.get("keepdims")), selection.compressed
    reduce = operator.methodcaller(name, **options | {"axis": axis})
    return standing_for(Selected, selection.followed_by(values, lambda: reduce(compressed()), start))


def _total(name: str, selection: Selection, is_whole: bool, options: dict[str, Any]) -> Any:
    mask, start = array_of(selection.mask), selection.start
    options = options | {
        "axis": None if is_whole else tuple(range(start, start + mask.ndim)),
        "where": mask[(..., *[None] * len(selection.trailing))],
    }
    return getattr(array_of(selection.values), name)(**options)


def _picks_many_stored_rows(selection: Selection) -> bool:
    """A pass over all of the long rows is then quicker than a copy of these."""
    values = array_of(selection.values)
    return not is_pending(values) and not is_on_gpu(values) and not picks_few(array_of(selection.mask))


def _extreme(name: str, selection: Selection) -> Any:
    """None if it equals the start, which may mean that nothing is selected. NumPy then reports that."""
    values = array_of(selection.values)
    if selection.ndim > 1 or values.dtype.kind == "b":
        return None
    limits: Any = (numpy.finfo if values.dtype.kind == "f" else numpy.iinfo)(values.dtype)
    start = limits.max if name == "min" else limits.min
    best = getattr(values, name)(where=array_of(selection.mask), initial=start)
    return None if best == start else best


def _reduced(name: str, selection: Selection, options: dict[str, Any]) -> Any:
    """With no compressed copy, or None."""
    dtype, keepdims = selection.values[0].form.dtype, options.get("keepdims", False)
    if (
        not options.keys() <= {"axis", "ddof", "dtype", "keepdims", "out"}
        or not options.get("dtype") is options.get("out") is None
        or type(keepdims) is not bool
        or dtype.kind not in "biuf"
        or (dtype.char == "e" and name not in ("min", "max"))
        or errors_are_trapped()
    ):
        return None
    axis = axis_or_none(options.get("axis"), selection.ndim)
    if axis is None and options.get("axis") is not None:
        return None
    if axis not in (None, selection.start):
        return _within_rows(name, selection, axis, options) if _may_follow(selection) else None
    if keepdims:
        return None
    if name in ("min", "max"):
        return _extreme(name, selection) if options.keys() <= {"axis", "keepdims", "out"} else None
    if selection.width > MAX_MASKED_ROW and not _picks_many_stored_rows(selection):
        return None
    return _total(name, selection, axis is None or selection.ndim == 1, options)


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Selected, *args: Any, **options: Any) -> Any:
        if (selection := selection_of(self)) is not None and len(args) + ("axis" in options) <= 1:
            answer = _reduced(name, selection, dict(zip(["axis"], args), **options))
            if answer is not None:
                return answer
        return getattr(settled(self), name)(*args, **options)

    return method


def _split_at_mask(selection: Selection, key: Any) -> tuple[list[Any], list[Any]] | None:
    """The items of a basic index on either side of the masked axis, if it takes all of that."""
    items = [*key] if type(key) is tuple else [key]
    skipped = selection.ndim - sum(map(takes_axis, items))
    if skipped < 0 or not all(map(is_basic, items)) or items.count(...) > 1:
        return None
    gap = items.index(...) if ... in items else len(items)
    items[gap : gap + 1] = [EVERYTHING] * skipped
    masked = [place for place, item in enumerate(items) if item is not None][selection.start]
    is_whole = type(item := items[masked]) is slice and item.start is item.stop is item.step is None
    return (items[:masked], items[masked + 1 :]) if is_whole else None


def _shows_values(selection: Selection, key: tuple[Any, ...]) -> bool:
    """False also for a wrong index, since NumPy's error would name another axis."""
    try:
        return picked_view(array_of(selection.values), key).size > 0
    except IndexError:
        return False


def _viewed(array: Selected, key: Any, view: Callable[[Any], Any]) -> Any:
    """`view(array)`, which shows what the key does."""
    if (selection := selection_of(array)) is None or (sides := _split_at_mask(selection, key)) is None:
        return view(settled(array))
    before, after = sides
    key = *before, *[EVERYTHING] * len(selection.mask[1].shape), *after
    if not _shows_values(selection, key) or not _may_follow(selection):
        return view(settled(array))
    start = sum(not is_integer(item) for item in before)

    def follow(whole: Selection) -> Selection:
        return whole.followed_by(array_of(whole.values)[key], lambda: view(whole.compressed()), start)

    return viewed(array, view, follow)


def _getitem(self: Selected, key: Any) -> Any:
    return _viewed(self, key, operator.itemgetter(key))


def _reshape(self: Selected, *shape: Any, **options: Any) -> Any:
    """As `reshape(-1, 1)`, which only adds axes."""
    lengths = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    adds_axes = all(type(n) is int and abs(n) == 1 for n in lengths) and lengths.count(-1) == 1
    if options not in ({}, {"order": "C"}) or not adds_axes or self.ndim > 1:
        return ndarray.reshape(settled(self), *shape, **options)
    key = tuple([None if n == 1 else EVERYTHING for n in lengths])
    return _viewed(self, key, operator.methodcaller("reshape", lengths))


def _conjugate(self: Any, *out: Any) -> Any:
    return numpy.conjugate(self, *out) if self.dtype.kind == "c" else ndarray.conjugate(settled(self), *out)


def _members() -> dict[str, Any]:
    members = {name: _reduction(name) for name in "sum mean var std all any min max".split()}
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
        members |= {
            f"__{side}{name}__": _operator(f"__{side}{name}__", side == "i") for side in ("", "r", "i")
        }
    members |= {
        f"__{name}__": _operator(f"__{name}__") for name in "lt le gt ge eq ne neg pos abs invert".split()
    }
    return members | {
        "__getitem__": _getitem,
        "astype": _astype,
        "conj": _conjugate,
        "conjugate": _conjugate,
        "reshape": _reshape,
        "round": lambda self, *args, **kwargs: numpy.round(self, *args, **kwargs),
    }


def install() -> None:
    for name, member in _members().items():
        setattr(Selected, name, member)
