"""Which element of a node a kernel needs in each iteration, and how that moves down to its operands."""

from collections.abc import Sequence
from typing import NamedTuple

from .views import View, contiguous

TOP = -1  # the home of what depends on no axis


class Bounds(NamedTuple):
    axis: int
    start: int
    stop: int
    owner: int  # the write that set them. Bounds that only happen to be equal must not share code.


Box = tuple[Bounds, ...]


class Access(NamedTuple):
    """Element `offset + sum(axis * stride)`, with the axes in rising order and no stride of 0.

    It may hold only within a box of some of its axes, and those then count from the box's corner.
    """

    offset: int
    steps: tuple[tuple[int, int], ...]
    box: Box = ()

    @property
    def home(self) -> int:
        return self.steps[-1][0] if self.steps else TOP

    def view(self, extents: Sequence[int], axes: Sequence[int] | None = None) -> View:
        """The elements that it visits, on the given axes or else on its own."""
        strides = dict(self.steps)
        axes = list(strides) if axes is None else axes
        lengths = tuple([self.span(a, extents)[1] if self.box else extents[a] for a in axes])
        return View(self.offset, lengths, tuple([strides.get(a, 0) for a in axes]))

    def span(self, axis: int, extents: Sequence[int]) -> tuple[int, int]:
        """The first index at which it holds, and how many there are."""
        return next(((b.start, b.stop - b.start) for b in self.box if b.axis == axis), (0, extents[axis]))

    def unboxed(self) -> "Access":
        """The same, counted from index 0 of each axis. Outside the box it may be out of bounds."""
        strides = dict(self.steps)
        return Access(self.offset - sum(b.start * strides[b.axis] for b in self.box), self.steps)


def along(axes: Sequence[int], view: View) -> Access:
    """Walk a view, with one kernel axis for each of its own that is longer than 1."""
    strides = [stride for n, stride in zip(view.shape, view.strides) if n > 1]
    return Access(view.offset, tuple([(axis, stride) for axis, stride in zip(axes, strides) if stride]))


def within(box: Box, access: Access, extents: Sequence[int]) -> Access:
    """An access that counts from the corner of the box, and holds only there.

    On an axis where the box has one index, any stride would do. It gets the one that runs on from the next
    axis, so that the two can be merged, and a sweep sees it move with the rest.
    """
    strides = dict(access.steps)
    for axis, start, stop, _ in reversed(box):
        if stop - start == 1 and axis + 1 in strides:
            strides[axis] = strides[axis + 1] * extents[axis + 1]
    return Access(access.offset, tuple(sorted(strides.items())), tuple([b for b in box if b.axis in strides]))


def digits(flat: int, shape: Sequence[int]) -> list[int]:
    return [flat // stride % n for n, stride in zip(shape, contiguous(tuple(shape)).strides)]


def through(access: Access, view: View, extents: Sequence[int]) -> Access | None:
    """The access to an operand that is seen through `view`, given the access to the result.

    None means that it is not affine: a reshape has joined axes that the operand keeps apart.
    """
    if access.box:
        lengths = [access.span(axis, extents)[1] for axis in range(len(extents))]
        moving = tuple([step for step in access.steps if lengths[step[0]] > 1])
        found = through(Access(access.offset, moving), view, lengths)
        return found and within(access.box, found, extents)
    offset, shape, strides = view.merged()
    if len(shape) <= 1:
        scale = strides[0] if strides else 0
        steps = [(axis, stride * scale) for axis, stride in access.steps if scale]
        return Access(offset + access.offset * scale, tuple(steps))
    first = digits(access.offset, shape)
    low, high = list(first), list(first)
    steps = []
    for axis, stride in access.steps:
        step = 0
        for k, digit in enumerate(digits(access.offset + stride, shape)):
            move = digit - first[k]
            step += move * strides[k]
            (low if move < 0 else high)[k] += move * (extents[axis] - 1)
        if step:
            steps.append((axis, step))
    if min(low) < 0 or any(last >= n for last, n in zip(high, shape)):
        return None
    return Access(offset + sum(digit * stride for digit, stride in zip(first, strides)), tuple(steps))


def seen_through(view: View, mapping: View) -> View | None:
    """`through`, for a view of the result."""
    access = Access(
        view.offset, tuple([(a, s) for a, s in enumerate(view.strides) if s and view.shape[a] > 1])
    )
    found = through(access, mapping, view.shape)
    return found and found.view(view.shape, range(len(view.shape)))
