"""A kernel compiles once, a plan is never reused wrongly, and the disk cache cannot hurt."""

import math
import os
import sys
from collections import OrderedDict

import numpy
import pytest
from support import agrees, assert_same, computed, counting, forget_plans, random, run_python

import fuselazy as np
from fuselazy.runtime import disk_cache, kernel_cache, plan_cache, replays
from fuselazy.runtime.cpu import Cpu

MASKED_DIFFERENCE = """
    import numpy, fuselazy as np
    rng = numpy.random.default_rng(0)
    for n in (150, 200, 173):
        for c in (numpy.inf, -numpy.inf, numpy.nan, 0.0, -0.0, 1, 2.5):
            raw_a, raw_b = rng.random((2, n, n))
            a, b = np.asarray(raw_a), np.asarray(raw_b)
            d = a[None] - b[:, None]; d[d > 0] = c; np.flush()
            want = raw_a[None] - raw_b[:, None]; want[want > 0] = c
            assert d.tobytes() == want.tobytes()
    print(*np.stats()[:4])
"""


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_loaded", OrderedDict())
    with np.config(cache_dir=tmp_path / "cache"):
        yield tmp_path / "cache"


def run_one_kernel():
    """As a new process would. Returns how many kernels were compiled and loaded."""
    kernel_cache._loaded.clear()
    with counting() as used:
        agrees(lambda np: np.asarray(random(60_000)) * 2 + 1)
    return used.kernels_compiled, used.kernels_loaded


def test_one_compile_for_all_constants_and_sizes_and_none_in_a_second_process(tmp_path):
    assert run_python(MASKED_DIFFERENCE, FUSELAZY_CACHE_DIR=tmp_path).stdout.split() == ["1", "0", "21", "0"]
    assert run_python(MASKED_DIFFERENCE, FUSELAZY_CACHE_DIR=tmp_path).stdout.split() == ["0", "1", "21", "0"]


@pytest.mark.parametrize(
    "program",
    [
        lambda x, k: x[k:, k : 200 + k] * k + k,
        lambda x, k: x[:: k + 2, :: -k - 1] * 2,
        lambda x, k: (x * x).sum(),
        lambda x, k: (x + k).sum(axis=0),
        lambda x, k: (x + k).argmax(axis=1),
        lambda x, k: abs(x) ** (2.5 + k / 2),
    ],
)
def test_sizes_offsets_strides_and_constants_are_arguments(program, empty_cache, all_lazy):
    with counting() as used:
        for k, shape in enumerate([(60, 260), (999, 301), (7, 5000), (2000, 1500)]):
            host = random(*shape)
            assert_same(program(computed(host), k), program(host, k), rtol=1e-9)
    assert used.kernels_compiled == 1


def test_programs_of_one_structure_that_differ_in_overlap_or_liveness():
    n = 40_000

    def program(np, start, keep):
        a = np.asarray(random(2 * n))
        keepers = {"nothing": lambda: None, "copy": a.copy, "reader": lambda: a * 2, "view": lambda: a[::2]}
        kept = keepers[keep]()
        a[1 : n + 1] += a[start : start + n]
        if np is not numpy:
            np.flush(a)
        return a, kept

    for _ in range(2):
        for keep in ("nothing", "copy", "nothing", "reader", "view"):
            for start in (n, 0, 1, 2, n):
                agrees(lambda np: program(np, start, keep))  # noqa: B023


def test_a_buffer_is_taken_over_only_while_nothing_else_shows_it():
    holders = {"none": lambda x: None, "array": lambda x: x, "export": numpy.asarray, "lazy copy": np.copy}
    for holder in ["none", "array", "none", "export", "none", "lazy copy"] * 2:
        x = computed(numpy.ones(60_000))
        y = x * 3
        held = holders[holder](x)
        del x
        assert y.sum() == 180_000
        np.flush(y)
        assert held is None or held.sum() == 60_000


def test_a_repeated_flush_does_not_plan_again(monkeypatch):
    forget_plans(monkeypatch)  # and traces, which could stand in for the plan
    x = computed(random(60_000))
    np.flush(x * 2 + 1)
    monkeypatch.setattr(Cpu, "make_plan", None)
    y = x * 3 + 4
    np.flush(y)
    assert_same(y, numpy.asarray(x) * 3 + 4)


def test_ever_new_sizes_do_not_fill_the_plan_cache_but_a_long_cycle_stays(monkeypatch, all_lazy):
    forget_plans(monkeypatch)
    monkeypatch.setattr(replays, "MIN_MISSES", math.inf)  # a replay would hide a plan that was dropped

    def cycle(sizes):
        for size in sizes:
            np.flush(np.ones(size) * 1.5 - 2)

    cycle(range(7001, 7401))
    assert len(plan_cache.cache.plans) == plan_cache.MAX_NEW_PLANS
    cycle([*range(8001, 8301)] * 2)
    monkeypatch.setattr(Cpu, "make_plan", None)
    cycle(range(8001, 8301))


def test_plans_and_loaded_kernels_stop_at_their_caps(monkeypatch, empty_cache):
    monkeypatch.setattr(plan_cache, "MAX_PLANS", 3)
    monkeypatch.setattr(kernel_cache, "MAX_LOADED", 2)
    for name in ["sqrt", "floor", "ceil", "rint", "trunc"] * 2:
        agrees(lambda np: getattr(np, name)(np.arange(61_234.0)))  # noqa: B023
    assert (len(plan_cache.cache.plans), len(kernel_cache._loaded)) == (3, 2)


@pytest.mark.parametrize("damage", ["truncate", "flip", "empty", "delete"])
def test_a_damaged_entry_is_rebuilt(damage, empty_cache):
    assert [run_one_kernel(), run_one_kernel()] == [(1, 0), (0, 1)]
    (entry,) = empty_cache.iterdir()
    data = entry.read_bytes()
    entry.write_bytes(
        {"truncate": data[:-9], "flip": data[:99] + bytes([data[99] ^ 1]) + data[100:]}.get(damage, b"")
    )
    if damage == "delete":
        entry.unlink()
        empty_cache.rmdir()
    assert [run_one_kernel(), run_one_kernel()] == [(1, 0), (0, 1)]


def test_an_entry_under_another_key_is_not_loaded(empty_cache):
    disk_cache.write("a" * 64, b"code")
    (empty_cache / f"{'a' * 64}.kernel").rename(empty_cache / f"{'b' * 64}.kernel")
    assert disk_cache.read("b" * 64) is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("fault", ["shared", "unwritable"])
def test_a_bad_directory_is_skipped_with_one_warning(fault, empty_cache):
    if fault == "shared":
        run_one_kernel()
        empty_cache.chmod(0o777)
    else:
        empty_cache.write_text("a file is in the way")
    with pytest.warns(UserWarning, match="does not keep kernels") as heard:
        assert [run_one_kernel(), run_one_kernel()] == [(1, 0), (1, 0)]
    assert len(heard) == 1


def test_the_directory_stops_at_its_cap_and_keeps_other_files(empty_cache):
    empty_cache.mkdir(mode=0o700)
    (empty_cache / "notes.txt").write_bytes(bytes(2 << 20))
    with np.config(cache_mb=1):
        for number in range(100):
            disk_cache.write(f"{number:064x}", bytes(40_000))
            os.utime(empty_cache / f"{number:064x}.kernel", (number, number))
            assert sum(path.stat().st_size for path in empty_cache.glob("*.kernel")) <= 1 << 20
        assert disk_cache.read(f"{99:064x}") == bytes(40_000)
    assert (empty_cache / "notes.txt").exists()
