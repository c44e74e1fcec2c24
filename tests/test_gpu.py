"""Devices, memory and schedules on a GPU, real or emulated."""

import gc
import itertools
import math
import re

import numpy
import pytest
from cases import CASES
from support import (
    ARCHITECTURES,
    agrees,
    assert_no_spills,
    assert_same,
    computed,
    counting,
    forget_plans,
    random,
    small_inputs,
)
from workloads import WORKLOADS

import fuselazy as np
from fuselazy import system
from fuselazy.backends.cuda import launch
from fuselazy.backends.cuda.driver import Driver
from fuselazy.backends.cuda.printer import cuda_text, kernel_text, preamble
from fuselazy.runtime import kernel_cache

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_leftovers")]


@pytest.fixture
def kernels(monkeypatch):
    """Those that run from here on, by their keys."""
    kernels, function_for = {}, kernel_cache.function_for

    def recording(device, key, kernel):
        assert device.name == "cuda:0"
        kernels[key] = kernel
        return function_for(device, key, kernel)

    monkeypatch.setattr(kernel_cache, "function_for", recording)
    return kernels


@pytest.fixture(scope="module")
def passed():
    """The texts that have built with no spills. Many cases share some."""
    return set()


@pytest.mark.parametrize("name", [*CASES, *WORKLOADS])
def test_the_kernels_that_run_build_for_real_gpus_with_no_spills(name, passed, kernels):
    with counting() as used:
        if name in CASES:
            agrees(CASES[name], CASES[name].rtol)
        else:
            np.flush(WORKLOADS[name][0](np, *map(np.asarray, small_inputs(name))))
    assert bool(kernels) == bool(used.kernels_launched)
    new = {
        text: kernel for kernel in kernels.values() if (text := kernel_text(kernel, "fused")) not in passed
    }
    texts = [
        f"namespace k{n} {{ {kernel_text(kernel, f'fused{n}')} }}" for n, kernel in enumerate(new.values())
    ]
    for architecture in ARCHITECTURES if texts else ():
        assert_no_spills(preamble() + "\n".join(texts), architecture)
    passed.update(new)


def test_tallies_build_for_real_gpus_with_no_spills_and_no_atomics(kernels):
    labels = np.arange(300_000) % 7
    np.bincount(labels), np.bincount(labels, labels * 0.5)
    texts = [cuda_text(kernel) for kernel in kernels.values() if kernel.selection]
    assert len(texts) == 2
    for text, architecture in itertools.product(texts, ARCHITECTURES):
        assert not re.search(r"\b(atom|red)\.", assert_no_spills(text, architecture).ptx)


