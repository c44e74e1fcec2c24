"""What the threads share has NumPy's very bits, layouts, errors and warnings."""

import platform
import warnings

import numpy
import pytest
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.backends.cpu import threads
from fuselazy.frontend.threaded import draws, pieces, segments, sorts, table

# Elsewhere NumPy's transforms use FMA, in one way for lines that share a vector and in another for the rest.
IS_EXACT = platform.machine() in ("x86_64", "AMD64")
TRANSFORMS = [name + rank for name in ("fft", "ifft", "rfft", "irfft") for rank in ("", "2", "n")]


@pytest.fixture
def shared(monkeypatch, all_lazy):
    """The number of pieces in each call that is shared from here on. They are now small."""
    counts, share = [], threads.share
    monkeypatch.setattr(threads, "share", lambda *given: counts.append(given[1]) or share(*given))
    monkeypatch.setattr(table, "MIN_SIZE", 1)
    monkeypatch.setattr(pieces, "PIECE", 200)
    monkeypatch.setattr(sorts, "PIECE", 200)
    monkeypatch.setattr(segments, "PIECE", 200)
    return counts


def odd_array(rng, dtypes):
    host = rng.normal(size=rng.choice([1, 2, 5, 16, 23], rng.integers(2, 4))) * 9
    dtype = numpy.dtype(rng.choice(dtypes))
    host = (host + 1j * rng.permutation(host) if dtype.kind == "c" else host).astype(dtype)
    return host.transpose(rng.permutation(host.ndim))[:: rng.choice([1, 1, -1])]


