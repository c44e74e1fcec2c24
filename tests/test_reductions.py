import itertools
import math

import numpy
import pytest
from support import DTYPES, agrees, assert_same, computed, counting, lattice, planned, random, special_values

import fuselazy

NAMES = "sum prod mean var std min max argmin argmax all any count_nonzero".split()
pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def check(name, host, rtol=1e-12, **options):
    want = getattr(numpy, name)(host, **options)
    with counting() as used:
        got = getattr(fuselazy, name)(fuselazy.asarray(host), **options)
        assert_same(got, want, 0 if name not in ("sum", "mean", "var", "std") else rtol, zero_signs=False)
    assert used.fallbacks == 0
    assert used.kernels_launched >= 1
    if want.ndim:
        assert (got.flags.c_contiguous, got.flags.f_contiguous) == (
            want.flags.c_contiguous,
            want.flags.f_contiguous,
        )


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype(name, all_lazy, each_cpu):
    rng = numpy.random.default_rng(0)
    for dtype in DTYPES:
        host = rng.integers(0, 120, (37, 150)).astype(dtype)
        for axis in (0, 1):
            check(name, host, 1e-5 if dtype == "f4" else 1e-12, axis=axis)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("arg")])
def test_blocks_that_lie_side_by_side(name, all_lazy):
    for shape in (7, 8, 30, 8), (2, 70, 9, 5), (6, 5, 7, 127):
        host = numpy.random.default_rng(1).uniform(0.9, 1.1, shape) * (random(*shape) < 3)
        check(name, host, axis=(1, 3))
        check(name, host.T, axis=(0, 2), keepdims=True)
        check(name, host.transpose(2, 0, 3, 1)[::-1], axis=(2, 3))


@pytest.mark.parametrize(("height", "stages", "stored"), [(4, 1, 0), (8, 2, 0), (100, 2, 1)])
def test_narrow_blocks_go_down_their_columns_first(height, stages, stored, no_leftovers):
    host = lattice(6, height, 400, 8, dtype="f8")
    x = computed(host)
    with counting() as used:
        total = x.sum(axis=(1, 3))
        text = str(fuselazy.explain(total))
        fuselazy.flush(total)
    assert (text.count("float_sum"), used.kernels_launched) == (stages, 1 + stored)
    assert used.peak_bytes < host.nbytes / (20 if x.device == "cpu" else 10)  # a GPU also splits the columns
    assert_same(total, host.sum(axis=(1, 3)))


def test_sums_of_halves_are_not_rounded_between_two_axes(all_lazy):
    host = numpy.zeros((4, 8, 40, 8), "f2")
    host[..., :2] = 30_000, -30_000
    assert_same(fuselazy.asarray(host).sum((1, 3)), host.sum((1, 3)))


@pytest.mark.parametrize(
    ("width", "shift", "count"), [(5, True, 2), (15, True, 2), (16, True, 1), (5, False, 1)]
)
def test_short_rows_that_cannot_merge_are_reduced_first(width, shift, count, all_lazy):
    def program(x):
        return (x - (x[0] if shift else 1)).sum(keepdims=True)

    host = lattice(301, width)
    total = program(fuselazy.asarray(host) * 2)
    assert [len(each.kernel.loops) for each in planned(total)] == [count]
    assert_same(total, program(host * 2))


def test_logsumexp_goes_down_narrow_blocks_too(all_lazy):
    host = random(7, 8, 30, 8)
    host[0, :, 0], host[1, :, :, 2] = -numpy.inf, -numpy.inf
    total = fuselazy.logsumexp(fuselazy.asarray(host), (1, 3))
    assert str(fuselazy.explain(total)).count("logsumexp") == 2
    assert_same(total, numpy.log(numpy.exp(host).sum((1, 3))), 1e-13)


@pytest.mark.parametrize("name", NAMES)
def test_every_set_of_axes_in_several_layouts(name, all_lazy):
    host = numpy.random.default_rng(1).uniform(0.9, 1.1, (6, 21, 3, 17)) * (random(6, 21, 3, 17) < 3)
    subsets = [axes for count in (0, 2, 3) for axes in itertools.combinations(range(4), count)]
    for array in (host, host.transpose(1, 3, 0, 2).copy("K")):
        for axis in [None, 0, 1, 2, -1] + ([] if name.startswith("arg") else subsets):
            check(name, array, axis=axis, keepdims=array is host)


@pytest.mark.parametrize("name", ["sum", "min", "max", "argmin", "argmax", "any", "all"])
@pytest.mark.parametrize(
    "shape", [(1_000_003,), (3, 300_007), (300_007, 3), (70_001, 9), (40, 5003), (2000, 1100)]
)
def test_reductions_that_are_split_or_tiled(name, shape):
    rng = numpy.random.default_rng(2)
    host = rng.integers(-1000, 1000, shape).astype("f4")  # many ties, and sums that are exact
    host.flat[rng.integers(0, host.size, 2)] = numpy.nan
    for axis in range(len(shape)):
        check(name, host, 0, axis=axis)


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rows_of_extreme_values(name, dtype, all_lazy):
    values = special_values(dtype)
    host = numpy.repeat(values, 40).reshape(-1, 40)
    check(name, host, axis=1)
    host[:, 33] = values[::-1]
    check(name, host, axis=1)
    check(name, host.T.copy(), axis=0)


