"""The fallbacks that CuPy runs. Under emulation NumPy does them on the host."""

import types

import numpy
import pytest
from support import assert_same, random

import fuselazy
from fuselazy.frontend import cupy_routines
from fuselazy.runtime import devices

SHAPE = 260, 258


def mixed(dtype):
    """With ties, subnormals, and both signs of zero and of NaN."""
    values = numpy.array([0.0, numpy.nan, numpy.inf, 1e-42, 1e-320, 3], dtype)
    return numpy.random.default_rng(0).choice(numpy.concatenate([values, -values]), SHAPE)


def spectrum(*shape):
    """Not that of any real signal."""
    return random(*shape) + 1j * random(*shape, seed=1)


def on_gpu(program, host, traffic):
    """Its results, after a check that no large array came back for them."""
    a = fuselazy.asarray(host)
    results = program(fuselazy, a)
    fuselazy.flush(results)
    assert traffic["download"] < 100 or not devices.gpu("cuda:0").runs_cupy
    return results


def algebra(np, a):
    square = a[:258] + np.eye(258) * 40
    return (a * a) @ (a * a).T, np.linalg.solve(square.T, square), np.linalg.inv(square.T)


def transforms(np, a):
    forward = np.fft.rfft(a.real, axis=0), np.fft.fft2(a.T), np.fft.rfftn(a.real, norm="ortho")
    forward += (np.fft.rfft((a.real * 2).ravel()[1:-1]),)
    return (
        *forward,
        np.fft.ifft(a, axis=0),
        np.fft.ifft2(a),
        np.fft.rfft2(a.real, (258, 260), (1, 0)),
        np.fft.ifftn(a.T, norm="forward"),
    )


def to_real(np, a):
    lines = np.fft.irfft(a), np.fft.irfft(a, n=519, axis=0), np.fft.irfft(a.T, norm="ortho")
    return (
        *lines,
        np.fft.irfft2(a),
        np.fft.irfft2(a, (260, 515)),
        np.fft.irfft2(a, axes=(1, 0)),
        np.fft.irfftn(a.reshape(10, 26, 258)),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("program", [algebra, transforms, to_real])
def test_those_that_round(program, traffic):
    host = random(*SHAPE) if program is algebra else spectrum(*SHAPE)
    for got, want in zip(on_gpu(program, host, traffic), program(numpy, host), strict=True):
        assert (got.dtype, got.strides) == (want.dtype, want.strides)
        numpy.testing.assert_allclose(got, want, atol=1e-12 * abs(want).max())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sorts(dtype, traffic):
    def program(np, a):
        whole = np.sort(a, None, stable=True), a.argsort(None, stable=True)
        (copied := a.copy()).sort(0, stable=True)
        return *whole, copied, np.sort(a.T, axis=0, stable=True), np.argsort(a.T, kind="stable")

    for got, want in zip(on_gpu(program, mixed(dtype), traffic), program(numpy, mixed(dtype)), strict=True):
        assert got.strides == want.strides
        assert_same(got, want)


@pytest.mark.gpu
def test_what_a_mask_picks(traffic):
    def program(np, a):
        mask, counts = a != 3, (a != 0) * 2
        rows = np.arange(260, device=a.device) != 7
        picks = a[mask], a.T[mask.T], a[rows], a[(counts * 50).astype("u1").view(bool)]
        return *picks, *np.nonzero(mask), *np.where(counts), np.argwhere(mask), np.flatnonzero(counts)

    assert_same(on_gpu(program, mixed("f4"), traffic), program(numpy, mixed("f4")))


@pytest.mark.gpu
def test_few_picks_come_to_the_host():
    host = random(*SHAPE)
    a = fuselazy.asarray(host)
    got = a[a > 3], a[a > 9], *fuselazy.nonzero(a > 9)
    assert_same(got, (host[host > 3], host[host > 9], *numpy.nonzero(host > 9)))
    assert {each.device for each in got} == {"cpu"}


@pytest.mark.gpu
def test_numpy_does_the_rest_and_raises_its_errors():
    host = mixed("f4")
    a, finite = fuselazy.asarray(host), fuselazy.asarray(random(200, 200))
    assert_same(fuselazy.nonzero(a), numpy.nonzero(host))
    assert_same(fuselazy.fft.irfft(finite + 0j, n=50), numpy.fft.irfft(random(200, 200) + 0j, n=50))
    with pytest.raises(numpy.linalg.LinAlgError):
        fuselazy.linalg.inv(finite * 0)
    with pytest.raises(ValueError, match="matmul"):
        finite @ finite[:5]
    with pytest.raises(IndexError, match="boolean index"):
        a[finite > 0]
    for transform in fuselazy.fft.fft2, fuselazy.fft.irfft2, lambda x: fuselazy.fft.ifft(x, axis=1):
        with pytest.raises(IndexError):
            transform(finite.ravel() + 0j)
    stack = finite.reshape(50, 2, 20, 20).swapaxes(0, 1)
    assert fuselazy.linalg.inv(stack).strides == numpy.linalg.inv(numpy.asarray(stack)).strides
    with pytest.raises(ValueError, match="kind"):
        fuselazy.sort(a, kind="none")


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("irfft", (5, 6), {"n": 9, "axis": 0}),
        ("irfft2", (3, 5, 6), {"norm": "ortho"}),
        ("irfft2", (5, 6), {"s": [5, 11]}),
        ("irfftn", (3, 5, 6), {"norm": "forward"}),
        ("irfftn", (6,), {}),
        ("irfftn", (3, 5, 6), {"s": (6, 5), "axes": (2, 0)}),
    ],
)
def test_the_steps_to_a_real_signal_with_numpy_in_the_place_of_cupy(name, shape, options):
    function, host = getattr(numpy.fft, name), spectrum(*shape)
    got = cupy_routines.rows()[function].run(numpy, host, **options)
    numpy.testing.assert_allclose(got, function(spectrum(*shape), **options), atol=1e-13)
    assert_same(host, spectrum(*shape))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2"])
def test_cupy_never_has_to_cast_for_a_real_transform(dtype):
    class OnDevice(numpy.ndarray):
        data = types.SimpleNamespace(ptr=0)

    host = numpy.rot90(numpy.ones((4, 6), dtype))
    cupy = types.SimpleNamespace(fft=types.SimpleNamespace(rfftn=lambda a, **options: a))
    given = cupy_routines.rows()[numpy.fft.rfft2].run(cupy, host.view(OnDevice))
    assert (given.dtype, given.flags.c_contiguous) == (numpy.fft.rfft(host).real.dtype, True)


def test_nan_comes_last_from_a_sort_that_goes_by_bits():
    def sort(a, axis):
        bits = a.view("i8")
        return a[numpy.where(bits < 0, ~bits + (-(2**63)), bits).argsort(axis)]

    host = numpy.array([2, -numpy.nan, -1, numpy.nan, -3])
    assert numpy.isnan(sort(host, 0)[0])
    cupy = types.SimpleNamespace(sort=sort, where=numpy.where, isnan=numpy.isnan)
    assert_same(cupy_routines.rows()[numpy.sort].run(cupy, host), numpy.sort(host))


@pytest.mark.parametrize(("name", "options"), [("fft2", {}), ("irfft2", {}), ("ifft", {"axis": 1})])
def test_cupy_is_never_given_an_axis_that_is_not_there(name, options):
    with pytest.raises(numpy.exceptions.AxisError):
        cupy_routines.rows()[getattr(numpy.fft, name)].run(None, spectrum(9), **options)
