"""NumPy's rules for the shape and the memory order of a result."""

import functools
from collections.abc import Sequence

from .views import Shape, View, dense


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    if len(distinct := set(shapes) - {()}) == 1:
        return distinct.pop()
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            if n != 1:
                if result[axis] not in (1, n):
                    listed = " ".join(str(each).replace(" ", "") for each in shapes)
                    raise ValueError(f"operands could not be broadcast together with shapes {listed} ")
                result[axis] = n
    return tuple(result)


def iteration_order(views: Sequence[View]) -> Shape:
    """The order, slowest first, in which a ufunc visits the axes of these broadcast views.

    An axis moves inside another only if every operand that steps along both takes a shorter step on it.
    """
    fastest_first: list[int] = []
    for axis in reversed(range(len(views[0].shape))):
        place = len(fastest_first)
        for position in reversed(range(place)):
            other = fastest_first[position]
            votes = [
                abs(view.strides[axis]) < abs(view.strides[other])
                for view in views
                if view.strides[axis] and view.strides[other]
            ]
            if not all(votes):
                break
            if votes:
                place = position
        fastest_first.insert(place, axis)
    return tuple(fastest_first[::-1])


def copy_order(view: View, order: str) -> Shape:
    """The memory order of a copy made with `order` C, F, A or K."""
    c_order = tuple(range(len(view.shape)))
    if order == "C" or (order != "F" and view.is_c_contiguous):
        return c_order
    if order == "F" or view.is_f_contiguous:
        return c_order[::-1]
    return c_order if order == "A" else view.memory_order()


@functools.lru_cache(maxsize=256)
def copy_layout(view: View, order: str) -> View:
    """The view of such a copy."""
    return dense(view.shape, copy_order(view, order))
