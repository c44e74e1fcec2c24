"""Recording what a function does with its integers, so that it can be replayed on others.

The function gets a `Number` in place of each integer. Arithmetic on one adds a step to the trace, and so does
a comparison, whose outcome becomes a *guard*. If other integers pass every guard, the function would have
taken the same branches, and so the steps give exactly its result.
"""

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from ..graph import views
from ..graph.views import SHORT_AXIS

# The only integers that a traced function may count with, as in `range(n)`. They are never inputs.
SMALL = range(-SHORT_AXIS, SHORT_AXIS + 1)

Result = TypeVar("Result")


class _Step(NamedTuple):
    function: Callable[..., Any]
    operands: list[int]  # slots
    slot: int
    is_guard: bool  # if so, its slot already holds the value that it must give


class Replay(NamedTuple):
    traced: Any  # the result for the inputs that it was recorded with
    steps: list[_Step]
    run: Callable[[Sequence[int]], Any]  # it gives None if a guard fails


def _as_function(slots: list[Any], inputs: int, steps: list[_Step], result: int) -> Callable[..., Any]:
    """With a variable for each slot. That is quicker than a loop over the steps."""
    names = {f"v{slot}": value for slot, value in enumerate(slots)}
    lines = ["def run(inputs):", f"[{', '.join(f'v{slot}' for slot in range(inputs))}] = inputs"]
    for function, operands, slot, is_guard in steps:
        names[f"f{slot}"] = function
        call = f"f{slot}({', '.join(f'v{each}' for each in operands)})"
        lines.append(f"if {call} != v{slot}: return None" if is_guard else f"v{slot} = {call}")
    exec(compile("\n ".join([*lines, f"return v{result}"]), "<replay>", "exec"), names)
    return names.pop("run")


class _Untraceable(Exception):
    """The function needed a large number as a plain integer, so its trace could serve no other."""


class _Running(threading.local):
    trace: "_Trace | None" = None


_running = _Running()


class Number:
    """What a traced function has in place of an integer. It `varies` if it follows from an input."""

    __slots__ = ("slot", "trace", "value", "varies")

    def __init__(self, trace: "_Trace", value: Any, varies: bool) -> None:
        self.trace, self.value, self.varies, self.slot = trace, value, varies, len(trace.slots)
        trace.slots.append(value)

    def __eq__(self, other: object) -> Any:
        # `graph/views.py` remembers answers, and nobody else must be given one that holds our numbers.
        if self.trace is not _running.trace or not isinstance(other, Number | Real):
            return False
        if type(other) is Number and other.trace is not self.trace:
            return False
        return self is other or self.trace.decide(operator.eq, self, other)

    def __hash__(self) -> int:
        self.trace.hashed[self.slot] = self.varies
        return hash(self.value)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        if self.value not in SMALL:
            raise _Untraceable
        self.trace.decide(operator.eq, self, self.value)
        return int(self.value)

    def __format__(self, style: str) -> str:
        """With no guard. Only `explain` shows the planner's reasons, and it does not replay."""
        return format(self.value, style)

    def __neg__(self) -> "Number":
        return self.trace.compute(operator.neg, self)

    def __abs__(self) -> "Number":
        return self.trace.compute(abs, self)

    def __divmod__(self: Any, other: Any) -> tuple["Number", "Number"]:
        return self // other, self % other

    def bit_length(self) -> "Number":
        return self.trace.compute(int.bit_length, self)


def _add_arithmetic(name: str) -> None:
    function, commutes = getattr(operator, f"__{name}__"), name in ("add", "mul")
    neutral = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(name)  # it needs no step

    def method(self: Number, other: Any) -> Number:
        fixed = other if type(other) is not Number else None if other.varies else other.value
        if type(fixed) is type(self.value) is int and fixed == neutral:
            return self
        return self.trace.compute(function, self, other)

    def reflected(self: Number, other: Any) -> Number:
        return self.trace.compute(function, other, self)

    setattr(Number, f"__{name}__", method)
    setattr(Number, f"__r{name}__", method if commutes else reflected)


