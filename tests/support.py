"""Helpers that the tests share."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import emulator
import numpy
import pytest
from workloads import PAIRWISE, WORKLOADS

import fuselazy
from fuselazy.backends.cpu import target
from fuselazy.backends.cpu.schedule import Schedule
from fuselazy.backends.cuda import compiler
from fuselazy.backends.cuda.printer import cuda_text, preamble
from fuselazy.graph.outline import outline_of
from fuselazy.planner.plan import make_plan
from fuselazy.runtime import kernel_cache, plan_cache

USUAL_PROGRAMS = 84  # in each random search
ARCHITECTURES = ("sm_75", "sm_90", "sm_120")

DTYPES = [numpy.dtype(code) for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")]


HALF_AND_COMPLEX = [numpy.dtype(code) for code in ("f2", "c8", "c16")]


def computed(host):
    array = fuselazy.asarray(host)
    fuselazy.flush(array)
    return array


def planned(array):
    """The kernels that would compute it, each with its sizes."""
    return [step.lowered for step in make_plan(outline_of([array._storage.node])[0]).steps]


def rounds_of(kernels):
    """How many each loop has that the CPU rolls up."""
    return [len(each.instances) for kernel in kernels for each in Schedule(kernel, target.host()).rounds]


def rounds_in(*arrays):
    return rounds_of(fuselazy.explain(*arrays, device="cpu")._kernels)


def kernels_of(monkeypatch, program):
    """The distinct ones that it launches, whatever has been compiled before."""
    kernels, function_for = set(), kernel_cache.function_for
    with monkeypatch.context() as patch:
        patch.setattr(kernel_cache, "function_for", lambda *args: kernels.add(args[2]) or function_for(*args))
        fuselazy.flush(*(got := program()))
    return got, kernels


def forget_plans(monkeypatch):
    """As in a new process, until the patch is undone."""
    monkeypatch.setattr(plan_cache, "cache", plan_cache.PlanCache())


def batch_at_once(monkeypatch):
    """As if every plan had been used before."""
    forget_plans(monkeypatch)
    plan_for = plan_cache.cache.plan_for
    monkeypatch.setattr(plan_cache.cache, "plan_for", lambda *args: plan_for(*args) and plan_for(*args))


def random(*shape, dtype="float64", seed=0):
    return numpy.random.default_rng(seed).normal(size=shape).astype(dtype)


def small_inputs(name):
    """A workload's inputs, cut down to what an emulated GPU can do in a moment."""
    inputs = WORKLOADS[name][1](numpy.random.default_rng(0))
    lengths = {1: [50_001], 2: [201, 300], 3: [2, 150, 150]}
    if name in PAIRWISE:
        lengths = {1: [301], 2: [301, 16]} if name != "nearest_below" else {2: [50, 50]}
    return [host[tuple(map(slice, lengths[host.ndim]))].copy() for host in inputs]


def assert_no_spills(text, architecture):
    """Build CUDA text with the real NVRTC."""
    build = getattr(compiler, "real_build", compiler.build)(text, architecture, ["--ptxas-options=-v"])
    assert build.cubin.startswith(b"\x7fELF")
    spills = re.findall(r"(\d+) bytes spill", build.log)
    assert len(spills) >= 2 * text.count("__global__")
    assert set(spills) == {"0"}, architecture
    return build


def build_ahead(results):
    """Saves time on the emulated GPU: the kernels that each of these will need are built together."""
    if emulator.installed:
        each_alone = (each if isinstance(each, tuple) else [each] for each in results)
        texts = [cuda_text(kernel) for arrays in each_alone for kernel in fuselazy.explain(*arrays)._kernels]
        emulator.installed[0].compile_ahead(preamble(), texts)


