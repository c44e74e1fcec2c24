"""Sharing GPU memory with other libraries. CuPy only copies here, so that all this runs emulated too."""

import gc

import numpy
import pytest
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.backends.cuda.driver import Driver
from fuselazy.planner import plan

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_leftovers")]

EXPORTS = {"array interface": cupy.asarray, "dlpack": cupy.from_dlpack}
IMPORTS = {
    "array interface": lambda theirs: np.asarray(Bare(theirs), copy=False),
    "cupy": lambda theirs: np.asarray(theirs, copy=False),
    "dlpack": np.from_dlpack,
}


class Bare:
    """Some other library's array."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


def check_sharing(ours, theirs, host):
    assert ours.device == "cuda:0"
    earlier, copy = ours * 2, ours.copy()
    theirs.set(host + 1)
    later = ours * 2
    ours += 1
    ours[1:] = ours[:-1]
    want = numpy.concatenate([host[:1], host[:-1]]) + 1 + 1
    assert_same((theirs.get(), ours, ours.max(axis=0)), (want, want, want.max(axis=0)))
    ours.sort(axis=0)  # NumPy does this one, on a copy that is sent back
    assert_same(
        (theirs.get(), earlier, copy, later), (numpy.sort(want, axis=0), host * 2, host, (host + 1) * 2)
    )


@pytest.mark.parametrize("protocol", EXPORTS)
def test_an_export_shares_memory(protocol):
    host = random(300, 200)
    ours = computed(host / 2) * 2
    pending, lazy_copy = ours + 1, ours.copy()
    check_sharing(ours, EXPORTS[protocol](ours), host)
    assert_same((pending, lazy_copy), (host + 1, host))


@pytest.mark.parametrize("protocol", IMPORTS)
def test_an_import_shares_memory(protocol):
    host = random(300, 200)
    theirs = cupy.asarray(host)
    check_sharing(IMPORTS[protocol](theirs), theirs, host)


@pytest.mark.parametrize("protocol", IMPORTS)
def test_an_import_keeps_its_memory_alive_and_reads_strides(protocol):
    host = random(300, 200)
    ours = IMPORTS[protocol](cupy.asarray(host)[5::2, 3:].T)
    gc.collect()
    cupy.asarray(host * 0)
    assert_same(ours + 0, host[5::2, 3:].T)


def test_asarray_copies_and_operands_are_snapshotted():
    host = random(60_000)
    theirs = cupy.asarray(host)
    copied, total = np.asarray(theirs), np.ones(60_000) + theirs
    theirs.set(host * 0)
    assert_same((copied, total, np.sort(theirs)), (host, host + 1, host * 0 + 0), zero_signs=False)


def test_the_array_interface():
    x = computed(random(300, 200))
    whole, part = x.__cuda_array_interface__, x[10:, ::-2].__cuda_array_interface__
    address = whole["data"][0]
    assert whole == {
        "version": 3,
        "shape": (300, 200),
        "typestr": "<f8",
        "strides": None,
        "data": (address, False),
        "stream": 1,
    }
    assert (part["data"][0], part["strides"]) == (address + (10 * 200 + 199) * 8, (1600, -16))
    assert np.broadcast_to(x, (2, 300, 200)).__cuda_array_interface__["data"][1]
    assert x[:0].__cuda_array_interface__["data"][0] == 0
    assert not hasattr(x.to_device("cpu"), "__cuda_array_interface__")


def test_a_read_only_import_stays_read_only():
    theirs = cupy.asarray(random(60_000))
    ours = np.asarray(Bare(theirs, data=(theirs.data.ptr, True)), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        ours += 1


def test_memory_is_shared_with_one_side_at_a_time():
    x = computed(numpy.ones(60_000))
    raw = numpy.asarray(x)
    with pytest.raises(BufferError, match="NumPy array still shares"):
        cupy.from_dlpack(x)
    del raw
    theirs = cupy.from_dlpack(x)
    assert not numpy.asarray(x).flags.writeable
    del theirs
    assert numpy.asarray(x).flags.writeable


def test_an_array_is_lazy_again_when_its_dlpack_export_dies():
    x = computed(numpy.ones(60_000))
    cupy.from_dlpack(x)
    with counting() as used:
        x += 1
    assert used.kernels_launched == 0


def test_dlpack_options():
    host = random(60_000)
    x = computed(host)
    assert (x.__dlpack_device__(), x.to_device("cpu").__dlpack_device__()) == ((2, 0), (1, 0))
    assert_same(numpy.from_dlpack(x, device="cpu"), host)
    assert_same(cupy.from_dlpack(x[::-1], copy=True).get(), host[::-1])
    for refused in (lambda: x[::-1].__dlpack__(), lambda: x.__dlpack__(dl_device=(1, 0), copy=False)):
        with pytest.raises(BufferError):
            refused()


def test_an_import_waits_for_its_producers_stream(monkeypatch):
    awaited, wait = [], Driver.wait
    monkeypatch.setattr(
        Driver, "wait", lambda driver, stream=0: (awaited.append(stream), wait(driver, stream))
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ours = np.asarray(cupy.asarray(numpy.ones(60_000)), copy=False)
    assert awaited == [stream.ptr]
    assert ours.sum() == 60_000


def test_a_block_that_was_exported_is_reused_only_after_every_stream_is_done(monkeypatch):
    waits, wait = [], Driver.wait_for_every_stream
    monkeypatch.setattr(Driver, "wait_for_every_stream", lambda driver: waits.append(wait(driver)))
    np.release_memory()
    cupy.from_dlpack(np.ones(60_000))
    for _ in range(2):
        np.flush(np.ones(60_000))
    assert len(waits) == 1


def test_fuse_takes_and_returns_cupy_arrays():
    @np.fuse
    def body(x, y):
        earlier = np.sqrt(abs(x)) * y
        x[1:] += y[1:]
        return earlier, x, np.zeros(3)

    host = random(300, 200)
    x, y = cupy.asarray(host), cupy.asarray(host * 2)
    with counting() as used:
        doubled = np.fuse(lambda x, y: x * 2 + y)(x, y)
    assert (used.kernels_launched, used.peak_bytes) == (1, doubled.nbytes)
    earlier, same, zeros = body(x, y)
    assert same is x
    assert type(earlier) is type(zeros) is cupy.ndarray
    want = numpy.concatenate([host[:1], host[1:] * 3])
    assert_same((earlier.get(), x.get(), doubled.get()), (numpy.sqrt(abs(host)) * (host * 2), want, host * 4))


def test_a_write_to_shared_memory_leaves_the_halo_to_other_streams(monkeypatch):
    theirs, source = cupy.asarray(numpy.zeros((9, 30, 200))), computed(random(9, 30, 200))
    ours, lowered, lower = np.asarray(theirs, copy=False), [], plan.lower
    monkeypatch.setattr(plan, "lower", lambda *arguments: lowered.append(lower(*arguments)) or lowered[-1])
    ours[1:-1, 1:-1, 1:-1] = source[2:, 1:-1, 1:-1] * 0.125
    assert [each.sizes[: each.kernel.outer] for each in lowered] == [(7, 28, 198)]
    assert_same(theirs.get(), numpy.pad(random(9, 30, 200)[2:, 1:-1, 1:-1] * 0.125, 1))
