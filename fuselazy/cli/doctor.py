"""What is installed and what works. Each device is tried in a child process, so a crash is a diagnosis."""

import importlib.metadata
import json
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy

import fuselazy

from .. import system
from ..graph.nodes import CPU
from ..runtime import devices, disk_cache
from ..runtime.gpu_check import INDEPENDENT_STEPS, Check, describe
from ..settings import settings

TIME_LIMIT = 120  # seconds for one device
_PACKAGES = ("numpy", "llvmlite", "networkx", "cuda-bindings")
_CHILD = "import sys; from fuselazy.cli import doctor; doctor.run_steps(sys.argv[1])"

Step = tuple[str, Callable[[], str], str]  # its name, what it does, and the remedy if it fails


def _cpu_steps() -> list[Step]:
    def features() -> str:
        from ..backends.cpu import compiler, target

        host = target.host()
        found = [name for name in ("sse2", "avx2", "fma", "avx512f", "neon") if host.has(name)]
        vectors = f"{8 * host.vector_bytes}-bit vectors ({' '.join(found)})"
        return f"{host.cpu}, {vectors}; {compiler.compiler_version()}"

    def kernel() -> str:
        with fuselazy.config(device=CPU, eager_below=0):
            got = (fuselazy.arange(1e6) * 2).sum()
        if got != (numpy.arange(1e6) * 2).sum():
            raise RuntimeError(f"a sum came back as {got}")
        return "compiled and ran, and the answer is right"

    remedy = "Reinstall llvmlite."
    return [("features", features, remedy), ("kernel", kernel, remedy)]


def _steps(device: str) -> list[Step]:
    return _cpu_steps() if device == CPU else Check(devices.index_of(device)).steps


def run_steps(device: str) -> None:
    """In the child: a line of JSON for each step that ends."""
    failed = False
    for name, step, remedy in _steps(device):
        if failed and name not in INDEPENDENT_STEPS:
            return
        try:
            outcome = f"ok: {step()}"
        except Exception as error:
            failed, outcome = True, f"FAILED: {describe(error)}. {remedy}"
        print(json.dumps([name, outcome]), flush=True)


def _child(device: str) -> tuple[str, str]:
    """Its output, and how it ended if that was not normal."""
    paths = [str(Path(fuselazy.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    # No disk cache, so that the compiler is really tried.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "FUSELAZY_CACHE_MB": "0"}
    command = [sys.executable, "-c", _CHILD, device]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired as error:
        return (error.stdout or b"").decode(errors="replace"), f"it did not end in {TIME_LIMIT} s"
    ending = ""
    if done.returncode < 0:
        ending = f"the process crashed ({signal.Signals(-done.returncode).name})"
    elif done.returncode:
        ending = (
            f"the process ended with status {done.returncode}: {done.stderr.decode(errors='replace')[-300:]}"
        )
    return done.stdout.decode(errors="replace"), ending


def _row(title: str, text: str) -> None:
    print(f"  {title:14}{text}")


def _try_device(device: str) -> bool:
    print(device, flush=True)
    output, ending = _child(device)
    outcomes = dict(json.loads(line) for line in output.splitlines() if line.startswith('["'))
    for name, _, remedy in _steps(device):
        if name not in outcomes:  # the first of these is where the child died
            outcomes[name] = f"FAILED: {ending}. {remedy}" if ending else "not tried"
            ending = ""
        _row(name, outcomes[name])
    if ending:
        _row("exit", f"FAILED: {ending}")
    return not ending and all(outcome.startswith("ok") for outcome in outcomes.values())


def run() -> int:
    print("versions")
    _row("fuselazy", fuselazy.__version__)
    _row("python", f"{platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        try:
            _row(package, importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            _row(package, "not installed")
    print("settings")
    _row("device", settings.device)
    _row("threads", f"{settings.num_threads}, of {system.usable_cores()} usable cores")
    _row("cache", f"{settings.cache_dir}: {disk_cache.summary()}")

    gpu = settings.device if settings.device.startswith("cuda") else "cuda"
    works = {device: _try_device(device) for device in (CPU, gpu)}
    chosen = settings.device if settings.device != "auto" else gpu if works[gpu] else CPU
    verdict = "works" if works[chosen] else "does NOT work"
    print(f"The device is {settings.device}, so arrays go to {chosen}, which {verdict}.")
    return 0 if works[chosen] else 1
