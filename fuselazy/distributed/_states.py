"""The reductions of `pairwise`: the state of one tile, the merge of two states, and the results of the last.

A state is a tuple of NumPy arrays. The first of two that merge covers the lower positions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy

from ..frontend import selection
from ..frontend.control import flush
from ..frontend.log_sums import logsumexp
from ..frontend.reading import export
from ..graph.buffers import HostArray
from ..graph.reducers import Reducer, reducer_for
from ..graph.terms import FLOAT16, FLOAT32, FLOAT64, DType, part_dtype
from ._host_terms import HostTerm

State = tuple[HostArray, ...]


def _terms(state: State) -> tuple[HostTerm, ...]:
    return tuple(map(HostTerm, state))


def _values(terms: tuple[HostTerm, ...]) -> State:
    return tuple([term.values for term in terms])


def _on_host(*arrays: Any) -> State:
    flush(arrays)  # together, so that they share one pass
    return tuple(map(export, arrays))


@dataclass(frozen=True)
class Reduction(ABC):
    name: str
    dtype: DType  # of the values of the pairs

    @abstractmethod
    def of_tile(self, pairs: Any, offset: int) -> State:
        """Of our array of the shape (m, n, ...), whose first column is at this position."""

    @abstractmethod
    def merge(self, a: State, b: State) -> State: ...

    @abstractmethod
    def results(self, state: State) -> State: ...


class Total(Reduction):
    """`sum` and `logsumexp`. A tile's result joins a wider total, as the result of a kernel's block does."""

    @property
    def _result(self) -> DType:
        if self.name == "logsumexp":
            return FLOAT32 if self.dtype == FLOAT32 else FLOAT64
        return numpy.empty(0, self.dtype).sum().dtype

    @property
    def _reducer(self) -> Reducer:
        row = reducer_for(self.name, self._result)
        return row if row.total is None else row.total(part_dtype(self._result))

    def of_tile(self, pairs: Any, offset: int) -> State:
        if self.name == "logsumexp":
            (total,) = _on_host(logsumexp(pairs, 1))
        else:  # float16 is rounded once, at the end
            (total,) = _on_host(pairs.sum(1, dtype=FLOAT32 if self.dtype == FLOAT16 else None))
        if total.dtype.kind == "c":
            total = numpy.stack([total.real, total.imag], -1)
        first = tuple([HostTerm(*start) for start in self._reducer.init(total.dtype)])
        return _values(self._reducer.step(first, HostTerm(total)))

    def merge(self, a: State, b: State) -> State:
        return _values(self._reducer.merge(_terms(a), _terms(b)))

    def results(self, state: State) -> State:
        total = self._reducer.finalise(_terms(state)).cast(part_dtype(self._result)).values
        if self._result.kind == "c":
            total = numpy.ascontiguousarray(total).view(self._result)[..., 0]
        return (total,)


class Extreme(Reduction):
    """`min`, `max`, `argmin` and `argmax`."""

    @property
    def _reducer(self) -> Reducer:
        return reducer_for(self.name, self.dtype)

    def of_tile(self, pairs: Any, offset: int) -> State:
        best = getattr(pairs, self.name.removeprefix("arg"))(1)
        if not self._reducer.indexed:
            return _on_host(best)
        best, position = _on_host(best, getattr(pairs, self.name)(1))
        return best, position + offset

    def merge(self, a: State, b: State) -> State:
        return _values(self._reducer.merge(_terms(a), _terms(b)))

    def results(self, state: State) -> State:
        return (self._reducer.finalise(_terms(state)).values,)


@dataclass(frozen=True)
class Selection(Reduction):
    """`kmin` and its family. A state has up to `k` places, so nothing is padded.

    A merge is the selection itself, over the places of both states. A tie goes to the earlier place, which
    has the lower position.
    """

    k: int

    @property
    def _order(self) -> str:
        return self.name[-4:]

    def _select(self, values: Any, with_positions: bool) -> State:
        k = min(self.k, values.shape[1])
        if with_positions:
            return _on_host(*getattr(selection, f"{self._order}_arg{self._order}")(values, k, 1))
        return _on_host(getattr(selection, self._order)(values, k, 1))

    def of_tile(self, pairs: Any, offset: int) -> State:
        # Kernels select no float16, and NumPy would store the tile.
        values = pairs.astype(FLOAT32) if self.dtype == FLOAT16 else pairs
        best, *positions = self._select(values, "arg" in self.name)
        return best, *[each + offset for each in positions]

    def merge(self, a: State, b: State) -> State:
        values, *positions = [numpy.concatenate(both, 1) for both in zip(a, b)]
        best, *places = self._select(values, bool(positions))
        return best, *[numpy.take_along_axis(each, picked, 1) for each, picked in zip(positions, places)]

    def results(self, state: State) -> State:
        return state[1:] if self.name.startswith("arg") else (state[0].astype(self.dtype), *state[1:])


REDUCTIONS: dict[str, type[Reduction]] = {
    **dict.fromkeys(("sum", "logsumexp"), Total),
    **dict.fromkeys(("min", "max", "argmin", "argmax"), Extreme),
    **dict.fromkeys([function.__name__ for function in selection.SELECTIONS], Selection),
}
