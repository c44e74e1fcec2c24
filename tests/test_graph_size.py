"""Large graphs take work in proportion to their size, and no kernel of theirs is slow to compile."""

import functools
import gc
import operator
import sys
import time

import numpy
import pytest
from support import assert_same, computed, forget_plans

import fuselazy as np
from fuselazy.backends.cpu import compiler, target
from fuselazy.backends.cpu.printer import llvm_text
from fuselazy.frontend import loops
from fuselazy.graph.storage import pending_storages
from fuselazy.runtime import kernel_cache
from fuselazy.runtime.cpu import Cpu

pytestmark = pytest.mark.usefixtures("all_lazy", "no_leftovers")

MAX_LINES = 12_000  # of LLVM IR, which take over a second to compile


def ones(np, *shape):
    return np.asarray(numpy.ones(shape or 256))


def repeated(step, count, x):
    for _ in range(count):
        x = step(x)
    return x


def pairs(np, count=200, dtype="float64"):
    v = ones(np, count).astype(dtype)
    return v[:, None] * v


def by_halves(arrays):
    while len(arrays) > 1:
        arrays = [sum(arrays[at : at + 2]) for at in range(0, len(arrays), 2)]
    return arrays[0]


def terms(np, count):
    return [ones(np) * index for index in range(count)]


# By name: a size for the count of work, the full size, and the program.
GRAPHS = {
    "chain": (500, 1_000_000, lambda np, n: repeated(lambda x: x + 1, n, ones(np))),
    "chain in place": (300, 1_000_000, lambda np, n: repeated(lambda x: operator.iadd(x, 1), n, ones(np))),
    "sum": (150, 5000, lambda np, n: sum(terms(np, n))),
    "sum by halves": (128, 5000, lambda np, n: by_halves(terms(np, n))),
    "sum of a stack": (50, 5000, lambda np, n: np.sum(terms(np, n), axis=0)),
    "many scans": (240, 5000, lambda np, n: [np.cumsum(ones(np)) for _ in range(n)]),
    "sharing": (60, 60, lambda np, n: repeated(lambda x: x + x, n, ones(np))),
    "shared views": (60, 60, lambda np, n: repeated(lambda x: x[1:] + x[:-1], n, ones(np))),
    "shared rolls": (15, 60, lambda np, n: repeated(lambda x: np.roll(x, 1) + np.roll(x, -1), n, ones(np))),
    "shared reductions": (
        30,
        60,
        lambda np, n: repeated(lambda x: x + x.max(axis=1, keepdims=True), n, ones(np, 64, 64)),
    ),
    "shared rolls of pairs": (
        15,
        60,
        lambda np, n: repeated(lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1), n, pairs(np)).sum(axis=1),
    ),
}

COUNTED = ("fuselazy.graph", "fuselazy.planner", "fuselazy.frontend")
FOR_COMPILING = ("terms", "formulas", "operations", "reducers")  # they run only if a kernel is new


def lines_run(work, limit=sys.maxsize):
    """The lines of Python that it takes to build and plan. Past the limit the test fails at once."""
    count = 0

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        assert count <= limit
        return on_line

    def on_call(frame, event, argument):
        name = frame.f_globals.get("__name__", "")
        return on_line if name.startswith(COUNTED) and not name.endswith(FOR_COMPILING) else None

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        work()
    finally:
        sys.settrace(previous)
    return count


@pytest.fixture
def compile_seconds(monkeypatch):
    """The CPU time of each compile. Every kernel is built afresh, with no help from the suite's own store."""
    seconds = []

    def timed(device, kernel):
        start = time.process_time()
        code = compiler.compile_object(
            f"{llvm_text(kernel, target.host())}\n; {time.time()}\n", target.host()
        )
        seconds.append(time.process_time() - start)
        return code

    monkeypatch.setattr(Cpu, "compile", timed)
    monkeypatch.setattr(kernel_cache, "_loaded", type(kernel_cache._loaded)())
    with np.config(cache_mb=0, num_threads=1):  # or each would count the others' time
        yield seconds