class TestPlacement:
    def test_large_arrays_go_to_the_default_device_and_small_ones_stay(self):
        made = [
            np.ones(60_000),
            np.asarray(random(60_000)),
            np.random.rand(60_000),
            np.ones(300)[:, None] * np.ones(300),
        ]
        assert {x.device for x in made} == {"cuda:0"}
        assert np.ones(5).device == (np.ones(5) + 1).device == "cpu"
        with np.config(device="cpu"):
            assert (np.ones(60_000).device, (made[0] + 1).device) == ("cpu", "cuda:0")

    @pytest.mark.parametrize("size", [0, 1, 4, 60_000])
    def test_device_on_creation(self, size):
        def made(np, **device):
            host = random(size)
            return [
                np.zeros(size, **device),
                np.full((size, 2), 3, "i2", **device),
                np.arange(size, **device),
                np.linspace(0, 1, size, **device),
                np.asarray(host, **device),
                np.ones_like(np.asarray(host), **device),
                np.astype(np.asarray(host), "f4", **device),
            ]

        for default, device, name in [("cpu", "cuda", "cuda:0"), ("cuda", "cpu", "cpu")]:
            with np.config(device=default):
                arrays = made(np, device=device)
            assert [x.device for x in arrays] == [name] * len(arrays)
            assert_same(arrays, made(numpy))

    def test_a_placed_small_array_stays_on_its_gpu(self):
        x = np.asarray([[1.0, 2.0], [3.0, 4.0]], device="cuda")
        with counting() as used:
            x[0, 0] = 5
            y = (x * 2).sum(axis=0)
            assert y.tolist() == [16, 12]
        assert (x.device, y.device, used.kernels_launched) == ("cuda:0", "cuda:0", 2)
        assert np.asarray(2.0, device="cuda").device == "cuda:0"

    def test_to_device_copies_unless_the_array_is_there(self):
        host = random(300, 200).T
        x = np.asarray(host, device="cpu")
        moved = x.to_device("cuda")
        assert moved.to_device("cuda:0") is moved
        assert np.zeros_like(x).device == "cpu"
        back = moved.to_device("cpu")
        moved += 1
        assert (back.device, moved.strides) == ("cpu", host.strides)
        assert_same((x, back, moved), (host, host, host + 1))

    def test_host_arrays_are_sent_when_a_kernel_reads_them(self):
        host = random(60_000)
        x, y = np.asarray(host, device="cpu"), np.asarray(host)
        total = x * 2 + y
        np.flush(total)
        x[0] = 7  # the copy that was sent is stale now
        again = x + y
        x += y * 2
        y[:] = x
        assert [each.device for each in (total, x, y)] == ["cuda:0", "cpu", "cuda:0"]
        changed = numpy.concatenate([[7], host[1:]])
        assert_same((total, again, x, y), (host * 3, changed + host, changed + host * 2, changed + host * 2))

    def test_errors(self):
        x = np.ones(60_000)
        with pytest.raises(RuntimeError, match="no GPU number 99"):
            x.to_device("cuda:99")
        with pytest.raises(ValueError, match="device must be"):
            np.zeros(3, device="tpu")
        with pytest.raises(TypeError, match="datetime64"):
            np.zeros(3, "datetime64[s]", device="cuda")
        with pytest.raises(ValueError, match="Unable to avoid a copy"):
            np.asarray(x, device="cpu", copy=False)
        assert x.sum() == 60_000

    def test_several_gpus(self):
        if system.probe_gpus().usable < 2:
            pytest.skip("needs two GPUs")
        host = random(300, 200)
        first, second = np.asarray(host), np.asarray(host, device="cuda:1")
        shared = np.asarray(host, device="cpu")
        results = (first * shared).max(0), (second * shared).max(0), (first + 1).to_device("cuda:1") - second
        np.flush()
        assert [each.device for each in results] == ["cuda:0", "cuda:1", "cuda:1"]
        for mixed in (lambda: first + second, lambda: first.__setitem__(0, second[0])):
            with pytest.raises(ValueError, match="different GPUs, cuda:0 and cuda:1"):
                mixed()
        assert_same((*results, first), ((host * host).max(0), (host * host).max(0), host + 1 - host, host))


def test_data_stays_on_the_gpu_between_flushes(traffic):
    u = computed(random(400, 300))
    assert traffic == {"upload": u.nbytes, "download": 0}
    for _ in range(5):
        u[1:-1, 1:-1] = 0.5 * (u[2:, 1:-1] + u[1:-1, :-2])
        u[0] = 1
        u -= u.mean(axis=0)
        np.flush()
        assert u.max() >= u[7, 7]
    assert traffic == {"upload": u.nbytes, "download": 5 * 2 * 8}
    repr(u), u.tolist(), np.flush(u + 1)
    assert traffic == {"upload": u.nbytes, "download": 5 * 2 * 8 + u.nbytes}


def test_a_numpy_export_keeps_the_array_on_the_host_while_it_lives(traffic):
    x = computed(numpy.ones(60_000))
    raw = numpy.asarray(x)
    x += 1
    raw[0] = 5
    assert (raw[1], x.sum()) == (2, 120_003)
    del raw
    x.sum()
    traffic["upload"] = 0
    assert x.sum() == 120_003
    assert traffic["upload"] == 0


