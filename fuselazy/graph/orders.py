"""The table of orders in which a selection keeps its first K elements. One row defines one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .reducers import highest, lowest
from .terms import INT64, DType, Term

TALLY = "tally"  # in the place of an order, where the K places keep sums

Item = tuple[Any, ...]  # two terms: a value and its position


class Order(NamedTuple):
    name: str
    precedes: Callable[[Term, Term], Term]  # strictly, by value alone
    # In one comparison: true for a value that may displace one that is kept, or an empty place's.
    may_displace: Callable[[Term, Term], Term]
    last: Callable[[DType], float]  # a value that precedes no other
    padding: Callable[[DType], float]  # what a place shows, with position 0, if nothing came to fill it
    later_wins: bool = False  # a tie

    def empty(self, values: DType, positions: DType) -> tuple[float, float]:
        """What an empty place holds. Its position loses every tie."""
        return self.last(values), -1 if self.later_wins else highest(positions)

    def is_empty(self, item: Item) -> Any:
        return item[1] == self.empty(item[0].dtype, item[1].dtype)[1]

    def before(self, a: Item, b: Item) -> Any:
        wins_tie = a[1] > b[1] if self.later_wins else a[1] < b[1]
        return self.precedes(a[0], b[0]) | (~self.precedes(b[0], a[0]) & wins_tie)

    def displaces(self, new: Item, kept: Item, is_empty: Any = None) -> Any:
        """A cheaper `before`, for an item that lies after all that have been seen."""
        if self.later_wins:
            return ~self.precedes(kept[0], new[0])
        return self.precedes(new[0], kept[0]) | (self.is_empty(kept) if is_empty is None else is_empty)

    def shown(self, item: Item) -> Item:
        empty = self.is_empty(item)
        return empty.where(self.padding(item[0].dtype), item[0]), empty.where(0, item[1]).cast(INT64)


def _smaller(a: Term, b: Term) -> Term:
    return ~(a >= b) & (a == a) if a.is_float else a < b


def _larger(a: Term, b: Term) -> Term:
    return ~(a <= b) & (a == a) if a.is_float else a > b


def _nan_or(extreme: Callable[[DType], float]) -> Callable[[DType], float]:
    return lambda dtype: float("nan") if dtype.kind == "f" else extreme(dtype)


_ROWS = [
    Order("kmin", _smaller, lambda a, b: ~(a >= b) if a.is_float else a <= b, _nan_or(highest), highest),
    Order("kmax", _larger, lambda a, b: ~(a <= b) if a.is_float else a >= b, _nan_or(lowest), lowest),
    # A stable sort read from its end, so NaN comes first.
    Order("klast", lambda a, b: _smaller(b, a), lambda a, b: ~(a < b), lowest, lowest, later_wins=True),
]

ORDERS = {row.name: row for row in _ROWS}
