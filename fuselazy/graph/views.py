"""A view: which elements of a flat value an array shows. Offsets and strides count elements."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

Shape = tuple[int, ...]
Answer = TypeVar("Answer")

SHORT_AXIS = 4  # an axis up to this length is unrolled
SHORT_ROW = 32

_caches: list[Any] = []


def _remembered(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """For what a loop asks again in each step."""
    _caches.append(cached := functools.lru_cache(maxsize=256)(function))
    return cached


def forget() -> None:
    for cache in _caches:
        cache.cache_clear()


class View(NamedTuple):
    offset: int
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """The number of elements, not counting repeats along broadcast axes."""
        return math.prod(itertools.compress(self.shape, self.strides))

    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest element shown."""
        low = high = self.offset
        for n, stride in zip(self.shape, self.strides):
            if (reach := (n - 1) * stride) < 0:
                low += reach
            else:
                high += reach
        return low, high

    def transpose(self, axes: Sequence[int]) -> "View":
        offset, shape, strides = self
        if axes == tuple(range(len(shape))):
            return self
        return View(offset, tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes]))

    def reverse_axes(self) -> "View":
        return View(self.offset, self.shape[::-1], self.strides[::-1])

    @_remembered
    def broadcast(self, shape: Shape) -> "View":
        """Stretch to a shape that is already known to be compatible."""
        if shape == self.shape and 1 not in shape:
            return self
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides)]
        return View(self.offset, shape, (0,) * (len(shape) - len(kept)) + tuple(kept))

    @_remembered
    def cut(self, axis: int, start: int | None, stop: int | None) -> "View":
        """A slice along one axis."""
        picked = range(self.shape[axis])[start:stop]
        shape = (*self.shape[:axis], len(picked), *self.shape[axis + 1 :])
        return View(0 if 0 in shape else self.offset + picked.start * self.strides[axis], shape, self.strides)

    def squeezed(self) -> "View":
        """Without the repeats along broadcast axes."""
        return self._replace(shape=tuple([n if stride else 1 for n, stride in zip(self.shape, self.strides)]))

    def deepened(self, lengths: Shape) -> "View":
        """With more axes at the end, along which it repeats."""
        return View(self.offset, self.shape + lengths, self.strides + (0,) * len(lengths))

    def merged(self) -> "View":
        """The same elements in the same order, on as few axes as possible."""
        shape: list[int] = []
        strides: list[int] = []
        for n, stride in zip(self.shape, self.strides):
            if n == 1:
                continue
            if shape and strides[-1] == n * stride:
                shape[-1] *= n
                strides[-1] = stride
            else:
                shape.append(n)
                strides.append(stride)
        return View(self.offset, tuple(shape), tuple(strides))

    @_remembered
    def reshape(self, shape: Shape) -> "View | None":
        """The view of another shape in C order, or None where NumPy would copy."""
        merged = self.merged()
        runs = list(zip(merged.shape, merged.strides))
        strides = []
        left, step = 1, 1
        for n in reversed(shape):
            if left == 1 and n != 1:
                left, step = runs.pop()
            if left % n:
                return None
            strides.append(step)
            left //= n
            step *= n
        return View(self.offset, shape, tuple(strides[::-1]))

    @property
    @_remembered
    def is_c_contiguous(self) -> bool:
        return 0 in self.shape or self.merged().strides in ((), (1,))

    @property
    def is_f_contiguous(self) -> bool:
        return self.reverse_axes().is_c_contiguous

    def memory_order(self) -> Shape:
        """The axes, from the longest stride to the shortest."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def ascending(self) -> "View":
        """The same set of elements, in the order of their addresses if the axes nest."""
        forward = View(self.bounds()[0], self.shape, tuple(map(abs, self.strides)))
        return forward.transpose(forward.memory_order()).merged()

    @property
    @_remembered
    def is_dense(self) -> bool:
        """Whether it shows one unbroken run of memory forwards, in some order of its axes."""
        return self.transpose(self.memory_order()).is_c_contiguous

    @property
    @_remembered
    def is_nested(self) -> bool:
        """Whether each axis steps past all finer ones, which proves that no element shows twice."""
        ascending = self.ascending()
        span = 1
        for n, stride in zip(ascending.shape[::-1], ascending.strides[::-1]):
            if stride < span:
                return False
            span += (n - 1) * stride
        return True

    def compacted(self) -> "View":
        """A view of a small new value, in which just the same axes could be merged as in this one."""
        strides = [0] * len(self.shape)
        step, joined = 1, 1
        for axis in reversed(self.memory_order()):
            n, stride = self.shape[axis], self.strides[axis]
            if n > 1:
                step += abs(stride) != joined  # one spare element stands for a gap of any width
                strides[axis] = step if stride > 0 else -step
                step, joined = step * n, abs(stride) * n
        view = View(0, self.shape, tuple(strides))
        return view._replace(offset=-view.bounds()[0])


@_remembered
def contiguous(shape: Shape) -> View:
    """The view of a whole value in C order."""
    strides = itertools.accumulate(shape[:0:-1], lambda step, n: step * (n or 1), initial=1)
    return View(0, shape, tuple(strides)[::-1][: len(shape)])


def dense(shape: Shape, order: Sequence[int]) -> View:
    """The view of a whole value whose axes lie in memory in this order, slowest first."""
    if order == tuple(range(len(shape))):
        return contiguous(shape)
    in_memory = contiguous(tuple([shape[axis] for axis in order]))
    return in_memory.transpose(sorted(range(len(order)), key=order.__getitem__))


def gaps(views: Sequence[View], size: int) -> list[View] | None:
    """All that nested views leave out of a value of `size` elements. None if they interleave."""
    found, end = [], 0
    for start, shape, strides in sorted(view.ascending() for view in views):
        if start < end:
            return None
        found.append(View(end, (start - end,), (1,)))
        span = 1
        for axis in reversed(range(len(shape))):
            n, stride = shape[axis], strides[axis]
            found.append(View(start + span, (*shape[:axis], n - 1, stride - span), (*strides[: axis + 1], 1)))
            span += (n - 1) * stride
        end = start + span
    return [gap for gap in (*found, View(end, (size - end,), (1,))) if gap.size]


SINGLE = View(0, (), ())
