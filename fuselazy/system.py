"""Every call to the operating system, each with a portable default."""

import contextlib
import ctypes
import functools
import itertools
import math
import mmap
import os
import stat
import sys
from collections.abc import Callable
from typing import NamedTuple

if sys.platform == "linux":
    import resource

HUGE_PAGE = 2 << 20
LEAST_CHECKED = 16 << 20  # bytes; asking for the free memory costs little beside touching so many

_CUDA_NOT_INITIALIZED = 3
_CUDA_STUB_LIBRARY = 34
_CUDA_NO_DEVICE = 100


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *_cgroup_quotas()]))


@functools.cache
def yield_address() -> int:
    """Of the C function with which a thread lets another one have its core. It is 0 if there is none."""
    try:
        if sys.platform == "win32":
            function = ctypes.windll.kernel32.SwitchToThread
        else:
            function = ctypes.CDLL(None).sched_yield
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def script_path(typed: str) -> str:
    """As Python makes it absolute, which tidies it only on Windows."""
    return os.path.abspath(typed) if sys.platform == "win32" else os.path.join(os.getcwd(), typed)


def _read_words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def _enclosing_groups(root: str, membership: str, controller: str = "") -> list[str]:
    """The folders of our cgroup and of those around it, any of which can hold a limit.

    Version 1 has a tree for each controller, and version 2 one tree with no name.
    """
    lines = [line.split(":", 2) for line in _read_words(membership)]
    group = next((line[2] for line in lines if len(line) == 3 and controller in line[1].split(",")), "")
    names = [name for name in group.split("/") if name]
    return [os.path.join(root, controller, *names[:depth]) for depth in range(len(names) + 1)]


def _cgroup_quotas(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> list[int]:
    limits = [
        _read_words(f"{group}/cpu.cfs_quota_us") + _read_words(f"{group}/cpu.cfs_period_us")
        for group in _enclosing_groups(root, membership, "cpu")
    ]
    limits += [_read_words(f"{group}/cpu.max") for group in _enclosing_groups(root, membership)]
    return [
        math.ceil(int(words[0]) / int(words[1])) for words in limits if len(words) == 2 and words[0].isdigit()
    ]


def _read_number(path: str, default: float) -> float:
    words = _read_words(path)
    return int(words[0]) if words and words[0].isdigit() else default


def _read_table(path: str) -> dict[str, int]:
    words = _read_words(path)
    return {name.rstrip(":"): int(value) for name, value in itertools.pairwise(words) if value.isdigit()}


def _room_in_group(group: str, swap: float) -> float:
    """Cached files count as free, since the system drops them before it kills."""
    for limit, usage, prefix in [("max", "current", ""), ("limit_in_bytes", "usage_in_bytes", "total_")]:
        if (most := _read_number(f"{group}/memory.{limit}", math.inf)) < 1 << 62:
            room = most - _read_number(f"{group}/memory.{usage}", 0)
            swap_room = _read_number(f"{group}/memory.swap.max", math.inf)
            swap_room -= _read_number(f"{group}/memory.swap.current", 0)
            room_with_swap = _read_number(f"{group}/memory.memsw.limit_in_bytes", math.inf)
            room_with_swap -= _read_number(f"{group}/memory.memsw.usage_in_bytes", 0)
            table = _read_table(f"{group}/memory.stat")
            files = table.get(f"{prefix}active_file", 0) + table.get(f"{prefix}inactive_file", 0)
            return min(room + min(swap, max(swap_room, 0)), room_with_swap) + files
    return math.inf


def free_memory(proc: str = "/proc", root: str = "/sys/fs/cgroup") -> float:
    """The bytes that this process can still fill. Infinite where the system does not say.

    Linux grants more than that, and kills the process when it writes to them.
    """
    table = _read_table(f"{proc}/meminfo")
    swap = table.get("SwapFree", 0) * 1024
    groups = [
        group for tree in ("", "memory") for group in _enclosing_groups(root, f"{proc}/self/cgroup", tree)
    ]
    available = table.get("MemAvailable", math.inf) * 1024 + swap
    return min(available, *[_room_in_group(group, swap) for group in groups])


def _free_addresses() -> float:
    """What `ulimit -v` leaves."""
    if sys.platform != "linux":
        return math.inf
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit < 0 else limit - _read_number("/proc/self/statm", 0) * mmap.PAGESIZE


def has_room(nbytes: int) -> bool:
    return nbytes < LEAST_CHECKED or nbytes <= min(free_memory(), _free_addresses())


def map_memory(nbytes: int) -> mmap.mmap:
    """Fresh pages, which go straight back to the system when the map is dropped."""
    if not has_room(nbytes):
        raise MemoryError("the system has too little free memory")
    try:
        if sys.platform == "win32":
            return mmap.mmap(-1, nbytes)
        pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(str(error)) from None
    if nbytes >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # the kernel may have been built without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


@functools.cache
def _malloc_trim() -> Callable[[ctypes.c_size_t], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_heap() -> None:
    """Have `malloc` give its free pages back. Only glibc has such a call."""
    if (trim := _malloc_trim()) is not None:
        trim(ctypes.c_size_t(0))


def default_cache_dir() -> str:
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.join(os.path.expanduser(base), "fuselazy")


def others_can_write(path: str) -> bool:
    if sys.platform == "win32":
        return False  # its access lists do not show in the mode bits
    status = os.stat(path)
    return status.st_uid not in (os.geteuid(), 0) or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


@functools.cache
def compare_bytes() -> Callable[[int, int, int], int]:
    """C's `memcmp`, which runs without the GIL."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return prototype(symbol_address("memcmp") or 0)


def symbol_address(name: str) -> int | None:
    """Where a function of the C library is, for the kernels that call it."""
    for library in ("ucrtbase", "ntdll") if sys.platform == "win32" else (None,):
        if (function := getattr(ctypes.CDLL(library), name, None)) is not None:
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


class Gpus(NamedTuple):
    present: bool  # whether there seems to be an NVIDIA GPU, working or not
    usable: int = 0
    problem: str = ""


def probe_gpus() -> Gpus:
    """Ask the driver itself, which is far quicker than importing CuPy to find that there is no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Gpus(os.path.exists("/dev/nvidia0"), problem="the NVIDIA driver's library is not installed")
    count, name = ctypes.c_int(), ctypes.c_char_p()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if not status:
        return Gpus(count.value > 0, count.value)
    driver.cuGetErrorName(status, ctypes.byref(name))
    problem = f"the driver did not start: {(name.value or b'error').decode()} ({status})"
    if status == _CUDA_NOT_INITIALIZED:
        problem += ", as happens after a fork; start worker processes with 'spawn'"
    return Gpus(status not in (_CUDA_STUB_LIBRARY, _CUDA_NO_DEVICE), problem=problem)


def on_fork(**hooks: Callable[[], object]) -> None:
    """Register `before`, `after_in_parent` and `after_in_child` hooks, where there is a fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