def _add_comparison(name: str) -> None:
    function = getattr(operator, name)
    setattr(Number, f"__{name}__", lambda self, other: self.trace.decide(function, self, other))


for _name in "add sub mul floordiv mod truediv pow lshift rshift and or xor".split():
    _add_arithmetic(_name)
for _name in ("lt", "le", "gt", "ge"):
    _add_comparison(_name)


def _builder(kind: type) -> Callable[..., Any]:
    return lambda *items: tuple.__new__(kind, items)


class _Trace:
    def __init__(self, inputs: Sequence[int]) -> None:
        self.slots: list[Any] = []
        self.steps: list[_Step] = []
        self.hashed: dict[int, bool] = {}  # by slot, whether it varies
        self.inputs = [Number(self, value, value not in SMALL) for value in inputs]
        # Each constant by its value, and each step's result by its function and its operands' slots.
        self._known: dict[Hashable, Number] = {each.value: each for each in self.inputs if not each.varies}

    def _number(self, value: Any) -> Number:
        """A number as it is, and a tuple with numbers in it as a step that builds it."""
        if type(value) is Number:
            return value
        if type(value) is int:
            if value not in self._known:
                self._known[value] = Number(self, value, False)
            return self._known[value]
        if isinstance(value, tuple) and _holds_numbers(value):
            return self.compute(_builder(type(value)), *value)
        return Number(self, value, False)

    def compute(self, function: Callable[..., Any], *operands: Any, is_guard: bool = False) -> Number:
        numbers = list(map(self._number, operands))
        slots = [number.slot for number in numbers]
        if (found := self._known.get(key := (function, *slots))) is None:
            varies = any(number.varies for number in numbers)
            value = function(*[number.value for number in numbers])
            found = self._known[key] = Number(self, value, True) if varies else self._number(value)
            if varies:
                self.steps.append(_Step(function, slots, found.slot, is_guard))
        return found

    def decide(self, function: Callable[..., Result], *operands: Any) -> Any:
        return self.compute(function, *operands, is_guard=True).value

    def finish(self, result: Any) -> Replay:
        """A dict never compares keys whose hashes differ. So a last guard keeps unequal keys unequal."""
        taken = {*SMALL, *(self.slots[slot] for slot, varies in self.hashed.items() if not varies)}
        varying = [slot for slot, varies in self.hashed.items() if varies]
        traced = [self.slots[slot] for slot in varying]

        def stay_apart(*values: int) -> bool:
            seen = dict(zip(taken, taken))  # for each value, what the first number to have it was when traced
            return list(map(seen.setdefault, values, traced)) == traced

        if varying:
            self.steps.append(_Step(stay_apart, varying, Number(self, True, True).slot, True))
        last = self._number(result)
        return Replay(
            last.value, self.steps, _as_function(self.slots, len(self.inputs), self.steps, last.slot)
        )


def _holds_numbers(value: tuple[Any, ...]) -> bool:
    return any(type(each) is Number or (isinstance(each, tuple) and _holds_numbers(each)) for each in value)


def record(function: Callable[[Sequence[Any]], Any], inputs: Sequence[int]) -> Replay | None:
    """The function gives a tree of tuples. Inputs that are `SMALL` must be the same in every replay."""
    trace, before = _Trace(inputs), _running.trace
    views.forget()  # to be given an answer for plain integers, ours would have to equal them
    try:
        _running.trace = trace
        return trace.finish(function(trace.inputs))
    except _Untraceable:
        return None
    finally:
        _running.trace = before


def decide(function: Callable[..., Result], *operands: Any) -> Result:
    """Call a pure function that needs plain integers. In a trace its answer becomes a guard."""
    trace = _running.trace
    return function(*operands) if trace is None else trace.decide(function, *operands)
