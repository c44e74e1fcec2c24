"""What every back end's printer does alike: compute each value once, at its home."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Protocol

from ..graph.operations import OPERATIONS
from ..graph.reducers import REDUCERS, Reducer, State
from ..graph.terms import DType
from ..loops import ir
from ..loops.analysis import Analysis


class Place(Protocol):
    """A point in the loop nest: the axes that have an index, and the values that are computed."""

    @property
    def indices(self) -> dict[int, Any]: ...

    @property
    def values(self) -> dict[int, Any]: ...


class Variable(Protocol):
    def get(self) -> Any: ...

    def set(self, value: Any) -> None: ...


States = dict[int, list[Any]]  # the variables of each reduction of a loop


def get_state(variables: Iterable[Variable]) -> State:
    return tuple([variable.get() for variable in variables])


def set_state(variables: Iterable[Variable], state: State) -> None:
    for variable, value in zip(variables, state):
        variable.set(value)


def all_variables(states: States) -> list[Any]:
    return [variable for variables in states.values() for variable in variables]


class Printer(ABC):
    kernel: ir.Kernel
    schedule: Analysis

    @abstractmethod
    def _literal(self, value: float, dtype: DType) -> Any: ...

    @abstractmethod
    def _leaf(self, place: Any, value: ir.Leaf) -> Any: ...

    @abstractmethod
    def _loop(self, place: Any, loop: int) -> dict[int, Any]:
        """The results of all the reductions of a loop."""

    def _compute(self, place: Place, wanted: Iterable[int]) -> None:
        """Compute all that the wanted values need and that can be known here."""
        known = place.values
        for number in self.schedule.needed(wanted, known):
            if number in known or self.schedule.homes[number] not in place.indices:
                continue
            value = self.kernel.values[number]
            if isinstance(value, ir.Cast):
                known[number] = known[value.operands[0]].cast(value.dtype)
            elif isinstance(value, ir.Literal):
                known[number] = self._literal(value.value, value.dtype)
            elif isinstance(value, ir.Apply):
                known[number] = OPERATIONS[value.operation].formula(*[known[each] for each in value.operands])
            elif not isinstance(value, ir.Reduce):
                known[number] = self._leaf(place, value)
            elif value.loop is None:
                reducer = REDUCERS[value.reducer]
                known[number] = reducer.finalise(self._step(place, value, self._first_state(reducer, value)))
            else:
                known.update(self._loop(place, value.loop))

    def _first_state(self, reducer: Reducer, value: ir.Reduce) -> State:
        return tuple([self._literal(*start) for start in self.schedule.first_state(reducer, value)])

    def _step(self, place: Place, value: ir.Reduce, state: State) -> State:
        for term in value.terms:
            state = REDUCERS[value.reducer].step(state, *[place.values[each] for each in term])
        return state

    def _merge(self, loop: int, states: States, others: Iterable[Any]) -> None:
        """Merge other states into a loop's. They come in the order of `all_variables`."""
        supply = iter(others)
        for number, value in self.schedule.reductions[loop].items():
            own, reducer = states[number], self.schedule.outer_reducer(value)
            other = tuple([next(supply) for _ in own])
            set_state(own, reducer.merge(get_state(own), other))

    def _results(self, loop: int, states: States) -> dict[int, Any]:
        return {
            number: self.schedule.outer_reducer(value).finalise(get_state(states[number])).cast(value.dtype)
            for number, value in self.schedule.reductions[loop].items()
        }
