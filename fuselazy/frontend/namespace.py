"""Every name of NumPy and of its submodules, translated on first use."""

import functools
import importlib
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy

from . import control, fallback, functions, mask_methods, methods
from .array import ndarray
from .functions import named_like
from .fuse import fuse
from .generators import default_rng, generator_class
from .log_sums import logsumexp
from .memory_report import memory_report
from .routines.polynomials import SERIES, series, series_2d
from .routines.table import ROUTINES, or_else
from .selection import SELECTIONS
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


class _Nditer(type):
    """NumPy's `nditer` writes only to arrays of its own class, so ours go in as they do in any fallback."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return fallback.call(numpy.nditer, args, kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, numpy.nditer)

    def __getattr__(cls, name: str) -> Any:
        return inspect.signature(numpy.nditer) if name == "__signature__" else getattr(numpy.nditer, name)


def _translate(module: str, name: str, original: Any) -> Any:
    if isinstance(original, types.ModuleType):
        path = original.__name__
        is_own = path.startswith("numpy.") and not path.startswith(_UNCHANGED_MODULES)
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
        return named_like(functions.LAZY[original], original, module, name)
    if module == "fuselazy.random" and name in ("Generator", "RandomState"):
        return generator_class(original)
    if module == "fuselazy.random" and name == "default_rng":
        return named_like(default_rng, original, module, name)
    if module.startswith("fuselazy.polynomial.") and (plain_name := name.removesuffix("2d")) in SERIES:
        along_one = getattr(inspect.getmodule(original), plain_name)
        attempt = functools.partial(series if name == plain_name else series_2d, along_one)
        function = or_else(attempt, functions.eager(original))
        return named_like(function, original, module, name)
    if module == "fuselazy.testing":
        if not name.endswith(_COMPARING_ASSERTIONS):
            return original
        return named_like(
            lambda *args, **kwargs: fallback.call(original, args, kwargs, 2), original, module, name
        )
    is_routine = not isinstance(original, functools.partial) and inspect.isroutine(original)  # for 3.14
    if not is_routine and not hasattr(original, "_implementation"):
        return original
    return named_like(functions.LAZY.get(original) or functions.eager(original), original, module, name)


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
        public = getattr(source, "__all__", [each for each in dir(source) if each[0] != "_"])
        self.__all__ = [each for each in public if not each.startswith("__")]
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
