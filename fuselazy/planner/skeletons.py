"""An outline taken apart into its numbers, and the rest: what a loop over `x[k:]` has in common."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..graph.nodes import Form, Kind, Wrap
from ..graph.outline import Outline
from ..graph.views import View
from .tracing import SMALL

_SCALAR = Kind.SCALAR  # an enum is slow to give up a member


class Skeleton(NamedTuple):
    entries: tuple[Hashable, ...]
    places: tuple[int, ...]  # of each size, stride and offset, among the distinct numbers


def take_apart(outline: Outline) -> tuple[Skeleton, list[int]]:
    """And its distinct numbers, which begin with all the `SMALL` ones."""
    entries: list[Hashable] = []
    numbers: list[int] = []
    for form, operands, flags in outline:
        if form.kind is _SCALAR:
            entries.append((form.name, form.dtype.char, flags))
            continue
        picks, views = form.picks, form.views
        numbers += form.longest, *form.shape
        ranks = [len(form.shape)]
        for offset, shape, strides in (*views, picks.layout) if picks else views:
            numbers += offset, *shape, *strides
            ranks.append(len(shape))
        wraps = []
        for axis, operation, bounds, shifts in form.wraps:
            numbers += bounds + shifts
            wraps.append((axis, operation, len(bounds), len(shifts)))
        what = form.kind, form.name, form.dtype.char, form.signature, picks and picks[:2]
        entries.append((what, operands, flags, *ranks, *wraps))
    distinct = list(dict.fromkeys([*SMALL, *numbers]))
    place = dict(zip(distinct, range(len(distinct))))
    return Skeleton(tuple(entries), tuple(map(place.__getitem__, numbers))), distinct


def with_numbers(outline: Outline, skeleton: Skeleton, distinct: Sequence[int]) -> Outline:
    """The outline with these in place of its own distinct numbers."""
    numbers = map(distinct.__getitem__, skeleton.places)
    return tuple(
        (form if form.kind is _SCALAR else _refilled(form, numbers), operands, flags)
        for form, operands, flags in outline
    )


def _refilled(form: Form, numbers: Iterator[int]) -> Form:
    def like(old: Sequence[int]) -> tuple[int, ...]:
        return tuple(islice(numbers, len(old)))

    def view_like(old: View) -> View:
        return View(next(numbers), like(old.shape), like(old.strides))

    longest, shape, views = next(numbers), like(form.shape), tuple(map(view_like, form.views))
    picks = form.picks and form.picks._replace(layout=view_like(form.picks.layout))
    wraps = tuple([Wrap(w.axis, w.operation, like(w.bounds), like(w.shifts)) for w in form.wraps])
    return Form(form.kind, form.dtype, shape, form.name, views, form.signature, picks, longest, wraps)
