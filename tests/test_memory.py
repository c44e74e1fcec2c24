import contextlib
import gc
import sys

import numpy
import pytest
from applications import conjugate_gradient
from programs import STEPS, Program, as_if_large, quietly
from support import agrees, computed, counting, forget_plans, random, run_python

import fuselazy as np
from fuselazy.keops import LazyTensor
from fuselazy.planner import choices, footprint
from fuselazy.runtime import budget, riders

pytestmark = pytest.mark.usefixtures("no_leftovers")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MB = 1 << 20
RESIDENT = """
    import numpy, fuselazy as np
    def megabytes(field):
        return next(int(line.split()[1]) for line in open("/proc/self/status") if field in line) / 1024
    def start_measuring():
        open("/proc/self/clear_refs", "w").write("5")
        np.reset_stats()
        return megabytes("VmRSS")
    np.flush(np.asarray(numpy.ones(60_000)).astype("float32") - 1)
"""


@linux_only
def test_cast_then_subtract_of_a_dead_gigabyte_allocates_only_its_result():
    script = """
    x = np.ones((128, 1024, 1024)); np.flush(x)
    before, in_use = start_measuring(), np.stats().bytes_in_use
    x = x.astype("float32")
    x = x - 1
    np.flush()
    used = np.stats()
    print(used.kernels_launched, (used.peak_bytes - in_use) >> 20, used.bytes_in_use >> 20)
    print(megabytes("VmHWM") - before)
    assert x.min() == x.max() == 0
    before = megabytes("VmRSS")
    del x
    np.release_memory()
    print(before - megabytes("VmRSS"), np.stats().bytes_cached)
    """
    kernels, peak, in_use, resident, returned, cached = map(
        float, run_python(RESIDENT + script).stdout.split()
    )
    assert (kernels, peak, in_use, cached) == (1, 512, 512, 0)
    assert 500 < resident < 512 + 8
    assert returned > 511


def test_arrays_are_freed_by_reference_counting_alone():
    gc.disable()
    try:
        before = np.stats().bytes_in_use
        x = computed(random(300, 200))
        x[1:] += x[:-1]
        np.fuse(lambda a: a * 2)(numpy.asarray(np.sort(x)[::2].T))
        np.explain(x.std(axis=0) + x)
        x[x > 0] *= 2
        np.fft.fft(x * 2), x[x > 1], np.argsort(x + 1)[:, :3].sum()
        ((LazyTensor(x[:, None, :3]) - LazyTensor(x[None, :, :3])) ** 2).sum(-1).argKmin(3, dim=1)
        for fails in (lambda a: a + a.T, lambda a: a[np.arange(400)], np.linalg.inv):
            with contextlib.suppress(ValueError, IndexError):
                fails(x * 2)
        del x
        assert np.stats().bytes_in_use == before
    finally:
        gc.enable()


@pytest.mark.parametrize("pattern", ["running total", "list of results", "writes"])
def test_pending_work_holds_dead_inputs_only_up_to_the_budget(pattern):
    host = numpy.ones((1000, 1000))
    total, results = np.zeros((1000, 1000)), []
    with counting() as used:
        for _ in range(100):
            if pattern == "running total":
                total = total + np.asarray(host)
            elif pattern == "writes":
                total[1:] += host[1:]
            else:
                results.append(np.asarray(host).sum(axis=0))
        assert total[5, 5] + sum(result[0] for result in results) / 1000 == 100
    assert used.peak_bytes < 256 * MB + 2 * host.nbytes
    assert used.kernels_launched <= (100 if pattern != "running total" else 8) + 2


def test_a_loop_that_reads_a_sum_at_each_step_holds_few_old_steps():
    host = random(1000, 1000)
    b = computed(host)
    with counting() as used:
        x = numpy.asarray(conjugate_gradient(np, b))
    assert numpy.allclose(x, conjugate_gradient(numpy, host), rtol=1e-9, atol=1e-9)
    assert used.peak_bytes < 5.1 * host.nbytes


