"""`argkmin` and its family."""

import numpy
import pytest
from support import assert_same, computed, counting, lattice, random, special_values, squared_distances

import fuselazy

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]


def smallest(host, k, axis=-1):
    positions = numpy.argsort(host, axis, stable=True).take(range(k), axis)
    return numpy.take_along_axis(host, positions, axis), positions


def largest(host, k):
    """From Python's stable sort, which needs no negation."""
    positions = numpy.array(
        [
            sorted(range(len(row)), key=lambda j: (row[j] != row[j], row[j] == row[j] and -row[j]))[:k]
            for row in host.tolist()
        ]
    )
    return numpy.take_along_axis(host, positions, 1), positions


@pytest.mark.parametrize("k", [1, 8, 20, 50])
@pytest.mark.parametrize(
    ("rows", "others", "width"),
    [(70, 500, 3), (3, 40_000, 2), (40, 20_000, 1), (130, 300, 19), (1, 35_000, 3)],
)
def test_neighbours_are_one_kernel_with_no_matrix(rows, others, width, k):
    x, y = lattice(rows, width), lattice(others, width, seed=1)
    arrays = computed(x), computed(y)
    with counting() as used:
        got = fuselazy.kmin_argkmin(squared_distances(*arrays), k)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert_same(got, smallest(squared_distances(x, y), k))


@pytest.mark.parametrize("k", [3, 40])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis_of_any_layout(axis, k, all_lazy):
    host = lattice(45, 50, 41, dtype="int16", side=30)
    for arrange in (lambda x: x, lambda x: x.transpose(2, 0, 1)[:, ::-1]):
        got = fuselazy.argkmin(arrange(fuselazy.asarray(host)), k, axis)
        assert got.flags.c_contiguous
        assert_same(got, smallest(arrange(host), k, axis)[1])


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "f8"])
@pytest.mark.parametrize(("rows", "k"), [(40, 30), (40, 33), (2, 30), (2, 60)])
def test_special_values_keep_their_order(dtype, rows, k, both_modes):
    rng = numpy.random.default_rng(0)
    host = rng.choice(special_values(dtype), (rows, 60))
    host[0] = special_values(dtype)[-1]  # NaN, or else the value with which a place starts
    host[1, 5:] = host[0, 0]
    assert_same(fuselazy.kmin_argkmin(host, k), smallest(host, k))
    assert_same(fuselazy.kmax_argkmax(host, k), largest(host, k))


@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "f8"])
def test_a_lone_late_hit_is_not_sifted_out(dtype, each_cpu, all_lazy):
    """Each column is of one special value. Far down, and in no other's row, it has one more."""
    specials = special_values(dtype)
    specials = numpy.concatenate([specials[:2], specials[len(specials) // 2 :][-4:]])
    usual, late = (each.ravel() for each in numpy.meshgrid(specials, specials))
    host = numpy.tile(usual, (300, 4))
    host[100 + numpy.arange(host.shape[1]), numpy.arange(host.shape[1])] = numpy.tile(late, 4)
    x = computed(host)
    assert_same(fuselazy.kmin_argkmin(x, 3, 0), smallest(host, 3, 0))
    assert_same([each.T for each in fuselazy.kmax_argkmax(x, 3, 0)], largest(host.T, 3))
    assert_same(fuselazy.argsort(x, 0, stable=True)[-3:], numpy.argsort(host, 0, stable=True)[-3:])
    alike = numpy.full((200, 40), specials[-1])  # that with which a place starts
    assert_same(fuselazy.argkmin(computed(alike), 3, 0), smallest(alike, 3, 0)[1])


def test_many_places_for_many_rows(each_cpu):
    """Each row has a queue of hits. One that falls all the way fills it again and again, alone."""
    host = lattice(37, 3000, side=200)
    host[3], host[20, ::2], host[36] = -numpy.arange(3000), numpy.nan, numpy.arange(3000)
    x = computed(host)
    for k in (33, 64, 65, 1024):
        assert_same(fuselazy.kmin_argkmin(x, k), smallest(host, k))
    assert_same(fuselazy.argsort(x + 1, stable=True)[:, -70:], numpy.argsort(host, stable=True)[:, -70:])


def test_each_part_alone_is_lazy_and_feeds_further_work():
    host = random(300, 200)
    x = computed(host)
    with counting() as used:
        parts = [f(abs(x), 5) for f in (fuselazy.kmin, fuselazy.argkmin, fuselazy.kmax, fuselazy.argkmax)]
        total = fuselazy.kmin(parts[0] + parts[2], 2, axis=0)
    assert used.kernels_launched == 0
    want = [*smallest(abs(host), 5), *largest(abs(host), 5)]
    assert_same(total, smallest(want[0] + want[2], 2, 0)[0])
    assert_same(parts, want)


@pytest.mark.parametrize("shape", [(1, 1), (1,), (4, 1), (1, 4), (3, 2)])
def test_tiny_shapes(shape, all_lazy):
    host = random(*shape)
    assert_same(fuselazy.kmin_argkmin(fuselazy.asarray(host) * 1, shape[-1]), smallest(host, shape[-1]))


def test_a_flattened_expansion_is_not_stored():
    x, y = lattice(300, 2, side=1000), lattice(400, 2, seed=1, side=1000)
    with counting() as used:
        got = fuselazy.kmin_argkmin(squared_distances(fuselazy.asarray(x), y).ravel(), 7)
    assert used.kernels_launched == 1
    assert_same(got, smallest(squared_distances(x, y).ravel(), 7))


def test_k_within_a_size_class_and_new_sizes_compile_nothing():
    def search(rows, others, k):
        x, y = lattice(rows, 3), lattice(others, 3, seed=1)
        got = fuselazy.argkmin(squared_distances(fuselazy.asarray(x), y), k)
        assert_same(got, smallest(squared_distances(x, y), k)[1])

    search(100, 400, 1)
    search(100, 400, 33)
    with counting() as used:
        for rows, others, k in [(77, 513, 2), (40, 3000, 8), (300, 200, 34), (64, 700, 700)]:
            search(rows, others, k)
    assert (used.kernels_built, used.kernels_launched) == (0, 4)


def test_a_shared_input_is_read_before_it_changes():
    host = random(300, 200)
    want = smallest(host, 3)[1]
    with counting() as used:
        got = fuselazy.argkmin(host, 3)
    host[...] = 0
    assert_same(got, want)
    assert fuselazy.argkmin(numpy.zeros((0, 5)), 2).shape == (0, 2)
    assert_same(fuselazy.kmax(numpy.arange(5, dtype="f2"), 2), numpy.array([4, 3], "f2"))
    assert used.kernels_launched == 1


@pytest.mark.parametrize("length", [5, 60_000])
def test_bad_arguments(length):
    x = fuselazy.ones(length)
    with pytest.raises(ValueError, match="k must be at least 1, not 0"):
        fuselazy.argkmin(x, 0)
    with pytest.raises(ValueError, match=f"k is {length + 1}, which is above the length {length} of axis 0"):
        fuselazy.kmax(x, length + 1)
    with pytest.raises(ValueError, match="above the length 0"):
        fuselazy.kmin(x[:0], 1)
    with pytest.raises(numpy.exceptions.AxisError):
        fuselazy.kmin(x, 1, axis=1)
    with pytest.raises(TypeError, match="integer"):
        fuselazy.kmin(x, 1.0)
    with pytest.raises(TypeError, match="real numbers, not complex128"):
        fuselazy.kmin(x * 1j, 1)
