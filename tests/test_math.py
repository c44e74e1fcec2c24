"""The vector math functions, in ULP over their whole range."""

import runpy
from pathlib import Path

import numpy
import pytest
from support import assert_same, special_values, ulp_error

import fuselazy
from fuselazy.backends.cpu import vector_math
from fuselazy.backends.cpu.vector_math import coefficients, powers, tables
from fuselazy.graph.operations import COMPARED_ROOTS, PAIRED

mpmath = pytest.importorskip("mpmath")
pytestmark = [pytest.mark.usefixtures("all_lazy"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

BINARY = ["power", "arctan2", "hypot"]
INTERNAL = {"rem", "gcd", "scalar_power", *COMPARED_ROOTS, *(row.name for row in PAIRED.values())}
UNARY = sorted(set(vector_math.FUNCTIONS) - {*BINARY, *INTERNAL})
COUNT = 40_000


def any_floats(rng, dtype):
    """Every exponent and both signs are equally likely."""
    return rng.integers(0, 256, COUNT * dtype.itemsize, dtype="u1").view(dtype)


def neighbours(points, dtype):
    points = numpy.asarray(points).astype(dtype)
    return (points.view(f"i{dtype.itemsize}")[:, None] + numpy.arange(-3, 4, dtype="i1")).view(dtype).ravel()


def samples(rng, dtype):
    info = numpy.finfo(dtype)
    half_pi = numpy.arccos(numpy.longdouble(0))
    limits = numpy.log([info.max, info.tiny, info.smallest_subnormal])
    edges = [*limits, limits[0] + numpy.log(2), 1, 0.5, 0.5**0.5, 2**0.5, 20, 40, 2.0**20, 2.0**40, 2.0**60]
    sizes = [
        any_floats(rng, dtype),
        *(rng.uniform(0, top, COUNT) for top in (1, 4, 50, 110, 1100, 3e6)),
        10 ** rng.uniform(-20, 0, COUNT),
        1 + rng.choice([-1, 1], COUNT) * 10 ** rng.uniform(-16, 0, COUNT),
        (numpy.arange(1, 700_000, 3) * half_pi),  # where reducing the argument cancels the most
        numpy.rint(2 ** rng.uniform(19, 41, COUNT)) * half_pi,
        numpy.rint(2 ** rng.uniform(19, 41, COUNT)) * half_pi + half_pi / 2,  # and where the most is left
        neighbours(edges, dtype),
        special_values(dtype),
    ]
    positive = numpy.concatenate([size.astype(dtype) for size in sizes])
    return numpy.concatenate([positive, -positive[::3], -special_values(dtype)])


def reference(name, *hosts):
    wider = numpy.float64 if hosts[0].dtype == "f4" else numpy.longdouble
    if numpy.finfo(wider).nmant < numpy.finfo(hosts[0].dtype).nmant + 8:
        pytest.skip("this machine's long double is too narrow to be the reference")
    return getattr(numpy, name)(*[host.astype(wider) for host in hosts])


def assert_within(limit, name, *hosts):
    hosts = [numpy.where(numpy.isnan(host), numpy.nan, host) for host in hosts]  # no signalling NaN
    error = ulp_error(getattr(fuselazy, name)(*map(fuselazy.asarray, hosts)), reference(name, *hosts))
    worst = error.argmax()
    assert error[worst] <= limit, [host[worst] for host in hosts]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", UNARY)
@pytest.mark.any_device
def test_one_argument(name, dtype, each_cpu):
    assert_within(4, name, samples(numpy.random.default_rng(0), numpy.dtype(dtype)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BINARY)
@pytest.mark.any_device
def test_two_arguments(name, dtype, each_cpu):
    rng, dtype = numpy.random.default_rng(1), numpy.dtype(dtype)
    x = rng.choice(samples(rng, dtype), 100_000)
    span = numpy.log(numpy.finfo(dtype).max) * 1.06
    partners = [
        rng.permutation(x),
        x * rng.uniform(-3, 3, x.size),
        rng.uniform(-span, span, x.size) / numpy.log(abs(x)),  # powers from underflow to overflow
        rng.integers(-20, 20, x.size),
    ]
    left, right = (grid.ravel() for grid in numpy.meshgrid(special_values(dtype), special_values(dtype)))
    y = numpy.concatenate([*partners, right]).astype(dtype)
    assert_within(4, name, numpy.concatenate([x] * len(partners) + [left]), y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.any_device
def test_scalar_exponents(dtype, each_cpu):
    x = samples(numpy.random.default_rng(3), numpy.dtype(dtype))[::5]
    x = numpy.concatenate([x, special_values(dtype)])
    longest = powers.MAX_SHORT_EXPONENT
    halves = [count / 2 for count in range(-8, 16) if count != 1]  # NumPy's own root differs at -inf and -0.0
    for exponent in (*halves, 0.3, 12, -31.5, 47, -longest, longest, longest + 0.5):
        want = reference("power", x, numpy.full_like(x, exponent))
        assert ulp_error(fuselazy.asarray(x) ** exponent, want).max() <= 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fractional_exponent_gives_the_same_bits_as_an_array_of_it(dtype, each_cpu):
    host = samples(numpy.random.default_rng(3), numpy.dtype(dtype))[::3]
    x = fuselazy.asarray(numpy.concatenate([host, special_values(dtype)]))
    most = powers.MAX_FRACTIONAL_EXPONENT
    for exponent in 0.8, -0.25, 1e-30, 2.4, -5 / 3, most - 0.01, 0.01 - most, most + 0.01:
        assert_same(x**exponent, numpy.array(x ** fuselazy.asarray(numpy.full(x.shape, exponent, dtype))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_float_remainders_are_exact(name, dtype, each_cpu):
    rng, dtype = numpy.random.default_rng(4), numpy.dtype(dtype)
    y = numpy.tile(any_floats(rng, dtype), 3)
    whole = numpy.rint(rng.normal(size=y.size) * 2.0 ** numpy.linspace(0, 60, y.size))
    near_multiples = (y * whole).astype(dtype)  # where the quotient rounds up to a whole number
    for x in (near_multiples, numpy.nextafter(near_multiples, 0), y * rng.normal(size=y.size).astype(dtype)):
        assert_same(getattr(fuselazy, name)(fuselazy.asarray(x), y), getattr(numpy, name)(x, y))


def test_the_reference_agrees_with_arbitrary_precision():
    x = numpy.array([1e-5, 0.7, 355.0, 1e22])
    with mpmath.workprec(200):
        exact = [numpy.longdouble(mpmath.nstr(mpmath.sin(value), 30)) for value in x.tolist()]
    numpy.testing.assert_allclose(reference("sin", x), exact, rtol=2.0**-60)


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.any_device), "float64"])
def test_whole_powers_that_fit_are_exact(dtype, each_cpu):
    most = 2 ** (numpy.finfo(dtype).nmant + 1)
    triples = [(x, y, x**y) for x in range(2, 4097) for y in range(2, 54) if x**y <= most]
    x, y, want = numpy.array(triples, dtype).T
    assert_same(fuselazy.asarray(x) ** fuselazy.asarray(y), want)
    for exponent in 5, 6, 11, 15:
        chosen = y == exponent
        assert_same(fuselazy.asarray(-x[chosen]) ** exponent, want[chosen] * (-1) ** exponent)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log10_is_whole_on_every_power_of_ten(dtype, each_cpu):
    most = int(numpy.log10(numpy.finfo(dtype).max))
    exponents = range(1 - most, most + 1)
    tens = numpy.array([float(f"1e{each}") for each in exponents], dtype)
    assert_same(fuselazy.log10(fuselazy.asarray(tens)), numpy.array(exponents, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sine_and_its_cosine_have_the_bits_that_they_have_apart(dtype, each_cpu):
    x = fuselazy.asarray(samples(numpy.random.default_rng(8), numpy.dtype(dtype))[::7].copy())
    apart = [numpy.array(function(x)) for function in (fuselazy.sin, fuselazy.cos)]
    together = [fuselazy.sin(x), fuselazy.cos(x)]
    assert len(fuselazy.explain(*together)._kernels) == 1
    fuselazy.flush(*together)
    assert_same(together, apart)
    is_finite = numpy.isfinite(apart[0])
    turned = numpy.array(fuselazy.exp(1j * x))[is_finite]
    assert_same([turned.imag, turned.real], [each[is_finite] for each in apart], zero_signs=False)


def test_results_that_people_expect_to_be_exact(each_cpu):
    def program(np, dtype):
        whole = np.arange(1, 11).astype(dtype)
        tens, twos = (
            np.asarray(10 ** numpy.arange(11)).astype(dtype),
            np.asarray(2 ** numpy.arange(40)).astype(dtype),
        )
        return [
            np.power(whole[:, None], whole[:7]),
            np.log10(tens),
            np.log2(twos),
            np.exp2(whole),
            np.hypot(whole * 3, whole * 4),
            *(function(whole * 0) for function in (np.exp, np.cos, np.cosh, np.sin)),
            np.tanh(whole * 100),
        ]

    for dtype in ("float32", "float64"):
        assert_same(
            program(fuselazy, dtype), [want.round().astype(dtype) for want in program(numpy, "float64")]
        )


@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh", "arctan"])
def test_a_value_has_the_same_bits_in_any_lane_and_in_scalar_code(name, each_cpu):
    function = getattr(fuselazy, name)
    host = abs(numpy.random.default_rng(2).normal(size=(67, 9))) * 10.0 ** numpy.arange(9)
    x = fuselazy.asarray(host)
    whole = numpy.array(function(x))
    assert_same(function(x[::-1, 1:6]), whole[::-1, 1:6])
    # After a row reduction the rest of the kernel is scalar.
    assert_same(
        function(fuselazy.broadcast_to(x[..., None], (67, 9, 20)).max(-1) + x.T.T[..., None].max(-1) * 0),
        whole,
    )


def test_the_coefficients_are_what_the_script_derives():
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "derive_coefficients.py"))
    derived = {}
    with mpmath.workdps(120):
        exec(script["module_text"](), derived)
    written = {name: value for name, value in vars(coefficients).items() if name.isupper()}
    assert written == {name: value for name, value in derived.items() if name.isupper()}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("root", ["sqrt", "hypot"])
@pytest.mark.any_device
def test_a_root_compares_as_its_stored_value_does(root, dtype, each_cpu):
    rng, dtype = numpy.random.default_rng(5), numpy.dtype(dtype)
    special = special_values(dtype)
    left, right = (grid.ravel() for grid in numpy.meshgrid(special, special))
    edge = numpy.sqrt(numpy.finfo(dtype).max / 2) * (1 + rng.normal(size=999) * numpy.finfo(dtype).eps * 4)
    x = numpy.concatenate([any_floats(rng, dtype)[:9000], edge, left]).astype(dtype)
    y = numpy.concatenate([x[:9000] * rng.random(9000), edge, right]).astype(dtype)
    operands = [fuselazy.asarray(each) for each in (x, y)[: 1 + (root == "hypot")]]
    roots = numpy.array(getattr(fuselazy, root)(*operands))
    near = neighbours(roots, dtype).reshape(-1, 7).T
    for limit in [
        *near,
        -roots,
        roots * 0.999,
        rng.permutation(roots),
        *map(numpy.full_like, [x] * 99, special),
    ]:
        lazy = getattr(fuselazy, root)(*operands)
        got = [lazy < limit, lazy <= limit, fuselazy.less(limit, lazy), lazy >= limit]
        fuselazy.flush(*got)
        assert_same(got, [roots < limit, roots <= limit, limit < roots, roots >= limit])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rare_case_changes_no_other_element(dtype):
    def program(x):
        return numpy.array(fuselazy.sin(x) + fuselazy.power(x, x % 3) + fuselazy.hypot(x, x))

    host = numpy.random.default_rng(6).uniform(0.1, 9, 3001).astype(dtype)
    odd, places = host.copy(), [0, 700, 731, 1999, 3000]
    odd[places] = [1e7, -2, 0, numpy.finfo(dtype).tiny, 3e6 + 1]
    want = program(fuselazy.asarray(host))
    want[places] = program(fuselazy.asarray(odd[places]))
    assert_same(program(fuselazy.asarray(odd)), want)
    assert numpy.allclose(want, numpy.sin(odd) + odd ** (odd % 3) + numpy.hypot(odd, odd), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "exp2", "expm1", "sinh", "log", "log1p", "log10"])
def test_an_extreme_lane_is_mended_whatever_lies_beside_it(name, dtype, each_cpu):
    info, function = numpy.finfo(dtype), getattr(fuselazy, name)
    overflow = numpy.log(info.max)
    extremes = [overflow - 1, overflow + 1, info.maxexp - 1.5, 2e9, info.max, numpy.inf, 0, -1, info.tiny / 8]
    rows = numpy.full((len(extremes), 3, 8, 8, 64), 0.75, dtype)
    for place in range(8):
        rows[:, :, place, :, place * 4] = numpy.array([numpy.nan, -numpy.nan, -1e30])[:, None]
        rows[:, :, :, place, place * 4] = numpy.array(extremes)[:, None, None]
    values, places = numpy.unique(rows, return_inverse=True)
    alone = [function(fuselazy.asarray(numpy.full(64, value)))[0] for value in values]
    assert_same(function(fuselazy.asarray(rows)), numpy.array(alone)[places])
    assert ulp_error(numpy.array(alone), reference(name, values)).max() <= 4


@pytest.mark.any_device
def test_float32_powers_on_either_side_of_the_limit_of_the_tables():
    rng = numpy.random.default_rng(7)
    y = rng.uniform(-2, 2, 200_000).astype("f4") * tables.MAX_EXPONENT
    assert_within(2, "power", (2 ** (rng.uniform(-150, 128, y.size) / y)).astype("f4"), y)


def test_tangents_near_the_diagonals(each_cpu):
    """There the error in the reduced angle counts twice."""
    rng = numpy.random.default_rng(9)
    x = (rng.integers(0, 600_000, 500_000) + 0.5) * (numpy.pi / 2) + rng.uniform(-0.03, 0.03, 500_000)
    assert_within(4, "tan", numpy.append(x, 383125.8838631887))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hypot_does_not_depend_on_the_order(dtype, each_cpu):
    rng = numpy.random.default_rng(10)
    x, y = map(fuselazy.asarray, any_floats(rng, numpy.dtype(dtype)) * rng.random((2, COUNT), dtype))
    assert_same(fuselazy.hypot(x, y), numpy.array(fuselazy.hypot(y, x)))