def special_values(dtype):
    dtype = numpy.dtype(dtype)
    if dtype.kind == "b":
        return numpy.array([False, True])
    if dtype.kind == "c":
        sizes = [0.0, 1.0, 2.5, numpy.inf]
        parts = [*sizes, *(-size for size in sizes), numpy.nan]
        return numpy.array([complex(real, imag) for real in parts for imag in parts], dtype)
    if dtype.kind == "f":
        info = numpy.finfo(dtype)
        sizes = [
            0,
            info.smallest_subnormal,
            info.tiny,
            info.eps,
            0.1,
            0.5,
            1,
            1.5,
            2,
            2.5,
            3,
            7.25,
            100,
            min(1e10, float(info.max) / 8),
        ]
        sizes += [info.max, numpy.inf]
        return numpy.array([*sizes, *(-float(size) for size in sizes), numpy.nan], dtype)
    info = numpy.iinfo(dtype)
    values = {0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, info.max // 2 + 1, info.max - 1, info.max}
    if dtype.kind == "i":
        values |= {-1, -2, -7, -100, info.min, info.min + 1}
    return numpy.array(sorted(values), dtype)


@contextlib.contextmanager
def counting():
    """The counts of a block, with `peak_bytes` measured from the bytes in use at its start."""
    used = types.SimpleNamespace()
    fuselazy.reset_stats()
    before = fuselazy.stats().bytes_in_use
    yield used
    vars(used).update(fuselazy.stats()._asdict())
    used.peak_bytes -= before
    used.kernels_built = used.kernels_compiled + used.kernels_loaded


def assert_same(got, want, rtol=0.0, zero_signs=True):
    """Equal in kind, dtype, shape, values, NaN positions and signs of zero."""
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for got_item, want_item in zip(got, want):
            assert_same(got_item, want_item, rtol, zero_signs)
        return
    if not isinstance(want, numpy.ndarray | numpy.generic):
        assert type(got) is type(want)
        assert got == want
        return
    assert isinstance(got, numpy.generic) == isinstance(want, numpy.generic)
    got, want = numpy.array(got), numpy.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "c" and not rtol:  # NumPy's own check takes any two NaNs for equal
        assert_same((got.real, got.imag), (want.real, want.imag), zero_signs=zero_signs)
        return
    if rtol and want.dtype.kind in "fc":
        numpy.testing.assert_allclose(got, want, rtol=rtol)
        return
    numpy.testing.assert_array_equal(got, want)
    if zero_signs and want.dtype.kind == "f":
        numpy.testing.assert_array_equal(numpy.signbit(got[want == 0]), numpy.signbit(want[want == 0]))


def agrees(program, rtol=0.0):
    """Run a program under NumPy and under fuselazy, compare, and return our result."""
    with numpy.errstate(all="ignore"):
        got = program(fuselazy)
        assert_same(got, program(numpy), rtol)
    return got


def ulp_error(got, want):
    """The distance in units of the last place of `got`'s dtype. It is infinite where only one is special."""
    got = numpy.asarray(got)
    with numpy.errstate(all="ignore"):
        rounded = want.astype(got.dtype)
        largest = numpy.nextafter(numpy.finfo(got.dtype).max, 0)
        error = abs(got - want) / numpy.spacing(numpy.minimum(abs(rounded), largest))
    identical = (got == rounded) & (numpy.signbit(got) == numpy.signbit(rounded))
    special = ~numpy.isfinite(rounded) | ~numpy.isfinite(got) | ((got == 0) & (want == 0))
    return numpy.where(
        special, numpy.where(identical | (numpy.isnan(got) & numpy.isnan(want)), 0, numpy.inf), error
    )


def run_python(source, *, check=True, **variables):
    """Run a script in a fresh process."""
    root = str(Path(fuselazy.__file__).parents[1])
    environment = {
        **os.environ,
        "PYTHONPATH": root,
        **{name: str(value) for name, value in variables.items()},
    }
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def lattice(*shape, dtype="float32", seed=0, side=6):
    """Small whole numbers: sums of them are exact in any order, and full of ties."""
    return numpy.random.default_rng(seed).integers(0, side, shape).astype(dtype)


def softmax(np, x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def squared_distances(x, y):
    return ((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1)


def skip_if_slow_to_emulate(config):
    """For tests of many kernels. A longer search, with more `--programs`, runs them on the emulator too."""
    if config.getoption("device") == "emulated" and config.getoption("programs") <= USUAL_PROGRAMS:
        pytest.skip("the emulator takes long to build its kernels")
