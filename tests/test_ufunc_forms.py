"""Two results, `where=`, `initial=`, `reduce`, `outer`, and the products."""

import math
import tracemalloc

import numpy
import pytest
from support import (
    agrees,
    assert_same,
    computed,
    counting,
    lattice,
    random,
    skip_if_slow_to_emulate,
    special_values,
    ulp_error,
)

import fuselazy
from fuselazy.frontend.reductions import UFUNC_REDUCTIONS

pytestmark = [
    pytest.mark.any_device,
    pytest.mark.usefixtures("all_lazy"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

MASK = random(30, 40, seed=5) > 0
MASK[3] = MASK[:, 4] = False
ALWAYS_EMULATED = ("test_common_divisors", "test_exponents_over_the_whole_range[f8]")


@pytest.fixture(autouse=True)
def quick_on_the_emulator(request):
    if request.node.name not in ALWAYS_EMULATED:
        skip_if_slow_to_emulate(request.config)


def fuses(program, rtol=0.0):
    def together(np):
        results = program(np)
        if np is fuselazy:
            np.flush(*[each for each in results if type(each) is np.ndarray])
        return results

    with counting() as used:
        agrees(together, rtol)
    assert used.fallbacks == 0


def raises_alike(*steps):
    for step in steps:
        with pytest.raises((TypeError, ValueError, OverflowError)) as expected:
            step(numpy)
        with pytest.raises(expected.type):
            step(fuselazy)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exponents_over_the_whole_range(dtype):
    info, rng = numpy.finfo(dtype), numpy.random.default_rng(0)
    host = rng.integers(0, 256, 20_000 * info.dtype.itemsize, "u1").view(dtype)
    host = numpy.concatenate([host, random(999, dtype=dtype) * info.smallest_normal / 1000])
    shifts = rng.integers(-2.3 * info.maxexp, 2.3 * info.maxexp, host.size)

    def program(np):
        x = np.asarray(host)
        return np.ldexp(x, shifts), np.frexp(x), np.modf(x), np.spacing(x), np.nextafter(x, x[::-1])

    fuses(program)
    cubes = numpy.arange(-250, 250, dtype=dtype)
    assert_same(fuselazy.cbrt(cubes * cubes * cubes), cubes)
    assert ulp_error(fuselazy.cbrt(host), numpy.cbrt(host.astype("longdouble"))).max() <= 1


def test_common_divisors():
    a, b, c = numpy.random.default_rng(0).integers(-(2**30), 2**30, (3, 999))
    fuses(lambda np: (np.gcd(a * c, b * c), np.lcm(a, b), np.gcd(a, 360), np.bitwise_count(a * b)))


def test_two_results_come_from_one_kernel(no_leftovers):
    x = computed(random(999) * 9)
    with counting() as used:
        fuselazy.flush(*fuselazy.divmod(x, 0.7), *fuselazy.frexp(x))
    assert used.kernels_launched == 1


def test_two_outputs():
    def program(np):
        x, y, z = (np.asarray(random(30, 40, seed=seed) * 9) for seed in range(3))
        quotient, rest = np.divmod(x, y, x, y)
        assert quotient is x and rest is y
        masked = np.modf(z, out=(np.zeros((30, 40)), np.ones((30, 40), "f4")), where=MASK)
        return x, y, masked, np.frexp(z, out=(None, np.zeros((2, 30, 40), int))), np.modf(z[0], z[1]), z

    fuses(program)


def test_where_on_ufuncs():
    def program(np):
        x, raw = np.asarray(random(30, 40)), numpy.ones((30, 40))
        whole = np.full((30, 40), 2**62 + 1)  # must not pass through a float
        np.multiply(x, 9, out=whole, where=MASK, casting="unsafe")
        np.negative(x, out=raw, where=x[0] > 0)
        np.add(x[:-1], 1, out=x[1:], where=MASK[1:])
        safe = np.divide(1, x, out=np.zeros_like(x), where=x > 0)
        return whole, raw, x, safe, np.add(x, 1, out=np.ones_like(x), where=False)

    fuses(program)
    agrees(lambda np: np.power(2, np.arange(-3, 3), out=np.zeros(6, int), where=np.arange(6) > 2))
    raises_alike(
        lambda np: np.add(np.ones(4), 1, out=np.ones(4), where=np.ones(4)),
        lambda np: np.add(np.ones(4), 1, out=np.ones(4), where=np.ones((2, 4), bool)),
        lambda np: np.modf(np.ones(4), out=np.ones(4)),
    )


@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_where_and_initial_on_reductions(dtype):
    host = lattice(30, 40, dtype=dtype)

    def program(np):
        x, mask = np.asarray(host), np.asarray(MASK)
        return (
            x.sum(0, where=mask, initial=3),
            x.sum(initial=2.5, where=mask[0]),
            (x[:, :12] + 1).prod(1, where=mask[:, :12], initial=2),
            np.max(x, 1, initial=4),
            x.min(0, where=mask, initial=2, keepdims=True),
            x.all(1, where=x > 1),
            x.any(0, where=mask),
            x.mean(1, where=mask),
            x.var(0, where=mask, ddof=1),
            np.std(x, where=mask[:, :1]),
        )

    fuses(program, rtol=1e-14)


def test_an_initial_factor_comes_first():
    fuses(lambda np: [np.asarray(numpy.full((7, 9), 1e40)).prod(1, initial=1e-300)])


def test_reductions_refuse_what_numpy_refuses():
    raises_alike(
        lambda np: np.ones(9).max(where=np.ones(9, bool)),
        lambda np: np.ones(9).sum(where=np.ones(9)),
        lambda np: np.ones(9).sum(where=np.ones((2, 9), bool)),
        lambda np: np.ones(9, "u1").max(initial=300),
        lambda np: np.ones(9, int).max(initial=math.inf),
        lambda np: np.ones(9).all(initial=True),
        lambda np: np.bitwise_or.reduce(np.ones(9)),
        lambda np: np.add.reduce(np.ones(9), 1),
    )


@pytest.mark.parametrize("dtype", ["?", "i2", "f4"])
def test_reduce(dtype):
    host = numpy.random.default_rng(0).choice(special_values(dtype), (30, 40))
    names = [name for name in UFUNC_REDUCTIONS if dtype != "f4" or not name.startswith(("bit", "add", "mul"))]
    names.remove("logaddexp")  # it rounds, and has tests of its own

    def program(np):
        x, ufuncs = np.asarray(host), [getattr(np, name) for name in names]
        plain = [ufunc.reduce(x) for ufunc in ufuncs]
        return plain + [ufunc.reduce(x, 1, where=MASK, initial=1) for ufunc in ufuncs]

    fuses(program)


def test_outer_feeds_a_reduction_and_is_not_stored(no_leftovers):
    a, b = lattice(300), lattice(20, 10, seed=1)
    fuses(
        lambda np: (np.subtract.outer(a, b), np.add.outer(a, 2.0), np.less.outer(3, b), np.divmod.outer(b, a))
    )
    x, y = computed(a), computed(b)
    with counting() as used:
        assert_same(fuselazy.add.reduce(fuselazy.multiply.outer(x, y), (1, 2)), a * b.sum())
    assert used.peak_bytes < a.size * b.size


@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_vector_products_of_an_expansion_are_reductions(unit, no_leftovers):
    a, b, v = lattice(200) * unit + 1, lattice(300, seed=1), lattice(2, 300, seed=2) * unit + 1

    def program(np):
        x, y = np.asarray(a), np.asarray(b)
        dots = np.vecdot(x[:, None] - y, v[0]), np.vecdot(x[:, None] - y, x, axis=0)
        return *dots, np.matvec(x[:, None] - y, v), np.vecmat(v, x - y[:, None])

    with counting() as used:
        got = program(fuselazy)
        assert_same(got, program(numpy), zero_signs=False)
    assert used.fallbacks == 0
    assert used.peak_bytes < a.nbytes * b.size
    raises_alike(
        lambda np: np.vecdot(np.asarray(a)[:, None] - b, a),
        lambda np: np.vecmat(b, np.asarray(a)[:, None] - b),
    )


def test_a_product_of_computed_matrices_copies_neither(no_leftovers, pytestconfig):
    if pytestconfig.getoption("device") != "cpu":
        pytest.skip("it measures the host's memory")
    left, right = lattice(300, 400, dtype="f8"), lattice(200, 400, dtype="f8", seed=1)
    a, b = computed(left), computed(right)
    reader = a + 1  # which an export would have to be separated from
    tracemalloc.start()
    with counting() as used:
        product = a @ b.T
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (used.kernels_launched, used.peak_bytes) == (0, product.nbytes)
    assert peak < 1.1 * product.nbytes
    assert_same((product, reader), (left @ right.T, left + 1))