def test_a_large_solver_stores_no_product_that_it_only_sums(monkeypatch):
    b = computed(random(600, 600))
    peaks = []
    for limit in (1 << 40, 0):  # the second is as for arrays of hundreds of MB
        monkeypatch.setattr(riders, "MAX_KEPT_BYTES", limit)
        monkeypatch.setattr(riders, "MANY_KEPT_BYTES", limit)
        with counting() as used:
            np.flush(conjugate_gradient(np, b))
        peaks.append(round(used.peak_bytes / b.nbytes))
    assert peaks == [4, 4]


@pytest.mark.parametrize("is_kept", [False, True])
def test_an_update_joins_a_flush_only_if_that_frees_memory(is_kept):
    hosts = random(1 << 19), random(1 << 19) + 1
    x, p = (computed(host) for host in hosts)
    x, kept = x + 0.5 * p, [p] * is_kept
    p = p * 2
    with counting() as used:
        np.flush(p)
    assert used.kernels_launched == 1
    assert used.peak_bytes == len(kept) * p.nbytes
    assert len(np.explain(x)._kernels) == len(kept)
    assert numpy.array_equal(x, hosts[0] + 0.5 * hosts[1])


@pytest.mark.any_device
def test_a_loop_that_fills_a_new_empty_array_at_each_step_holds_few_of_them():
    def program(np):
        u = np.asarray(random(500, 400))
        for _ in range(12):
            new = np.empty_like(u)
            new[1:-1] = 0.5 * (u[2:] + u[:-2])
            new[0], new[-1] = u[1], u[-2]
            u = new
        return u

    with counting() as used:
        agrees(program)
    assert used.peak_bytes < 5 * 500 * 400 * 8


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", ["bool", "float16", "complex64"])
def test_an_empty_array_is_never_filled(dtype):
    with counting() as used:
        x = np.empty((500, 400), dtype)
        assert numpy.asarray(x).shape == (500, 400)
    assert used.kernels_launched == 0
    with counting() as used:
        y = np.empty((500, 400), dtype)
        y[100:] = 1
        assert numpy.asarray(y)[100:].all()
    assert used.kernels_launched == 1


def test_small_writes_to_an_empty_array_need_no_kernel():
    with counting() as used:
        x = np.empty((500, 400))
        for row in range(500):
            x[row] = row
        assert numpy.array_equal(numpy.asarray(x)[:, 7], range(500))
    assert used.kernels_launched == 0


def test_recording_a_row_at_each_step_does_not_keep_every_step():
    def program(np):
        u, rows = np.asarray(random(2000, 2000)), []
        for _ in range(40):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
            rows.append(u[1000].copy())
        return u, np.array(rows)

    with counting() as used:
        agrees(program)
    assert used.peak_bytes < 3 * 2000 * 2000 * 8


