"""Makes `import numpy` give fuselazy, in a program's own modules alone."""

import builtins
import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Sequence
from typing import Any

import numpy

import fuselazy

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


class _Numpy(types.ModuleType):
    """Only those of our names that NumPy has: `from numpy import *` must not bring in `stats` or `flush`."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(numpy, name)
        if not name.startswith("_"):
            setattr(self, name, value := getattr(fuselazy, name))
        return value

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """With every name, for those who go through `vars(numpy)`."""
        for name in [*vars(numpy)]:
            getattr(self, name)
        return vars(types.ModuleType)["__dict__"].__get__(self)

    def __dir__(self) -> list[str]:
        return dir(numpy)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [site.getusersitepackages(), os.path.dirname(fuselazy.__file__)]
    return tuple([os.path.join(os.path.realpath(folder), "") for folder in folders])


@functools.lru_cache(maxsize=4096)
def _is_installed(path: str) -> bool:
    path = os.path.realpath(path)
    return path.startswith(_library_folders()) or not _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


class Redirection:
    """The rule for who gets fuselazy. A pickle of it installs it in the process that loads it."""

    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = tuple(packages)
        self._prefixes = tuple([f"{name}." for name in ("__main__", "__mp_main__", *packages)])
        self._numpy = _Numpy("numpy", numpy.__doc__)
        self._original = builtins.__import__

    def __reduce__(self) -> tuple[Any, ...]:
        return install, (self._packages,)

    def covers(self, names: dict[str, Any]) -> bool:
        """Whether the module with these globals is the program's own."""
        path = names.get("__file__")
        return f"{names.get('__name__')}.".startswith(self._prefixes) or (
            isinstance(path, str) and not _is_installed(path)
        )

    def import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        # The real module is always imported: C code that comes through here then takes it from `sys.modules`.
        module = self._original(name, globals, locals, fromlist, level)
        if level or name.partition(".")[0] != "numpy" or not globals or not self.covers(globals):
            return module
        path = name.split(".")[1:] if fromlist else []
        if any(part.startswith("_") for part in path):
            return module
        return functools.reduce(getattr, path, self._numpy)


def _reach_spawned_processes(redirection: Redirection) -> None:
    """A spawned process unpickles its preparation before it imports the script again."""
    import multiprocessing.spawn

    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "fuselazy": redirection}
    if sys.platform != "win32":
        multiprocessing.set_forkserver_preload([])  # the server would import the script with real NumPy


def install(packages: Sequence[str]) -> Redirection:
    """From now on, for the whole process. These installed packages count as the program's own."""
    redirection = Redirection(packages)
    _reach_spawned_processes(redirection)
    builtins.__import__ = redirection.import_module
    return redirection
