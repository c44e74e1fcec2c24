"""What the benchmarks ask of the machine. This needs Linux."""

import ctypes
import os
import platform
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from timing import best_time


def limit_memory(gigabytes):
    """An allocation past this fails. Unlike a limit on addresses, it ignores what is only reserved."""
    resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 1e9),) * 2)


def _status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def peak_growth(call):
    """The most bytes by which resident memory grows during the call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    call()
    return max(_status("VmHWM") - before, 0)


def cores():
    return len(os.sched_getaffinity(0))


def cache_bytes():
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return 1024 * max((int(path.read_text().strip().removesuffix("K")) for path in sizes), default=32 << 10)


def description():
    model = re.search(r"model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{cores()} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"
    )


def bandwidth():
    """Bytes read plus bytes written in a second, by all cores: the best of a read, a copy and an update."""
    count = max(8 * cache_bytes(), 1 << 28) // 8 // cores()
    sources, targets = numpy.ones((2, cores(), count))
    passes = [
        (1, lambda source, _: source.max()),
        (2, lambda source, target: numpy.copyto(target, source)),
        (2, lambda _, target: numpy.negative(target, out=target)),
    ]
    with ThreadPoolExecutor(cores()) as threads:
        return max(
            streams * sources.nbytes / best_time(lambda f=f: list(threads.map(f, sources, targets)), 0.2, 3)
            for streams, f in passes
        )
