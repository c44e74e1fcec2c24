"""Converting the arrays inside lists, tuples and dictionaries."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from .array import ndarray
from .foreign import is_cupy
from .tensors import is_tensor
from .unsettled import settled

MAX_NESTING = 64  # NumPy's own limit on dimensions; it also stops at a list that holds itself
_LEAVES = {int, float, complex, bool, str, type(None)}

Convert = Callable[[Any], Any]


def is_array(value: Any) -> bool:
    return type(value) is ndarray or type(value) is numpy.ndarray or is_cupy(value)


def is_exchanged(value: Any) -> bool:
    """Whether a call on tensors converts it, on the way in or out."""
    return is_array(value) or is_tensor(value) or isinstance(value, numpy.number | numpy.bool)


def _items(value: Any) -> Any:
    """What a container holds, or None for anything else."""
    if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return value
    return value.values() if isinstance(value, dict) else None


def _rebuilt(container: Any, items: list[Any]) -> Any:
    if isinstance(container, dict):
        new = copy.copy(container)
        new.update(zip(container, items))
        return new
    return getattr(container, "_make", type(container))(items)


def arrays_in(value: Any, counts: Callable[[Any], bool] = is_array) -> list[Any]:
    """Each array once, ours or another library's."""
    found: dict[int, Any] = {}
    Conversion(counts).map(value, lambda array: found.setdefault(id(array), array))
    return list(found.values())


def with_array_likes(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function, also on objects whose `__array__` returns our array, which NumPy refuses."""
    try:
        return function(*args, **kwargs)
    except ValueError as error:
        if "__array__ method not producing an array" not in str(error):
            raise
    return function(*map(_unwrapped, args), **{name: _unwrapped(value) for name, value in kwargs.items()})


class _ArrayLike:
    """An object with NumPy's array in place of ours, and with its own `__array_wrap__` and all else."""

    def __init__(self, original: Any, array: ndarray) -> None:
        self._original, self._array = original, array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.asarray(self._array, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _unwrapped(value: Any, depth: int = MAX_NESTING) -> Any:
    if type(value) in (list, tuple) and depth:
        return type(value)([_unwrapped(item, depth - 1) for item in value])
    if is_array(value) or not hasattr(type(value), "__array__"):
        return value
    inner = value.__array__()
    return _ArrayLike(value, inner) if type(inner) is ndarray else value


class Conversion:
    """Converts a call's arguments, and remembers what stands for what."""

    def __init__(self, counts: Callable[[Any], bool] = is_array) -> None:
        self._counts = counts  # what it takes for an array
        self._originals: dict[int, tuple[Any, Any]] = {}  # by the id of the stand-in, which is kept alive

    def map(self, value: Any, convert: Convert, depth: int = MAX_NESTING) -> Any:
        """A container is copied only if something in it changes."""
        if self._counts(settled(value)):
            new = convert(value)
        else:
            old = _items(value)
            if old is None or not depth or _LEAVES.issuperset(map(type, old)):
                return value
            items = [self.map(item, convert, depth - 1) for item in old]
            new = value if all(a is b for a, b in zip(items, old)) else _rebuilt(value, items)
        if new is not value:
            self._originals[id(new)] = new, value
        return new

    def original(self, value: Any, convert: Convert) -> Any:
        """The caller's own object for a stand-in. Anything else has its arrays converted."""
        known = self._originals.get(id(value))
        return Conversion(self._counts).map(value, convert) if known is None else known[1]

    def is_stand_in(self, value: Any) -> bool:
        return id(value) in self._originals

    def mutable_copies(self) -> list[Any]:
        return [new for new, _ in self._originals.values() if isinstance(new, list | dict)]

    def write_back(self, convert: Convert) -> None:
        """Carry over what the call did to the copies of lists and dictionaries."""
        for new in self.mutable_copies():
            old = self.original(new, convert)
            items = [self.original(item, convert) for item in _items(new)]
            same = len(items) == len(old) and all(a is b for a, b in zip(items, _items(old)))
            if isinstance(old, list) and not same:
                old[:] = items
            elif isinstance(old, dict) and not (same and list(old) == list(new)):
                old.clear()
                old.update(zip(new, items))
