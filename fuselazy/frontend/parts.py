"""`.real` and `.imag`. They are views, unless nobody could tell that from a copy.

A node has one dtype, so only NumPy can make such a view, of computed values. That is put off as long as the
part is only read, as in `z.real**2 + z.imag**2`.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..graph import build
from ..graph.layout import copy_order
from ..graph.terms import part_dtype
from ..graph.views import dense
from . import fallback
from .array import is_pending, ndarray, view_of
from .building import can_change, keep_bounded, operand, result
from .operands import is_lazy
from .operators import OPERATORS
from .reading import is_last_view
from .unsettled import (
    STATE,
    Unsettled,
    become,
    current,
    is_unsettled,
    settled,
    standing_for,
    through_unsettled,
)


def copy_of_part(array: ndarray, name: str) -> Any:
    """The `real` or `imag` values of a stored array, as a pending one."""
    keep_bounded(array)
    return result(build.apply(name, (array.dtype, part_dtype(array.dtype)), [operand(array, array.dtype)]))


def by_parts(array: ndarray, function: Callable[[Any], Any]) -> Any:
    """A stored complex array, with an elementwise function applied to each part."""
    real, layout = part_dtype(array.dtype), dense(array.shape, copy_order(array._view, "K"))
    parts = [operand(function(copy_of_part(array, name)), real) for name in ("real", "imag")]
    return result(build.apply("complex", (real, real, array.dtype), parts, layout))


class _Source(NamedTuple):
    whole: ndarray  # a view of our own, so that it keeps its shape
    name: str


class Part(Unsettled):
    __slots__ = ()

    def settle(self) -> ndarray:
        if (source := _source_of(self)) is None:
            return self
        view = fallback.call(getattr, tuple(source), {})
        if view._base is source.whole:
            view._base = source.whole.base
        return become(self, view)

    def current(self) -> ndarray:
        source = _source_of(self)
        return copy_of_part(*source) if source and _can_wait(source.whole) else settled(self)

    @staticmethod
    def through(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        return function(*[current(each) if type(each) is Part else each for each in inputs])


def _can_wait(whole: ndarray) -> bool:
    """A copy of a broadcast part would have a memory order, which the view has not."""
    return is_lazy(whole) and not can_change(whole) and whole._view.distinct == whole.size


def _source_of(part: Part) -> _Source | None:
    """None if another thread has just settled it."""
    state = STATE.__get__(part)
    return state if type(state) is _Source else None


def _reader(name: str, most: int | None = None) -> Callable[..., Any]:
    """With more than `most` arguments, its answer may depend on the memory."""

    def method(self: Part, *args: Any, **kwargs: Any) -> Any:
        only_reads = most is None or (len(args) <= most and not kwargs)
        return getattr(current(self) if only_reads else settled(self), name)(*args, **kwargs)

    return method


def _fact(name: str, of_whole: Callable[[ndarray], Any]) -> property:
    def get(self: Part) -> Any:
        source = _source_of(self)
        return getattr(self, name) if source is None else of_whole(source.whole)

    return property(get, lambda self, value: setattr(settled(self), name, value))


_IN_PLACE = {f"__i{name[2:]}" for name in OPERATORS}
for _name in [
    *OPERATORS.keys() - _IN_PLACE,
    *"sum prod mean var std min max argmin argmax clip round".split(),
]:
    setattr(Part, _name, _reader(_name))
for _name, _member in {
    "copy": _reader("copy", most=0),
    "astype": _reader("astype", most=1),
    "dtype": _fact("dtype", lambda whole: part_dtype(whole.dtype)),
    **{name: _fact(name, operator.attrgetter(name)) for name in ("shape", "ndim", "size")},
}.items():
    setattr(Part, _name, _member)


def part_of(array: ndarray, name: str) -> Any:
    """The view, of a complex array."""
    if not _can_wait(array):
        return fallback.call(getattr, (array, name), {})
    return standing_for(Part, _Source(view_of(array, array._view), name))


class _Probe:
    references = property(lambda self: sys.getrefcount(self))


def _references_to_a_temporary() -> int:
    """What a property sees. It is 0 where a variable does not add to the count, as from Python 3.14 on."""
    named = _Probe()
    return _Probe().references if _Probe().references < named.references else 0


_TEMPORARY = _references_to_a_temporary()


def part_getter(name: str) -> Callable[[ndarray], Any]:
    """The getter of the property, which has to be called by the property itself."""

    def get(self: ndarray) -> Any:
        is_temporary = sys.getrefcount(self) == _TEMPORARY
        if self.dtype.kind != "c":
            return self if self._host is None and name == "real" else fallback.call(getattr, (self, name), {})
        if is_temporary and is_unsettled(self):
            answer = through_unsettled(lambda each: part_of(each, name).copy(), [self])
            if answer is not None:
                return answer
        if (
            is_temporary
            and is_pending(self)
            and is_last_view(self)
            and self._view.is_dense
            and self._writeable
        ):
            return copy_of_part(self, name)
        return part_of(self, name)

    return get
