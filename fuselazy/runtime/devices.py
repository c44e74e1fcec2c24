"""Device names, the devices behind them, and the choice that `auto` makes.

A device's modules are imported when it is first used, which keeps `import fuselazy` quick.
"""

import contextlib
import contextvars
import functools
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .. import settings, system
from ..backends.shelter import imported
from ..graph.nodes import CPU
from ..locks import guarded

if TYPE_CHECKING:
    from .device import Device
    from .gpu import Gpu

_gpus: dict[str, "Gpu"] = {}
_resolved = {CPU: CPU}  # from what users write to `cpu` or `cuda:N`
# A fork waits for it: the child could not finish another thread's check. Never take it under the graph lock.
opening = guarded(threading.RLock())
_placing: contextvars.ContextVar[str | None] = contextvars.ContextVar("placing", default=None)


def get(name: str) -> "Device":
    """The device of a resolved name."""
    return _cpu() if name == CPU else gpu(name)


@functools.cache
def _cpu() -> "Device":
    return imported(f"{__package__}.cpu").Cpu()


def gpu(name: str) -> "Gpu":
    return _gpus.get(name) or _gpus[resolve(name)]


def chosen_by(names: Iterable[str | None]) -> str | None:
    """Where a result of inputs on these devices belongs. A GPU wins, and None has no say."""
    return max(filter(None, names), key=CPU.__ne__, default=None)


def index_of(name: str) -> int:
    """The number in `cuda:N`. Plain `cuda` is 0."""
    return int(name.partition(":")[2] or 0)


def has_gpu() -> bool:
    return bool(_gpus)


def resolve(device: Any) -> str:
    """`cpu` or `cuda:N`. A GPU is checked on its first use, and raises `RuntimeError` if it does not work."""
    name = settings.parse("device", device)
    if name not in _resolved:
        with opening:
            if name not in _resolved:
                _resolved[name] = _choose() if name == "auto" else _open(index_of(name))
    return _resolved[name]


def _open(index: int) -> str:
    name = f"cuda:{index}"
    if name not in _gpus:
        _gpus[name] = imported(f"{__package__}.gpu_check").checked_gpu(index)
    return name


def _choose() -> str:
    if not system.probe_gpus().present:
        return CPU
    try:
        return _open(0)
    except RuntimeError as error:
        warnings.warn(f"{error} fuselazy uses the CPU; FUSELAZY_DEVICE=cpu silences this.", stacklevel=2)
        return CPU


def default(beside: str | None = None) -> str:
    """Where new arrays go. One that is made like another goes beside that."""
    name = settings.settings.device
    return _placing.get() or beside or _resolved.get(name) or resolve(name)


@contextlib.contextmanager
def placing(name: str | None) -> Iterator[None]:
    """Let this thread's new arrays go to a resolved device."""
    token = _placing.set(name or _placing.get())
    try:
        yield
    finally:
        _placing.reset(token)


def wait() -> None:
    """Until every GPU in use has run all that was launched."""
    for each in list(_gpus.values()):
        each.wait()


def _check_setting(changes: dict[str, Any]) -> None:
    if changes.get("device", "auto") != "auto":
        resolve(changes["device"])


def _forget_gpus() -> None:
    """CUDA does not survive a fork. The child's check then fails, and says so."""
    _gpus.clear()
    for name in [name for name, device in _resolved.items() if device != CPU]:
        del _resolved[name]


settings.checks.append(_check_setting)
system.on_fork(after_in_child=_forget_gpus)
