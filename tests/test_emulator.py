"""The emulated GPU catches planted faults; and what can only be staged on it."""

import ctypes
from collections import OrderedDict

import emulator
import gpu_timings
import numpy
import pytest
from support import assert_same, computed, counting, forget_plans, random
from workloads import PAIRWISE, WORKLOADS

import fuselazy as np
from fuselazy.backends.cuda import launch
from fuselazy.frontend.routines import samples
from fuselazy.runtime import devices, gpu, kernel_cache

pytestmark = [pytest.mark.emulated, pytest.mark.usefixtures("no_leftovers")]


@pytest.fixture
def machine():
    return emulator.installed[0]


@pytest.fixture
def fresh_caches(monkeypatch):
    monkeypatch.setattr(kernel_cache, "_loaded", OrderedDict())
    forget_plans(monkeypatch)
    with np.config(cache_mb=0):
        yield


def elementwise(np, x):
    return x[1:-2].astype("f8") * 2


def only_stores(np, x):
    return np.arange(len(x) - 3, dtype="f4") * 2


def strided(np, x):
    x[::3] *= 2
    return x


def row_passes(np, x):
    rows = x[:39_000].reshape(13, 3000)
    return (rows - rows.max(axis=1, keepdims=True)).argmin(axis=1)


def short_rows(np, x):
    return x.reshape(-1, 40).max(axis=1)


def in_place(np, x):
    x += 1
    return x


def integer_square(np, x):
    return np.square(x.astype("i4") * 50_000)


# A program, an edit to its CUDA text, and what the emulator must say.
FAULTS = {
    "no barrier before the boxes are read": (row_passes, "__syncthreads();\n", "\n", "shared memory"),
    "a barrier in a branch": (
        row_passes,
        "__syncthreads();  //",
        "if (lane % 32) __syncthreads();  //",
        "never reach|race",
    ),
    "too low a bound on a block": (row_passes, "bounds__(256", "bounds__(64", "beyond CUDA's limits"),
    "a box too far": (row_passes, "warp < team / WARP", "warp <= team / WARP", "bounds|never written"),
    "a grid bound off by one": (strided, "task >= a.tasks", "task > a.tasks", "out of bounds"),
    "a pack past the end": (only_stores, " + 3) < a.size0", ") < a.size0", "store out of bounds"),
    "a load of a pack past the end": (elementwise, " + 3) < a.size0", ") < a.size0", "a load out of bounds"),
    "an unaligned pack": (elementwise, "% PIECE_BYTES == 0", "% 4 == 0", "misaligned"),
    "a shuffle beyond the team": (short_rows, "((1u << team) - 1)", "1u", "outside its mask"),
    "a read-only load of an output": (in_place, "load_pack<false", "load_pack<true", "read-only load"),
    "signed overflow": (integer_square, "u32(v", "i32(v", "signed overflow"),
    "fields in another order": (
        elementwise,
        "idx tasks;\n  alignas(8) int phase;",
        "idx phase;\n  alignas(8) int tasks;",
        None,
    ),
    "pointers in another order": (
        elementwise,
        "  f64* buffer1;\n  u64 constant0;",
        "  u64 constant0;\n  f64* buffer1;",
        "out of bounds",
    ),
}


def run(program):
    host = random(40_000, dtype="f4")
    x = computed(host)
    assert_same(program(np, x), program(numpy, host))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, backwards, machine, fresh_caches, monkeypatch):
    program, old, new, message = FAULTS[name]
    run(program)
    kernel_cache._loaded.clear()
    text_of = gpu.cuda_text
    monkeypatch.setattr(gpu, "cuda_text", lambda kernel: text_of(kernel).replace(old, new))
    machine.backwards = backwards
    with pytest.raises(emulator.Fault if message else AssertionError, match=message or "not equal"):
        run(program)
    machine.queue.clear()


def test_a_tally_as_it_is_built_for_gpus_before_volta(fresh_caches, monkeypatch):
    text_of, labels = gpu.cuda_text, numpy.arange(300) ** 2 % 7
    monkeypatch.setattr(gpu, "cuda_text", lambda kernel: f"#define __CUDA_ARCH__ 610\n{text_of(kernel)}")
    monkeypatch.setattr(samples, "MIN_ELEMENTS", 2)
    with counting() as used, np.config(eager_below=0):
        assert_same(np.bincount(computed(labels)), numpy.bincount(labels))
    assert used.fallbacks == 0


