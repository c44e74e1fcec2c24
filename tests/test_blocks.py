"""Stacks of small blocks, of which each lane takes a whole one."""

import guards
import numpy
import pytest
from support import assert_same, computed, counting, lattice, planned, random

import fuselazy as np

pytestmark = pytest.mark.usefixtures("no_leftovers", "all_lazy")


def product(a, b):
    return (a[..., None] * b[..., None, :, :]).sum(-2, a.dtype)


def in_place(a, b):
    a += b.mT * a
    return a


def distances(a, b):
    return ((a[..., :, None, :3] - b[..., None, :, 2:5]) ** 2).sum(-1)


# Each takes two stacks of square matrices.
PROGRAMS = {
    "product": (product, "f8"),
    "with vectors": (lambda a, b: (a * b[..., :1, :]).sum(-1), "f4"),
    "transposed": (lambda a, b: a.mT > b[..., ::-1], "u1"),
    "nearest": (lambda a, b: distances(a, b).argmin(-1), "f4"),
    "with the next": (lambda a, b: a[1:].mT - a[:-1], "i2"),
    "complex": (lambda a, b: (a * b.conj())[..., :1, :].sum(-1) * 2, "c8"),
    "in place": (in_place, "f4"),
}


def has_blocks(array):
    return [bool(step.kernel.blocks) for step in planned(array)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_blocks_give_numpys_values_and_stay_in_their_buffers(name, each_cpu):
    program, dtype = PROGRAMS[name]
    for shape in (33, 5, 5), (1003, 6, 6):
        hosts = [lattice(*shape, dtype=dtype, seed=seed) for seed in (0, 1)]
        hosts = [each + 1j * each.mT if each.dtype.kind == "c" else each for each in hosts]
        got = program(*[computed(each.copy()) for each in hosts])
        assert has_blocks(got) == [True]
        with guards.guard_pages():
            assert_same(got, program(*hosts), zero_signs=False)


def test_one_kernel_serves_every_side_and_every_length():
    def run(*shape):
        hosts = lattice(*shape), lattice(*shape, seed=1)
        a, b = map(computed, hosts)
        with counting() as used:
            got = product(a, b)
            np.flush(got)
        assert_same(got, hosts[0] @ hosts[1], zero_signs=False)
        return used.kernels_built, used.kernels_launched, used.peak_bytes - got.nbytes

    run(100, 5, 5)
    assert {run(*shape) for shape in [(32, 7, 7), (20_001, 8, 8), (640, 12, 12)]} == {(0, 1, 0)}


def test_a_sum_in_a_block_has_the_bits_that_it_has_in_a_short_stack():
    a, b = random(200, 6, 6, dtype="f4"), random(200, 6, 6, dtype="f4", seed=1)
    long, short = product(computed(a), computed(b)), product(computed(a[:20]), computed(b[:20]))
    assert (has_blocks(long), has_blocks(short)) == ([True], [False])
    assert_same(numpy.asarray(long)[:20], numpy.asarray(short))


def test_a_write_with_gaps_leaves_them_alone():
    host, source = lattice(300, 6, 6), lattice(300, 6, 6, seed=1)
    for key, is_turned in (numpy.s_[:, 1:], True), (numpy.s_[:, :, 1:], False):
        x, want = computed(host.copy()), host.copy()
        x[key], want[key] = computed(source).mT[key], source.mT[key]
        assert has_blocks(x) == [is_turned]
        assert_same(x, want)


def test_what_fills_its_vectors_or_is_too_large_gets_no_blocks():
    x = computed(numpy.ones((300, 24, 24), "f4"))
    small = computed(numpy.ones((300, 12, 12), "f4"))
    assert has_blocks(small + small.mT) == [True]
    for array in x + x.mT, small.sum(1), small * small[0, 0], small[:31] + small[:31].mT, x[:, :6, :6].mT + 1:
        assert not any(has_blocks(array))


def test_a_few_rows_with_very_many_features_are_not_repacked():
    host = lattice(20_000, 6, dtype="f8")
    x = computed(host)
    got = (x[:, :, None] * x[:, None, :]).sum(0)
    assert [step.kernel.rows for step in planned(got)] == [None]
    assert_same(got, host.T @ host)


def test_blocks_of_three_axes_within_another_axis(each_cpu):
    """So deep a nest has its leading axes flattened, which must stop before the lanes."""

    def program(a, w):
        return a + a.transpose(0, 1, 4, 3, 2) * w

    hosts = lattice(7, 67, 5, 5, 5), lattice(7, 1, 1, 1, 1, seed=1)
    got = program(*map(computed, hosts))
    assert has_blocks(got) == [True]
    with guards.guard_pages():
        assert_same(got, program(*hosts))