def outcome(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer = numpy.asarray(function(*args, **kwargs))
        except Exception as error:
            return (type(error), str(error)), numpy.empty(0)
    strides = [stride for n, stride in zip(answer.shape, answer.strides) if n > 1]
    return (answer.dtype, answer.shape, strides, [str(each.message) for each in caught]), answer


def assert_as_numpy(function, host, *args, **kwargs):
    before = host.copy()
    facts, got = outcome(function, np.asarray(host, copy=False), *args, **kwargs)
    numpys, want = outcome(function, host, *args, **kwargs)
    assert facts == numpys, (host.shape, host.dtype, args, kwargs)
    if IS_EXACT:
        assert got.tobytes() == want.tobytes()
    else:
        largest = abs(want).max(initial=0, where=numpy.isfinite(want))
        numpy.testing.assert_allclose(got, want, rtol=0, atol=4 * numpy.finfo(want.dtype).eps * largest)
    assert_same(host, before)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_with_any_arguments(name, shared):
    rng = numpy.random.default_rng(0)
    for _ in range(80):
        host, options = odd_array(rng, ["f4", "f8", "f8", "c8", "c16", "i4"]), {}
        axes = rng.permutation(host.ndim)[: rng.integers(1, host.ndim + 1)] - rng.choice([0, host.ndim])
        lengths = rng.choice([-1, 0, 1, 6, 7, 7, 30, 30], len(axes)).tolist()
        if rng.random() < 0.6:
            options |= {"axes": axes.tolist()} if name[-1] in "2n" else {"axis": axes[0]}
        if rng.random() < 0.4:
            options |= {"s": lengths} if name[-1] in "2n" else {"n": lengths[0]}
        if rng.random() < 0.4:
            options["norm"] = str(rng.choice(["ortho", "forward", "backward", "none"]))
        assert_as_numpy(getattr(numpy.fft, name), host, **options)
    assert sum(count > 1 for count in shared) > 3


def test_a_transform_into_out_or_twice_along_an_axis(shared):
    host, out = random(30, 40, dtype="c16"), np.zeros((30, 40), complex)
    assert np.fft.fft(computed(host), out=out) is out
    assert_same(out, numpy.fft.fft(host))
    assert_as_numpy(numpy.fft.fftn, host, axes=(0, 0))
    assert_as_numpy(numpy.fft.fftn, host, axes=())


@pytest.mark.parametrize("how", ["warn", "ignore", "raise"])
def test_a_transform_that_overflows_reports_it_once(how, shared):
    host = random(64, 40)
    host[[5, 60]] = 1e308
    with numpy.errstate(all=how):
        assert_as_numpy(numpy.fft.fft2, host)
    assert shared


def test_a_piece_that_runs_out_of_memory_loses_nothing(shared, monkeypatch):
    host, fft, calls = random(64, 40), numpy.fft.fft, []
    want, ours = numpy.fft.fft2(host), np.fft.fft2

    def scarce(*args, **kwargs):
        calls.append(fft(*args, **kwargs))
        if len(calls) >= 10:  # in the second pass, which is in place
            raise MemoryError

    monkeypatch.setattr(numpy.fft, "fft", scarce)
    assert_same(ours(computed(host)), want)
    assert len(shared) == 2


def test_a_transform_neither_copies_its_input_nor_exports_its_result(monkeypatch):
    """Even if a worker has yet to wake."""
    jobs, x = [], computed(random(512, 512, dtype="c16"))
    monkeypatch.setattr(threads, "post", jobs.append)
    pending = x + 1
    with np.config(num_threads=2), counting() as used:
        y = np.fft.fft2(x)
        doubled = y * 2
    assert (used.peak_bytes, used.fallbacks, len(jobs)) == (y.nbytes, 1, 2)
    assert_same((pending, doubled), (numpy.asarray(x) + 1, numpy.fft.fft2(numpy.asarray(x)) * 2))


@pytest.mark.parametrize("name", ["sort", "argsort", "partition", "argpartition"])
def test_sorts_of_many_lines(name, shared):
    rng = numpy.random.default_rng(0)
    for _ in range(60):
        host = odd_array(rng, ["f4", "f8", "i8", "i1", "?"])
        options = [{}, {"stable": True}, {"kind": "heapsort"}, {"kind": "wrong"}][rng.integers(4)]
        options = options if "sort" in name else {"kth": [0, 1, -2, [0, 4]][rng.integers(4)]}
        function, axis = getattr(numpy, name), int(rng.integers(-2, 3))
        facts, got = outcome(table.THREADED[function], host, axis=axis, **options)
        numpys, want = outcome(function, host, axis=axis, **options)
        assert (facts, got.tobytes()) == (numpys, want.tobytes())
    assert sum(count > 1 for count in shared) > 3


def long_lines():
    rng = numpy.random.default_rng(0)
    spread = rng.normal(size=1001) * 10.0 ** rng.integers(-30, 30, 1001)
    special = rng.choice([0.0, -0.0, numpy.inf, -numpy.inf, 5e-324, -5e-324], 1001)
    mixed = numpy.where(rng.random(1001) < 0.2, special, spread)
    close = numpy.append(1 + rng.permutation(1024) * 2.0**-52, -1e300)
    yield from [spread, spread[::-2], mixed, mixed.astype("f4"), close, numpy.append(spread, spread[500])]
    for dtype in ("i4", "u4", "i8", "u8"):
        limits = numpy.iinfo(dtype)
        yield rng.integers(0, 20, 1001).astype(dtype)
        yield rng.choice(numpy.array([limits.min, limits.min + 1, 7, limits.max - 1, limits.max], dtype), 600)


@pytest.mark.parametrize("options", [{}, {"stable": True}, {"kind": "mergesort"}, {"kind": "heapsort"}])
def test_the_positions_of_a_long_line_are_numpys_also_among_ties(options, shared, monkeypatch):
    monkeypatch.setattr(sorts, "SAMPLE", 100)
    packed = 0
    for host in long_lines():
        shared.clear()
        assert_same(np.argsort(computed(host), **options), numpy.argsort(host, **options))
        packed += bool(shared)
    assert packed == 14 if options.get("stable") else packed > 3


@pytest.mark.parametrize("bits", [0x7FF8 << 48, 0x7FF00000000007A2], ids=["quiet", "signalling"])
@pytest.mark.parametrize("stable", [False, True])
def test_a_long_line_with_nan(bits, stable, shared):
    host = random(1000)
    host.view("i8")[[400, -1]] = bits
    assert_same(np.argsort(computed(host), stable=stable), numpy.argsort(host, stable=stable))


def test_a_line_with_long_runs_is_left_to_numpy(shared):
    host = numpy.arange(1000.0) % 300
    assert_same(np.argsort(computed(host), stable=True), numpy.argsort(host, stable=True))
    assert not shared


@pytest.mark.parametrize("bits", ["PCG64", "PCG64DXSM"])
@pytest.mark.parametrize("name", draws.PARAMETERS)
def test_shared_random_numbers_and_the_state_after_them_are_numpys(name, bits, shared):
    ours, theirs = (each.random.Generator(getattr(numpy.random, bits)(7)) for each in (np, numpy))
    parameters = (0.5, 2)[: draws.PARAMETERS[name]]
    got, want = ([each.integers(9, dtype="u4")] for each in (ours, theirs))  # which leaves half a word
    with np.config(num_threads=3):
        for generator, found in [(ours, got), (theirs, want)]:
            found.append(getattr(generator, name)(*parameters, (601, 701)))
            found.append(getattr(generator, name)(*parameters, size=4 * draws.PIECE))
    assert_same(got, want)
    assert ours.bit_generator.state == theirs.bit_generator.state
    assert shared == [6, 4]


@pytest.mark.parametrize(
    "call",
    [
        "normal(1e20, 1, N)",
        "normal(1, 1e-15, N)",
        "normal(np.nan, size=N)",
        "normal(scale=-1, size=N)",
        "normal(0, 1, N, size=N)",
        "normal(np.arange(2), 1, (N, 2))",
        "normal(mean=3, size=N)",
        "normal(scale=3, size=(-N, -1))",
        "normal(scale=3, size=np.array([N, 2]))",
        "lognormal(900, 1, N)",
        "random(N, 'f4')",
        "random(N, dtype=np.float32(1))",
        "random(N, out=np.empty(N))",
        "random(float(N))",
        "standard_exponential(N, method='inv')",
    ],
)
def test_an_unusual_draw_gives_numpys_numbers_or_error(call):
    def drawn(module):
        generator = module.random.default_rng(3)
        try:
            answer = eval(f"generator.{call}", {"generator": generator, "np": module, "N": 300_000})
        except (TypeError, ValueError) as error:
            answer = str(error)
        return answer, generator.random()

    with np.config(num_threads=2):
        assert_same(drawn(np), drawn(numpy))


SEGMENTS = {
    "sorted, with empty ones": lambda rng: numpy.sort(rng.integers(0, 900, 400)),
    "few": lambda rng: numpy.array([3, 500, 899], "i2"),
    "in no order": lambda rng: rng.integers(0, 900, 400),
    "past the end": lambda rng: numpy.arange(0, 901, 3),
    "negative": lambda rng: numpy.append(numpy.arange(0, 900, 3), [-1] * 70),
}


@pytest.mark.parametrize("starts", SEGMENTS.values(), ids=SEGMENTS)
@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "fmin"])
def test_segments(name, starts, shared):
    indices = starts(numpy.random.default_rng(0))
    for shape, dtype in ((900,), "f4"), ((900,), "?"), ((900, 3), "i1"), ((900, 2, 5), "c8"):
        host = (random(*shape) * 99).astype(dtype)
        assert_as_numpy(getattr(numpy, name).reduceat, host, indices)
    assert max(shared) > 1
