"""fuselazy: NumPy's interface and NumPy's answers, computed lazily by fused kernels.

    import fuselazy as np

Every public name of NumPy is here, beside `flush`, `stats`, `reset_stats`, `release_memory`, `config`,
`memory_report`, `explain`, `to_networkx`, `fuse`, `logsumexp`, and `argkmin` with its family. Of the
subpackages that NumPy does not have, `array_api`, `distributed`, `keops` and `neighbors` are public.
"""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing

import numpy as _numpy

from .backends import shelter as _shelter
from .distributed import _hooks as _dask_hooks
from .frontend.submodules import SubmoduleFinder as _SubmoduleFinder
from .runtime import forks as _forks  # noqa: F401 (it guards forks, and lets `config` check a GPU)
from .runtime.pool import release_memory
from .runtime.stats import reset_stats, stats
from .settings import config

__version__ = "0.1.0"

__all__ = [
    "argkmax",
    "argkmin",
    "config",
    "explain",
    "flush",
    "fuse",
    "kmax",
    "kmax_argkmax",
    "kmin",
    "kmin_argkmin",
    "logsumexp",
    "memory_report",
    "ndarray",
    "release_memory",
    "reset_stats",
    "stats",
    "to_networkx",
]
__all__ += [name for name in _numpy.__all__ if not name.startswith("__") and name != "ndarray"]

_SUBPACKAGES = ("array_api", "distributed", "keops", "neighbors")  # the public ones


def __getattr__(name: str) -> _typing.Any:
    """The engine is imported with the first name that needs it."""
    if name == "__config__":
        return getattr(_numpy, name)
    if name in ("__array_api_version__", "__array_namespace_info__"):
        return getattr(__getattr__("array_api"), name)
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _SUBPACKAGES:
        return _shelter.imported(f"{__name__}.{name}")
    if name not in __all__:
        getattr(_numpy, name)  # raises NumPy's error, which may say what to use instead
    namespace = _shelter.imported(f"{__name__}.frontend.namespace")
    # NumPy imports its submodules on first use.
    lookup = namespace.lookup if name in vars(_numpy) else _shelter.sheltered(namespace.lookup)
    value = namespace.OWN_NAMES.get(name) or _shelter.unforked(lambda: lookup(__name__, _numpy, name))
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    """Without the private subpackages, which importing puts among the globals."""
    numpys = [name for name in dir(_numpy) if not name.startswith("_")]  # libraries add to them
    return sorted({*__all__, *numpys, *_SUBPACKAGES, *(name for name in globals() if name.startswith("__"))})


class _Package(_types.ModuleType):
    @property
    def __dict__(self) -> dict[str, _typing.Any]:  # type: ignore[override]
        """With NumPy's names too, for those who go through `vars(np)`."""
        for name in vars(_numpy).keys() & __all__:
            getattr(self, name)
        return globals()

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        """cloudpickle sends the modules that a function names, and knows only Python's own class of them."""
        return _importlib.import_module, (__name__,)


_sys.modules[__name__].__class__ = _Package
_sys.meta_path.insert(0, _SubmoduleFinder())
_dask_hooks.install()
