"""Recognising a search for the nearest points, which a spatial index can answer.

The index rounds exactly as a kernel does, so only these forms will do: squares of differences, added one
after another, in one float dtype, with or without a square root.
"""

import math
from typing import NamedTuple

from ..graph.access import seen_through
from ..graph.nodes import Form, Kind
from ..graph.outline import Outline
from ..graph.terms import FLOAT32, FLOAT64, DType
from ..graph.views import Shape, View, contiguous

MAX_DIMENSIONS = 3
_SAME_SQUARE = ("absolute", "fabs", "negative", "positive", "copy")

Seen = tuple[int, View]  # an entry, on the axes of the results and then the reduced ones


class Search(NamedTuple):
    queries: tuple[Seen, ...]  # each coordinate, on the axes of the batches and then the rows
    sites: tuple[Seen, ...]  # on those of the batches and then the reduced ones
    shape: tuple[int, int, int, int]  # batches, queries, sites and dimensions
    dtype: DType  # to which the coordinates are cast
    k: int
    rooted: bool
    is_absolute: bool  # `abs(x - y)`, which is the root of the square only if that stays a normal number
    zeros: tuple[int, ...]  # scalars that are added, as Python's `sum` adds 0, and that must be 0
    layout: View  # of the results, on the axes of the queries and then their K places


def asks_for_smallest(form: Form) -> bool:
    is_smallest = form.picks.order == "kmin" if form.picks else form.name in ("argmin", "min")
    return is_smallest and not form.longest


def gives_positions(form: Form) -> bool:
    return form.picks.positions if form.picks else form.name == "argmin"


class _Matcher:
    def __init__(self, outline: Outline, form: Form) -> None:
        self._outline = outline
        self._dtype = form.signature[0]
        self.zeros: list[int] = []

    def operands(self, seen: Seen, *names: str) -> list[Seen] | None:
        """If it is one of these operations, in our dtype."""
        form, operands, _ = self._outline[seen[0]]
        if form.name not in names or form.dtype != self._dtype or form.longest:
            return None
        if form.kind is Kind.REDUCE:
            return self._summands(form, operands[0], seen[1])
        views = [seen_through(seen[1], view) for view in form.views]
        found = [(operand, view) for operand, view in zip(operands, views) if view is not None]
        return found if len(found) == len(operands) else None

    @staticmethod
    def _summands(form: Form, operand: int, view: View) -> list[Seen] | None:
        rank, (offset, shape, strides) = len(form.shape), form.views[0]
        first = seen_through(view, View(offset, form.shape, strides[:rank]))
        features = View(0, shape[rank:], strides[rank:]).merged()
        if first is None or features.size > MAX_DIMENSIONS:
            return None
        step = sum(features.strides)
        return [(operand, first._replace(offset=first.offset + n * step)) for n in range(features.size)]

    def squares(self, seen: Seen, most: int = MAX_DIMENSIONS) -> list[Seen] | None:
        """The terms of a sum, in the order in which they are added. None if there are too many."""
        parts = self.operands(seen, "add")
        scalars = [part for part in parts or () if self._outline[part[0]][0].kind is Kind.SCALAR]
        if parts and len(scalars) == 1 and not self.zeros:
            self.zeros.append(scalars[0][0])
            return self.squares(parts[parts[0] == scalars[0]], most)
        if parts is None or most == 1:
            return self.operands(seen, "float_sum") or [seen]
        left, right = (self.squares(part, most - 1) for part in parts)
        if left is None or right is None:
            return None
        terms = [*left, *right] if len(right) == 1 else [*right, *left]
        return terms if len(terms) <= most else None

    def difference(self, square: Seen) -> list[Seen] | None:
        factors = self.operands(square, "square", "multiply")
        while factors and len(factors) == 1 and (inner := self.operands(factors[0], *_SAME_SQUARE)):
            factors = inner
        differences = [self.operands(factor, "subtract") for factor in factors or []]
        return differences[0] if differences and differences[0] == differences[-1] else None


def _moves_on(seen: Seen, axes: range | list[int]) -> bool:
    return any(seen[1].strides[axis] for axis in axes)


def recognise(outline: Outline, entry: int) -> Search | None:
    form, (operand, *_), _ = outline[entry]
    dtype = form.signature[0]
    if dtype not in (FLOAT32, FLOAT64):
        return None
    matcher, whole = _Matcher(outline, form), form.views[0]
    distance = operand, whole.broadcast(whole.shape)
    root, absolute = matcher.operands(distance, "sqrt"), matcher.operands(distance, "absolute", "fabs")
    squares = matcher.squares(root[0] if root else distance) or []
    differences = (
        [matcher.operands(absolute[0], "subtract")] if absolute else list(map(matcher.difference, squares))
    )
    rank = len(form.results)
    reduced = range(rank, len(whole.shape))
    pairs = [sorted(pair, key=lambda seen: _moves_on(seen, reduced)) for pair in differences if pair]
    if not pairs or len(pairs) < len(differences):
        return None
    queries, sites = zip(*pairs)
    has_scalar = any(outline[each][0].size == 1 for each, _ in (*queries, *sites))
    if has_scalar or any(_moves_on(query, reduced) for query in queries):
        return None

    batch = [axis for axis in range(rank) if any(_moves_on(site, [axis]) for site in sites)]
    rows = [axis for axis in range(rank) if axis not in batch]
    batches, count, length = (math.prod(whole.shape[a] for a in axes) for axes in (batch, rows, reduced))
    layout = form.picks.layout if form.picks else contiguous((*form.shape, 1))

    def on(axes: Shape, coordinates: tuple[Seen, ...]) -> tuple[Seen, ...]:
        return tuple([(each, view.transpose(axes)) for each, view in coordinates])

    return Search(
        on((*batch, *rows), queries),
        on((*batch, *reduced), sites),
        (batches, count, length, len(pairs)),
        dtype,
        layout.shape[-1],
        bool(root or absolute),
        bool(absolute),
        tuple(matcher.zeros),
        layout.transpose((*batch, *rows, rank)),
    )