@pytest.mark.parametrize("name", ["argmin", "argmax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_equal_values_with_other_bits_leave_the_first_position(name, dtype, all_lazy, each_cpu):
    other_nan = (numpy.array(numpy.nan, dtype).view(f"u{numpy.dtype(dtype).itemsize}") + 1).view(dtype)
    values = numpy.array([0.0, -0.0, numpy.nan, -numpy.nan, other_nan], dtype)
    rng = numpy.random.default_rng(0)
    zeros, mixed = values[rng.integers(0, 2, (70, 150))], values[rng.integers(0, 5, (70, 150))]
    for host, axis in itertools.product([zeros, mixed], [0, 1, None]):
        check(name, host, axis=axis)


def test_many_axes_that_do_not_merge():
    def program(np):
        a = np.arange(2**14 * 5).reshape((2,) * 7 + (5,) + (2,) * 7).copy()
        mixed = a + a.T
        return (
            mixed.argmax(),
            mixed.sum(axis=(0, 3, 5, 9)),
            mixed.max(axis=(0, 1, 2, 3, 4, 5, 6, 8, 9, 10)),
            mixed * 2,
        )

    agrees(program)


def test_sums_with_infinities():
    host = numpy.ones((4, 100_000))
    host[0, 5] = host[1, 9] = numpy.inf
    host[1, 90_000] = -numpy.inf
    host[2] = 1e308
    check("sum", host, axis=1)
    check("sum", host.T.copy(), axis=0)


def test_a_product_keeps_its_order():
    check("prod", numpy.tile([1e200, 1e-200], 50_000))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_sums_are_as_accurate_as_pairwise_ones(dtype):
    host = numpy.full((500_000, 8), 0.1, dtype)
    exact, x = math.fsum(host[:, 0].tolist()), computed(host)
    for got, want in [(x.sum(), 8 * exact), (x.sum(0)[3], exact), (x[:, 1].sum(), exact)]:
        assert abs(float(got) - want) <= 4 * numpy.finfo(dtype).eps * want


def test_results_do_not_depend_on_the_number_of_threads():
    x = computed(random(3000, 700, dtype="f4"))
    results = set()
    for threads in (1, 2, 7, 7):
        with fuselazy.config(num_threads=threads):
            results.add(
                b"".join(r.tobytes() for r in (x.sum(), x.sum(0), x.sum(1), x.var(), x[:, :5].sum(0)))
            )
    assert len(results) == 1


@pytest.mark.parametrize("features", [(3,), (7,), (40,), (300,), (5, 9), (2, 3)])
@pytest.mark.parametrize("across", [True, False])
def test_a_sum_has_the_same_bits_wherever_it_is_computed(features, across, all_lazy, pytestconfig):
    if features == (300,) and pytestconfig.getoption("device") == "emulated":
        pytest.skip("this length is for the CPU's blocks, and takes minutes to emulate")
    rows = 2 * math.prod(features) + 21  # enough to make an expansion, which is computed again each time
    x, y = (computed(random(n, *features, dtype="f4", seed=n).copy("FC"[across])) for n in (rows, rows + 30))
    d = fuselazy.exp(x[:, None] - y[None]).sum(tuple(range(2, x.ndim + 1)))
    low, by_row, by_column, corner = d.min(), numpy.array(d.max(1)), numpy.array(d.max(0)), d[5:9, 3::2] + 0
    assert (d == low).any()
    assert fuselazy.explain(d).kernels  # it has not been stored
    corner, stored = numpy.array(corner), numpy.array(d)
    assert_same(
        (low, by_row, by_column, corner), (stored.min(), stored.max(1), stored.max(0), stored[5:9, 3::2])
    )


def test_options():
    host = random(300, 200, dtype="f4") + 5

    def program(np):
        x, out = np.asarray(host), np.zeros(200, "f4")
        assert x.max(0, out) is out
        wide = (
            x.sum(1, "f8"),
            x.mean(dtype="f8"),
            x.var(0, "f8", ddof=1),
            np.std(x, axis=1, dtype="f8", ddof=0.5),
        )
        return out, *wide, x.astype("i1").prod(0, dtype="i2"), np.amax(host, 1), np.argmin(x, keepdims=True)

    with counting() as used:
        agrees(program, rtol=1e-12)
    assert used.fallbacks == 0


def test_options_with_no_kernel_fall_back():
    def program(np):
        x = np.asarray(random(300, 200))
        return (
            x.mean(1, dtype="longdouble"),
            x.sum(0, out=np.zeros(200, "f4")),
        )

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 2


@pytest.mark.parametrize("place", [None, 0, 4095, 4096, 70_000, 299_999])
def test_one_element_anywhere_decides_any_and_all(place):
    def program(np):
        host = numpy.zeros((3, 300_000))
        host[1, [] if place is None else place] = 1
        x = np.asarray(host)
        found, late, doubled = (x > 0).any(axis=1), (x < np.arange(300_000) - 299_990).any(axis=1), x * 2
        return (
            (x > 0).any(),
            (x == 0).all(),
            found ^ late,
            doubled * (doubled == 0).all(axis=1)[:, None],
            doubled,
        )

    agrees(program)


def test_a_decided_any_leaves_what_shares_its_pass_whole(all_lazy):
    host = random(50, 10_000)
    x = fuselazy.asarray(host)
    doubled = x * 2
    results = doubled, (doubled > 0).any(axis=1), (doubled > 1.999).any(axis=1), (doubled > 1).sum(axis=1)
    fuselazy.flush(*results)
    assert_same(
        results, (host * 2, (host > 0).any(axis=1), (host * 2 > 1.999).any(axis=1), (host > 0.5).sum(axis=1))
    )
