"""Every name of NumPy and of its submodules, translated on first use."""

import contextlib
import functools
import importlib
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy

from . import control, fallback, functions, mask_methods, methods
from .array import ndarray
from .fuse import fuse
from .log_sums import logsumexp
from .memory_report import memory_report
from .routines.polynomials import SERIES, series, series_2d
from .routines.table import ROUTINES, or_else
from .selection import SELECTIONS
from .threaded import draws
from .ufuncs import Ufunc

OWN_NAMES = {
    each.__name__: each
    for each in (
        control.flush,
        control.explain,
        control.to_networkx,
        memory_report,
        fuse,
        logsumexp,
        *SELECTIONS,
    )
}

_INDEX_TRICKS = ("mgrid", "ogrid", "r_", "c_")
# These take and give no arrays.
_UNCHANGED_MODULES = ("numpy.typing", "numpy.exceptions", "numpy.dtypes", "numpy.f2py")
_COMPARING_ASSERTIONS = ("_equal", "_allclose", "_less", "ulp")

_translated: dict[int, Any] = {}  # by the original's id, so that two names for one function stay one


def _named_like(ours: Callable[..., Any], original: Any, module: str, name: str) -> Callable[..., Any]:
    functools.update_wrapper(ours, original, assigned=("__doc__",), updated=())
    ours.__name__ = getattr(original, "__name__", name)
    ours.__module__, ours.__qualname__ = module, name  # where pickle will look
    return ours


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """Like NumPy's functions that are written in C, it gets no `self` as an attribute of a class."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self

    __wrapped__ = property(lambda self: self.__func__.__wrapped__)

    @property
    def __signature__(self) -> inspect.Signature:
        try:
            return inspect.signature(self.__func__)
        except ValueError as error:  # many have none before NumPy 2.4
            raise AttributeError("__signature__") from error

    def __repr__(self) -> str:
        return repr(self.__func__)

    def __reduce__(self) -> str:
        return self.__func__.__qualname__


class _IndexTrick:
    def __init__(self, original: Any, attempt: Callable[[Any], Any] | None) -> None:
        self._original = original
        self._attempt = attempt
        self.__doc__ = original.__doc__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __getitem__(self, key: Any) -> Any:
        answer = None if self._attempt is None else self._attempt(key)
        return fallback.call(self._original.__getitem__, (key,), {}) if answer is None else answer


class _StandsFor(type):
    """The class of our subclass of a random generator. NumPy's own instances count as its instances."""

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, cls.__mro__[1])
            if "_stands_in" in vars(cls)
            else super().__instancecheck__(instance)
        )


class _Nditer(type):
    """NumPy's `nditer` writes only to arrays of its own class, so ours go in as they do in any fallback."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return fallback.call(numpy.nditer, args, kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, numpy.nditer)

    def __getattr__(cls, name: str) -> Any:
        return inspect.signature(numpy.nditer) if name == "__signature__" else getattr(numpy.nditer, name)


@functools.cache
def _generator_class(original: type) -> type:
    """A subclass that draws the same numbers, as our arrays."""

    def method(name: str) -> Callable[..., Any]:
        whole = getattr(original, name)
        run = draws.threaded(whole) if original is numpy.random.Generator else whole

        def draw(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            # NumPy's methods call each other, and must then see NumPy's arrays.
            return fallback.call(run.__get__(self._twin), args, kwargs)

        return _named_like(draw, whole, "fuselazy.random", name)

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
        members["spawn"] = _named_like(spawn, original.spawn, "fuselazy.random", "spawn")  # type: ignore[attr-defined]
    members["__setstate__"] = lambda self, state: self._twin.__setstate__(state)
    fields = {"__module__": "fuselazy.random", "__doc__": original.__doc__, "_stands_in": True}
    return _StandsFor(original.__name__, (original,), members | fields)


def _default_rng(seed: Any = None) -> Any:
    ours = _generator_class(numpy.random.Generator)
    return (
        seed
        if ours in type(seed).__mro__
        else ours(fallback.call(numpy.random.default_rng, (seed,), {}, 1).bit_generator)
    )


def _translate(module: str, name: str, original: Any) -> Any:
    if isinstance(original, types.ModuleType):
        is_own = original.__name__.startswith("numpy.") and not original.__name__.startswith(
            _UNCHANGED_MODULES
        )
        return Module(f"{module}.{name}", original) if is_own else original
    if original is numpy.ndarray:
        return ndarray
    if original is numpy.nditer:
        return _Nditer(name, (), {"__doc__": original.__doc__, "__module__": module})
    if isinstance(original, numpy.ufunc):
        return Ufunc(original, f"{module}:{name}")
    registered = ROUTINES.get(f"{module}.{name}".removeprefix("fuselazy."))
    if module == "fuselazy" and name in _INDEX_TRICKS:
        return _IndexTrick(original, registered)
    if registered is not None:
        if isinstance(registered, type):
            return registered
        return _named_like(functions.LAZY[original], original, module, name)
    if module == "fuselazy.random" and name in ("Generator", "RandomState"):
        return _generator_class(original)
    if module == "fuselazy.random" and name == "default_rng":
        return _named_like(_default_rng, original, module, name)
    if module.startswith("fuselazy.polynomial.") and (plain_name := name.removesuffix("2d")) in SERIES:
        along_one = getattr(inspect.getmodule(original), plain_name)
        attempt = functools.partial(series if name == plain_name else series_2d, along_one)
        function = or_else(attempt, functions.eager(original))
        return _named_like(function, original, module, name)
    if module == "fuselazy.testing":
        if not name.endswith(_COMPARING_ASSERTIONS):
            return original
        return _named_like(
            lambda *args, **kwargs: fallback.call(original, args, kwargs, 2), original, module, name
        )
    is_routine = not isinstance(original, functools.partial) and inspect.isroutine(original)  # for 3.14
    if not is_routine and not hasattr(original, "_implementation"):
        return original
    return _named_like(functions.LAZY.get(original) or functions.eager(original), original, module, name)


def _binds(function: Any) -> bool:
    return hasattr(type(function), "__get__") and not inspect.ismethod(function)


def lookup(module: str, source: types.ModuleType, name: str) -> Any:
    """What `name` is in our module that stands for `source`."""
    if name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    original = getattr(source, name)
    if id(original) not in _translated:
        ours = _translate(module, name, original)
        is_builtin = ours is not original and inspect.isfunction(ours) and not _binds(original)
        _translated.setdefault(id(original), (original, _Builtin(ours) if is_builtin else ours))
    return _translated[id(original)][1]


class Module(types.ModuleType):
    def __init__(self, name: str, source: types.ModuleType) -> None:
        super().__init__(name, source.__doc__)
        self.__source = source
        self.__all__ = list(getattr(source, "__all__", [each for each in dir(source) if each[0] != "_"]))
        self.__path__: list[str] = []

    def __getattr__(self, name: str) -> Any:
        value = lookup(self.__name__, self.__source, name)
        setattr(self, name, value)
        return value

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """With every name, in NumPy's order, for those who go through `vars(module)`."""
        names: dict[str, Any] = vars(types.ModuleType)["__dict__"].__get__(self)
        for name in [name for name in vars(self.__source) if not name.startswith("__")]:
            value = getattr(self, name)
            del names[name]
            names[name] = value
        return names

    def __dir__(self) -> list[str]:
        return dir(self.__source)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


methods.install()
mask_methods.install()
