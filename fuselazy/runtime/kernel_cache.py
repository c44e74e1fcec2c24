"""Machine code for a kernel: from memory, else from disk, else from the compiler."""

import functools
import hashlib
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .. import system
from ..backends.shelter import side_by_side, unforked
from ..locks import guarded
from ..loops.ir import Kernel
from . import devices, disk_cache
from .counters import counters

if TYPE_CHECKING:
    from .device import Device

MAX_LOADED = 1024
DROPS_PER_TRIM = 64  # dropped kernels leave holes in the heap, which `malloc` would keep

Source = TypeVar("Source")

_loaded: OrderedDict[tuple[str, str], Any] = OrderedDict()  # by device and key, least recently used first
_drops = itertools.count(1)
_lock = guarded(threading.RLock())


@functools.cache
def _generator_version(backend: str) -> str:
    """A digest of the modules that turn a kernel into code, so that no edit can meet a stale entry."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for folder in ("graph", "loops", "backends", f"backends/{backend}", f"backends/{backend}/[a-z]*"):
        for path in sorted(package.glob(f"{folder}/*.py*")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def key_of(device: "Device", kernel: Kernel | tuple[str, ...]) -> str:
    """Of a generated kernel, or of the words that identify a hand-written one."""
    words: Any = kernel
    if isinstance(kernel, Kernel):  # NumPy takes longer to print a dtype than all the rest takes
        values = [(type(value).__name__, value.dtype.str, *value[1:]) for value in kernel.values]
        words = kernel._replace(values=()), values
    text = repr((words, device.identity(), _generator_version(device.backend)))
    return hashlib.sha256(text.encode()).hexdigest()


def function_for(device: "Device", key: str, kernel: Kernel) -> Any:
    return loaded(device, key, device.compile, kernel)


def loaded(
    device: "Device", key: str, build: Callable[[Source], bytes], source: Source, *, counted: bool = True
) -> Any:
    """Code that is the same for every program need not be `counted` among the kernels."""
    slot = device.name, key
    try:
        _loaded.move_to_end(slot)
        return _loaded[slot]
    except KeyError:
        pass
    return unforked(lambda: _load(device, build, {key: source}, counted))[key]


def load_together(device: "Device", kernels: Mapping[str, Kernel]) -> None:
    """By their keys. Those that are new compile side by side."""
    for key in kernels:
        if (device.name, key) not in _loaded:
            longest_first = dict(sorted(kernels.items(), key=lambda each: -len(each[1].values)))
            unforked(functools.partial(_load, device, device.compile, longest_first, counted=True))
            return


def _load(
    device: "Device", build: Callable[[Source], bytes], sources: Mapping[str, Source], counted: bool
) -> dict[str, Any]:
    with _lock:
        functions = {key: _loaded.get((device.name, key)) for key in sources}
        missing = {key: sources[key] for key, function in functions.items() if function is None}
        for key, code in _codes(build, missing, counted).items():
            functions[key] = _loaded[device.name, key] = device.load(code)
        while len(_loaded) > MAX_LOADED:
            oldest = _loaded.popitem(last=False)
            devices.get(oldest[0][0]).wait()  # a GPU may not have run it yet
            if next(_drops) % DROPS_PER_TRIM == 0:
                system.trim_heap()
        return functions


def _codes(
    build: Callable[[Source], bytes], sources: Mapping[str, Source], counted: bool
) -> dict[str, bytes]:
    codes = {key: code for key in sources if (code := disk_cache.read(key)) is not None}
    counters.kernels_loaded += counted * len(codes)
    built: dict[str, bytes] = {}
    new = [key for key in sources if key not in codes]
    try:
        side_by_side(lambda key: built.setdefault(key, build(sources[key])), new)
    finally:  # what was ready before a failure or an interrupt is kept
        for key, code in built.copy().items():
            counters.kernels_compiled += counted
            disk_cache.write(key, code)
    return codes | built
