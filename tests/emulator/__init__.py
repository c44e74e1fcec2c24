"""An emulated GPU beneath the real CuPy and the real host code. It proves nothing about speed or a driver.

CuPy's compiled modules reach CUDA through the C functions in `__pyx_capi__` of two of its modules. `install`
replaces those before the rest of CuPy is imported, so it needs a process of its own. g++ stands in for NVRTC.
"""

import atexit
import ctypes
import re
import sys

from .fake_cuda import FakeCuda
from .machine import GPUS, Fault, Machine

__all__ = ["Fault", "install"]

PYTHON_API = """
extern "C" {
struct PyObject;
PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
long long PyLong_AsLongLong(PyObject*);
void Py_DecRef(PyObject*);
PyObject* targets[100];
}
typedef long intptr_t;
typedef unsigned long size_t;
"""

installed = None


def _trampoline(number, signature):
    """C code with this signature that calls a Python function. An exception passes through to CuPy."""
    returns, listed = re.fullmatch(r"(.+?) ?\((.*)\)", signature).groups()
    kinds = [kind for kind in listed.split(", ") if kind != "void" and "__pyx" not in kind]
    parameters = ", ".join(f"{kind} p{place}" for place, kind in enumerate(kinds))
    codes = "".join("O" if "*" in kind else "L" for kind in kinds)
    values = "".join(f", p{k}" if "*" in kind else f", (long long)p{k}" for k, kind in enumerate(kinds))
    call = f'PyObject* result = PyObject_CallFunction(targets[{number}], "({codes})"{values});'
    if "*" in returns:
        return f'extern "C" PyObject* call{number}({parameters}) {{ {call} return result; }}'
    failed = -1 if returns in ("int", "float") else 0
    ending = (
        f"if (!result) return {failed}; long long n = PyLong_AsLongLong(result); Py_DecRef(result); return n;"
    )
    return f'extern "C" {returns} call{number}({parameters}) {{ {call} {ending} }}'


def _replace_entry_points(machine, cuda, modules):
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    entries = [(module, name) for module in modules for name in module.__pyx_capi__ if name in vars(FakeCuda)]
    code = [
        _trampoline(n, name_of(module.__pyx_capi__[name]).decode())
        for n, (module, name) in enumerate(entries)
    ]
    library = machine.build_library(PYTHON_API + "\n".join(code))
    targets = (ctypes.py_object * 100).in_dll(library, "targets")
    for number, (module, name) in enumerate(entries):
        method = targets[number] = getattr(cuda, name)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # CuPy may still call it while Python exits
        setattr(module, name, method)
        point(module.__pyx_capi__[name], ctypes.cast(getattr(library, f"call{number}"), ctypes.c_void_p))


def _build_plans_whole(machine):
    from fuselazy.backends.cuda.printer import cuda_text, preamble
    from fuselazy.runtime import disk_cache, flush

    run_plan, seen = flush._run_plan, set()

    def build_and_run(device, plan, slots):
        new = {key: step.lowered.kernel for step, key, _ in plan.steps if key not in seen and not step.search}
        seen.update(new)
        if device.backend == "cuda" and len(new) > 1:
            unbuilt = [kernel for key, kernel in new.items() if disk_cache.read(key) is None]
            machine.compile_ahead(preamble(), map(cuda_text, unbuilt))
        run_plan(device, plan, slots)

    flush._run_plan = build_and_run


def install():
    """Returns the machine and the fake CUDA."""
    global installed
    assert "cupy" not in sys.modules, "CuPy has bound the real entry points already"
    from cupy_backends.cuda.api import driver, runtime

    from fuselazy import system
    from fuselazy.backends.cuda import compiler
    from fuselazy.runtime.gpu import Gpu

    machine = Machine()
    atexit.register(machine.run_queue)  # else the last free would run it, once Python is half torn down
    cuda = FakeCuda(machine, runtime)
    _replace_entry_points(machine, cuda, (runtime, driver))
    _build_plans_whole(machine)
    allocate, identity = Gpu._allocate, Gpu.identity

    def allocate_exactly(gpu, dtype, size):
        """The pool rounds sizes up, which would hide a small overrun."""
        buffer = allocate(gpu, dtype, size)
        machine.narrow(buffer.remote.address, buffer.nbytes)
        return buffer

    system.probe_gpus = lambda: system.Gpus(True, GPUS)
    compiler.real_build = compiler.build
    compiler.build = lambda text, architecture: compiler.Build(machine.compile(text), "", "")
    Gpu._allocate, Gpu.runs_cupy = allocate_exactly, False
    Gpu.identity = lambda gpu: f"emulated {identity(gpu)}"
    installed = machine, cuda
    return installed
