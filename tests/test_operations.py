"""Every row of the table of operations, over every dtype, on every pairing of special values."""

import contextlib
import itertools

import numpy
import pytest
from support import DTYPES, agrees, assert_same, build_ahead, counting, special_values, ulp_error

import fuselazy
from fuselazy.graph.operations import CLIP, FUSED_UFUNCS

pytestmark = [
    pytest.mark.any_device,
    pytest.mark.usefixtures("all_lazy"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

APPROXIMATE = """
    power float_power exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh
    tanh arcsinh arccosh arctanh hypot cbrt
""".split()
CANCELLING = ("logaddexp", "logaddexp2")  # their errors are relative to the operands
RARE = "divmod modf frexp ldexp nextafter spacing cbrt logaddexp logaddexp2 gcd lcm bitwise_count".split()
EITHER_ZERO = ("minimum", "maximum", "fmin", "fmax", "clip")


def pairings(*dtypes):
    return [grid.ravel() for grid in numpy.meshgrid(*map(special_values, dtypes))]


def ours(hosts):
    return [fuselazy.asarray(host) if isinstance(host, numpy.ndarray) else host for host in hosts]


def check(ufunc, hosts):
    """Compare one call with NumPy's, and return whether it ran as a kernel."""
    name = ufunc.__name__
    arrays = ours(hosts)
    try:
        want = ufunc(*hosts)
    except (TypeError, ValueError, OverflowError) as error:
        with pytest.raises(type(error)):
            ufunc(*arrays)
        return None
    with counting() as used:
        got = ufunc(*arrays)
        got = numpy.asarray(got) if ufunc.nout == 1 else tuple(map(numpy.asarray, got))
    if name in CANCELLING:
        assert got.dtype == want.dtype
        error = 2 * numpy.finfo(want.dtype).eps
        numpy.testing.assert_allclose(got, want, rtol=error, atol=error)
    elif name in APPROXIMATE and want.dtype.kind == "f":
        assert got.dtype == want.dtype
        # NumPy is itself a few ULP off in float32; test_math.py has the exact reference.
        assert ulp_error(got, want).max() <= 4, (name, hosts)
    else:
        assert_same(got, want, zero_signs=name not in EITHER_ZERO)
    return used.kernels_launched >= 1 and used.fallbacks == 0


def check_each(ufunc, calls):
    def results():
        for hosts in calls:
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # `check` looks at these
                yield ufunc(*ours(hosts))

    build_ahead(results())
    return [check(ufunc, hosts) for hosts in calls]


def test_every_elementwise_ufunc_of_numbers_has_a_row():
    ufuncs = {each for each in vars(numpy).values() if isinstance(each, numpy.ufunc) and not each.signature}
    assert ufuncs - set(FUSED_UFUNCS) == {numpy.isnat}


@pytest.mark.parametrize("ufunc", FUSED_UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_dtype(ufunc, each_cpu):
    calls = {}
    for dtype in DTYPES:
        if FUSED_UFUNCS[ufunc].kinds[0] == "f" and dtype.itemsize == 1:
            continue  # NumPy takes these as float16, which has a file of its own
        if ufunc.__name__ in RARE and dtype.name not in ("int8", "uint64", "float32", "float64"):
            continue
        hosts = pairings(*[dtype] * ufunc.nin)
        if ufunc is numpy.power and dtype.kind == "i":
            hosts = [host[hosts[1] >= 0] for host in hosts]
        if ufunc is numpy.ldexp:
            hosts = pairings(dtype, "i4")
        calls[dtype] = hosts
    for dtype, fused in zip(calls, check_each(ufunc, calls.values())):
        if fused is not None:
            assert fused, dtype


@pytest.mark.parametrize("ufunc", [numpy.add, numpy.less, numpy.equal, numpy.floor_divide], ids=str)
def test_mixed_dtypes(ufunc):
    pairs = list(itertools.permutations(DTYPES, 2))
    for pair, fused in zip(pairs, check_each(ufunc, [pairings(*pair) for pair in pairs])):
        assert fused, pair


SCALARS = [True, 0, 1, -1, 2, 300, -300, 2**63, 2**70, 0.5, -0.0, 1e300, numpy.nan]
SCALARS += [numpy.int8(3), numpy.uint64(2**63), numpy.float32(0.1), numpy.float64(0.1), numpy.True_]


@pytest.mark.parametrize(
    "ufunc",
    [numpy.subtract, numpy.divide, numpy.greater_equal, numpy.not_equal, numpy.power, numpy.logical_and],
    ids=str,
)
def test_scalars_on_either_side(ufunc):
    calls = list(itertools.product(map(special_values, ["?", "u1", "i4", "i8", "u8", "f4", "f8"]), SCALARS))
    calls += [call[::-1] for call in calls]
    for call, fused in zip(calls, check_each(ufunc, calls)):
        assert fused is not False, call


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source, each_cpu):
    build_ahead(fuselazy.asarray(special_values(source)).astype(dtype) for dtype in DTYPES)
    for dtype in DTYPES:
        host = special_values(source)
        if source.kind == "f" and dtype.kind in "iu":  # NumPy leaves the rest open
            limits = numpy.iinfo(dtype)
            host = numpy.append(host, source.type(limits.max * 0.75))
            host = host[(host > limits.min - 1) & (host < limits.max)]
        assert_same(fuselazy.asarray(host).astype(dtype), host.astype(dtype))


def test_long_integers_and_floats_convert_exactly(each_cpu):
    rng, shifts = numpy.random.default_rng(0), numpy.arange(63)[:, None]
    ties = (1 << shifts) + numpy.arange(-4, 5) * (1 << numpy.maximum(shifts - 54, 0))
    longs = numpy.append(rng.integers(0, 2**63, (63, 40)) >> shifts, [ties - 1, ties, ties + 1])
    longs = numpy.concatenate([longs, -longs, [-(2**63), 2**63 - 1]])
    assert_same(fuselazy.asarray(longs).astype("f8"), longs.astype("f8"))
    for dtype in "f8", "f4":
        reals = numpy.concatenate([longs + part for part in (0, 0.5, -0.99)]).astype(dtype)
        reals = reals[reals < 2.0**63]
        assert_same(fuselazy.asarray(reals).astype("i8"), reals.astype("i8"))


def test_a_cast_out_of_range_has_one_value_wherever_it_is_used():
    x = fuselazy.asarray(numpy.resize(special_values("f8"), 1000))
    for dtype in DTYPES[1:9]:
        stored = numpy.array(x.astype(dtype))
        assert (x.astype(dtype) == stored).all()
        assert_same(x.astype(dtype)[5::7] + 0, stored[5::7])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_where(dtype):
    condition, a, b = pairings("f4", dtype, dtype)

    def program(np):
        c, x = np.asarray(condition), np.asarray(a)
        return (
            np.where(c, x, b),
            np.where(c > 0, x, 1),
            np.where(c, 2.5, x),
            np.where(c, 1, 0),
            np.where(True, x, b),
        )

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0


@pytest.mark.parametrize(
    "bounds", [(1, 5), (None, 2), (2, None), (None, None), (-1000, 1000), (0.5, 2.5), (5, 1)]
)
def test_clip(bounds):
    for dtype in ("u1", "i4", "f4"):
        with counting() as used:
            agrees(lambda np: np.clip(np.asarray(special_values(dtype)), *bounds))  # noqa: B023
        assert used.fallbacks == 0
    assert CLIP in FUSED_UFUNCS


def test_a_bool_is_true_for_any_byte():
    raw = numpy.arange(200, dtype="u1").view(bool)
    assert_same(fuselazy.asarray(raw) * 1, (numpy.arange(200) > 0) * 1)


def test_operators_match_their_ufuncs():
    def program(np):
        a, b = (np.asarray(host) for host in pairings("i2", "u1"))
        forward = [a + b, a - b, a * b, a / b, a // b, a % b, a**b, a & b, a | b, a ^ b, a << b, a >> b]
        reflected = [3 + a, 3 - a, 3 * a, 3 / a, 3 // a, 3 % a, 3**b, 3 & a, 3 | a, 3 ^ a, 3 << b, 3 >> b]
        others = [a < b, a <= b, a > b, a >= b, a == b, a != b, -a, +a, abs(a), ~a, (a > 0) ** 2]
        return forward, reflected, others, divmod(a, b), divmod(7, a)

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0


def test_ufunc_options():
    def program(np):
        a = np.asarray(numpy.arange(60.0).reshape(6, 10))
        narrow, whole = np.zeros((6, 10), "f4"), np.zeros((2, 6, 10), "i2")
        raw = numpy.zeros((6, 10))
        assert np.add(a, 0.1, narrow) is narrow
        assert np.multiply(a, 1.5, out=(whole,), casting="unsafe") is whole
        assert np.negative(a, out=raw) is raw
        in_f = np.add(a, 1, order="F")
        return narrow, whole, raw, np.add(a, 0.1, dtype="f4"), in_f, in_f.strides

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0
