"""Writes through indices to an array on a GPU."""

import numpy
import pytest
from support import ARCHITECTURES, agrees, assert_no_spills, assert_same, computed, counting, random

import fuselazy
from fuselazy.backends.cuda.compiler import hand_written

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_leftovers")]

SHAPE = 220, 200


def picks(count, top, seed=0):
    """With repeats, and from both ends."""
    return numpy.random.default_rng(seed).integers(-top, top, count)


def write(np, a, name):
    rows, columns = np.asarray(picks(50_000, 220)), np.asarray(picks(50_000, 200, seed=1))
    counts = np.arange(50_000)
    if name == "a few":
        a.reshape(-1)[[1, 5, 1, -9]] += 2
    elif name == "a scalar":
        a[rows[:40_000], columns[:40_000]] = 7
    elif name == "the last of each":
        a[rows, columns] = counts % 100
    elif name == "a view":
        a.T[::-2, 5:][columns[:60] // 2] = counts[:215] % 100
    elif name == "its own values":
        a[rows[:220]] = a[::-1]
    elif name == "a mesh":
        a[rows[:300, None], columns[:150]] = (counts[:45_000] % 100).reshape(300, 150)
    elif name == "the best of each row":
        a[np.arange(220), abs(a).argmax(1)] = 0
    elif name == "nothing":
        a[rows[:0], columns[:0]] = 1


NAMES = "a few, a scalar, the last of each, a view, its own values, a mesh, the best of each row".split(", ")
NAMES += ["nothing"]


@pytest.mark.parametrize("name", NAMES)
def test_the_array_stays_on_its_gpu(name, traffic):
    want = random(*SHAPE)
    a = computed(want)
    before = a + 0, a.copy()
    write(fuselazy, a, name)
    fuselazy.flush(a)
    assert traffic["download"] < a.nbytes // 10
    assert_same(before, [want] * 2)
    write(numpy, want, name)
    assert_same(a, want)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "c16"])
def test_elements_of_every_size(dtype):
    def program(np):
        a = np.zeros(SHAPE, dtype)
        write(np, a, "the last of each")
        return a

    agrees(program)


def _reversed(np, a):
    rows, columns = np.arange(50_000) % 7, np.arange(50_000) % 5
    a[rows[::-1], columns[::-1]] = np.arange(50_000)[::-1]


def _ordered_by_the_value(np, a):
    rows, columns = picks(42, 2).reshape(6, 1, 7), picks(35, 2, seed=1).reshape(1, 5, 7)
    a[rows, columns] = np.arange(210).reshape(5, 6, 7).transpose(1, 0, 2)


def _ordered_by_a_reversed_value(np, a):
    index = numpy.broadcast_to(0, 3)
    a[index, index] = np.arange(3)[::-1]


def _through_a_buffer(np, a):
    a[memoryview(picks(6, 99).reshape(2, 3))] = 1


@pytest.mark.parametrize(
    "change", [_reversed, _ordered_by_the_value, _ordered_by_a_reversed_value, _through_a_buffer]
)
def test_unusual_indices(change):
    def program(np):
        a = np.zeros(SHAPE, int)
        change(np, a)
        return a

    agrees(program)


@pytest.mark.parametrize("key", [([], [], 0), (numpy.eye(300, 100, dtype=bool), [0] * 100)])
def test_the_positions_of_a_whole_array_are_never_fetched(key, traffic):
    a = computed(numpy.zeros((300, 100, 5), "u1"))
    a[key] = 3
    assert traffic["download"] < 2 * a.nbytes
    assert a.sum() == 3 * len(key[1])


def test_it_writes_in_place_and_a_host_copy_does_not_outlive_it():
    a = computed(numpy.zeros(60_000))
    assert a.tolist()[3] == 0
    with counting() as used:
        a[numpy.array([3, 59_999, 8, 3, 70])] = numpy.array([5, 1, 1, 1, 1])
    assert (used.fallbacks, a.tolist()[3], a.sum()) == (1, 1, 4)
    assert used.peak_bytes < 1000


def test_a_numpy_export_sees_the_write():
    a = computed(numpy.zeros(60_000))
    raw = numpy.asarray(a)
    a[numpy.array([3, 9, 4])] = numpy.array([1, 2, 3])
    assert raw[:10].tolist() == [0, 0, 0, 1, 3, 0, 0, 0, 0, 2]


def test_errors_are_numpys_and_nothing_is_written():
    a, index = computed(numpy.zeros(SHAPE)), numpy.array([1, 7, 2])
    with pytest.raises(IndexError, match="out of bounds"):
        a[index * 40, index] = 1
    with pytest.raises(ValueError, match="shape mismatch"):
        a[index, index] = numpy.ones(2)
    with pytest.raises(ValueError, match="read-only"):
        fuselazy.broadcast_to(a, SHAPE)[index, index] = 1
    with pytest.raises(OverflowError):
        a.astype("u1")[index, index] = 300
    with pytest.raises(IndexError, match="integer"):
        a[index * 1.0] = 1j
    with pytest.raises(IndexError, match="integer"):
        a.astype(int)[index * 1.0] = numpy.nan
    assert not a.any()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_builds_for_real_gpus(architecture):
    assert_no_spills(hand_written("scatter.cu"), architecture)