def test_a_freed_block_is_reused_and_never_split():
    np.release_memory()
    np.flush(np.ones(4 * MB))
    cached = np.stats().bytes_cached
    assert cached == 32 * MB
    small = computed(numpy.ones(MB // 8))
    assert np.stats().bytes_cached == cached
    again = computed(numpy.ones(4 * MB - 1000))
    assert np.stats().bytes_cached == 0
    assert small.sum() + again.sum() == small.size + again.size


def test_the_pool_stops_at_its_cap():
    with np.config(pool_mb=10):
        arrays = [computed(numpy.ones(MB // 2)) for _ in range(8)]
        del arrays
        assert np.stats().bytes_cached == 8 * MB
        with np.config(pool_mb=0):
            assert np.stats().bytes_cached == 0


def test_an_export_keeps_its_block_out_of_the_pool():
    exported = numpy.asarray(np.full(MB, 3.0))[5:9]
    np.flush(np.zeros(MB))
    assert exported.tolist() == [3.0] * 4


def test_a_result_too_large_for_the_machine_is_a_memory_error():
    v = computed(numpy.ones(10_000_000))
    giant = v[:, None] * v
    with pytest.raises(MemoryError, match=r"shape \(10000000, 10000000\)"):
        np.flush(giant)
    assert giant[3, :5].sum() == 5


GIANTS = {
    "outer": lambda v: abs(v[:, None] - v),
    "fill": lambda v: np.full((v.size, v.size), 2.0) * 2,
    "rolled": lambda v: np.roll(v[:, None] * v, 1, axis=0),
}


@pytest.mark.parametrize("name", GIANTS)
def test_a_small_part_of_a_dead_pending_giant_does_not_compute_it(name):
    host = numpy.arange(8000.0)
    rows = {"outer": abs(host[:9, None] - host), "fill": numpy.full((9, 8000), 4.0)}
    want = rows.get(name, numpy.roll(host, 1)[:9, None] * host)
    v, giant = computed(host), GIANTS[name]
    with counting() as used, np.config(eager_below=1000):
        assert giant(v)[3, 4] == want[3, 4]
        assert (numpy.asarray(giant(v)[:5, :5]) == want[:5, :5]).all()
        assert np.median(giant(v)[2]) == numpy.median(want[2])
        assert giant(v)[v < 9].tolist() == want.tolist()
        assert giant(v).max(axis=1)[8] == want[8].max()
    assert used.peak_bytes < 4 * MB


def test_the_memory_report_names_what_holds_memory_and_computes_nothing():
    host = numpy.ones((512, 1024))
    kept = np.asarray(host)
    selected = np.asarray(host)[kept > 0]
    variables = {
        "corner": np.asarray(numpy.ones((1024, 1024)))[:2, :2],
        "results": {"sums": [np.asarray(host).sum(axis=0) for _ in range(3)]},
        "exported": numpy.asarray(np.asarray(host))[:1],
        "kept": kept,
        "twice": kept * 2,
        "selected": selected,
        "host": host,
    }
    unnamed = np.asarray(numpy.ones((8192, 1024)))
    with counting() as used:
        report = np.memory_report(variables)
    rows = {line.split(None, 5)[5]: line.split()[0:5:2] for line in report.splitlines()[2:]}
    assert float(rows.pop("(other arrays)")[0]) >= unnamed.nbytes / MB
    assert list(rows)[:2] == ["results", "corner"]
    assert rows == {
        "results": ["0.0", "12.0", "3"],
        "corner": ["8.0", "0.0", "1"],
        "exported": ["4.0", "0.0", "1"],
        "kept": ["4.0", "0.0", "1"],
        "selected": ["0.0", "4.0", "1"],
    }
    assert used.kernels_launched == used.fallbacks == 0
    with pytest.raises(TypeError, match="mapping"):
        np.memory_report([kept])


@pytest.mark.soak
def test_random_programs_are_right_when_memory_is_always_short(monkeypatch, soak):
    forget_plans(monkeypatch)
    monkeypatch.setattr(choices, "MAX_TEMPORARY_BYTES", 0)
    monkeypatch.setattr(footprint, "is_excessive", lambda fusion, groups: True)
    monkeypatch.setattr(footprint, "peak", lambda fusion, groups: fusion._cuts is None)
    for name in ("BUDGET", "MARGIN", "SELECTIONS_SHARE", "BYTES_PER_NODE"):
        monkeypatch.setattr(budget, name, 0)
    monkeypatch.setattr(budget, "CHECK_EVERY", 10_000)
    monkeypatch.setattr(riders, "MIN_UPDATE_BYTES", 0)
    with quietly(0), as_if_large():
        for seed in range(200 if soak else 3):
            generator, program = numpy.random.default_rng(seed), Program()
            for name in ["create", *generator.choice(list(STEPS), 40).tolist()]:
                program.take_step(name, int(generator.integers(1 << 20)))
            program.finish()
