"""NumPy's random generators, giving our arrays."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy

from . import fallback
from .functions import named_like
from .threaded import draws


class _StandsFor(type):
    """The class of our subclass of a random generator. NumPy's own instances count as its instances."""

    def __instancecheck__(cls, instance: object) -> bool:
        if "_stands_in" in vars(cls):
            return isinstance(instance, cls.__mro__[1])
        return super().__instancecheck__(instance)


@functools.cache
def generator_class(original: type) -> type:
    """A subclass that draws the same numbers, as our arrays."""

    def method(name: str) -> Callable[..., Any]:
        whole = getattr(original, name)
        run = draws.threaded(whole) if original is numpy.random.Generator else whole

        def draw(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            # NumPy's methods call each other, and must then see NumPy's arrays.
            return fallback.call(run.__get__(self._twin), args, kwargs)

        return named_like(draw, whole, "fuselazy.random", name)

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        self._twin = original(*args, **kwargs)
        original.__init__(self, self._twin._bit_generator)  # type: ignore[misc]

    def reduce(self: Any) -> tuple[Any, ...]:
        return type(self), (self._twin._bit_generator,), self._twin.__getstate__()

    def spawn(self: Any, n_children: int) -> list[Any]:
        return [type(self)(child.bit_generator) for child in self._twin.spawn(n_children)]

    members: dict[str, Any] = {
        name: method(name) for name, value in vars(original).items() if callable(value) and name[0] != "_"
    }
    with contextlib.suppress(ValueError):  # it has none before NumPy 2.4
        members["__signature__"] = inspect.signature(original)
    members |= {"__init__": initialise, "__reduce__": reduce}
    if "spawn" in members:
        members["spawn"] = named_like(spawn, original.spawn, "fuselazy.random", "spawn")  # type: ignore[attr-defined]
    members["__setstate__"] = lambda self, state: self._twin.__setstate__(state)
    fields = {"__module__": "fuselazy.random", "__doc__": original.__doc__, "_stands_in": True}
    return _StandsFor(original.__name__, (original,), members | fields)


def default_rng(seed: Any = None) -> Any:
    ours = generator_class(numpy.random.Generator)
    if ours in type(seed).__mro__:
        return seed
    return ours(fallback.call(numpy.random.default_rng, (seed,), {}, 1).bit_generator)
