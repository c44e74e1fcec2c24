"""float16, complex64 and complex128, which kernels hold as pairs of floats and as 16 bits."""

import itertools
import pickle

import numpy
import pytest
from support import (
    DTYPES,
    HALF_AND_COMPLEX,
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
from fuselazy.graph.complexes import ROUGH_IN_DOUBLES
from fuselazy.graph.operations import FUSED_UFUNCS

pytestmark = [
    pytest.mark.any_device,
    pytest.mark.usefixtures("all_lazy"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

COMPLEX = HALF_AND_COMPLEX[1:]
EVERY_HALF = numpy.arange(1 << 16, dtype="u2").view("f2")
FUNCTIONS = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()
ROUNDED = {*FUNCTIONS, *"power float_power cbrt hypot logaddexp logaddexp2".split()}
EITHER_ZERO = ("minimum", "maximum", "fmin", "fmax", "clip")
ALWAYS_EMULATED = (
    "test_every_ufunc_on_special_values[complex128]",
    "test_float16_rounds_after_each_operation[host]",
)


@pytest.fixture(autouse=True)
def quick_on_the_emulator(request):
    if request.node.name not in ALWAYS_EMULATED:
        skip_if_slow_to_emulate(request.config)


def fused(program):
    """Our results, computed together and with no fallback, and NumPy's."""
    with counting() as used:
        got = program(fuselazy)
        fuselazy.flush(*[each for each in got if type(each) is fuselazy.ndarray])
    assert used.fallbacks == 0
    return zip(got, program(numpy), strict=True)


def whole(*shape, dtype, seed=0):
    parts = lattice(2, *shape, seed=seed) - 2
    return (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)


def part_error(got, want):
    got = numpy.asarray(got)
    return numpy.maximum(ulp_error(got.real, want.real), ulp_error(got.imag, want.imag))


def rows_for(dtype):
    return [
        ufunc
        for ufunc, row in FUSED_UFUNCS.items()
        if dtype.kind in row.kinds and f"{dtype.char * ufunc.nin}->" in " ".join(ufunc.types)
        if not (dtype == "c16" and row.name in ROUGH_IN_DOUBLES)
    ]


@pytest.mark.parametrize("dtype", HALF_AND_COMPLEX, ids=str)
def test_every_ufunc_on_special_values(dtype):
    values = special_values(dtype)
    hosts = [grid.ravel() for grid in numpy.meshgrid(values, values)] + [
        numpy.resize(values[3:], values.size**2)
    ]
    names = [ufunc.__name__ for ufunc in rows_for(dtype) for _ in range(ufunc.nout)]

    def program(np):
        arrays = list(map(np.asarray, hosts))
        answers = [ufunc(*arrays[: ufunc.nin]) for ufunc in rows_for(dtype)]
        return [each for answer in answers for each in (answer if type(answer) is tuple else [answer])]

    for name, (got, want) in zip(names, fused(program), strict=True):
        if name == "power" and dtype == "c8":  # NumPy's own is some 10 ULP of the modulus off
            want = numpy.where(numpy.isfinite(want), numpy.power(*hosts[:2], dtype="c16"), want)
            numpy.testing.assert_allclose(got, want, rtol=4 * numpy.finfo(dtype).eps)
        elif (
            name in ROUNDED or name.startswith("arc") or (name in ("absolute", "sign") and dtype.kind == "c")
        ):
            assert got.dtype == want.dtype
            assert part_error(got, want).max() <= (4 if dtype.kind == "c" else 1), name
        else:
            assert_same(got, want, zero_signs=name not in EITHER_ZERO)


def test_float16_rounds_after_each_operation(each_cpu):
    others = numpy.random.default_rng(0).permutation(EVERY_HALF)

    def program(np):
        a, b = np.asarray(EVERY_HALF), np.asarray(others)
        chains = a * b + a, (a - b) / b, np.sqrt(a) * 0.1, a % b, a**0.5, a**-1, a**2
        return *chains, np.nextafter(a, b), np.spacing(a), np.ldexp(a, -7), a.astype("f8"), a < b

    for got, want in fused(program):
        assert_same(got, want)


def test_moving_float16_keeps_its_bits():
    for got, want in fused(lambda np: [np.where(EVERY_HALF < 1, 2, np.asarray(EVERY_HALF)[::-1].copy())]):
        assert numpy.asarray(got).tobytes() == want.tobytes()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_cast_to_float16_rounds_once_and_to_even(dtype, each_cpu):
    exact = numpy.append(numpy.arange(0x7C00, dtype="u2").view("f2").astype(dtype), 65536).astype(dtype)
    ties = (exact[1:] + exact[:-1]) / 2
    host = numpy.concatenate(
        [ties, numpy.nextafter(ties, 0), -numpy.nextafter(ties, 1e9), special_values(dtype)]
    )
    assert_same(computed(host).astype("f2"), host.astype("f2"))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("dtype", HALF_AND_COMPLEX, ids=str)
def test_casts(dtype):
    def program(np):
        special, small = np.asarray(special_values(dtype)), np.asarray(whole(50, dtype=dtype) + 2.5)
        into = [np.asarray(special_values(other)).astype(dtype) for other in ("?", "u1", "i4", "u8", "f8")]
        return into + [(small if d.kind in "iu" else special).astype(d) for d in DTYPES + HALF_AND_COMPLEX]

    for got, want in fused(program):
        assert_same(got, want)


def test_dropping_the_imaginary_part_warns():
    z, x = computed(numpy.ones(9, complex)), fuselazy.zeros(9)
    for step in (
        lambda: z.astype(float),
        lambda: x.__setitem__(slice(2, None), z[2:] * 2),
        lambda: x.__setitem__(x == 0, z[:1]),
        lambda: fuselazy.add(z, 1, out=x, casting="unsafe"),
        lambda: fuselazy.add(z, 1, dtype=float, casting="unsafe"),
        lambda: z.sum(dtype=float),
    ):
        with pytest.warns(numpy.exceptions.ComplexWarning):
            step()


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_functions_are_within_4_ulp_in_each_part(dtype):
    if numpy.finfo("longdouble").nmant < 60:
        pytest.skip("there is no wider reference")
    rng, info = numpy.random.default_rng(0), numpy.finfo(dtype)
    limit = numpy.log(info.max)
    anywhere = rng.choice([-1, 1], (2, 3000)) * 2 ** rng.uniform(info.minexp - 20, info.maxexp, (2, 3000))
    edge = rng.uniform(0.9, 1.2, 500) * limit + 1j * 10 ** rng.uniform(-30, 1, 500)
    circle = numpy.exp(1j * rng.uniform(-4, 4, 2000) + random(2000) * 10 ** rng.uniform(-17, 0, 2000))
    usual = (random(8000) + 1j * random(8000, seed=1)) * 3
    host = numpy.concatenate([anywhere[0] + 1j * anywhere[1], edge, edge * 1j, circle, usual]).astype(dtype)
    names = "absolute sqrt exp log log2 sin cos sinh cosh".split()
    names += ROUGH_IN_DOUBLES if dtype == "c8" else []

    def program(np):
        z = np.asarray(host if np is fuselazy else host.astype("clongdouble"))
        return [getattr(np, name)(z) for name in names]

    errors = {name: part_error(*pair).max() for name, pair in zip(names, fused(program))}
    assert max(errors.values()) <= 4, errors


@pytest.mark.parametrize("dtype", COMPLEX[:1], ids=str)
def test_complex_products_quotients_and_powers(dtype):
    a, b = (random(999, 2, seed=seed).view(complex)[:, 0].astype(dtype) for seed in (1, 2))

    def program(np):
        x, y = np.asarray(a), np.asarray(b)
        return x * y, x / y, 1 / x, x * 2j, x**2, x**3, x**-2, x**0.5, x**-1, x**0, np.power(x, 1)

    for got, want in fused(program):
        assert_same(got, want, rtol=4 * numpy.finfo(dtype).eps)
    for got, want in fused(lambda np: (np.asarray(a) ** 17, np.asarray(a) ** b, 2 ** np.asarray(b))):
        assert_same(got, want, rtol=32 * numpy.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_whole_powers_keep_numpys_special_values(dtype):
    host = numpy.concatenate([special_values(dtype), whole(50, dtype=dtype)])
    for got, want in fused(lambda np: [np.asarray(host) ** n for n in range(3, 9)]):
        assert_same(got, want)


@pytest.mark.parametrize("dtype", HALF_AND_COMPLEX[::2], ids=str)
def test_reductions(dtype):
    host, special = whole(37, 70, dtype=dtype), numpy.repeat(special_values(dtype), 9).reshape(-1, 9)
    special[:, 5] = special[::-1, 0]

    def program(np):
        x, extreme = np.asarray(host), np.asarray(special)
        units = np.where(x == 0, 1, 1j if dtype.kind == "c" else -1).astype(dtype)
        exact = [getattr(x, name)(axis) for name in ("sum", "min", "argmax", "any") for axis in (0, 1)]
        ends = [getattr(extreme, name)(1) for name in ("argmin", "argmax", "all")]
        short = x[:, :3].max(1), x[:, :3].argmin(1), units[:, :3].prod(1)
        return (
            *exact,
            *ends,
            *short,
            units.prod(0),
            units.prod(1),
            x.sum(),
            x.argmin(),
            np.isnan(extreme.max(1)),
        )

    for got, want in fused(program):
        assert_same(got, want, zero_signs=False)
    moments = fused(lambda np: [getattr(np.asarray(host), name)(1) for name in ("mean", "var", "std")])
    for got, want in moments:
        assert_same(got, want, rtol=4 * numpy.finfo(dtype).eps)


def test_a_float16_mean_is_summed_in_float32():
    agrees(lambda np: np.asarray(numpy.full((3, 5000), 60, "f2")).mean(1))


@pytest.mark.parametrize("dtype", HALF_AND_COMPLEX[::2], ids=str)
def test_views_writes_index_maps_and_scans(dtype):
    host, picks = whole(40, 37, dtype=dtype), lattice(50, dtype="i8", side=37)

    def program(np):
        x, y = np.asarray(host.copy()), np.full((37, 40), 3, dtype)
        y[1:] += y[:-1] + x.T[::-1][1:]
        x[x == 1] = 7
        x[:, :3] *= np.asarray(host[0, :3])
        maps = x[:, picks], np.roll(x, 5, 1), np.pad(x, 2, constant_values=4), np.concatenate([x, y.T], 1)
        scans = (x * 0.1).cumsum(0), (x * 0.1).cumsum(1), np.maximum.accumulate(x + 0, 1)
        return x, y, np.where(x > 0, x, 0.5), np.zeros_like(x), *maps, *scans

    for got, want in fused(program):
        assert_same(got, want)


def test_a_complex_chain_is_one_kernel_and_compiles_once(no_leftovers):
    x = computed(random(5000))
    for number, factor in enumerate((1j, 2 - 3j)):
        with counting() as used:
            power = abs(fuselazy.exp(x * factor) + 1) ** 2
            fuselazy.flush(power)
        assert (used.kernels_launched, used.peak_bytes) == (1, power.nbytes)
        assert not (number and used.kernels_built)
        del power


@pytest.mark.parametrize("dtype", HALF_AND_COMPLEX[::2], ids=str)
def test_pairwise_sums(dtype):
    a, b, weights = whole(70, dtype=dtype), whole(90, dtype=dtype, seed=1), whole(90, 5, dtype=dtype)

    def program(np):
        x, y = np.asarray(a), np.asarray(b)
        return (x[:, None] - y) @ weights, (x[:, None] * y).sum(1), abs(x[:, None] - y).argmin(1)

    for got, want in fused(program):
        assert_same(got, want, zero_signs=False)


def test_what_takes_only_real_numbers_falls_back():
    for dtype, name in itertools.product(HALF_AND_COMPLEX, ("sort", "argsort")):
        host = whole(300, dtype=dtype)
        agrees(lambda np: getattr(np, name)(np.asarray(host) + 1, stable=True)[:3])  # noqa: B023
    half, z = whole(300, dtype=numpy.dtype("f2")), whole(300, dtype=COMPLEX[1])
    assert_same(fuselazy.kmin(computed(half) + 1, 3), numpy.sort(half + 1)[:3])
    assert_same(fuselazy.kmin(abs(computed(z)), 3), numpy.sort(abs(z))[:3])
    agrees(lambda np: (np.linalg.norm(np.asarray(z)), np.linalg.norm(np.asarray(half))), rtol=1e-15)
    agrees(lambda np: (np.arange(0, 300, 0.1, "f2"), np.arange(300, dtype="c8")))


def test_the_parts_of_a_named_array_are_views():
    def program(np):
        z = np.asarray(whole(9, 8, dtype=COMPLEX[0])) * 2
        before, real, imag, of_a_row = z + 0, z.real, np.imag(z), z[1].imag
        real[::2] = 5
        imag += 1
        z[1] *= 1j
        z.real[:, 0] = -1
        return z, before, real, imag, of_a_row, z[...].real

    agrees(program)


def test_a_part_of_a_temporary_is_lazy(no_leftovers):
    z = computed(whole(5000, dtype=COMPLEX[1]))
    with counting() as used:
        total = (z * z).real + (z * z.conj()).imag
        fuselazy.flush(total)
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, total.nbytes)


def test_the_parts_of_a_named_array_fuse_while_they_are_only_read(no_leftovers):
    host = whole(5000, dtype=COMPLEX[1])

    def program(np, z):
        z = z * 2
        total = z.real**2 + np.imag(z) ** 2 - 3 * np.where(z.real > z.imag, abs(z.imag), z.real.astype("f4"))
        total += z.imag
        total[:] = total * z.real.size
        return total

    z = computed(host)
    with counting() as used:
        fuselazy.flush(total := program(fuselazy, z))
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, total.nbytes)
    assert_same(total, program(numpy, host))


def test_a_part_shows_later_writes():
    def program(np):
        z = np.asarray(whole(9, 8, dtype=COMPLEX[1])) * 2
        real, imag, turned = z.real, z.imag, z.T.real
        before, copy, same = real + 0, imag.copy(), real.astype("f8", copy=False)
        z *= 1j
        facts = imag.shape, imag.dtype, imag.max(), np.sum(imag, axis=0), (turned + 1).strides
        np.add(imag, 1, out=imag)
        views = same is real, turned.strides, turned.base is z, imag.flags.writeable
        return z, before, copy, real * 1, facts, views, pickle.loads(pickle.dumps(z.imag))

    agrees(program)


def test_an_unsettled_array_answers_questions_and_takes_results():
    def program(np):
        z = np.asarray(whole(70, 9, dtype=COMPLEX[1])) * 2
        np.modf(z.imag / 4, z.real)
        wide = np.broadcast_to(z[0], (70, 9)).real + np.asfortranarray(z.imag)
        asks = np.shape, numpy.size, np.iscomplexobj, np.result_type
        return z, wide.strides, [ask(each) for ask in asks for each in (z.real, z[z.real > 0])]

    agrees(program)


def test_parts_and_masks_go_together():
    def program(np):
        z = np.asarray(whole(70, dtype=COMPLEX[1])) * 2
        x, mask = np.zeros(70), z.real > 0
        x[mask] = z[mask].real ** 2 + z[mask].imag
        x[mask] += z.imag[mask]
        y, short = x.copy(), z[: mask.sum()]
        y[mask] = short.real
        return x, y, z[mask].imag, x[mask] * short.imag, short.imag * x[mask]

    agrees(program)


@pytest.mark.parametrize("dtype", ["i4", "f2", "f8", "c8"])
def test_rounding_and_angles(dtype):
    host = (random(30, 20, 2).view(complex)[..., 0] * 99).T
    host = (host if dtype == "c8" else host.real).astype(dtype)

    def program(np):
        x = np.asarray(host)
        places = (-1,) if dtype == "i4" else (-1, 0, 2)
        rounded = [each for n in places for each in (x.round(n), np.round(x[::2], n))]
        return *rounded, np.iscomplex(x), np.isreal(x), x.conj(), *([np.fix(x)] if "f" in dtype else [])

    for got, want in fused(program):
        assert_same(got, want)
        assert got.strides == want.strides
    smooth = fused(lambda np: (np.angle(np.asarray(host), deg=True), np.sinc(np.asarray(host) / 999)))
    for got, want in smooth:
        assert_same(got, want, rtol=8 * numpy.finfo(want.dtype).eps)