def test_results_repeat_bit_for_bit_whatever_the_grid(monkeypatch):
    x = computed(random(700, 600, dtype="f4"))

    def results():
        parts = x.sum(), x.sum(0), x.sum(1), x.reshape(-1, 8).sum(0), (x / x.sum(1, keepdims=True))
        return b"".join(each.tobytes() for each in parts)

    first = results()
    assert results() == first
    monkeypatch.setattr(launch, "MAX_TASKS", 256)
    monkeypatch.setattr(launch, "SLICE_WORK", 100_000)
    monkeypatch.setattr(launch, "FULL_GRID", 1000)
    forget_plans(monkeypatch)
    assert results() == first


def test_an_interrupt_stops_a_long_kernel_between_slices(monkeypatch):
    def interrupt(driver, stream=0):
        waits.append(stream)
        raise KeyboardInterrupt

    host, waits = random(700, 600), []
    x = computed(host)
    y = x.max(axis=1) * 2
    monkeypatch.setattr(launch, "SLICE_WORK", 100_000)
    monkeypatch.setattr(launch, "FULL_GRID", 1000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Driver, "wait", interrupt)
        np.flush(y)
    assert len(waits) == 1
    assert np.explain(y).kernels
    assert_same(y, host.max(axis=1) * 2)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_every_alignment_and_tail(dtype, all_lazy):
    def program(np):
        x = np.arange(100).astype(dtype).copy()
        for start in range(17):
            x[start : 40 + 2 * start] += x[60 - start :][: 40 + start]
        return x, [x[start:].sum() for start in range(17)]

    agrees(program)


class TestPool:
    SHAPE = (16, 1024, 1024)
    SIZE = math.prod(SHAPE)

    @pytest.fixture
    def bytes_held(self, monkeypatch):
        """What we have from the driver, counted where we ask for it."""
        held = []

        class Counted:
            def __init__(self, memory):
                self.memory, self.ptr = memory, memory.ptr
                held.append(memory.size)

            def __del__(self):
                held.append(-self.memory.size)

        gc.collect()
        np.release_memory()
        allocate = Driver.allocate
        monkeypatch.setattr(Driver, "allocate", lambda driver, nbytes: Counted(allocate(driver, nbytes)))
        return lambda: sum(held)

    def test_a_small_array_does_not_pin_a_large_block(self, bytes_held):
        x = np.asarray(numpy.ones(self.SHAPE), device="cuda")
        cast = x.astype("float32")
        np.flush(cast)
        y = cast - 1
        np.flush(y)
        assert bytes_held() == (8 + 4 + 4) * self.SIZE
        assert y[-1, -1, -1] == 0
        del cast
        small = np.asarray([[1.0, 2.0], [3.0, 4.0]], device="cuda")
        del x, y
        np.release_memory()
        assert 0 < bytes_held() <= 512
        assert (small.device, small.sum()) == ("cuda:0", 10)

    def test_cupys_default_pool_does(self):
        import cupy

        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()  # what other tests have left
        x, cast, y = (cupy.empty(self.SHAPE, dtype) for dtype in ("f8", "f4", "f4"))
        del cast
        small = cupy.empty((2, 2))
        del x, y
        pool.free_all_blocks()
        assert pool.total_bytes() >= 4 * self.SIZE
        del small
        pool.free_all_blocks()

    def test_everything_is_released_before_out_of_memory_is_reported(self, bytes_held):
        np.flush(np.ones(60_000))
        assert bytes_held() > 0
        v = np.ones(1_000_000)
        giant = v[:, None] * v
        with pytest.raises(MemoryError, match=r"on cuda:0 .* shape \(1000000, 1000000\)"):
            np.flush(giant)
        assert bytes_held() == 0
        assert giant[3, :5].sum() == 5


def test_indices_beyond_32_bits():
    size = 2**32 + 4096
    x = np.empty(size, "u1")
    x[-3000:] = 7
    x[2**31 : 2**31 + 3000] = 5
    assert (x[-3000:] + x[2**31 : 2**31 + 3000]).tolist() == [12] * 3000
    assert (np.arange(size)[-40_000:] + 0).max() == size - 1
