"""Keeping the first K of many items, written once for every back end.

Few places are kept sorted, with no branch, so that lanes and threads stay together. Many are kept as a heap
whose root comes last.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..graph.orders import Item, Order
from ..graph.terms import Term
from .printing import Variable, get_state, set_state

Before = Callable[[Item, Item], Any]


class Control(Protocol):
    def variable(self, first: Any) -> Variable: ...

    def repeat(self) -> AbstractContextManager[Callable[[Any], None]]: ...


class Places(Protocol):
    def get(self, place: Any) -> Item: ...

    def set(self, place: Any, item: Item) -> None: ...


def either(condition: Term, a: Item, b: Item) -> Item:
    return condition.where(a[0], b[0]), condition.where(a[1], b[1])


def insert_sorted(
    builder: Control, before: Before, places: Places, each_place: AbstractContextManager[Term], item: Item
) -> None:
    """The last of the sorted places drops out, unless the item comes after it."""
    carried = [builder.variable(part) for part in item]
    with each_place as place:
        held = places.get(place)
        moves = before(item, held)
        places.set(place, either(moves, get_state(carried), held))
        set_state(carried, either(moves, held, item))


def replace_root(builder: Control, order: Order, places: Places, size: Term, item: Item) -> None:
    hole = builder.variable(size.constant(0))
    with builder.repeat() as go_on_if:
        left = 2 * hole.get() + 1
        go_on_if(left < size)
        right = (left + 1 < size).where(left + 1, left)
        children = places.get(left), places.get(right)
        right_is_later = order.before(*children)
        later = either(right_is_later, children[1], children[0])
        go_on_if(order.before(item, later))
        places.set(hole.get(), later)
        hole.set(right_is_later.where(right, left))
    places.set(hole.get(), item)


def sort_heap(builder: Control, order: Order, places: Places, count: Term) -> None:
    left = builder.variable(count)
    with builder.repeat() as go_on_if:
        size = left.get() - 1
        go_on_if(size > 0)
        item = places.get(size)
        places.set(size, places.get(size.constant(0)))
        replace_root(builder, order, places, size, item)
        left.set(size)
