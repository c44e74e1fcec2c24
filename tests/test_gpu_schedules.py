"""Packs, patches, teams and bundles on a GPU, at the sizes and addresses where each changes its path."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, lattice, squared_distances

import fuselazy
from fuselazy.backends.cuda import tasks

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_leftovers", "all_lazy")]


def numbers(*shape, dtype="f4"):
    """Whole ones, so that sums are exact in any order."""
    return numpy.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_a_seam_at_every_place_in_a_pack(dtype):
    def program(np):
        x = np.asarray(numbers(5, 50, dtype=dtype))
        for n in range(1, 19):
            yield np.roll(x, n, 1) + np.roll(x, -n, 1)
            yield np.concatenate([x[:, :n], x[::-1]], 1)
            yield np.roll(x, n, 1).argmax(1)
            yield from (np.pad(x, ((0, 0), (n, 19 - n)), mode) for mode in ("constant", "reflect", "wrap"))

    for got, want in zip(program(fuselazy), program(numpy)):
        assert_same(got, want)


def test_a_mirror_within_one_pack():
    """Its first and last elements are shifted alike, and those between are not."""
    agrees(lambda np: np.pad(np.asarray(numbers(9, 6, dtype="u1")), ((0, 0), (5, 5)), "wrap"))
    agrees(lambda np: np.pad(np.asarray(numbers(9, 6, dtype="u1")), ((0, 0), (5, 5)), "symmetric"))


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("shape", [(5, 700), (700, 5), (17, 33), (32, 64), (97, 131), (6, 35, 40)], ids=str)
def test_transposed_operands_in_patches(shape, dtype):
    def program(np):
        x, y = np.asarray(numbers(*shape, dtype=dtype)), np.asarray(numbers(*shape[::-1], dtype=dtype))
        total = x + y.T
        y.T[1:] = x[:-1]
        return total, y, x.T.copy(), x.swapaxes(-1, -2).copy()

    agrees(program)


@pytest.mark.parametrize("length", [9, 70, 300, 520, 1030, 2050, 4100])
def test_teams_of_every_size(length):
    def program(np):
        x = np.asarray(numbers(7, length))
        return x - x.max(1, keepdims=True) + x.sum(1, keepdims=True), x.argmin(1)

    agrees(program)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("width", "used"), [(16, slice(None)), (16, slice(14)), (16, slice(1, 13)), (7, slice(7))]
)
def test_features_whether_aligned_or_not(width, used, dtype):
    def program(np):
        x, y = (np.asarray(lattice(n, width, seed=n).astype(dtype))[:, used] for n in (90, 75))
        return squared_distances(x, y).argmin(1), squared_distances(x, y[1:])

    agrees(program)


def test_features_of_rows_that_are_gathered():
    def program(np):
        x, y = (np.asarray(lattice(n, 12, seed=n)) for n in (130, 9))
        gaps = x[:, None] - y
        return (
            np.pad(squared_distances(x, y), 1),
            np.concatenate([gaps[5:], gaps[:5] * 2]).max(-1),
            squared_distances(np.roll(x, 1, 0), y),
            squared_distances(y, x[np.arange(70) * 7 % 130]).argmin(1),
        )

    agrees(program)


def test_a_long_running_sum_of_positive_numbers_never_falls():
    """Most are far below the last bit of the total, so any other rounding at a piece's start would show."""
    host = numpy.random.default_rng(0).random(300_001, "f4") ** 40
    x = computed(host)
    with counting() as used:
        total = fuselazy.cumsum(x)
        fuselazy.flush(total)
    assert used.fallbacks == 0
    assert (numpy.diff(numpy.array(total)) >= 0).all()
    assert_same(total, numpy.cumsum(host, dtype="f8").astype("f4"), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_rows_whose_packs_begin_where_the_stores_are_aligned(dtype):
    """The pitch is odd, so the rows meet every alignment."""

    def program(np):
        x, y = (np.asarray(numbers(19, n, dtype=dtype)) for n in (151, 157))
        x[1:-1, 1:-1] += y[2:, :149] + np.roll(y[:-2, 8:], 2, 1)
        return x, y[:, 1:] > y[:, :-1]

    agrees(program)


@pytest.mark.parametrize("count", [1, 255, 257, 1023, 1024, 1025, 1800])
def test_threads_that_take_turns_stop_at_the_end(count):
    def program(np):
        table, places = np.arange(5.0), np.asarray(numbers(count, 2, dtype="i8") % 5)
        places[::-1, 0] = (table * 1e9).astype("i8")[places[::-1, 0]]  # a second reading would be far out
        return places

    agrees(program)


def test_only_a_kernel_for_giants_has_wide_indices(monkeypatch):
    def compiled(length):
        host = numbers(3, length, dtype="u2")
        x = computed(host)
        with counting() as used:
            assert_same((x[:, 1:] ^ x[::-1, :-1]).argmin(1), (host[:, 1:] ^ host[::-1, :-1]).argmin(1))
        return used.kernels_compiled + used.kernels_loaded

    monkeypatch.setattr(tasks, "MAX_NARROW", 1000)
    assert [compiled(length) for length in (50, 60, 500, 600, 70)] == [1, 0, 1, 0, 0]