def test_the_second_barrier_is_needed_when_a_block_merges_several_times(machine, fresh_caches, monkeypatch):
    def program(np, x):
        return np.sort(x[:39_000].reshape(13, 3000), axis=1)[:, :2]

    run(program)
    kernel_cache._loaded.clear()
    text_of = gpu.cuda_text
    monkeypatch.setattr(
        gpu, "cuda_text", lambda kernel: text_of(kernel).replace("__syncthreads();  //", "//")
    )
    with pytest.raises(emulator.Fault, match="a race in shared memory"):
        run(program)
    machine.queue.clear()


def test_arguments_packed_in_the_wrong_order_are_caught(machine, fresh_caches, monkeypatch):
    pack = launch.Launch.__init__
    monkeypatch.setattr(
        launch.Launch, "__init__", lambda self, d, f, t, words, p: pack(self, d, f, t, words[::-1], p)
    )
    with pytest.raises(emulator.Fault, match="out of bounds"):
        run(elementwise)
    machine.queue.clear()


def test_launches_are_queued_and_flush_and_exports_wait(machine):
    x = computed(numpy.ones(60_000))
    for _ in range(200):  # deep enough to flush by itself
        x = x + 1
    assert machine.queue
    np.flush(x)
    assert not machine.queue
    address = (x := x * 2).__cuda_array_interface__["data"][0]
    assert ctypes.c_double.from_address(address).value == 402
    x += 1
    assert ctypes.c_double.from_address(address).value == 403


def test_a_full_gpu_gives_up_its_cached_blocks_and_cupys(machine, monkeypatch):
    import cupy

    np.release_memory()
    monkeypatch.setattr(machine, "capacity", machine.bytes_held() + (10 << 20))
    np.flush(np.ones(4 << 20, "u1"))
    cupy.empty(4 << 20, "u1")
    assert np.empty(9 << 20, "u1").device == "cuda:0"


def test_a_listed_fallback_runs_in_cupy_on_our_memory(machine, monkeypatch):
    """CuPy's kernels cannot run here, so a function that only copies stands in for its `matmul`."""
    import cupy

    def matmul(a, b):
        assert type(a) is type(b) is cupy.ndarray
        moved = machine.uploaded, machine.downloaded
        product = cupy.asarray(a.get() @ b.get())
        machine.uploaded, machine.downloaded = moved
        return product

    monkeypatch.setattr(cupy, "matmul", matmul)
    monkeypatch.setattr(devices.gpu("cuda:0"), "runs_cupy", True)
    host = random(200, 200)
    x = computed(host)
    moved = machine.uploaded, machine.downloaded
    with counting() as used:
        y = (x * 2) @ x
        y += 1
        np.flush(y)
    assert (machine.uploaded, machine.downloaded) == moved
    assert (used.fallbacks, used.kernels_launched, used.peak_bytes, y.device) == (
        1,
        2,
        2 * x.nbytes,
        "cuda:0",
    )
    assert_same(y, (host * 2) @ host + 1)
    with pytest.raises(ValueError, match="matmul"):
        x @ x[:5]
    monkeypatch.setattr(cupy, "isnan", lambda a: None)
    monkeypatch.setattr(cupy, "where", lambda is_nan, nan, a: a)
    monkeypatch.setattr(cupy, "sort", lambda a, axis: cupy.asarray(numpy.sort(host.T, axis).copy("C")))
    monkeypatch.setattr(cupy.fft, "fft", lambda a, **_: cupy.asarray(numpy.fft.fft(host.T).copy("C")))
    got = np.sort(x.T, axis=0), np.fft.fft(x.T)
    for each, want in zip(got, (numpy.sort(host.T, 0), numpy.fft.fft(host.T))):
        assert each.strides == want.strides
        assert_same(each, want)
    np.release_memory()


def test_the_benchmark_harness(monkeypatch, capsys):
    names = list(WORKLOADS)
    monkeypatch.setattr(gpu_timings, "SIZES", dict.fromkeys(names, 2500))
    with np.config(device="cpu"):
        problems = {name: gpu_timings.problem(name) for name in names}
    with np.config(pool_mb=1024):
        peer = gpu_timings.PEERS["fuselazy"][0]()
        assert not any(gpu_timings.checked(peer, name, *problems[name]) for name in names)
        with counting() as used:
            ours = {name: gpu_timings.timed(peer, name, *problems[name]) for name in names}
        inputs, want = problems["softmax"]
        wrong = gpu_timings.checked(peer, "softmax", inputs, want + 1)
    assert used.kernels_launched
    assert gpu_timings.report({"fuselazy": ours, "absent": {}}, problems, 1e9)
    assert capsys.readouterr().out.count("%") == len(WORKLOADS) - len(PAIRWISE)
    assert not gpu_timings.report({"fuselazy": ours | {"softmax": wrong}}, problems, 1e9)