@pytest.mark.parametrize("name", GRAPHS)
def test_work_is_linear_in_the_size_of_the_graph(name, monkeypatch):
    size, _, program = GRAPHS[name]

    def work(count):
        forget_plans(monkeypatch)
        np.explain(program(np, count))

    small = lines_run(functools.partial(work, size), limit=5_000_000)
    assert lines_run(functools.partial(work, 3 * size), limit=3.7 * small) > small


@pytest.mark.soak
@pytest.mark.parametrize("name", GRAPHS)
def test_a_large_graph_is_right_with_no_recursion_error(name, soak, request):
    size, full, program = GRAPHS[name]
    count = full if soak else min(full, 10 * size)
    seconds = request.getfixturevalue("compile_seconds") if soak else []
    start = time.process_time()
    got = program(np, count)
    np.flush(got)
    if soak:
        print(f"{name}: {count} in {time.process_time() - start:.2f} s, longest compile {max(seconds):.2f} s")
        assert max(seconds) < 2
    assert_same(got, program(numpy, count))


HEAVY = {
    "power": ("float64", lambda x: x**x),
    "tan": ("float64", numpy.tan),
    "remainder": ("float64", lambda x: x % x),
    "half division": ("float16", lambda x: x / x),
    "complex power": ("complex128", lambda x: x**x),
    "complex sine": ("complex128", numpy.sin),
}


@pytest.mark.soak
@pytest.mark.parametrize("name", HEAVY)
@pytest.mark.parametrize("is_pairwise", [False, True])
def test_a_chain_of_heavy_operations_is_cut_into_kernels_that_compile_quickly(
    name, is_pairwise, soak, request
):
    dtype, step = HEAVY[name]
    points = computed(numpy.ones((100, 3), dtype))
    x = repeated(step, 100, points[:, None] * points if is_pairwise else points.ravel())
    x = x.sum(axis=2).sum(axis=1) if is_pairwise else x
    if soak:
        seconds = request.getfixturevalue("compile_seconds")
        np.flush(x)
        print(f"{name}: longest compile {max(seconds):.2f} s")
        assert max(seconds) < 2
    else:
        kernels = set(np.explain(x)._kernels)
        assert max(llvm_text(kernel, target.host()).count("\n") for kernel in kernels) < MAX_LINES


def test_a_collection_while_pending_arrays_are_listed_does_no_harm():
    x, before = computed(numpy.ones(40_000)), gc.get_threshold()
    kept = [x * k for k in range(2000)]  # a dict with few gaps is copied in one piece
    try:
        for allocations in range(12):
            gc.disable()
            gc.collect(0)
            cycle = [x + 1]
            cycle.append(cycle)
            del cycle
            spare = [{} for _ in range(200)]  # a new dict then has to be allocated
            gc.set_threshold(gc.get_count()[0] + allocations)
            gc.enable()
            assert len(pending_storages()) - len(kept) in (0, 1)
            del spare
    finally:
        gc.set_threshold(*before)
        gc.enable()


def test_arrays_that_feed_each_other_do_not_keep_having_their_depths_measured(monkeypatch):
    def bounce(np, x, v):
        for _ in range(100):
            v[:, 1] -= 0.01
            x += 0.01 * v
            v[(x < 0) | (x > 1)] *= -1
            x = np.clip(x, 0, 1)
        return x

    measure, measured = loops._measure_beneath, []
    monkeypatch.setattr(loops, "_measure_beneath", lambda *given: measured.append(0) or measure(*given))
    hosts = numpy.random.default_rng(0).random((2, 40_000, 2))
    with np.config(eager_below=32_000):
        assert_same(bounce(np, *map(computed, hosts)), bounce(numpy, *hosts))
    assert len(measured) < 20
