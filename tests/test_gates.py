"""A vector skips the costly work that a mask makes needless in all its lanes."""

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, random, squared_distances

import fuselazy as np
from fuselazy.backends.cpu import target
from fuselazy.backends.cpu.schedule import Schedule

pytestmark = pytest.mark.usefixtures("all_lazy")


def gates_in(*arrays):
    kernels = np.explain(*arrays, device="cpu")._kernels
    return sum(len(Schedule(kernel, target.host()).gates) for kernel in kernels)


def costly(x):
    """Its bits are NumPy's."""
    return 1 / (1 + 1 / (2 + 1 / (3 + 1 / (4 + 1 / (5 + x)))))


def patchy(count):
    """Long runs of either value, then lone exceptions at every place in a vector, then noise."""
    flags = numpy.arange(count) // 700 % 2 == 0
    flags[3000::67] ^= True
    flags[-500:] = random(500) < 0.5
    return flags


def written(flags, condition, value):
    flags = flags.copy()
    flags[condition] = value
    return flags


def parts(np, x, mask):
    z = x + 1j
    return np.where(mask, costly(x) + 1j * costly(x + 1), z)


PROGRAMS = {
    "first": lambda np, x, mask: np.where(mask, costly(x), x),
    "second": lambda np, x, mask: np.where(mask, 7.0, costly(x)),
    "and": lambda np, x, mask: mask & (costly(x) > 0.69777),
    "or": lambda np, x, mask: np.logical_or(costly(x) > 0.69777, mask),
    "cleared": lambda np, x, mask: written(mask, costly(x) > 0.69777, False),
    "set": lambda np, x, mask: written(mask, costly(x) > 0.69777, True),
    "complex": parts,
    "reduced": lambda np, x, mask: np.where(mask, costly(x), 0).reshape(-1, 1001).max(axis=1),
    "columns": lambda np, x, mask: np.where(mask, costly(x), 0).reshape(-1, 1001).argmax(axis=0),
    "rolled": lambda np, x, mask: np.where(np.roll(mask, 5), costly(x), np.roll(x, -3)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_skipping_changes_no_element(name, each_cpu):
    hosts = random(40_040), patchy(40_040)
    with guard_pages():
        got = PROGRAMS[name](np, *map(computed, hosts))
        assert gates_in(got) == 1
        np.flush(got)
    want = PROGRAMS[name](numpy, *hosts)
    assert len(numpy.unique(want)) > 1
    assert_same(got, want)


def test_pairs_beyond_a_cutoff_are_skipped(each_cpu):
    def program(np, x, y):
        squares = squared_distances(x, y)
        return np.where(squares < 0.01, costly(squares), 0).max(axis=1)

    hosts = random(301, 2), random(203, 2, seed=1)
    got = program(np, *map(computed, hosts))
    assert gates_in(got) == 1
    assert_same(got, program(numpy, *hosts))


def test_work_that_others_need_is_not_skipped():
    x, mask = random(9000), patchy(9000)
    stored, shared = costly(computed(x)), costly(computed(x))
    got = np.where(computed(mask), stored, 0), stored, np.where(computed(mask), shared, 0) + shared
    assert gates_in(*got) == 0
    np.flush(*got)
    want = numpy.where(mask, costly(x), 0)
    assert_same(got, (want, costly(x), want + costly(x)))


def test_a_value_that_a_later_pass_looks_up_is_not_skipped():
    def program(np, x, mask):
        values = costly(x)
        return values - np.where(mask, values, 0).max(axis=1, keepdims=True)

    hosts = random(40, 1001), patchy(40_040).reshape(40, -1)
    assert_same(program(np, *map(computed, hosts)), program(numpy, *hosts))


def test_cheap_work_gets_no_branch():
    x = computed(random(9000))
    assert gates_in(np.where(x > 0.5, x * x + 1, 0)) == 0


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_exponential_of_an_imaginary_number_skips_the_real_one(dtype, each_cpu):
    host = (numpy.where(patchy(40_040), 0, random(40_040)) + 9j * random(40_040)).astype(dtype)
    got = np.exp(computed(host))
    assert gates_in(got) == 1
    numpy.testing.assert_allclose(got, numpy.exp(host), rtol=4 * numpy.finfo(dtype).eps)
